//! Keeps track of the protected paths that were there before the jail.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use super::Finding;
use super::ledger::{Time, changed_at};
use super::role::Role;
use super::survey::{Survey, Turn};

#[derive(Clone, Copy)]
pub struct Held {
    pub role: Role,
    pub is_link: bool,
    /// With the time of birth, since an inode's number is soon used again.
    identity: (u64, Option<SystemTime>),
    changed: Time,
}

impl Held {
    fn of(about: &Metadata, role: Role) -> Self {
        let identity = (about.ino(), about.created().ok());
        Self { role, is_link: about.is_symlink(), identity, changed: changed_at(about) }
    }
}

impl Survey {
    pub fn hold(&mut self, path: &Path, about: &Metadata, role: Role) {
        self.held.insert(path.to_owned(), Held::of(about, role));
        self.made.remove(path);
        self.findings.push(Finding::Held);
        self.follow(path, about, role);
    }

    /// A mount falls off a path that the host replaces or removes. Only the host can have done that, so what it
    /// put there is held in turn. Returns whether one is missing, which an editor's save may mend in a moment;
    /// with `give_up`, the next file at such a path counts as new.
    pub fn check_held(&mut self, give_up: bool) -> bool {
        let mut missing = false;
        for (path, was) in self.held.clone() {
            match path.symlink_metadata() {
                Ok(about) if Held::of(&about, was.role).identity != was.identity => {
                    self.findings.push(Finding::Cover(path.clone()));
                    self.hold(&path, &about, was.role);
                    self.forget(&path);
                    path.parent().into_iter().for_each(|parent| self.queue(parent, Turn::Now));
                }
                Ok(about) if changed_at(&about) != was.changed => self.hold(&path, &about, was.role),
                Ok(_) => {}
                Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(_) if !give_up => missing = true,
                Err(_) => {
                    self.held.remove(&path);
                    self.forget(&path);
                    self.findings.push(Finding::Held);
                }
            }
        }
        missing
    }
}
