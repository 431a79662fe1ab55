//! Under `--review` the jail's edit of a covered file must not reach the host by itself. It waits for `apply`, and the
//! next run starts from it.

use std::path::Path;

use anyhow::Result;

use super::cover::{Content, Cover, Versions};
use super::rendered::Rendered;
use super::{Covers, MAX_FILE_BYTES};
use crate::files::merge_env::OnClash;
use crate::review::env_edits::{EnvEdit, EnvEdits};
use credentials::secrets::settings;
use host::store;

impl Covers {
    fn review_parts<'a>(
        &self,
        cover: &'a Cover,
        path: &'a Path,
    ) -> Option<(&'a Versions, &'a Path, &'a Path)> {
        let Content::Editable(versions) = &cover.content else { return None };
        let inside = path.strip_prefix(&self.places.project.root).unwrap_or(path);
        self.is_review.then_some((versions, cover.copy.as_deref()?, inside))
    }

    /// Puts an earlier run's edit into the copy, before that is mounted.
    pub(super) fn resume_edit(&self, cover: &Cover, path: &Path) -> Result<()> {
        let Some((versions, copy, inside)) = self.review_parts(cover, path) else { return Ok(()) };
        let edits = EnvEdits::of(&self.places);
        let Some(edit) = edits.get(inside)? else { return Ok(()) };
        match edit.merged_into(&versions.on_host, OnClash::Fail) {
            Some(merged) => std::fs::write(copy, Rendered::new(&self.finder, path, &merged).shown())?,
            None => {
                let [_, edited] = edit.real;
                self.keep(path, edited, "you changed the same lines");
                edits.remove(inside)?;
            }
        }
        Ok(())
    }

    /// For the end of the run.
    pub(super) fn hold_edit(&self, cover: &Cover, path: &Path) -> Result<()> {
        let Some((versions, copy, inside)) = self.review_parts(cover, path) else { return Ok(()) };
        let (edits, shown) = (EnvEdits::of(&self.places), versions.base.shown());
        let Some(edited) = store::read(copy, MAX_FILE_BYTES)?.filter(|edited| *edited != shown) else {
            return Ok(edits.remove(inside)?);
        };
        self.finder.note_written_by_jail(&settings::read(path, &edited));
        let Some(restored) = versions.base.restore(&self.finder, path, &edited) else {
            self.keep(path, edited, "a secret in it would be lost or shown");
            return Ok(());
        };
        let edited = Rendered::new(&self.finder, path, &restored.text).shown();
        let real = [versions.on_host.clone(), restored.text];
        Ok(edits.save(&EnvEdit { path: inside.into(), real, shown: [shown, edited] })?)
    }
}
