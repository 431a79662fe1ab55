//! Finds the process that holds a socket.

use std::fs;
use std::path::Path;

use host::socket_holder::{find, holds};

/// Whether the supervisor itself has the socket with this inode.
pub(super) fn is_own(socket: u32) -> bool {
    holds(Path::new("/proc/self"), socket)
}

/// The id of the jailed process that has the socket with this inode.
pub(super) fn holder(socket: u32) -> Option<u32> {
    let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let hosts = network(Path::new("/proc/self"));
    find(Path::new("/proc"), socket, |process| network(process).is_some_and(|its| Some(its) != hosts))
}

/// Whether this id still stands for a process that has the socket.
pub(super) fn is_held_by(process: u32, socket: u32) -> bool {
    holds(format!("/proc/{process}").as_ref(), socket)
}
