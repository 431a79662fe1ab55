//! `egressjail apply`. It plans, writes a journal with backups, changes the project, and only then lets the layer
//! forget. Whichever step is interrupted, each version of each file is still somewhere.
//!
//! Each file is replaced by a rename, so another hard link keeps the old contents and extended attributes are not
//! carried over. A kill can leave one `.egressjail-applying`, which the next `apply` or `undo` removes.

mod choose;
mod journal;
mod moved;
mod pending;
pub(super) mod refresh;
mod shadowed;
mod summary;
pub mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Layer;
use super::commits;
use super::commits::Commits;
use super::env_edits::EnvEdits;
use crate::files::change::Change;
use crate::files::node::Node;
pub use crate::files::plan::OnConflict;
use crate::files::plan::{Edit, Outcome, Plan, Planned, above};
use crate::files::steps;
use crate::files::writer::ProjectWriter;
use host::notices::say;
use host::places::Places;
use journal::{Archive, Journal};
use pending::TakenChange;

/// The exit status when some paths conflict.
pub(crate) const CONFLICT: u8 = 1;

/// What `apply` and `undo` work on. It holds the layer's lock.
struct ApplySession {
    layer: Layer,
    tree: ProjectWriter,
    archive: Archive,
}

impl ApplySession {
    /// Clears away what an interruption left, and returns the last journal.
    fn open(places: &Places) -> Result<(Self, Journal)> {
        let layer = Layer::open(places)?;
        let tree =
            ProjectWriter::open(layer.root()).with_context(|| format!("cannot open {:?}", layer.root()))?;
        let archive = Archive::open(layer.folder())?;
        let journal = archive.load()?;
        if journal.unfinished {
            steps::tidy(&tree, &journal.steps);
        }
        Ok((Self { layer, tree, archive }, journal))
    }
}

impl Drop for ApplySession {
    fn drop(&mut self) {
        self.archive.sweep();
    }
}

/// Which changes to take.
#[derive(Clone)]
pub struct Options {
    /// Ignored files too.
    pub all: bool,
    /// Whether to ask about each.
    pub interactive: bool,
    /// What to do where the user has changed the same lines.
    pub on_conflict: OnConflict,
    /// Only the changes at or below these.
    pub paths: Vec<PathBuf>,
}

/// Brings pending changes into the project, and returns the exit status.
pub fn take(places: &std::sync::Arc<Places>, options: &Options) -> Result<u8> {
    let Some(options) = &shadowed::apply(places, options)? else { return Ok(0) };
    let (session, last) = ApplySession::open(places)?;
    let all = session.layer.changes()?;
    let env_edits = EnvEdits::of(places);
    let mut edits = env_edits.all()?;
    let offered = all.iter().cloned().chain(edits.iter().map(|edit| edit.change(&session.layer))).collect();
    let (mut chosen, mut left_out) = choose::by_name(places, &session.layer, offered, options)?;
    if options.interactive {
        chosen = choose::by_asking(chosen, &|change| super::diff::sides_in(&session.layer, &edits, change))?;
    }
    edits.retain(|edit| chosen.iter().any(|change| change.path == edit.path));
    chosen.retain(|change| edits.iter().all(|edit| edit.path != change.path));
    let mut commits = commits::CommitPlan::default();
    if options.paths.is_empty() {
        let policy = super::policy(places)?;
        let mut source = Commits::new(places, &policy, &session.layer);
        source.is_asked = options.interactive;
        commits = source.plan()?;
    }
    if options.interactive && !commits.is_empty() {
        commits.lines().iter().for_each(say);
        if !matches!(choose::ask("Take these commits?")?, choose::Answer::Yes | choose::Answer::All) {
            commits = commits::CommitPlan::default();
        }
    }
    let moves = moved::warnings(&session.layer, &chosen, &all);
    let outcomes = apply(&session, last.continued(), &chosen, &commits, options.on_conflict)
        .context("the apply stopped, with nothing lost; mend the cause and run it again")?;
    commits.lines().iter().for_each(say);
    let mut conflicts =
        outcomes.values().any(|outcome| matches!(outcome, Outcome::Conflict(_) | Outcome::Marked));
    for edit in &edits {
        let outcome = env_edits.apply(edit, options.on_conflict)?;
        conflicts |= matches!(outcome, Outcome::Conflict(_));
        summary::env_edit(edit.path.as_ref(), &outcome);
    }
    if outcomes.is_empty() && commits.is_empty() && edits.is_empty() {
        say("nothing was applied");
    }
    summary::outcomes(&outcomes);
    // The plan of the commits has said what became of each git folder.
    left_out.retain(|change| !commits.covers(&session.layer.root().join(&change.path)));
    summary::left_out(&left_out);
    moves
        .iter()
        .filter(|(gone, _)| outcomes.get(*gone) == Some(&Outcome::Taken))
        .for_each(|(_, line)| say(line));
    Ok(if conflicts || !commits.is_complete() { CONFLICT } else { 0 })
}

