//! The baseline: one walk of the project before a run, and one after it. The first gives the protected paths and a
//! restore point, and the two together give the report, `diff --run` and `undo --run`.

mod attempts;
mod bytecode;
mod generated;
pub(crate) mod keep;
pub(crate) mod links;
pub mod points;
pub(crate) mod protected;
pub(crate) mod refs;
mod scope;
pub mod start;
pub mod tree;
mod walk;

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use policy::Reach;
use proxy::git::{Hash, Object, ObjectKind};

use crate::baseline::protected::ShadowChange;
use crate::files::contents::Contents;
use crate::files::stamp::{self, SECOND, Stamp, Time};
use crate::git::tracked::CleanFiles;
use host::git::git_folder;
use host::notices::say;
use host::store;
use keep::ContentSaver;
use points::{RestorePoint, RestorePoints, StartRecord};
pub(crate) use scope::GIT_NAMES;
pub use scope::Scope;
use tree::{Change, Item, Kept, Snapshot};
pub(crate) use walk::Purpose;
pub use walk::Walk;

/// A run marks its start file at least this often, so a later change came after its crash.
const MAX_HEARTBEAT: Time = 15 * SECOND;

/// What the walls tell the restore point, once they have put the project in order.
#[derive(Default)]
pub(crate) struct ProtectionSummary {
    /// By the clock that stamps files.
    pub(crate) began: Time,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) pending: Vec<ShadowChange>,
}

/// The restore point of a run that has begun and not yet ended.
pub(crate) struct Baseline {
    scope: Arc<Scope>,
    run: String,
    began: Time,
    /// What the jail cannot change.
    skipped: Vec<PathBuf>,
    /// The locked start file, if the run has a restore point.
    pub(crate) mark: Option<File>,
}

/// What a run did to the project.
#[derive(Default)]
pub struct Outcome {
    /// The run's id.
    pub run: String,
    /// What changed, and where the earlier versions are.
    pub point: RestorePoint,
    /// Whether `undo --run` has it.
    pub is_saved: bool,
    /// The files written in generated folders, if they were asked for.
    pub generated: Vec<PathBuf>,
    /// The compiled Python files that were moved to quarantine.
    pub quarantined: Vec<PathBuf>,
    /// Deleted files that git has no copy of.
    pub lost: Vec<PathBuf>,
}

/// Walks the project as it is now and passes the result to `then`. It saves no restore point.
pub fn look<T>(scope: &Scope, then: impl FnOnce(&Walk, Snapshot) -> Result<T>) -> Result<T> {
    let mut tree = points::read_tree(&points::latest_path(&scope.places)).unwrap_or_default();
    let walk = Walk::new(scope, Purpose::Start);
    walk.all(&mut tree)?;
    then(&walk, tree)
}

impl Baseline {
    /// Walks the project, lets `protect` work on it, and saves a restore point. Also returns the tree, and a line for
    /// the user if the point does not cover it all.
    pub(crate) fn begin(
        scope: &Arc<Scope>,
        run: String,
        skipped: Vec<PathBuf>,
        protect: impl FnOnce(&Walk, &mut Snapshot) -> Result<ProtectionSummary>,
    ) -> Result<(Self, Snapshot, Option<String>)> {
        let points = RestorePoints::open(&scope.places);
        look(scope, |walk, mut tree| {
            let ProtectionSummary { began, roots, .. } = protect(walk, &mut tree)?;
            // Only now has all that a crashed run did reached the project, or been taken out of it.
            if let Some(points) = points.as_ref().ok().filter(|points| !points.crashed().is_empty()) {
                end_crashed(scope, points);
                // That may have swept copies which the tree names.
                tree = look(scope, |_, tree| Ok(tree))?;
            }
            let mut this = Self { scope: scope.clone(), run, began, skipped, mark: None };
            let mut start = StartRecord { began, tree };
            let missed = points.and_then(|points| {
                let missed = this.keep(&mut start.tree, &points.contents, &roots);
                this.mark = Some(points.save_start(&this.run, &start)?);
                Ok(missed)
            });
            let warning = match missed {
                Ok(missed) if missed.is_empty() => None,
                Ok(missed) => Some(format!(
                    "`undo --run` cannot bring back what is unreadable or too large to keep: {}",
                    host::text::named(missed.iter().map(|path| scope.relative(path)))
                )),
                Err(cause) => {
                    Some(format!("this run cannot be undone, since no restore point can be saved: {cause}"))
                }
            };
            Ok((this, start.tree, warning))
        })
    }

