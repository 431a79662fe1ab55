//! Finds known values: whole, reversed, in a long enough part, or piece by piece.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::randomness::{has_words, looks_random};
use crate::search::Hit;
use crate::{Finding, fingerprint};

/// Anything shorter turns up in ordinary text.
pub const MIN_VALUE_BYTES: usize = 8;
/// A part this long is a leak by itself.
const PART_BYTES: usize = 16;
/// Any part covers one of the eight-byte words of the text, so only those are looked up.
const WORD: usize = PART_BYTES / 2;
/// The shortest piece that counts, of a value in a large alphabet.
const PIECE: usize = 4;
/// Places that are kept for one word. Only values that repeat themselves have more.
const MAX_PLACES: usize = 8;

/// A value that must not leave. It has no `Debug`, and remembers which of its bytes have left.
pub struct Watched {
    finding: Finding,
    value: Vec<u8>,
    /// Where the part begins that other values of its kind do not share, if that part looks random. Only then do
    /// parts and pieces count, since those of a phrase are ordinary words.
    random_from: Option<usize>,
    /// The shortest piece that counts if it stands alone; twice that counts anywhere. `None` if it has words.
    piece: Option<usize>,
    gone: Mutex<Vec<bool>>,
    counts_pieces: bool,
}

impl Watched {
    /// `None` if the value is too short to be told from ordinary text.
    pub fn new(name: &str, value: &[u8]) -> Option<Arc<Self>> {
        let finding = Finding { name: name.into(), fingerprint: fingerprint(value).into(), known: true };
        let public = crate::tokens::public_length(value);
        let random_from = looks_random(&value[public..]).then_some(public);
        let piece = (!has_words(&value[public..])).then(|| shortest_piece(&value[public..]));
        let gone = vec![false; value.len()].into();
        (value.len() >= MIN_VALUE_BYTES).then(|| {
            Arc::new(Self { finding, value: value.into(), random_from, piece, gone, counts_pieces: true })
        })
    }

    /// For a value that the jail is not meant to know. If a short value or a piece were stripped, the jail could
    /// find it out by sending guesses, so only a long one counts, and never in pieces.
    pub fn unseen(name: &str, value: &[u8]) -> Option<Arc<Self>> {
        let mut watched = Arc::into_inner(Self::new(name, value).filter(|_| value.len() >= PART_BYTES)?)?;
        watched.counts_pieces = false;
        Some(Arc::new(watched))
    }

    /// The same secret as `spell` writes it, for places that cannot carry it as it is.
    pub fn respelled(&self, spell: impl Fn(&[u8]) -> Vec<u8>) -> Option<Arc<Self>> {
        let value = spell(&self.value);
        let mut respelled = Arc::into_inner(Self::new(&self.finding.name, &value)?)?;
        respelled.finding = self.finding.clone();
        respelled.counts_pieces = self.counts_pieces;
        respelled.random_from =
            self.random_from.map(|from| spell(&self.value[..from]).len().min(value.len()));
        Some(Arc::new(respelled))
    }

    pub fn finding(&self) -> &Finding {
        &self.finding
    }

    /// Notes that these bytes are leaving. Returns whether too much of the value would then be out.
    fn leaks_with(&self, piece: Range<usize>) -> bool {
        let mut gone = self.gone.lock().unwrap_or_else(PoisonError::into_inner);
        gone[piece].fill(true);
        let hidden = self.value.len() - self.random_from.unwrap_or(0);
        gone.iter().filter(|gone| **gone).count() >= hidden.div_ceil(2).clamp(MIN_VALUE_BYTES, 2 * PART_BYTES)
    }
}

/// About 24 bits, which chance seldom supplies. Four hex digits stand alone in every UUID.
fn shortest_piece(random: &[u8]) -> usize {
    let has = |class: fn(&u8) -> bool| random.iter().any(class);
    match () {
        _ if !has(u8::is_ascii_alphabetic) => 8,
        _ if random.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-') => 6,
        _ if has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase) => PIECE,
        _ => 5,
    }
}

/// The value under up to two changes that are too common to be undone wherever they occur.
fn spellings(value: &[u8]) -> BTreeSet<Vec<u8>> {
    let in_json = |text: &[u8]| -> Vec<u8> {
        let escaped = |byte: &u8| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => byte.escape_ascii().collect(),
            _ => vec![*byte],
        };
        text.iter().flat_map(escaped).collect()
    };
    let in_form = |text: &[u8]| text.iter().map(|&byte| if byte == b' ' { b'+' } else { byte }).collect();
    let mut all = BTreeSet::from([value.to_vec()]);
    // Decoding looks for ASCII, so any other value is encoded instead.
    if !value.is_ascii() {
        all.extend(crate::radix::spellings(value));
        let text = String::from_utf8_lossy(&in_json(value)).into_owned();
        let unit =
            |unit: u16| if unit < 0x80 { vec![unit as u8] } else { format!("\\u{unit:04x}").into_bytes() };
        all.insert(text.encode_utf16().flat_map(unit).collect());
    }
    for _ in 0..2 {
        all.extend(Vec::from_iter(all.iter().flat_map(|text| [in_json(text), in_form(text), reverse(text)])));
    }
    all
}

fn reverse(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().rev().copied().collect()
}

/// The random part of a value, forwards or backwards.
struct Needle {
    bytes: Vec<u8>,
    of: Arc<Watched>,
    reversed: bool,
}

/// Where each run of `N` bytes occurs in the needles.
#[derive(Default)]
struct Index<const N: usize> {
    /// One bit a hash, to spare most lookups.
    filter: Vec<u64>,
    places: HashMap<[u8; N], Vec<(usize, usize)>>,
}

