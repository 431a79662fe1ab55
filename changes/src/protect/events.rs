//! inotify's word on what to look at again. It makes a round prompt; the round at the end needs none.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, ReadFlags, WatchFlags};

use super::roots::ProtectedPaths;
use crate::baseline::Scope;
use host::inotify::Inotify;

/// For folders with nothing protected in them yet. The user's editor and other jails draw on the same allowance.
const MAX_SPARE_WATCHES: usize = 4096;
/// Spare watches take at most one part in this many of inotify's allowance. The next full look finds the rest.
const ALLOWANCE_SHARE: usize = 32;
const ALLOWANCES: [&str; 2] = ["/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches"];
/// In one go, so that a flood cannot keep a round from its work.
const MAX_EVENTS: usize = 50_000;

/// What has happened to the name of a root since it was covered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Replacement {
    #[default]
    None,
    /// As an editor does before it writes the file anew.
    MovedAway,
    Deleted,
    Writing,
    Saved,
    /// More than one save takes.
    Doubtful,
}

impl Replacement {
    fn after(self, event: ReadFlags) -> Self {
        let is = |flag| event.contains(flag);
        match self {
            _ if is(ReadFlags::ATTRIB) => self,
            Self::None if is(ReadFlags::CLOSE_WRITE) => self,
            Self::None | Self::MovedAway if is(ReadFlags::MOVED_TO) => Self::Saved,
            Self::None if is(ReadFlags::MOVED_FROM) => Self::MovedAway,
            Self::None if is(ReadFlags::DELETE) => Self::Deleted,
            Self::MovedAway if is(ReadFlags::CREATE) => Self::Writing,
            Self::Writing if is(ReadFlags::CLOSE_WRITE) => Self::Saved,
            _ => Self::Doubtful,
        }
    }
}

/// What a round is to look at.
#[derive(Default)]
pub(crate) struct WorkDue {
    pub(crate) is_all: bool,
    pub(crate) folders: BTreeSet<PathBuf>,
    pub(crate) roots: BTreeSet<PathBuf>,
    /// A cover has fallen off, or another jail has changed the record.
    pub(crate) is_urgent: bool,
}

impl WorkDue {
    pub(crate) fn all() -> Self {
        Self { is_all: true, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.is_all && !self.is_urgent && self.folders.is_empty() && self.roots.is_empty()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Watched {
    /// A folder of the project.
    Folder,
    /// A folder in this root or in its copy.
    Root(PathBuf),
    Record,
}

#[derive(Default)]
pub(crate) struct Events {
    inotify: Option<Inotify>,
    watches: HashMap<i32, (PathBuf, Watched)>,
    numbers: HashMap<PathBuf, i32>,
    spare_limit: Option<usize>,
    replacements: HashMap<PathBuf, Replacement>,
    /// Events were dropped, so no replacement can be taken for a single save.
    has_overflowed: bool,
    /// A folder with something protected in it has no watch.
    pub(crate) is_blind: bool,
    pub(crate) due: WorkDue,
}

impl Events {
    pub(crate) fn open() -> Self {
        Self { inotify: Inotify::new().ok(), ..Self::default() }
    }

    /// For the end of a run, when no event is wanted any more.
    pub(crate) fn stop(&self) {
        if let Some(inotify) = &self.inotify {
            inotify.remove_all_watches();
        }
    }

    pub(crate) fn descriptor(&self) -> Option<OwnedFd> {
        self.inotify.as_ref()?.as_fd().try_clone_to_owned().ok()
    }

    /// Returns whether the watch is new, so that the folder may have changed unseen.
    pub(crate) fn watch(&mut self, folder: &Path, what: Watched) -> bool {
        if self
            .numbers
            .get(folder)
            .and_then(|number| self.watches.get(number))
            .is_some_and(|known| known.1 == what)
        {
            return false;
        }
        let changes = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::CLOSE_WRITE;
        let modes = if matches!(what, Watched::Root(_)) { WatchFlags::ATTRIB } else { WatchFlags::empty() };
        let flags = changes | modes | WatchFlags::MOVE_SELF | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        match self.inotify.as_ref().map(|inotify| inotify.add_watch(folder, flags)) {
            Some(Ok(number)) => {
                if let Some((moved, _)) = self.watches.insert(number, (folder.to_owned(), what)) {
                    self.numbers.remove(&moved);
                }
                self.numbers.insert(folder.to_owned(), number);
                return true;
            }
            None | Some(Err(rustix::io::Errno::NOSPC)) => self.is_blind = true,
            Some(Err(_)) => {}
        }
        false
    }

    pub(crate) fn has_watches(&self) -> bool {
        self.watches.values().any(|(_, what)| matches!(what, Watched::Root(_)))
    }

    pub(crate) fn has_spare_watches(&mut self) -> bool {
        let limit = self.spare_limit.get_or_insert_with(|| {
            let allowances = ALLOWANCES
                .iter()
                .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse::<usize>().ok());
            allowances.map(|allowance| allowance / ALLOWANCE_SHARE).fold(MAX_SPARE_WATCHES, usize::min)
        });
        self.watches.len() < *limit && !self.is_blind
    }

    pub(crate) fn replacement(&self, root: &Path) -> Replacement {
        let seen = self.replacements.get(root).copied().unwrap_or_default();
        if self.has_overflowed && seen != Replacement::None { Replacement::Doubtful } else { seen }
    }

    pub(crate) fn forget_replacement(&mut self, root: &Path) {
        self.replacements.remove(root);
        self.has_overflowed &= !self.replacements.is_empty();
    }

    pub(crate) fn drain(&mut self, scope: &Scope, found: &ProtectedPaths) {
        let Some(source) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(source, &mut buffer);
        for count in 0.. {
            let Ok(event) = reader.next() else { return };
            let (what, name) =
                (event.events(), event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())));
            match (self.watches.get(&event.wd()), name) {
                (Some((folder, _)), _) if what.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) => {
                    self.numbers.remove(folder);
                    self.watches.remove(&event.wd());
                    source.remove_watch(event.wd());
                }
                (Some((_, Watched::Root(root))), _) => drop(self.due.roots.insert(root.clone())),
                (Some((_, Watched::Record)), Some(name)) => {
                    self.due.is_urgent |= name == super::shadows::RECORD
                }
                (Some((folder, Watched::Folder)), Some(name)) => {
                    let path = folder.join(name);
                    let is_root = found.roots.contains_key(&path);
                    if is_root
                        || what.contains(ReadFlags::ISDIR)
                        || scope.may_protect(name)
                        || credentials::secrets::names::is_notable(name)
                        || found.is_named(&path)
                    {
                        self.due.folders.insert(folder.clone());
                    }
                    if is_root {
                        let replacement = self.replacements.entry(path.clone()).or_default();
                        *replacement = replacement.after(what);
                        self.due.is_urgent |= *replacement == Replacement::Saved;
                        self.due.roots.insert(path);
                    }
                }
                _ => {}
            }
            if what.contains(ReadFlags::QUEUE_OVERFLOW) || count > MAX_EVENTS && reader.is_buffer_empty() {
                (self.has_overflowed, self.due.is_all) = (true, true);
                return;
            }
        }
    }
}
