//! Env files: what the jail sees, the host's saves during a run, and the jail's own edits.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::world::*;

/// Made-up values that no prefix gives away.
pub const API_KEY: &str = "Jq4vXb8Nw2Zk7Rt5Yc9Lm3Hd6Gs1Fp0T";
pub const SIGNING_KEY: &str = "u7Wd2Kx9Qb4Vn8Zc3Rj6Tm1Ly5Hf0GsP";
pub const PASSWORD: &str = "n3Bv8Xq1Kz6Wc9Tj4Rm7Yd2L";
pub const NEW_KEY: &str = "Pz6Yh1Cw8Mq3Vk5Xn9Dt2Bj7Rf4Lg0Sx";

pub fn dotenv(w: &World) -> String {
    let text = format!(
        "DEBUG=1\nPAYMENTS_API_KEY={API_KEY}\nSECRET_KEY='{SIGNING_KEY}'\n\
         DATABASE_URL=postgres://app:{PASSWORD}@db.example.com/app # live\n"
    );
    w.write(".gitignore", ".env*\n");
    w.write(".env", &text);
    text
}

/// Runs `script` in a jail that was started before `meanwhile`.
pub fn after(w: &World, options: &[&str], meanwhile: impl FnOnce(), script: &str) -> Output {
    let mut run = w.jailed(options, &format!("echo ready; read -r; {script}")).start();
    run.wait_for("ready");
    meanwhile();
    run.send("\n");
    run.finish()
}

#[test]
fn each_way_of_saving_on_the_host_reaches_the_jail_and_shows_no_secret() {
    world(|w| {
        w.need("vim");
        for save in [
            "sed -i s/DEBUG=1/DEBUG=2/ .env",
            "sed -i.bak s/DEBUG=1/DEBUG=2/ .env",
            "sed s/DEBUG=1/DEBUG=2/ .env > /tmp/new; cat /tmp/new > .env",
            "sed s/DEBUG=1/DEBUG=2/ .env > .env.tmp.1; mv .env.tmp.1 .env",
            "mv .env .env~; sed s/DEBUG=1/DEBUG=2/ .env~ > .env",
            "cp .env '#.env#'; cp .env /tmp/old; rm .env; sed s/DEBUG=1/DEBUG=2/ /tmp/old > .env",
            "vim -Nes -u NONE -c 'set backup backupcopy=no' -c %s/DEBUG=1/DEBUG=2/ -c wq .env",
        ] {
            let text = dotenv(w);
            let script = format!(
                "until grep -qs DEBUG=2 .env && ! grep -rqsa -e {API_KEY} -e {PASSWORD} .; do sleep 0.05; done; echo MORE=1 >> .env"
            );
            // In two halves, since the command line gets placeholders too.
            let script = script.replace(API_KEY, &API_KEY[..16]).replace(PASSWORD, &PASSWORD[..16]);
            after(w, &[], || drop(w.outside(save)), &script).success();
            assert_eq!(w.read(".env"), text.replace("DEBUG=1", "DEBUG=2") + "MORE=1\n", "{save}");
            w.outside("rm -f .env?* '#.env#'");
        }
    });
}

#[test]
fn an_open_editors_swap_file_is_covered_and_the_jails_own_is_not() {
    world(|w| {
        w.need("vim");
        let (text, terminal) = (dotenv(w), w.terminal());
        let edit = || {
            terminal.enter("vim -u NONE -N .env");
            terminal.wait_for("DEBUG=1");
            terminal.enter(":preserve");
            wait_until("the swap file has the text", || {
                w.shell(&format!("grep -qa {API_KEY} .env.swp")).run().code == 0
            });
        };
        assert_eq!(after(w, &[], edit, "until [ ! -s .env.swp ]; do sleep 0.05; done").code, 0);
        assert_lacks(&w.jail(&[], "cat .env.swp").success(), API_KEY);
        terminal.enter(":q!");
        wait_until("vim has left", || !w.exists(".env.swp"));

        for (round, open) in [(2, ".env"), (3, "'+e .env'")] {
            terminal.enter(&format!("egressjail vim -u NONE -N {open}; echo left $? {round}"));
            terminal.wait_for("PAYMENTS_API_KEY");
            terminal.enter(&format!(":%s/DEBUG=./DEBUG={round}/ | preserve | wq"));
            terminal.wait_for(&format!("left 0 {round}"));
            assert_eq!(w.read(".env"), text.replace("DEBUG=1", &format!("DEBUG={round}")));
            assert_eq!(w.outside("ls -A | grep env"), ".env\n", "{open}");
        }
        w.egressjail(&["sed", "-i", "s/DEBUG=3/DEBUG=1/", ".env"]).run().success();
        assert_eq!(w.read(".env"), text);
    });
}

