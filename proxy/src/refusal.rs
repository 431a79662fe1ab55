//! Why a request went no further, in words that an agent will read and pass on to its user.

use std::error::Error;
use std::fmt::{Display, Write};
use std::io;
use std::net::IpAddr;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use policy::{Blocked, Cause, Denial, Host, Origin, Permit, Policy, Question, SshTarget, Verdict};
use rustls::AlertDescription as Alert;
use scan::Finding;

const UNFETCHABLE: &str = "a [[git]] rule has fetch = false";

/// The class of a [`Refusal`], which decides its HTTP status and the fix that is suggested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No list or rule covers the host.
    Unlisted,
    /// A list or a rule denies it.
    Denied,
    /// It needs the user's approval, and did not get it.
    Ask,
    /// It would write to a host that is open only for reading.
    ReadOnly,
    /// A server could read it differently than the policy did.
    Ambiguous,
    /// The name leads to this machine or to a private network.
    Address,
    /// It names another host than the one that was dialled.
    Mismatch,
    /// It is malformed, or of a protocol that cannot be checked here.
    Protocol,
    /// A credential that is not the user's, on a host with a bound secret.
    ForeignKey,
    /// The model's provider would connect to a host that is not allowed.
    ProviderFetch,
    /// An AWS request that cannot be signed again.
    Signature,
    /// It holds a secret.
    Exfil,
    /// It cannot be searched for secrets, and the policy refuses such data.
    Unreadable,
    /// It expands too far, or is nested too deep, to be searched.
    Bomb,
    /// It would overdraw the read budget or the upload budget.
    Budget,
    /// The client in the jail rejected the proxy's certificate.
    Certificate,
    /// Allowed, but the secret that it needs has no value.
    Secret,
    /// A server missed a found credential that was not allowed to go there.
    Unbound,
    /// It carries a cloud login that the user has not let the jail use there.
    CloudLogin,
    /// Its reply would hand the jail a real credential.
    Minting,
    /// A declared token endpoint does not serve this request.
    Login,
    /// An SSH server's key is new and was not accepted, or has changed.
    HostKey,
    /// SSH forwarding of any kind.
    Forwarding,
    /// A push, or a use of the credential, that neither a `[[git]]` rule nor the user allows.
    Git,
    /// A call to a forge's API that no rule can grant.
    Forge,
    /// A push of an image that was not approved, or a registry whose token service is closed.
    Registry,
    /// A GraphQL request to a forge that cannot be judged.
    Graphql,
    /// An `[[mcp]]` rule denies the tool, or it needs the user's approval and did not get it.
    McpTool,
    /// The host has an `[[mcp]]` rule, and the request's calls cannot be told for sure.
    JsonRpc,
    /// A new policy narrowed what an open connection may do.
    Reloaded,
    /// Allowed, but it failed.
    Upstream,
}

impl Reason {
    /// The word for it in the log and in the `x-egressjail-denied` header.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unlisted => "unlisted",
            Self::Denied => "denied",
            Self::Ask => "ask",
            Self::ReadOnly => "read_only",
            Self::Ambiguous => "ambiguous",
            Self::ProviderFetch => "provider_fetch",
            Self::Exfil => "exfil",
            Self::Unreadable => "unreadable",
            Self::Budget => "budget",
            Self::Bomb => "bomb",
            Self::Certificate => "certificate",
            Self::Address => "address",
            Self::Mismatch => "mismatch",
            Self::Protocol => "protocol",
            Self::ForeignKey => "foreign_key",
            Self::Secret => "secret",
            Self::Unbound | Self::CloudLogin => "unbound",
            Self::Minting => "minting",
            Self::Signature => "signature",
            Self::Login => "login",
            Self::HostKey => "host_key",
            Self::Forwarding => "forwarding",
            Self::Git => "git",
            Self::Forge => "forge",
            Self::Registry => "registry",
            Self::Graphql => "graphql",
            Self::McpTool => "mcp_tool",
            Self::JsonRpc => "json_rpc",
            Self::Reloaded => "reloaded",
            Self::Upstream => "upstream",
        }
    }
}

/// Why a request was refused, or failed after it was allowed.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Its class.
    pub reason: Reason,
    /// The cause, as a clause that is safe to print.
    pub detail: String,
    /// The place in the policy that refused, if one did.
    pub rule: Option<Origin>,
    /// Whether to log it without telling the user.
    pub quiet: bool,
    /// The refusal of a push, as git's protocol says it.
    pub report: Option<String>,
    /// The status and the JSON with which the client's own protocol says it.
    pub json: Option<Box<(StatusCode, String)>>,
}

