//! Which versions of files are in a commit that no jail made. A jail can write refs, so two things are trusted: where
//! the refs were when no jail could have moved them, and what the user's remotes say.
//!
//! Whatever a run's commits add at a protected path is remembered by its id, so it does not come to count when the
//! user amends, rebases or builds on them. These lists are in `history/` in the state folder, and serve all projects.

mod merges;
mod remotes;
mod tips;
mod walk;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use proxy::git::{Hash, Id, Object, ObjectKind};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::roots::ProtectedPaths;
use crate::baseline::Scope;
use crate::files::version;
use crate::files::version::Version;
use crate::git::tracked;
use crate::git::tracked::GITLINK;
use host::git::git_folder;
use host::places::Places;
use host::scratch_git::ScratchGit;
use host::store;
use remotes::Remote;
use tips::{Tips, ids};
pub(crate) use walk::Entry;
use walk::Objects;

const VERSION: u32 = 1;
const UNPROVEN: &str = "unproven";
const PUSHED: [&str; 2] = ["pushed", "pushed.old"];
/// Of the first of those. It then becomes the second.
const MAX_PUSHED_BYTES: u64 = 16 << 20;
/// After a push that could not be read whole, the project's remotes vouch for nothing for this long.
const DISTRUST_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Commits that are searched before the remotes are asked, and in all.
const SEARCHES: [usize; 2] = [300, 100_000];
/// A commit in a deeper submodule vouches for nothing.
const MAX_SUBMODULE_DEPTH: usize = 8;

/// For one git folder.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct TrustedCommits {
    tips: Tips,
    /// The marks of the runs that may have moved the refs since.
    open: BTreeSet<OsString>,
}

fn folder(places: &Places) -> PathBuf {
    places.state.join("history")
}

fn unread_push(places: &Places) -> PathBuf {
    folder(places).join(format!("unread-{}", places.project.id()))
}

fn append(file: &Path, ids: &[Id]) -> io::Result<()> {
    store::create_folders(&file.with_file_name(""))?;
    // A line that a full disk cut short must not swallow the next.
    let lines = String::from_iter(ids.iter().map(|id| format!("\n{id}")));
    File::options().append(true).create(true).open(file)?.write_all(lines.as_bytes())
}

/// Remembers the files and submodules that a jail is pushing, so that no remote vouches for them.
pub(crate) fn note_push(places: &Places, ids: &[Id], is_whole: bool) -> io::Result<()> {
    let [newer, older] = PUSHED.map(|name| folder(places).join(name));
    if newer.metadata().is_ok_and(|metadata| metadata.len() > MAX_PUSHED_BYTES) {
        fs::rename(&newer, older)?;
    }
    append(&newer, ids)?;
    if is_whole { Ok(()) } else { fs::write(unread_push(places), "\n") }
}

/// For one round of questions, since it keeps git running.
pub(crate) struct History<'a> {
    scope: &'a Scope,
    found: &'a ProtectedPaths,
    objects: Option<Objects<'a>>,
    /// Under `--review`, the layer's objects. Its jail moves none of the host's refs.
    reviewed: Option<PathBuf>,
    unproven: Option<HashSet<Id>>,
    remotes: BTreeMap<PathBuf, Vec<Remote>>,
    /// By git folder, the commits that its remotes have gained since its last fetch.
    gained: BTreeMap<PathBuf, Vec<ScratchGit>>,
}

impl<'a> History<'a> {
    pub(crate) fn new(scope: &'a Scope, found: &'a ProtectedPaths) -> Self {
        Self {
            scope,
            found,
            objects: None,
            reviewed: None,
            unproven: None,
            remotes: BTreeMap::new(),
            gained: BTreeMap::new(),
        }
    }

    pub(crate) fn for_review(scope: &'a Scope, found: &'a ProtectedPaths, objects: PathBuf) -> Self {
        Self { reviewed: Some(objects), ..Self::new(scope, found) }
    }

