//! What the user may show a jail beyond its view, and what must stay covered then. It outlives the view, for `share`,
//! for a dragged file, and to tell a program that a path is hidden and not missing.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use changes::covers::MAX_LOCAL_SETTINGS_BYTES;
use changes::protect;
use credentials::secrets::{names, settings};
use host::git::git_folder;
use host::resolve::resolve;
use host::text::escaped;
use host::{store, walk};

/// Of the search for env files in a folder that is shown.
const MAX_DEPTH: usize = 6;
/// Env files beyond this many are not hidden.
const MAX_SEARCHED_FILES: usize = 50_000;
/// In a shared folder, a larger env file or git config is hidden unread.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// Decides whether a path that the jail lacks may be shown to it, and what must stay covered in that path.
pub struct ShareRules {
    pub(crate) home: PathBuf,
    /// The real folders that the jail can change.
    pub(crate) writable: Vec<PathBuf>,
    /// Credentials, files that are shown only without theirs, other projects' conversations, and what the policy hides.
    pub(crate) closed: BTreeSet<PathBuf>,
    /// The folders of home of which the jail sees a part.
    pub(crate) partial: BTreeSet<PathBuf>,
    /// Why the policy lets nothing more be shown.
    pub(crate) lock: Option<String>,
}

/// A path that may be shown.
pub(crate) struct ShareablePath {
    pub path: PathBuf,
    /// Where each symlink on the way is, and what it holds.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// What must be hidden in it, or replaced by this text.
    pub covers: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl ShareRules {
    /// The error completes "... cannot be shown: ".
    pub(crate) fn check(&self, named: &Path) -> Result<ShareablePath, String> {
        let found = resolve(named);
        let path = found.path;
        let kind = named.metadata().map_err(|cause| cause.to_string())?.file_type();
        let is_planted =
            |(link, _): &(PathBuf, PathBuf)| self.writable.iter().any(|root| link.starts_with(root));
        let is_system = ["/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp"].iter().any(|top| {
            path == Path::new(top) || !top.ends_with("tmp") && *top != "/run" && path.starts_with(top)
        });
        let is_secret_file = kind.is_file() && names::may_hold_secrets(&path) && holds_secret(&path);
        let objection = match &self.lock {
            Some(lock) => lock,
            None if found.links.iter().any(is_planted) => {
                &format!("it lies behind a symlink that a jail could have made; name the real path, {path:?}")
            }
            None if !kind.is_file() && !kind.is_dir() => "it is neither a file nor a folder",
            None if self.home.starts_with(&path) => {
                "it holds all of your home; start with `--home cow` for that"
            }
            None if is_system => "the jail has its own; name a path in it",
            None if self.writable.iter().any(|root| root.starts_with(&path) && *root != path) => {
                "it holds the project; name a path beside that"
            }
            None if is_secret_file || path.ancestors().any(|above| self.closed.contains(above)) => {
                "it holds credentials, or the policy hides it; to show it as it is, start with `--ro PATH`"
            }
            None => return Ok(ShareablePath { covers: self.covers_in(&path), path, links: found.links }),
        };
        Err(objection.into())
    }

    fn covers_in(&self, folder: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let closed =
            self.closed.iter().filter(|path| path.starts_with(folder) && path.symlink_metadata().is_ok());
        closed.map(|path| (path.clone(), None)).chain(projects_secrets_in(folder)).collect()
    }

    /// The line for a program that is given `path`, if the host has that and the jail, whose root is `root`, does not.
    /// It names only what lies directly in a folder that the jail sees a part of.
    pub(crate) fn explain(&self, path: &Path, root: &Path) -> Option<(PathBuf, String)> {
        let is_missing =
            |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path)).symlink_metadata().is_err();
        if let Some(own) = path.ancestors().find(|above| above.parent() == Some(Path::new("/tmp"))) {
            let is_users =
                own.symlink_metadata().is_ok_and(|it| it.uid() == rustix::process::getuid().as_raw());
            let name = escaped(&own.to_string_lossy());
            let line = format!(
                "the jail has a /tmp of its own. The user can show their {name} with `egressjail share {name}`"
            );
            return (is_users && is_missing(own)).then(|| (own.into(), line));
        }
        let hidden =
            path.ancestors().find(|above| above.parent().is_some_and(|it| self.partial.contains(it)))?;
        let is_hidden =
            !self.partial.contains(hidden) && is_missing(hidden) && hidden.symlink_metadata().is_ok();
        let name = format!(
            "~/{}",
            escaped(&hidden.strip_prefix(&self.home).ok().filter(|_| is_hidden)?.to_string_lossy())
        );
        let line = match self.closed.contains(hidden) {
            true => {
                format!("{name} is hidden from the jail, since it holds credentials or the policy hides it")
            }
            false => format!(
                "{name} exists, and is hidden from the jail. The user can show it with `egressjail share {name}`"
            ),
        };
        Some((hidden.into(), line))
    }

    /// Whether [`Self::explain`] could have anything to say.
    pub(crate) fn is_partial(&self) -> bool {
        self.partial.contains(&self.home)
    }
}

fn holds_secret(file: &Path) -> bool {
    let text = store::read_no_follow(file, MAX_SETTINGS_BYTES);
    let has_any =
        |text: Vec<u8>| settings::read(file, &text).iter().any(|setting| !setting.secrets().is_empty());
    !file.file_name().is_some_and(names::is_template) && text.map_or(true, |text| text.is_some_and(has_any))
}

/// The env files of another project, and its git config without logins.
pub(crate) fn projects_secrets_in(folder: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let files = Vec::from_iter(walk::files(folder, MAX_DEPTH).take(MAX_SEARCHED_FILES));
    let is_copy = |file: &Path| file.file_name().is_some_and(|name| names::is_copy_of(name, ".env".as_ref()));
    let is_read = |file: &Path| {
        names::may_hold_secrets(file)
            || settings::is_read_by_form(file)
                && file.metadata().is_ok_and(|it| it.len() <= MAX_LOCAL_SETTINGS_BYTES)
    };
    let secret = files.iter().filter(|file| is_copy(file) || is_read(file) && holds_secret(file));
    let folders = BTreeSet::from_iter(files.iter().filter_map(|file| file.parent()).chain([folder]));
    let configs = folders.into_iter().filter(|it| it.starts_with(folder)).filter_map(|work_tree| {
        let path = resolve(&git_folder::config_path(&work_tree.join(".git"))).path;
        let real = match store::read_no_follow(&path, MAX_SETTINGS_BYTES) {
            Err(cause) if cause.kind() == std::io::ErrorKind::FileTooLarge => {
                return path.starts_with(folder).then_some((path, None));
            }
            read => read.ok()??,
        };
        let shown = protect::without_logins(&real, &real);
        (shown != real && path.starts_with(folder)).then_some((path, Some(shown)))
    });
    secret.map(|file| (file.clone(), None)).chain(configs).collect()
}
