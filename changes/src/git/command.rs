//! Reads the command line of a git that is about to start.

use std::path::{Path, PathBuf};

use host::resolve::absolute;
use shell::destructive::Git;

/// The command, and the folder that it works in if it starts in `folder`. `None` for any other program.
pub(crate) fn parse(arguments: &[String], folder: &Path) -> Option<(Git, PathBuf)> {
    let (program, rest) = arguments.split_first()?;
    let git = Git::parse(program.rsplit('/').next()?, rest)?;
    let folder = git.folders.iter().fold(folder.to_owned(), |at, next| absolute(&at, next.as_ref()));
    Some((git, folder))
}
