//! Files as such: what is at a path, how two versions differ or merge, and how to write one safely. Nothing here knows
//! of runs, layers or shadows.

pub mod change;
pub(crate) mod concealed;
pub(crate) mod contents;
pub(crate) mod flush;
pub mod folder;
pub mod merge;
pub(crate) mod merge_env;
pub(crate) mod node;
pub(crate) mod patch;
pub(crate) mod plan;
pub(crate) mod screen;
pub mod stamp;
pub(crate) mod steps;
pub mod version;
pub(crate) mod writer;
