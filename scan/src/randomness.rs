//! Tells generated text from what a person would write.

/// For each letter, those that often follow it in English and in code.
#[rustfmt::skip]
const FOLLOWERS: [&[u8]; 26] = [
    b"bcdgilmnprstuy", b"aelou", b"aehikorut", b"aeio", b"acdlmnrstvxy", b"aeior", b"aehior", b"aeio",
    b"acdeglmnorstv", b"", b"e", b"adeiouy", b"aeiop", b"acdegiost", b"cdfklmnprstuw", b"aelor", b"u",
    b"adeiosty", b"aceihoptu", b"aehiorsuy", b"celmnprst", b"aei", b"aehio", b"", b"o", b"",
];
/// Fewer pairs than this say nothing.
const MIN_PAIRS: usize = 6;

/// Whether the second character is no surprise: it repeats the first, counts on from it, or follows it in words.
fn is_expected(first: u8, second: u8) -> bool {
    let in_word = first.is_ascii_alphabetic()
        && (second.is_ascii_lowercase() || first.is_ascii_uppercase())
        && FOLLOWERS[usize::from(first.to_ascii_lowercase() - b'a')].contains(&second.to_ascii_lowercase());
    in_word || second.wrapping_sub(first) <= 1
}

/// About a quarter of the pairs in random text are expected, and nine tenths of those in words.
pub fn looks_random(text: &[u8]) -> bool {
    let pairs =
        || text.array_windows().filter(|pair: &&[u8; 2]| !pair.iter().any(|byte| b" -_.:/@".contains(byte)));
    let (all, expected) =
        (pairs().count(), pairs().filter(|[first, second]| is_expected(*first, *second)).count());
    all >= MIN_PAIRS && expected * 5 < all * 3
}

/// Whether a word stands in the text, as in a URL or a passphrase.
pub fn has_words(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| {
        let surprises = word.array_windows().filter(|[first, second]| !is_expected(*first, *second)).count();
        word.len() >= 4 && word.iter().all(u8::is_ascii_alphabetic) && surprises * 5 <= word.len()
    })
}
