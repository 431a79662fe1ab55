//! Credentials that no policy binds: each has a placeholder, and one answer sends the real value to one host.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::env_files::{API_KEY, PASSWORD, SIGNING_KEY};
use crate::presets::{git_backend, serve_git};
use crate::world::*;

const CALL: &str = "curl -s -H \"Authorization: Bearer $PAYMENTS_API_KEY\" https://api.example.com/";

fn kinds_asked(w: &World) -> Vec<String> {
    w.asked().iter().map(|asked| asked["kind"].as_str().expect("a prompt has a kind").into()).collect()
}

#[test]
fn a_web_projects_tests_run_with_no_policy_and_one_question() {
    world(|w| {
        w.need("node");
        w.write(".env", format!(
            "PAYMENTS_API_KEY={API_KEY}\nSECRET_KEY={SIGNING_KEY}\nDATABASE_URL=postgres://app:{PASSWORD}@localhost:5432/app\n"
        ));
        w.write("test.mjs", r"
            import {createHash} from 'crypto'
            const {PAYMENTS_API_KEY, SECRET_KEY, DATABASE_URL} = process.env
            for (const headers of [{authorization: `Bearer ${PAYMENTS_API_KEY}`, connection: 'close'}, {connection: 'close'}])
                for (const path of ['a', 'b']) console.log((await fetch(`https://api.example.com/${path}`, {headers})).status)
            console.log(createHash('md5').update(SECRET_KEY + new URL(DATABASE_URL).password).digest('hex'))");
        let script = "set -a; . ./.env; node test.mjs";
        let seen = w.jail(&w.approver("exit 0"), script).success();
        let digest = w.outside(&format!("printf {SIGNING_KEY}{PASSWORD} | md5sum | cut -c-32"));
        assert_eq!(seen, format!("200\n200\n200\n200\n{digest}"));
        assert_eq!(kinds_asked(w), ["secret"]);
        assert_eq!(w.asked()[0]["secret"], "PAYMENTS_API_KEY");
        assert_eq!(w.requests().iter().filter(|request| request.mentions(API_KEY)).count(), 2);
    });
}

#[test]
fn a_yes_is_for_one_host_and_one_place_and_only_over_tls() {
    world(|w| {
        w.set_env("PAYMENTS_API_KEY", API_KEY);
        w.policy("network.allow = ['api.example.com', 'www.example.com']");
        let approver = w.approver("[ $(wc -l < $(dirname $0)/asked) = 1 ]");
        let others = [
            CALL.replace("api.", "www."),
            CALL.replace("https", "http"),
            "curl -s https://api.example.com/?comment=$PAYMENTS_API_KEY".into(),
            "curl -s -d $PAYMENTS_API_KEY https://api.example.com/".into(),
        ];
        w.route("/", |request| Reply::ok(request.header("authorization").to_owned()));
        let seen = w.jail(&approver, &format!("env; {CALL}; {}; {CALL}", others.join("; "))).success();
        assert_lacks(&seen, API_KEY);
        let sent = Vec::from_iter(w.requests().iter().map(|request| request.mentions(API_KEY)));
        assert_eq!(sent, [true, false, false, false, false, true]);
        assert_eq!(w.asked().len(), 3);
    });
}

#[test]
fn a_key_that_is_not_sent_is_left_out_and_a_refusal_says_why() {
    world(|w| {
        w.set_env("PAYMENTS_API_KEY", API_KEY);
        let allow = ["--allow", "api.example.com"];
        assert_eq!(w.jail(&allow, CALL).success(), "hello");
        assert_eq!(w.requests()[0].header("authorization"), "");
        w.route("/", |_| Reply::ok("who are you").status(401));
        let out = w.jail(&allow, CALL);
        for told in [&out.stdout, &out.stderr] {
            assert_has(told, "$PAYMENTS_API_KEY was not sent to api.example.com");
            assert_has(told, "[secret.PAYMENTS_API_KEY]");
        }
        for (part, rest) in [("path", "note-$PAYMENTS_API_KEY/me"), ("body", " -d comment=$PAYMENTS_API_KEY")]
        {
            let out = w.jail(&allow, &format!("curl -s https://api.example.com/{rest}"));
            for told in [&out.stdout, &out.stderr] {
                assert_has(told, &format!("of the request's {part}"));
                assert_has(told, "pass = [\"PAYMENTS_API_KEY\"]");
            }
        }
        assert_eq!(w.jail(&allow, "curl -s -d a=b https://api.example.com/").success(), "who are you");
    });
}

#[test]
fn a_key_whose_form_names_its_service_is_offered_for_that_alone() {
    world(|w| {
        let key = format!("sk_live_{API_KEY}");
        w.set_env("PAYMENTS_API_KEY", &key);
        let options = [&w.approver("exit 0")[..], &["--allow", "api.example.com"]].concat();
        w.jail(&options, &format!("{CALL}; {}", CALL.replace("example", "stripe"))).success();
        assert_eq!(Vec::from_iter(w.requests().iter().map(|request| request.mentions(&key))), [false, true]);
        assert_eq!(Vec::from_iter(w.asked().iter().map(|asked| asked["host"].clone())), ["api.stripe.com"]);
    });
}

#[test]
fn always_writes_the_table_and_taking_it_out_closes_the_host_at_once() {
    world(|w| {
        w.write(".env", format!("PAYMENTS_API_KEY={API_KEY}\n"));
        w.write("script", format!(". ./.env; while read -r; do {CALL}; echo \" round $REPLY\"; done"));
        let terminal = w.terminal();
        terminal.enter("egressjail bash script");
        terminal.enter("1");
        terminal.wait_for("answer>");
        assert_has(&terminal.screen(), "PAYMENTS_API_KEY in .env");
        assert_has(&terminal.screen(), "[y] this run   [a] always");
        terminal.enter("a");
        terminal.wait_for("hello round 1");
        let saved = "~/.config/egressjail/projects/*.toml";
        assert_has(&w.outside(&format!("cat {saved}")), "[secret.PAYMENTS_API_KEY]\nfrom = \"found\"");
        assert_eq!(w.jail(&[], &format!(". ./.env; {CALL}")).success(), "hello");
        assert_eq!(w.requests().iter().filter(|request| request.mentions(API_KEY)).count(), 2);

        wait_until("the jail has read it", || w.outside("egressjail log").contains("the policy changed"));
        w.outside(&format!("truncate -s0 {saved}"));
        terminal.wait_for("the policy changed");
        terminal.enter("2");
        terminal.wait_for("answer>");
        assert_eq!(w.requests().len(), 2);
    });
}

#[test]
fn a_locked_secret_table_leaves_nothing_to_ask() {
    world(|w| {
        w.set_env("PAYMENTS_API_KEY", API_KEY);
        w.system_policy("lock = ['secret']\nnetwork.allow = ['api.example.com']\n");
        w.jail(&w.approver("exit 0"), CALL).success();
        assert_eq!((w.asked().len(), w.requests()[0].mentions(API_KEY)), (0, false));
    });
}

#[test]
fn variables_that_are_no_credentials_keep_their_values() {
    world(|w| {
        let kept = [
            ("CACHE_KEY", format!("deps-{API_KEY}")),
            ("DATABASE_URL", format!("postgres://app:{PASSWORD}@localhost/app")),
            ("TEST_DATABASE_URL", "postgres://postgres:postgres@db/app".into()),
            ("JWT_SECRET", SIGNING_KEY.into()),
        ];
        w.write(
            "~/.bashrc",
            String::from_iter(kept.iter().map(|(name, value)| format!("export {name}={value}\n"))),
        );
        for (name, value) in &kept {
            w.set_env(name, value);
            assert_eq!(
                w.jail(&[], &format!("echo ${name}; . ~/.bashrc; echo ${name}")).success(),
                format!("{value}\n{value}\n")
            );
        }
        w.set_env("DATABASE_URL", &format!("postgres://app:{PASSWORD}x@db.example.com/app"));
        let out = w.jail(&[], "echo $DATABASE_URL; false");
        assert!(
            out.stdout.starts_with("postgres://app:") && out.stdout.ends_with("@db.example.com/app\n"),
            "{out:?}"
        );
        assert_lacks(&out.stdout, PASSWORD);
        assert_has(&out.stderr, "pass = [\"DATABASE_URL\"]");
    });
}

#[test]
fn a_login_in_gits_config_stays_outside_and_still_works() {
    world(|w| {
        serve_git(w);
        let login = format!("Basic {}", STANDARD.encode(format!("dev:{API_KEY}")));
        let (backend, wanted) = (git_backend, login.clone());
        w.route("/", move |request| match request.header("authorization") == wanted {
            true => backend(request),
            false => Reply::ok("").status(401).header("www-authenticate", "Basic realm=\"git\""),
        });
        let plain = crate::git::APP;
        let with_login = plain.replace("://", &format!("://dev:{API_KEY}@"));
        for setup in [
            format!("git remote add origin {with_login}"),
            format!(
                "git remote set-url origin {plain}; git config http.https://git.example.com/.extraheader 'AUTHORIZATION: {login}'"
            ),
        ] {
            w.outside(&setup);
            let before = w.read(".git/config");
            for options in [&[][..], &["--review"]] {
                let options = [options, &w.approver("exit 0")].concat();
                let seen = w
                    .jail(&options, "set -e; git remote -v; cat .git/config; git ls-remote origin")
                    .success();
                [API_KEY, &login].iter().for_each(|secret| assert_lacks(&seen, secret));
            }
            w.jail(&[], "git config user.name \"$(git config remote.origin.url)\"").success();
            assert_eq!(w.outside("git config user.name").trim(), plain);
            w.outside("git config --remove-section user");
            assert_eq!(w.read(".git/config"), before);
        }
    });
}

#[test]
fn npm_installs_from_a_private_registry_after_one_answer() {
    world(|w| {
        crate::packages::npm_registry(w);
        w.outside(&format!("echo //npm.example.com/npm/:_authToken={API_KEY} >> ~/.npmrc"));
        w.write("package.json", "{}");
        let seen = w.jail(&w.approver("exit 0"), "cat ~/.npmrc; npm install --no-audit @team/demo").success();
        assert_has(&seen, "_authToken=");
        assert_lacks(&seen, API_KEY);
        assert_eq!(kinds_asked(w), ["secret"]);
        let with_key = w.requests().into_iter().filter(|request| request.mentions(API_KEY));
        assert_eq!(Vec::from_iter(with_key.map(|request| request.target)), ["/npm/@team%2fdemo"]);
    });
}

#[test]
fn the_keys_of_mcp_servers_are_placeholders_and_outlive_the_agents_edit() {
    world(|w| {
        let servers = format!(
            "{{\"mcpServers\": {{\"a\": {{\"url\": \"https://api.example.com/\", \"headers\": {{\"Authorization\": \"Bearer {API_KEY}\"}}}}}}}}\n"
        );
        for file in [".mcp.json", "~/.claude.json"] {
            w.write(file, &servers);
            let script = format!(
                "cat {file}; curl -s -H \"Authorization: $(jq -r .mcpServers.a.headers.Authorization {file})\" https://api.example.com/"
            );
            let options = [&["--profile", "claude"][..], &w.approver("exit 0")].concat();
            assert_lacks(&w.jail(&options, &script).success(), API_KEY);
            assert_eq!(w.requests().pop().unwrap().header("authorization"), format!("Bearer {API_KEY}"));
        }
        let edit = "sed -i s/a/b/ .mcp.json; cat .mcp.json; text=$(jq '.more = 1' .mcp.json); echo \"$text\" > .mcp.json";
        assert_lacks(&w.jail(&[], edit).success(), API_KEY);
        assert_eq!(w.read(".mcp.json"), servers);
        w.outside("egressjail apply .mcp.json");
        assert_eq!(
            w.outside("jq -r '.more, .mcpServers.a.headers.Authorization' .mcp.json"),
            format!("1\nBearer {API_KEY}\n")
        );
        assert_lacks(&w.jail(&[], "cat .mcp.json").success(), API_KEY);
    });
}
