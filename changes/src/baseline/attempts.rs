//! An undo that was killed or has failed. The same command then finishes it, and its attempts count as one run.

use std::collections::BTreeMap;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::points::{RestorePoint, RestorePoints};
use host::store;

const VERSION: u32 = 1;
/// Beside the restore points, from before an undo begins until it has ended.
const FILE: &str = "undoing";

#[derive(Default, Serialize, Deserialize)]
struct UnfinishedUndo {
    /// The run that is being undone.
    target: String,
    /// The runs that have worked on that, oldest first.
    attempts: Vec<String>,
}

impl RestorePoints {
    /// One that is damaged is forgotten. Its attempts then stay runs of their own.
    fn unfinished_undo(&self) -> UnfinishedUndo {
        store::read_packed(&self.folder.join(FILE), VERSION).ok().flatten().unwrap_or_default()
    }

    /// The run that `undo --run last` means: the last one, or that which it has failed to undo.
    pub(crate) fn last_to_undo(&self) -> String {
        let UnfinishedUndo { target, attempts } = self.unfinished_undo();
        let is_over = |run: &String| !self.start_path(run).exists() || self.crashed().contains(run);
        if self.all_runs().last().is_some_and(|last| attempts.contains(last) && is_over(last)) {
            target
        } else {
            "last".into()
        }
    }

    /// Notes that the run `own` is about to undo `target`.
    pub(crate) fn begin_undo(&self, target: &str, own: &str) -> io::Result<()> {
        let mut undo = self.unfinished_undo();
        if undo.target != target {
            undo = UnfinishedUndo { target: target.into(), attempts: Vec::new() };
        }
        undo.attempts.push(own.into());
        store::save_packed(&self.folder.join(FILE), VERSION, &undo).map(drop)
    }

    /// Gives the restore point of the run `own`, which has finished the undo, the changes of the attempts before it.
    pub(crate) fn end_undo(&self, own: &str) -> anyhow::Result<()> {
        let attempts = self.unfinished_undo().attempts;
        let Some((_, earlier)) = attempts.split_last().filter(|(last, _)| *last == own) else {
            return Ok(());
        };
        if !earlier.is_empty() {
            let points = earlier.iter().rev().filter_map(|run| self.read(run).ok());
            self.save(own, &points.fold(self.read(own)?, RestorePoint::preceded_by))?;
        }
        earlier.iter().for_each(|run| _ = fs::remove_file(self.point_path(run)));
        Ok(fs::remove_file(self.folder.join(FILE))?)
    }
}

impl RestorePoint {
    /// Where both have changed a path, it goes from the first's old version to the second's new one.
    fn preceded_by(mut self, earlier: Self) -> Self {
        let mut changes = BTreeMap::from_iter(self.changes.into_iter().map(|it| (it.path().to_owned(), it)));
        for first in earlier.changes {
            let before = first.before.clone();
            changes.entry(first.path().to_owned()).or_insert(first).before = before;
        }
        self.changes = changes.into_values().filter(|change| change.items().next().is_some()).collect();
        for first in earlier.refs {
            match self.refs.iter_mut().find(|second| second.git == first.git && second.name == first.name) {
                Some(second) => second.before = first.before,
                None => self.refs.push(first),
            }
        }
        for first in earlier.pending {
            match self.pending.iter_mut().find(|second| second.file == first.file) {
                Some(second) => second.before = first.before,
                None => self.pending.push(first),
            }
        }
        self
    }
}
