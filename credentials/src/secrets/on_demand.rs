//! Reads a secret from a command or the keyring when a request needs it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use policy::{Part, Policy, SecretRule, Source};
use proxy::Supply;

use super::renewal::{Lease, Renewed, SOURCE_WAIT};
use super::{NoValue, Reading, first_set, gemini_store, hold, key_helper, keyring, program};
use crate::logins::tokens::claims;
use host::places::Places;

/// `readings` has one for each source: what it gave at the start, or `None` for a command or the keyring.
pub(super) fn supply(
    rule: SecretRule,
    readings: Vec<Option<Reading>>,
    places: Arc<Places>,
    policy: Arc<Policy>,
) -> Arc<dyn Supply> {
    Renewed::supply(rule.name.clone(), move |proxy| {
        let read = |(source, early): (&Source, &Option<Reading>)| {
            let text = match (source, early) {
                (_, Some(early)) => return early.clone(),
                (Source::Command(argv), _) => program::read(argv, &places, &policy, SOURCE_WAIT),
                (Source::Keyring(attributes), _) => keyring::read(attributes, SOURCE_WAIT),
                (Source::File { path, part: part @ Part::Command(_) }, _) => {
                    key_helper::read((path, part), &places, &policy, SOURCE_WAIT)
                }
                (Source::File { part: Part::GeminiKey, .. }, _) => gemini_store::read_keyring(SOURCE_WAIT),
                (Source::Env(_) | Source::File { .. } | Source::Found, None) => {
                    Err(NoValue::Broken("was not read".into()))
                }
            };
            hold(proxy.vault(), &rule.name, text)
        };
        let value = first_set(&rule, rule.from.iter().zip(&readings).map(read))?;
        let declared = rule.lifetime.map(|lifetime| SystemTime::now() + lifetime);
        Ok(Lease { ends: declared.into_iter().chain(jwt_expiry(value.expose())).min(), value })
    })
}

fn jwt_expiry(token: &str) -> Option<SystemTime> {
    let seconds = claims(token)?["exp"].as_f64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}
