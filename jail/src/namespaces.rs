//! New namespaces, in which the user keeps their own ids and ends up with no privilege.

use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Pid, Uid};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets};

use crate::error::{During, Step};
use crate::{Error, sys};

/// The user's ids on the host, which a new user namespace does not show until they are mapped.
#[derive(Clone, Copy)]
pub struct Identity(Uid, Gid);

impl Identity {
    pub fn current() -> Self {
        Self(Uid::effective(), Gid::effective())
    }
}

/// Forks the first process of new user and pid namespaces.
pub fn fork() -> Result<Option<Pid>, Error> {
    sys::fork_into(libc::CLONE_NEWUSER | libc::CLONE_NEWPID).during(|| {
        let limit = fs::read_to_string("/proc/sys/user/max_pid_namespaces").unwrap_or_default();
        Step::Namespace(if limit.trim() == "0" { "pid" } else { "user" })
    })
}

/// Maps the user's own ids and no others. Nothing can be created in the jail's file systems before ids are mapped.
pub fn map(Identity(uid, gid): Identity) -> Result<(), Error> {
    // Without privilege on the host, a group can be mapped only once setgroups is given up.
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
        .during(|| Step::Identity)
}

pub fn enter() -> Result<(), Error> {
    for (kind, flag) in [
        ("mount", CloneFlags::CLONE_NEWNS),
        ("network", CloneFlags::CLONE_NEWNET),
        ("ipc", CloneFlags::CLONE_NEWIPC),
        ("uts", CloneFlags::CLONE_NEWUTS),
        ("cgroup", CloneFlags::CLONE_NEWCGROUP),
    ] {
        unshare(flag).during(|| Step::Namespace(kind))?;
    }
    Ok(())
}

/// Since Linux 5.14 each user namespace has its own count, which takes in those nested in it.
pub fn limit_processes(most: u64) -> io::Result<()> {
    let with_init = most.saturating_add(1).min(getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: Some(with_init), maximum: Some(with_init) })?)
}

/// No program that is started from here on gains a capability, even if the user is root.
pub fn bound_privileges() -> io::Result<()> {
    thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)?;
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(Errno::INVAL) if bit > 0 => break, // Past the last one that this kernel knows.
            other => other?,
        }
    }
    Ok(())
}

/// Gives up the capabilities that built the jail.
pub fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    thread::set_no_new_privs(true)?;
    // The command runs as the same user, and could otherwise trace init or take its descriptors.
    Ok(nix::sys::prctl::set_dumpable(false)?)
}
