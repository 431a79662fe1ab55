//! Runs rounds while the jail runs: when inotify reports a change, when a program needs a cover lifted or has ended,
//! and now and then for what has no watch.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result, anyhow, ensure};
use jail::InitChannel;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::ask::{FileChangePrompter, STILL};
use super::events::Watched;
use super::keeper::{ShadowKeeper, Stage};
use super::lift::{LiftedCovers, WriteIntent};
use super::obstacles::Obstacle;
use super::pending::Pending;
use crate::baseline::tree::Snapshot;
use crate::baseline::{Purpose, Walk, links};
use crate::covers::Covers;
use crate::files::version;
use host::notices::Wakeup;
use host::process::Process;

/// Events are gathered for this long, since a program seldom makes only one.
pub(crate) const SETTLE: Duration = Duration::from_millis(20);
/// A shorter run sets no more watches than those that the covers need.
const WATCH_AFTER: Duration = Duration::from_millis(30);
/// Everything is looked at again this often, or after this much for each folder and protected file.
const RECHECK: Duration = Duration::from_secs(5);
const RECHECK_EACH: Duration = Duration::from_micros(200);
/// The same for the roots, if they have no watches.
const RECHECK_BLIND: Duration = Duration::from_secs(1);
/// A jail is stopped when what it planted has been on the host for this much more than half the time.
const MAX_EXPOSURE: Duration = Duration::from_secs(10);
/// Programs at once for which mounts are off. The next gets `EBUSY`.
const MAX_LIFTS: usize = 64;

/// Keeps the protected paths in order while the jail runs. The watching thread and the judge of `execve` share it.
pub struct ProtectedPathGuard {
    state: Mutex<GuardState>,
    has_lifts: AtomicBool,
    is_ending: AtomicBool,
    wakeup: Wakeup,
}

struct GuardState {
    keeper: ShadowKeeper,
    /// Without the ordinary files.
    tree: Snapshot,
    /// Hears of the files that appear, anywhere in the project.
    covers: Option<Arc<Covers>>,
    lifts: Vec<LiftedCovers>,
    exposure: (Duration, Instant),
    question: Option<(Vec<Pending>, Receiver<bool>)>,
    /// From the other thread. It ends the jail.
    failure: Option<Error>,
}

pub(crate) struct Watcher {
    guard: Arc<ProtectedPathGuard>,
    thread: JoinHandle<Result<()>>,
}

impl ProtectedPathGuard {
    pub(crate) fn new(keeper: ShadowKeeper, tree: Snapshot) -> std::io::Result<Arc<Self>> {
        let state = GuardState {
            keeper,
            tree,
            covers: None,
            lifts: Vec::new(),
            exposure: (Duration::ZERO, Instant::now()),
            question: None,
            failure: None,
        };
        Ok(Arc::new(Self {
            state: state.into(),
            has_lifts: false.into(),
            is_ending: false.into(),
            wakeup: Wakeup::new()?,
        }))
    }

    /// Has `covers` hear of the files that appear anywhere in the project.
    pub fn inform(&self, covers: Arc<Covers>) {
        self.state.lock().covers = Some(covers);
    }

    pub(crate) fn with_keeper<T>(&self, work: impl FnOnce(&mut ShadowKeeper) -> T) -> T {
        work(&mut self.state.lock().keeper)
    }

