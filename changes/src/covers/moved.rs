//! Keeps a covered file hidden after it has been renamed.
//!
//! From a mount namespace of its own, a container or a nested sandbox can rename such a file, or a folder above it. The
//! mount goes with the file, but the next run would not know the new name for one that needs a cover.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use credentials::secrets::names;
use host::places::Places;
use host::store;

use super::cover::{Content, Cover};
use super::{Covers, CoversState};
use crate::files::concealed;

/// A link for each such file, to its path.
fn records(places: &Places) -> PathBuf {
    places.lasting_state.join("moved").join(places.project.id())
}

/// The renamed files that every jail of this project must hide. The user renames one again to show it.
pub fn still_there(places: &Places) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for record in records(places).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(path) = record.read_link() else { continue };
        if path.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound) {
            let _ = fs::remove_file(record);
            continue;
        }
        paths.push(path);
    }
    paths
}

impl Covers {
    /// Keeps this process from handing the jail the open `file` under any name but `path`.
    pub(super) fn tie_to_name(&self, path: &Path, file: &File) {
        if let (true, Ok(metadata)) = (self.policy.has_inner_namespaces(), file.metadata()) {
            concealed::remember(&metadata, path);
        }
    }

    /// If a file with a cover has been renamed to `path`, its cover goes by that name from now on. The mount has
    /// moved with the file, and a second one would hide the copy that the jail's edits are taken from.
    pub(super) fn follow_rename(&self, state: &mut CoversState, path: &Path) {
        let has_moved = |(old, cover): &(&PathBuf, &Cover)| {
            matches!(cover.content, Content::Editable(_))
                && self.is_same_elsewhere(old, path)
                && cover.is_on(path)
                && !cover.is_on(old)
        };
        if let Some(old) = state.covers.iter().find(has_moved).map(|(old, _)| old.clone()) {
            self.move_cover(state, &old, path);
            // This fails only if the user is moving the folder again.
            let _ = self.update_pins(state);
        }
    }

    /// Has this run and later ones look for the file at `new`.
    pub(super) fn move_cover(&self, state: &mut CoversState, old: &Path, new: &Path) {
        if let Some(cover) = (old != new).then(|| state.covers.remove(old)).flatten() {
            cover.mounted_on.iter().for_each(|real| self.tie_to_name(new, real));
            self.finder.note_covered(new);
            state.covers.insert(new.into(), cover);
            state.watches.follow_to(old, new);
        }
    }

    /// Whether a file that is covered at `old` would be read, covered and edited in the same way at `new`.
    pub(super) fn is_same_elsewhere(&self, old: &Path, new: &Path) -> bool {
        let is_alike = old.file_name() == new.file_name() && !self.is_protected(new)
            || self.is_plain_env_file(old) && self.is_plain_env_file(new);
        let inside = new.strip_prefix(&self.places.project.root);
        is_alike && inside.is_ok_and(|inside| !inside.iter().any(|name| name == ".git"))
    }

    /// Whether every run would cover a file of this name as an env file.
    pub(super) fn is_plain_env_file(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| names::is_env(name) && !names::is_template(name))
            && !self.is_protected(path)
    }

    /// Records the new path of the file that `cover` is on, if that is no longer `path`.
    pub(super) fn note_move(&self, cover: &Cover, path: &Path) -> io::Result<()> {
        let Some(now) = cover.real_path().filter(|now| now != path) else { return Ok(()) };
        if matches!(cover.content, Content::Editable(_)) && self.is_same_elsewhere(path, &now) {
            self.finder.note_covered(&now);
            return Ok(());
        }
        // Without a mount namespace of its own the jail cannot have moved it, and in the state folder no jail sees it.
        if !self.policy.has_inner_namespaces() || now.starts_with(&self.places.lasting_state) {
            return Ok(());
        }
        let digest = ring::digest::digest(&ring::digest::SHA256, now.as_os_str().as_bytes());
        store::create_folders(&records(&self.places))?;
        match std::os::unix::fs::symlink(&now, records(&self.places).join(store::hex(digest.as_ref()))) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
            _ => Ok(()),
        }
    }
}
