//! Base64 in both alphabets, base32 and hex: at any offset, wrapped in lines, forwards or backwards.

use std::ops::Range;

use crate::containers;
use crate::search::Decoded;

const NO: u8 = 0xff;

struct Radix {
    values: [u8; 256],
    bits: usize,
}

const fn radix(alphabets: &[&[u8]], bits: usize) -> Radix {
    let (mut values, mut alphabet) = ([NO; 256], 0);
    while alphabet < alphabets.len() {
        let mut value = 0;
        while value < alphabets[alphabet].len() {
            values[alphabets[alphabet][value] as usize] = value as u8;
            value += 1;
        }
        alphabet += 1;
    }
    Radix { values, bits }
}

static BASE64: Radix = radix(
    &[
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
    ],
    6,
);
static BASE32: Radix = radix(&[b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567"], 5);
static HEX: Radix = radix(&[b"0123456789abcdef", b"0123456789ABCDEF"], 4);

const fn class(symbols: &Radix, more: &[u8]) -> [bool; 256] {
    let (mut class, mut byte) = ([false; 256], 0);
    while byte < 256 {
        class[byte] = symbols.values[byte] != NO;
        byte += 1;
    }
    byte = 0;
    while byte < more.len() {
        class[more[byte] as usize] = true;
        byte += 1;
    }
    class
}

static IN_RUN: [bool; 256] = class(&BASE64, b"\r\n\\");
static IN_SPACED_HEX: [bool; 256] = class(&HEX, b" :\r\n");

/// The stretches of at least `least` bytes that could be base64, or so one of the narrower encodings, or a token.
pub fn runs(text: &[u8], least: usize) -> impl Iterator<Item = Range<usize>> {
    stretches(text.len(), least, |at| IN_RUN[usize::from(text[at])])
}

/// Hex as `od` and fingerprints write it, that could hold `bytes` bytes.
pub fn spaced_hex(text: &[u8], bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let is_spaced = move |range: &Range<usize>| {
        let gaps = text[range.clone()].iter().filter(|byte| b" :".contains(byte)).count();
        gaps > 0 && range.len() - gaps >= bytes * 2
    };
    stretches(text.len(), bytes * 2, |at| IN_SPACED_HEX[usize::from(text[at])]).filter(is_spaced)
}

/// The maximal ranges below `end`, of at least `least`, in which `holds`. It tests the far end of a candidate
/// first, and so skips most of an ordinary text.
fn stretches(end: usize, least: usize, holds: impl Fn(usize) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let mut known = start;
        while start + least <= end {
            match (known..start + least).rfind(|at| !holds(*at)) {
                Some(gap) => (known, start) = (start + least, gap + 1),
                None => {
                    let found = start..(start + least..end).find(|at| !holds(*at)).unwrap_or(end);
                    start = found.end + 1;
                    return Some(found);
                }
            }
        }
        None
    })
}

/// The symbols of a stretch, without what only spaces them out.
#[derive(Default)]
pub struct Run {
    symbols: Vec<u8>,
    places: Vec<usize>,
}

impl Run {
    pub fn read(&mut self, text: &[u8], range: Range<usize>) {
        self.symbols.clear();
        self.places.clear();
        for at in range {
            let is_line_break = at > 0 && text[at - 1] == b'\\' && b"nr".contains(&text[at]);
            if BASE64.values[usize::from(text[at])] != NO && !is_line_break {
                self.symbols.push(text[at]);
                self.places.push(at);
            }
        }
    }

    /// Calls `found` with each stretch that decodes to at least `least` bytes of text.
    pub fn texts(&self, least: usize, mut found: impl FnMut(Decoded)) {
        self.texts_in::<6>(&BASE64, least, &mut found);
        self.texts_in::<5>(&BASE32, least, &mut found);
        self.texts_in::<4>(&HEX, least, &mut found);
    }

    /// `BITS` repeats `radix.bits` as a constant, which makes the divisions cheap.
    fn texts_in<const BITS: usize>(&self, radix: &Radix, least: usize, found: &mut impl FnMut(Decoded)) {
        let fits = |at: usize| radix.values[usize::from(self.symbols[at])] != NO;
        for range in stretches(self.symbols.len(), least * 8 / BITS, fits) {
            let (symbols, places) = (&self.symbols[range.clone()], &self.places[range]);
            let (count, last) = (symbols.len(), symbols.len() - 1);
            radix.texts::<BITS>(count, least, |at| (symbols[at], places[at]), found);
            radix.texts::<BITS>(count, least, |at| (symbols[last - at], places[last - at]), found);
        }
    }

    /// Calls `found` with what may be compressed data, decoded, and where it is.
    pub fn binaries(&self, mut found: impl FnMut(&[u8], Range<usize>)) {
        /// No compressed secret is shorter.
        const LEAST: usize = 24;
        /// A path or a label may come first, in symbols of the same alphabet.
        const LEAD: usize = 64;
        let Some(room) = self.symbols.len().checked_sub(LEAST) else { return };
        let starts = (0..=room.min(LEAD)).filter(|&at| {
            at == 0 || b"/-_".contains(&self.symbols[at - 1]) || self.places[at - 1] + 1 != self.places[at]
        });
        for (start, radix) in starts.flat_map(|start| [(start, &BASE64), (start, &BASE32), (start, &HEX)]) {
            let mut bytes = radix.bytes(self.symbols[start..].iter().copied());
            if containers::is_compressed(&std::array::from_fn(|_| bytes.next().unwrap_or(0))) {
                let bytes = Vec::from_iter(radix.bytes(self.symbols[start..].iter().copied()));
                found(&bytes, self.places[start]..self.places[self.places.len() - 1] + 1);
            }
        }
    }
}

impl Radix {
    fn bytes(&self, symbols: impl Iterator<Item = u8>) -> impl Iterator<Item = u8> {
        let (mut pending, mut bits) = (0u32, 0);
        let values = symbols.map(|symbol| self.values[usize::from(symbol)]).take_while(|value| *value != NO);
        values.filter_map(move |value| {
            (pending, bits) = (pending << self.bits | u32::from(value), bits + self.bits);
            bits = bits.checked_sub(8)?;
            Some((pending >> bits) as u8)
        })
    }

    /// Decoded at the wrong offset, or if it is no encoding at all, a run is soon not text.
    #[inline(always)]
    fn texts<const BITS: usize>(
        &self,
        count: usize,
        least: usize,
        symbol: impl Fn(usize) -> (u8, usize),
        found: &mut impl FnMut(Decoded),
    ) {
        let value =
            |at: usize| if at < count { u32::from(self.values[usize::from(symbol(at).0)]) } else { 0 };
        // Each bit of a byte at which a symbol can start.
        for offset in (0..8).step_by(1 << BITS.trailing_zeros()) {
            let byte = |number: usize| {
                let (at, skipped) = ((offset + number * 8) / BITS, (offset + number * 8) % BITS);
                let three = (value(at) << BITS | value(at + 1)) << BITS | value(at + 2);
                (three >> (3 * BITS - skipped - 8)) as u8
            };
            let is_text = |number| matches!(byte(number), b' '..=b'~' | b'\t' | b'\n' | b'\r');
            for range in stretches((count * BITS).saturating_sub(offset) / 8, least, is_text) {
                let source = |number: usize| {
                    let ends = [0, 7].map(|bit| symbol((offset + number * 8 + bit) / BITS).1);
                    ends[0].min(ends[1])..ends[0].max(ends[1]) + 1
                };
                found(Decoded {
                    text: range.clone().map(byte).collect(),
                    sources: range.map(source).collect(),
                });
            }
        }
    }
}
