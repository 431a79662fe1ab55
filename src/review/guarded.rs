//! Whether a changed path is protected: by its name, or because something protected on the host leads to it. Only
//! the folders above the path are looked at.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use policy::Policy;

use super::git_settings::GitSettings;
use crate::places::Places;
use crate::project::Project;
use crate::view::resolve::resolve;

/// How the names of git's hooks begin, for a `core.hooksPath` that names a work tree itself.
const HOOKS: &str = "applypatch-msg commit-msg post- pre- prepare-commit-msg proc-receive push-to- reference-transaction sendemail- update";

#[derive(Default)]
pub struct Guarded {
    /// A run's own. Otherwise it is read if there is a change that no run has judged.
    policy: OnceCell<Arc<Policy>>,
    seen: RefCell<HashSet<PathBuf>>,
    /// These are absolute, and have no symlink above them.
    named: RefCell<BTreeSet<PathBuf>>,
    links: RefCell<BTreeSet<PathBuf>>,
    hooks_at_top: RefCell<BTreeSet<PathBuf>>,
}

impl Guarded {
    pub fn by(policy: &Arc<Policy>) -> Self {
        Self { policy: policy.clone().into(), ..Self::default() }
    }

    pub fn protects(&self, home: &Path, root: &Path, path: &Path) -> Result<bool> {
        let policy = match self.policy.get() {
            Some(policy) => policy,
            None => {
                let read = super::policy(&Places::find()?)?;
                self.policy.get_or_init(|| read.into())
            }
        };
        for above in path.ancestors().skip(1) {
            if self.seen.borrow_mut().insert(above.to_owned()) {
                self.look_in(policy, home, root, above);
            }
        }
        let whole = root.join(path);
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let is_hook = whole.parent().is_some_and(|folder| self.hooks_at_top.borrow().contains(folder))
            && !name.contains(&b'.')
            && HOOKS.split(' ').any(|start| name.starts_with(start.as_bytes()));
        let is_named = whole.ancestors().any(|above| self.named.borrow().contains(above));
        let is_led_to = is_hook || is_named || self.links.borrow().contains(&whole);
        Ok(policy.is_protected(path) || is_led_to && !policy.protected().lifts(path))
    }

    /// Whether a symlink at `path` would decide what the host finds at a protected path below it.
    pub fn is_on_the_way(&self, root: &Path, path: &Path) -> bool {
        let whole = root.join(path);
        self.named.borrow().iter().any(|named| named.starts_with(&whole))
            || self.policy.get().is_some_and(|policy| policy.protected().reach(path) != policy::Reach::Apart)
    }

    fn look_in(&self, policy: &Policy, home: &Path, root: &Path, inside: &Path) {
        let folder = root.join(inside);
        if !inside.as_os_str().is_empty() && folder.join(".git").symlink_metadata().is_err() {
            return;
        }
        let git = Project { root: folder.clone() }.git_folder().ok().flatten();
        let settings = GitSettings::read(home, git.as_deref());
        let hooks = settings.core_paths("hookspath").into_iter().filter(|path| !path.as_os_str().is_empty());
        for hooks in hooks.chain(git.map(|git| git.join("hooks"))).map(|path| folder.join(path)) {
            if !self.name(&folder, &hooks) {
                self.hooks_at_top.borrow_mut().insert(resolve(&hooks).path);
                continue;
            }
            for hook in symlinks(&hooks) {
                self.name(&folder, &hook);
            }
        }
        let monitors = settings.core_paths("fsmonitor").into_iter().filter(|path| path.iter().count() > 1);
        let protected = |link: &PathBuf| link.strip_prefix(root).is_ok_and(|link| policy.is_protected(link));
        for path in monitors.chain(settings.files).chain(symlinks(&folder).filter(protected)) {
            self.name(&folder, &folder.join(path));
        }
    }

    /// Protects where `path` leads and the symlinks on the way, unless that takes in the whole work tree.
    fn name(&self, work_tree: &Path, path: &Path) -> bool {
        let found = resolve(path);
        self.links.borrow_mut().extend(found.links.into_iter().map(|(link, _)| link));
        let is_part = !work_tree.starts_with(&found.path);
        self.named.borrow_mut().extend(is_part.then_some(found.path));
        is_part
    }
}

fn symlinks(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
}
