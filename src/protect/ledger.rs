//! What one run tells the next, and those beside it: where the protected paths are, and whether it ended well.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::store;

const VERSION: u64 = 1;
const LEDGER: &str = "places.json";
const MARK: &str = "run-";
const SECOND: Time = 1_000_000_000;

/// Nanoseconds since 1970.
pub type Time = i64;

/// A path, with the inode and the time of change of what is there.
pub type Identity = (OsString, u64, Time);

pub fn identify(path: &Path, about: &Metadata) -> Identity {
    (path.into(), about.ino(), changed_at(about))
}

pub fn changed_at(about: &Metadata) -> Time {
    // Where only seconds are kept, the change may have come at the end of one.
    let part = if about.ctime_nsec() == 0 { SECOND - 1 } else { about.ctime_nsec() };
    about.ctime().saturating_mul(SECOND).saturating_add(part)
}

pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as Time)
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub version: u64,
    /// The list that the last complete walk went by.
    pub list: String,
    /// That walk saw all that is older than this.
    pub walked: Time,
    pub ended: Time,
    pub held: BTreeSet<OsString>,
    pub late: BTreeSet<OsString>,
    /// See `made.rs`.
    #[serde(default)]
    pub made: Vec<(OsString, Time)>,
    /// What the user made writable for that run. It may be protected in the next.
    #[serde(default)]
    pub opened: BTreeSet<OsString>,
    /// What was covered late, and all in it, as it was when it was judged.
    #[serde(default)]
    pub judged: BTreeSet<Identity>,
    /// Whether the run that wrote `held` has yet to be cleared up after.
    #[serde(skip)]
    pub in_force: bool,
}

impl Ledger {
    /// One that is lost costs a longer walk, and nothing else.
    pub fn read(folder: &Path) -> Self {
        store::read_record(&folder.join(LEDGER), VERSION).ok().flatten().unwrap_or_default()
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&Self { version: VERSION, ..self.clone() })?)?;
        // ext4 starts writing to the disk when a rename replaces a file, which every exit would wait for.
        let ledger = folder.join(LEDGER);
        if renameat_with(CWD, file.path(), CWD, &ledger, RenameFlags::EXCHANGE).is_err() {
            file.persist(ledger)?;
        }
        Ok(())
    }

    pub fn places(&self) -> impl Iterator<Item = PathBuf> {
        let made = self.made.iter().map(|(path, _)| path);
        self.held.iter().chain(&self.late).chain(&self.opened).chain(made).map(PathBuf::from)
    }

    pub fn knows(&self, path: &Path) -> bool {
        self.held.contains(path.as_os_str()) || self.late.contains(path.as_os_str())
    }
}

/// A file that is locked while its run lives, and removed when the project has been searched after it.
pub struct Mark {
    file: File,
    path: PathBuf,
    /// By the clock that stamps files, which lags behind the other.
    pub made: Time,
}

impl Mark {
    pub fn make(folder: &Path) -> io::Result<Self> {
        let (mut file, path) = tempfile::Builder::new().prefix(MARK).tempfile_in(folder)?.keep()?;
        file.lock()?;
        // Newer kernels stamp a file exactly, if its last stamp has been read.
        file.metadata()?;
        writeln!(file, "{VERSION}")?;
        Ok(Self { made: stamp(&file.metadata()?), file, path })
    }

    /// The marks of the runs that crashed, and of those that live.
    pub fn others(folder: &Path) -> io::Result<(Vec<Self>, Vec<Self>)> {
        let mut marks = Vec::new();
        for entry in folder.read_dir()? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            if !name.to_string_lossy().starts_with(MARK) {
                continue;
            }
            // To pass over a mark for any other cause would make what its run left look like the user's.
            let file = match File::open(&path) {
                Err(ended) if ended.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            marks.push(Self { made: stamp(&file.metadata()?), file, path });
        }
        Ok(marks.into_iter().partition(|mark| mark.file.try_lock().is_ok() && mark.path.exists()))
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn stamp(about: &Metadata) -> Time {
    about.mtime().saturating_mul(SECOND).saturating_add(about.mtime_nsec())
}