/// The policy's verdict on a connection.
pub fn decide(policy: &Policy, host: &Host, port: u16) -> Result<Permit, Refusal> {
    permit(policy.decide(host, port))
}

const UNLISTED: (Reason, &str) = (Reason::Unlisted, "it is not in network.allow");

/// Turns a verdict into a permit or a refusal, for a caller that does not ask the user: "ask" refuses.
pub fn permit(verdict: Verdict) -> Result<Permit, Refusal> {
    let ((reason, detail), rule, quiet) = match verdict {
        Verdict::Allow(permit) => return Ok(permit),
        Verdict::Ask(question) => return Err(Refusal::unapproved(&question, None)),
        Verdict::Deny(Denial { rule, cause, quiet }) => {
            let why = match cause {
                Cause::Unlisted => UNLISTED,
                Cause::Listed => (Reason::Denied, "it is in network.deny"),
                Cause::Rule => (Reason::Denied, "a [[network.rule]] denies it"),
                Cause::Fetch => (Reason::Denied, UNFETCHABLE),
                Cause::ReadOnly => (
                    Reason::ReadOnly,
                    "the host is in network.read_only, which admits only a git fetch, and GET and HEAD with no \
                     body, Upgrade or method override",
                ),
                Cause::Grant => {
                    (Reason::ReadOnly, "the host is open for installing packages, not for publishing")
                }
                Cause::Ambiguous => {
                    (Reason::Ambiguous, "the host has rules, and servers could read this request in two ways")
                }
            };
            (why, Some(rule), quiet)
        }
    };
    Err(Refusal { rule, quiet, ..Refusal::new(reason, detail) })
}