fn apply(
    session: &ApplySession,
    mut journal: Journal,
    chosen: &[Change],
    commits: &commits::CommitPlan,
    on_conflict: OnConflict,
) -> Result<BTreeMap<PathBuf, Outcome>> {
    let ApplySession { layer, tree, archive } = session;
    let copies = chosen.iter().map(|change| pending::copy(layer, change, &archive.contents));
    let mut taken = copies.collect::<Result<Vec<_>>>()?;
    let (steps, outcomes) = plan(session, &journal, &taken, on_conflict)?;
    taken.iter_mut().for_each(|one| one.outcome = outcomes.get(&one.edit.path).cloned());
    taken.retain(|one| !matches!(one.outcome, Some(Outcome::Conflict(_))));
    if taken.is_empty() && steps.is_empty() && commits.is_empty() && !journal.unfinished {
        return Ok(outcomes);
    }
    let mut folders = Vec::new();
    for path in BTreeSet::from_iter(taken.iter().flat_map(|one| above(&one.edit.path))) {
        folders.extend(pending::folder(layer, path)?);
    }
    journal.extend(&steps, &taken);
    journal.extend(&[], &folders);
    journal.commits.extend(commits.record());
    journal.unfinished = true;
    archive.save(&mut journal)?;
    commits::baseline::back_up(layer, &archive.attic(&journal))?;
    steps::carry_out(tree, &archive.contents, &steps)?;
    commits.carry_out()?;
    commits.settle(&archive.attic(&journal))?;
    taken.iter().rev().try_for_each(|one| layer.forget(&one.edit.path))?;
    layer.changes()?;
    commits::baseline::update(layer)?;
    journal.unfinished = false;
    archive.save(&mut journal)?;
    Ok(outcomes)
}

fn plan(
    session: &ApplySession,
    journal: &Journal,
    wanted: &[TakenChange],
    on_conflict: OnConflict,
) -> Result<Planned> {
    let (mut edits, mut decided) = (Vec::new(), BTreeMap::new());
    for TakenChange { edit, note, .. } in wanted {
        let overwrites_unseen = note.masked && edit.base != Some(Node::Absent);
        let outcome = match (already_merged(session, journal, edit), on_conflict) {
            (Some(outcome), _) => outcome,
            (_, OnConflict::Ours) if overwrites_unseen => Outcome::Dropped,
            (_, OnConflict::Report | OnConflict::Markers) if overwrites_unseen => {
                Outcome::Conflict("the jail never saw your version, or saw it without its secrets".into())
            }
            _ => {
                edits.push(Edit { new: edit.new.clone().plain(), ..edit.clone() });
                continue;
            }
        };
        decided.insert(edit.path.clone(), outcome);
    }
    let removed = journal.steps.iter().filter(|step| step.before.is_folder() && step.after == Node::Absent);
    let in_jail = |path: &Path| pending::outline(&session.layer, path).map(Node::plain);
    let (steps, mut outcomes) = Plan::new(&session.tree, &session.archive.contents, on_conflict, &in_jail)
        .make(&edits, &Vec::from_iter(removed.map(|step| &*step.path)))?;
    outcomes.extend(decided);
    Ok((steps, outcomes))
}

/// An interrupted apply may have written a merge, which must not be merged once more.
fn already_merged(session: &ApplySession, journal: &Journal, edit: &Edit) -> Option<Outcome> {
    let (earlier, step) = journal.taken(&edit.path).zip(journal.step(&edit.path))?;
    let outcome = earlier.outcome.clone().filter(|it| matches!(it, Outcome::Merged | Outcome::Marked))?;
    (earlier.edit.new == edit.new && session.tree.look(&edit.path).ok()? == step.after).then_some(outcome)
}
