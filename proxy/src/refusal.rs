//! Why a request went no further, in words that an agent will read and pass on to its user.

use std::error::Error;
use std::fmt::Write;
use std::net::IpAddr;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use policy::{Blocked, Denial, Host, Origin, Permit, Policy, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unlisted,
    Denied,
    Address,
    Mismatch,
    Protocol,
    /// Allowed, but it failed.
    Upstream,
}

impl Reason {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unlisted => "unlisted",
            Self::Denied => "denied",
            Self::Address => "address",
            Self::Mismatch => "mismatch",
            Self::Protocol => "protocol",
            Self::Upstream => "upstream",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
    pub rule: Option<Origin>,
    pub quiet: bool,
    /// The host whose `allow` entry would lift the refusal.
    entry: Option<Host>,
}

/// The policy's verdict. There is nobody to ask, so "ask" refuses.
pub fn decide(policy: &Policy, host: &Host, port: u16) -> Result<Permit, Refusal> {
    let unlisted = |rule| {
        let detail = "it is not in network.allow";
        Refusal { rule, entry: Some(host.clone()), ..Refusal::new(Reason::Unlisted, detail) }
    };
    match policy.decide(host, port) {
        Verdict::Allow(permit) => Ok(permit),
        Verdict::Ask(rule) => Err(unlisted(rule)),
        Verdict::Deny(Denial { rule, listed: false, quiet }) => {
            Err(Refusal { quiet, ..unlisted(Some(rule)) })
        }
        Verdict::Deny(Denial { rule, listed: true, quiet }) => {
            Err(Refusal { rule: Some(rule), quiet, ..Refusal::new(Reason::Denied, "it is in network.deny") })
        }
    }
}

impl Refusal {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), rule: None, quiet: false, entry: None }
    }

    pub fn blocked(address: IpAddr, blocked: Blocked) -> Self {
        match blocked {
            Blocked::Denied(rule) => {
                let detail = format!("it resolves to {address}, which is in network.deny");
                Self { rule: Some(rule), ..Self::new(Reason::Denied, detail) }
            }
            Blocked::NotPublic(range) => {
                let detail = format!("it resolves to {address}, {range}, and private networks are closed");
                Self { entry: Some(address.into()), ..Self::new(Reason::Address, detail) }
            }
        }
    }

    pub fn upstream(step: &str, error: &dyn Error) -> Self {
        Self::new(Reason::Upstream, with_causes(step, error))
    }

    pub fn is_denial(&self) -> bool {
        self.reason != Reason::Upstream
    }

    pub fn response(&self, host: &Host, port: u16) -> Response<String> {
        let mut response = Response::new(self.text(host, port));
        *response.status_mut() =
            if self.is_denial() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if self.is_denial() {
            headers.insert("x-egressjail-denied", HeaderValue::from_static(self.reason.word()));
        }
        response
    }

    fn text(&self, host: &Host, port: u16) -> String {
        let Self { detail, .. } = self;
        let port = if matches!(port, 80 | 443) { String::new() } else { format!(":{port}") };
        if !self.is_denial() {
            return format!("egressjail allows {host}{port}, but the request failed: {detail}\n");
        }
        let rule = match (&self.rule, self.reason) {
            (Some(rule), _) => format!(" (rule: {rule})"),
            (None, Reason::Unlisted) => " (rule: network.unlisted)".into(),
            (None, _) => String::new(),
        };
        let fix = match (&self.entry, self.reason) {
            (Some(entry), _) => format!(
                "The user can allow it: start egressjail with `--allow {entry}{port}`, or add \
                 \"{entry}{port}\" to `allow` under [network] in their policy."
            ),
            (None, Reason::Denied) => "The user can allow it only by removing that rule.".into(),
            (None, _) => "Connect straight to the host that you mean, with no proxy settings.".into(),
        };
        format!(
            "egressjail's policy blocked this request to {host}{port}: {detail}{rule}.\n\
             This is not a network fault: retrying is useless, and there is no other route.\n{fix}\n"
        )
    }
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
