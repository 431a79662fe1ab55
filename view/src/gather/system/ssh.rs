//! The jail's ssh settings: every server is the proxy, and what was not typed is left for the user's own ssh.

use std::path::Path;

use jail::Node;
use proxy::ssh::{NO_PORT, NO_USER};

use crate::View;
use host::resolve::{resolve, resolve_from};
use host::store;

const KNOWN_HOSTS: &str = "/run/egressjail/ssh_known_hosts";
/// A larger list of allowed signers in `~/.ssh` stays hidden.
const MAX_SIGNERS_BYTES: usize = 4 << 20;

fn has_public_key(line: &str) -> bool {
    let is_type =
        |word: &str| ["ssh-", "ecdsa-", "sk-ssh-", "sk-ecdsa-"].iter().any(|start| word.starts_with(start));
    let words = Vec::from_iter(line.split_whitespace());
    words.windows(2).any(|pair| is_type(pair[0]) && pair[1].starts_with("AAAA"))
}

impl View<'_> {
    /// Has the jail's ssh accept `host_key`, which is the proxy's, from every server.
    pub fn provide_ssh(&mut self, host_key: &str) {
        // `final` lets whatever else the jail configures come first. Loopback is the jail's own.
        let config = format!(
            "# Made by egressjail. Outside the jail, the user's own ssh settings and keys apply.\n\
             Match final host *,!localhost,!127.*,!::1\n  User {NO_USER}\n  Port {NO_PORT}\n  \
             GlobalKnownHostsFile {KNOWN_HOSTS}\n  CheckHostIP no\n  UpdateHostKeys no\nHost *\n"
        );
        let known_hosts = format!("*,!localhost,![localhost]:*,!127.*,![127.*,!::1,![::1]:* {host_key}\n");
        self.put_file(Path::new(KNOWN_HOSTS), known_hosts.clone().into());
        // The real one includes root's files, which in the jail seem to be a stranger's.
        if Path::new("/etc/ssh/ssh_config").exists() {
            self.put_file(Path::new("/etc/ssh/ssh_config"), config.clone().into());
        }
        let folder = resolve_from(&self.places.home, Path::new(".ssh")).path;
        // A mount on a missing folder of the host's would have to make it there.
        let fits = folder.is_dir() || !folder.exists() && !self.requests.is_bind_mounted(&folder);
        if fits
            && !self.shown.contains(&folder)
            && !self.places.home.starts_with(&folder)
            && !folder.starts_with("/dev")
        {
            for (name, text) in [("config", config), ("known_hosts", known_hosts)] {
                let path = folder.join(name);
                if !self.shown.contains(&path) {
                    self.requests.put(&path, Node::File { mode: 0o600, contents: text.into() });
                }
            }
        }
    }

    /// git verifies signatures against `file`, which people keep in `~/.ssh`. The jail gets its lines of public keys.
    pub(crate) fn provide_allowed_signers(&mut self, file: &Path) {
        let folder = resolve_from(&self.places.home, Path::new(".ssh")).path;
        let Some(name) = file.file_name().filter(|_| resolve(&file.with_file_name("")).path == folder) else {
            return;
        };
        let path = folder.join(name);
        let Ok(Some(bytes)) = store::read_no_follow(&resolve(&path).path, MAX_SIGNERS_BYTES) else { return };
        if !self.shown.contains(&folder) && !self.shown.contains(&path) {
            let text = host::text::decode(&bytes).text;
            let keys = text.lines().filter(|line| has_public_key(line)).map(|line| format!("{line}\n"));
            self.requests.put(&path, Node::File { mode: 0o600, contents: String::from_iter(keys).into() });
        }
    }
}
