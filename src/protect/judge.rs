//! Decides on each protected path that the walk meets: hold it, let it be, or quarantine it.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, unlinkat};

use super::ledger::{changed_at, identify, now};
use super::role::Role;
use super::survey::{Folder, Phase, Survey};
use super::{Finding, MAX_JUDGED_BYTES, git_config};
use crate::store;
use crate::view::resolve::resolve_from;

/// For this many nanoseconds, a new empty file is taken to be waiting for its contents.
const BEING_WRITTEN: i64 = 500_000_000;
/// Of the paths that were covered late, since the ledger is read at each start.
const MAX_REMEMBERED: usize = 1000;

impl Survey {
    /// Whether it was at this place, as it is now, before any jail could write.
    fn is_old(&self, path: &Path, about: &Metadata, folder: &Folder) -> bool {
        // The last run would have seen it, so it was brought here from where it did not count.
        let is_smuggled = || {
            folder.suspect
                && changed_at(about) < self.past.ended
                && !path.ancestors().any(|above| self.past.knows(above) || self.late.contains(above))
        };
        // git's everyday writes make its folder look as if it had just been moved here.
        let was_judged = || self.past.judged.contains(&identify(path, about));
        (!folder.fresh && !is_smuggled() || was_judged())
            && !self.is_changed(about)
            && !self.made.contains(path)
    }

    /// For all but folders. Returns whether it has to be looked at again at the end.
    pub fn judge(&mut self, path: &Path, about: &Metadata, role: Role, folder: &Folder) -> bool {
        if self.held.contains_key(path) || matches!(role, Role::Way | Role::GitWay) && !about.is_symlink() {
            return false;
        }
        if folder.sealed {
            self.follow(path, about, role);
            return false;
        }
        if is_sample(path, role) && path.parent().is_some_and(|hooks| self.made.contains(hooks)) {
            return false;
        }
        // The user has changed what made it harmless, such as the file that it was a copy of.
        if self.is_between_runs() && self.made.contains(path) && !self.is_harmless(path, about, role) {
            self.made.remove(path);
        }
        let is_old = self.is_old(path, about, folder) && folder.repository != Some(false);
        // The jail's own rebase writes these all the time.
        if role == Role::Rebase && !about.is_symlink() && (is_old || self.phase != Phase::After) {
            return true;
        }
        if self.is_vouched_for(path) || is_old && self.phase == Phase::Before {
            self.hold(path, about, role);
            return false;
        }
        if is_old || self.quarantine.was_accepted(path) {
            // The user has replaced it with another that they accept, and its cover fell off.
            let changed = changed_at(about);
            if !is_old && self.accepted.insert(path.to_owned(), changed) != Some(changed) {
                self.late.remove(path);
            }
            self.cover_late(path, about, role);
        } else if self.phase == Phase::During && about.len() == 0 && now() - changed_at(about) < BEING_WRITTEN
        {
            self.unsettled.extend(path.parent().map(Path::to_owned));
        } else if self.is_harmless(path, about, role) {
            self.note_made(path, about, role);
        } else {
            self.confine(path, "it is new, and this machine could run it");
        }
        true
    }

    /// Returns whether the folder is now sealed. In any other, each file is judged alone, so that a program which
    /// is filling it, such as `git clone`, does not lose it halfway.
    pub fn judge_folder(&mut self, path: &Path, about: &Metadata, folder: &Folder) -> bool {
        let Some(role @ (Role::Listed | Role::Hook)) = folder.role.filter(|_| !folder.sealed) else {
            return false;
        };
        if self.scope.policy.protected().lifts_below(self.scope.relative(path)) {
            return false;
        }
        if self.held.contains_key(path) {
            return true;
        }
        let is_old = self.is_old(path, about, folder);
        if self.is_vouched_for(path) || is_old && self.phase == Phase::Before {
            self.hold(path, about, role);
            return true;
        }
        if is_old {
            self.cover_late(path, about, role);
        } else {
            self.note_made(path, about, role);
        }
        false
    }

    pub fn judge_too_deep(&mut self, path: &Path, about: &Metadata, folder: &Folder) {
        match (folder.sealed, self.is_old(path, about, folder), self.phase) {
            (true, ..) => {}
            (_, true, Phase::Before) => self.hold(path, about, Role::Listed),
            (_, true, _) => self.cover_late(path, about, Role::Listed),
            _ => self.confine(path, "it is too deep to search"),
        }
    }

    /// Whether a run that crashed, or one that still goes on, has kept its jail from it.
    fn is_vouched_for(&self, path: &Path) -> bool {
        self.past.in_force && self.past.held.contains(path.as_os_str())
    }

