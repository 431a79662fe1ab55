//! Agents start their shells from the user's rc files, which would export again what the environment lost.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::View;
use super::resolve::{resolve, resolve_from};
use crate::environment::Environment;
use crate::places::absolute_variable;
use crate::secrets::Secrets;
use crate::sensitive::without_url_passwords;
use crate::store;

/// Relative to home, or to $ZDOTDIR.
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

impl View<'_> {
    pub(super) fn redact_shell_files(&mut self, secrets: &Secrets, environment: &Environment) -> Result<()> {
        let bases = [
            Some(self.places.home.clone()),
            absolute_variable("ZDOTDIR").map(|folder| resolve(&folder).path),
        ];
        let named =
            bases.iter().flatten().flat_map(|base| START_UP.iter().flat_map(|name| matching(base, name)));
        let mut waiting: Vec<_> =
            named.chain(absolute_variable("BASH_ENV").map(|file| resolve(&file).path)).collect();
        let mut seen = BTreeSet::new();
        for _ in 0..MAX_DEPTH {
            for path in std::mem::take(&mut waiting) {
                if seen.len() >= MAX_FILES || !seen.insert(path.clone()) || !self.tree.shows_unchanged(&path)
                {
                    continue;
                }
                let Ok(Some(real)) = store::read_no_follow(&path, MAX_FILE_BYTES) else { continue };
                waiting.extend(self.files_named_in(&real));
                let edit = |text: &[u8]| redact(text, secrets, environment);
                if edit(&real) != real {
                    self.show_edited(&path, edit);
                    // An installer in an earlier jail may have appended to it, which copied it.
                    self.home_layer.edit_copy(&path, edit)?;
                }
            }
        }
        Ok(())
    }

    /// The files of home that a script sources or reads a variable from, as far as its text shows.
    fn files_named_in(&self, script: &[u8]) -> Vec<PathBuf> {
        let home = format!("{}/", self.places.home_as_named.display());
        let prefixes =
            [("~/", ""), ("$HOME/", ""), ("${HOME}/", ""), (&home, ""), ("$XDG_CONFIG_HOME/", ".config/")];
        let script = String::from_utf8_lossy(script);
        let reads =
            |line: &&str| ["source ", ". ", "cat ", "<", "for "].iter().any(|verb| line.contains(verb));
        let mut files = Vec::new();
        for line in script
            .lines()
            .filter(|line| line.contains('/') && !line.trim_start().starts_with('#'))
            .filter(reads)
        {
            for word in line.replace(['"', '\''], "").split([' ', '\t', ';', '(', ')', '<', '`', '|', '&']) {
                let below = prefixes
                    .iter()
                    .find_map(|(prefix, folder)| Some(format!("{folder}{}", word.strip_prefix(prefix)?)));
                files.extend(below.iter().flat_map(|below| matching(&self.places.home, below)));
            }
        }
        files
    }
}

/// The files that `pattern` names. Its last part may have one `*`.
fn matching(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let (folder, name) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    let Some((start, end)) = name.split_once('*') else {
        return Vec::from_iter(
            Some(resolve_from(base, Path::new(pattern))).filter(|found| found.exists).map(|found| found.path),
        );
    };
    let folder = resolve_from(base, Path::new(folder)).path;
    let names =
        folder.read_dir().into_iter().flatten().flatten().take(MAX_FILES).map(|entry| entry.file_name());
    let names = names.filter(|name| {
        name.as_bytes().starts_with(start.as_bytes()) && name.as_bytes().ends_with(end.as_bytes())
    });
    names.map(|name| resolve_from(&folder, Path::new(&name)).path).collect()
}

/// Gives held secrets their placeholders, however they were set, and empties other secrets that are written out.
fn redact(script: &[u8], secrets: &Secrets, environment: &Environment) -> Vec<u8> {
    let mut edited = Vec::with_capacity(script.len());
    for line in script.split_inclusive(|byte| *byte == b'\n') {
        let Ok(mut rest) = str::from_utf8(line) else {
            edited.extend(line);
            continue;
        };
        let mut text = String::new();
        while let Some((name, before, value, after)) = next_export(rest) {
            let bare = value.trim_matches(['"', '\'']);
            let written_out =
                !bare.starts_with(['~', '/']) && (value.starts_with('\'') || !bare.contains(['$', '`']));
            text.push_str(before);
            text.push_str(&match secrets.in_variable(name) {
                Some(held) => format!("'{}'", held.placeholder.replace('\'', r"'\''")),
                None if environment.is_passed(name) => value.into(),
                None if written_out && environment.keeps_out(name, bare) => "''".into(),
                None => String::from_utf8_lossy(&without_url_passwords(value.as_bytes())).into(),
            });
            rest = after;
        }
        edited.extend([&text, rest].concat().bytes());
    }
    secrets.conceal(edited)
}

/// Finds `NAME=value`, or fish's and csh's forms of it. Returns the name, the text before the value, the value
/// and the text after it. Only names in capitals count, since the others are a script's own.
fn next_export(line: &str) -> Option<(&str, &str, &str, &str)> {
    let in_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let spaced = ["set -", "setenv "].iter().any(|start| line.trim_start().starts_with(start));
    line.match_indices(if spaced { ' ' } else { '=' }).find_map(|(at, _)| {
        let lead = line[..at].trim_end_matches(in_name);
        let (name, (before, rest)) = (&line[lead.len()..at], line.split_at(at + 1));
        let starts_word = lead.is_empty() || lead.ends_with([' ', '\t', ';', '#']);
        let (value, after) = rest.split_at(word_length(rest).filter(|_| starts_word && !name.is_empty())?);
        Some((name, before, value, after))
    })
}

/// `None` if the word goes on in the next line.
fn word_length(text: &str) -> Option<usize> {
    let (mut open, mut escaped) = (Vec::new(), false);
    for (at, c) in text.char_indices() {
        match (open.last(), c) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(&closer), c) if c == closer => drop(open.pop()),
            (Some('\''), _) => {}
            (_, '\\') => escaped = true,
            (Some('"'), '(') if !text[..at].ends_with('$') => {}
            (_, '(') => open.push(')'),
            (_, '"' | '`') | (None | Some(')' | '`'), '\'') => open.push(c),
            (None, ' ' | '\t' | '\r' | '\n' | ';' | '&' | '|' | ')') => return Some(at),
            _ => {}
        }
    }
    open.is_empty().then_some(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exported_secrets_are_emptied_and_the_script_stays_whole() {
        let secrets = Secrets::default();
        let environment = Environment::build(&Default::default(), &["KEPT_TOKEN".into()], &secrets).unwrap();
        for (real, shown) in [
            ("export A=1 GH_TOKEN=\"a b\" B=2 # note\n", "export A=1 GH_TOKEN='' B=2 # note\n"),
            ("if x; then DB_PASSWORD='a$b'; fi", "if x; then DB_PASSWORD=''; fi"),
            ("set -gx GH_TOKEN abc\n", "set -gx GH_TOKEN ''\n"),
            ("KEPT_TOKEN=abc key=abc A_KEY=$(pass \"a b\")", "KEPT_TOKEN=abc key=abc A_KEY=$(pass \"a b\")"),
        ] {
            assert_eq!(String::from_utf8_lossy(&redact(real.as_bytes(), &secrets, &environment)), shown);
        }
    }
}
