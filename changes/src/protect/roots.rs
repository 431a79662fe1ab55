//! Says what is protected. A root is the topmost protected file or folder on a path, and gets a shadow.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use policy::Reach;

use crate::baseline::protected::Role;
use crate::baseline::tree::{Folder, Snapshot};
use crate::baseline::{GIT_NAMES, Scope};
use crate::files::version::WORK_TREES;
use crate::git::settings::try_read_regular;
use host::git::git_config;
use host::git::git_folder;
use host::git::git_folder::CONFIG_FOLDER;
use host::places::absolute_variable;
use host::resolve::{resolve, resolve_from};

/// Only some of the files in these are protected, and agents save them by rename, so each is shadowed whole.
const AGENT_FOLDERS: [&str; 5] = [".claude", ".cursor", ".windsurf", ".roo", ".kiro"];
/// In home, where each may be a link into a project of dotfiles. A new terminal, editor or git runs what they say.
const START_UP_FILES: &str = ".profile .bashrc .bash_profile .bash_login .bash_aliases .bash_logout .zshenv .zprofile \
    .zshrc .zlogin .config/fish .config/fish/config.fish .vimrc .config/nvim .tmux.conf .ssh/config \
    .gitconfig .config/git .config/git/config";
/// Read for one config, with those that it includes.
const MAX_INCLUDES: usize = 100;
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive \
    post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change";

/// What is protected in one project.
#[derive(Default)]
pub(crate) struct ProtectedPaths {
    pub(crate) roots: BTreeMap<PathBuf, Role>,
    /// How many of those the last search found.
    pub(crate) searched: usize,
    pub(crate) git_folders: BTreeSet<PathBuf>,
    pub(crate) work_trees: BTreeSet<PathBuf>,
    /// What protected files lead to, without symlinks. They need not exist, nor lie in the project.
    pub(crate) named: BTreeSet<PathBuf>,
    /// The symlinks on the way to those.
    links: BTreeSet<PathBuf>,
}

impl ProtectedPaths {
    /// For a project that no jail has written to.
    pub(crate) fn in_tree(scope: &Scope, tree: &Snapshot) -> Result<Self> {
        let mut found = Self::default();
        found.search(scope, tree);
        while found.follow(scope, tree, |_| true)? {
            found.search(scope, tree);
        }
        Ok(found)
    }

    /// Finds the roots anew. What has been named stays named.
    pub(crate) fn search(&mut self, scope: &Scope, tree: &Snapshot) {
        (self.roots, self.git_folders, self.work_trees) = Default::default();
        tree.roots.iter().for_each(|root| self.search_folder(scope, root.name.as_ref(), root, false));
        let named = self.named.iter().chain(&self.links);
        let named = Vec::from_iter(
            named.filter(|path| scope.contains(path) && path.symlink_metadata().is_ok()).cloned(),
        );
        named.into_iter().for_each(|path| self.add(scope, path, Role::Listed));
        self.searched = self.roots.len();
    }

    /// `is_gits` says that the folder lies on the way from one git folder to another.
    fn search_folder(&mut self, scope: &Scope, path: &Path, folder: &Folder, is_gits: bool) {
        if folder.is_too_deep {
            return self.add(scope, path.to_owned(), Role::Listed);
        }
        // git asks no more of a folder. One that only serves work trees needs no `HEAD`.
        let is_git = folder.name == ".git"
            || folder.has("objects") && folder.has("refs") && (folder.has("HEAD") || folder.has("worktrees"))
            || folder.has("commondir") && folder.has("HEAD");
        self.git_folders.extend(is_git.then(|| path.to_owned()));
        self.work_trees.extend(folder.has(".git").then(|| path.to_owned()));
        let leads_on = |name: &OsStr| match is_git {
            true => ["modules", "worktrees", "rebase-merge", "sequencer", "remotes", "branches"]
                .iter()
                .any(|known| name == *known),
            false => is_gits,
        };
        for file in &folder.files {
            let is_link = file.item.stamp.kind().is_symlink();
            let role = match file.name.as_bytes() {
                b".git" => Role::Pointer,
                b"commondir" if is_git => Role::Pointer,
                b"hooks" if is_git => Role::Hooks,
                b"config" | b"config.worktree" if is_git && !is_link => Role::Config,
                b"config" | b"config.worktree" if is_git => Role::Pointer,
                _ if is_git && file.name == CONFIG_FOLDER || is_link && leads_on(&file.name) => Role::Pointer,
                _ if !scope.may_protect(&file.name) => continue,
                _ => match self.reach(scope, &path.join(&file.name)) {
                    Reach::Within => Role::Listed,
                    // A symlink here could supply the rest of a protected path.
                    Reach::Above if is_link => Role::Listed,
                    _ => continue,
                },
            };
            self.add(scope, path.join(&file.name), role);
        }
        for child in &folder.folders {
            let (name, is_leaf) = (&*child.name, child.files.is_empty() && child.folders.is_empty());
            if is_leaf && !is_git && !child.is_too_deep && !scope.may_protect(name) {
                continue;
            }
            let path = path.join(name);
            let role = match name.as_bytes() {
                b"hooks" if is_git => Some(Role::Hooks),
                _ if is_git && name == CONFIG_FOLDER => Some(Role::Config),
                // An old way to define a remote.
                b"remotes" | b"branches" if is_git && !is_leaf => Some(Role::Pointer),
                _ if name == ".git" || !scope.may_protect(name) => None,
                _ => match self.reach(scope, &path) {
                    Reach::Above if is_agent_folder(&path) => Some(Role::Listed),
                    reach => (reach == Reach::Within).then_some(Role::Listed),
                },
            };
            if let Some(role) = role {
                self.add(scope, path.clone(), role);
            }
            match child.folder("worktrees").map(|trees| (path.join("worktrees"), trees)) {
                _ if !self.roots.contains_key(&path) => {
                    self.search_folder(scope, &path, child, leads_on(name))
                }
                Some((path, trees)) if path.ends_with(WORK_TREES) => {
                    self.search_folder(scope, &path, trees, false)
                }
                _ => {}
            }
        }
    }

