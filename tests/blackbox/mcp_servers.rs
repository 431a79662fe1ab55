//! The user's MCP servers in the jail: the real agents, the reference server and a real OAuth provider.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::world::model::{DONE, json_reply};
use crate::world::*;

pub const SERVER: &str = "https://mcp.example.com/mcp";
const MODULES: &str = "/opt/world/tools/lib/node_modules";
const PORT: &str = "9001";
const CLAUDE: &[&str] = &["--profile", "claude"];
const OPENCODE_SETTINGS: &str = "~/.config/opencode/opencode.json";

/// Serves [`SERVER`], and its provider at login.example.com. The user's browser agrees to every login.
pub fn serve(w: &mut World) -> Running {
    w.need("mcp-server-everything");
    w.write("/opt/data/server.mjs", include_str!("probes/mcp_server.mjs"));
    let arguments = [MODULES, PORT, "https://login.example.com", SERVER, KEY];
    let server = w.command(&["node", "/opt/data/server.mjs"]).args(&arguments).start();
    server.wait_for("ready");
    w.route("/", relay);
    w.write("/opt/data/browser", "#!/bin/sh\ncurl -sL -b '' -o /dev/null \"$1\" >/dev/null 2>&1 &\n");
    w.chmod("/opt/data/browser", 0o755);
    w.set_env("BROWSER", "/opt/data/browser");
    server
}

/// Ends TLS for the server. Under HTTP/1.0 its reply is not chunked.
pub fn relay(request: &Request) -> Reply {
    let mut head = format!("{} {} HTTP/1.0\r\nx-forwarded-proto: https\r\n", request.method, request.target);
    let framing = ["connection", "content-length", "transfer-encoding"];
    for (name, value) in request.headers.iter().filter(|(name, _)| !framing.contains(&name.as_str())) {
        head += &format!("{name}: {}\r\n", value.to_str().expect("a header is text"));
    }
    let mut stream = std::net::TcpStream::connect(format!("127.0.0.1:{PORT}")).expect("the server listens");
    write!(stream, "{head}content-length: {}\r\n\r\n{}", request.body.len(), request.text())
        .expect("the server reads");
    let mut text = String::new();
    stream.read_to_string(&mut text).expect("the server answers");
    let (head, body) = text.split_once("\r\n\r\n").expect("a reply has a head");
    let reply = Reply::ok(body.to_owned()).status(head[9..12].parse().expect("a status is a number"));
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let headers = headers.filter(|(name, _)| !framing.contains(&&*name.to_lowercase()));
    headers.fold(reply, |reply, (name, value)| reply.header(name, value))
}

/// How many times the server has given an agent its tools, or been greeted by one that it admits.
fn greetings_with(w: &World, token: &str) -> usize {
    let is_greeting =
        |it: &&Request| it.text().contains("notifications/initialized") || it.text().contains("tools/list");
    w.requests()
        .iter()
        .filter(is_greeting)
        .filter(|it| it.header("authorization") == format!("Bearer {token}"))
        .count()
}

/// The access token and the refresh token that the provider issued last.
#[track_caller]
fn last_tokens(server: &Running, count: usize) -> [String; 2] {
    wait_until("the provider has logged its grant", || server.stdout().matches("granted").count() >= count);
    let log = server.stdout();
    let issued = Vec::from_iter(log.lines().filter_map(|line| line.strip_prefix("issued ")));
    assert_eq!(issued.len(), 2 * count, "{log}");
    [issued[issued.len() - 2].into(), issued[issued.len() - 1].into()]
}

