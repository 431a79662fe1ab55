//! The jail's edits of files with secrets under `--review`. They wait beside the layer and not in it, since they hold
//! the real values and the next jail reads the layer.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::Layer;
use crate::files::change::{Change, Class, State};
use crate::files::folder::entries;
use crate::files::merge_env::{OnClash, merge_env};
use crate::files::patch::Side;
use crate::files::plan::{OnConflict, Outcome};
use credentials::secrets::file::utf16_to_utf8;
use host::places::Places;
use host::store;

/// In the layer's folder, with a file for each edit.
pub(super) const FOLDER: &str = "env-edits";
const VERSION: u32 = 1;
/// Above the largest file that can be edited under a cover.
const MAX_FILE_BYTES: usize = 16 << 20;

/// One file's pending edit. Each pair is the text before and after it.
#[derive(Serialize, Deserialize)]
pub(crate) struct EnvEdit {
    /// Relative to the project.
    pub(crate) path: OsString,
    pub(crate) real: [Vec<u8>; 2],
    /// With placeholders, for `diff`.
    pub(crate) shown: [Vec<u8>; 2],
}

/// The pending edits of one review.
pub(crate) struct EnvEdits {
    folder: PathBuf,
    root: PathBuf,
}

impl EnvEdit {
    /// The host's `text` with this edit.
    pub(crate) fn merged_into(&self, text: &[u8], on_clash: OnClash) -> Option<Vec<u8>> {
        merge_env(self.path.as_ref(), [&self.real[0], text, &self.real[1]], on_clash)
    }

    pub(super) fn change(&self, layer: &Layer) -> Change {
        let [base, new] =
            self.shown.each_ref().map(|text| State::File { mode: 0o600, size: text.len() as u64 });
        let is_ignored = layer.rules.ignores(&layer.host, self.path.as_ref(), false);
        let class = if is_ignored { Class::Ignored } else { Class::Ordinary };
        Change { path: self.path.clone().into(), base: Some(base), new, class }
    }

    pub(super) fn sides(&self) -> (Side, Side) {
        self.shown.clone().map(|text| Side::held(0o100644, text)).into()
    }
}

impl EnvEdits {
    pub(crate) fn of(places: &Places) -> Self {
        Self { folder: Layer::folder_of(places).join(FOLDER), root: places.project.root.clone() }
    }

    fn file(&self, path: &Path) -> PathBuf {
        self.folder.join(store::hex(&digest(&SHA256, path.as_os_str().as_bytes()).as_ref()[..16]))
    }

    pub(crate) fn get(&self, path: &Path) -> Result<Option<EnvEdit>> {
        store::read_packed(&self.file(path), VERSION)
    }

    /// Sorted by path.
    pub(super) fn all(&self) -> Result<Vec<EnvEdit>> {
        // A name with a dot is that of a file which is being written.
        let files =
            entries(&self.folder)?.into_iter().filter(|file| !file.file_name().as_bytes().contains(&b'.'));
        let read = files.filter_map(|file| store::read_packed(&file.path(), VERSION).transpose());
        let mut all: Vec<EnvEdit> = read.collect::<Result<_>>()?;
        all.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(all)
    }

    pub(crate) fn save(&self, edit: &EnvEdit) -> io::Result<()> {
        store::create_folders(&self.folder)?;
        store::save_packed(&self.file(edit.path.as_ref()), VERSION, edit)?.sync_data()
    }

    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        match std::fs::remove_file(self.file(path)) {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// Writes `edit` to the project, in place, so that the cover of a running jail stays on the file.
    pub(super) fn apply(&self, edit: &EnvEdit, on_conflict: OnConflict) -> Result<Outcome> {
        let path = self.root.join(&edit.path);
        let now =
            store::read_no_follow(&path, MAX_FILE_BYTES).with_context(|| format!("cannot read {path:?}"))?;
        let now = now.map(utf16_to_utf8);
        let on_clash =
            if matches!(on_conflict, OnConflict::Theirs) { OnClash::TakeTheirs } else { OnClash::Fail };
        let text = match &now {
            Some(now) => edit.merged_into(now, on_clash),
            None => (on_clash == OnClash::TakeTheirs).then(|| edit.real[1].clone()),
        };
        let outcome = match (&text, on_conflict) {
            (Some(_), _) => Outcome::Taken,
            (None, OnConflict::Ours) => Outcome::Dropped,
            (None, _) => {
                return Ok(Outcome::Conflict("you have changed the same lines, or removed it".into()));
            }
        };
        if let Some(text) = text {
            let file = store::open_no_follow(&path, OFlags::WRONLY | OFlags::CREATE)?;
            jail::outliving(|| store::overwrite(&file, &text))
                .with_context(|| format!("cannot write {path:?}"))?;
            file.sync_data()?;
        }
        self.remove(edit.path.as_ref())?;
        Ok(outcome)
    }
}
