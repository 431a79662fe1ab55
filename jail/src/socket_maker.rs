//! A socket belongs to the network in which it was made, and a process with threads cannot enter the jail's.
//! So init makes sockets for the supervisor, over a channel of their own.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::channel::Channel;

pub struct SocketMaker(pub(crate) Mutex<Channel>);

impl SocketMaker {
    /// An unconnected, non-blocking socket in the jail. Init answers in microseconds.
    pub fn tcp_socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&ipv6, &[])?;
        let ((), mut sockets) = channel.receive()?;
        sockets.pop().map(TcpStream::from).ok_or_else(|| io::Error::other("the jail could not make a socket"))
    }
}

/// Init's side of one request.
pub(crate) fn answer(channel: &Channel) -> io::Result<()> {
    let family = if channel.receive()?.0 { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None);
    channel.send(&(), &Vec::from_iter(socket.iter().map(AsFd::as_fd)))
}
