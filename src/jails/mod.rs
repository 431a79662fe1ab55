//! The jails that are saved in the state folder.

mod folders;
pub mod list;
mod lock;
mod name;
pub mod reset;
pub mod stale;
pub mod throwaway;

pub use lock::InUse;
pub use name::JailName;
