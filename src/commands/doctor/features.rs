//! The kernel features that a jail uses, and the fix for each that is missing.

use std::fs;
use std::process::Command;

use containers::{Requirements, Shortfall};
use host::helper::Helpers;
use host::places::Places;
use policy::Policy;
use serde::Serialize;

use super::launch;
use super::probe::ProbeTask;

/// The kernel's default for instances, and its lowest for watches. Editors take many of both.
const INOTIFY_LIMITS: [(&str, u64, u64); 2] =
    [("max_user_instances", 128, 1024), ("max_user_watches", 8192, 524_288)];

/// What the probe saw in a running jail.
pub struct ProbeFindings {
    pub overlay: bool,
    pub seccomp: bool,
    pub redirect: bool,
    pub nesting: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    InUse,
    Available,
    /// The jail works, with less.
    Limited,
    Missing,
    /// Only a running jail would tell.
    Unknown,
}

#[derive(Serialize)]
pub struct Feature {
    pub name: &'static str,
    pub state: State,
    pub detail: String,
    pub fix: Option<String>,
}

fn feature(name: &'static str, state: State, detail: impl Into<String>, fix: &str) -> Feature {
    let fix = matches!(state, State::Limited | State::Missing).then(|| fix.into());
    Feature { name, state, detail: detail.into(), fix }
}

