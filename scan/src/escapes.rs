//! Percent escapes, and JSON's and C's numeric ones.

use crate::search::Decoded;

/// Calls `found` with each word that has such an escape, decoded.
pub fn decode(text: &[u8], mut found: impl FnMut(Decoded)) {
    let mut done = 0;
    for at in memchr::memchr2_iter(b'%', b'\\', text) {
        if at < done {
            continue;
        }
        let forwards = escape(&text[at..]).is_some();
        // Backwards an escape is told from chance only in a row of them.
        let backwards =
            text[..at].ends_with(b"00u") || matches!(text[..=at], [.., b'%', _, _, b'%', _, _, b'%']);
        if !forwards && !backwards {
            continue;
        }
        let ends_word = |byte: &u8| b" \t\"'".contains(byte);
        let start = text[done..at].iter().rposition(ends_word).map_or(done, |gap| done + gap + 1);
        done = text[at..].iter().position(ends_word).map_or(text.len(), |gap| at + gap);
        let word = &text[start..done];
        let mut reversed = word.to_vec();
        reversed.reverse();
        let plain = unescape(word, |from, to| start + from..start + to);
        let mirrored = unescape(&reversed, |from, to| done - to..done - from);
        // A word of escapes alone shrinks to a third or less.
        let is_mirrored = mirrored.text.len() * 2 < word.len();
        [Some(plain).filter(|plain| plain.text.len() < word.len()), is_mirrored.then_some(mirrored)]
            .into_iter()
            .flatten()
            .for_each(&mut found);
    }
}

/// The byte that the escape at the start of `text` stands for, and its length.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let byte = |high, low| Some((digit(high)? * 16 + digit(low)?) as u8);
    match text {
        [b'%', high, low, ..] => Some((byte(high, low)?, 3)),
        [b'\\', b'x', high, low, ..] => Some((byte(high, low)?, 4)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => Some((byte(high, low)?, 6)),
        [b'\\', b'/', ..] => Some((b'/', 2)),
        _ => None,
    }
}

fn unescape(word: &[u8], source: impl Fn(usize, usize) -> std::ops::Range<usize>) -> Decoded {
    let mut decoded =
        Decoded { text: Vec::with_capacity(word.len()), sources: Vec::with_capacity(word.len()) };
    let mut at = 0;
    while let [first, rest @ ..] = &word[at..] {
        let doubled = (*first == b'\\' && rest.first() == Some(&b'\\')).then_some((b'\\', 2));
        let (byte, length) = doubled.or_else(|| escape(&word[at..])).unwrap_or((*first, 1));
        decoded.text.push(byte);
        decoded.sources.push(source(at, at + length));
        at += length;
    }
    decoded
}
