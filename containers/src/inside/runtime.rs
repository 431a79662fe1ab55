//! The OCI runtime that podman calls. It adjusts a container's specification and then becomes the real runtime.
//!
//! This is the one place through which containers and build steps both pass, and what it adds is no part of an image.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{services, transient, trust};

/// A link to crun or runc.
pub(super) fn real() -> PathBuf {
    transient("real-runtime")
}

pub(crate) fn main(arguments: &[OsString]) -> Result<u8> {
    let value_of = |option: &str| arguments.iter().skip_while(|word| *word != option).nth(1).map(Path::new);
    let has = |verb: &str| arguments.iter().any(|word| word == verb);
    if let Some(bundle) = value_of("--bundle") {
        edit(&bundle.join("config.json"), |spec| {
            drop_cgroups(spec);
            bind_sysfs(spec);
            trust::add_to_container(spec);
        })?;
    } else if let Some(process) = value_of("--process") {
        edit(process, trust::add_to_process)?;
    } else if let Some(id) = arguments.last().and_then(|id| id.to_str()) {
        if has("start") {
            services::note_started(id);
        } else if has("delete") {
            services::note_stopped(id);
        }
    }
    Err(Command::new(real().read_link()?).args(arguments).exec()).context("cannot run the OCI runtime")
}

fn edit(file: &Path, change: impl FnOnce(&mut Value)) -> Result<()> {
    let mut json =
        serde_json::from_slice(&fs::read(file)?).with_context(|| format!("cannot read {file:?}"))?;
    change(&mut json);
    Ok(fs::write(file, json.to_string())?)
}

/// The engine may make no cgroup and no cgroup namespace. The jail's limits stand for all containers together.
fn drop_cgroups(spec: &mut Value) {
    let Some(linux) = spec.get_mut("linux").and_then(Value::as_object_mut) else { return };
    linux.remove("resources");
    if let Some(Value::Array(namespaces)) = linux.get_mut("namespaces") {
        namespaces.retain(|namespace| namespace["type"] != "cgroup");
    }
}

/// Runtimes mount a new sysfs writable at first, which the kernel refuses since the jail's is read-only.
fn bind_sysfs(spec: &mut Value) {
    let Some(Value::Array(mounts)) = spec.get_mut("mounts") else { return };
    mounts.retain(|mount| mount["type"] != "cgroup");
    for mount in mounts.iter_mut().filter(|mount| mount["type"] == "sysfs") {
        let options = ["rbind", "ro", "nosuid", "nodev", "noexec"];
        *mount = json!({ "destination": mount["destination"], "type": "bind", "source": "/sys", "options": options });
    }
}