#[test]
fn a_key_that_the_user_adds_during_the_run_is_covered_and_can_be_used() {
    world(|w| {
        w.mkdir("apps/api");
        let script = format!(
            "for file in .env apps/api/.env; do while grep -q {} $file; do sleep 0.05; done; done
            . ./.env; curl -s -H \"x-api-key: $NEW_TOKEN\" https://api.example.com/",
            &NEW_KEY[..16]
        );
        let add = || drop(w.outside(&format!("echo NEW_TOKEN={NEW_KEY} | tee .env > apps/api/.env")));
        after(w, &w.approver("exit 0"), add, &script).success();
        assert_eq!(w.requests()[0].header("x-api-key"), NEW_KEY);
    });
}

#[test]
fn a_server_that_reloads_is_told_again_once_it_can_read_the_change() {
    world(|w| {
        w.need("node");
        dotenv(w);
        let server = "fs.watch('.', () => fs.readFileSync('.env', 'utf8').includes('DEBUG=2') && process.exit(0)); console.log('ready')";
        let run = w.egressjail(&["node", "-e", server]).start();
        run.wait_for("ready");
        w.outside("sed s/DEBUG=1/DEBUG=2/ .env > /tmp/new; cat /tmp/new > .env");
        run.finish().success();
    });
}

#[test]
fn a_hidden_file_or_folder_stays_hidden_when_it_is_replaced() {
    world(|w| {
        w.write("secrets.yml", API_KEY);
        w.write("keys/a", API_KEY);
        let replace =
            || drop(w.outside("sed -i.bak s/x/y/ secrets.yml; cp -r keys k; rm -r keys; mv k keys"));
        let search = format!("grep -rqs {} .", &API_KEY[..8]);
        let hidden = ["--hide", "secrets.yml", "--hide", "keys"];
        after(w, &hidden, replace, &format!("while {search}; do sleep 0.05; done")).success();
        w.jail(&[], &search).success();
    });
}

#[test]
fn each_way_of_editing_in_the_jail_keeps_the_real_values() {
    world(|w| {
        for edit in [
            "sed -i s/DEBUG=1/DEBUG=2/ .env",
            "perl -pi -e s/DEBUG=1/DEBUG=2/ .env",
            "sed s/DEBUG=1/DEBUG=2/ .env > .env.tmp; mv .env.tmp .env",
            "text=$(sed s/DEBUG=1/DEBUG=2/ .env); : > .env; sleep 0.2; echo \"$text\" >> .env",
            // As a model writes it that was shown the scan's marker.
            "text=$(sed -E \"s/DEBUG=1/DEBUG=2/; s/(_KEY=).*/\\1REDACTEDbyEGRESSJAILXXX/\" .env); echo \"$text\" > .env",
        ] {
            let text = dotenv(w);
            let seen = w.jail(&[], &format!("set -e; {edit}; cat .env; ls -A")).success();
            assert_lacks(&seen, API_KEY);
            assert_eq!(w.read(".env"), text.replace("DEBUG=1", "DEBUG=2"), "{edit}");
            assert_eq!(w.outside("ls -A | grep env"), ".env\n", "{edit}");
            w.outside("egressjail undo --run last");
            assert_eq!(w.read(".env"), text);
        }
    });
}

