//! The first part of a round: finds the roots, notes which are a jail's own work, and claims names ahead of the jail.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

use super::claims;
use super::events::WorkDue;
use super::keeper::{ShadowKeeper, Stage};
use super::shadows::{RootRecord, RunMark, ShadowRecord, identity};
use crate::baseline::protected::Role;
use crate::baseline::tree::Snapshot;
use crate::files::stamp::{Stamp, Time};
use crate::files::version::{self, WORK_TREES};
use host::git::git_folder;

impl ShadowKeeper {
    /// Finds the roots anew. A new repository must be known as a jail's before any root in it is recorded, or it would
    /// pass for the user's.
    pub(super) fn search(&mut self, tree: &Snapshot, runs: &[RunMark]) {
        self.found.search(&self.scope, tree);
        self.follow_moves(runs);
        if !runs.is_empty() {
            self.note_made();
        }
    }

    /// A root moves with the folder that it is in, and so does the mount on it. Its shadow follows if the jail was free to
    /// move it, or if only the user can have.
    fn follow_moves(&mut self, runs: &[RunMark]) {
        // Each jail has had such a root covered and its folders pinned since it began.
        let is_out_of_reach = |root: &RootRecord| {
            let born = root.identity.and_then(|(_, born)| born?.duration_since(UNIX_EPOCH).ok());
            let is_older = |run: &RunMark| born.is_some_and(|born| (born.as_nanos() as Time) < run.began);
            root.role == Role::Listed
                && !root.is_placeholder
                && root.exposed_to.is_empty()
                && !runs.is_empty()
                && runs.iter().all(|run| is_older(run) && !run.has_nesting())
        };
        let identity_at = |path: &Path| version::look(path).ok().flatten().as_ref().map(identity);
        let new = self.found.roots.keys().filter(|path| !self.record.roots.contains_key(path.as_os_str()));
        for to in Vec::from_iter(new.cloned()) {
            let is_moved = |(from, root): &(&OsString, &RootRecord)| {
                (root.is_placeholder || is_out_of_reach(root))
                    && root.identity.is_some()
                    && root.identity == identity_at(&to)
                    && identity_at(from.as_ref()) != root.identity
                    && Path::new(from).file_name() == to.file_name()
            };
            let may_follow = |(from, root): &(&OsString, &RootRecord)| {
                self.is_jails_own(from.as_ref()) == root.is_placeholder
            };
            let from = self
                .record
                .roots
                .iter()
                .filter(is_moved)
                .find(may_follow)
                .map(|(from, _)| PathBuf::from(from));
            if let Some(from) = from.filter(|from| self.shadows.rename(from, &to).is_ok()) {
                let (root, cover) =
                    (self.record.roots.remove(from.as_os_str()), self.memory.covers.remove(&from));
                self.record.roots.extend(root.map(|root| (to.clone().into(), root)));
                self.memory.pending.retain(|_, pending| pending.root != from);
                self.memory.covers.extend(cover.map(|cover| (to.clone(), cover)));
                self.memory.deferred.insert(to, std::time::Instant::now());
            }
        }
    }

    /// A repository that a jail made becomes the user's once they have worked in it.
    pub(super) fn forget_used_repositories(&mut self) {
        self.record.made.retain(|top, left| *left != 0 && last_change(top.as_ref()) == *left);
    }

    /// Notes the repositories and work trees that have appeared during a run.
    fn note_made(&mut self) {
        let Self { record, found, scope, .. } = self;
        let has_roots = |record: &ShadowRecord, top: &Path| {
            record.roots.keys().any(|root| Path::new(root).starts_with(top))
        };
        let pointers = found.roots.keys().filter(|root| root.ends_with(".git"));
        for git in found.git_folders.iter().chain(pointers) {
            if record.is_whole && !record.is_made(git) && !has_roots(record, git) {
                let top = git
                    .parent()
                    .filter(|top| git.ends_with(".git") && *top != scope.roots[0] && !has_roots(record, top));
                record.made.insert(top.unwrap_or(git).into(), 0);
            }
        }
    }

    pub(super) fn claim(&mut self, tree: &Snapshot, runs: &[RunMark], due: &mut WorkDue) -> Result<()> {
        let (scope, is_first) = (self.scope.clone(), matches!(self.stage, Stage::Start | Stage::Visit));
        let is_open = |path: &Path| !scope.closed.iter().any(|closed| path.starts_with(closed));
        let mut wanted = Vec::new();
        for git in self.found.git_folders.clone().into_iter().filter(|git| is_open(git)) {
            // A bare repository among the project's files may be a tracked one.
            let is_linkable = scope.roots[1..].iter().any(|root| git.starts_with(root))
                || git.iter().any(|name| name == ".git");
            let is_due = due.is_all
                || due.folders.contains(&git)
                || due.roots.iter().any(|root| root.parent() == Some(&git));
            if is_linkable && is_due {
                let mut claims = std::mem::take(&mut self.claims);
                let claimed = self.with_round(runs, |round| round.claim_git(&mut claims, &git, is_first));
                self.claims = claims;
                due.roots.extend(claimed.with_context(|| format!("cannot protect {git:?}"))?);
            }
            let has_hooks = tree.folder(&git).is_none_or(|git| git.has("hooks") || !git.has("objects"));
            wanted
                .extend((is_linkable && !has_hooks && !self.record.is_made(&git)).then(|| git.join("hooks")));
        }
        // `git clone` and project generators want a folder that is empty, or has only `.git`.
        let top = tree
            .roots
            .first()
            .filter(|top| top.files.len() + top.folders.len() > usize::from(top.has(".git")));
        let Some(top) = top.filter(|_| self.stage == Stage::Start) else { return Ok(()) };
        wanted.extend(claims::expected_folders(&scope, |name| top.has(name)));
        let has_agent =
            top.folder(".claude").is_some() || wanted.iter().any(|folder| folder.ends_with(".claude"));
        wanted.extend((has_agent && top.has(".git")).then(|| scope.roots[0].join(WORK_TREES)));
        for folder in wanted
            .into_iter()
            .filter(|folder| is_open(folder) && !super::roots::is_open(&scope, folder, Role::Hooks))
        {
            // What this process cannot make, the jail cannot either.
            let made = host::store::open_parent(&folder)
                .and_then(|(at, name)| Ok(rustix::fs::mkdirat(at, name, 0o777.into())?));
            if made.is_ok() {
                self.record.claimed.insert(folder.clone().into());
                self.memory.touched.insert(folder);
            }
        }
        Ok(())
    }

    /// Drops the shadows of paths that are no longer protected.
    pub(super) fn forget_unprotected(&mut self, tree: &Snapshot, runs: &[RunMark]) {
        if runs.is_empty() && self.record.roots.len() != self.found.searched {
            self.found.search(&self.scope, tree);
            let Self { record, found, shadows, scope, .. } = self;
            record.roots.retain(|path, root| {
                if root.has_pending {
                    found.add(scope, path.into(), root.role);
                }
                root.has_pending
                    || found.roots.contains_key(Path::new(path))
                    || shadows.shadow(path.as_ref()).remove().is_err()
            });
        }
    }
}

/// It moves whenever git writes in the repository, or its config or hooks are changed.
pub(super) fn last_change(top: &Path) -> Time {
    let git = git_folder::of(top).map_or_else(|| top.to_owned(), |git| git.own);
    let paths = [git.join("config"), git.join("hooks"), git];
    paths.iter().filter_map(|path| Some(Stamp::of(&path.symlink_metadata().ok()?).changed)).max().unwrap_or(0)
}
