//! Decides what the jail sees of the file system. The result is a list of mounts, which `jail` carries out.
//!
//! A run makes a [`View`], calls its methods to gather requests (show this, hide that), and ends with
//! [`View::finish`]. Each folder uses only those listed after it:
//!
//! | Folder | Job |
//! |---|---|
//! | `gather` | reads the policy and the user's files, and makes the requests |
//! | `machine` | reads facts about the host: mounts, pipes, listings, programs, JDKs |
//! | `layout` | one pure function from requests to mounts; precedence is stated there |
//!
//! [`share`] shows more to a jail that is running, within [`share_rules::ShareRules`]. [`stale`] compares the jail's home
//! with the user's.

#![warn(missing_docs)]

mod credential_paths;
pub mod folders;
mod gather;
pub mod java_trust;
mod layout;
mod machine;
pub mod share;
pub mod share_rules;
pub mod stale;

pub use credential_paths::is_credential;
pub use gather::View;
pub use gather::home::newer_settings::{MERGE_BASES, MergeBases};
pub use gather::mcp_servers::mcp_commands;
pub use gather::system::containers::{ENGINE_FOLDER, TUN_DEVICE};
pub use gather::system::own_program::{EXECUTOR, PROGRAM, STAND_INS, is_in_jail};
pub use gather::system::safeguards::BWRAP;
pub use machine::jdks;
pub use machine::programs::ProgramSurvey;
