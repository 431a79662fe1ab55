//! Has a running jail follow edits to `local.sockets` and `local.gpu`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use jail::{InitChannel, Plan, Source};
use parking_lot::Mutex;
use policy::Policy;
use rustix::fs::{FileType, Mode, mknodat};

use super::PathSharer;
use crate::gather::locate;
use crate::gather::system::host_services::{gpu_devices, is_socket, power_of};
use host::helper::Helpers;
use host::resolve::Resolved;

/// The host's sockets and devices that a running jail has.
pub struct LocalMounts {
    sharer: Arc<PathSharer>,
    first: Arc<Policy>,
    /// Those of the first plan, which alone Landlock may let through.
    planned: BTreeSet<PathBuf>,
    state: Mutex<Shown>,
}

struct Shown {
    sockets: BTreeSet<PathBuf>,
    has_gpu: bool,
}

/// The host's sockets that `plan` shows.
pub fn planned_sockets(plan: &Plan) -> BTreeSet<PathBuf> {
    let sockets = plan.mounts.iter().filter(|mount| matches!(mount.source, Source::Socket));
    sockets.map(|mount| mount.at.clone()).collect()
}

impl LocalMounts {
    /// For a jail that started with the policy `first` and the sockets `planned`.
    pub fn new(sharer: Arc<PathSharer>, first: Arc<Policy>, planned: BTreeSet<PathBuf>) -> Self {
        let state = Mutex::new(Shown { sockets: planned.clone(), has_gpu: first.local().gpu == Some(true) });
        Self { sharer, first, planned, state }
    }

    /// Covers what `policy` no longer names, and shows its new sockets. Returns what the user should know.
    pub fn follow(&self, policy: &Policy) -> Vec<String> {
        let (state, mut lines) = (&mut *self.state.lock(), Vec::new());
        let named =
            Vec::from_iter(policy.local().sockets.iter().map(|it| (it, locate(&self.sharer.places, it))));
        let is_dropped = |path: &PathBuf| named.iter().all(|(_, found)| found.path != *path);
        let mut dropped = Vec::from_iter(state.sockets.extract_if(.., is_dropped));
        match (state.has_gpu, policy.local().gpu == Some(true)) {
            (true, false) => {
                state.has_gpu = false;
                dropped.extend(gpu_devices());
            }
            (false, true) => lines.push("the jail gets the GPU from its next start".into()),
            _ => {}
        }
        for path in dropped {
            match self.sharer.init_channel.hide(Path::new("/dev/null"), &path, false) {
                Err(cause) if !InitChannel::had_nothing_to_cover(&cause) => {
                    lines.push(format!("the jail still has {path:?}, so start it again: {cause}"));
                }
                _ => {}
            }
        }
        for (entry, found) in named {
            let (origin, path) = (&entry.origin, &found.path);
            if state.sockets.contains(path) || !is_socket(path) && self.first.local().sockets.contains(entry)
            {
                continue;
            }
            match self.show(&found) {
                Ok(()) => {
                    let warning = |power| format!("warning: {origin} gives the jail {path:?}, which {power}");
                    lines.extend(power_of(&entry.value, path).map(warning));
                    state.sockets.insert(found.path);
                }
                Err(cause) => lines.push(format!("{origin}: this jail does not get {path:?}: {cause}")),
            }
        }
        lines
    }

    fn show(&self, Resolved { path, links, .. }: &Resolved) -> Result<()> {
        let sharer = &self.sharer;
        ensure!(is_socket(path), "there is no socket there");
        let helpers = Helpers::new(&sharer.places, &self.first);
        let is_planted = |link: &Path| helpers.jail_can_change(link.parent().unwrap_or(link));
        ensure!(
            !links.iter().any(|(link, _)| is_planted(link)),
            "the way there has a symlink that the jail could have made"
        );
        ensure!(
            self.planned.contains(path) || !jail::guards_unix_sockets(self.first.nesting()),
            "Landlock's rules are fixed; start it again"
        );
        let history = &mut *sharer.state.lock();
        let mut mount = || -> io::Result<()> {
            let file = FileType::RegularFile;
            sharer
                .create_in_jail(history, path, &|at, name| mknodat(at, name, file, Mode::from(0o600), 0))?;
            for (link, target) in links {
                // Where this fails, the real path still works.
                let _ =
                    sharer.create_in_jail(history, link, &|at, name| rustix::fs::symlinkat(target, at, name));
            }
            sharer.init_channel.mount(path, path, false)
        };
        mount().map_err(|cause| anyhow::anyhow!("{cause}; start it again"))
    }
}
