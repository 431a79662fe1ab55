//! A file with a mount on it cannot be unlinked or renamed onto, and git writes by unlinking. So while a program that
//! does this runs, the covers of the single files that it may write are off, and what it leaves there is judged.
//! The cover of a folder that holds anything of the user's is never lifted, nor that of a file with a secret.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::keeper::ShadowKeeper;
use super::stand_ins::Concealer;
use super::sync::{GRACE, SyncRound};
use crate::baseline::protected::Role;
use crate::files::folder::Folder;
use crate::files::stamp::{Time, now};
use crate::files::version;
use crate::files::version::WORK_TREES;
use crate::files::version::{KEEP, Version, Write};
use crate::git::ignore::Rules;
use config::layers::trust;
use host::places::PROJECT_POLICY;
use host::process::Process;
use host::resolve::absolute;

/// The subcommands that write tracked files themselves. `pull`, `bisect` and `submodule` run one of them.
const WRITERS: &str = "am apply checkout checkout-index cherry-pick merge mv read-tree rebase reset restore revert rm \
    sparse-checkout stash switch";

/// Which files a program may replace.
pub(crate) enum WriteIntent {
    /// The tracked ones of the work tree around this folder.
    Tracked(PathBuf),
    /// Those at or below this folder, as `git clean` does. It also tries to remove the folders.
    Untracked(PathBuf),
    Named(Vec<PathBuf>),
    /// The config of the repository here. No cover is lifted, but what `git init` leaves must be mended before the next
    /// program reads it.
    Config(PathBuf),
    /// These, and with `is_recursive` all below them, as far as they are the jail's own work.
    Removed {
        paths: Vec<PathBuf>,
        is_recursive: bool,
    },
    /// The same for a work tree, which git keeps if it has changes, unless `is_forced`.
    WorkTree {
        path: PathBuf,
        is_forced: bool,
    },
}

impl WriteIntent {
    pub(crate) fn of(arguments: &[String], folder: &Path) -> Option<Self> {
        let (program, rest) = arguments.split_first()?;
        let program = program.rsplit('/').next()?;
        let named = || Vec::from_iter(rest.iter().map(|word| absolute(folder, word.as_ref())));
        let has_option = |letter| rest.iter().any(|word| word.starts_with('-') && word.contains(letter));
        match program {
            "sed" | "perl" if has_option('i') => Some(Self::Named(named())),
            "mv" | "install" => Some(Self::Named(Vec::from_iter(named().pop()))),
            "rm" => {
                let is_recursive =
                    rest.iter().any(|word| word == "--recursive" || is_short_option(word, &['r', 'R']));
                Some(Self::Removed { paths: named(), is_recursive })
            }
            "rimraf" => Some(Self::Removed { paths: named(), is_recursive: true }),
            // With any test among its arguments, it would leave the folders.
            "find"
                if rest.last()? == "-delete" && rest.iter().filter(|it| it.starts_with('-')).count() == 1 =>
            {
                Some(Self::Removed { paths: named(), is_recursive: true })
            }
            _ if rest.first().is_some_and(|word| word == "mcp") => {
                Some(Self::Named(vec![folder.join(".mcp.json")]))
            }
            _ => {
                let (git, folder) = crate::git::command::parse(arguments, folder)?;
                let has = |long, short| {
                    git.arguments.iter().any(|word| word == long || is_short_option(word, &[short]))
                };
                if git.subcommand == "worktree" && git.arguments.first()? == "remove" {
                    let path = git.arguments[1..].iter().find(|word| !word.starts_with('-'))?;
                    return Some(Self::WorkTree {
                        path: absolute(&folder, path.as_ref()),
                        is_forced: has("--force", 'f'),
                    });
                }
                if git.subcommand == "init" {
                    return Some(Self::Config(folder));
                }
                let only_reads = git.subcommand == "stash"
                    && git.arguments.first().is_some_and(|it| it == "list" || it == "show");
                let writes = WRITERS.split_whitespace().any(|known| known == git.subcommand) && !only_reads;
                (git.subcommand == "clean" && !has("--dry-run", 'n'))
                    .then(|| Self::Untracked(folder.clone()))
                    .or(writes.then_some(Self::Tracked(folder)))
            }
        }
    }

