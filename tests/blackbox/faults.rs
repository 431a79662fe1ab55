//! Kills, shortages, bad upstreams and floods: the jail ends or goes on, and the next run finds nothing stuck.

use std::time::{Duration, Instant};

use crate::world::*;

use host::{helper, panics};

const WWW: [&str; 2] = ["--allow", "www.example.com"];
const FETCH: &str = "curl -s -m 30 https://www.example.com/";
const STATE: &str = "/home/dev/.local/state/egressjail";

fn kill(pid: i32) {
    // It may have ended by itself.
    let _ = rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid).expect("an id is not 0"),
        Signal::KILL,
    );
}

/// Init is the child that is PID 1 of another namespace.
fn init_of(supervisor: i32) -> Option<i32> {
    let is_init = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| {
            status.contains(&format!("\nPPid:\t{supervisor}\n"))
                && status.contains(&format!("\nNSpid:\t{pid}\t1\n"))
        })
    };
    let all = std::fs::read_dir("/proc").expect("/proc is mounted").flatten();
    all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_init)
}

#[track_caller]
fn assert_nothing_is_stuck(w: &World) {
    assert_eq!(w.jail(&WWW, &format!("cat ~/kept; {FETCH}")).success(), "kept\nhello");
    assert_eq!(w.outside("git config user.name; git status --short; egressjail ps | tail -n +2"), "Dev\n");
    w.outside("egressjail log --verify; egressjail reset");
}

#[test]
fn the_supervisor_or_init_may_be_killed_at_any_moment() {
    const MOMENTS: u32 = 12;
    world(|w| {
        w.jail(&[], "echo kept > ~/kept").success();
        let began = Instant::now();
        w.jail(&[], "true").success();
        // The moments are spread over the start, however slow this machine is, and a little beyond it.
        let step = began.elapsed().min(Duration::from_millis(300)) * 3 / 2 / MOMENTS;
        for moment in 0..2 * MOMENTS {
            let script = "echo x > .envrc; setsid sleep 111 & while echo x > ~/busy; do sleep 0.01; done";
            let run = w.jailed(&[], script).start();
            let mut victim = Some(run.pid() as i32);
            if moment % 2 == 1 {
                wait_until("init runs", || {
                    victim = init_of(run.pid() as i32);
                    victim.is_some()
                });
            }
            std::thread::sleep(step * (moment / 2));
            kill(victim.unwrap());
            // This waits for every process that holds the jail's stdout.
            let out = run.finish();
            assert_eq!(out.code, if moment % 2 == 1 { 125 } else { -9 }, "{out:?}");
            assert!(w.processes("sleep 111").is_empty(), "a process of the jail is still running");
            w.jail(&[], "echo >> ~/runs").success();
            w.assert_absent(".envrc");
        }
        assert_eq!(w.jail(&[], "wc -l < ~/runs").success(), format!("{}\n", 2 * MOMENTS));
        assert_nothing_is_stuck(w);
    });
}

#[test]
fn an_agent_that_is_killed_in_mid_request_takes_its_jail_along() {
    world(|w| {
        w.route("/endless", |_| Reply::stream(|send| (send(b"begun"), std::thread::park()).0));
        let script = "echo kept > ~/kept; curl -sN https://www.example.com/endless & exec sleep 112";
        let run = w.jailed(&WWW, script).start();
        run.wait_for("begun");
        wait_until("the agent runs", || w.processes("sleep 112").len() == 1);
        kill(w.processes("sleep 112")[0]);
        assert_eq!(run.finish().code, 137);
        assert_has(&w.outside("egressjail log"), "/endless");
        assert_nothing_is_stuck(w);
    });
}

#[test]
fn the_terminal_is_restored_when_init_is_killed() {
    world(|w| {
        w.write("script", r"stty raw -echo; printf '\e[?1049h\e[?25lrunning'; exec sleep 113");
        let compare =
            "before=$(stty -g); egressjail bash script; s=$?; test $before = $(stty -g) && echo kept $s";
        w.write("/opt/data/compare", compare);
        let terminal = w.terminal();
        terminal.enter("sh /opt/data/compare");
        terminal.wait_for("running");
        kill(w.processes("egressjail bash script").into_iter().find_map(init_of).unwrap());
        terminal.wait_for("kept 125");
        assert_eq!(terminal.state("#{alternate_on} #{cursor_flag}"), "0 1");
    });
}

