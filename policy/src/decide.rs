//! The layers merged, and the decisions that they give.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::address::{carried, is_documentation, reserved_range};
use crate::host_set::{HostSet, Portless};
use crate::{Entry, Env, Error, Files, Host, Layer, Origin, Range, SecretRule, Source, Unlisted};

#[derive(Debug, Default)]
pub struct Policy {
    allow: HostSet,
    deny: HostSet,
    quiet: HostSet,
    unlisted: Option<Entry<Unlisted>>,
    secrets: Vec<SecretRule>,
    files: Files,
    env: Env,
    nesting: bool,
    local: crate::Local,
}

#[must_use]
#[derive(Debug)]
pub enum Verdict {
    Allow(Permit),
    /// No list names the host. The origin is that of `unlisted`, if a layer set it.
    Ask(Option<Origin>),
    Deny(Denial),
}

#[derive(Debug)]
pub struct Denial {
    pub rule: Origin,
    /// The rule is a `deny` entry, which no `allow` can override.
    pub listed: bool,
    /// The user does not want to hear of it.
    pub quiet: bool,
}

/// Proof that the policy allows a destination. Its name may now be looked up.
#[derive(Debug)]
pub struct Permit {
    host: Host,
    port: u16,
    rule: Origin,
}

impl Permit {
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn rule(&self) -> &Origin {
        &self.rule
    }
}

/// Proof that an address of an allowed destination passed the guard. It may now be dialled.
#[derive(Debug)]
pub struct AddressPermit(SocketAddr);

impl AddressPermit {
    pub fn address(&self) -> SocketAddr {
        self.0
    }
}

/// Why the guard refused an address.
#[derive(Debug, PartialEq, Eq)]
pub enum Blocked {
    Denied(Origin),
    NotPublic(Range),
}

impl Policy {
    /// Merges layers, weakest first.
    pub fn new(layers: Vec<Layer>) -> Result<Self, Error> {
        let mut policy = Self::default();
        for Layer { network, secrets, files, env, commands: _, nesting, local } in layers {
            policy.local.extend(local)?;
            policy.nesting = nesting.unwrap_or(policy.nesting);
            policy.allow.extend(network.allow);
            policy.deny.extend(network.deny);
            policy.quiet.extend(network.quiet);
            policy.unlisted = network.unlisted.or(policy.unlisted);
            replace(&mut policy.secrets, secrets, |rule| &rule.name);
            policy.files.writable.extend(files.writable);
            policy.files.read_only.extend(files.read_only);
            policy.files.hidden.extend(files.hidden);
            replace(&mut policy.files.etc, files.etc, |entry| &entry.value.path);
            policy.files.seed.extend(files.seed);
            policy.env.pass.extend(env.pass);
            policy.env.strip.extend(env.strip);
            replace(&mut policy.env.set, env.set, |entry| &entry.value.0);
        }
        for SecretRule { from: Source::Env(held), origin, .. } in &policy.secrets {
            if let Some(passed) = policy.env.pass.iter().find(|entry| entry.value == *held) {
                let message =
                    format!("${held} is a secret that {origin} keeps out of the jail; remove it from `pass`");
                return Err(Error::new(passed.origin.clone(), message));
            }
        }
        Ok(policy)
    }

    /// Whether sandboxes may nest, at the price of Landlock's file rules.
    pub fn nesting(&self) -> bool {
        self.nesting
    }

    pub fn local(&self) -> &crate::Local {
        &self.local
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    pub fn secrets(&self) -> &[SecretRule] {
        &self.secrets
    }

    /// 80, 443 and every port that an entry names, in order.
    pub fn ports(&self) -> Vec<u16> {
        let bound = self.secrets.iter().map(|rule| &rule.index);
        let named = [&self.allow, &self.deny, &self.quiet].into_iter().chain(bound).flat_map(HostSet::ports);
        named.chain([80, 443]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Any `deny`, then any `allow`, then `quiet`, then `unlisted`.
    pub fn decide(&self, host: &Host, port: u16) -> Verdict {
        let quiet = || self.quiet.find(host, port, Portless::Every);
        let deny = |rule: &Origin, listed| {
            Verdict::Deny(Denial { rule: rule.clone(), listed, quiet: quiet().is_some() })
        };
        if let Some(rule) = self.deny.find(host, port, Portless::Every) {
            return deny(rule, true);
        }
        if let Some(rule) = self.allow.find(host, port, Portless::Web) {
            return Verdict::Allow(Permit { host: host.clone(), port, rule: rule.clone() });
        }
        match (quiet(), &self.unlisted) {
            (Some(rule), _) | (None, Some(Entry { value: Unlisted::Deny, origin: rule })) => {
                deny(rule, false)
            }
            (None, unlisted) => Verdict::Ask(unlisted.as_ref().map(|entry| entry.origin.clone())),
        }
    }

    /// Judges an address that an allowed host resolved to. `own` are this machine's addresses.
    /// One that is not public passes only if `allow` names the address itself, on this port.
    pub fn guard(&self, permit: &Permit, address: IpAddr, own: &[IpAddr]) -> Result<AddressPermit, Blocked> {
        let (address, port) = (address.to_canonical(), permit.port);
        let spellings = [address, carried(address)];
        if let Some(rule) = spellings.iter().find_map(|&ip| self.deny.find(&ip.into(), port, Portless::Every))
        {
            return Err(Blocked::Denied(rule.clone()));
        }
        let is_own = spellings.iter().any(|ip| own.contains(ip)) && !is_documentation(address);
        match reserved_range(address).or(is_own.then_some(Range::Own)) {
            Some(range) if self.allow.find(&address.into(), port, Portless::Web).is_none() => {
                Err(Blocked::NotPublic(range))
            }
            _ => Ok(AddressPermit(SocketAddr::new(address, port))),
        }
    }
}

/// Adds `later` to `all`, dropping earlier items that have the same key.
fn replace<T>(all: &mut Vec<T>, later: Vec<T>, key: fn(&T) -> &String) {
    let keys: BTreeSet<_> = later.iter().map(key).collect();
    all.retain(|item| !keys.contains(key(item)));
    all.extend(later);
}
