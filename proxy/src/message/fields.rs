//! The top-level fields of a short POST, in a form or a JSON object, where OAuth and some APIs take their keys.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use hyper::Method;
use hyper::body::Body;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use json::Json;
use percent_encoding::percent_decode_str;

use super::body::RequestBody;
use super::head::escaped;
use crate::limits::{CHUNKED_FORM_WAIT, LONG_PAUSE, MAX_FORM_BYTES};
use crate::refusal::Refusal;

/// How a body is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// As `a=1&b=2`.
    Form,
    /// As one JSON value.
    Json,
}

impl Syntax {
    fn of(head: &Parts) -> Option<Self> {
        let is_plain = head.method == Method::POST && !head.headers.contains_key(CONTENT_ENCODING);
        let kind = head.headers.get(CONTENT_TYPE).filter(|_| is_plain)?.to_str().ok()?.split(';').next()?;
        let known = [("application/x-www-form-urlencoded", Self::Form), ("application/json", Self::Json)];
        known.into_iter().find(|(name, _)| kind.trim().eq_ignore_ascii_case(name)).map(|(_, syntax)| syntax)
    }
}

struct Field {
    name: String,
    value: String,
    /// Of the value in the body, less its quotes.
    span: Range<usize>,
}

/// A body, and those of its fields whose values are text. Any other body has none.
#[derive(Default)]
pub struct Fields {
    body: Bytes,
    is_json: bool,
    all: Vec<Field>,
}

impl Fields {
    /// Reads the body ahead, if it is of a kind and size to have fields.
    pub async fn read(head: &Parts, body: &mut RequestBody) -> Result<Self, Refusal> {
        let wait = match body.size_hint().exact() {
            Some(length) => (length <= MAX_FORM_BYTES as u64).then_some(LONG_PAUSE),
            None => Some(CHUNKED_FORM_WAIT),
        };
        // Reading would tell a client to continue, which is for the server to say.
        if let Some(wait) = wait.filter(|_| Syntax::of(head).is_some() && !head.headers.contains_key(EXPECT))
        {
            body.read_ahead(MAX_FORM_BYTES, wait).await?;
        }
        Ok(Self::of(head, body))
    }

    /// Those of a body that has been read.
    pub fn of(head: &Parts, body: &RequestBody) -> Self {
        let parsed = || Self::parse(Syntax::of(head)?, body.whole().filter(|it| it.len() <= MAX_FORM_BYTES)?);
        parsed().unwrap_or_default()
    }

    /// `None` if servers could read the body in different ways.
    pub fn parse(syntax: Syntax, body: Bytes) -> Option<Self> {
        let (text, mut all) = (str::from_utf8(&body).ok()?, Vec::new());
        let mut add = |name: Cow<str>, value: Cow<str>, written: &str| {
            let start = written.as_ptr().addr() - text.as_ptr().addr();
            all.push(Field { name: name.into(), value: value.into(), span: start..start + written.len() });
        };
        match syntax {
            Syntax::Json => Json::parse(&body).ok()?.for_each_member(|name, value| {
                if let (Some(name), Some(text), Some(written)) =
                    (name.string(), value.string(), value.escaped())
                {
                    add(name, text, written);
                }
            }),
            // Many servers ignore the declared type, and would find the key amid the text of a JSON or XML document.
            Syntax::Form if text.contains(['"', '\'', '<', '\n', '\r']) => return None,
            Syntax::Form => {
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
                for (name, value) in text.split('&').filter_map(|pair| pair.split_once('=')) {
                    add(decoded(name), decoded(value), value);
                }
            }
        }
        Some(Self { is_json: syntax == Syntax::Json, all, body })
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all.iter().map(|field| (&*field.name, &*field.value))
    }

    /// Gives the request this body, with `value` in each field whose name and value `is_meant`.
    pub fn write(
        &self,
        is_meant: impl Fn(&str, &str) -> bool,
        value: &str,
        head: &mut Parts,
        body: &mut RequestBody,
    ) {
        let edited = self.with(is_meant, value);
        if let Some(declared) = head.headers.get_mut(CONTENT_LENGTH) {
            *declared = edited.len().into();
        }
        body.replace(edited.into());
    }

    /// The body with `value` in each field that `is_meant`.
    pub fn with(&self, is_meant: impl Fn(&str, &str) -> bool, value: &str) -> Vec<u8> {
        let written = match self.is_json {
            true => value.replace('\\', r"\\").replace('"', "\\\""),
            false => escaped(value.as_bytes()),
        };
        let mut edited = self.body.to_vec();
        for field in self.all.iter().rev().filter(|field| is_meant(&field.name, &field.value)) {
            edited.splice(field.span.clone(), written.bytes());
        }
        edited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_field_at_the_top_is_replaced() {
        for (syntax, sent, edited) in [
            (Syntax::Form, "a=1&key=%50H&b=PH&key=xPH", Some("a=1&key=k%26%22&b=PH&key=xPH")),
            (
                Syntax::Json,
                r#"{"a": {"key": "PH"}, "key" : "PH"}"#,
                Some(r#"{"a": {"key": "PH"}, "key" : "k&\""}"#),
            ),
            (Syntax::Json, r#"[{"key": "PH"}]"#, Some(r#"[{"key": "PH"}]"#)),
            (Syntax::Json, r#"{"key": "PH", "key": "PH"}"#, None),
            (Syntax::Form, r#"{"comment": "&key=PH&"}"#, None),
        ] {
            let fields = Fields::parse(syntax, sent.into());
            let made = fields.map(|it| it.with(|name, value| (name, value) == ("key", "PH"), "k&\""));
            assert_eq!(made.as_deref(), edited.map(str::as_bytes), "{sent}");
        }
    }
}
