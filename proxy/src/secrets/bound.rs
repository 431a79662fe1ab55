//! A bound credential, and the one place where it is put into a request.

use std::pin::Pin;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Uri;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use hyper::http::request::Parts;
use percent_encoding::percent_decode;
use policy::{SecretPermit, SecretRule};

use super::vault::{SecretError, Value};
use crate::limits::MAX_KEY_LEAD_BYTES;
use crate::message::body::RequestBody;
use crate::message::fields::Fields;
use crate::message::head::{basic_pair, escaped, split_at_first};

/// The words that may come before a key in any header; `Authorization` takes every word. npm keeps its `Basic` credentials already encoded.
const SCHEMES: [&str; 9] =
    ["bearer", "token", "basic", "key", "apikey", "api-key", "bot", "ssws", "deepl-auth-key"];

/// The future of a secret's value.
pub type Supplying<'a> = Pin<Box<dyn Future<Output = Result<Arc<Value>, SecretError>> + Send + 'a>>;

/// A secret with the rule that says where it may go. Its value is given out only against a permit.
pub struct BoundSecret {
    rule: SecretRule,
    placeholder: String,
    source: Source,
}

enum Source {
    Fixed(Arc<Value>),
    Supplied(Box<dyn Fn() -> Supplying<'static> + Send + Sync>),
}

impl BoundSecret {
    pub fn new(rule: SecretRule, value: Arc<Value>) -> Self {
        Self { rule, placeholder: value.shown().into(), source: Source::Fixed(value) }
    }

    pub fn supplied(
        rule: SecretRule,
        placeholder: String,
        supply: impl Fn() -> Supplying<'static> + Send + Sync + 'static,
    ) -> Self {
        Self { rule, placeholder, source: Source::Supplied(Box::new(supply)) }
    }

    pub fn name(&self) -> &str {
        &self.rule.name
    }

    /// What the jail holds.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub fn rule(&self) -> &SecretRule {
        &self.rule
    }

    pub(crate) async fn value(&self, permit: &SecretPermit<'_>) -> Result<Arc<Value>, SecretError> {
        match &self.source {
            _ if !std::ptr::eq(permit.rule(), &self.rule) => {
                Err(SecretError::new(self.name(), "may not go with this request"))
            }
            Source::Fixed(value) => Ok(value.clone()),
            Source::Supplied(supply) => supply().await,
        }
    }

    /// Whether a declared place in the head holds the placeholder.
    pub(crate) fn is_wanted(&self, head: &Parts) -> bool {
        head.headers.iter().any(|(name, line)| self.in_header(name, line, b"").is_some())
            || self.in_target(&head.uri, "").is_some()
    }

    /// Whether any declared place holds it, a field of the body included.
    pub(crate) fn is_wanted_anywhere(&self, head: &Parts, fields: &Fields) -> bool {
        self.is_wanted(head) || self.is_in_field(head, fields)
    }

    /// Whether a field of a body is among its places.
    pub(crate) fn has_fields(&self) -> bool {
        !self.rule.places.fields.is_empty()
    }

    fn is_in_field(&self, head: &Parts, fields: &Fields) -> bool {
        fields.iter().any(|(name, value)| self.is_own_field(head.uri.path(), name, value))
    }

    fn is_own_field(&self, path: &str, name: &str, value: &str) -> bool {
        value == self.placeholder
            && self.rule.places.fields.iter().any(|it| it.path == path && it.name == name)
    }

    /// Puts the value wherever a declared place holds the placeholder, and returns it if it did.
    pub(crate) async fn substitute(
        &self,
        permit: SecretPermit<'_>,
        head: &mut Parts,
        body: Option<&mut RequestBody>,
    ) -> Result<Option<Arc<Value>>, SecretError> {
        let body = body.filter(|_| self.has_fields());
        let in_body =
            body.map(|body| (Fields::of(head, body), body)).filter(|(it, _)| self.is_in_field(head, it));
        if in_body.is_none() && !self.is_wanted(head) {
            return Ok(None);
        }
        let value = self.value(&permit).await?;
        if let Some((fields, body)) = in_body {
            let uri = head.uri.clone();
            fields.write(|name, sent| self.is_own_field(uri.path(), name, sent), value.expose(), head, body);
        }
        let unfit = || SecretError::new(self.name(), "does not fit into the request; check its value");
        for (name, line) in &mut head.headers {
            if let Some(real) = self.in_header(name, line, value.expose().as_bytes()) {
                *line = HeaderValue::try_from(real).map_err(|_| unfit())?;
                line.set_sensitive(true);
            }
        }
        if let Some(target) = self.in_target(&head.uri, value.expose()) {
            let mut uri = head.uri.clone().into_parts();
            uri.path_and_query = Some(target.try_into().map_err(|_| unfit())?);
            head.uri = Uri::from_parts(uri).map_err(|_| unfit())?;
        }
        Ok(Some(value))
    }

