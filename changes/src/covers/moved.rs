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

use super::Covers;
use super::cover::{Content, Cover};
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

    /// Records the new path of the file that `cover` is on, if that is no longer `path`.
    pub(super) fn note_move(&self, cover: &Cover, path: &Path) -> io::Result<()> {
        let Some(now) = cover.real_path().filter(|now| self.policy.has_inner_namespaces() && now != path)
        else {
            return Ok(());
        };
        // In quarantine it is out of every jail's sight.
        if now.starts_with(&self.places.lasting_state) {
            return Ok(());
        }
        let is_env =
            |path: &Path| path.file_name().is_some_and(|it| names::is_env(it) && !names::is_template(it));
        if matches!(cover.content, Content::Editable(_))
            && is_env(path)
            && is_env(&now)
            && !self.is_protected(&now)
        {
            self.finder.note_covered(&now);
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
