//! Image registries, which are known by their protocol: pulls, pushes, and the hosts that a registry points to.
//!
//! The proxy gets every token itself. A client that goes to the registry's token service is given a stand-in, and
//! nothing of that request leaves. A download that the registry redirects opens that one URL, and takes no text of the
//! jail's there.

pub mod challenge;
mod consent;
pub mod login;
mod memory;
mod reply;
pub mod route;
mod token;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue, RANGE, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Method, Response, Uri};
use parking_lot::Mutex;
use policy::{Host, Origin};

use crate::message::head::{basic_pair, judged, remove_headers, tokens};
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use crate::upstream::dial::Dialer;
use login::{FindLogin, SentCredential};
use memory::{Location, Memory, Pointer, Server};
use route::Route;

/// What the jail has for every token. It opens nothing: it only says that the client has no login of its own.
const STAND_IN: &str = "held-by-egressjail";
/// What clients add to a realm's URL.
const TOKEN_PARAMETERS: [&str; 5] = ["service", "scope", "account", "client_id", "offline_token"];
/// What a client may say that it accepts where a registry has sent it.
const MANIFEST_TYPES: [&str; 5] = [
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "*/*",
];
/// Registries send this header, and so do the clients that share podman's code.
const API_VERSION: &str = "docker-distribution-api-version";

/// What a run knows of registries.
pub struct Registries {
    dialer: Arc<Dialer>,
    find_login: OnceLock<Box<FindLogin>>,
    memory: Mutex<Memory>,
    /// Until a registry has named a URL, a request is judged by the start of its path alone.
    has_pointers: AtomicBool,
}

/// A request to a registry, or to a URL that one has named.
pub struct Call {
    registries: Arc<Registries>,
    registry: Server,
    /// Where this request goes.
    server: Server,
    route: Route,
    /// The path of the request to the registry.
    asked_path: String,
    pointer: Option<Arc<Pointer>>,
    scopes: Vec<String>,
    client_login: ClientLogin,
    /// A server could take it for a push, but it is not spelled as one.
    is_unclear: bool,
    /// The client takes an error in reply to its ping without showing the reason.
    hides_ping_error: bool,
    /// Whether the jail had no say in the URLs that its reply may name, except through the image's name.
    trusts_reply: bool,
    sent: Option<SentCredential>,
    /// Why the user's login was left out. It completes "the server refused this request, and ...".
    withheld: Option<String>,
}

/// What the client offers in `Authorization`.
#[derive(Clone, Copy, PartialEq)]
enum ClientLogin {
    Absent,
    /// It has been asked for one, and has none.
    Anonymous,
    Own,
}

impl Registries {
    pub fn new(dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            find_login: OnceLock::new(),
            memory: Mutex::default(),
            has_pointers: false.into(),
        })
    }

    /// Whether a connection to this port is a registry's business, and so must be read as HTTP.
    pub fn expects(&self, host: &Host, port: u16) -> bool {
        let login = || self.find_login.get()?(host, port, "");
        !matches!(port, 80 | 443)
            && (self.is_named(host, port) || login().is_some_and(|it| it.login.is_certain))
    }

    fn is_named(&self, host: &Host, port: u16) -> bool {
        self.has_pointers.load(Ordering::Relaxed)
            && self.memory.lock().named.get(&(host.clone(), port)).is_some()
    }

    /// Answers a request for a token, unless it brings a login of its own. `None` for any other request.
    pub fn stand_in_token(
        &self,
        to: &Destination,
        head: &Parts,
        record: &mut PendingEvent,
    ) -> Option<Response<String>> {
        if !self.is_named(&to.host, to.port) || head.method != Method::GET {
            return None;
        }
        let (realm, registry) =
            self.memory.lock().realms.get(&Location::new(&Server::at(to), head.uri.path()))?;
        let is_expected =
            |name: &str| TOKEN_PARAMETERS.contains(&name) || realm.query_pairs().any(|(own, _)| own == name);
        let mut parameters = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
        if !parameters.all(|(name, _)| is_expected(&name))
            || ClientLogin::of(head) == ClientLogin::Own
            || to.run.policy().denies(&to.host, to.port).is_some()
        {
            return None;
        }
        record.allowed_by = Some(Origin::named(&format!("registry {}", registry.host)));
        let body = serde_json::json!({"token": STAND_IN, "access_token": STAND_IN, "expires_in": 3600});
        let mut response = Response::new(body.to_string());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Some(response)
    }

    /// `None` for a request that has nothing to do with a registry. It comes before the scan, and leaves a download's
    /// target concealed.
    pub fn call(self: &Arc<Self>, to: &Destination, head: &mut Parts, has_body: bool) -> Option<Box<Call>> {
        let (path, request) = (head.uri.path(), judged(head, has_body));
        let may_be_api = path.starts_with("/v2/") || path == "/v1/_ping" || !request.gets();
        if !may_be_api && !self.is_named(&to.host, to.port) {
            return None;
        }
        let server = Server::at(to);
        let pointer = {
            let (memory, target) = (self.memory.lock(), head.uri.path_and_query()?.as_str());
            let download = || memory.downloads.get(&Location::new(&server, target));
            let upload = || memory.uploads.get(&Location::new(&server, path));
            request.gets().then(download).flatten().or_else(upload).filter(|_| request.is_plain())
        };
        let (route, is_unclear) = match &pointer {
            Some(pointer) => (pointer.route.clone(), false),
            None => {
                // The colon of a digest is the one character that some clients escape.
                let written = Route::of(head.method.as_str(), &path.replace("%3A", ":"));
                match written.filter(|route| if route.writes() { request.is_plain() } else { request.gets() })
                {
                    Some(route) => (route, false),
                    None => {
                        let mut routes =
                            request.lenient_readings().filter_map(|(method, path)| Route::of(method, &path));
                        (routes.find(Route::writes)?, true)
                    }
                }
            }
        };
        let call = Box::new(Call {
            registries: self.clone(),
            registry: pointer.as_ref().map_or(&server, |it| &it.registry).clone(),
            asked_path: pointer.as_ref().map_or(path, |it| &it.asked_path).into(),
            scopes: route.scopes(head.uri.query().unwrap_or_default()),
            client_login: ClientLogin::of(head),
            hides_ping_error: head.headers.contains_key(API_VERSION),
            server,
            route,
            pointer,
            is_unclear,
            trusts_reply: false,
            sent: None,
            withheld: None,
        });
        if call.client_login != ClientLogin::Own || call.server != call.registry {
            remove_headers(&mut head.headers, |name| name == AUTHORIZATION);
        }
        if call.download().is_some() {
            keep_only_download_headers(head);
        }
        call.conceal(head);
        Some(call)
    }
}

