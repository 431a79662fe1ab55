//! Runs the rounds: takes the lock, and has each root that is due brought into order.
//!
//! With `nesting` or containers a mount proves nothing, so every change to a real protected file is judged, the user's too.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use jail::InitChannel;

use super::claims::GitClaims;
use super::events::{Events, Watched, WorkDue};
use super::history::History;
use super::pending;
use super::pending::Pending;
use super::reporter::Reporter;
use super::roots::ProtectedPaths;
use super::shadows::{RunMark, ShadowRecord, Shadows};
use super::sync::{RoundCache, SyncRound};
use crate::baseline::protected::Role;
use crate::baseline::tree::Snapshot;
use crate::baseline::{ProtectionSummary, Scope, Walk, points};
use crate::files::stamp::{Stamp, Time};
use crate::files::version;
use crate::files::version::WORK_TREES;
use config::layers::trust;
use host::places::PROJECT_POLICY;

/// How often one round looks again for what protected files lead to.
const MAX_FOLLOWS: usize = 8;

/// What the plan must do about a path.
pub enum ProtectedMount {
    /// The jail's own copy is mounted over it.
    Shadow {
        /// Where that copy is, in the state folder.
        copy: PathBuf,
        /// Whether the jail may change the copy.
        is_writable: bool,
        /// The folders above it must keep their names.
        is_pinned: bool,
    },
    /// It lies in a shadow, and stays the host's.
    Real,
    /// The jail sees the host's version and cannot change it.
    ReadOnly,
    /// A named pipe, which a read-only mount would leave writable.
    Mask,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// A subcommand, which has no jail.
    Visit,
    Start,
    Running,
    End,
}

/// Keeps the protected paths and their shadows in step, one round at a time.
pub(crate) struct ShadowKeeper {
    pub(super) scope: Arc<Scope>,
    pub(super) shadows: Shadows,
    pub(super) found: ProtectedPaths,
    /// As of the last round.
    pub(super) record: ShadowRecord,
    pub(super) memory: RoundCache,
    pub(super) events: Events,
    pub(super) reporter: Reporter,
    pub(super) stage: Stage,
    pub(super) init_channel: Option<InitChannel>,
    /// What the view hides or makes read-only.
    pub(super) fixed: Vec<PathBuf>,
    /// The file with the tree as it was before the runs that are going on.
    pub(super) earlier: PathBuf,
    pub(super) claims: GitClaims,
    pub(super) own: Option<String>,
    pub(super) pending_at_start: BTreeMap<PathBuf, Pending>,
    pub(super) mark: Option<File>,
    began: Time,
}

impl ShadowKeeper {
    pub(super) fn visiting(scope: &Arc<Scope>) -> Self {
        Self {
            shadows: Shadows::of(&scope.places),
            earlier: points::latest_path(&scope.places),
            fixed: scope.closed.clone(),
            scope: scope.clone(),
            found: ProtectedPaths::default(),
            record: ShadowRecord::default(),
            memory: RoundCache::default(),
            events: Events::default(),
            reporter: Reporter::default(),
            stage: Stage::Visit,
            init_channel: None,
            claims: GitClaims::default(),
            own: None,
            pending_at_start: BTreeMap::new(),
            mark: None,
            began: 0,
        }
    }

    pub(crate) fn new(scope: &Arc<Scope>, run: &str, log: &Arc<audit::AuditLog>) -> Self {
        let own = Some(RunMark::id(run, scope.policy.has_inner_namespaces()));
        Self {
            own,
            reporter: Reporter::new(log),
            events: Events::open(),
            stage: Stage::Start,
            ..Self::visiting(scope)
        }
    }

    /// Clears up after runs that crashed, and gives each protected path its shadow.
    pub(crate) fn start(&mut self, walk: &Walk, tree: &mut Snapshot) -> Result<ProtectionSummary> {
        let folder = self.shadows.folder.clone();
        let cannot = || format!("cannot use {folder:?}; XDG_STATE_HOME chooses another place");
        let _lock = self.shadows.lock().with_context(cannot)?;
        super::migrate::merge_left_configs(&self.scope.places);
        self.with_record(|this, runs| this.judge(walk, tree, runs, WorkDue::all()))?;
        self.forget_crashed()?;
        for root in self.found.roots.keys() {
            if let Some(parent) = root.parent() {
                self.events.watch(parent, Watched::Folder);
            }
            // No cover holds it in place against such a jail.
            if self.scope.policy.has_inner_namespaces() && root.ends_with(PROJECT_POLICY) {
                version::read(root)?
                    .map(|own| trust::keep(&self.scope.places, root, &own.bytes))
                    .transpose()?;
            }
        }
        self.report_pending(|_| true);
        self.pending_at_start.clone_from(&self.memory.pending);
        self.settle_history(true).with_context(cannot)?;
        // Last, so that a start which is killed does not make the user's new files look like a jail's.
        let (mark, began) =
            self.shadows.mark(self.own.as_deref().unwrap_or_default()).with_context(cannot)?;
        self.mark = Some(mark);
        self.began = began;
        Ok(self.protection())
    }

