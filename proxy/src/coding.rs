//! How a message says that its body is compressed.

use hyper::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
pub use scan::{Coding, Decoder, Wrapper};

use crate::request::tokens;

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
