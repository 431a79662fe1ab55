//! A git config is vouched for key by key, since everyday commands such as `push -u` write to it.
//!
//! The jail cannot remove a key that it could not have set. If it breaks its copy, it gets the host's again. Keys that
//! the user sets during a run win over the jail's.

mod harmless;
mod merge;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, RenameFlags};

use crate::files::stamp::Stamp;
use crate::files::version;
use crate::files::version::{Version, Write};
use credentials::secrets::classify::secret_of;
use host::git::config_syntax::Name;
use host::git::git_folder::CONFIG_FOLDER;
use host::sensitive;
use host::sensitive::UrlLogin;
use host::store;
use merge::{Settings, apply, changes, settings, values};

/// The next version, until it becomes git's lock.
const DRAFT: &str = ".egressjail-draft";
/// A symlink's mode with the owner's executable bit toggled.
pub(crate) const PROBED_MODE: u32 = 0o677;

/// The path by which git and the user know a config that lies behind its link.
pub(crate) fn known_as(file: &Path) -> PathBuf {
    let folder = file.parent().filter(|folder| folder.ends_with(CONFIG_FOLDER));
    folder.zip(file.file_name()).map_or_else(|| file.to_owned(), |(folder, name)| folder.with_file_name(name))
}

fn read(version: Option<&Version>) -> Option<Settings> {
    version.map_or(Some(Settings::new()), |version| settings(&version.bytes).filter(|_| !version.is_link()))
}

/// `version` as it would be if the config were no link. `git init` tests for executable bits by toggling one on the
/// config, and reads the result off the link. So it turns `core.filemode` off, and leaves the file with [`PROBED_MODE`].
pub(crate) fn without_probe(base: Option<&Version>, version: Option<Version>) -> Option<Version> {
    let mended = || {
        let (base, probed) = base.zip(version.as_ref()).filter(|(_, it)| it.mode & 0o777 == PROBED_MODE)?;
        let old = settings(&base.bytes)?;
        let name =
            changes(&old, &settings(&probed.bytes)?).into_keys().find(|it| it.is("core", "filemode"))?;
        let back = Settings::from([(name.clone(), values(&old, &name).to_vec())]);
        Some(base.with(apply(&probed.bytes, &back)?))
    };
    mended().or(version)
}

pub(crate) fn is_same(one: Option<&Version>, other: Option<&Version>) -> bool {
    one == other || read(one).is_some_and(|one| Some(one) == read(other))
}

/// `None` if it is no config, or no longer a repository's.
fn read_whole(base: &Settings, version: Option<&Version>) -> Option<Settings> {
    let is_whole = |all: &Settings| all.keys().any(|name| name.is("core", "repositoryformatversion"));
    read(version).filter(|all| is_whole(all) || !is_whole(base))
}

pub(crate) fn is_sound(base: Option<&Version>, copy: Option<&Version>) -> bool {
    copy == base || copy.is_some() && read(base).is_some_and(|base| read_whole(&base, copy).is_some())
}

/// `base` with those changes of `proposed` that a jail may make. `is_new` says that the repository is a jail's work.
/// `address_chooses_key` says that the committer's address selects a signing key, and so is no mere preference.
pub(crate) fn admit(
    file: &Path,
    base: Option<&Version>,
    proposed: Option<&Version>,
    is_new: bool,
    address_chooses_key: impl Fn() -> bool,
) -> Option<Version> {
    let base = base.filter(|base| !base.is_link());
    let (path, unchanged) = (known_as(file), || base.cloned());
    let Some((old, new)) = read(base).and_then(|old| Some((old.clone(), read_whole(&old, proposed)?))) else {
        return unchanged();
    };
    let (mut allowed, refused): (Settings, Settings) =
        changes(&old, &new).into_iter().partition(|(name, new)| match is_new {
            _ if (name.is("user", "email") || name.is("committer", "email")) && address_chooses_key() => {
                false
            }
            true => harmless::allows(name, new, &path),
            false => {
                harmless::may_change(name, values(&old, name), new, &path)
                    && !harmless::moves_push(name, new, &old, &path)
            }
        });
    // A remote or an upstream crosses whole or not at all. git takes the name of a remote with no address for one.
    let has_address = |all: &Settings, name: &Name| {
        all.keys().any(|key| key.is("remote", "url") && key.section == name.section)
    };
    allowed.retain(|name, values| {
        let is_split = |key: &Name| {
            key.section == name.section && (key.is("remote", "url") || key.is("branch", "remote"))
        };
        let is_remote = name.section.name == "remote" && !values.is_empty();
        is_new || !refused.keys().any(is_split) && (!is_remote || has_address(&new, name))
    });
    match base {
        None if allowed == new => proposed.cloned(),
        // The jail's git may still be writing the real file, which must not be rewritten for its layout alone.
        _ if is_new && refused.is_empty() => proposed.cloned(),
        _ if allowed.is_empty() => unchanged(),
        _ => edited(
            base.or(proposed).map(|it| it.with(base.map_or(Vec::new(), |it| it.bytes.clone()))),
            &allowed,
        )
        .or_else(unchanged),
    }
}

