//! What init does for the supervisor while the jail runs, since a process with threads cannot enter the jail's
//! namespaces: it makes sockets there, lets visitors in, and hands out folders to measure and the
//! namespaces for a late mount or a container engine.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::{Command, Pinner, SocketTable, join, late_mount};

#[derive(Serialize, Deserialize)]
enum Request {
    Socket {
        ipv6: bool,
    },
    /// Comes with the visitor's connection.
    Admit,
    Namespaces,
    Pins,
    SocketTable,
    Folder(OsString),
    Listen(OsString),
}

/// In the order in which init hands them out.
const NAMESPACES: [&str; 4] = ["user", "mnt", "net", "pid"];

type Callback = Box<dyn Fn(&Path) -> io::Result<()> + Send + Sync>;

/// The supervisor's end. Once the command has started, init answers in microseconds.
#[derive(Clone)]
pub struct InitChannel {
    channel: Arc<Mutex<Channel>>,
    after_hiding: Arc<OnceLock<Callback>>,
}

impl InitChannel {
    pub(crate) fn new(channel: Channel) -> Self {
        Self { channel: Arc::new(channel.into()), after_hiding: Arc::default() }
    }

    pub(crate) fn namespaces(&self) -> io::Result<Vec<OwnedFd>> {
        self.ask(&Request::Namespaces, &[]).map_err(if_ended)
    }

    /// A unix socket that listens at the jail's `path`. Landlock lets the jail connect, since init made it.
    pub fn listen(&self, path: &Path) -> io::Result<UnixListener> {
        let socket = self.ask(&Request::Listen(path.into()), &[])?.pop();
        socket.map(UnixListener::from).ok_or_else(|| io::Error::other("the jail has something else there"))
    }

    /// An unconnected, non-blocking socket in the jail.
    pub fn tcp_socket(&self, ipv6: bool) -> io::Result<TcpStream> {
        let socket = self.ask(&Request::Socket { ipv6 }, &[])?.pop();
        socket.map(TcpStream::from).ok_or_else(|| io::Error::other("the jail could not make a socket"))
    }

    /// The table of the jail's TCP sockets.
    pub fn socket_table(&self) -> io::Result<SocketTable> {
        let socket = self.ask(&Request::SocketTable, &[])?.pop();
        socket.map(SocketTable::from).ok_or_else(|| io::Error::other("the jail could not make a socket"))
    }

    /// The other end of `visitor` can then call [`crate::Jail::join`].
    pub fn admit(&self, visitor: BorrowedFd) -> io::Result<()> {
        self.ask(&Request::Admit, &[visitor]).map(drop)
    }

    /// Shows the host's `source` at the jail's `at`. No symlink is followed, and a final one is mounted as itself.
    /// Fails with `NotConnected` if the jail has ended.
    pub fn mount(&self, source: &Path, at: &Path, is_writable: bool) -> io::Result<()> {
        let namespaces = self.namespaces()?;
        late_mount::mount(&namespaces, source, at, is_writable)
    }

    /// As [`Self::mount`], for a mount that takes something from the jail's sight.
    pub fn hide(&self, source: &Path, at: &Path, is_writable: bool) -> io::Result<()> {
        self.mount(source, at, is_writable)?;
        self.after_hiding.get().map_or(Ok(()), |callback| callback(at))
    }

    /// Sets what [`Self::hide`] calls last. Its mount misses a container engine's namespaces, which must therefore end.
    pub fn after_hiding(&self, callback: impl Fn(&Path) -> io::Result<()> + Send + Sync + 'static) {
        self.after_hiding.get_or_init(|| Box::new(callback));
    }

    /// Whether a mount failed only because its place is hidden from the jail or has gone, or the jail has ended.
    pub fn had_nothing_to_cover(cause: &io::Error) -> bool {
        use io::ErrorKind::{NotADirectory, NotConnected, NotFound};
        matches!(cause.kind(), NotFound | NotADirectory | NotConnected)
    }

    /// Shows the host's folder `at` read-only, below what the folder `mask` has. Fails as [`Self::mount`] does.
    pub fn overlay(&self, mask: &Path, at: &Path) -> io::Result<()> {
        let namespaces = self.namespaces()?;
        late_mount::overlay(&namespaces, [mask, at], at)
    }

    /// Takes the mount of the host's `source` off `at`. Any other mount there stays.
    pub fn unmount(&self, source: &Path, at: &Path) -> io::Result<()> {
        let namespaces = self.namespaces()?;
        late_mount::unmount(&namespaces, source, at)
    }

    /// What adds and removes pins. Fails as [`Self::mount`] does.
    pub fn pinner(&self) -> io::Result<Pinner> {
        let holder = self.ask(&Request::Pins, &[]).map_err(if_ended)?.pop().ok_or(ErrorKind::NotConnected)?;
        Ok(Pinner { namespaces: self.namespaces()?, holder })
    }

    /// A handle on one of the jail's folders, if init can open it. Fails as [`Self::mount`] does.
    pub fn folder(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        Ok(self.ask(&Request::Folder(path.into()), &[]).map_err(if_ended)?.pop())
    }

    fn ask(&self, request: &Request, descriptors: &[BorrowedFd]) -> io::Result<Vec<OwnedFd>> {
        let channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(request, descriptors)?;
        channel.receive::<()>().map(|((), descriptors)| descriptors)
    }
}

fn if_ended(cause: io::Error) -> io::Error {
    match cause.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
            ErrorKind::NotConnected.into()
        }
        _ => cause,
    }
}

/// Init's end.
pub(crate) struct Answerer<'a> {
    pub channel: Channel,
    /// The run's own command, whose environment a visitor gets.
    pub first: &'a Command,
    /// The tmpfs that holds the pins.
    pub pins: OwnedFd,
}

impl Answerer<'_> {
    /// Answers one request.
    pub fn answer(&self) -> io::Result<()> {
        let made = match self.channel.receive()? {
            (Request::Socket { ipv6 }, _) => {
                let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
                    .ok()
            }
            (Request::SocketTable, _) => SocketTable::socket().ok(),
            (Request::Folder(path), _) => {
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
                openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()
            }
            (Request::Listen(path), _) => UnixListener::bind(path).ok().map(OwnedFd::from),
            (Request::Namespaces, _) => {
                let handles = NAMESPACES.map(|kind| File::open(format!("/proc/self/ns/{kind}")));
                return self.channel.send(&(), &Vec::from_iter(handles.iter().flatten().map(AsFd::as_fd)));
            }
            (Request::Pins, _) => return self.channel.send(&(), &[self.pins.as_fd()]),
            (Request::Admit, visitors) => {
                visitors.into_iter().for_each(|visitor| join::admit(&visitor.into(), self.first));
                None
            }
        };
        self.channel.send(&(), &Vec::from_iter(made.iter().map(AsFd::as_fd)))
    }
}
