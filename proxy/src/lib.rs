//! The jail's only way out: it decides on each request, keeps secrets from leaving, and puts the real credential in
//! place of its placeholder. It knows nothing of namespaces.
//!
//! Build a [`Proxy`] from a [`Config`], then call [`Proxy::serve`] with sockets that were made inside the jail. The
//! caller supplies all that touches the user or the disk, through [`Log`], [`Approver`], [`Supply`], [`Discovery`],
//! [`TokenEndpoint`], [`git::Project`] and [`ssh::HostSsh`]. Clients that are not in a jail come in through [`explicit`].
//!
//! To follow a request, read `exchange/mod.rs`, which calls the steps in turn. Each module may use only those above
//! it in this table, and a test holds them to that.
//!
//! | Module | Job |
//! |---|---|
//! | `limits` | every size and wait, with its reason |
//! | `refusal` | why a request went no further, in words for the agent |
//! | `long_work` | keeps long work from stalling other traffic |
//! | `event` | what is logged |
//! | `prompt` | what the user is asked |
//! | `asker` | whose request a task serves |
//! | `dns` | gives each name an address, asking nobody |
//! | `buffering` | reads and writes in bulk |
//! | `tls` | handshakes with the jail and with upstreams |
//! | `message` | HTTP heads, bodies and frames |
//! | `secrets` | real values and their placeholders |
//! | `run` | the state that all steps share |
//! | `decide` | step 1: consent, host names, foreign credentials, minting, budgets, the address guard |
//! | `exfil` | step 2: strip or refuse secrets in what leaves |
//! | `git` | step 3: hold a push, and judge it |
//! | `substitute` | step 4: sign for AWS, and ask about found credentials and cloud logins |
//! | `upstream` | step 5: resolve, dial and send |
//! | `reply` | step 6: turn real values in the reply back into placeholders |
//! | `mcp` | between steps 3 and 4, and after step 6: judge calls of MCP tools, and hide denied ones |
//! | `forge` | judges a call to GitHub's or GitLab's API, after step 3 |
//! | `registry` | asks about pulls and pushes of images, logs in, and opens what a registry points to |
//! | `ssh` | ends SSH, and has the user's own ssh carry on |
//! | `api` | the [`Proxy`], which owns each step's state |
//! | `exchange` | takes one HTTP request through the steps |
//! | `database` | logs in to PostgreSQL and Redis |
//! | `accept` | listens, and tells each connection's protocol |

#![warn(missing_docs)]
// To prove that a connection can move between threads, the compiler follows every future that it awaits.
#![recursion_limit = "256"]

mod accept;
mod api;
mod asker;
mod buffering;
mod database;
mod decide;
mod dns;
mod event;
mod exchange;
mod exfil;
mod forge;
pub mod git;
mod limits;
mod long_work;
mod mcp;
mod message;
#[doc(hidden)]
pub mod parsers;
mod prompt;
mod refusal;
mod registry;
mod reply;
mod run;
mod secrets;
pub mod ssh;
mod substitute;
#[cfg(test)]
mod tests;
mod tls;
mod upstream;

pub use accept::explicit;
pub use accept::listen::{Listeners, SERVICE_ADDRESS, Service, Serving};
pub use accept::local::{Forward, InsideSocket};
pub use api::client::{DirectClient, OwnReply};
pub use api::discovery::{Discovery, Fetched};
pub use api::oauth::{Answer, Answering, Call, OwnRequest, Preparing, TokenEndpoint};
pub use api::registry::RegistryLogins;
pub use api::secret::{Secret, Supply};
pub use api::{Config, Proxy};
pub use asker::Asker;
pub use dns::ADDRESS_POOL;
pub use event::{Event, Kind, Log, Outcome};
pub use prompt::{Approver, Asking, Declined, Details, Prompt};
pub use refusal::{Reason, Refusal, permit, place};
pub use registry::login::{IDENTITY_TOKEN_USER, RegistryLogin};
pub use run::scanners::WatchedValues;
pub use secrets::bound::Supplying;
pub use secrets::cloud::{Cloud, CloudLogin};
pub use secrets::database::{DatabaseLogin, DatabaseLogins, DatabasePassword};
pub use secrets::forge::ForgeLogin;
pub use secrets::found::Found;
pub use secrets::vault::{SecretError, Value, Vault};
pub use upstream::proxy::UpstreamProxy;
