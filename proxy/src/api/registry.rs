//! How the caller hands over the user's logins to image registries.

use std::sync::Arc;

use policy::Host;

use super::Proxy;
use super::secret::{Supply, tied};
use crate::registry::login::{HeldRegistryLogin, RegistryLogin};

/// Knows which logins to image registries the user has.
pub trait RegistryLogins: Send + Sync {
    /// The login for a repository, or any of the registry's if `repository` is empty. It is called on the proxy's
    /// thread for each request to a registry, so it must cache, and must run no program.
    fn find(&self, host: &Host, port: u16, repository: &str) -> Option<(RegistryLogin, Arc<dyn Supply>)>;
}

impl Proxy {
    /// Lets the first request to a registry ask the user for their login there. Call it before serving.
    pub fn offer_registry_logins(self: &Arc<Self>, logins: impl RegistryLogins + 'static) {
        let proxy = Arc::downgrade(self);
        self.registries.offer_logins(Box::new(move |host, port, repository| {
            let (login, supply) = logins.find(host, port, repository)?;
            let supply = tied(&login.name, supply, proxy.clone());
            HeldRegistryLogin::new(login, (host, port), supply)
        }));
    }
}
