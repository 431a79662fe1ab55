//! A compressed body opens to the same text however it is cut, and what is closed again opens to what went in.

use hyper::body::Bytes;
use scan::{Coding, Decoder, Wrapper, decode_zstd};

use crate::pieces::Pieces;

/// Keeps a bomb from slowing the fuzzer down.
const MAX_OPENED_BYTES: usize = 256 << 10;

pub fn check(input: &[u8]) {
    for coding in [Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd] {
        assert_eq!(open(coding, [input]), open(coding, Pieces::of(input)), "{coding:?}");
        let mut wrapper = Wrapper::new(coding);
        let mut closed = Vec::from_iter(Pieces::of(input).map(|piece| wrapper.wrap(piece, false)));
        closed.push(wrapper.wrap(&[], true));
        assert_eq!(open(coding, [&closed.concat()[..]]).as_deref(), Some(input), "{coding:?}");
        let whole = Wrapper::new(coding).wrap_whole(input.into());
        assert_eq!(whole, Wrapper::new(coding).wrap(input, true), "{coding:?}");
    }
    if !input.is_empty() {
        assert_eq!(decode_zstd(input, MAX_OPENED_BYTES).ok(), open(Coding::Zstd, [input]));
    }
}

fn open<'a>(coding: Coding, pieces: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let (mut decoder, mut plain) = (Decoder::new(coding), Vec::new());
    for piece in pieces {
        decoder.feed(Bytes::copy_from_slice(piece));
        while let Some(more) = decoder.step().ok()? {
            plain.extend_from_slice(&more);
            if plain.len() > MAX_OPENED_BYTES {
                return None;
            }
        }
    }
    decoder.finish().ok().map(|()| plain)
}
