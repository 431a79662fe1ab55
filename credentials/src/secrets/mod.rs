//! Reads the secrets that the policy binds, finds those that it does not, and takes their values out of whatever
//! enters the jail.

pub mod classify;
mod compose;
pub mod databases;
pub mod dotenv;
pub mod file;
pub mod finder;
pub mod gemini_store;
mod jail_texts;
pub mod key_forms;
pub mod key_helper;
mod keyring;
pub mod mcp_keys;
pub mod names;
mod on_demand;
mod parts;
pub(crate) mod program;
pub(crate) mod renewal;
pub mod settings;
pub(crate) mod shell_assignments;
mod verdicts;
pub mod watched;

use std::env::{self, VarError};
use std::sync::Arc;

use anyhow::{Result, bail};
use policy::{Part, Policy, SecretRule, Source};
use proxy::{Secret, SecretError, Value, Vault};

pub use file::SourceFile;
pub use finder::SecretFinder;
use finder::StandIn;
use host::notices::say;
use host::places::Places;
use host::sensitive;

/// The shape of an on-demand secret's placeholder where the policy gives none.
const GENERIC_SHAPE: &str = "XxXxXxXxXxXxXxXxXxXxXxXxXxXxXxXxXxXxXxXx";

/// A secret that a `[secret]` table of the policy names.
pub struct BoundSecret {
    /// The name of its table, and of the variable that carries the placeholder.
    pub name: String,
    /// What the jail gets in its place.
    pub placeholder: String,
    from: Vec<Source>,
    /// What its sources held at the start. A value that lost to an earlier one is as secret as the winner.
    values: Vec<Arc<Value>>,
}

/// The secrets that the policy binds, as they were when the run began.
#[derive(Default)]
pub struct Secrets(pub Vec<BoundSecret>);

/// Why a source gave no value. The text completes "..., which", and never holds a value.
#[derive(Clone)]
pub enum NoValue {
    /// The next source is tried.
    Unset(String),
    /// It is there and cannot be used. To go on would hide the fault, or send another account's key.
    Broken(String),
}

impl NoValue {
    fn not_utf8() -> Self {
        Self::Broken("is not UTF-8 text".into())
    }
}

type Reading = Result<Arc<Value>, NoValue>;

impl Secrets {
    /// Reads every source but commands and the keyring, which wait for a request. Also returns the proxy's copies,
    /// and the files that the jail must not see as they are.
    pub fn read(
        places: &Arc<Places>,
        policy: &Arc<Policy>,
        vault: &Vault,
    ) -> Result<(Self, Vec<Secret>, Vec<SourceFile>)> {
        let (mut held, mut for_proxy, mut files) = (Vec::new(), Vec::new(), Vec::new());
        for rule in policy.secrets() {
            let read = |source: &Source| {
                let text = match source {
                    Source::Env(name)
                        if env::var(name).is_ok_and(|it| policy.profile().dummy_keys.contains(&it)) =>
                    {
                        Err(NoValue::Unset("is one of `dummy_keys`".into()))
                    }
                    Source::Env(name) => variable(name),
                    Source::File { path, part } => {
                        let (file, text) = SourceFile::read(&rule.name, (path, part), places, policy, &files);
                        let is_slow = file.as_ref().is_some_and(|file| file.is_left_for_later(&text));
                        files.extend(file);
                        match (text, part) {
                            _ if is_slow => return None,
                            // The run goes on, since the agent may have another credential, or not be started at all.
                            (Err(NoValue::Broken(why)), Part::Command(_)) if rule.optional => {
                                say(format_args!("{source} {why}"));
                                files.pop_if(|file| file.secret == rule.name && file.part == *part);
                                Err(NoValue::Unset(why))
                            }
                            (text, _) => text,
                        }
                    }
                    Source::Command(_) | Source::Keyring(_) | Source::Found => return None,
                };
                Some(hold(vault, &rule.name, text))
            };
            let readings: Vec<Option<Reading>> = rule.from.iter().map(read).collect();
            let mut values = Vec::from_iter(readings.iter().flatten().flatten().cloned());
            // dotenv libraries disagree on whether `#` ends a value, so its start may be the key too.
            let starts = values.iter().filter_map(|value| Some(value.expose().split_once('#')?.0));
            let starts = starts.filter(|start| start.len() >= sensitive::SHORTEST_SEARCHED);
            values.extend(Vec::from_iter(starts.filter_map(|start| vault.hold(&rule.name, start).ok())));
            let settled = |reading: &&Option<Reading>| !matches!(reading, Some(Err(NoValue::Unset(_))));
            let secret = match readings.iter().find(settled) {
                None if rule.optional => continue,
                Some(None) => {
                    let shape = rule.like.as_deref().unwrap_or(GENERIC_SHAPE);
                    let supply = on_demand::supply(rule.clone(), readings, places.clone(), policy.clone());
                    Secret::supplied(rule.clone(), vault.placeholder(&rule.name, shape), supply)
                }
                found => match first_set(rule, readings.iter().flatten().cloned()) {
                    Ok(value) => Secret::new(rule.clone(), value),
                    Err(error) if found.is_some() => bail!("{}: {error}", rule.origin),
                    Err(error) => bail!("{}: {error}. Set it, or add `optional = true`", rule.origin),
                },
            };
            let value = values.iter().find(|value| value.shown() == secret.placeholder());
            let url = databases::offer_declared(
                (places, vault),
                rule,
                secret.placeholder(),
                value.map(|it| it.expose()),
            );
            let placeholder = url.unwrap_or_else(|| secret.placeholder().to_owned());
            held.push(BoundSecret { name: rule.name.clone(), placeholder, from: rule.from.clone(), values });
            for_proxy.push(secret);
        }
        Ok((Self(held), for_proxy, files))
    }

