//! Writes to the host's git folder by git's own rules of locking, and follows no symlink.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use jail::KillGuard;
use ring::digest::{SHA256, digest};
use rustix::fs::{
    AtFlags, Mode, OFlags, RenameFlags, linkat, openat, renameat, renameat_with, statat, unlinkat,
};
use rustix::io::Errno;

use super::refs;
use super::refs::MAX_LIST_BYTES;
use crate::files::folder::open_or_create;
use crate::files::folder::{entries, exists, is_folder};
use host::git::packed_refs;
use host::store;

/// Marks our lines in a reflog.
pub(crate) const AUTHOR: &str = "egressjail <>";

/// A file's next content, held under git's lock on that file.
pub(crate) struct Lock {
    folder: File,
    name: OsString,
    draft: String,
    held: Option<OsString>,
    /// A lock that a kill left would stop the user's git.
    _guard: KillGuard,
}

impl Lock {
    /// The lock is a second name of our draft, which is how one that a crash left is told from git's.
    pub(crate) fn take(path: &Path, mut content: impl Read, modified: Option<SystemTime>) -> Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).context("a file has no name")?;
        let folder =
            open_or_create(parent).with_context(|| format!("cannot open {parent:?} without a symlink"))?;
        let draft = draft_of(name);
        let lock = OsString::from_iter([name, OsStr::new(".lock")]);
        let names = [CString::new(&*draft)?, CString::new(lock.as_bytes())?];
        remove_leftovers(folder.as_fd(), &names)?;
        let guard =
            KillGuard::arm(folder.try_clone()?.into(), move |folder| remove_leftovers(folder, &names))?;
        let mut this = Self { folder, name: name.into(), draft, held: None, _guard: guard };
        let Self { folder, draft, .. } = &this;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(folder, draft, flags, Mode::from(0o666))?);
        io::copy(&mut content, &mut file).with_context(|| format!("cannot write {path:?}"))?;
        modified.map_or(Ok(()), |time| file.set_modified(time))?;
        file.sync_all()?;
        let linked = match linkat(folder, draft, folder, &lock, AtFlags::empty()) {
            // The file system has no hard links.
            Err(Errno::PERM) => renameat_with(folder, draft, folder, &lock, RenameFlags::NOREPLACE),
            linked => linked,
        };
        if linked == Err(Errno::EXIST) {
            bail!("{:?} exists; wait for git to end, or remove it, and try again", parent.join(lock));
        }
        linked?;
        this.held = Some(lock);
        Ok(this)
    }

    pub(crate) fn commit(mut self) -> Result<()> {
        if let Some(lock) = &self.held {
            renameat(&self.folder, lock, &self.folder, &self.name)?;
        }
        self.held = None;
        Ok(self.folder.sync_all()?)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // What cannot be removed now is removed by the next `take`.
        for name in self.held.as_deref().into_iter().chain([self.draft.as_ref()]) {
            let _ = unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}

/// Removes a draft, and the lock if that is the draft's second name.
fn remove_leftovers(folder: BorrowedFd, [draft, lock]: &[CString; 2]) -> io::Result<()> {
    let inode = |name| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|it| it.st_ino);
    if let Some(left) = inode(draft) {
        if inode(lock) == Some(left) {
            unlinkat(folder, lock, AtFlags::empty())?;
        }
        unlinkat(folder, draft, AtFlags::empty())?;
    }
    Ok(())
}

fn draft_of(name: &OsStr) -> String {
    format!(".egressjail-{}", store::hex(&digest(&SHA256, name.as_bytes()).as_ref()[..8]))
}

/// Adds a file that is named for its content. One that is there is never replaced.
pub(crate) fn add(path: &Path, content: impl Read) -> Result<()> {
    let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| exists(path)) else {
        return Lock::take(path, content, None)?.commit();
    };
    // Only a power cut leaves one.
    let _ = unlinkat(open_or_create(parent)?, draft_of(name), AtFlags::empty());
    Ok(())
}

/// Moves a ref or HEAD, unless it is no longer at `from`. `None` is a ref that does not exist.
pub(crate) fn move_ref(git_folder: &Path, name: &str, from: Option<&str>, to: Option<&str>) -> Result<()> {
    let path = git_folder.join(name);
    // HEAD's time says when the user last switched.
    let modified = path.symlink_metadata().and_then(|it| it.modified()).ok().filter(|_| name == "HEAD");
    let lock = Lock::take(&path, format!("{}\n", to.unwrap_or_default()).as_bytes(), modified)?;
    let now = refs::one(git_folder, name)?;
    if now.as_deref() == to {
        return Ok(());
    }
    ensure!(now.as_deref() == from, "{name:?} has just moved; try again");
    if to.is_some() {
        remove_empty_folders(&path)?;
        return lock.commit();
    }
    unpack(git_folder, name)?;
    for path in [git_folder.join("logs").join(name), path] {
        if path.parent().is_some_and(is_folder) && exists(&path) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

pub(crate) fn append_log(path: &Path, from: &str, to: &str, message: &str) -> Result<()> {
    path.parent().map(open_or_create).transpose()?;
    remove_empty_folders(path)?;
    let time = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let mut log = store::open_no_follow(path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)?;
    Ok(log.write_all(format!("{from} {to} {AUTHOR} {time} +0000\t{message}\n").as_bytes())?)
}

/// git leaves the folders of deleted refs, which may be where a new ref goes.
fn remove_empty_folders(path: &Path) -> io::Result<()> {
    entries(path)?.iter().try_for_each(|entry| remove_empty_folders(&entry.path()))?;
    if is_folder(path) { fs::remove_dir(path) } else { Ok(()) }
}

/// Takes a ref out of `packed-refs`, with the line after it that peels a tag.
fn unpack(git_folder: &Path, name: &str) -> Result<()> {
    let path = git_folder.join("packed-refs");
    let Some(before) = store::read_no_follow(&path, MAX_LIST_BYTES)? else { return Ok(()) };
    let after = packed_refs::without(&before, name);
    if after.len() == before.len() {
        return Ok(());
    }
    replace(&path, Some(&before), &after, None)
}

/// Replaces a file, unless git has changed it since it held `before`.
pub(crate) fn replace(
    path: &Path,
    before: Option<&[u8]>,
    after: &[u8],
    modified: Option<SystemTime>,
) -> Result<()> {
    let lock = Lock::take(path, after, modified)?;
    let now = store::read_no_follow(path, before.map_or(0, <[u8]>::len));
    ensure!(now.is_ok_and(|now| now.as_deref() == before), "{path:?} has just changed; try again");
    lock.commit()
}
