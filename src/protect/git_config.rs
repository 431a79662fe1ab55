//! Gives the jail's git a private copy of each config file, and merges the harmless changes back as they happen.
//!
//! A symlink to the copy is mounted over the real file. git resolves a symlink before it takes its lock, so it
//! works on the copy alone. The kernel drops that mount when the host replaces the real file; see `gap.rs`.

mod file;
mod gap;
mod harmless;
mod merge;
mod private;
mod syntax;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::cover::Cover;
use crate::notices::{Bell, Notices};
use crate::places::Places;
use crate::store;
use gap::Events;
pub use harmless::is_harmless;
use private::Private;

/// Where the jail has the copies, and the symlinks that lead to them.
pub const COPIES: &str = "/run/egressjail-git/copies";
pub const LINKS: &str = "/run/egressjail-git/links";

/// Stands for the layout of the stored folder.
const VERSION: &str = "v1";
/// Each holds two descriptors.
const MAX_CONFIGS: usize = 256;
const MAX_RUNS_AT_ONCE: usize = 256;
/// For another git's lock, at the end of a run.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(10);

/// The private configs of one run. They are stored in `git-config/v1/PROJECT/RUN` in the state folder, from where
/// a later run takes what a crash left unmerged.
pub struct GitConfigs {
    folder: PathBuf,
    _lock: File,
    notices: Arc<Notices>,
    events: Events,
    all: Mutex<Vec<Private>>,
    ending: AtomicBool,
    bell: Bell,
    thread: Mutex<Option<JoinHandle<Result<()>>>>,
}

impl GitConfigs {
    pub fn open(places: &Places, notices: &Arc<Notices>) -> Result<Arc<Self>> {
        let runs = places.state.join("git-config").join(VERSION).join(places.project.id());
        let (folder, lock) = claim(&runs, notices)
            .with_context(|| format!("cannot use {runs:?}; XDG_STATE_HOME chooses another place"))?;
        Ok(Arc::new(Self {
            folder,
            _lock: lock,
            notices: notices.clone(),
            events: Events::new()
                .context("cannot watch git's config; check the limits in /proc/sys/fs/inotify")?,
            all: Mutex::default(),
            ending: false.into(),
            bell: Bell::new()?,
            thread: Mutex::default(),
        }))
    }

    /// The host's folder that the jail has at [`COPIES`].
    pub fn copies(&self) -> PathBuf {
        self.folder.join("copies")
    }

    /// The host's folder that the jail has at [`LINKS`].
    pub fn links(&self) -> PathBuf {
        self.folder.join("links")
    }

    /// Before the jail starts. Returns the symlink that the plan must mount over `config`.
    pub fn add(&self, config: &Path) -> Result<PathBuf> {
        Ok(self.links().join(self.copy(&mut self.all.lock(), config)?.to_string()))
    }

    /// Keeps the copies and the real files in step, on a thread. It ends the jail if it cannot cover a file again.
    pub fn serve(self: &Arc<Self>, cover: Cover, end_jail: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let this = self.clone();
        let serve = move || super::or_end(end_jail, || this.until_ended(&cover));
        let thread = thread::Builder::new().name("git-config".into()).spawn(serve)?;
        *self.thread.lock() = Some(thread);
        Ok(())
    }

    /// After the jail has ended: merges what is left, and names in a notice what was not merged.
    pub fn finish(&self) -> Result<()> {
        self.ending.store(true, Ordering::Relaxed);
        self.bell.ring();
        let thread = self.thread.lock().take();
        let served = thread.map_or(Ok(()), |thread| {
            thread.join().unwrap_or_else(|_| Err(anyhow!("the watch on git's config failed")))
        });
        let (deadline, mut last) = (Instant::now() + MAX_LOCK_WAIT, self.step(None));
        while matches!(last, Ok(true)) && Instant::now() < deadline {
            thread::sleep(RETRY);
            last = self.step(None);
        }
        self.all.lock().drain(..).for_each(Private::close);
        served.and(last.map(drop))
    }

