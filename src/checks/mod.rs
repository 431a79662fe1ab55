//! The shell checks in use. The `shell` crate judges; here its verdicts become prompts, refusals and log lines.

pub mod command;
