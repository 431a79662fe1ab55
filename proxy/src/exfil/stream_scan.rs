//! Scans bytes as they pass, off the proxy's thread when that could take long.

use bytes::Bytes;
use scan::{Keep, Report, Stop, Stream};

use super::{Remedy, ScanContext, refusal};
use crate::limits::{FREE_EXPANSION_BYTES, MAX_EXPANSION_RATIO, MAX_INLINE_SCAN_BYTES};
use crate::long_work::{Cost, off_thread};
use crate::message::coding::{Coding, Decoder};
use crate::refusal::Refusal;

/// The scan of a body or a message that is not held whole.
pub struct StreamScan {
    pub scan_context: ScanContext,
    stream: Stream,
    place: &'static str,
    remedy: Remedy,
    declared: Option<DeclaredCoding>,
    /// All that the stream holds is light.
    holds_little: bool,
}

/// The stream opens compression only where it can tell it. What the sender declares is opened for certain.
struct DeclaredCoding {
    decoder: Decoder,
    plain: Stream,
    allowance: usize,
}

impl StreamScan {
    pub fn new(
        scan_context: ScanContext,
        place: &'static str,
        remedy: Remedy,
        coding: Option<Coding>,
    ) -> Box<Self> {
        let declared = coding.map(|coding| DeclaredCoding {
            decoder: Decoder::new(coding),
            plain: scan_context.stream(),
            allowance: FREE_EXPANSION_BYTES,
        });
        let remedy = if declared.is_some() { Remedy::Refuse } else { remedy };
        Box::new(Self {
            stream: scan_context.stream(),
            scan_context,
            place,
            remedy,
            declared,
            holds_little: true,
        })
    }

    pub fn held(&self) -> usize {
        self.stream.held()
    }

    /// Forgets what came before, at the end of a message.
    pub fn restart(&mut self) {
        self.stream = self.scan_context.stream();
    }

    /// Takes `bytes`, and returns what may go out. Without `keep`, that is nothing until a window is full.
    pub async fn pass(
        mut self: Box<Self>,
        bytes: Bytes,
        keep: Option<Keep>,
    ) -> Result<(Box<Self>, Vec<u8>), Refusal> {
        self.holds_little = (self.holds_little || self.held() == 0)
            && self.held() + bytes.len() <= MAX_INLINE_SCAN_BYTES
            && Cost::of_scanning(&bytes) == Cost::Slight;
        let only_gathers = keep.is_none() && self.stream.has_room(bytes.len());
        let is_cheap = self.declared.is_none() && (self.holds_little || only_gathers);
        if !is_cheap
            && self.declared.is_none()
            && let Some(out) = self.stream.pass_plain(&bytes, keep.unwrap_or(Keep::Overlap))
        {
            return Ok((self, out));
        }
        let cost = if is_cheap { Cost::Slight } else { Cost::Moderate };
        off_thread(cost, move || self.scan(bytes, keep).map(|out| (self, out))).await
    }

    pub fn scan(&mut self, bytes: Bytes, keep: Option<Keep>) -> Result<Vec<u8>, Refusal> {
        self.decode(bytes.clone())?;
        let out = self.stream.push(&bytes).and_then(|mut out| {
            let rest = keep.map_or(Ok(Vec::new()), |keep| self.stream.release(keep))?;
            if out.is_empty() {
                out = rest
            } else {
                out.extend(rest)
            }
            Ok(out)
        });
        self.scan_context.admit(&mut self.stream, out, self.place, self.remedy)
    }

    /// For the end of the input: a declared coding must end there too.
    pub fn finish(&mut self) -> Result<(), Refusal> {
        match self.declared.take().map(|declared| declared.decoder.finish()) {
            Some(Err(_)) => self.scan_context.undecodable(self.remedy),
            _ => Ok(()),
        }
    }

    fn decode(&mut self, bytes: Bytes) -> Result<(), Refusal> {
        let Some(DeclaredCoding { decoder, plain, allowance }) = &mut self.declared else { return Ok(()) };
        *allowance = (*allowance + bytes.len() * MAX_EXPANSION_RATIO).min(2 * FREE_EXPANSION_BYTES);
        decoder.feed(bytes);
        let is_broken = loop {
            let piece = match decoder.step() {
                Ok(Some(piece)) => piece,
                end => break end.is_err(),
            };
            *allowance =
                allowance.checked_sub(piece.len()).ok_or_else(|| refusal(&Stop::Bomb, self.place))?;
            let out = plain.push(&piece);
            self.scan_context.admit(plain, out, self.place, Remedy::Refuse)?;
        };
        let out = plain.release(Keep::Nothing);
        self.scan_context.admit(plain, out, self.place, Remedy::Refuse)?;
        if is_broken {
            self.declared = None;
            self.scan_context.undecodable(self.remedy)?;
        }
        Ok(())
    }
}

impl ScanContext {
    /// The body is not in a `Content-Encoding` that can be opened.
    pub(super) fn undecodable(&mut self, remedy: Remedy) -> Result<(), Refusal> {
        let unreadable = Some("an unknown or broken Content-Encoding");
        self.settle(Report { unreadable, ..Report::default() }, super::body::PLACE, remedy)
    }
}
