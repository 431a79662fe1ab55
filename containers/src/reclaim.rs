//! Gives the user the files that containers left, under subordinate ids, in the folders that a jail can write.
//!
//! A run records those folders before its engine starts, and holds a lock on the record. Whoever finds a record
//! unlocked does the work: that run at its end, or after a crash the next one.

use std::ffi::{CStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use host::notices::say;
use host::places::Places;
use host::store;
use jail::{Plan, Source};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, chownat, openat, statat};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::owner::{self, Task};

const FOLDER: &str = "unreclaimed";
const VERSION: u32 = 1;
/// Each level takes a descriptor.
const MAX_DEPTH: usize = 900;

/// The folders in which one run's containers may have left files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unreclaimed {
    /// When its engine first started, in seconds since 1970.
    since: i64,
    folders: Vec<OsString>,
}

/// The host's folders and files that the writes of a jail with this plan reach.
pub fn written_paths(plan: &Plan) -> Vec<OsString> {
    let mut paths = Vec::new();
    for mount in &plan.mounts {
        match &mount.source {
            Source::Host { writable: true } => paths.push(&mount.at),
            Source::Elsewhere { from, writable: true } => paths.push(from),
            Source::Layered { upper: Some(upper), .. } => paths.extend([&upper.folder, &upper.work]),
            _ => {}
        }
    }
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths.into_iter().map(Into::into).collect()
}

/// Saves a record, which stays locked until the result is dropped.
pub(crate) fn record(places: &Places, folders: Vec<OsString>) -> io::Result<File> {
    let all = places.lasting_state.join(FOLDER);
    store::create_folders(&all)?;
    let _turn = wait_for_turn(&all)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // A file's clock lags by a tick.
    let since = now.as_secs().cast_signed() - 1;
    let name = format!("{}-{}", std::process::id(), now.as_nanos());
    let file = store::save_packed(&all.join(name), VERSION, &Unreclaimed { since, folders })?;
    file.lock()?;
    Ok(file)
}

fn wait_for_turn(all: &Path) -> io::Result<File> {
    let folder = File::open(all)?;
    folder.lock()?;
    Ok(folder)
}

/// Does what the records of ended runs call for. A folder that a running engine can write waits for that one's end,
/// since its database may need its own owner.
pub fn finish_ended_runs(places: &Places) {
    let all = places.lasting_state.join(FOLDER);
    if !all.read_dir().is_ok_and(|mut records| records.next().is_some()) {
        return;
    }
    let _turn = wait_for_turn(&all);
    let (mut ended, mut in_use) = (Vec::<(PathBuf, Unreclaimed)>::new(), Vec::new());
    for path in all.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(Some(record)) = store::read_packed::<Unreclaimed>(&path, VERSION) else { continue };
        match File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            true => ended.push((path, record)),
            false => in_use.extend(record.folders),
        }
    }
    let is_in_use = |folder: &OsString| {
        in_use.iter().any(|used| Path::new(folder).starts_with(used) || Path::new(used).starts_with(folder))
    };
    for (path, Unreclaimed { since, folders }) in ended {
        let (later, folders): (Vec<_>, Vec<_>) = folders.into_iter().partition(is_in_use);
        if !folders.is_empty()
            && let Err(cause) = owner::perform(places, &Task::Reclaim(Unreclaimed { since, folders }))
        {
            say(format_args!(
                "some files that containers made are not yours yet: {cause:#}. `podman unshare chown -R 0:0 PATH` takes them"
            ));
        }
        let _ = match later.is_empty() {
            true => fs::remove_file(&path),
            false => store::save_packed(&path, VERSION, &Unreclaimed { since, folders: later }).map(drop),
        };
    }
}

impl Unreclaimed {
    /// For a process that has the subordinate ids. It goes on after an error, and returns the first.
    pub(crate) fn change_owners(&self) -> Result<u64> {
        let mut result = Ok(0);
        for folder in self.folders.iter().map(Path::new) {
            let Ok((parent, name)) = store::open_parent(folder) else { continue };
            let name = std::ffi::CString::new(name.as_encoded_bytes())?;
            let changed = self.change_tree(parent.as_fd(), &name, 0);
            result = result.and(changed.map(|()| 0).with_context(|| format!("in {folder:?}")));
        }
        result
    }

    /// Follows no symlink, since another jail may be at work here.
    fn change_tree(&self, parent: BorrowedFd, name: &CStr, depth: usize) -> io::Result<()> {
        let Ok(found) = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else { return Ok(()) };
        let uid = Some(geteuid()).filter(|own| own.as_raw() != found.st_uid);
        let gid = Some(getegid()).filter(|own| own.as_raw() != found.st_gid);
        if uid.is_some() || gid.is_some() {
            // It was so before the run, and may be the data of a container that the user runs outside.
            if uid.is_some() && found.st_ctime < self.since {
                return Ok(());
            }
            match chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW) {
                // The kernel refuses for an id that is not subordinate, and so was no container's.
                Ok(()) | Err(Errno::PERM | Errno::NOENT | Errno::ROFS) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            return Ok(());
        }
        if depth == MAX_DEPTH {
            return Err(io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep")));
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(folder) = openat(parent, name, flags, Mode::empty()) else { return Ok(()) };
        let (mut listing, mut result) = (Dir::new(folder)?, Ok(()));
        while let Some(Ok(entry)) = listing.read() {
            if ![c".", c".."].contains(&entry.file_name()) {
                result = result.and(self.change_tree(listing.fd()?, entry.file_name(), depth + 1));
            }
        }
        result
    }
}
