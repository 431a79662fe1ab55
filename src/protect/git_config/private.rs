//! One real config and the jail's copy of it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::OFlags;

use super::file::{ConfigFile, contents};
use super::gap::{Events, Gap};
use super::harmless::{is_address, is_redirection, may_change};
use super::merge::{Settings, apply, changes, settings, values};
use super::syntax::{Name, Value};
use crate::notices::Notices;
use crate::store;

const MAX_NAMED_KEYS: usize = 20;
const MAX_SHOWN_CHARS: usize = 200;
/// A git on the host may have read what was just undone, and be about to write it back.
const WARY_FOR: Duration = Duration::from_secs(1);

pub struct Private {
    pub real: ConfigFile,
    pub copy: ConfigFile,
    /// On the folders of the two.
    pub watches: (i32, i32),
    pub gap: Gap,
    pub unmerged: bool,
    /// The real file, as the host or a merge last left it.
    trusted: Vec<u8>,
    /// The copy without the jail's unmerged changes. `record` holds the real file's path, a NUL, and this.
    start: Vec<u8>,
    record: PathBuf,
    /// Every address that the user set, so that removing a remote and adding it again does not move it.
    addresses: Settings,
    dropped: BTreeSet<Name>,
    overruled: BTreeSet<Name>,
    redirections: Settings,
    removed_remotes: BTreeSet<Name>,
    failure: Option<io::Error>,
    undone_at: Option<Instant>,
    kept_at: Option<PathBuf>,
    notices: Arc<Notices>,
}

pub struct Seen {
    text: io::Result<Vec<u8>>,
    /// It can be written past a mount: through a descriptor that is open, or under another name.
    exposed: bool,
}

impl Private {
    pub fn make(
        config: &Path,
        run: &Path,
        name: &str,
        events: &Events,
        notices: &Arc<Notices>,
    ) -> io::Result<Self> {
        let mut this = Self::new(config, run, name.as_ref(), notices)?;
        this.watches.0 = events.watch(&this.real)?;
        this.trusted = this.real.read()?;
        this.copy.replace(&this.trusted)?;
        this.set_start(this.trusted.clone())?;
        this.watches.1 = events.watch(&this.copy)?;
        Ok(this)
    }

    fn new(config: &Path, run: &Path, name: &OsStr, notices: &Arc<Notices>) -> io::Result<Self> {
        Ok(Self {
            real: ConfigFile::at(config)?,
            copy: ConfigFile::at(&run.join("copies").join(name))?,
            watches: (0, 0),
            gap: Gap::default(),
            unmerged: false,
            trusted: Vec::new(),
            start: Vec::new(),
            record: run.join("starts").join(name),
            addresses: Settings::new(),
            dropped: BTreeSet::new(),
            overruled: BTreeSet::new(),
            redirections: Settings::new(),
            removed_remotes: BTreeSet::new(),
            failure: None,
            undone_at: None,
            kept_at: None,
            notices: notices.clone(),
        })
    }

    /// Merges what a run that has ended left in its folder, and empties that.
    pub fn recover(run: &Path, notices: &Arc<Notices>) -> io::Result<()> {
        for record in run.join("starts").read_dir()? {
            let record = record?;
            let bytes = fs::read(record.path())?;
            let mut parts = bytes.splitn(2, |byte| *byte == 0);
            if let Some((path, start)) = parts.next().zip(parts.next())
                && let Ok(mut this) =
                    Self::new(OsStr::from_bytes(path).as_ref(), run, &record.file_name(), notices)
                && let Ok(real) = this.real.read()
            {
                this.copy.remove(".lock");
                (this.trusted, this.start, this.unmerged) = (real, start.into(), true);
                this.merge();
                this.close();
            }
            let _ = fs::remove_file(record.path());
        }
        for left in run.join("copies").read_dir()? {
            let left = left?.path();
            // The jail may have made a folder that cannot be emptied. It only has to be out of the way.
            if fs::remove_file(&left).or_else(|_| fs::remove_dir_all(&left)).is_err() {
                let _ = fs::rename(
                    &left,
                    left.with_file_name(format!("left-{}", left.symlink_metadata()?.ino())),
                );
            }
        }
        Ok(())
    }

    pub fn is_unfinished(&self) -> bool {
        self.gap.stirred || self.unmerged && self.gap.replacements().is_none()
    }

