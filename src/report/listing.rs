//! What changed in the project during a run. Its names are listed in the background while the jail starts, and
//! compared with the tree once the jail has ended.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::fs::{AtFlags, Dir, FileType, OFlags, Statx, StatxFlags, StatxTimestamp, statx};

use super::files::{Files, How};
use crate::store;

const MAX_LISTED_BYTES: usize = 64 << 20;
/// How long the comparison may hold up the exit.
const MAX_COMPARE_WAIT: Duration = Duration::from_secs(3);

/// The longest that the clock which stamps files can lag.
const TICK: Duration = Duration::from_millis(10);

/// Since 1970.
type Time = Duration;

/// A folder's entries, each ended by a NUL and a subfolder's led by a slash.
type Names = Box<[u8]>;

pub struct Listing {
    root: PathBuf,
    started: Time,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Before>,
}

#[derive(Default)]
struct Before {
    folders: HashMap<PathBuf, Names>,
    /// A folder was listed only after it had changed, so a deletion there may have been missed.
    late: bool,
}

impl Listing {
    pub fn start(root: &Path) -> std::io::Result<Self> {
        let (started, stop) = (now(), Arc::new(AtomicBool::new(false)));
        let (top, stopped) = (root.to_owned(), stop.clone());
        let thread = std::thread::Builder::new().spawn(move || list(&top, started, &stopped))?;
        Ok(Self { root: root.to_owned(), started, stop, thread })
    }

    /// After this, a file's stamp is later than the start.
    pub fn await_tick(&self) {
        std::thread::sleep(TICK.saturating_sub(now().saturating_sub(self.started)));
    }

    pub fn compare(self) -> Files {
        self.stop.store(true, Ordering::Relaxed);
        let mut before = self.thread.join().unwrap_or_default();
        let mut files = Files { deletions_unsure: before.late, ..Files::default() };
        let (mut folders, deadline) = (VecDeque::from([PathBuf::new()]), Instant::now() + MAX_COMPARE_WAIT);
        let is_new = |about: &Statx| {
            about.stx_mask & StatxFlags::BTIME.bits() != 0 && time(about.stx_btime) >= self.started
        };
        while let Some(folder) = folders.pop_front() {
            let listed = before.folders.remove(&folder);
            let mut unseen: HashMap<&OsStr, bool> = listed.iter().flat_map(|names| entries(names)).collect();
            let Ok(mut entries) = open(&self.root.join(&folder)) else {
                files.unread += 1;
                continue;
            };
            while let Some(Ok(entry)) = entries.read() {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                let Some(about) = entries.fd().ok().filter(|_| is_listed(name)).and_then(|fd| look(fd, name))
                else {
                    continue;
                };
                let is_folder = FileType::from_raw_mode(about.stx_mode.into()).is_dir();
                let was_there = unseen.get(name) == Some(&is_folder) && unseen.remove(name).is_some();
                let added = if listed.is_some() { !was_there } else { is_new(&about) };
                if is_folder {
                    if added {
                        files.note_folder(folder.join(name));
                        before.folders.insert(folder.join(name), Names::default());
                    }
                    folders.push_back(folder.join(name));
                } else if added || time(about.stx_ctime) >= self.started {
                    let runs = FileType::from_raw_mode(about.stx_mode.into()).is_file()
                        && about.stx_mode & 0o111 != 0;
                    files.note(folder.join(name), if added { How::Added } else { How::Changed }, runs);
                }
            }
            before.note_deleted(&folder, unseen, &mut files);
            if Instant::now() > deadline {
                files.unread += folders.len();
                break;
            }
        }
        files
    }
}

impl Before {
    fn note_deleted(&mut self, folder: &Path, gone: HashMap<&OsStr, bool>, files: &mut Files) {
        let mut gone =
            Vec::from_iter(gone.into_iter().map(|(name, is_folder)| (folder.join(name), is_folder)));
        while let Some((path, is_folder)) = gone.pop() {
            if !is_folder {
                files.note(path, How::Deleted, false);
            } else if let Some(names) = self.folders.remove(&path) {
                gone.extend(entries(&names).map(|(name, is_folder)| (path.join(name), is_folder)));
            } else {
                files.deletions_unsure = true;
            }
        }
    }
}

/// Shallowest first, since that is where people's own files are.
fn list(root: &Path, started: Time, stop: &AtomicBool) -> Before {
    let (mut before, mut folders, mut bytes) = (Before::default(), VecDeque::from([PathBuf::new()]), 0);
    while let Some(folder) = folders.pop_front() {
        let Ok(mut entries) = open(&root.join(&folder)) else { continue };
        let mut names = Vec::new();
        while let Some(Ok(entry)) = entries.read() {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if !is_listed(name) {
                continue;
            }
            let kind = match entry.file_type() {
                FileType::Unknown => entries
                    .fd()
                    .ok()
                    .and_then(|fd| look(fd, name))
                    .map(|about| FileType::from_raw_mode(about.stx_mode.into())),
                known => Some(known),
            };
            if kind.is_some_and(FileType::is_dir) {
                folders.push_back(folder.join(name));
                names.push(b'/');
            }
            names.extend(entry.file_name().to_bytes_with_nul());
        }
        let about = entries.fd().ok().and_then(|fd| look(fd, ".".as_ref()));
        if about.is_none_or(|about| time(about.stx_ctime) >= started) {
            before.late = true;
            // Whatever was made since the start is no part of what was there.
            names = self::entries(&names)
                .filter(|(name, _)| {
                    entries
                        .fd()
                        .ok()
                        .and_then(|fd| look(fd, name))
                        .is_none_or(|about| time(about.stx_btime) < started)
                })
                .flat_map(|(name, is_folder)| {
                    [if is_folder { b"/" } else { &b""[..] }, name.as_bytes(), b"\0"].concat()
                })
                .collect();
        }
        bytes += names.len() + folder.as_os_str().len();
        before.folders.insert(folder, names.into());
        if bytes > MAX_LISTED_BYTES || stop.load(Ordering::Relaxed) {
            break;
        }
    }
    before
}

fn entries(names: &[u8]) -> impl Iterator<Item = (&OsStr, bool)> {
    let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| (OsStr::from_bytes(name.strip_prefix(b"/").unwrap_or(name)), name.starts_with(b"/")))
}

/// git changes its own folder with every command.
fn is_listed(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"." | b".." | b".git")
}

fn open(folder: &Path) -> std::io::Result<Dir> {
    Ok(Dir::new(store::open_no_follow(folder, OFlags::RDONLY | OFlags::DIRECTORY)?)?)
}

fn look(folder: std::os::fd::BorrowedFd, name: &OsStr) -> Option<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::MODE | StatxFlags::CTIME | StatxFlags::BTIME;
    statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()
}

fn time(stamp: StatxTimestamp) -> Time {
    Duration::from_secs(stamp.tv_sec.try_into().unwrap_or(0)) + Duration::from_nanos(stamp.tv_nsec.into())
}

fn now() -> Time {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
