//! PID 1 of the jail: raises the walls, starts the command, and reaps until it ends.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::UnwindSafe;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{WaitOptions, wait};

use crate::channel::{Channel, FromInit, ToInit};
use crate::command::{Child, Pty, replace_stream};
use crate::error::{During, Step};
use crate::init_channel::Answerer;
use crate::namespaces::{self, Identity};
use crate::network::{self, Network};
use crate::{Error, Plan, landlock, leftovers, mounts, seccomp, streams, sys};

pub const NAME: &std::ffi::CStr = c"egressjail-init";

pub fn main(channel: &Channel, identity: Identity) -> i32 {
    reporting_to(channel, || run(channel, identity))
}

/// Returns an exit status. It never unwinds, since the frames above it are a copy of another process's.
pub fn reporting_to(channel: &Channel, work: impl FnOnce() -> Result<(), Error> + UnwindSafe) -> i32 {
    let ran =
        std::panic::catch_unwind(|| work().or_else(|error| channel.send(&FromInit::Failed(error), &[])));
    i32::from(ran.is_err())
}

fn run(channel: &Channel, identity: Identity) -> Result<(), Error> {
    // When init ends the kernel kills the jail. A supervisor that died before this call closed the channel.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).during(|| Step::Init)?;
    sys::close_all_but(3, channel.as_fd()).during(|| Step::Streams)?;
    namespaces::enter()?;
    let (mut network, _nftables) = Network::build()?;
    namespaces::bound_privileges().during(|| Step::Privileges)?;
    let stage = mounts::Stage::new().during(|| Step::Root)?;

    let (plan, [init_channel, init_channel_peer]) = await_plan(channel, identity)?;
    // A mount that is added later would be missing from a copy of the mount namespace.
    seccomp::restrict(if plan.nesting { 0 } else { libc::CLONE_NEWNS }).during(|| Step::Seccomp)?;
    let dials = network.dials.take();
    let sockets = network.listen(&plan.ports)?;
    let host_ports = network::listen_on_loopback(if dials.is_some() { &[] } else { &plan.host_ports })?;
    let input = streams::Input::protect().during(|| Step::Streams)?;
    let (grants, pins) = mounts::build(stage, &plan.mounts, plan.limits.memory)?;
    if let Some(input) = &input {
        input.show();
    }
    streams::replace_null().during(|| Step::Streams)?;
    let pty = Pty::replace_terminal().during(|| Step::Streams)?;
    namespaces::limit_processes(plan.limits.processes).during(|| Step::Limits)?;
    namespaces::drop_privileges().during(|| Step::Privileges)?;
    landlock::restrict(grants, &plan).during(|| Step::Landlock)?;
    // The allocator switches huge pages off, and the command would inherit that.
    nix::sys::prctl::set_thp_disable(false).during(|| Step::Init)?;
    nix::sys::prctl::set_name(NAME).during(|| Step::Init)?;
    let children = watch_children().during(|| Step::Init)?;
    let answerer = Answerer { channel: init_channel, first: &plan.command, pins };
    answer_until_ordered(channel, &answerer).during(|| Step::Init)?;
    let (ToInit::Proceed, replacements) = channel.receive().during(|| Step::Init)? else {
        return Err(io::Error::other("the supervisor is not ready")).during(|| Step::Init);
    };
    for (number, stream) in replacements.into_iter().take(3).enumerate() {
        replace_stream(number, stream).during(|| Step::Streams)?;
    }

    let (master, slave) = pty.map(|pty| (pty.master, pty.slave)).unzip();
    let child = Child::start(&plan.command, slave)?;
    let mut handed_over = vec![sockets.dns_udp.as_fd(), sockets.dns_tcp.as_fd()];
    handed_over.extend(master.iter().map(AsFd::as_fd));
    handed_over.extend(dials.iter().map(AsFd::as_fd));
    handed_over.extend(host_ports.iter().chain(&sockets.tcp).map(AsFd::as_fd));
    let started =
        FromInit::Started { pty: master.is_some(), dials: dials.is_some(), host_ports: host_ports.len() };
    channel.send(&started, &handed_over).during(|| Step::Init)?;
    drop((sockets, dials, host_ports, master, plan.mounts));

    let status = supervise(channel, Some(&answerer), &children, &child).during(|| Step::Init)?;
    // Open until now, so that the channel never reads as hung up.
    drop(init_channel_peer);
    // Nothing may still write to the home layer when the supervisor lets go of its lock.
    leftovers::end();
    drop(input);
    channel.send(&FromInit::Exited(status), &[]).during(|| Step::Init)
}

