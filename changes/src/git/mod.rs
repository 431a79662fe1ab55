//! A repository's index, refs, objects and ignore rules, read and written without obeying its config or hooks.

pub(crate) mod command;
pub(crate) mod host_repository;
pub mod ignore;
pub mod lookup;
pub mod objects;
pub mod refs;
pub(crate) mod settings;
pub mod tracked;
