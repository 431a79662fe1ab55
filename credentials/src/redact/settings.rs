//! Takes the credentials out of a configuration file and leaves the rest working.
//!
//! A setting whose value is a held secret, or `${NAME}` for a variable that the jail has, stays. In the project or a
//! writable directory an edited file is read-only and git sees it as changed, so a repository of dotfiles needs `--rw`
//! on it before a commit.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::environment::Environment;
use crate::secrets::SecretFinder;
use crate::secrets::classify::{is_harmless_setting, is_loopback, secret_of};
use host::sensitive::{is_secret, without_url_logins};

/// JSON members that hold credentials under any name, or name a store that the jail cannot reach.
const SECRET_MEMBERS: [&str; 4] = ["auths", "credsStore", "credHelpers", "customApiKeyResponses"];
/// XML elements that do, though their names do not say so.
const SECRET_ELEMENTS: [&str; 2] = ["value", "apikeys"];

/// Takes the credentials out of settings files.
pub struct Redactor<'a> {
    /// Whether a value gives nothing away and works in the jail.
    is_usable: Box<dyn Fn(&str) -> bool + 'a>,
}

impl<'a> Redactor<'a> {
    /// It leaves placeholders, the secrets that are meant to be real in the jail, and references to its variables.
    pub fn new(finder: &'a SecretFinder, environment: &'a Environment) -> Self {
        let is_reference = |value: &str| {
            // The second form is opencode's.
            let name = value.strip_prefix("${").or_else(|| value.strip_prefix("{env:"));
            let name = name.and_then(|rest| rest.strip_suffix('}'));
            name.is_some_and(|name| environment.variables.contains_key(std::ffi::OsStr::new(name)))
        };
        Self { is_usable: Box::new(move |value| is_reference(value) || finder.admits(value)) }
    }

