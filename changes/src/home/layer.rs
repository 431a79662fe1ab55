//! Where a jail's writes to home are kept: `jails/ID/home/N/upper` in the state folder. An empty home has
//! layers of its own, since those of the other kind hold copies of real files.
//!
//! Two overlays must never share an upper folder. So a run takes the first layer that is not locked. Layer 0 is
//! the lasting one; a run that finds it taken writes to a layer stacked on it, which is merged down later.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jail::Upper;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use rustix::fs::{OFlags, lgetxattr};
use serde::{Deserialize, Serialize};

use super::merge::{Merge, remove};
use host::resolve::resolve_from;

use crate::files::stamp::Stamp;
use host::jail_lock::InUse;
use host::notices::say;
use host::places::Places;
use host::store;
use host::text::name_of;

/// The largest file that is read in order to be redacted or seeded. `~/.claude.json` grows to tens of MiB.
pub const MAX_EDITED_BYTES: usize = 128 << 20;
/// The folder, in a jail's own, with its layers over the real home.
pub const COW_LAYERS: &str = "home";
/// The same for `--home empty`.
pub const EMPTY_LAYERS: &str = "empty-home";
/// The folder, in a layer, with the writes to each folder outside home that is copy-on-write too.
pub const OUTSIDE_HOME: &str = "outside";
const VERSION: u64 = 1;
/// In one project.
const MAX_RUNS_AT_ONCE: usize = 256;

/// `jail.json`. Its version also stands for the layout of the folder that it is in.
#[derive(Serialize, Deserialize)]
struct JailRecord {
    version: u64,
    project: String,
    /// Keeps placeholders the same from run to run, and different from other jails'.
    salt: String,
}

/// The upper layer of home's overlay, locked for one run.
pub struct HomeLayer {
    home: PathBuf,
    layers: PathBuf,
    number: usize,
    salt: String,
    /// The files that egressjail itself has written in the layer, as it left them.
    own_edits: Mutex<HashMap<PathBuf, Stamp>>,
    _lock: File,
    _in_use: InUse,
}

impl HomeLayer {
    /// Takes a layer to lie over the real home.
    pub fn open(places: &Places) -> Result<Self> {
        Self::open_in(places, COW_LAYERS)
    }

    /// Takes a layer for `--home empty`.
    pub fn open_empty(places: &Places) -> Result<Self> {
        Self::open_in(places, EMPTY_LAYERS)
    }

    fn open_in(places: &Places, kind: &str) -> Result<Self> {
        let folder = places.jail_folder();
        let cannot = || format!("cannot use {folder:?}; XDG_STATE_HOME chooses another place");
        let _in_use = InUse::take(&folder).with_context(cannot)?;
        let salt = metadata(&folder.join("jail.json"), places).with_context(cannot)?.salt;
        let layers = folder.canonicalize().with_context(cannot)?.join(kind);
        for number in 0..MAX_RUNS_AT_ONCE {
            let Some(lock) = lock(&layers.join(number.to_string())).with_context(cannot)? else { continue };
            let (home, own_edits) = (places.home.clone(), Mutex::default());
            let layer = Self { home, layers, number, salt, own_edits, _lock: lock, _in_use };
            if number == 0
                && let Err(cause) = layer.merge_finished()
            {
                say(format_args!(
                    "some of a parallel run's changes to home are still in {:?}: {cause}",
                    layer.layers
                ));
            }
            return Ok(layer);
        }
        bail!("{MAX_RUNS_AT_ONCE} jails are running in this project; wait for one to end")
    }

    /// Random bytes that keep placeholders the same from run to run, and different from other jails'.
    pub fn salt(&self) -> &[u8] {
        self.salt.as_bytes()
    }

    /// Whether this jail has not been given `notice` before. An empty file in `jails/ID/told` records each.
    pub fn mark_notice_shown(&self, notice: &str) -> bool {
        let folder = self.layers.with_file_name("told");
        let name = store::hex(&ring::digest::digest(&ring::digest::SHA256, notice.as_bytes()).as_ref()[..16]);
        let made = store::create_folders(&folder).and_then(|()| File::create_new(folder.join(name)));
        !made.is_err_and(|cause| cause.kind() == io::ErrorKind::AlreadyExists)
    }

