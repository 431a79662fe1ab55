//! Cuts a text into the tokens of brush's grammar. Keywords and operators go as they are; a simple command or a list
//! of words goes as one placeholder, so the grammar never reads text that someone else chose.

use std::sync::Arc;

use brush_parser::{SourcePosition, SourceSpan, Token};

use super::redirects::{Pending, Target};
use super::words::{Lexed, Mode, assigned_name, ends_word};
use super::{MAX_DEPTH, Output, PIECE_WORK, Place, failure, too_deep, too_much};
use crate::tree::{Failed, Failure, Flow, Marked, Span};

pub type Lexing<T = ()> = Result<T, Failure>;

const OPENERS: [&str; 8] = ["{", "if", "while", "until", "for", "select", "case", "[["];
const KEYWORDS: [&str; 14] =
    ["}", "fi", "done", "esac", "then", "else", "elif", "do", "in", "!", "]]", "function", "coproc", "time"];
const OPERATORS: [&str; 9] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|"];
const TAKE_ARRAYS: [&str; 8] = ["declare", "typeset", "local", "export", "readonly", "eval", "let", "alias"];

/// A list of commands. A token's position is its index in `items`.
#[derive(Default)]
pub struct Block {
    pub tokens: Vec<Token>,
    pub items: Vec<(Item, Span)>,
}

#[derive(Default)]
pub enum Item {
    #[default]
    Syntax,
    Simple(Simple),
    Words(Vec<Lexed>),
    /// A loop's variable and its values.
    Loop(String, Vec<Lexed>),
}

#[derive(Default)]
pub struct Simple {
    pub assignments: Vec<Lexed>,
    pub words: Vec<Lexed>,
    pub redirects: Vec<(Flow, Target, Span)>,
}

