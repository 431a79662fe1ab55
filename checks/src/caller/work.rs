//! Searches a work tree for what git could not bring back.
//!
//! A search that cannot finish asks: past a limit, or at files that a split index shares. A file that git converts on checkout counts
//! as changed once its time differs from the index's.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use shell::Process;
use shell::destructive::{Repository, Work};

use super::Caller;
use changes::files::change::State;
use changes::files::folder::Folder;
use changes::git::ignore::{GivenRules, Rules};
use changes::git::objects::object_id;
use changes::git::tracked::Entry;
use host::store;

/// Files looked at in one search, while every other `execve` waits.
const MAX_FILES: usize = 500_000;
/// Read in one search, of files whose time is not the one in the index.
const MAX_HASHED_BYTES: usize = 256 << 20;
const GITLINK: u32 = 0o160_000;

const OUTPUT_FOLDERS: &str = "target build _build builddir dist out obj node_modules bower_components coverage htmlcov \
    tmp temp venv .venv .tox .nox .eggs __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .cache .next \
    .nuxt .svelte-kit .turbo .parcel-cache .nyc_output .gradle .deps .libs _libs autom4te.cache CMakeFiles \
    dist-newstyle .stack-work zig-out .zig-cache _site .DS_Store .coverage";
const OUTPUT_ENDINGS: &str = "o obj a so lo la gcda gcno pyc pyo class egg-info dist-info dSYM tsbuildinfo";

/// Whether a relative path is, or is in, what builds usually write.
pub(crate) fn is_output(path: &Path) -> bool {
    let lists = |list: &str, name: &OsStr| list.split_whitespace().any(|known| name == known);
    path.iter().any(|name| lists(OUTPUT_FOLDERS, name) || name.as_bytes().starts_with(b"cmake-build-"))
        || path.extension().is_some_and(|ending| lists(OUTPUT_ENDINGS, ending))
}

struct Search<'a> {
    caller: &'a Caller<'a>,
    top: Folder,
    index: Vec<Entry>,
    /// In whole seconds. A file as young as the index may have changed without a new time.
    index_time: i64,
    files: usize,
    hashed: usize,
}

pub(crate) fn search(
    caller: &Caller,
    repository: Option<&Repository>,
    paths: &[PathBuf],
    work: Work,
) -> Result<Option<String>> {
    let project = &caller.gate.places.project.root;
    let top = repository.map_or(project, |repository| &repository.top);
    let paths: HashSet<&Path> =
        HashSet::from_iter(paths.iter().filter_map(|path| path.strip_prefix(top).ok()));
    let top = caller.folder(top).context("the work tree cannot be read")?;
    let mut search = Search { caller, top, index: Vec::new(), index_time: 0, files: 0, hashed: 0 };
    let index = repository.map_or(Ok(()), |repository| {
        // Only a whole index can be compared with `HEAD`.
        let is_whole = matches!(work, Work::Staged | Work::Uncommitted);
        search.read_index(
            repository,
            &if is_whole { vec![Path::new("")] } else { Vec::from_iter(paths.clone()) },
        )
    });
    if work == Work::Earlier
        && index.is_err()
        && paths.iter().all(|it| caller.is_disposable(&search.top.path.join(it)))
    {
        return Ok(None);
    }
    index?;
    if !matches!(work, Work::Untracked { .. } | Work::Staged)
        && let Some(path) = search.changed(&paths, work)?
    {
        return Ok(Some(format!("{} has changes", path.display())));
    }
    let untracked = match (work, repository) {
        (Work::Staged | Work::Uncommitted, Some(repository)) => {
            let is_staged =
                caller.differs_from_head(repository, &search.index).context("HEAD cannot be read")?;
            return Ok(is_staged.then(|| "some changes are staged".into()));
        }
        (Work::Untracked { shown, ignored, patterns }, _) => {
            search.untracked(&paths, [shown, ignored], &GivenRules::parse(patterns))?
        }
        _ => None,
    };
    Ok(untracked.map(|path| format!("{} is not tracked", path.display())))
}

