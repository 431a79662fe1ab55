//! Reads one line as one JSON-RPC message, and writes it anew, so that every reader sees what the filter saw.

use std::fmt;

use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// One line. A prompt with several screenshots has a few MiB.
pub const MAX_EDITOR_MESSAGE_BYTES: usize = 32 << 20;
/// A parsed value takes about 100 bytes, however short its text is.
const MAX_EDITOR_MESSAGE_VALUES: usize = 250_000;
/// An id is kept until its request is answered.
const MAX_ID_BYTES: usize = 256;

pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;

pub enum Message {
    /// A request, or without an id a notification.
    Call { id: Option<Value>, method: String, params: Option<Value> },
    /// The outcome is the `result`, or else the `error`.
    Reply { id: Value, outcome: Result<Value, Value> },
}

impl Message {
    /// An error is the reason, and never quotes the line.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        if line.len() > MAX_EDITOR_MESSAGE_BYTES {
            return Err(format!("it is longer than {} MiB", MAX_EDITOR_MESSAGE_BYTES >> 20));
        }
        let strictly = |line: &[u8]| json::tree(line, MAX_EDITOR_MESSAGE_VALUES);
        let value = strictly(line).or_else(|cause| match without_lone_surrogates(line) {
            Some(mended) => strictly(&mended),
            None => Err(cause),
        });
        let mut members = match value.map_err(|cause| cause.to_string())? {
            Value::Object(members) => members,
            Value::Array(_) => return Err("it is a batch; send one message on each line".into()),
            _ => return Err("it is not a JSON object".into()),
        };
        let [version, id, method, params, result, error] =
            ["jsonrpc", "id", "method", "params", "result", "error"].map(|name| members.remove(name));
        if version.is_none_or(|version| version != "2.0") {
            return Err(r#"it lacks "jsonrpc": "2.0""#.into());
        }
        if !id.as_ref().is_none_or(is_id) {
            return Err("its id is neither a number nor a short string".into());
        }
        match (id, method, result, error.filter(|error| !error.is_null())) {
            (id, Some(Value::String(method)), None, None) => Ok(Self::Call { id, method, params }),
            (Some(id), None, Some(result), None) => Ok(Self::Reply { id, outcome: Ok(result) }),
            (Some(id), None, None | Some(Value::Null), Some(error)) => {
                Ok(Self::Reply { id, outcome: Err(error) })
            }
            _ => Err("it is neither a request, a notification nor a response".into()),
        }
    }

    pub fn error(id: Value, code: i32, reason: &str) -> Self {
        Self::Reply { id, outcome: Err(json!({"code": code, "message": format!("egressjail {reason}")})) }
    }

    /// With its newline.
    pub fn into_line(self) -> String {
        let members = match self {
            Self::Call { id, method, params } => {
                vec![("id", id), ("method", Some(method.into())), ("params", params)]
            }
            Self::Reply { id, outcome: Ok(result) } => vec![("id", Some(id)), ("result", Some(result))],
            Self::Reply { id, outcome: Err(error) } => vec![("id", Some(id)), ("error", Some(error))],
        };
        let members = [("jsonrpc", Some("2.0".into()))].into_iter().chain(members);
        let object = members.filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let mut line = Value::Object(object.collect()).to_string();
        // Some readers end a line at these too.
        for (separator, escape) in [("\u{85}", "\\u0085"), ("\u{2028}", "\\u2028"), ("\u{2029}", "\\u2029")] {
            if line.contains(separator) {
                line = line.replace(separator, escape);
            }
        }
        line + "\n"
    }
}

fn is_id(id: &Value) -> bool {
    id.is_number() || id.is_null() || id.as_str().is_some_and(|text| text.len() <= MAX_ID_BYTES)
}

/// JavaScript writes half of a character where it has cut a string short. `None` if the line has no such half.
fn without_lone_surrogates(line: &[u8]) -> Option<Vec<u8>> {
    let unit = |at: usize| {
        let digits = line.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (None, 0);
    while let Some(skipped) = line.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => {
                mended.get_or_insert_with(|| line.to_vec())[at..at + 6].copy_from_slice(b"\\ufffd");
            }
            _ => {}
        }
        at += 2;
    }
    mended
}

/// As much as can be read of a refused line, so that whoever waits for it gets the error.
#[derive(Default)]
pub struct Envelope {
    pub id: Option<Value>,
    pub is_call: bool,
    pub is_reply: bool,
}

impl Envelope {
    pub fn of(line: &[u8]) -> Self {
        let mut envelope = Self::default();
        // What was read before the fault is all that there is to have.
        let _ = serde_json::Deserializer::from_slice(line).deserialize_map(&mut envelope);
        envelope
    }
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            self.is_call |= key == "method";
            self.is_reply |= key == "result" || key == "error";
            if key == "id" {
                let id = json::tree(members.next_value::<&RawValue>()?.get().as_bytes(), 1);
                self.id = Some(id.map_err(de::Error::custom)?).filter(is_id);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
