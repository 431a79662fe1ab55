//! PID 1 of the jail: raises the walls, starts the command, and reaps until it ends.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{WaitOptions, wait};

use crate::channel::{Channel, Order, Report};
use crate::command::{Child, Pty};
use crate::error::{During, Step};
use crate::namespaces::{self, Identity};
use crate::network::Network;
use crate::{Error, landlock, mounts, seccomp, sys};

/// Never unwinds, since the frames above it are a copy of the supervisor's.
pub fn main(channel: &Channel, identity: Identity) -> i32 {
    let ran = std::panic::catch_unwind(|| {
        if let Err(error) = run(channel, identity) {
            let _ = channel.send(&Report::Failed(error), &[]);
        }
    });
    i32::from(ran.is_err())
}

fn run(channel: &Channel, identity: Identity) -> Result<(), Error> {
    // When init ends the kernel kills the jail. A supervisor that died before this call closed the channel.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).during(|| Step::Init)?;
    sys::close_all_but(channel.as_fd()).during(|| Step::Streams)?;
    namespaces::enter(identity)?;
    let (network, _nftables) = Network::build()?;

    let (Order::Start(plan), _) = channel.receive().during(|| Step::Init)? else {
        return Err(io::Error::other("the first order was no plan")).during(|| Step::Init);
    };
    let sockets = network.listen(&plan.ports)?;
    let writable = mounts::build(&plan.mounts)?;
    let pty = Pty::replace_terminal().during(|| Step::Streams)?;
    namespaces::drop_privileges().during(|| Step::Privileges)?;
    landlock::restrict(writable, plan.nesting).during(|| Step::Landlock)?;
    seccomp::restrict().during(|| Step::Seccomp)?;

    let children = watch_children().during(|| Step::Init)?;
    let (master, slave) = pty.map(|pty| (pty.master, pty.slave)).unzip();
    let child = Child::start(&plan.command, slave)?;
    let mut handed_over: Vec<BorrowedFd> = vec![sockets.dns_udp.as_fd(), sockets.dns_tcp.as_fd()];
    handed_over.extend(master.iter().map(AsFd::as_fd).chain(sockets.tcp.iter().map(AsFd::as_fd)));
    channel.send(&Report::Started { pty: master.is_some() }, &handed_over).during(|| Step::Init)?;
    drop((sockets, master, plan));

    let status = supervise(channel, &children, &child).during(|| Step::Init)?;
    // Nothing may still write to the home layer when the supervisor lets go of its lock.
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    while retry_on_intr(|| wait(WaitOptions::empty())).is_ok() {}
    channel.send(&Report::Exited(status), &[]).during(|| Step::Init)
}

fn watch_children() -> io::Result<SignalFd> {
    // If SIGCHLD came ignored, children would vanish without a status.
    sys::handle(Signal::SIGCHLD, sys::Handling::Default)?;
    // With SIGTTOU blocked, a process can hand out the terminal from the background.
    (Signal::SIGCHLD | Signal::SIGTTOU).thread_block()?;
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Reaps orphans and passes on the supervisor's signals, until the command ends.
fn supervise(channel: &Channel, children: &SignalFd, child: &Child) -> io::Result<u8> {
    loop {
        let mut waiting = [PollFd::new(channel, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waiting, None))?;
        if !waiting[0].revents().is_empty() {
            match channel.receive()?.0 {
                Order::Signal { number, group } => child.signal(Signal::try_from(number)?, group),
                Order::Resume { foreground } => child.resume(foreground),
                Order::Start(_) => return Err(io::Error::other("a second plan arrived")),
            }
        }
        children.read_signal()?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid != child.pid {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                channel.send(&Report::Stopped(signal), &[])?;
            } else if let Some(code) = status.exit_status().or(status.terminating_signal().map(|n| 128 + n)) {
                return Ok(code as u8);
            }
        }
    }
}
