//! Flattens brush's tree into the script's list of commands, keeping track of folders, variables and pipes.

mod through;

use std::mem::{replace, take};
use std::ops::Range;
use std::rc::Rc;

use brush_parser::{ParseError, ParserOptions, ast};

use super::lexer::{Block, Item, Lexer, Simple};
use super::printed::{here, printed};
use super::redirects::Target;
use super::variables::{self, Variables};
use super::words::{Inner, Lexed, assigned_name};
use super::wrappers;
use super::{MAX_DEPTH, Output, Place, VALUE_WORK, failure, too_deep, weight};
use crate::tree::{Command, Failed, Part, Redirect, Script, Span, Via, Word};

/// What a command takes from those around it.
#[derive(Clone, Default)]
struct Around {
    parent: Option<(usize, Via)>,
    piped_from: Range<usize>,
    /// The text on its standard input, where the script spells that out.
    input: Option<Rc<Word>>,
    background: bool,
    /// Bash parses this text only when it runs.
    deferred: bool,
    /// The simple command that is being looked through. Its substitutions follow it in the list.
    written: usize,
    depth: usize,
}

#[derive(Default)]
pub struct Walk<'a> {
    outermost: &'a str,
    pub out: Output,
    around: Around,
    folders: Vec<Word>,
    variables: Variables,
}

impl<'a> Walk<'a> {
    pub fn new(outermost: &'a str) -> Self {
        let mut walk = Self { outermost, ..Self::default() };
        walk.out.script.parsed = true;
        walk
    }

    pub fn finish(mut self) -> Script {
        self.out.script.marks.sort_by_key(|mark| mark.span.start);
        self.out.script
    }

    pub fn text(&mut self, text: &str, place: Place) {
        let mut block = Block::default();
        if let Err(failure) = Lexer::new(text, place, self.around.depth, &mut self.out).block(&mut block) {
            self.out.fail(failure, !self.around.deferred);
            block.tokens.clear();
        }
        self.block(block);
    }

    fn block(&mut self, mut block: Block) {
        match brush_parser::parse_tokens(&take(&mut block.tokens), &ParserOptions::default()) {
            Ok(program) => program.complete_commands.iter().for_each(|list| self.list(list, &mut block)),
            Err(error) => {
                let (kind, message, at) = match error {
                    ParseError::ParsingNear(at) => (Failed::Malformed, "syntax error", at.index),
                    _ => (
                        Failed::Incomplete,
                        "the command ends too early",
                        block.items.len().saturating_sub(1),
                    ),
                };
                // The grammar may stop one token after the cause.
                let near = |at: usize| block.items.get(at).map(|(_, span)| *span).unwrap_or_default();
                let span = Span { start: near(at.saturating_sub(1)).start, end: near(at).end };
                self.out.fail(failure(kind, message, span), !self.around.deferred);
            }
        }
        // Whatever an error kept out of the tree: a shell runs the lines before the error.
        for (item, span) in block.items {
            self.item(item, span);
        }
    }

    /// Walks one level down, and then puts `around` back.
    fn nested(&mut self, walk: impl FnOnce(&mut Self)) {
        let around = self.around.clone();
        self.around.depth += 1;
        if self.around.depth > MAX_DEPTH {
            let span = self.out.script.commands.last().map(|command| command.span);
            self.out.fail(too_deep(span.unwrap_or_default()), false);
        } else {
            walk(self);
        }
        self.around = around;
    }

    /// Walks what runs in a process of its own.
    fn apart(&mut self, walk: impl FnOnce(&mut Self)) {
        let (folders, mark) = (self.folders.len(), self.variables.mark());
        walk(self);
        self.folders.truncate(folders);
        self.variables.restore(mark);
    }

    /// Walks what may not run.
    fn maybe(&mut self, list: &ast::CompoundList, block: &mut Block) {
        let mark = self.variables.mark();
        self.list(list, block);
        self.variables.doubt(mark);
    }

