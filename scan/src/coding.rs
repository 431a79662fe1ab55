//! Opens a compressed stream, in steps of bounded size, and closes it again.

use std::io;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use bytes::{Buf, Bytes};
use flate2::{Crc, Decompress, FlushDecompress, Status};
use lzma_rust2::XzStream;
use mzstd::{DecodeLimits, DecodeOperation, DecoderConfig, DecoderStatus, FrameMode};

/// One step of decompression, whatever the ratio.
pub const INFLATE_STEP_BYTES: usize = 32 << 10;
/// Four times what RFC 9659 lets an HTTP server use.
const MAX_ZSTD_WINDOW_BITS: u8 = 25;

/// The most that deflate can store in one block.
const STORED_BLOCK_BYTES: usize = u16::MAX as usize;

/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;

/// An HTTP `Content-Encoding` that can be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    /// `gzip`, or `x-gzip`.
    Gzip,
    /// `deflate`, with or without its zlib header.
    Deflate,
    /// `br`.
    Brotli,
    /// `zstd`.
    Zstd,
}

impl Coding {
    /// The coding that this token of a header names, in any case.
    pub fn named(token: &[u8]) -> Option<Self> {
        match &token.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            b"br" => Some(Self::Brotli),
            b"zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Decompresses a body as it arrives: `feed` it a piece, `step` until that gives `None`, and `finish` at the end.
pub struct Decoder {
    coding: Coding,
    /// The member being read. A stream can have several, one after another.
    member: Option<FormatDecoder>,
    input: Bytes,
}

pub(crate) enum FormatDecoder {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    /// ruzstd would not do: it holds back a whole window of output until its frame ends, so an event stream would
    /// stall, and a frame that never ends would leave unsearched.
    Zstd(Box<mzstd::DecoderSessionOwned>),
    Xz(Box<XzStream>),
    Bzip2(bzip2::Decompress),
}

pub(crate) struct Progress {
    pub read: usize,
    pub written: usize,
    pub ended: bool,
}

impl Decoder {
    /// A decoder at the start of a body. It allocates nothing until it has input.
    pub fn new(coding: Coding) -> Self {
        Self { coding, member: None, input: Bytes::new() }
    }

    /// Gives it the next piece of the body. Call it only after `step` has returned `None`.
    pub fn feed(&mut self, input: Bytes) {
        self.input = input;
    }

    /// Some more plain text, or `None` if that needs more input.
    pub fn step(&mut self) -> io::Result<Option<Bytes>> {
        let mut plain = vec![0; INFLATE_STEP_BYTES];
        loop {
            let member = match (&mut self.member, self.input.first()) {
                (Some(member), _) => member,
                (none, Some(&first)) => none.insert(FormatDecoder::new(self.coding, first)?),
                (None, None) => return Ok(None),
            };
            let Progress { read, written, ended } = member.run(&self.input, &mut plain)?;
            self.input.advance(read);
            if ended {
                self.member = None;
            }
            if written > 0 {
                plain.truncate(written);
                return Ok(Some(plain.into()));
            }
            if read == 0 && !ended {
                return Ok(None);
            }
        }
    }

    /// Fails if the stream stopped short.
    pub fn finish(&self) -> io::Result<()> {
        self.member.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::UnexpectedEof.into()))
    }
}

impl FormatDecoder {
    pub fn new(coding: Coding, first_byte: u8) -> io::Result<Self> {
        let heap = StandardAlloc::default;
        Ok(match coding {
            Coding::Gzip => Self::Flate(Decompress::new_gzip(15)),
            // Some servers leave out the zlib header, whose low four bits are 8.
            Coding::Deflate => Self::Flate(Decompress::new(first_byte & 0xf == 8)),
            // Strict: with no extension for windows over 16 MiB.
            Coding::Brotli => Self::Brotli(Box::new(BrotliState::new_strict(heap(), heap(), heap()))),
            Coding::Zstd => {
                let config = DecoderConfig::from(zstd_limits()?).with_frame_mode(FrameMode::Single);
                Self::Zstd(Box::new(mzstd::Decompressor::new(config).into_session()))
            }
        })
    }

    pub fn xz() -> Self {
        Self::Xz(Box::new(XzStream::new_mem_limit(false, MAX_XZ_MEMORY_KIB)))
    }

    pub fn bzip2() -> Self {
        Self::Bzip2(bzip2::Decompress::new(false))
    }

    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> io::Result<Progress> {
        match self {
            Self::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let ended = flate.decompress(input, out, FlushDecompress::None)? == Status::StreamEnd;
                let (read, written) = (flate.total_in() - before.0, flate.total_out() - before.1);
                Ok(Progress { read: read as usize, written: written as usize, ended })
            }
            Self::Brotli(state) => {
                let (mut read, mut written) = (0, 0);
                let (left, room) = (&mut input.len(), &mut out.len());
                match BrotliDecompressStream(left, &mut read, input, room, &mut written, out, &mut 0, state) {
                    BrotliResult::ResultFailure => {
                        Err(io::Error::new(io::ErrorKind::InvalidData, "not brotli"))
                    }
                    result => {
                        Ok(Progress { read, written, ended: matches!(result, BrotliResult::ResultSuccess) })
                    }
                }
            }
            Self::Xz(stream) => {
                let step = stream.process(input, out, lzma_rust2::Action::Run)?;
                let ended = step.status == lzma_rust2::Status::StreamEnd;
                Ok(Progress { read: step.bytes_consumed, written: step.bytes_produced, ended })
            }
            Self::Bzip2(stream) => {
                let before = (stream.total_in(), stream.total_out());
                let ended = stream.decompress(input, out)? == bzip2::Status::StreamEnd;
                let (read, written) = (stream.total_in() - before.0, stream.total_out() - before.1);
                Ok(Progress { read: read as usize, written: written as usize, ended })
            }
            Self::Zstd(decoder) => {
                let step = decoder.process(input, out, DecodeOperation::Process).map_err(io::Error::other)?;
                let ended = step.status == DecoderStatus::Finished;
                Ok(Progress { read: step.consumed, written: step.produced, ended })
            }
        }
    }
}

