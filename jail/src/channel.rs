//! The messages between the supervisor and init, which can carry descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Plan};

/// The kernel's limit on descriptors in one message.
const MAX_DESCRIPTORS: usize = 253;
/// A plan holds the command line and the redacted configuration files.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// First of all, if the supervisor has mapped the jail's ids. Otherwise init maps the user's own.
    IdsAreMapped,
    /// Before `Start`, if the supervisor is to judge each `execve`.
    ReportExecs,
    /// Comes with both ends of the door.
    Start(Plan),
    /// The supervisor is ready for the command to start. Comes with the streams that replace init's, from stdin on.
    Proceed,
    /// From a visitor. Comes with its three standard streams.
    Join(crate::Command),
    Signal {
        number: i32,
        group: bool,
    },
    /// Continue the stopped command, in the foreground of its pty if asked.
    Resume {
        foreground: bool,
    },
}

/// From init.
#[derive(Serialize, Deserialize)]
pub enum FromInit {
    Failed(Error),
    /// Comes with the listener, or holds the errno that stood in its way.
    Execs(i32),
    /// Comes with the resolver's UDP and TCP sockets, the pty if there is one, this
    /// many listeners for host ports, and then the proxy's listeners.
    Started {
        pty: bool,
        dials: bool,
        host_ports: usize,
    },
    /// From a container engine's first process. Comes with its pidfd.
    EngineStarted,
    Stopped(i32),
    Exited(u8),
}

pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many sockets for one message"));
        }
        let length = body.len().to_ne_bytes();
        retry_on_intr(|| sendmsg(&self.0, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&body)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut length = [0; size_of::<usize>()];
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let got =
            retry_on_intr(|| recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, flags))?;
        if got.bytes != length.len() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has ended"));
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        let length = usize::from_ne_bytes(length);
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("the message is too large"));
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
