//! What init does for the supervisor while the jail runs, since a process with threads cannot enter the jail's
//! namespaces: it makes sockets there, lets visitors in, and hands out the namespaces for a late mount.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::{Command, join, late_mount};

#[derive(Serialize, Deserialize)]
enum Request {
    Socket {
        ipv6: bool,
    },
    /// Comes with the visitor's connection.
    Admit,
    Namespaces,
}

/// The supervisor's end. Once the command has started, init answers in microseconds.
#[derive(Clone)]
pub struct Door(pub(crate) Arc<Mutex<Channel>>);

impl Door {
    /// An unconnected, non-blocking socket in the jail.
    pub fn tcp_socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        let socket = self.ask(&Request::Socket { ipv6 }, &[])?.pop();
        socket.map(TcpStream::from).ok_or_else(|| io::Error::other("the jail could not make a socket"))
    }

    /// The other end of `visitor` can then call [`crate::Jail::join`].
    pub fn admit(&self, visitor: BorrowedFd) -> io::Result<()> {
        self.ask(&Request::Admit, &[visitor]).map(drop)
    }

    /// Shows the jail's `source` at `at`, read-only. No symlink is followed, and a final one is mounted as itself.
    /// Fails with `NotConnected` if the jail has ended.
    pub fn mount(&self, source: &Path, at: &Path) -> io::Result<()> {
        let namespaces = self.ask(&Request::Namespaces, &[]).map_err(|cause| match cause.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
                ErrorKind::NotConnected.into()
            }
            _ => cause,
        })?;
        late_mount::mount(&namespaces, source, at)
    }

    fn ask(&self, request: &Request, descriptors: &[BorrowedFd]) -> io::Result<Vec<OwnedFd>> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(request, descriptors)?;
        channel.receive::<()>().map(|((), descriptors)| descriptors)
    }
}

/// Init's side of one request.
pub(crate) fn answer(door: &Channel, first: &Command) -> io::Result<()> {
    let made = match door.receive()? {
        (Request::Socket { ipv6 }, _) => {
            let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
            socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None).ok()
        }
        (Request::Namespaces, _) => {
            return door.send(&(), &Vec::from_iter(late_mount::namespaces().iter().map(AsFd::as_fd)));
        }
        (Request::Admit, visitors) => {
            visitors.into_iter().for_each(|visitor| join::admit(&visitor.into(), first));
            None
        }
    };
    door.send(&(), &Vec::from_iter(made.iter().map(AsFd::as_fd)))
}
