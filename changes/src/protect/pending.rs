//! The changes to protected paths that only the jail has, and what the subcommands do with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::git_config;
use super::keeper::ShadowKeeper;
use super::shadows::Shadows;
use super::stand_ins::Concealer;
use super::visit::visit;
use crate::baseline::Scope;
use crate::baseline::protected::Role;
use crate::baseline::protected::ShadowChange;
use crate::files::change::{Change, Class, State};
use crate::files::patch::Side;
use crate::files::version;
use crate::files::version::{Digest, Version};
use crate::quarantine::Quarantine;
use host::places::Places;

/// A protected file of which the jail has a version that nothing vouches for.
#[derive(Clone)]
pub struct Pending {
    pub(super) root: PathBuf,
    pub(super) file: PathBuf,
    pub(super) role: Role,
    pub(super) base: Option<Version>,
    pub(super) copy: Option<Version>,
    pub(super) since: Instant,
    /// The user has been asked, or told.
    pub(super) is_told: bool,
    /// An earlier run left it.
    pub(super) is_inherited: bool,
}

impl Pending {
    pub(super) fn new(
        root: &Path,
        file: PathBuf,
        role: Role,
        base: Option<Version>,
        copy: Option<Version>,
    ) -> Self {
        Self {
            root: root.into(),
            file,
            role,
            base,
            copy,
            since: Instant::now(),
            is_told: false,
            is_inherited: false,
        }
    }

    /// Takes over from what was pending at this path in the round before.
    pub(super) fn follow(&mut self, earlier: Option<&Self>, is_inherited: bool) {
        let keys = |it: &Self| git_config::changed_keys(it.base.as_ref(), it.copy.as_ref());
        let is_same = |earlier: &&Self| {
            earlier.copy == self.copy
                || self.role == Role::Config && earlier.base != self.base && keys(earlier) == keys(self)
        };
        (self.since, self.is_told, self.is_inherited) = match earlier.filter(is_same) {
            Some(earlier) => (earlier.since, earlier.is_told, earlier.is_inherited),
            None => (self.since, is_inherited, is_inherited),
        };
    }

    pub(super) fn digest(&self) -> Digest {
        version::digest(&self.file, self.copy.as_ref())
    }

    /// The file's absolute path, as git and the user know it.
    pub fn path(&self) -> PathBuf {
        if self.role == Role::Config { git_config::known_as(&self.file) } else { self.file.clone() }
    }

    pub(crate) fn shown(&self, scope: &Scope) -> PathBuf {
        scope.relative(&self.path()).to_owned()
    }

    /// Whether `apply` takes it for `named`, which must not be a mere folder above what is protected.
    pub(crate) fn is_named_by(&self, named: &Path) -> bool {
        self.path() == named || self.file.starts_with(named) && named.starts_with(&self.root)
    }

    /// Where the jail's version is, unless it has removed the file.
    pub fn kept_at(&self, places: &Places) -> Option<PathBuf> {
        let inside = self.file.strip_prefix(&self.root).ok().filter(|_| self.copy.is_some())?;
        Some(version::below(&Shadows::of(places).shadow(&self.root).copy, inside))
    }

    pub(crate) fn change(&self, scope: &Scope) -> Change {
        let state = |version: &Option<Version>| match version {
            None => State::Absent,
            Some(link) if link.is_link() => {
                State::Symlink(std::os::unix::ffi::OsStringExt::from_vec(link.bytes.clone()))
            }
            Some(file) => State::File { mode: file.mode & 0o777, size: file.bytes.len() as u64 },
        };
        Change {
            path: self.shown(scope),
            base: Some(state(&self.base)),
            new: state(&self.copy),
            class: Class::Ordinary,
        }
    }

    pub(crate) fn sides(&self) -> (Side, Side) {
        let side = |version: &Option<Version>| {
            version.as_ref().map_or(Side::NONE, |it| Side::held(it.git_mode(), it.bytes.clone()))
        };
        (side(&self.base), side(&self.copy))
    }
}

impl ShadowKeeper {
    pub(super) fn report_pending(&mut self, wanted: impl Fn(&Pending) -> bool) {
        let mut new = Vec::new();
        for pending in self.memory.pending.values_mut().filter(|pending| !pending.is_told && wanted(pending))
        {
            pending.is_told = true;
            // An installer that writes its files again has changed nothing.
            if self.pending_at_start.get(&pending.file).is_none_or(|old| old.copy != pending.copy) {
                new.push(pending.clone());
            }
        }
        self.report(&new);
    }

    /// Many files in one protected folder get one line.
    pub(super) fn report(&mut self, changes: &[Pending]) {
        let mut by_folder = BTreeMap::<&Path, Vec<PathBuf>>::new();
        for pending in changes {
            let path = pending.shown(&self.scope);
            let folder = pending.file.parent().filter(|folder| folder.starts_with(&pending.root));
            match (pending.role, folder, &pending.copy) {
                (Role::Config, ..) => self.reporter.pending_keys(
                    &path,
                    git_config::changed_keys(pending.base.as_ref(), pending.copy.as_ref()),
                ),
                (_, Some(folder), Some(_)) => by_folder.entry(folder).or_default().push(path),
                _ => self.reporter.pending(&path, pending.copy.is_none()),
            }
        }
        for (folder, files) in by_folder {
            self.reporter.pending_in(self.scope.relative(folder), &files);
        }
    }