#[test]
fn a_policy_that_a_crashed_run_left_does_not_stop_the_next() {
    world(|w| {
        let crash = || {
            let run = w.jailed(&[], "echo ready; read -r").start();
            run.wait_for("ready");
            run.signal(Signal::KILL);
            run.finish();
        };
        for leave in ["echo '[' >", "echo 'files.hidden = \".\"' >", "ln -s nowhere", "mkdir", "mkfifo"] {
            crash();
            w.outside(&format!("{leave} .egressjail.toml"));
            assert_has(&w.jail(&[], "true").stderr, "quarantined \".egressjail.toml\"");
            w.assert_absent(".egressjail.toml");
            // While a version is pending the name has a cover, and a write to the real file is the user's.
            w.outside("egressjail discard");
        }
        assert_has(&w.outside("egressjail quarantine"), ".egressjail.toml");
        assert_has(&w.outside("egressjail log"), ".egressjail.toml");
        // The user's own stays, even if they break it after a crash.
        w.write(".egressjail.toml", "");
        crash();
        w.write(".egressjail.toml", "[");
        w.egressjail(&["true"]).run().assert_refused(&["not valid TOML"]);
    });
}

#[test]
fn a_full_state_folder_loses_nothing_and_opens_nothing() {
    world(|w| {
        w.mkdir(STATE);
        w.root(&format!("mount -t tmpfs -o size=2m,uid=$(stat -c %u {STATE}),mode=700 full {STATE}"));
        w.jail(&[], "echo kept > ~/kept").success();
        let script = format!(
            "echo ready; read -r; echo lost > ~/new; echo x > .envrc; git config user.name Other; {FETCH}; {}",
            status("https://no.example.net/")
        );
        let mut run = w.jailed(&WWW, &script).start();
        run.wait_for("ready");
        w.outside(&format!("! head -c 3M /dev/zero > {STATE}/filler"));
        run.send("\n");
        let out = run.finish();
        assert_eq!(out.stdout, "ready\nhello403 ");
        assert_has(&out.stderr, "No space left");
        w.assert_absent(".envrc");

        w.jailed(&[], "touch ran").run().assert_refused(&["No space left", "egressjail reset"]);
        w.outside(&format!("egressjail jails; rm {STATE}/filler .egressjail-quarantined-*"));
        assert_nothing_is_stuck(w);
    });
}

#[test]
fn with_few_descriptors_a_run_works_or_is_refused_with_the_fix() {
    world(|w| {
        w.jail(&[], "echo kept > ~/kept").success();
        let codes = [6, 10, 14, 18, 22, 26, 30, 36, 44, 128].map(|most| {
            let out = w.shell(&format!("ulimit -n {most}; exec egressjail echo ran")).run();
            match out.code {
                0 => assert_eq!(out.stdout, "ran\n"),
                _ => out.assert_refused(&["ulimit -n"]),
            }
            out.code
        });
        assert_eq!((codes[0], codes[9]), (125, 0));
        assert_nothing_is_stuck(w);
    });
}

#[test]
fn a_search_that_lacks_descriptors_is_repeated_by_the_next_run() {
    world(|w| {
        let run = w.jailed(&WWW, &format!("{FETCH}; read -r; mkdir new; echo x > new/.envrc")).start();
        run.wait_for("hello");
        w.outside(&format!("prlimit --nofile=3 --pid {}", run.pid()));
        run.finish().assert_refused(&["ulimit -n"]);
        w.jail(&[], "true").success();
        w.assert_absent("new/.envrc");
    });
}

#[test]
fn more_connections_than_descriptors_wait_their_turn() {
    const FLOOD: &str = r#"import socket, subprocess
def hold(count):
    held = [socket.create_connection(("www.example.com", 80)) for _ in range(count)]
    for one in held: one.sendall(b"GET / HTTP/1.1\r\nHost: www.example.com\r\nConnection: close\r\n")
    subprocess.run("true", check=True)
    answers = set()
    for one in held:
        one.sendall(b"\r\n")
        answers.add(one.makefile("rb").read()[:12])
        one.close()
    print(answers)
hold(120)"#;
    world(|w| {
        w.write("flood.py", FLOOD);
        let out = w.outside("ulimit -n 160; egressjail --allow www.example.com python3 flood.py");
        assert_eq!(out, "{b'HTTP/1.1 200'}\n");
    });
}

#[test]
fn stalled_and_reset_upstreams_hold_up_neither_other_requests_nor_the_exit() {
    const RESETTING: &str = r#"import socket, struct
server = socket.create_server(("203.0.113.10", 8080))
print("listening", flush=True)
for sent in b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf":
    client, _ = server.accept()
    client.recv(9999); client.sendall(sent)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)); client.close()