    /// The jail may have opened it before the cover, so it is still judged by its age.
    fn cover_late(&mut self, path: &Path, about: &Metadata, role: Role) {
        let is_covered = path.ancestors().skip(1).any(|above| self.late.contains(above));
        if self.judged.len() < MAX_REMEMBERED
            && !self.is_changed(about)
            && self.judged.insert(identify(path, about))
        {
            self.findings.push(Finding::Held);
        }
        if !is_covered && self.late.insert(path.to_owned()) {
            self.findings.push(Finding::Cover(path.to_owned()));
        }
        self.follow(path, about, role);
    }

    fn is_harmless(&self, path: &Path, about: &Metadata, role: Role) -> bool {
        if is_sample(path, role) {
            return true;
        }
        // Through a second name it could be changed after it is held.
        if about.nlink() > 1 {
            return false;
        }
        let Ok(Some(text)) = store::read_no_follow(path, MAX_JUDGED_BYTES) else { return false };
        match role {
            Role::Config => git_config::is_harmless(&text, path),
            Role::CommonDir => {
                let common = path.ancestors().nth(3).and_then(|common| self.folders.get(common));
                without_line_end(&text) == b"../.."
                    && common.is_some_and(|common| common.repository.is_some())
            }
            Role::DotGit => self.points_inward(path, &text),
            // git runs a strategy with a slash in its name from the work tree.
            Role::Rebase if path.ends_with("strategy") || path.ends_with("opts") => !text.contains(&b'/'),
            Role::Rebase => !text.split(|byte| *byte == b'\n').any(is_exec),
            Role::Listed => self.is_twin(path, &text),
            Role::Hook | Role::Way | Role::GitWay => false,
        }
    }

    /// Whether a `.git` file leads, by no symlink, to a folder that is itself searched.
    fn points_inward(&self, path: &Path, text: &[u8]) -> bool {
        let (Some(target), Some(folder)) = (pointer(text), path.parent()) else { return false };
        let mut down = target.components().skip_while(|part| !matches!(part, Component::Normal(_)));
        let found = resolve_from(folder, target);
        down.all(|part| part != Component::ParentDir)
            && found.links.is_empty()
            && self.scope.contains(&found.path)
            && (found.exists || self.phase == Phase::During)
    }

    /// Whether it is another work tree's copy of a file that the project already has.
    fn is_twin(&self, path: &Path, text: &[u8]) -> bool {
        self.named.within_work_tree(path).map(|inside| self.scope.roots[0].join(inside)).is_some_and(
            |original| {
                self.is_trusted(&original)
                    && store::read_no_follow(&original, MAX_JUDGED_BYTES)
                        .is_ok_and(|own| own.as_deref() == Some(text))
            },
        )
    }

    pub fn confine(&mut self, path: &Path, reason: &'static str) {
        let Some(parent) = path.parent() else { return };
        self.unlocked.open(parent, 0o700);
        self.unlocked.open(path, 0o700);
        match self.quarantine.take(path) {
            Err(gone) if gone.kind() == std::io::ErrorKind::NotFound => {}
            outcome => self.findings.push(Finding::Confined { path: path.to_owned(), reason, outcome }),
        }
        self.late.remove(path);
        self.made.remove(path);
        self.emptied.insert(parent.to_owned());
    }

    /// Removes the folders that the jail made only to hold what is now in quarantine.
    pub fn remove_emptied(&mut self) {
        let is_made = |path: &&Path| {
            let folder = self.folders.get(*path);
            folder.is_some_and(|folder| folder.fresh && matches!(folder.role, Some(Role::Listed | Role::Way)))
        };
        for path in self.emptied.iter().rev().flat_map(|path| path.ancestors().take_while(is_made)) {
            if let (Some(Ok(parent)), Some(name)) = (path.parent().map(store::open_handle), path.file_name())
            {
                let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
            }
        }
    }
}

/// The path in a `.git` file.
pub fn pointer(text: &[u8]) -> Option<&Path> {
    let named = without_line_end(text.strip_prefix(b"gitdir: ")?);
    (!named.contains(&0)).then(|| Path::new(OsStr::from_bytes(named)))
}

pub fn without_line_end(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1)]
}

fn is_sample(path: &Path, role: Role) -> bool {
    role == Role::Hook && path.extension().is_some_and(|end| end == "sample")
}

fn is_exec(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start().split(u8::is_ascii_whitespace).next(), Some(b"exec" | b"x"))
}
