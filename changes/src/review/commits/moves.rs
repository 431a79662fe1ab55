//! Decides where each of the agent's refs goes. No ref of the user's is deleted or moved but forward.
//!
//! A branch that the user has in another worktree, or in a merge or rebase, or has deleted, stays as it is, and the
//! agent's gets a side name. If that name holds other work, the next is `egressjail-2/NAME`. Remote-tracking refs are
//! dropped, and replace refs stay in the layer.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::baseline::AgreedState;
use super::git::Git;
use super::record::Move;
use super::repository::Repository;
use super::{reverts, switches};
use crate::git::refs;
use crate::git::refs::Refs;
use crate::git::refs::{describe, split};

/// How many earlier versions of one ref may wait under side names.
const MAX_SIDE_NAMES: usize = 100;

pub(crate) struct RefPlacer<'a> {
    pub(crate) git: &'a Git,
    pub(crate) repository: &'a Repository,
    /// The host's refs, as they will be.
    pub(crate) refs: Refs,
    /// Branches that are in use on the host, and must not move.
    pub(crate) pinned: BTreeSet<String>,
    pub(crate) baseline: &'a AgreedState,
    /// The branch that the user has checked out.
    pub(crate) current: Option<&'a str>,
    pub(crate) moves: Vec<Move>,
    pub(crate) lines: Vec<String>,
}

impl RefPlacer<'_> {
    /// Gives the name that will hold the agent's `name`. `None` if the user's is ahead of it.
    pub(crate) fn place(&mut self, name: &str, id: &str) -> Result<Option<String>> {
        let (space, short) = split(name);
        let shown = describe(name);
        let theirs = self.refs.get(name).cloned();
        let is_tag = space == "tags";
        let obstacle = match &theirs {
            Some(_) if is_tag => "you have a tag of that name",
            Some(theirs) if refs::is_id(theirs, self.git.digits) && self.git.contains(theirs, id) => {
                self.lines.push(format!("{shown} stays: yours has all of the agent's commits, and more"));
                return Ok(None);
            }
            Some(theirs) if !self.git.contains(id, theirs) => "it was rewritten, or yours has moved",
            _ if self.pinned.contains(name) => "yours is in another work tree, or in a merge or rebase",
            Some(theirs) if space == "heads" && self.undoes_commit(name, theirs, id)? => {
                "it may undo a commit of yours"
            }
            Some(_) if switches::was_moved_while_away(self.repository, name) => {
                "you had switched away, so it may hold another branch's work"
            }
            None if self.baseline.refs.contains_key(name) => "you deleted yours",
            None if refs::collides(name, &self.refs) => "its name collides with another",
            // git would prefer the tag wherever the user names the branch.
            None if is_tag && self.hides_branch(short) => "it would hide a branch",
            _ => "",
        };
        if !obstacle.is_empty() {
            return self.aside(name, id, &format!("{shown} ({obstacle})")).map(Some);
        }
        self.lines.push(match &theirs {
            Some(theirs) => match self.git.count(id, theirs)? {
                1 => format!("{shown} gains 1 commit, to {}", &id[..12]),
                count => format!("{shown} gains {count} commits, to {}", &id[..12]),
            },
            None => format!("new {shown}, at {}", &id[..12]),
        });
        self.set(name, id);
        Ok(Some(name.into()))
    }

    /// Keeps `id` under `egressjail/NAME`, or `egressjail-2/NAME` and so on if that holds something else.
    pub(crate) fn aside(&mut self, name: &str, id: &str, what: &str) -> Result<String> {
        let (space, short) = split(name);
        for number in 1..=MAX_SIDE_NAMES {
            let prefix = if number == 1 { "egressjail".into() } else { format!("egressjail-{number}") };
            let side = match space {
                "" => format!("refs/{prefix}/{short}"),
                _ => format!("refs/{space}/{prefix}/{short}"),
            };
            let is_free = match self.refs.get(&side) {
                Some(there) if there == id => true,
                Some(there) => {
                    space == "heads" && !self.pinned.contains(&side) && self.git.contains(id, there)
                }
                None => !refs::collides(&side, &self.refs),
            };
            if is_free {
                self.lines.push(format!("the agent's {what} is kept as {prefix}/{short}"));
                self.set(&side, id);
                return Ok(side);
            }
        }
        bail!("{MAX_SIDE_NAMES} side names of {short} are taken; delete some")
    }

    /// Whether a fast-forward from `theirs` to `id` may undo a change that the jail did not see. Names the files.
    fn undoes_commit(&mut self, name: &str, theirs: &str, id: &str) -> Result<bool> {
        let mut undone = BTreeSet::new();
        if let Some(since) = self.baseline.refs.get(name) {
            undone = reverts::between(self.git, [since, theirs, id], |_| true)?;
        }
        if self.current == Some(name) {
            undone.extend(reverts::in_work_tree(self.git, self.baseline, theirs, id)?);
        }
        self.lines.extend(undone_lines(&undone));
        Ok(!undone.is_empty())
    }

    fn hides_branch(&self, short: &str) -> bool {
        ["heads", "remotes"].iter().any(|space| self.refs.contains_key(&format!("refs/{space}/{short}")))
    }

    fn set(&mut self, name: &str, id: &str) {
        let old = self.refs.insert(name.into(), id.into());
        if old.as_deref() != Some(id) {
            self.moves.push(Move { name: name.into(), old, new: id.into() });
        }
    }
}

pub(crate) fn undone_lines(paths: &BTreeSet<PathBuf>) -> impl Iterator<Item = String> {
    paths.iter().map(|path| format!("the agent's commits may undo your change to {}", path.display()))
}
