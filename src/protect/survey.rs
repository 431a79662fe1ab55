//! Walks the project a little at a time, and remembers its folders so that only changed ones are read again.
//! What it meets goes to `judge`.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::ops::Bound::{Included, Unbounded};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Dir, FileType, OFlags};
use rustix::io::Errno;

use super::held::Held;
use super::ledger::{Identity, Ledger, Time, changed_at};
use super::named::Named;
use super::role::{Role, Scope, is_git_folder};
use super::unlock::Unlocked;
use super::{Finding, quarantine::Quarantine};
use crate::store;

/// A deeper folder is judged whole, since the kernel takes no path above 4,096 bytes.
const MAX_DEPTH: usize = 256;
const MAX_PATH_BYTES: usize = 3072;
/// What opening a folder costs, counted in entries.
const FOLDER_COST: usize = 10;
/// Large, and unlikely to hold a protected path, so they are read last.
const BULKY: [&str; 6] = ["node_modules", "target", ".venv", "venv", "__pycache__", ".next"];

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The jail does not exist yet.
    Before,
    During,
    /// Nothing in the jail is alive.
    After,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    #[default]
    Now,
    Soon,
    Last,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    Unread,
    /// As the last run left it, with no folder in it.
    Skipped,
    Read,
}

#[derive(Clone, Copy, Default)]
pub struct Folder {
    inode: u64,
    progress: Progress,
    queued: bool,
    pub turn: Turn,
    pub role: Option<Role>,
    /// The jail cannot write in it.
    pub sealed: bool,
    /// It came to this place during the run, so the age of what is in it proves nothing.
    pub fresh: bool,
    /// It, or a folder above it, may have been renamed during the run.
    pub suspect: bool,
    /// The same, since the last complete walk.
    stirred: bool,
    /// It holds a file that can turn harmful with no change to the folder.
    doubtful: bool,
    /// For a git folder: whether it was one before the run.
    pub repository: Option<bool>,
    pub watched: bool,
}

pub struct Survey {
    pub scope: Arc<Scope>,
    pub quarantine: Quarantine,
    pub phase: Phase,
    /// A jail may have made whatever changed from then on.
    pub since: Time,
    /// What earlier runs found.
    pub past: Ledger,
    pub folders: BTreeMap<PathBuf, Folder>,
    queues: [VecDeque<PathBuf>; 3],
    /// Paths to go straight to.
    pub wanted: Vec<PathBuf>,
    pub named: Named,
    /// What the jail has never been able to write.
    pub held: BTreeMap<PathBuf, Held>,
    /// What was found and covered while the jail ran.
    pub late: BTreeSet<PathBuf>,
    /// The same, with all in it, for a run that starts before this one has been cleared up after.
    pub judged: BTreeSet<Identity>,
    /// What a jail made and may keep.
    pub made: BTreeSet<PathBuf>,
    /// The named pipes among protected paths, with their inodes.
    pub pipes: BTreeMap<PathBuf, u64>,
    /// When each accepted file last changed, as of its cover.
    pub accepted: std::collections::HashMap<PathBuf, Time>,
    /// The inodes of protected files that have other names.
    pub linked: HashSet<u64>,
    /// Folders with a file that may be half written.
    pub unsettled: Vec<PathBuf>,
    pub emptied: BTreeSet<PathBuf>,
    pub unlocked: Unlocked,
    pub findings: Vec<Finding>,
    /// A folder that the supervisor lacked the means to read, at a time when no later look would make up for it.
    pub missed: Option<(PathBuf, io::Error)>,
}

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

impl Survey {
    pub fn new(scope: Arc<Scope>, quarantine: Quarantine, past: Ledger, since: Time, phase: Phase) -> Self {
        let mut survey = Self {
            wanted: past.places().collect(),
            made: super::made::still_in(&past),
            pipes: BTreeMap::new(),
            scope: scope.clone(),
            quarantine,
            phase,
            since,
            past,
            folders: BTreeMap::new(),
            queues: Default::default(),
            named: Named::default(),
            held: BTreeMap::new(),
            late: BTreeSet::new(),
            judged: BTreeSet::new(),
            accepted: Default::default(),
            linked: HashSet::new(),
            unsettled: Vec::new(),
            emptied: BTreeSet::new(),
            unlocked: Unlocked::default(),
            findings: Vec::new(),
            missed: None,
        };
        for root in &scope.roots {
            survey.folders.insert(root.clone(), Folder::default());
            survey.queue(root, Turn::Now);
        }
        scope.git_configs.iter().for_each(|config| survey.follow_config(config, None));
        survey
    }

