//! Whether git would ignore a path, by the host's rules. The jail's own edits to them are in the layer, and so have
//! no say. No git is run, and none is needed.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

use super::settings::{GitSettings, MAX_RULES_BYTES, read_regular};
use super::tracked;
use crate::files::folder::Folder;
use host::places::Places;
use host::project::Project;
use host::store;

/// git's ignore rules, each read when it is first needed.
pub struct Rules {
    pub(crate) home: PathBuf,
    folders: RefCell<HashMap<PathBuf, Arc<Level>>>,
}

/// The rules that one folder adds.
struct Level {
    /// Weakest first.
    patterns: Vec<Pattern>,
    /// The folder is itself ignored, and with it all that it holds.
    ignored: bool,
    /// It is the top of a repository, or of the project, so that the rules above it do not count.
    top: bool,
    tracked: OnceLock<HashSet<Vec<u8>>>,
}

impl Rules {
    /// Reads nothing yet.
    pub fn new(places: &Places) -> Self {
        Self { home: places.home.clone(), folders: RefCell::default() }
    }

    /// Whether git would ignore `path`, which is relative to `host`. It never ignores a tracked file.
    pub fn ignores(&self, host: &Folder, path: &Path, is_folder: bool) -> bool {
        let levels = self.levels(host, path);
        matches(&levels, path, is_folder)
            && !is_tracked(host, &levels, path, |names, name| names.contains(name))
    }

    /// As `ignores`, but a tracked file is no exception, so no index is read.
    pub(crate) fn matches(&self, host: &Folder, path: &Path, is_folder: bool) -> bool {
        matches(&self.levels(host, path), path, is_folder)
    }

    /// As `ignores`, for one path rather than many: `tracks` is asked about it, with the top of its repository.
    pub fn ignores_unless(
        &self,
        host: &Folder,
        path: &Path,
        is_folder: bool,
        tracks: impl Fn(&Path) -> bool,
    ) -> bool {
        let levels = self.levels(host, path);
        matches(&levels, path, is_folder) && !repository(&levels).is_some_and(|(top, _)| tracks(top))
    }

    pub(crate) fn tracks_below(&self, host: &Folder, folder: &Path) -> bool {
        is_tracked(host, &self.levels(host, folder), folder, |names, folder| {
            names.iter().any(|name| name.strip_prefix(folder).is_some_and(|rest| rest.starts_with(b"/")))
        })
    }

    fn levels<'a>(&self, host: &Folder, path: &'a Path) -> Vec<(&'a Path, Arc<Level>)> {
        let mut folders = Vec::from_iter(path.ancestors().skip(1));
        let mut levels = Vec::new();
        while let Some(folder) = folders.pop() {
            let known = self.folders.borrow().get(folder).cloned();
            let level = known.unwrap_or_else(|| {
                let level = Arc::new(self.read(host, folder, matches(&levels, folder, true)));
                self.folders.borrow_mut().insert(folder.to_owned(), level.clone());
                level
            });
            levels.push((folder, level));
        }
        levels
    }

    fn read(&self, host: &Folder, folder: &Path, ignored: bool) -> Level {
        let top =
            folder.as_os_str().is_empty() || host.state(&folder.join(".git")).is_ok_and(|it| it.is_some());
        let mut texts = Vec::new();
        if top && !ignored {
            let root = host.path.join(folder);
            let git = Project { root: root.clone() }.git_folder().ok().flatten();
            texts.push(read_regular(&root.join(self.global_file(git.as_deref()))));
            texts.extend(git.map(|git| read_regular(&git.join("info/exclude"))));
        }
        if !ignored {
            let own = store::read_opened(host.file(&folder.join(".gitignore")), MAX_RULES_BYTES);
            texts.extend(own.ok().flatten());
        }
        let patterns =
            texts.iter().flat_map(|text| gix_ignore::parse(text, false)).map(|(pattern, ..)| pattern);
        Level { patterns: patterns.collect(), ignored, top, tracked: OnceLock::new() }
    }

    /// `core.excludesFile`, or its default.
    fn global_file(&self, git: Option<&Path>) -> PathBuf {
        let settings = GitSettings::read(&self.home, git);
        settings
            .paths(|it| it.section == "core" && it.key == "excludesfile")
            .pop()
            .unwrap_or_else(|| settings.user_folder().join("ignore"))
    }
}

/// What a repository in an ignored folder tracks, the project's own git does not show.
fn repository<'a>(levels: &'a [(&'a Path, Arc<Level>)]) -> Option<&'a (&'a Path, Arc<Level>)> {
    levels.iter().rev().find(|(_, level)| level.top && !level.ignored)
}

fn is_tracked(
    host: &Folder,
    levels: &[(&Path, Arc<Level>)],
    path: &Path,
    has: impl Fn(&HashSet<Vec<u8>>, &[u8]) -> bool,
) -> bool {
    repository(levels).is_some_and(|(top, level)| {
        let names = level.tracked.get_or_init(|| tracked::names(&host.path.join(top)));
        path.strip_prefix(top).is_ok_and(|inside| has(names, inside.as_os_str().as_bytes()))
    })
}

/// `levels` are those of the folders above `path`, from the top.
fn matches(levels: &[(&Path, Arc<Level>)], path: &Path, is_folder: bool) -> bool {
    for (folder, level) in levels.iter().rev() {
        if level.ignored {
            return true;
        }
        if let Some(is_ignored) =
            last_match(&level.patterns, path.strip_prefix(folder).unwrap_or(path), is_folder)
        {
            return is_ignored;
        }
        if level.top {
            break;
        }
    }
    false
}

/// Whether the last pattern that matches `path` ignores it.
fn last_match(patterns: &[Pattern], path: &Path, is_folder: bool) -> Option<bool> {
    let path = path.as_os_str().as_bytes();
    let name = memchr::memrchr(b'/', path).map(|slash| slash + 1);
    let how = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
    let found = patterns.iter().rev().find(|pattern| {
        pattern.matches_repo_relative_path(path.into(), name, Some(is_folder), Case::Sensitive, how)
    });
    found.map(|pattern| !pattern.is_negative())
}

/// Ignore rules from git's command line, which come before all others.
pub struct GivenRules(Vec<Pattern>);

impl GivenRules {
    /// Each of `patterns` is one rule, even if it starts like a comment.
    pub fn parse(patterns: &[String]) -> Self {
        Self(patterns.iter().filter_map(gix_ignore::glob::parse).collect())
    }

    /// Whether they ignore `path`, which starts at the work tree's top, or a folder above it. `None` if they do not say.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let above = path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty());
        let mut above = above.map(|above| last_match(&self.0, above, true));
        let own = || last_match(&self.0, path, is_folder).filter(|_| !path.as_os_str().is_empty());
        above.find(|it| *it == Some(true)).unwrap_or_else(own)
    }
}

/// Says of the project's files whether git would ignore them, by the rules that the host has now.
pub fn ignorer(places: &Places) -> impl Fn(&Path) -> bool {
    let (rules, host) = (Rules::new(places), Folder::open(places.project.root.clone()));
    move |path| host.as_ref().is_ok_and(|host| rules.ignores(host, path, false))
}
