//! Reverses what a run did to the list of stashes, entry by entry, so that the user's later entries stay.
//!
//! The list is the log of `refs/stash`. Were it left as it is after a `git stash pop`, while the files went back, the
//! popped work would be in neither place.

use std::path::Path;

use anyhow::Result;

use crate::baseline::tree::{Change, Item, Kept};
use crate::files::contents::Contents;
use crate::git::{host_repository, refs};
use host::store;

pub(super) const REF: &str = "refs/stash";
pub(super) const LOG: &str = "logs/refs/stash";

/// The lines of a log, each without the id of the one before, which git rewrites when an entry is dropped.
fn entries(log: &[u8]) -> Vec<&[u8]> {
    log.split(|byte| *byte == b'\n').filter_map(|line| line.splitn(2, |byte| *byte == b' ').nth(1)).collect()
}

fn id_of(entry: &[u8]) -> String {
    String::from_utf8_lossy(entry.split(|byte| *byte == b' ').next().unwrap_or_default()).into()
}

/// Reverses `change`, which is to the log in the folder `git`. Returns how many entries came back or went.
pub(super) fn reverse(git: &Path, change: &Change, contents: &Contents) -> Result<usize> {
    let text = |item: &Option<Item>| match item {
        Some(Item { kept: Kept::Copy(name), .. }) => Ok(std::fs::read(contents.path(&store::hex(name)))?),
        Some(_) => anyhow::bail!("no copy of it was kept"),
        None => Ok(Vec::new()),
    };
    let (before, after) = (text(&change.before)?, text(&change.after)?);
    let log = store::read_no_follow(change.path(), refs::MAX_LIST_BYTES)?;
    let [before, after, now] = [&before, &after, log.as_deref().unwrap_or_default()].map(entries);

    let has_stayed = |entry: &&[u8]| now.contains(entry) || !after.contains(entry);
    let is_later = |entry: &&[u8]| !before.contains(entry) && !after.contains(entry);
    let older = before.iter().copied().filter(has_stayed);
    let wanted = Vec::from_iter(older.chain(now.iter().copied().filter(is_later)));
    let count = wanted.iter().filter(|it| !now.contains(it)).count()
        + now.iter().filter(|it| !wanted.contains(it)).count();

    let (mut text, mut top) = (Vec::new(), None);
    for entry in &wanted {
        let id = id_of(entry);
        let previous = top.replace(id.clone()).unwrap_or_else(|| "0".repeat(id.len()));
        text.extend([previous.as_bytes(), b" ", entry, b"\n"].concat());
    }
    if count > 0 && top.is_some() {
        host_repository::replace(change.path(), log.as_deref(), &text, None)?;
    }
    host_repository::move_ref(git, REF, refs::one(git, REF)?.as_deref(), top.as_deref())?;
    Ok(count)
}
