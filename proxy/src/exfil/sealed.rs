//! Finds the strings of a request to a model that the provider would reject if they changed: media, signatures, and
//! signed thinking, which the provider itself wrote.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use json::{JsonError, Reader};

/// How deep signatures and images are looked for. An image in a tool's result is at most nine deep.
const MAX_DEPTH: usize = 12;

const MEDIA_TYPE_KEYS: [&str; 3] = ["media_type", "mimeType", "mime_type"];
/// A string under one of these is sealed if it is base64.
const OPAQUE_KEYS: [&str; 4] =
    ["thoughtSignature", "thought_signature", "encrypted_content", "encrypted_index"];
/// A string under one of these is sealed if it is a `data:` URL of media.
const URL_KEYS: [&str; 3] = ["url", "image_url", "file_data"];
/// The other keys that [`is_sealed`] reads.
const OTHER_KEYS: [&str; 4] = ["type", "thinking", "signature", "data"];

/// Those members of an object that bear on what is sealed. Of two with one key, the last counts.
type Members<'a> = BTreeMap<Cow<'a, str>, Member<'a>>;

enum Member<'a> {
    /// A string, as it was written.
    Text(&'a str),
    /// An array or object with these sealed strings in it.
    Holds(Vec<&'a str>),
}

/// Where the content of each sealed string lies, in order. `None` if `body` is not JSON.
pub fn sealed_ranges(body: &[u8]) -> Option<Vec<Range<usize>>> {
    let mut sealed = Vec::new();
    Reader::whole(body, |reader| collect(reader, 0, &mut sealed)).ok()?;
    sealed.sort_unstable_by_key(|text| text.as_ptr());
    let start = |text: &str| text.as_ptr().addr() - body.as_ptr().addr();
    Some(sealed.iter().map(|text| start(text)..start(text) + text.len()).collect())
}

/// Reads one value, and adds the sealed strings in it. Returns its content if it is itself a string.
fn collect<'a>(
    reader: &mut Reader<'a>,
    depth: usize,
    sealed: &mut Vec<&'a str>,
) -> Result<Option<&'a str>, JsonError> {
    if depth <= MAX_DEPTH && reader.is_at_array() {
        reader.items(|reader| collect(reader, depth + 1, sealed).map(drop))?;
    } else if depth <= MAX_DEPTH && reader.is_at_object() {
        let members = read_members(reader, depth)?;
        for (key, member) in &members {
            match member {
                Member::Text(text) => sealed.extend(is_sealed(key, text, &members).then_some(text)),
                Member::Holds(inner) => sealed.extend(inner),
            }
        }
    } else {
        return Ok(reader.value()?.escaped());
    }
    Ok(None)
}

/// Nothing is sealed in an object that has a broken key.
fn read_members<'a>(reader: &mut Reader<'a>, depth: usize) -> Result<Members<'a>, JsonError> {
    let (mut members, mut is_broken) = (Members::new(), false);
    let is_read = |key: &str| {
        [&OTHER_KEYS[..], &MEDIA_TYPE_KEYS, &OPAQUE_KEYS, &URL_KEYS].iter().any(|keys| keys.contains(&key))
    };
    reader.members(|key, reader| {
        let mut inner = Vec::new();
        match (key.string(), collect(reader, depth + 1, &mut inner)?) {
            (None, _) => is_broken = true,
            (Some(key), Some(text)) if is_read(&key) => drop(members.insert(key, Member::Text(text))),
            (Some(key), _) if inner.is_empty() => drop(members.remove(&key)),
            (Some(key), _) => drop(members.insert(key, Member::Holds(inner))),
        }
        Ok(())
    })?;
    Ok(if is_broken { Members::new() } else { members })
}

fn is_sealed(key: &str, text: &str, members: &Members) -> bool {
    let string = |key: &str| match members.get(key)? {
        Member::Text(text) => Some(*text),
        Member::Holds(_) => None,
    };
    let is_kind = |kind| string("type") == Some(kind);
    match key {
        "thinking" => is_kind("thinking") && string("signature").is_some_and(is_base64),
        "signature" => is_kind("thinking") && is_base64(text),
        "data" => {
            let has_media = MEDIA_TYPE_KEYS.into_iter().filter_map(string).any(is_media);
            (has_media || is_kind("redacted_thinking")) && is_base64(text)
        }
        _ if URL_KEYS.contains(&key) => {
            let parts = text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
            parts.is_some_and(|(kind, data)| is_media(kind) && is_base64(data))
        }
        _ => OPAQUE_KEYS.contains(&key) && is_base64(text),
    }
}

fn is_media(kind: &str) -> bool {
    ["image", "audio", "video"].iter().any(|media| kind.starts_with(media)) || kind.ends_with("/pdf")
}

/// In either alphabet. JSON may escape a slash.
fn is_base64(text: &str) -> bool {
    const BASE64: scan::ByteSet =
        scan::ByteSet::of(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_=\\");
    !text.is_empty() && BASE64.has_all(text.as_bytes())
}
