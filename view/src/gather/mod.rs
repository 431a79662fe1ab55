//! Gathers the requests: reads the policy and the user's files, and asks for each path to be shown, hidden or replaced.
//!
//! This file has [`View`] and what every subject needs. Each folder adds the methods for one subject.

mod arguments;
pub(crate) mod home;
pub(crate) mod mcp_servers;
mod policy_paths;
mod project;
mod secrets;
pub(crate) mod system;

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use changes::home::layer::{HomeLayer, MAX_EDITED_BYTES};
use config::layers::{self, trust};
use host::notices::say;
use host::places::{Places, absolute_variable};
use host::resolve::{Resolved, resolve};
use host::store;
use jail::{Mount, Node};
use policy::{Entry, HomeKind, Policy};
use rustix::fs::OFlags;

use crate::layout::{self, Region, Requests};
use crate::machine::Machine;
use crate::machine::host_mounts::HostMounts;
use crate::machine::listings::Listings;

/// The largest file of home that is copied at each start though it has nothing to redact.
const MAX_FROZEN_BYTES: usize = 256 << 10;

const NO_LANDLOCK: &str = "this kernel has no Landlock that can be used, so overlays stand in for it. What you install \
    or change outside the project during a run may not show until the next one. `egressjail doctor` has more.";

/// The requests for one jail's files, while they are being gathered. Order matters, since a method looks at what the
/// jail would see so far; each says what it must come after.
pub struct View<'a> {
    places: &'a Places,
    home_layer: &'a HomeLayer,
    machine: Machine,
    listings: Listings,
    requests: Requests,
    /// The real folders that the jail can change. A symlink in one may be the work of an earlier jail.
    writable: Vec<PathBuf>,
    /// Paths that the user named as writable or read-only, which are therefore not hidden by default.
    shown: BTreeSet<PathBuf>,
    /// The settings files that are known to hold credentials beside other things.
    settings_files: Vec<PathBuf>,
    /// What the policy hides.
    hidden: Vec<PathBuf>,
    /// The folders that the jail sees only because the policy names them as read-only.
    revealed: Vec<PathBuf>,
    /// The folders outside home that are copy-on-write as home is.
    caches: Vec<PathBuf>,
}

impl<'a> View<'a> {
    /// Starts with the system's folders, home, the project, and the paths that the policy names.
    pub fn new(
        places: &'a Places,
        policy: &Policy,
        home_layer: &'a HomeLayer,
        kind: HomeKind,
    ) -> Result<Self> {
        let mounts =
            HostMounts::read().context("cannot read this machine's mounts; /proc must be mounted")?;
        let lacks_landlock = jail::needs_overlays(policy.nesting());
        let mut view = Self {
            places,
            home_layer,
            // A container engine must mount, which Landlock would forbid.
            machine: Machine { mounts, lacks_landlock: lacks_landlock || policy.containers() },
            listings: Listings::default(),
            requests: Requests::new(),
            writable: Vec::new(),
            shown: BTreeSet::new(),
            settings_files: Vec::new(),
            hidden: Vec::new(),
            revealed: Vec::new(),
            caches: Vec::new(),
        };
        if lacks_landlock && home_layer.mark_notice_shown(NO_LANDLOCK) {
            say(NO_LANDLOCK);
        }
        view.request_system_paths(policy)?;
        let home = match home_layer.over_real_home() {
            Some(_) => Region::Overlay(Some(home_layer.upper())),
            None => Region::EmptyOverlay(home_layer.upper()),
        };
        view.requests.set(&places.home, home);
        if kind == HomeKind::Listed {
            view.requests.list_only(&places.home);
        }
        view.request_project();
        view.request_writable(&policy.files().writable)?;
        for entry in &policy.files().read_only {
            view.request_read_only(entry, policy)?;
        }
        view.request_host_services(policy)?;
        view.request_hidden(&policy.files().hidden)?;
        if policy.containers() {
            view.request_engine_paths();
        }
        view.hide_moved_secrets();
        view.guard_own_files()?;
        // Home and the current folder must also be there under the names that the user knows them by.
        view.keep_links(resolve(&places.home_as_named));
        if let Some(current) = absolute_variable("PWD") {
            view.keep_links(resolve(&current));
        }
        Ok(view)
    }

