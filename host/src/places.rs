//! Where the user's things and egressjail's own are.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};

use crate::project::Project;

/// The administrator's policy.
pub const SYSTEM_POLICY: &str = "/etc/egressjail/policy.toml";
/// The name of a project's policy, in its root.
pub const PROJECT_POLICY: &str = ".egressjail.toml";

/// The folders that egressjail works with, found once at the start.
#[derive(Clone)]
pub struct Places {
    /// Home as `$HOME` spells it.
    pub home_as_named: PathBuf,
    /// Home with symlinks resolved, as are the current folder and the project.
    pub home: PathBuf,
    /// The working directory.
    pub current: PathBuf,
    /// The project around the working directory.
    pub project: Project,
    /// If the project is a linked worktree, the one that stands for its repository.
    pub main_worktree: Option<Project>,
    /// egressjail's folder in `XDG_CONFIG_HOME`.
    pub config: PathBuf,
    /// Where this run saves its state: egressjail's folder in `XDG_STATE_HOME`.
    pub state: PathBuf,
    /// The same, unless `state` is a throwaway folder in it.
    pub lasting_state: PathBuf,
    /// The name that `--name` gave.
    pub jail_name: Option<String>,
}

impl Places {
    /// Reads the environment and the working directory.
    pub fn find() -> Result<Self> {
        let home_as_named = absolute_variable("HOME")
            .or_else(|| Some(account()?.dir.clone()))
            .context("you have no home folder; set HOME to one")?;
        let home = home_as_named.canonicalize().with_context(|| {
            format!("cannot open your home folder {home_as_named:?}; set HOME to one that exists")
        })?;
        ensure!(home.parent().is_some(), "your home folder is /; set HOME to a folder of your own");
        let current = env::current_dir().context("cannot find the current folder; cd to the project")?;
        let base = |variable, default| absolute_variable(variable).unwrap_or_else(|| home.join(default));
        let state = base("XDG_STATE_HOME", ".local/state").join("egressjail");
        let project = Project::around(&current, &home);
        Ok(Self {
            main_worktree: crate::repository::main_of(&project, &state)?,
            project,
            config: base("XDG_CONFIG_HOME", ".config").join("egressjail"),
            lasting_state: state.clone(),
            state,
            jail_name: None,
            home_as_named,
            home,
            current,
        })
    }

    /// Chooses the jail that `--name` names, if it was given.
    pub fn named(self, name: Option<&str>) -> Self {
        Self { jail_name: name.map(Into::into), ..self }
    }

    /// Where this jail's layers are saved. A named jail has the same folder in every project.
    pub fn jail_folder(&self) -> PathBuf {
        self.jail_folder_of(&self.project)
    }

    /// The same for a jail in another project.
    pub fn jail_folder_of(&self, project: &Project) -> PathBuf {
        self.state.join("jails").join(self.jail_name.clone().unwrap_or_else(|| project.id()))
    }

    /// The project under whose id all worktrees of this repository keep what they share.
    pub fn repository(&self) -> &Project {
        self.main_worktree.as_ref().unwrap_or(&self.project)
    }

    /// Where temporary git repositories are made.
    pub fn scratch(&self) -> PathBuf {
        self.state.join("pushes")
    }

    /// The user's policy for every project.
    pub fn user_policy(&self) -> PathBuf {
        self.config.join("policy.toml")
    }

    /// The user's own policy for this repository, to which "always" adds.
    pub fn saved_policy(&self) -> PathBuf {
        self.saved_policy_of(self.repository())
    }

    /// The policies that the user or the administrator wrote, weakest first. A linked worktree may have its own.
    pub fn own_policies(&self) -> Vec<PathBuf> {
        let mut all = vec![SYSTEM_POLICY.into(), self.user_policy(), self.saved_policy()];
        all.extend(self.main_worktree.is_some().then(|| self.saved_policy_of(&self.project)));
        all
    }

    fn saved_policy_of(&self, project: &Project) -> PathBuf {
        self.config.join("projects").join(format!("{}.toml", project.id()))
    }

    /// The folder with the user's own profiles.
    pub fn profiles(&self) -> PathBuf {
        self.config.join("profiles")
    }

    /// The policy that comes with the project.
    pub fn project_policy(&self) -> PathBuf {
        self.project.root.join(PROJECT_POLICY)
    }

    /// A path as a policy writes it: `~` is home, and a relative one starts at `base`.
    pub fn expand(&self, path: &str, base: &Path) -> PathBuf {
        let in_home =
            ["~", "$HOME", "${HOME}"].iter().find_map(|home| Path::new(path).strip_prefix(home).ok());
        in_home.map_or_else(|| base.join(path), |below| self.home.join(below))
    }
}

/// The user's entry in the password database. Many containers have none. The first call may ask a directory service.
pub fn account() -> Option<&'static User> {
    static ACCOUNT: OnceLock<Option<User>> = OnceLock::new();
    ACCOUNT.get_or_init(|| User::from_uid(Uid::effective()).ok().flatten()).as_ref()
}

/// The path in an environment variable, unless it is unset or relative.
pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
