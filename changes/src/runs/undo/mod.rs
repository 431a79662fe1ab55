//! `egressjail undo --run`. It plans and writes as `apply` does, and is recorded as a run, so it can be undone too.
//!
//! After a crash, files changed more than 15 seconds after the run's last sign of life are the user's, but later
//! deletions still count as the run's. A ref that the user has moved and an index that they have changed stay as they
//! are.

mod git;
mod renames;
mod stash;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::versions::Versions;
use crate::baseline::points::{RestorePoint, RestorePoints};
use crate::baseline::tree;
use crate::baseline::tree::Change;
use crate::baseline::{Baseline, ProtectionSummary, Scope};
use crate::files::contents::Contents;
use crate::files::node::Node;
use crate::files::plan::{Edit, OnConflict, Outcome, Plan};
use crate::files::writer::ProjectWriter;
use crate::review::apply;
use git::Repositories;
use host::notices::say;
use host::places::Places;
use host::resolve::absolute;
use host::text::{counted, named, quoted};

/// Reverses what the run changed, and returns the exit status. `run` is `last`, or part of an id. With `paths`, only
/// the files at or below those are taken, and git's refs and index stay.
pub fn command(run: &str, paths: &[PathBuf]) -> Result<u8> {
    let scope = crate::protect::visit::subcommand_scope(&Arc::new(Places::find()?))?;
    let points = || RestorePoints::open(&scope.places).context("cannot open the restore points");
    let run = if run == "last" { points()?.last_to_undo() } else { run.into() };
    let Some((run, mut point, contents)) = super::diff::find(&scope, &run)? else { return Ok(0) };
    if !paths.is_empty() {
        narrow(
            &mut point,
            &Vec::from_iter(paths.iter().map(|path| absolute(&scope.places.current, path))),
            &run,
        )?;
    }
    let (own, unprotected) = (
        audit::run_id()?,
        ProtectionSummary { began: crate::files::stamp::now(), ..ProtectionSummary::default() },
    );
    points()?.begin_undo(&run, &own).context("cannot save a restore point")?;
    let (baseline, now, warning) = Baseline::begin(&scope, own.clone(), Vec::new(), |_, _| Ok(unprotected))?;
    ensure!(baseline.mark.is_some(), "{}", warning.unwrap_or_default());

    let undone = undo(&scope, &point, &contents, Repositories::new(&scope, &point, &now, &contents));
    let reversed = crate::protect::pending::reverse(&scope, &point.pending);
    let pending = reversed.as_ref().cloned().unwrap_or_default();
    let ended = baseline.end(false, |_, _| Ok(ProtectionSummary { pending, ..ProtectionSummary::default() }));
    let (count, stayed) = undone.with_context(|| {
        format!("the undo stopped, with nothing lost; mend the cause and undo run {run} again")
    })?;
    let count = count + reversed?.len();
    if ended?.is_saved {
        points()?.end_undo(&own)?;
    }
    say(format_args!(
        "undid {} of run {run}; `egressjail undo --run {own}` reverses this",
        counted(count, "change")
    ));
    if !paths.is_empty() {
        say(format_args!(
            "`last` now means this undo; for more files, use `egressjail undo --run {run} PATH`"
        ));
    }
    Ok(if stayed { apply::CONFLICT } else { 0 })
}

/// Leaves in `point` only the changes to files at or below `paths`, and to the folders that lead there.
fn narrow(point: &mut RestorePoint, paths: &[PathBuf], run: &str) -> Result<()> {
    let is_within = |file: &Path, path: &PathBuf| {
        file.strip_prefix(path).is_ok_and(|rest| !rest.iter().any(|name| name == ".git"))
    };
    for path in paths {
        let is_changed = point.changes.iter().any(|change| is_within(change.path(), path));
        ensure!(
            is_changed,
            "run {run} changed nothing at {path:?}; `egressjail diff --run {run} --stat` lists its files"
        );
    }
    point.changes.retain(|change| {
        let is_removed_above = |path: &PathBuf| path.starts_with(change.path()) && change.after.is_none();
        paths.iter().any(|path| is_within(change.path(), path) || is_removed_above(path))
    });
    point.refs.clear();
    point.pending.clear();
    Ok(())
}