#[test]
fn a_real_value_goes_into_no_other_assignment_and_is_never_lost() {
    world(|w| {
        for (edit, kept) in [
            ("echo NEXT_PUBLIC_X=$PAYMENTS_API_KEY >> .env", "\nPAYMENTS_API_KEY="),
            ("sed -i s/^PAYMENTS_API_KEY/NOTE/ .env", "\n# PAYMENTS_API_KEY="),
            ("echo DEBUG=2 > .env", "\n# PAYMENTS_API_KEY="),
            ("sed -i s/db.example.com/localhost/ .env", "\nPAYMENTS_API_KEY="),
            ("sed -i '1i NOTE=\"' .env; echo '\"' >> .env", "PAYMENTS_API_KEY="),
            ("rm .env || mv .env x || true", "\nPAYMENTS_API_KEY="),
        ] {
            dotenv(w);
            w.jail(&[], &format!(". ./.env; {edit}")).success();
            let real = w.read(".env");
            assert_has(&real, &format!("{kept}{API_KEY}"));
            assert_has(&real, &format!("app:{PASSWORD}@db.example.com"));
            assert_eq!(
                [API_KEY, SIGNING_KEY, PASSWORD].map(|it| real.matches(it).count() > 0),
                [true; 3],
                "{real}"
            );
            assert_eq!([API_KEY, PASSWORD].map(|it| real.matches(it).count()), [1, 1], "{real}");
            let seen = w.jail(&[], "cat .env").success();
            [API_KEY, PASSWORD].iter().for_each(|secret| assert_lacks(&seen, secret));
        }
        let text = dotenv(w);
        w.jail(&[], "sed -i 's|/app |/test |' .env").success();
        assert_eq!(w.read(".env"), text.replace("/app ", "/test "));
    });
}

#[test]
fn an_edit_beside_a_secret_arrives_and_one_that_displaces_it_is_named() {
    world(|w| {
        for (old, new) in
            [("DEBUG=1", "DEBUG=\"1\""), ("/app ", "/app_test "), ("/app ", "/app?sslmode=require ")]
        {
            let text = dotenv(w);
            let out = w.jail(&[], &format!("sed -i 's|{old}|{new}|' .env"));
            assert_eq!(w.read(".env"), text.replace(old, new));
            assert_lacks(&out.stderr, "in comments");
        }
        for (edit, name) in
            [("s|/app |/app?sslmode=disable |", "DATABASE_URL"), ("s/^PAY/MY_PAY/", "PAYMENTS_API_KEY")]
        {
            dotenv(w);
            assert_has(&w.jail(&[], &format!("sed -i '{edit}' .env")).stderr, &format!("changed {name} in"));
        }
        dotenv(w);
        let weakens = w.jailed(&[], "sed -i 's|/app |/app?sslmode=require |' .env");
        assert_has(&weakens.env("PGSSLMODE", "verify-full").run().stderr, "changed DATABASE_URL in");
    });
}

