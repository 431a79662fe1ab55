//! Offers the proxy a login for each database URL whose password the finder hides.

use std::collections::BTreeMap;
use std::ffi::OsString;

use proxy::DatabasePassword;

use super::{Findings, Place, SecretFinder, Setting, StandIn};
use crate::secrets::classify::{Class, Secret};
use crate::secrets::compose;
use crate::secrets::databases::{self, Holder, UrlWithPassword};
use crate::secrets::verdicts::Verdict;

impl SecretFinder {
    /// [`Setting::secrets`], but that a password for loopback is hidden if its server is the host's, and one for a
    /// Compose service is not.
    pub(super) fn secrets_of(&self, setting: &Setting) -> Vec<Secret> {
        let mut secrets = setting.secrets();
        let is_service =
            |host: &String| self.services.get_or_init(|| compose::services(&self.places)).contains(host);
        let is_composed = |secret: &Secret| match &secret.class {
            Class::Service { domains, is_for_tcp: true } => {
                !domains.is_empty() && domains.iter().all(is_service)
            }
            _ => false,
        };
        if secrets.iter().any(is_composed) {
            for secret in secrets.iter_mut().filter(|it| is_composed(it)) {
                secret.class = Class::Local;
            }
            return secrets;
        }
        let Some(url) = UrlWithPassword::read(&setting.value).filter(|url| !url.repeats_password()) else {
            return secrets;
        };
        for secret in secrets.iter_mut().filter(|it| it.class == Class::Local && it.text == url.password) {
            if url.servers.iter().any(|server| self.is_host_port(server.port)) {
                let domains = url.servers.iter().map(|server| server.host.to_string()).collect();
                secret.class = Class::Service { domains, is_for_tcp: true };
            }
        }
        secrets
    }

    /// The first answer stands for the run, so that a password is not real in one file and a placeholder in the next.
    fn is_host_port(&self, port: u16) -> bool {
        *self.host_ports.lock().entry(port).or_insert_with(|| databases::is_host_port(&self.policy, port))
    }

    /// Returns a stand-in for the whole URL, if the jail needs other options in it.
    pub(super) fn offer_url(&self, state: &mut Findings, place: Place, setting: &Setting) -> Option<StandIn> {
        let url = UrlWithPassword::read(&setting.value)?;
        if self.passed.contains(&setting.name) {
            databases::leave_to_client(&self.vault, &setting.value);
            return None;
        }
        let placeholder = match self.bound.placeholder_of(url.password) {
            Some(declared) if url.servers.iter().any(|it| self.vault.databases.covers(it)) => {
                declared.to_owned()
            }
            Some(_) => return None,
            None => {
                let placeholder = state.hidden.iter().find(|it| it.real == url.password)?.shown.clone();
                // The password must stay hidden in a later run too, when the host's server may be down.
                if state.verdicts.get(url.password).is_none() {
                    state.verdicts.set(url.password, Verdict::Hidden);
                }
                let file = if let Place::File(path) = place { Some(path) } else { None };
                let name = host::found_name::found_name(&setting.name, file, &self.places);
                let label = self.label(place, &setting.name);
                let holder = Holder { name: &name, label: &label, placeholder: &placeholder, file };
                let password = || DatabasePassword::Found(url.decoded_password().into());
                databases::offer((&self.places, &self.vault), &url.servers, &holder, password);
                placeholder
            }
        };
        url.checks_server().then(|| StandIn { real: setting.value.clone(), shown: url.shown(&placeholder) })
    }

    /// Fits the jail's variables to the logins that the proxy makes.
    pub(crate) fn adjust_for_databases(
        &self,
        variables: &mut BTreeMap<OsString, OsString>,
        is_passed: impl Fn(&OsString) -> bool,
    ) {
        databases::adjust_variables(&self.vault, variables, is_passed);
    }

    /// Offers the logins that tables with `from = "found"` name for a password that stands alone.
    pub(super) fn offer_password(&self, holder: &Holder, password: &str) {
        for rule in self.policy.found_bindings().iter().filter(|rule| rule.name == holder.name) {
            let password = || DatabasePassword::Found(password.into());
            databases::offer((&self.places, &self.vault), &rule.databases, holder, password);
        }
    }
}
