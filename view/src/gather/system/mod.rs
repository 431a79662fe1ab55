//! The parts of the view that are the same in every jail: /dev, /proc, /etc and the private folders.
//!
//! When root starts the jail, /proc is read-only, and what other users could not read is hidden in /etc and in the top
//! levels of /var, /opt, /srv and /boot.

pub(crate) mod containers;
pub(crate) mod host_services;
pub(crate) mod own_program;
pub(crate) mod safeguards;
mod ssh;
pub(crate) mod trust_stores;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use jail::{Node, Source};
use policy::Policy;
use rustix::process::geteuid;

use crate::View;
use crate::layout::Region;
use credentials::environment::Environment;
use host::resolve::resolve;

const PRIVATE: [(&str, u32); 7] = [
    ("/tmp", 0o1777),
    ("/var/tmp", 0o1777),
    ("/run", 0o755),
    ("/var/run", 0o755),
    ("/dev", 0o755),
    ("/home", 0o555),
    ("/root", 0o555),
];
/// Programs that live in those folders: Homebrew's and NixOS's.
const KEPT: [&str; 4] = ["/home/linuxbrew", "/run/current-system", "/run/opengl-driver", "/run/wrappers"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Where root keeps what others may not read, and how deep to look.
const ROOT_ONLY: [(&str, usize); 6] =
    [("/etc", 6), ("/var", 2), ("/boot", 2), ("/opt", 2), ("/srv", 2), ("/usr/local/etc", 4)];

impl View<'_> {
    pub(super) fn request_system_paths(&mut self, policy: &Policy) -> Result<()> {
        for (folder, mode) in PRIVATE {
            let found = resolve(Path::new(folder));
            if found.exists && found.path.parent().is_some() {
                self.requests.set(&found.path, Region::Private(mode));
            }
        }
        for found in KEPT.map(|path| resolve(Path::new(path))).into_iter().filter(|found| found.exists) {
            self.reveal(&found.path);
            self.keep_links(found);
        }
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            self.requests.set(device, Region::Fixed(Source::Device));
        }
        for (link, target) in DEVICE_LINKS {
            self.requests.put(Path::new(link), Node::Symlink(target.into()));
        }
        self.requests.put(Path::new("/dev/shm"), Node::Folder { mode: 0o1777 });
        self.requests.set(Path::new("/dev/pts"), Region::Fixed(Source::Ptys));
        // The kernel lets uid 0 write /proc/sys and chmod /proc with no capability at all.
        let root = geteuid().is_root();
        self.requests.set(Path::new("/proc"), Region::Fixed(Source::Proc { writable: !root }));
        if root {
            for (folder, depth) in ROOT_ONLY {
                self.hide_root_only(&resolve(Path::new(folder)).path, depth);
            }
        }
        self.request_etc(policy);
        Ok(())
    }

    fn request_etc(&mut self, policy: &Policy) {
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut files = vec![
            // Every name has an address here, so a search domain, which libc takes from the host's name, would always win.
            ("/etc/resolv.conf", format!("nameserver {}\noptions ndots:0\n", jail::OWN_ADDRESS)),
            // The jail's resolver answers for the host's loopback names. Other entries apply outside, to allowed names.
            ("/etc/hosts", format!("127.0.0.1 localhost {host_name}\n::1 localhost\n")),
        ];
        // Modules such as mdns and resolve answer for themselves, or ask a daemon that is out of reach.
        if let Ok(real) = std::fs::read_to_string("/etc/nsswitch.conf") {
            let others = real.lines().filter(|line| !line.trim_start().starts_with("hosts:"));
            files.push((
                "/etc/nsswitch.conf",
                others.chain(["hosts: files dns\n"]).collect::<Vec<_>>().join("\n"),
            ));
        }
        // So would a directory service, and ssh and git need to know who the user is.
        if let (Some(user), Ok(real)) = (host::places::account(), std::fs::read_to_string("/etc/passwd"))
            && !real.lines().any(|line| line.split(':').next() == Some(&user.name))
        {
            let home = user.dir.display();
            let shell = user.shell.display();
            files.push((
                "/etc/passwd",
                format!("{}:x:{}:{}::{home}:{shell}\n{real}", user.name, user.uid, user.gid),
            ));
        }
        files.extend(policy.files().etc.iter().map(|entry| (&*entry.value.path, entry.value.text.clone())));

        // With mounts below /etc, as in a container, an overlay costs a mount for each entry.
        let etc = Path::new("/etc");
        let adds = files.iter().any(|(path, _)| Path::new(path).symlink_metadata().is_err());
        let seeded = policy.files().seed.iter().any(|seed| seed.value.path.starts_with("/etc/"));
        if adds || seeded || !self.machine.mounts.any_below(etc) {
            self.requests.set(etc, Region::Overlay(None));
        }
        for (path, text) in files {
            self.put_file(Path::new(path), text.into());
        }
    }

    /// Creates the folders that variables name, or drops the variable if the jail could not write there.
    pub fn provide_folders(&mut self, environment: &mut Environment) {
        for name in ["XDG_RUNTIME_DIR", "TMPDIR", "TMP", "TEMP"].map(std::ffi::OsStr::new) {
            let Some(value) = environment.variables.get(name) else { continue };
            let found = resolve(&self.places.current.join(value));
            if !self.requests.is_writable(&found.path) {
                environment.variables.remove(name);
            } else if self.requests.is_private(&found.path)
                && !PRIVATE.iter().any(|(folder, _)| found.path == Path::new(folder))
            {
                self.requests.put(&found.path, Node::Folder { mode: 0o700 });
                self.keep_links(found);
            }
        }
    }

    /// Root in the jail still owns root's files, so hide those that an ordinary user could not read.
    fn hide_root_only(&mut self, folder: &Path, depth: usize) {
        for child in folder.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (child.path(), child.metadata()) else { continue };
            let others_need = if metadata.is_dir() { 0o001 } else { 0o004 };
            if metadata.is_symlink()
                || self.requests.is_private(&path)
                || path == self.places.home
                || path == self.places.project.root
            {
                continue;
            }
            if metadata.mode() & others_need == 0 {
                self.requests.mask(&path);
            } else if metadata.is_dir() && depth > 1 {
                self.hide_root_only(&path, depth - 1);
            }
        }
    }
}