    /// The lasting layer, unless this home is an empty one.
    pub fn over_real_home(&self) -> Option<PathBuf> {
        self.layers.ends_with(COW_LAYERS).then(|| self.files(0))
    }

    /// The folders for the overlay's mount.
    pub fn upper(&self) -> Upper {
        let work = self.layers.join(self.number.to_string()).join("work");
        Upper {
            folder: self.files(self.number),
            work,
            below: (self.number > 0).then(|| self.files(0).into()),
        }
    }

    /// The same for a folder outside home, such as a cache that a variable has moved. The work folder is home's, in
    /// which the caller must choose a place.
    pub fn upper_outside(&self, folder: &Path) -> Upper {
        let digest = ring::digest::digest(&ring::digest::SHA256, folder.as_os_str().as_encoded_bytes());
        let name = store::hex(&digest.as_ref()[..16]);
        let of = |number| self.files(number).with_file_name(OUTSIDE_HOME).join(&name);
        Upper { folder: of(self.number), below: (self.number > 0).then(|| of(0).into()), ..self.upper() }
    }

    /// The place for a file that no other running jail uses, and that a later run overwrites.
    pub fn run_file(&self, name: &str) -> PathBuf {
        self.files(self.number).with_file_name(name)
    }

    fn files(&self, number: usize) -> PathBuf {
        self.layers.join(number.to_string()).join("upper")
    }

    /// The jail's own version of a file in home, if it has one that is a regular file.
    pub fn read_copy(&self, relative: &Path) -> Option<Vec<u8>> {
        let read = |number| {
            store::read_no_follow(&self.files(number).join(relative), MAX_EDITED_BYTES).ok().flatten()
        };
        read(self.number).or_else(|| read(0))
    }

    /// Whether this is the jail's lasting layer, and not one that is merged into it later because another run had it.
    pub fn is_lasting(&self) -> bool {
        self.number == 0
    }

    /// The jail's folder in the state folder.
    pub fn jail_folder(&self) -> &Path {
        self.layers.parent().unwrap_or(&self.layers)
    }

    /// Removes what was made in home only to be mounted on. The jail must have ended.
    pub fn drop_mount_points(&self, made: &[PathBuf]) {
        for relative in made.iter().rev().filter_map(|path| path.strip_prefix(&self.home).ok()) {
            let own = self.files(self.number).join(relative);
            let Ok((folder, name)) = store::open_parent(&own) else { continue };
            let flags = match own.symlink_metadata() {
                Ok(made) if made.is_dir() => rustix::fs::AtFlags::REMOVEDIR,
                Ok(made) if made.is_symlink() || made.len() == 0 => rustix::fs::AtFlags::empty(),
                _ => continue,
            };
            let _ = rustix::fs::unlinkat(folder, name, flags);
        }
    }

    /// Edits the jail's own version of a file in home. Returns whether it has one.
    pub fn edit_copy(&self, path: &Path, edit: impl Fn(&[u8]) -> Vec<u8>) -> Result<bool> {
        let Ok(relative) = path.strip_prefix(&self.home) else { return Ok(false) };
        let Some(old) = self.read_copy(relative) else { return Ok(false) };
        let (new, own) = (edit(&old), resolve_from(&self.files(self.number), relative));
        // No jail is running on this layer, so what was checked for symlinks stays so.
        if new != old && own.links.is_empty() && (own.path.is_file() || !own.exists) {
            let write = || {
                store::create_folders(own.path.parent().unwrap_or(&own.path))?;
                let file = store::open_no_follow(&own.path, OFlags::WRONLY | OFlags::CREATE)?;
                store::overwrite(&file, &new).inspect_err(|_| {
                    // An empty copy would hide the layer below.
                    if !own.exists {
                        let _ = fs::remove_file(&own.path);
                    }
                })
            };
            write().with_context(|| format!("cannot update {:?}; remove it", own.path))?;
            self.note_own_edit(&own.path);
        }
        Ok(true)
    }

