//! Lists, reads and writes the files of one root, in the project or in its shadow. No symlink is followed.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ring::digest::{Context, SHA256};
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};

use crate::files::folder::open_or_create;
use crate::files::stamp::{Stamp, Time};
use host::store;

/// A root with more is read-only in the jail.
const MAX_ENTRIES: usize = 20_000;
/// A root with more in all, with a larger file or with a longer path is also read-only in the jail.
const MAX_ROOT_BYTES: u64 = 512 << 20;
const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_PATH_BYTES: usize = 3072;
/// Where Claude Code makes work trees. They stay real, and are searched like any folder.
pub(crate) const WORK_TREES: &str = ".claude/worktrees";
/// A new file, until it is renamed into place.
pub(crate) const TEMPORARY: &str = ".egressjail-writing";
/// Keeps `git clean` from a folder that cannot be removed; see `protect/lift.rs`.
pub(crate) const KEEP: &str = ".egressjail-keep";

/// A file or a symlink. Two are equal if git would take them to be.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Version {
    /// With the bits of its type.
    pub mode: u32,
    /// A file's contents, or a symlink's target.
    pub bytes: Vec<u8>,
    pub(crate) modified: Time,
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.git_mode() == other.git_mode() && self.bytes == other.bytes
    }
}

impl Version {
    /// A regular file that is not executable, written now.
    pub fn file(bytes: Vec<u8>) -> Self {
        Self { mode: 0o100644, bytes, modified: crate::files::stamp::now() }
    }

    pub(crate) fn with(&self, bytes: Vec<u8>) -> Self {
        Self { mode: self.mode, ..Self::file(bytes) }
    }

    pub(crate) fn is_link(&self) -> bool {
        fs::FileType::from_raw_mode(self.mode).is_symlink()
    }

    pub(crate) fn git_mode(&self) -> u32 {
        match self.mode & 0o100 {
            _ if self.is_link() => 0o120000,
            0 => 0o100644,
            _ => 0o100755,
        }
    }
}

pub(crate) type Digest = [u8; 32];

/// Stands for this version, or for nothing, at this path.
pub(crate) fn digest(path: &Path, version: Option<&Version>) -> Digest {
    let mut digest = Context::new(&SHA256);
    digest.update(path.as_os_str().as_bytes());
    digest.update(&[0, version.map_or(0, |version| 1 + u8::from(version.is_link()))]);
    digest.update(version.map_or(&[], |version| &version.bytes));
    digest.finish().as_ref().try_into().unwrap_or_default()
}

/// `None` if nothing is there.
pub(crate) fn look(path: &Path) -> io::Result<Option<Metadata>> {
    match store::open_no_follow(path, OFlags::PATH | OFlags::NOFOLLOW) {
        Ok(handle) => handle.metadata().map(Some),
        Err(cause) if is_missing(&cause) => Ok(None),
        Err(cause) => Err(cause),
    }
}

fn is_missing(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || cause.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}

/// Joins two paths without adding a slash if `inside` is empty, as it is for a root that is a file.
pub fn below(top: &Path, inside: &Path) -> PathBuf {
    if inside.as_os_str().is_empty() { top.to_owned() } else { top.join(inside) }
}

/// What is in one root. Paths start at the root.
#[derive(Default)]
pub struct Listing {
    /// Its files and symlinks.
    pub files: BTreeMap<PathBuf, Stamp>,
    /// Its folders.
    pub folders: Vec<PathBuf>,
}

/// What is at `top`, which is `root` or a copy of it. Fails with `FileTooLarge` past a limit.
pub fn list(top: &Path, root: &Path) -> io::Result<Listing> {
    let (mut listing, mut bytes, mut entered) = (Listing::default(), 0, 0);
    let Some(metadata) = look(top)? else { return Ok(listing) };
    let mut note = |listing: &mut Listing, inside: PathBuf, stamp: Stamp| {
        bytes += stamp.size;
        let is_too_much = listing.files.len() + listing.folders.len() > MAX_ENTRIES
            || bytes > MAX_ROOT_BYTES
            || stamp.size > MAX_FILE_BYTES as u64
            || root.as_os_str().len() + inside.as_os_str().len() > MAX_PATH_BYTES;
        if stamp.kind().is_dir() {
            // A jail can take the modes off a folder to hide what is in it.
            if stamp.mode & 0o500 != 0o500 {
                set_mode(&below(top, &inside), stamp.mode | 0o700)?;
            }
            listing.folders.push(inside);
        } else if stamp.kind().is_file() || stamp.kind().is_symlink() {
            listing.files.insert(inside, stamp);
        }
        if is_too_much {
            Err(io::Error::new(ErrorKind::FileTooLarge, "it is too large to copy"))
        } else {
            Ok(())
        }
    };
    note(&mut listing, PathBuf::new(), Stamp::of(&metadata))?;
    while let Some(folder) = listing.folders.get(entered).cloned() {
        entered += 1;
        let handle = match store::open_no_follow(&below(top, &folder), OFlags::RDONLY | OFlags::DIRECTORY) {
            _ if root.join(&folder).ends_with(WORK_TREES) => continue,
            Err(cause) if is_missing(&cause) => continue,
            opened => opened?,
        };
        for entry in Dir::read_from(&handle)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if ![".", "..", TEMPORARY, KEEP].iter().any(|skipped| name == *skipped)
                && let Ok(stat) = fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW)
            {
                note(&mut listing, folder.join(name), Stamp::of_stat(&stat))?;
            }
        }
    }
    Ok(listing)
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let handle = store::open_handle(path)?;
    Ok(fs::chmod(store::link_to(&handle), Mode::from(mode & 0o777))?)
}

