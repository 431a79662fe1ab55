//! What the jail's git finds in place of the host's files: private copies of its configs, above all.

use std::path::Path;

use anyhow::Result;
use jail::Source;

use super::View;
use super::tree::Region;
use crate::environment::Environment;
use crate::protect::git_config::{COPIES, GitConfigs, LINKS};
use crate::work_trees::WorkTrees;

impl View<'_> {
    /// Comes after all that hides or seals a path. Covers the project's own config, and makes room for more.
    pub fn provide_git_configs(&mut self, configs: &GitConfigs) -> Result<()> {
        for (at, from, writable) in [(COPIES, configs.copies(), true), (LINKS, configs.links(), false)] {
            self.tree.set(Path::new(at), Region::Fixed(Source::Elsewhere { from, writable }));
        }
        match self.places.project.git_folder() {
            Ok(Some(git)) => self.keep_git_config_private(configs, &git.join("config")),
            _ => Ok(()),
        }
    }

    /// Comes after all that hides a path. git deletes the index of a work tree whose `.git` it cannot see.
    pub fn mark_work_trees(&mut self, work_trees: &WorkTrees) {
        for dot_git in work_trees.dot_gits() {
            if !self.tree.shows_unchanged(&dot_git) {
                let text = b"egressjail does not show this work tree. --ro or --rw does.\n";
                self.tree.set(&dot_git, Region::Fixed(Source::File(text.into())));
            }
        }
    }

    pub fn provide_git_logins(&mut self, environment: &Environment) {
        if let Some(settings) = &environment.git_logins {
            self.put_file(Path::new(crate::git_login::FILE), settings.clone().into());
        }
    }

    /// Does nothing unless `config` is a regular file that the jail could change.
    pub fn keep_git_config_private(&mut self, configs: &GitConfigs, config: &Path) -> Result<()> {
        if self.tree.changes_host(config)
            && self.tree.shows_unchanged(config)
            && config.symlink_metadata().is_ok_and(|about| about.is_file())
        {
            let from = configs.add(config)?;
            self.tree.set(config, Region::Fixed(Source::Elsewhere { from, writable: false }));
        }
        Ok(())
    }
}
