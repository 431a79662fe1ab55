//! The host's unix sockets and GPUs: closed, but for those that `[local]` names.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jail::Source;
use policy::Policy;

use crate::View;
use crate::layout::Region;
use crate::machine::host_mounts;
use crate::machine::pipes::MAX_SEARCHED_ENTRIES;
use config::layers;
use credentials::environment::Environment;
use credentials::signing;
use host::notices::say;
use host::resolve::resolve;

/// Parts of a socket's path, and what whoever connects to it can do.
const POWERFUL: [(&[&str], &str); 3] = [
    (
        &[
            "docker",
            "podman",
            "containerd",
            "crio",
            "buildkit",
            "lxd",
            "incus",
            "libvirt",
            "snapd",
            "system_bus",
        ],
        "amounts to root on this machine",
    ),
    (
        &["/bus", "systemd", "tmux", "screen", "X11", "wayland", "sway", "nvim", "emacs"],
        "can run commands outside the jail",
    ),
    (&["ssh", "gpg", "keyring", "agent"], "can use your keys without asking"),
];
/// A folder, and how the names of compute devices in it begin. The nodes that drive the display are left out.
const GPUS: [(&str, &str); 6] = [
    ("/dev/dri", "renderD"),
    ("/dev", "nvidia"),
    ("/dev/nvidia-caps", ""),
    ("/dev", "kfd"),
    ("/dev", "dxg"),
    ("/dev/accel", ""),
];

impl View<'_> {
    pub(crate) fn request_host_services(&mut self, policy: &Policy) -> Result<()> {
        for entry in &policy.local().sockets {
            let found = self.locate(entry);
            let origin = &entry.origin;
            let path = found.path.clone();
            self.refuse_planted_link(&found).with_context(|| origin.to_string())?;
            if !is_socket(&path) {
                // A team's policy may name a service that is not running here.
                ensure!(
                    !layers::is_flag(origin),
                    "{origin}: there is no socket at {path:?}; start its service first"
                );
                say(format_args!("{origin}: there is no socket at {path:?}, so the jail does not get it"));
                continue;
            }
            if let Some(power) = power_of(&entry.value, &path) {
                say(format_args!("warning: {origin} gives the jail {path:?}, which {power}"));
            }
            self.requests.set(&path, Region::Fixed(Source::Socket));
            self.shown.insert(path);
            self.keep_links(found);
        }
        if policy.local().gpu == Some(true) {
            let devices = gpu_devices();
            if devices.is_empty() {
                say("the policy passes GPUs through, but this machine shows none");
            }
            for device in devices {
                self.requests.set(&device, Region::Fixed(Source::Device));
            }
        }
        // Where Landlock cannot refuse the others. This misses a socket that starts to listen later.
        if !jail::guards_unix_sockets(policy.has_inner_namespaces()) {
            self.cover_sockets()?;
        }
        Ok(())
    }

    fn cover_sockets(&mut self) -> Result<()> {
        let bound = host_mounts::listening_sockets(&self.places.project.root)
            .context("cannot list this machine's unix sockets")?;
        let mut paths = Vec::from_iter(bound.iter().map(|socket| resolve(socket).path));
        // The kernel lists the name that was bound. ssh and others then give the socket another, beside it.
        let has_one_name = |path: &Path| {
            path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() == 1) && is_socket(path)
        };
        let renamed = paths.iter().filter(|path| self.requests.is_bind_mounted(path) && !has_one_name(path));
        for folder in BTreeSet::from_iter(renamed.filter_map(|path| Some(path.parent()?.to_owned()))) {
            let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_SEARCHED_ENTRIES);
            let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
            paths.extend(sockets.map(|entry| entry.path()));
        }
        for path in paths {
            if is_socket(&path) && !self.requests.passes_socket(&path) {
                self.requests.hide(&path);
            }
        }
        Ok(())
    }

    /// Has git ask the supervisor for signatures.
    pub fn provide_signer(&mut self, environment: &mut Environment) {
        let Ok(binary) = std::env::current_exe() else { return };
        if binary.exists() {
            self.reveal(&binary);
        }
        for (key, program) in signing::PROGRAMS {
            self.requests.put(Path::new(program), jail::Node::Symlink(binary.clone().into()));
            credentials::git_login::add_setting(&mut environment.variables, &format!("'{key}={program}'"));
        }
    }

    /// Gives back variables such as DOCKER_HOST, if they name a socket that the jail has.
    pub fn name_sockets(&self, environment: &mut Environment) {
        for (name, value) in std::mem::take(&mut environment.host_services) {
            let text = value.to_string_lossy();
            let path = Path::new(
                ["unix://", "unix:path="]
                    .iter()
                    .find_map(|scheme| text.strip_prefix(scheme))
                    .unwrap_or(&text),
            );
            if path.is_absolute() && self.requests.passes_socket(&resolve(path).path) {
                environment.variables.entry(name).or_insert(value);
            }
        }
    }
}

/// What whoever connects to this socket can do, if it is known to be much.
pub(crate) fn power_of(named: &str, path: &Path) -> Option<&'static str> {
    let names = format!("{named} {}", path.display());
    POWERFUL.iter().find(|(parts, _)| parts.iter().any(|part| names.contains(part))).map(|(_, power)| *power)
}

pub(crate) fn is_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
}

pub(crate) fn gpu_devices() -> Vec<PathBuf> {
    let named = GPUS.iter().flat_map(|(folder, start)| {
        let entries = Path::new(folder).read_dir().into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(start))
            .map(|entry| entry.path())
    });
    named
        .filter(|path| path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_char_device()))
        .collect()
}
