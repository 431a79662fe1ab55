//! Tells the user at exit what the jail's edits have left in env files. Until then an edit may be half done.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Covers, CoversState, MAX_FILE_BYTES};
use credentials::secrets::names;
use host::store;
use host::text::escaped;

impl Covers {
    pub(super) fn report(&self, state: &CoversState) {
        for (path, cover) in state.covers.iter().filter(|(_, cover)| !cover.content.displaced().is_empty()) {
            self.notices.always(format!(
                "the jail removed, renamed or changed {} in {}. Your values are in comments at the file's end",
                escaped(&cover.content.displaced().join(", ")),
                self.name(path)
            ));
        }
        let beside = state.covers.keys().filter_map(|path| path.parent());
        let folders = BTreeSet::from_iter(beside.chain(state.watches.watched.iter().map(|folder| &**folder)));
        let folders = folders.into_iter().filter(|folder| folder.starts_with(&self.places.project.root));
        let entries = folders.flat_map(Path::read_dir).flatten().flatten();
        let written = entries.filter(|entry| {
            names::is_env(&entry.file_name())
                && !names::is_template(&entry.file_name())
                && entry.metadata().and_then(|it| it.modified()).is_ok_and(|time| time >= self.started)
        });
        let has_placeholder = |path: &Path| {
            let text = store::read_no_follow(path, MAX_FILE_BYTES).ok().flatten();
            text.is_some_and(|text| self.finder.has_placeholder(&text))
        };
        let files = written.map(|entry| entry.path()).filter(|path| has_placeholder(path));
        let files = BTreeSet::from_iter(files.map(|path| self.name(&path)));
        if !files.is_empty() {
            self.notices.always(format!(
                "the jail left placeholders in {}. They are not your keys, and work only in the jail",
                Vec::from_iter(files).join(", ")
            ));
        }
    }
}
