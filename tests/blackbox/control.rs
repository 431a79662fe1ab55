//! `ps`, `exec` and `approve`, from beside a running jail.

use crate::world::*;

fn idle_jail(w: &World, options: &[&str]) -> Running {
    let jail = w.jailed(options, "echo private > /tmp/mark; echo up; cat").start();
    jail.wait_for("up");
    jail
}

#[test]
fn ps_lists_a_jail_while_it_runs_and_forgets_a_killed_one() {
    world(|w| {
        let (ending, killed) = (idle_jail(w, &[]), idle_jail(w, &[]));
        assert_eq!(w.outside("egressjail ps --json").lines().count(), 2);
        assert_has(&w.outside("egressjail ps"), &format!("{PROJECT} bash -c echo private"));
        w.egressjail(&["exec", "true"]).run().assert_refused(&["several"]);
        ending.finish().success();
        killed.signal(Signal::KILL);
        killed.finish();
        assert_eq!(w.outside("egressjail ps --json; ls ~/.local/state/egressjail/running"), "");
        w.egressjail(&["exec", "true"]).run().assert_refused(&["no jail"]);
    });
}

#[test]
fn exec_runs_behind_the_same_walls() {
    world(|w| {
        w.hold_key();
        let jail = idle_jail(w, &[]);
        let script = format!(
            "cat /tmp/mark -; env; grep -E 'CapEff|Seccomp:' /proc/self/status; echo /proc/self/fd/*; touch {DATA}/x; {}{}exit 7",
            status("https://www.example.com/"),
            status("https://other.example.net/")
        );
        let id = jail.pid().to_string();
        let out = w.egressjail(&["exec", &id, "--", "bash", "-c", &script]).stdin("typed\n").run();
        for seen in
            ["private\ntyped\n", "EXAMPLE_KEY=sk-", "CapEff:\t0000000000000000", "Seccomp:\t2", "200 403 "]
        {
            assert_has(&out.stdout, seen);
        }
        assert_lacks(&out.stdout, KEY);
        assert_lacks(&out.stdout, "fd/4");
        assert_eq!((out.code, w.exists(format!("{DATA}/x"))), (7, false));
        w.outside("egressjail exec sh -c 'test \"$0\" = \"key=$EXAMPLE_KEY\"' \"key=$EXAMPLE_KEY\"");
        assert_eq!(w.egressjail(&["exec", "no-such-program"]).run().code, 127);

        let visitor = w.egressjail(&["exec", "sh", "-c", "echo in; sleep 104"]).start();
        visitor.wait_for("in");
        jail.finish().success();
        visitor.finish().assert_refused(&["ended"]);
        assert_eq!(w.processes("sleep 104"), [0; 0]);
    });
}

#[test]
fn exec_opens_a_shell_with_job_control() {
    world(|w| {
        let _jail = idle_jail(w, &[]);
        let terminal = w.terminal();
        terminal.enter("egressjail exec bash --norc");
        terminal.wait_for("bash-");
        terminal.enter("cat /tmp/mark; sleep 105");
        terminal.wait_for("private");
        wait_until("it sleeps", || w.processes("sleep 105").len() == 1);
        terminal.press("C-c");
        wait_until("it is interrupted", || w.processes("sleep 105").is_empty());
        terminal.enter("exit");
        terminal.wait_for_prompt();
    });
}

#[test]
fn approve_answers_only_a_jail_that_was_started_for_it() {
    world(|w| {
        let closed = idle_jail(w, &[]);
        w.egressjail(&["approve"]).run().assert_refused(&["--ask-via approve"]);
        closed.finish();
        for (answer, seen) in [("maybe\nno\n", "403 403 "), ("run\n", "200 200 ")] {
            let jail =
                w.jailed(&["--ask-via", "approve"], &status("https://www.example.com/").repeat(2)).start();
            wait_until("it asks", || w.outside("egressjail ps").contains("asks:"));
            assert_has(&w.egressjail(&["approve"]).stdin(answer).run().success(), "www.example.com");
            assert_eq!(jail.finish().stdout, seen);
        }
    });
}

#[test]
fn a_huge_prompt_does_not_hide_its_jail() {
    world(|w| {
        for (bytes, is_cut) in [(10, false), (100_000, true)] {
            let code = format!(
                r"import os; os.execv('/bin/rm', ['rm', '-rf', os.getcwd()] + ['\1' * {bytes}] * 10)"
            );
            let jail = w.egressjail(&["--ask-via", "approve", "python3", "-c", &code]).start();
            wait_until("it asks", || w.outside("egressjail ps").contains("asks:"));
            let shown = w.egressjail(&["approve"]).stdin("no\n").run().success();
            assert_has(&shown, "rm -rf");
            assert_eq!(shown.contains("too long to be shown"), is_cut);
            assert_has(&jail.finish().stderr, "the user said no");
        }
    });
}

#[test]
fn a_jail_cannot_reach_any_control_socket() {
    world(|w| {
        w.set_env("XDG_STATE_HOME", &format!("{DATA}/first"));
        let _first = idle_jail(w, &[]);
        let ask = format!("XDG_STATE_HOME={DATA}/first egressjail exec cat /tmp/mark");
        assert_eq!(w.outside(&ask), "private\n");
        w.set_env("XDG_STATE_HOME", &format!("{DATA}/second"));
        let socket = w.outside(&format!("ls -d {DATA}/first/egressjail/running/*"));
        for options in [&[][..], &["--socket", socket.trim()]] {
            assert_eq!(w.jail(options, &format!("{ask}; true")).stdout, "");
        }
    });
}
