//! The backslash escapes of `$'...'`, `printf` and `echo -e`.

/// `echo` writes octal as `\0nnn`, where the others write `\nnn`.
pub fn decode(text: &str, echo: bool) -> String {
    let mut decoded = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        let (b'\\', Some((&letter, after))) = (byte, rest.split_first()) else {
            decoded.push(byte);
            continue;
        };
        let from_letter = std::mem::replace(&mut rest, after);
        let hex_follows = rest.first().is_some_and(u8::is_ascii_hexdigit);
        match letter {
            b'a' => decoded.push(7),
            b'b' => decoded.push(8),
            b'e' | b'E' => decoded.push(27),
            b'f' => decoded.push(12),
            b'n' => decoded.push(b'\n'),
            b'r' => decoded.push(b'\r'),
            b't' => decoded.push(b'\t'),
            b'v' => decoded.push(11),
            b'\\' | b'\'' | b'"' | b'?' => decoded.push(letter),
            b'0' if echo => decoded.push(number(&mut rest, 8, 3) as u8),
            b'0'..=b'7' => {
                rest = from_letter;
                decoded.push(number(&mut rest, 8, 3) as u8);
            }
            b'x' if hex_follows => decoded.push(number(&mut rest, 16, 2) as u8),
            b'x' if rest.starts_with(b"{") => {
                rest = &rest[1..];
                decoded.push(number(&mut rest, 16, usize::MAX) as u8);
                rest = rest.strip_prefix(b"}").unwrap_or(rest);
            }
            b'u' | b'U' if hex_follows => {
                let code = number(&mut rest, 16, if letter == b'u' { 4 } else { 8 });
                let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
                decoded.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            b'c' if !rest.is_empty() => {
                decoded.push(rest[0] & 0x1f);
                rest = &rest[1..];
            }
            _ => decoded.extend([b'\\', letter]),
        }
    }
    String::from_utf8_lossy(&decoded).into_owned()
}

fn number(rest: &mut &[u8], radix: u32, most: usize) -> u32 {
    let digits = rest.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (count, value) =
        digits.fold((0, 0u32), |(count, value), digit| (count + 1, value.wrapping_mul(radix) | digit));
    *rest = &rest[count..];
    value
}
