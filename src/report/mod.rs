//! The few lines that sum up a run when it has ended.

mod files;
mod listing;
pub mod marked_files;
mod tally;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::notices::say;
use crate::places::Places;
use crate::review::{Class, Layer, State, ignorer};
use files::{Files, How};
use listing::Listing;
pub use tally::Tally;

/// On one line.
const MAX_NAMED: usize = 6;

#[derive(clap::Args, Default)]
pub struct ReportOptions {
    /// At exit, sum up changed files, refused hosts and stripped secrets [default: on a terminal]
    #[arg(long, overrides_with = "no_report")]
    report: bool,
    /// Leave that summary out
    #[arg(long)]
    no_report: bool,
}

pub struct Report<'a> {
    places: &'a Places,
    source: Source<'a>,
    passed_over: Vec<PathBuf>,
}

enum Source<'a> {
    Project(Listing),
    Review(&'a Layer),
}

impl<'a> Report<'a> {
    /// `None` if nobody wants one.
    pub fn begin(
        options: &ReportOptions,
        places: &'a Places,
        review: Option<&'a Layer>,
    ) -> Result<Option<Self>> {
        if !(options.report || (!options.no_report && std::io::stderr().is_terminal())) {
            return Ok(None);
        }
        let source = match review {
            Some(layer) => Source::Review(layer),
            None => Source::Project(Listing::start(&places.project.root).context("cannot start a thread")?),
        };
        Ok(Some(Self { places, source, passed_over: Vec::new() }))
    }

    /// Leaves out files that the jail cannot write, and whose change time egressjail itself has moved.
    pub fn pass_over<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        let inside = paths.filter_map(|path| path.strip_prefix(&self.places.project.root).ok());
        self.passed_over.extend(inside.map(Path::to_owned));
    }

    /// Call this last before the jail starts.
    pub fn ready(&self) {
        if let Source::Project(listing) = &self.source {
            listing.await_tick();
        }
    }

    /// The jail must have ended.
    pub fn print(self, tally: &Tally) {
        let (mut files, title) = match self.source {
            Source::Project(listing) => (listing.compare(), "during this run"),
            Source::Review(layer) => (pending(layer), "so far"),
        };
        files.touched.retain(|file| !self.passed_over.contains(&file.path));
        let mut lines = files.lines(ignorer(self.places));
        lines.extend(tally.lines());
        if !lines.is_empty() {
            say(format_args!("{title}:\n  {}", lines.join("\n  ")));
        }
    }
}

/// A layer that cannot be read has been reported already, when its bases were saved.
fn pending(layer: &Layer) -> Files {
    let mut files = Files::default();
    for change in layer.changes().unwrap_or_default() {
        let how = match (&change.base, &change.new) {
            (_, State::Absent) => How::Deleted,
            (Some(State::Absent), _) => How::Added,
            _ => How::Changed,
        };
        let is_new = |folder: &&std::path::Path| !layer.root().join(folder).exists();
        let folders = change.path.ancestors().skip(usize::from(!change.new.is_folder()));
        if let Some(top) = folders.take_while(is_new).last().filter(|_| how == How::Added) {
            files.note_folder(top.to_owned());
        }
        let was_folder = how == How::Deleted && change.base.as_ref().is_some_and(State::is_folder);
        if change.class == Class::Special || !(change.new.is_folder() || was_folder) {
            files.note(change.path, how, matches!(change.new, State::File { mode, .. } if mode & 0o111 != 0));
        }
    }
    files
}

fn some_of(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED {
        names.truncate(MAX_NAMED);
        names.push("and more".into());
    }
    names.join(", ")
}
