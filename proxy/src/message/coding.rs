//! How a message says that its body is compressed.

use std::io;

use bytes::Bytes;
use hyper::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};

use super::body::append_up_to;
use super::head::tokens;
use crate::limits::MAX_GATHERED_BYTES;

pub use scan::{Coding, Decoder, Wrapper};

/// A coding that is unknown, or several on top of each other.
pub struct Unreadable;

/// How the body of a message with these headers is compressed, if it is.
pub fn declared(headers: &HeaderMap) -> Result<Option<Coding>, Unreadable> {
    if !tokens(headers, &TRANSFER_ENCODING).all(|token| token.eq_ignore_ascii_case(b"chunked")) {
        return Err(Unreadable);
    }
    let mut codings =
        tokens(headers, &CONTENT_ENCODING).filter(|token| !token.eq_ignore_ascii_case(b"identity"));
    match (codings.next(), codings.next()) {
        (None, _) => Ok(None),
        (Some(token), None) => Coding::named(token).map(Some).ok_or(Unreadable),
        _ => Err(Unreadable),
    }
}

/// Opens a whole body.
pub fn decode(coding: Coding, body: Bytes) -> io::Result<Vec<u8>> {
    decode_up_to(coding, body, MAX_GATHERED_BYTES)
}

/// Opens a whole body, unless it holds more than `limit` bytes.
pub fn decode_up_to(coding: Coding, body: Bytes, limit: usize) -> io::Result<Vec<u8>> {
    if coding == Coding::Zstd && !body.is_empty() {
        return scan::decode_zstd(&body, limit);
    }
    let (mut decoder, mut plain) = (Decoder::new(coding), Vec::new());
    decoder.feed(body);
    while let Some(piece) = decoder.step()? {
        append_up_to(&mut plain, &piece, limit)?;
    }
    decoder.finish().map(|()| plain)
}