    /// Applies precedence, makes the folders that the jail's layer lacks, and returns the mounts in order.
    pub fn finish(self) -> Result<Vec<Mount>> {
        let layout = layout::plan(self.requests, &self.machine)?;
        for (folder, mode) in layout.layer_folders {
            // If this fails, so does the mount, which says why.
            let _ = DirBuilder::new().mode(mode).create(folder);
        }
        Ok(layout.mounts)
    }

    fn reveal(&mut self, path: &Path) {
        self.requests.reveal(path, path.is_dir());
    }

    /// A symlink cannot be written to, so a copy that is one is mounted read-only.
    fn shadow(&mut self, path: &Path, copy: PathBuf, writable: bool) {
        let writable = writable && !copy.is_symlink();
        self.requests.shadow(path, copy, writable);
    }

    fn make_writable(&mut self, path: &Path) {
        self.requests.make_writable(path);
        self.writable.push(path.to_owned());
    }

    fn request_project(&mut self) {
        let project = &self.places.project;
        self.make_writable(&project.root);
        match project.git_folder() {
            Ok(None) => {}
            Ok(Some(git)) => {
                // As a mount point it cannot be renamed, which would move the next run's project upward.
                self.make_writable(&git);
            }
            Err(named) => say(format_args!(
                ".git leads to {named:?}, which does not lead back here, so git cannot write to it. \
                 If it is this project's, add it with --rw."
            )),
        }
    }

    fn hide_moved_secrets(&mut self) {
        for path in changes::covers::moved::still_there(self.places) {
            self.requests.hide(&path);
            let line = format!(
                "{path:?} is hidden, since it held secrets under another name. To show it, rename it"
            );
            if self.home_layer.mark_notice_shown(&line) {
                say(line);
            }
        }
    }

    fn locate(&self, entry: &Entry<String>) -> Resolved {
        locate(self.places, entry)
    }

    /// Whether the jail sees the host's file as it is.
    fn shows(&self, path: &Path) -> bool {
        self.requests.shows_same(path)
    }

    /// What the user named inside a hidden folder must come from the host, past the mask.
    fn show_named_in(&mut self, folder: &Path) {
        for inside in self.shown.iter().filter(|shown| shown.starts_with(folder)) {
            self.requests.show_through(inside);
        }
    }

    /// The jail must not read egressjail's state, nor change it or the policy of the next run.
    fn guard_own_files(&mut self) -> Result<()> {
        let state = self.resolve_own(&self.places.lasting_state)?;
        if let Some(inside) = self.writable.iter().chain(&self.shown).find(|path| path.starts_with(&state)) {
            bail!("{inside:?} is in egressjail's own state folder, which no jail may see");
        }
        self.requests.hide(&state);
        for policy in self.places.own_policies() {
            let folder = self.resolve_own(policy.parent().unwrap_or(&policy))?;
            if self.requests.writes_reach_host(&folder) {
                store::create_folders(&folder).with_context(|| format!("cannot create {folder:?}"))?;
                self.requests.make_read_only(&folder);
            }
            // The file may be a symlink into a dotfiles repository.
            self.protect(&policy)?;
        }
        self.protect(&self.places.profiles())?;
        layers::profiles::own_files(self.places)?.iter().try_for_each(|file| self.protect(file))
    }

    /// Keeps the jail from changing a file that the supervisor relies on.
    pub fn protect(&mut self, file: &Path) -> Result<()> {
        let path = self.resolve_own(&self.places.current.join(file))?;
        if self.requests.writes_reach_host(&path) && path.exists() {
            self.requests.make_read_only(&path);
        }
        Ok(())
    }

