//! Follows the folders of the covered files, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jail::InitChannel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::cover::{Cover, hold_back_readers};
use super::{Covers, CoversState, MAX_FILE_BYTES, copies_beside};
use crate::files::version;
use credentials::secrets::names;
use host::inotify::Inotify;
use host::store;

/// Between two looks at every covered file, where inotify cannot be had.
const BLIND_PAUSE: Duration = Duration::from_millis(20);
/// The same while a program has a file set aside, which is taken back if the program takes too long.
const ASIDE_PAUSE: Duration = Duration::from_millis(500);
/// How long a file that has no cover yet waits for one. A save by rename writes such a file first, and a mount on that
/// would keep this thread busy just when the rename needs it.
const NEW_FILE_PAUSE: Duration = Duration::from_millis(3);
/// The kernel reports that a written file was closed a moment before the writer has let go of it, and sends nothing
/// when it has. So such a file is looked at once it has no writer, for this long.
const MAX_CLOSING: Duration = Duration::from_secs(5);
/// Folders whose files are followed. A new file in any other is found by `protect`, a little later.
const MAX_WATCHES: usize = 1024;
/// Of the jail's open files, that are searched for a new swap file.
const MAX_DESCRIPTORS: usize = 4096;

#[derive(Default)]
pub(crate) struct Watches {
    events: Option<Arc<Inotify>>,
    folders: HashMap<i32, PathBuf>,
    pub(super) watched: BTreeSet<PathBuf>,
    /// The watch on the folder of copies.
    copies: Option<i32>,
    is_blind: bool,
    /// Whether the jail may be able to rename a covered file; see `moved.rs`.
    pub(crate) follows_moves: bool,
    /// Files that may be an editor's copies, each with when it was first heard of.
    possible_copies: BTreeMap<PathBuf, Instant>,
    /// Covered files that were closed after writing, or whose copies were, each with when.
    closing: BTreeMap<PathBuf, Instant>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Watches {
    pub(crate) fn open<'a>(&mut self, folders: impl Iterator<Item = &'a Path>) {
        self.events = Inotify::new().ok().map(Arc::new);
        folders.for_each(|folder| self.watch(folder));
    }

    fn watch(&mut self, folder: &Path) {
        if !self.watched.contains(folder) && self.add(folder, WatchFlags::CLOSE_WRITE | WatchFlags::MODIFY) {
            self.watched.insert(folder.into());
        }
    }

    /// For a covered file that has moved. Its folder may be a new one, or the old one under a new path.
    pub(crate) fn follow_to(&mut self, old: &Path, new: &Path) {
        self.watched.retain(|folder| !old.starts_with(folder) || new.starts_with(folder));
        self.watch(new.parent().unwrap_or(new));
        self.watch_above(new);
    }

    /// For a covered file, which loses its cover if any folder above it is replaced.
    pub(crate) fn watch_above(&mut self, path: &Path) {
        path.ancestors().skip(2).for_each(|folder| _ = self.add(folder, WatchFlags::empty()));
    }

    fn add(&mut self, folder: &Path, more: WatchFlags) -> bool {
        let mut flags =
            WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR | WatchFlags::MASK_ADD | more;
        flags.set(WatchFlags::MOVED_FROM, self.follows_moves);
        match self.events.as_ref().map(|events| events.add_watch(folder, flags)) {
            Some(Ok(watch)) => drop(self.folders.insert(watch, folder.into())),
            // A folder that the user cannot list is someone else's.
            Some(Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS)) => return false,
            _ => self.is_blind = true,
        }
        true
    }

    pub(crate) fn watch_copies(&mut self, folder: &Path) {
        self.copies = self.events.as_ref().and_then(|it| it.add_watch(folder, WatchFlags::CLOSE_WRITE).ok());
        self.is_blind |= self.copies.is_none();
    }
}

