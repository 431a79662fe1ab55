//! Takes the credentials out of a configuration file and leaves the rest working.

use serde_json::Value;

use crate::sensitive::{is_secret, without_url_passwords};

/// Keys that look secret and are not, or that only name where a secret is.
const HARMLESS: [&str; 9] = [
    "signingkey",
    "sshkey",
    "auth-type",
    "credential-provider",
    "global-credential-providers",
    "apiKeyHelper",
    "env_key",
    "preferred_auth_method",
    "credential.helper",
];
/// JSON members that hold credentials under any name, or name a store that the jail cannot reach.
const SECRET_MEMBERS: [&str; 3] = ["auths", "credsStore", "credHelpers"];
const SECRET_ELEMENTS: [&str; 3] = ["password", "passphrase", "value"];

pub fn config(real: &[u8]) -> Vec<u8> {
    let text = without_url_passwords(real);
    if let Ok(mut json @ Value::Object(_)) =
        serde_json::from_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text))
    {
        return if prune(&mut json) { format!("{json:#}\n").into() } else { text };
    }
    let xml = text.trim_ascii_start().starts_with(b"<");
    let text =
        if xml { SECRET_ELEMENTS.iter().fold(text, |text, name| empty_elements(&text, name)) } else { text };
    let mut in_secret = None;
    let harmless = |line: &&[u8]| {
        // An indented line continues the value above it.
        let indent = line.len() - line.trim_ascii_start().len();
        if in_secret.is_none_or(|outer| indent <= outer) {
            in_secret = holds_secret(&String::from_utf8_lossy(line), xml).then_some(indent);
        }
        in_secret.is_none()
    };
    text.split_inclusive(|byte| *byte == b'\n').filter(harmless).collect::<Vec<_>>().concat()
}

/// Returns whether anything was removed.
fn prune(json: &mut Value) -> bool {
    match json {
        Value::Array(items) => items.iter_mut().fold(false, |any, item| prune(item) | any),
        Value::Object(members) => {
            let before = members.len();
            members.retain(|name, value| match value {
                _ if SECRET_MEMBERS.contains(&&**name) => false,
                Value::String(text) => !secret_setting(name, text),
                _ => true,
            });
            let removed = members.len() < before;
            members.values_mut().fold(removed, |any, member| prune(member) | any)
        }
        _ => false,
    }
}

fn secret_setting(name: &str, value: &str) -> bool {
    !HARMLESS.iter().any(|harmless| name.eq_ignore_ascii_case(harmless)) && is_secret(name, value)
}

/// For lines of INI, TOML, YAML and properties files, commented out or not, and NuGet's `<add key= value=>`.
fn holds_secret(line: &str, xml: bool) -> bool {
    let line = line.trim();
    if xml {
        let key = line.split_once("key=\"").and_then(|(_, rest)| rest.split('"').next());
        return key.is_some_and(|key| is_secret(key, "-")) || line.contains("Password\"");
    }
    if line.starts_with('[') {
        return false;
    }
    let unquote = |text: &'_ str| text.trim().trim_matches(['"', '\'', ',']).to_owned();
    let secret = |setting: &str| {
        let split =
            setting.split_once('=').or_else(|| setting.split_once(": ")).or_else(|| setting.split_once(' '));
        split.is_some_and(|(name, value)| {
            let (name, value) = (unquote(name), unquote(value));
            // npm puts a registry's address before the setting's name.
            let name = name.rsplit_once("/:").map_or(&*name, |(_, name)| name);
            // curl and Bundler write `user:password` under names that say nothing.
            let pair = (["user", "-u", "--user"].contains(&name) || name.starts_with("BUNDLE_"))
                && value.contains(':')
                && !value.contains('/');
            pair || !matches!(&*value, "{" | "[") && secret_setting(name, &value)
        })
    };
    // An inline table holds several settings.
    secret(line) || line.split(['{', ',']).skip(1).any(|setting| setting.contains('=') && secret(setting))
}

fn empty_elements(mut text: &[u8], name: &str) -> Vec<u8> {
    let (open, close, mut kept) = (format!("<{name}>"), format!("</{name}>"), Vec::new());
    while let Some(start) = memchr::memmem::find(text, open.as_bytes()) {
        let (before, inside) = text.split_at(start + open.len());
        kept.extend(before);
        text = &inside[memchr::memmem::find(inside, close.as_bytes()).unwrap_or(inside.len())..];
    }
    [&kept, text].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_settings_stay() {
        for (real, shown) in [
            ("fund=false\r\n//r.example/:_authToken=abc\r\n; _auth=old\n", "fund=false\r\n"),
            (
                "[user]\n\tsigningkey = AB12\n[http]\n\textraheader = Basic abc\n",
                "[user]\n\tsigningkey = AB12\n[http]\n",
            ),
            (
                "[global]\nindex-url = https://me:abc@r.example/s\n",
                "[global]\nindex-url = https://r.example/s\n",
            ),
            ("[main]\npassword = a\n  bc\nusername = me\n", "[main]\nusername = me\n"),
            ("a = 1\nregistry = { url = \"u\", token = \"abc\" }\n", "a = 1\n"),
            ("npmAuthToken: abc\nnodeLinker: pnp\n", "nodeLinker: pnp\n"),
            (
                "<server><id>a</id><password>abc</password></server>",
                "<server><id>a</id><password></password></server>",
            ),
            (r#"{"auths": {"r": {"auth": "abc"}}, "psFormat": "x"}"#, "{\n  \"psFormat\": \"x\"\n}\n"),
        ] {
            assert_eq!(String::from_utf8_lossy(&config(real.as_bytes())), shown);
        }
    }
}
