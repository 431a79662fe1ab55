//! A working day in one jail, with no policy: every feature beside the others, and the user's editor beside them all.

use serde_json::Value;

use crate::containers::{COMPOSE, make_postgres_image};
use crate::packages::{npm_registry, published, python_index};
use crate::world::engine::Podman;
use crate::world::*;
use crate::{forges, mcp_servers, signing};

const PAYMENTS_KEY: &str = "Hq3vN8sLw2KcT7yBf5RzD9mXJp6tM4xG";
const ORIGIN: &str = "https://github.com/team/app.git";

/// Returns the MCP server.
fn set_up(w: &mut World) -> Running {
    w.write("package.json", r#"{"name": "app", "workspaces": ["web"]}"#);
    w.write(
        "web/package.json",
        r#"{"name": "web", "dependencies": {"@team/demo": "1"}, "scripts": {"test": "node ."}}"#,
    );
    w.write("web/index.js", "require('@team/demo/package.json')\n");
    w.write("web/index.html", "<p>first</p>");
    w.write("api/requirements.txt", "demo\n");
    w.write("compose.yaml", COMPOSE);
    w.write(".vscode/settings.json", "{}\n");
    w.write(".envrc", "export DAY=0\n");
    w.write(".gitignore", "node_modules\n.venv\n.env\n");
    w.outside("git add .; git commit -qm app");
    w.write(".env", format!("PAYMENTS_API_KEY={PAYMENTS_KEY}\nDAY=0\n"));

    let server = mcp_servers::serve(w);
    w.outside(&format!(
        "claude mcp add -s user --transport http t {} -H 'Authorization: Bearer {KEY}'",
        mcp_servers::SERVER
    ));
    npm_registry(w);
    python_index(w);
    w.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://python.example.com/simple\n");
    forges::serve_forge(w, "github.com");
    forges::log_in(w, "github.com");
    w.outside(&format!("git clone -q {ORIGIN} ~/mate"));
    ["/npm/", "/simple/", "/store/"].iter().for_each(|prefix| w.route(prefix, published));
    w.route("/npm/-/npm/v1/security/", |_| Reply::ok("{}"));
    w.route("/mcp", mcp_servers::relay);
    w.route("/charges", |_| Reply::ok("paid"));
    signing::sign_with(w, "~/.ssh/id_ed25519");
    w.allow_containers(Podman::Debian);
    make_postgres_image(w);
    w.set_env("PATH", &w.outside(&format!("printf %s $PATH:{}", forges::PROGRAMS)));
    w.set_env("ANTHROPIC_API_KEY", "sk-ant-api03-made-up-Zr8mQ2vX7cLp4NbT9wKd");
    server
}

/// Returns the questions that the user was asked, all of which got a yes.
fn work(w: &World, day: u8) -> Vec<Value> {
    w.write("~/asked", "");
    w.outside(&format!("cd ~/mate; echo export DAY={day} > .envrc; git commit -qam mate; git push -q"));
    let options = [&["--profile", "claude", "--containers"], &w.approver("exit 0")[..]].concat();
    let mut jail = w
        .jailed(&options, "while read -r line; do eval \"$line\" >&2; echo \"step $((++n)): $?\"; done")
        .start();
    let mut steps = 0;
    let mut agent = |command: &str| {
        steps += 1;
        jail.send(&format!("{command}\n"));
        jail.wait_for(&format!("step {steps}: "));
        jail.wait_for(&format!("step {steps}: 0"));
    };
    let until = |condition: &str| format!("until {condition}; do sleep 0.05; done");

    agent("git pull -q --no-rebase --no-edit origin main");
    agent("npm install --silent && npm test --silent --workspaces");
    agent(
        "uv venv -qc --python /usr/bin/python3 api/.venv && pip -q --python api/.venv/bin/python install -r api/requirements.txt",
    );
    agent(&format!("docker import {DATA}/box.tar box && docker compose up -d --wait db"));
    agent(&format!("(vite web >/dev/null </dev/null &); {}", until("curl -so /dev/null localhost:5173")));
    agent("claude mcp list </dev/null | grep Connected");
    agent(
        "(. ./.env; curl -sf -H \"Authorization: Bearer $PAYMENTS_API_KEY\" https://api.example.com/charges)",
    );

    // The user's editor saves a page and its own settings by rename, and the env file in place.
    w.outside(&format!(
        r#"egressjail publish 5173; sed -i 's/<p>.*</<p>day {day}</' web/index.html
        printf 'PAYMENTS_API_KEY={PAYMENTS_KEY}\nDAY={day}\n' > .env; sed -i 's/.*/{{"editor.tabSize": {day}}}/' .vscode/settings.json"#
    ));
    assert_has(&w.outside("curl -s localhost:5173"), &format!("day {day}"));
    agent(&until(&format!("grep -q DAY={day} .env && grep -q {day} .vscode/settings.json")));
    agent("psql -h localhost -U postgres -c 'select 1'");

    agent(&format!("git add -A && git commit -qS -m 'Day {day}' && git push -q origin HEAD:agent/fix"));
    agent(&format!("gh pr create --head agent/fix --title 'Day {day}' --body text"));
    let told = jail.finish().stderr;
    ["containers were stopped", "quarantined", "refused"].iter().for_each(|word| assert_lacks(&told, word));
    assert_eq!(
        w.outside("egressjail log --run last --verdict deny --json | jq -c 'select(.quiet | not)'"),
        ""
    );
    assert_eq!(
        w.outside("git verify-commit HEAD; git status --short; cat .envrc"),
        format!("export DAY={day}\n")
    );
    w.asked()
}

#[test]
fn a_second_day_asks_only_about_the_signature() {
    world(|w| {
        let _server = set_up(w);
        let first = work(w, 1);
        w.policy(&String::from_iter(first.iter().filter_map(|question| question["always"].as_str())));
        let second = work(w, 2);
        let kinds = |asked: &[Value]| Vec::from_iter(asked.iter().map(|question| question["kind"].clone()));
        assert!(first.len() <= 5, "a key, a signature, a push, gh's login and a pull request: {first:#?}");
        assert_eq!(kinds(&second), ["sign"], "{second:#?}");

        w.jail(&[], "rm -r api; echo oops > compose.yaml; git commit -qam oops").success();
        w.outside("egressjail undo --run last");
        assert_eq!(w.outside("git status --short; git log -1 --format=%s"), "Day 2\n");
    });
}