    pub fn look(&self) -> Seen {
        let file = self.real.open("", OFlags::RDONLY);
        let exposed = self.gap.replacements().is_some()
            && file.as_ref().is_ok_and(|file| {
                jail::has_writer(file) || file.metadata().is_ok_and(|about| about.nlink() > 1)
            });
        Seen { text: file.and_then(contents), exposed }
    }

    /// Returns whether nothing but the host can have written what was seen.
    pub fn trust_if_clean(&mut self, seen: &Seen) -> bool {
        let wary =
            self.gap.replacements().is_some() && self.undone_at.is_some_and(|at| at.elapsed() < WARY_FOR);
        self.gap.doubtful |= wary || seen.exposed;
        let Some(text) = seen.text.as_ref().ok().filter(|_| !self.gap.doubtful) else { return false };
        self.unmerged |= *text != self.trusted;
        self.trusted.clone_from(text);
        true
    }

    /// Of what was written in a doubtful gap, only the harmless part stays.
    pub fn close_gap(&mut self, seen: Seen) -> io::Result<()> {
        let clean = self.trust_if_clean(&seen);
        self.gap.close();
        if clean {
            return Ok(());
        }
        let text = seen.text.as_deref().unwrap_or_default();
        let (old, new) =
            (settings(&self.trusted).unwrap_or_default(), settings(text).filter(|_| !text.is_empty()));
        let changed = new.as_ref().map(|new| changes(&old, new)).unwrap_or_default();
        let (harmless, undone) = self.sort(&old, changed);
        self.unmerged = true;
        self.note_redirections(&harmless, new.as_ref().unwrap_or(&old));
        let is_sound = new.is_some() && undone.is_empty() || text == self.trusted;
        self.trusted = match is_sound {
            true => text.into(),
            false => apply(&self.trusted, &harmless).unwrap_or_else(|| self.trusted.clone()),
        };
        // git's lock is not waited for, since the jail could be holding it.
        if seen.exposed || seen.text.is_err() || !is_sound && self.real.overwrite(&self.trusted).is_err() {
            match self.real.replace(&self.trusted) {
                Err(gone) if gone.kind() == ErrorKind::NotFound => return Ok(()),
                other => other?,
            }
            self.gap.uncover();
        }
        if !is_sound {
            // git locks before it reads, so with no lock and no new version, none has what was undone.
            let unlocked =
                self.real.open(".lock", OFlags::RDONLY).is_err_and(|it| it.kind() == ErrorKind::NotFound);
            let settled = unlocked && self.real.read().is_ok_and(|now| now == self.trusted);
            self.undone_at = (!settled).then(Instant::now);
            self.report_undone(text, &undone);
        }
        Ok(())
    }

