//! Base64 in both alphabets, base32 and hex: at any offset, wrapped in lines, forwards or backwards.

use std::ops::Range;

use crate::containers;
use crate::search::{OnDecoded, place};
use crate::stretches::{ByteSet, first_stretch, stretches};

const NO: u8 = 0xff;

pub struct Radix {
    alphabets: [&'static [u8]; 2],
    values: [u8; 256],
    bits: usize,
}

const fn radix(alphabets: [&'static [u8]; 2]) -> Radix {
    let (mut values, mut value) = ([NO; 256], 0);
    while value < alphabets[0].len() {
        values[alphabets[0][value] as usize] = value as u8;
        values[alphabets[1][value] as usize] = value as u8;
        value += 1;
    }
    Radix { alphabets, values, bits: value.ilog2() as usize }
}

pub static BASE64: Radix = radix([
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
]);
static BASE32: Radix = radix([b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567"]);
pub static HEX: Radix = radix([b"0123456789abcdef", b"0123456789ABCDEF"]);
static ALL: [&Radix; 3] = [&BASE64, &BASE32, &HEX];

const HEX_DIGITS: ByteSet = ByteSet::of(HEX.alphabets[0]).with(HEX.alphabets[1]);
/// In mixed case, most of any base64 would pass for base32.
const BASE32_CASES: [ByteSet; 2] = [ByteSet::of(BASE32.alphabets[0]), ByteSet::of(BASE32.alphabets[1])];

/// A shorter row that ends its line is a word, and not a part of an indented block.
const MIN_INDENTED_ROW: usize = 16;

/// Rows of at least `least` symbols and line breaks, with the indented rows that go on from them.
pub fn runs(text: &[u8], least: usize) -> impl Iterator<Item = Range<usize>> {
    const IN_RUN: ByteSet = ByteSet::of(BASE64.alphabets[0]).with(BASE64.alphabets[1]).with(b"\r\n\\");
    let mut at = 0;
    std::iter::from_fn(move || {
        let mut row = first_stretch(text, at, least, &IN_RUN)?;
        let start = row.start;
        while row.len() > MIN_INDENTED_ROW && ends_line(text, row.end - 1) {
            let next = row.end + text[row.end..].iter().take_while(|byte| b" \t".contains(byte)).count();
            row = next..next + text[next..].iter().take_while(|byte| IN_RUN.contains(**byte)).count();
        }
        at = row.end;
        Some(start..row.end)
    })
}

/// Hex as `od`, fingerprints and arrays of bytes write it, that could hold `bytes` bytes. A form has a plus for a space.
pub fn spaced_hex(text: &[u8], bytes: usize) -> impl Iterator<Item = Range<usize>> {
    const SPACED: ByteSet = HEX_DIGITS.with(b" :+\r\n");
    const SEPARATED: ByteSet = SPACED.with(b"\t,;.-_|xX");
    const SEPARATORS: ByteSet = ByteSet::of(b" :+\r\n\t,;.-_|");
    // An unbroken row, such as a hash, is one of `runs`.
    let is_broken = |range: &Range<usize>| first_stretch(&text[range.clone()], 0, 1, &SEPARATORS).is_some();
    stretches(text, bytes * 2, &SEPARATED).filter(is_broken).flat_map(move |range| {
        let stretch = &text[range.clone()];
        let is_spaced = move |inner: &Range<usize>| {
            let inner = stretch[inner.clone()].trim_ascii();
            inner.iter().filter(|byte| HEX_DIGITS.contains(**byte)).count() >= bytes * 2
                && memchr::memchr3(b' ', b':', b'+', inner).is_some()
        };
        let start = range.start;
        let spaced = stretches(stretch, bytes * 2, &SPACED).filter(is_spaced);
        // Dates and lists of numbers have the other separators too, but not so many pairs of digits in a row.
        let is_paired =
            !stretch.iter().all(|byte| SPACED.contains(*byte)) && has_pairs(stretch, bytes.max(8));
        spaced
            .filter(move |_| !is_paired)
            .map(move |it| start + it.start..start + it.end)
            .chain(is_paired.then_some(range))
    })
}

/// Whether `count` bytes follow each other as groups of two or four digits, with or without `0x`.
fn has_pairs(stretch: &[u8], count: usize) -> bool {
    let groups = stretch.split(|byte| !byte.is_ascii_alphanumeric()).filter(|group| !group.is_empty());
    let lengths =
        groups.map(|group| if let [b'0', b'x' | b'X', rest @ ..] = group { rest.len() } else { group.len() });
    let mut in_a_row = 0;
    lengths.into_iter().any(|length| {
        in_a_row = if matches!(length, 2 | 4) { in_a_row + length / 2 } else { 0 };
        in_a_row >= count
    })
}

/// The symbols that a value alone decides, in each encoding and at each offset.
pub fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let bit = |at: usize| usize::from(value[at / 8] >> (7 - at % 8) & 1);
    let mut spellings = Vec::new();
    for (Radix { bits, .. }, alphabet) in
        ALL.iter().flat_map(|radix| radix.alphabets.map(|one| (*radix, one)))
    {
        let symbol = |at: usize| alphabet[(at..at + bits).fold(0, |number, at| number << 1 | bit(at))];
        for offset in (0..*bits).step_by(1 << bits.trailing_zeros()) {
            spellings.push((offset..=value.len() * 8 - bits).step_by(*bits).map(symbol).collect());
        }
    }
    spellings
}

/// The symbols of a stretch, without what only spaces them out.
#[derive(Default)]
pub struct SymbolRun {
    symbols: Vec<u8>,
    /// Where each unbroken row starts, among the symbols and in the text.
    marks: Vec<(usize, usize)>,
    /// Room to decode in.
    packed: Vec<u8>,
}

impl SymbolRun {
    pub fn read(&mut self, text: &[u8], radix: &Radix, Range { start: mut at, end }: Range<usize>) {
        self.symbols.clear();
        self.marks.clear();
        while at < end {
            at += usize::from(is_escaped_break(text, at));
            at += usize::from(radix.bits == 4 && matches!(text[at..end], [b'0', b'x' | b'X', ..]));
            let row = &text[at..end];
            let row = &row[..row.iter().position(|byte| radix.value(*byte) == NO).unwrap_or(row.len())];
            if !row.is_empty() {
                self.marks.push((self.symbols.len(), at));
                self.symbols.extend_from_slice(row);
            }
            at += row.len() + 1;
        }
    }

    /// Calls `found` with each stretch that decodes to at least `least` bytes of text.
    pub fn texts(&mut self, least: usize, found: &mut OnDecoded) {
        let Self { symbols, marks, packed } = self;
        let mut decode = |radix: &Radix, range: Range<usize>| {
            for is_reversed in [false, true] {
                radix.pack(&symbols[range.clone()], is_reversed, packed);
                texts_in_bits(packed, range.len(), radix.bits, least, &mut |text, first_bit| {
                    found(text, &|bytes| {
                        let from = (first_bit + bytes.start * 8) / radix.bits;
                        let to = (first_bit + bytes.end * 8).div_ceil(radix.bits);
                        let (from, to) =
                            if is_reversed { (range.len() - to, range.len() - from) } else { (from, to) };
                        place(marks, range.start + from)..place(marks, range.start + to - 1) + 1
                    });
                });
            }
        };
        if symbols.len() * 6 >= least * 8 {
            decode(&BASE64, 0..symbols.len());
        }
        for class in &BASE32_CASES {
            stretches(symbols, least * 8 / 5, class).for_each(|range| decode(&BASE32, range));
        }
        stretches(symbols, least * 2, &HEX_DIGITS).for_each(|range| decode(&HEX, range));
    }

    /// Where compressed data may start in the text, and in which encoding.
    pub fn binaries(&self) -> impl Iterator<Item = (usize, &'static Radix)> {
        /// No compressed secret is shorter.
        const LEAST: usize = 24;
        /// A path or a line of text may come first, in symbols of the same alphabet.
        const LEAD: usize = 64;
        let end = (self.symbols.len() + 1).saturating_sub(LEAST).min(LEAD);
        let in_path = (1..end).filter(|at| matches!(self.symbols[at - 1], b'/' | b'-' | b'_'));
        let starts = self.marks.iter().map(|mark| mark.0).take_while(move |at| *at < end).chain(in_path);
        starts.filter_map(|at| {
            let radix = ALL.into_iter().find(|radix| radix.starts_compressed(&self.symbols[at..at + 8]))?;
            Some((place(&self.marks, at), radix))
        })
    }
}

fn is_escaped_break(text: &[u8], at: usize) -> bool {
    matches!(text[..=at], [.., b'\\', b'n' | b'r'])
}

fn ends_line(text: &[u8], at: usize) -> bool {
    matches!(text[..=at], [.., b'\n'] | [.., b'\\', b'n'])
}

impl Radix {
    fn value(&self, symbol: u8) -> u8 {
        self.values[usize::from(symbol)]
    }

    /// The bits of up to eight symbols, from the top down.
    #[inline(always)]
    fn join<'s>(&self, symbols: impl Iterator<Item = &'s u8>, bits: usize) -> [u8; 8] {
        let (mut all, mut shift) = (0, 64);
        for symbol in symbols {
            shift -= bits;
            all |= u64::from(self.value(*symbol)) << shift;
        }
        all.to_be_bytes()
    }

    fn starts_compressed(&self, symbols: &[u8]) -> bool {
        if !containers::FIRST_BYTES.iter().any(|first| first >> (8 - self.bits) == self.value(symbols[0])) {
            return false;
        }
        let [one, two, three, four, ..] = self.join(symbols.iter(), self.bits);
        containers::is_compressed(&[one, two, three, four])
            && symbols.iter().all(|symbol| self.value(*symbol) != NO)
    }

    /// Writes the bits of the symbols, then at least eight zero bytes.
    fn pack(&self, symbols: &[u8], is_reversed: bool, packed: &mut Vec<u8>) {
        match self.bits {
            6 => self.pack_by::<6>(symbols, is_reversed, packed),
            5 => self.pack_by::<5>(symbols, is_reversed, packed),
            _ => self.pack_by::<4>(symbols, is_reversed, packed),
        }
    }

    fn pack_by<const BITS: usize>(&self, symbols: &[u8], is_reversed: bool, packed: &mut Vec<u8>) {
        packed.clear();
        packed.resize((symbols.len() / 8 + 1) * BITS + 8, 0);
        let mut at = 0;
        let mut push = |bytes: [u8; 8]| {
            packed[at..at + 8].copy_from_slice(&bytes);
            at += BITS;
        };
        if is_reversed {
            let (rest, groups) = symbols.as_rchunks::<8>();
            for group in groups.iter().rev() {
                push(self.join(group.iter().rev(), BITS));
            }
            push(self.join(rest.iter().rev(), BITS));
        } else {
            let (groups, rest) = symbols.as_chunks::<8>();
            for group in groups {
                push(self.join(group.iter(), BITS));
            }
            push(self.join(rest.iter(), BITS));
        }
    }
}

/// Calls `found` with each text of at least `least` bytes, at whichever bit it starts, and with that bit.
///
/// No byte of text has its top bit set. So under a text one bit is clear in every packed byte, and a single test of
/// a few bytes rules out all offsets at once.
fn texts_in_bits(
    packed: &[u8],
    symbols: usize,
    bits: usize,
    least: usize,
    found: &mut impl FnMut(&[u8], usize),
) {
    let (width, total) = (least.min(8), symbols * bits);
    // The bits of a byte at which a symbol can start.
    let offsets: u8 = [0xff, 0xaa, 0x88][bits.trailing_zeros() as usize];
    let (mut done, mut at) = ([0; 8], 0);
    while let Some(word) = packed[at..].first_chunk().filter(|_| at + width <= total / 8) {
        let word = u64::from_le_bytes(*word) << (64 - 8 * width);
        let mut clear = offsets & ![32, 16, 8].iter().fold(word, |word, half| word | word >> half) as u8;
        while clear != 0 {
            let offset = clear.leading_zeros() as usize;
            clear ^= 0x80 >> offset;
            let byte = |at: usize| (u16::from_be_bytes([packed[at], packed[at + 1]]) >> (8 - offset)) as u8;
            let is_binary = |at: &usize| !matches!(byte(*at), b' '..=b'~' | b'\t' | b'\n' | b'\r');
            if at < done[offset] {
                continue;
            }
            let count = (total - offset) / 8;
            let end = (at..count).find(is_binary).unwrap_or(count);
            if end >= at + width {
                let start = (done[offset]..at).rfind(is_binary).map_or(done[offset], |gap| gap + 1);
                done[offset] = end + 1;
                if end - start >= least {
                    found(&Vec::from_iter((start..end).map(byte)), start * 8 + offset);
                }
            }
        }
        at = packed.len().min(at + least - width + 1);
    }
}

/// Decodes from a known start, and can go on when more text comes.
pub struct RadixDecoder {
    radix: &'static Radix,
    pending: u32,
    bits: usize,
    /// No symbol has come since the last line break.
    may_be_indented: bool,
}

impl RadixDecoder {
    pub fn new(radix: &'static Radix) -> Self {
        Self { radix, pending: 0, bits: 0, may_be_indented: false }
    }

    /// What the text decodes to from `start` on, and where the encoding ends.
    pub fn read(&mut self, text: &[u8], start: usize) -> (Vec<u8>, usize) {
        let mut bytes = Vec::new();
        for at in start..text.len() {
            if b"\r\n\\".contains(&text[at])
                || is_escaped_break(text, at)
                || self.may_be_indented && b" \t".contains(&text[at])
            {
                self.may_be_indented |= ends_line(text, at);
                continue;
            }
            self.may_be_indented = false;
            let value = self.radix.value(text[at]);
            if value == NO {
                return (bytes, at);
            }
            (self.pending, self.bits) =
                (self.pending << self.radix.bits | u32::from(value), self.bits + self.radix.bits);
            if self.bits >= 8 {
                self.bits -= 8;
                bytes.push((self.pending >> self.bits) as u8);
            }
        }
        (bytes, text.len())
    }
}
