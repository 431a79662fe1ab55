//! An inotify descriptor that is quick to close.
//!
//! The last close of one waits about 15 ms for the kernel to free its watches, which is longer than a jail takes to
//! start. So the last reference is left in a socket that holds itself, which the kernel collects in the background.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::inotify::{self, CreateFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// Reads do not block.
pub struct Inotify {
    events: OwnedFd,
    /// Closed after `events`.
    last_holder: Option<(UnixStream, UnixStream)>,
}

impl Inotify {
    pub fn new() -> io::Result<Self> {
        Ok(Self { events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, last_holder: None })
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        self.last_holder = last_holder(self.events.as_fd());
    }
}

/// To be closed after `events`, or with it as the process ends. Without one, closing is only slower.
pub fn last_holder(events: BorrowedFd) -> Option<(UnixStream, UnixStream)> {
    let (holder, sender) = UnixStream::pair().ok()?;
    let held = [events, holder.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&held));
    sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).ok()?;
    Some((holder, sender))
}
