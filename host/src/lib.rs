//! The one way to touch the host's files and programs: opening, walking and reading what a jail may have written,
//! egressjail's own state, the user's helper programs, git's files, and lines for the user.
//!
//! Start with [`places::Places`], which says where everything is. A path that a jail could have written is opened only
//! through [`store`], which follows no symlink to a file that the jail is shown, and a program is run only through
//! [`helper::Helpers`].

#![warn(missing_docs)]

pub mod background;
pub mod cloud;
pub mod detach;
pub mod file_clock;
pub mod found_name;
pub mod git;
pub mod glob;
pub mod helper;
pub mod inotify;
pub mod jail_lock;
pub mod json;
pub mod json_parts;
pub mod notices;
pub mod panics;
pub mod places;
pub mod process;
pub mod project;
pub mod relocation;
pub mod remove;
pub mod repository;
pub mod resolve;
pub mod scratch_git;
pub mod sensitive;
pub mod shortage;
pub mod socket_holder;
pub mod store;
pub mod text;
pub mod throwaway;
pub mod walk;
pub mod worktrees;
pub mod xml;
