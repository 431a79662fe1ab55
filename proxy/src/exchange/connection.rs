//! What the requests of one HTTP connection share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use hyper::header::PROXY_AUTHORIZATION;
use hyper::http::request::Parts;
use policy::Host;

use crate::api::Proxy;
use crate::exfil::head::LastHead;
use crate::limits::RETIRED_GRACE;
use crate::message::head::remove_headers;
use crate::refusal::{Reason, Refusal, decide, with_causes};
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use crate::upstream::client::UpstreamClient;
use crate::upstream::pool::PoolKey;

/// What the requests of one connection share.
pub struct Connection {
    pub proxy: Arc<Proxy>,
    pub to: Destination,
    pub opened: Instant,
    /// The host as the client spelled it, which may lack its search domain.
    pub dialled: Host,
    pub sni: Option<Host>,
    pub upstream: UpstreamClient,
    /// Whether it carries one request for a whole URL, as a client sends it to a proxy.
    pub is_absolute: bool,
    pub last_head: LastHead,
    requests: AtomicU64,
}

impl Connection {
    pub fn new(proxy: Arc<Proxy>, host: Host, port: u16, tls: bool, opened: Instant) -> Self {
        let key = PoolKey::new(&proxy.run, &host, port, tls);
        Self {
            dialled: host.clone(),
            to: Destination::new(proxy.run.clone(), host, port, tls),
            upstream: UpstreamClient::new(proxy.dialer.clone(), key),
            proxy,
            opened,
            sni: None,
            last_head: Default::default(),
            is_absolute: false,
            requests: 0.into(),
        }
    }

    /// Counts a request, and returns how many came before it.
    pub fn count_request(&self) -> u64 {
        self.requests.fetch_add(1, Ordering::Relaxed)
    }

    pub fn log_end(&self, malformed: Option<&hyper::Error>) {
        if malformed.is_some() || self.requests.load(Ordering::Relaxed) == 0 {
            let step =
                "it is not HTTP; a host that speaks another protocol over TLS needs network.passthrough";
            self.log_unserved(
                malformed.map(|error| Refusal::new(Reason::Protocol, with_causes(step, error))),
            );
        }
    }

    /// Logs what never became a request. A spare connection, on which the client asks for nothing, is no event.
    pub fn log_unserved(&self, fault: Option<Refusal>) {
        // On any other port, a silent client may be waiting for a server that speaks first.
        if fault.is_none() && matches!(self.to.port, 80 | 443) {
            return;
        }
        let refused = decide(&self.proxy.policy(), &self.to.host, self.to.port).err();
        let refused = refused.filter(|_| !self.proxy.has_grant(&self.to.host, self.to.port));
        let refused = refused.filter(|_| !self.proxy.consent.was_approved(&self.to.host, self.to.port));
        if let Some(refusal) = refused.or(fault) {
            PendingEvent::new(&self.to.run, &self.to.host, self.to.port).refusal = Some(refusal);
        }
    }
}

/// Takes out of a request what was meant for the proxy. Some clients repeat their token inside a tunnel.
pub fn strip_proxy_headers(connection: &Connection, head: &mut Parts) -> Result<(), Refusal> {
    if !connection.proxy.has_explicit_client.load(Ordering::Relaxed) {
        return Ok(());
    }
    remove_headers(&mut head.headers, |name| name == PROXY_AUTHORIZATION || name == "proxy-connection");
    if connection.is_absolute {
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", head.uri.path()).try_into();
        head.uri = target.map_err(|_| Refusal::new(Reason::Protocol, "its target is not a path"))?;
    }
    // A client that ignores the request to close must not keep a secret that a reload took away.
    if connection.proxy.retired.borrow().is_some_and(|since| since.elapsed() > RETIRED_GRACE) {
        return Err(Refusal::new(Reason::Reloaded, "this connection is older than the last reload"));
    }
    Ok(())
}
