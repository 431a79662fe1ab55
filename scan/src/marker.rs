//! Overwrites a secret in place, so that lengths stay true and the text around it stays valid.

use std::ops::Range;

/// Letters alone, which are valid in a URL, a header, a JSON string and base64. It is cut or padded to fit.
pub const MARKER: &str = "REDACTEDbyEGRESSJAIL";
const PADDING: u8 = b'X';

/// `range` is in `text`. `out` is a copy of `text` from `from` on, and gets the part of the marker that it has
/// room for.
pub fn overwrite(text: &[u8], range: Range<usize>, out: &mut [u8], from: usize) {
    // It may be a number in JSON.
    let is_number = text[range.clone()].iter().all(u8::is_ascii_digit);
    let mut marker =
        MARKER.bytes().chain(std::iter::repeat(PADDING)).map(|byte| if is_number { b'1' } else { byte });
    let mut at = range.start;
    while at < range.end && unfinished_escape(&text[..at]) > 0 {
        at += 1;
    }
    while at < range.end {
        // Line breaks stay, escaped or not, and so does a quote that may end a string. Any other escape goes whole.
        let (length, stays) = match &text[at..] {
            [b'\r' | b'\n' | b'"', ..] => (1, true),
            [b'\\', b'n' | b'r', ..] => (2, true),
            [b'\\', _, ..] => (2, false),
            _ => (1, false),
        };
        for (at, byte) in (at..at + length).filter(|_| !stays).zip(marker.by_ref()) {
            if let Some(place) = at.checked_sub(from).and_then(|at| out.get_mut(at)) {
                *place = byte;
            }
        }
        at += length;
    }
}

/// How many of the next bytes belong to an escape that `before` ends in.
fn unfinished_escape(before: &[u8]) -> usize {
    let escapes = |text: &[u8]| text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    let digits = |count: usize| {
        let (lead, digits) = before.split_at_checked(before.len().checked_sub(count)?)?;
        let is_unicode = lead.strip_suffix(b"u").is_some_and(escapes);
        (is_unicode && digits.iter().all(u8::is_ascii_hexdigit)).then_some(4 - count)
    };
    if escapes(before) { 1 } else { (0..4).find_map(digits).unwrap_or(0) }
}
