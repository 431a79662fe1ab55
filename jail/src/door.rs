//! What init does for the supervisor while the jail runs, since a process with threads cannot enter the jail's
//! namespaces: it makes sockets there, and lets visitors in.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::{Command, join};

#[derive(Serialize, Deserialize)]
enum Request {
    Socket {
        ipv6: bool,
    },
    /// Comes with the visitor's connection.
    Admit,
}

/// The supervisor's end. Init answers in microseconds.
pub struct Door(pub(crate) Mutex<Channel>);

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
        (Request::Admit, visitors) => {
            visitors.into_iter().for_each(|visitor| join::admit(&visitor.into(), first));
            None
        }
    };
    door.send(&(), &Vec::from_iter(made.iter().map(AsFd::as_fd)))
}
