//! A failed step, with its likely cause and the fix.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

/// Why a jail, or its command, did not start.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// A wall could not be raised, so the command was not started.
    #[error("{0}")]
    Setup(String),
    /// The command of this name is not in the jail.
    #[error("{0}: command not found in the jail")]
    NotFound(String),
    /// The command of this name could not be run, for this reason.
    #[error("{0}: cannot be run: {1}")]
    NotRunnable(String, String),
}

#[derive(Debug)]
pub(crate) enum Step {
    Namespace(&'static str),
    Identity,
    Network(&'static str),
    Root,
    Mount(PathBuf),
    Overlay(PathBuf),
    Proc,
    Privileges,
    Limits,
    Landlock,
    Seccomp,
    Streams,
    Folder(PathBuf),
    Init,
    Engine(&'static str),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(kind) => write!(f, "create the jail's {kind} namespace"),
            Self::Identity => f.write_str("map your user into the jail's user namespace"),
            Self::Network(part) => write!(f, "set up the jail's network ({part})"),
            Self::Root => f.write_str("mount the jail's root"),
            Self::Mount(path) => write!(f, "mount {path:?} in the jail"),
            Self::Overlay(path) => write!(f, "mount an overlay on {path:?}"),
            Self::Proc => f.write_str("mount a new /proc"),
            Self::Privileges => f.write_str("drop the jail's capabilities"),
            Self::Limits => f.write_str("limit the jail's processes"),
            Self::Landlock => f.write_str("apply Landlock"),
            Self::Seccomp => f.write_str("install the seccomp filter"),
            Self::Streams => f.write_str("set up the command's standard streams"),
            Self::Folder(path) => write!(f, "enter {path:?} in the jail"),
            Self::Engine(part) => write!(f, "start the container engine ({part})"),
            Self::Init => f.write_str("talk to the jail's init"),
        }
    }
}

pub(crate) trait During<T> {
    fn during(self, step: impl FnOnce() -> Step) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl FnOnce() -> Step) -> Result<T, Error> {
        self.map_err(|cause| {
            let (step, cause) = (step(), cause.into());
            let advice = advice(&step, cause.raw_os_error().unwrap_or(0), &KnownObstacles::probe());
            Error::Setup(format!("cannot {step}: {cause}\n{advice}").trim_end().to_owned())
        })
    }
}

/// What is known to stand in a jail's way.
#[derive(Default)]
struct KnownObstacles {
    in_jail: bool,
    apparmor: bool,
    container: bool,
    user_namespaces_off: bool,
    no_landlock: bool,
}

impl KnownObstacles {
    fn probe() -> Self {
        let setting = |name| fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).unwrap_or_default();
        Self {
            in_jail: fs::read("/proc/1/comm")
                .is_ok_and(|name| name.trim_ascii() == crate::init::NAME.to_bytes()),
            apparmor: setting("apparmor_restrict_unprivileged_userns").trim() == "1",
            container: ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()),
            user_namespaces_off: setting("unprivileged_userns_clone").trim() == "0",
            no_landlock: !crate::landlock::is_usable(),
        }
    }
}

const CONTAINER: &str = "A container's default seccomp and AppArmor profiles forbid namespaces and mounts. \
    Docker needs --security-opt seccomp=unconfined --security-opt apparmor=unconfined; --privileged is not needed.";

const OVERLAY: &str = "This needs the overlay module of Linux 5.15 or later, and a state folder on a local file \
    system such as ext4, XFS or Btrfs: not NFS, eCryptfs or a container's own overlay. XDG_STATE_HOME moves it.";

/// The fix for a machine that refuses user namespaces.
pub fn user_namespace_advice() -> String {
    advice(&Step::Namespace("user"), libc::EPERM, &KnownObstacles::probe())
}

