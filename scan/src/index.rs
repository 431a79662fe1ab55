//! Where each run of `N` bytes occurs in a set of texts. It is built in one pass, with no allocation for an entry.

/// Places that are kept for one word. Only values that repeat themselves have more.
const MAX_PLACES: usize = 8;
const END: u32 = u32::MAX;

struct Entry<const N: usize> {
    word: [u8; N],
    text: u32,
    at: u32,
    /// The next entry in the same slot.
    next: u32,
}

pub struct Index<const N: usize> {
    /// One bit a hash, to spare most lookups. Its length is a power of two.
    filter: Vec<u64>,
    /// The first entry for each word of the filter.
    slots: Vec<u32>,
    entries: Vec<Entry<N>>,
}

impl<const N: usize> Index<N> {
    /// Each text comes with the number that [`Index::places`] gives for it.
    pub fn new<'t>(texts: impl Iterator<Item = (usize, &'t [u8])> + Clone) -> Self {
        let bytes: usize = texts.clone().map(|(_, text)| text.len()).sum();
        let size = (bytes / 2).next_power_of_two().max(1024);
        let mut index =
            Self { filter: vec![0; size], slots: vec![END; size], entries: Vec::with_capacity(bytes) };
        for (number, text) in texts {
            for (at, word) in text.array_windows().enumerate() {
                if index.places(word).count() < MAX_PLACES {
                    let (slot, bit) = bit(word, size);
                    index.filter[slot] |= 1 << bit;
                    let next = std::mem::replace(&mut index.slots[slot], index.entries.len() as u32);
                    index.entries.push(Entry { word: *word, text: number as u32, at: at as u32, next });
                }
            }
        }
        index
    }

    /// The first word that may be known, of those at `from` and at each `STRIDE` behind it.
    #[inline(never)]
    pub fn next<'t, const STRIDE: usize>(&self, text: &'t [u8], from: usize) -> Option<(usize, &'t [u8; N])> {
        const AT_ONCE: usize = 8;
        let filter = Some(&self.filter[..]).filter(|filter| !filter.is_empty())?;
        let is_known = |word: &[u8; N]| {
            let (slot, bit) = bit(word, filter.len());
            filter[slot] >> bit & 1 == 1
        };
        let mut at = from;
        while let Some(block) = text.get(at..).and_then(|rest| rest.get(..(AT_ONCE - 1) * STRIDE + N)) {
            for step in 0..AT_ONCE {
                let word = block[step * STRIDE..].first_chunk()?;
                if is_known(word) {
                    return Some((at + step * STRIDE, word));
                }
            }
            at += AT_ONCE * STRIDE;
        }
        loop {
            let word = text.get(at..)?.first_chunk()?;
            if is_known(word) {
                return Some((at, word));
            }
            at += STRIDE;
        }
    }

    /// The number of each text that has this word, and where.
    pub fn places(&self, word: &[u8; N]) -> impl Iterator<Item = (usize, usize)> {
        let first = self.entries.get(self.slots[bit(word, self.slots.len()).0] as usize);
        std::iter::successors(first, |entry| self.entries.get(entry.next as usize))
            .filter(move |entry| entry.word == *word)
            .map(|entry| (entry.text as usize, entry.at as usize))
    }
}

/// A word's slot among `size`, and its bit there.
#[inline(always)]
fn bit<const N: usize>(word: &[u8; N], size: usize) -> (usize, u64) {
    let number = match word.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => word.first_chunk().map_or(0, |four| u32::from_le_bytes(*four).into()),
    };
    let hash = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 38) as usize & (size - 1), hash >> 58)
}
