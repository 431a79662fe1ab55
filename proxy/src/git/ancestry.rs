//! Whether a ref's new commit descends from its old one. A push does not say, and the server cannot be asked.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{Read, Seek};

use policy::Change;

use super::Id;
use super::limits::{MAX_KNOWN_BEHIND, MAX_OBJECTS};
use super::object::Object;
use super::objects::Objects;

pub struct History<'a, R> {
    commits: Objects<'a, R>,
    /// Commits that the client sends without their parents.
    shallow: &'a HashSet<Id>,
    parents: HashMap<Id, Vec<Id>>,
    /// Commits and parents in `parents`.
    size: usize,
}

impl<'a, R: Read + Seek> History<'a, R> {
    pub fn new(commits: Objects<'a, R>, shallow: &'a HashSet<Id>) -> Self {
        Self { commits, shallow, parents: HashMap::new(), size: 0 }
    }

    /// A fast-forward needs a chain of verified commits, and a force needs every chain followed to its end.
    pub fn change(&mut self, old: Id, new: Id) -> Change {
        let (mut queue, mut seen) = (VecDeque::from([new]), HashSet::from([new]));
        let (mut behind, mut is_whole) = (None, true);
        while let Some(id) = queue.pop_front() {
            if id == old {
                return Change::FastForward;
            }
            let parents = match self.in_pack(id) {
                // No ancestor of the old commit leads to it.
                None if behind.get_or_insert_with(|| self.behind(old)).contains(&id) => continue,
                None => self.in_store(id),
                found => found,
            };
            match parents.filter(|parents| parents.is_empty() || !self.shallow.contains(&id)) {
                Some(parents) if parents.contains(&old) => return Change::FastForward,
                Some(parents) => queue.extend(parents.into_iter().filter(|&parent| seen.insert(parent))),
                None => is_whole = false,
            }
        }
        if is_whole { Change::Force } else { Change::Unknown }
    }

    fn behind(&mut self, old: Id) -> HashSet<Id> {
        let (mut queue, mut seen) = (VecDeque::from([old]), HashSet::new());
        while let Some(id) = queue.pop_front().filter(|_| seen.len() < MAX_KNOWN_BEHIND) {
            queue.extend(self.in_store(id).into_iter().flatten().filter(|&parent| seen.insert(parent)));
        }
        seen
    }

    /// Reads no more of the pack than it must. git puts the commits first.
    fn in_pack(&mut self, id: Id) -> Option<Vec<Id>> {
        while !self.parents.contains_key(&id) {
            let commit = self.commits.next()?.ok()?;
            self.note(&commit)?;
        }
        self.parents.get(&id).cloned()
    }

    fn in_store(&mut self, id: Id) -> Option<Vec<Id>> {
        if !self.parents.contains_key(&id) {
            let commit = self.commits.stored(&id).ok()??;
            self.note(&commit)?;
        }
        self.parents.get(&id).cloned()
    }

    fn note(&mut self, commit: &Object) -> Option<()> {
        self.size += commit.parents().count().max(1);
        (self.size <= MAX_OBJECTS).then(|| drop(self.parents.insert(commit.id, commit.parents().collect())))
    }
}
