//! Writes pending changes as a patch.
//!
//! `diff --home` only lists a changed file that the user alone may read, since their version may hold a secret. Naming
//! it shows the patch.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ring::digest;

use super::Layer;
use super::commits::Commits;
use super::env_edits::{EnvEdit, EnvEdits};
use super::names::{in_folder, select_in};
use crate::files::change::{Change, Class, State};
use crate::files::patch;
use crate::files::patch::Side;
use crate::files::screen::{Screen, Style};
use crate::protect::pending;
use host::git::git_folder;
use host::helper::Helpers;
use host::notices::say;
use host::places::Places;
use host::text::{counted, quoted};

/// More left-out changes than this in one folder are listed as that folder.
const MAX_LISTED_IN_FOLDER: usize = 8;
/// The bars of `--stat` are scaled down to this many columns.
const MAX_BAR_WIDTH: usize = 40;
/// A longer name does not widen the other rows of `--stat`.
const MAX_NAME_WIDTH: usize = 60;
/// Each run mounts folders of its own here. Where the host has none, that leaves an empty one in the layer.
const MOUNTED_IN_HOME: [&str; 2] = [".pki", ".ssh"];

/// The two versions of a change.
pub(crate) type Sides<'a> = &'a dyn Fn(&Change) -> io::Result<(Side, Side)>;

/// Which changes to show, and how.
pub struct Options {
    /// Only the files, each with its number of lines.
    pub stat: bool,
    /// Ignored, protected and special files too.
    pub all: bool,
    /// The changes to home instead, with the kind of home if one was named.
    pub home: Option<Option<String>>,
    /// Straight to the terminal.
    pub no_pager: bool,
    /// Only the changes at or below these.
    pub paths: Vec<PathBuf>,
}

/// Prints the changes as a patch, and returns the exit status.
pub fn print(places: Arc<Places>, options: &Options) -> Result<u8> {
    let mut layer = match options.home.as_ref().map(Option::as_deref) {
        Some(Some(kind)) => Layer::of_home(&places, kind == "empty")?,
        Some(None) => match Layer::of_home(&places, false)? {
            None => Layer::of_home(&places, true)?,
            found => found,
        },
        None => Layer::peek(&places)?.map(|_| Layer::open_to_read(&places)).transpose()?,
    };
    let protected = options.home.is_none().then(|| pending::Changes::of(&places)).transpose()?;
    let shadowed = protected.iter().flat_map(|it| it.all.iter().map(|one| (one.change(&it.scope), one)));
    let shadowed = Vec::from_iter(shadowed);
    let mut changes = layer.as_ref().map(Layer::changes).transpose()?.unwrap_or_default();
    changes.retain(|change| !(options.home.is_some() && is_mount_point(change)));
    changes.extend(shadowed.iter().map(|(change, _)| change.clone()));
    let edits = options.home.is_none().then(|| EnvEdits::of(&places).all()).transpose()?.unwrap_or_default();
    changes.extend(layer.iter().flat_map(|layer| edits.iter().map(|edit| edit.change(layer))));
    if layer.is_none() && changes.is_empty() {
        let hint = "; `egressjail diff --run last` shows what the last run without --review changed";
        say(format_args!("there are no changes{}", if options.home.is_some() { "" } else { hint }));
        return Ok(0);
    }
    if !shadowed.is_empty() && options.paths.is_empty() {
        let paths = host::text::named(shadowed.iter().map(|(change, _)| &*change.path));
        say(format_args!("protected, so `apply` takes them only by name: {paths}"));
    }
    let mut nothing = "there are no changes";
    if let Some(layer) = layer.as_ref().filter(|_| options.home.is_none() && options.paths.is_empty()) {
        let commits = Commits::new(&places, &super::policy(&places)?, layer).plan()?;
        commits.lines().iter().for_each(say);
        nothing = if commits.is_empty() { nothing } else { "no file has changed" };
    }
    // A pager may stay open for hours.
    if let Some(layer) = &mut layer {
        layer.unlock();
    }
    let sides = |change: &Change| {
        let own = shadowed.iter().find(|(own, _)| (&own.path, own.class) == (&change.path, change.class));
        match (own, &layer) {
            (Some((_, pending)), _) => Ok(pending.sides()),
            (None, Some(layer)) => sides_in(layer, &edits, change),
            (None, None) => Err(io::ErrorKind::NotFound.into()),
        }
    };
    show(&places, options, changes, &sides, nothing)
}

