//! Where a jail's images and volumes last: `jails/ID/containers/N/files` in the state folder.
//!
//! Two engines cannot share a store, so a run takes the first that is not locked.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use host::jail_lock;
use host::places::Places;
use host::store::create_folders;

use crate::owner::{self, Task};

const FOLDER: &str = "containers";
/// In one project.
const MAX_ENGINES_AT_ONCE: usize = 256;

/// A store that is locked for one run.
pub(crate) struct Store {
    pub(crate) files: PathBuf,
    _lock: File,
}

impl Store {
    pub(crate) fn take(places: &Places) -> Result<Self> {
        let all = places.jail_folder().canonicalize()?.join(FOLDER);
        for number in 0..MAX_ENGINES_AT_ONCE {
            let folder = all.join(number.to_string());
            let files = folder.join("files");
            let lock = create_folders(&files).and_then(|()| jail_lock::alone(&folder));
            if let Some(lock) = lock.with_context(|| format!("cannot use {folder:?}"))? {
                return Ok(Self { files, _lock: lock });
            }
        }
        bail!("{MAX_ENGINES_AT_ONCE} container engines are running in this project; wait for one to end")
    }
}

/// The bytes that the jail in this folder takes on disk, with its stores, much of which only their owners can read.
pub fn disk_use_of_jail(places: &Places, jail: &Path) -> Result<u64> {
    if jail.join(FOLDER).exists() {
        owner::perform(places, &Task::Measure(jail.into()))
    } else {
        Ok(view::folders::disk_use(jail))
    }
}

/// Removes the images, containers and volumes of the jail in this folder, which must be locked.
pub fn remove(places: &Places, jail: &Path) -> Result<()> {
    if jail.join(FOLDER).exists() {
        owner::perform(places, &Task::Remove(jail.join(FOLDER).into()))?;
    }
    Ok(())
}

/// For a process that has the subordinate ids. If it is cut short, each store is whole or gone, and what is left lies
/// where the next removal looks.
pub(crate) fn remove_all(stores: &Path) -> std::io::Result<()> {
    for (store, _) in Vec::from_iter(view::folders::entries(stores)) {
        if !store.ends_with(view::folders::TRASH) {
            view::folders::remove(stores, &store)?;
        }
    }
    host::remove::remove_tree(stores)
}
