//! The restore points of one project, in `points/ID` in the state folder.
//!
//! | Name | Holds |
//! |---|---|
//! | `contents/` | each version of a file, under its digest |
//! | `latest` | the tree as the last run left it, so that the next walk reads only what has changed |
//! | `RUN.start` | the tree at the start of a run that is going on, which locks it, or that crashed |
//! | `RUN.point` | what an ended run changed |
//! | `undoing` | an undo that has not ended; see `attempts.rs` |

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::keep::room;
use super::refs::RefMove;
use super::tree::{Change, Kept, Snapshot};
use crate::baseline::protected::ShadowChange;
use crate::files::contents::Contents;
use crate::files::stamp::Time;
use host::places::Places;
use host::remove::remove_tree;
use host::store;

const VERSION: u32 = 1;
/// The folder, in the state folder, with the restore points of every project.
pub const FOLDER: &str = "points";
const LATEST: &str = "latest";
/// The oldest points beyond this count, or beyond `MAX_AGE`, are removed when a run ends.
const MAX_POINTS: usize = 50;
const MAX_AGE: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// Of the copies that a project's points need. The newest point stays whatever its size.
const MAX_POINT_BYTES: u64 = 1 << 30;
/// Copies that nothing needs are looked for when this much has been added.
const SWEEP_AFTER_BYTES: u64 = 32 << 20;

/// The project as it was when a run began.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StartRecord {
    pub(crate) began: Time,
    pub(crate) tree: Snapshot,
}

/// What one run changed, with all that is needed to reverse it.
#[derive(Default, Serialize, Deserialize)]
pub struct RestorePoint {
    pub(crate) ended: Time,
    /// The changed paths, sorted, without the files of git's refs.
    pub changes: Vec<Change>,
    /// The refs that moved.
    pub refs: Vec<RefMove>,
    /// Of the jail's own versions of protected files.
    pub pending: Vec<ShadowChange>,
    /// As in [`Snapshot`].
    pub(crate) object_folders: Vec<OsString>,
}

impl RestorePoint {
    /// Whether the run changed nothing.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.refs.is_empty() && self.pending.is_empty()
    }
}

/// One project's restore points. It holds the folder's lock, so that no sweep takes a copy which is about to be needed.
pub(crate) struct RestorePoints {
    pub(super) folder: PathBuf,
    pub(crate) contents: Contents,
    _lock: File,
}

pub(crate) fn folder(places: &Places) -> PathBuf {
    places.state.join(FOLDER).join(places.project.id())
}

/// One that is lost costs a longer walk, and nothing else.
pub(crate) fn read_tree(file: &Path) -> Option<Snapshot> {
    store::read_packed::<StartRecord>(file, VERSION).ok().flatten().map(|start| start.tree)
}

pub(crate) fn latest_path(places: &Places) -> PathBuf {
    folder(places).join(LATEST)
}

/// The file with the tree as it was when `run` began.
pub(crate) fn start_path(places: &Places, run: &str) -> PathBuf {
    start_in(&folder(places), run)
}

fn start_in(folder: &Path, run: &str) -> PathBuf {
    folder.join(format!("{run}.start"))
}

/// The saved files of every restore point.
pub(crate) fn contents(places: &Places) -> io::Result<Contents> {
    Contents::open(folder(places).join("contents"))
}

impl RestorePoints {
    pub(crate) fn open(places: &Places) -> io::Result<Self> {
        let folder = folder(places);
        let (contents, lock) = (contents(places)?, File::open(&folder)?);
        lock.lock()?;
        Ok(Self { folder, contents, _lock: lock })
    }

    pub(crate) fn start_path(&self, run: &str) -> PathBuf {
        start_in(&self.folder, run)
    }

    pub(super) fn point_path(&self, run: &str) -> PathBuf {
        self.folder.join(format!("{run}.point"))
    }

    /// The runs that have a file with this ending, oldest first.
    fn runs(&self, ending: &str) -> Vec<String> {
        let names = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut runs =
            Vec::from_iter(names.filter_map(|name| Some(name.to_str()?.strip_suffix(ending)?.into())));
        runs.sort();
        runs
    }

    /// The run counts as going on for as long as the result is open.
    pub(crate) fn save_start(&self, run: &str, start: &StartRecord) -> io::Result<File> {
        let file = store::save_packed(&self.start_path(run), VERSION, start)?;
        file.lock().map(|()| file)
    }

    pub(crate) fn read_start(&self, run: &str) -> Result<Option<StartRecord>> {
        store::read_packed(&self.start_path(run), VERSION)
    }

    pub(crate) fn crashed(&self) -> Vec<String> {
        let is_free =
            |run: &String| File::open(self.start_path(run)).is_ok_and(|file| file.try_lock().is_ok());
        self.runs(".start").into_iter().filter(is_free).collect()
    }