    pub(super) fn protection(&self) -> ProtectionSummary {
        let pending = pending::differences(&self.pending_at_start, &self.memory.pending);
        ProtectionSummary { began: self.began, roots: self.found.roots.keys().cloned().collect(), pending }
    }

    /// The mounts that the jail must start with.
    pub(crate) fn holds(&self) -> Vec<(PathBuf, ProtectedMount)> {
        let elsewhere = self.found.named.iter().filter(|path| !self.scope.contains(path) && path.exists());
        let mut holds = Vec::from_iter(elsewhere.map(|path| (path.clone(), ProtectedMount::ReadOnly)));
        for path in self.found.roots.keys() {
            let root = self.record.roots.get(path.as_os_str()).filter(|root| root.identity.is_some());
            let Some(root) = root.filter(|root| root.has_pending || !self.record.is_made(path)) else {
                continue;
            };
            let hold = match root.is_read_only {
                true if host::store::is_pipe(path) => ProtectedMount::Mask,
                true => ProtectedMount::ReadOnly,
                false => ProtectedMount::Shadow {
                    copy: self.shadows.shadow(path).copy,
                    is_writable: root.role != Role::Pointer,
                    is_pinned: !self.is_jails_own(path),
                },
            };
            holds.push((path.clone(), hold));
            let work_trees = path.with_file_name(WORK_TREES);
            if work_trees.starts_with(path) && !work_trees.is_symlink() && work_trees.is_dir() {
                holds.push((work_trees, ProtectedMount::Real));
            }
        }
        holds
    }

    /// `fixed` is what the view has hidden or made read-only by itself.
    pub(crate) fn note_view(&mut self, fixed: Vec<PathBuf>) {
        for (path, _) in self.holds() {
            let identity = self.record.roots.get(path.as_os_str()).and_then(|root| root.identity);
            self.memory.covers.extend(identity.map(|identity| (path, identity)));
        }
        self.fixed = fixed;
    }

    /// The protected paths that earlier runs left pending.
    pub(crate) fn inherited(&self) -> Vec<PathBuf> {
        let inherited = self.memory.pending.values().filter(|pending| pending.is_inherited);
        inherited
            .filter(|pending| pending.is_worth_a_reminder())
            .map(|pending| pending.shown(&self.scope))
            .collect()
    }

    pub(super) fn round(&mut self, walk: &Walk, tree: &mut Snapshot, due: WorkDue) -> Result<()> {
        self.locked(|this, runs| this.judge(walk, tree, runs, due))
    }

    pub(super) fn locked<T>(&mut self, work: impl FnOnce(&mut Self, &[RunMark]) -> Result<T>) -> Result<T> {
        let _lock = self.shadows.lock().context("cannot lock the record of protected paths")?;
        self.with_record(work)
    }

    /// The lock must be held. `work` gets the runs whose jails have started.
    fn with_record<T>(&mut self, work: impl FnOnce(&mut Self, &[RunMark]) -> Result<T>) -> Result<T> {
        let (runs, saved) = (self.shadows.runs()?, self.shadows.read());
        self.record = saved.clone();
        let done = work(self, &runs);
        let written = if self.record == saved { Ok(()) } else { self.shadows.write(&self.record) };
        // Without the record the next round judges more, and never less.
        match written {
            Err(cause) if self.stage == Stage::Start => Err(cause.into()),
            _ => done,
        }
    }