    pub fn is_changed(&self, about: &Metadata) -> bool {
        changed_at(about) >= self.since
    }

    pub fn is_complete(&self) -> bool {
        self.wanted.is_empty() && self.queues.iter().all(VecDeque::is_empty)
    }

    pub fn queue(&mut self, path: &Path, turn: Turn) {
        if let Some(folder) = self.folders.get_mut(path).filter(|folder| !folder.queued || turn == Turn::Now)
        {
            folder.queued = true;
            self.queues[turn as usize].push_back(path.to_owned());
        }
    }

    /// Reads all that is urgent, and about `budget` entries more.
    pub fn advance(&mut self, mut budget: usize) {
        loop {
            if let Some(path) = self.wanted.pop() {
                self.go_to(&path);
                continue;
            }
            let turns = match (budget, self.phase) {
                (0, _) => 1,
                (_, Phase::Before) => 2,
                _ => 3,
            };
            let Some(path) = self.queues[..turns].iter_mut().find_map(VecDeque::pop_front) else { break };
            if self.folders.get(&path).is_some_and(|folder| folder.queued) {
                budget = budget.saturating_sub(FOLDER_COST + self.read(&path));
            }
        }
        self.unlocked.restore();
    }

    fn go_to(&mut self, path: &Path) {
        for above in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
            let Some(folder) = self.folders.get(above) else { continue };
            if folder.progress != Progress::Read || folder.queued || folder.doubtful {
                self.read(above);
            }
        }
    }

    /// Queues the folders that may have changed. This rests on ctime, which a jail cannot set, and not on events.
    pub fn recheck(&mut self, wanted: impl Fn(&Folder) -> bool) {
        let is_stale = |(path, folder): &(&PathBuf, &Folder)| {
            wanted(folder)
                && (folder.doubtful
                    || folder.progress == Progress::Unread
                    || path.symlink_metadata().map_or(true, |about| self.is_changed(&about)))
        };
        // Parents come first, and may have to be unlocked for the sake of their children.
        for path in Vec::from_iter(self.folders.iter().filter(is_stale).map(|(path, _)| path.clone())) {
            self.queue(&path, if self.phase == Phase::After { Turn::Now } else { Turn::Soon });
        }
    }

    pub fn finish(&mut self) {
        self.phase = Phase::After;
        self.check_held(true);
        self.recheck(|_| true);
        self.advance(usize::MAX);
        self.remove_emptied();
    }

    /// Starts the search for a file's other names.
    pub fn read_all_again(&mut self) {
        for (path, turn) in
            Vec::from_iter(self.folders.iter().map(|(path, folder)| (path.clone(), folder.turn)))
        {
            self.queue(&path, turn.max(Turn::Soon));
        }
    }

    pub fn forget(&mut self, path: &Path) {
        let below = self.folders.range::<Path, _>((Included(path), Unbounded)).map(|(known, _)| known);
        for known in Vec::from_iter(below.take_while(|known| known.starts_with(path)).cloned()) {
            self.folders.remove(&known);
        }
    }

    /// Returns the number of entries.
    fn read(&mut self, path: &Path) -> usize {
        let Some(mut folder) = self.folders.get(path).copied() else { return 0 };
        // A jail can take the modes off a folder to blind the walk. While it runs, it may have its reasons.
        folder.doubtful = self.phase != Phase::During && self.unlocked.open(path, 0o500);
        folder.queued = false;
        let (about, entries) = match list(path) {
            Ok(listed) => listed,
            Err(cause) => {
                self.folders.insert(path.to_owned(), Folder { doubtful: true, ..folder });
                if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
                    self.forget(path);
                }
                let is_short =
                    matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM));
                if is_short && self.phase != Phase::During {
                    self.missed = Some((path.to_owned(), cause));
                }
                return 0;
            }
        };
        // Any folder can be made a bare repository, by adding to it.
        let was_one = path.ends_with(".git") || self.scope.is_root(path) || !self.is_changed(&about);
        folder.repository = is_git_folder(path, &entries).then(|| folder.repository.unwrap_or(was_one));
        let is_work_tree = entries.iter().any(|entry| entry.name == ".git");
        // Among dependencies, a new repository makes protected what the last walk passed over.
        folder.stirred |= is_work_tree && !self.scope.is_root(path) && changed_at(&about) >= self.past.walked;
        self.folders.insert(path.to_owned(), Folder { progress: Progress::Read, ..folder });
        if is_work_tree {
            self.follow_work_tree(path);
        }
        let mut doubtful = false;
        for entry in &entries {
            let is_linked = self.linked.contains(&entry.inode);
            if entry.kind == FileType::RegularFile
                && !is_linked
                && !self.is_notable(path, &folder, &entry.name)
            {
                continue;
            }
            let child = path.join(&entry.name);
            let role = self.role(&child, &folder, is_linked);
            if role.is_none() && !matches!(entry.kind, FileType::Directory | FileType::Unknown) {
                continue;
            }
            match (child.symlink_metadata(), role) {
                (Ok(found), _) if found.is_dir() => self.meet_folder(&child, &found, role, (&folder, &about)),
                (Ok(found), Some(role)) => doubtful |= self.judge(&child, &found, role, &folder),
                (Ok(_), None) => {}
                (Err(_), _) => doubtful = true,
            }
        }
        if let Some(folder) = self.folders.get_mut(path) {
            folder.doubtful |= doubtful;
        }
        entries.len()
    }

    fn meet_folder(
        &mut self,
        path: &Path,
        about: &Metadata,
        role: Option<Role>,
        above: (&Folder, &Metadata),
    ) {
        let (parent, parents) = above;
        if *path == self.scope.state || self.scope.is_root(path) {
            return;
        }
        let known = self.folders.get(path).filter(|known| known.inode == about.ino()).copied();
        if known.is_some_and(|known| known.role == role && known.sealed >= parent.sealed) {
            return;
        }
        // A rename sets the ctime of a folder and of its new parent, and of nothing in it.
        let touched = changed_at(about).min(changed_at(parents));
        let moved = touched >= self.since;
        let arrived = match known {
            Some(known) => known.fresh,
            None => moved && (parent.progress != Progress::Unread || role.is_some()),
        };
        let mut folder = Folder {
            inode: about.ino(),
            role,
            sealed: parent.sealed,
            fresh: parent.fresh || arrived || role.is_some() && parent.repository == Some(false),
            suspect: parent.suspect || known.map_or(moved, |known| known.suspect),
            stirred: parent.stirred || touched >= self.past.walked,
            turn: turn(path.file_name().unwrap_or_default(), role, parent),
            ..Folder::default()
        };
        self.forget(path);
        if path.as_os_str().len() > MAX_PATH_BYTES || path.iter().count() > MAX_DEPTH {
            return self.judge_too_deep(path, about, &folder);
        }
        folder.sealed |= self.judge_folder(path, about, &folder);
        // Two links mean no subfolder, on a file system that counts them, as the parent's shows.
        let is_leaf = about.nlink() == 2 && parents.nlink() > 2;
        let is_as_left = !parent.stirred && changed_at(about) < self.past.walked.min(self.since);
        let skipped = is_leaf && is_as_left && role.is_none() && self.linked.is_empty();
        folder.progress = if skipped { Progress::Skipped } else { Progress::Unread };
        self.folders.insert(path.to_owned(), folder);
        if !skipped {
            self.queue(path, folder.turn);
        }
    }
}

fn turn(name: &OsStr, role: Option<Role>, parent: &Folder) -> Turn {
    match role {
        _ if BULKY.iter().any(|bulky| name == *bulky) => Turn::Last,
        Some(_) if parent.sealed => parent.turn.max(Turn::Soon),
        Some(_) => Turn::Now,
        None if parent.repository.is_some() => Turn::Last,
        None => parent.turn.max(Turn::Soon),
    }
}

fn list(path: &Path) -> io::Result<(Metadata, Vec<Entry>)> {
    let folder = store::open_no_follow(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
    let (about, mut entries) = (folder.metadata()?, Vec::new());
    for entry in Dir::new(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            entries.push(Entry { name: name.to_owned(), kind: entry.file_type(), inode: entry.ino() });
        }
    }
    Ok((about, entries))
}
