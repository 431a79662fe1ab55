//! Says what is vouched for, and so may cross to the host without a question.
//!
//! Besides a yes and a commit that no jail made, these cross: what the user had before git replaced it; a hook named
//! `*.sample`; JSON that was only reformatted; a worktree's `commondir` that holds `../..`; a `.git` file that leads by no symlink into the project or
//! its git directory; and another worktree's file that equals the project's own.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use super::git_config;
use super::sync::SyncRound;
use crate::baseline::protected::Role;
use crate::files::version;
use crate::files::version::{Version, digest};
use crate::git::tracked;
use host::git::git_folder;
use host::git::git_folder::{CONFIGS, OWN_COMMON_FOLDER};
use host::resolve::resolve_from;

/// One file's step from the version that the host may have to another.
pub(crate) struct ProposedChange<'a> {
    pub(crate) file: &'a Path,
    pub(crate) role: Role,
    pub(crate) base: Option<&'a Version>,
    pub(crate) proposed: Option<&'a Version>,
    /// It may be git's work: one in the jail has just run, or the change is to the real file, where the user's works.
    pub(crate) is_gits: bool,
}

impl SyncRound<'_> {
    /// What the host may have at the file: the proposed version, its own, or for a config something between.
    pub(super) fn admit(&mut self, step: &ProposedChange) -> Option<Version> {
        let ProposedChange { file, role, base, proposed, .. } = *step;
        let is_made = self.record.is_made(file);
        if self.fixed.iter().any(|fixed| file.starts_with(fixed) && *file != *fixed) {
            return base.cloned();
        }
        let receipt = self.record.receipts.iter().position(|receipt| *receipt == digest(file, proposed));
        if receipt.and_then(|at| self.record.receipts.remove(at)).is_some() || is_made && proposed.is_none() {
            // A switch back may bring the version that this one replaces.
            self.memory.note_superseded(file, base.filter(|_| role == Role::Listed));
            return proposed.cloned();
        }
        let is_vouched = match role {
            Role::Config => {
                let address_chooses_key = || {
                    let git = self.scope.places.project.git_folder().ok().flatten();
                    git.is_some_and(|git| file.starts_with(git))
                        && credentials::signing::address_chooses_key(&self.scope.git_settings)
                };
                return git_config::admit(file, base, proposed, is_made, address_chooses_key);
            }
            Role::Pointer => proposed.is_some_and(|pointer| self.leads_inward(file, pointer)),
            Role::Hooks if file.extension().is_some_and(|ending| ending == "sample") => true,
            Role::Hooks | Role::Listed => {
                self.is_ordinary(file, proposed)
                    || is_reformatted(file, base, proposed)
                    || self.is_twin(file, proposed)
                    || self.is_from_git(step)
            }
        };
        if is_vouched { proposed.cloned() } else { base.cloned() }
    }

    /// It only shares a folder with what is protected.
    fn is_ordinary(&self, file: &Path, proposed: Option<&Version>) -> bool {
        !self.found.protects(self.scope, file)
            && !proposed.is_some_and(Version::is_link)
            && !self.found.roots.contains_key(file)
    }

    fn is_from_git(&mut self, step: &ProposedChange) -> bool {
        let ProposedChange { file, role, base, proposed, is_gits } = *step;
        let is_deletable = proposed.is_none() && role == Role::Listed && !self.is_tracked(file);
        let earlier = self.memory.superseded.iter().filter(|(path, _)| path == file);
        let earlier = Vec::from_iter(earlier.map(|(_, old)| old));
        let is_vouched = match (base, proposed) {
            // What the user had earlier in this run, as when they commit it and switch away.
            (_, Some(version)) if earlier.contains(&version) => self.history.is_stored(file, version),
            (_, Some(version)) => {
                self.history.has(file, proposed)
                    || base.is_some_and(|now| {
                        self.history.is_merge(file, version, &[&earlier[..], &[now]].concat())
                    })
            }
            // No commit has an untracked file, so its absence counts only if git can bring it back.
            (Some(old), None) if is_deletable => {
                is_gits && self.history.is_stored(file, old)
                    || self.history.has(file, base) && self.history.has(file, None)
            }
            (_, None) => false,
        };
        // So that a stash or a hook can put back the user's own edit.
        if is_vouched && base.is_some() {
            self.record.add_receipt(digest(file, base));
            self.memory.note_superseded(file, base);
        }
        is_vouched
    }

    pub(super) fn is_tracked(&mut self, file: &Path) -> bool {
        let Some(work_tree) = self.found.work_tree_of(file) else { return false };
        let names = self.tracked.entry(work_tree.to_owned()).or_insert_with(|| tracked::names(work_tree));
        file.strip_prefix(work_tree).is_ok_and(|inside| names.contains(inside.as_os_str().as_bytes()))
    }

    /// Whether it is another work tree's copy of a file that the project has.
    fn is_twin(&self, file: &Path, proposed: Option<&Version>) -> bool {
        let inside = self.found.work_tree_of(file).and_then(|top| file.strip_prefix(top).ok());
        inside.map(|inside| self.scope.roots[0].join(inside)).is_some_and(|original| {
            let root = self.found.root_of(&original).filter(|_| original != file && proposed.is_some());
            let base = root.and_then(|root| {
                Some(version::below(&self.shadows.shadow(root).base, original.strip_prefix(root).ok()?))
            });
            base.is_some_and(|base| version::read(&base).is_ok_and(|own| own.as_ref() == proposed))
        })
    }

    /// Whether a pointer leads, by no symlink of the jail's, to a git folder that is itself protected.
    fn leads_inward(&self, file: &Path, pointer: &Version) -> bool {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return false };
        if pointer.is_link() {
            return CONFIGS.iter().any(|config| name == *config)
                && pointer.bytes == git_folder::config_link(name).as_os_str().as_bytes();
        }
        if name == "commondir" {
            let is_linked =
                file.ancestors().nth(3).is_some_and(|common| self.found.git_folders.contains(common));
            return pointer.bytes == OWN_COMMON_FOLDER
                || is_linked && git_folder::path_in(&pointer.bytes).as_os_str() == "../..";
        }
        git_folder::pointer(&pointer.bytes).filter(|_| name == ".git").is_some_and(|target| {
            let mut down = target.components().skip_while(|part| !matches!(part, Component::Normal(_)));
            let found = resolve_from(folder, target);
            down.all(|part| part != Component::ParentDir)
                && found.links.is_empty()
                && self.scope.contains(&found.path)
                && (found.exists || self.init_channel.is_some())
        })
    }
}