    pub(crate) fn save_end(&self, run: &str, point: &RestorePoint, mut tree: Snapshot) -> io::Result<()> {
        self.save(run, point)?;
        fs::remove_file(self.start_path(run))?;
        if self.prune(run, point) || tree.unswept > SWEEP_AFTER_BYTES {
            tree.unswept = 0;
            self.sweep(&tree);
        }
        store::save_packed(&self.folder.join(LATEST), VERSION, &StartRecord { began: 0, tree }).map(drop)
    }

    pub(super) fn save(&self, run: &str, point: &RestorePoint) -> io::Result<()> {
        store::save_packed(&self.point_path(run), VERSION, point).map(drop)
    }

    /// Those that have ended and the others, oldest first.
    pub(super) fn all_runs(&self) -> Vec<String> {
        let mut all = [self.runs(".point"), self.runs(".start")].concat();
        all.sort();
        all
    }

    pub(super) fn read(&self, run: &str) -> Result<RestorePoint> {
        store::read_packed(&self.point_path(run), VERSION)?.context("its restore point is gone")
    }

    /// `wanted` is `last`, or the start or the end of an id.
    pub(crate) fn find(&self, wanted: &str) -> Result<(String, RestorePoint)> {
        let (ended, mut all) = (self.runs(".point"), self.all_runs());
        let is_meant = |run: &String| run.starts_with(wanted) || run.ends_with(wanted);
        all.retain(|run| wanted == "last" || is_meant(run));
        match &all[..] {
            [] if ended.is_empty() => {
                bail!("this project has no restore point; a run without --review makes one")
            }
            [] => {
                bail!("run {wanted:?} has no restore point in this project. These have: {}", ended.join(", "))
            }
            [_, _, ..] if wanted != "last" => bail!("{wanted:?} fits several runs: {}", all.join(", ")),
            [.., run] if !ended.contains(run) => bail!("run {run} is still going on; end it first"),
            [.., run] => Ok((run.clone(), self.read(run)?)),
        }
    }

    pub(crate) fn last_with_changes(&self) -> Option<String> {
        self.runs(".point").into_iter().rfind(|run| self.read(run).is_ok_and(|point| !point.is_empty()))
    }

    /// Returns whether copies may have been set free. After a run that changed nothing, only the one before it is
    /// looked at, since a point without changes is kept only for the sake of `last`.
    fn prune(&self, newest: &str, point: &RestorePoint) -> bool {
        let size = |point: &RestorePoint| point.changes.iter().flat_map(Change::items).map(room).sum::<u64>();
        let (mut bytes, mut count, mut has_freed) = (size(point), 1, false);
        let others = self.runs(".point").into_iter().rev().filter(|run| run != newest);
        for run in others.take(if point.is_empty() { 1 } else { usize::MAX }) {
            // A damaged one stays for its time, so that asking for it says what is wrong.
            let older = self.read(&run).ok();
            let is_empty = older.as_ref().is_some_and(RestorePoint::is_empty);
            (bytes, count) = (bytes + older.as_ref().map_or(0, size), count + usize::from(!is_empty));
            if is_empty || count > MAX_POINTS || bytes > MAX_POINT_BYTES || is_old(&self.point_path(&run)) {
                has_freed |= fs::remove_file(self.point_path(&run)).is_ok() && !is_empty;
            }
        }
        if !point.is_empty() {
            self.remove_unused_projects();
        }
        has_freed
    }

    fn remove_unused_projects(&self) {
        for other in self.folder.with_file_name("").read_dir().into_iter().flatten().flatten() {
            let folder = other.path();
            let is_free = |path: PathBuf| File::open(path).is_ok_and(|file| file.try_lock().is_ok());
            let files = || folder.read_dir().into_iter().flatten().flatten();
            if is_old(&folder) && files().all(|file| is_free(file.path())) {
                let _ = remove_tree(&folder);
            }
        }
    }

    /// A failure costs only room, until the next time.
    fn sweep(&self, latest: &Snapshot) {
        let mut needed = HashSet::new();
        let mut need = |kept: &Kept| {
            if let Kept::Copy(name) = kept {
                needed.insert(store::hex(name));
            }
        };
        let starts =
            Vec::from_iter(self.runs(".start").iter().filter_map(|run| read_tree(&self.start_path(run))));
        for tree in starts.iter().chain([latest]) {
            tree.visit(|_, folder| {
                folder.files.iter().for_each(|file| need(&file.item.kept));
                true
            });
        }
        for point in self.runs(".point").iter().filter_map(|run| self.read(run).ok()) {
            point.changes.iter().flat_map(Change::items).for_each(|item| need(&item.kept));
        }
        let _ = self.contents.retain(&needed.iter().map(String::as_str).collect());
    }
}

fn is_old(path: &Path) -> bool {
    let age =
        path.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age > MAX_AGE)
}