impl Search<'_> {
    fn read_index(&mut self, repository: &Repository, paths: &[&Path]) -> Result<()> {
        let tracked = self.caller.tracked(repository, paths)?;
        ensure!(!tracked.is_shared, "a split index is not read");
        (self.index, self.index_time) = (tracked.entries, tracked.time);
        Ok(())
    }

    fn changed(&mut self, paths: &HashSet<&Path>, work: Work) -> Result<Option<PathBuf>> {
        let Self { caller, top, index, index_time, files, hashed } = self;
        for entry in index.iter().filter(|entry| entry.mode != GITLINK) {
            let path = Path::new(OsStr::from_bytes(&entry.name));
            // `checkout --ours` is how a conflict is settled.
            let is_conflict = entry.stage != 0 && work == Work::Unstaged;
            if is_conflict || !path.ancestors().any(|above| paths.contains(above)) {
                continue;
            }
            count(files)?;
            let Some((state, metadata)) = top.look(path)? else { continue };
            if is_unchanged(entry, &metadata, *index_time) {
                continue;
            }
            let is_rebuilt = || {
                (is_output(path) && metadata.modified().is_ok_and(|time| time >= caller.started))
                    || path.parent().is_some_and(|folder| caller.is_new(&top.path.join(folder)))
            };
            let content = match state {
                _ if work == Work::Earlier && is_rebuilt() => continue,
                State::Symlink(target) => target.into_encoded_bytes(),
                State::File { .. } => {
                    let read = store::read_opened(top.file(path), MAX_HASHED_BYTES.saturating_sub(*hashed));
                    read.ok().flatten().with_context(|| format!("{} cannot be compared", path.display()))?
                }
                _ => continue,
            };
            *hashed += content.len();
            if object_id("blob", &content, entry.id.len()) != entry.id {
                return Ok(Some(path.to_owned()));
            }
        }
        Ok(None)
    }

    /// `wanted` is for the files that git shows, and for those that it ignores.
    fn untracked(
        &mut self,
        paths: &HashSet<&Path>,
        wanted: [bool; 2],
        given: &GivenRules,
    ) -> Result<Option<PathBuf>> {
        let Self { caller, top, index, files, .. } = self;
        let tracked: HashSet<&[u8]> = index.iter().map(|entry| &entry.name[..]).collect();
        let rules = Rules::new(&caller.gate.places);
        let mut waiting = Vec::from_iter(paths.iter().map(|path| path.to_path_buf()));
        while let Some(path) = waiting.pop() {
            count(files)?;
            let is_tracked = tracked.contains(path.as_os_str().as_bytes());
            if is_output(&path) || path == Path::new(".git") || is_tracked {
                continue;
            }
            let Some((state, _)) = top.look(&path)? else { continue };
            let is_folder = matches!(state, State::Folder { .. });
            let is_ignored = !path.as_os_str().is_empty() && rules.ignores(top, &path, is_folder);
            let is_given = given.ignores(&path, is_folder);
            if is_given == Some(true) && wanted[0] {
                continue;
            }
            let holds = |name| top.state(&path.join(name)).is_ok_and(|state| state.is_some());
            if is_folder && !path.ends_with(".git") {
                let is_cache = ["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt"].into_iter().any(holds);
                if path.as_os_str().is_empty() || (!is_cache && (wanted[1] || !is_ignored)) {
                    waiting.extend(top.children(&path)?);
                }
            } else if wanted[usize::from(is_given.unwrap_or(is_ignored))] {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}

fn count(files: &mut usize) -> Result<()> {
    *files += 1;
    ensure!(*files <= MAX_FILES, "there are too many files to look at");
    Ok(())
}

/// The index keeps the low 32 bits of each number.
fn is_unchanged(entry: &Entry, metadata: &Metadata, index_time: i64) -> bool {
    entry.modified == (metadata.mtime() as u32, metadata.mtime_nsec() as u32)
        && entry.size == metadata.len() as u32
        && metadata.mtime() < index_time
}
