//! Configures podman for the engine's namespaces, and starts its API service.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use credentials::ca_bundle::BUNDLE;
use rustix::process::Pid;

use super::{RUNTIME, Settings, lasting, old_podman, runtime, transient};
use crate::requirements::{RUNTIMES, find_helper, helper_folders};

/// Hands over the listening socket, which is its stdin, as systemd would.
const SERVE: &str =
    r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" --log-level=error system service --time=0 3<&0 </dev/null"#;

pub(super) fn start(settings: &Settings) -> Result<Pid> {
    let podman = settings.podman.as_path();
    let real_runtime =
        RUNTIMES.iter().find_map(|name| find_helper(podman, name)).context("it has no runtime")?;
    symlink(real_runtime, runtime::real())?;
    symlink(view::PROGRAM, transient(RUNTIME))?;
    fs::write(transient("containers.conf"), containers_conf(podman).to_string())?;
    fs::write(transient("storage.conf"), storage_conf().to_string())?;
    // Layers are unpacked here, and can be larger than memory.
    host::remove::remove_tree(&lasting("tmp"))?;
    for folder in [lasting("tmp"), transient("user")] {
        host::store::create_folders(&folder)?;
    }

    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = helper_folders(podman).into_iter().chain(std::env::split_paths(&path));
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", SERVE])
        .arg(podman)
        .env("PATH", std::env::join_paths(path)?)
        .env("SSL_CERT_FILE", BUNDLE);
    command.envs([
        ("CONTAINERS_CONF", transient("containers.conf")),
        ("CONTAINERS_STORAGE_CONF", transient("storage.conf")),
        ("XDG_RUNTIME_DIR", transient("user")),
        ("XDG_DATA_HOME", lasting("data")),
        ("XDG_CACHE_HOME", lasting("cache")),
        ("TMPDIR", lasting("tmp")),
        ("BUILDAH_RUNTIME", transient(RUNTIME)),
    ]);
    // These tell podman that it is rootless, and in the user namespace that it would otherwise make.
    command.env("_CONTAINERS_USERNS_CONFIGURED", "done");
    command.env("_CONTAINERS_ROOTLESS_UID", settings.user.0.to_string());
    command.env("_CONTAINERS_ROOTLESS_GID", settings.user.1.to_string());
    if old_podman::needs_relay(podman)? {
        let clients = std::io::stdin().as_fd().try_clone_to_owned()?;
        command.stdin(OwnedFd::from(old_podman::relay(clients.into())?));
    }
    Ok(Pid::from_child(&command.spawn()?))
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into()
}

/// It replaces the user's and the system's, which describe the machine outside.
fn containers_conf(podman: &Path) -> toml::Table {
    let helpers = Vec::from_iter(helper_folders(podman).into_iter().map(text));
    let conmon = Vec::from_iter(find_helper(podman, "conmon").map(text));
    let (runtime, networks) = (text(transient(RUNTIME)), text(lasting("networks")));
    toml::toml! {
        [containers]
        cgroupns = "host"
        keyring = false
        log_driver = "k8s-file"
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        conmon_path = conmon
        helper_binaries_dir = helpers
        runtime = RUNTIME
        runtime_supports_json = [RUNTIME]
        [engine.runtimes]
        egressjail-runtime = [runtime]
        [network]
        network_backend = "netavark"
        network_config_dir = networks
        default_rootless_network_cmd = "slirp4netns"
    }
}

fn storage_conf() -> toml::Table {
    // Older versions put a rootless user's there whatever this says.
    let (images, state) = (text(lasting("data/containers/storage")), text(transient("storage")));
    toml::toml! {
        [storage]
        driver = "overlay"
        graphroot = images
        runroot = state
    }
}
