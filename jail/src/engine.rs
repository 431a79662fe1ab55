//! Starts a container engine in a running jail. Nothing here trusts the engine or what it runs.
//!
//! ```text
//! launcher       a new process of this binary, which holds no secret, outside the jail's pid namespace
//!  └─ parent     in that namespace, so that the engine ends with the jail
//!      └─ engine PID 1 of its own, and root of a user namespace below the jail's
//! ```
//!
//! The engine's user namespace is the wall. Capabilities in it do not reach the jail's network, and the kernel locks the
//! mounts that it inherits, so that none can be removed or made writable.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Stdio};
use std::time::Duration;

use libc::MOUNT_ATTR_RDONLY;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::waitpid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, getpid, pidfd_open, pidfd_send_signal, setsid};
use serde::{Deserialize, Serialize};

use crate::beneath::open_on_host;
use crate::channel::{Channel, FromInit};
use crate::error::{During, Step};
use crate::mounts::{INERT, attach, copy_tree, new_file_system};
use crate::{Error, InitChannel, init, namespaces, seccomp, sys};

/// The name under which this binary is the launcher.
const LAUNCHER: &str = "egressjail-launcher";
/// For the kernel to end every process of the engine, some of which may be waiting for a disk.
const STOP_WAIT: Duration = Duration::from_secs(60);

/// What the launcher is told. It must hold no secret.
#[derive(Serialize, Deserialize)]
pub struct EnginePlan {
    /// The path of the engine's first program, in the jail.
    pub program: OsString,
    /// The name that it is started under.
    pub name: OsString,
    /// Its other arguments.
    pub arguments: Vec<OsString>,
    /// Its whole environment.
    pub variables: Vec<(OsString, OsString)>,
    /// The host's folder that the engine keeps its files in.
    pub store: OsString,
    /// Where it has that folder.
    pub store_at: OsString,
    /// The jail's limit, toward which the engine's processes count.
    pub processes: u64,
}

/// A running engine.
pub struct Engine {
    launcher: process::Child,
    pidfd: OwnedFd,
}

impl Engine {
    /// Starts one in the jail behind `init`, with `input` as its stdin and `output` as its stdout and stderr.
    pub fn start(
        init: &InitChannel,
        plan: &EnginePlan,
        input: BorrowedFd,
        output: PipeWriter,
    ) -> Result<Self, Error> {
        let step = || Step::Engine("launcher");
        let namespaces = init.namespaces().during(step)?;
        let (ours, theirs) = Channel::pair().during(step)?;
        let descriptors = Vec::from_iter(namespaces.iter().map(AsFd::as_fd).chain([input, output.as_fd()]));
        let mut launcher = process::Command::new("/proc/self/exe")
            .arg0(LAUNCHER)
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .during(step)?;
        let error = match ours.send(plan, &descriptors).and_then(|()| ours.receive()).during(step) {
            Ok((FromInit::Failed(error), _)) | Err(error) => error,
            Ok((_, mut pidfd)) => match pidfd.pop() {
                Some(pidfd) => return Ok(Self { launcher, pidfd }),
                None => Error::Setup("cannot start the container engine: no descriptor is left".into()),
            },
        };
        let _ = launcher.kill().and_then(|()| launcher.wait());
        Err(error)
    }

    /// Kills it. When this has succeeded, none of its containers is left.
    pub fn stop(mut self) -> io::Result<()> {
        // It may have ended by itself.
        let _ = pidfd_send_signal(&self.pidfd, rustix::process::Signal::KILL);
        // The first process of a pid namespace is the last to end.
        let wait = Timespec::try_from(STOP_WAIT).map_err(io::Error::other)?;
        if retry_on_intr(|| poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&wait)))? == 0 {
            return Err(io::Error::other("the containers did not end in time"));
        }
        // The jail can suspend the engine's parent, and so keep the launcher waiting.
        std::thread::Builder::new().spawn(move || self.launcher.wait()).map(drop)
    }
}

/// Does the launcher's work and exits, if this process was started under its `name`.
pub fn launch_engine(name: &Path) {
    if name == Path::new(LAUNCHER)
        && let Ok(channel) = io::stdin().as_fd().try_clone_to_owned().map(Channel::from)
    {
        sys::exit(init::reporting_to(&channel, || launch(&channel)));
    }
}

