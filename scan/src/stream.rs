//! Scans a stream in overlapping windows. No byte comes out before it has been searched.

use std::ops::Range;
use std::sync::Arc;

use crate::containers::{Containers, Window, WorkBudget};
use crate::encoded::EncodedArchive;
use crate::search::{Hit, MAX_PIECE_TEXT_BYTES, TextSearch, is_plain};
use crate::{Coding, Finding, Scanner, Stop, marker};

/// How much is gathered before it is searched, unless it is asked for sooner.
const WINDOW_BYTES: usize = 256 << 10;
/// Searched again with the next window, both behind and ahead of the cut. It spans the longest private key.
const OVERLAP_BYTES: usize = 8 << 10;
/// Different secrets that one report names.
const MAX_FINDINGS: usize = 64;

/// What to hold back of what has arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The end of the stream, or of a message. If more follows all the same, the rest of a secret is still found.
    Nothing,
    /// The sender has paused: an unfinished word stays, and unfinished compressed data.
    Word,
    /// More is on its way: enough stays to find a secret that spans the cut.
    Overlap,
}

/// What a search came upon in the bytes that it let out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What was overwritten.
    pub findings: Vec<Finding>,
    /// A format that went out unread.
    pub unreadable: Option<&'static str>,
}

/// Searches bytes that arrive in pieces, and holds back only what could be the start of a secret.
pub struct Stream {
    scanner: Arc<Scanner>,
    nesting: usize,
    pieces: bool,
    is_repeated: bool,
    /// Until a window needs the full search.
    seems_plain: bool,
    /// As it arrived. The first `released` bytes have gone out, and stay as context.
    buffer: Vec<u8>,
    released: usize,
    /// Of the buffer in the stream.
    offset: u64,
    containers: Containers,
    /// Encoded data that the last window ended in.
    encoded: Option<EncodedArchive>,
    /// The place in the stream of a secret whose end is still held. The next search may not see its start.
    split_secret: Option<Range<u64>>,
    budget: WorkBudget,
    report: Report,
}

impl Stream {
    /// A stream at its start, which looks for what `scanner` knows.
    pub fn new(scanner: Arc<Scanner>) -> Self {
        Self::nested(scanner, 0)
    }

    pub(crate) fn nested(scanner: Arc<Scanner>, nesting: usize) -> Self {
        let (containers, budget, report) = (Containers::default(), WorkBudget::new(), Report::default());
        Self {
            scanner,
            nesting,
            pieces: true,
            is_repeated: false,
            seems_plain: true,
            buffer: Vec::new(),
            released: 0,
            offset: 0,
            containers,
            encoded: None,
            split_secret: None,
            budget,
            report,
        }
    }

    /// Leaves out the search for short pieces, the one part that depends on what other streams have carried.
    pub fn without_pieces(self) -> Self {
        Self { pieces: false, ..self }
    }

    /// For text that will be sent again. A window that the scanner has found clean is not searched a second time.
    pub fn repeated(self) -> Self {
        Self { is_repeated: true, ..self }
    }

    /// For data in `coding` whose text has been searched already. Only what it has beside that text is looked for.
    pub fn without_opening(mut self, coding: Coding) -> Self {
        // Data in the other codings could be read in more than one way, and each is tried.
        if matches!(coding, Coding::Gzip | Coding::Zstd) {
            self.containers.pass_over_first_magic();
        }
        self
    }