    /// Opens the file of `--log` for appending, and keeps the jail from changing it.
    pub fn open_log(&mut self, file: &Path) -> Result<File> {
        let path = self.resolve_own(&self.places.current.join(file))?;
        let opened = if self.requests.writes_reach_host(&path) {
            store::open_no_follow(&path, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)
        } else {
            // As named, so that /dev/stderr and a shell's >(...) work.
            File::options().append(true).create(true).open(file)
        };
        let log = opened.with_context(|| format!("--log: cannot open {file:?}"))?;
        self.protect(file)?;
        Ok(log)
    }

    /// Resolves the path of a file of the supervisor's. No mount can hold a symlink in place.
    fn resolve_own(&self, path: &Path) -> Result<PathBuf> {
        let found = resolve(path);
        match found.links.iter().find(|(link, _)| self.requests.writes_reach_host(link)) {
            Some((link, _)) => bail!(
                "{path:?} passes through the symlink {link:?}, which the jail could change; use the real path"
            ),
            None => Ok(found.path),
        }
    }

    fn refuse_planted_link(&self, found: &Resolved) -> Result<()> {
        let leaves = |link: &Path| {
            self.writable.iter().any(|root| link.starts_with(root) && !found.path.starts_with(root))
        };
        match found.links.iter().find(|(link, _)| leaves(link)) {
            Some((link, _)) => bail!(
                "{link:?} is a symlink that a jail could have made; if you mean {:?}, name that",
                found.path
            ),
            None => Ok(()),
        }
    }

    /// Replaces a file, or the symlink that stands for it.
    fn put_file(&mut self, path: &Path, contents: Vec<u8>) {
        if let Some((folder, name)) = path.parent().zip(path.file_name()) {
            self.requests.put(&resolve(folder).path.join(name), Node::File { mode: 0o644, contents });
        }
    }

    /// A symlink or script that a jail wrote must not choose what the next one sees.
    fn jail_could_redirect(&self, found: &Resolved) -> bool {
        let mut passed = found.links.iter().map(|(link, _)| link).chain([&found.path]);
        passed.any(|path| self.writable.iter().any(|root| path.starts_with(root)))
    }

    /// Recreates the symlinks of a path that lie in folders which the jail gets empty.
    fn keep_links(&mut self, found: Resolved) {
        for (link, target) in found.links {
            if self.requests.is_private(&link) && !link.starts_with("/proc") {
                self.requests.put(&link, Node::Symlink(target.into()));
            }
        }
    }

    /// Shows the jail an edited version of a host file, if `edit` changes it. A file that cannot be read to be
    /// edited is hidden. One that an empty home lacks is only read, for the files that it names.
    /// A small file in home is shown as it is now in any case, since a login on the host may add a secret to it.
    fn show_edited(&mut self, path: &Path, edit: impl FnOnce(&[u8]) -> Vec<u8>) {
        match store::read_no_follow(path, MAX_EDITED_BYTES) {
            Ok(Some(real)) => {
                let shown =
                    self.requests.replacement_at(path).filter(|_| self.requests.shows_a_version(path));
                let contents = edit(shown.unwrap_or(&real));
                let mut layered = self.caches.iter().chain([&self.places.home]);
                let is_layered =
                    layered.any(|top| path.starts_with(top)) && !self.requests.is_bind_mounted(path);
                let freezes =
                    is_layered && real.len() <= MAX_FROZEN_BYTES && self.requests.shows_unchanged(path);
                if (contents != real || freezes) && !self.requests.is_in_empty_overlay(path) {
                    let mode = path.metadata().map_or(0o600, |metadata| metadata.mode());
                    let is_same = contents == real;
                    self.requests.put_edit(path, Node::File { mode, contents }, is_same);
                }
            }
            _ if self.requests.is_in_empty_overlay(path) => {}
            _ => self.requests.mask(path),
        }
    }
}

/// Where a path that a flag or a policy names leads.
pub(crate) fn locate(places: &Places, Entry { value, origin }: &Entry<String>) -> Resolved {
    let base = if layers::is_flag(origin) { &places.current } else { trust::folder_of(origin, places) };
    resolve(&places.expand(value, base))
}
