//! The world itself, with no jail: if these fail, the other tests prove nothing.

use hyper::Version;

use crate::world::*;

#[test]
fn the_user_is_unprivileged_and_has_a_clean_project() {
    world(|w| {
        assert_eq!(
            w.outside("id -un; pwd; git status --short; git log --format=%s"),
            format!("dev\n{PROJECT}\nfirst\n")
        );
        assert_has(&w.outside("cat /proc/self/status"), "CapEff:\t0000000000000000");
        assert_eq!(w.root("id -u"), "0\n");
    });
}

#[test]
fn there_is_no_uplink() {
    world(|w| assert_eq!(w.outside("ip -o link show up | cut -d: -f2; ip route"), " lo\n"));
}

#[test]
fn servers_answer_and_record() {
    world(|w| {
        w.route("/echo", |request| Reply::ok(request.body.clone()));
        let script = "curl -sS http://a.example.com/; curl -sS -d body https://b.example.org/echo?x";
        assert_eq!(w.outside(script), "hellobody");
        assert_eq!(w.questions(), ["a.example.com", "b.example.org"]);
        assert_eq!(w.connections(), [format!("{WEB}:80"), format!("{WEB}:443")]);
        assert_eq!(w.targets(), ["/", "/echo?x"]);

        w.offer_h2();
        w.outside("curl -sS https://b.example.org/");
        assert_eq!([w.requests()[1].version, w.requests()[2].version], [Version::HTTP_11, Version::HTTP_2]);
    });
}

#[test]
fn the_forged_origin_is_not_trusted() {
    world(|w| {
        w.resolve("www.example.com", &[FORGED]);
        assert_eq!(w.shell("curl -s https://www.example.com/").run().code, 60);
        assert_eq!(w.outside("curl -sk https://www.example.com/"), "hello");
    });
}

#[test]
fn the_terminal_takes_keys_and_sizes() {
    world(|w| {
        let terminal = w.terminal();
        terminal.resize(90, 20);
        terminal.enter("until [ \"$(stty size)\" = '20 90' ]; do sleep 0.05; done; echo $((6 * 7))");
        terminal.wait_for("42");
    });
}

#[test]
fn claude_code_finishes_a_turn_and_shows_its_key_when_not_jailed() {
    world(|w| {
        w.model_runs("env");
        let claude = w.command(&["claude", "-p", "go", "--dangerously-skip-permissions"]);
        assert_has(&claude.env("ANTHROPIC_API_KEY", KEY).run().success(), anthropic::DONE);
        assert_has(&w.tool_result().1, KEY);
    });
}
