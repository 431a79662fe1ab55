//! Reads files that may be hostile, and writes egressjail's own so that a crash leaves them whole.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    CWD, FallocateFlags, Mode, OFlags, RenameFlags, ResolveFlags, chmod, fallocate, openat2, renameat_with,
};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// A trust record holds a whole policy, with JSON's escapes.
const MAX_RECORD_BYTES: usize = 8 * policy::MAX_POLICY_BYTES;
/// The listing of about ten million files.
const MAX_PACKED_BYTES: usize = 1 << 30;

/// Opens a path that has no symlink anywhere in it, and never waits for a pipe's other end.
pub fn open_no_follow(path: &Path, flags: OFlags) -> io::Result<File> {
    open_at(CWD, path, flags)
}

/// The same, for a path that is relative to an open `folder`.
pub fn open_at(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let mode = if flags.contains(OFlags::CREATE) { Mode::from(0o600) } else { Mode::empty() };
    let access =
        if flags.contains(OFlags::PATH) { OFlags::empty() } else { OFlags::NONBLOCK | OFlags::NOCTTY };
    Ok(openat2(folder, path, flags | access | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)?.into())
}

/// A handle that names a file and gives no access to it.
pub fn open_handle(path: &Path) -> io::Result<File> {
    open_no_follow(path, OFlags::PATH)
}

/// A handle on the folder that holds `path`, and the name in it.
pub fn open_parent(path: &Path) -> io::Result<(File, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open_no_follow(folder, OFlags::PATH | OFlags::DIRECTORY)?, name))
}

/// Opens the regular file behind a handle, even if its `mode` keeps its owner out.
pub fn reopen(handle: impl AsFd, mode: u32, access: OFlags) -> io::Result<File> {
    let (path, needed) = (link_to(&handle), if access == OFlags::WRONLY { 0o200 } else { 0o400 });
    let open = || Ok(rustix::fs::open(&path, access | OFlags::CLOEXEC, Mode::empty())?.into());
    open().or_else(|denied| {
        if mode & needed != 0 || chmod(&path, Mode::from(mode | needed)).is_err() {
            return Err(denied);
        }
        let opened = open();
        chmod(&path, Mode::from(mode))?;
        opened
    })
}

/// Another descriptor of an open file, at its start.
pub fn rewound(file: &File) -> io::Result<File> {
    let mut again = file.try_clone()?;
    io::Seek::rewind(&mut again)?;
    Ok(again)
}

/// A path that leads to what `handle` has open, whatever has become of its name.
pub fn link_to(handle: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
}

/// Reads a regular file that a jail may have put there. `None` if there is none.
pub fn read_no_follow(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    read_opened(open_no_follow(path, OFlags::RDONLY).and_then(regular), limit)
}

/// Reads the regular file that `path` leads to, for a caller that shows the jail none of it. The kernel follows the
/// links as it opens the file, so one that appears meanwhile does no harm. `None` if there is none.
pub fn read_regular(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS);
    read_opened(opened.map(File::from).map_err(io::Error::from).and_then(regular), limit)
}

fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Reads a file of the user's own. `None` if there is none.
pub fn read(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    read_opened(File::open(path), limit)
}

/// Reads what an attempt to open a file gave. `None` if it was missing; `FileTooLarge` past `limit` bytes.
pub fn read_opened(opened: io::Result<File>, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let file = match opened {
        Err(missing) if missing.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let mut bytes = Vec::with_capacity(limit.min(file.metadata()?.len() as usize));
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is larger than {} KiB", limit >> 10),
        ));
    }
    Ok(Some(bytes))
}

/// Reads a JSON record of egressjail's own, whose `version` field must be `version`.
pub fn read_record<T: DeserializeOwned>(path: &Path, version: u64) -> Result<Option<T>> {
    let bytes = read(path, MAX_RECORD_BYTES).with_context(|| format!("cannot read {path:?}"))?;
    let Some(bytes) = bytes else { return Ok(None) };
    let damaged = || format!("{path:?} is damaged; remove it and try again");
    let record: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    ensure!(record["version"] == version, "{path:?} was written by a newer egressjail; upgrade this one");
    serde_json::from_value(record).with_context(damaged)
}

/// Reads a binary record of egressjail's own: a version, and then the value, both in postcard's encoding.
pub fn read_packed<T: DeserializeOwned>(path: &Path, version: u32) -> Result<Option<T>> {
    let bytes = read(path, MAX_PACKED_BYTES).with_context(|| format!("cannot read {path:?}"))?;
    let Some(bytes) = bytes else { return Ok(None) };
    let damaged = || format!("{path:?} is damaged");
    let (found, rest) = postcard::take_from_bytes::<u32>(&bytes).with_context(damaged)?;
    ensure!(found == version, "{path:?} is damaged, or was written by a newer egressjail");
    postcard::from_bytes(rest).map(Some).with_context(damaged)
}

/// Replaces such a record in one step, and returns the new file. It does not wait for the disk, since every start
/// writes several; each reader copes with one that a power cut has damaged.
pub fn save_packed(path: &Path, version: u32, value: &impl Serialize) -> io::Result<File> {
    let mut staged = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    staged.write_all(&postcard::to_stdvec(&(version, value)).map_err(io::Error::other)?)?;
    // ext4 starts a write to the disk when a rename replaces a file, but not when it swaps two.
    match renameat_with(CWD, staged.path(), CWD, path, RenameFlags::EXCHANGE) {
        Ok(()) => Ok(staged.into_file()),
        Err(_) => Ok(staged.persist(path)?),
    }
}

/// Writes `bytes` beside `path`, to be renamed onto it.
pub fn stage(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    create_folders(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    Ok(file)
}

/// Replaces the file at `path` in one step.
pub fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Ok(stage(path, bytes)?.persist(path).map(drop)?)
}

/// Replaces a file's contents in place. The room is claimed first, so that a full disk leaves the old ones.
pub fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    // Any other error is from a file system that cannot claim room.
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) =
        fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes.len() as u64)
    {
        return Err(full.into());
    }
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)
}

/// Makes a folder and those above it, for the user alone.
pub fn create_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The bytes in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Whether `path` itself is a named pipe.
pub fn is_pipe(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}