    fn report_undone(&mut self, text: &[u8], undone: &Settings) {
        let (path, record) = (self.real.path(), &self.record);
        let kept = self.kept_at.get_or_insert_with(|| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            record.ancestors().nth(3).unwrap_or(record).join(format!("undone-{now}"))
        });
        let saved = store::stage(kept, text).and_then(|staged| Ok(staged.persist(&*kept)?));
        let what = if undone.is_empty() { "the change".into() } else { list(undone.keys().map(Name::shown)) };
        let hint = saved.map(|_| format!("; that version is in {kept:?}")).unwrap_or_default();
        self.notices.once(format!("undone {path:?} {what}"), || {
            format!(
                "{path:?} changed while the jail could reach it, so this was undone: {what}. \
                 If it was yours, set it again{hint}"
            )
        });
    }

    /// Parts changes into those that a jail may make and the rest.
    fn sort(&mut self, old: &Settings, changed: Settings) -> (Settings, Settings) {
        let addresses =
            old.iter().filter(|(name, _)| is_address(name) && !self.redirections.contains_key(name));
        self.addresses.extend(addresses.map(|(name, values)| (name.clone(), values.clone())));
        let path = self.real.path();
        let moves = |name: &Name, new: &[Value]| {
            !new.is_empty() && self.addresses.get(name).is_some_and(|known| known != new)
        };
        changed
            .into_iter()
            .partition(|(name, new)| may_change(name, values(old, name), new, &path) && !moves(name, new))
    }

    fn note_redirections(&mut self, merged: &Settings, all: &Settings) {
        for (name, values) in merged {
            self.redirections.remove(name);
            self.removed_remotes.remove(name);
            if values.is_empty() && name.is("remote", "url") && self.addresses.contains_key(name) {
                self.removed_remotes.insert(name.clone());
            }
            if is_redirection(name, values, all) {
                self.redirections.insert(name.clone(), values.clone());
            }
        }
    }

    /// Carries the jail's harmless changes to the real file, and the host's changes to the copy.
    pub fn merge(&mut self) {
        if self.unmerged && self.gap.replacements().is_none() {
            self.failure = self.merge_both_ways().err();
            self.unmerged =
                self.failure.as_ref().is_some_and(|cause| cause.kind() == ErrorKind::AlreadyExists);
        }
    }

    fn merge_both_ways(&mut self) -> io::Result<()> {
        let invalid = || io::Error::other("it or the jail's copy is not a valid config");
        let read = |text: &[u8]| settings(text).ok_or_else(invalid);
        let busy = || io::Error::from(ErrorKind::AlreadyExists);
        let copy_text = self.copy.read()?;
        if copy_text == self.start && self.start == self.trusted {
            self.dropped.clear();
            return Ok(());
        }
        let (start, copy, real) = (read(&self.start)?, read(&copy_text)?, read(&self.trusted)?);
        let is_whole = |all: &Settings| all.keys().any(|name| name.is("core", "repositoryformatversion"));
        if is_whole(&start) && !is_whole(&copy) {
            return Err(io::Error::other("the jail overwrote its copy"));
        }
        let mut changed = changes(&start, &copy);
        changed.retain(|name, new| {
            let on_host = values(&real, name);
            if on_host != values(&start, name) && on_host != new {
                self.overruled.insert(name.clone());
            }
            on_host == values(&start, name)
        });
        let (harmless, rest) = self.sort(&real, changed);
        self.dropped = rest.keys().cloned().collect();
        if !harmless.is_empty() {
            let merged = apply(&self.trusted, &harmless).ok_or_else(invalid)?;
            let lock = self.real.lock()?;
            if self.real.read()? != self.trusted {
                self.gap.stirred = true;
                return Err(busy());
            }
            self.real.overwrite(&merged)?;
            drop(lock);
            self.trusted = merged;
            self.note_redirections(&harmless, &copy);
            self.set_start(apply(&self.start, &harmless).ok_or_else(invalid)?)?;
        }
        // The jail's git fails if it meets this lock, so it is taken only when the host has changed something.
        if real != start {
            let refreshed = apply(&self.trusted, &rest).ok_or_else(invalid)?;
            let _lock = self.copy.lock()?;
            if self.copy.read()? != copy_text {
                return Err(busy());
            }
            self.copy.replace(&refreshed)?;
        }
        self.set_start(self.trusted.clone())
    }

    fn set_start(&mut self, start: Vec<u8>) -> io::Result<()> {
        let record = [self.real.path().as_os_str().as_bytes(), b"\0", &start].concat();
        self.start = start;
        ConfigFile::at(&self.record)?.replace(&record)
    }

    /// Reports on the run. The copy stays for the next run only if a lock kept it from being merged.
    pub fn close(self) {
        let path = self.real.path();
        let tell = |line: String| self.notices.once(line.clone(), || line);
        if !self.redirections.is_empty() {
            let shown = self.redirections.iter().flat_map(|(name, values)| {
                values.iter().flatten().map(|value| format!("{} = {}", name.shown(), value.escape_ascii()))
            });
            tell(format!(
                "the jail gave git new places to fetch from or push to, in {path:?}: {}",
                list(shown)
            ));
        }
        let removed = list(self.removed_remotes.iter().map(Name::shown));
        if !removed.is_empty() {
            tell(format!("the jail removed these from {path:?}: {removed}"));
        }
        let dropped = list(self.dropped.union(&self.overruled).map(Name::shown));
        if !dropped.is_empty() {
            tell(format!("the jail's changes to these keys were not kept in {path:?}: {dropped}"));
        }
        match &self.failure {
            Some(_) if self.unmerged => {
                return tell(format!(
                    "{path:?} is locked, so the jail's changes to it are not merged. The next run tries once \
                     more; if no git is running, remove its .lock file"
                ));
            }
            Some(cause) if path.exists() => {
                tell(format!("the jail's changes to {path:?} were not kept: {cause}"))
            }
            _ => {}
        }
        let _ = fs::remove_file(&self.record);
        self.copy.remove("");
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    let mut items = items.map(|item| item.chars().take(MAX_SHOWN_CHARS).collect::<String>());
    let shown = Vec::from_iter(items.by_ref().take(MAX_NAMED_KEYS)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