    /// The file that holds the tree as it was at the start.
    pub(crate) fn start_file(&self) -> Option<(PathBuf, File)> {
        Some((points::start_path(&self.scope.places, &self.run), self.mark.as_ref()?.try_clone().ok()?))
    }

    /// For a run that ends before its jail has started.
    pub(crate) fn dismiss(self) {
        if let Some((path, _)) = self.start_file() {
            // If it stays, it counts as a run that crashed.
            let _ = fs::remove_file(path);
        }
    }

    fn keep(&self, tree: &mut Snapshot, contents: &Contents, roots: &[PathBuf]) -> Vec<PathBuf> {
        // A throwaway jail saves nothing.
        if self.scope.places.state != self.scope.places.lasting_state {
            return Vec::new();
        }
        let roots = std::collections::HashSet::<_>::from_iter(roots.iter().map(|root| root.as_os_str()));
        let is_protected = &|path: &Path| path.ancestors().any(|above| roots.contains(above.as_os_str()));
        ContentSaver { scope: &self.scope, contents, skipped: &self.skipped, is_protected }.all(tree)
    }

    /// The jail must have ended. If `protect` fails, the next run does all this again.
    pub(crate) fn end(
        self,
        names_generated: bool,
        protect: impl FnOnce(&Walk, &mut Snapshot) -> Result<ProtectionSummary>,
    ) -> Result<Outcome> {
        let points = RestorePoints::open(&self.scope.places).ok();
        self.end_in(points.as_ref(), names_generated, Time::MAX, protect)
    }

    /// What changed after `until` is not the run's.
    fn end_in(
        &self,
        points: Option<&RestorePoints>,
        names_generated: bool,
        until: Time,
        protect: impl FnOnce(&Walk, &mut Snapshot) -> Result<ProtectionSummary>,
    ) -> Result<Outcome> {
        let scope = &*self.scope;
        let before = points.and_then(|points| points.read_start(&self.run).ok()?).map(|start| start.tree);
        let mut tree = before.clone().unwrap_or_default();
        let walk = Walk::new(scope, Purpose::End { since: self.began, names_generated });
        walk.all(&mut tree)?;
        let ProtectionSummary { roots, pending, .. } = protect(&walk, &mut tree)?;
        let mut outcome = Outcome {
            run: self.run.clone(),
            generated: std::mem::take(&mut walk.written.lock()),
            ..Outcome::default()
        };
        let Some((points, before)) = points.zip(before) else {
            bytecode::remove(scope, &mut outcome.generated, &mut Vec::new());
            return Ok(Outcome::default());
        };
        self.keep(&mut tree, &points.contents, &roots);
        let mut changes = before.changes_to(&tree);
        let is_later = |change: &Change| match &change.after {
            Some(after) => after.stamp.changed > until && !after.stamp.kind().is_dir(),
            None => false,
        };
        let is_skipped =
            |change: &Change| self.skipped.iter().any(|skipped| change.path().starts_with(skipped));
        changes.retain(|change| {
            !is_skipped(change) && !is_later(change) && !is_no_change(change, &points.contents)
        });
        drop_placeholders(scope, &mut changes);
        outcome.quarantined = bytecode::remove(scope, &mut outcome.generated, &mut changes);
        outcome.lost = lost(&changes, &before, &points.contents);
        outcome.point = RestorePoint {
            ended: stamp::now().min(until),
            refs: refs::extract(&mut changes, [&before, &tree], &points.contents),
            changes,
            pending,
            object_folders: tree.object_folders.clone(),
        };
        match points.save_end(&self.run, &outcome.point, tree) {
            Ok(()) => outcome.is_saved = true,
            Err(cause) => {
                say(format_args!("cannot save what this run changed, so the next start does: {cause}"))
            }
        }
        Ok(outcome)
    }
}

