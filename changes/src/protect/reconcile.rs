//! Decides the three versions of one file in a root: what the host gets, what the jail keeps, and what is pending.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::cover::Restore;
use super::events::Replacement;
use super::git_config;
use super::pending::Pending;
use super::shadows::{RootRecord, Shadow, identity};
use super::stand_ins::Concealer;
use super::sync::{Origin, SyncRound};
use super::unfinished::Wait;
use super::vouch::ProposedChange;
use crate::baseline::links;
use crate::baseline::protected::Role;
use crate::files::stamp::Stamp;
use crate::files::version;
use crate::files::version::{Version, Write, below};
use config::layers::trust;
use host::places::PROJECT_POLICY;

/// The jail's copy of one file, as it lies on the disk.
struct CopyOnDisk<'a> {
    concealer: Concealer,
    shown: Option<Version>,
    seen: Option<&'a Stamp>,
}

/// What is left to do about one real file.
pub(super) enum Reconciled {
    Done,
    /// Nothing vouches for it, so the host must get its own version back.
    Refused(Restore),
    /// It is still being written. No version was changed.
    Unfinished,
}

impl SyncRound<'_> {
    /// `stamps` are those of the real file, the base and the copy.
    pub(super) fn reconcile(
        &mut self,
        (path, inside): (&Path, &Path),
        root: &mut RootRecord,
        shadow: &Shadow,
        origin: Origin,
        stamps: [Option<&Stamp>; 3],
    ) -> io::Result<Reconciled> {
        let (file, is_single, role) = (&below(path, inside), inside.as_os_str().is_empty(), root.role);
        let is_hosts = origin.is_hosts
            || origin.is_new && stamps[0].is_some_and(|stamp| (self.is_old)(file, role, stamp));
        // Through a second name the jail could write it past its cover.
        let has_second_name = stamps[0]
            .is_some_and(|stamp| stamp.links > 1 && !links::second_names(self.scope).contains(&stamp.inode));
        if has_second_name && stamps[0].is_some_and(|stamp| stamp.kind().is_file()) {
            links::part(file)?;
            self.note_replaced(file, root, is_single)?;
        }
        // Each run must learn the secrets of a settings file anew.
        if is_hosts && is_unchanged(stamps) && !Concealer::applies_to(file, role) {
            return Ok(Reconciled::Done);
        }
        let seen = version::look(file)?.map(|metadata| Stamp::of(&metadata));
        let (old_base, shown) =
            (version::read(&below(&shadow.base, inside))?, version::read(&below(&shadow.copy, inside))?);
        root.is_placeholder |= is_single && root.has_pending && old_base.is_none();
        let host =
            version::read(file)?.filter(|host| !(is_single && root.is_placeholder && host.bytes.is_empty()));
        if self.must_be_claimed_first(file, role, is_single, host.as_ref()) {
            return Ok(Reconciled::Unfinished);
        }
        let mut concealer = match role == Role::Config && self.record.is_made(path) {
            true => Concealer::None,
            false => Concealer::of(shadow, file, role),
        };
        let old_copy = concealer.reveal(old_base.as_ref(), shown.clone());
        if let Some((finder, host)) = self.scope.finder.as_ref().zip(host.as_ref()) {
            concealer.learn(finder, shadow, file, host)?;
        }
        let on_disk = CopyOnDisk { concealer, shown, seen: stamps[2] };
        self.events.drain(self.scope, self.found);
        let is_hosts = is_hosts
            && (!is_single || self.is_start || self.events.replacement(path) != Replacement::Doubtful);
        let is_gits = root.grace_until > 0 || !root.lifted_by.is_empty() || self.memory.has_git_written;
        let (mut base, mut copy) =
            (old_base.clone(), if root.is_swapped { host.clone() } else { old_copy.clone() });
        if role == Role::Config && !git_config::is_sound(base.as_ref(), copy.as_ref()) {
            if base.as_ref().is_some_and(|base| !base.bytes.is_empty()) {
                self.reporter.overwritten(&git_config::known_as(file));
            }
            copy.clone_from(&base);
        }
        let meant = |version| match role {
            Role::Config => git_config::without_probe(old_base.as_ref(), version),
            _ => version,
        };
        copy = meant(copy);
        if host != base {
            let proposed = meant(host.clone());
            let step = ProposedChange {
                file,
                role,
                base: old_base.as_ref(),
                proposed: proposed.as_ref(),
                is_gits: true,
            };
            base = if is_hosts { proposed.clone() } else { self.admit(&step) };
            // A write may have begun since the root was looked at. Half a file is never vouched for, so only a refusal
            // needs this second look.
            if base != host
                && self.init_channel.is_some()
                && self.is_unfinished(file, seen.as_ref(), origin.wait)
            {
                return Ok(Reconciled::Unfinished);
            }
            if is_hosts && self.init_channel.is_some() {
                self.memory.note_superseded(file, old_base.as_ref());
            }
            // Neither a mount nor a shadow can make a symlink or a pointer the jail's alone.
            if base != host
                && is_single
                && host.as_ref().is_some_and(|host| host.is_link() || role == Role::Pointer)
            {
                return Err(io::Error::other("it leads elsewhere"));
            }
            copy = self.merge(file, role, [old_base.as_ref(), proposed.as_ref(), copy.as_ref()]);
            if base != host && copy != old_copy || root.is_swapped && !root.lifted_by.is_empty() {
                self.memory.exposure += self.exposed_for(seen.as_ref(), origin.wait);
            }
        }
        // A mount cannot hide a name.
        if is_single && copy.is_none() && base.is_some() {
            self.reporter.put_back(self.scope.relative(file));
            copy.clone_from(&base);
        }
        let is_same = |one: &Option<Version>, other: &Option<Version>| match role {
            Role::Config => git_config::is_same(one.as_ref(), other.as_ref()),
            _ => one == other,
        };
        let written = (version::digest(file, copy.as_ref()), stamps[2].map_or(0, |stamp| stamp.changed));
        let is_judged = base != host
            || self.is_start && self.runs.is_empty()
            || copy.is_some()
                && self.memory.refused.contains(&written)
                && !self.record.receipts.contains(&written.0);
        if !is_same(&copy, &base) && !is_judged {
            let admitted = self.admit(&ProposedChange {
                file,
                role,
                base: base.as_ref(),
                proposed: copy.as_ref(),
                is_gits,
            });
            if admitted != base
                && self.cross(
                    (path, inside),
                    root,
                    origin.wait,
                    seen.as_ref(),
                    [base.as_ref(), admitted.as_ref()],
                )?
            {
                return self
                    .store(
                        (path, inside),
                        root,
                        origin.wait,
                        shadow,
                        [old_base, old_copy, admitted, copy],
                        on_disk,
                    )
                    .map(|()| Reconciled::Done);
            }
        }
        if !self.memory.deferred.contains_key(path) && !is_same(&copy, &base) {
            self.memory.refused.insert(written);
        }
        if file.ends_with(PROJECT_POLICY) && !is_hosts && base != old_base {
            old_base.iter().try_for_each(|old| trust::keep(&self.scope.places, file, &old.bytes))?;
        }
        root.is_placeholder &= !is_single || base.is_none();
        let restore =
            (base != host).then(|| Restore { inside: inside.to_owned(), seen, version: base.clone() });
        self.store((path, inside), root, origin.wait, shadow, [old_base, old_copy, base, copy], on_disk)?;
        Ok(restore.map_or(Reconciled::Done, Reconciled::Refused))
    }

    /// A new repository's config may get a harmful key after this round has claimed names. Covered as a single file,
    /// it could not be saved again, so it waits once for the next round to put it behind its link.
    fn must_be_claimed_first(
        &mut self,
        file: &Path,
        role: Role,
        is_single: bool,
        host: Option<&Version>,
    ) -> bool {
        let must_wait = role == Role::Config
            && is_single
            && self.init_channel.is_some()
            && self.record.is_made(file)
            && host.is_some_and(|config| !git_config::is_harmless(file, config))
            && self.memory.awaited_claims.insert(file.to_owned());
        if must_wait {
            self.events.due.roots.insert(file.to_owned());
        }
        must_wait
    }

    /// The jail's version with the host's change. If they do not merge, the jail's goes to quarantine.
    fn merge(
        &mut self,
        file: &Path,
        role: Role,
        [base, host, copy]: [Option<&Version>; 3],
    ) -> Option<Version> {
        if role == Role::Config && copy != base {
            return git_config::merge(base, host, copy);
        }
        // A config turns into a pointer when it is put behind its link.
        let is_changed = copy != base && !(role == Role::Pointer && git_config::is_same(base, copy));
        let Some(own) = copy.filter(|_| is_changed && copy != host) else { return host.cloned() };
        let texts = base.zip(host).filter(|(base, host)| [base, host, own].iter().all(|it| !it.is_link()));
        let merged = texts.and_then(|(base, host)| {
            crate::files::merge::merge_cleanly([&base.bytes, &host.bytes, &own.bytes])
        });
        merged.map(|bytes| own.with(bytes)).or_else(|| {
            self.reporter.displaced(self.scope.relative(file), self.quarantine().keep(file, own));
            host.cloned()
        })
    }

    /// Writes the second version in place of the first on the host. Returns false if that must wait.
    fn cross(
        &mut self,
        (path, inside): (&Path, &Path),
        root: &mut RootRecord,
        wait: Wait,
        seen: Option<&Stamp>,
        [old, new]: [Option<&Version>; 2],
    ) -> io::Result<bool> {
        let (file, is_single) = (below(path, inside), inside.as_os_str().is_empty());
        if file.ends_with(PROJECT_POLICY) {
            old.iter().try_for_each(|old| trust::keep(&self.scope.places, &file, &old.bytes))?;
        }
        let is_as_seen = version::look(&file)?.map(|metadata| Stamp::of(&metadata)).as_ref() == seen;
        let written = match new {
            _ if !is_as_seen => Err(ErrorKind::ResourceBusy.into()),
            Some(config) if root.role == Role::Config && !is_single => {
                git_config::replace(&file, seen, config)
            }
            _ => version::write(
                path,
                inside,
                new,
                if is_single { Write::InPlaceOnHost } else { Write::ByRenameOnHost },
            ),
        };
        match written {
            Err(busy) if busy.kind() == ErrorKind::ResourceBusy => self.defer(path, wait),
            Err(cause) => {
                self.reporter.stuck(self.scope.relative(&file), &self.shadows.shadow(path).copy, &cause)
            }
            Ok(()) => {
                if root.role == Role::Config {
                    self.reporter.new_places(&git_config::known_as(&file), git_config::new_places(old, new));
                }
                // git removes a folder that it has emptied, which a mount keeps in place until the end.
                root.is_placeholder =
                    !is_single && (root.is_placeholder || new.is_none() && root.role == Role::Listed);
                self.memory.touched.insert(file);
                if version::look(path)?.as_ref().map(identity) != root.identity {
                    self.note_replaced(path, root, true)?;
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `versions` are the base and the copy as they were, and as they are to be.
    fn store(
        &mut self,
        (path, inside): (&Path, &Path),
        root: &RootRecord,
        wait: Wait,
        shadow: &Shadow,
        versions: [Option<Version>; 4],
        CopyOnDisk { concealer, shown, seen }: CopyOnDisk,
    ) -> io::Result<()> {
        let ([old_base, old_copy, base, copy], file) = (versions, below(path, inside));
        let new = concealer.conceal(base.as_ref(), copy.as_ref());
        // Another jail's placeholders are replaced only at the start, or two jails would do so in turn without end.
        let is_outdated = match concealer {
            Concealer::Settings(_) if self.is_start => new != shown,
            _ => concealer.conceal(base.as_ref(), shown.as_ref()) != shown,
        };
        if copy != old_copy || is_outdated {
            // A new file has no older version that could come back.
            if base != old_base && old_base.is_some() {
                shadow.announce_base(inside, new.as_ref(), base.as_ref());
            }
            let written = match &new {
                Some(config) if root.role == Role::Config && seen.is_some() && file != path => {
                    git_config::replace(&shadow.copy.join(inside), seen, config)
                }
                _ => version::write(&shadow.copy, inside, new.as_ref(), Write::InPlace),
            };
            match written {
                // With the base as it was, the next look finds the same change.
                Err(busy) if busy.kind() == ErrorKind::ResourceBusy => {
                    self.defer(path, wait);
                    return Ok(());
                }
                // The jail has put something of its own in the way.
                Err(cause) if !host::shortage::is_of_room(&cause) && file != path && copy == base => {}
                other => other?,
            }
        }
        if base != old_base {
            shadow.set_base(inside, base.as_ref())?;
            self.memory.must_follow |= root.role == Role::Config
                || self.found.is_named(&file)
                || base.as_ref().is_some_and(Version::is_link);
        }
        if copy != base && !(root.role == Role::Config && git_config::is_same(base.as_ref(), copy.as_ref())) {
            self.memory.pending.insert(file.clone(), Pending::new(path, file, root.role, base, copy));
        }
        Ok(())
    }
}

/// Whether the real file, the base and the copy are the same, going by their sizes and times. A jail that forges a
/// time only keeps its change to itself.
fn is_unchanged(stamps: [Option<&Stamp>; 3]) -> bool {
    let [Some(host), Some(base), Some(copy)] = stamps else { return false };
    let outline = |stamp: &Stamp| (stamp.size, stamp.modified, stamp.mode & 0o170100);
    outline(host) == outline(base) && outline(copy) == outline(base) && !host.is_as_late_as(base.changed)
}
