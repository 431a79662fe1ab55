//! Reads the command line of a git that is about to start.

use std::path::{Path, PathBuf};

use host::helper::Helpers;
use host::places::Places;
use host::resolve::absolute;
use policy::Policy;
use shell::destructive::Git;

/// The command, and the folder that it works in if it starts in `folder`. `None` for any other program.
pub(crate) fn parse(arguments: &[String], folder: &Path) -> Option<(Git, PathBuf)> {
    let (program, rest) = arguments.split_first()?;
    let git = Git::parse(program.rsplit('/').next()?, rest)?;
    let folder = git.folders.iter().fold(folder.to_owned(), |at, next| absolute(&at, next.as_ref()));
    Some((git, folder))
}

/// A line for a git that is about to add a work tree of the project where the host will not have its files.
pub fn work_tree_advice(
    places: &Places,
    policy: &Policy,
    arguments: &[String],
    folder: &Path,
) -> Option<String> {
    let (git, folder) = parse(arguments, folder).filter(|(git, _)| git.subcommand == "worktree")?;
    git.arguments.first().filter(|action| *action == "add" && folder.starts_with(&places.project.root))?;
    let is_operand =
        |pair: &&[String]| !pair[1].starts_with('-') && !matches!(&*pair[0], "-b" | "-B" | "--reason");
    let path = absolute(&folder, git.arguments.windows(2).find(is_operand)?[1].as_ref());
    (!Helpers::new(places, policy).jail_can_change(&path)).then(|| {
        format!(
            "{path:?} is outside the project, so the user will get the commits made there and none of its files. For \
             work that they should see, put the work tree inside the project, as in .worktrees/NAME"
        )
    })
}
