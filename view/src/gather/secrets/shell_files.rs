//! Agents start their shells from the user's rc files, which would export again what the environment lost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::View;
use credentials::environment::Environment;
use credentials::redact::exports::{redact, without_keys};
use credentials::secrets::SecretFinder;
use credentials::secrets::names::in_name;
use host::glob;
use host::places::absolute_variable;
use host::resolve::{resolve, resolve_from};
use host::store;

/// Relative to home, or to $ZDOTDIR. `.config` also stands for $XDG_CONFIG_HOME.
#[rustfmt::skip]
const START_UP: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".zshenv", ".zprofile", ".zshrc", ".zlogin",
    ".kshrc", ".cshrc", ".tcshrc", ".xprofile", ".pam_environment", ".envrc", ".config/fish/config.fish",
    ".config/fish/fish_variables", ".config/fish/conf.d/*", ".config/environment.d/*", ".bashrc.d/*", ".zshrc.d/*",
    ".oh-my-zsh/custom/*", ".config/zsh/.zshrc", ".config/zsh/.zshenv", ".config/zsh/*.zsh", ".zsh/*.zsh", ".bash_it/custom/*",
    "/etc/environment", "/etc/profile.d/*",
];
/// A shell's own folders. Its start-up files source these in loops that cannot be followed, so every file is looked at.
#[rustfmt::skip]
const FOLDERS: &[&str] = &[
    ".zsh", ".config/zsh", ".zshrc.d", ".bashrc.d", ".config/fish", ".config/nushell", ".config/direnv", ".oh-my-zsh/custom",
    ".oh-my-bash/custom", ".bash_it/custom",
];
/// The settings of editors and of tmux, where people put the keys of their plugins.
const TOOLS: &[&str] = &[".vimrc", ".tmux.conf", ".config/nvim", ".config/tmux"];
/// Further files in a shell's own directories are not redacted.
const MAX_FILES_IN_FOLDERS: usize = 2048;
/// Start-up files, with those that they name.
const MAX_FILES: usize = 512;
/// A larger file is not redacted.
const MAX_FILE_BYTES: usize = 4 << 20;
/// How long a chain of files that name files is followed.
const MAX_DEPTH: usize = 4;
/// How soon after `for` a loop that sources its files does so.
const MAX_LOOP_LINES: usize = 6;
const SCRIPT_ENDINGS: [&str; 4] = [".sh", ".bash", ".zsh", ".fish"];
/// The kernel's own limit.
const MAX_PATH_BYTES: usize = 4096;
/// What packages install holds none of the user's secrets.
const NOT_FOLLOWED: [&str; 3] = ["/usr/", "/sys/", "/home/linuxbrew/"];