impl Refusal {
    /// A refusal that no rule is behind.
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), rule: None, quiet: false, report: None, json: None }
    }

    /// Stands in a record while a decision is pending, and so is logged if the client leaves.
    pub(crate) fn abandoned() -> Self {
        Self { quiet: true, ..Self::new(Reason::Ask, "the client left before it was decided") }
    }

    /// The refusal of a fetch that a `[[git]]` rule forbids.
    pub fn unfetchable(rule: &Origin) -> Self {
        Self { rule: Some(rule.clone()), ..Self::new(Reason::Denied, UNFETCHABLE) }
    }

    /// The refusal of what the policy leaves to the user. `why` says what came of asking.
    pub(crate) fn unapproved(question: &Question, why: Option<&dyn Display>) -> Self {
        let (reason, detail) = match question {
            Question::Unlisted(_) => UNLISTED,
            Question::Rule(_) => (Reason::Ask, "a [[network.rule]] wants the user's approval for it"),
        };
        let detail = why.map_or(detail.into(), |why| format!("{detail}, and {why}"));
        Self { rule: question.rule().cloned(), ..Self::new(reason, detail) }
    }

    /// The refusal of an address that the guard blocks.
    pub fn blocked(address: IpAddr, blocked: Blocked) -> Self {
        match blocked {
            Blocked::Denied(rule) => {
                let detail = format!("it resolves to {address}, which is in network.deny");
                Self { rule: Some(rule), ..Self::new(Reason::Denied, detail) }
            }
            Blocked::NotPublic(range) => {
                let detail = format!("it resolves to {address}, {range}, and private networks are closed");
                Self::new(Reason::Address, detail)
            }
        }
    }

    /// The jail's side of a TLS handshake failed.
    pub(crate) fn handshake(error: &io::Error) -> Self {
        let verdict = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::AlertReceived(
                Alert::UnknownCA
                | Alert::BadCertificate
                | Alert::CertificateUnknown
                | Alert::UnsupportedCertificate
                | Alert::DecryptError,
            ))
            // OpenSSL sends its alert unencrypted, where TLS 1.3 expects it encrypted.
            | Some(rustls::Error::DecryptError) => "a program rejected the proxy's certificate",
            // Only an end after the ClientHello has a message. Node leaves that way, with no alert.
            None if error.kind() == io::ErrorKind::UnexpectedEof && error.get_ref().is_some() => {
                "a program hung up on seeing the proxy's certificate"
            }
            _ => return Self::new(Reason::Protocol, with_causes("the client's TLS handshake failed", error)),
        };
        Self::new(Reason::Certificate, verdict)
    }

    /// A failure at `step` of an allowed request.
    pub(crate) fn upstream(step: &str, error: &dyn Error) -> Self {
        Self::new(Reason::Upstream, with_causes(step, error))
    }

    /// Whether the proxy refused, as opposed to allowing what then failed.
    pub fn is_denial(&self) -> bool {
        !matches!(self.reason, Reason::Secret | Reason::Upstream)
    }

    /// The HTTP reply that tells the jail.
    pub(crate) fn response(&self, host: &Host, port: u16) -> Response<String> {
        let text = "text/plain; charset=utf-8";
        let (status, kind, body) = match (&self.report, self.json.as_deref()) {
            // git shows each ref's reason only under this status.
            (Some(report), _) => (StatusCode::OK, "application/x-git-receive-pack-result", report.clone()),
            (_, Some((status, json))) => (*status, "application/json", json.clone()),
            _ if self.is_denial() => (StatusCode::FORBIDDEN, text, self.text(host, port)),
            _ => (StatusCode::BAD_GATEWAY, text, self.text(host, port)),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        if self.is_denial() {
            headers.insert("x-egressjail-denied", HeaderValue::from_static(self.reason.word()));
        }
        response
    }

    /// The change of policy that would lift the refusal, if one would.
    pub fn fix(&self, host: &Host, port: u16) -> Option<String> {
        let place = place(host, port);
        let add =
            |entry: &dyn Display, list| format!("add \"{entry}\" to `{list}` under [network] in the policy");
        let rule = self.rule.as_ref().map_or("that rule".into(), |rule| format!("the rule at {rule}"));
        let copy = self.rule.as_ref().and_then(built_in_profile).unwrap_or_default();
        Some(match self.reason {
            Reason::Unlisted => {
                format!("run `egressjail allow {place}` outside the jail, or start with `--allow {place}`")
            }
            Reason::Denied => format!("{copy}remove or narrow {rule}"),
            Reason::Ask => format!("set action = \"allow\" in {rule}"),
            Reason::ReadOnly => format!(
                "add a [[network.rule]] to the policy with host = \"{place}\", action = \"allow\" and the \
                 methods and paths that are needed"
            ),
            Reason::ForeignKey => format!(
                "if it is yours, export it under a new NAME and start with `--env NAME`. To let any key through, add \
                 this to the policy: [secret.ANY_KEY] / hosts = [\"{place}\"] / optional = true / other_keys = \"allow\""
            ),
            Reason::ProviderFetch => {
                r#"allow the host, if one is named, or set unlisted = "allow" under [provider_fetch]"#.into()
            }
            Reason::Git if self.rule.is_some() => format!("widen {rule}"),
            Reason::Git => "add a [[git]] rule for it to the policy".into(),
            Reason::McpTool => format!("name the tool in `allow`, and not in `ask` or `deny`, in {rule}"),
            Reason::Address => add(host, "private"),
            Reason::Minting => format!(
                "make that call outside the jail, or set minting = \"allow\" in that secret's table for {place}"
            ),
            Reason::Budget => "raise that budget under [exfil]".into(),
            Reason::Exfil => "if that is no secret, add its fingerprint to `waive` under [exfil]".into(),
            Reason::Unreadable => r#"set unreadable = "allow" under [exfil]"#.into(),
            Reason::Certificate => add(&place, "passthrough"),
            _ => return None,
        })
    }

    /// What the agent is told.
    pub(crate) fn text(&self, host: &Host, port: u16) -> String {
        let Self { detail, .. } = self;
        let place = place(host, port);
        if !self.is_denial() {
            return format!("egressjail allows {place}, but the request failed: {detail}\n");
        }
        if self.reason == Reason::Unbound {
            return format!("egressjail: the server refused this request, and {detail}.\n");
        }
        if matches!(self.reason, Reason::CloudLogin | Reason::Registry) {
            return format!("egressjail blocked this request to {place}: {detail}.\n");
        }
        if self.reason == Reason::Login {
            return format!("egressjail holds the login for {place}, and refused this request: {detail}.\n");
        }
        let rule = match (&self.rule, self.reason) {
            (Some(rule), _) => format!(" (rule: {rule})"),
            (None, Reason::Unlisted) => " (rule: network.unlisted)".into(),
            (None, _) => String::new(),
        };
        let fix = match (self.fix(host, port), self.reason) {
            (Some(fix), _) => format!("The user can allow it: {fix}."),
            (None, Reason::Ambiguous) => {
                "Write the path plainly, with no `.` or `..` segment, doubled or encoded \
                slash, `;` or backslash, and send no header that overrides the path or method."
                    .into()
            }
            (None, Reason::Signature) => {
                "Sign with plain SigV4 in the Authorization header, with the AWS credentials that the jail has, and \
                 with the body hashed whole or unsigned, as the `aws` command does."
                    .into()
            }
            (None, Reason::JsonRpc) => "Post well-formed JSON-RPC in UTF-8, with each key once and headers that agree with it.".into(),
            (None, Reason::Forge) => "No rule grants this. The user can do it outside the jail.".into(),
            (None, Reason::Graphql) => "Post the whole document as `query`, in plain JSON and within the limits.".into(),
            (None, Reason::Reloaded) => "A new connection gets the new policy.".into(),
            (None, _) => {
                "Send well-formed HTTP straight to the host that you mean, with no proxy settings.".into()
            }
        };
        let was_missed = self.detail.ends_with(&Declined::Silence.to_string());
        let retry = if was_missed { "retry once the user is back" } else { "retrying is useless" };
        format!(
            "egressjail's policy blocked this request to {place}: {detail}{rule}.\n\
             This is not a network fault: {retry}, and there is no other route.\n{fix}\n"
        )
    }
}

