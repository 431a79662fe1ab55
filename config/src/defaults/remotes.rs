//! The git remotes that a project had at its first run. The jail can edit git's config, so they are read from it
//! once, without running git, and kept where the jail cannot see.
//!
//! Submodules that were initialised by then count too. A remote opens only its own transport. `insteadOf` is applied,
//! but included config files are not read. An earlier jail could write the config of a nested repository, of another
//! worktree, or of the project before it moved, so such a project gets only the remotes that the earlier one had.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use policy::{Access, Grant, Origin, Repository};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::defaults;
use host::git::git_config;
use host::helper::Helpers;
use host::notices::say;
use host::places::Places;
use host::repository::{self, FIRST_RUN_VERSION as VERSION, Identity};
use host::store;
use host::text::name_of;

/// A git remote, as it was at the project's first run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// Such as `origin`.
    pub name: String,
    /// With no password, and no user unless it is SSH. `user@host:path` is kept as `ssh://user@host/~/path`.
    pub url: String,
}

#[derive(Serialize, Deserialize)]
struct PinnedRemotes {
    version: u64,
    /// For the reader; the record's file name is what ties it to the project.
    project: String,
    remotes: Vec<Remote>,
    #[serde(default)]
    git_folder: Option<Identity>,
}

/// That of the git folder, which all work trees share.
fn identity(places: &Places) -> Option<Identity> {
    repository::identity(&places.project.git_folder().ok()??)
}

impl Remote {
    /// `None` for a local path.
    fn parse(name: &str, text: &str) -> Option<Self> {
        let mut url = match text.split_once(':')? {
            (_, rest) if rest.starts_with("//") => Url::parse(text).ok()?,
            (host, path) if host.contains('/') || path.starts_with(':') => return None,
            (host, path) if path.starts_with('/') => Url::parse(&format!("ssh://{host}{path}")).ok()?,
            (host, path) if path.starts_with('~') => Url::parse(&format!("ssh://{host}/{path}")).ok()?,
            (host, path) => Url::parse(&format!("ssh://{host}/~/{path}")).ok()?,
        };
        url.set_password(None).ok()?;
        if url.scheme() != "ssh" {
            url.set_username("").ok()?;
        }
        url.set_query(None);
        Some(Self { name: name.into(), url: url.into() })
    }

    /// Fetching, if the remote is HTTP or HTTPS.
    pub fn grant(&self) -> Option<Grant> {
        let url = Url::parse(&self.url).ok()?;
        defaults::grant(&url, Access::Fetch(url.path().into()), &self.origin())
    }

    /// How a verdict names this remote as its reason.
    pub fn origin(&self) -> Origin {
        Origin::named(&format!("preset:remotes ({})", self.name))
    }

    /// Whether the remote is this repository.
    pub fn is(&self, repository: &Repository) -> bool {
        Repository::parse(&self.url).as_ref() == Some(repository)
    }

    /// Whether the remote is SSH, and names this user or leaves that to the ssh config.
    pub fn logs_in_as(&self, user: &str) -> bool {
        Url::parse(&self.url).is_ok_and(|url| url.scheme() == "ssh" && ["", user].contains(&url.username()))
    }
}

/// The project's remotes, fixed from now on. It must come before every jail, whatever the policy says of them.
pub fn pin(places: &Places, helpers: impl FnOnce() -> Helpers) -> Result<Vec<Remote>> {
    if let Some(remotes) = recorded(places, &places.project.root)? {
        return Ok(remotes);
    }
    let remotes = configured(places, &helpers())?;
    let record = PinnedRemotes {
        version: VERSION,
        project: name_of(&places.project.root),
        remotes,
        git_folder: identity(places),
    };
    let path = record_path(places, &places.project.root);
    let staged = store::stage(&path, &serde_json::to_vec(&record)?);
    // If another first run came first, its jail may have changed the config already.
    match staged.and_then(|staged| Ok(staged.persist_noclobber(&path)?)) {
        Ok(_) => Ok(record.remotes),
        Err(error) => {
            recorded(places, &places.project.root)?.with_context(|| format!("cannot save {path:?}: {error}"))
        }
    }
}

/// What [`pin`] would give, without fixing anything.
pub fn peek(places: &Places, helpers: &Helpers) -> Result<Vec<Remote>> {
    recorded(places, &places.project.root)?.map_or_else(|| configured(places, helpers), Ok)
}

fn record_path(places: &Places, root: &Path) -> PathBuf {
    repository::first_run_record(&places.state, root)
}

