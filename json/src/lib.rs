//! Reads JSON that is to be judged, so that every later reader must take it the same way. No I/O and no async.
//!
//! serde_json does not do for that. It takes the last of two equal keys, and passes over a value only as a whole, so
//! each level of a path costs another pass. Where it looks inside, it refuses what clients really send: huge numbers,
//! and strings that were cut inside a surrogate pair. `fuzz/checks/json/` holds the two to the same syntax.
//!
//! | To | Use |
//! |---|---|
//! | walk a text once, and look inside only some of its values | [`Reader`] |
//! | refuse duplicate keys, and then pick values out of the text | [`Json`] |
//! | refuse duplicate keys, and build a tree | [`tree`] |

#![warn(missing_docs)]

mod reader;
mod string;
mod tree;
mod value;

pub use reader::Reader;
pub use string::next_string;
pub use tree::tree;
pub use value::{Json, folds_to};

/// Levels of JSON that are looked inside. Common readers stop between 64 and 1,000.
pub const MAX_JSON_DEPTH: usize = 256;

/// Why a text was not accepted, as a clause that quotes nothing of it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    /// It is not one JSON value in UTF-8.
    #[error("it is not valid JSON (line {0}, column {1})")]
    Syntax(usize, usize),
    /// Some readers take the first value of such a key, and some the last.
    #[error("an object in it has a duplicate key")]
    DuplicateKey,
    /// A key has half of a surrogate pair, which readers replace in different ways.
    #[error("a key in it is not valid Unicode")]
    BrokenKey,
    /// A tree cannot hold half of a surrogate pair, or a number that is too large for a float.
    #[error("it has a broken string or number")]
    BrokenValue,
    /// It has more levels than this.
    #[error("it is nested more than {0} levels deep")]
    TooDeep(usize),
    /// It has more values than this.
    #[error("it has more than {0} values")]
    TooManyValues(usize),
}

impl JsonError {
    /// For a text that goes wrong behind `before`.
    fn syntax(before: &[u8]) -> Self {
        let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
        Self::Syntax(line, 1 + before.iter().rev().take_while(|byte| **byte != b'\n').count())
    }
}