    /// Makes `contents` the jail's own version of a file in home, or drops that version. A file in the mask
    /// layer would not do: the jail's copy, its whiteout or its opaque folder would each come first.
    pub fn replace_copy(&self, path: &Path, contents: Option<&[u8]>) -> Result<()> {
        let relative = path.strip_prefix(&self.home).ok();
        let Some((folders, name)) = relative.and_then(|path| path.parent().zip(path.file_name())) else {
            return Ok(());
        };
        let mut own = self.files(self.number);
        // No jail is running on this layer, so what was checked for symlinks stays so.
        let mut replace = || {
            for folder in folders {
                own.push(folder);
                match own.symlink_metadata() {
                    Ok(metadata) if metadata.is_dir() => {
                        fs::set_permissions(&own, fs::Permissions::from_mode(metadata.mode() | 0o700))?;
                    }
                    _ if contents.is_none() => return Ok(()),
                    Ok(_) => fs::remove_file(&own).and_then(|()| store::create_folders(&own))?,
                    Err(_) => store::create_folders(&own)?,
                }
            }
            own.push(name);
            if own.symlink_metadata().is_ok() {
                remove(&own)?;
            }
            contents.map_or(Ok(()), |contents| {
                store::open_no_follow(&own, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?
                    .write_all(contents)
            })
        };
        replace().with_context(|| format!("cannot update {own:?}; remove it"))?;
        self.note_own_edit(&own);
        Ok(())
    }

    fn note_own_edit(&self, copy: &Path) {
        if let Ok(metadata) = copy.symlink_metadata() {
            self.own_edits.lock().insert(copy.into(), Stamp::of(&metadata));
        }
    }

    /// Whether the last change to this file of the layer was egressjail's. Its time is too coarse to tell that.
    pub fn is_own_edit(&self, copy: &Path) -> bool {
        let is_unchanged = |left: &Stamp| copy.symlink_metadata().is_ok_and(|now| Stamp::of(&now) == *left);
        self.own_edits.lock().get(copy).is_some_and(is_unchanged)
    }

    fn merge_finished(&self) -> io::Result<()> {
        let mut merge = Merge::default();
        for layer in self.layers.read_dir()? {
            let layer = layer?.path();
            if !layer.ends_with("0")
                && let Some(_lock) = lock(&layer)?
            {
                merge.folders(&layer.join("upper"), &self.files(0), 0)?;
                if layer.join(OUTSIDE_HOME).exists() {
                    let lasting = self.files(0).with_file_name(OUTSIDE_HOME);
                    store::create_folders(&lasting)?;
                    merge.folders(&layer.join(OUTSIDE_HOME), &lasting, 0)?;
                }
            }
        }
        Ok(())
    }
}

/// The lasting layer over the real home, of the jail in `folder`.
pub(super) fn lasting_files(folder: &Path) -> PathBuf {
    folder.join(COW_LAYERS).join("0/upper")
}

/// Where the jail in `folder` first ran.
pub fn project_of(folder: &Path) -> Option<String> {
    Some(store::read_record::<JailRecord>(&folder.join("jail.json"), VERSION).ok()??.project)
}

/// Whether a folder of a layer hides all that is below it.
pub fn is_opaque(folder: &Path) -> bool {
    lgetxattr(folder, "user.overlay.opaque", &mut [0u8; 1][..]).is_ok()
}

fn metadata(path: &Path, places: &Places) -> Result<JailRecord> {
    if let Some(metadata) = store::read_record(path, VERSION)? {
        return Ok(metadata);
    }
    let salt: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?.expose();
    let metadata =
        JailRecord { version: VERSION, project: name_of(&places.project.root), salt: store::hex(&salt) };
    // If another first run got there first, its salt stands.
    let saved = store::stage(path, &serde_json::to_vec(&metadata)?)?.persist_noclobber(path);
    store::read_record(path, VERSION)?.with_context(|| format!("cannot save {path:?}: {:?}", saved.err()))
}

/// `None` if a running jail has the layer. The kernel drops the lock however its holder ends.
fn lock(layer: &Path) -> io::Result<Option<File>> {
    store::create_folders(&layer.join("upper"))?;
    host::jail_lock::alone(layer)
}