fn setting(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// `seen` is `None` if no jail started.
pub fn list(seen: Option<&ProbeFindings>) -> Vec<Feature> {
    let state = |used: Option<bool>, offered: bool| match used {
        Some(true) => State::InUse,
        None if offered => State::Available,
        _ => State::Missing,
    };
    // The module is not listed until something has made the kernel load it.
    let is_loaded = setting("/proc/filesystems").contains("\toverlay");
    let overlay = if seen.is_none() && !is_loaded {
        State::Unknown
    } else {
        state(seen.map(|seen| seen.overlay), true)
    };
    let actions = setting("/proc/sys/kernel/seccomp/actions_avail");
    let seccomp = state(seen.map(|seen| seen.seccomp), actions.contains("errno"));
    let notifications = state(None, actions.contains("user_notif"));
    vec![
        namespaces(seen.is_some()),
        feature("overlay", overlay, "copy-on-write folders", "Run `sudo modprobe overlay`."),
        landlock(seen),
        feature(
            "seccomp",
            seccomp,
            "the system call filter",
            "Use a kernel built with CONFIG_SECCOMP_FILTER.",
        ),
        feature(
            "seccomp notifications",
            notifications,
            "no wall depends on them",
            "Use Linux 5.15 or later, built with CONFIG_SECCOMP_FILTER.",
        ),
        redirect(seen),
        inotify(),
    ]
}

fn namespaces(started: bool) -> Feature {
    let name = "user namespaces";
    let kinds = "with mount, network, pid, ipc, uts and cgroup namespaces";
    if started {
        return feature(name, State::InUse, kinds, "");
    }
    let limits =
        ["user", "mnt", "net", "pid", "ipc", "uts", "cgroup"].map(|kind| format!("max_{kind}_namespaces"));
    if let Some(limit) = limits.iter().find(|limit| setting(&format!("/proc/sys/user/{limit}")) == "0") {
        let fix = format!("Run `sudo sysctl user.{limit}=16384`, and keep it in /etc/sysctl.d.");
        return feature(name, State::Missing, format!("user.{limit} is 0"), &fix);
    }
    let tried = std::env::current_exe().ok().and_then(|binary| {
        let mut command = Command::new(binary);
        command.args(launch::probe_arguments(ProbeTask::Unshare));
        launch::finish(command, Vec::new()).ok()
    });
    match tried {
        Some(output) if output.status.success() => feature(name, State::Available, kinds, ""),
        Some(output) => {
            feature(name, State::Missing, launch::complaint(&output), &jail::user_namespace_advice())
        }
        None => feature(name, State::Unknown, "they could not be tried", ""),
    }
}

fn landlock(seen: Option<&ProbeFindings>) -> Feature {
    let name = "Landlock";
    let enable = "Use Linux 5.19 or later, and add landlock to lsm= on the kernel's command line; \
        /sys/kernel/security/lsm has the present list.";
    let without = |why: String| match seen {
        Some(seen) if !seen.nesting => {
            let detail = format!(
                "{why}; overlays stand in, and miss only a unix socket that starts to listen in a writable folder"
            );
            feature(name, State::Limited, detail, enable)
        }
        _ => feature(name, State::Missing, why, enable),
    };
    let abi = match jail::landlock_abi() {
        Ok(abi) if abi >= jail::OLDEST_USABLE_LANDLOCK => abi,
        Ok(abi) => return without(format!("ABI {abi} is too old")),
        Err(cause) => return without(cause.to_string()),
    };
    let (state, detail, fix) = match seen {
        None => (State::Available, "", ""),
        Some(seen) if seen.nesting => (
            State::Limited,
            ", without its file rules",
            "Remove `nesting = true` from [jail] in your policy.",
        ),
        Some(_) if jail::guards_unix_sockets(false) => {
            (State::InUse, ": rules on writing and on unix sockets", "")
        }
        Some(_) => (
            State::Limited,
            ": a unix socket that starts to listen during a run is not covered",
            "Use a kernel with Landlock ABI 9, or hide the folders in which such sockets appear.",
        ),
    };
    feature(name, state, format!("ABI {abi}{detail}"), fix)
}

fn redirect(seen: Option<&ProbeFindings>) -> Feature {
    let (state, detail) = match seen.map(|seen| seen.redirect) {
        Some(true) => (State::InUse, "every port leads to the proxy"),
        Some(false) => (State::Limited, "the fallback is in use: only the policy's ports lead to the proxy"),
        None => (State::Unknown, "no jail started"),
    };
    feature("NAT redirect", state, detail, "Run `sudo modprobe -a nf_tables nft_chain_nat nft_redir`.")
}

/// No wall depends on these, and only `--containers` needs them.
pub fn containers(places: &Places, policy: &Policy) -> Feature {
    let name = "containers";
    let found = match Requirements::find(&Helpers::new(places, policy)) {
        Ok(found) => found,
        Err(Shortfall { lack, fix }) => {
            return feature(name, State::Missing, format!("only for --containers; {lack}"), &fix);
        }
    };
    let (lacks, fixes): (Vec<_>, Vec<_>) = found.gaps().into_iter().map(|gap| (gap.lack, gap.fix)).unzip();
    if lacks.is_empty() {
        return feature(name, State::Available, format!("--containers runs {}", found.podman.display()), "");
    }
    feature(name, State::Limited, lacks.join("; "), &fixes.join(" "))
}

fn inotify() -> Feature {
    let name = "inotify";
    let value = |limit: &str| setting(&format!("/proc/sys/fs/inotify/{limit}")).parse::<u64>().ok();
    let raise = |(limit, _, enough): (&str, u64, u64)| {
        let enough = enough.max(value(limit).unwrap_or(0).saturating_mul(2));
        format!("Run `sudo sysctl fs.inotify.{limit}={enough}`, and keep it in /etc/sysctl.d.")
    };
    if let Err(cause) = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::CLOEXEC) {
        return feature(
            name,
            State::Missing,
            format!("no instance is left: {cause}"),
            &raise(INOTIFY_LIMITS[0]),
        );
    }
    let [Some(instances), Some(watches)] = INOTIFY_LIMITS.map(|(limit, ..)| value(limit)) else {
        return feature(name, State::Available, "its limits cannot be read", "");
    };
    let detail = format!("up to {instances} instances and {watches} watches");
    match INOTIFY_LIMITS.into_iter().find(|(limit, least, _)| value(limit) < Some(*least)) {
        Some(low) => feature(name, State::Limited, detail, &raise(low)),
        None => feature(name, State::Available, detail, ""),
    }
}
