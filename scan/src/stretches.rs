//! Finds long rows of one class of byte. Every byte that leaves passes through here, so it works on blocks.

use std::ops::Range;

const BLOCK: usize = 64;
/// A long text is first sifted in groups of this many bytes, one bit a group.
const GROUP: usize = 4;
const SPAN: usize = BLOCK * GROUP;
/// Shorter rows are so common that sifting would rule out little.
const MIN_SIFTED_ROW: usize = 15;

/// The maximal ranges of at least `least` bytes that are all in `class`. The class must not hold zero, and should
/// be arithmetic without branches, which the compiler turns into vector instructions.
pub fn stretches(
    text: &[u8],
    least: usize,
    class: impl Fn(u8) -> bool + Copy,
) -> impl Iterator<Item = Range<usize>> {
    sifted_stretches(text, least, class, class)
}

/// The same, but most of a long text meets only `rough`, a cheaper class that holds all of `class`.
pub fn sifted_stretches(
    text: &[u8],
    least: usize,
    class: impl Fn(u8) -> bool,
    rough: impl Fn(u8) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let (mut at, probed) = (0, least.clamp(1, BLOCK / 2));
    let mut sieve = (least >= MIN_SIFTED_ROW && text.len() >= SPAN).then(Sieve::default);
    std::iter::from_fn(move || {
        loop {
            if let Some(sieve) = &mut sieve {
                at = sieve.skip(text, at, probed, &rough)?;
            }
            if at + least > text.len() {
                return None;
            }
            let members = mask(&text[at..], &class);
            let skipped = row_starts(members, probed).trailing_zeros() as usize;
            if skipped == BLOCK {
                at += BLOCK - probed + 1;
                continue;
            }
            let (start, block_end) = (at + skipped, at + BLOCK);
            at = start + (members >> skipped).trailing_ones() as usize;
            if at == block_end {
                at = row_end(text, at, &class);
            }
            if at - start >= least {
                return Some(start..at);
            }
        }
    })
}

#[inline(always)]
fn row_end(text: &[u8], mut at: usize, class: impl Fn(u8) -> bool) -> usize {
    loop {
        let length = mask(&text[at..], &class).trailing_ones() as usize;
        at += length;
        if length < BLOCK {
            return at;
        }
    }
}

/// Wherever a long row starts, it covers several whole groups.
#[derive(Default)]
struct Sieve {
    /// The groups from `base` on at which that many start, and where the next span is.
    starts: u64,
    base: usize,
    next: usize,
}

impl Sieve {
    /// The first place from `done` on at which a row of `least` bytes may start.
    #[inline(always)]
    fn skip(&mut self, text: &[u8], done: usize, least: usize, class: impl Fn(u8) -> bool) -> Option<usize> {
        let groups = (least + 1 - GROUP) / GROUP;
        let passed = done.saturating_sub(self.base).div_ceil(GROUP).min(BLOCK);
        self.starts &= u64::MAX.unbounded_shl(passed as u32);
        while self.starts == 0 {
            self.base = self.next.max(done);
            let rest = text.get(self.base..).filter(|rest| rest.len() >= groups * GROUP)?;
            self.starts = row_starts(whole_groups(rest, &class), groups);
            self.next = self.base + (BLOCK - groups + 1) * GROUP;
        }
        let inside = self.base + self.starts.trailing_zeros() as usize * GROUP;
        Some(inside.saturating_sub(GROUP - 1).max(done))
    }
}

/// One bit for each group of the first span.
#[inline(always)]
fn whole_groups(text: &[u8], class: impl Fn(u8) -> bool) -> u64 {
    let mut padded;
    let span: &[u8; SPAN] = match text.first_chunk() {
        Some(span) => span,
        None => {
            padded = [0; SPAN];
            padded[..text.len()].copy_from_slice(text);
            &padded
        }
    };
    let (mut flags, mut groups) = ([0; SPAN], [0; BLOCK]);
    for (flag, byte) in flags.iter_mut().zip(span) {
        *flag = u8::from(class(*byte));
    }
    for (group, flags) in groups.iter_mut().zip(std::hint::black_box(&flags).as_chunks().0) {
        *group = u8::from(u32::from_ne_bytes(*flags) == 0x0101_0101);
    }
    gather(&groups)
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
    gather(&flags)
}

/// One bit for each flag, which is one or zero.
#[inline(always)]
fn gather(flags: &[u8; BLOCK]) -> u64 {
    // Without this the compiler fuses the two steps, and gives up the vectors.
    let flags = std::hint::black_box(flags);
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
