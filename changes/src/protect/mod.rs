//! Keeps the jail from leaving anything in the project that the host would run unasked.
//!
//! The jail has a shadow of each protected path: a copy of its own, mounted over the real one. `roots.rs` says what is
//! protected, `vouch.rs` what may cross to the host, and `sync.rs` and `reconcile.rs` carry that out.
//!
//! A *root* is the topmost protected file or folder on a path, and a *cover* is the mount on it. A *round* is one pass
//! over the roots that may have changed; `ShadowKeeper` runs them before, during and after a run.

mod ask;
mod claims;
mod cover;
mod discover;
mod events;
mod finish;
mod git_config;
pub(crate) mod history;
mod keeper;
mod lift;
mod migrate;
mod next_base;
mod obstacles;
pub mod pending;
mod reconcile;
mod reporter;
mod roots;
mod shadows;
mod stand_ins;
mod sync;
mod unfinished;
pub mod visit;
mod vouch;
mod watch;
mod work_trees;

pub use ask::FileChangePrompter;
pub use git_config::{merge_texts as merge_git_configs, without_logins};
pub use keeper::ProtectedMount;
pub(crate) use keeper::ShadowKeeper;
pub use obstacles::Obstacle;
pub(crate) use obstacles::{is_move, takes_away};
pub(crate) use roots::ProtectedPaths;
pub use visit::{expect, planned_mounts, recover, recover_policy};
pub use watch::ProtectedPathGuard;
pub(crate) use watch::Watcher;
pub use work_trees::work_tree_obstacle;
