//! Keeps the documents that a run leaves in its own /tmp. Agents write reports and screenshots there, and name that
//! path to the user.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use host::places::Places;
use host::store;
use host::text::{name_of, named};
use jail::{InitChannel, Plan, Source};
use rustix::fs::OFlags;

const TMP: &str = "/tmp";
/// In the jail's folder.
pub const KEPT: &str = "tmp";
const ENDINGS: [&str; 14] =
    ["md", "txt", "html", "pdf", "png", "jpg", "jpeg", "gif", "svg", "csv", "xlsx", "docx", "patch", "diff"];
/// Further documents are not kept.
const MAX_KEPT_DOCUMENTS: usize = 100;
/// Nor is a larger one.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;
/// An older copy goes when a run next leaves a document.
const MAX_DOCUMENT_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The jail's /tmp, which lasts for as long as this does.
pub struct TemporaryFiles(File);

impl TemporaryFiles {
    /// Whether the jail will have a /tmp of its own.
    pub fn are_private(plan: &Plan) -> bool {
        plan.mounts.iter().any(|it| it.at == Path::new(TMP) && matches!(it.source, Source::Private { .. }))
    }

    pub fn hold(jail: &InitChannel) -> Option<Self> {
        Some(Self(jail.folder(TMP.as_ref()).ok()??.into()))
    }

    /// The jail must have ended. A document replaces an earlier one of its name. Returns a line for the report.
    pub fn keep(self, places: &Places) -> Option<String> {
        let entries = store::link_to(&self.0).read_dir().ok()?.flatten();
        let files = entries.filter(|it| it.metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
        let is_document = |name: &PathBuf| {
            name.extension().is_some_and(|end| ENDINGS.iter().any(|it| end.eq_ignore_ascii_case(it)))
        };
        let names = files.map(|entry| PathBuf::from(entry.file_name())).filter(is_document);
        let mut names = Vec::from_iter(names.take(MAX_KEPT_DOCUMENTS));
        names.first()?;
        let folder = places.jail_folder().join(KEPT);
        for earlier in folder.read_dir().into_iter().flatten().flatten() {
            let age = earlier.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if age.is_some_and(|age| age > MAX_DOCUMENT_AGE) {
                let _ = std::fs::remove_file(earlier.path());
            }
        }
        store::create_folders(&folder).ok()?;
        names.sort();
        names.retain(|name| {
            let read = store::read_opened(store::open_at(&self.0, name, OFlags::RDONLY), MAX_DOCUMENT_BYTES);
            read.ok().flatten().is_some_and(|bytes| store::save(&folder.join(name), &bytes).is_ok())
        });
        let listed = named(names.iter().map(PathBuf::as_path));
        names
            .first()
            .map(|_| format!("left in the jail's {TMP}: {listed}; copies are in {}", name_of(&folder)))
    }
}
