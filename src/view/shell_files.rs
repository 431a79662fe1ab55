//! Agents start their shells from the user's rc files, which would export again what the environment lost.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::View;
use super::exports::{in_name, redact};
use super::resolve::{resolve, resolve_entry, resolve_from};
use crate::environment::Environment;
use crate::places::absolute_variable;
use crate::secrets::Secrets;
use crate::store;

/// Relative to home, or to $ZDOTDIR. `.config` also stands for $XDG_CONFIG_HOME.
#[rustfmt::skip]
const START_UP: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".zshenv", ".zprofile", ".zshrc", ".zlogin",
    ".kshrc", ".cshrc", ".tcshrc", ".xprofile", ".pam_environment", ".envrc", ".config/fish/config.fish",
    ".config/fish/fish_variables", ".config/fish/conf.d/*", ".config/environment.d/*", ".bashrc.d/*", ".zshrc.d/*",
    ".oh-my-zsh/custom/*", "/etc/environment", "/etc/profile.d/*",
];
/// Start-up files, with those that they name.
const MAX_FILES: usize = 512;
const MAX_FILE_BYTES: usize = 4 << 20;
/// How long a chain of files that name files is followed.
const MAX_DEPTH: usize = 4;
/// The kernel's own limit.
const MAX_PATH_BYTES: usize = 4096;
/// What packages install holds none of the user's secrets.
const NOT_FOLLOWED: [&str; 3] = ["/usr/", "/sys/", "/home/linuxbrew/"];

impl View<'_> {
    pub(super) fn redact_shell_files(&mut self, secrets: &Secrets, environment: &Environment) -> Result<()> {
        let bases = [
            Some(self.places.home.clone()),
            absolute_variable("ZDOTDIR").map(|folder| resolve(&folder).path),
        ];
        let named =
            bases.iter().flatten().flat_map(|base| START_UP.iter().flat_map(|name| matching(base, name)));
        let config = resolve(self.places.config.parent().unwrap_or(&self.places.config)).path;
        let moved = START_UP.iter().filter_map(|name| name.strip_prefix(".config/"));
        let mut waiting: Vec<_> = named.chain(moved.flat_map(|name| matching(&config, name))).collect();
        waiting.extend(absolute_variable("BASH_ENV").map(|file| resolve(&file).path));
        let known = [("HOME", &self.places.home), ("XDG_CONFIG_HOME", &config)];
        let mut variables =
            Variables(known.map(|(name, path)| (name.into(), path.display().to_string())).into());
        let mut seen = BTreeSet::new();
        for depth in 0..MAX_DEPTH {
            for path in std::mem::take(&mut waiting) {
                // A file that an empty home lacks may name one that the jail does see.
                let matters = self.tree.shows_a_version(&path) || self.tree.is_bare(&path);
                if seen.len() >= MAX_FILES || !seen.insert(path.clone()) || !matters {
                    continue;
                }
                let Ok(Some(real)) = store::read_no_follow(&path, MAX_FILE_BYTES) else { continue };
                // A script may also name a program.
                if real.contains(&0) {
                    continue;
                }
                waiting.extend(variables.files_named_in(&real));
                let edit = |text: &[u8]| redact(text, secrets, environment);
                if edit(&real) != real {
                    self.show_edited(&path, edit);
                    // An installer in an earlier jail may have appended to it, which copied it.
                    self.home_layer.edit_copy(&path, edit)?;
                } else if depth == 0 && path.starts_with(&self.places.home) {
                    self.show_edited(&path, edit);
                    self.home_layer.edit_copy(&path, |copy| secrets.conceal(copy.to_vec()))?;
                }
            }
        }
        Ok(())
    }
}

/// What the scripts so far have set, as far as their text shows.
struct Variables(BTreeMap<String, String>);

impl Variables {
    /// The files that a script sources or reads a variable from.
    fn files_named_in(&mut self, script: &[u8]) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for line in String::from_utf8_lossy(script).lines().map(str::trim) {
            if !line.contains('/') || line.starts_with('#') {
                continue;
            }
            let reads = ["source ", ". ", "cat ", "<", "for "].iter().any(|verb| line.contains(verb));
            for word in line.replace(['"', '\''], "").split([' ', '\t', ';', '(', ')', '<', '`', '|', '&']) {
                if let Some((name, value)) =
                    word.split_once('=').filter(|(name, _)| name.chars().all(in_name))
                {
                    let set = self.path(value).map(|path| (name.to_owned(), path));
                    self.0.extend(set);
                } else if reads && let Some(path) = self.path(word) {
                    let (before, rest) = path.split_once('{').unwrap_or((&path, ""));
                    let (choices, after) = rest.split_once('}').unwrap_or_default();
                    let paths = choices.split(',').map(|choice| format!("{before}{choice}{after}"));
                    files.extend(paths.flat_map(|path| matching(Path::new("/"), &path)));
                }
            }
        }
        files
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

/// The files that `pattern` names. Its last part may have one `*`.
pub(super) fn matching(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let (folder, name) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    let Some((start, end)) = name.split_once('*') else {
        return Vec::from_iter(
            Some(resolve_from(base, Path::new(pattern))).filter(|found| found.exists).map(|found| found.path),
        );
    };
    let folder = resolve_from(base, Path::new(folder)).path;
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_FILES);
    let matches = |name: &[u8]| name.starts_with(start.as_bytes()) && name.ends_with(end.as_bytes());
    let entries = entries.filter(|entry| matches(entry.file_name().as_bytes()));
    entries.map(|entry| resolve_entry(&folder, &entry)).collect()
}
