//! Any word that is no subcommand is a program to run, so a slip of the hand needs more than "command not found".

use std::ffi::OsString;
use std::path::PathBuf;

use clap::CommandFactory;

use crate::cli::Cli;

/// What to say after `error` has kept `command` from running.
pub fn advice(command: &[OsString], error: &anyhow::Error) -> Option<String> {
    let word = command.first()?.to_str()?;
    let is_missing = matches!(error.downcast_ref(), Some(jail::Error::NotFound(_)));
    if let Some(path) = outside(word) {
        let advice = format!("outside the jail it is {path:?}; `--ro FOLDER` shows a folder in the jail");
        return is_missing.then_some(advice);
    }
    // Whatever the error: in home, a run is refused before its program is looked for.
    if let Some(name) = nearest_subcommand(word) {
        let order = if name == word { " A subcommand comes before its options." } else { "" };
        return Some(format!("did you mean `egressjail {name}`?{order}"));
    }
    is_missing.then(|| match word.contains(' ') {
        true => "give each word as an argument of its own, or use `egressjail sh -c '...'`".into(),
        false => "install it, or see `egressjail help` for the subcommands".into(),
    })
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
