//! What can be learnt about a process that is starting a program. All paths are absolute, and as it sees them.

use std::path::{Path, PathBuf};

/// What the caller can find out about a process that is starting a program. This crate reads no files itself.
pub trait Process {
    /// With every symlink and `..` resolved. `None` if nothing is there.
    fn resolve(&self, path: &Path) -> Option<PathBuf>;
    /// What is in a folder. `None` for anything else, a symlink to a folder included.
    fn children(&self, path: &Path) -> Option<Vec<PathBuf>>;
    /// Whether it is a folder, and not a symlink to one.
    fn is_folder(&self, path: &Path) -> bool;
    /// In the new program's environment.
    fn variable(&self, name: &str) -> Option<String>;
    /// The file and the arguments of the program that it has run so far, which after a fork are its parent's.
    fn starter(&self) -> Option<(PathBuf, Vec<String>)>;
    /// The arguments of its starter, then those of each process above it.
    fn ancestors(&self) -> Box<dyn Iterator<Item = Vec<String>> + '_>;
    /// The one that git would find from `folder`, or the one in `git_folder`.
    fn repository(&self, folder: &Path, git_folder: Option<&Path>) -> Option<Repository>;
    /// Whether it has a branch or tag of this name.
    fn has_ref(&self, repository: &Repository, name: &str) -> bool;
    /// Whether the branches and tags other than `refs` hold all of their commits. Each is `HEAD` or a full name.
    fn are_kept_elsewhere(&self, repository: &Repository, refs: &[String]) -> bool;
    /// The URLs of one remote, or of all.
    fn remote_urls(&self, repository: &Repository, remote: Option<&str>) -> Vec<String>;
    /// Whether changes to the project wait in a layer, so that nothing there can be lost.
    fn is_review(&self) -> bool;
    /// Whether the proxy judges a push to this URL, ref by ref.
    fn is_gated(&self, url: &str) -> bool;
    /// Whether a path in the project is ignored, in a build folder, or was made during this run.
    fn is_disposable(&self, path: &Path) -> bool;
    /// If `paths` are files that had no changes when the run began, keeps a copy of each before the program starts, and
    /// returns true.
    fn back_up_recent(&self, paths: &[PathBuf]) -> bool;
    /// Names some work at or below one of `paths` that exists nowhere else, or says why it cannot tell.
    fn unsaved(&self, repository: Option<&Repository>, paths: &[PathBuf], work: Work) -> Option<String>;
}

/// The folders of a git repository.
#[derive(Clone, Debug)]
pub struct Repository {
    /// The root of the work tree.
    pub top: PathBuf,
    /// The folder with `HEAD` and the index.
    pub own: PathBuf,
    /// The folder with the refs and objects, which linked work trees share.
    pub common: PathBuf,
}

/// A kind of work that a command could lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work<'a> {
    /// Tracked files that differ from the index.
    Unstaged,
    /// An index that differs from `HEAD`.
    Staged,
    /// Both of those.
    Uncommitted,
    /// Files that git does not track, other than build output.
    Untracked {
        /// Count those that `git status` shows.
        shown: bool,
        /// Count those that git ignores.
        ignored: bool,
        /// Further ignore rules, as `git clean -e` takes. What they match counts only if the shown files do not.
        patterns: &'a [String],
    },
    /// Tracked files with changes, other than build output.
    Earlier,
}
