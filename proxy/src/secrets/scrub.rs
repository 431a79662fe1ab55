//! Turns real values back into placeholders. Both have one length, so framing never changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError, Input, Match, MatchKind, Span, packed};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue};

use super::vault::Value;
use crate::limits::DISTINCT_SECRET_BYTES;
use crate::message::head::remove_headers;

/// Searched at once, when a run of bytes is long enough to hold a value.
const SEARCH_BLOCK_BYTES: usize = 4096;
/// Tested together, to rule out most places at little cost.
const PROBE_BYTES: usize = 8;

/// One scrubber for all values, and one for those too long to occur by chance.
pub struct Scrubbers {
    all: Option<Arc<Scrubber>>,
    distinct: Option<Arc<Scrubber>>,
}

impl Scrubbers {
    /// Builds both for these values.
    pub fn new(secrets: &[Arc<Value>]) -> Result<Self, BuildError> {
        let is_distinct = |secret: &&Arc<Value>| secret.shown().len() >= DISTINCT_SECRET_BYTES;
        let all = Scrubber::new(secrets.iter())?;
        let distinct = match secrets.iter().all(|secret| is_distinct(&secret)) {
            true => all.clone(),
            false => Scrubber::new(secrets.iter().filter(is_distinct))?,
        };
        Ok(Self { all, distinct })
    }

    /// The scrubber for a host that is bound to some secret, or to none.
    pub fn on(&self, bound: bool) -> Option<&Arc<Scrubber>> {
        if bound { self.all.as_ref() } else { self.distinct.as_ref() }
    }
}

/// Finds real values in a reply, and overwrites each with its placeholder.
pub struct Scrubber {
    finder: Finder,
    forms: Vec<EntryKind>,
    shortest: usize,
    longest: usize,
    /// By their first byte: the starts that make text be held back, each with the longest form that has it.
    starts: [Vec<(Box<[u8]>, usize)>; 256],
    /// The bytes that a value might hold.
    plausible: [bool; 256],
}

enum Finder {
    Few(packed::Searcher),
    Many(AhoCorasick),
}

struct EntryKind {
    real: Vec<u8>,
    placeholder: Vec<u8>,
    /// How many leading bytes decide whether text is held back: the public prefix, or else one.
    telling: usize,
}

/// A value with punctuation, as URLs and JSON write it. The placeholder is repeated to fill the same space.
fn escaped(value: &Value) -> Vec<(Vec<u8>, Vec<u8>)> {
    let with = |kept: &[u8], escape: &dyn Fn(u8) -> String| -> Vec<u8> {
        let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || kept.contains(&byte);
        value
            .expose()
            .bytes()
            .flat_map(|byte| if is_kept(byte) { vec![byte] } else { escape(byte).into() })
            .collect()
    };
    let json = value.expose().replace('\\', r"\\").replace('"', "\\\"");
    let mut spellings = vec![
        with(b"-._~", &|byte| format!("%{byte:02X}")),
        with(b"-._~", &|byte| format!("%{byte:02x}")),
        with(b"-._~/", &|byte| format!("%{byte:02X}")),
        with(b"", &|byte| format!("%{byte:02X}")),
        json.replace('/', r"\/").into(),
        json.into(),
    ];
    spellings.retain(|spelling| spelling != value.expose().as_bytes());
    let filled = |length| value.shown().bytes().cycle().take(length).collect();
    spellings
        .into_iter()
        .map(|spelling| (filled(spelling.len()), spelling))
        .map(|(shown, real)| (real, shown))
        .collect()
}

