//! Keeps the jail from leaving anything in the project that the host would run unasked.

pub mod cover;
pub mod git_config;
