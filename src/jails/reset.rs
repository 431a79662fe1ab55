//! `egressjail reset`: drops a jail's changes to home, or some of them.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{JailName, folders, lock, stale};
use crate::notices::say;
use crate::places::Places;
use crate::view::resolve::resolve;
use crate::view::{COW_LAYERS, EMPTY_LAYERS, is_opaque};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    jail: JailName,
    /// Drop only the copies and deletions that hide a newer file of yours
    #[arg(long, conflicts_with = "paths")]
    stale: bool,
    /// Drop only the jail's version of these files or folders in home
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn command(options: &Options) -> Result<u8> {
    let places = Places::find()?.named(&options.jail);
    let folder = resolve(&places.jail_folder()).path;
    if !folder.exists() {
        if let Some(name) = &places.jail_name {
            bail!("no jail is named {name}; `egressjail jails` lists them");
        }
        say("this project has no jail yet, so there is nothing to reset");
        return Ok(0);
    }
    let _lock = lock::alone(&folder)
        .with_context(|| format!("cannot lock {folder:?}"))?
        .context("this jail is running; end it first (`egressjail ps` lists what runs)")?;
    if options.stale {
        for upper in uppers(&folder, COW_LAYERS) {
            for found in stale::search(&upper, &places.home, |_| true) {
                if upper.join(&found.path).symlink_metadata().is_ok_and(|about| about.is_dir()) {
                    say(format_args!(
                        "kept {}, a folder that may hold the jail's own work; name it to drop it",
                        stale::shown(&found.path)
                    ));
                    continue;
                }
                drop_copy(&folder, &upper, &found.path)?;
                say(format_args!("dropped the jail's {}", stale::shown(&found.path)));
            }
        }
    } else if options.paths.is_empty() {
        // jail.json stays, and with it the placeholders; so does whatever awaits review.
        for layers in [COW_LAYERS, EMPTY_LAYERS].map(|name| folder.join(name)) {
            folders::remove(&folder, &layers).with_context(|| format!("cannot remove {layers:?}"))?;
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
        let about = match folder.symlink_metadata() {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound => return Ok(false),
            about => about.with_context(cannot)?,
        };
        let replaced = || format!("the jail removed or replaced all of {}; reset that", stale::shown(&above));
        ensure!(about.is_dir(), replaced());
        fs::set_permissions(&folder, Permissions::from_mode(about.mode() | 0o700)).with_context(cannot)?;
        // In a folder that the jail made anew, its own files can go, but none of the host's can come back.
        ensure!(!is_opaque(&folder) || upper.join(path).symlink_metadata().is_ok(), replaced());
    }
    let had = upper.join(path).symlink_metadata().is_ok();
    folders::remove(jail, &upper.join(path)).with_context(cannot)?;
    Ok(had)
}
