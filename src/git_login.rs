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
/// The kernel starts no program with a variable of over 128 KiB, which some 600 bound hosts would make.
const MAX_HOSTS_IN_VARIABLE: usize = 64;
/// Where the jail has the settings if there are more.
pub const FILE: &str = "/run/egressjail/git-logins";

pub fn provide(policy: &Policy, secrets: &Secrets, variables: &mut BTreeMap<OsString, OsString>) {
    add_helpers(variables, &helpers(policy, secrets));
}

/// As [`provide`], or else returns the text that the jail must have at [`FILE`].
pub fn provide_in_jail(
    policy: &Policy,
    secrets: &Secrets,
    variables: &mut BTreeMap<OsString, OsString>,
) -> Option<String> {
    let helpers = helpers(policy, secrets);
    if helpers.len() <= MAX_HOSTS_IN_VARIABLE {
        add_helpers(variables, &helpers);
        return None;
    }
    add_setting(variables, &format!("'include.path={FILE}'"));
    let section = |(host, helper): &(String, String)| {
        let helper = helper.replace('\\', r"\\").replace('"', r#"\""#);
        format!("[credential \"https://{host}\"]\nhelper =\nhelper = \"{helper}\"\n")
    };
    Some(helpers.iter().map(section).collect())
}

fn add_helpers(variables: &mut BTreeMap<OsString, OsString>, helpers: &[(String, String)]) {
    for (host, helper) in helpers {
        // The empty value drops the user's own helpers, which would wait for a keyring or a browser.
        for value in ["", helper] {
            add_setting(variables, &format!("'credential.https://{host}.helper={value}'"));
        }
    }
}

/// Each host's pattern, and its credential helper.
fn helpers(policy: &Policy, secrets: &Secrets) -> Vec<(String, String)> {
    let mut rules =
        Vec::from_iter(policy.secrets().iter().filter(|rule| rule.places.has_header("authorization")));
    // On a host with several secrets the last one wins, and a `user` shows which is meant for git.
    rules.sort_by_key(|rule| (rule.places.user.is_some(), !rule.has_paths()));
    let held = rules
        .into_iter()
        .filter_map(|rule| Some((rule, secrets.0.iter().find(|held| held.name == rule.name)?)));
    held.flat_map(|(rule, held)| helpers_of(rule, &held.placeholder)).collect()
}

/// `setting` is `'key=value'`, with those quotes.
pub fn add_setting(variables: &mut BTreeMap<OsString, OsString>, setting: &str) {
    let all = variables.entry(VARIABLE.into()).or_default();
    all.push(if all.is_empty() { "" } else { " " });
    all.push(setting);
}

/// Neither a user name nor a placeholder can hold a quote.
fn helpers_of(rule: &SecretRule, placeholder: &str) -> Vec<(String, String)> {
    let user = rule.places.user.as_deref().unwrap_or(DEFAULT_USER).replace('$', r"\$");
    // A user name in the URL stands. git appends the operation, which the comment sign drops.
    let helper = format!(r#"!grep -q ^username= || echo "username={user}"; echo "password={placeholder}" #"#);
    let hosts = rule.hosts().iter().map(ToString::to_string).flat_map(|host| {
        let depth = if host.starts_with("*.") { WILDCARD_DEPTH } else { 1 };
        (0..depth).map(move |more| format!("{}{host}", "*.".repeat(more)))
    });
    hosts.map(|host| (host, helper.clone())).collect()
}
