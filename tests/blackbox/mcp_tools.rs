//! `[[mcp]]`, against the protocol's reference server. `walls/tools.py` has the attempts to get round a rule.

use serde_json::{Value, json};

use crate::env_files::SIGNING_KEY;
use crate::world::model::json_reply;
use crate::world::*;

const PLACE: &str = "mcp.example.com:3001";
const URL: &str = "http://mcp.example.com:3001/mcp";
/// The conformance suite needs a newer Node than Debian has.
const NODE_24: &str = "/opt/world/tools/node24/bin/node";
const SDK: &str = "/opt/world/tools/lib/node_modules/@modelcontextprotocol/server-everything/node_modules";

/// Starts the reference server with one of its transports, and sets a policy of `lists` for it at `url`.
fn reference_server(w: &World, transport: &str, url: &str, lists: &str) -> Running {
    w.need("mcp-server-everything");
    w.policy(&format!("network.allow = '{PLACE}'\n[[mcp]]\nserver = '{url}'\n{lists}"));
    let server = w.shell(&format!("exec mcp-server-everything {transport} 2>&1")).start();
    server.wait_for("port 3001");
    server
}

fn calls_in(log: &str) -> Vec<String> {
    let lines =
        log.lines().map(|line| serde_json::from_str::<Value>(line).expect("a line of the log is JSON"));
    let calls = lines.filter(|line| line["kind"] == "mcp");
    calls.map(|line| format!("{} {}", line["verdict"], line["tool"]).replace('"', "")).collect()
}

/// A shell command that calls `tool` at the world's own web server.
fn call(path: &str, tool: &str) -> String {
    let call = json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": tool, "arguments": {"n": 1}}});
    format!(
        "curl -s -H 'Mcp-Protocol-Version: 2025-11-25' --json '{call}' https://mcp.example.com{path}; echo\n"
    )
}

fn the_sdk_is_held_to_the_rule(transport: &str, path: &str) {
    let client = std::fs::read("tests/blackbox/probes/mcp_client.js").expect("the probe is there");
    world(|w| {
        let url = format!("http://{PLACE}{path}");
        let _server = reference_server(w, transport, &url, "deny = 'get-env'\nask = 'get-s*'");
        w.write("client.js", &client);
        let script = format!("NODE_PATH={SDK} node client.js {url} echo get-env get-sum");
        let outside = w.outside(&script);
        assert_has(&outside, "listed get-env");
        assert_lacks(&outside, "failed");

        let inside = w.jail(&["--log", "/tmp/log"], &script).success();
        let listed = |text: &str| text.lines().filter(|line| line.starts_with("listed")).count();
        assert_lacks(&inside, "listed get-env");
        assert_eq!(listed(&inside), listed(&outside) - 1);
        assert_has(&inside, "echo: Echo: hi");
        assert_has(&inside, "get-env failed with -31403");
        assert_has(&inside, "an [[mcp]] rule denies the tool \"get-env\" (rule: ");
        assert_has(&inside, "the tool \"get-sum\" needs the user's approval");
        assert_eq!(calls_in(&w.read("/tmp/log")), ["allow echo", "deny get-env", "deny get-sum"]);
    });
}

#[test]
fn the_sdk_is_held_to_the_rule_over_streamable_http() {
    the_sdk_is_held_to_the_rule("streamableHttp", "/mcp");
}

#[test]
fn the_sdk_is_held_to_the_rule_over_the_older_transport() {
    the_sdk_is_held_to_the_rule("sse", "/sse");
}

#[test]
fn the_conformance_suite_has_the_same_results_through_the_proxy() {
    world(|w| {
        w.need("conformance");
        let _server = reference_server(w, "streamableHttp", URL, "deny = 'get-env'");
        let script =
            format!("{NODE_24} /opt/world/tools/bin/conformance server --url {URL} | sed -n '/SUMMARY/,$p'");
        let outside = w.shell(&script).run().stdout;
        assert_has(&outside, "tools-list: 1 passed");
        assert_eq!(w.jail(&["--log", "/tmp/log"], &script).stdout, outside);
        assert!(calls_in(&w.read("/tmp/log")).len() > 5);
        assert_lacks(&w.read("/tmp/log"), "json_rpc");
    });
}

