//! Finds the variables that a script sets, wherever on a line, in the syntax of sh, fish and csh.

use std::ops::Range;

use super::names::in_name;

/// Starts a line of fish's file of universal variables, which has `NAME:value` and no quotes.
const UNIVERSAL: &str = "SETUVAR ";
/// How much of a line is read as what leads up to a name.
const MAX_LEAD_BYTES: usize = 1024;

pub(crate) struct Assignment {
    pub(crate) name: String,
    /// Its place in the script, with any quotes.
    pub(crate) value: Range<usize>,
    /// Whether the file knows quotes.
    pub(crate) may_quote: bool,
}

/// In order. One that lies within the value of another is left out.
pub(crate) fn assignments(script: &[u8]) -> Vec<Assignment> {
    let (mut found, mut start) = (Vec::<Assignment>::new(), 0);
    let set = memchr::memmem::Finder::new("set");
    for line in script.split_inclusive(|byte| *byte == b'\n') {
        let universal = line.starts_with(UNIVERSAL.as_bytes());
        let [one, two, three] = if universal {
            *b":::"
        } else if set.find(line).is_some() {
            *b"= \t"
        } else {
            *b"==="
        };
        for at in memchr::memchr3_iter(one, two, three, line).map(|at| start + at) {
            if found.last().is_some_and(|last| at < last.value.end) {
                continue;
            }
            let before = String::from_utf8_lossy(&script[start.max(at.saturating_sub(MAX_LEAD_BYTES))..at]);
            if let Some((name, value)) = assignment(&before, script, at) {
                found.push(Assignment { name: name.into(), value, may_quote: !universal });
            }
        }
        start += line.len();
    }
    found
}

/// The name that ends `before` and the place of its value, if `script[at]` parts them as in `NAME=value`, or in
/// fish's and csh's forms of it. A name in lower case is a script's own unless it is exported on the spot,
/// or names a proxy.
fn assignment<'a>(before: &'a str, script: &[u8], at: usize) -> Option<(&'a str, Range<usize>)> {
    let (lead, name) = before.split_at(before.trim_end_matches(in_name).len());
    if name.is_empty() || !(lead.is_empty() || lead.ends_with([' ', '\t', ';', '#', '\'', '"'])) {
        return None;
    }
    let mut verb = "";
    let mut exported = false;
    let mut start = at + 1;
    for word in
        lead.rsplit([' ', '\t', ';', '#', '\'', '"']).filter(|word| !word.is_empty() && !word.contains('='))
    {
        verb = word;
        exported |= ["export", "setenv"].contains(&word) || word.starts_with('-') && word.contains('x');
        if !word.starts_with('-') || ["-q", "-e", "--query", "--erase"].contains(&word) {
            break;
        }
    }
    if script[at].is_ascii_whitespace() {
        ["set", "setenv"].contains(&verb).then_some(())?;
        start += script[start..].iter().take_while(|byte| b" \t".contains(byte)).count();
    }
    (exported || name.ends_with("proxy") || !name.starts_with(|c: char| c.is_ascii_lowercase()))
        .then_some(())?;
    let rest = &script[start..];
    let line = rest.split(|byte| *byte == b'\n').next()?;
    let length = match (open_quote(lead), rest.first()?) {
        _ if lead.starts_with(UNIVERSAL) => line.len(),
        (None, b'"' | b'\'') => word_length(rest, None)?,
        (None | Some(b'#'), _) | (_, b'"' | b'\'') => word_length(line, None)?,
        (quote, _) => word_length(line, quote)?,
    };
    (!matches!(&rest[..length], b"" | b"=")).then_some((name, start..start + length))
}

/// The quote that is open at the end of `text`, as in an alias, or `#` in a comment.
fn open_quote(text: &str) -> Option<u8> {
    text.bytes().fold(None, |open, byte| match (open, byte) {
        (None, b'"' | b'\'' | b'#') => Some(byte),
        (Some(quote), b'"' | b'\'') if quote == byte => None,
        _ => open,
    })
}

/// Of the first word, which also ends at the quote that it stands in. `None` if it is not complete.
fn word_length(text: &[u8], quote: Option<u8>) -> Option<usize> {
    let (mut open, mut escaped) = (Vec::new(), false);
    for (at, &c) in text.iter().enumerate() {
        match (open.last(), c) {
            _ if std::mem::take(&mut escaped) => {}
            (None, _) if Some(c) == quote => return Some(at),
            (Some(&closer), c) if c == closer => drop(open.pop()),
            (Some(b'\''), _) => {}
            (_, b'\\') => escaped = true,
            (Some(b'"'), b'(') if !text[..at].ends_with(b"$") => {}
            (_, b'(') => open.push(b')'),
            (_, b'"' | b'`') | (None | Some(b')' | b'`'), b'\'') => open.push(c),
            (None, b' ' | b'\t' | b'\r' | b'\n' | b';' | b'&' | b'|' | b')') => return Some(at),
            _ => {}
        }
    }
    (open.is_empty() && !escaped).then_some(text.len())
}
