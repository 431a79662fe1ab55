//! The one rule for a real file that a program is in the middle of writing, and that must not be judged yet.
//!
//! Programs take a file away, create it empty and fill it, and git may take long over these steps. A version that
//! could run something waits for no longer than `GRACE`. An empty or missing file runs nothing, so it can wait longer.

use std::path::Path;
use std::time::{Duration, Instant};

use super::sync::{GRACE, SAVE_WAIT, SyncRound};
use crate::baseline::protected::Role;
use crate::files::stamp::{Stamp, Time, now};
use crate::files::version;
use host::git::git_folder;

/// For git to write a file that it has removed. A lock that is held for longer may be one that a crash has left.
const MAX_CHECKOUT_WAIT: Duration = Duration::from_secs(10);

/// A root as one round finds it.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    /// When the first round that had to leave it for later looked at it.
    pub(super) since: Instant,
    pub(super) role: Role,
    /// The other files of a folder wait with the unfinished one.
    pub(super) is_folder: bool,
    /// It is a single file that may be the jail's work, and no placeholder. Such a file is seldom meant to stay empty.
    pub(super) expects_contents: bool,
}

impl Wait {
    pub(super) fn is_within_grace(&self) -> bool {
        self.since.elapsed() < GRACE
    }
}

impl SyncRound<'_> {
    /// Whether `file`, which had `stamp` when it was looked at, is still being written.
    pub(super) fn is_unfinished(&self, file: &Path, stamp: Option<&Stamp>, wait: Wait) -> bool {
        let is_in_checkout = || {
            wait.role == Role::Listed && wait.since.elapsed() < MAX_CHECKOUT_WAIT && self.has_index_lock(file)
        };
        let is_open = match stamp {
            None => wait.since.elapsed() < SAVE_WAIT || is_in_checkout(),
            Some(stamp) if !stamp.kind().is_file() => false,
            Some(stamp) if stamp.size > 0 => wait.is_within_grace() && version::has_writer(file),
            Some(_) if wait.is_folder && !wait.is_within_grace() => false,
            // The kernel shows a new file before its creator has it open for writing.
            Some(stamp) => {
                let is_awaited = || wait.expects_contents || self.memory.is_git_at_work || is_in_checkout();
                stamp.is_as_late_as(now() - GRACE.as_nanos() as Time) && is_awaited()
                    || version::has_writer(file)
            }
        };
        // Last, since a writer that has just finished has left no other sign.
        let has_changed =
            || version::look(file).is_ok_and(|now| now.as_ref().map(Stamp::of).as_ref() != stamp);
        is_open || wait.is_within_grace() && has_changed()
    }

    /// The same for the files in a folder.
    pub(super) fn has_unfinished_file(&self, folder: &Path, wait: Wait) -> bool {
        let is_unfinished = |(inside, stamp): (&std::path::PathBuf, &Stamp)| {
            stamp.is_as_late_as(now() - GRACE.as_nanos() as Time)
                && self.is_unfinished(&folder.join(inside), Some(stamp), wait)
        };
        wait.is_within_grace()
            && version::list(folder, folder).is_ok_and(|it| it.files.iter().any(is_unfinished))
    }

    /// git holds this lock for as long as it changes the work tree, on the host as in a jail.
    fn has_index_lock(&self, file: &Path) -> bool {
        let git = self.found.work_tree_of(file).and_then(git_folder::of);
        git.is_some_and(|git| git.own.join("index.lock").symlink_metadata().is_ok())
    }
}