/// Whether both are strict JSON, and differ only in the white space between its tokens.
fn is_reformatted(file: &Path, base: Option<&Version>, proposed: Option<&Version>) -> bool {
    let tokens = |version: &Version| {
        serde_json::from_slice::<serde::de::IgnoredAny>(&version.bytes).ok()?;
        let (mut is_quoted, mut is_escaped) = (false, false);
        let kept = version.bytes.iter().copied().filter(|byte| {
            is_quoted ^= *byte == b'"' && !is_escaped;
            is_escaped = *byte == b'\\' && !is_escaped;
            is_quoted || !byte.is_ascii_whitespace()
        });
        // As a script, even JSON means something else with other line ends.
        (version.git_mode() == 0o100644).then(|| Vec::from_iter(kept))
    };
    file.extension().is_some_and(|ending| ending == "json")
        && base.and_then(tokens).is_some_and(|old| proposed.and_then(tokens) == Some(old))
}

/// Whether the steps that remain of a rebase or a cherry-pick run a program of the writer's choosing.
pub(crate) fn runs_program(file: &Path, text: &[u8]) -> bool {
    let is_exec = |line: &[u8]| {
        matches!(line.trim_ascii_start().split(u8::is_ascii_whitespace).next(), Some(b"exec" | b"x"))
    };
    match file.ends_with("git-rebase-todo") {
        true => text.split(|byte| *byte == b'\n').any(is_exec),
        // git runs a strategy with a slash in its name from the work tree.
        false => text.contains(&b'/'),
    }
}
