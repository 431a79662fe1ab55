//! An inotify descriptor that knows its watches, so that they can be removed ahead of closing it.
//!
//! The kernel frees a watch after a grace period (SRCU), and a close waits for that. A grace period takes microseconds
//! if no other has just been asked for, and otherwise several clock ticks, or about 15 ms. A close that has to remove
//! several watches asks for them all at once.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::background::Background;

/// Between two removals. It is long enough for a quick grace period to end.
const REMOVAL_PAUSE: Duration = Duration::from_micros(100);
/// With more watches, the pauses would take longer than one slow grace period.
const MAX_PAUSES: usize = 40;

/// An inotify instance whose reads do not block.
pub struct Inotify {
    events: Arc<OwnedFd>,
    watches: Mutex<BTreeSet<i32>>,
    removal: Mutex<Option<Background<()>>>,
}

impl Inotify {
    /// Fails if the user has no inotify instance left.
    pub fn new() -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { events: events.into(), watches: Mutex::default(), removal: Mutex::default() })
    }

    /// Returns the number that the events of this watch carry.
    pub fn add_watch(&self, path: &Path, flags: WatchFlags) -> rustix::io::Result<i32> {
        inotify::add_watch(&self.events, path, flags).inspect(|watch| _ = self.watches.lock().insert(*watch))
    }

    /// For a watch that is no longer wanted, or that the kernel has dropped already.
    pub fn remove_watch(&self, watch: i32) {
        self.watches.lock().remove(&watch);
        let _ = inotify::remove_watch(&self.events, watch);
    }

    /// Begins to remove the watches, one at a time on another thread. Dropping this waits for that.
    pub fn remove_all_watches(&self) {
        /// All instances share the kernel's grace periods.
        static TURN: Mutex<()> = Mutex::new(());
        let (events, watches) = (self.events.clone(), std::mem::take(&mut *self.watches.lock()));
        let pause = if watches.len() <= MAX_PAUSES { REMOVAL_PAUSE } else { Duration::ZERO };
        let remove = move || {
            let _turn = TURN.lock();
            std::thread::sleep(pause);
            for watch in watches {
                let _ = inotify::remove_watch(&events, watch);
                std::thread::sleep(pause);
            }
        };
        *self.removal.lock() = Some(Background::start(remove));
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
