//! Finds the commits that the agent made while the user had switched to another branch. A running jail sees the files
//! of that branch at once and keeps its old `HEAD`, so such a commit can hold all of the other branch's work.

use super::repository::Repository;
use crate::files::folder::exists;
use crate::git::refs;

/// When a line of a reflog was written, in seconds. `rest` is what follows its ids.
pub(super) fn seconds(rest: &str) -> Option<i64> {
    rest.split('\t').next()?.rsplit(' ').nth(1)?.parse().ok()
}

/// Whether the agent moved the branch `name` while the user was away from it.
pub(super) fn was_moved_while_away(repository: &Repository, name: &str) -> bool {
    // An agent with a `HEAD` of its own has chosen its branch.
    let Some(short) = name.strip_prefix("refs/heads/").filter(|_| !exists(&repository.in_layer("HEAD")))
    else {
        return false;
    };
    let [theirs, agents] =
        [&repository.host, &repository.upper].map(|git| refs::log(&git.join("logs").join(name)));
    let moves = Vec::from_iter(
        agents.iter().filter(|line| !theirs.contains(line)).filter_map(|(_, rest)| seconds(rest)),
    );
    // A commit in the second of the switch more likely came before it.
    let has_move = |from: i64, to: i64| moves.iter().any(|time| (from + 1..=to).contains(time));
    let mut left_at = None;
    for (_, rest) in refs::log(&repository.on_host("logs/HEAD")) {
        let switch =
            rest.split_once("\tcheckout: moving from ").and_then(|(_, names)| names.split_once(" to "));
        match (switch, seconds(&rest)) {
            (Some((from, to)), time) if from == short && to != short => left_at = time,
            (Some((_, to)), Some(time))
                if to == short && left_at.take().is_some_and(|left| has_move(left, time)) =>
            {
                return true;
            }
            _ => {}
        }
    }
    left_at.is_some_and(|left| has_move(left, i64::MAX))
}
