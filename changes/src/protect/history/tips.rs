//! The commits that a repository's refs lead to.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use proxy::git::Id;
use serde::{Deserialize, Serialize};

use crate::baseline::Scope;
use crate::git::refs;
use crate::git::refs::Refs;
use host::git::git_folder;
use host::git::packed_refs;
use host::helper;
use host::scratch_git::ScratchGit;

/// For the list of refs in a reftable.
const REFTABLE_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tips {
    /// Of `HEAD`, the branches and the stash.
    pub(crate) own: Vec<String>,
    /// Of all that a fetch can bring by itself.
    pub(crate) fetched: Vec<String>,
}

pub(crate) fn ids<'a>(tips: impl IntoIterator<Item = &'a String>) -> Vec<Id> {
    tips.into_iter().filter_map(|tip| Id::parse(tip.as_bytes())).collect()
}

impl Tips {
    /// `git` is a common folder.
    pub(crate) fn of(scope: &Scope, git: &Path) -> anyhow::Result<Self> {
        let all = if git.join("reftable").is_dir() { in_reftable(scope, git)? } else { refs::on_host(git)? };
        let linked =
            git.join("worktrees").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let heads = [git.to_owned()].into_iter().chain(linked).map(|own| refs::value(&own.join("HEAD")));
        let mut own = Vec::from_iter(heads.filter_map(|head| Some(refs::resolve(&head, &all)?.to_owned())));
        let (mut fetched, mut seen) = (Vec::new(), HashSet::new());
        for (name, id) in all {
            let is_own = name.starts_with("refs/heads/") || name == "refs/stash" || name == "HEAD";
            if is_own { &mut own } else { &mut fetched }.push(id);
        }
        own.extend(refs::log(&git.join("logs/refs/stash")).into_iter().map(|(id, _)| id));
        own.retain(|id| seen.insert(id.clone()));
        seen.clear();
        fetched.retain(|id| seen.insert(id.clone()));
        Ok(Self { own, fetched })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &String> {
        self.own.iter().chain(&self.fetched)
    }
}

fn in_reftable(scope: &Scope, git: &Path) -> anyhow::Result<Refs> {
    let is_sha256 = git_folder::is_sha256(git);
    let scratch = ScratchGit::new(scope.helpers(), &scope.places.scratch(), is_sha256, "256m")?;
    let mut config = std::fs::File::options().append(true).open(scratch.folder.join("config"))?;
    config.write_all(b"[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n")?;
    std::os::unix::fs::symlink(git.join("reftable"), scratch.folder.join("reftable"))?;
    let mut command = scratch.command(&["show-ref", "--head"]);
    command.env("GIT_OBJECT_DIRECTORY", git.join("objects"));
    Ok(packed_refs::parse(&String::from_utf8_lossy(&helper::answer(command, REFTABLE_WAIT)?.1)).collect())
}
