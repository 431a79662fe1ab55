//! How a prompt gets the user's attention, says who asks, and comes back when it was missed.

use serde_json::json;

use crate::world::*;

const URL: &str = "https://other.example.net/";
const BODY: &str = "A prompt is waiting for your answer";

#[test]
fn a_prompt_rings_once_and_notifies_as_the_terminal_expects() {
    world(|w| {
        let terminal = w.terminal();
        terminal.tmux(&["pipe-pane", "cat > ~/raw"]);
        let cases = [
            ("-u TMUX TERM=xterm-256color", format!("\x07\x1b]9;egressjail: {BODY}\x07")),
            ("-u TMUX TERM=foot", format!("\x07\x1b]777;notify;egressjail;{BODY}\x07")),
            ("KITTY_WINDOW_ID=1", format!("\x07\x1bPtmux;\x1b\x1b]99;;egressjail: {BODY}\x07\x1b\\")),
        ];
        for (number, (variables, sequence)) in cases.iter().enumerate() {
            terminal.enter(&format!(
                "env {variables} egressjail curl -s {URL}; echo; echo ended $((10 + {number}))"
            ));
            terminal.wait_for("answer>");
            assert_has(&terminal.screen(), "program    curl\n");
            terminal.enter("n");
            terminal.wait_for(&format!("ended 1{number}"));
            wait_until("the sequence is recorded", || w.read("~/raw").contains(sequence));
        }
        assert_eq!(w.read("~/raw").matches(BODY).count(), cases.len());
    });
}

#[test]
fn the_notification_gets_past_a_tmux_that_passes_nothing_on() {
    world(|w| {
        w.write("~/job", format!("until [ -e ~/go ]; do sleep 0.05; done; egressjail curl -s {URL}"));
        let terminal = w.terminal();
        terminal.tmux(&["pipe-pane", "cat > ~/raw"]);
        terminal
            .enter("env -u TMUX tmux -S ~/inner new 'bash ~/job' ';' new-window 'echo $((6 * 7)) here; cat'");
        terminal.wait_for("42 here");
        w.write("~/go", "");
        wait_until("the outer terminal is notified", || {
            w.read("~/raw").contains(&format!("\x1b]9;egressjail: {BODY}"))
        });
        w.outside("tmux -S ~/inner kill-server");
    });
}

#[test]
fn each_kind_of_prompt_names_its_program() {
    world(|w| {
        let _sshd = w.sshd();
        w.offer_h2();
        w.policy("[shell]\nask = ['touch asked']");
        w.write("fetch.py", "import socket\ns = socket.socket(socket.AF_INET6)\ns.connect(('::ffff:' + socket.gethostbyname('db.example.net'), 5432))\ns.recv(1)");
        let script = format!(
            "curl -s --http2 {URL}; git ls-remote https://git.example.org/a.git; python3 fetch.py
             ssh git@git.example.com true; touch asked; true"
        );
        w.jail(&w.approver("exit 1"), &script);
        let named = Vec::from_iter(w.asked().iter().map(|prompt| prompt["programs"].clone()));
        let expected = json!([
            ["curl", "bash"],
            ["git-remote-https", "git", "bash"],
            ["python3 fetch.py", "bash"],
            ["ssh", "bash"],
            ["bash"],
        ]);
        assert_eq!(json!(named), expected);
    });
}

#[test]
fn a_programs_name_stays_text() {
    world(|w| {
        w.write("script", format!("(exec -a $'a\\e]0;b\\a' curl -s {URL})"));
        let terminal = w.terminal();
        terminal.enter("egressjail bash script");
        terminal.wait_for("answer>");
        assert_has(&terminal.screen(), r"program    a\u{1b}]0;b\u{7}");
    });
}

#[test]
fn a_retry_loop_brings_a_missed_prompt_back_and_a_no_stays() {
    world(|w| {
        w.policy("[prompt]\ntimeout = 1");
        // The first prompt is missed, and every later one gets a yes.
        let approver = w.approver("[ -e ~/missed ] || { touch ~/missed; sleep 600; }");
        let out = w.jail(&approver, &format!("curl -s {URL}; until curl -fs {URL}; do sleep 0.3; done"));
        assert_has(&out.stdout, "did not answer in time; a later try asks again");
        assert_has(&out.stdout, "retry once the user is back");
        assert!(out.stdout.ends_with("hello"), "{out:?}");

        w.policy("");
        w.write("~/asked", "");
        w.jail(&w.approver("exit 1"), &format!("curl -s {URL}; curl -s {URL}"));
        assert_eq!(w.asked().len(), 1);
    });
}

#[test]
fn a_missed_change_to_a_protected_file_is_asked_when_the_user_is_back() {
    world(|w| {
        w.policy("[prompt]\ntimeout = 4");
        let terminal = w.terminal();
        terminal.enter("egressjail sh -c 'echo make > .envrc; cat'");
        terminal.wait_for("Keep this change");
        terminal.wait_for("egressjail apply");
        assert_lacks(&terminal.screen(), "Keep this change");
        terminal.press("Enter");
        terminal.wait_for("Keep this change");
    });
}

#[test]
fn a_server_behind_a_full_screen_program_is_announced_on_the_desktop() {
    world(|w| {
        w.need("python3");
        let agent = "import socket, sys, tty\ntty.setraw(0)\nkept = socket.create_server(('127.0.0.1', 5173))\nsys.stdin.read(1)";
        w.write("agent.py", agent);
        let terminal = w.terminal();
        terminal.tmux(&["pipe-pane", "cat > ~/raw"]);
        terminal.enter("env -u TMUX TERM=xterm-256color egressjail python3 agent.py");
        let notification = "\x1b]9;egressjail: A server is up in the jail.";
        wait_until("the desktop is told", || w.exists("~/raw") && w.read("~/raw").contains(notification));
        assert_lacks(&terminal.screen(), "listens on");
        terminal.enter("");
        terminal.wait_for("listens on port 5173;");
        assert_eq!(w.read("~/raw").matches(notification).count(), 1);
    });
}