impl Call {
    /// Whether it changes a repository. What it sends is named by a digest, so the scan must not edit that.
    pub fn writes(&self) -> bool {
        self.route.writes()
    }

    fn download(&self) -> Option<&Pointer> {
        self.pointer.as_deref().filter(|_| !self.writes())
    }

    /// Takes a download's target out of the sight of the checks on what the jail says, since the registry said it.
    /// A signed URL looks like a credential, and is long.
    pub fn conceal(&self, head: &mut Parts) {
        if self.download().is_some() {
            set_target(head, "/");
        }
    }

    /// Undoes [`Self::conceal`].
    pub fn reveal(&self, head: &mut Parts) {
        if let Some(download) = self.download() {
            set_target(head, &download.target);
        }
    }
}

impl ClientLogin {
    fn of(head: &Parts) -> Self {
        let is_empty = |line: &HeaderValue| {
            line.as_bytes().strip_prefix(b"Bearer ") == Some(STAND_IN.as_bytes())
                || basic_pair(line.as_bytes()).is_some_and(|pair| pair == b":")
        };
        match head.headers.get_all(AUTHORIZATION).iter().all(is_empty) {
            false => Self::Own,
            true if head.headers.contains_key(AUTHORIZATION) => Self::Anonymous,
            true => Self::Absent,
        }
    }
}

/// `target` is known to be valid.
fn set_target(head: &mut Parts, target: &str) {
    let mut parts = head.uri.clone().into_parts();
    parts.path_and_query = target.parse().ok();
    head.uri = Uri::from_parts(parts).unwrap_or_default();
}

/// Leaves the jail no text of its own to send where a redirect leads.
fn keep_only_download_headers(head: &mut Parts) {
    /// Two offsets of 20 digits.
    const MAX_RANGE_BYTES: usize = 41;
    let is_range = |line: &&HeaderValue| {
        let range = line.as_bytes().strip_prefix(b"bytes=");
        range.is_some_and(|it| {
            it.len() <= MAX_RANGE_BYTES && it.iter().all(|b| b.is_ascii_digit() || *b == b'-')
        })
    };
    let range = head.headers.get(RANGE).filter(is_range).cloned();
    let is_accepted = |kind: &&str| tokens(&head.headers, &ACCEPT).any(|it| it.starts_with(kind.as_bytes()));
    let accepted = Vec::from_iter(MANIFEST_TYPES.into_iter().filter(is_accepted)).join(", ");
    let accepted = HeaderValue::try_from(accepted).ok().filter(|it| !it.is_empty());
    remove_headers(&mut head.headers, |name| name != HOST && name != AUTHORIZATION);
    head.headers.insert(USER_AGENT, HeaderValue::from_static("egressjail"));
    head.headers.extend(range.map(|it| (RANGE, it)).into_iter().chain(accepted.map(|it| (ACCEPT, it))));
}
