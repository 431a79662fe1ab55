//! Searches one text, then whatever in it could be an encoding of more text.

use std::ops::Range;
use std::sync::Arc;

use crate::clean_windows::WindowTag;
use crate::containers::{self, WorkBudget};
use crate::encoded::EncodedArchive;
use crate::radix::{self, RadixDecoder, SymbolRun};
use crate::stream::Stream;
use crate::values::Values;
use crate::{Finding, Scanner, Stop, escapes, private_keys, tokens};

/// Two encodings by the agent, and one more by the client that sends them.
const MAX_ENCODINGS: usize = 3;
/// A text up to this size is also searched for short pieces of a value.
pub const MAX_PIECE_TEXT_BYTES: usize = 16 << 10;
/// The least that an encoded piece must decode to.
const MIN_ENCODED_PIECE: usize = 6;
/// What [`is_plain`] decodes of a text: this much, and one byte in so many.
const FREE_PLAIN_BYTES: usize = 4 << 10;
const PLAIN_SHARE: usize = 4;

pub struct Hit {
    pub range: Range<usize>,
    pub finding: Finding,
}

/// Says where a part of a decoded text came from.
pub type SourceMap<'a> = dyn Fn(Range<usize>) -> Range<usize> + 'a;
/// Takes a decoded text.
pub type OnDecoded<'a> = dyn FnMut(&[u8], &SourceMap) + 'a;

/// Maps a place in one text to another. Each mark pairs two places, from which both run on alike.
pub fn place(marks: &[(usize, usize)], at: usize) -> usize {
    marks[..marks.partition_point(|mark| mark.0 <= at)].last().map_or(at, |mark| mark.1 + at - mark.0)
}

/// Whether a text has no secret in it, and little to decode. It opens nothing, so its time is bounded by the text's
/// length. Pieces are looked for, and counted, only in a short one. `false` only means that it needs the full search.
pub fn is_plain(scanner: &Arc<Scanner>, text: &[u8]) -> bool {
    pieces_in_plain(scanner, text).is_some()
}

/// `None` unless the text [`is_plain`]. Otherwise, whether a piece of a value was counted in it.
pub fn pieces_in_plain(scanner: &Arc<Scanner>, text: &[u8]) -> Option<bool> {
    let mut budget = WorkBudget::new();
    let mut search = TextSearch::new(scanner, &mut budget);
    search.pieces = text.len() <= MAX_PIECE_TEXT_BYTES;
    search.allowance = Some(FREE_PLAIN_BYTES + text.len() / PLAIN_SHARE);
    (search.hits(text, 0).is_empty() && !search.gave_up).then_some(search.stateful_steps > 0)
}

pub struct TextSearch<'a> {
    scanner: &'a Arc<Scanner>,
    values: &'a Values,
    budget: &'a mut WorkBudget,
    pub pieces: bool,
    /// How many containers this text is inside.
    pub nesting: usize,
    /// Of the text in its stream.
    pub offset: u64,
    /// Encoded data that the text ends in.
    pub unfinished: Option<EncodedArchive>,
    /// Encoded data that was too much to open.
    pub gave_up: bool,
    /// How much more may be decoded, if there is a limit. Nothing compressed is opened then.
    allowance: Option<usize>,
    /// Counts the steps whose result depends on more than the text.
    stateful_steps: usize,
}

impl<'a> TextSearch<'a> {
    pub fn new(scanner: &'a Arc<Scanner>, budget: &'a mut WorkBudget) -> Self {
        Self {
            scanner,
            values: &scanner.values,
            budget,
            pieces: true,
            nesting: 0,
            offset: 0,
            unfinished: None,
            gave_up: false,
            allowance: None,
            stateful_steps: 0,
        }
    }

    /// [`TextSearch::hits`] for a window that may have been searched before.
    pub fn hits_unless_seen(&mut self, window: &[u8]) -> Vec<Hit> {
        let tag = WindowTag::of(window).filter(|_| !self.pieces);
        if tag.as_ref().is_some_and(|tag| self.scanner.clean_windows.contains(tag)) {
            return Vec::new();
        }
        let hits = self.hits(window, 0);
        // Only a result that rests on nothing but the window and the scanner holds next time.
        if let Some(tag) = tag.filter(|_| hits.is_empty() && self.stateful_steps == 0 && !self.gave_up) {
            self.scanner.clean_windows.insert(tag);
        }
        hits
    }

