//! Which secrets a destination may get. It is worked out once for a connection, so that a request costs the same
//! however many others there are.

use policy::{Host, SecretRule};

use crate::{Proxy, Secret};

pub struct Bound {
    /// Places in the proxy's secrets, and in the policy's secrets and logins.
    held: Box<[usize]>,
    declared: Box<[usize]>,
    logins: Box<[usize]>,
    /// One of the held secrets is a part of an AWS key.
    pub signs: bool,
}

impl Bound {
    pub fn to(proxy: &Proxy, host: &Host, port: u16) -> Self {
        let places = |rules: &mut dyn Iterator<Item = &SecretRule>| {
            rules.enumerate().filter(|(_, rule)| rule.binds(host, port)).map(|(at, _)| at).collect()
        };
        let held: Box<[usize]> = places(&mut proxy.secrets.iter().map(Secret::rule));
        Self {
            signs: held.iter().any(|&at| proxy.secrets[at].rule().places.aws.is_some()),
            held,
            declared: places(&mut proxy.first_policy.secrets().iter()),
            logins: places(&mut proxy.first_policy.logins().iter().map(|login| &login.binding)),
        }
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn secrets<'a>(&'a self, proxy: &'a Proxy) -> impl Iterator<Item = &'a Secret> + Send {
        self.held.iter().map(|&at| &proxy.secrets[at])
    }

    /// Whether or not their secrets are set.
    pub fn rules<'a>(&'a self, proxy: &'a Proxy) -> impl Iterator<Item = &'a SecretRule> {
        let declared = self.declared.iter().map(|&at| &proxy.first_policy.secrets()[at]);
        let logins = self.logins.iter().map(|&at| &proxy.first_policy.logins()[at].binding);
        self.secrets(proxy).map(Secret::rule).chain(declared).chain(logins)
    }
}