    /// Does nothing if the user has taken it out of protection, or it lies in another root.
    pub(crate) fn add(&mut self, scope: &Scope, path: PathBuf, role: Role) {
        if is_open(scope, &path, role) || self.root_of(&path).is_some() {
            return;
        }
        let below =
            self.roots.range(path.clone()..).map(|(root, _)| root).take_while(|root| root.starts_with(&path));
        for root in
            Vec::from_iter(below.filter(|root| !root.starts_with(path.with_file_name(WORK_TREES))).cloned())
        {
            self.roots.remove(&root);
        }
        self.roots.insert(path, role);
    }

    pub(crate) fn root_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let real = path.ancestors().take_while(|above| *above == path || !above.ends_with(WORK_TREES));
        real.into_iter().find(|above| self.roots.contains_key(*above))
    }

    pub(crate) fn work_tree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|above| self.work_trees.contains(*above))
    }

    /// What the policy's list says.
    pub(crate) fn reach(&self, scope: &Scope, path: &Path) -> Reach {
        let (list, relative) = (scope.policy.protected(), scope.relative(path));
        // A branch may have any name.
        if relative.is_absolute()
            || relative.iter().skip_while(|name| *name != ".git").any(|name| name == "refs")
        {
            return Reach::Apart;
        }
        // A repository is a project of its own, even among the dependencies.
        let inside = self.work_tree_of(path).and_then(|top| path.strip_prefix(top).ok());
        list.reach(relative).max(inside.map_or(Reach::Apart, |inside| list.reach(inside)))
    }

    /// Whether a change to the file at `path`, which need not exist, must be vouched for.
    pub(crate) fn protects(&self, scope: &Scope, path: &Path) -> bool {
        let is_in_root = self.root_of(path).is_some_and(|root| {
            let below = path.strip_prefix(root).unwrap_or(path);
            !is_agent_folder(root) || below.iter().any(|name| GIT_NAMES.iter().any(|known| name == *known))
        });
        (is_in_root || self.is_named(path) || self.reach(scope, path) == Reach::Within)
            && !scope.policy.protected().lifts(scope.relative(path))
    }

    pub(crate) fn is_named(&self, path: &Path) -> bool {
        self.links.contains(path) || path.ancestors().any(|above| self.named.contains(above))
    }

    /// Whether a symlink at `path` would decide what the host finds at a protected path.
    pub(crate) fn is_on_the_way(&self, scope: &Scope, path: &Path) -> bool {
        let next = self.named.range(path.to_owned()..).next();
        next.is_some_and(|named| named.starts_with(path)) || self.reach(scope, path) != Reach::Apart
    }

    /// Names what the protected symlinks and git's configs lead to, as far as they are `is_trusted`: what a jail wrote
    /// could name every file in the project. Returns whether that is more than before.
    pub(crate) fn follow(
        &mut self,
        scope: &Scope,
        tree: &Snapshot,
        is_trusted: impl Fn(&Path) -> bool,
    ) -> Result<bool> {
        let (count, mut links) = (self.named.len() + self.links.len(), Vec::new());
        for (root, role) in self.roots.iter().filter(|(root, _)| is_trusted(root)) {
            let is_ours = || root.read_link().is_ok_and(|target| target.starts_with(CONFIG_FOLDER));
            let is_config = git_folder::CONFIGS.iter().any(|name| root.ends_with(name));
            let is_followed = *role != Role::Pointer || is_config && !is_ours();
            links.extend((is_followed && root.is_symlink()).then(|| root.clone()));
            if let Some(folder) = tree.folder(root) {
                folder.visit(&mut root.with_file_name(""), &mut |path, folder| {
                    let inside = folder.files.iter().filter(|file| file.item.stamp.kind().is_symlink());
                    links.extend(inside.map(|file| path.join(&file.name)));
                    !path.ends_with(WORK_TREES)
                });
            }
        }
        links.retain(|link| self.protects(scope, link) || self.is_on_the_way(scope, link));
        links
            .iter()
            .filter(|link| !link.starts_with(resolve(link).path))
            .for_each(|link| self.name(scope, link));
        let start_up = START_UP_FILES.split_whitespace().map(|name| scope.places.home.join(name));
        for link in start_up.filter(|file| file.is_symlink() && scope.contains(&resolve(file).path)) {
            self.name(scope, &link);
        }

        let user = self.commands_in(scope, user_configs(scope).collect(), &is_trusted)?;
        let mut own = BTreeMap::new();
        for git in self.git_folders.clone() {
            let configs = git_folder::CONFIGS.iter().map(|name| git.join(name));
            let commands = self.commands_in(scope, configs.collect(), &is_trusted)?;
            // In a bare repository, hooks run in the git folder.
            for command in commands.iter().filter(|_| !git.ends_with(".git")) {
                self.name_command(scope, &git, command);
            }
            own.insert(git, commands);
        }
        for work_tree in self.work_trees.clone() {
            let folders = git_folder::of(&work_tree).into_iter().flat_map(|git| [git.own, git.common]);
            let own = folders.filter_map(|git| own.get(&git)).flatten();
            user.iter().chain(own).for_each(|command| self.name_command(scope, &work_tree, command));
        }
        Ok(self.named.len() + self.links.len() > count)
    }

    /// The programs and folders of hooks that the config `files` name. What they include is named on the way. It fails
    /// if it cannot read all that git would, since a program that it missed would be the jail's to change.
    fn commands_in(
        &mut self,
        scope: &Scope,
        mut files: Vec<PathBuf>,
        is_trusted: &impl Fn(&Path) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let (mut seen, mut commands, home) = (BTreeSet::new(), Vec::new(), &scope.places.home);
        while let Some(file) = files.pop() {
            let (real, folder) = (resolve(&file), file.with_file_name(""));
            if !real.exists
                || scope.contains(&real.path) && !is_trusted(self.root_of(&real.path).unwrap_or(&real.path))
                || !seen.insert((real.path.clone(), resolve(&folder).path))
            {
                continue;
            }
            let unclear =
                || format!("cannot tell which programs the git config {file:?} runs; shorten or mend it");
            ensure!(seen.len() <= MAX_INCLUDES, "{}: it is one of over {MAX_INCLUDES} includes", unclear());
            let text = match try_read_regular(&real.path) {
                Err(cause) if cause.kind() == ErrorKind::FileTooLarge => {
                    return Err(cause).with_context(unclear);
                }
                read => read.unwrap_or_default(),
            };
            for setting in git_config::parse_whole(&text).with_context(unclear)? {
                if setting.is_command() {
                    commands.push(setting.path(home));
                } else if setting.is_include() {
                    let included = folder.join(setting.path(home));
                    self.name(scope, &included);
                    files.push(included);
                }
            }
        }
        Ok(commands)
    }

    fn name_command(&mut self, scope: &Scope, work_tree: &Path, command: &Path) {
        let folder = resolve_from(work_tree, command).path;
        // A work tree itself cannot be protected whole.
        if work_tree.starts_with(&folder) {
            HOOKS.split_whitespace().for_each(|hook| self.name(scope, &folder.join(hook)));
        } else {
            self.name(scope, &work_tree.join(command));
        }
    }

    /// Protects where `path` leads, and the symlinks on the way.
    fn name(&mut self, scope: &Scope, path: &Path) {
        let found = resolve(path);
        self.links.extend(found.links.into_iter().map(|(link, _)| link).filter(|link| scope.contains(link)));
        if !scope.roots.iter().any(|root| root.starts_with(&found.path)) {
            self.named.insert(found.path);
        }
    }
}

pub(crate) fn is_agent_folder(path: &Path) -> bool {
    AGENT_FOLDERS.iter().any(|name| path.ends_with(name))
}

/// Whether the user has taken the path out of protection. `.git/hooks` in the policy stands for the hooks of every git
/// folder, whatever that is called.
pub(crate) fn is_open(scope: &Scope, path: &Path, role: Role) -> bool {
    let list = scope.policy.protected();
    list.lifts(scope.relative(path))
        || role != Role::Listed
            && path.file_name().is_some_and(|name| list.lifts(&Path::new(".git").join(name)))
        || !path.ends_with(".git") && scope.opened.iter().any(|opened| opened == path)
}

fn user_configs(scope: &Scope) -> impl Iterator<Item = PathBuf> {
    let places = &scope.places;
    let usual = [
        places.home.join(".gitconfig"),
        places.config.with_file_name("git").join("config"),
        "/etc/gitconfig".into(),
    ];
    usual
        .into_iter()
        .chain(["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(absolute_variable))
}
