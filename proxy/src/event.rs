//! What the proxy records. Keeping the record and telling the user are the caller's job.

use policy::{Host, Origin};
use serde::Serialize;

/// Where the proxy's events go.
pub trait Log: Send + Sync {
    /// Takes one event. It is called on the proxy's thread, so it must not wait.
    fn record(&self, event: &Event);
}

/// The sort of action that an event or a prompt is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An HTTP request.
    Http,
    /// A connection in which no request was read.
    Tcp,
    /// A lookup of SRV or TXT records.
    Dns,
    /// A call to a tool of an MCP server.
    Mcp,
    /// A command over SSH.
    Ssh,
    /// A signature with one of the user's keys.
    Sign,
    /// A change to a protected file.
    File,
    /// The first use of a credential that no policy binds. Only prompts have it.
    Secret,
    /// A package beside the project that it depends on. Only prompts have it.
    Share,
    /// A program that the jail runs.
    Exec,
}

/// What the proxy did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It let the action go ahead, though that may then have failed.
    Allow,
    /// It refused the action.
    Deny,
    /// It took a secret out, and let the rest go.
    Strip,
}

/// One request, or one connection that carried none.
#[derive(Debug, Serialize)]
pub struct Event<'a> {
    /// The sort of action.
    pub kind: Kind,
    /// What the proxy did with it.
    pub verdict: Outcome,
    /// The destination, with any label that holds a secret hidden.
    pub host: &'a Host,
    /// The destination's port.
    pub port: u16,
    /// The place in the policy that decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'a Origin>,
    /// One word, from the table in docs/network.md; `upstream` for an allowed request that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    /// The reason as a clause, safe to print.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
    /// The request's method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<&'a str>,
    /// The request's path, without the query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<&'a str>,
    /// The user of an SSH session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<&'a str>,
    /// The command of an SSH session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<&'a str>,
    /// The MCP tool that was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<&'a str>,
    /// The status that the jail got. It is absent if the client left before the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The fingerprint of a secret that was stripped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<&'a str>,
    /// The names of the secrets that were put in, joined by commas, or of the one that was stripped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<&'a str>,
    /// The change of policy that would lift a refusal. It is for the user, not for the log.
    #[serde(skip)]
    pub fix: Option<&'a str>,
    /// The request is one that `read_only` admits.
    #[serde(skip)]
    pub reads: bool,
    /// The policy asks that the user not be told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quiet: bool,
}

impl<'a> Event<'a> {
    /// An event with none of the optional fields set.
    pub fn new(kind: Kind, verdict: Outcome, host: &'a Host, port: u16) -> Self {
        Self {
            kind,
            verdict,
            host,
            port,
            rule: None,
            reason: None,
            detail: None,
            method: None,
            path: None,
            user: None,
            command: None,
            tool: None,
            status: None,
            fingerprint: None,
            secret: None,
            fix: None,
            reads: false,
            quiet: false,
        }
    }
}
