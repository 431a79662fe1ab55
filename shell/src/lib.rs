//! Judges shell commands, as text or as the arguments of a real process. No I/O and no async.
//!
//! The text is parsed once into a [`tree::Script`], and every check reads all of that.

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
pub use judge::{Report, Verdict, check, check_exec};
pub use parse::{parse, parse_arguments};

/// Where a command would run.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub home: &'a Path,
    pub project: &'a Path,
    pub folder: &'a Path,
    pub policy: &'a policy::Shell,
}