    /// Whether it could concern this jail at all.
    pub(crate) fn matters(&self, keeper: &ShadowKeeper) -> bool {
        match self {
            Self::Tracked(folder) | Self::Untracked(folder) | Self::Config(folder) => {
                keeper.scope.contains(folder)
            }
            Self::Named(paths) => paths.iter().any(|path| keeper.found.roots.contains_key(path)),
            Self::Removed { .. } | Self::WorkTree { .. } => {
                keeper.found.roots.keys().any(|root| self.removes(root))
            }
        }
    }

    pub(crate) fn removes(&self, root: &Path) -> bool {
        match self {
            Self::Removed { paths, is_recursive: true } => paths.iter().any(|path| root.starts_with(path)),
            Self::Removed { paths, .. } => paths.iter().any(|path| root == path) && !root.is_dir(),
            Self::WorkTree { path, is_forced } => *is_forced && root.starts_with(path),
            _ => false,
        }
    }
}

fn is_short_option(word: &str, letters: &[char]) -> bool {
    word.strip_prefix('-').is_some_and(|rest| !rest.starts_with('-') && rest.contains(letters))
}

pub(crate) struct LiftedCovers {
    /// `None` for the run's own command, which ends with the jail.
    pub(crate) process: Option<Arc<Process>>,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) is_cleaning: bool,
}

impl LiftedCovers {
    pub(crate) fn is_over(&self) -> bool {
        self.process.as_deref().is_some_and(Process::has_ended)
    }
}

impl ShadowKeeper {
    /// Whether the host has nothing of its own at this root.
    pub(super) fn is_jails_own(&self, path: &Path) -> bool {
        let is_empty =
            || version::list(&self.shadows.shadow(path).base, path).is_ok_and(|base| base.files.is_empty());
        let is_placeholder = self.record.roots.get(path.as_os_str()).is_some_and(|root| root.is_placeholder);
        self.record.is_made(path)
            || is_placeholder && !self.record.claimed.contains(path.as_os_str()) && is_empty()
    }

    /// Returns the roots whose covers are off. Unless `may_swap`, one with a pending change stays covered.
    pub(super) fn lift(&mut self, need: &WriteIntent, may_swap: bool) -> Result<Vec<PathBuf>> {
        let is_single = |(path, role): &(&PathBuf, &Role)| {
            **role == Role::Listed
                && !self.fixed.iter().any(|fixed| path.starts_with(fixed))
                && path.symlink_metadata().is_ok_and(|it| !it.is_dir())
                && !Concealer::has_secrets(&self.shadows.shadow(path))
        };
        let is_within = |path: &Path, folder: &Path| {
            self.found.work_tree_of(&folder.join("x")).is_some_and(|top| path.starts_with(top))
        };
        let is_meant = |root @ (path, _): &(&PathBuf, &Role)| match need {
            WriteIntent::Tracked(folder) | WriteIntent::Untracked(folder) => {
                is_within(path, folder) && is_single(root)
            }
            WriteIntent::Named(paths) => paths.contains(path) && is_single(root),
            WriteIntent::Config(_) => false,
            WriteIntent::Removed { .. } | WriteIntent::WorkTree { .. } => {
                need.removes(path) && self.is_jails_own(path)
            }
        };
        let mut roots =
            Vec::from_iter(self.found.roots.iter().filter(is_meant).map(|(path, _)| path.clone()));
        match need {
            WriteIntent::Untracked(_) => self.mark_folders(true),
            WriteIntent::Removed { .. } | WriteIntent::WorkTree { .. } if !roots.is_empty() => {
                // What the shadows hold is about to be deleted, and never needs to be on the host for that.
                self.locked(|this, runs| this.sync(runs, &roots))?;
                for pending in self
                    .memory
                    .pending
                    .values_mut()
                    .filter(|it| it.file == it.root && roots.contains(&it.root))
                {
                    // The copy must stay, since it is how its mount is known.
                    pending.base.get_or_insert(Version::file(Vec::new()));
                }
                self.drop_pending(|pending| roots.contains(&pending.root), false)?;
            }
            _ => {}
        }
        if roots.is_empty() {
            return Ok(roots);
        }
        // The record says that they are within reach before they are.
        self.locked(|this, runs| {
            // What the host has changed so far is taken in while the cover still proves it.
            this.sync(runs, &roots)?;
            this.with_round(runs, |round| {
                roots.retain(|path| round.prepare_lift(path, need, may_swap).unwrap_or(false))
            });
            roots.iter().try_for_each(|path| this.swap_in_pending(path))
        })?;
        for path in &roots {
            let copy = self.shadows.shadow(path).copy;
            if let Some(init_channel) =
                self.init_channel.as_ref().filter(|_| self.memory.covers.remove(path).is_some())
            {
                // If the cover stays, the program reports a busy file.
                let _ = init_channel.unmount(&copy, path);
            }
        }
        Ok(roots)
    }

