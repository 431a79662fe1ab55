//! Finds the settings that may hold a credential in the files of package managers, agents and their MCP servers.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;
use serde_json::Value;

use super::finder::{Place, SecretFinder, Setting, StandIn};
use super::key_forms::{further_keys, keys_by_form};
use super::{dotenv, names};
use config::mcp::split_references;
use host::sensitive;
use host::sensitive::SHORTEST_SEARCHED;
use host::xml;

/// In JSON, only what lies in a member of such a name counts. The rest of an agent's file is its own state.
const JSON_PLACES: [&str; 8] =
    ["env", "environment", "headers", "httpHeaders", "args", "url", "options", "containerEnv"];

/// The settings in `text`. The name of `path` tells whether it is an env file.
pub fn read(path: &Path, text: &[u8]) -> Vec<Setting> {
    if path.file_name().is_some_and(names::is_env) {
        return dotenv::settings(text);
    }
    if is_read_by_form(path) {
        return keys_by_form(text);
    }
    let mut found = Vec::new();
    match host::text::decode(text).exact().and_then(|text| host::json::parse_json(text.as_bytes())) {
        Some(json @ Value::Object(_)) => in_json("", &json, false, &mut found),
        _ => {
            // The comments of Maven's settings are full of sample passwords.
            let text = if xml::is_xml(text) { &xml::without_comments(text) } else { text };
            for line in String::from_utf8_lossy(text).lines() {
                in_line(line.trim(), &mut found);
            }
        }
    }
    found.extend(further_keys(text, found.iter()));
    found.retain(|setting| !only_names_a_variable(&setting.value));
    found
}

/// Whether only the keys of a known form count in this file. Any other secret there may be for a signature or a new
/// account, where a placeholder would do harm.
pub fn is_read_by_form(path: &Path) -> bool {
    !names::may_hold_secrets(path) && path.file_name().is_some_and(names::is_local_settings)
}

/// As in `Bearer ${TOKEN}`, or a bare `TOKEN` where an agent takes the name of a variable.
fn only_names_a_variable(value: &str) -> bool {
    let reference = value.strip_prefix("Bearer ").unwrap_or(value);
    let is_alone =
        matches!(&split_references(reference)[..], [("", Some(it)), ("", None)] if it.default.is_none());
    is_alone || !value.is_empty() && names::is_variable(value) && std::env::var_os(value).is_some()
}

fn in_json(name: &str, json: &Value, counts: bool, found: &mut Vec<Setting>) {
    match json {
        Value::String(text) if counts => found.push(Setting::new(name, text)),
        Value::Object(members) => {
            for (name, member) in members {
                in_json(name, member, counts || JSON_PLACES.contains(&&**name), found);
            }
        }
        Value::Array(items) => {
            // In a command's arguments, an option names the item that follows it.
            let mut option = "";
            for item in items {
                let text = item.as_str().unwrap_or_default();
                match text.split_once('=').filter(|(name, _)| counts && !name.contains([' ', '/'])) {
                    Some((name, value)) => found.push(Setting::new(name, value)),
                    None => in_json(option, item, counts, found),
                }
                option = if text.starts_with('-') && !text.contains('=') { text } else { "" };
            }
        }
        _ => {}
    }
}

/// For INI, TOML, YAML, properties and XML with an element on each line.
fn in_line(line: &str, found: &mut Vec<Setting>) {
    let unquote = |text: &str| text.trim().trim_matches(['"', '\'', ',', '}', ' ']).to_owned();
    if let Some((name, rest)) = line.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
        // Maven encrypts a password in braces under a key that the jail lacks.
        let value =
            rest.split_once("</").filter(|(value, _)| !value.starts_with('{') && !value.contains(['<', '&']));
        return found.extend(value.map(|(value, _)| Setting::new(name, value)));
    }
    if line.starts_with('[') {
        return found.push(Setting::new("url", line));
    }
    let is_table = line.split_once('=').is_some_and(|(_, value)| value.trim_start().starts_with('{'));
    for setting in line.split(|c| is_table && "{,".contains(c)).filter(|_| !line.starts_with(['#', ';'])) {
        let Some((name, value)) = setting.split_once('=').or_else(|| setting.split_once(": ")) else {
            found.extend(setting.contains("://").then(|| Setting::new("url", setting)));
            continue;
        };
        // npm puts a registry's address before the name, and decodes `_password` before it sends it.
        let name = unquote(name);
        let host = name.strip_prefix("//").and_then(|rest| rest.split(['/', ':']).next());
        let is_encoded = name.ends_with("_password") && name.contains(':') || name == "_password";
        let decoded = || String::from_utf8(STANDARD.decode(unquote(value)).ok()?).ok();
        let value = if is_encoded { decoded() } else { Some(unquote(value)) };
        if let Some(value) = value.filter(|_| !super::classify::is_harmless_setting(&name)) {
            found.push(Setting { host: host.map(Into::into), value, name: name.clone() });
        }
    }
}

impl SecretFinder {
    /// What must be replaced in the text of a settings file. Each secret is there as the file spells it.
    pub fn stand_ins_in(&self, path: &Path, text: &[u8]) -> Vec<StandIn> {
        let found = self.stand_ins(Place::File(path), &read(path, text)).concat();
        let escaped = found.iter().filter_map(|StandIn { real, shown }| {
            let quoted = Value::from(&**real).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            (escaped != real).then(|| StandIn { real: escaped.into(), shown: shown.clone() })
        });
        let encoded = found
            .iter()
            .map(|it| StandIn { real: STANDARD.encode(&it.real), shown: STANDARD.encode(&it.shown) });
        let mut all = self.known_in(text);
        all.extend(encoded.filter(|it| {
            it.real.len() >= SHORTEST_SEARCHED && memmem::find(text, it.real.as_bytes()).is_some()
        }));
        all.extend(escaped.filter(|it| it.real.len() >= SHORTEST_SEARCHED));
        all
    }
}

/// `text` with each of `stand_ins`.
pub fn conceal(stand_ins: &[StandIn], text: &[u8]) -> Vec<u8> {
    stand_ins
        .iter()
        .fold(text.to_vec(), |text, it| sensitive::replace(text, it.real.as_bytes(), it.shown.as_bytes()))
}
