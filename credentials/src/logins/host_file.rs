//! An agent's own file on the host: reading it, locking it and replacing it.

use std::ffi::{CStr, CString};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Access, CWD, Mode, OFlags, ResolveFlags, access, openat2, rename, unlink};
use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;

use super::mcp::FileEntry;
use super::tokens;
use host::store;

/// Files with a hundred MCP servers' logins stay under 1 MiB.
const MAX_FILE_BYTES: usize = 4 << 20;
/// Longer than another holder's whole refresh, and than `STALE_LOCK`.
const LOCK_WAIT: Duration = Duration::from_secs(90);
/// Between tries for a lock.
const LOCK_POLL: Duration = Duration::from_millis(25);
/// An agent's lock that has not been touched for this long was left by a crash.
const STALE_LOCK: Duration = Duration::from_secs(60);
/// The sticky bit, which no agent gives its lock.
const MADE_BY_JAIL: u32 = 0o1000;
/// How often a held lock is renewed, so that the agent does not take it for stale.
const LOCK_TOUCH: Duration = Duration::from_secs(2);

/// How the file can be written without showing it to the jail.
#[derive(Clone, Copy, PartialEq)]
pub enum Saving {
    /// A new file replaces it in one step.
    Rename,
    /// A mount covers it, which a rename would lift.
    InPlace,
    /// It does not exist, and nothing can cover it. Whatever appears there may be the jail's work.
    Never,
}

/// An agent's login file on the host.
#[derive(Clone)]
pub struct HostFile {
    /// The file, with symlinks resolved.
    pub path: PathBuf,
    /// The folder in which the agent looks for it, and keeps its locks.
    pub agent_folder: PathBuf,
    /// How it can be written.
    pub saving: Saving,
    /// A folder that no jail sees.
    pub staging: PathBuf,
    /// The part of the file that is read and written, if it is not the whole.
    pub entry: Option<Arc<FileEntry>>,
}

/// Released when dropped.
pub(super) struct Lock {
    _folder: File,
    agents: Vec<PathBuf>,
}

/// Where a new version waits to be renamed, if the staging folder is on another file system.
pub fn staged_beside(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".egressjail");
    name.into()
}

impl HostFile {
    /// The contents and when they were written. A missing or empty file is an empty object.
    pub(super) fn read(&self) -> io::Result<(Json, i64)> {
        let whole = self.read_whole()?;
        let json = self.entry.as_ref().map(|entry| entry.get(&whole)).unwrap_or(whole);
        Ok((json, self.path.metadata().and_then(|metadata| metadata.modified()).map_or(0, tokens::seconds)))
    }

    pub(super) fn read_whole(&self) -> io::Result<Json> {
        let bytes = match self.saving {
            Saving::Never => Vec::new(),
            _ => store::read_no_follow(&self.path, MAX_FILE_BYTES)?.unwrap_or_default(),
        };
        let json = match host::text::decode(&bytes).exact().map(str::trim_ascii) {
            Some("") => Some(json!({})),
            text => text.and_then(|text| serde_json::from_str(text).ok()),
        };
        let json = json.filter(|json| json.is_object() || json.is_array());
        json.ok_or_else(|| io::Error::other("it is not a JSON object"))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Asked before a token that works only once is spent.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        match self.saving {
            Saving::Rename => {
                store::create_folders(self.folder())?;
                Ok(access(self.folder(), Access::WRITE_OK)?)
            }
            Saving::InPlace => Ok(access(&self.path, Access::WRITE_OK)?),
            Saving::Never => Err(io::Error::other("the jail would see a new file there")),
        }
    }

