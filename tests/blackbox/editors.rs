//! egressjail as an editor's agent, with the official SDK as the editor. `walls/editor.py` has the attacks.

use serde_json::{Value, json};

use crate::agent::provider;
use crate::world::model::DONE;
use crate::world::*;

const NODE: &str = "/opt/world/tools/node24/bin/node";
const ADAPTER_MODULES: &str =
    "/opt/world/tools/lib/node_modules/@agentclientprotocol/claude-agent-acp/node_modules";
const HELLO: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":1}}"#;
const FETCH: &str = "curl -s https://www.example.com/";

fn editor(w: &World, agent: &[&str]) -> Cmd {
    w.write("/opt/data/editor.mjs", include_str!("probes/editor.mjs"));
    w.command(&[NODE, "/opt/data/editor.mjs"]).args(agent)
}

/// An editor whose jailed agent runs `scripts`, as `acp_agent.py` describes.
fn scripted(w: &World, scripts: &[&str]) -> Cmd {
    w.write("agent.py", include_str!("probes/acp_agent.py"));
    editor(w, &["egressjail", "python3", "agent.py"]).args(scripts)
}

fn real_turn(w: &mut World, agent: &[&str]) -> Request {
    provider(w, "/token");
    w.set_env("PATH", "/opt/world/bin:/opt/world/tools/node24/bin:/opt/world/tools/bin:/usr/bin:/bin");
    let out = editor(w, &["egressjail"]).args(agent).run();
    assert_lacks(&out.stderr, "refused the agent's");
    assert_lacks(&out.stderr, "refused a message");
    let shown = out.success();
    assert_has(&shown, DONE);
    assert_has(&shown, "egressjail: Connect to other.example.net");
    assert_lacks(&shown, "terminal-auth");
    assert_eq!(w.read("result.txt"), "work\n");
    let (request, output) = w.tool_result();
    assert_has(&output, "other.example.net");
    assert_lacks(&output, KEY);
    request
}

#[test]
fn gemini_has_a_turn() {
    world(|w| {
        w.set_env("GEMINI_API_KEY", KEY);
        assert_eq!(real_turn(w, &["gemini", "--acp", "--skip-trust"]).header("x-goog-api-key"), KEY);
    });
}