fn zstd_limits() -> io::Result<DecodeLimits> {
    DecodeLimits::DEFAULT.with_max_window_log(MAX_ZSTD_WINDOW_BITS).map_err(io::Error::other)
}

/// Opens a whole body of zstd, unless it holds more than `limit` bytes. It spares the three copies that a [`Decoder`]
/// makes of each byte.
pub fn decode_zstd(body: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    /// More than text expands by. Room that is not used takes no memory.
    const EXPECTED_RATIO: usize = 16;
    let config = DecoderConfig::from(zstd_limits()?.with_max_output_bytes(Some(limit as u64)));
    let mut plain = Vec::with_capacity(limit.min(body.len() * EXPECTED_RATIO));
    mzstd::Decompressor::new(config).decompress_into(body, &mut plain).map_err(io::Error::other)?;
    Ok(plain)
}

/// Writes a coding's stored blocks, without compressing: the client is on this machine, and no byte waits in a
/// window.
pub struct Wrapper {
    coding: Coding,
    started: bool,
    crc: Crc,
    adler: (u32, u32),
}

impl Wrapper {
    /// An encoder at the start of a body.
    pub fn new(coding: Coding) -> Self {
        Self { coding, started: false, crc: Crc::new(), adler: (1, 0) }
    }

    /// Encodes the next piece, and ends the body if `is_last`.
    pub fn wrap(&mut self, plain: &[u8], is_last: bool) -> Bytes {
        let mut out = Vec::with_capacity(plain.len() + 64);
        self.start(&mut out);
        for block in plain.chunks(STORED_BLOCK_BYTES) {
            self.block_head(&mut out, block);
            out.extend(block);
        }
        if is_last {
            self.end(&mut out);
        }
        out.into()
    }

    /// Encodes a whole body in the memory that it already has.
    pub fn wrap_whole(mut self, mut body: Vec<u8>) -> Bytes {
        let heads = Vec::from_iter(body.chunks(STORED_BLOCK_BYTES).map(|block| {
            let mut head = Vec::new();
            self.start(&mut head);
            self.block_head(&mut head, block);
            head
        }));
        let (length, tail) = (body.len(), self.wrap(&[], true));
        let mut end = length + heads.iter().map(Vec::len).sum::<usize>();
        body.resize(end, 0);
        // From the back, so that no block is written over before it has moved.
        for (number, head) in heads.iter().enumerate().rev() {
            let block = number * STORED_BLOCK_BYTES..length.min((number + 1) * STORED_BLOCK_BYTES);
            end -= head.len() + block.len();
            body.copy_within(block, end + head.len());
            body[end..end + head.len()].copy_from_slice(head);
        }
        body.extend_from_slice(&tail);
        body.into()
    }

    fn start(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.started, true) {
            out.extend_from_slice(match self.coding {
                // No name, no time and an unknown system.
                Coding::Gzip => &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff],
                Coding::Deflate => &[0x78, 1],
                // A 64 KiB window, then an empty metadata block to reach a byte's edge.
                Coding::Brotli => &[0x0c],
                // No checksum, and a 128 KiB window.
                Coding::Zstd => &[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38],
            });
        }
    }

    /// RFC 1951 section 3.2.4, RFC 7932 section 9.2 and RFC 8878 section 3.1.1.2.
    fn block_head(&mut self, out: &mut Vec<u8>, block: &[u8]) {
        let length = block.len() as u32;
        match self.coding {
            Coding::Gzip | Coding::Deflate => {
                out.extend([&[0][..], &(length | !length << 16).to_le_bytes()].concat())
            }
            Coding::Brotli => out.extend(&((length - 1) << 3 | 1 << 19).to_le_bytes()[..3]),
            Coding::Zstd => out.extend(&(length << 3).to_le_bytes()[..3]),
        }
        match self.coding {
            Coding::Gzip => self.crc.update(block),
            Coding::Deflate => self.adler = block.iter().fold(self.adler, adler32),
            Coding::Brotli | Coding::Zstd => {}
        }
    }

    fn end(&self, out: &mut Vec<u8>) {
        let last_block = &[1, 0, 0, 0xff, 0xff][..];
        out.extend(match self.coding {
            Coding::Gzip => {
                [last_block, &self.crc.sum().to_le_bytes(), &self.crc.amount().to_le_bytes()].concat()
            }
            Coding::Deflate => [last_block, &(self.adler.1 << 16 | self.adler.0).to_be_bytes()].concat(),
            Coding::Brotli => vec![3],
            Coding::Zstd => vec![1, 0, 0],
        });
    }
}

fn adler32((low, high): (u32, u32), byte: &u8) -> (u32, u32) {
    const MODULUS: u32 = 65521;
    let low = (low + u32::from(*byte)) % MODULUS;
    (low, (high + low) % MODULUS)
}