    fn trusted_tips(&self, git: &Path) -> Option<Tips> {
        let saved = self.saved(git).ok()?;
        match self.reviewed.is_some() && saved.as_ref().is_none_or(|saved| saved.open.is_empty()) {
            true => Tips::of(self.scope, git).ok(),
            false => Some(saved?.tips),
        }
    }

    /// Whether the host has this very entry at `path` now.
    pub(crate) fn is_on_disk(&self, path: &Path, entry: Entry) -> bool {
        let as_entry = |version: Version, (_, id): (u32, Id)| {
            (version.git_mode(), Object::new(id.hash(), ObjectKind::Blob, version.bytes).id)
        };
        match (version::read(path), entry) {
            (Ok(Some(version)), Some(entry)) => as_entry(version, entry) == entry,
            (read, entry) => matches!((read, entry), (Ok(None), None)),
        }
    }

    fn file_of(&self, git: &Path) -> PathBuf {
        folder(&self.scope.places)
            .join(store::hex(&digest(&SHA256, git.as_os_str().as_bytes()).as_ref()[..12]))
    }

    fn saved(&self, git: &Path) -> Result<Option<TrustedCommits>> {
        store::read_packed(&self.file_of(git), VERSION)
    }

    fn objects(&mut self) -> &mut Objects<'a> {
        let folders = self.found.git_folders.iter().map(|git| git.join("objects"));
        let gained = self.gained.values().flatten().map(|scratch| scratch.folder.join("objects"));
        let folders = folders.chain(self.reviewed.clone()).chain(gained);
        self.objects.get_or_insert_with(|| Objects::new(self.scope, folders.collect()))
    }

    /// The common folders of the work tree that holds `path`, and of the project.
    fn repositories(&self, work_tree: &Path) -> Vec<PathBuf> {
        let mut all = Vec::from_iter(
            [work_tree, &self.scope.roots[0]].into_iter().filter_map(git_folder::of).map(|git| git.common),
        );
        all.dedup();
        all
    }

    fn blob(&self, path: &Path, version: &Version) -> Option<Id> {
        let git = git_folder::of(self.found.work_tree_of(path)?)?.common;
        let is_sha256 = git_folder::is_sha256(&git);
        Some(
            Object::new(
                if is_sha256 { Hash::Sha256 } else { Hash::Sha1 },
                ObjectKind::Blob,
                version.bytes.clone(),
            )
            .id,
        )
    }

    /// Whether git has these bytes at all, as it does after a stash.
    pub(crate) fn is_stored(&mut self, path: &Path, version: &Version) -> bool {
        self.blob(path, version).is_some_and(|id| self.objects().has(&id))
    }

    /// Whether `path` has this version, or none, in a commit that no jail made.
    pub(crate) fn has(&mut self, path: &Path, version: Option<&Version>) -> bool {
        let Some(version) = version else { return self.has_entry(path, None, 0) };
        // A checkout may have turned the line ends.
        let plain =
            str::from_utf8(&version.bytes).ok().filter(|text| text.contains("\r\n") && !version.is_link());
        let plain = plain.map(|text| version.with(text.replace("\r\n", "\n").into()));
        [version].into_iter().chain(&plain).any(|version| {
            let id = self.blob(path, version).filter(|id| self.objects().has(id));
            id.is_some_and(|id| self.has_entry(path, Some((version.git_mode(), id)), 0))
        })
    }

    pub(crate) fn has_entry(&mut self, path: &Path, wanted: Entry, depth: usize) -> bool {
        let Some(work_tree) = self.found.work_tree_of(path).filter(|_| depth < MAX_SUBMODULE_DEPTH) else {
            return false;
        };
        let (inside, repositories) =
            (path.strip_prefix(work_tree).unwrap_or(path), self.repositories(work_tree));
        let unproven = self.unproven.take().unwrap_or_else(|| {
            let lines = fs::read(folder(&self.scope.places).join(UNPROVEN)).unwrap_or_default();
            lines.split(|byte| *byte == b'\n').filter_map(Id::parse).collect()
        });
        let may_be_fetched = !self.was_pushed(wanted);
        let mut trusted = Vec::new();
        if wanted.is_none_or(|(_, id)| !unproven.contains(&id)) {
            for tips in repositories.iter().filter_map(|git| self.trusted_tips(git)) {
                trusted.extend(ids(tips.own.iter().chain(tips.fetched.iter().filter(|_| may_be_fetched))));
            }
            // The commit that a teammate chose for a submodule is as good as their own.
            let chosen = self.submodule_commit(work_tree);
            trusted
                .splice(..0, chosen.filter(|id| self.has_entry(work_tree, Some((GITLINK, *id)), depth + 1)));
        }
        let is_found = SEARCHES.into_iter().any(|limit| {
            self.objects().reach(&trusted, inside, wanted, limit, &unproven)
                || may_be_fetched
                    && repositories.iter().any(|git| self.is_at_remote(git, inside, wanted, limit))
        });
        self.unproven = Some(unproven);
        is_found
    }

    fn submodule_commit(&self, work_tree: &Path) -> Option<Id> {
        let outer = self.found.work_tree_of(work_tree)?;
        let index = tracked::entries(&tracked::read(&git_folder::of(outer)?.own.join("index")))?;
        let name = work_tree.strip_prefix(outer).ok()?.as_os_str().as_bytes();
        Id::parse(
            store::hex(&index.iter().find(|entry| entry.name == name && entry.mode == GITLINK)?.id)
                .as_bytes(),
        )
    }

    fn was_pushed(&self, wanted: Entry) -> bool {
        let places = &self.scope.places;
        let unread = unread_push(places).metadata().and_then(|metadata| metadata.modified());
        unread.is_ok_and(|time| time.elapsed().unwrap_or_default() < DISTRUST_FOR)
            || wanted.is_some_and(|(_, id)| {
                let mut lists = PUSHED.iter().filter_map(|name| fs::read(folder(places).join(name)).ok());
                lists.any(|list| memchr::memmem::find(&list, id.to_string().as_bytes()).is_some())
            })
    }

    /// No remote is asked unless what was fetched from one seems to have it.
    fn is_at_remote(&mut self, git: &Path, inside: &Path, wanted: Entry, limit: usize) -> bool {
        let (claimed, none) = (ids(&Tips::of(self.scope, git).unwrap_or_default().fetched), HashSet::new());
        if self.reviewed.is_none() && !self.objects().reach(&claimed, inside, wanted, limit, &none) {
            return false;
        }
        let remotes =
            self.remotes.entry(git.to_owned()).or_insert_with(|| Remote::all(self.scope, git)).clone();
        let tips = Vec::from_iter(remotes.iter().flat_map(|remote| remote.tips.iter().copied()));
        self.objects().reach(&tips, inside, wanted, limit, &none)
            || self.fetch_gained(git, &remotes, claimed)
                && self.objects().reach(&tips, inside, wanted, limit, &none)
    }

    /// A teammate may have pushed since the project's last fetch, and then only their commits lead from the remote's
    /// tip to what was fetched. Returns whether there are new objects to search.
    fn fetch_gained(&mut self, git: &Path, remotes: &[Remote], mut known: Vec<Id>) -> bool {
        if self.gained.contains_key(git) {
            return false;
        }
        known.retain(|id| self.objects().has(id));
        let mut gained = Vec::new();
        for remote in remotes {
            let moved = Vec::from_iter(remote.branches.iter().copied().filter(|id| !self.objects().has(id)));
            if !moved.is_empty() {
                gained.extend(remote.fetch(self.scope, git, &moved, &known));
            }
        }
        let has_gained = !gained.is_empty();
        self.gained.insert(git.to_owned(), gained);
        // The next question starts a git that has the new objects too.
        self.objects.take_if(|_| has_gained);
        has_gained
    }

    /// Takes in what runs have committed, and notes where the refs are now. `mark` stands for a run that begins if
    /// `is_start`, and else for one that has ended. Returns each commit that brings a protected file for which
    /// nothing vouches, with that file. `superseded` are versions that the host had during the run.
    pub(crate) fn settle(
        &mut self,
        mark: &Path,
        is_start: bool,
        superseded: &[(PathBuf, Version)],
    ) -> Result<Vec<(Id, PathBuf)>> {
        let all = folder(&self.scope.places);
        let lock =
            File::open(&all).or_else(|_| store::create_folders(&all).and_then(|()| File::open(&all)))?;
        lock.lock()?;
        let mut named = Vec::new();
        for git in self.found.git_folders.iter().filter(|git| git.join("objects").is_dir()) {
            let (old, Ok(tips)) = (self.saved(git), Tips::of(self.scope, git)) else { continue };
            // With no record, a repository is the user's only if no jail has just been at work.
            let (is_open, old) = match old {
                Ok(Some(old)) => (!old.open.is_empty(), old),
                Ok(None) => (!is_start, TrustedCommits::default()),
                Err(_) => (true, TrustedCommits::default()),
            };
            let is_live = |other: &&OsString| {
                *other != mark && File::open(other).is_ok_and(|it| it.try_lock_shared().is_err())
            };
            let mut new = TrustedCommits { tips, open: old.open.iter().filter(is_live).cloned().collect() };
            if is_open && new.tips != old.tips {
                match self.examine(git, &new.tips, &old.tips, superseded) {
                    Ok(commits) => named.extend(commits),
                    // The next run tries again.
                    Err(_) => {
                        new = TrustedCommits {
                            tips: old.tips.clone(),
                            open: [mark.into()].into_iter().chain(new.open).collect(),
                        }
                    }
                }
            }
            new.open.extend(is_start.then(|| mark.into()));
            if new != old {
                store::save_packed(&self.file_of(git), VERSION, &new)?;
            }
        }
        Ok(named)
    }

    fn examine(
        &mut self,
        git: &Path,
        new: &Tips,
        old: &Tips,
        superseded: &[(PathBuf, Version)],
    ) -> io::Result<Vec<(Id, PathBuf)>> {
        let serves = |work_tree: &&PathBuf| git_folder::of(work_tree).is_some_and(|own| own.common == git);
        let work_tree = self.found.work_trees.iter().find(serves).unwrap_or(&self.scope.roots[0]);
        // A clone of the project has nothing new in the project's own commits.
        let projects = self.repositories(&self.scope.roots[0]).into_iter().filter(|own| own != git);
        let mut known = ids(old.all());
        known.extend(
            projects.filter_map(|own| self.saved(&own).ok()?).flat_map(|saved| ids(saved.tips.all())),
        );
        let fresh = Vec::from_iter(ids(new.all()).into_iter().filter(|id| !known.contains(id)));
        if fresh.is_empty() {
            return Ok(Vec::new());
        }
        let added = self.objects().additions(&fresh, &known)?;
        let (mut unproven, mut named) = (added.gaps, Vec::new());
        for (commit, inside, (mode, id)) in added.entries {
            let path = work_tree.join(inside);
            let is_hosts = || {
                let (now, earlier) =
                    (version::read(&path).ok().flatten(), superseded.iter().filter(|(at, _)| *at == path));
                now.iter()
                    .chain(earlier.map(|(_, old)| old))
                    .any(|version| self.blob(&path, version) == Some(id))
            };
            let matters = mode == GITLINK
                || self.found.protects(self.scope, &path)
                || mode == 0o120000 && self.found.is_on_the_way(self.scope, &path);
            if matters && !is_hosts() && !self.has_entry(&path, Some((mode, id)), 0) {
                unproven.push(id);
                named.extend((mode != GITLINK).then_some((commit, path)));
            }
        }
        if !unproven.is_empty() {
            append(&folder(&self.scope.places).join(UNPROVEN), &unproven)?;
            self.unproven = None;
        }
        Ok(named)
    }
}