    /// The next round takes these very versions to the host, if the jail still has them.
    pub(super) fn approve(&mut self, approved: &[Pending]) -> Result<()> {
        self.locked(|this, _| {
            this.record.receipts.extend(approved.iter().map(Pending::digest));
            Ok(())
        })
    }

    /// Gives the jail the host's versions again. With `keeps`, its own go to quarantine. Returns how many.
    pub(super) fn drop_pending(&mut self, wanted: impl Fn(&Pending) -> bool, keeps: bool) -> Result<usize> {
        let _lock = self.shadows.lock()?;
        let dropped = Vec::from_iter(self.memory.pending.extract_if(.., |_, pending| wanted(pending)));
        for (file, pending) in &dropped {
            let quarantine = Quarantine::of(&self.scope.places);
            let kept = pending
                .copy
                .iter()
                .filter(|_| keeps)
                .try_for_each(|own| quarantine.keep(&pending.path(), own));
            let (shadow, inside) = (self.shadows.shadow(&pending.root), file.strip_prefix(&pending.root)?);
            kept.and_then(|()| {
                Concealer::of(&shadow, file, pending.role).write(&shadow, inside, pending.base.as_ref())
            })
            .with_context(|| format!("cannot drop the jail's version of {file:?}"))?;
        }
        Ok(dropped.len())
    }
}

/// Whether it is worth a walk of the project to list them.
fn may_exist(places: &Places) -> bool {
    let shadows = Shadows::of(places);
    shadows.read().roots.values().any(|root| root.has_pending)
        || !shadows.runs().is_ok_and(|runs| runs.is_empty())
}

/// All that is pending in the project, sorted by path.
pub struct Changes {
    /// The project that was searched.
    pub scope: Arc<Scope>,
    /// The changes.
    pub all: Vec<Pending>,
}

impl Changes {
    /// Brings the shadows into order and lists what is pending.
    pub fn of(places: &Arc<Places>) -> Result<Self> {
        let default = || Arc::new(Scope::new(places, &Arc::default()));
        if !may_exist(places) {
            return Ok(Self { scope: default(), all: Vec::new() });
        }
        let scope = crate::protect::visit::subcommand_scope(places)?;
        let mut all = visit(&scope, |keeper| Ok(Vec::from_iter(keeper.memory.pending.values().cloned())))?;
        all.sort_by_key(Pending::path);
        Ok(Self { scope, all })
    }

    /// Takes the jail's versions to the host. Fails, naming it, if one of them is still pending afterwards.
    pub fn accept(&self, chosen: &[Pending]) -> Result<()> {
        if chosen.is_empty() {
            return Ok(());
        }
        visit(&self.scope, |keeper| keeper.approve(chosen))?;
        let left = Self::of(&self.scope.places)?
            .all
            .into_iter()
            .find(|left| chosen.iter().any(|it| it.file == left.file));
        left.map_or(Ok(()), |left| {
            anyhow::bail!(
                "{:?} is still pending; it may have just changed, so look again",
                left.shown(&self.scope)
            )
        })
    }

    /// Gives the jail the host's versions again.
    pub fn drop(&self, chosen: &[Pending]) -> Result<()> {
        if chosen.is_empty() {
            return Ok(());
        }
        visit(&self.scope, |keeper| {
            keeper.drop_pending(|pending| chosen.iter().any(|it| it.file == pending.file), false).map(drop)
        })
    }
}

impl ShadowChange {
    /// The file's absolute path, as git and the user know it.
    pub fn path(&self) -> PathBuf {
        if self.role == Role::Config { git_config::known_as(self.file.as_ref()) } else { (&self.file).into() }
    }
}

pub(super) fn differences(
    before: &BTreeMap<PathBuf, Pending>,
    after: &BTreeMap<PathBuf, Pending>,
) -> Vec<ShadowChange> {
    let all = after.values().chain(before.values().filter(|old| !after.contains_key(&old.file)));
    let difference = |Pending { root, file, role, .. }: &Pending| {
        let (old, new) = (before.get(file), after.get(file).map(Pending::digest));
        let before = old.map(|old| old.copy.clone());
        (old.map(Pending::digest) != new).then(|| ShadowChange {
            root: root.into(),
            file: file.into(),
            role: *role,
            before,
            after: new,
        })
    };
    all.filter_map(difference).collect()
}

/// For `undo --run`: gives the jail the versions that it had before, where they have not changed again. Returns what
/// this changed in turn.
pub(crate) fn reverse(scope: &Arc<Scope>, changed: &[ShadowChange]) -> Result<Vec<ShadowChange>> {
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let before = visit(scope, |keeper| {
        keeper.locked(|this, _| {
            for ShadowChange { root, file, role, before, after } in changed {
                let now = this.memory.pending.get(Path::new(file));
                if now.map(Pending::digest) == *after {
                    let version = before.clone().or_else(|| Some(now?.base.clone())).flatten();
                    let shadow = this.shadows.shadow(root.as_ref());
                    shadow.create(root.as_ref())?;
                    let concealer = Concealer::of(&shadow, file.as_ref(), *role);
                    concealer.write(&shadow, Path::new(file).strip_prefix(root)?, version.as_ref())?;
                    let known = this.record.roots.entry(root.clone()).or_default();
                    (known.role, known.has_pending) = (*role, true);
                }
            }
            Ok(this.memory.pending.clone())
        })
    })?;
    visit(scope, |keeper| Ok(differences(&before, &keeper.memory.pending)))
}
