//! The folder in egressjail's state where new protected paths wait for the user.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::MAX_JUDGED_BYTES;
use super::ledger::now;
use crate::places::Places;
use crate::store;

const VERSION: u64 = 1;
const RECORD: &str = "record.json";
const CONTENTS: &str = "contents";
/// In a receipt, tells a file's contents from a symlink's target.
const FILE: &[u8; 2] = b"\0f";
/// In the project's root: the start of the name of what cannot be moved to the state folder.
const PARKED: &str = ".egressjail-quarantined-";
/// What is larger is not copied to another file system.
const MAX_COPIED_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct Quarantine {
    folder: PathBuf,
    root: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    path: OsString,
}

pub struct Item {
    /// Where it was.
    pub path: PathBuf,
    /// Where it is.
    pub contents: PathBuf,
    folder: PathBuf,
}

impl Quarantine {
    pub fn of(places: &Places) -> Self {
        Self {
            // Never a throwaway folder: what is moved here may be the only copy.
            folder: places.lasting_state.join("quarantine").join(places.project.id()),
            root: places.project.root.clone(),
        }
    }

    /// Moves `path` out of the way, following no symlink. Returns where it is now.
    pub fn take(&self, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) = split(path)?;
        let parent = store::open_handle(parent)?;
        let id = format!("{:020}-{}", now(), std::process::id());
        let (folder, parked) = (self.folder.join(&id), self.root.join(format!("{PARKED}{id}")));
        let contents = folder.join(CONTENTS);
        let record = serde_json::to_vec(&Record { version: VERSION, path: path.into() })?;
        let recorded = store::create_folders(&folder).and_then(|()| fs::write(folder.join(RECORD), record));
        // A file with a second name would stay within the jail's reach, so it is copied.
        let is_alone = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|about| {
            about.st_nlink == 1 || rustix::fs::FileType::from_raw_mode(about.st_mode).is_dir()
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

    /// Oldest first.
    pub fn items(&self) -> anyhow::Result<Vec<Item>> {
        let listing = match self.folder.read_dir() {
            Err(none) if none.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut items = Vec::new();
        for entry in listing {
            let (id, folder) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let places = [folder.join(CONTENTS), self.root.join(format!("{PARKED}{}", id.display()))];
            if let Some(contents) = places.into_iter().find(|place| place.symlink_metadata().is_ok())
                && let Some(record) = store::read_record::<Record>(&folder.join(RECORD), VERSION)?
            {
                items.push(Item { path: record.path.into(), contents, folder });
            }
        }
        items.sort_by(|one, other| one.folder.cmp(&other.folder));
        Ok(items)
    }

    /// Whether the user has accepted this very content at this path.
    pub fn was_accepted(&self, path: &Path) -> bool {
        self.receipt(path, path).is_some_and(|receipt| receipt.exists())
    }

    /// Accepts a file that the user is about to write, so that a jail that is running leaves it alone.
    pub fn expect(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let receipt = self.receipt_for(path, FILE, bytes);
        store::create_folders(split(&receipt)?.0)?;
        File::create(receipt).map(drop)
    }

    /// Puts an item back. It replaces nothing and follows no symlink.
    pub fn accept(&self, item: &Item) -> io::Result<()> {
        let (parent, name) = split(&item.path)?;
        let folder = create_no_follow(parent)?;
        // First, so that a jail that is running leaves it alone.
        if let Some(receipt) = self.receipt(&item.path, &item.contents) {
            store::create_folders(split(&receipt)?.0)?;
            File::create(receipt)?;
        }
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

    fn receipt(&self, path: &Path, contents: &Path) -> Option<PathBuf> {
        let (kind, bytes) = match contents.read_link() {
            Ok(target) => (b"\0l", target.into_os_string().into_vec()),
            Err(_) => (FILE, store::read_no_follow(&real_place(contents).ok()?, MAX_JUDGED_BYTES).ok()??),
        };
        Some(self.receipt_for(path, kind, &bytes))
    }

    fn receipt_for(&self, path: &Path, kind: &[u8], bytes: &[u8]) -> PathBuf {
        let mut digest = Context::new(&SHA256);
        [path.as_os_str().as_bytes(), kind, bytes].iter().for_each(|part| digest.update(part));
        self.folder.join("accepted").join(store::hex(digest.finish().as_ref()))
    }
}

impl Item {
    pub fn remove(&self) -> io::Result<()> {
        match self.contents.symlink_metadata() {
            Ok(about) if about.is_dir() => fs::remove_dir_all(&self.contents)?,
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
    let about = source.metadata()?;
    if !about.is_file() || about.len() > MAX_COPIED_BYTES {
        return Err(io::Error::other("it cannot be copied to another file system; move it by hand"));
    }
    let mut copy = File::create_new(to)?;
    io::copy(&mut io::Read::take(source, MAX_COPIED_BYTES), &mut copy)?;
    copy.set_permissions(about.permissions())?;
    copy.sync_data()
}

fn create_no_follow(folder: &Path) -> io::Result<File> {
    match store::open_handle(folder) {
        Err(missing) if missing.kind() == ErrorKind::NotFound => {
            let (parent, name) = split(folder)?;
            let parent = create_no_follow(parent)?;
            rustix::fs::mkdirat(&parent, name, Mode::from(0o777))?;
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            Ok(rustix::fs::openat2(&parent, name, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
        }
        opened => opened,
    }
}
