//! Brings one root into order. It has three versions: the real one, the jail's copy, and the base that both started
//! from. The host's changes reach the copy; the jail's reach the host as far as they are vouched for, and what is left
//! between base and copy is pending.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jail::InitChannel;

use super::cover::Restore;
use super::events::{Events, Replacement};
use super::history::History;
use super::pending::Pending;
use super::reconcile::Reconciled;
use super::reporter::Reporter;
use super::roots::ProtectedPaths;
use super::shadows::{Identity, RootRecord, RunMark, Shadow, ShadowRecord, Shadows, identity};
use super::unfinished::Wait;
use crate::baseline::Scope;
use crate::baseline::protected::Role;
use crate::files::folder::open_or_create;
use crate::files::stamp::{Stamp, Time, now};
use crate::files::version;
use crate::files::version::WORK_TREES;
use crate::files::version::{Digest, Listing, Version, Write, below};
use crate::quarantine::Quarantine;
use config::layers::trust;
use host::git::git_folder::CONFIGS;
use host::places::PROJECT_POLICY;

/// How long a program may take over a file that is not covered, before that is judged as it stands.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// For an editor or git to put back a file that it has taken away.
pub(super) const SAVE_WAIT: Duration = Duration::from_millis(100);
const MAX_SUPERSEDED: usize = 256;

/// What one process remembers from round to round.
#[derive(Default)]
pub(crate) struct RoundCache {
    /// The real roots that this jail has a cover on.
    pub(crate) covers: HashMap<PathBuf, Identity>,
    /// The roots that are to be looked at again in a moment, with the time of the first look.
    pub(crate) deferred: BTreeMap<PathBuf, Instant>,
    /// The configs that have been left for a later round to claim.
    pub(crate) awaited_claims: HashSet<PathBuf>,
    pub(crate) pending: BTreeMap<PathBuf, Pending>,
    /// Versions that the host has had during this run, and no longer has.
    pub(crate) superseded: Vec<(PathBuf, Version)>,
    /// The writes to copies for which nothing vouched, so that git is asked once for each.
    pub(crate) refused: HashSet<(Digest, Time)>,
    /// The real paths that were changed, which the tree has yet to learn.
    pub(crate) touched: BTreeSet<PathBuf>,
    /// A program for which covers are lifted is running. It may replace a new file too, so none gets a cover yet.
    pub(crate) is_git_at_work: bool,
    /// Such a program is running, or what it wrote has yet to be judged.
    pub(crate) has_git_written: bool,
    /// A symlink or a config has changed, so other paths may be protected now.
    pub(crate) must_follow: bool,
    /// How long versions for which nothing vouched have been on the host since this was last read.
    pub(crate) exposure: Duration,
}

impl RoundCache {
    pub(crate) fn note_superseded(&mut self, file: &Path, old: Option<&Version>) {
        let old = old.map(|old| (file.to_owned(), old.clone())).filter(|old| !self.superseded.contains(old));
        self.superseded.extend(old.filter(|_| self.superseded.len() < MAX_SUPERSEDED));
    }
}

/// One pass over some roots, under the lock.
pub(crate) struct SyncRound<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) shadows: &'a Shadows,
    pub(crate) found: &'a ProtectedPaths,
    pub(crate) record: &'a mut ShadowRecord,
    pub(crate) memory: &'a mut RoundCache,
    pub(crate) events: &'a mut Events,
    pub(crate) reporter: &'a mut Reporter,
    pub(crate) history: History<'a>,
    /// The names in each work tree's index.
    pub(crate) tracked: HashMap<PathBuf, HashSet<Vec<u8>>>,
    /// The runs whose jails have started, this one's among them once it has.
    pub(crate) runs: &'a [RunMark],
    /// This process's run, unless it serves a subcommand.
    pub(crate) own: Option<&'a str>,
    /// Its jail, while that runs.
    pub(crate) init_channel: Option<&'a InitChannel>,
    /// Its jail has yet to start.
    pub(crate) is_start: bool,
    pub(crate) is_end: bool,
    /// What the view hides or makes read-only.
    pub(crate) fixed: &'a [PathBuf],
    /// Whether a file, which has just been found, is as it was before any of the runs.
    pub(crate) is_old: &'a dyn Fn(&Path, Role, &Stamp) -> bool,
}

/// What is known of the real root as it is about to be read.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) is_hosts: bool,
    pub(crate) is_new: bool,
    pub(crate) wait: Wait,
}

