//! `--containers`: the user's rootless podman, run inside the jail behind a Docker socket.
//!
//! A run checks the [`Requirements`], maps the [`SubordinateIds`] into the jail, and starts an [`EngineService`], which
//! starts the engine at the first connection. `jail::Engine` builds the wall around it.
//!
//! | Runs | Where | Files |
//! |---|---|---|
//! | with the user's rights | the supervisor | `requirements`, `ids`, `service`, `store`, `reclaim`, `clients` |
//! | with the subordinate ids too | a short-lived child | `owner` |
//! | untrusted | the engine's namespaces | `inside` |

#![warn(missing_docs)]

mod clients;
mod ids;
mod inside;
mod owner;
pub mod reclaim;
mod requirements;
mod service;
pub mod store;

use std::ffi::OsString;
use std::path::Path;

pub use clients::{advice, is_in_reach, point_clients_at_engine};
pub use ids::SubordinateIds;
pub use requirements::{Requirements, Shortfall};
pub use service::{EngineService, EngineSetup};

/// A part that this binary plays, given its arguments. It returns the exit status.
pub type Role = fn(&[OsString]) -> anyhow::Result<u8>;

/// The part to play, if this binary was started under the `name` of one.
pub fn role(name: &Path) -> Option<Role> {
    jail::launch_engine(name);
    match name.file_name()?.to_str()? {
        inside::ENGINE => Some(inside::first_process::main),
        inside::RUNTIME => Some(inside::runtime::main),
        owner::NAME => Some(owner::main),
        _ => None,
    }
}
