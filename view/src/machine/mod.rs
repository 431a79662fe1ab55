//! Reads facts about this machine. It decides nothing, and changes nothing.

pub(crate) mod host_mounts;
pub mod jdks;
pub(crate) mod listings;
pub(crate) mod pipes;
pub(crate) mod programs;

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::layout::{FileInfo, FileKind, HostFacts};
use host_mounts::HostMounts;

/// The real host.
pub(crate) struct Machine {
    pub mounts: HostMounts,
    pub lacks_landlock: bool,
}

impl HostFacts for Machine {
    fn lstat(&self, path: &Path) -> Option<FileInfo> {
        path.symlink_metadata().ok().map(file_info)
    }

    fn stat(&self, path: &Path) -> Option<FileInfo> {
        path.metadata().ok().map(file_info)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        path.read_link()
    }

    fn children(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        folder.read_dir()?.map(|child| Ok(child?.path())).collect()
    }

    fn is_opaque(&self, folder: &Path) -> bool {
        changes::home::layer::is_opaque(folder)
    }

    fn is_mount_point(&self, path: &Path) -> bool {
        self.mounts.is_mount_point(path)
    }

    fn has_mounts_below(&self, folder: &Path) -> bool {
        self.mounts.any_below(folder)
    }

    fn can_hold_pipes(&self, path: &Path) -> bool {
        pipes::can_be_below(path, &self.mounts)
    }

    fn lacks_landlock(&self) -> bool {
        self.lacks_landlock
    }
}

fn file_info(metadata: Metadata) -> FileInfo {
    let kind = match metadata.file_type() {
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Special,
    };
    FileInfo { kind, mode: metadata.mode(), len: metadata.len() }
}
