//! Asks the user's own remotes, from outside the jail, which commits they have.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use proxy::git::Id;

use crate::baseline::Scope;
use config::defaults::remotes;
use credentials::ssh::git_ssh::GitSsh;
use host::git::{git_config, git_folder};
use host::helper;
use host::scratch_git::ScratchGit;

/// For one remote's list of refs, and again for its new commits.
const REMOTE_WAIT: Duration = Duration::from_secs(10);
/// Further remotes are not asked for their refs, and vouch for nothing.
const MAX_ASKED_REMOTES: usize = 4;
/// Further branches that have moved since the project's last fetch vouch for nothing.
const MAX_MOVED_BRANCHES: usize = 1000;

/// What one remote has now.
#[derive(Clone)]
pub(super) struct Remote {
    address: OsString,
    /// Of its branches and tags.
    pub(super) tips: Vec<Id>,
    /// Of its branches alone.
    pub(super) branches: Vec<Id>,
}

impl Remote {
    /// The remotes of the common folder `git` that no jail can have chosen, as far as they answer.
    pub(super) fn all(scope: &Scope, git: &Path) -> Vec<Self> {
        let list = |address: OsString| {
            let mut command = users_git(scope)?;
            command.args(["ls-remote", "--heads", "--tags", "--"]).arg(&address);
            let list = helper::list_of_refs(command, REMOTE_WAIT).ok()?;
            let tips = |prefix: &[u8]| {
                let tip = |line: &[u8]| {
                    let (id, name) = line.split_at(memchr::memchr(b'\t', line)?);
                    Id::parse(id).filter(|_| name[1..].starts_with(prefix))
                };
                Vec::from_iter(list.split(|byte| *byte == b'\n').filter_map(tip))
            };
            Some(Self { address, tips: tips(b"refs/"), branches: tips(b"refs/heads/") })
        };
        addresses(scope, git).into_iter().take(MAX_ASKED_REMOTES).filter_map(list).collect()
    }

    /// Fetches the commits that `moved` reach and `known` do not into a temporary repository, which borrows the objects
    /// of `git`. Nothing in the project is written, and none of its settings is read.
    pub(super) fn fetch(
        &self,
        scope: &Scope,
        git: &Path,
        moved: &[Id],
        known: &[Id],
    ) -> io::Result<ScratchGit> {
        let scratch =
            ScratchGit::new(scope.helpers(), &scope.places.scratch(), git_folder::is_sha256(git), "256m")?;
        // Left to itself, git would start a second git in the project to list the refs of the borrowed objects.
        let mut config = File::options().append(true).open(scratch.folder.join("config"))?;
        config.write_all(b"[core]\nalternateRefsCommand = true\nhooksPath = /dev/null\n")?;
        fs::write(
            scratch.folder.join("objects/info/alternates"),
            git.join("objects").as_os_str().as_bytes(),
        )?;
        let refs = known.iter().enumerate().map(|(at, id)| format!("{id} refs/known/{at}\n"));
        fs::write(scratch.folder.join("packed-refs"), String::from_iter(refs))?;

        let mut command = users_git(scope).ok_or(io::ErrorKind::NotFound)?;
        command.env("GIT_DIR", &scratch.folder).env("GIT_ALLOC_LIMIT", "256m");
        command.args(["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--"]);
        command.arg(&self.address).args(moved.iter().take(MAX_MOVED_BRANCHES).map(Id::to_string));
        helper::list_of_refs(command, REMOTE_WAIT)?;
        Ok(scratch)
    }
}

fn addresses(scope: &Scope, git: &Path) -> Vec<OsString> {
    let (helpers, config) =
        (scope.helpers(), git_folder::read_config(git).ok().flatten().unwrap_or_default());
    let pinned = remotes::peek(&scope.places, helpers).unwrap_or_default();
    let is_projects = scope.places.project.git_folder().is_ok_and(|own| own.as_deref() == Some(git));
    let mut settings = git_config::parse(&String::from_utf8_lossy(&config));
    settings.retain(|setting| setting.section == "remote" && setting.key == "url");
    let addresses = settings.into_iter().filter_map(|remote| {
        // No path is pinned, and no jail can add or move a project's `origin`.
        let path = scope.roots[0].join(remote.value.trim_start_matches("file://"));
        match is_projects && remote.subsection == "origin" && path.is_dir() {
            true => (!helpers.jail_can_change_tree(&path)).then(|| path.into_os_string()),
            false => remotes::is_pinned(&scope.places, helpers, &pinned, &remote.value)
                .then(|| remote.value.into()),
        }
    });
    addresses.collect()
}

/// git with the user's logins, and no way to ask for one.
fn users_git(scope: &Scope) -> Option<Command> {
    // Left to itself, git would miss the repository's own command, and run one that names a script of the jail's.
    let ssh = match GitSsh::chosen(&scope.git_settings) {
        Ok(chosen) => chosen.map_or("ssh".into(), |ssh| ssh.text()),
        Err(_) => "false".into(),
    };
    let mut command = host::detach::detached(scope.helpers(), &scope.helpers().find("git")?).into_std();
    command.envs([
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_ASKPASS", ""),
        ("GIT_SSH_COMMAND", &ssh),
        ("SSH_ASKPASS_REQUIRE", "never"),
        ("GCM_INTERACTIVE", "never"),
    ]);
    Some(command)
}
