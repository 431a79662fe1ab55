//! Mounts over a path in a jail that is running.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use jail::Door;

/// Paths are as the jail sees them, and may pass through no symlink. A final symlink is not followed.
#[derive(Clone)]
pub struct Cover(Arc<Door>);

impl Cover {
    pub fn new(door: Arc<Door>) -> Self {
        Self(door)
    }

    /// Shows `source` at `path`, read-only. It succeeds if the jail has ended, since nothing is left to keep out.
    pub fn show(&self, source: &Path, path: &Path) -> io::Result<()> {
        match self.0.mount(source, path) {
            Err(ended) if ended.kind() == ErrorKind::NotConnected => Ok(()),
            other => other,
        }
    }
}
