//! A config file in a folder that the jail can write, and git's lock on it. No symlink is followed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};

use crate::store;

const MAX_CONFIG_BYTES: usize = 4 << 20;
/// What our locks hold, so that one which a crash left can be told from git's.
const MARK: &[u8] = b"# locked by egressjail\n";

pub struct ConfigFile {
    /// Held open, since the jail may rename a folder above it.
    folder: File,
    pub name: OsString,
}

pub struct Lock<'a> {
    of: &'a ConfigFile,
    _held: File,
}

impl ConfigFile {
    pub fn at(path: &Path) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(Self { folder: store::open_handle(folder)?, name: name.into() })
    }

    pub fn folder(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.folder.as_raw_fd()).into()
    }

    /// Where it is now.
    pub fn path(&self) -> PathBuf {
        self.folder().read_link().unwrap_or_default().join(&self.name)
    }

    pub fn with_suffix(&self, suffix: &str) -> OsString {
        OsString::from_iter([&*self.name, suffix.as_ref()])
    }

    pub fn open(&self, suffix: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(&self.folder, self.with_suffix(suffix), flags, Mode::from(0o600))?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        contents(self.open("", OFlags::RDONLY)?)
    }

    /// Writes in place, since a rename would uncover the file in every running jail. The first step is padded with
    /// blank lines, so that the file is whole after either.
    pub fn overwrite(&self, text: &[u8]) -> io::Result<()> {
        let file = self.open("", OFlags::WRONLY)?;
        let (old_length, mut padded) = (file.metadata()?.len(), text.to_vec());
        padded.resize(text.len().max(MAX_CONFIG_BYTES.min(old_length as usize)), b'\n');
        // A full disk shows here, before a setting is touched.
        let growth = vec![b'\n'; text.len().saturating_sub(old_length as usize)];
        file.write_all_at(&growth, old_length)?;
        file.write_all_at(&padded, 0)?;
        file.set_len(text.len() as u64)
    }

    /// Puts a new file in its place.
    pub fn replace(&self, text: &[u8]) -> io::Result<()> {
        let suffix = format!(".egressjail-{}", std::process::id());
        self.remove(&suffix);
        let written = self.open(&suffix, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.write_all(text);
        let rename = |()| Ok(renameat(&self.folder, self.with_suffix(&suffix), &self.folder, &self.name)?);
        written.and_then(rename).inspect_err(|_| self.remove(&suffix))
    }

    pub fn remove(&self, suffix: &str) {
        let _ = unlinkat(&self.folder, self.with_suffix(suffix), AtFlags::empty());
    }

    /// Fails with `AlreadyExists` while another has the lock.
    pub fn lock(&self) -> io::Result<Lock<'_>> {
        if let Ok(left) = self.open(".lock", OFlags::RDONLY)
            && left.try_clone().and_then(contents).is_ok_and(|text| text == MARK)
            && left.try_lock().is_ok()
            && std::os::unix::fs::MetadataExt::nlink(&left.metadata()?) > 0
        {
            self.remove(".lock");
        }
        let held = self.open(".lock", OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let marked = held.try_lock().map_err(io::Error::from).and_then(|()| (&held).write_all(MARK));
        let lock = Lock { of: self, _held: held };
        marked.map(|()| lock)
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.of.remove(".lock");
    }
}

pub fn contents(file: File) -> io::Result<Vec<u8>> {
    Ok(store::read_opened(Ok(file), MAX_CONFIG_BYTES)?.unwrap_or_default())
}
