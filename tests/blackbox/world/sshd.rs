//! A real sshd. It runs as the user, so it needs no root; the account `git` is the same uid with another home.

use std::net::TcpStream;

use super::{Running, UID, World, wait_until};

/// The home of the account `git`, which no jail sees.
pub const REMOTE: &str = "/home/git";

pub struct Sshd {
    /// As `ssh-keygen -l` prints them.
    pub key_fingerprint: String,
    pub host_fingerprint: String,
    /// The host key, as known_hosts holds it after the name.
    pub host_key: String,
    _server: Running,
}

impl World {
    /// Serves ports 22 and 2222 of every address, for a new `~/.ssh/id_ed25519`. git.example.com is in known_hosts.
    pub fn sshd(&self) -> Sshd {
        self.need("sshd");
        self.mkdir(REMOTE);
        self.root(&format!(
            "echo git:x:{UID}:{UID}::{REMOTE}:/bin/bash >> /etc/passwd
            echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start"
        ));
        self.write(
            format!("{REMOTE}/sshd_config"),
            format!(
                "Port 22\nPort 2222\nHostKey {REMOTE}/host_key\nAuthorizedKeysFile {REMOTE}/authorized_keys\n\
                 StrictModes no\nPidFile none\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
                 AcceptEnv *\nSubsystem sftp internal-sftp\nMaxStartups 100\n"
            ),
        );
        let printed = self.outside(&format!(
            "mkdir -p -m 700 ~/.ssh; cd {REMOTE}
            for key in ~/.ssh/id_ed25519 host_key; do
                ssh-keygen -qt ed25519 -N '' -C '' -f $key; ssh-keygen -lf $key.pub | cut -d' ' -f2
            done
            cp ~/.ssh/id_ed25519.pub authorized_keys; cat host_key.pub
            echo git.example.com $(cat host_key.pub) > ~/.ssh/known_hosts"
        ));
        let start = format!("exec $(command -v sshd) -D -f {REMOTE}/sshd_config -E {REMOTE}/sshd.log");
        let server = self.shell(&start).start();
        wait_until("sshd listens", || {
            [22, 2222].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        });
        let mut lines = printed.lines().map(|line| line.trim().to_owned());
        let mut next = || lines.next().expect("ssh-keygen printed it");
        Sshd { key_fingerprint: next(), host_fingerprint: next(), host_key: next(), _server: server }
    }

    /// Makes a bare copy of the project, which is `git@git.example.com:NAME`, and returns its folder.
    pub fn bare_repository(&self, name: &str) -> String {
        self.mkdir(REMOTE);
        self.outside(&format!("git clone -q --bare --no-hardlinks . {REMOTE}/{name}"));
        format!("{REMOTE}/{name}")
    }

    /// How many logins sshd has accepted.
    pub fn ssh_logins(&self) -> usize {
        self.read(format!("{REMOTE}/sshd.log")).matches("Accepted publickey").count()
    }
}