/// Reads what is at `path`, following no symlink. `None` if there is neither a file nor a symlink.
pub fn read(path: &Path) -> io::Result<Option<Version>> {
    let handle = match super::concealed::open(path, OFlags::PATH | OFlags::NOFOLLOW) {
        Err(cause) if is_missing(&cause) => return Ok(None),
        opened => opened?,
    };
    let stamp = Stamp::of(&handle.metadata()?);
    let bytes = if stamp.kind().is_symlink() {
        fs::readlinkat(&handle, "", [])?.into_bytes()
    } else if stamp.kind().is_file() {
        store::read_opened(store::reopen(&handle, stamp.mode, OFlags::RDONLY), MAX_FILE_BYTES)?
            .unwrap_or_default()
    } else {
        return Ok(None);
    };
    Ok(Some(Version { mode: stamp.mode, bytes, modified: stamp.modified }))
}

/// How a file is written. A kill leaves it whole in every case.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Write {
    /// No reader sees half of it.
    ByRename,
    /// A mount on it, or of it, stays.
    InPlace,
    /// These two are for the project, where a kill must leave no temporary file either.
    ByRenameOnHost,
    InPlaceOnHost,
}

/// Removing a file also removes the folders that this empties, up to `top`, as git does.
pub(crate) fn write(top: &Path, inside: &Path, version: Option<&Version>, how: Write) -> io::Result<()> {
    let path = below(top, inside);
    let Some(version) = version else {
        let remove = |path: &Path, flags| {
            store::open_parent(path).and_then(|(at, name)| Ok(fs::unlinkat(at, name, flags)?))
        };
        remove(&path, AtFlags::empty())
            .or_else(|cause| if is_missing(&cause) { Ok(()) } else { Err(cause) })?;
        let mut emptied =
            path.ancestors().skip(1).take_while(|above| above.starts_with(top) && *above != top);
        let _ = emptied.try_for_each(|folder| remove(folder, AtFlags::REMOVEDIR));
        return Ok(());
    };
    let old = look(&path)?.filter(|old| old.is_file()).map(|old| Stamp::of(&old));
    // A file keeps who may read it.
    let mode = match old.map(|old| old.mode) {
        Some(old) if (old ^ version.mode) & 0o100 == 0 => old,
        Some(old) if version.mode & 0o100 == 0 => old & !0o111,
        Some(old) => old | (old & 0o444) >> 2,
        None => version.mode,
    };
    let finish = |file: &File| {
        fs::fchmod(file, Mode::from(mode & 0o777))?;
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(version.modified.max(0) as u64))
    };
    if let Some(old) =
        old.filter(|_| matches!(how, Write::InPlace | Write::InPlaceOnHost) && !version.is_link())
    {
        let file = store::reopen(&store::open_handle(&path)?, old.mode, OFlags::WRONLY)?;
        return jail::outliving(|| store::overwrite(&file, &version.bytes).and_then(|()| finish(&file)));
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = open_or_create(parent)?;
    let _ = fs::unlinkat(&folder, TEMPORARY, AtFlags::empty());
    let target = version.is_link().then(|| CString::new(&*version.bytes)).transpose()?;
    let make = || {
        if let Some(target) = &target {
            fs::symlinkat(target, &folder, TEMPORARY)?;
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(fs::openat(&folder, TEMPORARY, flags, Mode::from(0o600))?);
            file.write_all_at(&version.bytes, 0).and_then(|()| finish(&file))?;
        }
        // An empty folder gives way.
        let _ = fs::unlinkat(&folder, name, AtFlags::REMOVEDIR);
        io::Result::Ok(fs::renameat(&folder, TEMPORARY, &folder, name)?)
    };
    let is_on_host = matches!(how, Write::ByRenameOnHost | Write::InPlaceOnHost);
    let made = if is_on_host { jail::outliving(make) } else { make() };
    made.inspect_err(|_| _ = fs::unlinkat(&folder, TEMPORARY, AtFlags::empty()))
}

/// Whether some process has the file open for writing, and so can change it past a mount.
pub(crate) fn has_writer(path: &Path) -> bool {
    store::open_no_follow(path, OFlags::RDONLY).is_ok_and(|file| jail::has_writer(&file))
}