/// Returns the number of files and refs that are as before, and whether any is not.
fn undo(
    scope: &Scope,
    point: &RestorePoint,
    contents: &Contents,
    git: Repositories,
) -> Result<(usize, bool)> {
    let mut versions = Versions::new(scope, contents, point);
    let (mut count, mut left) = (0, git.left.clone());
    let mut taken = Vec::from_iter(point.changes.iter().filter(|change| git.takes(change)));
    let renamed = renames::reverse(&taken);
    taken.retain(|change| !renamed.contains(change.path()));
    count += renamed.len();
    for root in &scope.roots {
        let tree = ProjectWriter::open(root).with_context(|| format!("cannot open {root:?}"))?;
        let mut edits = Vec::new();
        for change in &taken {
            let Ok(path) = change.path().strip_prefix(root) else { continue };
            match edit(change, path, &mut versions) {
                Ok(edit) if git.is_as_left(change) => {
                    edits.push(Edit { base: Some(tree.look(path)?), ..edit })
                }
                Ok(edit) => edits.push(opened_up(edit, &tree)?),
                Err(_) if change.items().any(|item| item.kept == tree::Kept::Generated) => say(format_args!(
                    "left {} as it is: no copy is kept of dependencies and build output",
                    quoted(path)
                )),
                Err(cause) => left.push((change.path().to_owned(), cause.to_string())),
            }
        }
        let before = BTreeMap::from_iter(edits.iter().map(|edit| (&*edit.path, &edit.new)));
        let before =
            |path: &Path| Ok(before.get(path).map_or(Node::Folder { mode: 0o755 }, |node| (*node).clone()));
        let (steps, outcomes) = Plan::new(&tree, contents, OnConflict::Report, &before).make(&edits, &[])?;
        contents.flush()?;
        steps.iter().for_each(|step| tree.remove_temporary(&step.path));
        crate::files::steps::carry_out(&tree, contents, &steps)?;
        let is_counted = |path: &Path| !git.is_inside(&root.join(path)) || path.ends_with("HEAD");
        let files = steps.iter().filter(|step| !step.before.is_folder() && !step.after.is_folder());
        count += files.filter(|step| is_counted(&step.path)).count();
        // They may be the user's own, saved during the run.
        for (was_made, told) in [(true, "removed what was made"), (false, "reverted what was changed")] {
            let files = steps.iter().filter(|step| step.before != Node::Absent && !step.before.is_folder());
            let files = files.filter(|step| (step.after == Node::Absent) == was_made).map(|step| &*step.path);
            if let files @ [_, ..] = &Vec::from_iter(files.filter(|it| !git.is_inside(&root.join(it))))[..] {
                say(format_args!("{told} during the run: {}", named(files.iter().copied())));
            }
        }
        for (path, outcome) in outcomes {
            match outcome {
                Outcome::Conflict(reason) if is_counted(&path) || path.ends_with("config") => {
                    let old = before(&path)?.digest().map(|digest| contents.path(digest));
                    let old = old.map(|old| format!(". Its old version is in {old:?}")).unwrap_or_default();
                    left.push((root.join(path), reason + &old));
                }
                Outcome::Merged if is_counted(&path) => {
                    say(format_args!("kept your later changes to {}", quoted(&path)))
                }
                _ => {}
            }
        }
    }
    count += git.move_refs_back(&mut left)?;
    count += git.reverse_stashes(contents, &mut left);
    git.name_detached_commits(contents);
    for (path, reason) in &left {
        say(format_args!("left {} as it is: {reason}", quoted(scope.relative(path))));
    }
    Ok((count, !left.is_empty()))
}

/// A run may have taken the modes off a folder, and the plan must look inside it.
fn opened_up(mut edit: Edit, tree: &ProjectWriter) -> std::io::Result<Edit> {
    if let Some(closed @ Node::Folder { mode }) = &edit.base
        && mode & 0o500 != 0o500
        && tree.look(&edit.path)? == *closed
    {
        tree.set_folder_mode(&edit.path, mode | 0o700)?;
        edit.base = Some(Node::Folder { mode: mode | 0o700 });
    }
    Ok(edit)
}

fn edit(change: &Change, path: &Path, versions: &mut Versions) -> std::io::Result<Edit> {
    let new = versions.node(change.path(), change.before.as_ref())?;
    let base = match versions.node(change.path(), change.after.as_ref()) {
        Ok(base) => Some(base),
        // What takes its place could not be reversed.
        Err(cause)
            if change.after.as_ref().is_some_and(|after| !matches!(after.kept, tree::Kept::Blob(_))) =>
        {
            return Err(cause);
        }
        Err(_) => None,
    };
    Ok(Edit { path: path.to_owned(), base, new })
}
