//! The jailed command behaves as the bare one would, and does not outlive its supervisor.

use crate::world::*;

#[test]
fn a_quiet_run_adds_nothing_to_the_streams() {
    world(|w| {
        let out = w.jail(&[], "echo out; echo err >&2");
        assert_eq!((out.code, out.stdout.as_str(), out.stderr.as_str()), (0, "out\n", "err\n"));
    });
}

#[test]
fn the_exit_status_is_the_commands() {
    world(|w| {
        for code in [1, 7, 255] {
            assert_eq!(w.jail(&[], &format!("exit {code}")).code, code);
        }
        assert_eq!(w.jail(&[], "kill -KILL $$").code, 128 + 9);
        assert_eq!(w.jail(&[], "kill -TERM $$; sleep 30").code, 128 + 15);
    });
}

#[test]
fn a_command_that_cannot_start_gives_127_or_126() {
    world(|w| {
        for (program, code) in [("no-such-program", 127), ("./file.txt", 126), ("/usr", 126)] {
            let out = w.egressjail(&[program]).run();
            assert_eq!(out.code, code, "{out:?}");
            assert_has(&out.stderr, program);
        }
    });
}

#[test]
fn the_search_of_path_passes_over_what_cannot_be_run() {
    world(|w| {
        w.write("plain/tool", "echo plain\n");
        w.write("tool", "echo here\n");
        w.chmod("tool", 0o755);
        let run = |path: &str| w.egressjail(&["--env", &format!("PATH={path}"), "tool"]).run();
        assert_eq!(run("/missing:file.txt:plain::/bin").success(), "here\n");
        assert_eq!(run("/missing:/bin").code, 127);
        assert_eq!(w.egressjail(&[""]).run().code, 127);
    });
}

#[test]
fn a_script_with_no_first_line_runs_in_sh_with_any_number_of_arguments() {
    world(|w| {
        w.write("/opt/world/bin/bare", "echo $#\n");
        w.chmod("/opt/world/bin/bare", 0o755);
        let words = [vec!["bare"], vec!["x"; 50_000]].concat();
        assert_eq!(w.egressjail(&words).run().success(), "50000\n");
    });
}

#[test]
fn a_run_that_cannot_start_does_not_look_like_a_crash() {
    world(|w| {
        assert_eq!(w.egressjail(&["no-such-program"]).run().code, 127);
        w.outside("echo 'export A=1' > .envrc");
        assert_eq!(w.jail(&[], "cat .envrc").success(), "export A=1\n");
    });
}

#[test]
fn a_thousand_secrets_leave_room_for_the_command_and_git_finds_each() {
    world(|w| {
        let rule =
            |at| format!("[secret.KEY_{at}]\nfrom = {{ env = 'ONE_KEY' }}\nhosts = ['h{at}.example.org']\n");
        w.policy(&String::from_iter((0..1000).map(rule)));
        w.set_env("ONE_KEY", "sk-0123456789abcdef0123456789abcdef");
        let ask = "echo url=https://h7.example.org | git credential fill | grep -cx \"password=$KEY_7\"";
        assert_eq!(w.jail(&[], ask).success(), "1\n");
    });
}

#[test]
fn an_unknown_option_gives_125() {
    world(|w| w.egressjail(&["--alow", "example.com", "true"]).run().assert_refused(&["--alow"]));
}

#[test]
fn options_stop_at_the_command_and_arguments_arrive_unchanged() {
    use std::os::unix::ffi::OsStrExt;
    world(|w| {
        let words = ["printf", "[%s]", "--allow", "", "a b\n", "--", "--help"];
        assert_eq!(w.egressjail(&words).run().success(), "[--allow][][a b\n][--][--help]");
        let odd = [std::ffi::OsStr::from_bytes(b"\xff\xfe")];
        assert_eq!(w.jailed(&[], "printf %s \"$0\" | od -An -tx1").args(&odd).run().success(), " ff fe\n");
    });
}

#[test]
fn a_subcommand_wins_over_a_program_unless_dashes_say_otherwise() {
    world(|w| {
        w.write("/opt/world/bin/trust", "#!/bin/sh\necho the program\n");
        w.chmod("/opt/world/bin/trust", 0o755);
        assert_lacks(&w.egressjail(&["trust"]).run().stdout, "the program");
        assert_eq!(w.egressjail(&["--", "trust"]).run().success(), "the program\n");
        assert_eq!(w.egressjail(&["run", "--", "trust"]).run().success(), "the program\n");
    });
}

#[test]
fn with_no_command_the_users_shell_starts() {
    world(|w| assert_eq!(w.egressjail(&[]).stdin("echo ${BASH_VERSION:+bash}").run().success(), "bash\n"));
}

#[test]
fn pipes_carry_any_bytes_and_end() {
    world(|w| {
        w.outside("head -c 5000000 /dev/urandom > /tmp/in; cat /tmp/in | egressjail cat | cmp - /tmp/in");
        assert_eq!(w.outside("egressjail yes | head -1; echo ${PIPESTATUS[0]}"), "y\n141\n");
    });
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    world(|w| assert_eq!(w.outside("echo left | { egressjail true; cat; }"), "left\n"));
}

#[test]
fn redirected_files_work_by_their_dev_names() {
    world(|w| {
        let script = "egressjail sh -c 'cat /dev/stdin > /dev/stdout' < file.txt > /tmp/out; cat /tmp/out";
        assert_eq!(w.outside(script), "one\n");
        assert_eq!(w.jail(&[], "cat <(echo substituted)").success(), "substituted\n");
    });
}