#[test]
fn new_quotes_around_a_placeholder_arrive_and_a_copy_of_one_is_named() {
    world(|w| {
        let text = dotenv(w);
        let out = w.jail(&[], r#"sed -i -E 's/(API_KEY=)(.*)/\1"\2"/' .env"#);
        assert_eq!(w.read(".env"), text.replace(API_KEY, &format!("\"{API_KEY}\"")));
        assert_lacks(&out.stderr, "left placeholders");
        let out = w.jail(&[], "cp .env .env.bak; . ./.env; echo SECOND=$PAYMENTS_API_KEY >> .env");
        assert_has(&out.stderr, "left placeholders in .env, .env.bak.");
        assert_lacks(&w.jail(&[], "true").stderr, "left placeholders");
    });
}

#[test]
fn a_backup_that_the_user_makes_during_a_run_can_be_restored_by_the_jail() {
    world(|w| {
        let text = dotenv(w);
        let backup = || drop(w.outside("cp .env .env.bak; sleep 0.3"));
        let seen = after(w, &[], backup, "echo MORE=1 >> .env; cp .env.bak .env; cat .env.bak").success();
        assert_has(&seen, "DEBUG=1");
        assert_lacks(&seen, API_KEY);
        assert_eq!(w.read(".env"), text);
        w.jail(&[], "sed -i.bak s/DEBUG=1/DEBUG=2/ .env && perl -pi.bak -e s/DEBUG=2/DEBUG=3/ .env")
            .success();
        let versions = ["DEBUG=2", "DEBUG=3"].map(|line| text.replace("DEBUG=1", line));
        assert_eq!([w.read(".env.bak"), w.read(".env")], versions);
    });
}

#[test]
fn git_is_stopped_before_it_fails_halfway_at_a_secret_and_the_advice_works() {
    world(|w| {
        w.outside("echo A_TOKEN= > .env; echo old > work; git add .; git commit -qm env; echo new > work");
        let text = format!("A_TOKEN={API_KEY}\n");
        w.write(".env", &text);
        w.write(".env.local", &text);
        let stopped = |command: &str, advice: &str| {
            assert_has(&w.jail(&[], &format!("{command}; true")).stderr, advice);
            assert_eq!((w.read("work"), w.outside("git stash list")), ("new\n".into(), String::new()));
        };
        for command in [
            "git stash",
            "git stash push -m x -- .",
            "git checkout -- .",
            "git reset --hard",
            "git rebase --autostash HEAD~",
        ] {
            stopped(command, "--skip-worktree");
        }
        let advice = w.egressjail(&["git", "reset", "--hard"]).run().stderr;
        assert_eq!(w.read("work"), "new\n");
        let stash = |options: &str| {
            let script = format!("set -e; git stash {options}; cat work; git stash pop -q; cat work");
            assert_eq!(w.jail(&[], &script).success(), "old\nnew\n");
        };
        stash("-q -- work");
        w.jail(&[], &format!("mkdir sub; cd sub; {}", advice.split('`').nth(1).unwrap())).success();
        stash("-q");
        stopped("git stash -u", ".gitignore");
        w.outside("echo .env.local > .gitignore; git add .gitignore; git commit -qm ignore");
        stash("-qu");
        assert_eq!([w.read(".env"), w.read(".env.local")], [text.clone(), text]);
    });
}

#[test]
fn a_value_that_the_jail_writes_into_a_new_env_file_stays_real_and_the_users_does_not() {
    world(|w| {
        w.outside("git branch old");
        let script = format!(
            "echo A_TOKEN={API_KEY} > .env.test; echo B_TOKEN= > .env; sed -i s/=/=$(openssl rand -hex 12)/ .env
            echo ready; read -r; until mountpoint -q .env.local; do sleep 0.05; done
            set -e; git add .env.test; git commit -qm test; git checkout -q old; git checkout -q main; cat .env*"
        );
        let mut run = w.jailed(&[], &script).start();
        run.wait_for("ready");
        w.write(".env.local", format!("C_TOKEN={NEW_KEY}\n"));
        run.send("\n");
        let seen = run.finish().success();
        for seen in [seen, w.jail(&[], "cat .env*").success()] {
            [API_KEY, &w.read(".env"), "C_TOKEN="].iter().for_each(|real| assert_has(&seen, real));
            assert_lacks(&seen, NEW_KEY);
        }
        assert_eq!(w.outside("git status -s .env.test"), "");
    });
}

#[test]
fn so_does_a_value_that_claude_writes_with_its_own_tool() {
    world(|w| {
        w.need("claude");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        let text = format!("ADMIN_PASSWORD={PASSWORD}\n");
        let calls = [
            ("Write", serde_json::json!({"file_path": format!("{PROJECT}/.env"), "content": text})),
            ("Bash", serde_json::json!({"command": "sleep 1; cp .env seen", "description": "Copy it"})),
        ];
        w.route("/v1/messages", move |request| anthropic::reply_with_calls(request, &calls));
        w.egressjail(&["claude", "--dangerously-skip-permissions", "-p", "go"]).run().success();
        assert_eq!([w.read(".env"), w.read("seen")], [text.clone(), text]);
    });
}

#[test]
fn a_branch_may_have_the_name_of_a_folder_with_a_changed_env_file() {
    world(|w| {
        w.outside("mkdir api; echo A_TOKEN= > api/.env; git add .; git commit -qm env; git branch api");
        w.write("api/.env", format!("A_TOKEN={API_KEY}\n"));
        assert_has(&w.jail(&[], "git checkout -q -- api; true").stderr, "--skip-worktree");
        assert_eq!(w.jail(&[], "git checkout -q api && git branch --show-current").success(), "api\n");
    });
}

#[test]
fn a_version_from_an_earlier_run_brings_back_no_old_value() {
    world(|w| {
        let text = dotenv(w);
        w.jail(&[], "cp .env ~/remembered").success();
        let rotated = text.replace(API_KEY, "0f3a9c5e7b1d8246fa0c");
        w.write(".env", &rotated);
        w.jail(&[], "cat ~/remembered > .env; echo MORE=1 >> .env").success();
        assert_eq!(w.read(".env"), rotated + "MORE=1\n");
    });
}

#[test]
fn no_edit_of_lines_and_quotes_loses_a_value_or_shows_one_to_the_next_run() {
    world(|w| {
        let pieces = ["\"", "'", "#", "X=", "X=\"", "\\", " ", "\n", "\r", "PAYMENTS_API_KEY="];
        let edit =
            (0..5usize, any::<bool>(), prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..3));
        let config = Config { cases: 25, failure_persistence: None, ..Config::default() };
        let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        dotenv(w);
        let shown = w.jail(&[], "cat .env").success();
        let check = |edits: Vec<(usize, bool, Vec<&str>)>| {
            dotenv(w);
            let mut lines = Vec::from_iter(shown.split('\n').map(String::from));
            for (line, is_before, pieces) in edits {
                let at = if is_before { 0 } else { lines[line].len() };
                lines[line].insert_str(at, &pieces.concat());
            }
            w.write("edited", lines.join("\n"));
            w.jail(&[], "cat edited > .env").success();
            let (real, seen) = (w.read(".env"), w.jail(&[], "cat .env").success());
            prop_assert!(
                [API_KEY, SIGNING_KEY, PASSWORD].iter().all(|it| real.contains(it)),
                "lost in {real}"
            );
            prop_assert!([API_KEY, PASSWORD].iter().all(|it| !seen.contains(it)), "shown in {seen}");
            Ok(())
        };
        runner.run(&prop::collection::vec(edit, 1..4), check).unwrap();
    });
}

