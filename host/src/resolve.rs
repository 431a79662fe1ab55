//! Resolves a path as the kernel would, but also one that does not exist yet, and says which symlinks it met.

use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Where a path leads.
#[derive(Clone)]
pub struct Resolved {
    /// The absolute path, without symlinks.
    pub path: PathBuf,
    /// Whether anything is there.
    pub exists: bool,
    /// Where each symlink is, and what it holds.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Resolves an absolute path.
pub fn resolve(path: &Path) -> Resolved {
    resolve_from(Path::new("/"), path)
}

/// Resolves `path` from `base`, which must be resolved already.
pub fn resolve_from(base: &Path, path: &Path) -> Resolved {
    if let Some(found) = without_links(base, path) {
        return found;
    }
    let mut found = Resolved { path: base.to_owned(), exists: true, links: Vec::new() };
    found.walk(path);
    found
}

/// Most paths hold no symlink, which the kernel can tell in one call where a walk takes one for each part.
fn without_links(base: &Path, path: &Path) -> Option<Resolved> {
    let mut whole = PathBuf::with_capacity(base.as_os_str().len() + path.as_os_str().len() + 1);
    whole.push(base);
    for part in path.components() {
        match part {
            Component::ParentDir => return None,
            Component::CurDir => {}
            _ => whole.push(part),
        }
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let exists = match openat2(CWD, &whole, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(_) => true,
        // A symlink before the missing part would have given ELOOP.
        Err(Errno::NOENT) => false,
        Err(_) => return None,
    };
    Some(Resolved { path: whole, exists, links: Vec::new() })
}

impl Resolved {
    fn walk(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::RootDir => self.path = "/".into(),
                Component::ParentDir => drop(self.path.pop()),
                Component::Normal(name) => {
                    self.path.push(name);
                    if self.exists {
                        self.follow();
                    }
                }
                _ => {}
            }
        }
    }

    fn follow(&mut self) {
        match self.path.read_link() {
            Ok(target) if self.links.len() < MAX_LINKS => {
                self.links.push((self.path.clone(), target.clone()));
                self.path.pop();
                self.walk(&target);
            }
            // EINVAL: it is there and is no symlink.
            other => self.exists = other.is_err_and(|cause| cause.kind() == std::io::ErrorKind::InvalidInput),
        }
    }
}

/// Takes `..` by its spelling, so the path need not exist.
pub fn absolute(base: &Path, path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in base.join(path).components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            _ => whole.push(part),
        }
    }
    whole
}
