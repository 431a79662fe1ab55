//! What a jail may do: the policy's types, its parser, and every decision. No I/O and no async.
//!
//! Text becomes a [`Layer`], layers become a [`Policy`], and a policy gives verdicts. A verdict that
//! allows holds a permit which only this crate can make, and the proxy needs one to dial or to use a key.

mod address;
mod decide;
mod describe;
mod error;
mod host;
mod host_set;
mod layer;
mod local;
mod node;
mod parse;
mod path;
mod secret;

pub use address::{Range, reserved_range};
pub use decide::{AddressPermit, Blocked, Denial, Permit, Policy, Verdict};
pub use error::{Entry, Error, Origin};
pub use host::{Host, HostError, HostPattern};
pub use layer::{Env, EtcFile, Files, Flags, Layer, Seed, Unlisted};
pub use local::{Local, LocalPort};
pub use parse::MAX_POLICY_BYTES;
pub use path::PathGlob;
pub use secret::{SecretPermit, SecretRule, Source};