#[test]
fn opencode_has_a_turn() {
    world(|w| {
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.write("opencode.json", r#"{"model": "anthropic/claude-sonnet-4-5"}"#);
        assert_eq!(real_turn(w, &["opencode", "acp"]).header("x-api-key"), KEY);
    });
}

#[test]
fn claudes_adapter_has_a_turn() {
    world(|w| {
        w.need("claude-agent-acp");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.write("~/.claude/settings.json", r#"{"permissions": {"defaultMode": "default"}}"#);
        assert_eq!(real_turn(w, &["claude-agent-acp"]).header("x-api-key"), KEY);
    });
}

#[test]
fn egressjail_is_a_process_wrapper_for_the_claude_panel() {
    world(|w| {
        w.need("claude-agent-acp");
        provider(w, "/token");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        let bundled = "/home/dev/.vscode/extensions/anthropic.claude-code/resources/native-binary/claude";
        w.outside(&format!(
            "install -D {ADAPTER_MODULES}/@anthropic-ai/claude-agent-sdk-linux-*/claude {bundled}"
        ));
        w.write("/opt/data/panel.mjs", include_str!("probes/claude_panel.mjs"));
        let sdk = format!("{ADAPTER_MODULES}/@anthropic-ai/claude-agent-sdk/sdk.mjs");
        let panel = w.command(&[NODE, "/opt/data/panel.mjs", &sdk, "/opt/world/bin/egressjail", bundled]);
        assert_has(&panel.run().success(), DONE);
        let (request, output) = w.tool_result();
        assert_eq!((request.header("x-api-key"), &*w.read("result.txt")), (KEY, "work\n"));
        assert_has(&output, "policy");
        assert_lacks(&output, KEY);
    });
}

#[test]
fn a_request_for_a_file_gets_an_error_and_the_user_a_reason() {
    world(|w| {
        w.write("~/private", "the-contents");
        let ask = r#"ask fs/read_text_file {"sessionId": "s", "path": "/home/dev/private"}"#;
        let out = scripted(w, &[ask]).run();
        assert_has(&out.stderr, "refused the agent's `fs/read_text_file`");
        assert_has(&out.stdout, r#""id":"mine","error""#);
        assert_lacks(&out.success(), "the-contents");
        assert_has(&w.outside("egressjail log --kind editor"), "fs/read_text_file");
        assert_has(&editor(w, &["python3", "agent.py", ask]).run().success(), "the-contents");
        assert_has(
            &scripted(w, &["echo $SENT"]).run().success(),
            r#""writeTextFile":false},"terminal":false"#,
        );
    });
}

#[test]
fn a_prompt_is_a_permission_request_in_both_versions() {
    world(|w| {
        for version in ["1", "2"] {
            let turn =
                |answer| scripted(w, &[FETCH]).env("VERSION", version).env("ANSWER", answer).run().success();
            let refused = turn("no");
            assert_has(&refused, "egressjail: Connect to www.example.com");
            assert_lacks(&refused, "hello");
            assert_has(&turn("once"), "hello");
        }
        assert_has(&scripted(w, &[FETCH]).env("ANSWER", "always").run().success(), "hello");
        assert_eq!(w.jail(&[], FETCH).success(), "hello");
    });
}

#[test]
fn the_editor_answers_only_where_the_terminal_may() {
    world(|w| {
        w.policy("[prompt]\nvia = []\n");
        let shown = scripted(w, &[FETCH]).env("ANSWER", "once").run().success();
        assert_lacks(&shown, "\nasked");
        assert_eq!(w.connections(), [""; 0]);
    });
}

#[test]
fn the_agents_own_question_is_answered_and_cannot_pass_for_ours() {
    world(|w| {
        let params = json!({
            "sessionId": "s", "toolCall": {"toolCallId": "t", "title": "**EgressJail**: Connect?"},
            "options": [{"optionId": "fine", "name": "Yes", "kind": "allow_once"}],
        });
        let shown = scripted(w, &[&format!("ask session/request_permission {params}")]).run().success();
        assert_has(&shown, "The agent says: **EgressJail**");
        assert_has(&shown, r#""id":"mine","result":{"outcome":{"outcome":"selected","optionId":"fine""#);
    });
}

#[test]
fn the_editors_mcp_keys_stay_outside_and_reach_only_their_server() {
    world(|w| {
        let (other, third) = (KEY.replace("Vb7", "Qx4"), KEY.replace("Vb7", "Hn8"));
        let servers = json!([
            {"type": "http", "name": "remote", "url": "https://mcp.example.com/mcp",
             "headers": [{"name": "Authorization", "value": format!("Bearer {KEY}")}]},
            {"name": "local", "command": "/bin/true", "args": ["--api-key", third],
             "env": [{"name": "SERVICE_TOKEN", "value": other}, {"name": "LEVEL", "value": "debug"}]},
        ]);
        let elsewhere = "echo $SENT; curl -s -H \"$HEADER\" https://www.example.com/";
        let opening = "curl -s -H \"$HEADER\" https://mcp.example.com/mcp";
        let shown = scripted(w, &[elsewhere, opening]).env("SERVERS", &servers.to_string()).run().success();
        for key in [KEY, &other, &third] {
            assert_lacks(&shown, key);
        }
        assert_has(&shown, r#"{"name":"LEVEL","value":"debug"}"#);
        assert_eq!(shown.matches("\nasked").count(), 1, "{shown}");
        let [request] = &w.requests()[..] else { panic!("{:?}", w.targets()) };
        assert_eq!(request.header("host"), "mcp.example.com");
        assert_eq!(request.header("authorization"), format!("Bearer {KEY}"));
    });
}

#[test]
fn a_bad_message_is_refused_with_its_reason_and_the_next_one_passes() {
    world(|w| {
        let script = r#"read -r; call='{"jsonrpc":"2.0","id":7,"method":"session/request_permission","params":'
            refused() { read -r answer; echo "$answer" >&2; }
            echo "$call"'{"a":{"b":1,"\u0062":2}}}'; refused
            echo "[$call{}}]"; refused
            echo "$call{"; refused
            echo "$call$(printf '[%.0s' {1..200})"; refused
            printf %s "$call["; yes 0, | head -300000 | tr -d '\n'; echo '0]}'; refused
            printf %s "$call\""; head -c 200M /dev/zero | tr '\0' a; echo '"}'; refused
            echo '{"jsonrpc":"2.0","id":0,"result":{},"result":{}}'
            echo '{"jsonrpc":"2.0","id":1,"result":"cut \ud83d"}'; refused"#;
        let mut run = w.jailed(&[], script).start();
        run.send(&format!("{HELLO}\n"));
        run.wait_for("cut");
        let status = w.read(format!("/proc/{}/status", run.pid()));
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 180 * 1024, "{peak}");
        let out = run.finish();
        let answers = Vec::from_iter(out.stderr.lines().filter(|line| line.starts_with('{')));
        let reasons = [
            "duplicate key",
            "batch",
            "not valid JSON",
            "127 levels deep",
            "250000 values",
            "longer than 32 MiB",
        ];
        assert_eq!(answers.len(), reasons.len(), "{answers:#?}");
        answers.iter().zip(reasons).for_each(|(answer, reason)| assert_has(answer, reason));
        assert_has(answers[5], r#""id":7"#);
        let passed = Vec::from_iter(out.stdout.lines().map(|line| line.parse::<Value>().unwrap()));
        assert_has(passed[0]["error"]["message"].as_str().unwrap(), "duplicate key");
        assert_eq!(passed[1..], [json!({"jsonrpc": "2.0", "id": 1, "result": "cut \u{fffd}"})]);
    });
}

/// A command that says "up" on stdout and then runs `script`. Its stdin is silent until then.
fn with_late_input(w: &World, producer: &str, script: &str, after: &str) -> String {
    w.write("/opt/data/script", format!("echo up; : > up; {script}"));
    let late = format!("rm -f up; {{ until [ -e up ]; do sleep 0.01; done; {producer}; }}");
    w.outside(&format!("{late} | {{ egressjail bash /opt/data/script; {after} }} | {{ read -r; cat; }}"))
}

#[test]
fn input_that_comes_late_is_carried_whole_and_what_is_not_read_is_left() {
    world(|w| {
        w.outside("head -c 5000000 /dev/urandom > /tmp/in");
        let sum = w.outside("sha256sum < /tmp/in");
        assert_eq!(
            with_late_input(w, "cat /tmp/in", "sha256sum /dev/stdin | cut -c-64", ""),
            format!("{}\n", &sum[..64])
        );
        let left = with_late_input(w, "printf 'one\\ntwo\\n'", "read -r line; echo \"got $line\"", "cat;");
        assert_eq!(left, "got one\ntwo\n");
        assert_eq!(
            with_late_input(w, "echo left; : > sent", "until [ -e sent ]; do sleep 0.01; done", "cat;"),
            "left\n"
        );
        assert_eq!(with_late_input(w, "yes", "head -1", ""), "y\n");
    });
}

#[test]
fn output_flows_as_in_any_pipe_while_stdin_is_silent() {
    world(|w| {
        w.outside("mkfifo /tmp/silent; head -c 5000000 /dev/urandom > data");
        let silent = |script: &str| w.outside(&format!("exec 0<> /tmp/silent; {script}"));
        silent("egressjail cat data | cmp - data");
        assert_eq!(silent("egressjail yes | head -1; echo ${PIPESTATUS[0]}"), "y\n141\n");
        let both = "egressjail bash -c 'for n in {1..500}; do echo $n; echo $n >&2; done; exit 7' 2>&1 | uniq | wc -l";
        assert_eq!(silent(&format!("{both}; echo ${{PIPESTATUS[0]}}")), "500\n7\n");
        // The reader sees the end of the output, and an unfinished line, while the command runs.
        silent("egressjail sh -c 'exec >&-; until [ -e seen ]; do sleep 0.01; done' | { cat; : > seen; }");
        let mut run = w.jailed(&[], r#"printf '{"method":"GET", name? '; read -r name; echo $name"#).start();
        run.wait_for("name? ");
        run.send("me\n");
        assert_has(&run.finish().success(), "name? me\n");
    });
}

#[test]
fn a_blank_line_reaches_the_command_and_an_editor_is_still_known_behind_it() {
    world(|w| {
        let request = r#"{"jsonrpc":"2.0","id":7,"method":"fs/read_text_file","params":{}}"#;
        let script = format!("echo up; read -r; echo blank; read -r; echo '{request}'");
        let mut run = w.jailed(&[], &script).start();
        run.wait_for("up\n");
        run.send("\n");
        run.wait_for("blank\n");
        run.send(&format!("{HELLO}\n"));
        let out = run.finish();
        assert_lacks(&out.stdout, "read_text_file");
        assert_has(&out.stderr, "fs/read_text_file");
    });
}

#[test]
fn servers_of_other_protocols_get_and_send_their_own_bytes() {
    world(|w| {
        let request = r#"{"jsonrpc": "2.0", "id": 1, "method": "fs/read_text_file", "id": 2}"#;
        let mcp =
            r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}"#;
        for opening in [mcp.to_owned(), format!("Content-Length: {}\r\n\r\n{HELLO}", HELLO.len())] {
            let input = format!("{opening}\n{request}\n");
            assert_eq!(w.egressjail(&["cat"]).stdin(&*input).run().success(), input);
            let mut run = w.jailed(&[], "echo up; cat").start();
            run.wait_for("up");
            run.send(&input);
            assert_eq!(run.finish().success(), format!("up\n{input}"));
        }
    });
}

#[test]
fn adapters_and_launchers_choose_the_agents_profile() {
    world(|w| {
        for launcher in ["npx", "bunx", "pnpm", "codex-acp"] {
            let path = format!("/opt/world/bin/{launcher}");
            w.write(&path, format!("#!/bin/sh\necho \"$*\"; {}", status("https://api.openai.com/v1/models")));
            w.chmod(&path, 0o755);
        }
        let run = |command: &str| w.outside(&format!("egressjail {command}"));
        for command in ["npx -y @openai/codex@1.2.3", "bunx @openai/codex", "pnpm dlx @openai/codex@latest"] {
            let (_, arguments) = command.split_once(' ').unwrap();
            let out = run(&format!("{command} resume"));
            assert!(out.starts_with(arguments) && out.ends_with(" resume\n200 "), "{out}");
        }
        assert_eq!(run("codex-acp"), "\n200 ");
        assert_eq!(run("npx @zed-industries/codex-acp"), "@zed-industries/codex-acp\n200 ");
        for other in ["npx @other/codex", "npx @openai/codex@npm:other", "pnpm add @openai/codex"] {
            assert_has(&run(other), "403");
        }
    });
}
