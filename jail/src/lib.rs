//! A [`Plan`] goes in and a running jail comes out.
//!
//! The caller (the supervisor) forks init with [`Init::fork`] before it reads any secret, and later sends
//! it the plan. `init.rs` is the list of what then happens, in order; each step has a file of its own.

#![warn(missing_docs)]

mod beneath;
mod channel;
mod command;
mod confine;
mod dials;
mod engine;
mod error;
mod execs;
mod handle;
mod init;
mod init_channel;
mod join;
mod kill_guard;
mod landlock;
mod late_mount;
mod lease;
mod leftovers;
mod mounts;
mod namespaces;
mod netlink;
mod network;
mod pins;
mod plan;
mod redirect;
mod seccomp;
mod signals;
mod socket_table;
mod streams;
#[allow(unsafe_code)]
mod sys;

pub use confine::{PathAccess, confine};
pub use dials::{Dial, Dials, listen_at};
pub use engine::{Engine, EnginePlan, launch_engine};
pub use error::{Error, user_namespace_advice};
pub use execs::{Exec, Execs, tell};
pub use handle::{Change, Init, Jail, Sockets, StartingJail};
pub use init_channel::InitChannel;
pub use kill_guard::KillGuard;
pub use landlock::{OLDEST_USABLE as OLDEST_USABLE_LANDLOCK, guards_unix_sockets, needs_overlays};
pub use lease::Lease;
pub use network::OWN_ADDRESS;
pub use nix::sys::signal::Signal;
pub use pins::{Pin, Pinner};
pub use plan::{Command, Entry, Limits, Mount, Node, Plan, Source, Terminal, Upper};
pub use signals::Signals;
pub use socket_table::SocketTable;
pub use sys::{has_writer, landlock_abi, outliving};