fn advice(step: &Step, errno: i32, machine: &KnownObstacles) -> String {
    let refused = matches!(errno, libc::EPERM | libc::EACCES);
    let needs_capabilities =
        matches!(step, Step::Namespace(_) | Step::Identity | Step::Network(_) | Step::Root);
    match step {
        Step::Namespace(kind) if errno == libc::ENOSPC => {
            let short = match *kind {
                "mount" => "mnt",
                "network" => "net",
                other => other,
            };
            format!("The limit on such namespaces is reached or is 0. Raise the sysctl user.max_{short}_namespaces.")
        }
        // No step is to blame for these, and the caller advises on them.
        _ if matches!(errno, libc::EMFILE | libc::ENOSPC | libc::EDQUOT) => String::new(),
        _ if needs_capabilities && refused && machine.in_jail => {
            "This is a jail already: run the command without `egressjail`.".into()
        }
        _ if needs_capabilities && refused && machine.apparmor => apparmor_advice(),
        Step::Namespace(_) if refused && machine.user_namespaces_off => {
            "User namespaces are switched off. Set the sysctl kernel.unprivileged_userns_clone to 1.".into()
        }
        _ if needs_capabilities && refused && machine.container => CONTAINER.into(),
        _ if needs_capabilities && refused => {
            format!("A chroot, a seccomp filter or a security module around egressjail forbids this. {CONTAINER}")
        }
        Step::Proc if refused => "Parts of /proc are masked, as in a container, and the kernel then refuses a new one. \
            Docker needs --security-opt systempaths=unconfined, and Podman --security-opt unmask='/proc/*'."
            .into(),
        Step::Overlay(_) if machine.no_landlock => format!(
            "{OVERLAY} Without Landlock, read-only folders are overlays too. If this is one that cannot be, leave it \
             out with --hide, or use Linux 5.19 or later with landlock in the kernel's lsm= list."
        ),
        Step::Overlay(_) => OVERLAY.into(),
        Step::Mount(_) if matches!(errno, libc::ELOOP | libc::ENOTDIR) => "A symlink or a file is in the way, on the \
            host or in what an earlier run left in the jail's home layer. Remove it and try again."
            .into(),
        Step::Landlock => "The kernel offers landlock, but something around egressjail forbids it. To run without \
            Landlock's file rules, set `nesting = true` under [jail] in your policy; the host's named pipes are then \
            writable from the jail."
            .into(),
        Step::Seccomp => "This needs a kernel built with CONFIG_SECCOMP_FILTER.".into(),
        Step::Folder(_) => "Start from a folder that the policy does not hide.".into(),
        _ if matches!(errno, libc::ENOSYS | libc::EINVAL) => {
            "The kernel may be too old or built without this: egressjail needs Linux 5.15 or later.".into()
        }
        _ => String::new(),
    }
}

fn apparmor_advice() -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/egressjail".into());
    format!(
        "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Allow them for this one program: save the \
         lines below as /etc/apparmor.d/egressjail and run `sudo apparmor_parser -r /etc/apparmor.d/egressjail`.\n\n\
         abi <abi/4.0>,\ninclude <tunables/global>\nprofile egressjail {binary:?} flags=(unconfined) {{\n  userns,\n}}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_carries_the_advised_profile() {
        let this_binary = format!("{:?}", std::env::current_exe().expect("it has a path"));
        let advised = apparmor_advice().replace(&this_binary, r#""/usr/bin/egressjail""#) + "\n";
        assert!(
            advised.ends_with(concat!("\n\n", include_str!("../../deploy/package/apparmor"))),
            "{advised}"
        );
    }

    #[test]
    fn apparmor_gets_a_profile_and_never_the_global_switch() {
        let ubuntu = KnownObstacles { apparmor: true, ..KnownObstacles::default() };
        for step in [Step::Identity, Step::Network("loopback"), Step::Namespace("mount")] {
            let text = advice(&step, libc::EPERM, &ubuntu);
            assert!(text.contains("userns,") && !text.contains("sysctl"), "{text}");
        }
        assert!(!advice(&Step::Identity, libc::EPERM, &KnownObstacles::default()).contains("userns,"));
    }
}
