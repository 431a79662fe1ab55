//! The same questions, answered slowly and plainly: serde_json reads the text again at each level.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use json::{JsonError, MAX_JSON_DEPTH};
use policy::{Host, Request, Verdict};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

const NOT_JSON: &str = "not plain JSON";

fn items(json: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json.get()).ok()
}

fn string(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).ok()
}

/// In order, and with duplicates. A broken key is `None`.
fn members(json: &RawValue) -> Vec<(Option<String>, &RawValue)> {
    struct Members;

    impl<'a> Visitor<'a> for Members {
        type Value = Vec<(Option<String>, &'a RawValue)>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let entries = std::iter::from_fn(|| map.next_entry::<&RawValue, &RawValue>().unwrap());
            Ok(entries.map(|(key, value)| (string(key), value)).collect())
        }
    }

    serde_json::Deserializer::from_str(json.get()).deserialize_map(Members).unwrap_or_default()
}

pub fn count_values(tree: &Value) -> usize {
    1 + match tree {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 0,
    }
}

/// The first fault of a key or of the depth, if `levels` more may be opened.
pub fn key_fault(json: &RawValue, levels: usize) -> Option<JsonError> {
    if levels == 0 && json.get().starts_with(['[', '{']) {
        return Some(JsonError::TooDeep(MAX_JSON_DEPTH));
    }
    if let Some(items) = items(json) {
        return items.into_iter().find_map(|item| key_fault(item, levels - 1));
    }
    let members = members(json);
    let inside = members.iter().find_map(|(key, value)| match key {
        Some(_) => key_fault(value, levels - 1),
        None => Some(JsonError::BrokenKey),
    });
    let distinct = BTreeSet::from_iter(members.iter().map(|(key, _)| key));
    inside.or((distinct.len() < members.len()).then_some(JsonError::DuplicateKey))
}

/// Words of the refusal that the policy's one API gives.
pub fn fetch_fault(json: Option<&RawValue>) -> Option<&'static str> {
    let check = || {
        let json = json.ok_or(NOT_JSON)?;
        for url in find(json, &[&["a", "b"], &["a", "b", "url"], &["a", "a", "url"]], 0)? {
            let is_reference =
                |word: String| word.starts_with("turn") && word.bytes().all(|it| it.is_ascii_alphanumeric());
            if !string(url).is_some_and(is_reference) {
                admit(url, "GET")?;
            }
        }
        find(json, &[&["b", "url"], &["url"]], 0)?.into_iter().try_for_each(|url| admit(url, "POST"))?;
        for tool in find(json, &[&["tools"]], 0)? {
            let types = find(tool, &[&["type"]], 0)?;
            if types.into_iter().any(|kind| string(kind).is_none_or(|kind| kind.starts_with("fetch"))) {
                hosts_of(tool).ok_or("from any host")?.into_iter().try_for_each(|host| admit(host, "GET"))?;
            }
        }
        Ok(())
    };
    check().err()
}

fn fold(key: &str) -> String {
    key.to_uppercase().to_lowercase().replace('_', "")
}

fn find<'a>(json: &'a RawValue, fields: &[&[&str]], lists: usize) -> Result<Vec<&'a RawValue>, &'static str> {
    let mut found = Vec::new();
    match items(json) {
        Some(_) if lists == 4 => return Err(NOT_JSON),
        Some(items) => {
            for item in items {
                found.extend(find(item, fields, lists + 1)?);
            }
        }
        None if json.get() != "null" && fields.iter().any(|field| field.is_empty()) => found.push(json),
        None => {}
    }
    for (key, member) in members(json).into_iter().filter(|_| fields.iter().any(|field| !field.is_empty())) {
        let key = fold(&key.ok_or(NOT_JSON)?);
        let below = Vec::from_iter(fields.iter().filter_map(|field| field.strip_prefix(&[&*key])));
        if !below.is_empty() {
            found.extend(find(member, &below, 0)?);
        }
    }
    Ok(found)
}

fn hosts_of(tool: &RawValue) -> Option<Vec<&RawValue>> {
    let members: Vec<_> =
        members(tool).into_iter().map(|(key, value)| Some((key?, value))).collect::<Option<_>>()?;
    let [(key, list)] = Vec::from_iter(members.iter().filter(|(key, _)| fold(key) == "hosts"))[..] else {
        return None;
    };
    let hosts = items(list).unwrap_or(vec![list]);
    let is_host = |host: &&RawValue| string(host).is_some_and(|host| !host.starts_with("data:"));
    (key == "hosts" && !hosts.is_empty() && hosts.iter().all(is_host)).then_some(hosts)
}

fn admit(url: &RawValue, method: &str) -> Result<(), &'static str> {
    if !url.get().starts_with('"') || url.get().starts_with("\"data:") {
        return Ok(());
    }
    let url = string(url).ok_or(NOT_JSON)?;
    let (port, rest) = match url.strip_prefix("http://") {
        Some(rest) => (80, rest),
        None => (443, url.strip_prefix("https://").unwrap_or(&url)),
    };
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let target = format!("/{}", target.split('#').next().unwrap().trim_start_matches('/'));
    let request = Request::new(method, &target, method == "POST");
    let verdict = Host::parse_with_port(authority)
        .map(|(host, named)| super::POLICY.decide_request(&host, named.unwrap_or(port), &request));
    if matches!(verdict, Ok(Verdict::Allow(_))) { Ok(()) } else { Err("which is not allowed") }
}

pub fn sealed_ranges(text: &[u8], json: &RawValue) -> Vec<Range<usize>> {
    let start = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
    let mut ranges =
        Vec::from_iter(sealed(json, 0).into_iter().map(|part| start(part)..start(part) + part.len()));
    ranges.sort_by_key(|range| range.start);
    ranges
}

fn sealed(json: &RawValue, depth: usize) -> Vec<&str> {
    if depth > 12 {
        return Vec::new();
    }
    let is_base64 = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "+/-_=\\".contains(c))
    };
    let is_media = |kind: &str| {
        ["image", "audio", "video"].iter().any(|it| kind.starts_with(it)) || kind.ends_with("/pdf")
    };
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).unwrap_or_default();
    let written = |key: &str| fields.get(key)?.get().strip_prefix('"')?.strip_suffix('"');
    let (kind, media) =
        (written("type").unwrap_or_default(), ["media_type", "mimeType", "mime_type"].map(written));
    let is_sealed = |key: &str, text: &str| match key {
        "thinking" | "signature" => kind == "thinking" && written("signature").is_some_and(is_base64),
        "data" => {
            (media.into_iter().flatten().any(is_media) || kind == "redacted_thinking") && is_base64(text)
        }
        "thoughtSignature" | "thought_signature" | "encrypted_content" | "encrypted_index" => is_base64(text),
        "url" | "image_url" | "file_data" => {
            (text.strip_prefix("data:").and_then(|it| it.split_once(";base64,")))
                .is_some_and(|(kind, data)| is_media(kind) && is_base64(data))
        }
        _ => false,
    };
    let own = fields.keys().filter_map(|key| written(key).filter(|text| is_sealed(key, text)));
    let children = items(json).into_iter().flatten().chain(fields.values().copied());
    own.chain(children.flat_map(|child| sealed(child, depth + 1))).collect()
}
