//! What an "ask" verdict leaves to the user, and the permit that their approval gives.

use crate::{Host, Origin, Permit, Request};

#[derive(Debug)]
pub enum Question {
    /// No list names the host.
    Unlisted(Asked),
    Rule(Asked),
}

/// Only a decision can make one, so nothing that the policy denies can be approved.
#[derive(Debug)]
pub struct Asked {
    pub(crate) host: Host,
    pub(crate) port: u16,
    pub(crate) rule: Option<Origin>,
}

impl Question {
    /// The rule that asks, or `unlisted` if a layer set it.
    pub fn rule(&self) -> Option<&Origin> {
        let (Self::Unlisted(asked) | Self::Rule(asked)) = self;
        asked.rule.as_ref()
    }

    /// The permit for when the user has said yes. Its rule says that they did.
    pub fn approved(&self) -> Permit {
        let (Self::Unlisted(Asked { host, port, .. }) | Self::Rule(Asked { host, port, .. })) = self;
        let (rule, granted) = match self {
            Self::Rule(Asked { rule: Some(rule), .. }) => (format!("prompt ({rule})"), false),
            _ => ("prompt".into(), true),
        };
        Permit { host: host.clone(), port: *port, rule: Origin::named(&rule), granted, only_reads: false }
    }
}

impl Request<'_> {
    /// Every method that a server might take it for, and its target.
    pub fn describe(&self) -> String {
        let mut text = self.method().to_owned();
        self.overrides().unwrap_or_default().iter().for_each(|method| text += &format!(" or {method}"));
        let mark = if self.query.is_empty() { "" } else { "?" };
        let rerouted = if self.reroutes { " (a header names another path)" } else { "" };
        format!("{text}{rerouted} {}{mark}{}", self.path, self.query)
    }
}
