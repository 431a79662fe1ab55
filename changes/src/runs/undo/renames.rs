//! Moves back what a run has renamed and no restore point has a copy of: large files, dependencies and build output.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;

use rustix::fs::{RenameFlags, renameat_with};

use crate::baseline::tree::{Change, Item, Kept};
use crate::files::folder::{exists, open_or_create, set_mode};
use crate::files::stamp::Stamp;
use crate::files::version;
use host::store;

/// Returns the old and the new path of each item that has its old one again.
pub(super) fn reverse<'a>(changes: &[&'a Change]) -> BTreeSet<&'a Path> {
    // A new item may get the inode of a deleted one, but not its time too.
    let identity = |item: &Option<Item>| {
        let has_no_copy =
            |it: &&Item| it.kept == Kept::Generated || it.kept == Kept::Nowhere && it.stamp.kind().is_file();
        item.as_ref().filter(has_no_copy).map(|it| (it.stamp.inode, it.stamp.modified))
    };
    let made = changes.iter().filter(|change| change.before.is_none());
    let made: HashMap<_, _> =
        made.filter_map(|change| Some((identity(&change.after)?, change.path()))).collect();
    let mut done = BTreeSet::new();
    for gone in changes.iter().filter(|change| change.after.is_none()) {
        let Some((&(inode, _), &new)) = identity(&gone.before).and_then(|it| made.get_key_value(&it)) else {
            continue;
        };
        let is_at =
            |path| version::look(path).is_ok_and(|it| it.is_some_and(|it| Stamp::of(&it).inode == inode));
        if is_at(gone.path()) || is_at(new) && move_back(new, gone.path(), changes).is_ok() {
            done.extend([gone.path(), new]);
        }
    }
    done
}

fn move_back(new: &Path, old: &Path, changes: &[&Change]) -> io::Result<()> {
    let (parent, name) = old.parent().zip(old.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let missing = Vec::from_iter(parent.ancestors().take_while(|folder| !exists(folder)));
    let (to, (from, new_name)) = (open_or_create(parent)?, store::open_parent(new)?);
    renameat_with(from, new_name, to, name, RenameFlags::NOREPLACE)?;
    for folder in missing {
        let change = changes.binary_search_by(|change| change.path().cmp(folder));
        if let Some(before) = change.ok().and_then(|at| changes[at].before.as_ref()) {
            set_mode(folder, before.stamp.mode & 0o777)?;
        }
    }
    Ok(())
}