held = []
while True: held.append(server.accept()); print("holding", len(held), flush=True)"#;
    world(|w| {
        w.policy("[network]\nallow = ['www.example.com']\nread_only = ['api.example.com:8080']");
        let server = w.command(&["python3", "-c", RESETTING]).start();
        server.wait_for("listening");
        let bad = "api.example.com:8080";
        let script = format!(
            "{}curl -sf http://{bad}/ > /dev/null || echo -n 'cut '
             for n in 1 2 3 4; do curl -s http://{bad}/ & curl -s https://{bad}/ & done; read -r; {FETCH}",
            status(&format!("http://{bad}/"))
        );
        let mut run = w.jailed(&[], &script).start();
        server.wait_for("holding 8");
        run.send("\n");
        assert_eq!(run.finish().success(), "502 cut hello");
    });
}

#[test]
fn floods_of_names_prompts_and_execs_leave_the_jail_working_and_the_supervisor_small() {
    const FLOOD: &str = r#"import os, socket
names = {socket.gethostbyname(f"n{n}.example.net") for n in range(3000)}
held = [socket.create_connection((f"n{n}.example.net", 80)) for n in range(60)]
for n, one in enumerate(held): one.sendall(b"GET / HTTP/1.1\r\nHost: n%d.example.net\r\n\r\n" % n)
started = [os.posix_spawn("/bin/true", ["true"], {}) for _ in range(200)]
print(len(names), {os.waitpid(one, 0)[1] for one in started}, flush=True)
os.system("curl -s -m 30 https://www.example.com/; echo .")
input()"#;
    world(|w| {
        w.write("flood.py", FLOOD);
        let silent = w.approver("exec sleep 114");
        let mut run = w.jailed(&[WWW, silent].concat(), "python3 flood.py").start();
        run.wait_for("3000 {0}\nhello.");
        wait_until("the approver is asked", || !w.processes("sleep 114").is_empty());
        assert_eq!(w.processes("sleep 114").len(), 1);
        assert!(
            w.questions().iter().all(|name| !name.contains("example.net")),
            "a refused host was looked up"
        );
        let status = w.read(format!("/proc/{}/status", run.pid()));
        let own = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        assert!(own.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 64 << 10, "{own}");
        run.send("\n");
        run.finish().success();
        wait_until("the approver is gone", || w.processes("sleep 114").is_empty());
    });
}

#[test]
fn a_crash_dumps_no_core_and_leaves_the_key_nowhere() {
    world(|w| {
        w.hold_key();
        let used =
            "curl -s -H \"Authorization: Bearer $EXAMPLE_KEY\" https://api.example.com/; exec sleep 115";
        w.write("script", used);
        // The status says whether a core was made, wherever the machine sends it.
        let report = "import os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, [resource.getrlimit(resource.RLIMIT_CORE)[1]] * 2)
status = os.waitpid(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)[1]
print('', os.WTERMSIG(status), os.WCOREDUMP(status))";
        let run = w.command(&["python3", "-c", report, "egressjail", "bash", "script"]).start();
        run.wait_for("hello");
        let supervisor =
            w.processes("egressjail bash script").into_iter().find(|pid| init_of(*pid).is_some());
        w.outside(&format!("kill -ABRT {}", supervisor.unwrap()));
        let out = run.finish();
        assert_eq!(out.stdout, "hello 6 False\n");
        assert!(w.requests()[0].mentions(KEY), "the real key did not arrive");
        assert_lacks(&out.stderr, KEY);
        assert_eq!(w.root(&format!("grep -rlF {KEY} {HOME} /tmp /run /var/tmp || true")), "");
    });
}

#[test]
fn a_helper_that_is_still_at_work_is_ended_with_its_children() {
    world(|w| {
        // The world is a process of its own, so no other test's helper is ended.
        let mut slow = std::process::Command::new("sh");
        slow.args(["-c", "echo half; sleep 1160 & sleep 1160"]);
        let asking =
            std::thread::spawn(|| helper::output(slow, helper::Stream::Stdout, Duration::from_secs(1160)));
        wait_until("the helper runs", || w.processes("sleep 1160").len() == 2);
        helper::end_all();
        wait_until("the helper is gone", || w.processes("sleep 1160").is_empty());
        assert!(!asking.is_finished(), "half an answer was taken for a whole one");
    });
}

#[test]
fn a_panic_names_its_place_and_not_its_values() {
    world(|w| {
        // The world is a process of its own, so no other test sees this hook or this stderr.
        let own = rustix::io::dup(std::io::stderr()).unwrap();
        rustix::stdio::dup2_stderr(std::fs::File::create("/tmp/stderr").unwrap()).unwrap();
        panics::withhold_messages();
        assert!(std::panic::catch_unwind(|| panic!("{KEY}")).is_err(), "the panic did not happen");
        drop(std::panic::take_hook());
        rustix::stdio::dup2_stderr(own).unwrap();
        assert_has(&w.read("/tmp/stderr"), "internal error at tests/blackbox/faults.rs:");
        assert_lacks(&w.read("/tmp/stderr"), KEY);
    });
}
