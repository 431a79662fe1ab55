//! A watched value is found whatever surrounds it, under each disguise that the scanner claims to see through.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder};
use scan::{Keep, Scanner, Settings, Stream, Watched};

use crate::pieces::{Dice, Pieces};
use crate::{VALUE, holds};

static SCANNER: LazyLock<Arc<Scanner>> = LazyLock::new(|| {
    // This kind of value remembers nothing from one input to the next.
    let values = Vec::from_iter(Watched::unseen("KEY", VALUE.as_bytes()));
    Scanner::new(Settings { values, by_form: true, ..Settings::default() })
});

pub fn check(input: &[u8]) {
    let mut dice = Dice::of(input);
    let (before, after) = input.split_at(dice.below(input.len() + 1));
    let plain = [before, VALUE.as_bytes(), after].concat();
    // Bare, so that archives in it are whole.
    passed(input, usize::MAX);
    if let Some((out, _)) = passed(&plain, 8) {
        assert!(!holds(&out, &VALUE[VALUE.len() - 16..]));
    }

    let each = |spell: fn(&u8) -> String| String::from_iter(plain.iter().map(spell)).into_bytes();
    let disguise = dice.below(8);
    let sent = match disguise {
        0 => STANDARD.encode(&plain).into(),
        1 => URL_SAFE_NO_PAD.encode(&plain).into(),
        2 => each(|byte| format!("{byte:02x}")),
        3 => each(|byte| format!("%{byte:02X}")),
        4 => plain.iter().rev().copied().collect(),
        5 => gzip(&plain),
        6 => STANDARD.encode(gzip(&plain)).into(),
        _ => {
            let header = [&b"PK\x03\x04\x14\0\x08\0\x08\0"[..], &[0; 20]].concat();
            let mut zip = DeflateEncoder::new(header, Compression::fast());
            zip.write_all(&plain).and_then(|()| zip.finish()).unwrap()
        }
    };
    assert!(passed(&sent, usize::MAX).is_none_or(|(out, found)| found && out != sent), "disguise {disguise}");
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(plain).and_then(|()| gzip.finish()).unwrap()
}

/// What goes out if the sender pauses after every so many pieces, and whether anything was reported. `None` if the
/// stream is stopped.
fn passed(text: &[u8], pieces: usize) -> Option<(Vec<u8>, bool)> {
    let (mut stream, mut out) = (Stream::new(SCANNER.clone()), Vec::new());
    for (count, piece) in (1..).zip(Pieces::of(text)) {
        out.extend(stream.push(piece).ok()?);
        if count % pieces == 0 {
            out.extend(stream.release(Keep::Word).ok()?);
        }
    }
    out.extend(stream.release(Keep::Nothing).ok()?);
    assert_eq!(out.len(), text.len());
    let report = stream.take_report();
    Some((out, !report.findings.is_empty() || report.unreadable.is_some()))
}
