//! git's other work trees, whose records are in the project's git folder while their files may be anywhere.

use std::path::{Path, PathBuf};

use crate::git::git_folder::{dot_git_of, named_by};
use crate::notices::say;
use crate::project::Project;

/// Beyond this many, git in the jail may prune the record of a worktree that it cannot see.
const MAX_WORK_TREES: usize = 1024;

/// The records of linked work trees that the project had when this was made.
pub struct WorkTrees(Vec<PathBuf>);

/// The `.git` file of the work tree that has this record. A jail can write a record, so the file must point back.
pub fn dot_git_served_by(record: &Path) -> Option<PathBuf> {
    dot_git_of(record).filter(|dot_git| named_by(dot_git).as_deref() == Some(record))
}

impl WorkTrees {
    /// Lists `worktrees` in the project's git folder.
    pub fn of(project: &Project) -> Self {
        let records = project.git_folder().ok().flatten().map(|git| git.join("worktrees"));
        let records =
            records.filter(|folder| folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()));
        let entries = records.and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let folders =
            entries.take(MAX_WORK_TREES).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        Self(folders.map(|entry| entry.path()).collect())
    }

    /// The `.git` file of each work tree that is on the host.
    pub fn dot_gits(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().filter_map(|record| dot_git_served_by(record))
    }

    /// Tells of a work tree that the jail has since made in its own home or /tmp, which holds a branch on the host.
    pub fn mention_stranded(&self, project: &Project) {
        let mut new = Self::of(project).0.into_iter().filter(|record| !self.0.contains(record));
        if let Some(record) = new.find(|record| dot_git_of(record).is_none()) {
            say(format_args!(
                "the work tree {:?} was made outside the project, so its files did not reach this machine. \
                 `git worktree prune` forgets it and frees its branch; make the next one inside the project",
                record.file_name().unwrap_or_default()
            ));
        }
    }
}