#[test]
fn claude_is_not_offered_a_denied_tool_and_reads_a_refusal() {
    world(|w| {
        w.need("claude");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.set_env("ENABLE_TOOL_SEARCH", "false");
        let _server = reference_server(w, "streamableHttp", URL, "deny = 'get-env'\nask = 'get-sum'");
        let calls =
            [("mcp__ref__echo", json!({"message": "hi"})), ("mcp__ref__get-sum", json!({"a": 1, "b": 2}))];
        w.route("/v1/messages", move |request| anthropic::reply_with_calls(request, &calls));
        let servers = json!({"mcpServers": {"ref": {"type": "http", "url": URL}}}).to_string();
        let claude = ["claude", "-p", "go", "--dangerously-skip-permissions", "--mcp-config", &servers];
        assert_has(&w.egressjail(&claude).run().success(), anthropic::DONE);
        let (request, result) = w.tool_result();
        assert_has(&result, "needs the user's approval");
        assert!(request.mentions("Echo: hi") && request.mentions("mcp__ref__get-tiny-image"));
        assert!(!request.mentions("mcp__ref__get-env"));
    });
}

#[test]
fn a_list_in_json_is_filtered_even_if_it_is_compressed() {
    world(|w| {
        w.policy("network.allow = 'mcp.example.com'\nmcp = { server = 'mcp.example.com', allow = 'b', deny = '*' }");
        let list = |names: &[&str]| {
            let tools = Vec::from_iter(names.iter().map(|name| json!({"name": name})));
            json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": tools, "nextCursor": "x"}})
        };
        let all = list(&["a", "b", "c"]);
        let packed = scan::Wrapper::new(scan::Coding::Gzip).wrap(all.to_string().as_bytes(), true);
        w.route("/plain", move |_| json_reply(&all));
        w.route("/packed", move |_| Reply::ok(packed.clone()).header("content-encoding", "gzip"));
        for path in ["plain", "packed"] {
            let ask = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#;
            let script = format!("curl -s --compressed --json '{ask}' https://mcp.example.com/{path}");
            assert_eq!(w.jail(&[], &script).success(), list(&["b"]).to_string());
        }
    });
}