    /// `start` is the file with the run's baseline, which is touched for as long as the run lives. It ends the jail if
    /// a path cannot be protected.
    pub(crate) fn watch(
        self: &Arc<Self>,
        init_channel: InitChannel,
        prompter: FileChangePrompter,
        start: Option<(PathBuf, File)>,
        end_jail: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<Watcher> {
        let (earlier, heartbeat) = start.unzip();
        self.with_keeper(|keeper| {
            keeper.stage = Stage::Running;
            keeper.init_channel = Some(init_channel);
            keeper.earlier = earlier.unwrap_or_default();
        });
        let guard = self.clone();
        let thread = thread::Builder::new().name("protect".into()).spawn(move || {
            let served = catch_unwind(AssertUnwindSafe(|| guard.serve(&prompter, heartbeat)));
            let served = served.unwrap_or_else(|_| Err(anyhow!("the watch on protected paths failed")));
            served.inspect_err(|_| end_jail())
        })?;
        Ok(Watcher { guard: self.clone(), thread })
    }

    /// Called while `pid` waits in `execve`, in `folder`. `None` is the run's own command, which is about to start.
    pub fn before_exec(&self, pid: Option<u32>, arguments: &[String], folder: &Path) -> Option<Obstacle> {
        let need = WriteIntent::of(arguments, folder);
        if need.is_none() && !self.has_lifts.load(Ordering::Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let obstacle = need.as_ref().and_then(|need| state.keeper.obstacle(need, arguments, folder));
        let need = need.filter(|_| !obstacle.as_ref().is_some_and(|obstacle| obstacle.is_fatal));
        // What the last git has left is settled before the next program can see it.
        let done = state.end_lifts().and_then(|()| need.map_or(Ok(()), |need| state.lift(pid, &need)));
        state.failure = state.failure.take().or(done.err());
        if self.has_lifts.swap(!state.lifts.is_empty(), Ordering::Relaxed)
            || !state.lifts.is_empty()
            || state.failure.is_some()
        {
            self.wakeup.ring();
        }
        obstacle
    }

    fn serve(self: &Arc<Self>, prompter: &FileChangePrompter, heartbeat: Option<File>) -> Result<()> {
        let events = self.with_keeper(|keeper| keeper.events.descriptor());
        let (mut wake_at, mut settled_at, mut all_at) = (Instant::now() + WATCH_AFTER, None, None);
        let (mut beat_at, mut processes) = (Instant::now() + RECHECK, Vec::new());
        loop {
            let sources = [self.wakeup.as_fd()].into_iter().chain(events.iter().map(AsFd::as_fd));
            let sources = sources.chain(processes.iter().map(|process: &Arc<_>| AsFd::as_fd(process)));
            let mut sources =
                Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
            let wait = Timespec::try_from(wake_at.saturating_duration_since(Instant::now()))?;
            rustix::io::retry_on_intr(|| poll(&mut sources, Some(&wait)))?;
            self.wakeup.silence();
            if self.is_ending.load(Ordering::Relaxed) {
                return Ok(());
            }

            let state = &mut *self.state.lock();
            state.failure.take().map_or(Ok(()), Err)?;
            state.end_lifts()?;
            let (keeper, now) = (&mut state.keeper, Instant::now());
            keeper.events.drain(&keeper.scope, &keeper.found);
            let is_first = all_at.is_none() && now >= wake_at;
            if is_first || all_at.is_some_and(|at| now >= at) {
                keeper.events.due.is_all = true;
            }
            let due = &keeper.events.due;
            let (is_all, is_waiting) = (due.is_all, !due.is_empty() || !keeper.memory.deferred.is_empty());
            if is_all || due.is_urgent || settled_at.is_some_and(|at| now >= at) {
                state.round()?;
                // A flood of new folders gets a quarter of a core at most.
                settled_at = Some(Instant::now() + SETTLE.max(3 * now.elapsed()).min(super::sync::GRACE));
                all_at = if is_all { Some(Instant::now() + state.recheck()) } else { all_at };
            } else if is_waiting {
                settled_at.get_or_insert(now + SETTLE);
            }
            if state.keeper.events.due.is_empty() && state.keeper.memory.deferred.is_empty() {
                settled_at = None;
            }
            let ask_at = state.ask(prompter, self)?;
            if now >= beat_at {
                if let Some(file) = &heartbeat {
                    let _ = file.set_modified(SystemTime::now());
                }
                beat_at = now + RECHECK;
            }
            self.has_lifts.store(!state.lifts.is_empty(), Ordering::Relaxed);
            processes = state.lifts.iter().filter_map(|lift| lift.process.clone()).collect();
            wake_at = [settled_at, ask_at, all_at.or(Some(now + WATCH_AFTER))]
                .into_iter()
                .flatten()
                .fold(beat_at, Instant::min);
        }
    }
}

impl Watcher {
    /// The jail must have ended.
    pub(crate) fn stop(self, prompter: &FileChangePrompter) -> Result<()> {
        self.guard.is_ending.store(true, Ordering::Relaxed);
        self.guard.wakeup.ring();
        let served =
            self.thread.join().unwrap_or_else(|_| Err(anyhow!("the watch on protected paths failed")));
        let GuardState { keeper, lifts, question, .. } = &mut *self.guard.state.lock();
        if lifts.drain(..).any(|lift| lift.is_cleaning) {
            keeper.mark_folders(false);
        }
        if let Some((asked, answer)) = question.take() {
            let is_yes =
                prompter.is_program().then(|| answer.recv().ok()).flatten().or(answer.try_recv().ok());
            keeper.take_answer(&asked, is_yes.unwrap_or(false));
        }
        served
    }
}

impl GuardState {
    fn round(&mut self) -> Result<()> {
        let (scope, due) = (self.keeper.scope.clone(), std::mem::take(&mut self.keeper.events.due));
        let (walk, is_all) = (Walk::new(&scope, Purpose::Watch), due.is_all);
        if is_all {
            self.tree.retain(|file| scope.is_notable(file));
        }
        // What is missed for want of descriptors is found by a later round.
        let walked = match is_all {
            true => walk.all(&mut self.tree),
            false => due.folders.iter().try_for_each(|folder| walk.refresh(&mut self.tree, folder, false)),
        };
        if let Some(covers) = self.covers.as_ref().filter(|_| is_all || !due.folders.is_empty()) {
            covers.consider(crate::covers::candidates(&self.tree, |path| {
                is_all || due.folders.iter().any(|due| path.starts_with(due) || due.starts_with(path))
            }));
        }
        let (has_new_folders, roots) = (is_all || !due.folders.is_empty(), due.roots.clone());
        match walked.and_then(|()| self.keeper.round(&walk, &mut self.tree, due)) {
            Err(cause) if cause.downcast_ref().is_some_and(host::shortage::is_of_descriptors) => {
                return Ok(());
            }
            done => done.map_err(|cause| cause.context("the jail was stopped"))?,
        }
        self.watch(has_new_folders, |root| has_new_folders || roots.contains(root));
        if is_all {
            // The user's package manager may have linked new packages from its store.
            let is_package =
                |path: &PathBuf| path.iter().any(|name| name == "node_modules" || name == "site-packages");
            links::shared_files(&self.tree, &scope)
                .into_iter()
                .filter(is_package)
                .for_each(|file| drop(links::part(&file)));
        }
        let (exposure, at) = self.exposure;
        let exposure = exposure.saturating_sub(at.elapsed() / 2)
            + std::mem::take(&mut self.keeper.memory.exposure).min(super::sync::GRACE);
        self.exposure = (exposure, Instant::now());
        ensure!(
            exposure <= MAX_EXPOSURE,
            "the jail kept writing protected paths, so it was stopped; `egressjail quarantine` lists them"
        );
        Ok(())
    }

    /// A folder that gets a watch is looked at once more, since it may have changed just before.
    fn watch(&mut self, has_new_folders: bool, is_due: impl Fn(&PathBuf) -> bool) {
        let ShadowKeeper { events, found, shadows, reporter, .. } = &mut self.keeper;
        events.watch(&shadows.folder, Watched::Record);
        for root in found.roots.keys().filter(|root| is_due(root)) {
            let (shadow, what) = (shadows.shadow(root), Watched::Root(root.clone()));
            let mut is_new = root.parent().is_some_and(|parent| events.watch(parent, Watched::Folder));
            is_new |= !shadow.copy.is_dir() && events.watch(shadow.folder(), what.clone());
            for top in [root, &shadow.copy] {
                for inside in version::list(top, root).unwrap_or_default().folders {
                    let is_real = root.join(&inside).ends_with(crate::files::version::WORK_TREES);
                    is_new |= !is_real && events.watch(&version::below(top, &inside), what.clone());
                }
            }
            events.due.roots.extend(is_new.then(|| root.clone()));
        }
        if events.is_blind {
            reporter.blind();
        }
        // Shallowest first, since that is where people open their editors.
        let mut waiting =
            VecDeque::from_iter(self.tree.roots.iter().map(|root| (PathBuf::from(&root.name), root)));
        while let Some((path, folder)) =
            waiting.pop_front().filter(|_| has_new_folders && events.has_spare_watches())
        {
            if found.root_of(&path).is_none() && events.watch(&path, Watched::Folder) {
                events.due.folders.insert(path.clone());
            }
            let is_git = found.git_folders.contains(&path);
            let is_wanted = |name: &std::ffi::OsStr| !is_git || name == "modules" || name == "worktrees";
            let children =
                folder.folders.iter().filter(|child| !child.is_generated && is_wanted(&child.name));
            waiting.extend(children.map(|child| (path.join(&child.name), child)));
        }
    }

    fn recheck(&self) -> Duration {
        let mut count = 0;
        self.tree.visit(|path, folder| {
            count +=
                1 + if self.keeper.found.roots.contains_key(path) { folder.files.len() as u32 } else { 0 };
            true
        });
        (RECHECK_EACH * count).max(if self.keeper.events.is_blind { RECHECK_BLIND } else { RECHECK })
    }

    fn lift(&mut self, pid: Option<u32>, need: &WriteIntent) -> Result<()> {
        let process = pid.and_then(Process::open);
        if pid.is_some() && process.is_none() || self.lifts.len() >= MAX_LIFTS || !need.matters(&self.keeper)
        {
            return Ok(());
        }
        // Early in a run nothing is watched yet, and what the program does would not be seen when it ends.
        if !self.keeper.events.has_watches() {
            self.watch(false, |_| true);
        }
        // A file that has only just appeared must not get its cover halfway through the program.
        self.keeper.events.drain(&self.keeper.scope, &self.keeper.found);
        if !self.keeper.events.due.is_empty() {
            self.round()?;
        }
        let roots = self.keeper.lift(need, self.exposure.0 < MAX_EXPOSURE / 2)?;
        self.lifts.push(LiftedCovers {
            process: process.map(Arc::new),
            roots,
            is_cleaning: matches!(need, WriteIntent::Untracked(_)),
        });
        self.keeper.memory.is_git_at_work = true;
        self.keeper.memory.has_git_written |=
            matches!(need, WriteIntent::Tracked(_) | WriteIntent::Untracked(_));
        Ok(())
    }

    fn end_lifts(&mut self) -> Result<()> {
        let ended = Vec::from_iter(self.lifts.extract_if(.., |lift| lift.is_over()));
        if ended.is_empty() {
            return Ok(());
        }
        let Self { keeper, lifts, .. } = self;
        if ended.iter().any(|lift| lift.is_cleaning) && !lifts.iter().any(|lift| lift.is_cleaning) {
            keeper.mark_folders(false);
        }
        keeper.memory.is_git_at_work = !lifts.is_empty();
        let is_free = |root: &PathBuf| !lifts.iter().any(|lift| lift.roots.contains(root));
        let freed = Vec::from_iter(ended.into_iter().flat_map(|lift| lift.roots).filter(is_free));
        if !freed.is_empty() {
            keeper.locked(|this, _| {
                let roots =
                    this.record.roots.iter_mut().filter(|(path, _)| freed.iter().any(|freed| freed == *path));
                roots.for_each(|(_, root)| root.lifted_by.retain(|id| Some(id) != this.own.as_ref()));
                Ok(())
            })?;
        }
        // Whether a deletion is vouched for depends on the index that git has now written.
        let pending = keeper.memory.pending.values().map(|pending| pending.root.clone());
        keeper.events.due.roots.extend(pending.chain(freed));
        keeper.events.drain(&keeper.scope, &keeper.found);
        if !keeper.events.due.is_empty() {
            self.round()?;
        }
        self.keeper.memory.has_git_written &= !self.lifts.is_empty();
        Ok(())
    }

    /// Takes the answer to the open question, and puts the next. Returns when to come back.
    fn ask(
        &mut self,
        prompter: &FileChangePrompter,
        guard: &Arc<ProtectedPathGuard>,
    ) -> Result<Option<Instant>> {
        if let Some(is_yes) = self.question.as_ref().and_then(|(_, answer)| answer.try_recv().ok())
            && let Some((asked, _)) = self.question.take()
        {
            let due = self.keeper.take_answer(&asked, is_yes);
            self.keeper.events.due.roots.extend(due.roots);
            self.round()?;
        }
        self.keeper.reopen_missed(prompter);
        let open = self
            .keeper
            .memory
            .pending
            .values()
            .filter(|pending| !pending.is_told && pending.draws_question());
        let Some(since) = open.map(|pending| pending.since).min().filter(|_| self.question.is_none()) else {
            return Ok(None);
        };
        // git may yet vouch for it, or take it back.
        let still = if self.lifts.is_empty() { STILL } else { 5 * super::sync::GRACE };
        if let Some((prompt, asked)) = self.keeper.question(prompter, still) {
            let guard = guard.clone();
            self.question = Some((asked, prompter.put(prompt, move || guard.wakeup.ring())));
        }
        Ok(Some((since + still).max(Instant::now() + SETTLE)))
    }
}