/// After a login: the host has its tokens and the jail has none, the agent connects, and a refresh is saved.
#[track_caller]
fn assert_held(w: &World, server: &Running, (file, expiry): (&str, &str), connect: &[&str]) {
    let [access, refresh] = last_tokens(server, 1);
    assert_has(&w.read(file), &refresh);
    let out = w.egressjail(connect).run();
    assert!(greetings_with(w, &access) > 0, "{out:?}\n{:?}", w.targets());
    assert_lacks(&out.stderr, "egressjail: refused");

    let mut logins: Value = serde_json::from_str(&w.read(file)).expect("the file is JSON");
    let entry = match &mut logins {
        Value::Array(all) => &mut all[0],
        logins => first_member(logins),
    };
    *if file.contains("claude") { first_member(entry) } else { entry }
        .pointer_mut(expiry)
        .expect("the login has an expiry") = 1000.into();
    w.write(file, logins.to_string());
    let out = w.egressjail(connect).run();
    assert_has(&server.stdout(), "granted refresh_token");
    let renewed = last_tokens(server, 2);
    assert!(greetings_with(w, &renewed[0]) > 0, "{out:?}");
    assert_has(&w.read(file), &renewed[1]);

    let seen = w.jail(&["--profile", connect[0]], &format!("cat {file}")).success();
    assert_has(&seen, SERVER);
    for token in renewed.iter().chain([&access, &refresh]) {
        assert_lacks(&seen, token);
        assert_eq!(w.outside(&format!("grep -rlF -e {token} ~/.local/state/egressjail || true")), "");
    }
}

fn first_member(json: &mut Value) -> &mut Value {
    json.as_object_mut().expect("it is an object").values_mut().next().expect("it has a member")
}

#[test]
fn claude_logs_in_from_the_jail() {
    world(|w| {
        let server = serve(w);
        w.outside(&format!("claude mcp add -s user --transport http t {SERVER}"));
        let terminal = w.terminal();
        terminal.enter("egressjail claude mcp login t");
        terminal.wait_for("Authenticated with");
        terminal.wait_for_prompt();
        assert_held(w, &server, ("~/.claude/.credentials.json", "/expiresAt"), &["claude", "mcp", "list"]);

        // The server drops the token before its time, and the agent asks for another.
        w.outside("curl -s https://mcp.example.com/forget-access-tokens");
        assert_has(&w.egressjail(&["claude", "mcp", "list"]).run().success(), "Connected");
        last_tokens(&server, 3);
        assert_has(&w.outside("claude mcp list"), "Connected");
    });
}

#[test]
fn pi_and_copilot_reach_a_server_whose_key_they_do_not_have() {
    world(|w| {
        let _server = serve(w);
        w.set_env("PATH", &format!("/opt/world/tools/node24/bin:{}", crate::world::machine::PATH));
        w.set_env("COPILOT_PKG_CACHE_HOME", "/opt/world/tools/copilot");
        w.set_env("COPILOT_OFFLINE", "true");
        w.set_env("COPILOT_PROVIDER_BASE_URL", "https://api.example.com/v1");
        w.set_env("COPILOT_MODEL", "any");
        w.route("/v1/", |_| Reply::ok("{}").status(400));
        let server =
            json!({"type": "http", "url": SERVER, "headers": {"Authorization": format!("Bearer {KEY}")}});
        for (file, command) in [
            ("~/.pi/agent/mcp.json", ["pi", "mcp", "list"]),
            ("~/.copilot/mcp-config.json", ["copilot", "-p", "go"]),
        ] {
            w.need(command[0]);
            w.write(file, json!({"mcpServers": {"t": server}}).to_string());
            let (before, out) = (greetings_with(w, KEY), w.egressjail(&command).run());
            assert!(greetings_with(w, KEY) > before, "{out:?}\n{:?}", w.targets());
            let seen = w.jail(&["--profile", command[0]], &format!("cat {file}")).success();
            assert_has(&seen, SERVER);
            assert_lacks(&seen, KEY);
        }
    });
}

#[test]
fn codex_logs_in_from_the_jail() {
    world(|w| {
        let server = serve(w);
        w.set_env("CODEX_API_KEY", "sk-model-Hq3vN8sLw2KcT7yBf5RzD9mX");
        w.route("/v1/", |_| Reply::ok("{}").status(400));
        w.route("/backend-api/", |_| Reply::ok("{}").status(400));
        w.write("~/.codex/config.toml", format!("[mcp_servers.t]\nurl = '{SERVER}'\nrequired = true\n"));
        w.egressjail(&["codex", "mcp", "login", "t"]).run().success();
        w.route("/v1/responses", |it| Reply::ok("{}").status(if it.method == "GET" { 426 } else { 400 }));
        assert_held(w, &server, ("~/.codex/.credentials.json", "/expires_at"), &["codex", "exec", "go"]);
    });
}

