//! What `fuzz/` needs of this crate's insides. It is no part of the interface, and may change at any time.

pub use crate::dns::Names;
pub use crate::exfil::{Outlet, Remedy};
pub use crate::explicit::head::Head;
pub use crate::framing::Framing;
pub use crate::git::commands::Commands;
pub use crate::git::object::Object;
pub use crate::git::objects::Objects;
pub use crate::git::pack::Reader as PackReader;
pub use crate::git::packet::read as read_packet;
pub use crate::git::ssh_command::{GitCommand, Service as GitService};
pub use crate::git::tree::entries as tree_entries;
pub use crate::grpc::Messages;
pub use crate::passthrough::server_name;
pub use crate::request::judged;
pub use crate::scrub::Scrubbers;
pub use crate::upgrade::Gate;
pub use crate::websocket::{copy_checked, copy_scrubbed};
