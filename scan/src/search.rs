//! Searches one text, then whatever in it could be an encoding of more text.

use std::ops::Range;
use std::sync::Arc;

use crate::containers::Budget;
use crate::radix::{self, Run};
use crate::stream::Stream;
use crate::{Finding, Scanner, Stop, escapes, private_keys, tokens};

/// Two encodings by the agent, and one more by the client that sends them.
const MAX_ENCODINGS: usize = 3;
/// A text up to this size is also searched for short pieces of a value.
pub const MAX_PIECE_TEXT_BYTES: usize = 16 << 10;
/// The least that an encoded piece must decode to.
const MIN_ENCODED_PIECE: usize = 6;

pub struct Hit {
    pub range: Range<usize>,
    pub finding: Finding,
}

/// A text that was decoded from a part of another.
pub struct Decoded {
    pub text: Vec<u8>,
    /// For each byte, where in the other text it came from.
    pub sources: Vec<Range<usize>>,
}

pub struct Search<'a> {
    pub scanner: &'a Arc<Scanner>,
    pub pieces: bool,
    pub budget: &'a mut Budget,
    /// How many containers this text is inside.
    pub nesting: usize,
    /// Encoded data that was too much to open.
    pub gave_up: bool,
}

impl Search<'_> {
    pub fn hits(&mut self, text: &[u8], encodings: usize) -> Vec<Hit> {
        let (scanner, mut hits) = (self.scanner, Vec::new());
        let shortest = if self.pieces { MIN_ENCODED_PIECE } else { scanner.values.shortest };
        let deeper = encodings < MAX_ENCODINGS;
        let mut run = Run::default();
        for range in radix::runs(text, (shortest * 4 / 3).min(tokens::MIN_RUN)) {
            if scanner.by_form && range.len() >= tokens::MIN_RUN {
                tokens::find(text, range.clone(), &mut hits);
            }
            if deeper {
                run.read(text, range);
                self.decode(&run, shortest, encodings, &mut hits);
            }
        }
        for range in radix::spaced_hex(text, shortest).filter(|_| deeper) {
            run.read(text, range);
            self.decode(&run, shortest, encodings, &mut hits);
        }
        if deeper {
            escapes::decode(text, |decoded| self.below(decoded, encodings, &mut hits));
        }
        if scanner.by_form {
            private_keys::find(text, &mut hits);
            hits.retain(|hit| !scanner.ignored.contains(&*hit.finding.fingerprint));
        }
        scanner.values.find(text, self.pieces, &mut hits);
        hits
    }

    fn decode(&mut self, run: &Run, shortest: usize, encodings: usize, hits: &mut Vec<Hit>) {
        run.texts(shortest, |decoded| self.below(decoded, encodings, hits));
        run.binaries(|bytes, range| hits.extend(self.packed(bytes).map(|finding| Hit { range, finding })));
    }

    fn below(&mut self, Decoded { text, sources }: Decoded, encodings: usize, hits: &mut Vec<Hit>) {
        for Hit { range, finding } in self.hits(&text, encodings + 1) {
            // The text may have been read backwards.
            let (first, last) = (&sources[range.start], &sources[range.end - 1]);
            hits.push(Hit { range: first.start.min(last.start)..first.end.max(last.end), finding });
        }
    }

    fn packed(&mut self, bytes: &[u8]) -> Option<Finding> {
        let mut inner = Stream::nested(self.scanner.clone(), self.nesting);
        inner.append(bytes);
        match inner.open_containers(self.budget) {
            Err(Stop::Packed(finding)) => return Some(finding),
            Err(Stop::Bomb) => self.gave_up = true,
            Ok(()) => {}
        }
        None
    }
}
