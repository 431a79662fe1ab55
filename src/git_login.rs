//! Gives the jail's git the placeholder when a bound host asks it to log in.

use std::collections::BTreeMap;
use std::ffi::OsString;

use policy::{Policy, SecretRule};

use crate::secrets::Secrets;

/// Where `git -c` keeps its settings. They outrank every file, and unlike `GIT_CONFIG_KEY_n` the name survives
/// agents that drop each variable with KEY in it.
const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
/// GitHub wants this name for an app's token. For a person's token, most forges take any.
const DEFAULT_USER: &str = "x-access-token";
/// In git's patterns a `*` is one label, so each depth below a wildcard needs its own.
const WILDCARD_DEPTH: usize = 3;

pub fn provide(policy: &Policy, secrets: &Secrets, variables: &mut BTreeMap<OsString, OsString>) {
    let mut rules =
        Vec::from_iter(policy.secrets().iter().filter(|rule| rule.places.has_header("authorization")));
    // On a host with several secrets the last one wins, and a `user` shows which is meant for git.
    rules.sort_by_key(|rule| (rule.places.user.is_some(), !rule.has_paths()));
    let held = rules
        .into_iter()
        .filter_map(|rule| Some((rule, secrets.0.iter().find(|held| held.name == rule.name)?)));
    let settings = Vec::from_iter(held.flat_map(|(rule, held)| settings(rule, &held.placeholder)));
    settings.iter().for_each(|setting| add_setting(variables, setting));
}

/// `setting` is `'key=value'`, with those quotes.
pub fn add_setting(variables: &mut BTreeMap<OsString, OsString>, setting: &str) {
    let all = variables.entry(VARIABLE.into()).or_default();
    all.push(if all.is_empty() { "" } else { " " });
    all.push(setting);
}

/// Neither a user name nor a placeholder can hold a quote.
fn settings(rule: &SecretRule, placeholder: &str) -> Vec<String> {
    let user = rule.places.user.as_deref().unwrap_or(DEFAULT_USER).replace('$', r"\$");
    // A user name in the URL stands. git appends the operation, which the comment sign drops.
    let helper = format!(r#"!grep -q ^username= || echo "username={user}"; echo "password={placeholder}" #"#);
    let hosts = rule.hosts().iter().map(ToString::to_string).flat_map(|host| {
        let depth = if host.starts_with("*.") { WILDCARD_DEPTH } else { 1 };
        (0..depth).map(move |more| format!("{}{host}", "*.".repeat(more)))
    });
    // The empty value drops the user's own helpers, which would wait for a keyring or a browser.
    hosts
        .flat_map(|host| ["", &helper].map(|value| format!("'credential.https://{host}.helper={value}'")))
        .collect()
}
