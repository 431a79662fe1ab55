//! Brings a [`Snapshot`] up to date, on several threads. A folder whose stamp has not changed is not listed again.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, chmod, openat, readlinkat, statat};
use rustix::io::Errno;

use super::Scope;
use super::generated::{BYTECODE, Classifier};
use super::tree::{Entry, Folder, Item, Kept, Snapshot};
use crate::files::stamp::{Stamp, Time, now};
use host::shortage::is_of_descriptors;
use host::store;

/// A deeper folder is not entered, since the kernel takes no path above 4,096 bytes.
const MAX_DEPTH: usize = 256;
const MAX_PATH_BYTES: usize = 3072;
/// A walk uses a thread for each core, up to this many.
const MAX_THREADS: usize = 8;
/// Until this many folders have been seen, a thread would cost more than it saves.
const FOLDERS_BEFORE_THREADS: usize = 200;
/// Below this depth a subtree is seldom worth a thread.
const MAX_FORK_DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Looks at every file outside generated folders, and decides anew which those are.
    Start,
    /// Looks only at folders, and leaves their modes alone, since a jail is running.
    Watch,
    /// As `Start`, and finds the bytecode written since `since`; with `names_generated`, all such generated files.
    End { since: Time, names_generated: bool },
}

/// Brings a [`Snapshot`] up to date. Dropping it closes the folders that it had to open up.
pub struct Walk<'a> {
    scope: &'a Scope,
    purpose: Purpose,
    classifier: Mutex<Classifier<'a>>,
    began: Time,
    seen: AtomicUsize,
    idle_threads: AtomicIsize,
    /// Each with the mode that it had. A jail can take the modes off a folder to blind the walk.
    opened: Mutex<Vec<(PathBuf, u32)>>,
    shortage: Mutex<Option<(PathBuf, Errno)>>,
    /// The files in generated folders that [`Purpose::End`] asks for.
    pub(crate) written: Mutex<Vec<PathBuf>>,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(scope: &'a Scope, purpose: Purpose) -> Self {
        Self {
            scope,
            purpose,
            classifier: Classifier::new(scope).into(),
            began: now(),
            seen: 0.into(),
            idle_threads: 0.into(),
            opened: Mutex::default(),
            shortage: Mutex::default(),
            written: Mutex::default(),
        }
    }

    pub(crate) fn all(&self, tree: &mut Snapshot) -> Result<()> {
        let list = self.scope.policy.protected().to_string();
        if tree.list != list {
            tree.roots.iter_mut().for_each(forget_listings);
            tree.list = list;
        }
        let mut known = std::mem::take(&mut tree.roots);
        for root in &self.scope.roots {
            let old = known.extract_if(.., |folder| folder.name == root.as_os_str()).next();
            tree.roots.push(old.unwrap_or_else(|| Folder { name: root.into(), ..Folder::default() }));
        }
        self.scope.roots.iter().try_for_each(|root| self.refresh(tree, root, true))
    }

    /// Looks again at the nearest known folder at or above `path`. Unless `is_deep`, of its subfolders only new ones
    /// are entered.
    pub(crate) fn refresh(&self, tree: &mut Snapshot, path: &Path, is_deep: bool) -> Result<()> {
        for path in path.ancestors() {
            let Some(folder) = tree.folder_mut(path) else { continue };
            let handle = match store::open_handle(path) {
                Ok(handle) => handle,
                Err(cause) if is_of_descriptors(&cause) => return searched(path, cause),
                Err(_) => continue,
            };
            let stamp = Stamp::of(&handle.metadata()?);
            if stamp.kind().is_dir() {
                let place = Place { parent: handle.as_fd(), name: ".".as_ref(), path, depth: 0 };
                self.enter(place, stamp, folder, is_deep);
                break;
            }
        }
        self.shortage.lock().take().map_or(Ok(()), |(path, cause)| searched(&path, cause.into()))
    }

    fn enter(&self, place: Place, stamp: Stamp, folder: &mut Folder, is_deep: bool) {
        if self.seen.fetch_add(1, Relaxed) == FOLDERS_BEFORE_THREADS {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            self.idle_threads.store(cores.min(MAX_THREADS) as isize - 1, Relaxed);
        }
        let Place { path, .. } = place;
        folder.is_too_deep = path.as_os_str().len() > MAX_PATH_BYTES
            || path.as_os_str().len() > 2 * MAX_DEPTH && path.iter().count() > MAX_DEPTH;
        let since = self.wants_written(place.path);
        let must_list = !folder.is_listed || folder.stamp != stamp || folder.is_generated && since.is_some();
        let is_replaced = folder.stamp.inode != stamp.inode;
        let checks_files = self.purpose != Purpose::Watch && !folder.files.is_empty();
        folder.stamp = stamp;
        if folder.is_too_deep || !must_list && !checks_files && folder.folders.is_empty() {
            return;
        }
        let visited = self.open(place, stamp).and_then(|handle| {
            if must_list {
                self.list(&handle, path, folder)?;
                folder.is_listed = !stamp.is_as_late_as(self.began);
            }
            if must_list || checks_files {
                // Files keep their stamps when their folder is moved here.
                let since = since.map(|since| if is_replaced { Time::MIN } else { since });
                self.check_files(&handle, path, folder, since);
            }
            self.enter_all(&handle, place, folder, is_deep);
            Ok(())
        });
        if let Err(cause) = visited {
            folder.is_listed = false;
            // A folder that was missed for such a cause may hold anything.
            if is_of_descriptors(&cause.into()) {
                *self.shortage.lock() = Some((path.to_owned(), cause));
            }
        }
    }

    fn wants_written(&self, path: &Path) -> Option<Time> {
        let Purpose::End { since, names_generated } = self.purpose else { return None };
        (names_generated || path.as_os_str().as_bytes().ends_with(BYTECODE.as_bytes())).then_some(since)
    }

    fn open(&self, place: Place, stamp: Stamp) -> Result<OwnedFd, Errno> {
        if stamp.mode & 0o500 != 0o500
            && self.purpose != Purpose::Watch
            && set_mode(place.path, stamp.mode | 0o700)
        {
            self.opened.lock().push((place.path.to_owned(), stamp.mode));
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(place.parent, place.name, flags, Mode::empty())
    }

    /// Keeps what is known under each name that is still there.
    fn list(&self, handle: &OwnedFd, path: &Path, folder: &mut Folder) -> Result<(), Errno> {
        let mut names = names(handle)?;
        names.sort_unstable();
        let mut files = std::mem::take(&mut folder.files).into_iter().peekable();
        let mut folders = std::mem::take(&mut folder.folders).into_iter().peekable();
        for (name, is_folder) in names {
            while files.next_if(|file| file.name < name).is_some() {}
            while folders.next_if(|folder| folder.name < name).is_some() {}
            if !is_folder {
                let known = files.next_if(|file| file.name == name);
                folder.files.push(known.unwrap_or_else(|| Entry { name, ..Entry::default() }));
            } else if let Some(known) = folders.next_if(|folder| folder.name == name) {
                folder.folders.push(known);
            } else if path.join(&name) != self.scope.state {
                let is_generated = folder.is_generated
                    || Classifier::may_be_generated(&name)
                        && self.classifier.lock().is_generated(&path.join(&name));
                folder.folders.push(Folder { name, is_generated, ..Folder::default() });
            }
        }
        Ok(())
    }

    fn check_files(&self, handle: &OwnedFd, path: &Path, folder: &mut Folder, written_since: Option<Time>) {
        let is_generated = folder.is_generated;
        folder.files.retain_mut(|file| {
            let Ok(stat) = statat(handle, &file.name, AtFlags::SYMLINK_NOFOLLOW) else { return false };
            let stamp = Stamp::of_stat(&stat);
            if file.item.stamp != stamp || file.is_fresh {
                let target = stamp.kind().is_symlink().then(|| readlinkat(handle, &file.name, []).ok());
                let kept =
                    target.flatten().map(|target| Kept::Target(OsString::from_vec(target.into_bytes())));
                file.item = Item { stamp, kept: kept.unwrap_or_default() };
                file.is_fresh = stamp.is_as_late_as(self.began);
            }
            if is_generated && written_since.is_some_and(|since| stamp.changed >= since) {
                self.written.lock().push(path.join(&file.name));
            }
            !is_generated && self.purpose != Purpose::Watch || self.scope.is_notable(file)
        });
    }

    fn enter_all(&self, handle: &OwnedFd, above: Place, folder: &mut Folder, is_deep: bool) {
        let may_reclassify = self.purpose == Purpose::Start && !folder.is_generated;
        let enter = |child: &mut Folder| {
            let Ok(stat) = statat(handle, &child.name, AtFlags::SYMLINK_NOFOLLOW) else { return };
            let (stamp, name) = (Stamp::of_stat(&stat), child.name.clone());
            if !stamp.kind().is_dir() || !is_deep && child.stamp.inode == stamp.inode {
                return;
            }
            let path = &above.path.join(&name);
            if may_reclassify
                && Classifier::may_be_generated(&name)
                && self.classifier.lock().has_changed(path, child.is_generated)
            {
                *child =
                    Folder { name: name.clone(), is_generated: !child.is_generated, ..Folder::default() };
            }
            self.enter(
                Place { parent: handle.as_fd(), name: &name, path, depth: above.depth + 1 },
                stamp,
                child,
                true,
            );
        };
        if above.depth > MAX_FORK_DEPTH || folder.folders.len() < 2 {
            return folder.folders.iter_mut().for_each(enter);
        }
        let waiting = Mutex::new(folder.folders.iter_mut());
        let next = || waiting.lock().next();
        thread::scope(|threads| {
            let mut has_helpers = false;
            while let Some(child) = next() {
                let take = |idle| (idle > 0).then_some(idle - 1);
                if waiting.lock().len() > 0 && self.idle_threads.fetch_update(Relaxed, Relaxed, take).is_ok()
                {
                    let help = || {
                        std::iter::from_fn(next).for_each(enter);
                        self.idle_threads.fetch_add(1, Relaxed);
                    };
                    has_helpers |= thread::Builder::new().spawn_scoped(threads, help).is_ok();
                }
                enter(child);
            }
            // While this thread waits for them, its share goes to another.
            self.idle_threads.fetch_add(has_helpers.into(), Relaxed);
            has_helpers
        })
        .then(|| self.idle_threads.fetch_sub(1, Relaxed));
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        for (path, mode) in self.opened.get_mut().iter().rev() {
            set_mode(path, *mode);
        }
    }
}

