//! Puts the jail's own copy over each protected path, and over each file of the project that holds secrets.

use std::path::{Path, PathBuf};

use changes::covers::CoveredFiles;
use jail::Node;

use crate::View;
use changes::protect::ProtectedMount;

impl View<'_> {
    /// The paths that the user made writable by name, and so took out of protection.
    pub fn writable_by_name(&self) -> Vec<PathBuf> {
        self.shown.iter().filter(|path| self.requests.writes_reach_host(path)).cloned().collect()
    }

    /// The paths at or below `roots` that are hidden, replaced or read-only so far.
    pub fn restricted_paths(&self, roots: &[PathBuf]) -> Vec<PathBuf> {
        roots.iter().flat_map(|root| self.requests.restricted_in(root)).collect()
    }

    /// The paths that the policy hides where only a mount can do that.
    pub fn hidden_by_mounts(&self) -> impl Iterator<Item = PathBuf> {
        self.hidden.iter().filter(|path| self.requests.is_bind_mounted(path)).cloned()
    }

    /// Takes the logins out of a git config of the project's that has no shadow, as under `--review`.
    pub fn conceal_git_logins(&mut self) {
        let git = self.places.project.git_folder().ok().flatten();
        let config = git.map(|git| host::resolve::resolve(&host::git::git_folder::config_path(&git)).path);
        if let Some(config) =
            config.filter(|path| self.shows(path) && !self.is_shadowed(path) && path.is_file())
        {
            self.show_edited(&config, |real| changes::protect::without_logins(real, real));
        }
    }

    /// Requests the mounts that `changes` chose, parents first. Comes after all that hides a path or makes one
    /// read-only.
    pub fn mount_protected(&mut self, mounts: Vec<(PathBuf, ProtectedMount)>) {
        for (path, mount) in mounts {
            match mount {
                ProtectedMount::Mask => self.requests.mask(&path),
                ProtectedMount::Real => self.requests.show_past_shadow(&path),
                _ if !self.requests.writes_reach_host(&path) => {}
                ProtectedMount::Shadow { copy, is_writable, is_pinned } => {
                    self.shadow(&path, copy, is_writable);
                    if !is_pinned {
                        self.requests.unpinned.insert(path);
                    }
                }
                ProtectedMount::ReadOnly if path.is_symlink() => self.shadow(&path, path.clone(), false),
                ProtectedMount::ReadOnly => self.requests.make_read_only(&path),
            }
        }
    }
}

impl CoveredFiles for View<'_> {
    fn is_visible(&self, path: &Path) -> bool {
        self.shows(path)
    }

    fn is_unlisted(&self, path: &Path) -> bool {
        self.requests.is_unlisted(path) && self.requests.replacement_at(path).is_none()
    }

    fn is_written_through(&self, path: &Path) -> bool {
        self.requests.writes_reach_host(path)
    }

    fn is_shadowed(&self, path: &Path) -> bool {
        self.requests.is_shadowed(path)
    }

    fn shown_at(&self, path: &Path) -> Vec<u8> {
        self.requests.replacement_at(path).unwrap_or_default().to_vec()
    }

    fn cover_with_text(&mut self, path: &Path, contents: Vec<u8>) {
        self.requests.put(path, Node::File { mode: 0o600, contents });
    }

    fn cover_with_copy(&mut self, path: &Path, copy: PathBuf) {
        self.shadow(path, copy, true);
        if path.starts_with(&self.places.project.root) {
            self.requests.unpinned.insert(path.into());
        }
    }
}
