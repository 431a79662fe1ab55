//! Tells from a program's arguments what it is about to do to a covered file, and makes way for it or says why not.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::aside::{Purpose, SetAsideFile};
use super::cover::Content;
use super::{Covers, CoversState};
use crate::git::command;
use host::process::Process;
use host::resolve::absolute;

/// Further programs that name a covered file at the same time are not tracked.
const MAX_EDITORS: usize = 16;

/// The jail's running programs that have to do with a covered file.
#[derive(Default)]
pub(crate) struct Programs {
    pub(super) asides: Vec<SetAsideFile>,
    /// Those that were given a covered file, and may make swap files of their own.
    editors: Vec<Arc<Process>>,
}

impl Programs {
    pub(crate) fn awaited(&self) -> Vec<Arc<Process>> {
        self.asides.iter().map(|aside| aside.program.clone()).collect()
    }

    pub(crate) fn has_set_aside(&self, path: &Path) -> bool {
        self.asides
            .iter()
            .any(|it| it.path == path || matches!(&it.purpose, Purpose::Rename(to) if to == path))
    }

    /// Whether the real file is out of the project for now.
    pub(super) fn has_parked(&self, path: &Path) -> bool {
        self.asides.iter().any(|aside| aside.path == path && aside.purpose.parks())
    }

    pub(crate) fn has_editor(&mut self) -> bool {
        self.editors.retain(|program| !program.has_ended());
        !self.editors.is_empty()
    }
}

/// The paths below which `git clean` is about to remove ignored files.
fn cleaned_of_ignored(arguments: &[String], folder: &Path) -> Option<Vec<PathBuf>> {
    let (git, folder) = command::parse(arguments, folder).filter(|(git, _)| git.subcommand == "clean")?;
    let letters = String::from_iter(
        git.arguments.iter().filter_map(|it| it.strip_prefix('-')).filter(|it| !it.starts_with('-')),
    );
    let is_dry = letters.contains('n') || git.arguments.iter().any(|word| word == "--dry-run");
    let operands = Vec::from_iter(git.arguments.iter().filter(|word| !word.starts_with('-')));
    // A pattern, or the value of `-e`, could mean any file.
    let are_paths = !operands.is_empty()
        && !letters.contains('e')
        && !git.arguments.iter().any(|word| word == "--exclude" || word.contains(['*', '?', '[', ':']));
    let tops = match are_paths {
        true => operands.iter().map(|word| absolute(&folder, word.as_ref())).collect(),
        false => vec![folder],
    };
    (letters.contains(['x', 'X']) && !is_dry).then_some(tops)
}

/// Whether the program replaces the files that it is given, and if so whether only the last.
fn replaces(program: &str, arguments: &[String]) -> Option<bool> {
    let is_in_place = arguments.iter().any(|word| {
        word.starts_with("--in-place")
            || word.starts_with('-') && !word.starts_with("--") && word.contains('i')
    });
    match program {
        "sed" | "perl" | "ruby" | "yq" | "gawk" | "awk" if is_in_place => Some(false),
        "dos2unix" | "unix2dos" | "sd" | "sponge" | "patch" => Some(false),
        "mv" | "install" => Some(true),
        _ => None,
    }
}

/// Where an option such as `-i.bak` has the program keep the old version of `path`.
fn backup_of(path: &Path, arguments: &[String]) -> Option<PathBuf> {
    let ending = arguments.iter().find_map(|word| match word.strip_prefix("--") {
        Some(long) => long.strip_prefix("in-place=."),
        None => Some(word.strip_prefix('-')?.split_once("i.")?.1),
    });
    Some(path.with_added_extension(ending.filter(|ending| !ending.contains('/'))?))
}

fn is_editable(state: &CoversState, path: &Path) -> bool {
    state.covers.get(path).is_some_and(|it| matches!(it.content, Content::Editable(_)))
}

