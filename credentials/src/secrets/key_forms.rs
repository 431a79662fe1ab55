//! Finds the keys whose form names their service, in a text of any syntax.

use std::collections::HashSet;

use super::finder::Setting;
use super::names::in_name;

/// No form is shorter.
const SHORTEST_KEY: usize = 20;
/// An AWS key's id is of no use alone, and Google's keys are built into apps, where a placeholder would break them.
const LEFT_ALONE: [&str; 3] = ["AKIA", "ASIA", "AIza"];
/// How far before a key its name is sought.
const MAX_LEAD_BYTES: usize = 256;
/// For a key with no name before it on its line.
const UNNAMED: &str = "KEY";

/// Each under the name that is assigned to last before it.
pub fn keys_by_form(text: &[u8]) -> Vec<Setting> {
    let is_key = |word: &&[u8]| {
        word.len() >= SHORTEST_KEY
            && word.iter().any(u8::is_ascii_digit)
            && !LEFT_ALONE.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
            && scan::form_of(word).is_some_and(|form| form.domains().next().is_some())
    };
    let mut found = Vec::new();
    for line in text.split(|byte| *byte == b'\n').filter(|line| line.len() >= SHORTEST_KEY) {
        let words = line.split(|byte| !byte.is_ascii_alphanumeric() && !b"_-.".contains(byte));
        let words = words.map(|word| word.strip_prefix(b"-").unwrap_or(word));
        for key in words.map(|word| word.strip_suffix(b".").unwrap_or(word)).filter(is_key) {
            let name = name_before(line, key.as_ptr().addr() - line.as_ptr().addr());
            found.push(Setting::new(&name, &String::from_utf8_lossy(key)));
        }
    }
    found
}

/// Those of them that the settings which are `known` in `text` have not accounted for.
pub(crate) fn further_keys<'a>(text: &[u8], known: impl Iterator<Item = &'a Setting>) -> Vec<Setting> {
    let mut keys = keys_by_form(text);
    if !keys.is_empty() {
        let texts =
            known.flat_map(|it| it.secrets().into_iter().map(|secret| secret.text).chain([it.value.clone()]));
        let texts = HashSet::<_>::from_iter(texts);
        keys.retain(|key| !texts.contains(&key.value));
    }
    keys
}

fn name_before(line: &[u8], at: usize) -> String {
    let before = String::from_utf8_lossy(&line[at.saturating_sub(MAX_LEAD_BYTES)..at]);
    let named = before.rsplit_once(['=', ':']).map_or("", |(named, _)| named);
    named.rsplit(|c| !in_name(c)).find(|word| !word.is_empty()).unwrap_or(UNNAMED).into()
}

/// What precedes the only use of `key` in `line`, less blanks and quotes. `None` unless the key ends a word there.
pub fn lead_of(line: &[u8], key: &str) -> Option<Vec<u8>> {
    let [at] = Vec::from_iter(memchr::memmem::find_iter(line, key))[..] else { return None };
    let is_layout = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
    line.get(at + key.len()).is_none_or(is_layout).then_some(())?;
    Some(line[..at].iter().copied().filter(|byte| !is_layout(byte)).collect())
}