pub(super) fn sides_in(layer: &Layer, edits: &[EnvEdit], change: &Change) -> io::Result<(Side, Side)> {
    if let Some(edit) = edits.iter().find(|edit| edit.path == change.path) {
        return Ok(edit.sides());
    }
    let host = &layer.host;
    let old = match &change.base {
        Some(base) => Side::read(base, || layer.open_base(change))?,
        None => Side::read(&host.state(&change.path)?.unwrap_or(State::Absent), || host.file(&change.path))?,
    };
    Ok((old, Side::read(&change.new, || layer.open_new(change))?))
}

/// Writes those of `changes` that the options ask for, or says `nothing`.
pub(crate) fn show(
    places: &Places,
    options: &Options,
    changes: Vec<Change>,
    sides: Sides,
    nothing: &str,
) -> Result<u8> {
    let root = if options.home.is_some() { &places.home } else { &places.project.root };
    let changes = select_in(root, places, changes, &options.paths)?;
    if changes.is_empty() {
        say(nothing);
        return Ok(0);
    }
    let mut named = Vec::new();
    for path in &options.paths {
        let path = in_folder(root, places, path)?;
        // `diff src` does not ask for the ignored files in src, but `diff .venv` does for those in .venv.
        let ordinary = |change: &Change| change.class == Class::Ordinary && change.path.starts_with(&path);
        if path.file_name().is_some() && (options.home.is_some() || !changes.iter().any(ordinary)) {
            named.push(path);
        }
    }
    let mut out = Screen::open(!options.no_pager, || Ok(Helpers::new(places, &super::policy(places)?)))?;
    let diff = Diff { options, sides, named, hash: hash_of(places) };
    let written = diff.write(&mut out, &changes);
    match out.close().and(written) {
        // The reader has seen enough.
        Err(closed) if closed.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        other => other.map(|()| 0).context("cannot write the diff"),
    }
}

fn is_mount_point(change: &Change) -> bool {
    change.base == Some(State::Absent)
        && change.new.is_folder()
        && MOUNTED_IN_HOME.iter().any(|name| change.path == Path::new(name))
}

struct Diff<'a> {
    options: &'a Options,
    sides: Sides<'a>,
    /// What is at or below these is shown whatever its class.
    named: Vec<PathBuf>,
    hash: &'static digest::Algorithm,
}

impl Diff<'_> {
    fn write(&self, out: &mut Screen, changes: &[Change]) -> io::Result<()> {
        let (mut rows, mut notes) = (Vec::new(), Vec::new());
        let left_out =
            changes.iter().filter(|change| change.class != Class::Ordinary && self.options.home.is_none());
        // First, since a long patch would bury it in a pager.
        list_left_out(out, &Vec::from_iter(left_out))?;
        for change in changes {
            let asked = self.options.all || self.named.iter().any(|path| change.path.starts_with(path));
            if !(asked || self.options.home.is_some() || change.class == Class::Ordinary) {
                continue;
            }
            let mut note = |text: &str| notes.push(format!("  {}: {text}", quoted(&change.path)));
            let is_private = matches!(change.base, Some(State::File { mode, .. }) if mode & 0o044 == 0);
            if self.options.home.is_some() && is_private && !asked && !self.options.stat {
                note(&format!(
                    "{}; yours is private and may hold a secret, so name it to see how",
                    verb(change)
                ));
                continue;
            }
            let (old, new) = match (self.sides)(change) {
                Ok(sides) => sides,
                Err(cause) => {
                    note(&format!("{}, but {cause}", verb(change)));
                    continue;
                }
            };
            if change.base.is_none() {
                note("also changed on the host, so it is compared with the host's version of now");
            }
            let shown = match self.options.stat {
                true if old.mode == 0 && new.mode == 0 => false,
                true => {
                    rows.push((quoted(&change.path), patch::count(&old, &new).ok_or((old.size, new.size))));
                    true
                }
                false => patch::write(out, &change.path, (&old, &new), self.hash)?,
            };
            if !shown {
                note(&beyond_git(change));
            }
        }
        write_stat(out, &rows)?;
        if !notes.is_empty() {
            io::Write::flush(out)?;
            out.note("What the patch does not show:")?;
        }
        notes.iter().try_for_each(|note| out.note(note))
    }
}

