//! Follows protected files to what they name: a symlink's target, a config's includes and its hooks folder.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::judge::{pointer, without_line_end};
use super::role::Role;
use super::survey::{Phase, Survey, Turn};
use super::{Finding, MAX_JUDGED_BYTES};
use crate::view::resolve::{resolve, resolve_from};
use crate::{git_config, store};

/// Read for one config, with those that it includes.
const MAX_INCLUDES: usize = 100;
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive \
    post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change";

/// For a `core.hooksPath` that names a work tree itself, which cannot be protected whole.
pub fn hooks_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    HOOKS.split_whitespace().map(|hook| folder.join(hook))
}

#[derive(Default)]
pub struct Named {
    /// Without symlinks. They need not exist.
    paths: BTreeSet<PathBuf>,
    /// The symlinks on the way to them.
    links: BTreeSet<PathBuf>,
    /// The paths that a config includes, with the git folder that it serves.
    includes: BTreeMap<PathBuf, Option<PathBuf>>,
    /// Each with its own git folder and the common one.
    work_trees: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// Paths that start at a work tree, each with the git folder whose config has it, or none for the user's.
    commands: BTreeSet<(Option<PathBuf>, PathBuf)>,
}

impl Named {
    pub fn contains(&self, path: &Path) -> bool {
        self.paths.contains(path)
    }

    pub fn is_link(&self, path: &Path) -> bool {
        self.links.contains(path)
    }

    pub fn leads_through(&self, folder: &Path) -> bool {
        [&self.paths, &self.links].iter().any(|set| {
            set.range::<Path, _>((Excluded(folder), Unbounded))
                .next()
                .is_some_and(|next| next.starts_with(folder))
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter()
    }

    /// The nearest work tree above `path`.
    pub fn work_tree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|above| self.work_trees.contains_key(*above))
    }

    /// `path`, from there.
    pub fn within_work_tree<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(self.work_tree_of(path)?).ok()
    }

    pub fn serves(&self, tree: &Path, git: &Path) -> bool {
        self.work_trees.get(tree).is_some_and(|folders| folders.iter().any(|folder| folder == git))
    }
}

impl Survey {
    /// `path` must be the user's own work: what a jail wrote could name every file in the project.
    pub fn follow(&mut self, path: &Path, about: &Metadata, role: Role) {
        if about.is_file() && about.nlink() > 1 && self.linked.insert(about.ino()) {
            self.read_all_again();
        }
        if about.file_type().is_fifo() && self.pipes.insert(path.to_owned(), about.ino()) != Some(about.ino())
        {
            self.findings.push(Finding::Pipe(path.to_owned()));
        }
        if about.is_symlink() && !matches!(role, Role::DotGit | Role::GitWay | Role::Rebase) {
            let target = resolve(path).path;
            if !path.starts_with(&target) {
                self.name(path);
            }
        }
        if role == Role::Config {
            self.follow_config(path, path.parent());
        } else if let Some(git) = self.named.includes.get(path).cloned() {
            self.follow_config(path, git.as_deref());
        }
    }

    /// Protects where `path` leads, and the symlinks on the way.
    fn name(&mut self, path: &Path) -> PathBuf {
        let found = resolve(path);
        for (link, _) in &found.links {
            if self.scope.contains(link) && self.named.links.insert(link.clone()) {
                self.seek(link);
            }
        }
        if !self.scope.roots.iter().any(|root| root.starts_with(&found.path)) {
            self.add(found.path.clone());
        }
        found.path
    }

    fn seek(&mut self, path: &Path) {
        path.ancestors().skip(1).for_each(|above| self.queue(above, Turn::Now));
        self.wanted.push(path.to_owned());
    }

    fn add(&mut self, path: PathBuf) {
        if !self.named.paths.insert(path.clone()) {
            return;
        }
        if self.scope.contains(&path) {
            self.seek(&path);
        } else if self.phase == Phase::During && path.exists() {
            self.findings.push(Finding::Cover(path));
        }
    }

    pub fn follow_config(&mut self, config: &Path, git: Option<&Path>) {
        let (mut files, mut read) = (vec![config.to_owned()], 0);
        while let Some(file) = files.pop().filter(|_| read < MAX_INCLUDES) {
            read += 1;
            let Ok(Some(text)) = store::read_no_follow(&resolve(&file).path, MAX_JUDGED_BYTES) else {
                continue;
            };
            for setting in git_config::parse(&String::from_utf8_lossy(&text)) {
                if setting.is_command() {
                    self.add_command(git, setting.path(&self.scope.home));
                } else if setting.is_include() {
                    let included = file.with_file_name("").join(setting.path(&self.scope.home));
                    let real = self.name(&included);
                    self.named.includes.insert(real.clone(), git.map(Path::to_owned));
                    // One in the project is followed when it has been judged.
                    if !self.scope.contains(&real) || self.is_trusted(&real) {
                        files.push(included);
                    }
                }
            }
        }
    }

    pub fn is_trusted(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.held.contains_key(above))
    }

    fn add_command(&mut self, git: Option<&Path>, path: PathBuf) {
        if !self.named.commands.insert((git.map(Path::to_owned), path.clone())) {
            return;
        }
        let trees = self.named.work_trees.iter();
        let served = trees.filter(|(_, own)| git.is_none_or(|git| own.iter().any(|own| own == git)));
        // In a bare repository, hooks run in the git folder.
        let bare = git.filter(|git| !git.ends_with(".git"));
        for tree in Vec::from_iter(served.map(|(tree, _)| &**tree).chain(bare).map(Path::to_owned)) {
            self.name_command(&tree, &path);
        }
    }

    fn name_command(&mut self, tree: &Path, path: &Path) {
        let folder = resolve_from(tree, path).path;
        if tree.starts_with(&folder) {
            hooks_in(&folder).for_each(|hook| drop(self.name(&hook)));
        } else {
            self.name(&tree.join(path));
        }
    }

    pub fn follow_work_tree(&mut self, tree: &Path) {
        let read =
            |file: &Path| store::read_no_follow(file, MAX_JUDGED_BYTES).ok().flatten().unwrap_or_default();
        let own = resolve_from(tree, pointer(&read(&tree.join(".git"))).unwrap_or(Path::new(".git"))).path;
        let common = read(&own.join("commondir"));
        let common = resolve_from(&own, Path::new(OsStr::from_bytes(without_line_end(&common)))).path;
        let folders = vec![own, common];
        if self.named.work_trees.insert(tree.to_owned(), folders.clone()).as_ref() == Some(&folders) {
            return;
        }
        self.wanted.extend(folders.iter().map(|folder| folder.join("config")));
        let serves = |git: &Option<PathBuf>| git.as_ref().is_none_or(|git| folders.contains(git));
        for (_, path) in Vec::from_iter(self.named.commands.iter().filter(|(git, _)| serves(git)).cloned()) {
            self.name_command(tree, &path);
        }
    }
}