#[test]
fn an_unlisted_tool_asks_and_always_saves_just_that_tool() {
    world(|w| {
        w.policy("network.allow = 'mcp.example.com'\n[[mcp]]\nserver = 'https://mcp.example.com/mcp'\nallow = 'get_*'\nask = 'pay'");
        let script = ["get_a", "create", "pay"].map(|tool| call("/mcp", tool)).concat();
        let approver = w.approver("exit 0");
        assert_eq!(w.jail(&approver, &script).success(), "hello\n".repeat(3));
        let asked = w.asked();
        assert_eq!(Vec::from_iter(asked.iter().map(|it| &it["tool"])), ["create", "pay"]);
        assert_eq!((&asked[0]["kind"], &asked[0]["arguments"]), (&json!("mcp"), &json!(r#"{"n":1}"#)));
        assert!(asked[1]["always"].is_null());

        let running = w.jailed(&["--ask-via", "approve"], &call("/mcp", "create")).start();
        wait_until("it asks", || w.outside("egressjail ps").contains("asks:"));
        w.egressjail(&["approve"]).stdin("always\n").run().success();
        assert_eq!(running.finish().stdout, "hello\n");
        let out = w.jail(&[], &(script + &call("/mcp", "other"))).success();
        assert_eq!(Vec::from_iter(out.lines().map(|line| line == "hello")), [true, true, false, false]);
    });
}

#[test]
fn calls_to_a_server_without_a_rule_are_logged() {
    world(|w| {
        let out = w.jail(&["--allow", "mcp.example.com", "--log", "/tmp/log"], &call("/mcp", "any"));
        assert_eq!(out.success(), "hello\n");
        assert_eq!(calls_in(&w.read("/tmp/log")), ["allow any"]);
        assert_has(&w.outside("egressjail log --kind mcp"), "tool=\"any\"");
    });
}

#[test]
fn bad_json_rpc_is_refused_with_a_reason_and_other_traffic_passes() {
    world(|w| {
        w.policy(
            "network.allow = 'mcp.example.com'\nmcp = { server = 'mcp.example.com/mcp', deny = 'drop' }",
        );
        let ping = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;
        w.write("/opt/data/large", " ".repeat(17 << 20) + ping);
        w.outside("cd /opt/data; gzip -k large; yes 'a line of text' | head -c 20M > upload");
        w.write("/opt/data/batch", format!("[{}]", [ping; 300].join(",")));
        let post =
            |options: &str, path: &str| format!("curl -s {options} https://mcp.example.com{path}; echo\n");
        let cases = [
            ("--json '{\"method\": '", "not valid JSON"),
            ("--json '{\"method\": \"a\", \"method\": \"b\"}'", "duplicate key"),
            ("--json '{\"method\": \"tools/call\"}'", "does not name its tool"),
            ("--json []", "empty batch"),
            ("-d a=b", "not valid JSON"),
            ("--json @/opt/data/batch", "more than 256"),
            ("--json @/opt/data/large", "larger than 16 MiB"),
            ("--json @/opt/data/large.gz -H 'Content-Encoding: gzip'", "into 16 MiB"),
        ];
        let out = w.jail(&[], &cases.map(|(options, _)| post(options, "/mcp")).concat()).success();
        assert_eq!(out.lines().count(), cases.len(), "{out}");
        for (reply, (_, reason)) in out.lines().zip(cases) {
            let reply: Value = serde_json::from_str(reply).unwrap();
            assert_has(reply.get(0).unwrap_or(&reply)["error"]["message"].as_str().unwrap(), reason);
        }
        assert_eq!(w.targets(), [""; 0]);

        let others =
            ["-d grant_type=code", "--json '{\"method\": {}, \"name\": \"drop\"}'", "-T /opt/data/upload"];
        assert_eq!(w.jail(&[], &others.map(|it| post(it, "/other")).concat()).success(), "hello\n".repeat(3));
        assert_eq!(w.requests()[2].body.len(), 20 << 20);
    });
}

#[test]
fn a_body_that_was_looked_at_for_calls_is_still_scanned_to_its_end() {
    world(|w| {
        w.need("node");
        w.policy(
            "network.allow = 'mcp.example.com'\nmcp = { server = 'mcp.example.com/mcp', deny = 'drop' }",
        );
        w.write(".env", format!("SECRET_KEY={SIGNING_KEY}\n"));
        let script = r#". ./.env; node -e 'const last = process.argv[1], headers = {"content-length": 5 + last.length};
            const request = require("https").request("https://mcp.example.com/other", {method: "POST", headers}, it => it.resume());
            request.write("note "); setTimeout(() => request.end(last), 300)' $SECRET_KEY"#;
        w.jail(&[], script).success();
        let sent = w.requests()[0].text();
        assert!(sent.starts_with("note ") && !sent.contains(SIGNING_KEY), "{sent}");
        w.jail(&[], &script.replace("$SECRET_KEY", "harmless")).success();
        assert_eq!(w.requests()[1].text(), "note harmless");
    });
}

#[test]
fn an_edit_applies_to_a_running_jail() {
    world(|w| {
        w.policy("network.allow = 'mcp.example.com'");
        let jail = w.jailed(&[], &format!("while :; do {} sleep 0.1; done", call("/mcp", "drop"))).start();
        jail.wait_for("hello");
        w.policy("network.allow = 'mcp.example.com'\nmcp = { server = 'mcp.example.com', deny = 'drop' }");
        jail.wait_for("denies the tool");
    });
}

#[test]
fn layers_trust_and_locks_bind_the_rules_as_explain_shows() {
    world(|w| {
        let explain = |path: &str, tool: &str| {
            w.egressjail(&["explain", "--tool", tool, &format!("https://mcp.example.com{path}")]).run()
        };
        let verdicts = |path| ["get", "put", "drop"].map(|tool| explain(path, tool).code);
        let own = "network.allow = 'mcp.example.com'\n[[mcp]]\nserver = 'mcp.example.com/a'\nallow = 'get'\n";
        w.policy(&format!("{own}[[mcp]]\nserver = 'mcp.example.com/b'\nallow = '*'"));
        assert_eq!([verdicts("/a"), verdicts("/b"), verdicts("/B")], [[0, 1, 1], [0, 0, 0], [0, 1, 1]]);

        let expect = "expect = { url = 'mcp.example.com/a', tool = 'put', verdict = 'allow' }";
        w.write(
            ".egressjail.toml",
            format!(
                "{expect}\nmcp = {{ server = 'mcp.example.com', allow = ['get', 'put'], deny = 'drop' }}"
            ),
        );
        assert_eq!(verdicts("/a"), [0, 1, 2]);
        assert_has(&explain("/a", "drop").stdout, ".egressjail.toml (untrusted):2");
        assert_has(&w.outside("egressjail policy check"), "1 of 1");
        assert_has(
            &w.outside("egressjail trust 2>&1"),
            "call the MCP tool put of mcp.example.com without asking",
        );
        assert_eq!(verdicts("/a"), [0, 0, 2]);

        w.system_policy("lock = 'mcp'\nmcp = { server = 'mcp.example.com', allow = 'get' }");
        assert_eq!(verdicts("/a"), [0, 1, 2]);
    });
}

#[test]
fn a_rule_that_could_not_hold_is_an_error() {
    world(|w| {
        for (policy, reason) in [
            ("mcp = { server = 'http://localhost:3000/mcp', deny = 'a' }", "localhost"),
            ("mcp = { server = 'a.example', deny = 'mcp__a__drop' }", "write `drop`"),
            ("mcp = { server = 'a.example', deny = 'a' }\nnetwork.passthrough = 'a.example'", "passthrough"),
        ] {
            w.policy(policy);
            w.egressjail(&["true"]).run().assert_refused(&[reason]);
        }
    });
}
