//! Says what a path means to the programs on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::{Policy, Reach};

use super::survey::{Entry, Folder, Survey};

/// The names by which git knows a repository, or that count only in one.
const GIT_NAMES: [&str; 7] = ["HEAD", "objects", "refs", "commondir", "config", "config.worktree", "hooks"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// On the policy's list, or named by something that is protected.
    Listed,
    Hook,
    Config,
    CommonDir,
    /// `.git`, be it a folder or a file that points to one.
    DotGit,
    /// The steps that remain of a rebase or a cherry-pick, and their merge strategy.
    Rebase,
    /// A folder on the way to a listed path.
    Way,
    /// On the way to something that is judged by itself, such as a submodule's git folder.
    GitWay,
}

/// What stays the same for a whole run.
pub struct Scope {
    pub policy: Arc<Policy>,
    /// The project's root, then its git folder if that lies elsewhere.
    pub roots: Vec<PathBuf>,
    /// Paths that the user made writable by name.
    pub opened: Vec<PathBuf>,
    /// The user's and the system's.
    pub git_configs: Vec<PathBuf>,
    pub home: PathBuf,
    pub state: PathBuf,
}

impl Scope {
    pub fn is_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| root == path)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// As the policy and the user know it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.roots[0]).unwrap_or(path)
    }
}

/// git asks no more of a folder. One that only serves work trees needs no `HEAD`.
pub fn is_git_folder(path: &Path, entries: &[Entry]) -> bool {
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    path.ends_with(".git")
        || has("objects") && has("refs") && (has("HEAD") || has("worktrees"))
        || has("commondir") && has("HEAD")
}

impl Survey {
    /// False for nearly every file, at little cost.
    pub fn is_notable(&self, path: &Path, folder: &Folder, name: &OsStr) -> bool {
        folder.role.is_some()
            || folder.repository.is_some()
            || name == ".git"
            || GIT_NAMES.iter().any(|known| name == *known)
            || self.scope.policy.protected().mentions(name.as_bytes())
            || self.named.leads_through(path)
    }

    /// `is_linked`: it is another name of a protected file.
    pub fn role(&self, path: &Path, parent: &Folder, is_linked: bool) -> Option<Role> {
        let (list, name) = (self.scope.policy.protected(), path.file_name()?);
        let in_git = parent.repository.is_some();
        let role = match (name.as_bytes(), parent.role) {
            (_, Some(Role::Hook)) => Role::Hook,
            _ if parent.sealed => Role::Listed,
            (b".git", _) => Role::DotGit,
            (b"hooks", _) if in_git => Role::Hook,
            (b"config" | b"config.worktree", _) if in_git => Role::Config,
            (b"commondir", _) if in_git => Role::CommonDir,
            (b"rebase-merge" | b"sequencer", _) if in_git => Role::Rebase,
            (b"git-rebase-todo" | b"strategy" | b"opts", Some(Role::Rebase)) => Role::Rebase,
            _ if is_linked || self.named.contains(path) => Role::Listed,
            _ if self.named.is_link(path) => Role::GitWay,
            (b"modules" | b"worktrees", _) if in_git => Role::GitWay,
            (_, Some(Role::GitWay)) if !in_git => Role::GitWay,
            (_, Some(Role::Listed)) => Role::Listed,
            _ => match self.reach(path, name) {
                Reach::Within => Role::Listed,
                Reach::Above => Role::Way,
                Reach::Apart if self.named.leads_through(path) => Role::Way,
                Reach::Apart => return None,
            },
        };
        // `.git/hooks` in the policy stands for the hooks of every git folder, whatever that is called.
        let lifted =
            list.lifts(self.scope.relative(path)) || in_git && list.lifts(&Path::new(".git").join(name));
        let opened = !matches!(role, Role::DotGit | Role::Way | Role::GitWay)
            && self.scope.opened.iter().any(|opened| opened == path);
        (!lifted && !opened).then_some(role)
    }

    fn reach(&self, path: &Path, name: &OsStr) -> Reach {
        let (list, relative) = (self.scope.policy.protected(), self.scope.relative(path));
        if !list.mentions(name.as_bytes()) || relative.is_absolute() {
            return Reach::Apart;
        }
        // A branch may have any name.
        if relative.iter().skip_while(|name| *name != ".git").any(|name| name == "refs") {
            return Reach::Apart;
        }
        // A repository is a project of its own, even among the dependencies.
        let own = self.named.within_work_tree(path).map_or(Reach::Apart, |inside| list.reach(inside));
        list.reach(relative).max(own)
    }
}
