//! PID 1 of the engine: prepares its files, starts podman, and reaps until that ends.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};
use rustix::process::{WaitOptions, wait};

use super::{Settings, lasting, podman, services, transient, trust};

pub(crate) fn main(arguments: &[OsString]) -> Result<u8> {
    let settings = arguments.first().context("its settings are missing")?;
    let settings: Settings = serde_json::from_slice(settings.as_encoded_bytes())?;
    rustix::process::umask(0o022.into());
    fs::create_dir_all(transient(""))?;
    // podman's locks are in shared memory, and must not outlast the state that they belong to.
    for (folder, mode) in [(&*transient(""), c"mode=700"), (Path::new("/dev/shm"), c"mode=1777")] {
        mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, mode)
            .with_context(|| format!("cannot mount {folder:?}"))?;
    }
    // Containers' users must be able to pass through.
    for folder in [lasting(""), transient("")] {
        rustix::fs::chmod(folder, 0o711.into())?;
    }
    trust::write_files().context("cannot write the files for containers' trust")?;
    services::watch(settings.is_restart).context("cannot watch the containers")?;
    let podman = podman::start(&settings).context("cannot start podman")?;
    loop {
        if let Some((pid, status)) = rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))?
            && pid == podman
        {
            return Ok(u8::from(status.exit_status() != Some(0)));
        }
    }
}