#[test]
fn the_command_may_use_the_callers_cpus_and_no_others() {
    world(|w| {
        let report = "grep Cpus_allowed_list /proc/self/status";
        let all = w.outside(report);
        let first = all.split(|c: char| !c.is_ascii_digit()).find(|number| !number.is_empty()).unwrap();
        assert_eq!(w.outside(&format!("egressjail {report}")), all);
        let run = w.jailed(&[], "echo up; read").start();
        run.wait_for("up");
        let threads = format!("grep -h Cpus_allowed_list /proc/{}/task/*/status | sort -u", run.pid());
        wait_until("the supervisor's threads are free too", || w.outside(&threads) == all);
        run.finish();
        let pinned = w.outside(&format!("taskset -c {first} egressjail {report}"));
        assert_eq!(pinned, format!("Cpus_allowed_list:\t{first}\n"));
    });
}

#[test]
fn the_folder_umask_signal_dispositions_and_huge_pages_are_the_callers() {
    world(|w| {
        w.mkdir("sub");
        w.cd("sub");
        let report = "sh -c 'pwd; umask; exec grep -E \"^(Sig(Ign|Blk)|THP)\" /proc/self/status'";
        assert_eq!(
            w.outside(&format!("umask 027; egressjail {report}")),
            w.outside(&format!("umask 027; {report}"))
        );
    });
}

#[test]
fn signals_to_egressjail_reach_the_command() {
    world(|w| {
        for (signal, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP")] {
            let script = format!("trap 'echo caught; exit 3' {name}; echo ready; sleep 100 & wait");
            let run = w.jailed(&[], &script).start();
            run.wait_for("ready");
            run.signal(signal);
            let out = run.finish();
            assert_eq!((out.code, out.stdout.as_str()), (3, "ready\ncaught\n"), "{name}");
        }
    });
}

#[test]
fn a_signal_that_the_command_does_not_catch_gives_128_plus_its_number() {
    world(|w| {
        let run = w.jailed(&[], "echo ready; exec sleep 100").start();
        run.wait_for("ready");
        run.signal(Signal::TERM);
        assert_eq!(run.finish().code, 143);
    });
}

#[test]
fn the_jail_dies_with_its_supervisor() {
    world(|w| {
        let run = w.jailed(&[], "trap '' TERM HUP; setsid sleep 101 & sleep 101").start();
        wait_until("both sleepers run", || w.processes("sleep 101").len() == 2);
        run.signal(Signal::KILL);
        wait_until("both sleepers are gone", || w.processes("sleep 101").is_empty());
    });
}

#[test]
fn daemons_end_with_the_command() {
    world(|w| {
        let run = w.jailed(&[], "setsid sleep 102 >/dev/null 2>&1 & read -r").start();
        wait_until("the daemon runs", || w.processes("sleep 102").len() == 1);
        run.finish();
        wait_until("the daemon is gone", || w.processes("sleep 102").is_empty());
    });
}

#[test]
fn a_filter_that_outlives_the_command_passes_on_its_last_output() {
    let filter = "read -rd '' all; for ((n = 0; n < 3000; n++)); do :; done; echo \"got $all\"";
    world(|w| {
        let out = w.jail(&[], &format!("exec > >({filter}); echo last; exit 3"));
        assert_eq!((out.code, out.stdout.as_str()), (3, "got last\n"));
    });
}

#[test]
fn so_does_one_that_works_on_a_thread_or_waits_for_a_slow_reader() {
    world(|w| {
        let threaded = "import os, threading, time
def work():
    while time.thread_time() < 0.1: sum(range(999))
    os.write(1, b'finished')
open('up', 'w'); os.read(0, 1); threading.Thread(target=work).start()";
        w.write("filter.py", threaded);
        let script = "exec > >(python3 filter.py); until [ -e up ]; do sleep 0.02; done";
        assert_eq!(w.jail(&[], script).success(), "finished");

        let writer = "egressjail bash -c 'exec > >(cat); head -c 100000 /dev/zero; : > written'";
        let reader = "until [ -e written ]; do sleep 0.02; done; sleep 0.15; wc -c";
        assert_eq!(w.outside(&format!("{writer} | {{ {reader}; }}")), "100000\n");
    });
}

#[test]
fn a_process_that_never_rests_ends_with_the_command_too() {
    world(|w| assert_eq!(w.jail(&[], "trap '' TERM HUP; while :; do :; done & exit 3").code, 3));
}

#[test]
fn nothing_of_the_supervisor_outlives_a_run() {
    world(|w| {
        let line = "egressjail -- head -n 1";
        let run = w.shell(line).start();
        wait_until("the supervisor runs", || !w.processes(line).is_empty());
        run.finish();
        wait_until("its memory is gone", || w.processes(line).is_empty());
        // A lock that it inherited is free as soon as it has been waited for.
        w.outside("for _ in 1 2 3 4 5; do flock -n /tmp/lock egressjail -- true || exit; done");
    });
}

#[test]
fn the_users_umask_does_not_touch_what_the_jail_is_given() {
    let script = "umask 077; egressjail -- sh -c 'umask; stat -c %a /etc/resolv.conf /etc/hosts /tmp'";
    world(|w| assert_eq!(w.outside(script), "0077\n644\n644\n1777\n"));
}

#[test]
fn orphans_are_reaped() {
    // A zombie keeps its entry in /proc, so this loop ends only if init waits for it.
    let script = "orphan=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.02; done";
    world(|w| assert_eq!(w.jail(&[], script).code, 0));
}

#[test]
fn the_idle_supervisor_holds_under_20_mib_of_its_own() {
    world(|w| {
        let run =
            w.jailed(&["--allow", "www.example.com"], "curl -s https://www.example.com/; read -r").start();
        run.wait_for("hello");
        // The mapped code of a development build says nothing about a release.
        let status = w.read(format!("/proc/{}/status", run.pid()));
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let kib: u32 = line.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kib < 20 * 1024, "{kib} KiB");
    });
}
