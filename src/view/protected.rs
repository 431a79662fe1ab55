//! Puts a mount on each protected path that exists.

use std::path::PathBuf;

use jail::Source;

use super::View;
use super::tree::Region;
use crate::environment::Environment;
use crate::protect::git_config::GitConfigs;
use crate::protect::{Guard, Hold};

impl View<'_> {
    /// The paths that the user made writable by name, and so took out of protection.
    pub fn opened(&self) -> Vec<PathBuf> {
        self.shown.iter().filter(|path| self.tree.changes_host(path)).cloned().collect()
    }

    /// Comes after all that hides or seals a path. Returns the git configs of which the jail has private copies.
    pub fn hold(
        &mut self,
        guard: &Guard,
        configs: &GitConfigs,
        environment: &mut Environment,
    ) -> Vec<PathBuf> {
        let mut private = Vec::new();
        for (path, hold) in guard.holds() {
            match hold {
                Hold::GitConfig if self.keep_git_config_private(configs, path).is_ok() => {
                    private.push(path.to_owned());
                }
                Hold::Mask => self.tree.mask(path),
                _ if !self.tree.changes_host(path) => {}
                Hold::PinLink if self.tree.shows_unchanged(path) => {
                    let link = Source::Elsewhere { from: path.to_owned(), writable: false };
                    self.tree.set(path, Region::Fixed(link));
                }
                Hold::PinLink => {}
                Hold::Seal | Hold::GitConfig => self.tree.seal(path),
            }
        }
        // husky rewrites its hooks at every `npm install`, which would fail with it.
        let husky = self.places.project.root.join(".husky");
        if husky.is_dir() && !self.tree.changes_host(&husky) {
            environment.variables.entry("HUSKY".into()).or_insert("0".into());
        }
        private
    }
}
