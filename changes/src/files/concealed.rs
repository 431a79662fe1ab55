//! The files that the jail must not read, known by inode, so that none is copied to it under another name.
//!
//! A container or a nested sandbox can rename a file that a mount hides. Whatever reads the project on the jail's behalf
//! asks here once it has the file open, so no second rename can come in between.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

/// Of one hidden folder. A file that is not among them is hidden only by its mount.
const MAX_FILES: usize = 100_000;

/// The time of birth tells a file from a later one with the same inode number.
type Identity = (u64, u64, Option<SystemTime>);

/// The paths that each file may have. It is empty unless the jail could rename one.
static NAMES: Mutex<BTreeMap<Identity, Vec<PathBuf>>> = Mutex::new(BTreeMap::new());

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino(), file.created().ok())
}

/// Ties the open `file` to `path`, or if it is a folder each file in it to the path that it has now.
pub(crate) fn remember(file: &Metadata, path: &Path) {
    let inside = host::walk::files(path, usize::MAX).take(MAX_FILES);
    let inside = inside.filter_map(|path| Some((identity(&path.symlink_metadata().ok()?), path)));
    for (identity, path) in inside.chain([(identity(file), path.to_owned())]) {
        NAMES.lock().entry(identity).or_default().push(path);
    }
}

/// Fails if the open `file`, which was found at `path`, is concealed under another name.
pub(crate) fn check(file: &Metadata, path: &Path) -> io::Result<()> {
    match NAMES.lock().get(&identity(file)) {
        Some(names) if !names.iter().any(|name| name == path) => {
            Err(io::Error::other(format!("it is {:?}, which the jail may not read", names[0])))
        }
        _ => Ok(()),
    }
}
