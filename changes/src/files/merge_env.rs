//! Merges two edits of an env file. By lines, two additions at the end conflict, and so do neighbouring variables.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::merge::merge_cleanly;
use credentials::secrets::{dotenv, names};

/// What to do with a variable that both sides have changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnClash {
    Fail,
    /// Ours stays as a comment, since it may be the only copy of a key.
    TakeTheirs,
}

/// Each line, or the lines of an assignment, under the variable's name or else its own text.
fn keyed(text: &[u8]) -> Vec<(Vec<u8>, &[u8])> {
    let pairs = dotenv::entries(text).into_iter().map(|entry| match entry.setting {
        Some(setting) if !entry.text.trim_ascii_start().starts_with(b"#") => {
            (setting.name.into_bytes(), entry.text)
        }
        _ => (entry.text.trim_ascii().to_vec(), entry.text),
    });
    pairs.collect()
}

/// Merges the base, ours and theirs by lines, and failing that by variables if `path` names an env file.
pub(crate) fn merge_env(path: &Path, texts: [&[u8]; 3], on_clash: OnClash) -> Option<Vec<u8>> {
    if let Some(merged) = merge_cleanly(texts) {
        return Some(merged);
    }
    path.file_name().filter(|name| names::is_env(name))?;
    let entries = texts.map(keyed);
    let [base, ours, theirs] = entries.each_ref().map(|entries| {
        let mut by_key = HashMap::<&[u8], Vec<&[u8]>>::new();
        entries.iter().for_each(|(key, text)| by_key.entry(key).or_default().push(text.trim_ascii_end()));
        by_key
    });
    let is_taken =
        |key: &[u8]| !key.is_empty() && theirs.get(key) != base.get(key) && theirs.get(key) != ours.get(key);
    let clashes = |key: &[u8]| is_taken(key) && ours.get(key) != base.get(key);
    if on_clash == OnClash::Fail && base.keys().chain(theirs.keys()).any(|key| clashes(key)) {
        return None;
    }
    let (mut merged, mut written) = (Vec::new(), HashSet::new());
    let mut put_theirs = |key, merged: &mut Vec<u8>| {
        let lines = theirs.get(key).filter(|_| written.insert(key));
        for line in lines.into_iter().flatten() {
            merged.extend((!merged.is_empty() && !merged.ends_with(b"\n")).then_some(b'\n'));
            merged.extend([line, &b"\n"[..]].concat());
        }
    };
    for (key, text) in &entries[1] {
        if clashes(key) {
            merged.extend(dotenv::as_comment(text).bytes());
        }
        if is_taken(key) { put_theirs(&**key, &mut merged) } else { merged.extend(*text) }
    }
    for (key, _) in entries[2].iter().filter(|(key, _)| is_taken(key)) {
        put_theirs(key, &mut merged);
    }
    Some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: [&str; 3], on_clash: OnClash) -> Option<String> {
        let merged = merge_env(Path::new(".env"), texts.map(str::as_bytes), on_clash)?;
        Some(String::from_utf8_lossy(&merged).into())
    }

    #[test]
    fn only_one_variable_with_two_new_values_clashes() {
        for (texts, expected) in [
            (["A=1\n", "A=1\nB=2", "A=1\n# why\nC=3\n"], "A=1\nB=2\n# why\nC=3\n"),
            (["A=1\nB=1\nC=1\n", "A=2\nB=1\nC=2\n", "A=1\nC=1\nD=\"a\nb\"\n"], "A=2\nC=2\nD=\"a\nb\"\n"),
            (["A=1\nB=1\n", "A=2\nB=1\n", "A=1\nB=2\n"], "A=2\nB=2\n"),
        ] {
            assert_eq!(merged(texts, OnClash::Fail).as_deref(), Some(expected));
        }
        let clash = ["A=1\nB=1\n", "A=2\nB=2\n", "A=3\nB=1\n"];
        assert_eq!(merged(clash, OnClash::Fail), None);
        assert_eq!(merged(clash, OnClash::TakeTheirs).as_deref(), Some("# A=2\nA=3\nB=2\n"));
    }
}
