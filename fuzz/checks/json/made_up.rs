//! Makes up texts from the words that the checks look for. Most are JSON, and the rest nearly so.

use crate::pieces::Dice;
use crate::planted;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "a", "a", "b", "b", "A", "_a", r"\u0061", "url", "url", "U_rl", "tools", "toolſ", "type", "hosts", "Hosts", "data",
    "thinking", "signature", "media_type", "encrypted_content", r"d\u0061ta", "", r"\\", "<>",
];
#[rustfmt::skip]
const STRINGS: &[&str] = &[
    "https://near/", r"https:\/\/near/", "near", "https://far/", r"f\u0061r", "fetch_1", "thinking", "image/png",
    "redacted_thinking", "QUJD", "data:image/png;base64,<>", "<>", r"\n<>\\", "",
];
const IN_STRINGS: &[&str] =
    &["a", "b c", "é", "😀", r#"\""#, r"\\", r"\n", r"\u00e9", r"\ud83d\ude00", "{", "]", ":"];
const OTHERS: &[&str] =
    &["null", "true", "false", "0", "-0", "12", "-1.5e+3", "2E-2", "18446744073709551616"];
/// serde_json passes over these, and builds no tree of them.
const BROKEN: &[&str] = &[r#""\ud800""#, r#""\udc00a""#, "1e999"];
/// Objects that random keys would seldom make.
const OBJECTS: &[&str] = &[
    r#""type": "thinking", "thinking": "so <>", "signature": "QUJD""#,
    r#""media_type": "image/png", "data": "<>""#,
    r#""type": "fetch_1", "hosts": ["near"]"#,
    r#""tools": [{"type": "fetch_1", "hosts": "near"}]"#,
];
const DAMAGE: &[u8] = b"\"\\,:[]{}0-+.eEux \t\n\x0c\x00\x1f\x7f\x80\xc3\xff";

pub fn text(dice: &mut Dice) -> Vec<u8> {
    let mut text = planted(value(dice, 0).as_bytes());
    if dice.below(3) == 0 {
        let (at, other) = (dice.below(text.len()), DAMAGE[dice.below(DAMAGE.len())]);
        match dice.below(4) {
            0 => text.truncate(at),
            1 => drop(text.remove(at)),
            2 => text.insert(at, other),
            _ => text[at] = other,
        }
    }
    text
}

fn value(dice: &mut Dice, depth: usize) -> String {
    let space = pick(dice, &["", "", " ", "\r\n\t"]);
    let kind = if depth == 0 { dice.below(4) } else { dice.below(8) + depth.saturating_sub(3) };
    let text = match kind {
        0..3 => {
            let mut members = Vec::from_iter((0..dice.below(5)).map(|_| member(dice, depth)));
            if dice.below(3) == 0 {
                members.insert(dice.below(members.len() + 1), pick(dice, OBJECTS).into());
            }
            format!("{{{}{space}}}", members.join(","))
        }
        3 => format!(
            "[{}{space}]",
            Vec::from_iter((0..dice.below(4)).map(|_| value(dice, depth + 1))).join(",")
        ),
        _ if dice.below(40) == 0 => pick(dice, BROKEN).into(),
        4 => pick(dice, OTHERS).into(),
        // Long enough for an escape to lie anywhere in a block of the reader's, or across two.
        5 => format!("\"{}\"", String::from_iter((0..dice.below(70)).map(|_| pick(dice, IN_STRINGS)))),
        _ => format!("\"{}\"", pick(dice, STRINGS)),
    };
    format!("{space}{text}{space}")
}

fn member(dice: &mut Dice, depth: usize) -> String {
    let key = if dice.below(60) == 0 { r"a\ud800" } else { pick(dice, KEYS) };
    format!("\"{key}\"{}:{}", pick(dice, &["", " "]), value(dice, depth + 1))
}

fn pick(dice: &mut Dice, words: &[&'static str]) -> &'static str {
    words[dice.below(words.len())]
}
