//! What this machine needs for containers, and the fix for each thing that it lacks.

use std::fs::File;
use std::path::{Path, PathBuf};

use host::helper::Helpers;
use rustix::process::geteuid;
use view::TUN_DEVICE;

use crate::SubordinateIds;

/// Where podman's packages put its helper programs, below the prefix that podman is in or below these.
const HELPER_FOLDERS: [&str; 4] = ["libexec/podman", "lib/podman", "bin", "sbin"];
const PREFIXES: [&str; 3] = ["/usr/local", "/usr", "/"];
/// The OCI runtimes, in the order in which podman prefers them.
pub(crate) const RUNTIMES: [&str; 2] = ["crun", "runc"];
/// Each helper, whose package has the same name, and what does not work without it.
const HELPERS: [(&str, &str); 4] = [
    ("slirp4netns", "only --network host works"),
    ("netavark", "compose has no networks"),
    ("iptables", "compose has no networks"),
    ("aardvark-dns", "containers cannot find each other by name"),
];

/// Something that containers need and this machine lacks.
#[derive(Debug)]
pub struct Shortfall {
    /// What is missing.
    pub lack: String,
    /// A sentence that says how to get it.
    pub fix: String,
}

impl From<Shortfall> for anyhow::Error {
    fn from(Shortfall { lack, fix }: Shortfall) -> Self {
        anyhow::anyhow!("containers cannot run here, because {lack}. {fix}")
    }
}

/// What no container runs without.
pub struct Requirements {
    /// The user's podman.
    pub podman: PathBuf,
    /// The ids that containers' users get.
    pub ids: SubordinateIds,
}

impl Requirements {
    /// Looks for each, and runs nothing.
    pub fn find(helpers: &Helpers) -> Result<Self, Shortfall> {
        if geteuid().is_root() {
            return Err(Shortfall {
                lack: "you are root, and so a container's root would be this machine's".into(),
                fix: "Run egressjail as an ordinary user.".into(),
            });
        }
        let podman = helpers.find("podman").ok_or_else(|| Shortfall {
            lack: "podman is not on PATH".into(),
            fix: "Install the package podman.".into(),
        })?;
        if RUNTIMES.iter().all(|name| find_helper(&podman, name).is_none()) {
            return Err(Shortfall {
                lack: "podman has no runtime".into(),
                fix: "Install the package crun.".into(),
            });
        }
        Ok(Self { podman, ids: SubordinateIds::find(helpers)? })
    }

    /// What is missing for some containers only.
    pub fn gaps(&self) -> Vec<Shortfall> {
        let missing = HELPERS.iter().filter(|(name, _)| find_helper(&self.podman, name).is_none());
        let mut gaps = Vec::from_iter(missing.map(|(name, effect)| Shortfall {
            lack: format!("{name} is missing, so {effect}"),
            fix: format!("Install the package {name}."),
        }));
        if File::options().read(true).write(true).open(TUN_DEVICE).is_err() {
            gaps.push(Shortfall {
                lack: format!("you cannot open {TUN_DEVICE}, so only --network host works"),
                fix: format!("Run `sudo modprobe tun` and `sudo chmod 666 {TUN_DEVICE}`."),
            });
        }
        gaps
    }
}

/// The folders that may hold the helper programs of this `podman`, its own first.
pub(crate) fn helper_folders(podman: &Path) -> Vec<PathBuf> {
    let real = podman.canonicalize().unwrap_or_else(|_| podman.into());
    let prefixes = real.ancestors().nth(2).into_iter().chain(PREFIXES.map(Path::new));
    prefixes.flat_map(|prefix| HELPER_FOLDERS.map(|folder| prefix.join(folder))).collect()
}

pub(crate) fn find_helper(podman: &Path, name: &str) -> Option<PathBuf> {
    helper_folders(podman).into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}
