//! Puts the user's secrets back in a folder that the jail moved by copying it and removing the original, as `mv` does
//! on the way to /tmp and back. The copy has placeholders, and the real file has gone to quarantine.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::aside::hold_back_starts;
use super::rendered::Rendered;
use super::{Covers, CoversState, MAX_FILE_BYTES};
use crate::files::version::{self, Version, Write};
use crate::quarantine::{Item, Quarantine};
use credentials::secrets::file::utf16_to_utf8;
use host::{store, walk};

/// A copy is sought this many folders below the project's root.
const MAX_COPY_DEPTH: usize = 8;
/// That search looks at no more files than this.
const MAX_SOUGHT_FILES: usize = 200_000;

impl Covers {
    /// The jail must have ended. No other may be running, since it would have no cover on the file.
    pub(super) fn restore_copies(&self, state: &CoversState, is_only_jail: impl FnOnce() -> bool) {
        let no_start = state.given_up.first().and_then(|_| hold_back_starts(&self.places).ok());
        let Some(_no_start) = no_start.filter(|_| is_only_jail()) else { return };
        let is_namesake =
            |path: &PathBuf| state.given_up.iter().any(|old| old.file_name() == path.file_name());
        let files = walk::files(&self.places.project.root, MAX_COPY_DEPTH).take(MAX_SOUGHT_FILES);
        let files =
            Vec::from_iter(files.filter(|path| is_namesake(path) && !state.covers.contains_key(path)));
        let items = Quarantine::of(&self.places).items().unwrap_or_default();
        for old in &state.given_up {
            let Some(item) = items.iter().rfind(|item| item.path == *old) else { continue };
            match self.restore_copy(item, &files) {
                Ok(None) => {}
                Ok(Some(path)) => self.notices.always(format!(
                    "the jail had copied that folder, so your secrets from {} are now in {}",
                    self.name(old),
                    self.name(&path)
                )),
                Err(cause) => self.notices.always(format!("{} stays in quarantine: {cause}", self.name(old))),
            }
        }
    }

    /// The copy is the one of `files` that has a stand-in for each of the item's secrets. Returns its path.
    fn restore_copy(&self, item: &Item, files: &[PathBuf]) -> io::Result<Option<PathBuf>> {
        let real = store::read(&item.contents, MAX_FILE_BYTES)?.map(utf16_to_utf8).unwrap_or_default();
        let base = Rendered::new(&self.finder, &item.path, &real);
        let restored = |path: &Path| {
            let copy = store::read_no_follow(path, MAX_FILE_BYTES).ok()??;
            let restored = base.restore(&self.finder, path, &copy).filter(|it| it.displaced.is_empty())?;
            self.finder.has_placeholder(&copy).then_some(restored.text)
        };
        let alike = files.iter().filter(|path| self.is_same_elsewhere(&item.path, path));
        let mut copies = Vec::from_iter(alike.filter_map(|path| Some((path, restored(path)?))));
        if copies.len() > 1 {
            copies.retain(|(path, _)| **path == item.path);
        }
        let Some((path, text)) = copies.pop() else { return Ok(None) };
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        let version = Version { mode: path.symlink_metadata()?.mode(), ..Version::file(text) };
        self.finder.note_covered(path);
        version::write(folder, name.as_ref(), Some(&version), Write::ByRenameOnHost)?;
        item.remove().map(|()| Some(path.clone()))
    }
}
