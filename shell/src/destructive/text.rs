//! Judges a command by its words alone.

use std::path::Path;

use super::expand::{UNKNOWN, expand};
use super::fed::Fed;
use super::git::{Git, Loss};
use super::place::{harm, join};
use super::process::Process;
use super::real::lost_by_git;
use super::removal::{Reach, Removal, is_disk, is_recursive, is_remover, named_by, removals, wiped_device};
use super::{deletes, finding, name_of};
use crate::tree::{Command, RedirectKind, Script, Via, Word};
use crate::{Context, Finding};

/// Shell aliases of git within one another. Each level is a parse of its own.
const MAX_ALIAS_DEPTH: usize = 4;
/// Expansions in one command that are followed back to a list. Each may cost a pass over the text.
const MAX_TRACED: usize = 16;

/// Says whether a word, seen from a folder, is a path that exists and is not the name of a branch or tag.
pub type NamesPath<'a> = &'a dyn Fn(&Path, &str) -> bool;

/// The commands of `script` that could lose work.
pub fn find(script: &Script, context: &Context) -> Vec<Finding> {
    find_with(script, context, &|_, _| false, None)
}

/// With a `jail` to look at, a git command counts only if it would lose something there as things stand.
pub(crate) fn find_with(
    script: &Script,
    context: &Context,
    names_path: NamesPath,
    jail: Option<&dyn Process>,
) -> Vec<Finding> {
    TextJudge { script, context, names_path, jail, depth: 0 }.findings()
}

/// Judges a script by its words alone.
pub(super) struct TextJudge<'a> {
    pub script: &'a Script,
    pub context: &'a Context<'a>,
    names_path: NamesPath<'a>,
    jail: Option<&'a dyn Process>,
    depth: usize,
}

