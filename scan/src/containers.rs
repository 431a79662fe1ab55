//! Opens compressed data wherever it starts in a stream: a whole body, a part of a form, a member of a tar or zip.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::coding::{Coding, FormatDecoder, INFLATE_STEP_BYTES};
use crate::stream::Stream;
use crate::{Scanner, Stop};

/// Archives within archives. A container image holds wheels that hold a zip: four.
const MAX_NESTING: usize = 8;
/// What any stream may expand to, and how much more for each byte that is sent.
const FREE_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 100;
/// What setting up a decoder costs, in bytes' worth of time.
const OPENING_COST: usize = 4 << 10;
const LARGE_OPENING_COST: usize = 64 << 10;
/// Decoders at work on one stream. Only guesses overlap.
const MAX_OPEN: usize = 4;
/// Enough of a header to tell what follows.
pub const HEADER_BYTES: usize = 32;
/// That of a zip's entry, up to its name.
const ZIP_HEADER_BYTES: usize = 30;
/// How much of its input a decoder may take before it shows any of it: a block of zstd, and one of bzip2.
const BLOCK_BYTES: usize = 136 << 10;
const BZIP2_BLOCK_BYTES: usize = 1 << 20;

const GZIP: &[u8] = b"\x1f\x8b\x08";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const ZIP: &[u8] = b"PK\x03\x04";
/// What precedes the content of a form's part.
const PART: &[u8] = b"\r\n\r\n";
const XZ: &[u8] = b"\xfd7zXZ\0";
/// The size of its blocks follows, and then the mark of the first.
const BZIP2: &[u8] = b"BZh";
const BZIP2_BLOCK: &[u8] = b"1AY&SY";
const SEVEN_ZIP: &[u8] = b"7z\xbc\xaf\x27\x1c";
const RAR: &[u8] = b"Rar!\x1a\x07";

static MAGIC: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let bzip2 = (b'1'..=b'9').map(|size| [BZIP2, &[size], BZIP2_BLOCK].concat());
    let magics = [GZIP, ZSTD, ZIP, PART, XZ, SEVEN_ZIP, RAR].map(Vec::from).into_iter().chain(bzip2);
    // Only a leftmost search uses vector instructions.
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(magics).ok()
});

pub fn first_magic(text: &[u8]) -> Option<usize> {
    MAGIC.as_ref()?.find_iter(text).find(|found| &text[found.range()] != PART).map(|found| found.start())
}

/// Whether a whole text has nothing to open or to report.
pub fn is_bare(text: &[u8]) -> bool {
    starts_as_text(text) && MAGIC.as_ref().is_some_and(|magic| !magic.is_match(text))
}

fn starts_as_text(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(HEADER_BYTES)];
    !start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
        && std::str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none())
}

/// What [`is_compressed`] data can start with.
pub const FIRST_BYTES: [u8; 6] = [GZIP[0], ZSTD[0], ZIP[0], XZ[0], BZIP2[0], 0x78];

/// Whether these first bytes are those of gzip, zlib, zstd, xz, bzip2 or zip.
pub fn is_compressed(start: &[u8; 4]) -> bool {
    [GZIP, ZSTD, ZIP, &XZ[..4]].iter().any(|magic| start.starts_with(magic))
        || matches!(start, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] | [b'B', b'Z', b'h', b'1'..=b'9'])
}

/// Whether the CRC-32 at `sum` in `header` is that of `range`. Programs that read a format hold its magic number too.
fn has_checksum(header: &[u8], sum: usize, range: Range<usize>) -> bool {
    let mut crc = flate2::Crc::new();
    crc.update(&header[range]);
    header[sum..].starts_with(&crc.sum().to_le_bytes())
}

fn unreadable_format(header: &[u8]) -> Option<&'static str> {
    // In either version of rar, the first block describes the archive or its encryption.
    let is_rar =
        matches!(header.strip_prefix(RAR), Some([0, _, _, 0x73, ..] | [1, 0, _, _, _, _, _, 1 | 4, ..]));
    let is_7z = header.starts_with(SEVEN_ZIP) && has_checksum(header, 8, 12..32);
    is_rar.then_some("rar").or(is_7z.then_some("7z"))
}

/// The work that one stream may cause, shared by all that is nested in it.
pub struct WorkBudget {
    left: u64,
    /// Bytes searched or decompressed so far.
    pub work: u64,
}

impl WorkBudget {
    pub fn new() -> Self {
        Self { left: FREE_BYTES, work: 0 }
    }

    pub fn earn(&mut self, bytes: usize) {
        self.left = self.left.saturating_add(bytes as u64 * MAX_RATIO).min(2 * FREE_BYTES);
    }

    /// For work that the size of its input bounds.
    pub fn note(&mut self, bytes: usize) {
        self.work += bytes as u64;
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.note(bytes);
        self.left = self.left.checked_sub(bytes as u64).ok_or(Stop::Bomb)?;
        Ok(())
    }
}