fn launch(channel: &Channel) -> Result<(), Error> {
    let (plan, descriptors): (EnginePlan, _) = channel.receive().during(|| Step::Engine("launcher"))?;
    let Ok([user, mounts, network, pids, input, output]) = <[OwnedFd; 6]>::try_from(descriptors) else {
        return Err(io::Error::other("the jail's namespaces did not arrive"))
            .during(|| Step::Engine("launcher"));
    };
    let join = |namespace, kind| setns(namespace, kind).during(|| Step::Engine("namespaces"));
    // Otherwise /dev/tty would be the user's real terminal.
    setsid().during(|| Step::Engine("launcher"))?;
    join(user, CloneFlags::CLONE_NEWUSER)?;
    join(network, CloneFlags::CLONE_NEWNET)?;
    // Before the user namespace, which takes over the limit of the process that makes it.
    namespaces::limit_processes(plan.processes).during(|| Step::Limits)?;
    let inner_user = make_user_namespace().during(|| Step::Engine("user namespace"))?;
    nix::sys::prctl::set_dumpable(false).during(|| Step::Privileges)?;
    enter_copy_of_tree(mounts, &plan).during(|| Step::Engine("mounts"))?;
    // With a cgroup namespace of its own, a container could mount the cgroup of the user's terminal and write to it.
    seccomp::restrict(libc::CLONE_NEWCGROUP).during(|| Step::Seccomp)?;
    join(pids, CloneFlags::CLONE_NEWPID)?;
    join(inner_user, CloneFlags::CLONE_NEWUSER)?;
    // A process that has joined a pid namespace cannot make another, but its child can.
    for namespaces in [0, libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS] {
        if let Some(child) = sys::fork_into(namespaces).during(|| Step::Engine("namespaces"))? {
            drop((input, output));
            return waitpid(child, None).map(drop).during(|| Step::Engine("launcher"));
        }
    }
    become_engine(channel, &plan, input, output).during(|| Step::Engine("first process"))
}

/// Returns a user namespace below this one, in which the user is root and the other ids follow from 1 on.
fn make_user_namespace() -> io::Result<OwnedFd> {
    let Some(holder) = sys::fork_into(libc::CLONE_NEWUSER)? else {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        nix::unistd::pause();
        sys::exit(0)
    };
    let write = |name| {
        fs::write(
            format!("/proc/{holder}/{name}"),
            packed(&fs::read_to_string(format!("/proc/self/{name}"))?),
        )
    };
    let made = write("uid_map")
        .and_then(|()| write("gid_map"))
        .and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    kill(holder, Signal::SIGKILL)?;
    waitpid(holder, None)?;
    Ok(made?.into())
}

/// An id map that gives the ranges of `map` the ids from 0 up. The user's own is the one that is alone in its range.
fn packed(map: &str) -> String {
    let mut ranges = Vec::from_iter(map.lines().filter_map(|line| {
        let mut numbers = line.split_whitespace().map(str::parse::<u64>);
        Some((numbers.next()?.ok()?, numbers.nth(1)?.ok()?))
    }));
    ranges.sort_by_key(|(_, count)| *count > 1);
    let (mut lines, mut next) = (String::new(), 0);
    for (first, count) in ranges {
        lines += &format!("{next} {first} {count}\n");
        next += count;
    }
    lines
}

/// Moves into a copy of the jail's mount namespace, and adds what only the engine gets.
fn enter_copy_of_tree(jails: OwnedFd, plan: &EnginePlan) -> io::Result<()> {
    // A mount can be copied only from a namespace that the jail's user namespace owns.
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP)?;
    let store = copy_tree(open_on_host(plan.store.as_ref(), OFlags::PATH)?, INERT)?;
    // podman wants to see cgroups of version 2, whichever the machine uses.
    let cgroups = new_file_system("cgroup2", &[], INERT | MOUNT_ATTR_RDONLY)?;
    setns(jails, CloneFlags::CLONE_NEWNS)?;
    sys::copy_mount_namespace()?;
    attach(store, open_on_host(plan.store_at.as_ref(), OFlags::PATH)?)?;
    attach(cgroups, open_on_host(Path::new("/sys/fs/cgroup"), OFlags::PATH)?)
}

/// Returns only with an error.
fn become_engine(channel: &Channel, plan: &EnginePlan, input: OwnedFd, output: OwnedFd) -> io::Result<()> {
    attach(new_file_system("proc", &[], INERT)?, open_on_host(Path::new("/proc"), OFlags::PATH)?)?;
    // Before anything of the jail's choosing runs, so that the supervisor can always end it.
    channel.send(&FromInit::EngineStarted, &[pidfd_open(getpid(), PidfdFlags::empty())?.as_fd()])?;
    SigSet::empty().thread_set_mask()?;
    nix::sys::prctl::set_thp_disable(false)?;
    // What the supervisor inherited from the user's shell.
    sys::close_on_exec_from(3)?;
    let mut command = process::Command::new(&plan.program);
    command.arg0(&plan.name).args(&plan.arguments).envs(plan.variables.iter().cloned());
    Err(command.stdin(input).stdout(output.try_clone()?).stderr(output).exec())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_user_becomes_root_wherever_the_kernel_lists_that_range() {
        let map = "    100000     100000      65536\n  2000000    2000000          1\n   300000     300000       1000\n";
        assert_eq!(super::packed(map), "0 2000000 1\n1 100000 65536\n65537 300000 1000\n");
    }
}
