//! The files and folders that the jail must not read, known by inode, so that none is copied to it under another name.
//!
//! A container or a nested sandbox can rename what a mount hides. Whatever reads the project on the jail's behalf opens
//! it here, where the question is put to open handles, so no second rename can come in between.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use host::store;
use parking_lot::Mutex;
use rustix::fs::OFlags;

/// The time of birth tells a file from a later one with the same inode number.
type Identity = (u64, u64, Option<SystemTime>);

/// The paths that each may have. It is empty unless the jail could rename one.
static NAMES: Mutex<BTreeMap<Identity, Vec<PathBuf>>> = Mutex::new(BTreeMap::new());

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino(), file.created().ok())
}

/// Ties the open `file`, which may be a folder, to `path`.
pub(crate) fn remember(file: &Metadata, path: &Path) {
    NAMES.lock().entry(identity(file)).or_default().push(path.to_owned());
}

/// Fails if the open `file`, which was found at `path`, is concealed under another name.
pub(crate) fn check(file: &Metadata, path: &Path) -> io::Result<()> {
    match NAMES.lock().get(&identity(file)) {
        Some(names) if !names.iter().any(|name| name == path) => {
            Err(io::Error::other(format!("it comes from {:?}, which the jail may not read", names[0])))
        }
        _ => Ok(()),
    }
}

/// Opens `path`, following no symlink, unless it or a folder above it is concealed under another name.
pub(crate) fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    if NAMES.lock().is_empty() {
        return store::open_no_follow(path, flags);
    }
    let (mut folder, name) = store::open_parent(path)?;
    let file = store::open_at(&folder, name.as_ref(), flags)?;
    check(&file.metadata()?, path)?;
    // The jail can move a hidden folder but nothing out of it, so `..` leads there wherever it is by now.
    for above in path.ancestors().skip(1) {
        check(&folder.metadata()?, above)?;
        folder = store::open_at(&folder, "..".as_ref(), OFlags::PATH)?;
    }
    Ok(file)
}
