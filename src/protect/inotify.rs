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
        // If any of this fails, closing is only slower.
        self.last_holder = UnixStream::pair().ok();
        let Some((holder, sender)) = &self.last_holder else { return };
        let held = [self.events.as_fd(), holder.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&held));
        let _ = sendmsg(sender, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
    }
}
