//! Takes names ahead of the jail, since only a name that exists can be covered, and gives them up after the last run.
//! Each claim is harmless if a crash leaves it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};

use super::git_config;
use super::roots::is_open;
use super::sync::SyncRound;
use crate::baseline::Scope;
use crate::baseline::protected::Role;
use crate::files::version;
use crate::files::version::{Version, Write};
use host::git::git_folder;
use host::git::git_folder::{CONFIG_FOLDER, CONFIGS, OWN_COMMON_FOLDER};
use host::store;

/// Each holds a descriptor. In more git folders than this, the config is covered as a single file.
const MAX_LINKED: usize = 256;
/// The folder of configs, on its way out.
const RELEASED: &str = ".egressjail-released";

/// A folder that a program makes in a project, and the paths in home that show that the user has that program.
/// `.opencode` is not here, since opencode installs packages in one that it finds.
#[rustfmt::skip]
const PROGRAMS: &[(&str, &[&str])] = &[
    (".vscode", &[".config/Code", ".config/Code - OSS", ".config/Code - Insiders", ".config/VSCodium", ".config/Cursor",
        ".config/Windsurf", ".vscode", ".vscode-server", ".cursor-server"]),
    (".idea", &[".config/JetBrains", ".cache/JetBrains"]),
    (".zed", &[".config/zed"]), (".helix", &[".config/helix"]),
    (".claude", &[".claude", ".claude.json"]), (".codex", &[".codex"]), (".gemini", &[".gemini"]),
    (".cursor", &[".cursor"]), (".windsurf", &[".codeium"]), (".kiro", &[".kiro"]), (".pi", &[".pi"]),
];

/// The folders in the project's root that the user's own programs, or the run's agent, may make during a run.
pub(crate) fn expected_folders(scope: &Scope, has: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let is_installed = |signs: &[&str]| signs.iter().any(|sign| scope.places.home.join(sign).exists());
    let wanted = PROGRAMS.iter().filter(|(name, signs)| {
        !has(name) && (scope.agents.iter().any(|agent| name[1..] == *agent) || is_installed(signs))
    });
    let direnv =
        (has(".envrc") && !has(".direnv") && is_installed(&[".local/share/direnv"])).then_some(".direnv");
    wanted.map(|(name, _)| *name).chain(direnv).map(|name| scope.roots[0].join(name)).collect()
}

/// The git folders whose configs this process keeps behind symlinks.
///
/// git saves a config by renaming a new file onto it, which would drop a cover. It resolves a symlink first, so in a
/// subfolder the config can be shadowed like any folder's files. Projects that share a git folder each hold a shared
/// lock on that subfolder.
#[derive(Default)]
pub(crate) struct GitClaims(HashMap<PathBuf, File>);

impl GitClaims {
    pub(crate) fn holds(&self, git: &Path) -> bool {
        self.0.contains_key(git)
    }

    pub(crate) fn held(&self) -> Vec<PathBuf> {
        self.0.keys().cloned().collect()
    }