impl TextJudge<'_> {
    fn findings(&self) -> Vec<Finding> {
        let commands = self.script.commands.iter().enumerate();
        commands
            .filter_map(|(at, command)| Some(finding(self.judge(at, command)?, command.span, at)))
            .collect()
    }

    fn judge(&self, at: usize, command: &Command) -> Option<String> {
        let written = command
            .redirects
            .iter()
            .filter(|it| matches!(it.kind, RedirectKind::Write | RedirectKind::Append));
        if let Some(disk) = written.filter_map(|it| it.target.literal()).find(|path| is_disk(path)) {
            return Some(format!("the output overwrites the disk {disk}"));
        }
        let start = self.words(command.words.get(..1)?, "").unwrap_or_default();
        if !is_of_interest(name_of(start.first()?)) {
            return None;
        }
        let folder = self.folder(command);
        let Some(mut words) = self.words(&command.words, &folder) else {
            return Some("its braces make too many words to tell what it deletes".into());
        };
        let feeder = self.feeder(command);
        if feeder.is_some_and(|(_, appends)| appends) {
            words.push(UNKNOWN.into());
        }
        let (program, arguments) = words.split_first()?;
        let program = name_of(program);
        let fed = |is_recursive| feeder.map_or(Vec::new(), |(at, _)| self.fed_by(at, &folder, is_recursive));
        if let Some(git) = Git::parse(program, arguments) {
            return self.git(git.expanded()?, &folder, || !fed(false).is_empty());
        }
        if let Some(disk) = wiped_device(program, arguments) {
            return Some(format!("{program} overwrites the disk {}", shown(disk)));
        }
        let from_list = |list: &str| format!("{program} deletes whatever is listed in {}", shown(list));
        let is_recursive = is_remover(program) && is_recursive(program, arguments);
        let mut expansions =
            command.words.iter().filter(|word| word.raw.contains(['$', '`'])).take(MAX_TRACED);
        if is_recursive && let Some(list) = expansions.find_map(|word| self.list_in(at, word, &folder)) {
            return Some(from_list(&list));
        }
        let mut removed = removals(program, arguments);
        let named =
            if is_remover(program) { named_by(program, arguments) } else { removals(program, arguments) };
        let takes_items = named.iter().any(|it| it.reach != Reach::Matches && is_item(&it.path));
        removed.retain(|removal| removal.path != "{}");
        let is_fed = is_remover(program)
            && arguments.iter().any(|word| word.contains("{}") || word.starts_with(UNKNOWN));
        if takes_items || is_fed {
            for source in fed(is_recursive || !is_remover(program)) {
                match source {
                    Fed::Paths(paths) => removed.extend(paths),
                    Fed::List(list) if takes_items => return Some(from_list(&list)),
                    Fed::List(_) => {}
                }
            }
        }
        removed.iter().find_map(|Removal { path, reach }| {
            let what = match reach {
                Reach::Remote => "files on another machine",
                _ => harm(path, *reach, &folder, self.context)?,
            };
            Some(deletes(program, *reach, what, &shown(path)))
        })
    }

    /// `is_fed` says whether the items that it is handed are paths.
    fn git(&self, git: Git, folder: &str, is_fed: impl Fn() -> bool) -> Option<String> {
        if let Some(risk) = git.risk() {
            let inner = git.folders.iter().fold(folder.to_owned(), |folder, next| join(&folder, next));
            let is_path = |word: &String| match is_item(word) {
                true => is_fed(),
                false => (self.names_path)(Path::new(&inner), word),
            };
            let is_plain = risk.is_plain
                || match &risk.loss {
                    Loss::Checkout { words, .. } => words.iter().any(is_path),
                    Loss::Changes { paths, .. } => paths.iter().any(|path| is_item(path)) && is_fed(),
                    _ => false,
                };
            // The items of a list cannot be looked up.
            let is_literal = !git.arguments.iter().any(|word| is_item(word)) || !is_fed();
            return match self.jail.filter(|_| is_plain && is_literal) {
                Some(jail) => {
                    lost_by_git(&git, &Context { folder: Path::new(folder), ..*self.context }, jail)
                }
                None => is_plain.then(|| format!("git {} {}", git.subcommand, risk.what)),
            };
        }
        let text = git.shell_alias()?.replace(UNKNOWN, "_").replace("\\*", "*");
        if self.depth == MAX_ALIAS_DEPTH {
            return Some("its git aliases are nested too deeply to tell what they do".into());
        }
        let inner = TextJudge { script: &crate::parse(&text), depth: self.depth + 1, ..*self };
        inner.findings().into_iter().next().map(|finding| finding.message)
    }

    /// The nearest `find`, `xargs` or `parallel` that runs `command`, and whether it appends to its words.
    fn feeder(&self, command: &Command) -> Option<(usize, bool)> {
        let commands = &self.script.commands;
        let mut is_direct = true;
        for (at, via) in std::iter::successors(command.parent, |(at, _)| commands.get(*at)?.parent) {
            if matches!(via, Via::Xargs | Via::Find) {
                return Some((
                    at,
                    is_direct && commands.get(at)?.feed.as_ref().is_some_and(|feed| feed.appends),
                ));
            }
            is_direct &= via == Via::Wrapper;
        }
        None
    }

    pub(super) fn words(&self, words: &[Word], folder: &str) -> Option<Vec<String>> {
        let expanded: Option<Vec<_>> = words.iter().map(|word| expand(word, self.context, folder)).collect();
        Some(expanded?.concat())
    }

    /// Where it runs if each `cd` before it succeeds.
    fn folder(&self, command: &Command) -> String {
        let mut folder = self.context.folder.to_string_lossy().into_owned();
        let mut previous = String::from(UNKNOWN);
        for word in &command.folders {
            let to = expand(word, self.context, &folder).and_then(|words| words.into_iter().next());
            let next = match to.as_deref() {
                Some("-") => previous,
                Some(to) => join(&folder, to),
                None => UNKNOWN.into(),
            };
            previous = std::mem::replace(&mut folder, next);
        }
        folder
    }
}

fn is_of_interest(program: &str) -> bool {
    is_remover(program)
        || matches!(program, "find" | "rsync" | "dd" | "cp" | "tee" | "wipefs" | "sgdisk" | "blkdiscard")
        || program.starts_with("git")
        || (program.starts_with("mk") && program != "mkdir")
}

/// Whether an item could be the whole of this path, rather than a part of a path that the text chooses.
fn is_item(path: &str) -> bool {
    matches!(path.trim_start_matches("./").trim_end_matches(['/', '*', '\\']), "{}" | "\0")
}

fn shown(path: &str) -> String {
    path.replace(UNKNOWN, "$...")
}