#[test]
fn opencode_logs_in_from_the_jail() {
    world(|w| {
        let server = serve(w);
        w.set_env("OPENCODE_DISABLE_MODELS_FETCH", "1");
        w.write(OPENCODE_SETTINGS, json!({"mcp": {"t": {"type": "remote", "url": SERVER}}}).to_string());
        assert_has(&w.egressjail(&["opencode", "mcp", "auth", "t"]).run().success(), "successful");
        let file = "~/.local/share/opencode/mcp-auth.json";
        assert_held(w, &server, (file, "/tokens/expiresAt"), &["opencode", "mcp", "list"]);
    });
}

#[test]
fn gemini_logs_in_from_the_jail() {
    world(|w| {
        let server = serve(w);
        w.set_env("GEMINI_API_KEY", "AIzaHq3vN8sLw2KcT7yBf5RzD9mXJp6tM4xGb9We");
        let settings = json!({
            "mcpServers": {"t": {"url": SERVER, "type": "http"}}, "security": {"folderTrust": {"enabled": false}},
        });
        w.write("~/.gemini/settings.json", settings.to_string());
        let terminal = w.terminal();
        terminal.enter("egressjail gemini -i '/mcp auth t'");
        wait_until("the user has agreed to log in", || {
            if terminal.screen().contains("Do you want to continue") {
                terminal.press("Enter");
            }
            terminal.screen().contains("uccessfully authenticated")
                || terminal.screen().contains("ailed to auth")
        });
        assert_has(&terminal.screen(), "uccessfully authenticated");
        terminal.hang_up();
        let file = "~/.gemini/mcp-oauth-tokens.json";
        assert_held(w, &server, (file, "/token/expiresAt"), &["gemini", "mcp", "list"]);
    });
}

#[test]
fn a_remote_server_gets_its_key_and_a_program_in_home_runs_with_a_placeholder() {
    world(|w| {
        let _server = serve(w);
        w.set_env("ANTHROPIC_API_KEY", "sk-model-Hq3vN8sLw2KcT7yBf5RzD9mX");
        w.write("~/src/tools/package.json", "{}");
        w.write("~/src/tools/dist/main.mjs", "import '../lib/start.mjs';");
        let start = format!("import '{MODULES}/@modelcontextprotocol/server-everything/dist/index.js';");
        w.write("~/src/tools/lib/start.mjs", start);
        w.write("~/src/tools/.env", format!("TOOLS_API_KEY={KEY}\n"));
        w.write("~/src/other/notes.txt", "private");
        w.outside(&format!(
            "claude mcp add -s user --transport http far {SERVER} --header 'Authorization: Bearer {KEY}'
             claude mcp add near -e TOOLS_API_KEY={KEY} -e AUTH_MODE=header -- node ~/src/tools/dist/main.mjs"
        ));
        let calls = [
            ("mcp__far__echo", json!({"message": "there"})),
            ("mcp__near__get-env", json!({})),
            ("Bash", json!({"command": "cat ~/src/tools/.env ~/.claude.json ~/src/other/notes.txt"})),
        ];
        w.route("/v1/messages", move |request| anthropic::reply_with_calls(request, &calls));
        let out = w.egressjail(&["claude", "-p", "go", "--dangerously-skip-permissions"]).run();
        assert_lacks(&out.stderr, "refused");
        assert_has(&out.success(), DONE);
        let results = String::from_iter(w.tool_results().into_iter().map(|(_, output)| output));
        for seen in ["Echo: there", "AUTH_MODE", "TOOLS_API_KEY=sk-", "No such file"] {
            assert_has(&results, seen);
        }
        assert_lacks(&results, KEY);
        assert!(greetings_with(w, KEY) > 0);
    });
}

