//! How the proxy asks the user. Showing a prompt and remembering the answer are the caller's job.

use std::pin::Pin;

use serde::{Deserialize, Serialize};

use crate::event::Kind;
pub use crate::refusal::Declined;

/// The future of [`Approver::ask`]. `Ok` is a yes.
pub type Asking<'a> = Pin<Box<dyn Future<Output = Result<(), Declined>> + Send + 'a>>;

/// Puts the proxy's questions to the user.
pub trait Approver: Send + Sync {
    /// Whether anybody could answer. If not, nothing need be prepared for a prompt.
    fn is_present(&self) -> bool;

    /// Asks, and waits for the answer. Dropping the future withdraws a prompt that is not [`Prompt::shared`].
    fn ask(&self, prompt: Prompt) -> Asking<'_>;
}

/// A question for the user. Every text in it may come from the jail, and must be escaped by whoever shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    /// What sort of action it is about.
    pub kind: Kind,
    /// What is asked, in one line.
    pub summary: String,
    /// The facts to show below the summary.
    #[serde(flatten)]
    pub details: Details,
    /// What an answer is about. Prompts of one subject share a remembered answer.
    #[serde(skip)]
    pub subject: String,
    /// Other subjects that a yes to this one answers too.
    #[serde(skip)]
    pub implies: Vec<String>,
    /// Whether one "once" covers all that is waiting on this subject, as for connections to a host.
    #[serde(skip)]
    pub shared: bool,
    /// The TOML that "always" adds to the user's policy for this project. `None`: it is not offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub always: Option<String>,
}

impl Prompt {
    /// Whether every yes holds for the rest of the run. A host that has had a secret once has it for good, and
    /// one fetch from a remote or a registry takes several requests.
    pub fn lasts(&self) -> bool {
        self.kind == Kind::Secret || self.details.remote.is_some() || self.details.registry.is_some()
    }
}

/// The facts of a [`Prompt`]. Each kind of prompt fills in those that it has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The name that the asking program goes by, and then those of the programs that started it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
    /// The server's name or address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The server's port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The user that SSH would log in as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The command that would run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The MCP tool that would be called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The start of that call's arguments, in JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// The repository, of git or of images, that would be read or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The name of the new git remote that would be opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
    /// The image registry that would be pulled from or pushed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry: Option<String>,
    /// The refs of a push, each marked if it is a force or a deletion.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<String>,
    /// The fingerprint of the user's key that would be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_fingerprint: Option<String>,
    /// The fingerprint of the SSH server's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_fingerprint: Option<String>,
    /// The name of the secret that would be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The protected files that a change is to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// That change, as the lines of a patch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patch: Vec<String>,
    /// What the user should notice before they answer, such as a new host key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