#[test]
fn under_review_the_edit_is_kept_for_the_user_and_does_not_reach_the_file() {
    world(|w| {
        let text = dotenv(w);
        let review = |script: &str| w.jail(&["--review"], script);
        assert_has(&review("echo MORE=1 >> .env").stderr, "1 change to review");
        let seen = review(&format!("echo OWN_TOKEN={NEW_KEY} >> .env; cat .env")).success();
        assert!(seen.contains("MORE=1\n") && !seen.contains(API_KEY), "{seen}");
        assert_has(&review("cat .env").success(), NEW_KEY);
        let patch = w.outside("egressjail diff .env");
        assert!(patch.contains("\n+MORE=1\n") && !patch.contains(PASSWORD), "{patch}");
        w.outside("egressjail apply");
        assert_eq!(w.read(".env"), text);

        let text = format!("MINE=1\n{text}");
        w.write(".env", &text);
        w.outside("egressjail apply .env");
        let text = format!("{text}MORE=1\nOWN_TOKEN={NEW_KEY}\n");
        assert_eq!((w.read(".env"), w.outside("egressjail diff --all")), (text.clone(), String::new()));

        review("echo DROPPED=1 >> .env").success();
        w.outside("egressjail discard");
        assert_lacks(&review("cat .env; echo LAST=jail >> .env").success(), "DROPPED");
        w.outside("echo LAST=mine >> .env");
        assert_eq!(w.egressjail(&["apply", "--all"]).run().code, 1);
        assert_eq!(w.read(".env"), format!("{text}LAST=mine\n"));
        w.outside("egressjail apply --all --theirs");
        assert_eq!(w.read(".env"), format!("{text}# LAST=mine\nLAST=jail\n"));

        // A key that is rotated meanwhile is no conflict, though its line is the edit's neighbour.
        w.write(".env", format!("A_TOKEN={API_KEY}\n"));
        review("echo MORE=1 >> .env").success();
        w.write(".env", format!("A_TOKEN={PASSWORD}\n"));
        w.outside("egressjail apply .env");
        assert_eq!(w.read(".env"), format!("A_TOKEN={PASSWORD}\nMORE=1\n"));
    });
}