fn verb(change: &Change) -> &'static str {
    match (&change.base, &change.new) {
        (_, State::Absent) => "deleted",
        (Some(State::Absent), _) => "added",
        _ => "changed",
    }
}

/// Describes a change that a patch has no words for.
fn beyond_git(change: &Change) -> String {
    match (&change.base, &change.new) {
        (Some(State::File { mode: old, .. }), State::File { mode: new, .. })
        | (Some(State::Folder { mode: old }), State::Folder { mode: new }) => {
            format!("mode {old:o} to {new:o}")
        }
        (_, State::Folder { .. }) | (Some(State::Folder { .. }), State::Absent) => {
            format!("empty folder {}", verb(change))
        }
        (Some(State::Special), _) | (_, State::Special) => format!("special file {}", verb(change)),
        _ => verb(change).into(),
    }
}

fn list_left_out(out: &mut Screen, changes: &[&Change]) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    out.note("`apply` leaves these out unless you name them:")?;
    for class in [Class::Protected, Class::Special, Class::Ignored] {
        let mut by_folder: BTreeMap<&Path, Vec<&Change>> = BTreeMap::new();
        for change in changes.iter().filter(|change| change.class == class) {
            let top = change.path.iter().next().map_or(&*change.path, Path::new);
            by_folder.entry(top).or_default().push(change);
        }
        for group in by_folder.values() {
            let shared = |folder: &&Path| group.iter().all(|change| change.path.starts_with(folder));
            match group[0].path.ancestors().find(shared).filter(|_| group.len() > MAX_LISTED_IN_FOLDER) {
                Some(folder) => {
                    let (folder, count) = (quoted(&folder.join("")), counted(group.len(), "change"));
                    out.note(&format!("  {:<9}  {folder} ({count})", class.name()))?;
                }
                None => group.iter().try_for_each(|change| {
                    out.note(&format!("  {:<9}  {} ({})", class.name(), quoted(&change.path), verb(change)))
                })?,
            }
        }
    }
    Ok(())
}

/// A name, with the lines added and removed, or else a binary file's two sizes.
type Row = (String, Result<(usize, usize), (u64, u64)>);

fn write_stat(out: &mut Screen, rows: &[Row]) -> io::Result<()> {
    let Some(width) = rows.iter().map(|(name, _)| name.len().min(MAX_NAME_WIDTH)).max() else {
        return Ok(());
    };
    let counts = || rows.iter().filter_map(|(_, count)| count.ok());
    let most = counts().map(|(added, removed)| added + removed).max().unwrap_or(0);
    let bar =
        |mark: &str, lines: usize| mark.repeat((lines * MAX_BAR_WIDTH).div_ceil(most.max(MAX_BAR_WIDTH)));
    let digits = most.to_string().len();
    for (name, count) in rows {
        match *count {
            Ok((added, removed)) => {
                out.part(Style::Plain, format!(" {name:width$} | {:digits$} ", added + removed))?;
                out.part(Style::Added, bar("+", added))?;
                out.line(Style::Removed, bar("-", removed))?;
            }
            Err((old, new)) => {
                out.line(Style::Plain, format!(" {name:width$} | Bin {old} -> {new} bytes"))?
            }
        }
    }
    let added = counted(counts().map(|count| count.0).sum(), "insertion");
    let removed = counted(counts().map(|count| count.1).sum(), "deletion");
    out.line(Style::Plain, format!(" {} changed, {added}(+), {removed}(-)", counted(rows.len(), "file")))
}

/// `git apply` checks a binary file against its id, which must be of the repository's kind.
fn hash_of(places: &Places) -> &'static digest::Algorithm {
    let git = places.project.git_folder().ok().flatten();
    match git.and_then(|git| git_folder::setting(&git, "extensions", "objectformat")).as_deref()
        == Some("sha256")
    {
        true => &digest::SHA256,
        false => &digest::SHA1_FOR_LEGACY_USE_ONLY,
    }
}
