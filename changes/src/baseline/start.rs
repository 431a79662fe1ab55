//! Looks files up in the baseline of a run that is going on.

use std::path::PathBuf;

use super::points;
use super::tree::Kept;
use crate::git::objects::{object_id, sizes};
use host::git::git_folder;
use host::helper::Helpers;
use host::places::Places;
use host::store;

/// A larger file counts as having had changes.
const MAX_FILE_BYTES: usize = 32 << 20;

/// Whether git has each of `files` as it was when `run` began, or it was not there. `None` if that cannot be told.
pub fn were_in_git(places: &Places, helpers: &Helpers, run: &str, files: &[PathBuf]) -> Option<bool> {
    let tree = points::read_tree(&points::start_path(places, run))?;
    let (git, contents) = (git_folder::of(&places.project.root)?.common, points::contents(places).ok()?);
    let id_bytes = if git_folder::is_sha256(&git) { 32 } else { 20 };
    let mut ids = Vec::new();
    for file in files {
        // The files of a generated folder are not in the tree.
        if tree.folder(file.parent()?).is_some_and(|folder| folder.is_generated) {
            return None;
        }
        match tree.file(file).map(|entry| &entry.item.kept) {
            None | Some(Kept::Blob(_)) => {}
            Some(Kept::Copy(name)) => {
                let text = store::read(&contents.path(&store::hex(name)), MAX_FILE_BYTES).ok()??;
                ids.push(object_id("blob", &text, id_bytes));
            }
            Some(_) => return None,
        }
    }
    let stored =
        sizes(helpers, &places.scratch(), &git.join("objects"), ids.iter().map(Vec::as_slice)).ok()?;
    Some(ids.iter().all(|id| stored.contains_key(id.as_slice())))
}
