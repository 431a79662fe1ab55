//! Rebuilds an object from its base and a delta.

use super::limits::MAX_OBJECT_BYTES;

/// `None` if the delta does not fit the base, or makes too large an object.
pub fn apply(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let (base_size, size) = (size(&mut delta)?, size(&mut delta)?);
    if base_size != base.len() || size > MAX_OBJECT_BYTES {
        return None;
    }
    let mut made = Vec::new();
    while let Some(&step) = delta.split_off_first() {
        let piece = match step {
            0 => return None,
            1..0x80 => delta.split_off(..usize::from(step))?,
            _ => {
                // Seven bits say which bytes of the offset and the length follow.
                let mut field = |bits: std::ops::Range<u8>| {
                    let mut present = bits.enumerate().filter(|(_, bit)| step >> bit & 1 == 1);
                    present.try_fold(0, |sum, (at, _)| {
                        Some(sum | usize::from(*delta.split_off_first()?) << (8 * at))
                    })
                };
                let (offset, length) = (field(0..4)?, field(4..7)?);
                base.get(offset..)?.get(..if length == 0 { 0x10000 } else { length })?
            }
        };
        if made.len() + piece.len() > size {
            return None;
        }
        made.extend_from_slice(piece);
    }
    (made.len() == size).then_some(made)
}

/// Hands `take` the bytes that a delta brings, without those that it copies from its base. Returns whether the
/// base and the result would fit in memory.
pub fn additions(mut delta: &[u8], mut take: impl FnMut(&[u8])) -> bool {
    let fits = [size(&mut delta), size(&mut delta)].iter().flatten().all(|&size| size <= MAX_OBJECT_BYTES);
    while let Some(&step) = delta.split_off_first() {
        let is_copy = step >= 0x80;
        let length = if is_copy { (step & 0x7f).count_ones() as usize } else { step.into() };
        let piece = delta.split_off(..length.min(delta.len())).unwrap_or_default();
        take(if is_copy { b"\n" } else { piece });
    }
    fits
}

fn size(delta: &mut &[u8]) -> Option<usize> {
    let mut size = 0_u64;
    for shift in (0..56).step_by(7) {
        let byte = *delta.split_off_first()?;
        size |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return size.try_into().ok();
        }
    }
    None
}