impl View<'_> {
    pub(super) fn redact_shell_files(
        &mut self,
        finder: &SecretFinder,
        environment: &Environment,
    ) -> Result<()> {
        let bases = [
            Some(self.places.home.clone()),
            absolute_variable("ZDOTDIR").map(|folder| resolve(&folder).path),
        ];
        let named = bases.iter().flatten().flat_map(|base| START_UP.iter().map(move |name| (base, *name)));
        let config = resolve(self.places.config.parent().unwrap_or(&self.places.config)).path;
        let moved = START_UP.iter().filter_map(|name| name.strip_prefix(".config/"));
        let patterns = named.chain(moved.map(|name| (&config, name)));
        let present = patterns.filter(|(base, name)| !self.listings.is_missing(base, name));
        let first = present.flat_map(|(base, name)| matching(base, name)).map(|file| (file, false));
        // Each with whether a listed home must show it.
        let mut waiting = Vec::from_iter(first.chain(absolute_variable("BASH_ENV").map(|file| (file, true))));
        let in_zdotdir = absolute_variable("ZDOTDIR").into_iter().flat_map(|folder| {
            START_UP.iter().filter(|name| name.starts_with(".z")).map(move |name| folder.join(name))
        });
        waiting.extend(in_zdotdir.map(|file| (file, true)));
        let known = [("HOME", &self.places.home), ("XDG_CONFIG_HOME", &config)];
        let mut variables =
            Variables(known.map(|(name, path)| (name.into(), path.display().to_string())).into());
        let mut seen = BTreeSet::new();
        for depth in 0..MAX_DEPTH {
            for (named, is_sourced) in std::mem::take(&mut waiting) {
                let path = resolve(&named).path;
                // A file that the jail's home lacks may name one that the jail does see.
                let matters =
                    self.requests.shows_a_version(&path) || self.requests.is_in_empty_overlay(&path);
                if seen.len() >= MAX_FILES || !matters {
                    continue;
                }
                let Ok(Some(real)) = store::read_no_follow(&path, MAX_FILE_BYTES) else { continue };
                // A script may also name a program.
                if real.contains(&0) {
                    continue;
                }
                if is_sourced && self.is_listed_home() {
                    self.add_to_listed_home(&named);
                }
                if !seen.insert((path.clone(), self.requests.is_in_empty_overlay(&path))) {
                    continue;
                }
                let may_show_paths = self.may_show_paths_named_in(&path);
                let found = variables.files_named_in(&real, &path, &self.places.home);
                waiting
                    .extend(found.into_iter().map(|(file, is_sourced)| (file, is_sourced && may_show_paths)));
                for folder in variables.function_folders_in(&real).iter().filter(|_| may_show_paths) {
                    self.add_to_listed_home(folder);
                }
                let edit = |text: &[u8]| redact(text, finder, environment);
                if edit(&real) != real {
                    self.show_edited(&path, edit);
                    // An installer in an earlier jail may have appended to it, which copied it.
                    self.home_layer.edit_copy(&path, edit)?;
                } else if depth == 0 && path.starts_with(&self.places.home) {
                    self.show_edited(&path, edit);
                    self.home_layer.edit_copy(&path, |copy| finder.conceal(copy.to_vec()))?;
                }
            }
        }
        let done = BTreeSet::from_iter(seen.into_iter().map(|(path, _)| path));
        let locate = host::relocation::spellings(vec![self.places.home.clone()]);
        let folders = FOLDERS.iter().flat_map(|name| locate(name)).filter(|folder| folder.is_dir());
        let scripts = folders.flat_map(|folder| own_files_in(&folder)).map(|path| (path, true));
        let tools = TOOLS.iter().flat_map(|name| locate(name)).filter(|path| path.exists());
        let tools = tools
            .flat_map(|path| if path.is_dir() { own_files_in(&path) } else { vec![resolve(&path).path] });
        let files = scripts.chain(tools.map(|path| (path, false))).take(MAX_FILES_IN_FOLDERS);
        for (path, is_script) in files.filter(|(path, _)| !done.contains(path)) {
            if !self.requests.shows_unchanged(&path)
                || self.writable.iter().any(|root| path.starts_with(root))
            {
                continue;
            }
            let edit = |text: &[u8]| match is_script {
                true => redact(text, finder, environment),
                false => without_keys(text, finder),
            };
            if is_script && is_history(&path) {
                self.requests.mask(&path);
            } else if let Ok(Some(real)) = store::read_no_follow(&path, MAX_FILE_BYTES)
                && !real.contains(&0)
                && edit(&real) != real
            {
                self.show_edited(&path, edit);
                self.home_layer.edit_copy(&path, edit)?;
            }
        }
        Ok(())
    }
}

/// The real files below `top`, but for those of plugins, which are clones of other people's repositories.
fn own_files_in(top: &Path) -> Vec<PathBuf> {
    let folders = glob::expand(&top.join("**"));
    let clones =
        Vec::from_iter(folders.iter().filter(|folder| *folder != top && folder.join(".git").exists()));
    let own = folders.iter().filter(|folder| !clones.iter().any(|clone| folder.starts_with(clone)));
    own.flat_map(|folder| matching(folder, "*")).filter(|path| path.is_file()).collect()
}

fn is_history(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    ["history", "history.txt", "history.sqlite3", "histfile"].iter().any(|end| name.ends_with(end))
}

/// What the scripts so far have set, as far as their text shows.
struct Variables(BTreeMap<String, String>);

