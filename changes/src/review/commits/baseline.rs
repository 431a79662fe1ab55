//! What the host's repositories held when the jail last agreed with them. A ref or a file that differs between the two
//! sides does not say which side changed it, and the layer keeps old copies: `git gc` puts every ref there.
//!
//! Known gap: a ref that was never recorded comes back as new if the jail copied it before the user deleted it. That
//! takes creating and deleting it within one run, or deleting it in a submodule or nested repository during the first
//! run that writes there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::head;
use super::repository;
use super::repository::Repository;
use super::switches::seconds;
use crate::files::folder::exists;
use crate::git::refs;
use crate::git::refs::split;
use crate::git::refs::{MAX_LIST_BYTES, Refs};
use crate::review::Layer;
use crate::review::bases::{Time, changed_at};
use host::store;

const VERSION: u64 = 1;
const FILE: &str = "baseline.json";

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgreedStates {
    version: u64,
    repositories: Vec<AgreedState>,
}

/// Of one repository. Paths are bytes, since they need not be UTF-8.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AgreedState {
    host: OsString,
    /// The host's branches, tags and notes.
    pub(crate) refs: Refs,
    /// The host's last commit that the jail's files and index are known to start from.
    pub(crate) commit: Option<String>,
    /// The paths in the work tree at which the jail's files start from an earlier commit, with that commit.
    pub(crate) behind: Vec<(OsString, String)>,
}

impl AgreedStates {
    /// A record that is missing or damaged counts as empty, and the next update makes it afresh.
    pub(crate) fn load(layer: &Layer) -> Self {
        let bytes = store::read(&path(layer), MAX_LIST_BYTES).ok().flatten().unwrap_or_default();
        serde_json::from_slice(&bytes).ok().filter(|it: &Self| it.version == VERSION).unwrap_or_default()
    }

    pub(super) fn of(&self, repository: &Repository) -> AgreedState {
        let known = self.repositories.iter().find(|it| it.host == repository.host);
        known
            .cloned()
            .unwrap_or_else(|| AgreedState { host: repository.host.clone().into(), ..AgreedState::default() })
    }
}

/// Brings the record up to date. No jail may be running, and each of the layer's changes must have its base.
pub(crate) fn update(layer: &Layer) -> Result<()> {
    let update = || {
        let (root, git_upper) = (layer.root(), layer.git_upper());
        let outside = layer.git_folder.as_deref().map(|host| (host, git_upper.as_path()));
        let mut found = repository::find(root, &layer.upper.path, outside)?;
        // Before the first run the project's own repository has no upper folder yet.
        if let Some((host, upper)) = outside.filter(|(_, upper)| !exists(upper)) {
            found.push(Repository::of_project(root, host, upper.into()));
        }
        let (old, mut new) =
            (AgreedStates::load(layer), AgreedStates { version: VERSION, repositories: Vec::new() });
        for repository in &found {
            let mut baseline = old.of(repository);
            // Refs that cannot be read are for `diff` and `apply` to report.
            if let (Ok(theirs), Ok(agents)) =
                (refs::on_host(&repository.host), super::repository::refs_in_jail(repository))
            {
                baseline.follow_refs(&theirs, &agents);
                baseline.follow_head(layer, repository, &theirs, &agents)?;
            }
            new.repositories.push(baseline);
        }
        if new.repositories != old.repositories {
            store::save(&path(layer), &serde_json::to_vec(&new)?)?;
        }
        anyhow::Ok(())
    };
    update().with_context(|| format!("cannot record your git refs in {:?}", path(layer)))
}

impl AgreedState {
    fn follow_refs(&mut self, theirs: &Refs, agents: &Refs) {
        self.refs.retain(|name, _| theirs.contains_key(name) || agents.contains_key(name));
        for (name, id) in
            theirs.iter().filter(|(name, _)| matches!(split(name).0, "heads" | "tags" | "notes"))
        {
            if agents.get(name) == Some(id) || !self.refs.contains_key(name) {
                self.refs.insert(name.clone(), id.clone());
            }
        }
    }

    fn follow_head(
        &mut self,
        layer: &Layer,
        repository: &Repository,
        theirs: &Refs,
        agents: &Refs,
    ) -> Result<()> {
        let now = refs::resolve(&refs::value(&repository.on_host("HEAD")), theirs).map(String::from);
        if self.commit.is_none() {
            // A submodule or a nested repository is found only after the jail has written to its git folder.
            let metadata = layer.metadata.borrow();
            self.commit = commit_at(repository, metadata.in_step.unwrap_or(metadata.started)).or(now.clone());
        }
        let Some(before) = self.commit.clone() else { return Ok(()) };
        let has_moved = self.commit != now;
        let has_own_index = exists(&repository.in_layer("index"));
        let is_current = !has_moved && self.behind.is_empty();
        if is_current || (has_moved && has_own_index) || !head::agrees(repository, theirs, agents) {
            return Ok(());
        }
        let earlier = BTreeMap::from_iter(self.behind.iter().map(|(path, commit)| (Path::new(path), commit)));
        let stale = layer.stale_paths()?;
        let stale = stale.iter().filter_map(|path| path.strip_prefix(&repository.work_tree).ok());
        let start = |path: &Path| {
            path.ancestors().find_map(|above| earlier.get(above)).map_or(&before, |it| it).clone()
        };
        self.behind = stale.map(|path| (path.into(), start(path))).collect();
        self.commit = now;
        Ok(())
    }
}

/// Where the host's HEAD was at `time`, by its reflog. `None` if it has not moved since, or there is no reflog.
fn commit_at(repository: &Repository, time: Time) -> Option<String> {
    let path = repository.on_host("logs/HEAD");
    path.symlink_metadata().ok().filter(|metadata| changed_at(metadata) >= time)?;
    let log = refs::log(&path);
    let earlier = log.iter().rfind(|(_, rest)| seconds(rest).is_some_and(|seconds| seconds < time.0));
    earlier.or(log.first()).map(|(id, _)| id.clone())
}

/// Keeps the record from before an apply, unless an interrupted one has already.
pub(crate) fn back_up(layer: &Layer, attic: &Path) -> Result<()> {
    let copy = attic.join(FILE);
    if !exists(&copy) {
        let bytes = serde_json::to_vec(&AgreedStates::load(layer))?;
        store::save(&copy, &bytes).with_context(|| format!("cannot write {copy:?}"))?;
    }
    Ok(())
}

/// After an undo, what the apply brought to the host is the jail's own work again.
pub(crate) fn restore(layer: &Layer, attic: &Path) -> Result<()> {
    let path = path(layer);
    let restored = match store::read(&attic.join(FILE), MAX_LIST_BYTES)? {
        Some(bytes) => store::save(&path, &bytes),
        None if exists(&path) => fs::remove_file(&path),
        None => Ok(()),
    };
    restored.with_context(|| format!("cannot restore {path:?}"))
}

fn path(layer: &Layer) -> PathBuf {
    layer.folder().join("git").join(FILE)
}
