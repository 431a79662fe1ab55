//! Judges shell commands, as text or as the arguments of a real process. No I/O and no async.
//!
//! Call [`check`] with a command line, or [`check_exec`] with a program that is about to start, and act on the
//! verdict in the [`Report`]. What cannot be parsed asks. The checks catch mistakes and disguises; the jail does not
//! depend on them.
//!
//! [`parse`] reads the text once into a [`tree::Script`]. The checks on its spelling, [`destructive`], the read-only
//! table of [`programs`] and the policy's rules each read all of that.
//!
//! What is known without running the text is an estimate. A loop's body is read once, every variable counts as
//! exported, `IFS` counts as unchanged, and sourced files are not opened. After a syntax error the commands before it
//! are still checked, because a shell runs the lines that it has read. A download that is saved and then run is not
//! followed.

#![warn(missing_docs)]

mod checks;
pub mod destructive;
mod finding;
mod judge;
mod parse;
pub mod programs;
mod rules;
pub mod tree;

use std::path::Path;

pub use destructive::Process;
pub use finding::Finding;
pub use judge::{Report, Verdict, check, check_exec, check_in_jail, check_with};
pub use parse::{parse, parse_arguments};

/// Where a command would run.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The user's home folder, which `~` stands for.
    pub home: &'a Path,
    /// The root of the project.
    pub project: &'a Path,
    /// The working directory.
    pub folder: &'a Path,
    /// The policy's `[shell]` table.
    pub policy: &'a policy::Shell,
}