    /// The placeholder must be the whole credential: amid other text, a server might store or echo it.
    fn in_header(&self, name: &HeaderName, line: &HeaderValue, value: &[u8]) -> Option<Vec<u8>> {
        let (line, placeholder) = (line.as_bytes(), self.placeholder.as_bytes());
        if !self.rule.places.has_header(name.as_str()) {
            return None;
        }
        if line == placeholder {
            return Some(value.into());
        }
        if self.rule.places.lines.iter().any(|written| written.as_bytes() == line) {
            let (before, after) = str::from_utf8(line).ok()?.split_once(&self.placeholder)?;
            return Some([before.as_bytes(), value, after.as_bytes()].concat());
        }
        if name == SEC_WEBSOCKET_PROTOCOL {
            return swap_items(line, b',', |item| {
                let label = item.trim_ascii_end().strip_suffix(placeholder)?;
                (label.trim_ascii().is_empty() || label.ends_with(b".")).then(|| [label, value].concat())
            });
        }
        let unquoted = line.strip_suffix(b"\"").unwrap_or(line);
        if let Some(lead) = unquoted.strip_suffix(placeholder).filter(|lead| leads_to_key(name, lead)) {
            return Some([lead, value, &line[unquoted.len()..]].concat());
        }
        let lead = &line[..line.len() - split_at_first(line, b' ').1.trim_ascii_start().len()];
        let pair = basic_pair(line)?;
        let mut parts: Vec<&[u8]> = pair.splitn(2, |&byte| byte == b':').collect();
        if !parts.contains(&placeholder) {
            return None;
        }
        parts.iter_mut().filter(|part| **part == placeholder).for_each(|part| *part = value);
        Some([lead, STANDARD.encode(parts.join(&b':')).as_bytes()].concat())
    }

    /// The path and query, with `value` in each declared place that has the placeholder.
    fn in_target(&self, uri: &Uri, value: &str) -> Option<Vec<u8>> {
        let (path, query) =
            (self.in_path(uri.path(), value), uri.query().and_then(|it| self.in_query(it, value)));
        path.as_ref().or(query.as_ref())?;
        let query = query.as_deref().or(uri.query().map(str::as_bytes)).map(|query| [b"?", query].concat());
        Some([path.as_deref().unwrap_or(uri.path().as_bytes()), &query.unwrap_or_default()].concat())
    }

    fn in_path(&self, path: &str, value: &str) -> Option<Vec<u8>> {
        let (places, placeholder) = (&self.rule.places, &*self.placeholder);
        if places.in_path {
            let swap = |segment: &[u8]| {
                (segment == placeholder.as_bytes()).then(|| escaped(value.as_bytes()).into())
            };
            return swap_items(path.as_bytes(), b'/', swap);
        }
        places.path_prefixes.iter().find_map(|prefix| {
            let rest = path.strip_prefix(prefix)?.strip_prefix(placeholder)?;
            // A `..` behind it could turn the key's segment into a part of another route.
            let is_plain = rest.is_empty()
                || rest.starts_with('/') && !rest.contains(['%', '\\', ';']) && !rest.contains("..");
            is_plain.then(|| format!("{prefix}{}{rest}", escaped(value.as_bytes())).into())
        })
    }

    fn in_query(&self, query: &str, value: &str) -> Option<Vec<u8>> {
        let names = Some(&self.rule.places.query).filter(|names| !names.is_empty())?;
        let is = |sent: &[u8], text: &str| percent_decode(sent).eq(text.bytes());
        swap_items(query.as_bytes(), b'&', |parameter| {
            let (name, sent) = split_at_first(parameter, b'=');
            (names.iter().any(|declared| is(name, declared)) && is(sent, &self.placeholder))
                .then(|| [name, b"=", escaped(value.as_bytes()).as_bytes()].concat())
        })
    }
}

/// Whether what follows `lead` in this header is a credential, as in `Bearer `, `Token token="` or `key id:`.
fn leads_to_key(header: &HeaderName, lead: &[u8]) -> bool {
    let is_word =
        |text: &[u8]| text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(byte));
    let (scheme, label) = if lead.contains(&b' ') { split_at_first(lead, b' ') } else { (&b""[..], lead) };
    let is_scheme = scheme.is_empty()
        || header == AUTHORIZATION && is_word(scheme)
        || SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()));
    let is_label = match label.trim_ascii_start() {
        [] => true,
        [word @ .., b'=' | b':'] | [word @ .., b'=', b'"'] => is_word(word),
        _ => false,
    };
    lead.len() <= MAX_KEY_LEAD_BYTES && is_scheme && is_label
}

/// `list` with the items that `swap` replaces, unless it replaces none.
fn swap_items(list: &[u8], separator: u8, swap: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let items = || list.split(|&byte| byte == separator);
    items().find_map(&swap)?;
    Some(Vec::from_iter(items().map(|item| swap(item).unwrap_or_else(|| item.into()))).join(&separator))
}
