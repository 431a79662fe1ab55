//! Edits the variables that a shell's start-up file sets, and leaves its syntax whole.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::environment::Environment;
use crate::secrets::finder::Place;
use crate::secrets::key_forms::keys_by_form;
use crate::secrets::shell_assignments::{Assignment, assignments};
use crate::secrets::{SecretFinder, classify, settings};
use host::sensitive;
use host::sensitive::replace;

/// Gives held secrets their placeholders, however they were set, and does to any other that is written out what was
/// done to the environment.
pub fn redact(script: &[u8], finder: &SecretFinder, environment: &Environment) -> Vec<u8> {
    let edited = edit_values(script, |name, value, quote| new_value(name, value, quote, finder, environment));
    let tokens = environment.stripped_tokens.iter();
    let edited = without_keys(&finder.conceal(edited), finder);
    tokens.fold(edited, |text, token| replace(text, token.as_bytes(), b""))
}

/// Gives a placeholder to each key of a known form, wherever it stands in a text of any syntax.
pub fn without_keys(text: &[u8], finder: &SecretFinder) -> Vec<u8> {
    let keys = Vec::from_iter(keys_by_form(text).into_iter().filter(|key| !finder.admits(&key.value)));
    settings::conceal(&finder.stand_ins(Place::Environment, &keys).concat(), text)
}

/// `new_value` gets each variable's name, its value as written, and whether the file knows quotes.
fn edit_values(script: &[u8], new_value: impl Fn(&str, &[u8], bool) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut edited = Vec::with_capacity(script.len());
    let mut done = 0;
    for Assignment { name, value, may_quote } in assignments(script) {
        if let Some(new) = new_value(&name, &script[value.clone()], may_quote) {
            edited.extend([&script[done..value.start], &new].concat());
            done = value.end;
        }
    }
    edited.extend(&script[done..]);
    edited
}

/// `None` leaves the value as it is.
fn new_value(
    name: &str,
    value: &[u8],
    quote: bool,
    finder: &SecretFinder,
    environment: &Environment,
) -> Option<Vec<u8>> {
    let word = |text: &str| {
        Some(if quote { format!("'{}'", text.replace('\'', r"'\''")) } else { text.into() }.into_bytes())
    };
    let text = String::from_utf8_lossy(value);
    let bare = text.trim_matches(['"', '\'']);
    let written_out = !bare.starts_with(['~', '/']) && (text.starts_with('\'') || !bare.contains(['$', '`']));
    // A company's bundle, named again by the shell, would not hold the run's certificate authority.
    let jails_own = environment.variables.get(OsStr::new(name)).and_then(|value| value.to_str());
    match (finder.bound.in_variable(name), jails_own) {
        (Some(held), _) => word(&held.placeholder),
        // The command that fetches a secret would fail in the jail, and empty the variable.
        (_, Some(own)) if quote && !written_out && is_fetched(bare) && sensitive::is_secret(name, own) => {
            Some(format!("\"${name}\"").into_bytes())
        }
        _ if environment.is_passed(name) => None,
        _ if crate::ssh::git_ssh::VARIABLES.contains(&name) => word("ssh"),
        (_, Some(path)) if path.starts_with("/run/egressjail/") && !path.contains(':') => word(path),
        _ if written_out => match environment.shown(name, bare, finder) {
            Some(shown) if shown == bare => None,
            shown => word(&shown.unwrap_or_default()),
        },
        // In a value that the shell computes, only a URL's password and a default can be told.
        _ => {
            let name = if classify::default_in(bare).is_some() { name } else { "" };
            let shown = finder.variable(name, bare).filter(|shown| shown != bare)?;
            Some(text.replacen(bare, &shown, 1).into_bytes())
        }
    }
}

fn is_fetched(value: &str) -> bool {
    value.starts_with("$(") || value.starts_with(['`', '('])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_replaced_and_the_script_stays_whole() {
        let emptied =
            |name: &str, _: &[u8], _| (name.contains('_') && name != "KEPT_TOKEN").then(|| b"''".to_vec());
        for (real, shown) in [
            ("export A=1 GH_TOKEN=\"a b\" B=2 # note\n", "export A=1 GH_TOKEN='' B=2 # note\n"),
            ("if x; then DB_PASSWORD='a$b'; fi", "if x; then DB_PASSWORD=''; fi"),
            ("a=b; https_proxy=u:p@h", "a=b; https_proxy=''"),
            ("set -gx GH_TOKEN abc\n", "set -gx GH_TOKEN ''\n"),
            ("KEPT_TOKEN=abc a_key=abc A_KEY=$(pass \"a b\") x", "KEPT_TOKEN=abc a_key=abc A_KEY='' x"),
        ] {
            assert_eq!(String::from_utf8_lossy(&edit_values(real.as_bytes(), emptied)), shown);
        }
    }
}