#[derive(Clone, Copy)]
struct Place<'a> {
    parent: BorrowedFd<'a>,
    name: &'a OsStr,
    path: &'a Path,
    depth: usize,
}

/// Each with whether it is a folder. If it were inlined, its buffer would be on the stack once for each level of the
/// walk, and a deep tree would overflow that.
#[inline(never)]
fn names(folder: &OwnedFd) -> Result<Vec<(OsString, bool)>, Errno> {
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let (mut listing, mut names) = (RawDir::new(folder, &mut buffer), Vec::new());
    while let Some(entry) = listing.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let is_folder = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::Unknown => statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()),
            kind => kind.is_dir(),
        };
        names.push((name.to_owned(), is_folder));
    }
    Ok(names)
}

fn forget_listings(folder: &mut Folder) {
    folder.is_listed = false;
    folder.folders.iter_mut().for_each(forget_listings);
}

fn set_mode(path: &Path, mode: u32) -> bool {
    let handle = store::open_handle(path).ok().filter(|handle| handle.metadata().is_ok_and(|it| it.is_dir()));
    handle.is_some_and(|handle| chmod(store::link_to(&handle), Mode::from(mode & 0o7777)).is_ok())
}

fn searched(path: &Path, cause: io::Error) -> Result<()> {
    Err(cause).with_context(|| format!("cannot search {path:?} for protected paths"))
}