fn edited(config: Option<Version>, changes: &Settings) -> Option<Version> {
    let config = config?;
    Some(config.with(apply(&config.bytes, changes)?))
}

/// `host` with the changes of `copy`. Where both have changed a key, the host's value stays.
pub(crate) fn merge(
    base: Option<&Version>,
    host: Option<&Version>,
    copy: Option<&Version>,
) -> Option<Version> {
    let merged = || {
        let (old, ours) = (read(base)?, read(host)?);
        let mut theirs = changes(&old, &read_whole(&old, copy)?);
        theirs.retain(|name, _| values(&ours, name) == values(&old, name));
        edited(host.cloned(), &theirs).filter(|_| !theirs.is_empty())
    };
    merged().or_else(|| host.cloned())
}

/// [`merge`] for the texts of the base, the host's version and the jail's.
pub fn merge_texts(texts: [&[u8]; 3]) -> Option<Vec<u8>> {
    let [base, host, copy] = texts.map(|text| Version::file(text.into()));
    read(Some(&copy))?;
    merge(Some(&base), Some(&host), Some(&copy)).map(|merged| merged.bytes)
}

/// `config` without the logins that `base` has in its URLs and extra headers.
pub fn without_logins(base: &[u8], config: &[u8]) -> Vec<u8> {
    let is_header = |line: &&[u8]| {
        line.trim_ascii_start().get(..11).is_some_and(|key| key.eq_ignore_ascii_case(b"extraheader"))
            && sensitive::is_secret("", &String::from_utf8_lossy(line))
    };
    let headers = Vec::from_iter(base.split(|byte| *byte == b'\n').filter(is_header).map(<[u8]>::trim_ascii));
    let secrets = Vec::from_iter(sensitive::url_logins(base).filter_map(|login| secret_of(&login)));
    let lines =
        config.split_inclusive(|byte| *byte == b'\n').filter(|line| !headers.contains(&line.trim_ascii()));
    let is_secret = |login: &UrlLogin| secret_of(login).is_some_and(|secret| secrets.contains(&secret));
    sensitive::without_url_logins(&Vec::from_iter(lines).concat(), is_secret)
}

/// `base` with what `copy` has changed of it, where `copy` began as `base` without its logins. No login can thus
/// come to stand under another key.
pub(crate) fn with_logins(base: &[u8], copy: &[u8]) -> Vec<u8> {
    let shown = without_logins(base, base);
    let changed = || apply(base, &changes(&settings(&shown)?, &settings(copy)?));
    if shown == base { copy.into() } else { changed().unwrap_or_else(|| copy.into()) }
}

/// Safe to print.
pub(crate) fn changed_keys(base: Option<&Version>, copy: Option<&Version>) -> Vec<String> {
    let (old, new) = (read(base).unwrap_or_default(), read(copy).unwrap_or_default());
    changes(&old, &new).keys().map(Name::shown).collect()
}

/// The changes that give the host's git a new place to fetch from, safe to print.
pub(crate) fn new_places(base: Option<&Version>, merged: Option<&Version>) -> Vec<String> {
    let changed = changes(&read(base).unwrap_or_default(), &read(merged).unwrap_or_default());
    let addresses = changed.iter().filter(|(name, _)| harmless::is_address(name));
    let lines = addresses.flat_map(|(name, values)| {
        values.iter().flatten().map(|value| format!("{} = {}", name.shown(), value.escape_ascii()))
    });
    lines.collect()
}

pub(crate) fn is_harmless(file: &Path, config: &Version) -> bool {
    read(Some(config))
        .is_some_and(|all| all.iter().all(|(name, values)| harmless::allows(name, values, file)))
}

/// Replaces a config under git's lock, unless it has changed since it had `expected`. A kill leaves no lock. Fails
/// with `ResourceBusy` if a git is at work on it.
pub(crate) fn replace(file: &Path, expected: Option<&Stamp>, config: &Version) -> io::Result<()> {
    let (folder, name): (File, _) = store::open_parent(file)?;
    version::write(&file.with_file_name(DRAFT), "".as_ref(), Some(config), Write::ByRename)?;
    let text = |name: &[u8]| std::ffi::CString::new(name);
    let (name, draft) = (text(name.as_encoded_bytes())?, text(DRAFT.as_bytes())?);
    let lock = text(&[name.as_bytes(), b".lock"].concat())?;
    let replaced = jail::outliving(|| {
        fs::renameat_with(&folder, &draft, &folder, &lock, RenameFlags::NOREPLACE)?;
        let now =
            fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|stat| Stamp::of_stat(&stat));
        let renamed = match now.as_ref() == expected {
            true => fs::renameat(&folder, &lock, &folder, &name),
            false => Err(rustix::io::Errno::EXIST),
        };
        Ok(renamed.inspect_err(|_| _ = fs::unlinkat(&folder, &lock, AtFlags::empty()))?)
    });
    let _ = fs::unlinkat(&folder, &draft, AtFlags::empty());
    replaced.map_err(|cause| {
        if cause.kind() == io::ErrorKind::AlreadyExists { io::ErrorKind::ResourceBusy.into() } else { cause }
    })
}
