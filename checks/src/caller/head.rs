//! Looks at the history: compares the index with `HEAD`, and finds the commits that only one branch has.

use std::time::{Duration, Instant};

use changes::git::objects::{self, CatFile, object_id};
use changes::git::refs;
use changes::git::tracked::Entry;
use host::git::packed_refs;
use host::helper::Helpers;
use host::store::hex;
use proxy::git::{Id, ObjectKind};
use shell::Process;
use shell::destructive::Repository;

use super::Caller;

/// For one answer of git's, while every other `execve` waits. The jail could put a FIFO in its place.
const READ_WAIT: Duration = Duration::from_secs(2);

impl Caller<'_> {
    pub(super) fn read_ref(&self, repository: &Repository, name: &str) -> Option<String> {
        self.text(&repository.common.join(name)).map(|id| id.trim().to_owned()).or_else(|| {
            let packed = self.text(&repository.common.join("packed-refs"))?;
            packed_refs::parse(&packed).find(|(known, _)| known == name).map(|(_, id)| id)
        })
    }

    /// `None` if that cannot be told.
    pub(super) fn differs_from_head(&self, repository: &Repository, index: &[Entry]) -> Option<bool> {
        let head = self.text(&repository.own.join("HEAD"))?;
        let id = match head.trim().strip_prefix("ref: ") {
            Some(branch) => self.read_ref(repository, branch),
            None => Some(head.trim().to_owned()),
        };
        let Some(id) = id else { return Some(!index.is_empty()) };
        let tree = self.tree_of(repository, &Id::parse(id.as_bytes())?)?;
        Some(hex(&tree_id(index, id.len() / 2)) != tree)
    }

    /// Whether the other branches and tags lead to all the commits of `dropped`. `None` if that cannot be told.
    pub(super) fn have_other_refs(&self, repository: &Repository, dropped: &[String]) -> Option<bool> {
        let head = self.text(&repository.own.join("HEAD"))?;
        let mut others = refs::on_host(&repository.common).ok()?;
        let mut tips = Vec::new();
        for name in dropped {
            let tip = match refs::branch(head.trim()) {
                Some(branch) if name == "HEAD" => others.remove(branch),
                None if name == "HEAD" => Some(head.trim().to_owned()),
                _ => others.remove(name),
            };
            match tip {
                Some(tip) => tips.push(Id::parse(tip.as_bytes())?),
                // `@{-1}` stands for another name, and a reftable is not read.
                None if name.contains('@') || self.is_folder(&repository.common.join("reftable")) => {
                    return None;
                }
                None => {}
            }
        }
        let lasts =
            |name: &str| ["refs/heads/", "refs/remotes/", "refs/tags/"].iter().any(|it| name.starts_with(it));
        let others =
            others.iter().filter(|(name, _)| lasts(name)).filter_map(|(_, id)| Id::parse(id.as_bytes()));
        let (helpers, objects) =
            (Helpers::new(&self.gate.places, &self.gate.policy), repository.common.join("objects"));
        objects::are_reachable(&helpers, &self.gate.places.scratch(), &objects, &tips, others, READ_WAIT).ok()
    }

    /// Asks the user's git, which gets the objects and none of the repository's settings.
    fn tree_of(&self, repository: &Repository, commit: &Id) -> Option<String> {
        let objects = self.resolve(&repository.common.join("objects"))?;
        let helpers = Helpers::new(&self.gate.places, &self.gate.policy);
        let mut git = CatFile::open(&helpers, &self.gate.places.scratch(), &[objects], commit.hash()).ok()?;
        let object = git.verified(commit, Instant::now() + READ_WAIT).ok()??;
        let first_line =
            object.data.split(|byte| *byte == b'\n').next().filter(|_| object.kind == ObjectKind::Commit)?;
        String::from_utf8(first_line.strip_prefix(b"tree ")?.into()).ok()
    }
}

/// What `git write-tree` would print. The index is in the order of the trees.
fn tree_id(index: &[Entry], id_bytes: usize) -> Vec<u8> {
    // The root's content, then the name and content of each open folder.
    let (mut root, mut open) = (Vec::new(), Vec::<(&[u8], Vec<u8>)>::new());
    let line = |mode: u32, name: &[u8], id: &[u8]| [format!("{mode:o} ").as_bytes(), name, &[0], id].concat();
    for entry in index.iter().map(Some).chain([None]) {
        let mut names =
            entry.map_or(Vec::new(), |entry| Vec::from_iter(entry.name.split(|byte| *byte == b'/')));
        let file = names.pop().unwrap_or_default();
        let shared = open.iter().zip(&names).take_while(|((open, _), name)| open == *name).count();
        while open.len() > shared
            && let Some((name, content)) = open.pop()
        {
            let id = object_id("tree", &content, id_bytes);
            open.last_mut().map_or(&mut root, |(_, above)| above).extend(line(0o40_000, name, &id));
        }
        open.extend(names[shared..].iter().map(|name| (*name, Vec::new())));
        if let Some(entry) = entry {
            open.last_mut().map_or(&mut root, |(_, folder)| folder).extend(line(entry.mode, file, &entry.id));
        }
    }
    object_id("tree", &root, id_bytes)
}
