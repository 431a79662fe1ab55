//! The shell checks in use. The `shell` crate judges; here its verdicts become prompts, refusals and log lines.
//!
//! A run makes one [`ShellGate`]. Commands reach it from [`watch_execs`], which holds each `execve` in the jail, and
//! from [`service`], through which an agent's [`hook`] and `batch` ask before they run anything.

#![warn(missing_docs)]

mod approvals;
mod caller;
mod dependencies;
mod execs;
mod gate;
pub mod hook;
pub mod service;
mod text;

pub use dependencies::obstacle_without;
pub use execs::{ExecObservers, watch_execs};
pub use gate::ShellGate;
pub use text::check_text;