fn recorded(places: &Places, root: &Path) -> Result<Option<Vec<Remote>>> {
    Ok(store::read_record::<PinnedRemotes>(&record_path(places, root), VERSION)?.map(|record| record.remotes))
}

/// Whether `address`, as a config spells it, is one of `pinned`.
pub fn is_pinned(places: &Places, helpers: &Helpers, pinned: &[Remote], address: &str) -> bool {
    let mut all = users_settings(places, helpers);
    all.retain(|setting| setting.section == "url");
    all.push(git_config::Setting {
        section: "remote".into(),
        subsection: String::new(),
        key: "url".into(),
        value: address.into(),
    });
    remotes_in(&all).iter().any(|remote| pinned.iter().any(|known| known.url == remote.url))
}

fn settings(bytes: std::io::Result<Option<Vec<u8>>>) -> Vec<git_config::Setting> {
    git_config::parse(&String::from_utf8_lossy(&bytes.ok().flatten().unwrap_or_default()))
}

fn users_settings(places: &Places, helpers: &Helpers) -> Vec<git_config::Setting> {
    let files = [places.config.with_file_name("git").join("config"), places.home.join(".gitconfig")];
    let files = files.iter().filter(|file| !helpers.jail_can_change(file));
    files.flat_map(|file| settings(store::read(file, git_config::MAX_CONFIG_BYTES))).collect()
}

/// The remotes that the project's git config has now, whoever wrote them.
pub fn in_config(places: &Places, helpers: &Helpers) -> Vec<Remote> {
    let Ok(Some(git)) = places.project.git_folder() else { return Vec::new() };
    let mut all = users_settings(places, helpers);
    all.extend(settings(host::git::git_folder::read_config(&git)));
    remotes_in(&all)
}

fn configured(places: &Places, helpers: &Helpers) -> Result<Vec<Remote>> {
    let Ok(Some(git)) = places.project.git_folder() else { return Ok(Vec::new()) };
    let mut remotes = in_config(places, helpers);

    // An earlier jail could write this config: from a project around it, another work tree, or before a move.
    let around = git
        .ancestors()
        .map(|outer| store::read_record::<PinnedRemotes>(&record_path(places, outer), VERSION));
    let mut earlier = Vec::from_iter(around.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    let own = identity(places);
    let files = places.state.join("remotes").read_dir().into_iter().flatten().flatten();
    let all = files.filter_map(|file| store::read_record::<PinnedRemotes>(&file.path(), VERSION).ok()?);
    earlier.extend(all.filter(|record| own.is_some() && record.git_folder == own));
    for PinnedRemotes { project, remotes: known, .. } in earlier {
        let count = remotes.len();
        remotes.retain(|remote| known.iter().any(|known| known.url == remote.url));
        if remotes.len() < count {
            say(format_args!(
                "a jail in {project:?} could have added some of this project's git remotes, so the first use of \
                 each asks, unless a [[git]] rule names it"
            ));
        }
    }
    Ok(remotes)
}

fn remotes_in(settings: &[git_config::Setting]) -> Vec<Remote> {
    let all = |section, key| {
        settings.iter().filter(move |setting| setting.section == section && setting.key == key)
    };
    let remotes = all("remote", "url").chain(all("submodule", "url")).filter_map(|remote| {
        let aliases = all("url", "insteadof").filter(|alias| remote.value.starts_with(&alias.value));
        let url = match aliases.max_by_key(|alias| alias.value.len()) {
            Some(alias) => remote.value.replacen(&alias.value, &alias.subsection, 1),
            None => remote.value.clone(),
        };
        Remote::parse(&remote.subsection, &url)
    });
    remotes.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_are_read_as_git_reads_them_and_lose_their_passwords() {
        let config = "[url \"https://git.example.com/\"]\n\tinsteadOf = work:\n\
            [remote \"a\"]\n\turl = https://me:token@git.example.com/a.git # ours\r\n\tpushurl = https://x.example/\n\
            [Remote \"b\"] URL = \"work:team/\\\nb\"\n\
            ; [remote \"gone\"]\n[remote \"c\"]\nurl = git@git.example.com:team/c.git\n\
            [remote \"local\"]\nurl = ../other\nurl = ext::sh\nurl = file:///other\n";
        let remotes = remotes_in(&git_config::parse(config));
        assert_eq!(
            Vec::from_iter(remotes.iter().map(|remote| (
                &*remote.name,
                &*remote.url,
                remote.grant().is_some()
            ))),
            [
                ("a", "https://git.example.com/a.git", true),
                ("b", "https://git.example.com/team/b", true),
                ("c", "ssh://git@git.example.com/~/team/c.git", false),
            ]
        );
    }
}
