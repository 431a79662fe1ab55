//! Any word that is no subcommand is a program to run, so a slip of the hand needs more than "command not found".

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use crate::cli::Cli;

/// The kernel reads no more of a script.
const MAX_FIRST_LINE_BYTES: u64 = 256;

/// What to say after `error` has kept `command` from running.
pub fn advice(command: &[OsString], error: &anyhow::Error) -> Option<String> {
    let word = command.first()?.to_str()?;
    let is_missing = matches!(error.downcast_ref(), Some(jail::Error::NotFound(_)));
    if let Some(path) = outside(word) {
        return is_missing.then(|| match interpreter(&path).filter(|named| !named.exists()) {
            Some(named) => format!("its first line names {named:?}, which does not exist"),
            None => format!("outside the jail it is {path:?}; `--ro FOLDER` shows a folder in the jail"),
        });
    }
    // Whatever the error: in home, a run is refused before its program is looked for.
    if let Some(name) = nearest_subcommand(word) {
        let order = if name == word { " A subcommand comes before its options." } else { "" };
        return Some(format!("did you mean `egressjail {name}`?{order}"));
    }
    let advice = match word {
        _ if word.contains(' ') => {
            "give each word as an argument of its own, or use `egressjail sh -c '...'`"
        }
        _ if word.contains('=') => "set a variable with `--env NAME=VALUE`",
        "cd" | "source" | "." | "export" => "only a shell has it: use `egressjail bash -c '...'`",
        _ => "install it, or see `egressjail help` for the subcommands",
    };
    is_missing.then(|| advice.into())
}

/// What to say after `command` has run and failed, if the user's shell put `<(...)` in it.
pub fn closed_descriptor(command: &[OsString]) -> Option<String> {
    let number =
        |word: &str| word.strip_prefix("/dev/fd/").or(word.strip_prefix("/proc/self/fd/"))?.parse().ok();
    let word = command.iter().filter_map(|word| word.to_str()).find(|word| number(word) > Some(2u32))?;
    Some(format!(
        "the jail gets no descriptor above 2, so it has no {word}; use `egressjail bash -c '... <(...)'`"
    ))
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(MAX_FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    // As for the kernel, a carriage return is part of the name.
    let mut words = start.strip_prefix(b"#!")?.split(|byte| b" \t\n".contains(byte));
    Some(OsStr::from_bytes(words.find(|word| !word.is_empty())?).into())
}

fn outside(program: &str) -> Option<PathBuf> {
    if program.contains('/') {
        return std::path::absolute(program).ok().filter(|path| path.is_file());
    }
    let search = std::env::var_os("PATH")?;
    std::env::split_paths(&search).map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn nearest_subcommand(word: &str) -> Option<String> {
    let (typed, cli) = (word.to_lowercase(), Cli::command());
    if typed == "version" {
        return Some("--version".into());
    }
    let names = cli.get_subcommands().map(clap::Command::get_name).chain(["help"]);
    let (slips, name) = names.map(|name| (strsim::osa_distance(&typed, name), name)).min()?;
    (slips <= typed.len() / 4).then(|| name.into())
}
