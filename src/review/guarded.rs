//! Whether a changed path is protected: by its name, or because something protected on the host leads to it. Only
//! the folders above the path are looked at. What leads to it from elsewhere is known from the search at a run's start.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use policy::Policy;

use super::git_settings::GitSettings;
use crate::git_config::Setting;
use crate::places::Places;
use crate::project::Project;
use crate::protect;
use crate::view::resolve::resolve;

#[derive(Default)]
pub struct Guarded {
    /// A run's own. Otherwise it is read if there is a change that no run has judged.
    policy: OnceCell<Arc<Policy>>,
    /// Where that search has left its findings.
    surveyed: PathBuf,
    seen: RefCell<HashSet<PathBuf>>,
    /// These are absolute, and have no symlink above them.
    named: RefCell<BTreeSet<PathBuf>>,
    links: RefCell<BTreeSet<PathBuf>>,
}

impl Guarded {
    pub fn new(places: &Places, policy: Option<&Arc<Policy>>) -> Self {
        let policy = policy.cloned().map_or_else(OnceCell::new, OnceCell::from);
        Self { policy, surveyed: protect::folder(places), ..Self::default() }
    }

    pub fn protects(&self, home: &Path, root: &Path, path: &Path) -> Result<bool> {
        let policy = match self.policy.get() {
            Some(policy) => policy,
            None => {
                let read = super::policy(&Places::find()?)?;
                self.policy.get_or_init(|| read.into())
            }
        };
        if self.seen.borrow().is_empty() {
            self.named.borrow_mut().extend(protect::last_held(&self.surveyed));
        }
        for above in
            path.ancestors().skip(1).take_while(|above| self.seen.borrow_mut().insert(above.to_path_buf()))
        {
            self.look_in(policy, home, root, above);
        }
        let whole = root.join(path);
        let is_named = whole.ancestors().any(|above| self.named.borrow().contains(above));
        let is_led_to = is_named || self.links.borrow().contains(&whole);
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
        let commands =
            settings.paths(Setting::is_command).into_iter().chain(git.map(|git| git.join("hooks")));
        for command in commands.map(|path| folder.join(path)) {
            let hooks: Vec<_> = match self.name(&folder, &command) {
                true => symlinks(&command).collect(),
                false => protect::hooks_in(&command).collect(),
            };
            for hook in hooks {
                self.name(&folder, &hook);
            }
        }
        let protected = |link: &PathBuf| link.strip_prefix(root).is_ok_and(|link| policy.is_protected(link));
        for path in settings.files.into_iter().chain(symlinks(&folder).filter(protected)) {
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
