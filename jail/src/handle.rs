//! The supervisor's hold on a jail.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::channel::{Channel, FromInit, ToInit};
use crate::error::{During, Step};
use crate::{Dials, Error, Execs, InitChannel, Plan, execs, init, namespaces, sys};

/// An init that waits for its plan. Dropping it kills it, and with it everything in the jail.
pub struct Init {
    process: Process,
    channel: Channel,
    reports_execs: bool,
}

struct Process(Pid);

/// An init that is carrying out its plan, while the caller gets ready to serve the jail.
pub struct StartingJail {
    init: Init,
    init_channel: InitChannel,
}

/// A jail whose command has started. Readable when [`Jail::change`] has news.
pub struct Jail {
    channel: Channel,
    /// `None` for a visitor.
    init: Option<Process>,
}

/// The supervisor's ends of the jail's only ways out.
pub struct Sockets {
    /// Where the jail's TCP connections arrive.
    pub tcp: Vec<TcpListener>,
    /// Where its DNS questions arrive.
    pub dns_udp: UdpSocket,
    /// The same over TCP.
    pub dns_tcp: TcpListener,
    /// The master side of the command's terminal, if it has one.
    pub pty: Option<OwnedFd>,
    /// Its connections that find no listener. `None` if the kernel cannot hold them.
    pub dials: Option<Dials>,
    /// Without `dials`, the listeners on the plan's host ports.
    pub host_ports: Vec<TcpListener>,
    /// For what must be done inside the jail's namespaces later.
    pub init_channel: InitChannel,
}

/// What has become of the command.
pub enum Change {
    /// This signal has stopped it.
    Stopped(Signal),
    /// The command's status, or 128+N after signal N. No process is left in the jail.
    Exited(u8),
}

impl Init {
    /// Call this before starting a thread and before reading a secret or a variable: init begins as a copy of
    /// this process with its environment wiped. It builds the network while the caller makes the plan.
    pub fn fork() -> Result<Self, Error> {
        let (ours, theirs) = Channel::pair().during(|| Step::Init)?;
        let identity = namespaces::Identity::current();
        // Drawn now, so that both processes have the same.
        execs::mark();
        let Some(pid) = namespaces::fork()? else { sys::exit(init::main(&theirs, identity)) };
        let init = Self { process: Process(pid), channel: ours, reports_execs: false };
        // No core dump, and no debugger or /proc reader that runs as this user, gets at the secrets.
        nix::sys::prctl::set_dumpable(false).during(|| Step::Privileges)?;
        Ok(init)
    }

    /// Has `map` write the id maps of the process that it is given, so that the jail has more ids than the user's own.
    /// Call it before any other method.
    pub fn map_ids_with<E: From<Error>>(&self, map: impl FnOnce(u32) -> Result<(), E>) -> Result<(), E> {
        map(self.process.0.as_raw().cast_unsigned())?;
        Ok(self.order(&ToInit::IdsAreMapped, &[])?)
    }

    /// Makes each `execve` in the jail wait for an answer; see [`StartingJail::execs`].
    pub fn report_execs(&mut self) -> Result<(), Error> {
        self.reports_execs = true;
        self.order(&ToInit::ReportExecs, &[])
    }

    /// Sends init the plan. The command waits for [`StartingJail::start`].
    pub fn build(self, plan: Plan) -> Result<StartingJail, Error> {
        let (ours, theirs) = Channel::pair().during(|| Step::Init)?;
        self.order(&ToInit::Start(plan), &[theirs.as_fd(), ours.as_fd()])?;
        Ok(StartingJail { init: self, init_channel: InitChannel::new(ours) })
    }

    /// Both steps at once.
    pub fn start(self, plan: Plan) -> Result<(Jail, Sockets), Error> {
        self.build(plan)?.start(Vec::new())
    }

    /// If init has failed already an order cannot be sent, and its last report says why.
    fn order(&self, order: &ToInit, descriptors: &[BorrowedFd]) -> Result<(), Error> {
        let sent = self.channel.send(order, descriptors);
        if sent.as_ref().is_err_and(|cause| matches!(cause.kind(), BrokenPipe | ConnectionReset)) {
            loop {
                self.report()?;
            }
        }
        sent.during(|| Step::Init)
    }

    fn report(&self) -> Result<(FromInit, Vec<OwnedFd>), Error> {
        match self.channel.receive().during(|| Step::Init)? {
            (FromInit::Failed(error), _) => Err(error),
            other => Ok(other),
        }
    }
}

