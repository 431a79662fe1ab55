//! Held logins, against an issuer whose refresh tokens work once.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustix::fs::inotify;
use serde_json::{Value, json};

use crate::world::*;

pub const FILE: &str = "~/.tool/auth.json";
/// In every real token.
const REAL: &str = "Real7Token";
const FAR_MS: u64 = 4_000_000_000_000;
const POLICY: &str = r#"
[network]
allow = ["api.example.com"]
[login.tool]
file = "~/.tool/auth.json"
moved_by = { TOOL_HOME = "~/.tool" }
hosts = ["api.example.com"]
access_token = "/oauth/access"
refresh_token = "/oauth/refresh"
id_token = "/oauth/id"
expiry = { ms = "/oauth/expires" }
locks = ["refresh.lock"]
token_url = "https://auth.example.com/v1/oauth/token"
client = { client_id = "tool-cli" }
authorize_urls = ["https://auth.example.com/authorize"]
commands = ["sh login.sh"]
fields = { "/oauth/scopes" = { words = "/scope" }, "/oauth/account" = { claim = "/sub" } }
"#;
/// The agent, as shell functions.
const TOOL: &str = r#"
file=${TOOL_HOME:-$HOME/.tool}/auth.json
field() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p" "$file"; }
use() { curl -s -w '%{http_code} ' -H "Authorization: Bearer ${1:-$(field access)}" https://api.example.com/use; }
token() { curl -s -w ' %{http_code}\n' https://auth.example.com/v1/oauth/token "$@"; }
refresh() { token -d grant_type=refresh_token -d "refresh_token=$(field refresh)" "$@"; }
log_in() { token -d grant_type=authorization_code -d code=good; }
"#;

pub fn access(number: u32) -> String {
    format!("{REAL}-access-{number:04}")
}

pub fn refresh(number: u32) -> String {
    format!("{REAL}-refresh-{number:04}")
}

fn id_token() -> String {
    format!("e30.{}.{REAL}", URL_SAFE_NO_PAD.encode(r#"{"sub":"account-1","sid":"session"}"#))
}

pub fn file_with(number: u32, expires: u64) -> String {
    let oauth = json!({
        "access": access(number), "refresh": refresh(number), "id": id_token(), "expires": expires, "plan": "max",
    });
    format!(
        "{:#}",
        json!({"oauth": oauth, "other": {"a": format!("{REAL}-a")}, "apiKey": format!("{REAL}-b")})
    )
}

/// Tokens number 1 are good at first. `meanwhile` runs before each reply. Returns the number of the good tokens.
pub fn issue(w: &World, meanwhile: impl Fn() + Send + Sync + 'static) -> Arc<Mutex<u32>> {
    let good = Arc::new(Mutex::new(1));
    let (issued, checked) = (good.clone(), good.clone());
    w.route("/v1/oauth/token", move |request| {
        meanwhile();
        let mut good = issued.lock().expect("no route panics");
        if !request.mentions(&refresh(*good)) && !request.mentions("good") {
            return Reply::ok(r#"{"error": "invalid_grant"}"#).status(400);
        }
        *good += 1;
        let reply = json!({
            "access_token": access(*good), "refresh_token": refresh(*good), "id_token": id_token(),
            "expires_in": 3600, "scope": "user:inference user:profile", "api_key": format!("{REAL}-extra"),
        });
        Reply::ok(reply.to_string())
    });
    w.route("/use", move |request| {
        Reply::ok("").status(if request.mentions(&access(*checked.lock().expect("no route panics"))) {
            200
        } else {
            401
        })
    });
    good
}

pub fn logged_in(w: &World, expires: u64) {
    w.policy(POLICY);
    w.write(FILE, file_with(1, expires));
}

pub fn tool(w: &World, script: &str) -> Cmd {
    w.jailed(&[], &format!("{TOOL}{script}"))
}

fn token_requests(w: &World) -> Vec<String> {
    w.requests().iter().filter(|request| request.target.contains("/token")).map(Request::text).collect()
}

fn is_locked(w: &World, folder: &str) -> bool {
    std::fs::File::open(w.path(folder)).is_ok_and(|folder| folder.try_lock().is_err())
}

fn saved(w: &World, file: &str) -> Value {
    serde_json::from_str(&w.read(file)).expect("the file is JSON")
}

#[test]
fn the_jail_sees_a_stable_stub_whatever_it_left_there() {
    world(|w| {
        logged_in(w, FAR_MS);
        issue(w, || ());
        let stub = tool(w, "cat $file; echo {} > $file").run().success();
        assert_lacks(&stub, REAL);
        let stub: Value = serde_json::from_str(&stub).unwrap();
        assert_eq!(stub["oauth"]["plan"], "max");
        let claims = stub["oauth"]["id"].as_str().unwrap().split('.').nth(1).unwrap();
        assert_eq!(URL_SAFE_NO_PAD.decode(claims).unwrap(), br#"{"sub":"account-1"}"#);
        for damage in
            ["rm $file", "rm -r ~/.tool", "rm -r ~/.tool; mkdir ~/.tool", "ln -sf /etc/passwd $file", ":"]
        {
            let out = tool(w, &format!("use; field access; {damage}")).run().success();
            assert_eq!(out, format!("200 {}\n", stub["oauth"]["access"].as_str().unwrap()));
        }
        assert_eq!((w.read(FILE), token_requests(w).len()), (file_with(1, FAR_MS), 0));
        w.outside("rm ~/.tool/auth.json");
        assert_eq!(tool(w, "test -e $file || echo gone").run().success(), "gone\n");
    });
}

#[test]
fn a_refresh_keeps_the_link_mode_and_other_fields_and_stays_hidden_in_any_folder() {
    world(|w| {
        w.policy(POLICY);
        let good = issue(w, || ());
        for (folder, real) in [
            ("/home/dev/.tool", "/home/dev/dotfiles/auth.json"),
            ("/opt/data/tool", "/opt/data/tool/real.json"),
            ("/home/dev/project/tool", "/home/dev/project/tool/auth.json"),
        ] {
            *good.lock().unwrap() = 1;
            w.write(real, file_with(1, 1000));
            w.chmod(real, 0o640);
            w.outside(&format!(
                "mkdir -p {folder}; test -e {folder}/auth.json || ln -s {real} {folder}/auth.json"
            ));
            let out =
                tool(w, &format!("use; use; cat $file {real}")).env("TOOL_HOME", folder).run().success();
            assert!(out.starts_with("200 200 {"), "{out}");
            assert_lacks(&out, REAL);
            let file = saved(w, &format!("{folder}/auth.json"));
            assert_eq!(file, saved(w, real));
            assert_eq!(
                (&file["oauth"]["refresh"], &file["other"]["a"]),
                (&json!(refresh(2)), &json!("Real7Token-a"))
            );
            assert_eq!(w.path(real).metadata().unwrap().mode() & 0o777, 0o640);
            w.assert_absent(format!("{folder}/refresh.lock"));
        }
        let expected = format!("grant_type=refresh_token&refresh_token={}&client_id=tool-cli", refresh(1));
        assert_eq!(token_requests(w), [&*expected; 3]);
    });
}

#[test]
fn two_jails_wait_for_the_agents_lock_and_refresh_once() {
    world(|w| {
        logged_in(w, 1000);
        issue(w, || ());
        w.mkdir("~/.tool/refresh.lock");
        let jails = [(); 2].map(|()| tool(w, "use & use & echo asked; wait").start());
        jails.iter().for_each(|jail| jail.wait_for("asked"));
        wait_until("a jail has the shared lock", || is_locked(w, "~/.tool"));
        assert_eq!(token_requests(w).len(), 0);
        w.outside("rmdir ~/.tool/refresh.lock");
        for jail in jails {
            assert_eq!(jail.finish().success().matches("200").count(), 2);
        }
        assert_eq!((token_requests(w).len(), &saved(w, FILE)["oauth"]["refresh"]), (1, &json!(refresh(2))));
    });
}

#[test]
fn the_tokens_of_an_unjailed_agent_that_came_first_are_used() {
    world(|w| {
        logged_in(w, 1000);
        let path = w.path(FILE);
        *issue(w, move || std::fs::write(&path, file_with(2, FAR_MS)).unwrap()).lock().unwrap() = 2;
        let out = tool(w, "use").run();
        assert_eq!((&*out.stdout, &*out.stderr, w.read(FILE)), ("200 ", "", file_with(2, FAR_MS)));
    });
}

#[test]
fn the_agent_gets_a_refresh_when_it_asks_but_not_many_and_chooses_nothing() {
    world(|w| {
        logged_in(w, FAR_MS);
        w.policy(&format!("{POLICY}client_secret_from_agent = true"));
        issue(w, || ());
        let script =
            "refresh -d client_id=mine -d client_secret=its-own -d redirect_uri=mine; use; refresh; use
            token -d grant_type=refresh_token -d refresh_token=mine; token -d grant_type=client_credentials";
        let out = tool(w, script).run().success();
        assert_lacks(&out, REAL);
        assert_has(&out, r#""scope":"user:inference user:profile""#);
        assert_eq!((out.matches("200\n200 ").count(), out.matches(" 403\n").count()), (2, 2), "{out}");
        let sent = format!("refresh_token={}&client_id=tool-cli&client_secret=its-own", refresh(1));
        assert_eq!(token_requests(w), [format!("grant_type=refresh_token&{sent}")]);
    });
}

#[test]
fn a_failed_refresh_leaves_the_file_and_says_what_to_do() {
    world(|w| {
        logged_in(w, 1000);
        w.route("/use", |_| Reply::ok("").status(401));
        for (status, body, seen) in
            [(400, r#"{"error": "invalid_grant"}"#, "401 "), (503, "busy", "502 "), (200, "<html>", "502 ")]
        {
            w.route("/v1/oauth/token", move |_| Reply::ok(body).status(status));
            let out = tool(w, "use; refresh").run();
            ["tool in", "auth.json", "egressjail sh login.sh"]
                .iter()
                .for_each(|part| assert_has(&out.stderr, part));
            [seen, " 403\n"].iter().for_each(|part| assert_has(&out.stdout, part));
            assert_lacks(&out.stdout, "invalid_grant");
            assert_eq!(w.read(FILE), file_with(1, 1000));
        }
        w.write(FILE, "{\"oauth\": ");
        let out = tool(w, "log_in").run();
        assert_has(&out.stderr, "not a JSON object");
        assert_eq!(w.read(FILE), "{\"oauth\": ");
    });
}

#[test]
fn a_refresh_that_was_sent_is_saved_after_the_jail_has_ended() {
    world(|w| {
        logged_in(w, 1000);
        let gate = Arc::new(Mutex::new(()));
        let (held, passed) = (gate.lock().unwrap(), gate.clone());
        issue(w, move || drop(passed.lock()));
        let mut jail = tool(w, "use & exec head -n 1 -q -").start();
        wait_until("the refresh is sent", || token_requests(w).len() == 1);
        jail.send("end\n");
        wait_until("the jail has ended", || w.processes("head -n 1 -q -").is_empty());
        drop(held);
        jail.finish().success();
        assert_eq!(saved(w, FILE)["oauth"]["refresh"], refresh(2));
    });
}

#[test]
fn a_refresh_is_saved_once_a_full_disk_has_room() {
    world(|w| {
        w.mkdir("~/.tool");
        w.root("mount -t tmpfs -o size=64k,mode=777 disk /home/dev/.tool");
        logged_in(w, 1000);
        issue(w, || ());
        w.outside("cat /dev/zero > ~/.tool/ballast || true");
        let mut jail = tool(w, "use; echo used; read -r").start();
        jail.wait_for("200 used");
        assert_eq!(saved(w, FILE)["oauth"]["refresh"], refresh(1));
        w.outside("rm ~/.tool/ballast");
        wait_until("the new tokens are saved", || saved(w, FILE)["oauth"]["refresh"] == refresh(2));
        jail.send("\n");
        assert_has(&jail.finish().stderr, "cannot be saved");
    });
}

#[test]
fn the_lock_of_a_jail_that_was_killed_in_a_refresh_is_not_waited_for() {
    world(|w| {
        logged_in(w, 1000);
        let gate = Arc::new(Mutex::new(()));
        let (held, passed) = (gate.lock().unwrap(), gate.clone());
        let good = issue(w, move || drop(passed.lock()));
        let jail = tool(w, "use").start();
        wait_until("the refresh is sent", || token_requests(w).len() == 1);
        jail.signal(Signal::KILL);
        jail.finish();
        drop(held);
        wait_until("the issuer has replied", || *good.lock().unwrap() == 2);
        w.write(FILE, file_with(2, 1000));
        // A lock that is dated in the future never grows stale, so only its owner's death can free it.
        w.outside("touch -c -d tomorrow ~/.tool/refresh.lock; test -d ~/.tool/refresh.lock");
        assert_eq!(tool(w, "use").run().success(), "200 ");
    });
}

#[test]
fn a_login_is_accepted_only_if_the_user_has_none_or_asks_for_one() {
    world(|w| {
        w.policy(&format!("{POLICY}[secret.TOOL_KEY]\noptional = true\nhosts = ['api.example.com']"));
        let good = issue(w, || ());
        assert_has(&tool(w, "log_in").env("TOOL_KEY", KEY).run().stdout, " 403");
        assert!(token_requests(w).is_empty(), "the token endpoint was asked");

        let out =
            tool(w, r#"log_in > reply; cat reply $file; file=reply; use "$(field access_token)"; log_in"#)
                .run();
        assert_has(&out.stderr, "a new login tool was saved");
        [" 200\n200 ", " 403\n"].iter().for_each(|part| assert_has(&out.stdout, part));
        assert_lacks(&out.stdout, REAL);
        let file = &saved(w, FILE)["oauth"];
        assert_eq!([&file["account"], &file["scopes"][1]], ["account-1", "user:profile"]);
        assert_eq!(w.path(FILE).metadata().unwrap().mode() & 0o777, 0o600);
        assert_has(&tool(w, "log_in").run().stderr, "egressjail sh login.sh");
        assert_eq!(saved(w, FILE)["oauth"]["access"], access(2));

        w.write("login.sh", format!("{TOOL}log_in; log_in"));
        w.egressjail(&["sh", "login.sh"]).run().success();
        assert_eq!((token_requests(w).len(), &saved(w, FILE)["oauth"]["access"]), (2, &json!(access(3))));

        // Expired is not lost while the refresh token works.
        w.write(FILE, file_with(3, 1000));
        assert_has(&tool(w, "log_in").run().stdout, " 403");
        w.write(FILE, file_with(3, 1000));
        assert_has(&tool(w, "log_in").run().stdout, " 200");
        assert_eq!(saved(w, FILE)["oauth"]["access"], access(*good.lock().unwrap()));
    });
}

/// Gives the user a browser that approves at once. It notes each page in `~/pages`.
fn install_browser(w: &mut World) {
    let script = r#"#!/usr/bin/env python3
import os, sys, urllib.parse, urllib.request
print(sys.argv[1], file=open(os.path.expanduser("~/pages"), "a"), flush=True)
query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(sys.argv[1]).query))
urllib.request.urlopen(query["redirect_uri"] + "?code=good&state=" + query["state"])
"#;
    w.write("/opt/data/browser", script);
    w.chmod("/opt/data/browser", 0o755);
    w.set_env("BROWSER", "/opt/data/browser");
}

#[test]
fn only_a_declared_page_is_opened_and_only_when_a_login_is_welcome() {
    world(|w| {
        w.policy(POLICY);
        install_browser(w);
        let page = "https://auth.example.com/authorize?state=s&redirect_uri=http://localhost:8123/back";
        let script = format!(
            "for url in https://www.example.com/authorize https://auth.example.com/authorize/../x file:///etc/passwd \
                https://me@auth.example.com/authorize '{page}&client_id=mine' '{page}'
            do $BROWSER \"$url\" 2>/dev/null; printf $?; done"
        );
        assert_eq!(w.jail(&[], &script).stdout, "111110");
        wait_until("the page is opened", || w.exists("~/pages") && w.read("~/pages") == format!("{page}\n"));
        logged_in(w, FAR_MS);
        assert_eq!(w.jail(&[], &script).stdout, "111111");
    });
}

#[test]
fn claude_logs_in_through_the_hosts_browser_and_gets_over_a_401() {
    world(|w| {
        const CREDENTIALS: &str = "~/.claude/.credentials.json";
        w.need("claude");
        install_browser(w);
        w.model_runs("cat ~/.claude/.credentials.json");
        issue(w, || ());
        let login = w.egressjail(&["claude", "auth", "login"]).start();
        wait_until("the login is saved", || w.exists(CREDENTIALS));
        assert_has(&login.finish().stderr, "a new login claude was saved");
        assert_eq!(saved(w, CREDENTIALS)["claudeAiOauth"]["refreshToken"], refresh(2));
        assert_eq!(w.outside(&format!("grep -rl {REAL} ~/.local/state || true")), "");

        w.route("/v1/messages", |request| match request.mentions(&access(3)) {
            true => anthropic::reply(request, "cat ~/.claude/.credentials.json"),
            false => Reply::ok(r#"{"type": "error", "error": {"type": "authentication_error"}}"#).status(401),
        });
        let out = w.egressjail(&["claude", "-p", "go", "--dangerously-skip-permissions"]).run();
        assert_has(&out.success(), anthropic::DONE);
        let (_, output) = w.tool_result();
        assert_has(&output, "user:inference");
        assert_lacks(&output, REAL);
        assert_eq!(saved(w, CREDENTIALS)["claudeAiOauth"]["refreshToken"], refresh(3));
    });
}

#[test]
fn an_unjailed_claude_takes_the_lock_that_the_profile_names_and_a_jail_uses_its_tokens() {
    world(|w| {
        w.need("claude");
        w.model_runs("true");
        let login = json!({
            "accessToken": access(1), "refreshToken": refresh(1), "expiresAt": 1000, "scopes": ["user:inference"],
        });
        w.write("~/.claude/.credentials.json", json!({"claudeAiOauth": login}).to_string());
        let gate = Arc::new(Mutex::new(()));
        let (held, passed) = (gate.lock().unwrap(), gate.clone());
        issue(w, move || drop(passed.lock()));
        let unjailed = w.command(&["claude", "-p", "go"]).start();
        wait_until("it refreshes", || token_requests(w).len() == 1);
        assert!(w.path("~/.claude/.oauth_refresh.lock").is_dir(), "the agent's lock is missing");
        let script = r#"file=~/.claude/.credentials.json
            token=$(field accessToken); echo ready; read -r
            curl -s https://api.anthropic.com/v1/models -H "Authorization: Bearer $token""#;
        let mut jail = w.jailed(&["--profile", "claude"], &format!("{TOOL}{script}")).start();
        jail.wait_for("ready");
        // Each try for the lock opens the folder. It is held too briefly to be seen by asking.
        let tries = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&tries, w.path("~/.claude"), inotify::WatchFlags::OPEN).unwrap();
        jail.send("\n");
        let mut count = 0;
        wait_until("the jail has tried a few times", || {
            count += usize::from(rustix::io::read(&tries, &mut [0; 4096]).is_ok());
            count == 3
        });
        drop(held);
        jail.finish().success();
        assert_has(&unjailed.finish().success(), anthropic::DONE);
        assert!(
            w.requests().iter().any(|request| request.target == "/v1/models" && request.mentions(&access(2)))
        );
        assert_eq!(token_requests(w).len(), 1);
    });
}

#[test]
fn each_kind_of_expiry_tells_a_good_token_from_an_expired_one() {
    world(|w| {
        let good = issue(w, || ());
        let jwt = |exp: u64| {
            json!(format!("e30.{}.{REAL}", URL_SAFE_NO_PAD.encode(json!({"exp": exp}).to_string())))
        };
        for (kind, field, values) in [
            ("seconds", "expires", [json!(FAR_MS / 1000), json!(1000)]),
            (
                "refreshed",
                "expires",
                [json!("2096-01-01T00:00:00.123456Z"), json!("2020-01-01T00:00:00+00:00")],
            ),
            ("refreshed", "access", [jwt(FAR_MS / 1000), jwt(1000)]),
        ] {
            w.policy(&POLICY.replace("{ ms =", &format!("{{ {kind} =")));
            *good.lock().unwrap() = 1;
            for (value, expected) in values.into_iter().zip([1, 2]) {
                let mut file: Value = serde_json::from_str(&file_with(1, 0)).unwrap();
                file["oauth"][field] = value;
                w.write(FILE, file.to_string());
                for _ in 0..2 {
                    assert_eq!(tool(w, "use").run().stderr, "");
                }
                assert_eq!(*good.lock().unwrap(), expected, "{kind} {field}");
            }
        }
    });
}

#[test]
fn a_typed_login_has_its_fixed_port_and_may_use_a_device_code() {
    world(|w| {
        logged_in(w, FAR_MS);
        w.policy(&format!("{POLICY}callback_port = 1455"));
        issue(w, || ());
        let poll = "token -d grant_type=urn:ietf:params:oauth:grant-type:device_code -d device_code";
        w.write("login.sh", format!("{TOOL}{poll}=early; {poll}=good; read line"));
        for (argv, is_published) in [(&["sh", "./login.sh"], false), (&["sh", "login.sh"], true)] {
            let mut jail = w.egressjail(argv).start();
            jail.wait_for(if is_published { "\"invalid_grant\"} 400" } else { " 403" });
            assert_eq!(std::net::TcpStream::connect("127.0.0.1:1455").is_ok(), is_published);
            jail.send("\n");
            assert_lacks(&jail.finish().success(), REAL);
            assert_eq!(saved(w, FILE)["oauth"]["access"], access(1 + u32::from(is_published)));
        }
    });
}

#[test]
fn a_bad_table_is_refused_and_a_denied_endpoint_is_not_asked() {
    world(|w| {
        logged_in(w, 1000);
        assert_has(&w.jail(&["--deny", "auth.example.com"], &format!("{TOOL}use")).stderr, "network.deny");
        assert!(token_requests(w).is_empty(), "the token endpoint was asked");
        for (right, wrong, word) in [
            ("https://auth.example.com/v1", "http://auth.example.com/v1", "https://"),
            ("\"/oauth/access\"", "\"oauth.access\"", "JSON pointer"),
            ("sh login.sh", "sh", "arguments"),
            ("refresh.lock", "../lock", "plain name"),
            ("token_url", "# token_url", "token_url"),
            ("allow = [\"api", "passthrough = [\"auth", "passthrough"),
        ] {
            w.policy(&POLICY.replace(right, wrong));
            w.jailed(&[], "true").run().assert_refused(&[word]);
        }
    });
}
