//! The caller's chance to find out more before a request counts as unlisted.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{HOST, LOCATION, USER_AGENT};
use policy::{Grant, Host, Request, Verdict};

use super::{Proxy, client};
use crate::decide::address::AddressUse;
use crate::refusal::{self, Refusal};
use crate::upstream::dial::dial;

/// Finds out which further hosts a preset stands for, when a request first needs to know.
pub trait Discovery: Send + Sync {
    /// Awaited for each request that no list or rule covers, before its name is looked up. It must not block.
    fn prepare<'a>(
        self: Arc<Self>,
        proxy: &'a Arc<Proxy>,
        host: &'a Host,
        port: u16,
        request: &'a Request<'a>,
    ) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

    /// What is known of this destination so far.
    fn grants(&self, host: &Host, port: u16) -> Vec<Grant>;

    /// The policy has been replaced.
    fn follow(&self, _policy: &Arc<policy::Policy>) {}
}

/// The outcome of [`Proxy::fetch`].
pub enum Fetched {
    /// The body of a successful reply.
    Body(Vec<u8>),
    /// The `Location` of a redirect, which was not followed.
    Redirect(String),
    /// The server has no such file, or none for a client without a login.
    Absent,
}

impl Proxy {
    /// The verdict on a request, with all that can be discovered.
    pub async fn judge(self: &Arc<Self>, host: &Host, port: u16, request: &Request<'_>) -> Verdict {
        let policy = self.policy();
        let verdict = policy.decide_request(host, port, request);
        let known =
            || self.discovery.as_ref().map(|discovery| discovery.grants(host, port)).unwrap_or_default();
        let verdict = policy.decide_git(verdict, known, (host, port), request);
        let Some(discovery) = self.discovery.as_ref().filter(|_| verdict.is_unlisted()) else {
            return verdict;
        };
        discovery.clone().prepare(self, host, port, request).await;
        self.policy().decide_granted(&discovery.grants(host, port), host, port, request)
    }

    pub(crate) fn has_grant(&self, host: &Host, port: u16) -> bool {
        self.policy().decide(host, port).is_unlisted()
            && (self.policy().has_git_rule(host, port)
                || self.registries.expects(host, port)
                || self.discovery.as_ref().is_some_and(|discovery| !discovery.grants(host, port).is_empty()))
    }

    /// A GET of the caller's own, judged and guarded like the jail's, with no secret. A `limit` of 0 reads no body.
    pub async fn fetch(&self, grant: &Grant, tls: bool, target: &str, limit: usize) -> io::Result<Fetched> {
        let failed = |refusal: Refusal| io::Error::other(refusal.detail);
        let Grant { host, port, .. } = grant;
        let judged = Request::new("GET", target, false);
        let verdict = self.policy().decide_granted(std::slice::from_ref(grant), host, *port, &judged);
        let permit = refusal::permit(verdict).map_err(failed)?;
        let request = hyper::Request::get(target)
            .header(HOST, refusal::place(host, *port))
            .header(USER_AGENT, "egressjail")
            .body(String::new())
            .map_err(io::Error::other)?;
        let address_use = if tls { AddressUse::Verified } else { AddressUse::Unverified };
        let stream = dial(&self.dialer, &permit, address_use).await.map_err(failed)?;
        let reply =
            client::send(stream, tls.then_some((&self.tls.upstream, host)), request).await.map_err(failed)?;
        let status = reply.status;
        match reply.headers.get(LOCATION).and_then(|to| to.to_str().ok()) {
            Some(to) if status.is_redirection() => Ok(Fetched::Redirect(to.into())),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(io::Error::other(status.to_string()))
            }
            _ if !status.is_success() => Ok(Fetched::Absent),
            _ if limit == 0 => Ok(Fetched::Body(Vec::new())),
            _ => reply.read_body(limit).await.map(Fetched::Body),
        }
    }
}
