//! File times, and what `stat` says of a path.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970.
pub type Time = i64;

pub(crate) const SECOND: Time = 1_000_000_000;
const TICK: Time = host::file_clock::MAX_LAG.as_nanos() as Time;

pub(crate) fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as Time)
}

/// What `stat` says of a path. A jail cannot set `changed`, so an equal stamp means equal contents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub(crate) inode: u64,
    /// Its type and permission bits.
    pub mode: u32,
    /// How many hard links it has.
    pub links: u32,
    /// Its length in bytes.
    pub size: u64,
    pub(crate) modified: Time,
    /// Its ctime.
    pub changed: Time,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types depend on the architecture")]
    pub(crate) fn of_stat(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino,
            mode: stat.st_mode,
            links: stat.st_nlink as u32,
            size: stat.st_size as u64,
            modified: time(stat.st_mtime, stat.st_mtime_nsec as i64),
            changed: time(stat.st_ctime, stat.st_ctime_nsec as i64),
        }
    }

    /// Takes the fields from the standard library's metadata.
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            mode: metadata.mode(),
            links: metadata.nlink() as u32,
            size: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether it is a file, a folder, a symlink or something else.
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Whether a change at `time` could leave this same stamp. Some file systems keep only even seconds.
    pub(crate) fn is_as_late_as(&self, time: Time) -> bool {
        self.changed.saturating_add(if self.changed % SECOND == 0 { 2 * SECOND } else { TICK }) >= time
    }
}

fn time(seconds: i64, nanoseconds: i64) -> Time {
    seconds.saturating_mul(SECOND).saturating_add(nanoseconds)
}