    fn list(&mut self, list: &ast::CompoundList, block: &mut Block) {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            if matches!(separator, ast::SeparatorOperator::Async) {
                let background = replace(&mut self.around.background, true);
                self.apart(|walk| walk.chain(chain, block));
                self.around.background = background;
            } else {
                self.chain(chain, block);
            }
        }
    }

    fn chain(&mut self, chain: &ast::AndOrList, block: &mut Block) {
        self.pipeline(&chain.first, block);
        let mut mark = self.variables.mark();
        for link in &chain.additional {
            match link {
                ast::AndOr::And(pipeline) => self.pipeline(pipeline, block),
                ast::AndOr::Or(pipeline) => {
                    self.variables.doubt(mark);
                    mark = self.variables.mark();
                    self.pipeline(pipeline, block);
                    self.variables.doubt(mark);
                }
            }
        }
        self.variables.doubt(mark);
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline, block: &mut Block) {
        if let [only] = &pipeline.seq[..] {
            return self.command(only, block);
        }
        let around = self.around.clone();
        for stage in &pipeline.seq {
            let first = self.out.script.commands.len();
            self.apart(|walk| walk.command(stage, block));
            let commands = &self.out.script.commands;
            self.around.piped_from = first..commands.len();
            let printed = printed(&commands[first..], self.around.input.take());
            let affordable = |word: &Rc<Word>| self.out.afford(|| weight(word), word.span);
            self.around.input = printed.filter(affordable);
        }
        self.around = around;
    }

    fn command(&mut self, command: &ast::Command, block: &mut Block) {
        match command {
            ast::Command::Simple(simple) => {
                simple.word_or_name.iter().for_each(|word| self.placeholder(word, block))
            }
            ast::Command::Compound(compound, redirects) => {
                self.redirected(compound, redirects.as_ref(), block)
            }
            ast::Command::Function(function) => {
                let (mark, arguments) = (self.variables.mark(), take(&mut self.variables.arguments));
                self.redirected(&function.body.0, function.body.1.as_ref(), block);
                self.variables.unsettle(mark);
                self.variables.arguments = arguments;
            }
            // The lexer reads `[[ ]]` itself.
            ast::Command::ExtendedTest(..) => {}
        }
    }

    fn redirected(
        &mut self,
        compound: &ast::CompoundCommand,
        redirects: Option<&ast::RedirectList>,
        block: &mut Block,
    ) {
        self.nested(|walk| {
            for redirect in redirects.iter().flat_map(|list| &list.0) {
                if let ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Filename(word)) = redirect {
                    let index = walk.out.script.commands.len();
                    walk.placeholder(word, block);
                    walk.take_input(index);
                }
            }
            walk.compound(compound, block);
        });
    }

    fn compound(&mut self, compound: &ast::CompoundCommand, block: &mut Block) {
        use ast::CompoundCommand as Compound;
        match compound {
            Compound::BraceGroup(group) => self.list(&group.list, block),
            Compound::Subshell(subshell) => self.apart(|walk| walk.list(&subshell.list, block)),
            Compound::ForClause(clause) => {
                // The loop's head is the token after `for`.
                self.token(clause.loc.start.index + 1, block);
                self.maybe(&clause.body.list, block);
            }
            Compound::CaseClause(clause) => {
                self.placeholder(&clause.value, block);
                for case in &clause.cases {
                    case.patterns.iter().for_each(|pattern| self.placeholder(pattern, block));
                    case.cmd.iter().for_each(|list| self.maybe(list, block));
                }
            }
            Compound::IfClause(clause) => {
                self.list(&clause.condition, block);
                self.maybe(&clause.then, block);
                for other in clause.elses.iter().flatten() {
                    other.condition.iter().for_each(|list| self.maybe(list, block));
                    self.maybe(&other.body, block);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.list(&clause.0, block);
                self.maybe(&clause.1.list, block);
            }
            // The lexer reads these itself.
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) | Compound::Coprocess(_) => {}
        }
    }

    fn placeholder(&mut self, word: &ast::Word, block: &mut Block) {
        if let Some(location) = &word.loc {
            self.token(location.start.index, block);
        }
    }

    fn token(&mut self, index: usize, block: &mut Block) {
        if let Some((item, span)) = block.items.get_mut(index) {
            self.item(take(item), *span);
        }
    }

    fn item(&mut self, item: Item, span: Span) {
        let (name, list) = match item {
            Item::Syntax => return,
            Item::Simple(simple) => return self.simple(simple, span),
            Item::Words(list) => (None, list),
            Item::Loop(name, list) => (Some(name), list),
        };
        let (mut words, mut inner) = (Vec::new(), Vec::new());
        for lexed in list {
            self.split(lexed, &mut words, &mut inner);
        }
        self.substitutions(inner, None);
        if let Some(name) = name {
            self.variables.set(&name, if let [only] = &words[..] { Some(&only.parts) } else { None });
            self.out.script.loop_variables.push(name);
        }
        self.out.script.other_words.append(&mut words);
    }

    /// Fills in the variables of a word that is never split.
    fn resolve(&mut self, mut lexed: Lexed, inner: &mut Vec<Inner>) -> Word {
        inner.append(&mut lexed.inner);
        for part in &mut lexed.word.parts {
            if let Part::Variable { name, value } = part
                && let Some(known) = self.variables.get(name)
                && self.out.afford(|| VALUE_WORK * variables::weight(known), lexed.word.span)
            {
                *value = variables::fields(known, true).pop();
            }
        }
        lexed.word
    }

    /// Fills in the variables of a word, which may make several words of it, or none.
    fn split(&mut self, mut lexed: Lexed, words: &mut Vec<Word>, inner: &mut Vec<Inner>) {
        let quoted = take(&mut lexed.quoted);
        let mut word = self.resolve(lexed, inner);
        if let ([Part::Variable { name, .. }], [_, arguments @ ..]) =
            (&word.parts[..], &self.variables.arguments[..])
            && matches!(&name[..], "@" | "*")
// With none written, `xargs` may supply them.
&& !arguments.is_empty()
            && self.out.afford(|| arguments.iter().map(weight).sum(), word.span)
        {
            return words.extend_from_slice(arguments);
        }
        if !word.parts.iter().any(|part| matches!(part, Part::Variable { value: Some(_), .. })) {
            return words.push(word);
        }
        for (index, part) in take(&mut word.parts).into_iter().enumerate() {
            match part {
                Part::Variable { name, value: Some(value) } if quoted.binary_search(&index).is_err() => {
                    for (number, field) in variables::fields(&value, false).into_iter().enumerate() {
                        if number > 0
                            && !word.parts.is_empty()
                            && self.out.afford(|| weight(&word), word.span)
                        {
                            words.push(Word {
                                parts: take(&mut word.parts),
                                raw: word.raw.clone(),
                                span: word.span,
                            });
                        }
                        if !field.is_empty() && self.out.afford(|| name.len(), word.span) {
                            word.parts.push(Part::Variable { name: name.clone(), value: Some(field) });
                        }
                    }
                }
                other => word.parts.push(other),
            }
        }
        words.extend(Some(word).filter(|word| !word.parts.is_empty()));
    }

    fn substitutions(&mut self, inner: Vec<Inner>, owner: Option<usize>) {
        for Inner { via, block, deferred } in inner {
            self.nested(|walk| {
                walk.around.parent = owner.map(|owner| (owner, via)).or(walk.around.parent);
                walk.around.deferred |= deferred;

                walk.apart(|walk| walk.block(block));
            });
        }
    }

    fn simple(&mut self, simple: Simple, span: Span) {
        let (mut command, mut inner) = (Command { span, ..Command::default() }, Vec::new());
        command.words.reserve(simple.words.len());
        let declares = simple.words.first().is_some_and(|first| wrappers::declares(&first.word.raw));
        for lexed in simple.words {
            if declares && assigned_name(&lexed.word.raw).is_some() {
                command.words.push(self.resolve(lexed, &mut inner));
            } else {
                self.split(lexed, &mut command.words, &mut inner);
            }
        }
        for (kind, target, span) in simple.redirects {
            let lexed = match target {
                Target::Word(lexed) => lexed,
                Target::Document(index) => take(&mut self.out.documents[index]),
            };
            command.redirects.push(Redirect { kind, target: self.resolve(lexed, &mut inner), span });
        }
        let mark = self.variables.mark();
        let mut assigned = Vec::new();
        for lexed in simple.assignments {
            let word = self.resolve(lexed, &mut inner);
            self.variables.assign(&word);
            command.assignments.extend(variables::assignment(&word));
            assigned.push(word);
        }
        // The command's own substitutions do not see its assignments.
        self.variables.restore(mark);
        let lasting = command.words.is_empty();
        let index = self.push(command);
        self.substitutions(inner, Some(index));
        let mark = self.variables.mark();
        assigned.iter().for_each(|word| self.variables.assign(word));
        self.around.written = index;
        self.look_through(index);
        if !lasting && !assigned.is_empty() {
            self.variables.doubt(mark);
        }
    }

    pub fn push(&mut self, mut command: Command) -> usize {
        command.parent = self.around.parent;
        command.background = self.around.background;
        let work = |folders: &[Word]| folders.iter().map(weight).sum::<usize>();
        if self.out.afford(|| self.around.piped_from.len() * size_of::<usize>(), command.span)
            && self.out.afford(|| work(&self.folders), command.span)
        {
            command.piped_from = self.around.piped_from.clone().collect();
            command.folders = self.folders.clone();
        }
        self.out.script.commands.push(command);
        self.out.script.commands.len() - 1
    }

    fn take_input(&mut self, index: usize) {
        if let Some(text) = self.out.script.commands.get(index).and_then(here) {
            self.around.input = Some(Rc::new(text.clone()));
        }
    }
}
