//! Finds the secret parts of a value that has a syntax of its own, so that the rest still works in the jail.

use serde_json::Value;

use super::classify::{Class, MIN_TOKEN_BYTES, Secret, is_dummy, is_words, secrets_in};
use host::sensitive;
use host::sensitive::SHORTEST_SEARCHED;

/// What precedes the secret in a connection string, a URL's query or a header, in lower case.
#[rustfmt::skip]
const LABELS: [&str; 11] =
    ["password=", "pwd=", "key=", "token=", "secret=", "?sig=", "&sig=", "?code=", "&code=", "bearer ", "basic "];
/// A label that one of these leads up to is no secret's.
const OPEN_KEYS: [&str; 8] =
    ["public", "public_", "publishable", "publishable_", "partition", "partition_", "cache", "cache_"];
/// Blockchain nodes have their key in the path.
const NODE_WORDS: [&str; 6] =
    ["rpc", ".alchemy.com", ".infura.io", ".quiknode.pro", ".chainstack.com", ".getblock.io"];

/// What follows each of those labels.
pub(super) fn labelled(value: &str) -> Vec<&str> {
    let lower = value.to_ascii_lowercase();
    let places = LABELS.iter().flat_map(|label| lower.match_indices(label));
    let places = places.filter(|(at, _)| !OPEN_KEYS.iter().any(|word| lower[..*at].ends_with(word)));
    let secret = |(at, label): (usize, &str)| {
        let text = value[at + label.len()..].split([';', '&', ' ', ',', '"', '\'', '\n']).next()?;
        let is_password = label.starts_with('p') && !text.is_empty();
        (!is_dummy(text) && (is_password || scan::looks_random(text.as_bytes()))).then_some(text)
    };
    places.filter_map(secret).collect()
}

/// The last random segment of a URL's path, where webhooks, blockchain nodes and Telegram's bots have their key.
pub(super) fn key_in_path<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let rest = value.strip_prefix("https://").or_else(|| value.strip_prefix("wss://"))?;
    let (host, path) = rest.split('?').next()?.split_once('/')?;
    let is_node = name.contains("RPC") || NODE_WORDS.iter().any(|word| host.contains(word));
    let is_hook = name.contains("HOOK") || value.contains("hook");
    let candidate = |segment: &'a str| match segment.strip_prefix("bot").and_then(|it| it.split_once(':')) {
        Some((_, key)) => Some(key),
        None => (is_hook || is_node).then_some(segment),
    };
    let segments = || path.rsplit('/').filter_map(candidate).filter(|key| sensitive::is_token(key));
    // People choose a webhook's name themselves, from words and a few digits.
    let is_chosen = |key: &&str| key.len() >= MIN_TOKEN_BYTES && key.contains(|c: char| c.is_ascii_digit());
    segments()
        .find(|key| scan::looks_random(key.as_bytes()))
        .or_else(|| segments().find(is_chosen).filter(|_| is_hook))
}

/// The keys in a list, or the one behind a name and a colon. Programs cut such values apart.
pub(super) fn keys_among<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let is_key = |part: &&str| part.len() >= SHORTEST_SEARCHED && !part.contains([':', ' ']);
    let is_name = |part: &str| {
        part.len() < MIN_TOKEN_BYTES
            && (part.bytes().all(|it| it.is_ascii_digit()) || !scan::looks_random(part.as_bytes()))
    };
    let listed = Vec::from_iter(value.split(',').map(str::trim));
    match value.split_once(':') {
        Some((user, key)) if is_name(user) && is_key(&key) => vec![key],
        None if name.ends_with('S') && listed.iter().all(is_key) => listed,
        _ => vec![value],
    }
}

/// The secrets among the strings of a JSON value, which must stay JSON. `None` if none can be told from the rest.
pub(super) fn in_json(name: &str, value: &str) -> Option<Vec<Secret>> {
    let json = value.starts_with(['[', '{']).then(|| serde_json::from_str::<Value>(value).ok())??;
    let (mut waiting, mut found) = (vec![(name, &json)], Vec::new());
    while let Some((inner, json)) = waiting.pop() {
        match json {
            Value::Array(items) => waiting.extend(items.iter().map(|item| (inner, item))),
            Value::Object(members) => waiting.extend(members.iter().map(|(key, member)| (&**key, member))),
            Value::String(text) => {
                let quoted = json.to_string();
                // A string that is spelt in another way could not be replaced.
                let written = value.contains(&quoted).then(|| &quoted[1..quoted.len() - 1])?;
                // In a credential, `secret_key` is the service's, and so may be any string that looks random.
                let own = secrets_in(inner, written, None);
                let is_hidden = !own.is_empty() && own.iter().all(|secret| secret.class != Class::Local);
                let may_be_key = !own.is_empty() || text.len() >= SHORTEST_SEARCHED && !is_words(text);
                let as_outer = (!is_hidden && may_be_key).then(|| secrets_in(name, written, None));
                found.extend(as_outer.filter(|it| !it.is_empty()).unwrap_or(own));
            }
            _ => {}
        }
    }
    Some(found).filter(|found| !found.is_empty())
}