    pub(super) fn write(&self, json: &Json, _: &Lock) -> io::Result<()> {
        let json = match &self.entry {
            Some(entry) => &entry.put(self.read_whole()?, json),
            None => json,
        };
        let bytes = format!("{json:#}\n").into_bytes();
        // The issuer has dropped the old refresh token, so a kill must not stop any of these writes.
        if self.saving != Saving::Rename {
            // One write, padded to the old length, so that no reader meets a cut or a leftover.
            let mut file = store::open_no_follow(&self.path, OFlags::WRONLY)?;
            let padding = (file.metadata()?.len() as usize).saturating_sub(bytes.len());
            let padded = [bytes, vec![b' '; padding]].concat();
            jail::outliving(|| file.write_all(&padded))?;
            return file.sync_data();
        }
        // Every jail sees the file's own folder, so a temporary file there could be read.
        let staged = store::create_folders(&self.staging)
            .and_then(|()| NamedTempFile::new_in(self.staging.canonicalize()?));
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let unseen = text(staged.as_ref().map_or(Path::new(""), NamedTempFile::path))?;
        let (beside, target) = (text(&staged_beside(&self.path))?, text(&self.path)?);
        let old = self.path.metadata().ok();
        let replace_from = |staged| replace(staged, &target, &bytes, old.as_ref());
        jail::outliving(|| replace_from(&unseen).or_else(|_| replace_from(&beside)))?;
        // Some file systems cannot sync a folder. The file is saved all the same.
        let _ = File::open(self.folder()).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// Waits for [`Self::try_lock`].
    pub(super) async fn lock(&self, names: &[String], give_up: &AtomicBool) -> io::Result<Lock> {
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            let is_patient = !give_up.load(Ordering::Relaxed) && Instant::now() < deadline;
            match self.try_lock(names) {
                Err(held) if held.kind() == ErrorKind::WouldBlock && is_patient => {
                    tokio::time::sleep(LOCK_POLL).await
                }
                locked => return locked,
            }
        }
    }

    /// Takes the lock of all jails, which is on the file's folder, and then each of the agent's `names`.
    pub(super) fn try_lock(&self, names: &[String]) -> io::Result<Lock> {
        let held = || io::Error::new(ErrorKind::WouldBlock, "another program holds its lock");
        let folder = File::open(self.folder())?;
        // Any other error means a file system that cannot lock a folder, where the agent's locks must do.
        let is_alone = match folder.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(held()),
            locked => locked.is_ok(),
        };
        // A jail holds its folder's lock for as long as it lives, so what another has left is a dead one's.
        let is_stale = |lock: fs::Metadata| {
            is_alone && lock.mode() & MADE_BY_JAIL != 0
                || lock.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > STALE_LOCK))
        };
        let mut lock = Lock { _folder: folder, agents: Vec::new() };
        for path in names.iter().map(|name| self.agent_folder.join(name)) {
            if path.symlink_metadata().is_ok_and(is_stale) {
                let _ = fs::remove_dir(&path);
            }
            match fs::DirBuilder::new().mode(0o700 | MADE_BY_JAIL).create(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Err(held()),
                made => made?,
            }
            lock.agents.push(path);
        }
        Ok(lock)
    }
}

/// Writes `bytes` to `staged`, with the owner and mode of the `old` file, and renames it. It only makes system calls.
fn replace(staged: &CStr, target: &CStr, bytes: &[u8], old: Option<&fs::Metadata>) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let mut file = File::from(openat2(CWD, staged, flags, Mode::from(0o600), ResolveFlags::NO_SYMLINKS)?);
    let mut steps = || {
        file.write_all(bytes)?;
        file.sync_data()?;
        if let Some(old) = old {
            // Only root can give a file away, and only root needs to.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        Ok(rename(staged, target)?)
    };
    steps().inspect_err(|_| _ = unlink(staged))
}

impl Lock {
    /// Awaits `work`, and meanwhile shows the agent that its locks are not stale.
    pub(super) async fn kept_fresh<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(done) = tokio::time::timeout(LOCK_TOUCH, &mut work).await {
                return done;
            }
            for path in &self.agents {
                let _ = store::open_no_follow(path, OFlags::DIRECTORY)
                    .and_then(|folder| folder.set_modified(SystemTime::now()));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        for path in &self.agents {
            let _ = fs::remove_dir(path);
        }
    }
}
