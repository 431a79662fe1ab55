//! Lines for the user. During a run they wait here until the terminal can take them.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

/// More than this in one run is a flood, which nobody would read.
const MAX_NOTICES: usize = 200;

/// Tells the user now. A closed stderr is no reason to fail.
pub fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("egressjail: {line}\n").as_bytes());
}

/// Readable while a line may be waiting.
pub struct Notices {
    queue: Mutex<Queue>,
    bell: Bell,
}

#[derive(Default)]
struct Queue {
    subjects: HashSet<String>,
    lines: Vec<String>,
}

impl Notices {
    pub fn new() -> io::Result<Self> {
        Ok(Self { queue: Mutex::default(), bell: Bell::new()? })
    }

    /// Queues a line, unless there has been one on this subject.
    pub fn once(&self, subject: String, line: impl FnOnce() -> String) {
        let mut queue = self.queue.lock();
        if queue.subjects.len() > MAX_NOTICES || !queue.subjects.insert(subject) {
            return;
        }
        let flood = queue.subjects.len() > MAX_NOTICES;
        queue.lines.push(if flood {
            "further refusals are not shown; `egressjail log` has them".into()
        } else {
            line()
        });
        self.bell.ring();
    }

    /// Queues a line that no flood may hide.
    pub fn always(&self, line: String) {
        self.queue.lock().lines.push(line);
        self.bell.ring();
    }

    pub fn silence_bell(&self) {
        self.bell.silence();
    }

    pub fn waiting(&self) -> bool {
        !self.queue.lock().lines.is_empty()
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.queue.lock().lines)
    }
}

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// Wakes a thread that polls it.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