    /// Returns the configs that were moved behind a link just now.
    pub(crate) fn claim(&mut self, scope: &Scope, git: &Path) -> io::Result<Vec<PathBuf>> {
        let (folder, configs) =
            (store::open_no_follow(git, OFlags::RDONLY | OFlags::DIRECTORY)?, git.join(CONFIG_FOLDER));
        let kind = |name: &str| {
            fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .ok()
                .map(|it| fs::FileType::from_raw_mode(it.st_mode))
        };
        if self.0.len() >= MAX_LINKED && !self.holds(git) || is_open(scope, &git.join("config"), Role::Config)
        {
            return Ok(Vec::new());
        }
        let held = self.0.remove(git).filter(|held| is_at(held, &configs));
        let held = held.map_or_else(|| lock_shared(&folder, &configs), Ok)?;
        let inner = &*self.0.entry(git.to_owned()).or_insert(held);
        let is_linked_work_tree = kind("objects").is_none();
        let mut moved = Vec::new();
        for name in CONFIGS.into_iter().filter(|name| !is_linked_work_tree || *name != "config") {
            if kind(name) != Some(fs::FileType::Symlink) {
                let _ = fs::unlinkat(inner, format!("{name}.lock"), AtFlags::empty());
            }
            match kind(name) {
                Some(fs::FileType::RegularFile) => {
                    // One step, so that a reader finds the config at any moment and no lock is needed.
                    let _ = fs::unlinkat(inner, name, AtFlags::empty());
                    fs::symlinkat(git_folder::config_link(name), inner, name)?;
                    let swapped = fs::renameat_with(inner, name, &folder, name, RenameFlags::EXCHANGE);
                    swapped.inspect_err(|_| _ = fs::unlinkat(inner, name, AtFlags::empty()))?;
                    moved.push(git.join(name));
                }
                None if name != "config" => {
                    let _ = fs::unlinkat(inner, name, AtFlags::empty());
                    fs::mknodat(inner, name, fs::FileType::RegularFile, Mode::from(0o644), 0)?;
                    fs::symlinkat(git_folder::config_link(name), &folder, name)?;
                }
                _ => {}
            }
        }
        // With a `commondir`, git no longer reads `core.worktree`, which only a submodule can do without.
        let needs_work_tree = || {
            git_folder::setting(git, "core", "worktree").is_some() && git.iter().all(|name| name != "modules")
        };
        if kind("commondir").is_none() && !needs_work_tree() {
            // An empty one would stop git.
            version::write(
                &configs,
                "commondir".as_ref(),
                Some(&Version::file(OWN_COMMON_FOLDER.into())),
                Write::ByRename,
            )?;
            fs::renameat_with(inner, "commondir", &folder, "commondir", RenameFlags::NOREPLACE)?;
        }
        Ok(moved)
    }

    /// Gives the folder back its plain files, unless a jail of another project needs the links. What cannot be done
    /// now is done after the next run.
    pub(crate) fn release(&mut self, git: &Path) -> io::Result<()> {
        let configs = git.join(CONFIG_FOLDER);
        self.0.remove(git);
        let inner = store::open_no_follow(&configs, OFlags::RDONLY | OFlags::DIRECTORY)?;
        inner.try_lock()?;
        let folder = store::open_handle(git)?;
        if version::read(&git.join("commondir"))?.is_some_and(|file| file.bytes == OWN_COMMON_FOLDER) {
            fs::unlinkat(&folder, "commondir", AtFlags::empty())?;
        }
        let is_linked = CONFIGS
            .map(|name| git.join(name).read_link().is_ok_and(|to| to == git_folder::config_link(name)));
        let clear = || std::fs::remove_dir_all(store::link_to(&folder).join(RELEASED));
        let _ = clear();
        let names = [(c"config", c"config.lock"), (c"config.worktree", c"config.worktree.lock")];
        // git's locks are held until the folder has gone, so that no git writes a config there which nobody reads.
        jail::outliving(|| {
            for (taken, (_, lock)) in names.iter().enumerate() {
                fs::mknodat(&inner, *lock, fs::FileType::RegularFile, Mode::from(0o644), 0).inspect_err(
                    |_| {
                        names[..taken]
                            .iter()
                            .for_each(|(_, lock)| _ = fs::unlinkat(&inner, *lock, AtFlags::empty()));
                    },
                )?;
            }
            for ((name, _), _) in names.iter().zip(is_linked).filter(|(_, is_linked)| *is_linked) {
                match fs::statat(&inner, *name, AtFlags::SYMLINK_NOFOLLOW) {
                    Ok(stat) if stat.st_size > 0 => fs::renameat(&inner, *name, &folder, *name)?,
                    _ => fs::unlinkat(&folder, *name, AtFlags::empty())?,
                }
            }
            Ok(fs::renameat(&folder, c"egressjail", &folder, c".egressjail-released")?)
        })?;
        clear()
    }
}

