//! Strips a request to a model so that the provider still accepts it, this turn and every later one.
//!
//! A conversation has tens of megabytes and is sent again each turn, so it is edited in place and never copied whole.

use std::collections::VecDeque;
use std::ops::Range;

use scan::Keep;

use super::sealed::sealed_ranges;
use super::{Remedy, ScanContext, refusal};
use crate::limits::MAX_BUFFER_BYTES;
use crate::refusal::Refusal;

/// Scanned text is compared with the body in blocks of this size, and only one that differs is read byte by byte.
const COMPARED_BYTES: usize = 4 << 10;

/// Returns whether `body` changed. Its sealed strings stay whatever they hold, so they are not searched.
pub fn strip(scan_context: &mut ScanContext, body: &mut [u8], place: &str) -> Result<bool, Refusal> {
    let sealed = sealed_ranges(body);
    let mut editor =
        Editor { syntax: sealed.is_some().then(Syntax::default), body, pending: VecDeque::new() };
    // Pieces are left out, since they count by what was sent before, and a turn that changes spoils the cache.
    let mut stream = scan_context.stream().without_pieces().repeated();
    for window in windows(editor.body.len(), &sealed.unwrap_or_default()) {
        let clean = stream.push(editor.lend(window)).map_err(|stop| refusal(&stop, place))?;
        editor.put_back(&clean);
    }
    editor.put_back(&stream.release(Keep::Nothing).map_err(|stop| refusal(&stop, place))?);
    let report = stream.take_report();
    let changed = !report.findings.is_empty();
    scan_context.settle(report, place, Remedy::OnlyStrip).map(|()| changed)
}

/// All of a body but its `sealed` ranges, in parts that are small enough to copy.
fn windows(length: usize, sealed: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let starts = std::iter::once(0).chain(sealed.iter().map(|range| range.end));
    let ends = sealed.iter().map(|range| range.start).chain([length]);
    starts.zip(ends).flat_map(|(start, end)| {
        (start..end).step_by(MAX_BUFFER_BYTES).map(move |at| at..end.min(at + MAX_BUFFER_BYTES))
    })
}

/// Writes what comes out of the scan over the bytes that went in.
struct Editor<'a> {
    body: &'a mut [u8],
    /// What has gone in and not come out.
    pending: VecDeque<Range<usize>>,
    /// `None` if the body is not JSON.
    syntax: Option<Syntax>,
}

impl Editor<'_> {
    fn lend(&mut self, range: Range<usize>) -> &[u8] {
        self.pending.push_back(range.clone());
        &self.body[range]
    }

    fn put_back(&mut self, mut clean: &[u8]) {
        while !clean.is_empty()
            && let Some(Range { start, end }) = self.pending.pop_front()
        {
            let block;
            (block, clean) = clean.split_at(clean.len().min(end - start).min(COMPARED_BYTES));
            let done = start + block.len();
            if done < end {
                self.pending.push_front(done..end);
            }
            match &mut self.syntax {
                _ if self.body[start..done] == *block => {}
                Some(syntax) => syntax.overwrite(self.body, start, block),
                None => self.body[start..done].copy_from_slice(block),
            }
        }
    }
}

/// Follows where the strings of a JSON text begin and end.
#[derive(Default)]
struct Syntax {
    /// The content of the last string that was found. Nothing behind it has been overwritten.
    string: Option<Range<usize>>,
}

impl Syntax {
    /// Writes `clean` at `start`. A match can run from one string into the next, so what lies between strings stays,
    /// digits apart.
    fn overwrite(&mut self, json: &mut [u8], start: usize, clean: &[u8]) {
        for (at, &now) in (start..).zip(clean) {
            if json[at] == now {
                continue;
            }
            if self.is_in_string(json, at) {
                json[at] = now;
            } else if json[at].is_ascii_digit() {
                json[at] = b'1';
            }
        }
    }

    /// `at` must not lie before the last place that was asked about.
    fn is_in_string(&mut self, json: &[u8], at: usize) -> bool {
        loop {
            let from = match &self.string {
                Some(string) if at < string.end => return at >= string.start,
                Some(string) => string.end + 1,
                None => 0,
            };
            self.string = Some(json::next_string(json, from).unwrap_or(json.len()..json.len()));
        }
    }
}