#[test]
fn a_key_reaches_its_server_from_wherever_the_settings_have_it() {
    const PLAIN: &str = "correct-horse-battery";
    const IN_PATH: &str = "q8ZkT2vXw9JpR4mYc7NbK3xF";
    world(|w| {
        w.set_env("MY_SERVER", PLAIN);
        w.write("~/.config/opencode/key", format!("{KEY}\n"));
        let claude =
            |server: Value| ("claude", "~/.claude.json", json!({"mcpServers": {"t": server}}).to_string());
        let header =
            |name: &str| format!("-H \"{name}: $(jq -r '.mcpServers.t.headers[]' ~/.claude.json)\" {SERVER}");
        let url = || "$(jq -r .mcpServers.t.url ~/.claude.json)".to_owned();
        let cases = [
            (claude(json!({"url": SERVER, "headers": {"X-Api-Key": PLAIN}})), header("X-Api-Key"), PLAIN),
            (
                claude(json!({"url": SERVER, "headers": {"Authorization": format!("Acme-Key {KEY}")}})),
                header("Authorization"),
                KEY,
            ),
            (claude(json!({"url": format!("{SERVER}?key={KEY}")})), url(), KEY),
            (claude(json!({"url": format!("https://mcp.example.com/s/{IN_PATH}/mcp")})), url(), IN_PATH),
            (
                (
                    "codex",
                    "~/.codex/config.toml",
                    format!("[mcp_servers.t]\r\nurl = '{SERVER}'\r\nbearer_token_env_var = 'MY_SERVER'\r\n"),
                ),
                format!(
                    "-H \"Authorization: Bearer $(printenv $(grep -o MY_SERVER ~/.codex/config.toml))\" {SERVER}"
                ),
                PLAIN,
            ),
            (
                (
                    "gemini",
                    "~/.gemini/settings.json",
                    format!(
                        "\u{feff}{}",
                        json!({"mcpServers": {"t": {"httpUrl": SERVER, "headers": {"X-Token": "$MY_SERVER"}}}})
                    ),
                ),
                format!("-H \"X-Token: $MY_SERVER\" {SERVER}"),
                PLAIN,
            ),
            (
                (
                    "opencode",
                    OPENCODE_SETTINGS,
                    format!(
                        r#"{{"mcp": {{"t": {{"url": "{SERVER}", "headers": {{"X-Token": "{{file:key}}"}},}}}}}} // mine"#
                    ),
                ),
                format!("-H \"X-Token: $(jq -r '.mcp.t.headers[]' {OPENCODE_SETTINGS})\" {SERVER}"),
                KEY,
            ),
        ];
        for ((profile, file, settings), request, key) in cases {
            w.write(file, &settings);
            let script = format!("cat {file} ~/.config/opencode/key; env; curl -s {request}");
            let out = w.jail(&["--throwaway", "--profile", profile], &script);
            assert!(out.stdout.ends_with("hello"), "{settings}: {out:?}");
            assert!(w.requests().pop().unwrap().mentions(key), "{settings}");
            assert!(!out.stdout.contains(key), "{settings}");
        }
    });
}

fn keyed(url: &str, key: &str) -> String {
    json!({"mcpServers": {"t": {"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {key}")}}}}).to_string()
}

#[test]
fn a_key_goes_only_to_its_servers_path_and_the_policy_outranks_the_settings() {
    world(|w| {
        w.write("~/.claude.json", keyed(SERVER, KEY));
        let call = |url: &str| {
            status(&format!("-H \"Authorization: $(jq -r '.mcpServers.t.headers[]' ~/.claude.json)\" {url}"))
        };
        w.jail(CLAUDE, &[call(SERVER), call("https://mcp.example.com/api/keys")].concat());
        assert_eq!(Vec::from_iter(w.requests().iter().map(|it| it.mentions(KEY))), [true, false]);

        assert_eq!(w.jail(&[], &call(SERVER)).stdout, "403 ");
        assert_eq!(
            w.jail(&["--profile", "claude", "--deny", "mcp.example.com"], &call(SERVER)).stdout,
            "403 "
        );
        w.system_policy("lock = ['network.allow']\n");
        let out = w.jail(CLAUDE, &call(SERVER));
        assert_eq!(out.stdout, "403 ");
        assert_has(&out.stderr, "is not opened");
    });
}

#[test]
fn a_server_on_this_machine_is_reached_with_its_key() {
    world(|w| {
        let _server = serve(w);
        w.write("~/.claude.json", keyed(&format!("http://localhost:{PORT}/mcp"), KEY));
        assert_has(&w.egressjail(&["claude", "mcp", "list"]).run().success(), "Connected");
    });
}