/// Why a prompt got no yes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    /// There is nobody to ask.
    #[error("the user could not be asked, for want of a terminal or an approver")]
    Nobody,
    /// The user refused.
    #[error("the user said no")]
    No,
    /// The prompt timed out.
    #[error("the user did not answer in time; a later try asks again")]
    Silence,
    /// Too many prompts were waiting.
    #[error("the user was not asked, since too many prompts came at once")]
    Flood,
}

/// The step that comes before editing what was written at `origin`, if that is in a built-in profile.
pub(crate) fn built_in_profile(origin: &Origin) -> Option<String> {
    let origin = origin.to_string();
    let (name, _) = origin.strip_prefix("profile ")?.split_once(':')?;
    Some(format!(
        "save the output of `egressjail profile {name}` as ~/.config/egressjail/profiles/{name}.toml, and there "
    ))
}

/// A destination as a policy entry would name it.
pub fn place(host: &Host, port: u16) -> String {
    if matches!(port, 80 | 443) { host.to_string() } else { format!("{host}:{port}") }
}

/// The error and its causes on one line. They can quote a peer, so control characters are dropped.
pub fn with_causes(step: &str, error: &dyn Error) -> String {
    let mut text = step.to_owned();
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        // Writing to a String cannot fail.
        let _ = write!(text, ": {cause}");
    }
    text.retain(|c| !c.is_control());
    text
}

/// What would lift a refusal of SSH.
pub fn ssh_fix(refusal: &Refusal, host: &Host, port: u16) -> Option<String> {
    let place = SshTarget::place_of(host, port);
    Some(match (refusal.reason, &refusal.rule) {
        (Reason::Denied, Some(rule)) => format!("remove or narrow the rule at {rule}"),
        (Reason::Ask, Some(rule)) => {
            format!("approve the prompt, or set action = \"allow\" in the rule at {rule}")
        }
        (Reason::Ask, None) => format!(
            "approve the prompt, or add an [[ssh]] rule with host = \"{place}\" and action = \"allow\" to the policy"
        ),
        (Reason::Git | Reason::Exfil | Reason::Unreadable, _) => refusal.fix(host, port)?,
        (Reason::Address, _) => {
            format!("name it in ~/.ssh/config, or in an [[ssh]] rule with host = \"{place}\"")
        }
        (Reason::HostKey, _) => "check the server's key, and connect once with ssh outside the jail".into(),
        _ => return None,
    })
}

/// Says which secret was found where. `place` completes "in ...".
pub fn describe_finding(Finding { name, fingerprint, known }: &Finding, place: &str) -> String {
    format!("{place} holds {}{name} (fingerprint {fingerprint})", if *known { "the secret " } else { "" })
}

/// The refusal of something that holds a secret.
pub fn holds_secret(finding: &Finding, place: &str) -> Refusal {
    Refusal::new(Reason::Exfil, describe_finding(finding, place))
}
