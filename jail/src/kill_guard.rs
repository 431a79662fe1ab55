//! Takes back a passing state of the user's files, such as a lock, if this process is killed in the middle of it.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use rustix::net::{SendFlags, send};

use crate::sys;

/// A child that waits for this process to die. Dropping the guard ends the child with nothing done.
pub struct KillGuard {
    line: UnixStream,
    waiter: Option<JoinHandle<io::Result<()>>>,
}

impl KillGuard {
    /// From now on, this process's death has the child run `repair`, which may only make system calls. It is given
    /// `kept`, the one descriptor of this process that stays open there.
    pub fn arm(
        kept: OwnedFd,
        repair: impl Fn(BorrowedFd) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (line, childs_end) = UnixStream::pair()?;
        let watch = move || {
            sys::outliving(|| {
                rustix::stdio::dup2_stdin(&childs_end)?;
                sys::close_all_but(1, kept.as_fd())?;
                let line = rustix::stdio::stdin();
                send(line, &[0], SendFlags::NOSIGNAL)?;
                if rustix::io::read(line, &mut [0; 1]) == Ok(1) { Ok(()) } else { repair(kept.as_fd()) }
            })
        };
        let waiter = thread::Builder::new().name("kill-guard".into()).spawn(watch)?;
        let mut this = Self { line, waiter: Some(waiter) };
        // The child answers once it has left this process's session.
        this.line.read_exact(&mut [0])?;
        Ok(this)
    }
}

impl Drop for KillGuard {
    fn drop(&mut self) {
        // Both fail only if the child has ended already.
        let _ = send(&self.line, &[0], SendFlags::NOSIGNAL);
        let _ = self.waiter.take().map(JoinHandle::join);
    }
}
