//! What `fuzz/` needs of this crate's insides. It is no part of the interface, and may change at any time.

pub use crate::accept::explicit::head::Head;
pub use crate::accept::framing::Framing;
pub use crate::accept::passthrough::server_name;
pub use crate::database::{postgres_wire, redis_wire, scram};
pub use crate::decide::minting::{aws_call, google_call};
pub use crate::dns::{DnsQuestion, JailResolver};
pub use crate::exfil::model::strip as strip_turn;
pub use crate::exfil::sealed::sealed_ranges;
pub use crate::exfil::{Remedy, ScanContext};
pub use crate::forge::fields::{graphql_actions, mutation_class};
pub use crate::forge::rest_actions;
pub use crate::git::commands::Commands;
pub use crate::git::object::Object;
pub use crate::git::objects::Objects;
pub use crate::git::pack::Reader as PackReader;
pub use crate::git::packet::read as read_packet;
pub use crate::git::tree::entries as tree_entries;
pub use crate::mcp::list::ListFilter;
pub use crate::mcp::rpc::Messages as RpcMessages;
pub use crate::message::fields::{Fields, Syntax as FieldSyntax};
pub use crate::message::grpc::GrpcFraming;
pub use crate::message::head::judged;
pub use crate::registry::challenge::Challenge as RegistryChallenge;
pub use crate::registry::route::Route as RegistryRoute;
pub use crate::reply::upgrade::ClientChecks;
pub use crate::reply::websocket::{copy_checked, copy_scrubbed};
pub use crate::secrets::scrub::Scrubbers;
pub use crate::ssh::git_command::{GitCommand, Service as GitService};

/// The scan of one HTTPS request to `host`.
pub fn scan_context(proxy: &crate::Proxy, host: &policy::Host) -> ScanContext {
    ScanContext::new(&proxy.run, crate::Kind::Http, host, 443)
}