impl Scrubber {
    fn new<'a>(secrets: impl Iterator<Item = &'a Arc<Value>>) -> Result<Option<Arc<Self>>, BuildError> {
        let form = |(real, placeholder): (Vec<u8>, Vec<u8>)| {
            let shared = real.iter().zip(&placeholder).take_while(|(real, shown)| real == shown).count();
            EntryKind { real, placeholder, telling: shared.max(1) }
        };
        let pairs = |value: &Arc<Value>| {
            forms(value.expose()).into_iter().zip(forms(value.shown())).chain(escaped(value))
        };
        let forms: Vec<EntryKind> = secrets.flat_map(pairs).map(form).collect();
        let Some(longest) = forms.iter().map(|form| form.real.len()).max() else { return Ok(None) };
        let reals = || forms.iter().map(|form| &form.real);
        let mut plausible = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for &byte in reals().flatten().chain(b"-_+/") {
            plausible[usize::from(byte)] = true;
        }
        let vectorised = packed::Config::new()
            .match_kind(packed::MatchKind::LeftmostLongest)
            .builder()
            .extend(reals())
            .build();
        let mut automaton = AhoCorasick::builder();
        // Its own prefilter looks for bytes that are rare in English, which is slow on anything else.
        automaton.match_kind(MatchKind::LeftmostLongest).prefilter(false);
        let finder = match vectorised {
            Some(finder) => Finder::Few(finder),
            None => Finder::Many(automaton.build(reals())?),
        };
        let shortest = reals().map(Vec::len).min().unwrap_or(longest);
        let mut lengths = BTreeMap::<&[u8], usize>::new();
        for form in &forms {
            let length = lengths.entry(&form.real[..form.telling]).or_default();
            *length = form.real.len().max(*length);
        }
        let mut starts = std::array::from_fn(|_| Vec::new());
        lengths
            .into_iter()
            .for_each(|(start, length)| starts[usize::from(start[0])].push((start.into(), length)));
        Ok(Some(Arc::new(Self { finder, forms, shortest, longest, starts, plausible })))
    }

    /// A whole text, scrubbed; `None` if it holds no value.
    pub fn replace(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.replace_before(text, text.len()).0
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut().filter(|value| value.len() >= self.shortest) {
            if let Some(scrubbed) = self.replace(value.as_bytes()) {
                *value = HeaderValue::try_from(scrubbed).unwrap_or(HeaderValue::from_static(""));
            }
        }
        // Names are seen here in lower case, but go out as they came.
        remove_headers(headers, |name| {
            let name = name.as_str().as_bytes();
            name.len() >= self.shortest
                && self.forms.iter().any(|form| {
                    name.windows(form.real.len()).any(|part| part.eq_ignore_ascii_case(&form.real))
                })
        });
    }

    /// Scrubs the next piece of a stream. An end that could begin a value stays in `held`.
    pub fn piece(&self, held: &mut Vec<u8>, mut piece: Bytes) -> Bytes {
        if !held.is_empty() {
            held.extend_from_slice(&piece);
            piece = std::mem::take(held).into();
        }
        let (scrubbed, settled) = self.replace_before(&piece, self.unsettled(&piece, 0));
        held.extend_from_slice(&piece[settled..]);
        let mut piece = scrubbed.map_or(piece, Bytes::from);
        piece.truncate(settled);
        piece
    }

    /// Scrubs a piece from which no value can run on into the next.
    pub fn last_piece(&self, held: &mut Vec<u8>, piece: Bytes) -> Bytes {
        if held.is_empty() {
            return self.replace(&piece).map_or(piece, Bytes::from);
        }
        held.extend_from_slice(&piece);
        self.rest(held).into()
    }

    /// What was held back, now that nothing can follow it.
    pub fn rest(&self, held: &mut Vec<u8>) -> Vec<u8> {
        let rest = std::mem::take(held);
        self.replace(&rest).unwrap_or(rest)
    }

    /// Replaces the values that start before `settled`, and moves that mark past any that crosses it.
    fn replace_before(&self, text: &[u8], mut settled: usize) -> (Option<Vec<u8>>, usize) {
        let mut copy = None;
        for found in std::iter::successors(self.find(text, 0), |last| self.find(text, last.end())) {
            if found.start() >= settled {
                break;
            }
            let placeholder = &self.forms[found.pattern().as_usize()].placeholder;
            copy.get_or_insert_with(|| text.to_vec())[found.range()].copy_from_slice(placeholder);
            if found.end() > settled {
                settled = self.unsettled(text, found.end());
            }
        }
        (copy, settled)
    }

    /// The first value at or after `from`.
    fn find(&self, text: &[u8], mut from: usize) -> Option<Match> {
        loop {
            // A value is a run of plausible bytes, so one other byte rules out every start just before it.
            let stretch = text.get(from..from + self.shortest)?;
            let is_plausible = |byte: &u8| self.plausible[usize::from(*byte)];
            // Most data has another byte among any few. Not asking which one spares a branch that cannot be predicted.
            if let Some(last) = stretch.last_chunk::<PROBE_BYTES>()
                && !last.iter().fold(true, |all, byte| all & is_plausible(byte))
            {
                from += self.shortest - PROBE_BYTES + 1;
                continue;
            }
            if let Some(other) = stretch.iter().rposition(|byte| !is_plausible(byte)) {
                from += other + 1;
                continue;
            }
            let starts = match self.finder {
                Finder::Few(_) => SEARCH_BLOCK_BYTES,
                Finder::Many(_) => self.longest,
            };
            let span = Span { start: from, end: text.len().min(from + starts + self.longest) };
            let found = match &self.finder {
                Finder::Few(finder) => finder.find_in(text, span),
                Finder::Many(finder) => finder.find(Input::new(text).span(span)),
            };
            // One that starts later may be only the start of a longer one.
            from += starts;
            if let Some(found) = found.filter(|found| found.start() < from) {
                return Some(found);
            }
        }
    }

    /// The first place, at or after `from`, where a value could start and run past the end of `text`.
    ///
    /// It judges by shape, not by the hidden bytes. If it compared those, a server and a client that work
    /// together could learn a key byte by byte, by seeing which guesses are held back.
    fn unsettled(&self, text: &[u8], from: usize) -> usize {
        let run = text[from..]
            .iter()
            .rev()
            .take(self.longest)
            .take_while(|&&byte| self.plausible[usize::from(byte)]);
        let could_begin = |tail: &[u8]| {
            self.starts[usize::from(tail[0])].iter().any(|(start, length)| {
                tail.len() < *length && tail.iter().zip(start).all(|(one, other)| one == other)
            })
        };
        (text.len() - run.count()..text.len())
            .find(|&start| could_begin(&text[start..]))
            .unwrap_or(text.len())
    }
}

/// The text itself, and as it appears within Basic credentials after a user name of any length.
fn forms(text: &str) -> Vec<Vec<u8>> {
    // A base64 character that shares bits with an unknown neighbour is left out.
    let encoded = |offset: usize, known: String, is_last: bool| {
        let bytes = [&[0; 2][..offset], known.as_bytes()].concat();
        let encoded = STANDARD_NO_PAD.encode(&bytes).into_bytes();
        let end = if is_last { encoded.len() } else { bytes.len() * 8 / 6 };
        encoded[(offset * 8).div_ceil(6)..end].to_vec()
    };
    let mut forms = vec![text.into(), encoded(0, format!("{text}:"), false)];
    for offset in 0..3 {
        forms.extend([encoded(offset, format!(":{text}"), true), encoded(offset, text.into(), false)]);
    }
    forms
}