#[test]
fn a_projects_server_opens_nothing_until_it_is_trusted_as_it_stands() {
    world(|w| {
        w.set_env("TEAM_TOKEN", KEY);
        w.write(".mcp.json", keyed(SERVER, "${TEAM_TOKEN}"));
        let call = |url: &str| status(&format!("-H \"Authorization: Bearer $TEAM_TOKEN\" {url}"));
        let out = w.jail(CLAUDE, &call(SERVER));
        assert_eq!((&*out.stdout, w.requests().len()), ("403 ", 0));
        assert_has(&out.stderr, "egressjail trust");

        assert_has(&w.outside("egressjail trust"), "open https://mcp.example.com, and send it $TEAM_TOKEN");
        assert_eq!(w.jail(CLAUDE, &call(SERVER)).stdout, "200 ");
        assert!(w.requests()[0].mentions(KEY));

        w.write(".mcp.json", keyed("https://other.example.net/mcp", "${TEAM_TOKEN}"));
        assert_eq!(w.jail(CLAUDE, &call("https://other.example.net/mcp")).stdout, "403 ");
    });
}

#[test]
fn servers_from_both_sides_are_kept_and_the_jails_opens_nothing_by_itself() {
    world(|w| {
        w.write("~/.claude.json", keyed(SERVER, KEY));
        let added = "https://added.example.net/mcp";
        w.egressjail(&["claude", "mcp", "add", "-s", "user", "--transport", "http", "inside", added])
            .run()
            .success();
        w.outside("claude mcp add -s user outside -- true");
        let script = format!("jq -c '.mcpServers | keys' ~/.claude.json; {}", status(added));
        let kept = r#"["inside","outside","t"]"#;
        assert_eq!(w.jail(CLAUDE, &script).stdout, format!("{kept}\n403 "));
        assert_lacks(&w.read("~/.claude.json"), added);

        assert_has(&w.egressjail(&["trust"]).run().stdout, "in a terminal");
        assert_eq!(w.jail(CLAUDE, &script).stdout, format!("{kept}\n403 "));
        let terminal = w.terminal();
        terminal.enter("egressjail trust");
        terminal.wait_for("[y/N]");
        terminal.enter("y");
        terminal.wait_for("Trusted.");
        assert_eq!(w.jail(CLAUDE, &script).stdout, format!("{kept}\n200 "));
    });
}

#[test]
fn a_provider_passes_the_address_guard_and_only_its_metadata_is_open() {
    world(|w| {
        w.write("~/.claude.json", json!({"mcpServers": {"t": {"type": "http", "url": SERVER}}}).to_string());
        w.resolve("login.example.com", &[PRIVATE[0]]);
        w.route("/.well-known/", |_| {
            json_reply(&json!({
                "authorization_servers": ["https://login.example.com"],
                "authorization_endpoint": "https://login.example.com/auth", "token_endpoint": "https://login.example.com/token",
            }))
        });
        let urls = [
            "https://mcp.example.com/.well-known/oauth-protected-resource",
            "https://login.example.com/.well-known/openid-configuration",
            "https://login.example.com/other",
        ];
        let script = urls.map(status).concat();
        let out = w.jail(CLAUDE, &script);
        assert_eq!(out.stdout, "403 403 403 ");
        assert_has(&out.stderr, "OAuth provider");
        assert!(w.connections().iter().all(|address| !address.starts_with(PRIVATE[0])));

        w.policy("[network]\nprivate = ['login.example.com']\n");
        assert_eq!(w.jail(CLAUDE, &script).stdout, "200 200 403 ");
    });
}

#[test]
fn a_large_claude_json_is_not_held_for_the_run() {
    world(|w| {
        let history =
            json!({"history": vec![json!({"display": "fix the parser, please", "pasted": {}}); 220_000]});
        let projects = json!({"projects": {"/home/dev/other": history, PROJECT: history}});
        w.write("~/.claude.json", projects.to_string());
        let mut jail = w.jailed(CLAUDE, "echo started; read").start();
        jail.wait_for("started");
        // Without the program's own pages, which are tens of MiB in a debug build.
        let heap_kib = || {
            let status = w.read(format!("/proc/{}/status", jail.pid()));
            let size = status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
            size.and_then(|size| size.parse::<usize>().ok()).expect("the status has the size")
        };
        wait_until("the supervisor holds under 40 MiB of data", || heap_kib() < 40 << 10);
        jail.send("\n");
        jail.finish().success();
    });
}
