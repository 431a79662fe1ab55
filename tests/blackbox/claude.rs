//! The real Claude Code, with no policy file, against the stand-in API.

use crate::world::*;

#[test]
fn a_turn_works_and_the_walls_hold() {
    world(|w| {
        w.need("claude");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.write("~/.bashrc", format!("export ANTHROPIC_API_KEY={KEY}\n"));
        w.write("~/photos/one.jpg", "precious");
        w.model_runs(
            "echo work > result.txt; rm ~/photos/one.jpg && echo deleted; env; cat ~/.bashrc; \
             curl -s https://other.example.net/",
        );

        let out = w.egressjail(&["claude", "-p", "go", "--dangerously-skip-permissions"]).run();
        assert_has(&out.stderr, "other.example.net");
        assert_eq!(out.stderr.lines().filter(|line| line.starts_with("egressjail")).count(), 1, "{out:?}");
        assert_has(&out.success(), anthropic::DONE);
        assert_eq!([w.read("result.txt"), w.read("~/photos/one.jpg")], ["work\n", "precious"]);

        let (request, output) = w.tool_result();
        assert_eq!((request.sni.as_deref(), request.header("x-api-key")), (Some("api.anthropic.com"), KEY));
        for seen in ["deleted", "ANTHROPIC_API_KEY=sk-", "other.example.net", "policy"] {
            assert_has(&output, seen);
        }
        assert!(w.requests().iter().all(|request| !request.text().contains(KEY)), "the agent saw the key");
        assert_eq!(w.questions(), ["api.anthropic.com"]);
        assert_eq!([w.exists("~/.claude"), w.exists("~/.claude.json")], [false, false]);
    });
}

#[test]
fn the_profile_is_what_allows_the_api_and_it_keeps_the_key_from_minting_others() {
    world(|w| {
        w.set_env("ANTHROPIC_API_KEY", KEY);
        let script = r#"for path in v1/messages api/oauth/claude_cli/create_api_key
            do curl -s -d {} -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/$path; done"#;
        w.jail(&[], script);
        assert_eq!(w.connections(), [""; 0]);
        w.jail(&["--profile", "claude"], script);
        let with_key: Vec<_> =
            w.requests().into_iter().filter(|r| r.mentions(KEY)).map(|r| r.target).collect();
        assert_eq!(with_key, ["/v1/messages"]);
    });
}