impl<const N: usize> Index<N> {
    fn new(needles: &[Needle]) -> Self {
        let bytes: usize = needles.iter().map(|needle| needle.bytes.len()).sum();
        let mut index =
            Self { filter: vec![0; (bytes * 2).next_power_of_two().max(512)], places: HashMap::new() };
        for (number, needle) in needles.iter().enumerate() {
            for (at, word) in needle.bytes.array_windows().enumerate() {
                let (slot, bit) = index.bit(word);
                index.filter[slot] |= bit;
                let places = index.places.entry(*word).or_default();
                places.extend((places.len() < MAX_PLACES).then_some((number, at)));
            }
        }
        index
    }

    #[inline]
    fn bit(&self, word: &[u8; N]) -> (usize, u64) {
        let mut padded = [0; 8];
        padded[..N].copy_from_slice(word);
        let hash = (u64::from_le_bytes(padded).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        (hash >> 6 & (self.filter.len() - 1), 1 << (hash & 63))
    }

    #[inline]
    fn get(&self, word: &[u8; N]) -> &[(usize, usize)] {
        let (slot, bit) = self.bit(word);
        if self.filter[slot] & bit == 0 { &[] } else { self.places.get(word).map_or(&[], Vec::as_slice) }
    }
}

pub struct Values {
    needles: Vec<Needle>,
    words: Index<WORD>,
    pieces: Index<PIECE>,
    /// Short values and phrases, which count only whole.
    whole: Option<(AhoCorasick, Vec<Arc<Watched>>)>,
    /// The fewest bytes that can be a match, pieces apart.
    pub shortest: usize,
}

impl Values {
    pub fn new(watched: Vec<Arc<Watched>>) -> Self {
        let (mut needles, mut patterns, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for of in &watched {
            let value = &of.value;
            let mut own = spellings(value);
            if let Some(random) = of.random_from.map(|from| &value[from..]) {
                needles.push(Needle { bytes: random.to_vec(), of: of.clone(), reversed: false });
                needles.push(Needle { bytes: reverse(random), of: of.clone(), reversed: true });
                if random.len() >= PART_BYTES {
                    own.remove(value);
                    own.remove(&reverse(value));
                }
            }
            owners.extend(own.iter().map(|_| of.clone()));
            patterns.extend(own);
        }
        // Building fails only past two billion states.
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&patterns).ok();
        Self {
            words: Index::new(&needles),
            pieces: Index::new(&needles),
            whole: (!patterns.is_empty()).then(build).flatten().map(|finder| (finder, owners)),
            shortest: watched.iter().map(|watched| watched.value.len()).fold(PART_BYTES, usize::min),
            needles,
        }
    }

    pub fn has_pieces(&self) -> bool {
        !self.needles.is_empty()
    }

    /// With `pieces`, every position is looked up, which is several times slower.
    pub fn find(&self, text: &[u8], pieces: bool, hits: &mut Vec<Hit>) {
        if let Some((finder, owners)) = &self.whole {
            let found = finder.find_iter(text);
            hits.extend(
                found.map(|found| Hit {
                    range: found.range(),
                    finding: owners[found.pattern()].finding.clone(),
                }),
            );
        }
        match pieces {
            _ if self.needles.is_empty() => {}
            true => self.follow(&self.pieces, text, text.array_windows().enumerate(), hits),
            false => self.follow(
                &self.words,
                text,
                text.as_chunks().0.iter().enumerate().map(|(n, word)| (n * WORD, word)),
                hits,
            ),
        }
    }

    fn follow<'t, const N: usize>(
        &self,
        index: &Index<N>,
        text: &[u8],
        words: impl Iterator<Item = (usize, &'t [u8; N])>,
        hits: &mut Vec<Hit>,
    ) {
        let mut done = 0;
        for (at, word) in words {
            let places = index.get(word);
            if at + N <= done {
                continue;
            }
            for &(number, from) in places {
                let needle = &self.needles[number];
                let same = |(one, other): &(&u8, &u8)| one == other;
                let before =
                    text[..at].iter().rev().zip(needle.bytes[..from].iter().rev()).take_while(same).count();
                let after = text[at..].iter().zip(&needle.bytes[from..]).take_while(same).count();
                let (range, part) = (at - before..at + after, from - before..from + after);
                if needle.is_telling(&part) || N == PIECE && needle.is_leaked_by(text, &range, part) {
                    done = done.max(range.end);
                    hits.push(Hit { range, finding: needle.of.finding.clone() });
                }
            }
        }
    }
}

impl Needle {
    /// Whether this part is a leak by itself. The host and path of a database's URL are none.
    fn is_telling(&self, part: &Range<usize>) -> bool {
        part.len() >= PART_BYTES
            && (self.of.piece.is_some() || part.len() == self.bytes.len() || {
                let bytes = &self.bytes[part.clone()];
                looks_random(&if self.reversed { reverse(bytes) } else { bytes.to_vec() })
            })
    }

    fn is_leaked_by(&self, text: &[u8], range: &Range<usize>, part: Range<usize>) -> bool {
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| !byte.is_ascii_alphanumeric());
        let stands_alone = is_edge(text[..range.start].last()) && is_edge(text.get(range.end));
        let part =
            if self.reversed { self.bytes.len() - part.end..self.bytes.len() - part.start } else { part };
        self.of.counts_pieces
            && self.of.piece.is_some_and(|piece| range.len() >= if stands_alone { piece } else { 2 * piece })
            && self.of.leaks_with(part)
    }
}