    pub(super) fn judge(
        &mut self,
        walk: &Walk,
        tree: &mut Snapshot,
        runs: &[RunMark],
        mut due: WorkDue,
    ) -> Result<()> {
        let scope = self.scope.clone();
        if runs.is_empty() {
            self.forget_used_repositories();
        }
        if due.is_all || !due.folders.is_empty() {
            self.search(tree, runs);
        }
        self.claim(tree, runs, &mut due)?;
        if self.refresh(walk, tree)? {
            self.search(tree, runs);
        }
        let mut synced = BTreeSet::new();
        self.memory.must_follow |= self.stage != Stage::Running;
        for _ in 0..MAX_FOLLOWS {
            for (path, root) in &self.record.roots {
                self.found.add(&scope, path.into(), root.role);
            }
            let is_due = |path: &&PathBuf| {
                let root = self.record.roots.get(path.as_os_str());
                let is_uncovered = |own: &String| {
                    root.is_some_and(|root| root.exposed_to.contains(own))
                        && !self.memory.covers.contains_key(*path)
                };
                due.is_all
                    || root.is_none()
                    || due.roots.contains(*path)
                    || self.memory.deferred.contains_key(*path)
                    || self.own.iter().any(is_uncovered) && !self.record.is_made(path)
            };
            let is_open =
                |path: &&PathBuf| !self.fixed.iter().any(|fixed| path.starts_with(fixed) && *path != fixed);
            let paths = self
                .found
                .roots
                .keys()
                .filter(is_open)
                .filter(is_due)
                .filter(|path| synced.insert((*path).clone()));
            let paths = Vec::from_iter(paths.cloned());
            self.sync(runs, &paths)?;
            self.refresh(walk, tree)?;
            let is_trusted = |path: &Path| !self.memory.deferred.contains_key(path);
            if !(self.memory.must_follow && self.found.follow(&scope, tree, is_trusted)?) {
                break;
            }
            self.search(tree, runs);
        }
        self.memory.must_follow = false;
        self.memory.deferred.retain(|path, _| synced.contains(path));
        if self.stage == Stage::Start {
            self.record.is_whole = true;
            self.forget_unprotected(tree, runs);
        }
        Ok(())
    }

    pub(super) fn sync(&mut self, runs: &[RunMark], paths: &[PathBuf]) -> Result<()> {
        self.with_round(runs, |round| {
            // One that fails must not leave the others unjudged.
            let synced = Vec::from_iter(
                paths
                    .iter()
                    .map(|path| round.sync(path, round.found.roots.get(path).copied().unwrap_or_default())),
            );
            synced.into_iter().collect()
        })
    }

    pub(super) fn with_round<T>(&mut self, runs: &[RunMark], work: impl FnOnce(&mut SyncRound) -> T) -> T {
        let Self { scope, shadows, found, record, memory, events, reporter, .. } = self;
        let (since, is_lost) =
            (runs.iter().map(|run| run.began).min().unwrap_or(Time::MAX), !record.is_whole);
        let earlier = LazyCell::new(|| points::read_tree(&self.earlier));
        let listed = LazyCell::new(|| shadows.listed_by_version_1());
        let is_old = |file: &Path, role, stamp: &Stamp| match (is_lost, role) {
            // It is the host's doing if a claim has moved it.
            (true, Role::Config | Role::Pointer)
                if stamp.modified < since
                    || file.starts_with(scope.roots[0].join(".git")) && role == Role::Config =>
            {
                true
            }
            (true, _) => {
                stamp.changed < since || file.ancestors().any(|above| listed.contains(above.as_os_str()))
            }
            // Files keep their times when a folder is moved, or is made a repository.
            (false, Role::Listed) if stamp.changed < since => earlier.as_ref().is_some_and(|tree| {
                let inode = |folder: &Path| folder.symlink_metadata().ok().map(|metadata| metadata.ino());
                file.parent().is_some_and(|parent| {
                    tree.folder(parent).is_some_and(|was| inode(parent) == Some(was.stamp.inode))
                })
            }),
            (false, _) => false,
        };
        work(&mut SyncRound {
            history: History::new(scope, found),
            tracked: HashMap::new(),
            own: self.own.as_deref(),
            init_channel: self.init_channel.as_ref(),
            is_start: self.stage == Stage::Start,
            is_end: self.stage == Stage::End,
            fixed: &self.fixed,
            is_old: &is_old,
            scope,
            shadows,
            found,
            record,
            memory,
            events,
            reporter,
            runs,
        })
    }

    /// Has the tree learn what this process has changed. Returns whether there was anything.
    pub(super) fn refresh(&mut self, walk: &Walk, tree: &mut Snapshot) -> Result<bool> {
        let touched = std::mem::take(&mut self.memory.touched);
        let folders = BTreeSet::from_iter(touched.iter().filter_map(|path| path.parent()));
        folders.iter().try_for_each(|folder| walk.refresh(tree, folder, false))?;
        Ok(!folders.is_empty())
    }
}