/// Also returns init's end of its channel for requests, and the supervisor's.
fn await_plan(channel: &Channel, identity: Identity) -> Result<(Plan, [Channel; 2]), Error> {
    let mut unmapped = Some(identity);
    loop {
        let (order, descriptors) = channel.receive().during(|| Step::Init)?;
        // A namespace's ids are mapped once, and only the policy says whether there are more than the user's.
        if let Some(identity) = unmapped.take().filter(|_| !matches!(order, ToInit::IdsAreMapped)) {
            namespaces::map(identity)?;
        }
        match (order, <[OwnedFd; 2]>::try_from(descriptors)) {
            (ToInit::IdsAreMapped, _) => {}
            (ToInit::ReportExecs, _) => report_execs(channel)?,
            (ToInit::Start(plan), Ok(init_channel)) => return Ok((plan, init_channel.map(Channel::from))),
            _ => return Err(io::Error::other("an order came before the plan")).during(|| Step::Init),
        }
    }
}

/// The supervisor may change a mount before it lets the command start.
fn answer_until_ordered(channel: &Channel, answerer: &Answerer) -> io::Result<()> {
    loop {
        let mut waiting = [channel, &answerer.channel].map(|source| PollFd::new(source, PollFlags::IN));
        retry_on_intr(|| poll(&mut waiting, None))?;
        if !waiting[0].revents().is_empty() {
            return Ok(());
        }
        answerer.answer()?;
    }
}

fn report_execs(channel: &Channel) -> Result<(), Error> {
    let sent = match seccomp::report_execs() {
        Ok(listener) => channel.send(&FromInit::Execs(0), &[listener.as_fd()]),
        Err(cause) => {
            // A jail can do without the listener, but not without filters.
            seccomp::probe().during(|| Step::Seccomp)?;
            channel.send(&FromInit::Execs(cause.raw_os_error().unwrap_or(libc::ENOSYS)), &[])
        }
    };
    sent.during(|| Step::Init)
}

pub fn watch_children() -> io::Result<SignalFd> {
    // If SIGCHLD came ignored, children would vanish without a status.
    sys::handle(Signal::SIGCHLD, sys::Handling::Default)?;
    // With SIGTTOU blocked, a process can hand out the terminal from the background.
    (Signal::SIGCHLD | Signal::SIGTTOU).thread_block()?;
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Reaps orphans and passes on the supervisor's signals, until the command ends.
pub fn supervise(
    channel: &Channel,
    answerer: Option<&Answerer>,
    children: &SignalFd,
    child: &Child,
) -> io::Result<u8> {
    loop {
        let sources = [channel.as_fd(), children.as_fd()]
            .into_iter()
            .chain(answerer.map(|answerer| answerer.channel.as_fd()));
        let mut waiting =
            Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        retry_on_intr(|| poll(&mut waiting, None))?;
        if !waiting[0].revents().is_empty() {
            match channel.receive()?.0 {
                ToInit::Signal { number, group } => child.signal(Signal::try_from(number)?, group),
                ToInit::Resume { foreground } => child.resume(foreground),
                _ => return Err(io::Error::other("a second plan arrived")),
            }
        }
        if let Some(answerer) = answerer
            && !waiting[2].revents().is_empty()
        {
            answerer.answer()?;
        }
        children.read_signal()?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid != child.pid {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                channel.send(&FromInit::Stopped(signal), &[])?;
            } else if let Some(code) = status.exit_status().or(status.terminating_signal().map(|n| 128 + n)) {
                return Ok(code as u8);
            }
        }
    }
}
