//! What registries have said in this run.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use policy::Host;
use url::Url;

use super::challenge::Challenge;
use super::route::Route;
use super::token::Token;
use crate::limits::MAX_REGISTRY_NOTES;
use crate::refusal::place;
use crate::run::destination::Destination;

/// The scheme, host and port of a URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Server {
    pub host: Host,
    pub port: u16,
    pub tls: bool,
}

impl Server {
    pub fn at(to: &Destination) -> Self {
        Self { host: to.host.clone(), port: to.port, tls: to.tls }
    }

    /// `None` unless the URL is HTTP or HTTPS.
    pub fn of(url: &Url) -> Option<Self> {
        let tls = url.scheme() == "https";
        let (host, port) = (Host::parse(url.host_str()?).ok()?, url.port_or_known_default()?);
        (tls || url.scheme() == "http").then_some(Self { host, port, tls })
    }

    pub fn url(&self, target: &str) -> Option<Url> {
        let scheme = if self.tls { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{}:{}{target}", self.host, self.port)).ok()
    }

    pub fn address(&self) -> (&Host, u16) {
        (&self.host, self.port)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&place(&self.host, self.port))
    }
}

/// A path, or a path and query, on a server. Clients differ in which characters they escape, so it has no escapes.
#[derive(PartialEq, Eq, Hash)]
pub struct Location(Server, Vec<u8>);

impl Location {
    pub fn new(server: &Server, target: &str) -> Self {
        Self(server.clone(), percent_decode_str(target).collect())
    }
}

/// A URL that a registry has sent its client to.
pub struct Pointer {
    pub registry: Server,
    /// The request that led there, and its path.
    pub route: Route,
    pub asked_path: String,
    /// The path and query, as the registry spelled them.
    pub target: String,
    /// How many redirects led there.
    pub hops: usize,
}

#[derive(Default)]
pub struct Memory {
    /// The servers that have answered as registries do, or that the user has taken for one.
    pub registries: Recent<Server, ()>,
    /// The hosts and ports of all that follows.
    pub named: Recent<(Host, u16), ()>,
    /// By path and query.
    pub downloads: Recent<Location, Arc<Pointer>>,
    /// By path, since the client adds to the query.
    pub uploads: Recent<Location, Arc<Pointer>>,
    /// By path: the realm's whole URL, and its registry.
    pub realms: Recent<Location, (Url, Server)>,
    /// By the scopes of the request that was refused.
    pub challenges: Recent<(Server, Vec<String>), Challenge>,
    /// The answer to the proxy's own ping, which the jail has no say in.
    pub pings: Recent<Server, Option<Challenge>>,
    /// By scopes, and by the source of the login that was offered. Parallel layers wait for one token.
    pub tokens: Recent<(Server, Vec<String>, Option<String>), TokenSlot>,
}

pub type TokenSlot = Arc<tokio::sync::Mutex<Option<Token>>>;

/// A map that keeps at least the last [`MAX_REGISTRY_NOTES`] entries, and at most twice as many.
pub struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.newer.get(key).or_else(|| self.older.get(key)).cloned()
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= MAX_REGISTRY_NOTES {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }
}
