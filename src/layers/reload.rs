//! Has a running jail follow the user's edits to its policy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use policy::Policy;
use proxy::Proxy;

use crate::cli::PolicyOptions;
use crate::helper::Helpers;
use crate::layers::{self, Loaded};
use crate::places::Places;
use crate::record::Record;

/// Asking is cheaper than inotify here: the files are few, and may be missing or reached through symlinks.
const LOOK_PAUSE: Duration = Duration::from_millis(250);

/// A file's inode and the time of its last change. `None` if it is missing.
type Stamp = Option<(u64, i64, i64)>;

pub struct Reloader {
    places: Arc<Places>,
    options: PolicyOptions,
    program: OsString,
    first: Arc<Policy>,
    at_start: BTreeMap<PathBuf, Stamp>,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    kind: &'static str,
    verdict: &'static str,
    detail: &'a str,
}

impl Reloader {
    /// `files` are those that `policy` came from.
    pub fn new(
        places: &Arc<Places>,
        options: &PolicyOptions,
        program: &OsString,
        policy: &Arc<Policy>,
        files: Vec<PathBuf>,
    ) -> Self {
        let (places, options, program) = (places.clone(), options.clone(), program.clone());
        Self { places, options, program, first: policy.clone(), at_start: stamps(files) }
    }

    pub async fn follow(self, proxy: Arc<Proxy>, record: Arc<Record>) {
        let (this, mut seen) = (Arc::new(self), None);
        let mut taken = this.at_start.clone();
        loop {
            tokio::time::sleep(LOOK_PAUSE).await;
            let now = stamps(taken.keys().cloned());
            // An editor may be halfway through saving, so a change must hold still for one pause.
            if now == taken || seen.replace(now.clone()).as_ref() != Some(&now) {
                continue;
            }
            taken = now;
            let reader = this.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || reader.read()).await else { return };
            let (verdict, told) = match read {
                Ok(Loaded { policy, files, notices, .. }) => {
                    for (file, stamp) in stamps(files) {
                        taken.entry(file).or_insert(stamp);
                    }
                    notices.into_iter().for_each(|notice| record.notices.once(notice.clone(), || notice));
                    proxy.reload(policy);
                    (
                        "allow",
                        "the policy changed. Its network rules apply now, and the rest from the next start"
                            .into(),
                    )
                }
                Err(cause) => {
                    ("deny", format!("the policy changed, but this jail keeps the old one: {cause:#}"))
                }
            };
            record.write(&Line { kind: "policy", verdict, detail: told.lines().next().unwrap_or_default() });
            record.notices.once(format!("{taken:?}"), || told);
        }
    }

    fn read(&self) -> Result<Loaded> {
        let loaded = layers::read_all(&self.places, &self.options, Some(&self.program))?;
        let helpers = Helpers::new(&self.places, &self.first);
        let inode = |stamp: Stamp| stamp.map(|(inode, ..)| inode);
        let is_guarded = |file: &PathBuf| {
            !loaded.included.contains(file) && (self.is_own(file) || loaded.vetted.contains(file))
        };
        // Trust guards the project's own files. Any other was held by a mount, which does not outlast its inode.
        for file in loaded.files.iter().filter(|file| helpers.jail_can_change(file) && !is_guarded(file)) {
            if self.at_start.get(file).is_none_or(|first| inode(*first) != inode(stamp(file))) {
                bail!(
                    "{file:?} is new or was replaced, and the jail could have written it; read it, and start again"
                );
            }
        }
        Ok(loaded)
    }

    /// Whether the file is out of the jail's reach, or counts only as far as it is trusted.
    fn is_own(&self, file: &Path) -> bool {
        let is_named = |named: &PathBuf| named.canonicalize().is_ok_and(|named| named == file);
        file.starts_with(&self.places.lasting_state)
            || (file == self.places.project_policy() && !self.options.files.iter().any(is_named))
    }
}

fn stamps(files: impl IntoIterator<Item = PathBuf>) -> BTreeMap<PathBuf, Stamp> {
    files.into_iter().map(|file| (stamp(&file), file)).map(|(stamp, file)| (file, stamp)).collect()
}

fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|about| (about.ino(), about.ctime(), about.ctime_nsec()))
}