impl SyncRound<'_> {
    /// Puts or keeps the configs of `git` behind their links, where that is wanted. Returns the roots that this
    /// concerns. `is_first` says that this process has had no round yet.
    pub(super) fn claim_git(
        &mut self,
        claims: &mut GitClaims,
        git: &Path,
        is_first: bool,
    ) -> io::Result<Vec<PathBuf>> {
        let (config, configs) = (git.join("config"), git.join(CONFIG_FOLDER));
        let known = self.record.roots.get(configs.as_os_str());
        // A program is removing the repository, and would fail at a name that is claimed again.
        if known.is_some_and(|root| !root.lifted_by.is_empty()) {
            return Ok(Vec::new());
        }
        // A repository that a jail made stays plain, and so removable, until it has keys that the host must not read.
        let is_wanted = claims.holds(git)
            || known.is_some_and(|root| root.has_pending)
            || git_folder::config_path(git) != config
            || match self.record.is_made(git) {
                true => version::read(&config)?
                    .is_some_and(|it| !it.is_link() && !git_config::is_harmless(&config, &it)),
                false => is_first,
            };
        if !is_wanted
            || self
                .fixed
                .iter()
                .any(|fixed| fixed.starts_with(git) && CONFIGS.iter().any(|name| fixed.ends_with(name)))
        {
            return Ok(Vec::new());
        }
        self.events.drain(self.scope, self.found);
        let is_attended = self.runs.iter().any(|run| run.is_live);
        let is_hosts = CONFIGS.map(|name| git.join(name)).map(|link| {
            let is_sealed =
                self.record.roots.get(link.as_os_str()).is_some_and(|root| root.exposed_to.is_empty());
            let real = version::look(&link).ok().flatten();
            (
                is_sealed && self.is_hosts_save(self.events.replacement(&link), real.as_ref(), is_attended),
                link,
            )
        });
        let moved = match claims.claim(self.scope, git) {
            Err(cause) if host::shortage::is_of_descriptors(&cause) => return Err(cause),
            // The file system has no symlinks, or no room. The config is then covered as a single file.
            moved => moved.unwrap_or_default(),
        };
        if known.is_none() && !self.runs.is_empty() && self.record.is_whole {
            self.carry_over_bases(git)?;
        }
        let is_doubtful = is_hosts.iter().any(|(is_hosts, link)| !is_hosts && moved.contains(link));
        if let Some(root) = self.record.roots.get_mut(configs.as_os_str()).filter(|_| is_doubtful) {
            root.exposed_to.insert("whoever replaced the link".into());
        }
        self.memory.touched.extend([configs.join("config"), config.clone()]);
        Ok(vec![configs, config, git.join("config.worktree"), git.join("commondir")])
    }

    /// The configs were roots of their own until now.
    fn carry_over_bases(&self, git: &Path) -> io::Result<()> {
        let shadow = self.shadows.shadow(&git.join(CONFIG_FOLDER));
        for name in CONFIGS {
            if let Some(base) =
                version::read(&self.shadows.shadow(&git.join(name)).base)?.filter(|base| !base.is_link())
            {
                shadow.create(&git.join(CONFIG_FOLDER))?;
                version::write(&shadow.base, name.as_ref(), Some(&base), Write::ByRename)?;
                super::stand_ins::Concealer::GitConfig.write(&shadow, name.as_ref(), Some(&base))?;
            }
        }
        Ok(())
    }
}

fn is_at(held: &File, path: &Path) -> bool {
    held.metadata().ok().zip(path.symlink_metadata().ok()).is_some_and(|(held, now)| held.ino() == now.ino())
}

fn lock_shared(git: &File, configs: &Path) -> io::Result<File> {
    // Another jail may be ending, and taking the folder away.
    for _ in 0..3 {
        match fs::mkdirat(git, CONFIG_FOLDER, Mode::from(0o777)) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(cause) => return Err(cause.into()),
        }
        let Ok(held) = store::open_no_follow(configs, OFlags::RDONLY | OFlags::DIRECTORY) else { continue };
        // A jail that reaches the folder could hold the lock for ever, so the wait has an end.
        for _ in 0..100 {
            match held.try_lock_shared() {
                Ok(()) if is_at(&held, configs) => return Ok(held),
                Ok(()) => break,
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(2)),
            }
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}
