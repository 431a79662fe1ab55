//! The end of a run, and what a run that crashed left undone.
//!
//! An unfinished rebase with an `exec` line, or a merge strategy with a slash in its name, then goes to quarantine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::discover::last_change;
use super::events::WorkDue;
use super::history::History;
use super::keeper::{ShadowKeeper, Stage};
use super::{cover, vouch};
use crate::baseline::tree::Snapshot;
use crate::baseline::{self, ProtectionSummary, Walk};
use crate::files::stamp::Stamp;
use crate::files::version;
use crate::quarantine::Quarantine;
use config::layers::trust;
use host::places::PROJECT_POLICY;
use host::text::quoted;

/// The files in a git folder that say what remains of a rebase or a cherry-pick.
const STEPS: [&str; 3] = ["rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"];

impl ShadowKeeper {
    /// After a round of everything, under the lock.
    pub(super) fn forget_crashed(&mut self) -> Result<()> {
        let runs = self.shadows.runs()?;
        let Some(since) =
            runs.iter().filter(|run| !run.is_live || self.stage == Stage::End).map(|run| run.began).min()
        else {
            return Ok(());
        };
        // A rebase that another jail is in the middle of writes these all the time.
        let is_alone = runs.iter().all(|run| !run.is_live || Some(&run.id) == self.own.as_ref());
        let files = self.found.git_folders.iter().flat_map(|git| STEPS.map(|name| git.join(name)));
        for file in files.filter(|file| file.symlink_metadata().is_ok()) {
            let is_new =
                |path: &Path| path.symlink_metadata().is_ok_and(|it| Stamp::of(&it).changed >= since);
            let runs_program = || {
                version::read(&file).map_or(true, |it| {
                    it.is_some_and(|it| it.is_link() || vouch::runs_program(&file, &it.bytes))
                })
            };
            if (is_alone || self.stage == Stage::End)
                && file.ancestors().take(2).any(is_new)
                && runs_program()
            {
                Quarantine::of(&self.scope.places)
                    .take(&file)
                    .with_context(|| format!("cannot quarantine {file:?}"))?;
                self.reporter.quarantined(self.scope.relative(&file));
                self.memory.touched.insert(file);
            }
        }
        runs.iter().filter(|run| !run.is_live).for_each(|run| self.shadows.unmark(&run.id));
        Ok(())
    }

    pub(super) fn settle_history(&mut self, is_start: bool) -> Result<()> {
        let mark = self.shadows.folder.join(self.own.as_deref().unwrap_or_default());
        let mut history = History::new(&self.scope, &self.found);
        let commits = history.settle(&mark, is_start, &self.memory.superseded)?;
        let line = |(commit, path): (proxy::git::Id, PathBuf)| {
            format!("{:.12} ({})", commit.to_string(), quoted(self.scope.relative(&path)))
        };
        self.reporter.commits(commits.into_iter().map(line).collect());
        Ok(())
    }

    /// The jail must have ended. If this fails, the next run tries again.
    pub(crate) fn finish(
        &mut self,
        walk: &Walk,
        tree: &mut Snapshot,
        prompter: &super::FileChangePrompter,
    ) -> Result<ProtectionSummary> {
        self.stage = Stage::End;
        self.init_channel = None;
        self.locked(|this, runs| {
            let own = this.own.clone().unwrap_or_default();
            this.record.roots.values_mut().for_each(|root| _ = root.lifted_by.remove(&own));
            this.judge(walk, tree, runs, WorkDue::all())
        })?;
        while let Some(due) = self.ask_now(prompter) {
            self.round(walk, tree, due)?;
        }
        self.retry_deferred(walk, tree)?;
        self.report_pending(|_| true);
        let settled = self.settle_history(false);
        if self.scope.places.state != self.scope.places.lasting_state {
            self.drop_pending(|_| true, true)?;
        }
        let protection = self.protection();
        self.events.stop();
        self.leave(walk, tree)?;
        self.reporter.finish();
        // The refs then stay open, and the next run takes them in.
        let _ = settled;
        Ok(protection)
    }

    /// For what a git on the host has locked just now.
    pub(super) fn retry_deferred(&mut self, walk: &Walk, tree: &mut Snapshot) -> Result<()> {
        let began = std::time::Instant::now();
        while !self.memory.deferred.is_empty() && began.elapsed() < super::sync::GRACE {
            std::thread::sleep(super::watch::SETTLE);
            self.round(walk, tree, WorkDue::default())?;
        }
        Ok(())
    }

    /// Removes the run's mark. The last to leave also takes away what was put in the project for the jails.
    pub(super) fn leave(&mut self, walk: &Walk, tree: &mut Snapshot) -> Result<()> {
        self.locked(|this, runs| {
            this.forget_crashed()?;
            if runs.iter().all(|run| !run.is_live || Some(&run.id) == this.own.as_ref()) {
                this.release();
            }
            this.record
                .roots
                .values_mut()
                .for_each(|root| root.exposed_to.retain(|id| Some(id) != this.own.as_ref()));
            // Before the record is saved: with no run, it is not asked who can reach what.
            if let Some(own) = &this.own {
                this.shadows.unmark(own);
            }
            this.mark = None;
            Ok(())
        })?;
        self.refresh(walk, tree).map(drop)
    }

    fn release(&mut self) {
        let Self { record, memory, scope, .. } = self;
        for git in self.claims.held() {
            let _ = self.claims.release(&git);
            memory.touched.insert(git.join("config"));
        }
        let placeholders =
            record.roots.iter().filter(|(_, root)| root.is_placeholder).map(|(path, _)| path.clone());
        for path in placeholders.chain(std::mem::take(&mut record.claimed)).rev().map(PathBuf::from) {
            memory.touched.extend(cover::remove_placeholder(&path).is_ok().then_some(path));
        }
        for policy in record.roots.keys().map(Path::new).filter(|root| root.ends_with(PROJECT_POLICY)) {
            trust::drop_kept_if_same(&scope.places, policy);
        }
        for (top, left) in
            record.made.iter_mut().filter(|(top, _)| Path::new(top) != scope.roots[0].join(".git"))
        {
            *left = last_change(top.as_ref());
        }
    }

    /// For a run that ends before its jail has started.
    pub(crate) fn dismiss(&mut self) {
        if self.mark.is_some() {
            self.stage = Stage::End;
            let _ = self.settle_history(false);
            let _ = self
                .leave(&Walk::new(&self.scope.clone(), baseline::Purpose::Watch), &mut Snapshot::default());
        }
    }
}
