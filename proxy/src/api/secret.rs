//! How the caller hands over a secret: as a value, or as a source to ask at each use.

use std::sync::{Arc, Weak};

use policy::SecretRule;

use super::Proxy;
use crate::secrets::bound::{BoundSecret, Supplying};
use crate::secrets::cloud::{CloudLogin, HeldLogin};
use crate::secrets::forge::{ForgeLogin, HeldForgeLogin};
use crate::secrets::vault::{SecretError, Value};

/// The source of a value that is slow to read, or that changes.
pub trait Supply: Send + Sync {
    /// Called on the proxy's thread for each request that carries the placeholder, so it must cache, and must
    /// do anything slow elsewhere. The value comes from [`Proxy::vault`].
    fn value<'a>(&'a self, proxy: &'a Arc<Proxy>) -> Supplying<'a>;
}

/// A credential that the jail knows only by its placeholder, and the rule that says where it may go.
pub struct Secret {
    rule: SecretRule,
    placeholder: String,
    source: Source,
}

enum Source {
    Fixed(Arc<Value>),
    Supplied(Arc<dyn Supply>),
}

impl Secret {
    /// A secret whose value is known and does not change.
    pub fn new(rule: SecretRule, value: Arc<Value>) -> Self {
        Self { rule, placeholder: value.shown().into(), source: Source::Fixed(value) }
    }

    /// A secret whose value `supply` gives for each request that may carry it.
    pub fn supplied(rule: SecretRule, placeholder: String, supply: Arc<dyn Supply>) -> Self {
        Self { rule, placeholder, source: Source::Supplied(supply) }
    }

    /// Its name in the policy.
    pub fn name(&self) -> &str {
        &self.rule.name
    }

    /// What the jail holds in its place.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    /// The hosts, paths and places that it is bound to.
    pub fn rule(&self) -> &SecretRule {
        &self.rule
    }

    /// Ties a supply to its proxy here, so that the steps which use the secret need not know of either.
    pub(super) fn bind(self, proxy: Weak<Proxy>) -> BoundSecret {
        let supply = match self.source {
            Source::Fixed(value) => return BoundSecret::new(self.rule, value),
            Source::Supplied(supply) => supply,
        };
        let supply = tied(&self.rule.name, supply, proxy);
        BoundSecret::supplied(self.rule, self.placeholder, supply)
    }
}

impl Proxy {
    /// Lets a request's first use of one of these logins ask the user for it. Call it before serving.
    pub fn offer_cloud_logins(self: &Arc<Self>, logins: Vec<(CloudLogin, Arc<dyn Supply>)>) {
        let hold = |(login, supply): (CloudLogin, _)| {
            Arc::new(HeldLogin { supply: Box::new(tied(&login.name, supply, Arc::downgrade(self))), login })
        };
        self.vault().offer_cloud_logins(logins.into_iter().map(hold).collect());
    }

    /// The same for the user's logins to GitHub and GitLab.
    pub fn offer_forge_logins(self: &Arc<Self>, logins: Vec<(ForgeLogin, Arc<dyn Supply>)>) {
        let hold = |(login, supply): (ForgeLogin, _)| {
            Arc::new(HeldForgeLogin {
                supply: Box::new(tied(&login.name, supply, Arc::downgrade(self))),
                login,
            })
        };
        self.vault().offer_forge_logins(logins.into_iter().map(hold).collect());
    }
}

pub(super) fn tied(
    name: &str,
    supply: Arc<dyn Supply>,
    proxy: Weak<Proxy>,
) -> impl Fn() -> Supplying<'static> + Send + Sync + use<> {
    let ended = SecretError::new(name, "has no value, since the run is ending");
    move || {
        let (supply, proxy) = (supply.clone(), proxy.upgrade().ok_or_else(|| ended.clone()));
        Box::pin(async move { supply.value(&proxy?).await })
    }
}
