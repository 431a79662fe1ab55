//! Asking the user about hosts and rules, and the ways to answer other than the terminal.

use crate::world::*;

#[test]
fn an_approver_that_cannot_be_run_stops_the_start() {
    world(|w| {
        w.jailed(&["--approver", "./missing"], "true").run().assert_refused(&["--approver", "no program"]);
        w.jailed(&["--approver", "./file.txt"], "true").run().assert_refused(&["chmod +x"]);
        w.jailed(&["--ask-via", "pigeon"], "true").run().assert_refused(&["pigeon", "askpass"]);
        w.jail(&w.approver("exit 0"), "true").success();
        assert!(w.asked().is_empty());
    });
}
