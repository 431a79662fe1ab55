//! Where a protected path waits for the user if no shadow can hold it: a symlink or a pipe that a jail made, or a
//! version that another has displaced.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::files::folder::open_or_create;
use crate::files::stamp::now;
use crate::files::version;
use crate::files::version::{Version, Write};
use host::notices::say;
use host::places::Places;
use host::remove::remove_tree;
use host::store;

const VERSION: u64 = 1;
const RECORD: &str = "record.json";
const CONTENTS: &str = "contents";
/// In the project's root: the start of the name of what cannot be moved to the state folder.
const PARKED: &str = ".egressjail-quarantined-";
/// What is larger is not copied to another file system.
const MAX_COPIED_BYTES: u64 = 64 << 20;

/// One project's quarantine, in the state folder.
#[derive(Clone)]
pub struct Quarantine {
    folder: PathBuf,
    root: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct ItemRecord {
    version: u64,
    path: OsString,
}

/// A file or folder in quarantine.
pub struct Item {
    /// Where it was.
    pub path: PathBuf,
    /// Where it is.
    pub contents: PathBuf,
    folder: PathBuf,
}

impl Quarantine {
    /// Finds the project's quarantine, which need not exist yet.
    pub fn of(places: &Places) -> Self {
        Self {
            // Never a throwaway folder: what is moved here may be the only copy.
            folder: places.lasting_state.join("quarantine").join(places.project.id()),
            root: places.project.root.clone(),
        }
    }

    /// Moves `path` out of the way, following no symlink. Returns where it is now.
    pub fn take(&self, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) = store::open_parent(path)?;
        let (id, recorded) = self.record(path);
        let (folder, parked) = (self.folder.join(&id), self.root.join(format!("{PARKED}{id}")));
        let contents = folder.join(CONTENTS);
        // A file with a second name would stay within the jail's reach, so it is copied.
        let is_alone = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|metadata| {
            metadata.st_nlink == 1 || rustix::fs::FileType::from_raw_mode(metadata.st_mode).is_dir()
        });
        if recorded.is_ok() && is_alone && rustix::fs::renameat(&parent, name, CWD, &contents).is_ok() {
            return Ok(contents);
        }
        // Under this name nothing runs it, even if the state folder is full or on another file system.
        if let Err(cause) = rustix::fs::renameat(&parent, name, CWD, &parked) {
            if cause == Errno::XDEV && recorded.is_ok() && copy(path, &contents).is_ok() {
                rustix::fs::unlinkat(&parent, name, AtFlags::empty())?;
                return Ok(contents);
            }
            let _ = fs::remove_dir_all(&folder);
            return Err(cause.into());
        }
        if recorded.is_ok() && copy(&parked, &contents).is_ok() {
            return fs::remove_file(&parked).map(|()| contents);
        }
        let _ = fs::remove_file(&contents);
        Ok(parked)
    }

    /// Keeps a version of `path` that is about to be overwritten.
    pub(crate) fn keep(&self, path: &Path, version: &Version) -> io::Result<()> {
        let (id, recorded) = self.record(path);
        let folder = recorded.and_then(|()| self.folder.join(id).canonicalize())?;
        version::write(&folder, CONTENTS.as_ref(), Some(version), Write::ByRename)
    }

    /// The same for a text that only its owner may read.
    pub fn keep_text(&self, path: &Path, text: Vec<u8>) -> io::Result<()> {
        self.keep(path, &Version { mode: 0o100600, ..Version::file(text) })
    }

    /// Returns the name of a new item's folder.
    fn record(&self, path: &Path) -> (String, io::Result<()>) {
        let id = format!("{:020}-{}", now(), std::process::id());
        let (folder, record) = (self.folder.join(&id), ItemRecord { version: VERSION, path: path.into() });
        let written = store::create_folders(&folder)
            .and_then(|()| fs::write(folder.join(RECORD), serde_json::to_vec(&record)?));
        (id, written)
    }

    /// Lists what is in it. Oldest first. One whose record is damaged is named, and left out.
    pub fn items(&self) -> anyhow::Result<Vec<Item>> {
        let listing = match self.folder.read_dir() {
            Err(none) if none.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut items = Vec::new();
        for entry in listing {
            let (id, folder) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let places = [folder.join(CONTENTS), self.root.join(format!("{PARKED}{}", id.display()))];
            let Some(contents) = places.into_iter().find(|place| place.symlink_metadata().is_ok()) else {
                continue;
            };
            match store::read_record::<ItemRecord>(&folder.join(RECORD), VERSION) {
                Ok(record) => {
                    items.extend(record.map(|record| Item { path: record.path.into(), contents, folder }))
                }
                Err(cause) => say(format_args!("it is not known where {contents:?} belongs: {cause}")),
            }
        }
        items.sort_by(|one, other| one.folder.cmp(&other.folder));
        Ok(items)
    }

    /// Puts an item back. It replaces nothing and follows no symlink.
    pub fn accept(&self, item: &Item) -> io::Result<()> {
        let (parent, name) = split(&item.path)?;
        let folder = open_or_create(parent)?;
        let place = |from: &Path| rustix::fs::renameat_with(CWD, from, &folder, name, RenameFlags::NOREPLACE);
        match place(&item.contents) {
            Err(Errno::XDEV) => {
                let beside = tempfile::Builder::new().prefix(PARKED).tempdir_in(parent)?;
                copy(&item.contents, &beside.path().join(CONTENTS))?;
                place(&beside.path().join(CONTENTS))?;
            }
            other => other?,
        }
        item.remove()
    }
}

impl Item {
    /// Deletes it for good.
    pub fn remove(&self) -> io::Result<()> {
        match self.contents.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => remove_tree(&self.contents)?,
            Ok(_) => fs::remove_file(&self.contents)?,
            Err(_) => {}
        }
        fs::remove_dir_all(&self.folder)
    }
}

fn split(path: &Path) -> io::Result<(&Path, &std::ffi::OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| ErrorKind::InvalidInput.into())
}

/// The state folder may lie behind a symlink of the user's.
fn real_place(path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = split(path)?;
    Ok(if name == CONTENTS { parent.canonicalize()?.join(name) } else { path.to_owned() })
}

/// Of a symlink or a regular file.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if let Ok(target) = from.read_link() {
        return std::os::unix::fs::symlink(target, to);
    }
    let source = store::open_no_follow(&real_place(from)?, OFlags::RDONLY)?;
    let metadata = source.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_COPIED_BYTES {
        return Err(io::Error::other("it cannot be copied to another file system; move it by hand"));
    }
    let mut copy = File::create_new(to)?;
    io::copy(&mut io::Read::take(source, MAX_COPIED_BYTES), &mut copy)?;
    copy.set_permissions(metadata.permissions())?;
    copy.sync_data()
}
