//! Says why a program that is about to start will fail at a mount, since the kernel only says "busy".

use std::path::Path;

use shell::destructive::Git;

use super::keeper::ShadowKeeper;
use super::lift::WriteIntent;
use host::resolve::absolute;

/// A mount at which a program that is about to start will fail.
pub struct Obstacle {
    /// The explanation, for the program's caller and the user.
    pub why: String,
    /// The program would break something before it failed, so it must not start.
    pub is_fatal: bool,
}

impl Obstacle {
    /// For the run's own command: tells the user, or fails if the command must not start.
    pub fn report(self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_fatal, self.why);
        host::notices::say(self.why);
        Ok(())
    }
}

impl ShadowKeeper {
    pub(super) fn obstacle(
        &self,
        need: &WriteIntent,
        arguments: &[String],
        folder: &Path,
    ) -> Option<Obstacle> {
        let stays = |root: &&std::path::PathBuf| !self.is_jails_own(root);
        let covered = || self.found.roots.keys().filter(|root| self.memory.covers.contains_key(*root));
        if let WriteIntent::WorkTree { path, .. } = need {
            covered().filter(|root| **root == path.join(".git")).find(stays)?;
            let why = format!(
                "the work tree {path:?} is in use outside the jail, so its protected paths cannot be removed here. \
                 Nothing was changed. The user can run `git worktree remove` in another terminal"
            );
            return Some(Obstacle { why, is_fatal: true });
        }
        if let WriteIntent::Named(paths) = need
            && let Some(root) = covered().find(|root| {
                paths.contains(root) && super::stand_ins::Concealer::has_secrets(&self.shadows.shadow(root))
            })
        {
            let root = self.scope.relative(root);
            let why = format!(
                "{root:?} holds secrets, so in the jail it can be written in place, and not replaced"
            );
            return Some(Obstacle { why, is_fatal: false });
        }
        let is_taken = takes_away(arguments, folder);
        let root = covered().filter(|root| is_taken(root)).find(stays)?;
        let why = format!(
            "{:?} is protected, so neither it nor a folder above it can be moved or removed in the jail. `git rm` \
             works for a tracked file; the user can do the rest in another terminal, or open it with --rw",
            self.scope.relative(root)
        );
        Some(Obstacle { why, is_fatal: false })
    }
}

/// Says of a path whether a program with these arguments would move or remove it, or a folder above it.
pub(crate) fn takes_away(arguments: &[String], folder: &Path) -> impl Fn(&Path) -> bool + use<> {
    let need = WriteIntent::of(arguments, folder);
    let (moved, is_git) = moved_by(arguments).unwrap_or_default();
    let moved = moved.iter().map(|path| absolute(folder, path.as_ref()));
    let moved = Vec::from_iter(moved.filter(|path| !is_git || path.is_dir()));
    move |path| {
        need.as_ref().is_some_and(|need| need.removes(path))
            || moved.iter().any(|above| path.starts_with(above))
    }
}

/// Whether a program that takes a folder away gives it another place.
pub(crate) fn is_move(arguments: &[String]) -> bool {
    moved_by(arguments).is_some()
}

/// The sources of `mv` or `git mv`, and whether it is git.
fn moved_by(arguments: &[String]) -> Option<(Vec<String>, bool)> {
    let (program, rest) = arguments.split_first()?;
    let (mut words, is_git) = match program.rsplit('/').next()? {
        "mv" => (rest.to_vec(), false),
        other => (
            Git::parse(other, rest).filter(|git| git.subcommand == "mv" && git.folders.is_empty())?.arguments,
            true,
        ),
    };
    words.retain(|word| !word.starts_with('-'));
    words.pop();
    Some((words, is_git))
}