struct OpenContainer {
    member: FormatDecoder,
    /// The next byte for it, counted from the start of the stream.
    next: u64,
    /// The format has no magic number, so this may well be something else.
    is_guess: bool,
    inner: Stream,
}

#[derive(Default)]
pub struct Containers {
    open: Vec<OpenContainer>,
    /// How far magic numbers have been looked for.
    searched: u64,
    guessed_at_start: bool,
    /// From the first zip entry that is stored as it is, to the end of the last.
    stored: Option<Range<u64>>,
    pub unreadable: Option<&'static str>,
}

/// The part of a stream that is in memory.
pub struct Window<'a> {
    pub scanner: &'a Arc<Scanner>,
    pub nesting: usize,
    pub bytes: &'a [u8],
    pub offset: u64,
}

impl Containers {
    pub fn is_open(&self) -> bool {
        self.open.iter().any(|open| !open.is_guess)
    }

    /// How much of the stream's end an open decoder may not have shown yet.
    pub fn unshown_bytes(&self) -> usize {
        let block = |open: &OpenContainer| {
            if matches!(open.member, FormatDecoder::Bzip2(_)) { BZIP2_BLOCK_BYTES } else { BLOCK_BYTES }
        };
        self.open.iter().filter(|open| !open.is_guess).map(block).max().unwrap_or(0)
    }

