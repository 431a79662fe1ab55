//! `egressjail reset`: drops a jail's changes to home, or some of them, and its containers' images and volumes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::jail_name::JailName;
use changes::home::layer::{COW_LAYERS, EMPTY_LAYERS, OUTSIDE_HOME, is_opaque};
use changes::home::memory::NOTES;
use host::glob;
use host::jail_lock;
use host::notices::say;
use host::places::Places;
use host::relocation::moved;
use host::resolve::resolve;
use view::MERGE_BASES;
use view::{folders, stale};

/// What gemini needs to find its conversations again.
const PROJECT_INDEX: &str = "~/.gemini/projects.json";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    jail: JailName,
    /// Drop only the copies and deletions that hide a newer file of yours
    #[arg(long, conflicts_with = "paths")]
    stale: bool,
    /// Drop the agents' conversations and memory too
    #[arg(long, conflicts_with_all = ["paths", "stale"])]
    all: bool,
    /// Drop only the jail's version of these files or folders in home
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn command(options: &Options) -> Result<u8> {
    let places = options.jail.places()?;
    let folder = resolve(&places.jail_folder()).path;
    if !folder.exists() {
        if let Some(name) = &places.jail_name {
            bail!("no jail is named {name}; `egressjail jails` lists them");
        }
        say("this project has no jail yet, so there is nothing to reset");
        return Ok(0);
    }
    let _lock = jail_lock::alone(&folder)
        .with_context(|| format!("cannot lock {folder:?}"))?
        .context("this jail is running; end it first (`egressjail ps` lists what runs)")?;
    containers::reclaim::finish_ended_runs(&places);
    if options.stale {
        for upper in uppers(&folder, COW_LAYERS) {
            for found in stale::search(&upper, &places.home, usize::MAX) {
                if upper.join(&found).symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                    say(format_args!(
                        "kept {}, a folder that may hold the jail's own work; name it to drop it",
                        stale::shown(&found)
                    ));
                    continue;
                }
                drop_copy(&folder, &upper, &found)?;
                say(format_args!("dropped the jail's {}", stale::shown(&found)));
            }
        }
    } else if options.paths.is_empty() {
        containers::store::remove(&places, &folder)?;
        // jail.json stays, and with it the placeholders; so does whatever awaits review.
        let (kept, mut has_kept) = (if options.all { Vec::new() } else { conversations(&places)? }, false);
        for name in [COW_LAYERS, EMPTY_LAYERS, MERGE_BASES] {
            let cannot = || format!("cannot remove {:?}", folder.join(name));
            let mut is_left = false;
            for upper in uppers(&folder, name).filter(|_| name != MERGE_BASES) {
                folders::remove(&folder, &upper.with_file_name(OUTSIDE_HOME)).with_context(cannot)?;
                is_left |= drop_all_but(&folder, &upper, &Vec::from_iter(kept.iter().map(PathBuf::as_path)))
                    .with_context(cannot)?;
            }
            if !is_left {
                folders::remove(&folder, &folder.join(name)).with_context(cannot)?;
            }
            has_kept |= is_left;
        }
        let documents = folder.join(crate::report::temporary_files::KEPT);
        folders::remove(&folder, &documents).with_context(|| format!("cannot remove {documents:?}"))?;
        if has_kept {
            say("kept the agents' conversations and memory; `egressjail reset --all` drops those too");
        }
    }
    let named = options.paths.iter().map(|path| in_home(path, &places)).collect::<Result<Vec<_>>>()?;
    for spellings in named {
        let mut dropped = false;
        for upper in uppers(&folder, COW_LAYERS).chain(uppers(&folder, EMPTY_LAYERS)) {
            for path in &spellings {
                dropped |= drop_copy(&folder, &upper, path)?;
            }
        }
        if !dropped {
            say(format_args!("the jail has no version of its own of {}", stale::shown(&spellings[0])));
        }
    }
    Ok(0)
}

