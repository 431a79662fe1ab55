//! A credential that the supervisor found in a file or a variable, and that no policy binds.

use std::sync::Arc;

use policy::Host;

use super::vault::Value;

/// A credential that the supervisor came upon, and keeps from the jail.
#[derive(Clone)]
pub struct Found {
    /// Its real value and its placeholder.
    pub value: Arc<Value>,
    /// For the user, such as `API_KEY in .env`.
    pub label: String,
    /// What `env.pass` must name to give the jail the real value.
    pub variable: Option<String>,
    /// It is offered for these and the names below them. Empty: for any host.
    pub domains: Vec<String>,
    /// It is the password in the address of a server that does not speak HTTP.
    pub is_for_tcp: bool,
}

impl Found {
    pub(crate) fn suits(&self, host: &Host) -> bool {
        let host = host.to_string();
        let is_within =
            |domain: &String| host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'));
        self.domains.is_empty() || self.domains.iter().any(is_within)
    }

    /// Completes "The user can ...".
    pub(crate) fn how_to_pass(&self) -> Option<String> {
        Some(format!(
            "give the jail the real value, with `pass = [\"{}\"]` under [env]",
            self.variable.as_ref()?
        ))
    }
}
