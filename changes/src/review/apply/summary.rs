//! Tells the user what an apply did, and what is left.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::choose::is_gits;
use crate::files::change::{Change, Class};
use crate::files::plan::Outcome;
use host::notices::say;
use host::text::{counted, quoted};

/// Of each kind of change that was left out.
const MAX_NAMED: usize = 10;

pub(crate) fn outcomes(outcomes: &BTreeMap<PathBuf, Outcome>) {
    let (mut applied, mut conflicts) = (0, 0);
    for (path, outcome) in outcomes {
        let path = quoted(path);
        match outcome {
            Outcome::Taken => {}
            Outcome::Merged => say(format_args!("merged {path} with your changes")),
            Outcome::Marked => {
                say(format_args!("conflict in {path}: both versions are in it, between markers"))
            }
            Outcome::Dropped => say(format_args!("kept your {path}, and dropped the jail's")),
            Outcome::Conflict(reason) => say(format_args!("conflict in {path}: {reason}")),
        }
        applied += usize::from(matches!(outcome, Outcome::Taken | Outcome::Merged | Outcome::Marked));
        conflicts += usize::from(matches!(outcome, Outcome::Conflict(_)));
    }
    if applied > 0 {
        say(format_args!("applied {}; `egressjail undo` reverses this", counted(applied, "change")));
    }
    if conflicts > 0 {
        say(format_args!(
            "{}: your version is untouched, and `egressjail diff PATH` shows the jail's. To settle one, \
             run `egressjail apply PATH` with --theirs (the jail's), --ours (yours) or --markers (both)",
            counted(conflicts, "conflict")
        ));
    }
}

pub(crate) fn left_out(changes: &[Change]) {
    let (gits, others): (Vec<_>, Vec<_>) = changes.iter().partition(|change| is_gits(&change.path));
    list(gits.iter().map(|change| &*change.path), "git", "git's own files are never applied");
    for (class, advice) in [
        (Class::Ignored, "name them or pass --all to take them"),
        (Class::Protected, "name each one to take it"),
        (Class::Special, "name each one to take it"),
    ] {
        let paths = others.iter().filter(|change| change.class == class).map(|change| &*change.path);
        list(paths, class.name(), advice);
    }
}

fn list<'a>(paths: impl Iterator<Item = &'a Path> + Clone, kind: &str, advice: &str) {
    let count = paths.clone().count();
    if count > 0 {
        let names = Vec::from_iter(paths.take(MAX_NAMED).map(quoted)).join(", ");
        let more = if count > MAX_NAMED { ", ..." } else { "" };
        say(format_args!("left out {} ({advice}): {names}{more}", counted(count, &format!("{kind} change"))));
    }
}

/// For a file with secrets, which `undo` leaves out.
pub(crate) fn env_edit(path: &Path, outcome: &Outcome) {
    let path = quoted(path);
    match outcome {
        Outcome::Conflict(reason) => {
            say(format_args!("{path} conflicts: {reason}. Settle it with --theirs or --ours"))
        }
        Outcome::Dropped => say(format_args!("kept your version of {path}")),
        _ => say(format_args!(
            "applied the edit of {path}, with your real values in it; `egressjail undo` leaves that as it is"
        )),
    }
}
