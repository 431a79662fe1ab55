//! The few lines that sum up a run when it has ended.

mod files;
pub mod marked_files;
pub mod temporary_files;
pub mod virtual_envs;

use audit::tally::Tally;
use std::io::IsTerminal;
use std::path::Path;

use changes::baseline::Outcome;
use changes::baseline::tree::Kept;
use changes::files::change::{Class, State};
use changes::files::stamp::Stamp;
use changes::git::ignore::ignorer;
use changes::review::Layer;
use files::{ChangeKind, Files};
use host::notices::say;
use host::places::Places;
use host::text::named;
use temporary_files::TemporaryFiles;

#[derive(clap::Args, Default)]
pub struct ReportOptions {
    /// At exit, sum up changed files, refused hosts and stripped secrets [default: on a terminal]
    #[arg(long, overrides_with = "no_report")]
    report: bool,
    /// Leave that summary out
    #[arg(long)]
    no_report: bool,
}

pub struct ExitReport<'a> {
    places: &'a Places,
    review: Option<&'a Layer>,
    /// Once init has made the jail's /tmp.
    pub temporary_files: Option<TemporaryFiles>,
}

impl<'a> ExitReport<'a> {
    /// `None` if nobody wants one.
    pub fn begin(options: &ReportOptions, places: &'a Places, review: Option<&'a Layer>) -> Option<Self> {
        let is_wanted = options.report || !options.no_report && std::io::stderr().is_terminal();
        is_wanted.then_some(Self { places, review, temporary_files: None })
    }

    /// The jail must have ended. `outcome` is that of a run without `--review`.
    pub fn print(self, outcome: Option<&Outcome>, tally: &Tally) {
        let root = &self.places.project.root;
        let (files, title) = match self.review {
            Some(layer) => (pending(layer), "so far"),
            None => (outcome.map(|outcome| changed(outcome, root)).unwrap_or_default(), "during this run"),
        };
        let mut lines = files.lines(ignorer(self.places));
        lines.extend(tally.lines());
        if let Some(outcome) = outcome.filter(|outcome| outcome.is_saved && !outcome.lost.is_empty()) {
            let lost = named(outcome.lost.iter().map(|path| path.strip_prefix(root).unwrap_or(path)));
            lines.push(format!("git cannot bring back {lost}; `egressjail undo --run {}` can", outcome.run));
        }
        lines.extend(self.temporary_files.and_then(|files| files.keep(self.places)));
        if !lines.is_empty() {
            say(format_args!("{title}:\n  {}", lines.join("\n  ")));
        }
        if let Some(outcome) = outcome {
            mention_quarantined(outcome, self.places);
        }
    }
}

pub fn mention_quarantined(outcome: &Outcome, places: &Places) {
    if !outcome.quarantined.is_empty() {
        let paths =
            outcome.quarantined.iter().map(|path| path.strip_prefix(&places.project.root).unwrap_or(path));
        say(format_args!(
            "quarantined {}: Python would run this bytecode, and git ignores it. To keep it: egressjail quarantine accept PATH",
            named(paths)
        ));
    }
}

/// Leaves out git's own files.
fn changed(outcome: &Outcome, root: &Path) -> Files {
    let mut files = Files::default();
    let inside = |path: &Path| {
        Some(
            path.strip_prefix(root)
                .ok()
                .filter(|inside| inside.iter().all(|name| name != ".git"))?
                .to_owned(),
        )
    };
    for change in &outcome.point.changes {
        let Some(path) = inside(change.path()) else { continue };
        let [before, after] =
            [&change.before, &change.after].map(|item| item.as_ref().map(|item| item.stamp));
        let is_file = |stamp: &Stamp| !stamp.kind().is_dir();
        if after.is_some_and(|after| !is_file(&after)) && before.is_none_or(|before| is_file(&before)) {
            files.note_folder(path.clone());
        }
        match (before.filter(is_file), after.filter(is_file)) {
            (old, Some(new)) => {
                let how = if old.is_some() { ChangeKind::Changed } else { ChangeKind::Added };
                files.note(path, how, new.kind().is_file() && new.mode & 0o111 != 0);
            }
            (Some(_), None) => files.note(path, ChangeKind::Deleted, false),
            (None, None) if after.is_none() && change.items().any(|item| item.kept == Kept::Generated) => {
                files.note(path.join(""), ChangeKind::Deleted, false);
            }
            (None, None) => {}
        }
    }
    for path in outcome.generated.iter().filter_map(|path| inside(path)) {
        files.note(path, ChangeKind::Changed, false);
    }
    files
}

/// A layer that cannot be read has been reported already, when its bases were saved.
fn pending(layer: &Layer) -> Files {
    let mut files = Files::default();
    for change in layer.changes().unwrap_or_default() {
        let how = match (&change.base, &change.new) {
            (_, State::Absent) => ChangeKind::Deleted,
            (Some(State::Absent), _) => ChangeKind::Added,
            _ => ChangeKind::Changed,
        };
        let is_new = |folder: &&std::path::Path| !layer.root().join(folder).exists();
        let folders = change.path.ancestors().skip(usize::from(!change.new.is_folder()));
        if let Some(top) = folders.take_while(is_new).last().filter(|_| how == ChangeKind::Added) {
            files.note_folder(top.to_owned());
        }
        let was_folder = how == ChangeKind::Deleted && change.base.as_ref().is_some_and(State::is_folder);
        if change.class == Class::Special || !(change.new.is_folder() || was_folder) {
            files.note(change.path, how, matches!(change.new, State::File { mode, .. } if mode & 0o111 != 0));
        }
    }
    files
}
