//! A value as a slice of its text. No tree is built, and checking it costs eight bytes for each key of the open objects.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};

use crate::{JsonError, Reader};

/// One well-formed value.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(pub(crate) &'a str);

impl<'a> Json<'a> {
    /// Accepts exactly one value, in which no object has a key twice, however that is escaped.
    pub fn parse(text: &'a [u8]) -> Result<Self, JsonError> {
        // With a random key, nobody can make two hashes collide.
        let checked = Reader::whole(text, |reader| check_keys(reader, &RandomState::new(), &mut Vec::new()));
        // A fault in the syntax is named first, wherever it lies.
        checked.or_else(|error| Self::parse_unjudged(text).and(Err(error)))
    }

    /// Checks only the syntax, for a text on which no decision rests.
    pub fn parse_unjudged(text: &'a [u8]) -> Result<Self, JsonError> {
        Reader::whole(text, Reader::value)
    }

    /// The value as it was written, a slice of the text that was parsed.
    pub fn text(self) -> &'a str {
        self.0
    }

    /// A reader that stands before it.
    pub fn reader(self) -> Reader<'a> {
        Reader::new(self.0)
    }

    /// Whether it is an object.
    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    /// Whether it is an array.
    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    /// `None` unless it is a string of valid Unicode.
    pub fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.escaped()?;
        if inner.contains('\\') {
            serde_json::from_str(self.0).ok().map(Cow::Owned)
        } else {
            Some(inner.into())
        }
    }

    /// What a string has between its quotes, as it was written.
    pub fn escaped(self) -> Option<&'a str> {
        self.0.strip_prefix('"')?.strip_suffix('"')
    }

    /// An object's values for `keys`, which are in lower case. A key counts in any spelling that [`folds_to`] it, since
    /// Go's and .NET's readers take it so, and two such spellings are a duplicate.
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> Result<[Option<Self>; N], JsonError> {
        let (mut found, mut is_doubled) = ([None; N], false);
        self.for_each_member(|key, value| {
            let key = key.string();
            if let Some(at) = key.and_then(|key| keys.iter().position(|wanted| folds_to(&key, wanted))) {
                is_doubled |= found[at].replace(value).is_some();
            }
        });
        if is_doubled { Err(JsonError::DuplicateKey) } else { Ok(found) }
    }

    /// Calls `each` with an array's items, or once with any other value.
    pub fn for_each_item(self, mut each: impl FnMut(Self)) {
        if !self.is_array() {
            return each(self);
        }
        // The syntax has been checked.
        let _ = self.reader().items(|reader| reader.value().map(&mut each));
    }

    /// Calls `each` with every key and value of an object. Any other value has none.
    pub fn for_each_member(self, mut each: impl FnMut(Self, Self)) {
        let _ = self.reader().members(|key, reader| reader.value().map(|value| each(key, value)));
    }
}

/// Whether a lenient reader takes `text` for `word`: it may ignore case and outer spaces, and stop at a NUL.
pub fn folds_to(text: &str, word: &str) -> bool {
    let text = text.split('\0').next().unwrap_or_default().trim();
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).eq(word.chars())
}

/// `keys` has the hashes of the keys of the objects that are open.
fn check_keys<'a>(
    reader: &mut Reader<'a>,
    hasher: &RandomState,
    keys: &mut Vec<u64>,
) -> Result<Json<'a>, JsonError> {
    if reader.is_at_array() {
        return reader.items(|reader| check_keys(reader, hasher, keys).map(drop));
    }
    if !reader.is_at_object() {
        return reader.value();
    }
    let start = keys.len();
    let object = reader.members(|key, reader| {
        keys.push(hasher.hash_one(key.string().ok_or(JsonError::BrokenKey)?));
        check_keys(reader, hasher, keys).map(drop)
    })?;
    keys[start..].sort_unstable();
    if keys[start..].windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(JsonError::DuplicateKey);
    }
    keys.truncate(start);
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_JSON_DEPTH;

    #[test]
    fn what_readers_disagree_on_is_refused() {
        let deep = "[".repeat(MAX_JSON_DEPTH + 1) + &"]".repeat(MAX_JSON_DEPTH + 1);
        for (text, error) in [
            (r#"{"a": 1, "b": {"a": 1}, "\u0061": 2}"#, JsonError::DuplicateKey),
            (r#"[{"x": [{"\\": 1, "\\" : 2}]}]"#, JsonError::DuplicateKey),
            (r#"{"a\ud800": 1}"#, JsonError::BrokenKey),
            ("{} {}", JsonError::Syntax(1, 4)),
            (&deep, JsonError::TooDeep(MAX_JSON_DEPTH)),
        ] {
            assert_eq!(Json::parse(text.as_bytes()).unwrap_err(), error, "{text}");
        }
        let json = Json::parse(r#"{"params": 1, "PARAMſ": 2}"#.as_bytes()).unwrap();
        assert_eq!(json.fields(["params"]).unwrap_err(), JsonError::DuplicateKey);
    }

    #[test]
    fn what_clients_send_is_read() {
        let text =
            br#" {"a": "\"a\": {\ud83d", "A": 1e999, "b": [{"a": 1}, {"a": 1}], "n\u0061me": "x\/y"} "#;
        let [name, absent] = Json::parse(text).unwrap().fields(["name", "other"]).unwrap();
        assert_eq!((name.and_then(Json::string).as_deref(), absent.is_none()), (Some("x/y"), true));
    }
}
