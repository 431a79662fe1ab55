//! The way back: notes the URLs that a reply names, and puts a refusal in the form that registries' clients print.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use hyper::http::request::Parts;
use hyper::http::uri::PathAndQuery;
use hyper::{Response, StatusCode};
use url::{Position, Url};

use super::challenge::Challenge;
use super::login::SentCredential;
use super::memory::{Location, Memory, Pointer, Server};
use super::route::Action;
use super::{API_VERSION, Call, ClientLogin};
use crate::limits::{MAX_REGISTRY_REDIRECTS, MAX_REGISTRY_URL_BYTES};
use crate::refusal::{Reason, Refusal};

/// What clients send, and no server builds a URL from, as many do from `X-Forwarded-Host` and its likes.
const USUAL_HEADERS: &str = "host accept accept-encoding accept-language user-agent authorization range if-range \
    if-match if-none-match if-modified-since cache-control pragma connection te content-type content-length \
    content-range transfer-encoding expect docker-distribution-api-version traceparent tracestate baggage sec-fetch-mode";

impl Call {
    /// Whether the request has nothing that could make an open redirect of the server. An upload needs its query,
    /// and goes on only at the same server.
    pub(super) fn leaves_jail_no_say(&self, head: &Parts) -> bool {
        (self.pointer.is_some() || self.writes() || head.uri.query().is_none())
            && head.headers.keys().all(|name| USUAL_HEADERS.split(' ').any(|usual| name == usual))
    }

    /// Takes note of a reply's head. It is an error if the jail should hear the real cause of a refusal instead.
    pub fn note_reply<B>(&mut self, reply: &Response<B>) -> Result<(), Refusal> {
        let (status, headers) = (reply.status(), reply.headers());
        let challenge = (status == StatusCode::UNAUTHORIZED).then(|| Challenge::of(headers)).flatten();
        let memory = &mut *self.registries.memory.lock();
        if self.pointer.is_none() && (challenge.is_some() || is_from_registry(headers)) {
            memory.registries.insert(self.registry.clone(), ());
        }
        // A mount's query names a second repository.
        let is_plain = self.trusts_reply && self.pointer.is_none() && self.scopes.len() <= 1;
        if let Some(challenge) = challenge.filter(|_| is_plain) {
            self.note_challenge(memory, challenge);
        }
        if status.is_redirection() && !self.writes() || status == StatusCode::ACCEPTED && self.writes() {
            self.note_location(memory, headers);
        }
        match &self.sent {
            _ if status != StatusCode::UNAUTHORIZED => {}
            Some(SentCredential::Login(value)) => value.reject(),
            // A login that was refused is not tried again at once, which could lock the account.
            Some(SentCredential::Token(slot)) => {
                if let Ok(mut kept) = slot.try_lock() {
                    kept.take_if(|token| !token.is_fallback);
                }
            }
            None => {}
        }
        // Until the client has answered a challenge, a 401 is only the way to one.
        let is_final = self.client_login == ClientLogin::Anonymous
            && matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        self.withheld
            .take()
            .filter(|_| is_final)
            .map_or(Ok(()), |why| Err(Refusal::new(Reason::Unbound, why)))
    }

    fn note_challenge(&self, memory: &mut Memory, challenge: Challenge) {
        if let Challenge::Bearer(service) = &challenge {
            let Some(server) = self.name_server(memory, &service.realm) else { return };
            let realm = (service.realm.clone(), self.registry.clone());
            memory.realms.insert(Location::new(&server, service.realm.path()), realm);
        }
        memory.challenges.insert((self.registry.clone(), self.scopes.clone()), challenge);
    }

    /// `None` if the location opens nothing.
    fn note_location(&self, memory: &mut Memory, headers: &HeaderMap) -> Option<()> {
        let location =
            headers.get(LOCATION)?.to_str().ok().filter(|it| it.len() <= MAX_REGISTRY_URL_BYTES)?;
        let base = self.pointer.as_ref().map_or(&self.asked_path, |pointer| &pointer.target);
        let url = self.server.url(base)?.join(location).ok()?;
        let target: PathAndQuery = url[Position::BeforePath..Position::AfterQuery].parse().ok()?;
        let hops = self.download().map_or(1, |download| download.hops + 1);
        let opens = match self.writes() {
            true => Server::of(&url)? == self.registry,
            false => hops <= MAX_REGISTRY_REDIRECTS && memory.registries.get(&self.registry).is_some(),
        };
        let server = (opens && self.trusts_reply).then(|| self.name_server(memory, &url))??;
        let pointer = Arc::new(Pointer {
            registry: self.registry.clone(),
            route: self.route.clone(),
            asked_path: self.asked_path.clone(),
            target: target.to_string(),
            hops,
        });
        match self.route.action {
            Action::Push => memory.uploads.insert(Location::new(&server, target.path()), pointer),
            Action::Delete => {}
            _ => memory.downloads.insert(Location::new(&server, target.as_str()), pointer),
        }
        Some(())
    }

    /// Notes the server of a URL in a reply, unless the jail has named it in the image's name.
    fn name_server(&self, memory: &mut Memory, url: &Url) -> Option<Server> {
        let server = Server::of(url)?;
        let is_echo = self.asked_path.to_ascii_lowercase().contains(&server.host.to_string());
        if is_echo && server.host != self.registry.host {
            return None;
        }
        memory.named.insert((server.host.clone(), server.port), ());
        self.registries.has_pointers.store(true, Ordering::Relaxed);
        Some(server)
    }

    /// Gives a refusal the form of a registry's error.
    pub fn explain(&self, refusal: &mut Refusal) {
        let (status, code) = match refusal.is_denial() {
            // The client goes on after this status, and shows the reason when its next request is refused.
            true if self.route.action == Action::Ping && self.hides_ping_error => {
                (StatusCode::UNAUTHORIZED, "UNAUTHORIZED")
            }
            true => (StatusCode::FORBIDDEN, "DENIED"),
            false => (StatusCode::BAD_GATEWAY, "UNAVAILABLE"),
        };
        let message = refusal.text(&self.server.host, self.server.port).trim_end().replace('\n', " ");
        let errors = serde_json::json!({"errors": [{"code": code, "message": message}]});
        refusal.json = Some(Box::new((status, errors.to_string())));
    }
}

fn is_from_registry(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    headers.contains_key(API_VERSION)
        || headers.contains_key("docker-content-digest")
        || kind.starts_with(b"application/vnd.oci.")
        || kind.starts_with(b"application/vnd.docker.")
}