    /// Puts the jail's own version, if it has one, in the real file that it is about to see.
    fn swap_in_pending(&mut self, path: &Path) -> Result<()> {
        let has_pending = self.record.roots.get(path.as_os_str()).is_some_and(|root| root.has_pending);
        if has_pending && self.memory.covers.contains_key(path) {
            // After a kill, the real file must not pass for the user's, nor for the jail's before it is.
            self.shadows.write(&self.record)?;
            let own = version::read(&self.shadows.shadow(path).copy)?;
            version::write(path, "".as_ref(), own.as_ref(), Write::InPlaceOnHost)?;
        }
        self.record.roots.entry(path.into()).and_modify(|root| root.is_swapped |= has_pending);
        Ok(())
    }

    fn has_tracked_files(&self, folder: &Path) -> bool {
        let rules = Rules::new(&self.scope.places);
        Folder::open(self.scope.roots[0].clone())
            .is_ok_and(|host| rules.tracks_below(&host, self.scope.relative(folder)))
    }

    /// `git clean` fails at a folder that it cannot remove, and `git stash -u` with it. It leaves alone one that holds
    /// a repository, so while it runs each copy holds the outline of one, which git ignores.
    pub(super) fn mark_folders(&self, is_wanted: bool) {
        let covered =
            self.memory.covers.keys().filter(|path| self.found.roots.get(*path) == Some(&Role::Listed));
        let mounted = covered.flat_map(|path| {
            let work_trees =
                Some(path.with_file_name(WORK_TREES)).filter(|it| it.starts_with(path) && it.is_dir());
            let is_untracked = !is_wanted || !self.has_tracked_files(path);
            work_trees.into_iter().chain(is_untracked.then(|| self.shadows.shadow(path).copy))
        });
        for marker in
            mounted.filter(|folder| version::look(folder).is_ok_and(|it| it.is_some_and(|it| it.is_dir())))
        {
            let marker = marker.join(KEEP);
            let files = [
                (".gitignore", "*\n"),
                ("r/.git/HEAD", "ref: refs/heads/none\n"),
                ("r/.git/objects/_", ""),
                ("r/.git/refs/_", ""),
            ];
            let write = |(name, text): &(&str, &str)| {
                version::write(
                    &marker,
                    name.as_ref(),
                    Some(&Version::file(text.as_bytes().into())),
                    Write::ByRename,
                )
            };
            let _ =
                if is_wanted { files.iter().try_for_each(write) } else { std::fs::remove_dir_all(&marker) };
        }
    }
}

impl SyncRound<'_> {
    fn prepare_lift(&mut self, path: &Path, need: &WriteIntent, may_swap: bool) -> std::io::Result<bool> {
        let base = version::read(&self.shadows.shadow(path).base)?;
        let is_wanted = match need {
            WriteIntent::Tracked(_) => self.is_tracked(path),
            WriteIntent::Untracked(_) => !self.is_tracked(path),
            _ => true,
        };
        let root = self.record.roots.get_mut(path.as_os_str());
        let (Some(own), Some(root)) = (
            self.own,
            root.filter(|root| is_wanted && !root.is_read_only && (may_swap || !root.has_pending)),
        ) else {
            return Ok(false);
        };
        if path.ends_with(PROJECT_POLICY) {
            base.map(|base| trust::keep(&self.scope.places, path, &base.bytes)).transpose()?;
        }
        root.exposed_to.insert(own.into());
        root.lifted_by.insert(own.into());
        if root.grace_until == 0 {
            root.grace_until = now() + GRACE.as_nanos() as Time;
        }
        self.memory.deferred.entry(path.to_owned()).or_insert_with(std::time::Instant::now);
        Ok(true)
    }
}
