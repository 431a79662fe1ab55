//! Tells the user and the log what was kept from the host.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use audit::AuditLog;
use host::notices::say;
use host::text::quoted;

/// The rest are counted, and logged.
const MAX_NAMED: usize = 20;
/// More files of one folder are named by that folder.
const MAX_NAMED_IN_FOLDER: usize = 5;
const ONLY_IN_JAIL: &str = "this machine could run it, so only the jail has the change";
/// A longer path or key is cut in a notice.
const MAX_SHOWN_CHARS: usize = 300;

/// Tells the user and the log what was kept from the host.
#[derive(Default)]
pub(crate) struct Reporter {
    /// Without it, lines go straight to the user, and those for the log wait in `unlogged`.
    log: Option<Arc<AuditLog>>,
    pub(crate) unlogged: Vec<Value>,
    count: usize,
    new_places: BTreeMap<PathBuf, BTreeSet<String>>,
}

fn shown(path: &Path) -> String {
    format!("{path:?}").chars().take(MAX_SHOWN_CHARS).collect()
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter().map(|item| item.chars().take(MAX_SHOWN_CHARS).collect::<String>());
    let shown = Vec::from_iter(items.by_ref().take(MAX_NAMED)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The path as one word of a command, if it needs no quotes.
fn word(path: &Path) -> String {
    let text = quoted(path);
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
    if is_plain && !text.starts_with('-') && text.len() <= MAX_SHOWN_CHARS { text } else { "PATH".into() }
}

impl Reporter {
    pub(crate) fn new(log: &Arc<AuditLog>) -> Self {
        Self { log: Some(log.clone()), ..Self::default() }
    }

    #[track_caller]
    fn tell(&self, line: String) {
        match &self.log {
            Some(log) => log.notices.once(line.clone(), || line),
            None => say(line),
        }
    }

    fn log(&mut self, path: &Path, verdict: &str, reason: &str, detail: &str) {
        let line = json!({
            "kind": "file", "verdict": verdict, "path": path.to_string_lossy(), "rule": "files.protected",
            "reason": reason, "detail": detail,
        });
        match &self.log {
            Some(log) => log.write(&line),
            None => self.unlogged.push(line),
        }
    }

    fn deny(&mut self, path: &Path, detail: &str, command: &str) {
        self.log(path, "deny", "quarantined", detail);
        self.count += 1;
        if self.count <= MAX_NAMED {
            self.tell(format!("quarantined {}: {detail}. {command} {}", shown(path), word(path)));
        }
    }

    pub(crate) fn pending(&mut self, path: &Path, is_deletion: bool) {
        match is_deletion {
            true => self.deny(
                path,
                "it is protected, so it is deleted only in the jail",
                "To delete yours: egressjail apply",
            ),
            false => self.deny(path, ONLY_IN_JAIL, "To keep it: egressjail apply"),
        }
    }

    /// For new and changed `files` in `folder`. The log names each.
    pub(crate) fn pending_in(&mut self, folder: &Path, files: &[PathBuf]) {
        if files.len() <= MAX_NAMED_IN_FOLDER {
            return files.iter().for_each(|file| self.pending(file, false));
        }
        files.iter().for_each(|file| self.log(file, "deny", "quarantined", ONLY_IN_JAIL));
        self.tell(format!(
            "quarantined {} files in {}: this machine could run them, so only the jail has the changes. To keep \
             them: egressjail apply {}",
            files.len(),
            shown(folder),
            word(folder)
        ));
    }

    pub(crate) fn quarantined(&mut self, path: &Path) {
        self.deny(
            path,
            "it is new, and this machine could run it",
            "To keep it: egressjail quarantine accept",
        );
    }

    pub(crate) fn approved(&mut self, path: &Path) {
        self.log(path, "allow", "approved", "the user said yes");
    }

    pub(crate) fn pending_keys(&mut self, config: &Path, keys: Vec<String>) {
        let keys = list(keys);
        self.log(config, "deny", "quarantined", &keys);
        self.tell(format!(
            "only the jail has its changes to these keys of {}: {keys}. To keep them: egressjail apply {}",
            shown(config),
            word(config)
        ));
    }

    pub(crate) fn displaced(&mut self, path: &Path, kept: io::Result<()>) {
        self.tell(match kept {
            Ok(()) => format!(
                "{} has changed on this machine too, so the jail's version is in `egressjail quarantine`",
                shown(path)
            ),
            Err(cause) => format!(
                "{} has changed on this machine too, and the jail's version is lost: {cause}",
                shown(path)
            ),
        });
    }

    pub(crate) fn put_back(&mut self, path: &Path) {
        self.log(path, "deny", "restored", "the jail removed it");
        self.tell(format!(
            "put back {}, which is protected and was removed in the jail; remove it yourself if it should go",
            shown(path)
        ));
    }

    pub(crate) fn overwritten(&mut self, config: &Path) {
        self.tell(format!(
            "the jail broke or removed its copy of {}, and has got yours again",
            shown(config)
        ));
    }

    pub(crate) fn read_only(&mut self, path: &Path, cause: &io::Error) {
        self.tell(format!(
            "{} is read-only in the jail, since it can have no copy of its own: {cause}. --rw opens it",
            shown(path)
        ));
    }

    pub(crate) fn stuck(&mut self, path: &Path, copy: &Path, cause: &io::Error) {
        self.tell(format!(
            "the jail's changes to {} cannot be taken, and stay in {copy:?}: {cause}",
            shown(path)
        ));
    }

    pub(crate) fn new_places(&mut self, config: &Path, places: Vec<String>) {
        if !places.is_empty() {
            self.new_places.entry(config.to_owned()).or_default().extend(places);
        }
    }

    pub(crate) fn blind(&mut self) {
        self.tell(
            "no inotify watch is left, so protected paths are looked at each second, and you may be asked about \
             your own saves; raise the limits in /proc/sys/fs/inotify"
                .into(),
        );
    }

    pub(crate) fn commits(&mut self, commits: BTreeSet<String>) {
        if !commits.is_empty() {
            self.tell(format!(
                "these commits change a protected path, which git would write on this machine at a checkout, reset \
                 or stash: {}",
                list(commits)
            ));
        }
    }

    pub(crate) fn finish(&mut self) {
        for (config, places) in std::mem::take(&mut self.new_places) {
            self.tell(format!("the jail gave git new places to fetch from, in {config:?}: {}", list(places)));
        }
        if let Some(more @ 1..) = self.count.checked_sub(MAX_NAMED) {
            self.tell(format!("quarantined {more} more; `egressjail quarantine` lists them"));
        }
    }
}