    /// The secret that a variable of this name carries, in the jail or outside it.
    pub fn in_variable(&self, name: &str) -> Option<&BoundSecret> {
        let read_from = |held: &&BoundSecret| held.from.iter().any(|source| source.variable() == Some(name));
        self.0.iter().find(|held| held.name == name).or_else(|| self.0.iter().find(read_from))
    }

    /// Each real value, with its placeholder.
    fn stand_ins(&self) -> impl Iterator<Item = StandIn> {
        self.0.iter().flat_map(|held| {
            held.values
                .iter()
                .map(|value| StandIn { real: value.expose().into(), shown: held.placeholder.clone() })
        })
    }

    fn placeholder_of(&self, real: &str) -> Option<&str> {
        let held = self.0.iter().find(|held| held.values.iter().any(|value| value.expose() == real))?;
        Some(&held.placeholder)
    }

    /// `text` with a placeholder for each real value.
    pub fn conceal(&self, mut text: Vec<u8>) -> Vec<u8> {
        for BoundSecret { values, placeholder, .. } in &self.0 {
            for value in values {
                text = sensitive::replace(text, value.expose().as_bytes(), placeholder.as_bytes());
            }
        }
        text
    }
}

fn text(bytes: &[u8]) -> Result<String, NoValue> {
    String::from_utf8(bytes.into()).map_err(|_| NoValue::not_utf8())
}

fn variable(name: &str) -> Result<String, NoValue> {
    match env::var(name) {
        Ok(value) if !value.trim().is_empty() => Ok(value),
        Err(VarError::NotUnicode(_)) => Err(NoValue::Broken("is not text".into())),
        _ => Err(NoValue::Unset("is unset or empty".into())),
    }
}

fn hold(vault: &Vault, name: &str, text: Result<String, NoValue>) -> Reading {
    match text? {
        text if text.trim().is_empty() => Err(NoValue::Unset("is empty".into())),
        text => vault.hold(name, &text).map_err(|error| NoValue::Broken(error.problem().into())),
    }
}

/// `readings` are those of `rule.from`, in order. None is taken after the one that decides.
fn first_set(rule: &SecretRule, readings: impl Iterator<Item = Reading>) -> Result<Arc<Value>, SecretError> {
    let mut tried = Vec::new();
    for (source, reading) in rule.from.iter().zip(readings) {
        match reading {
            Ok(value) => return Ok(value),
            Err(NoValue::Unset(why)) => tried.push(format!("{source}, which {why}")),
            Err(NoValue::Broken(why)) => {
                tried = vec![format!("{source}, which {why}")];
                break;
            }
        }
    }
    Err(SecretError::new(&rule.name, format!("comes from {}", tried.join(", or from "))))
}