impl StartingJail {
    /// The listener that [`Init::report_execs`] asked for, or why the kernel gave none. Another thread must answer
    /// on it, or the command cannot start.
    pub fn execs(&mut self) -> Result<Option<io::Result<Execs>>, Error> {
        if !std::mem::take(&mut self.init.reports_execs) {
            return Ok(None);
        }
        let (FromInit::Execs(errno), mut listener) = self.init.report()? else {
            return Err(io::Error::other("its listener did not arrive")).during(|| Step::Init);
        };
        Ok(Some(listener.pop().map(Execs::new).ok_or_else(|| io::Error::from_raw_os_error(errno))))
    }

    /// It can be used before the command starts.
    pub fn init_channel(&self) -> InitChannel {
        self.init_channel.clone()
    }

    /// As [`Jail::ender`].
    pub fn ender(&self) -> impl FnOnce() + Send + use<> {
        let init = self.init.process.0;
        move || {
            let _ = kill(init, Signal::SIGKILL);
        }
    }

    /// Lets the command start, once every wall is up. It gets `streams` in place of this process's, from stdin on.
    pub fn start(self, streams: Vec<OwnedFd>) -> Result<(Jail, Sockets), Error> {
        let Self { init, init_channel } = self;
        init.order(&ToInit::Proceed, &Vec::from_iter(streams.iter().map(AsFd::as_fd)))?;
        let (report, descriptors) = init.report()?;
        let mut descriptors = descriptors.into_iter();
        match (report, std::array::from_fn(|_| descriptors.next())) {
            (FromInit::Started { pty, dials, host_ports }, [Some(udp), Some(tcp)]) => {
                let sockets = Sockets {
                    init_channel,
                    dns_udp: udp.into(),
                    dns_tcp: tcp.into(),
                    pty: if pty { descriptors.next() } else { None },
                    dials: if dials { descriptors.next().map(Dials::from) } else { None },
                    host_ports: descriptors.by_ref().take(host_ports).map(TcpListener::from).collect(),
                    tcp: descriptors.map(TcpListener::from).collect(),
                };
                Ok((Jail { channel: init.channel, init: Some(init.process) }, sockets))
            }
            _ => Err(io::Error::other("its sockets did not arrive")).during(|| Step::Init),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Init is never reaped here, so the id is still its own. Waiting would only add the time that the
        // kernel takes to tear the namespaces down.
        let _ = kill(self.0, Signal::SIGKILL);
    }
}

impl Jail {
    /// Starts `command` in another process's jail, with `streams` and then the rest of this one's standard streams.
    /// `connection` has been given to that jail's [`InitChannel::admit`]. Also returns the pty, if the command got one.
    pub fn join(
        connection: OwnedFd,
        command: crate::Command,
        streams: Vec<OwnedFd>,
    ) -> Result<(Self, Option<OwnedFd>), Error> {
        let channel = Channel::from(connection);
        let own = crate::command::standard_streams().into_iter().skip(streams.len());
        let streams = Vec::from_iter(streams.iter().map(AsFd::as_fd).chain(own.map(|it| it as BorrowedFd)));
        channel.send(&ToInit::Join(command), &streams).during(|| Step::Init)?;
        match channel.receive().during(|| Step::Init)? {
            (FromInit::Failed(error), _) => Err(error),
            (_, mut pty) => Ok((Self { channel, init: None }, pty.pop())),
        }
    }
    /// Signals the command, or its whole process group as a terminal does.
    pub fn signal(&self, signal: Signal, group: bool) {
        self.order(&ToInit::Signal { number: signal as i32, group });
    }

    /// A way for another thread to kill the jail at once. Init is never reaped, so the id stays its own.
    pub fn ender(&self) -> impl FnOnce() + Send + use<> {
        let init = self.init.as_ref().map(|init| init.0);
        move || {
            let _ = init.map(|init| kill(init, Signal::SIGKILL));
        }
    }

    /// Continues a command that was stopped, and says whether it now has the terminal.
    pub fn resume(&self, foreground: bool) {
        self.order(&ToInit::Resume { foreground });
    }

    fn order(&self, order: &ToInit) {
        // This fails only once init has ended, which `change` reports.
        let _ = self.channel.send(order, &[]);
    }

    /// Waits for the command to stop or end.
    pub fn change(&self) -> Result<Change, Error> {
        match self.channel.receive().during(|| Step::Init)?.0 {
            FromInit::Stopped(number) => {
                Ok(Change::Stopped(Signal::try_from(number).unwrap_or(Signal::SIGTSTP)))
            }
            FromInit::Exited(status) => Ok(Change::Exited(status)),
            FromInit::Failed(error) => Err(error),
            FromInit::Started { .. } | FromInit::Execs(_) | FromInit::EngineStarted => {
                Err(io::Error::other("it started twice")).during(|| Step::Init)
            }
        }
    }
}

impl AsFd for Jail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