/// The patterns, relative to home, of every agent's conversations and memory.
fn conversations(places: &Places) -> Result<Vec<PathBuf>> {
    let mut patterns = Vec::from_iter(NOTES.into_iter().chain([PROJECT_INDEX]).map(String::from));
    patterns.extend(config::layers::profiles::histories(places)?);
    let both = |pattern: &String| [places.expand(pattern, &places.home), moved(pattern, places)];
    // The layer has what a symlink of the user's leads to.
    let real = patterns.iter().flat_map(both).map(|pattern| resolve(&pattern).path);
    Ok(real.filter_map(|pattern| Some(pattern.strip_prefix(&places.home).ok()?.to_owned())).collect())
}

/// Empties a folder of a layer, but for what `kept` matches. Returns whether anything is left.
fn drop_all_but(jail: &Path, folder: &Path, kept: &[&Path]) -> io::Result<bool> {
    if kept.is_empty() || !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return Ok(false);
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    // The user's settings in it must show again.
    let _ = rustix::fs::lremovexattr(folder, "user.overlay.opaque");
    let mut is_left = false;
    for (path, _) in Vec::from_iter(folders::entries(folder)) {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let inside = Vec::from_iter(kept.iter().filter_map(|pattern| {
            let mut parts = pattern.iter();
            glob::fits(parts.next()?.as_encoded_bytes(), name).then_some(parts.as_path())
        }));
        let is_empty = || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if inside.iter().any(|rest| rest.as_os_str().is_empty()) && !is_empty()
            || drop_all_but(jail, &path, &inside)?
        {
            is_left = true;
        } else {
            folders::remove(jail, &path)?;
        }
    }
    Ok(is_left)
}

fn uppers(jail: &Path, layers: &str) -> impl Iterator<Item = PathBuf> + use<> {
    folders::entries(&jail.join(layers)).map(|(layer, _)| layer.join("upper"))
}

/// Relative to home, and never empty. Of a symlink, the jail may have replaced the link or changed its target.
fn in_home(path: &Path, places: &Places) -> Result<Vec<PathBuf>> {
    let named =
        path.strip_prefix("~").map_or_else(|_| places.current.join(path), |rest| places.home.join(rest));
    let link = named.parent().zip(named.file_name()).map(|(folder, name)| resolve(folder).path.join(name));
    let spellings = link.into_iter().chain([resolve(&named).path]);
    let relative = spellings.filter(|path| *path != places.home && !path.starts_with(&places.project.root));
    let found =
        Vec::from_iter(relative.filter_map(|path| Some(path.strip_prefix(&places.home).ok()?.to_owned())));
    ensure!(!found.is_empty(), "{path:?} is not in the jail's home layer; name a path such as ~/.bashrc");
    Ok(found)
}

/// Returns whether the layer had `path`. No jail is running, so what was checked for symlinks stays so.
fn drop_copy(jail: &Path, upper: &Path, path: &Path) -> Result<bool> {
    let (mut above, cannot) = (PathBuf::new(), || format!("cannot drop {}", stale::shown(path)));
    for name in path.parent().unwrap_or(path) {
        above.push(name);
        let folder = upper.join(&above);
        let metadata = match folder.symlink_metadata() {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound => return Ok(false),
            metadata => metadata.with_context(cannot)?,
        };
        let replaced = || format!("the jail removed or replaced all of {}; reset that", stale::shown(&above));
        ensure!(metadata.is_dir(), replaced());
        fs::set_permissions(&folder, Permissions::from_mode(metadata.mode() | 0o700)).with_context(cannot)?;
        // In a folder that the jail made anew, its own files can go, but none of the host's can come back.
        ensure!(!is_opaque(&folder) || upper.join(path).symlink_metadata().is_ok(), replaced());
    }
    let had = upper.join(path).symlink_metadata().is_ok();
    folders::remove(jail, &upper.join(path)).with_context(cannot)?;
    Ok(had)
}
