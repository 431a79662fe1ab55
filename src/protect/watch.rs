//! Carries on the search while the jail runs. Events only make it prompt: the search at the end needs none.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, ReadFlags, WatchFlags};

use super::inotify::Inotify;
use super::survey::{Phase, Survey, Turn};
use super::{Covers, Keeper};
use crate::notices::Bell;

/// Closing an inotify descriptor takes the kernel many milliseconds, which a short run is spared.
const WATCH_AFTER: Duration = Duration::from_millis(30);
/// A program gets this long to finish writing.
const SETTLE: Duration = Duration::from_millis(100);
/// An editor or git gets this long to put back a held file that it has removed.
const GRACE: Duration = Duration::from_millis(10);
/// The user's editor draws on the same allowance of watches.
const MAX_WATCHES: usize = 8192;
/// For the folders that have no watch.
const RECHECK: Duration = Duration::from_secs(5);
/// Entries read between looks at the events.
const STRIDE: usize = 2000;

pub struct Watcher {
    stop: Arc<Bell>,
    thread: JoinHandle<(Keeper, Result<()>)>,
}

impl Watcher {
    pub fn start(
        mut keeper: Keeper,
        covers: Covers,
        end_jail: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let stop = Arc::new(Bell::new()?);
        let bell = stop.clone();
        keeper.survey.phase = Phase::During;
        let thread = thread::Builder::new().name("protect".into()).spawn(move || {
            let served = super::or_end(end_jail, || serve(&mut keeper, &covers, &bell));
            (keeper, served)
        })?;
        Ok(Self { stop, thread })
    }

    pub fn stop(self) -> Result<(Keeper, Result<()>)> {
        self.stop.ring();
        self.thread
            .join()
            .map_err(|_| anyhow!("the search for protected paths failed; the next run repeats it"))
    }
}

fn serve(keeper: &mut Keeper, covers: &Covers, stop: &Bell) -> Result<()> {
    let mut events = Events::default();
    let (mut recheck_at, mut settled_at) = (Instant::now() + WATCH_AFTER, None);
    loop {
        let survey = &mut keeper.survey;
        let due = settled_at.map_or(recheck_at, |settled: Instant| settled.min(recheck_at));
        let wait =
            if survey.is_complete() { due.saturating_duration_since(Instant::now()) } else { Duration::ZERO };
        let mut sources = vec![PollFd::new(stop, PollFlags::IN)];
        sources.extend(events.source.iter().map(|source| PollFd::new(source, PollFlags::IN)));
        let wait = Timespec::try_from(wait)?;
        rustix::io::retry_on_intr(|| poll(&mut sources, Some(&wait)))?;
        if !sources[0].revents().is_empty() {
            return Ok(());
        }

        let is_due = Instant::now() >= recheck_at;
        if (events.read(survey) || is_due) && survey.check_held(false) {
            thread::sleep(GRACE);
            survey.check_held(true);
        }
        if is_due {
            events.source = events.source.or_else(|| Inotify::new().ok());
            survey.recheck(|folder| !folder.watched);
            recheck_at = Instant::now() + RECHECK;
        }
        let is_settled = settled_at.take_if(|settled| Instant::now() >= *settled).is_some();
        if is_settled {
            std::mem::take(&mut events.stirred).iter().for_each(|folder| survey.queue(folder, Turn::Now));
        }
        let had_work = !survey.is_complete();
        survey.advance(STRIDE);
        if is_due || had_work && survey.is_complete() {
            events.watch(survey);
        }
        events.stirred.extend(survey.unsettled.drain(..));
        if !events.stirred.is_empty() {
            settled_at.get_or_insert_with(|| Instant::now() + SETTLE);
        }
        keeper.act(Some(covers))?;
    }
}

#[derive(Default)]
struct Events {
    source: Option<Inotify>,
    folders: HashMap<i32, PathBuf>,
    /// To be read again.
    stirred: BTreeSet<PathBuf>,
}

impl Events {
    /// Watches the folders that lack a watch, those that matter most first.
    fn watch(&mut self, survey: &mut Survey) {
        let Some(source) = self.source.as_ref().filter(|_| self.folders.len() < MAX_WATCHES) else { return };
        let changes = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::CLOSE_WRITE;
        let flags = changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let since = survey.since;
        let mut bare =
            Vec::from_iter(survey.folders.iter_mut().filter(|(_, folder)| !folder.watched && !folder.sealed));
        bare.sort_by_key(|(path, folder)| (folder.turn, path.as_os_str().len()));
        for (path, folder) in bare {
            // Half are kept for the folders that the run will make.
            if self.folders.len() >= if folder.turn == Turn::Last { MAX_WATCHES / 2 } else { MAX_WATCHES } {
                break;
            }
            let Ok(watch) = inotify::add_watch(source, path, flags) else { continue };
            folder.watched = true;
            self.folders.insert(watch, path.clone());
            // It may have changed since it was read.
            if path.symlink_metadata().is_ok_and(|about| super::ledger::changed_at(&about) >= since) {
                self.stirred.insert(path.clone());
            }
        }
    }

    /// Returns whether a held path may have changed.
    fn read(&mut self, survey: &mut Survey) -> bool {
        let Some(source) = &self.source else { return false };
        let (mut buffer, mut touches_held) = ([MaybeUninit::uninit(); 16 << 10], false);
        let mut reader = inotify::Reader::new(source, &mut buffer);
        while let Ok(event) = reader.next() {
            let (what, name) =
                (event.events(), event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())));
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                survey.recheck(|_| true);
                touches_held = true;
            } else if what.contains(ReadFlags::IGNORED) {
                // Its inode's number may come back at the same path.
                let gone = self.folders.remove(&event.wd());
                gone.and_then(|path| survey.folders.get_mut(&path))
                    .into_iter()
                    .for_each(|folder| folder.watched = false);
            } else if let (Some(path), Some(name)) = (self.folders.get(&event.wd()), name)
                && let Some(folder) = survey.folders.get(path)
                && (what.contains(ReadFlags::ISDIR) || survey.is_notable(path, folder, name))
            {
                touches_held |= what.contains(ReadFlags::ISDIR) || survey.held.contains_key(&path.join(name));
                self.stirred.insert(path.clone());
            }
            // A flood of events must not keep the search from its work.
            if reader.is_buffer_empty() {
                break;
            }
        }
        touches_held
    }
}