    pub fn hits(&mut self, text: &[u8], encodings: usize) -> Vec<Hit> {
        self.budget.note(text.len());
        let (scanner, mut hits, mut run) = (self.scanner, Vec::new(), SymbolRun::default());
        let shortest =
            if self.pieces && self.values.has_pieces() { MIN_ENCODED_PIECE } else { self.values.shortest };
        let deeper = encodings < MAX_ENCODINGS;
        let remembers = self.pieces && encodings == 0;
        for range in radix::runs(text, (shortest * 4 / 3).min(tokens::MIN_RUN)) {
            let symbols = &text[range.clone()];
            if !self.charge_allowance(symbols.len()) {
                return hits;
            }
            // Padding and ruled lines: one symbol over and over is no token, and encodes none.
            let is_filler = symbols.first() == symbols.last() && symbols[1..] == symbols[..symbols.len() - 1];
            if scanner.by_form && range.len() >= tokens::MIN_RUN {
                tokens::find(text, range.clone(), is_filler, &mut hits);
            }
            if !deeper
                || is_filler && self.values.is_empty()
                || remembers && scanner.clean_runs.contains(symbols)
            {
                continue;
            }
            let before = (hits.len(), self.stateful_steps);
            run.read(text, &radix::BASE64, range);
            run.texts(shortest, &mut |text, source| self.search_decoded(text, source, encodings, &mut hits));
            self.binaries(text, &run, encodings, &mut hits);
            // Once the allowance has run out, finding nothing says nothing.
            if remembers && !self.gave_up && before == (hits.len(), self.stateful_steps) {
                scanner.clean_runs.insert(symbols);
            }
        }
        if deeper {
            for range in radix::spaced_hex(text, shortest) {
                if !self.charge_allowance(range.len()) {
                    return hits;
                }
                run.read(text, &radix::HEX, range);
                run.texts(shortest, &mut |text, source| {
                    self.search_decoded(text, source, encodings, &mut hits)
                });
            }
            escapes::decode(text, &mut |text, source| {
                self.search_decoded(text, source, encodings, &mut hits);
                hits.extend(self.escaped_binary(text).map(|hit| Hit { range: source(hit.range), ..hit }));
            });
        }
        if scanner.by_form {
            private_keys::find(text, &mut hits);
            hits.retain(|hit| !scanner.ignored.contains(&*hit.finding.fingerprint));
        }
        self.stateful_steps += usize::from(self.values.find(text, self.pieces, &mut hits));
        hits
    }

    fn charge_allowance(&mut self, bytes: usize) -> bool {
        let Some(allowance) = &mut self.allowance else { return true };
        self.gave_up |= bytes > *allowance;
        *allowance = allowance.saturating_sub(bytes);
        !self.gave_up
    }

    fn may_unpack(&mut self) -> bool {
        self.stateful_steps += 1;
        self.charge_allowance(usize::MAX)
    }

    fn search_decoded(&mut self, text: &[u8], source: &SourceMap, encodings: usize, hits: &mut Vec<Hit>) {
        if !self.charge_allowance(text.len()) {
            return;
        }
        hits.extend(
            self.hits(text, encodings + 1).into_iter().map(|hit| Hit { range: source(hit.range), ..hit }),
        );
    }

    fn binaries(&mut self, text: &[u8], run: &SymbolRun, encodings: usize, hits: &mut Vec<Hit>) {
        for (start, radix) in run.binaries() {
            if !self.may_unpack() {
                return;
            }
            let inner = Stream::nested(self.scanner.clone(), self.nesting);
            let mut encoded =
                EncodedArchive::new(RadixDecoder::new(radix), inner, self.offset + start as u64);
            let hit = encoded.advance(text, self.offset, self.budget);
            let is_real = hit.is_some() || encoded.is_open();
            hits.extend(hit);
            self.gave_up |= encoded.gave_up;
            if encodings == 0
                && encoded.end == self.offset + text.len() as u64
                && (is_real || self.unfinished.is_none())
            {
                self.unfinished = Some(encoded);
            }
        }
    }

    /// Compressed data that was written with escapes. The hit reaches to the last byte that is not text.
    fn escaped_binary(&mut self, text: &[u8]) -> Option<Hit> {
        let start = containers::first_magic(text).filter(|_| self.may_unpack())?;
        match Stream::nested(self.scanner.clone(), self.nesting).unpack(&text[start..], self.budget) {
            Err(Stop::Packed(finding)) => {
                let end = text.iter().rposition(|byte| !matches!(byte, b' '..=b'~' | b'\r' | b'\n'))? + 1;
                return Some(Hit { range: start..end.max(start + 1), finding });
            }
            Err(Stop::Bomb) => self.gave_up = true,
            Ok(()) => {}
        }
        None
    }
}
