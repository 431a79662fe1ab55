//! The parameters of a REST call, read so that the forge cannot find other values in it.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::limits::MAX_FORGE_BODY_BYTES;
use super::route::Api;

/// Names and values. Lists and objects are kept as JSON.
#[derive(Default)]
pub struct Params(Vec<(String, String)>);

/// Reads JSON in which no key is doubled.
pub fn strict_json(text: &[u8]) -> Result<Value, json::JsonError> {
    // Each value takes a byte or more, so the body's own limit is the only one.
    json::tree(text, MAX_FORGE_BODY_BYTES)
}

/// Whether a body is taken for JSON, whatever its declared type.
pub fn is_json_object(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"{")
}

impl Params {
    /// Reads a query string or a form.
    pub fn of_form(text: &str) -> Option<Self> {
        let decode =
            |text: &str| Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into_owned());
        let pair = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Some((decode(name)?, decode(value)?))
        };
        let pairs: Option<_> = text.split('&').filter(|pair| !pair.is_empty()).map(pair).collect();
        // Some servers cut at a semicolon too.
        pairs.filter(|_| !text.contains(';')).map(Self)
    }

    /// Reads a call that changes something. `None` if servers could differ on it.
    pub fn of_call(api: Api, query: &str, body: &[u8], is_form: bool) -> Option<Self> {
        let is_gitlab = api == Api::GitLab;
        // GitHub heeds the query of some such calls, and ignores that of others.
        let mut all = Self::of_form(query).filter(|it| is_gitlab || it.0.is_empty())?.0;
        if is_json_object(body) {
            let Value::Object(members) = strict_json(body).ok()? else { return None };
            all.extend(members.into_iter().filter_map(|(name, value)| match value {
                Value::Null => None,
                Value::String(text) => Some((name, text)),
                other => Some((name, other.to_string())),
            }));
        } else if is_gitlab && is_form {
            all.extend(Self::of_form(str::from_utf8(body).ok()?)?.0);
        } else if !body.is_empty() && body.trim_ascii() != b"null" && (is_gitlab || !body.starts_with(b"[")) {
            return None;
        }
        // Go takes `Branch` for `branch`, and Rack takes `[branch]` for it and `_method` for the method.
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        let mut single = Vec::from_iter(all.iter().map(|(name, _)| &**name).filter(|it| !it.ends_with("[]")));
        single.sort_unstable();
        let is_clear = all.iter().all(|(name, _)| is_plain(name.trim_end_matches("[]")))
            && single.windows(2).all(|pair| pair[0] != pair[1]);
        is_clear.then_some(Self(all))
    }

    /// Each value of a parameter.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key.trim_end_matches("[]") == name).map(|(_, value)| &**value)
    }

    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }

    /// Whether some server could take the parameter for true.
    pub fn is_set(&self, name: &str) -> bool {
        self.all(name).any(|value| value != "false")
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, value)| &**value)
    }
}
