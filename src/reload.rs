//! Has a running jail follow the user's edits to its policy.
//!
//! A `--policy` file that is replaced in a directory that the jail can write is not followed, because the jail could
//! have written it; an edit in place is. Nothing is followed while a `--policy` comes from a pipe, which cannot be read
//! again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use policy::Policy;
use proxy::Proxy;

use crate::agents::Agents;
use crate::ports::Ports;
use audit::AuditLog;
use config::layers;
use config::layers::{LoadedPolicy, PolicySelection};
use host::helper::Helpers;
use host::places::Places;
use prompts::PromptQueue;

/// Asking is cheaper than inotify here: the files are few, and may be missing or reached through symlinks.
const LOOK_PAUSE: Duration = Duration::from_millis(250);
/// How far a file's change time can lag the clock, on a file system that keeps no fractions of a second.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// A file's inode and the time of its last change. `None` if it is missing.
type Stamp = Option<(u64, i64, i64)>;

/// The state of a policy's files just after they were read.
pub struct FileVersions {
    by_file: BTreeMap<PathBuf, Stamp>,
    /// A file may have changed between its read and its stamp, which no later stamp would show.
    are_racy: bool,
}

/// [`layers::read_all`], for a policy that is to be followed.
pub fn read_stamped(
    places: &Places,
    options: &PolicySelection,
    program: &OsStr,
) -> Result<(LoadedPolicy, FileVersions)> {
    let began = SystemTime::now();
    let loaded = layers::read_all(places, options, Some(program))?;
    let by_file = stamps(loaded.files.iter().cloned());
    let are_racy = by_file.keys().any(|file| !is_pipe(file) && may_have_changed_since(file, began));
    Ok((loaded, FileVersions { by_file, are_racy }))
}

pub struct Reloader {
    places: Arc<Places>,
    options: PolicySelection,
    program: OsString,
    first: Arc<Policy>,
    at_start: FileVersions,
    /// The notices that the user got at the start.
    told: Vec<String>,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    kind: &'static str,
    verdict: &'static str,
    detail: &'a str,
}

impl Reloader {
    pub fn new(
        places: &Arc<Places>,
        options: &PolicySelection,
        program: &OsStr,
        policy: &Arc<Policy>,
        at_start: FileVersions,
        told: Vec<String>,
    ) -> Self {
        let (places, options, program) = (places.clone(), options.clone(), program.into());
        Self { places, options, program, first: policy.clone(), at_start, told }
    }

    pub async fn follow(
        self,
        proxy: Arc<Proxy>,
        ports: Arc<Ports>,
        agents: Arc<Agents>,
        prompt_queue: Arc<PromptQueue>,
        record: Arc<AuditLog>,
    ) {
        let (this, mut seen) = (Arc::new(self), None);
        let mut answers = 0;
        let (mut taken, mut is_racy) = (this.at_start.by_file.clone(), this.at_start.are_racy);
        loop {
            tokio::time::sleep(LOOK_PAUSE).await;
            let now = stamps(taken.keys().cloned());
            let has_changed = now != taken;
            // An editor may be halfway through saving, so a change must hold still for one pause.
            let is_due = if has_changed { seen.replace(now.clone()).as_ref() == Some(&now) } else { is_racy };
            if !is_due {
                continue;
            }
            // The user knows what their "always" has changed, and it is in force already.
            let has_new_answer = std::mem::replace(&mut answers, prompt_queue.saved_count()) < answers;
            let mut changed = now.iter().filter(|(file, stamp)| taken.get(*file) != Some(*stamp));
            let is_answer = has_new_answer && changed.all(|(file, _)| *file == this.places.saved_policy());
            (taken, is_racy) = (now, false);
            let (reader, prompt_queue) = (this.clone(), prompt_queue.clone());
            let read = move || (prompt_queue.forget_withdrawn(&reader.places.saved_policy()), reader.read());
            let Ok((has_withdrawn, read)) = tokio::task::spawn_blocking(read).await else { return };
            if has_withdrawn {
                proxy.forget_approvals();
            }
            let (verdict, told) = match read {
                Ok((LoadedPolicy { policy, notices, standby, .. }, stamps)) => {
                    // The files that were known before were stamped ahead of this read.
                    for (file, stamp) in stamps.by_file {
                        if let Entry::Vacant(new) = taken.entry(file) {
                            new.insert(stamp);
                            is_racy = stamps.are_racy;
                        }
                    }
                    agents.reload(policy, standby);
                    let ports = ports.clone();
                    let _ = tokio::task::spawn_blocking(move || ports.follow_policy()).await;
                    // A racy stamp is usually that of a file which was saved just before it was read.
                    if !has_changed {
                        continue;
                    }
                    for notice in notices.into_iter().filter(|notice| !this.told.contains(notice)) {
                        record.notices.once(notice.clone(), || notice);
                    }
                    (
                        "allow",
                        "the policy changed. Its network rules and [local] apply now, and the rest from the next start"
                            .into(),
                    )
                }
                Err(cause) => {
                    ("deny", format!("the policy changed, but this jail keeps the old one: {cause:#}"))
                }
            };
            record.write(&Line { kind: "policy", verdict, detail: told.lines().next().unwrap_or_default() });
            if verdict == "deny" || has_withdrawn || !is_answer {
                record.notices.once(format!("{taken:?}"), || told);
            }
        }
    }

    fn read(&self) -> Result<(LoadedPolicy, FileVersions)> {
        // A second read would find it empty, and drop what it forbids.
        if let Some(pipe) = self.at_start.by_file.keys().find(|file| is_pipe(file)) {
            bail!("{pipe:?} is a pipe, which cannot be read twice; start again");
        }
        let (loaded, stamps) = read_stamped(&self.places, &self.options, &self.program)?;
        let helpers = Helpers::new(&self.places, &self.first);
        let inode = |stamp: Stamp| stamp.map(|(inode, ..)| inode);
        let is_guarded = |file: &PathBuf| {
            !loaded.included.contains(file) && (self.is_own(file) || loaded.vetted.contains(file))
        };
        // Trust guards the project's own files. Any other was held by a mount, which does not outlast its inode.
        for file in loaded.files.iter().filter(|file| helpers.jail_can_change(file) && !is_guarded(file)) {
            if self.at_start.by_file.get(file).is_none_or(|first| inode(*first) != inode(stamp(file))) {
                bail!(
                    "{file:?} is new or was replaced, and the jail could have written it; read it, and start again"
                );
            }
        }
        Ok((loaded, stamps))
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
    file.metadata().ok().map(|metadata| (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

fn is_pipe(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}

/// The loss of a file shows in the change time of the nearest folder above it.
fn may_have_changed_since(file: &Path, time: SystemTime) -> bool {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let is_recent = |metadata: Metadata| {
        let tick = if metadata.ctime_nsec() == 0 { COARSE_CLOCK_TICK } else { host::file_clock::MAX_LAG };
        let earliest = since_epoch.saturating_sub(tick);
        (metadata.ctime(), metadata.ctime_nsec())
            >= (earliest.as_secs().cast_signed(), earliest.subsec_nanos().into())
    };
    let nearest = file.ancestors().find(|path| path.exists()).unwrap_or(file);
    [nearest.symlink_metadata(), nearest.metadata()].into_iter().flatten().any(is_recent)
}