#[test]
fn a_named_pipe_is_read_once_and_shown_with_placeholders() {
    world(|w| {
        w.outside("mkfifo -m 600 .env");
        let manager = w.shell(&format!("echo A_TOKEN={API_KEY} > .env")).start();
        let script = "cat .env .env; . ./.env; curl -s -H \"x-api-key: $A_TOKEN\" https://api.example.com/";
        let seen = w.jail(&w.approver("exit 0"), script).success();
        manager.finish().success();
        assert_eq!((seen.matches("A_TOKEN=").count(), seen.contains(API_KEY)), (2, false));
        assert_eq!(w.requests()[0].header("x-api-key"), API_KEY);
        assert_has(&w.jail(&[], "cat .env").stderr, "nothing writes to this pipe");
    });
}

#[test]
fn whoever_meets_a_placeholder_is_told_the_line_that_gives_the_real_value() {
    world(|w| {
        dotenv(w);
        let line = "pass = [\"DATABASE_URL\"]";
        assert_has(&w.jail(&[], "cat .env 2>&1").success(), line);
        assert_has(&w.jail(&[], "exit 1").stderr, line);
        assert_lacks(&w.jail(&[], "true").stderr, line);
        let connect = r#"python3 -c 'import socket; socket.create_connection(("db.example.com", 3306), 1).recv(1)'; true"#;
        assert_has(&w.jail(&["--allow", "db.example.com:3306"], connect).stderr, line);
        w.policy(&format!("[env]\n{line}\n"));
        let seen = w.jail(&[], "cat .env").success();
        assert_has(&seen, PASSWORD);
        assert_lacks(&seen, API_KEY);
    });
}

#[test]
fn a_link_to_a_file_outside_the_project_is_explained_and_then_has_placeholders() {
    world(|w| {
        w.write("~/envs/app.env", format!("A_TOKEN={API_KEY}\n"));
        w.outside("ln -s ~/envs/app.env .env");
        assert_has(&w.jail(&[], "cat .env").stderr, "--ro /home/dev/envs/app.env");
        for options in [&["--ro", "~/envs/app.env"][..], COW] {
            let seen = w.jail(options, "cat .env ~/envs/app.env").success();
            assert_eq!((seen.matches("A_TOKEN=").count(), seen.contains(API_KEY)), (2, false), "{options:?}");
        }
    });
}

#[test]
fn claude_edits_the_file_with_its_own_tools() {
    world(|w| {
        w.need("claude");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        let (text, path) = (dotenv(w), format!("{PROJECT}/.env"));
        let calls = [
            ("Read", serde_json::json!({"file_path": path})),
            (
                "Edit",
                serde_json::json!({"file_path": path, "old_string": "DEBUG=1", "new_string": "DEBUG=2\nMORE=1"}),
            ),
        ];
        w.route("/v1/messages", move |request| anthropic::reply_with_calls(request, &calls));
        w.egressjail(&["claude", "-p", "go", "--dangerously-skip-permissions"]).run().success();
        assert_eq!(w.read(".env"), text.replace("DEBUG=1", "DEBUG=2\nMORE=1"), "{}", w.tool_result().1);
        assert_eq!(w.outside("ls -A | grep env"), ".env\n");
        for secret in [API_KEY, SIGNING_KEY, PASSWORD] {
            assert!(w.requests().iter().all(|request| !request.mentions(secret)), "the model saw {secret}");
        }
    });
}
