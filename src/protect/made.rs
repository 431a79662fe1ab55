//! Remembers the harmless protected paths that a jail made, such as the config of a repository that it cloned. A mount
//! on them would keep a later run from removing the repository, so they go on being judged as new, until the host
//! touches them. That gives a jail nothing that it could not have by making them afresh.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::Finding;
use super::ledger::{Ledger, Time, changed_at};
use super::role::Role;
use super::survey::{Phase, Survey};

/// It moves when the path changes and, in a git folder, whenever git writes there.
fn stamp(path: &Path) -> Option<Time> {
    let changed = |path: &Path| path.symlink_metadata().ok().map(|about| changed_at(&about));
    let in_git = ["config", "config.worktree", "commondir", "hooks"].iter().any(|name| path.ends_with(name));
    Some(changed(path)?.max(path.parent().filter(|_| in_git).and_then(changed).unwrap_or(0)))
}

/// Those that are still the jail's. While a run lives, or after it crashed, a change proves nothing.
pub fn still_in(past: &Ledger) -> BTreeSet<PathBuf> {
    let untouched =
        past.made.iter().filter(|(path, left)| past.in_force || stamp(path.as_ref()) == Some(*left));
    untouched.map(|(path, _)| path.into()).collect()
}

pub fn stamped(made: &BTreeSet<PathBuf>) -> Vec<(OsString, Time)> {
    made.iter().filter_map(|path| Some((path.into(), stamp(path)?))).collect()
}

impl Survey {
    /// `path` is new and may stay. What belongs to the project's own repository or work tree is held from the next run on.
    pub fn note_made(&mut self, path: &Path, about: &Metadata, role: Role) {
        let own = self.scope.roots[0].join(".git");
        let is_nested = match role {
            Role::Listed => self.named.work_tree_of(path).is_some_and(|tree| !self.scope.is_root(tree)),
            Role::Hook if !about.is_dir() => false,
            Role::Rebase | Role::Way | Role::GitWay => false,
            Role::Hook | Role::Config | Role::CommonDir | Role::DotGit => {
                path.parent().is_some_and(|folder| {
                    !self.scope.is_root(folder)
                        && folder != own
                        && !self.named.serves(&self.scope.roots[0], folder)
                })
            }
        };
        if is_nested && self.made.insert(path.to_owned()) {
            self.findings.push(Finding::Held);
        }
    }

    /// Whether only the host can have changed the project since the last run.
    pub fn is_between_runs(&self) -> bool {
        self.phase == Phase::Before && !self.past.in_force
    }
}