impl Variables {
    /// The files that the script at `own` sources or reads a variable from, each with whether it is sourced.
    fn files_named_in(&mut self, script: &[u8], own: &Path, home: &Path) -> Vec<(PathBuf, bool)> {
        let mut files = Vec::new();
        let script = String::from_utf8_lossy(script);
        let lines = Vec::from_iter(script.lines().map(str::trim).filter(|line| !line.starts_with('#')));
        let is_verb = |word: &str| ["source", ".", "\\."].contains(&word);
        let sources = |line: &&str| line.split([' ', '\t', ';', '&']).any(is_verb);
        for (at, line) in lines.iter().enumerate().filter(|(_, line)| line.contains('/')) {
            let reads = ["source ", ". ", "cat ", "<", "for ", "*"].iter().any(|verb| line.contains(verb));
            let is_sourcing_loop =
                line.starts_with("for ") && lines[at..].iter().take(MAX_LOOP_LINES).any(sources);
            let plain = line.replace(['"', '\''], "");
            let mut follows_verb = false;
            for word in
                plain.split([' ', '\t', ';', '(', ')', '<', '`', '|', '&']).filter(|word| !word.is_empty())
            {
                let is_sourced = std::mem::replace(&mut follows_verb, is_verb(word))
                    || is_sourcing_loop
                    || SCRIPT_ENDINGS.iter().any(|end| word.ends_with(end));
                if let Some((name, value)) =
                    word.split_once('=').filter(|(name, _)| name.chars().all(in_name))
                {
                    let set = self.path(value).map(|path| (name.to_owned(), path));
                    self.0.extend(set);
                    continue;
                }
                let paths = Vec::from_iter(self.path(word).filter(|_| reads).map(PathBuf::from));
                let paths = paths.into_iter().flat_map(|path| choices(&path.to_string_lossy()));
                let mut found = Vec::from_iter(
                    paths.flat_map(|path| glob::expand(path.as_ref())).filter(|path| path.is_file()),
                );
                // A path that is computed from the script's own, as in a repository of dotfiles.
                if let Some((start, rest)) =
                    word.split_once('/').filter(|_| found.is_empty() && (is_sourced || sources(line)))
                {
                    let is_computed = start.contains('$') && self.path(&format!("{start}/")).is_none()
                        || start.is_empty() && plain.contains("$(");
                    let tops = own
                        .ancestors()
                        .skip(1)
                        .take_while(|top| is_computed && top.starts_with(home) && *top != home);
                    let paths = tops.flat_map(|top| {
                        choices(rest).into_iter().flat_map(|rest| glob::expand(&top.join(rest)))
                    });
                    files.extend(paths.filter(|path| path.is_file()).map(|path| (path, true)));
                }
                files.extend(found.drain(..).map(|path| (path, is_sourced)));
            }
        }
        files
    }

    /// The folders from which zsh loads functions when they are first used.
    fn function_folders_in(&self, script: &[u8]) -> Vec<PathBuf> {
        let script = String::from_utf8_lossy(script);
        let lists =
            script.lines().filter_map(|line| line.trim().strip_prefix("fpath")?.split([';', ')']).next());
        let words = lists.flat_map(|list| list.split(['=', '(', ' ', '"', '\'']));
        words.filter_map(|word| self.path(word)).map(PathBuf::from).filter(|path| path.is_dir()).collect()
    }

    /// Expands `~`, `$NAME`, `${NAME}` and `${NAME:-default}`, if that gives a path worth following.
    fn path(&self, word: &str) -> Option<String> {
        let mut word = word.replace("~/", "$HOME/");
        // From the right, so that a default is expanded before it is used.
        for _ in 0..word.matches('$').count() {
            let (before, rest) = word.rsplit_once('$').filter(|_| word.len() < MAX_PATH_BYTES)?;
            let (inner, after) = match rest.strip_prefix('{') {
                Some(braced) => braced.split_once('}')?,
                None => rest.split_at(rest.find(|c| !in_name(c)).unwrap_or(rest.len())),
            };
            let (name, default) =
                inner.split_once(":-").map_or((inner, None), |(name, or)| (name, Some(or.into())));
            // The files of the current folder are the project's, whichever script reads them.
            let inherited = || std::env::var(name).ok().filter(|_| name != "PWD");
            let value = self.0.get(name).cloned().or_else(inherited).or(default)?;
            word = format!("{before}{value}{after}");
        }
        (word.starts_with('/') && !NOT_FOLLOWED.iter().any(|start| word.starts_with(start))).then_some(word)
    }
}

/// What braces stand for, as in `~/.{aliases,exports}`.
fn choices(word: &str) -> Vec<String> {
    let (before, rest) = word.split_once('{').unwrap_or((word, ""));
    let (choices, after) = rest.split_once('}').unwrap_or_default();
    choices.split(',').map(|choice| format!("{before}{choice}{after}")).collect()
}

/// The real files that `pattern` names.
pub(super) fn matching(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let found = match pattern.contains('*') {
        true => glob::expand(&base.join(pattern)).iter().take(MAX_FILES).map(|path| resolve(path)).collect(),
        false => vec![resolve_from(base, Path::new(pattern))],
    };
    found.into_iter().filter(|found| found.exists).map(|found| found.path).collect()
}