    /// Returns the number of `config`'s copy.
    fn copy(&self, all: &mut Vec<Private>, config: &Path) -> Result<usize> {
        if let Some(known) = all.iter().position(|private| private.real.path() == config) {
            return Ok(known);
        }
        let number = all.len();
        ensure!(number < MAX_CONFIGS, "{config:?} gets no private copy, since {MAX_CONFIGS} others have one");
        let make = || {
            let (name, link) = (number.to_string(), self.links().join(number.to_string()));
            if !link.is_symlink() {
                symlink(Path::new(COPIES).join(&name), link)?;
            }
            Private::make(config, &self.folder, &name, &self.events, &self.notices)
        };
        all.push(make().with_context(|| format!("cannot make a private copy of {config:?}"))?);
        Ok(number)
    }

    fn until_ended(&self, cover: &Cover) -> Result<()> {
        let retry = Timespec::try_from(RETRY)?;
        let mut unfinished = false;
        loop {
            let mut sources =
                [PollFd::new(&self.events, PollFlags::IN), PollFd::new(&self.bell, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut sources, unfinished.then_some(&retry)))?;
            self.bell.silence();
            if self.ending.load(Ordering::Relaxed) {
                return Ok(());
            }
            unfinished = self.step(Some(cover))?;
        }
    }

    /// Returns whether there is more to do. There is no `cover` once the jail has ended.
    fn step(&self, cover: Option<&Cover>) -> Result<bool> {
        let mut all = self.all.lock();
        self.events.deliver(&mut all)?;
        for number in 0..all.len() {
            self.guard(&mut all, number, cover)?;
        }
        all.iter_mut().for_each(Private::merge);
        Ok(all.iter().any(Private::is_unfinished))
    }

    /// Learns what the real file holds, and if it has been replaced, covers it and undoes what is in doubt.
    fn guard(&self, all: &mut [Private], number: usize, cover: Option<&Cover>) -> Result<()> {
        if !std::mem::take(&mut all[number].gap.stirred) {
            return Ok(());
        }
        // Each look comes before the events that vouch for it.
        let seen = all[number].look();
        self.events.deliver(all)?;
        let private = &mut all[number];
        private.trust_if_clean(&seen);
        let Some(replacements) = private.gap.replacements() else { return Ok(()) };
        if let Some(cover) = cover {
            let path = private.real.path();
            match cover.show(&Path::new(LINKS).join(number.to_string()), &path) {
                // An event will say when it is back.
                Err(missing) if missing.kind() == ErrorKind::NotFound => return Ok(()),
                // A folder has taken its place, which git does not read.
                Err(_) if path.symlink_metadata().is_ok_and(|about| about.is_dir()) => return Ok(()),
                other => {
                    other.with_context(|| format!("cannot protect {path:?}, so the jail was stopped"))?
                }
            }
        }
        let seen = private.look();
        self.events.deliver(all)?;
        let private = &mut all[number];
        if private.gap.replacements() == Some(replacements) {
            let path = private.real.path();
            private.close_gap(seen).with_context(|| {
                format!(
                    "the jail may have changed {path:?}, which cannot be restored; read it before you run git"
                )
            })?;
        }
        Ok(())
    }
}

/// Takes the first run folder that is not locked, and merges what ended runs have left in theirs.
fn claim(runs: &Path, notices: &Arc<Notices>) -> Result<(PathBuf, File)> {
    let mut claimed = None;
    for number in 0..MAX_RUNS_AT_ONCE {
        let folder = runs.join(number.to_string());
        if claimed.is_some() && !folder.exists() {
            break;
        }
        store::create_folders(&folder.join("links"))?;
        let (folder, lock) = (folder.canonicalize()?, File::open(&folder)?);
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => continue,
            Err(TryLockError::Error(cause)) => return Err(cause.into()),
        }
        for part in ["copies", "starts"].map(|part| folder.join(part)) {
            store::create_folders(&part)?;
            fs::set_permissions(part, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        }
        Private::recover(&folder, notices)?;
        claimed.get_or_insert((folder, lock));
    }
    let Some(claimed) = claimed else { bail!("{MAX_RUNS_AT_ONCE} jails are running in this project") };
    Ok(claimed)
}
