//! Reads the secrets that the policy binds, and takes their values out of whatever enters the jail.

use std::env::{self, VarError};

use anyhow::{Context, Result, bail};
use policy::{Policy, Source};
use proxy::{Secret, Value, Vault};

use crate::sensitive;

pub struct Held {
    pub name: String,
    /// The variable that it was read from.
    pub source: String,
    pub placeholder: String,
    value: std::sync::Arc<Value>,
}

#[derive(Default)]
pub struct Secrets(pub Vec<Held>);

impl Secrets {
    /// Also returns the proxy's copies.
    pub fn read(policy: &Policy, vault: &Vault) -> Result<(Self, Vec<Secret>)> {
        let (mut held, mut for_proxy) = (Vec::new(), Vec::new());
        for rule in policy.secrets() {
            let (Source::Env(source), name, origin) = (&rule.from, &rule.name, &rule.origin);
            let value = match env::var(source) {
                Ok(value) if !value.trim().is_empty() => {
                    vault.hold(name, &value).with_context(|| origin.to_string())?
                }
                Err(VarError::NotUnicode(_)) => bail!("{origin}: the secret {name} in ${source} is not text"),
                _ if rule.optional => continue,
                _ => bail!(
                    "{origin}: the secret {name} comes from ${source}, which is unset or empty. \
                     Set it, or add `optional = true`"
                ),
            };
            let secret = Secret::new(rule.clone(), value.clone());
            let placeholder = secret.placeholder().to_owned();
            held.push(Held { name: name.clone(), source: source.clone(), placeholder, value });
            for_proxy.push(secret);
        }
        Ok((Self(held), for_proxy))
    }

    /// The secret that a variable of this name carries, in the jail or outside it.
    pub fn in_variable(&self, name: &str) -> Option<&Held> {
        self.0
            .iter()
            .find(|held| held.name == name)
            .or_else(|| self.0.iter().find(|held| held.source == name))
    }

    /// `text` with a placeholder for each real value.
    pub fn conceal(&self, mut text: Vec<u8>) -> Vec<u8> {
        for Held { value, placeholder, .. } in &self.0 {
            text = sensitive::replace(text, value.expose().as_bytes(), placeholder.as_bytes());
        }
        text
    }
}
