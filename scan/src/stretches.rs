//! Finds long rows of one class of byte. Every byte that leaves passes through here, so it works on blocks, with the
//! widest vectors that the processor has.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x64};

pub const BLOCK: usize = 64;

/// A set of ASCII bytes other than zero. For each low half of a byte, one bit for each high half.
#[derive(Clone, Copy)]
pub struct ByteSet([u8; 16]);

impl ByteSet {
    /// The set of these bytes.
    pub const fn of(members: &[u8]) -> Self {
        Self([0; 16]).with(members)
    }

    pub(crate) const fn with(mut self, mut members: &[u8]) -> Self {
        while let [byte, rest @ ..] = members {
            self.0[(*byte & 15) as usize] |= 1 << (*byte >> 4);
            members = rest;
        }
        self
    }

    /// Whether every byte of `text` is a member.
    pub fn has_all(&self, text: &[u8]) -> bool {
        first_stretch(text, 0, 1, self).unwrap_or_default() == (0..text.len())
    }

    pub(crate) fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte & 15)].unbounded_shr(u32::from(byte >> 4)) & 1 == 1
    }

    /// One bit for each member.
    #[inline(always)]
    fn members<S: Simd>(&self, simd: S, block: u8x64<S>) -> u64 {
        const HIGH_HALVES: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 0, 0, 0, 0, 0, 0, 0, 0];
        let rows = u8x64::block_splat(u8x16::load_array(simd, self.0)).swizzle_dyn_within_blocks(block & 15);
        let bits =
            u8x64::block_splat(u8x16::load_array(simd, HIGH_HALVES)).swizzle_dyn_within_blocks(block >> 4);
        !(rows & bits).simd_eq(0).to_bitmask()
    }
}

/// The first block of `text`, filled up with zeros.
#[inline(always)]
pub fn block<S: Simd>(simd: S, text: &[u8]) -> u8x64<S> {
    match text.first_chunk::<BLOCK>() {
        Some(block) => u8x64::load_array_ref(simd, block),
        None => {
            let mut padded = [0; BLOCK];
            padded[..text.len()].copy_from_slice(text);
            u8x64::load_array(simd, padded)
        }
    }
}

/// The maximal ranges of at least `least` bytes that are all in `class`.
pub fn stretches(text: &[u8], least: usize, class: &ByteSet) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || first_stretch(text, at, least, class).inspect(|found| at = found.end))
}

pub fn first_stretch(text: &[u8], from: usize, least: usize, class: &ByteSet) -> Option<Range<usize>> {
    (from + least <= text.len())
        .then(|| dispatch!(Level::new(), simd => search(simd, text, from, least, class)))?
}

#[inline(always)]
fn search<S: Simd>(
    simd: S,
    text: &[u8],
    mut at: usize,
    least: usize,
    class: &ByteSet,
) -> Option<Range<usize>> {
    let probed = least.clamp(1, BLOCK / 2);
    let shifts = shifts_for(probed);
    while at + least.max(1) <= text.len() {
        let mut members = class.members(simd, block(simd, &text[at..]));
        let starts = shifts.iter().fold(members, |starts, shift| starts & starts >> shift);
        if starts == 0 {
            at += BLOCK - probed + 1;
            continue;
        }
        let (start, mut block_end) = (at + starts.trailing_zeros() as usize, at + BLOCK);
        at = start + (members >> starts.trailing_zeros()).trailing_ones() as usize;
        while at == block_end {
            members = class.members(simd, block(simd, &text[at..]));
            (at, block_end) = (at + members.trailing_ones() as usize, block_end + BLOCK);
        }
        if at - start >= least {
            return Some(start..at);
        }
    }
    None
}

/// After a mask is and-ed with itself under each of these shifts, a bit is left where `length` ones start.
#[inline(always)]
fn shifts_for(length: usize) -> [u32; 5] {
    [1, 2, 4, 8, 16].map(|covered: usize| length.saturating_sub(covered).min(covered) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_search_byte_by_byte() {
        let (mut random, members) = (fastrand::Rng::with_seed(1), b"az09\n_\x7f");
        let class = ByteSet::of(members);
        for _ in 0..3000 {
            let (rarity, least) = (random.u8(2..80), random.usize(1..70));
            let byte = |_| if random.u8(..rarity) == 0 { random.u8(..) } else { members[random.usize(..7)] };
            let text = Vec::from_iter((0..usize::from(rarity) * least / 8).map(byte));
            let (mut expected, mut at) = (Vec::new(), 0);
            for row in text.split(|byte| !members.contains(byte)) {
                expected.extend((row.len() >= least).then(|| at..at + row.len()));
                at += row.len() + 1;
            }
            assert_eq!(Vec::from_iter(stretches(&text, least, &class)), expected);
            assert!(text.iter().all(|byte| class.contains(*byte) == members.contains(byte)));
        }
    }
}
