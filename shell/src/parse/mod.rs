//! From text to a [`Script`], in three steps: `lexer` and `words` cut the text up as bash would, brush-parser's
//! grammar gives the pieces their structure, and `walk` flattens that, looking through `wrappers`.
//!
//! brush's own tokenizer and word parser are not used. They drop comments, end a substitution at a `case` pattern,
//! panic on long numbers, take exponential time on nested words, and keep what they saw in global caches.

mod escapes;
mod lexer;
mod printed;
mod redirects;
mod variables;
mod walk;
mod words;
mod wrappers;

use crate::tree::{Command, Failed, Failure, Mark, Marked, Script, Span, Word};

/// Eight times what the kernel allows the argument of `sh -c`.
const MAX_TEXT: usize = 1 << 20;
/// Groups, expansions, strings and wrappers inside one another. Bounds the stack, brush's too.
const MAX_DEPTH: usize = 48;
/// Roughly, bytes read or copied. Bounds time and memory where a short text grows, as with `x=$x$x`.
const MAX_WORK: usize = 128 << 20;
/// What a token or a part of a word counts for, besides its text.
const PIECE_WORK: usize = 64;
/// How many times a variable's value counts where it is used: it is copied here, and again by each check.
const VALUE_WORK: usize = 16;

/// Never fails: what could not be read is in `failures`, and the commands before it are still listed.
pub fn parse(text: &str) -> Script {
    let mut walk = walk::Walk::new(text);
    if text.len() > MAX_TEXT {
        let message = format!("the command is longer than {MAX_TEXT} bytes; put it in a file");
        walk.out.fail(failure(Failed::Limit, message, Span::default()), true);
    } else {
        walk.text(text, Place::From(0));
    }
    walk.finish()
}

/// The arguments of a real process: one command that nothing expands, and whatever that one runs.
pub fn parse_arguments(arguments: &[String]) -> Script {
    let mut walk = walk::Walk::new("");
    let words = arguments.iter().map(|argument| Word::exact(argument)).collect();
    let index = walk.push(Command { words, ..Command::default() });
    walk.look_through(index);
    walk.finish()
}

/// Where a text stands in the outermost one.
#[derive(Clone, Copy)]
enum Place {
    From(usize),
    /// It was decoded from this, so its offsets mean nothing there.
    Within(Span),
}

impl Place {
    fn span(self, start: usize, end: usize) -> Span {
        match self {
            Self::From(offset) => Span { start: offset + start, end: offset + end },
            Self::Within(span) => span,
        }
    }

    /// The place of `text`, which was decoded from `raw` at `span`.
    fn of(text: &str, raw: &str, span: Span, outermost: bool) -> Self {
        match raw.find(text) {
            Some(at) if outermost => Self::From(span.start + at),
            _ => Self::Within(span),
        }
    }
}

/// What the lexers and the walk of one parse share.
#[derive(Default)]
struct Output {
    script: Script,
    /// Here-documents, which are read after the command that names them.
    documents: Vec<words::Lexed>,
    work: usize,
}

impl Output {
    fn mark(&mut self, kind: Marked, span: Span) {
        self.script.marks.push(Mark { kind, span });
    }

    /// `rejected`: bash would refuse the outermost text for it.
    fn fail(&mut self, failure: Failure, rejected: bool) {
        self.script.parsed &= !rejected;
        let same = |last: &Failure| last.kind == failure.kind && last.message == failure.message;
        if !self.script.failures.last().is_some_and(same) {
            self.script.failures.push(failure);
        }
    }

    /// Counts work that is about to be done, and says whether it may be.
    fn afford(&mut self, work: impl FnOnce() -> usize, span: Span) -> bool {
        if self.work > MAX_WORK {
            return false;
        }
        self.work = self.work.saturating_add(work());
        if self.work > MAX_WORK {
            self.fail(too_much(span), false);
        }
        self.work <= MAX_WORK
    }
}

fn failure(kind: Failed, message: impl Into<String>, span: Span) -> Failure {
    Failure { kind, message: message.into(), span }
}

fn too_deep(span: Span) -> Failure {
    failure(Failed::Limit, format!("the command is nested more than {MAX_DEPTH} deep; split it up"), span)
}

fn too_much(span: Span) -> Failure {
    failure(Failed::Limit, "the command expands to more than can be checked; split it up", span)
}

fn weight(word: &Word) -> usize {
    word.raw.len() + PIECE_WORK + variables::weight(&word.parts)
}