impl Covers {
    /// Starts the thread that keeps the covers in place. Call it before the command starts. `end_jail` is called if a
    /// file cannot be covered again.
    pub fn serve(
        self: &Arc<Self>,
        init_channel: InitChannel,
        end_jail: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let (this, mut state) = (self.clone(), self.state.lock());
        state.init_channel = Some(init_channel);
        self.update_pins(&mut state)?;
        if state.watches.is_blind && !state.covers.is_empty() {
            self.notices.always(
                "no inotify watch is left, so a file with secrets that you replace is covered again only after a \
                 moment; see /proc/sys/fs/inotify"
                    .into(),
            );
        }
        let follow = move || {
            let followed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| this.follow()));
            if let Err(cause) =
                followed.unwrap_or_else(|_| Err(anyhow!("the watch on files with secrets failed")))
            {
                this.state.lock().failure = Some(cause.context("the jail was stopped"));
                end_jail();
            }
        };
        state.watches.thread = Some(std::thread::Builder::new().name("covers".into()).spawn(follow)?);
        Ok(())
    }

    /// The jail must have ended. Takes its last edits, and fails if the jail had to be stopped.
    pub fn finish(&self, is_only_jail: impl FnOnce() -> bool) -> Result<()> {
        let thread = {
            let state = &mut *self.state.lock();
            (state.init_channel, state.pins) = Default::default();
            state.watches.thread.take()
        };
        self.wakeup.ring();
        let _ = thread.map(std::thread::JoinHandle::join);
        let state = &mut *self.state.lock();
        if let Some(events) = &state.watches.events {
            // This one goes first, since its folder is about to.
            if let Some(copies) = state.watches.copies {
                events.remove_watch(copies);
            }
            events.remove_all_watches();
        }
        self.take_back(state, true);
        for path in Vec::from_iter(state.covers.keys().cloned()) {
            let _ = self.settle(state, &path, None);
        }
        for (path, cover) in &state.covers {
            if let Err(cause) = self.hold_edit(cover, path) {
                self.notices.always(format!("cannot keep the jail's edit of {}: {cause:#}", self.name(path)));
            }
        }
        self.restore_copies(state, is_only_jail);
        self.report(state);
        state.copies = None;
        state.failure.take().map_or(Ok(()), Err)
    }

    /// For files that may be new, in folders that have no watch.
    pub(crate) fn consider(&self, files: Vec<PathBuf>) {
        let state = &mut *self.state.lock();
        for path in files.iter().filter(|path| !self.is_protected(path)) {
            let folder = path.parent().unwrap_or(path);
            if state.init_channel.is_some() && !state.watches.watched.contains(folder) {
                if state.watches.watched.len() < MAX_WATCHES {
                    state.watches.watch(folder);
                }
                let mut beside = files.iter().filter(|other| other.parent() == Some(folder));
                if let Err(cause) = beside.try_for_each(|path| self.look_at(state, path)) {
                    state.failure = Some(cause);
                    self.wakeup.ring();
                }
            }
        }
    }

    fn follow(&self) -> Result<()> {
        let mut buffer = vec![MaybeUninit::uninit(); 16 << 10];
        loop {
            let (events, programs, pause) = {
                let state = &mut *self.state.lock();
                if state.init_channel.is_none() {
                    return Ok(());
                }
                state.failure.take().map_or(Ok(()), Err)?;
                let is_blind = state.watches.is_blind && !state.covers.is_empty();
                let programs = state.programs.awaited();
                let pause = is_blind.then_some(BLIND_PAUSE).or((!programs.is_empty()).then_some(ASIDE_PAUSE));
                let is_waiting =
                    !state.watches.possible_copies.is_empty() || !state.watches.closing.is_empty();
                let pause = is_waiting.then_some(NEW_FILE_PAUSE).or(pause);
                (state.watches.events.clone(), programs, pause)
            };
            let sources = [self.wakeup.as_fd()].into_iter().chain(events.iter().map(AsFd::as_fd));
            let sources = sources.chain(programs.iter().map(AsFd::as_fd));
            let mut sources =
                Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
            let wait = pause.map(Timespec::try_from).transpose()?;
            rustix::io::retry_on_intr(|| poll(&mut sources, wait.as_ref()))?;

            let state = &mut *self.state.lock();
            let mut is_all_due = pause == Some(BLIND_PAUSE);
            if let Some(events) = events.as_ref().filter(|_| state.init_channel.is_some()) {
                let mut reader = inotify::Reader::new(events, &mut buffer);
                while let Ok(event) = reader.next() {
                    let name = OsStr::from_bytes(event.file_name().map_or(&[], |name| name.to_bytes()));
                    is_all_due |= self.take_event(state, event.wd(), event.events(), name)?;
                    if reader.is_buffer_empty() {
                        break;
                    }
                }
            }
            self.wakeup.silence();
            self.take_back(state, false);
            let due =
                state.watches.possible_copies.extract_if(.., |_, since| since.elapsed() >= NEW_FILE_PAUSE);
            for (path, _) in Vec::from_iter(due) {
                self.look_at(state, &path)?;
            }
            self.look_at_closed(state)?;
            if is_all_due && state.init_channel.is_some() {
                self.look_at_all(state)?;
            }
        }
    }

    /// Returns whether every file must be looked at.
    fn take_event(&self, state: &mut CoversState, watch: i32, kind: ReadFlags, name: &OsStr) -> Result<bool> {
        if Some(watch) == state.watches.copies {
            let is_its_copy =
                |cover: &Cover| cover.copy.as_ref().is_some_and(|copy| copy.file_name() == Some(name));
            let path =
                state.covers.iter().find(|(_, cover)| is_its_copy(cover)).map(|(path, _)| path.clone());
            state.watches.closing.extend(path.map(|path| (path, Instant::now())));
            return Ok(false);
        }
        let Some(folder) = state.watches.folders.get(&watch) else {
            return Ok(kind.contains(ReadFlags::QUEUE_OVERFLOW));
        };
        let path = folder.join(name);
        if kind.contains(ReadFlags::IGNORED) {
            if let Some(events) = &state.watches.events {
                events.remove_watch(watch);
            }
            state.watches.folders.remove(&watch).map(|folder| state.watches.watched.remove(&folder));
            return Ok(false);
        }
        if kind.contains(ReadFlags::ISDIR) {
            return Ok(state.covers.keys().any(|known| known.starts_with(&path)));
        }
        if kind.contains(ReadFlags::CLOSE_WRITE) && state.covers.contains_key(&path) {
            state.watches.closing.insert(path.clone(), Instant::now());
        }
        match state.covers.get(&path).filter(|cover| !cover.is_copy) {
            // A file that is saved in place keeps its cover, and is looked at once it has been closed.
            Some(cover)
                if kind.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE) && cover.is_on(&path) => {}
            None if !names::is_notable(name) => {
                if may_be_copy(state, &path) {
                    state.watches.possible_copies.entry(path).or_insert_with(Instant::now);
                }
            }
            _ => self.look_at(state, &path)?,
        }
        Ok(false)
    }

    fn look_at_closed(&self, state: &mut CoversState) -> Result<()> {
        let CoversState { watches, covers, .. } = state;
        let has_writer = |path: &PathBuf| {
            let copy = covers.get(path).and_then(|cover| cover.copy.as_ref());
            copy.into_iter().chain([path]).any(|file| file.is_file() && version::has_writer(file))
        };
        let closed =
            watches.closing.extract_if(.., |path, since| !has_writer(path) || since.elapsed() > MAX_CLOSING);
        Vec::from_iter(closed).iter().try_for_each(|(path, _)| self.look_at(state, path))
    }

    fn look_at_all(&self, state: &mut CoversState) -> Result<()> {
        state.watches.watched.clear();
        let root = &self.places.project.root;
        let known = Vec::from_iter(state.covers.keys().cloned().chain([root.join(".env")]));
        for path in &known {
            state.watches.watch(path.parent().unwrap_or(path));
            state.watches.watch_above(path);
            self.look_at(state, path)?;
        }
        known.iter().flat_map(|path| copies_beside(path)).try_for_each(|copy| self.look_at(state, &copy))
    }

    fn look_at(&self, state: &mut CoversState, path: &Path) -> Result<()> {
        let name = path.file_name().unwrap_or_default();
        self.follow_rename(state, path);
        let done = match state.covers.get(path).map(|cover| (cover.is_on(path), cover.is_copy)) {
            _ if state.programs.has_set_aside(path) => Ok(()),
            Some((true, _)) => self.settle(state, path, None),
            Some((false, false)) => self.settle(state, path, hold_back_readers(path)),
            _ if !names::is_notable(name) && self.is_hosts_copy(state, path) => {
                self.add(state, path, Cover::blank(), hold_back_readers(path))
            }
            _ if names::is_notable(name)
                && path.starts_with(&self.places.project.root)
                && !self.is_protected(path) =>
            {
                self.admit(state, path, hold_back_readers(path))
            }
            _ => Ok(()),
        };
        done.map_err(|cause| anyhow!("cannot cover {path:?}, which holds a secret: {cause}"))
    }

    /// Whether it is a swap file or a backup that an editor on the host has made of a covered file. A swap file is
    /// covered before it has any of the text, so its name must tell.
    fn is_hosts_copy(&self, state: &mut CoversState, path: &Path) -> bool {
        if !may_be_copy(state, path) {
            return false;
        }
        let is_named = is_named_as_copy(state, path);
        let Ok(Some(text)) = store::read_no_follow(path, MAX_FILE_BYTES) else {
            return is_named && path.is_file();
        };
        let may_be_jails = !is_named
            || text.is_empty()
            || self.finder.has_placeholder(&text)
            || state.programs.has_editor()
            || state.init_channel.as_ref().is_some_and(|init_channel| is_open_in_jail(init_channel, path));
        !may_be_jails || !self.finder.known_in(&text).is_empty()
    }
}

/// Whether a process of the jail holds the file open, as an editor does its swap file.
fn is_open_in_jail(init_channel: &InitChannel, path: &Path) -> bool {
    let Ok(Some(proc)) = init_channel.folder(Path::new("/proc")) else { return false };
    let entries =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let descriptors = entries(store::link_to(&proc)).flat_map(|process| entries(process.join("fd")));
    descriptors.take(MAX_DESCRIPTORS).any(|descriptor| descriptor.read_link().is_ok_and(|file| file == path))
}

fn may_be_copy(state: &CoversState, path: &Path) -> bool {
    is_named_as_copy(state, path)
        || path.file_name().is_some_and(names::is_temporary) && !state.covers.is_empty()
}

fn is_named_as_copy(state: &CoversState, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let mut beside =
        state.covers.iter().filter(|(known, cover)| !cover.is_copy && known.parent() == path.parent());
    beside.any(|(known, _)| names::is_copy_of(name, known.file_name().unwrap_or_default()))
}