    /// Whether a checksum covers this byte of the stream, so that it cannot be overwritten.
    pub fn is_sealed(&self, at: u64) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.contains(&at))
    }

    /// Whether [`Containers::advance`] would find nothing to open or to report in a window of these bytes.
    pub fn has_none(&self, bytes: &[u8]) -> bool {
        self.open.is_empty()
            && bytes.len() >= HEADER_BYTES
            && (self.guessed_at_start || starts_as_text(bytes))
            && MAGIC.as_ref().is_some_and(|magic| !magic.is_match(bytes))
    }

    /// In place of [`Containers::advance`], for such a window that ends here in the stream.
    pub fn skip_to(&mut self, end: u64) {
        self.guessed_at_start = true;
        self.searched = self.searched.max(end.saturating_sub(HEADER_BYTES as u64));
    }

    /// Leaves closed what starts at the stream's first byte. Any later magic number still counts.
    pub fn pass_over_first_magic(&mut self) {
        self.searched = 1;
    }

    /// Searches all that the window decodes to.
    pub fn advance(&mut self, window: &Window, budget: &mut WorkBudget) -> Result<(), Stop> {
        let Window { bytes, offset, .. } = *window;
        if !self.guessed_at_start && !bytes.is_empty() {
            self.guessed_at_start = self.guess(window, 0, budget)?;
        }
        self.feed(window, budget)?;
        while !self.is_open() {
            let from = (self.searched.saturating_sub(offset) as usize).min(bytes.len());
            let Some(found) = MAGIC.as_ref().and_then(|magic| magic.find(&bytes[from..])) else {
                // A magic number may be cut in two.
                self.searched = self.searched.max(offset + bytes.len().saturating_sub(HEADER_BYTES) as u64);
                break;
            };
            let (at, header) = (from + found.start(), &bytes[from + found.start()..]);
            let is_cut_short = if header.starts_with(PART) {
                !self.guess(window, at + PART.len(), budget)?
            } else {
                [ZIP, XZ, SEVEN_ZIP, RAR].iter().any(|magic| header.starts_with(magic))
                    && header.len() < HEADER_BYTES
            };
            if is_cut_short {
                break;
            }
            self.searched = offset + at as u64 + 1;
            match header {
                _ if header.starts_with(GZIP) => self.start(window, at, Some(Coding::Gzip), false, budget)?,
                _ if header.starts_with(ZSTD) => self.start(window, at, Some(Coding::Zstd), false, budget)?,
                _ if header.starts_with(ZIP) => self.zip_entry(window, at, budget)?,
                _ if header.starts_with(XZ) && has_checksum(header, 8, 6..8) => {
                    self.start_large(window, at, FormatDecoder::xz, budget)?
                }
                _ if header.starts_with(BZIP2) => {
                    self.start_large(window, at, FormatDecoder::bzip2, budget)?
                }
                _ => self.unreadable = unreadable_format(header).or(self.unreadable),
            }
            self.feed(window, budget)?;
        }
        Ok(())
    }

    fn zip_entry(&mut self, window: &Window, at: usize, budget: &mut WorkBudget) -> Result<(), Stop> {
        let field = |place: usize| {
            usize::from(u16::from_le_bytes([window.bytes[at + place], window.bytes[at + place + 1]]))
        };
        let (is_encrypted, data) = (field(6) & 1 == 1, at + ZIP_HEADER_BYTES + field(26) + field(28));
        // The version that is needed, and the length of the name.
        let is_plausible = field(4) <= 63 && (1..=1024).contains(&field(26));
        match field(8) {
            9 | 12 | 14 | 95 | 98 | 99 if !is_plausible => {}
            0 | 8 if is_encrypted && !is_plausible => {}
            0 | 8 | 9 | 12 | 14 | 95 | 98 | 99 if is_encrypted => self.unreadable = Some("an encrypted zip"),
            8 => return self.start(window, data, None, false, budget),
            9 | 14 | 98 => self.unreadable = Some("a zip in a rare method"),
            0 => {
                // An entry that was streamed gives its size only afterwards.
                let size = if field(6) & 8 == 0 { field(18) | field(20) << 16 } else { u32::MAX as usize };
                let start = window.offset + data as u64;
                self.stored =
                    Some(self.stored.as_ref().map_or(start, |stored| stored.start)..start + size as u64);
            }
            // With a magic number of its own.
            _ => {}
        }
        Ok(())
    }

    /// Deflate and brotli have no magic number, so try them on anything that starts as binary.
    /// Returns `false` if too little has arrived to tell.
    fn guess(&mut self, window: &Window, at: usize, budget: &mut WorkBudget) -> Result<bool, Stop> {
        let start = &window.bytes[at..window.bytes.len().min(at + HEADER_BYTES)];
        let is_text = starts_as_text(start);
        let has_magic = [GZIP, ZSTD, ZIP, XZ, BZIP2].iter().any(|magic| start.starts_with(magic));
        if !is_text && !has_magic && self.open.len() + 2 <= MAX_OPEN && window.nesting < MAX_NESTING {
            self.start(window, at, Some(Coding::Brotli), true, budget)?;
            self.start(window, at, Some(Coding::Deflate).filter(|_| start[0] & 0xf == 8), true, budget)?;
        }
        Ok(!is_text || start.len() == HEADER_BYTES)
    }

    /// No coding means deflate with no header.
    fn start(
        &mut self,
        window: &Window,
        at: usize,
        coding: Option<Coding>,
        is_guess: bool,
        budget: &mut WorkBudget,
    ) -> Result<(), Stop> {
        budget.spend(OPENING_COST)?;
        let member = coding
            .map_or_else(|| FormatDecoder::new(Coding::Deflate, 0), |coding| FormatDecoder::new(coding, 8));
        let inner = Stream::nested(window.scanner.clone(), window.nesting + 1);
        self.open.extend(member.ok().map(|member| OpenContainer {
            member,
            next: window.offset + at as u64,
            is_guess,
            inner,
        }));
        Ok(())
    }

    /// For a decoder that needs megabytes of tables.
    fn start_large(
        &mut self,
        window: &Window,
        at: usize,
        member: fn() -> FormatDecoder,
        budget: &mut WorkBudget,
    ) -> Result<(), Stop> {
        budget.spend(LARGE_OPENING_COST)?;
        let inner = Stream::nested(window.scanner.clone(), window.nesting + 1);
        self.open.push(OpenContainer {
            member: member(),
            next: window.offset + at as u64,
            is_guess: false,
            inner,
        });
        Ok(())
    }

    fn feed(&mut self, window: &Window, budget: &mut WorkBudget) -> Result<(), Stop> {
        for mut open in std::mem::take(&mut self.open) {
            let state = open.run(window, budget)?;
            self.unreadable = open.inner.take_report().unreadable.or(self.unreadable);
            match state {
                State::NeedsInput => self.open.push(open),
                State::Ended if !open.is_guess => self.searched = self.searched.max(open.next),
                // It may need more memory than it gets, or a filter that is not known.
                State::Broken if matches!(open.member, FormatDecoder::Xz(_)) => {
                    self.unreadable = Some("xz of a rare kind")
                }
                // After a false start the search goes on from just behind it.
                State::Ended | State::Broken => {}
            }
        }
        Ok(())
    }
}

enum State {
    NeedsInput,
    Ended,
    Broken,
}

impl OpenContainer {
    fn run(&mut self, window: &Window, budget: &mut WorkBudget) -> Result<State, Stop> {
        let mut plain = vec![0; INFLATE_STEP_BYTES];
        let state = loop {
            let Some(input) = window.bytes.get(self.next.saturating_sub(window.offset) as usize..) else {
                break State::NeedsInput;
            };
            let Ok(progress) = self.member.run(input, &mut plain) else {
                // What came out before the error counts: a wrong checksum stops no one else from reading it.
                self.inner
                    .append(&plain[..plain.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]);
                break State::Broken;
            };
            self.next += progress.read as u64;
            budget.spend(progress.read + progress.written)?;
            if progress.written > 0 && window.nesting >= MAX_NESTING {
                return Err(Stop::Bomb);
            }
            self.inner.append(&plain[..progress.written]);
            plain[..progress.written].fill(0);
            self.inner.inspect(false, budget)?;
            if progress.ended {
                break State::Ended;
            } else if progress.read + progress.written == 0 {
                break State::NeedsInput;
            }
        };
        self.inner.inspect(true, budget).map(|()| state)
    }
}
