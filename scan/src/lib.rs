//! Finds secrets in what leaves the jail, under the disguises that need no key. No I/O and no async.
//!
//! Make a [`Watched`] for each known value, and a [`Scanner`] from them. [`Scanner::clean`] overwrites the secrets in a
//! whole text, and a [`Stream`] does the same for bytes that arrive in pieces. Both give a [`Report`] of what they
//! found, or a [`Stop`] if the data must not go on. [`Decoder`] and [`Wrapper`] undo and redo an HTTP content coding.
//!
//! | Step | Module |
//! |---|---|
//! | cut a stream into overlapping windows | `stream` |
//! | open what is compressed in it | `containers`, `coding`, `encoded` |
//! | search a window, and again under each encoding | `search`, `stretches`, `radix`, `escapes`, `clean_runs`, `clean_windows` |
//! | match known values, and credentials by their form | `values`, `index`, `tokens`, `forms`, `private_keys`, `randomness` |
//! | overwrite a match | `marker` |
//!
//! Known misses: raw deflate or brotli inside base64 or hex; an encoded archive that is reversed or does not begin its
//! encoding; a secret more than a window deep in an archive that is encoded twice; and a value that is not ASCII, under
//! two encodings or across wrapped lines.

#![warn(missing_docs)]

mod clean_runs;
mod clean_windows;
mod coding;
mod containers;
mod encoded;
mod escapes;
mod forms;
mod index;
mod marker;
mod private_keys;
mod radix;
mod randomness;
mod search;
mod stream;
mod stretches;
mod tokens;
mod values;

use std::collections::HashSet;
use std::sync::Arc;

use ring::digest::{SHA256, digest};

pub use coding::{Coding, Decoder, INFLATE_STEP_BYTES, Wrapper, decode_zstd};
pub use containers::is_compressed;
pub use forms::{Body, Form, forms, services};
pub use marker::MARKER;
pub use randomness::looks_random;
pub use stream::{Keep, Report, Stream};
pub use stretches::ByteSet;
pub use tokens::form_of;
pub use values::{MIN_VALUE_BYTES, Watched};

/// A secret that was found. It is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// A watched value's name, or what kind of credential it looks like.
    pub name: Arc<str>,
    /// The secret's [`fingerprint`], by which the user can waive it.
    pub fingerprint: Arc<str>,
    /// Whether it is a watched value, and not only shaped like a credential.
    pub known: bool,
}

/// Why a stream can go no further.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Compressed data holds this, and cannot be edited.
    Packed(Finding),
    /// It expands too far, or is nested too deep, to be searched.
    Bomb,
}

/// What a [`Scanner`] looks for.
#[derive(Clone, Default)]
pub struct Settings {
    /// The known values that must not leave.
    pub values: Vec<Arc<Watched>>,
    /// Whether to look for credentials by their form.
    pub by_form: bool,
    /// The fingerprints of placeholders and of false alarms.
    pub ignored: HashSet<String>,
}

/// An index of the secrets to look for. It is slow to build, and is shared by all searches.
pub struct Scanner {
    values: Arc<values::Values>,
    by_form: bool,
    ignored: HashSet<String>,
    clean_runs: clean_runs::CleanRuns,
    clean_windows: clean_windows::CleanWindows,
}

impl Scanner {
    /// Indexes each value whose fingerprint is not ignored.
    pub fn new(Settings { mut values, by_form, ignored }: Settings) -> Arc<Self> {
        values.retain(|value| !ignored.contains(&*value.finding().fingerprint));
        Arc::new(Self {
            values: values::Values::new(values).into(),
            by_form,
            ignored,
            clean_runs: Default::default(),
            clean_windows: Default::default(),
        })
    }

    /// Leaves more credentials alone that it knows by their form. Watched values are still found.
    pub fn waiving(&self, fingerprints: &[Arc<str>]) -> Arc<Self> {
        let ignored =
            self.ignored.iter().cloned().chain(fingerprints.iter().map(ToString::to_string)).collect();
        Arc::new(Self {
            values: self.values.clone(),
            by_form: self.by_form,
            ignored,
            clean_runs: Default::default(),
            clean_windows: Default::default(),
        })
    }

    /// Whether a long text is sure to come out of [`Scanner::clean`] as it is, with nothing to report. It copies
    /// nothing, and takes a time that the text's length bounds. `false` only means that it cannot tell.
    pub fn is_plain(self: &Arc<Self>, text: &[u8]) -> bool {
        text.len() > search::MAX_PIECE_TEXT_BYTES && self.passes(text)
    }

    /// As [`Scanner::is_plain`], for a text of any length. The pieces of a value in a short one count as having left.
    pub fn passes(self: &Arc<Self>, text: &[u8]) -> bool {
        containers::is_bare(text) && search::is_plain(self, text)
    }

    /// Whether a short text passes, and always will. One with a piece of a value stops passing when more has left.
    pub fn always_passes(self: &Arc<Self>, text: &[u8]) -> bool {
        text.len() <= search::MAX_PIECE_TEXT_BYTES
            && containers::is_bare(text)
            && search::pieces_in_plain(self, text) == Some(false)
    }

    /// Overwrites each secret in a whole text with the marker. Its length stays the same.
    pub fn clean(self: &Arc<Self>, text: &mut [u8]) -> Result<Report, Stop> {
        if text.len() <= search::MAX_PIECE_TEXT_BYTES && self.passes(text) {
            return Ok(Report::default());
        }
        let mut stream = Stream::new(self.clone());
        let cleaned = stream.push(text)?;
        let rest = stream.release(Keep::Nothing)?;
        let (start, end) = text.split_at_mut(cleaned.len());
        start.copy_from_slice(&cleaned);
        end.copy_from_slice(&rest);
        Ok(stream.take_report())
    }
}

/// Names a secret without giving it away, unless it can be guessed.
pub fn fingerprint(secret: &[u8]) -> String {
    let digits =
        |byte: &u8| [byte >> 4, byte & 0xf].map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]));
    digest(&SHA256, secret).as_ref()[..6].iter().flat_map(digits).collect()
}
