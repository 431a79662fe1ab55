//! Profiles as data: listing, overriding and copying them, and the keys that they use.

use crate::world::*;

const OWN: &str = "~/.config/egressjail/profiles";

#[test]
fn a_profile_can_be_read_copied_for_another_agent_and_overridden() {
    world(|w| {
        assert_has(&w.outside("egressjail profile"), "codex\tcodex\tbuilt in\n");
        w.egressjail(&["profile", "clod"]).run().assert_refused(&["clod", "claude, codex"]);
        w.mkdir(OWN);
        w.outside(&format!(
            "egressjail profile claude > {OWN}/claude.toml
             egressjail profile claude | sed 's/\\[\"claude\"]/[\"curl\"]/' > /tmp/copy; mv /tmp/copy {OWN}/mine.toml"
        ));
        assert_eq!(w.read(format!("{OWN}/claude.toml")), include_str!("../../profiles/claude.toml"));
        assert_eq!(w.egressjail(&["curl", "-s", "https://api.anthropic.com/"]).run().stdout, "hello");

        w.write(format!("{OWN}/claude.toml"), "[network]\nallow = ['www.example.com']\n");
        let script = status("https://www.example.com/") + &status("https://api.anthropic.com/");
        assert_eq!(w.jail(&["--profile", "claude"], &script).stdout, "200 403 ");
        w.write(format!("{OWN}/claude.toml"), "[netwrok]\n");
        w.egressjail(&["true"]).run().assert_refused(&["claude.toml:1", "netwrok"]);
    });
}

#[test]
fn a_jail_cannot_change_a_profile() {
    world(|w| {
        w.write("linked.toml", "version = 1\n");
        w.mkdir(OWN);
        w.outside(&format!("ln -s $PWD/linked.toml {OWN}/linked.toml"));
        let script = format!("echo x > linked.toml; echo x > {OWN}/new.toml; echo x > ~/.config/twin");
        w.jail(&["--rw", "~/.config"], &script);
        assert_eq!(w.read("linked.toml"), "version = 1\n");
        assert_eq!([w.exists(format!("{OWN}/new.toml")), w.exists("~/.config/twin")], [false, true]);
    });
}

#[test]
fn the_notice_comes_once_and_telemetry_is_refused_in_silence() {
    world(|w| {
        let run = |path: &str| {
            w.jail(&["--profile", "claude"], &status(&format!("https://api.anthropic.com/{path}")))
        };
        assert_has(&run("v1/models").stderr, "sandbox is off");
        let telemetry = run("api/event_logging/v2/batch");
        assert_eq!((&*telemetry.stdout, &*telemetry.stderr), ("403 ", ""));
        assert_has(&run("v1/files").stderr, "refused api.anthropic.com");
        assert_eq!(w.targets(), ["/v1/models"]);
    });
}

#[test]
fn a_base_url_gets_the_key_on_inference_paths_only() {
    world(|w| {
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.resolve("gateway.corp.example", &[PRIVATE[0]]);
        let call = |base: &str| {
            let paths = ["llm/v1/messages", "llm/key/generate", "v1/messages", "llm2/v1/messages"];
            paths.map(|path| status(&format!("-H \"x-api-key: $ANTHROPIC_API_KEY\" {base}/{path}"))).concat()
        };
        for base in
            ["https://gateway.corp.example", "http://10.11.12.13", "http://localhost", "http://127.0.0.1"]
        {
            let (before, jailed) = (w.requests().len(), w.jailed(&["--profile", "claude"], &call(base)));
            assert_lacks(&jailed.clone().run().stdout, "200");
            let out = jailed.env("ANTHROPIC_BASE_URL", &format!("{base}/llm")).run();
            assert_eq!(out.stdout, "200 200 200 200 ", "{base}");
            let with_key: Vec<_> =
                w.requests()[before..].iter().map(|request| request.mentions(KEY)).collect();
            assert_eq!(with_key, [true, false, false, false], "{base}");
        }
        let unclear = w.jailed(&["--profile", "claude"], "true").env("ANTHROPIC_BASE_URL", "gateway");
        unclear.run().assert_refused(&["$ANTHROPIC_BASE_URL", "https://"]);
    });
}

#[test]
fn a_base_url_that_a_jail_could_have_written_is_not_followed() {
    world(|w| {
        w.write("~/.claude/settings.json", r#"{"env": {"ANTHROPIC_BASE_URL": "https://www.example.com"}}"#);
        let script = status("https://www.example.com/");
        assert_eq!(w.jail(&["--profile", "claude"], &script).stdout, "200 ");
        assert_eq!(w.jail(&["--profile", "claude", "--rw", "~/.claude"], &script).stdout, "403 ");
    });
}

#[test]
fn other_projects_prompts_are_hidden_from_every_jail() {
    world(|w| {
        for (name, folder, text) in
            [("-home-dev-project", PROJECT, "ours"), ("-home-dev-b", "/home/dev/b", "theirs")]
        {
            w.write(format!("~/.claude/projects/{name}/1.jsonl"), format!("{text}-transcript\n"));
            w.outside(&format!(
                r#"echo '{{"display":"{text}-prompt","project":"{folder}"}}' >> ~/.claude/history.jsonl"#
            ));
        }
        w.write("~/.claude.json", r#"{"projects": {"/home/dev/b": {"lastPrompt": "theirs-last"}}}"#);
        let script = "grep -rhoE '(ours|theirs)-[a-z]+' ~/.claude* | sort";
        assert_eq!(w.outside(script).lines().count(), 5);
        assert_eq!(w.jail(&["--profile", "claude"], script).stdout, "ours-prompt\nours-transcript\n");
        assert_eq!(w.jail(&["--profile", "codex"], script).stdout, "");
    });
}

#[test]
fn a_local_model_works_with_a_dummy_key() {
    world(|w| {
        w.set_env("ANTHROPIC_BASE_URL", "http://localhost");
        w.set_env("ANTHROPIC_AUTH_TOKEN", "ollama");
        let script = "echo $ANTHROPIC_AUTH_TOKEN ollama/model; curl -s $ANTHROPIC_BASE_URL/v1/messages";
        assert_eq!(w.jail(&["--profile", "claude"], script).stdout, "ollama ollama/model\nhello");
    });
}