    /// Whether [`Stream::push`] would take this many bytes without searching yet.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.held() + bytes < WINDOW_BYTES
    }

    /// Takes more, and returns what may go out: often nothing. In all, as many bytes come out as went in.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Stop> {
        let mut out = Vec::new();
        for piece in bytes.chunks(WINDOW_BYTES) {
            self.budget.earn(piece.len());
            self.append(piece);
            if self.held() >= WINDOW_BYTES + self.kept(Keep::Overlap) - OVERLAP_BYTES {
                let released = self.release(Keep::Overlap)?;
                if out.is_empty() { out = released } else { out.extend(released) }
            }
        }
        Ok(out)
    }

    /// [`Stream::push`] and [`Stream::release`] for ordinary text, in a time that the size of a window bounds.
    /// `None` if the bytes need the full search; they have not been taken then.
    pub fn pass_plain(&mut self, bytes: &[u8], keep: Keep) -> Option<Vec<u8>> {
        let before = self.buffer.len();
        let fits = (MAX_PIECE_TEXT_BYTES + 1..=2 * WINDOW_BYTES).contains(&(before + bytes.len()));
        if !fits || !self.seems_plain || self.encoded.is_some() || self.split_secret.is_some() {
            return None;
        }
        self.append(bytes);
        self.seems_plain = self.containers.has_none(&self.buffer) && is_plain(&self.scanner, &self.buffer);
        if !self.seems_plain {
            self.buffer.truncate(before);
            return None;
        }
        self.budget.earn(bytes.len());
        self.budget.note(self.buffer.len());
        self.containers.skip_to(self.offset + self.buffer.len() as u64);
        let cut = self.buffer.len() - self.kept(keep).min(self.held());
        let out = self.buffer[self.released..cut].to_vec();
        self.forget(cut);
        self.shrink_if_idle(keep);
        Some(out)
    }

    /// Gives back a window's room when the sender has paused, which may be for hours.
    fn shrink_if_idle(&mut self, keep: Keep) {
        if keep != Keep::Overlap && self.buffer.capacity() > 2 * self.buffer.len().max(OVERLAP_BYTES) {
            self.buffer = self.buffer.clone();
        }
    }

    /// Searches what has arrived, and returns it with each secret overwritten.
    pub fn release(&mut self, keep: Keep) -> Result<Vec<u8>, Stop> {
        let mut budget = std::mem::replace(&mut self.budget, WorkBudget::new());
        let released = self.release_within(keep, &mut budget);
        self.budget = budget;
        self.shrink_if_idle(keep);
        released
    }

    /// How many bytes have gone in and not come out.
    pub fn held(&self) -> usize {
        self.buffer.len() - self.released
    }

    /// How many bytes have been searched or decompressed, under all encodings together.
    pub fn work(&self) -> u64 {
        self.budget.work
    }

    /// What has been found since the last call. A secret that spans two windows can be in two reports.
    pub fn take_report(&mut self) -> Report {
        let unreadable = self.containers.unreadable.take();
        Report {
            unreadable: self.report.unreadable.take().or(unreadable),
            ..std::mem::take(&mut self.report)
        }
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// For decompressed data, in which a secret cannot be overwritten.
    pub(crate) fn inspect(&mut self, now: bool, budget: &mut WorkBudget) -> Result<(), Stop> {
        if now || self.held() >= WINDOW_BYTES {
            match self.release_within(Keep::Nothing, budget) {
                // Encoded data that is only too much to open may go out, so a secret beside it must still count.
                Err(Stop::Bomb) => {
                    return Err(self
                        .search(budget)
                        .pop()
                        .map_or(Stop::Bomb, |hit| Stop::Packed(hit.finding)));
                }
                released => drop(released?),
            }
        }
        self.report.findings.pop().map_or(Ok(()), |finding| Err(Stop::Packed(finding)))
    }

    /// For decoded data: searches only what is compressed in it. Its plain text is found where it was encoded.
    pub(crate) fn unpack(&mut self, bytes: &[u8], budget: &mut WorkBudget) -> Result<(), Stop> {
        self.append(bytes);
        self.open_containers(budget)?;
        self.forget(self.buffer.len());
        Ok(())
    }

    pub(crate) fn is_open(&self) -> bool {
        self.containers.is_open()
    }

    pub(crate) fn unshown_bytes(&self) -> usize {
        self.containers.unshown_bytes()
    }

    fn open_containers(&mut self, budget: &mut WorkBudget) -> Result<(), Stop> {
        let window = Window {
            scanner: &self.scanner,
            nesting: self.nesting,
            bytes: &self.buffer,
            offset: self.offset,
        };
        self.containers.advance(&window, budget)
    }

    fn release_within(&mut self, keep: Keep, budget: &mut WorkBudget) -> Result<Vec<u8>, Stop> {
        if self.held() == 0 {
            return Ok(Vec::new());
        }
        self.open_containers(budget)?;
        let mut hits = self.search(budget);
        let cut = self.buffer.len() - self.kept(keep).min(self.held());
        let mut out = self.buffer[self.released..cut].to_vec();
        if let Some(hit) =
            hits.iter().find(|hit| self.containers.is_sealed(self.offset + hit.range.start as u64))
        {
            return Err(Stop::Packed(hit.finding.clone()));
        }
        let (offset, end) = (self.offset, self.offset + cut as u64);
        if let Some(Range { start, end }) = self.split_secret {
            let range = start.saturating_sub(offset) as usize..(end - offset) as usize;
            marker::overwrite(&self.buffer, range, &mut out, self.released);
        }
        let found = hits.iter().map(|hit| offset + hit.range.start as u64..offset + hit.range.end as u64);
        let crossing =
            found.chain(self.split_secret.take()).filter(|range| range.start < end && range.end > end);
        self.split_secret = crossing.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end));
        // The longest last, so that a secret which is found in several ways gets one marker.
        hits.sort_by_key(|hit| hit.range.len());
        for hit in hits.into_iter().filter(|hit| hit.range.start < cut && hit.range.end > self.released) {
            marker::overwrite(&self.buffer, hit.range, &mut out, self.released);
            if self.report.findings.len() < MAX_FINDINGS && !self.report.findings.contains(&hit.finding) {
                self.report.findings.push(hit.finding);
            }
        }
        // Encoded data that ended in what is held must still be overwritten next time.
        self.encoded.take_if(|encoded| encoded.end < end);
        self.forget(cut);
        Ok(out)
    }

    fn search(&mut self, budget: &mut WorkBudget) -> Vec<Hit> {
        let carried =
            self.encoded.as_mut().and_then(|encoded| encoded.advance(&self.buffer, self.offset, budget));
        let mut search = TextSearch::new(&self.scanner, budget);
        (search.nesting, search.offset) = (self.nesting, self.offset);
        search.pieces = self.pieces && self.buffer.len() <= MAX_PIECE_TEXT_BYTES;
        let mut hits = if self.is_repeated {
            search.hits_unless_seen(&self.buffer)
        } else {
            search.hits(&self.buffer, 0)
        };
        if search.gave_up || self.encoded.as_ref().is_some_and(|encoded| encoded.gave_up) {
            self.report.unreadable = Some("encoded data that expands too far");
        }
        let end = self.offset + self.buffer.len() as u64;
        match (carried, search.unfinished) {
            (None, Some(next))
                if !self.encoded.as_ref().is_some_and(|last| last.end == end && last.is_open()) =>
            {
                self.encoded = Some(next);
            }
            (Some(hit), Some(next)) if hit.range.end < self.buffer.len() => {
                // The earlier one will not be read again, so overwrite what is held of it now.
                marker::overwrite(&self.buffer.clone(), hit.range.clone(), &mut self.buffer, 0);
                hits.push(hit);
                self.encoded = Some(next);
            }
            (carried, _) => hits.extend(carried),
        }
        hits
    }

    /// Marks all before `cut` as released, and drops what is not needed as context.
    fn forget(&mut self, cut: usize) {
        let dropped = cut.saturating_sub(OVERLAP_BYTES);
        self.buffer.drain(..dropped);
        (self.released, self.offset) = (cut - dropped, self.offset + dropped as u64);
    }

    fn kept(&self, keep: Keep) -> usize {
        let end = self.offset + self.buffer.len() as u64;
        let encoded = self.encoded.as_ref().filter(|encoded| encoded.is_open() && encoded.end == end);
        match keep {
            Keep::Nothing => 0,
            _ if self.containers.is_open() => self.unshown_bytes(),
            // Hex is twice as long as what it holds.
            _ if let Some(encoded) = encoded => 2 * encoded.unshown_bytes(),
            Keep::Overlap => OVERLAP_BYTES,
            Keep::Word => self
                .buffer
                .iter()
                .rev()
                .take(OVERLAP_BYTES)
                .take_while(|byte| byte.is_ascii_graphic())
                .count(),
        }
    }
}