    /// The text of a settings file without its credentials.
    pub fn config(&self, real: &[u8]) -> Vec<u8> {
        let is_usable = |text: &[u8]| str::from_utf8(text).is_ok_and(&self.is_usable);
        let text = without_url_logins(real, |login| {
            let is_local = is_loopback(&String::from_utf8_lossy(login.host)) && secret_of(login).is_none();
            !(is_local || login.password.map_or(is_usable(login.user), is_usable))
        });
        if let Ok(mut json @ Value::Object(_)) =
            serde_json::from_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text))
        {
            return if self.prune(&mut json) { format!("{json:#}\n").into() } else { text };
        }
        let xml = host::xml::is_xml(&text);
        let text = if xml { without_secret_elements(text, &is_usable) } else { text };
        let (mut secret_above, mut joined) = (None, false);
        let harmless = |line: &&[u8]| {
            let indent = line.len() - line.trim_ascii_start().len();
            let line = as_text(line.trim_ascii());
            // A value goes on after a backslash, or in indented lines that are not settings themselves.
            let continues =
                secret_above.is_some_and(|outer| joined || indent > outer && !line.contains(" = "));
            let secret = continues || self.holds_secret(&line, xml);
            if !continues {
                secret_above = (secret && !line.starts_with(['#', ';'])).then_some(indent);
            }
            joined = line.ends_with('\\');
            !secret
        };
        let kept = text.split_inclusive(|byte| *byte == b'\n').filter(harmless).collect::<Vec<_>>().concat();
        // JSON with comments would not survive the loss of a line, so it loses its comments.
        match (kept != text).then(|| host::json::parse_json(&text)).flatten() {
            Some(mut json @ Value::Object(_)) => {
                self.prune(&mut json);
                format!("{json:#}\n").into()
            }
            _ => kept,
        }
    }

    /// Returns whether anything was removed.
    fn prune(&self, json: &mut Value) -> bool {
        match json {
            Value::Array(items) => {
                // In a command's arguments, an option names the item that follows it.
                let mut option = String::new();
                items.iter_mut().fold(false, |any, item| {
                    let name = std::mem::take(&mut option);
                    let Value::String(text) = item else { return self.prune(item) | any };
                    if text.starts_with('-') && !text.contains('=') {
                        option.clone_from(text);
                        return any;
                    }
                    let setting = text.split_once('=').filter(|(name, _)| !name.contains([' ', '(']));
                    let (name, value) = setting.filter(|_| !is_secret(&name, text)).unwrap_or((&name, text));
                    let secret = self.secret_setting(name, value);
                    if secret {
                        *text = format!("{}REDACTED", &text[..text.len() - value.len()]);
                    }
                    secret | any
                })
            }
            Value::Object(members) => {
                let before = members.len();
                members.retain(|name, value| match value {
                    _ if SECRET_MEMBERS.contains(&&**name) => false,
                    Value::String(text) => !self.secret_setting(name, text),
                    _ => true,
                });
                let removed = members.len() < before;
                members.values_mut().fold(removed, |any, member| self.prune(member) | any)
            }
            _ => false,
        }
    }

    fn secret_setting(&self, name: &str, value: &str) -> bool {
        let harmless = is_harmless_setting(name);
        let bare = || value.trim_start_matches("Authorization: ").trim_start_matches("Bearer ");
        is_secret(if harmless { "" } else { name }, value) && !(self.is_usable)(bare())
    }

    /// For lines of INI, TOML, YAML and properties files, commented out or not, and NuGet's `<add key= value=>`.
    fn holds_secret(&self, line: &str, xml: bool) -> bool {
        if xml {
            let key = line.split_once("key=\"").and_then(|(_, rest)| rest.split('"').next());
            return key.is_some_and(|key| is_secret(key, "-")) || line.contains("Password\"");
        }
        if line.starts_with('[') {
            return false;
        }
        // Most lines in /etc are prose in comments, and every start reads them.
        let prose = line.trim_start_matches('#');
        if prose.len() < line.len()
            && (prose.is_empty() || prose.starts_with(' '))
            && memchr::memchr2(b'=', b':', prose.as_bytes()).is_none()
        {
            return self.secret_setting("", unquote(prose));
        }
        let secret = |setting: &str| {
            let split = setting
                .split_once('=')
                .or_else(|| setting.split_once(": "))
                .or_else(|| setting.split_once(' '));
            split.is_some_and(|(name, value)| {
                let name = unquote(name);
                let value = unquote(value);
                // npm puts a registry's address before the setting's name.
                let name = name.rsplit_once("/:").map_or(name, |(_, name)| name);
                // These names say nothing: curl's `user`, and Bundler's host names, with `__` for each dot.
                let dots = name.strip_prefix("BUNDLE_").map_or(0, |host| host.matches("__").count());
                let pair = (["user", "-u", "--user"].contains(&name) || dots > 0) && value.contains(':');
                (pair || dots > 1) && !value.contains('/') && !(self.is_usable)(value)
                    || !matches!(value, "{" | "[") && self.secret_setting(name, value)
            })
        };
        // An inline table holds several settings.
        secret(line)
            || line.contains('=')
                && line.split(['{', ',']).skip(1).any(|setting| setting.contains('=') && secret(setting))
    }
}

/// The strict check is several times as fast, and nearly always enough.
pub(super) fn as_text(line: &[u8]) -> Cow<'_, str> {
    str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed)
}

fn unquote(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'', ','])
}

fn without_secret_elements(xml: Vec<u8>, is_usable: &dyn Fn(&[u8]) -> bool) -> Vec<u8> {
    let text = String::from_utf8_lossy(&xml).into_owned();
    let names = BTreeSet::from_iter(text.split("</").skip(1).filter_map(|closing| closing.split('>').next()));
    let secret = names.into_iter().filter(|name| SECRET_ELEMENTS.contains(name) || is_secret(name, "-"));
    secret.fold(xml, |xml, name| empty_elements(&xml, name, is_usable))
}

fn empty_elements(mut text: &[u8], name: &str, is_usable: &dyn Fn(&[u8]) -> bool) -> Vec<u8> {
    let open = format!("<{name}>");
    let close = format!("</{name}>");
    let mut kept = Vec::new();
    while let Some(start) = memchr::memmem::find(text, open.as_bytes()) {
        let (before, inside) = text.split_at(start + open.len());
        kept.extend(before);
        let (value, rest) =
            inside.split_at(memchr::memmem::find(inside, close.as_bytes()).unwrap_or(inside.len()));
        kept.extend(if is_usable(value) { value } else { &[] });
        text = rest;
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
            assert_eq!(
                String::from_utf8_lossy(&Redactor { is_usable: Box::new(|_| false) }.config(real.as_bytes())),
                shown
            );
        }
    }
}
