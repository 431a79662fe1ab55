//! What runs inside the engine's namespaces. The jail can take any of it over, so no wall depends on it.

mod api;
pub(crate) mod first_process;
mod old_podman;
mod podman;
pub(crate) mod runtime;
mod services;
mod trust;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use view::ENGINE_FOLDER;

/// The names under which this binary is the engine's first process, and the OCI runtime that podman calls.
pub(crate) const ENGINE: &str = "egressjail-engine";
pub(crate) const RUNTIME: &str = "egressjail-runtime";

/// The first process's argument.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub podman: PathBuf,
    /// The user's uid and gid outside.
    pub user: (u32, u32),
    /// Whether an engine has run in this jail before, whose services are to start again.
    pub is_restart: bool,
}

/// A path among the files that last from run to run.
fn lasting(name: &str) -> PathBuf {
    Path::new(ENGINE_FOLDER).join(name)
}

/// A path among those that each engine gets anew, from which podman concludes that the machine has restarted.
fn transient(name: &str) -> PathBuf {
    lasting("run").join(name)
}