pub struct Lexer<'a> {
    pub text: &'a str,
    pub at: usize,
    pub place: Place,
    pub depth: usize,
    pub out: &'a mut Output,
    pub pending: Vec<Pending>,
    /// Inside `$( )` or `<( )`.
    pub enclosed: bool,
    /// Open `case` commands. The grammar may read the last branch of each twice.
    cases: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, place: Place, depth: usize, out: &'a mut Output) -> Self {
        Self { text, at: 0, place, depth, out, pending: Vec::new(), enclosed: false, cases: 0 }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    pub fn span(&self, start: usize) -> Span {
        self.place.span(start, self.at)
    }

    pub fn unclosed(&self, what: &str, start: usize) -> Failure {
        failure(
            Failed::Incomplete,
            format!("{what} is never closed"),
            self.place.span(start, self.text.len()),
        )
    }

    pub fn unexpected(&self) -> Failure {
        match self.rest().chars().next() {
            Some(found) => {
                let span = self.place.span(self.at, self.at + found.len_utf8());
                failure(Failed::Malformed, format!("unexpected {found:?}"), span)
            }
            None => failure(Failed::Incomplete, "the command ends too early", self.place.span(0, self.at)),
        }
    }

    pub fn descend(&mut self) -> Lexing {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(too_deep(self.place.span(0, self.at))) } else { Ok(()) }
    }

    pub fn spend(&mut self, work: usize) -> Lexing {
        let span = self.place.span(0, self.at);
        if self.out.afford(|| work, span) { Ok(()) } else { Err(too_much(span)) }
    }

    fn emit(&mut self, block: &mut Block, text: &str, item: Item, start: usize) {
        let position = Arc::new(SourcePosition { index: block.items.len(), line: 1, column: 1 });
        let location = SourceSpan { start: position.clone(), end: position };
        let token = if text.bytes().all(ends_word) { Token::Operator } else { Token::Word };
        block.tokens.push(token(text.into(), location));
        block.items.push((item, self.span(start)));
    }

    fn syntax(&mut self, block: &mut Block, text: &str, start: usize) {
        self.emit(block, text, Item::Syntax, start);
    }

    /// Skips blanks and a comment.
    fn blanks(&mut self) {
        loop {
            match self.peek() {
                Some(b' ' | b'\t') => self.at += 1,
                Some(b'\\') if self.eat("\\\n") => {}
                Some(b'#') => {
                    let (start, comment) = (self.at, self.line());
                    self.at += comment.len();
                    self.out.mark(Marked::Comment(comment.into()), self.span(start));
                }
                _ => return,
            }
        }
    }

    pub fn line(&self) -> &'a str {
        self.rest().split('\n').next().unwrap_or_default()
    }

    pub fn blank_lines(&mut self) -> Lexing {
        self.blanks();
        while self.eat("\n") {
            self.documents()?;
            self.blanks();
        }
        Ok(())
    }

    /// The next word as it is written, if it is short enough to be a keyword.
    fn bare(&self) -> &'a str {
        let length = self.rest().bytes().take("function ".len()).take_while(|&byte| !ends_word(byte)).count();
        self.rest().get(..length).unwrap_or_default()
    }

    fn at_compound(&self) -> bool {
        self.peek() == Some(b'(') || OPENERS.contains(&self.bare())
    }

    pub fn at_word(&self) -> bool {
        self.peek().is_some_and(|byte| !ends_word(byte)) || self.at_process()
    }

    pub fn at_process(&self) -> bool {
        matches!(self.rest().as_bytes(), [b'<' | b'>', b'(', ..])
    }

    pub fn needed_word(&mut self) -> Lexing<Lexed> {
        self.blanks();
        if self.at_word() { self.word(Mode::Plain) } else { Err(self.unexpected()) }
    }

    pub fn words(&mut self) -> Lexing<Vec<Lexed>> {
        let mut words = Vec::new();
        self.blanks();
        while self.at_word() {
            words.push(self.word(Mode::Plain)?);
            self.blanks();
        }
        Ok(words)
    }

    /// Reads commands up to the end of the text or, if `enclosed`, up to the `)` that is not theirs.
    pub fn block(&mut self, block: &mut Block) -> Lexing {
        let (depth, cases) = (self.depth, std::mem::take(&mut self.cases));
        let (mut parentheses, mut after_compound, mut newline) = (0, false, None);
        loop {
            self.blanks();
            self.spend(PIECE_WORK << self.cases.min(20))?;
            let start = self.at;
            let Some(byte) = self.peek() else { break };
            if byte == b')' && parentheses == 0 && self.enclosed {
                break;
            }
            let follows_compound = std::mem::take(&mut after_compound);
            if self.eat("\n") {
                let continued = |last: &Token| matches!(last.to_str(), "&&" | "||" | "|" | "|&" | "\n");
                if block.tokens.last().is_some_and(|last| !continued(last)) {
                    newline = Some(self.span(start));
                    self.syntax(block, "\n", start);
                }
                self.documents()?;
                continue;
            }
            if let Some(span) = newline.take() {
                self.out.mark(Marked::Newline, span);
            }
            let bare = self.bare();
            if byte == b'(' && self.at_arithmetic()? {
                let word = self.arithmetic_command()?;
                self.grouped(block, vec![word], start);
                after_compound = true;
            } else if self.eat("(") {
                self.descend()?;
                parentheses += 1;
                self.syntax(block, "(", start);
                // Or the grammar takes `( (` for arithmetic.
                self.syntax(block, "\n", start);
            } else if byte == b')' {
                if parentheses == 0 {
                    return Err(self.unexpected());
                }
                self.at += 1;
                parentheses -= 1;
                self.depth = depth.max(self.depth.saturating_sub(1));
                self.syntax(block, ")", start);
                after_compound = true;
            } else if let Some(operator) = self.operator() {
                self.syntax(block, operator, start);
                if operator.starts_with(';') && operator != ";" && self.cases > 0 {
                    self.patterns(block)?;
                }
            } else if (OPENERS.contains(&bare) || KEYWORDS.contains(&bare)) && !self.at_timed_command() {
                self.at += bare.len();
                if OPENERS.contains(&bare) {
                    self.descend()?;
                }
                after_compound = self.keyword(block, bare, start)?;
                if after_compound {
                    self.depth = depth.max(self.depth.saturating_sub(1));
                }
            } else {
                self.simple(block, follows_compound)?;
            }
        }
        // The grammar reports a stray keyword at the token after it, so there must be one.
        self.syntax(block, "\n", self.at);
        (self.depth, self.cases) = (depth, cases);
        if self.peek().is_none() { self.documents() } else { Ok(()) }
    }

    fn operator(&mut self) -> Option<&'static str> {
        if !matches!(self.peek(), Some(b';' | b'&' | b'|')) || self.rest().starts_with("&>") {
            return None;
        }
        OPERATORS.into_iter().find(|operator| self.eat(operator))
    }

    /// Before a simple command `time` is read as a wrapper, as it is in shells where it is a program.
    fn at_timed_command(&mut self) -> bool {
        let start = self.at;
        if !self.eat("time") {
            return false;
        }
        self.time_options();
        let simple = !self.at_compound() && !matches!(self.bare(), "!" | "time");
        self.at = start;
        simple
    }

    fn time_options(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") || self.eat("-p ") || self.eat("-- ") {}
    }

    /// Reads what belongs to a keyword, and says whether that ends a compound command.
    fn keyword(&mut self, block: &mut Block, keyword: &str, start: usize) -> Lexing<bool> {
        match keyword {
            "time" => self.time_options(),
            "coproc" => {
                self.blanks();
                let name = self.at;
                if !self.at_compound() {
                    self.at += self.name().len();
                    while self.eat(" ") || self.eat("\t") {}
                    if !self.at_compound() {
                        self.at = name;
                    }
                }
            }
            "function" => {
                let name = self.needed_word()?;
                self.blanks();
                self.empty_parentheses();
                self.function(block, name, start);
            }
            "for" | "select" => self.loop_head(block, start)?,
            "case" => {
                let subject = self.needed_word()?;
                // In braces, or the grammar takes `esac )` for one more pattern.
                self.syntax(block, "{", start);
                self.syntax(block, "case", start);
                self.emit(block, "_", Item::Words(vec![subject]), start);
                self.blank_lines()?;
                if self.bare() != "in" {
                    return Err(self.unexpected());
                }
                self.at += "in".len();
                self.syntax(block, "in", start);
                self.cases += 1;
                self.patterns(block)?;
            }
            "esac" => {
                self.cases = self.cases.saturating_sub(1);
                self.syntax(block, "esac", start);
                self.syntax(block, "}", start);
            }
            "[[" => {
                let operands = self.test(start)?;
                self.grouped(block, operands, start);
            }
            _ => self.syntax(block, keyword, start),
        }
        Ok(matches!(keyword, "}" | "fi" | "done" | "esac" | "[["))
    }

    /// A compound command that holds only words.
    fn grouped(&mut self, block: &mut Block, words: Vec<Lexed>, start: usize) {
        self.syntax(block, "{", start);
        self.emit(block, "_", Item::Words(words), start);
        self.syntax(block, ";", start);
        self.syntax(block, "}", start);
    }

    fn empty_parentheses(&mut self) -> bool {
        let inside = self.rest().strip_prefix('(').map(|rest| rest.trim_start_matches([' ', '\t']));
        let after = inside.and_then(|rest| rest.strip_prefix(')'));
        after.inspect(|after| self.at = self.text.len() - after.len()).is_some()
    }

    fn function(&mut self, block: &mut Block, name: Lexed, start: usize) {
        self.out.mark(Marked::Function(name.word.literal().unwrap_or(name.word.raw)), self.span(start));
        for token in ["_", "(", ")"] {
            self.syntax(block, token, start);
        }
    }

    fn loop_head(&mut self, block: &mut Block, start: usize) -> Lexing {
        self.blanks();
        let item = if self.at_arithmetic()? {
            Item::Words(vec![self.arithmetic_command()?])
        } else {
            let name = self.needed_word()?.word.raw;
            self.blank_lines()?;
            let listed = self.bare() == "in" && self.eat("in");
            Item::Loop(name, if listed { self.words()? } else { Vec::new() })
        };
        self.blanks();
        self.eat(";");
        self.syntax(block, "for", start);
        self.emit(block, "_", item, start);
        self.syntax(block, ";", start);
        self.blank_lines()
    }

    fn patterns(&mut self, block: &mut Block) -> Lexing {
        self.blank_lines()?;
        if self.bare() == "esac" {
            return Ok(());
        }
        let start = self.at;
        self.eat("(");
        let mut patterns = Vec::new();
        loop {
            patterns.push(self.needed_word()?);
            self.blanks();
            if self.eat(")") {
                break;
            } else if !self.eat("|") {
                return Err(self.unexpected());
            }
        }
        self.emit(block, "_", Item::Words(patterns), start);
        self.syntax(block, ")", start);
        Ok(())
    }

    /// The operands of `[[ ]]`.
    fn test(&mut self, start: usize) -> Lexing<Vec<Lexed>> {
        let mut operands: Vec<Lexed> = Vec::new();
        loop {
            self.blank_lines()?;
            if self.peek().is_none() {
                return Err(self.unclosed("`[[`", start));
            } else if self.bare() == "]]" {
                self.at += "]]".len();
                return Ok(operands);
            }
            let regex = operands.last().is_some_and(|last| last.word.raw == "=~");
            if self.at_word() || regex && self.peek() == Some(b'(') {
                operands.push(self.word(if regex { Mode::Regex } else { Mode::Plain })?);
            } else if !["&&", "||", "(", ")", "<", ">"].iter().any(|operator| self.eat(operator)) {
                return Err(self.unexpected());
            }
        }
    }

    fn simple(&mut self, block: &mut Block, follows_compound: bool) -> Lexing {
        let start = self.at;
        let (mut simple, mut end) = (Simple::default(), start);
        let read = self.elements(&mut simple, &mut end, follows_compound);
        let only_words = simple.assignments.is_empty() && simple.redirects.is_empty();
        if read.is_ok() && only_words && simple.words.len() == 1 && self.empty_parentheses() {
            self.function(block, simple.words.remove(0), start);
            return Ok(());
        }
        if follows_compound && simple.words.is_empty() && simple.assignments.is_empty() {
            self.syntax(block, ">", start);
        }
        // Also after an error, so that the checks see what there is.
        let after = std::mem::replace(&mut self.at, end);
        self.emit(block, "_", Item::Simple(simple), start);
        self.at = after;
        read?;
        if end == start || self.peek() == Some(b'(') { Err(self.unexpected()) } else { Ok(()) }
    }

    fn elements(&mut self, simple: &mut Simple, end: &mut usize, follows_compound: bool) -> Lexing {
        loop {
            if let Some(redirect) = self.redirect()? {
                simple.redirects.push(redirect);
            } else if !self.at_word() || follows_compound && !simple.redirects.is_empty() {
                return Ok(());
            } else {
                let arrays = simple.words.first().is_none_or(|first| TAKE_ARRAYS.contains(&&*first.word.raw));
                let word = self.word(if arrays { Mode::Assignment } else { Mode::Plain })?;
                if simple.words.is_empty() && assigned_name(&word.word.raw).is_some() {
                    simple.assignments.push(word);
                } else {
                    simple.words.push(word);
                }
            }
            *end = self.at;
            self.blanks();
        }
    }
}
