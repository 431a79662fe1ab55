//! The user's credentials: reads them from their sources, finds those that no policy names, and uses them outside the
//! jail.
//!
//! A run reads [`secrets::Secrets`], and then has a [`secrets::SecretFinder`] replace each real value in whatever the jail is
//! given. [`logins`] refreshes OAuth tokens, and [`ssh`] and [`signing`] run the user's own programs.

#![warn(missing_docs)]

pub mod ca_bundle;
pub mod cloud;
pub mod environment;
pub mod forges;
pub mod git_login;
pub mod git_settings;
pub mod jail_files;
pub mod local_ports;
pub mod logins;
pub mod netrc;
pub mod redact;
pub mod registries;
pub mod secrets;
pub mod signing;
pub mod ssh;
