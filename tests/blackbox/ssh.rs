//! SSH from the jail to a real sshd, with the user's keys and configuration outside.

use crate::world::sshd::REMOTE;
use crate::world::{World, world};

const ALLOW: &str = "[[ssh]]\nhost = 'git.example.com'\naction = 'allow'\n";

fn allow(w: &World) {
    w.policy(ALLOW);
}

#[test]
fn a_command_runs_with_its_streams_and_status() {
    world(|w| {
        let sshd = w.sshd();
        assert_ne!(sshd.key_fingerprint, sshd.host_fingerprint);
        assert!(sshd.host_key.starts_with("ssh-ed25519"));
        let script = "echo in | ssh git@git.example.com 'cat; pwd; echo err >&2; exit 3'";
        assert_eq!((w.jail(&[], script).code, w.ssh_logins()), (255, 0));
        allow(w);
        let ran = w.jail(&[], script);
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (3, &*format!("in\n{REMOTE}\n"), "err\n"));
    });
}

#[test]
fn files_and_repositories_are_copied() {
    world(|w| {
        let _sshd = w.sshd();
        w.need("rsync");
        w.bare_repository("app.git");
        allow(w);
        let script = "set -e; at=git@git.example.com; head -c 3000000 /dev/urandom > a
            scp a $at:b; rsync $at:b c; echo 'get b d' | sftp -b - $at > /dev/null; scp -O $at:b e
            cmp a c; cmp a d; cmp a e; git clone -q $at:app.git /tmp/app; cat /tmp/app/file.txt";
        let ran = w.jail(&[], script);
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "one\n", ""));
    });
}
