//! Scans a stream in overlapping windows. No byte comes out before it has been searched.

use std::sync::Arc;

use crate::containers::{Budget, Containers, Window};
use crate::search::{MAX_PIECE_TEXT_BYTES, Search};
use crate::{Finding, Scanner, Stop, marker};

/// How much is gathered before it is searched, unless it is asked for sooner.
const WINDOW_BYTES: usize = 256 << 10;
/// Searched again with the next window, both behind and ahead of the cut. It spans the longest private key.
const OVERLAP_BYTES: usize = 8 << 10;
/// Held back while compressed data is open: zstd shows nothing of a block until its last byte.
const COMPRESSED_BLOCK_BYTES: usize = 136 << 10;
/// Different secrets that one report names.
const MAX_FINDINGS: usize = 64;

/// What to hold back of what has arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The end of the stream, or of a message. If more follows all the same, the rest of a secret is still found.
    Nothing,
    /// The sender has paused: an unfinished word stays, and unfinished compressed data.
    Word,
    Overlap,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What was overwritten.
    pub findings: Vec<Finding>,
    /// A format that went out unread.
    pub unreadable: Option<&'static str>,
}

pub struct Stream {
    scanner: Arc<Scanner>,
    nesting: usize,
    /// As it arrived. The first `released` bytes have gone out, and stay as context.
    buffer: Vec<u8>,
    released: usize,
    /// Of the buffer in the stream.
    offset: u64,
    containers: Containers,
    budget: Budget,
    report: Report,
}

impl Stream {
    pub fn new(scanner: Arc<Scanner>) -> Self {
        Self::nested(scanner, 0)
    }

    pub(crate) fn nested(scanner: Arc<Scanner>, nesting: usize) -> Self {
        let (containers, budget, report) = (Containers::default(), Budget::new(), Report::default());
        Self { scanner, nesting, buffer: Vec::new(), released: 0, offset: 0, containers, budget, report }
    }

    /// Takes more, and returns what may go out: often nothing. In all, as many bytes come out as went in.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Stop> {
        let mut out = Vec::new();
        for piece in bytes.chunks(WINDOW_BYTES) {
            self.budget.earn(piece.len());
            self.append(piece);
            if self.held() >= WINDOW_BYTES {
                let released = self.release(Keep::Overlap)?;
                if out.is_empty() { out = released } else { out.extend(released) }
            }
        }
        Ok(out)
    }

    /// Searches what has arrived, and returns it with each secret overwritten.
    pub fn release(&mut self, keep: Keep) -> Result<Vec<u8>, Stop> {
        let mut budget = std::mem::replace(&mut self.budget, Budget::new());
        let released = self.release_within(keep, &mut budget);
        self.budget = budget;
        released
    }

    /// How many bytes have gone in and not come out.
    pub fn held(&self) -> usize {
        self.buffer.len() - self.released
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
    pub(crate) fn inspect(&mut self, now: bool, budget: &mut Budget) -> Result<(), Stop> {
        if now || self.held() >= WINDOW_BYTES {
            self.release_within(Keep::Nothing, budget)?;
        }
        self.report.findings.pop().map_or(Ok(()), |finding| Err(Stop::Packed(finding)))
    }

    pub(crate) fn open_containers(&mut self, budget: &mut Budget) -> Result<(), Stop> {
        let window = Window {
            scanner: &self.scanner,
            nesting: self.nesting,
            bytes: &self.buffer,
            offset: self.offset,
        };
        self.containers.advance(&window, budget)
    }

    fn release_within(&mut self, keep: Keep, budget: &mut Budget) -> Result<Vec<u8>, Stop> {
        if self.held() == 0 {
            return Ok(Vec::new());
        }
        // Data that is stored in a container can be overwritten no more than what is compressed in it.
        self.open_containers(budget)?;
        let cut = self.buffer.len() - self.kept(keep).min(self.held());
        let mut out = self.buffer[self.released..cut].to_vec();
        let pieces = self.buffer.len() <= MAX_PIECE_TEXT_BYTES;
        let mut search =
            Search { scanner: &self.scanner, pieces, budget, nesting: self.nesting, gave_up: false };
        let mut hits = search.hits(&self.buffer, 0);
        if search.gave_up {
            self.report.unreadable = Some("encoded data that expands too far");
        }
        // The longest last, so that a secret which is found in several ways gets one marker.
        hits.sort_by_key(|hit| hit.range.len());
        for hit in hits.into_iter().filter(|hit| hit.range.start < cut && hit.range.end > self.released) {
            marker::overwrite(&self.buffer, hit.range, &mut out, self.released);
            if self.report.findings.len() < MAX_FINDINGS && !self.report.findings.contains(&hit.finding) {
                self.report.findings.push(hit.finding);
            }
        }
        let dropped = cut.saturating_sub(OVERLAP_BYTES);
        self.buffer.drain(..dropped);
        (self.released, self.offset) = (cut - dropped, self.offset + dropped as u64);
        Ok(out)
    }

    fn kept(&self, keep: Keep) -> usize {
        match keep {
            Keep::Nothing => 0,
            _ if self.containers.is_open() => COMPRESSED_BLOCK_BYTES,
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
