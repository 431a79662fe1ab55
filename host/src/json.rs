//! Reads JSON as agents write it.

use serde_json::Value;

/// Parses JSON that may have a BOM, comments and trailing commas, as that of gemini and opencode does.
pub fn parse_json(text: &[u8]) -> Option<Value> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    // Many of the files that are tried are in another format, which their first character shows.
    let may_have_comments = matches!(text.trim_ascii_start(), [b'{' | b'[' | b'/', ..]);
    let lenient = || may_have_comments.then(|| serde_json::from_slice(&without_comments(text)).ok())?;
    serde_json::from_slice(text).ok().or_else(lenient)
}

fn without_comments(mut text: &[u8]) -> Vec<u8> {
    let (mut plain, mut in_string) = (Vec::<u8>::new(), false);
    loop {
        let after =
            |end: &[u8]| memchr::memmem::find(&text[2..], end).map_or(text.len(), |at| 2 + at + end.len());
        let (length, kept) = match text {
            [] => return plain,
            [b'\\', _, ..] => (2, true),
            [b'/', b'/', ..] if !in_string => (after(b"\n"), false),
            [b'/', b'*', ..] if !in_string => (after(b"*/"), false),
            [b'}' | b']', ..] if !in_string => {
                plain.truncate(plain.trim_ascii_end().len());
                plain.pop_if(|last| *last == b',');
                (1, true)
            }
            [byte, ..] => {
                in_string ^= *byte == b'"';
                (1, true)
            }
        };
        plain.extend(if kept { &text[..length] } else { &b" "[..] });
        text = &text[length..];
    }
}

/// `template` with each `{/a/b}` replaced by the text at that pointer in `json`, put through `escape`. `None` if there
/// is no text at one of them.
pub fn filled(template: &str, json: &Value, escape: impl Fn(&str) -> String) -> Option<String> {
    let (mut done, mut rest) = (String::new(), template);
    while let Some(start) = rest.find("{/")
        && let Some((pointer, after)) = rest[start + 1..].split_once('}')
    {
        done += &rest[..start];
        done += &escape(json.pointer(pointer)?.as_str()?);
        rest = after;
    }
    Some(done + rest)
}
