//! Opens a gzip stream for the scrub and closes it again, in steps of bounded size.

use std::io;

use bytes::{Buf, Bytes};
use flate2::{Crc, Decompress, FlushDecompress, Status};

use crate::limits::INFLATE_STEP_BYTES;

const WINDOW_BITS: u8 = 15;
/// Deflate, with no name, no time and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

#[derive(Default)]
pub struct Inflater {
    /// The member being read. A stream can have several, one after another.
    member: Option<Decompress>,
    input: Bytes,
}

impl Inflater {
    /// Call it only after `step` has returned `None`.
    pub fn feed(&mut self, input: Bytes) {
        self.input = input;
    }

    /// Some more plain text, or `None` if that needs more input.
    pub fn step(&mut self) -> io::Result<Option<Bytes>> {
        let mut plain = Vec::with_capacity(INFLATE_STEP_BYTES);
        while plain.is_empty() && (self.member.is_some() || !self.input.is_empty()) {
            let member = self.member.get_or_insert_with(|| Decompress::new_gzip(WINDOW_BITS));
            let before = member.total_in();
            let status = member.decompress_vec(&self.input, &mut plain, FlushDecompress::None)?;
            let read = (member.total_in() - before) as usize;
            self.input.advance(read);
            if status == Status::StreamEnd {
                self.member = None;
            } else if read == 0 {
                break;
            }
        }
        Ok((!plain.is_empty()).then(|| plain.into()))
    }

    /// Fails if the stream stopped short.
    pub fn finish(&self) -> io::Result<()> {
        self.member.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::UnexpectedEof.into()))
    }
}

/// Writes gzip without compressing: the client is on this machine, and no byte waits in a window.
#[derive(Default)]
pub struct Wrapper {
    started: bool,
    crc: Crc,
}

impl Wrapper {
    pub fn wrap(&mut self, plain: &[u8], is_last: bool) -> Bytes {
        let mut out = Vec::with_capacity(plain.len() + 64);
        if !std::mem::replace(&mut self.started, true) {
            out.extend(HEADER);
        }
        self.crc.update(plain);
        for block in plain.chunks(u16::MAX.into()) {
            stored_block(&mut out, block, false);
        }
        if is_last {
            stored_block(&mut out, &[], true);
            out.extend([self.crc.sum(), self.crc.amount()].map(u32::to_le_bytes).as_flattened());
        }
        out.into()
    }
}

/// RFC 1951, section 3.2.4.
fn stored_block(out: &mut Vec<u8>, block: &[u8], is_last: bool) {
    let length = block.len() as u16;
    out.push(is_last.into());
    out.extend([length, !length].map(u16::to_le_bytes).as_flattened());
    out.extend(block);
}
