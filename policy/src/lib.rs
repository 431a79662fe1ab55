//! What a jail may do: the policy's types, its parser, and every decision. No I/O and no async.
//!
//! The caller reads each policy file and gives its text to [`Layer::parse`]. [`Policy::new`] merges the layers,
//! weakest first, and methods such as [`Policy::decide_request`] then give verdicts. A verdict that allows holds a
//! [`Permit`], which only this crate can make, and the proxy needs one to dial or to use a key.
//!
//! A layer that the user has not trusted counts only with its [`Layer::tightening`], the part that can only take
//! access away.
//!
//! Each module uses only those above it:
//!
//! | Module | Subject |
//! |---|---|
//! | `text`, `error` | messages, and where an entry was written |
//! | `matching` | hosts, addresses, paths, repositories and their patterns |
//! | `request` | what is known of an HTTP request, and whether it is git's |
//! | `reader` | values from TOML and from flags |
//! | `verdict` | verdicts, questions and permits |
//! | `network` | the tables that say where the jail may connect |
//! | `settings` | the tables that set up a run |
//! | `secrets` | the tables that bind credentials to hosts |
//! | `layer` | one file: parsing, describing, comparing, auditing and locking it |
//! | `decide` | the merged policy and its decisions |

#![warn(missing_docs)]

mod decide;
mod error;
mod layer;
mod matching;
mod network;
mod reader;
mod request;
mod secrets;
mod settings;
mod text;
mod verdict;

pub use decide::Policy;
pub use decide::git::{Change, GitVerdict};
pub use decide::guard::{AddressPermit, Blocked};
pub use decide::local::{HostPortQuestion, HostPortVerdict};
pub use decide::lookup::LOOKUP_PORT;
pub use decide::mcp::{ToolRules, ToolVerdict};
pub use decide::provider_fetch::ProviderFetchRefusal;
pub use decide::registry::ImagePushQuestion;
pub use decide::ssh::{SshQuestion, SshVerdict};
pub use error::{Entry, Error, Origin};
pub use layer::audit::{Warning, audit};
pub use layer::difference::Difference;
pub use layer::include::{Include, Proof};
pub use layer::lock::Locks;
pub use layer::parse::MAX_POLICY_BYTES;
pub use layer::written::{Line, SCHEMA, lines_in_force};
pub use layer::{Flags, Layer};
pub use matching::address::{Range, is_fake_ip, reserved_range};
pub use matching::host::{Host, HostError, HostPattern};
pub use matching::path::PathGlob;
pub use matching::repository::Repository;
pub use network::git::ApiScope;
pub use network::grant::{Access, Grant};
pub use network::lists::Unlisted;
pub use network::mcp::MAX_TOOL_NAME_BYTES;
pub use network::preset::Preset;
pub use network::provider_fetch::Api;
pub use network::ssh::{SSH_PORT, SshTarget};
pub use reader::node::spelling;
pub use request::git::{GitAction, GitRequest, LfsBatch};
pub use request::{GIT_FETCH_TYPE, Request};
pub use secrets::aws::AwsPart;
pub use secrets::database::{DatabaseKind, DatabaseUrl, TlsMode};
pub use secrets::exfil::Exfil;
pub use secrets::login::{Encoding, Endpoint, Expiry, Field, LoginRule};
pub use secrets::mcp_login::McpLoginPlace;
pub use secrets::place::Places;
pub use secrets::secret::{SecretPermit, SecretRule};
pub use secrets::source::{Part, Source};
pub use settings::env::Env;
pub use settings::expect::{Expectation, Subject};
pub use settings::files::{EtcFile, Files, HomeKind, Seed};
pub use settings::limits::{DEFAULT_PROCESSES, Limits};
pub use settings::local::{Local, LocalPort};
pub use settings::log::{Log, OTLP_HEADERS};
pub use settings::mcp_list::McpList;
pub use settings::profile::{Base, BaseUrl, History, Keep, Profile, Setting, SignIn};
pub use settings::prompt::{PromptSettings, Via};
pub use settings::protected::{PathPattern, Protected, Reach};
pub use settings::shell::{SHELL_CHECKS, Severity, Shell, ShellMode};
pub use verdict::{Cause, Denial, Permit, Question, Verdict};
