//! Finds the process that holds a socket, by a search of /proc.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Among more descriptors than can be searched in this time, a socket has no known holder.
const SEARCH_TIME: Duration = Duration::from_millis(500);

/// The id of the newest process in `proc` that has the socket with this inode open. Only processes whose folders are
/// `is_candidate` are searched.
pub fn find(proc: &Path, inode: u32, is_candidate: impl Fn(&Path) -> bool) -> Option<u32> {
    let deadline = Instant::now() + SEARCH_TIME;
    let entries = proc.read_dir().ok()?.flatten();
    let ids = BTreeSet::<u32>::from_iter(entries.filter_map(|it| it.file_name().to_str()?.parse().ok()));
    ids.into_iter().rev().take_while(|_| Instant::now() < deadline).find(|id| {
        let process = proc.join(id.to_string());
        is_candidate(&process) && search(&process, inode, Some(deadline))
    })
}

/// Whether the process with this folder in /proc has the socket. It has no time limit, so that a no is certain.
pub fn holds(process: &Path, inode: u32) -> bool {
    search(process, inode, None)
}

fn search(process: &Path, inode: u32, deadline: Option<Instant>) -> bool {
    let wanted = PathBuf::from(format!("socket:[{inode}]"));
    let descriptors = process.join("fd").read_dir().into_iter().flatten().flatten();
    descriptors
        .take_while(|_| deadline.is_none_or(|deadline| Instant::now() < deadline))
        .any(|descriptor| descriptor.path().read_link().is_ok_and(|target| target == wanted))
}
