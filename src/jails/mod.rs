//! The jails that are saved in the state folder.

mod name;

pub use name::JailName;