/// Gives each run that crashed its restore point. The walls must have been put in order after it.
pub(crate) fn end_crashed(scope: &Arc<Scope>, points: &RestorePoints) {
    for run in points.crashed() {
        let file = points.start_path(&run);
        let Ok(Some(StartRecord { began, .. })) = points.read_start(&run) else {
            say(format_args!("run {run} cannot be undone, since its restore point is damaged"));
            let _ = fs::remove_file(file);
            continue;
        };
        let seen = file.metadata().map_or(Time::MAX, |metadata| Stamp::of(&metadata).modified);
        let crashed =
            Baseline { scope: scope.clone(), run, began, skipped: scope.closed.clone(), mark: None };
        // If this fails, so does the walk that follows it.
        let _ = crashed.end_in(Some(points), false, seen.saturating_add(MAX_HEARTBEAT), |_, _| {
            Ok(ProtectionSummary::default())
        });
    }
}

/// A file that was written again with the bytes that git has, or an index in which only the times were renewed.
fn is_no_change(change: &Change, contents: &Contents) -> bool {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return false };
    let bytes = |name: &[u8; 32]| fs::read(contents.path(&store::hex(name))).ok();
    before.stamp.mode == after.stamp.mode
        && match (&before.kept, &after.kept) {
            (Kept::Blob(id), Kept::Copy(name)) | (Kept::Copy(name), Kept::Blob(id)) => {
                let hash = if id.len() == 32 { Hash::Sha256 } else { Hash::Sha1 };
                let id_of = |bytes| Object::new(hash, ObjectKind::Blob, bytes).id.to_string();
                before.stamp.size == after.stamp.size && bytes(name).map(id_of) == Some(store::hex(id))
            }
            (Kept::Copy(old), Kept::Copy(new)) if change.path().ends_with("index") => {
                bytes(old).zip(bytes(new)).is_some_and(|(old, new)| crate::git::tracked::is_same(&old, &new))
            }
            _ => false,
        }
}

/// Drops the coming and going of the empty files and folders on which jails mount their copies of protected paths.
fn drop_placeholders(scope: &Scope, changes: &mut Vec<Change>) {
    let mut next: Option<PathBuf> = None;
    changes.reverse();
    changes.retain(|change| {
        let path = change.path();
        let is_empty = |item: &Item| match item.stamp.kind().is_dir() {
            true => !next.as_ref().is_some_and(|next| next.starts_with(path)),
            false => item.stamp.size == 0,
        };
        let is_placeholder = (change.before.is_none() || change.after.is_none())
            && change.items().all(is_empty)
            && (scope.policy.protected().reach(scope.relative(path)) != Reach::Apart
                || path.ends_with(".git/hooks")
                || path.ends_with(crate::files::version::WORK_TREES));
        if !is_placeholder {
            next = Some(path.to_owned());
        }
        !is_placeholder
    });
    changes.reverse();
}

fn lost(changes: &[Change], before: &Snapshot, contents: &Contents) -> Vec<PathBuf> {
    let mut indexes = std::collections::HashMap::new();
    let mut is_in_git = |path: &Path, item: &Item| {
        let is_top = |above: &&Path| before.folder(above).is_some_and(|folder| folder.has(".git"));
        let top = path.ancestors().skip(1).find(is_top)?;
        let index = indexes.entry(top.to_owned()).or_insert_with(|| {
            let index = git_folder::of(top).filter(|git| git.own.join("HEAD").exists())?.own.join("index");
            let Kept::Copy(name) = &before.file(&index)?.item.kept else { return None };
            CleanFiles::read(&contents.path(&store::hex(name)).canonicalize().ok()?)
        });
        index.as_ref()?.blob_of(path.strip_prefix(top).ok()?.as_os_str().as_bytes(), &item.stamp).map(drop)
    };
    let identity = |item: &Item| (item.stamp.inode, item.stamp.size, item.stamp.modified);
    let present =
        std::collections::HashSet::<_>::from_iter(changes.iter().flat_map(|it| &it.after).map(identity));
    let has_moved =
        |change: &Change| change.before.as_ref().is_some_and(|it| present.contains(&identity(it)));
    let deleted = changes.iter().filter(|change| change.after.is_none() && !has_moved(change));
    let lost = deleted.filter_map(|change| match (change.path(), change.before.as_ref()?) {
        (path, _) if path.ends_with(".git/HEAD") => path.parent(),
        (path, _) if path.iter().any(|name| name == ".git") => None,
        (path, item @ Item { kept: Kept::Copy(_), .. }) if is_in_git(path, item).is_none() => Some(path),
        _ => None,
    });
    lost.map(Into::into).collect()
}
