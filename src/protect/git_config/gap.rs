//! The moment between the host replacing a config, which drops the mount on it, and the next mount.
//!
//! The kernel does not say who wrote a file. The jail cannot open a gap, so the one rename that opens it is the
//! host's. Anything else that happens to the file in the gap, or to the lock that became it, may be the jail's.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::inotify::{self, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

use super::file::ConfigFile;
use super::private::Private;
use crate::protect::inotify::Inotify;

/// In one go, so that a jail which floods the queue cannot keep a gap open.
const MAX_EVENTS: usize = 20_000;

#[derive(Default)]
pub struct Gap {
    /// The real file may have changed.
    pub stirred: bool,
    pub doubtful: bool,
    replacements: Option<usize>,
    lock_closed: bool,
    lock_meddled: bool,
}

impl Gap {
    /// `None` while the file is covered. The count rises whenever a mount would be dropped.
    pub fn replacements(&self) -> Option<usize> {
        self.replacements
    }

    pub fn uncover(&mut self) {
        self.stirred = true;
        *self.replacements.get_or_insert(0) += 1;
    }

    pub fn close(&mut self) {
        (self.replacements, self.doubtful) = (None, false);
    }

    fn file_event(&mut self, event: ReadFlags) {
        self.stirred = true;
        self.doubtful |= self.replacements.is_some();
        if !event.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE) {
            self.doubtful |= std::mem::take(&mut self.lock_meddled);
            self.uncover();
        }
    }

    /// git creates its lock, writes it, closes it once and renames it.
    fn lock_event(&mut self, event: ReadFlags) {
        if event.contains(ReadFlags::CREATE) {
            (self.lock_closed, self.lock_meddled) = (false, false);
        } else if event.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE) {
            self.lock_meddled |= self.lock_closed;
            self.lock_closed |= event.contains(ReadFlags::CLOSE_WRITE);
        } else if event.contains(ReadFlags::MOVED_TO) {
            self.lock_meddled = true;
        }
    }
}

pub struct Events(Inotify);

impl Events {
    pub fn new() -> io::Result<Self> {
        Inotify::new().map(Self)
    }

    /// Watches the file's folder, and returns the number that its events carry.
    pub fn watch(&self, file: &ConfigFile) -> io::Result<i32> {
        let names = WatchFlags::MOVE | WatchFlags::CREATE | WatchFlags::DELETE;
        Ok(inotify::add_watch(&self.0, file.folder(), names | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE)?)
    }

    pub fn deliver(&self, all: &mut [Private]) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(&self.0, &mut buffer);
        for _ in 0..MAX_EVENTS {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(()),
                Err(Errno::INTR) => continue,
                other => other?,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                lost(all);
            }
            let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
            for private in all.iter_mut() {
                if event.wd() == private.watches.0 {
                    match name.strip_prefix(private.real.name.as_bytes()) {
                        Some(b"") => private.gap.file_event(event.events()),
                        Some(b".lock") => private.gap.lock_event(event.events()),
                        _ => {}
                    }
                } else if event.wd() == private.watches.1 && name == private.copy.name.as_bytes() {
                    private.unmerged = true;
                }
            }
        }
        lost(all);
        Ok(())
    }
}

fn lost(all: &mut [Private]) {
    for private in all {
        private.gap.uncover();
        (private.gap.doubtful, private.unmerged) = (true, true);
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