impl SyncRound<'_> {
    pub(crate) fn sync(&mut self, path: &Path, role: Role) -> Result<()> {
        let known = self.record.roots.get(path.as_os_str()).cloned();
        let mut root = RootRecord { role, ..known.clone().unwrap_or_default() };
        let synced = self.sync_root(path, &mut root, known.is_none());
        let is_gone =
            root.identity.is_none() && !root.has_pending && !self.memory.deferred.contains_key(path);
        if is_gone
            && synced.is_ok()
            && root.lifted_by.is_empty()
            && self.shadows.shadow(path).remove().is_ok()
        {
            self.record.roots.remove(path.as_os_str());
        } else if known.is_some() || root.identity.is_some() || root.has_pending {
            self.record.roots.insert(path.into(), root);
        }
        // The jail has taken the modes off a folder above it, so the user's programs cannot read it either. The round
        // at the end opens that folder.
        let is_shut_in =
            || version::look(path).is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied);
        if synced.is_err() && self.init_channel.is_some() && is_shut_in() {
            return Ok(());
        }
        synced.with_context(|| format!("cannot protect {path:?}"))
    }

    fn sync_root(&mut self, path: &Path, root: &mut RootRecord, is_new: bool) -> io::Result<()> {
        let is_live = |id: &String| self.runs.iter().any(|run| run.is_live && run.id == *id);
        root.lifted_by.retain(is_live);
        let real = version::look(path)?;
        let Some(origin) = self.attribute(path, root, real.as_ref(), is_new) else { return Ok(()) };
        let shadow = self.shadows.shadow(path);
        let restores = match self.absorb(path, root, real, &shadow, origin) {
            Err(cause) if !host::shortage::is_of_descriptors(&cause) => {
                Some(self.do_without_copy(path, root, &shadow, origin, cause)?)
            }
            restores => restores?,
        };
        let Some(restores) = restores else { return Ok(()) };
        // The jail's version is about to be in the shadow alone. After a kill, only the record says so.
        let was_swapped = std::mem::take(&mut root.is_swapped);
        let is_recorded = self.record.roots.get(path.as_os_str()).is_some_and(|known| known.has_pending);
        if was_swapped || !restores.is_empty() && root.has_pending && !is_recorded {
            self.record.roots.insert(path.into(), root.clone());
            let _ = self.shadows.write(self.record);
        }
        let is_sealed = self.cover(path, root, &shadow, !restores.is_empty(), origin.wait)?;
        self.restore(path, root, restores)?;
        root.exposed_to.retain(|id| is_live(id) && !(is_sealed && Some(&**id) == self.own));
        // This jail's view will have it covered, unless it is to be removable.
        if self.is_start && self.record.is_made(path) && !root.has_pending {
            root.exposed_to.extend(self.own.map(Into::into));
        }
        root.grace_until = 0;
        if path.ends_with(PROJECT_POLICY)
            && root.exposed_to.is_empty()
            && !self.runs.iter().any(RunMark::has_nesting)
        {
            trust::drop_kept_if_same(&self.scope.places, path);
        }
        Ok(())
    }

    /// Says whose doing the real root is. `None` if it is still being written, and must wait.
    fn attribute(
        &mut self,
        path: &Path,
        root: &mut RootRecord,
        real: Option<&Metadata>,
        is_new: bool,
    ) -> Option<Origin> {
        self.events.drain(self.scope, self.found);
        let replacement = self.events.replacement(path);
        let is_replaced = real.map(identity) != root.identity || replacement != Replacement::None;
        let (is_quiet, is_attended) = (self.runs.is_empty(), self.runs.iter().any(|run| run.is_live));
        let is_hosts = is_quiet
            || !is_new
                && root.exposed_to.is_empty()
                && (!is_replaced || self.is_hosts_save(replacement, real, is_attended));

        let wait = Wait {
            since: self.memory.deferred.remove(path).unwrap_or_else(Instant::now),
            role: root.role,
            is_folder: real.is_some_and(Metadata::is_dir),
            expects_contents: !is_hosts
                && real.is_some_and(Metadata::is_file)
                && !(root.is_placeholder && real.map(identity) == root.identity),
        };
        let is_lifted = !root.lifted_by.is_empty();
        let must_wait = || match real {
            _ if is_lifted && now() < root.grace_until => true,
            None => is_lifted || root.identity.is_some() && self.is_unfinished(path, None, wait),
            Some(_) if is_hosts && !is_replaced => false,
            Some(real) if real.is_dir() => self.has_unfinished_file(path, wait),
            Some(real) => self.is_unfinished(path, Some(&Stamp::of(real)), wait),
        };
        if (self.init_channel.is_some() || is_lifted) && must_wait() {
            self.defer(path, wait);
            return None;
        }
        if is_new || is_replaced {
            root.exposed_to.extend(self.runs.iter().map(|run| run.id.clone()));
            (root.identity, root.is_read_only) = (real.map(identity), false);
            root.is_placeholder &= real.is_some_and(Metadata::is_dir);
            self.memory.covers.remove(path);
        }
        Some(Origin { is_hosts, is_new, wait })
    }

    /// A jail cannot take a cover off, so the one step that does is the host's. A second step may be either's.
    pub(crate) fn is_hosts_save(
        &self,
        replacement: Replacement,
        real: Option<&Metadata>,
        is_attended: bool,
    ) -> bool {
        !self.runs.iter().any(RunMark::has_nesting)
            && match (replacement, real) {
                _ if !is_attended => true,
                (Replacement::Saved, Some(real)) => !real.is_dir(),
                (Replacement::MovedAway | Replacement::Deleted, None) => true,
                _ => false,
            }
    }

    /// Updates the base and the copy. Returns the real files that must be put right once they are covered, or
    /// `None` if that must wait for a file that is still being written.
    fn absorb(
        &mut self,
        path: &Path,
        root: &mut RootRecord,
        real: Option<Metadata>,
        shadow: &Shadow,
        origin: Origin,
    ) -> io::Result<Option<Vec<Restore>>> {
        if root.is_read_only && origin.is_hosts && !self.is_start {
            return Ok(Some(Vec::new()));
        }
        root.is_read_only = false;
        shadow.create(path)?;
        shadow.catch_up_base()?;
        if let Some(real) = &real {
            self.check_kind(path, root, real, shadow, origin)?;
        }
        let (host, base) = (version::list(path, path)?, version::list(&shadow.base, path)?);
        let copy = match version::list(&shadow.copy, path) {
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge && origin.is_hosts => {
                self.reporter.stuck(self.scope.relative(path), &shadow.copy, &cause);
                return Ok(Some(Vec::new()));
            }
            copy => copy?,
        };
        for folder in host
            .folders
            .iter()
            .filter(|folder| !base.folders.contains(folder) || path.join(folder).ends_with(WORK_TREES))
        {
            let _ = open_or_create(&below(&shadow.copy, folder));
            open_or_create(&below(&shadow.base, folder))?;
        }
        let names = BTreeSet::from_iter(host.files.keys().chain(base.files.keys()).chain(copy.files.keys()));
        let is_config_folder = root.role == Role::Config && !names.contains(&PathBuf::new());
        let earlier =
            BTreeMap::from_iter(self.memory.pending.extract_if(.., |_, pending| pending.root == path));
        let (mut restores, mut must_wait) = (Vec::new(), false);
        // Deletions come first, since a file may take the place of a folder.
        let (kept, gone): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| {
            host.files.contains_key(*name) && copy.files.contains_key(*name)
                || !base.files.contains_key(*name)
        });
        for inside in gone.into_iter().chain(kept) {
            if !is_config_folder || CONFIGS.iter().any(|name| inside == Path::new(name)) {
                let stamps = [&host, &base, &copy].map(|listing: &Listing| listing.files.get(inside));
                match self.reconcile((path, inside), root, shadow, origin, stamps)? {
                    Reconciled::Done => {}
                    Reconciled::Refused(restore) => restores.push(restore),
                    Reconciled::Unfinished => {
                        must_wait |= inside.as_os_str().is_empty() || origin.wait.is_within_grace();
                        let file = below(path, inside);
                        self.memory.pending.extend(earlier.get(&file).map(|pending| (file, pending.clone())));
                        self.defer(path, origin.wait);
                    }
                }
            } else if self.is_start && self.runs.iter().all(|run| !run.is_live) {
                // Such as the lock of a git that was killed with its jail.
                version::write(&shadow.copy, inside, None, Write::InPlace)?;
            }
        }
        root.has_pending = false;
        for (file, pending) in self.memory.pending.iter_mut().filter(|(_, pending)| pending.root == path) {
            root.has_pending = true;
            let is_planted = restores.iter().any(|restore: &Restore| below(path, &restore.inside) == *file);
            pending.follow(earlier.get(file), self.init_channel.is_none() && !self.is_end && !is_planted);
        }
        let is_emptied =
            host.files.len() == restores.iter().filter(|it: &&Restore| it.version.is_none()).count();
        root.is_placeholder |= origin.is_new && !origin.is_hosts && is_emptied;
        Ok((!must_wait).then_some(restores))
    }

    /// Fails for what cannot be mounted over, or with.
    fn check_kind(
        &mut self,
        path: &Path,
        root: &RootRecord,
        real: &Metadata,
        shadow: &Shadow,
        origin: Origin,
    ) -> io::Result<()> {
        let is_misplaced = real.is_dir() && (root.role == Role::Pointer || path.ends_with(PROJECT_POLICY));
        if is_misplaced || !(real.is_dir() || real.is_file() || real.is_symlink()) {
            return Err(io::Error::other("it is not a file"));
        }
        if version::look(&shadow.copy)?.is_some_and(|copy| copy.is_dir() != real.is_dir()) {
            let has_files = |top: &Path| version::list(top, path).map(|listing| !listing.files.is_empty());
            if !origin.is_hosts && has_files(&shadow.base)? {
                return Err(io::Error::other("it has changed between a file and a folder"));
            }
            if root.has_pending {
                self.reporter.displaced(self.scope.relative(path), self.keep_all(path, &shadow.copy));
            }
            shadow.remove().and_then(|()| shadow.create(path))?;
        }
        Ok(())
    }

    /// Has the root looked at again in a moment. Its wait goes on, or a jail could have it begin anew without end.
    pub(super) fn defer(&mut self, path: &Path, wait: Wait) {
        self.memory.deferred.insert(path.to_owned(), wait.since);
    }

    pub(super) fn exposed_for(&self, stamp: Option<&Stamp>, wait: Wait) -> Duration {
        let since = Duration::from_nanos(stamp.map_or(0, |stamp| now() - stamp.changed).max(0) as u64);
        since.max(wait.since.elapsed()).clamp(SAVE_WAIT, GRACE)
    }

    /// A root that no shadow can hold is shown read-only if it is the user's, and else goes to quarantine.
    fn do_without_copy(
        &mut self,
        path: &Path,
        root: &mut RootRecord,
        shadow: &Shadow,
        origin: Origin,
        cause: io::Error,
    ) -> io::Result<Vec<Restore>> {
        let Some(real) = version::look(path)? else { return Ok(Vec::new()) };
        if origin.is_hosts || origin.is_new && (self.is_old)(path, root.role, &Stamp::of(&real)) {
            root.is_read_only = !self.memory.covers.contains_key(path);
            if real.is_file() || real.is_dir() && root.role != Role::Pointer {
                self.reporter.read_only(self.scope.relative(path), &cause);
            }
            return Ok(Vec::new());
        }
        self.quarantine().take(path)?;
        self.reporter.quarantined(self.scope.relative(path));
        self.memory.exposure += self.exposed_for(Some(&Stamp::of(&real)), origin.wait);
        for inside in version::list(&shadow.base, path)?.files.keys() {
            version::write(
                path,
                inside,
                version::read(&below(&shadow.base, inside))?.as_ref(),
                Write::ByRenameOnHost,
            )?;
        }
        self.note_replaced(path, root, true).map(|()| Vec::new())
    }

    /// For a real file that this process has put a new one in the place of.
    pub(super) fn note_replaced(
        &mut self,
        file: &Path,
        root: &mut RootRecord,
        is_root: bool,
    ) -> io::Result<()> {
        self.memory.touched.insert(file.to_owned());
        if is_root {
            root.identity = version::look(file)?.as_ref().map(identity);
            root.exposed_to.extend(self.runs.iter().map(|run| run.id.clone()));
            self.memory.covers.remove(file);
            self.events.drain(self.scope, self.found);
            self.events.forget_replacement(file);
        }
        Ok(())
    }

    fn keep_all(&self, path: &Path, copy: &Path) -> io::Result<()> {
        for inside in version::list(copy, path)?.files.keys() {
            version::read(&below(copy, inside))?
                .map(|own| self.quarantine().keep(&below(path, inside), &own))
                .transpose()?;
        }
        Ok(())
    }

    pub(super) fn quarantine(&self) -> Quarantine {
        Quarantine::of(&self.scope.places)
    }
}
