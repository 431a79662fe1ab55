//! Finds where a string ends. Nearly all of a conversation is strings, so this works on blocks, with the widest vectors
//! that the processor has.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

const BLOCK: usize = 64;

/// The place behind the closing quote of the string whose content starts at `from`. The error is the place of a byte
/// that cannot be there.
pub fn end(text: &[u8], from: usize) -> Result<usize, usize> {
    dispatch!(Level::new(), simd => search(simd, text, from))
}

/// Where the content of the next string lies in well-formed JSON. `from` must be outside any string.
pub fn next_string(text: &[u8], from: usize) -> Option<Range<usize>> {
    let start = from + text.get(from..)?.iter().position(|byte| *byte == b'"')? + 1;
    Some(start..end(text, start).ok()? - 1)
}

/// Each mask has one bit for each byte of a block, the first lowest.
#[inline(always)]
fn search<S: Simd>(simd: S, text: &[u8], mut start: usize) -> Result<usize, usize> {
    let mut starts_escaped = 0;
    loop {
        let block = block(simd, &text[start..]);
        let (quotes, backslashes) = (block.simd_eq(b'"').to_bitmask(), block.simd_eq(b'\\').to_bitmask());
        let escapes = unescaped(backslashes & !starts_escaped);
        let escaped = escapes << 1 | starts_escaped;
        // Source code has one of these escapes on each line, so they must cost no branch.
        let letters = (block.simd_eq(b'n') | block.simd_eq(b't') | block.simd_eq(b'r')).to_bitmask();
        let rare = escaped & !(quotes | backslashes | letters);
        let mut stops = quotes & !escaped | (block & 0xe0).simd_eq(0).to_bitmask() | rare;
        while stops != 0 {
            let at = start + stops.trailing_zeros() as usize;
            let is_rare = rare >> stops.trailing_zeros() & 1 == 1;
            match &text[at..] {
                [b'"', ..] => return Ok(at + 1),
                [b'/' | b'b' | b'f', ..] if is_rare => {}
                [b'u', a, b, c, d, ..] if is_rare && [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => {}
                _ => return Err(at),
            }
            stops &= stops - 1;
        }
        (start, starts_escaped) = (start + BLOCK, escapes >> (BLOCK - 1));
    }
}

/// Those of `backslashes` that begin an escape. In a row of them, that is every other one.
#[inline(always)]
fn unescaped(mut backslashes: u64) -> u64 {
    loop {
        match backslashes & backslashes << 1 {
            0 => return backslashes,
            doubled => backslashes ^= 1 << doubled.trailing_zeros(),
        }
    }
}

/// The first block of `text`. It is filled up with zeros, which no string may hold, so the search stops at the end.
#[inline(always)]
fn block<S: Simd>(simd: S, text: &[u8]) -> u8x64<S> {
    match text.first_chunk::<BLOCK>() {
        Some(block) => u8x64::load_array_ref(simd, block),
        None => {
            let mut padded = [0; BLOCK];
            padded[..text.len()].copy_from_slice(text);
            u8x64::load_array(simd, padded)
        }
    }
}
