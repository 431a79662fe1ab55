//! Gives the owner's rights back to folders for as long as they are searched.

use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::store;

/// Each folder with the mode that it had.
#[derive(Default)]
pub struct Unlocked(Vec<(PathBuf, u32)>);

impl Unlocked {
    /// Adds `rights` to a folder that lacks them. Returns whether it did.
    pub fn open(&mut self, path: &Path, rights: u32) -> bool {
        let Ok(about) = path.symlink_metadata() else { return false };
        let opened =
            about.is_dir() && about.mode() & rights != rights && set_mode(path, about.mode() | rights);
        self.0.extend(opened.then(|| (path.to_owned(), about.mode())));
        opened
    }

    pub fn restore(&mut self) {
        while let Some((path, mode)) = self.0.pop() {
            set_mode(&path, mode);
        }
    }
}

fn set_mode(path: &Path, mode: u32) -> bool {
    let is_folder = |handle: &File| handle.metadata().is_ok_and(|about| about.is_dir());
    store::open_handle(path).ok().filter(is_folder).is_some_and(|handle| {
        let by_handle = format!("/proc/self/fd/{}", handle.as_raw_fd());
        std::fs::set_permissions(by_handle, Permissions::from_mode(mode & 0o7777)).is_ok()
    })
}
