//! What a jail may do: the policy's types, its parser, and every decision. No I/O and no async.
//!
//! Text becomes a [`Layer`], layers become a [`Policy`], and a policy gives verdicts. A verdict that
//! allows holds a permit which only this crate can make, and the proxy needs one to dial or to use a key.

mod address;
mod aws;
mod decide;
mod describe;
mod error;
mod exfil;
mod git;
mod git_request;
mod grant;
mod host;
mod host_set;
mod layer;
mod lint;
mod local;
mod login;
mod lookalike;
mod node;
mod parse;
mod path;
mod place;
mod preset;
mod profile;
mod prompt;
mod protected;
mod provider_fetch;
mod question;
mod reload;
mod repository;
mod request;
mod rule;
mod secret;
mod shell;
mod source;
mod ssh;

pub use address::{Range, reserved_range};
pub use aws::AwsPart;
pub use decide::{AddressPermit, Blocked, Cause, Denial, Permit, Policy, Verdict};
pub use error::{Entry, Error, Origin};
pub use exfil::Exfil;
pub use git::{Change, GitVerdict};
pub use git_request::{GitAction, GitRequest, LfsBatch};
pub use grant::{Access, Grant};
pub use host::{Host, HostError, HostPattern};
pub use layer::{Env, EtcFile, Files, Flags, Layer, Seed, Unlisted};
pub use local::{Local, LocalPort};
pub use login::{Encoding, Endpoint, Expiry, Field, LoginRule};
pub use parse::MAX_POLICY_BYTES;
pub use path::PathGlob;
pub use place::Places;
pub use preset::Preset;
pub use profile::{Base, BaseUrl, History, Keep, Profile, Setting};
pub use prompt::{Prompting, Via};
pub use protected::{PathPattern, Protected, Reach};
pub use provider_fetch::{Api, Fetches};
pub use question::Question;
pub use repository::Repository;
pub use request::{GIT_FETCH_TYPE, Request};
pub use secret::{SecretPermit, SecretRule};
pub use shell::{SHELL_CHECKS, Severity, Shell, ShellMode};
pub use source::{Part, Source};
pub use ssh::{SSH_PORT, SshQuestion, SshTarget, SshVerdict};
