//! Reads the part of a repository's index that a command concerns.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use changes::git::tracked::Entry;
use shell::Process;
use shell::destructive::Repository;

use super::Caller;

/// The entries of an index at or below some paths.
#[derive(Default)]
pub(super) struct Tracked {
    pub entries: Vec<Entry>,
    /// In whole seconds. A file as young as the index may have changed without a new time.
    pub time: i64,
    /// Some of the entries are from the shared part of a split index, and may be out of date.
    pub is_shared: bool,
}

impl Caller<'_> {
    /// `paths` are relative to the top of the work tree.
    pub(super) fn tracked(&self, repository: &Repository, paths: &[&Path]) -> Result<Tracked> {
        let Some(index) = self.file(&repository.own.join("index")) else { return Ok(Tracked::default()) };
        let paths = Vec::from_iter(paths.iter().map(|path| path.as_os_str().as_bytes()));
        let read = |file| self.gate.indexes.entries(&file, &paths).context("the index cannot be read");
        let mut tracked =
            Tracked { time: index.metadata()?.mtime(), entries: read(index)?, is_shared: false };
        let beside = self.children(&repository.own).unwrap_or_default();
        let shared = beside.iter().filter(|path| path.file_stem().is_some_and(|stem| stem == "sharedindex"));
        for file in shared.filter_map(|path| self.file(path)) {
            let entries = read(file)?;
            tracked.is_shared |= !entries.is_empty();
            tracked.entries.extend(entries);
        }
        Ok(tracked)
    }

    /// Whether the repository at `top` has an entry for `path` itself.
    pub(super) fn tracks(&self, top: &Path, path: &Path) -> bool {
        let look = || {
            let inside = path.strip_prefix(top).ok()?;
            let tracked = self.tracked(&self.open_repository(top, &top.join(".git"))?, &[inside]).ok()?;
            Some(tracked.entries.iter().any(|entry| entry.name == inside.as_os_str().as_bytes()))
        };
        look().unwrap_or(false)
    }
}
