//! Brings the commits of a `--review` run to the host. The layer's git folders are only ever data: refs are read
//! here, objects are hashed afresh, and git runs in a scratch repository that has none of the project's settings.

pub(crate) mod baseline;
mod carried;
mod git;
mod head;
mod index;
mod layer;
mod moves;
mod objects;
mod project;
mod record;
mod repository;
mod reverts;
mod switches;
mod transfer;

use std::path::Path;

use anyhow::{Context, Result};

use baseline::AgreedStates;
pub(crate) use head::is_at_hosts_commit;
use host::helper::Helpers;
pub(crate) use project::Commits;
pub(crate) use record::CommitJournal;
use transfer::Transfer;

/// For one repository. `git fetch --tags` can bring thousands, which nobody would read.
const MAX_LINES: usize = 100;

struct Source<'a> {
    /// The project on the host.
    pub(crate) root: &'a Path,
    /// Its upper layer.
    pub(crate) upper: &'a Path,
    /// The project's git folder, which has an overlay of its own, and that one's upper layer.
    pub(crate) outside: Option<(&'a Path, &'a Path)>,
    /// A folder for temporary repositories.
    pub(crate) scratch: &'a Path,
    pub(crate) helpers: &'a Helpers,
    pub(crate) baselines: AgreedStates,
    /// Holds back the commits that carry a protected file. `None` if the user is to be asked instead.
    pub(crate) protection: Option<&'a super::protection::ProtectionLookup>,
}

/// Whether a path in the project, which may be a folder, is protected or ignored.
type HeldBack<'a> = &'a dyn Fn(&Path, bool) -> bool;

#[derive(Default)]
pub(crate) struct CommitPlan {
    transfers: Vec<Transfer>,
}

impl CommitPlan {
    fn new(source: &Source, held_back: HeldBack) -> Result<Self> {
        let found = repository::find(source.root, source.upper, source.outside)
            .context("cannot search the layer for git folders")?;
        Ok(Self { transfers: found.into_iter().map(|it| Transfer::plan(it, source, held_back)).collect() })
    }

    /// Whether nothing on the host would change.
    pub(crate) fn is_empty(&self) -> bool {
        self.record().is_empty()
    }

    /// Whether every commit of the agent's can come across.
    pub(crate) fn is_complete(&self) -> bool {
        self.transfers.iter().all(|transfer| !transfer.report.refused)
    }

    /// Whether a path on the host is in one of the git folders that this plan is about.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.transfers.iter().any(|transfer| path.starts_with(&transfer.repository.host))
    }

    /// What moves, and what stays and why, safe to print.
    pub(crate) fn lines(&self) -> Vec<String> {
        let mut all = Vec::new();
        for Transfer { repository, report, .. } in &self.transfers {
            let more = report.lines.len().saturating_sub(MAX_LINES);
            let more = (more > 0).then(|| format!("and {more} more lines"));
            let lines = report.lines.iter().take(MAX_LINES).chain(&more);
            all.extend(lines.map(|line| printable(&format!("{}: {line}", repository.label()))));
        }
        all
    }

    /// To be stored before [`Self::carry_out`].
    pub(crate) fn record(&self) -> CommitJournal {
        CommitJournal::of(self.transfers.iter().map(|transfer| transfer.change.clone()))
    }

    /// After a kill, a new plan finishes the job.
    pub(crate) fn carry_out(&self) -> Result<()> {
        self.transfers.iter().try_for_each(|transfer| {
            let label = printable(&transfer.repository.label());
            transfer.carry_out().with_context(|| format!("{label}: cannot bring the commits across"))
        })
    }

    /// Moves what came across from the layer to `attic`, so that it no longer hides the host's git folder.
    pub(crate) fn settle(&self, attic: &Path) -> Result<()> {
        // A submodule's folder is inside its parent's, and is listed after it.
        let settled = self.transfers.iter().rev().try_for_each(|transfer| layer::settle(transfer, attic));
        settled.context("cannot take the applied commits out of the layer")
    }
}

fn printable(text: &str) -> String {
    let one = |c: char| if "'\"".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(one).collect()
}