impl Covers {
    /// Called while `pid` waits in `execve`, in `folder`. Returns a line for its stderr.
    pub fn before_exec(&self, pid: u32, arguments: &[String], folder: &Path) -> Option<String> {
        self.finder.note_known_to_jail(arguments);
        let state = &mut *self.state.lock();
        // What the last program has left is settled before the next can see it.
        self.take_back(state, false);
        let (program, rest) = arguments.split_first().filter(|_| !state.covers.is_empty())?;
        let is_taken = crate::protect::takes_away(arguments, folder);
        let taken = state.covers.keys().filter(|path| path.parent().is_some_and(&is_taken) && path.exists());
        if let taken @ [_, ..] = &Vec::from_iter(taken.cloned())[..] {
            let purpose =
                if crate::protect::is_move(arguments) { Purpose::MoveFolder } else { Purpose::RemoveFolder };
            let stuck = self.park_all(state, taken, pid, &purpose).err()?;
            return Some(format!(
                "{} holds the user's secrets, so no folder above it can be moved or removed in the jail. The user \
                 can do that in another terminal",
                self.name(stuck)
            ));
        }
        if let Some(tops) = cleaned_of_ignored(arguments, folder) {
            let is_below = |path: &Path| tops.iter().any(|top| path.starts_with(top));
            let kept = state.covers.keys().filter(|path| is_below(path) && is_editable(state, path));
            let kept = Vec::from_iter(kept.filter(|path| path.exists()).cloned());
            let names = Vec::from_iter(kept.iter().map(|path| self.name(path))).join(", ");
            // If this fails, git fails at the cover, and the file stays all the same.
            let _ = self.park_all(state, &kept, pid, &Purpose::Clean);
            return (!kept.is_empty())
                .then(|| format!("whatever git says, the user's secrets stay in {names}"));
        }
        let is_covered =
            |word: &&String| state.covers.keys().any(|path| path.file_name() == Path::new(word).file_name());
        let named = rest.iter().filter(is_covered).map(|word| (word, absolute(folder, word.as_ref())));
        let named = Vec::from_iter(named.filter(|(_, path)| is_editable(state, path)));
        let (program, (_, first)) = (program.rsplit('/').next()?, named.first()?);
        let process = Arc::new(Process::open(pid)?);
        state.programs.has_editor();
        state.programs.editors.extend((state.programs.editors.len() < MAX_EDITORS).then(|| process.clone()));
        if let Some(to) = self.new_name_for(state, first, arguments, folder)
            && self.set_aside(state, first, &process, Purpose::Rename(to)).is_ok()
        {
            self.wakeup.ring();
            return None;
        }
        let is_last = |word: &String| rest.last().is_some_and(|last| std::ptr::eq(last, word));
        if program == "rm" || program == "mv" && !named.iter().all(|(word, _)| is_last(word)) {
            let name = self.name(first);
            let limit = match self.is_review || self.finder.is_source(first) || !self.is_plain_env_file(first)
            {
                true => "so the jail can edit it, and cannot move or remove it",
                false => {
                    "so the jail cannot remove it, or move it onto another such file. It can have a new env file's name \
                     in its folder, such as .env.off"
                }
            };
            return Some(format!("{name} holds the user's secrets, {limit}"));
        }
        if let Some(is_only_last) = replaces(program, rest) {
            let replaced = named.iter().filter(|(word, _)| !is_only_last || is_last(word));
            let mut replaced = Vec::from_iter(replaced.map(|(_, path)| path.clone()));
            let backups = Vec::from_iter(replaced.iter().filter_map(|path| backup_of(path, rest)));
            replaced.extend(backups.into_iter().filter(|backup| is_editable(state, backup)));
            for path in &replaced {
                if self.is_review || self.set_aside(state, path, &process, Purpose::Replace).is_err() {
                    return Some(format!(
                        "{} holds the user's secrets; write it in place, as with `cat new > file`",
                        self.name(path)
                    ));
                }
            }
            self.wakeup.ring();
        }
        let cover = state.covers.get_mut(first)?;
        if std::mem::replace(&mut cover.is_explained, true) { None } else { self.explanation(first) }
    }

    /// Takes the files out of the project while `pid` runs, so that their folders are free. Fails with one that must stay.
    fn park_all<'a>(
        &self,
        state: &mut CoversState,
        files: &'a [PathBuf],
        pid: u32,
        purpose: &Purpose,
    ) -> Result<(), &'a Path> {
        // A policy names its source by path, and a moved one would be missing at the next start.
        let is_source = |path| *purpose != Purpose::Clean && self.finder.is_source(path);
        if let Some(stuck) =
            files.iter().find(|path| self.is_review || !is_editable(state, path) || is_source(path))
        {
            return Err(stuck);
        }
        // A container may have a mount of the folder that it is moved into, and the cover would be missing from that.
        if *purpose == Purpose::MoveFolder && self.policy.has_inner_namespaces() {
            return files.first().map_or(Ok(()), |stuck| Err(stuck));
        }
        let Some(program) = Process::open(pid).map(Arc::new) else { return Ok(()) };
        let stuck = files.iter().find(|path| self.set_aside(state, path, &program, purpose.clone()).is_err());
        self.wakeup.ring();
        let stuck = stuck.or_else(|| self.update_pins(state).err().and(files.first()));
        stuck.map_or(Ok(()), |stuck| Err(stuck))
    }

    /// Where `mv` is to move the file `from`, if every later run would cover it there too, and no secret is overwritten.
    fn new_name_for(
        &self,
        state: &CoversState,
        from: &Path,
        arguments: &[String],
        folder: &Path,
    ) -> Option<PathBuf> {
        let (program, rest) = arguments.split_first()?;
        let operands =
            rest.iter().filter(|word| !word.starts_with('-')).map(|word| absolute(folder, word.as_ref()));
        let [source, to] = <[PathBuf; 2]>::try_from(Vec::from_iter(operands)).ok()?;
        let is_env = |path: &Path| self.is_plain_env_file(path) && !self.finder.is_source(path);
        let is_free = !to.is_dir() && !state.covers.get(&to).is_some_and(|cover| cover.is_on(&to));
        let is_rename = Path::new(program).ends_with("mv") && source == from && to.parent() == from.parent();
        (is_rename && is_free && is_env(from) && is_env(&to) && !self.is_review).then_some(to)
    }
}
