//! A host list that costs one hash lookup for each label of the name, however long the list is.

use std::collections::HashMap;

use crate::{Entry, Host, HostPattern, Origin};

/// What an entry with no port covers.
#[derive(Clone, Copy)]
pub(crate) enum Portless {
    Web,
    Every,
}

/// A host's entries: the port of each, if it names one, and where it was written.
type Ports = Vec<(Option<u16>, Origin)>;

#[derive(Clone, Debug, Default)]
pub(crate) struct HostSet {
    exact: HashMap<Host, Ports>,
    below: HashMap<Box<str>, Ports>,
}

impl HostSet {
    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = Entry<HostPattern>>) {
        for Entry { value, origin } in entries {
            let ports = match value.host.name() {
                Some(name) if value.below => self.below.entry(name.into()).or_default(),
                _ => self.exact.entry(value.host).or_default(),
            };
            ports.push((value.port, origin));
        }
    }

    /// The most specific entry that covers the destination.
    pub(crate) fn find(&self, host: &Host, port: u16, portless: Portless) -> Option<&Origin> {
        let name = host.name().unwrap_or_default();
        let parents = name.match_indices('.').filter_map(|(dot, _)| self.below.get(&name[dot + 1..]));
        let implied = matches!((portless, port), (Portless::Every, _) | (Portless::Web, 80 | 443));
        let mut entries = self.exact.get(host).into_iter().chain(parents).flatten();
        entries.find(|(named, _)| named.map_or(implied, |named| named == port)).map(|(_, origin)| origin)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = u16> {
        self.exact.values().chain(self.below.values()).flatten().filter_map(|(port, _)| *port)
    }
}
