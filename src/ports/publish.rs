//! Lets the host's loopback reach ports of the jail.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;

use policy::LocalPort;
use proxy::Forward;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Ports, is_ephemeral};
use credentials::local_ports::{inside_sockets, listen_on_host};

/// How many ports above a taken one are tried, before the kernel is left to choose.
const NEARBY_PORTS: u16 = 20;
/// Added to a port that only root may take, so that 80 becomes 8080.
const PRIVILEGED_OFFSET: u16 = 8000;
/// The jail chooses how many servers it has, and each that is published takes a port of the host.
const MAX_PUBLISHED_AT_ONCE: usize = 10;
/// Of a jail's servers, in its status.
const MAX_LISTED_SERVERS: usize = 100;

/// By the jail's port.
pub(super) type Published = BTreeMap<u16, Publication>;

pub(super) struct Publication {
    on_host: u16,
    /// The user asked for it with `egressjail publish`, so it does not go with the policy's entry.
    is_requested: bool,
    /// Dropping it closes the listeners and their connections.
    _open: watch::Sender<()>,
}

/// What `egressjail publish` asks of a jail.
#[derive(Serialize, Deserialize)]
pub struct PublishRequest {
    /// None stands for the jail's servers or, with `stop`, for all that the command has published.
    pub ports: Vec<u16>,
    pub stop: bool,
    /// The ports are about to be saved in the policy, and go when they are taken out of it.
    pub is_saved: bool,
}

/// A port of the jail that has a server or is published.
#[derive(Clone, Serialize, Deserialize)]
pub struct PortStatus {
    pub port: u16,
    pub listening: bool,
    /// The host's port that leads to it.
    pub published: Option<u16>,
}

impl Ports {
    pub fn status(&self) -> Vec<PortStatus> {
        let (servers, published) = (self.servers(), self.published.lock());
        let mut ports = Vec::from_iter(servers.iter().take(MAX_LISTED_SERVERS).chain(published.keys()));
        ports.sort_unstable();
        ports.dedup();
        let status = |port: &u16| PortStatus {
            port: *port,
            listening: servers.contains(port),
            published: published.get(port).map(|it| it.on_host),
        };
        ports.into_iter().map(status).collect()
    }

    /// Returns the ports that the request was about, as they now are.
    pub fn carry_out(&self, request: PublishRequest) -> Result<Vec<PortStatus>, String> {
        let PublishRequest { mut ports, stop, is_saved } = request;
        let (policy, servers) = (self.proxy.policy(), self.servers());
        let published = &mut *self.published.lock();
        if ports.is_empty() && stop {
            ports.extend(published.iter().filter(|(_, it)| it.is_requested).map(|(port, _)| port));
        } else if ports.is_empty() {
            ports.extend(servers.iter().filter(|port| !is_ephemeral(**port)));
            if ports.is_empty() || ports.len() > MAX_PUBLISHED_AT_ONCE {
                let count = ports.len();
                return Err(format!("it has {count} servers on fixed ports; name the port to publish"));
            }
        }
        let mut done = Vec::new();
        for port in ports {
            let named = policy.local().publish.iter().find(|named| named.number() == port);
            if self.own_ports.get().is_some_and(|own| own.contains(&port)) {
                return Err(format!("port {port} is the proxy's own"));
            } else if !stop {
                self.publish(published, &policy.decide_publish(port)?)?.is_requested = !is_saved;
                self.log.notices.withdraw(super::hint::HOW_TO_PUBLISH);
            } else if let Some(named) = named {
                return Err(format!("port {port} is published by {}; remove it there", named.rule()));
            } else {
                published.remove(&port);
            }
            let on_host = published.get(&port).map(|it| it.on_host);
            done.push(PortStatus { port, listening: servers.contains(&port), published: on_host });
        }
        Ok(done)
    }

    /// Brings the published ports in line with the policy. Returns what failed.
    pub(super) fn follow_published(&self) -> Vec<String> {
        let (policy, published) = (self.proxy.policy(), &mut *self.published.lock());
        let named = &policy.local().publish;
        published.retain(|port, it| {
            named.iter().any(|named| named.number() == *port)
                || it.is_requested && policy.decide_publish(*port).is_ok()
        });
        named.iter().filter_map(|port| self.publish(published, port).err()).collect()
    }

    fn publish<'a>(&self, all: &'a mut Published, port: &LocalPort) -> Result<&'a mut Publication, String> {
        let number = port.number();
        let publication = match all.remove(&number) {
            Some(known) => known,
            None => self.open(port).map_err(|cause| format!("cannot publish port {number}: {cause}"))?,
        };
        Ok(all.entry(number).or_insert(publication))
    }

    fn open(&self, port: &LocalPort) -> io::Result<Publication> {
        let (number, open) = (port.number(), watch::Sender::new(()));
        let (listeners, obstacle) = self.listen_near(number)?;
        let on_host = listeners.first().ok_or(io::ErrorKind::NotFound)?.local_addr()?.port();
        let into_jail = Some(inside_sockets(self.init_channel.clone()));
        let forward = Forward { port: port.clone(), into_jail, open: Some(open.subscribe()) };
        let _runtime = self.runtime.enter();
        for listener in listeners {
            self.proxy.spawn_forward(listener, forward.clone())?;
        }
        if let Some(obstacle) = obstacle {
            let why = if obstacle == io::ErrorKind::PermissionDenied { "needs root" } else { "is in use" };
            self.log.notices.always(format!(
                "this machine's port {number} {why}, so the jail's is at http://localhost:{on_host}/"
            ));
        }
        Ok(Publication { on_host, is_requested: false, _open: open })
    }

    /// Listens on the host's `port` or else on another, and then also returns what was in the way.
    fn listen_near(&self, port: u16) -> io::Result<(Vec<TcpListener>, Option<io::ErrorKind>)> {
        let policy = self.proxy.policy();
        let is_in = |list: &[LocalPort], port| list.iter().any(|named| named.number() == port);
        // A host port that led back into the jail would make a loop.
        let is_host_port = |port| is_in(&policy.local().host_ports, port);
        let first =
            if is_host_port(port) { Err(io::ErrorKind::AddrInUse.into()) } else { listen_on_host(port) };
        let obstacle = match first {
            Ok(listeners) => return Ok((listeners, None)),
            Err(cause) => cause.kind(),
        };
        let step = if obstacle == io::ErrorKind::PermissionDenied { PRIVILEGED_OFFSET } else { 1 };
        let nearby = (step..step + NEARBY_PORTS).filter_map(|step| port.checked_add(step));
        let mut free = nearby.filter(|port| !is_host_port(*port) && !is_in(&policy.local().publish, *port));
        let listeners =
            free.find_map(|port| listen_on_host(port).ok()).map_or_else(|| listen_on_host(0), Ok)?;
        Ok((listeners, Some(obstacle)))
    }
}
