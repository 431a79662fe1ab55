//! Finds long rows of one class of byte. Every byte that leaves passes through here, so it works on blocks.

use std::ops::Range;

const BLOCK: usize = 64;

/// The maximal ranges of at least `least` bytes that are all in `class`. The class must not hold zero, and should
/// be arithmetic without branches, which the compiler turns into vector instructions.
pub fn stretches(
    text: &[u8],
    least: usize,
    class: impl Fn(u8) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let (mut at, probed) = (0, least.clamp(1, BLOCK / 2));
    std::iter::from_fn(move || {
        while at + least <= text.len() {
            let members = mask(&text[at..], &class);
            let skipped = row_starts(members, probed).trailing_zeros() as usize;
            if skipped == BLOCK {
                at += BLOCK - probed + 1;
                continue;
            }
            let (start, mut block_end) = (at + skipped, at + BLOCK);
            at = start + (members >> skipped).trailing_ones() as usize;
            while at == block_end {
                at += mask(&text[at..], &class).trailing_ones() as usize;
                block_end += BLOCK;
            }
            if at - start >= least {
                return Some(start..at);
            }
        }
        None
    })
}

#[inline(always)]
pub fn within(byte: u8, first: u8, last: u8) -> bool {
    byte.wrapping_sub(first) <= last - first
}

/// One bit for each byte of the first block.
#[inline(always)]
fn mask(text: &[u8], class: impl Fn(u8) -> bool) -> u64 {
    let mut flags = [0; BLOCK];
    match text.first_chunk() {
        Some(block) => flags = *block,
        None => flags[..text.len()].copy_from_slice(text),
    }
    for flag in &mut flags {
        *flag = u8::from(class(*flag));
    }
    // Without this the compiler fuses the two steps, and gives up the vectors.
    let flags = std::hint::black_box(&flags);
    // The product gathers the low bits of eight bytes in its top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | gather(eight))
}

/// The bits at which `length` ones in a row start.
#[inline(always)]
fn row_starts(mut mask: u64, length: usize) -> u64 {
    let mut covered = 1;
    while covered * 2 < length {
        mask &= mask >> covered;
        covered *= 2;
    }
    mask & mask >> (length - covered)
}
