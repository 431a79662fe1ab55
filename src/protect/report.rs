//! Tells the user and the log what was quarantined.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::record::Record;

/// The rest are counted, and logged.
const MAX_NAMED: usize = 20;
const MAX_SHOWN_CHARS: usize = 300;

pub struct Report {
    log: Arc<Record>,
    count: usize,
    /// What could not be moved, and why.
    stuck: Vec<(PathBuf, String)>,
}

pub fn logged(path: &Path, reason: &str) -> Value {
    json!({
        "kind": "file", "verdict": "deny", "path": path.to_string_lossy(), "rule": "files.protected",
        "reason": "quarantined", "detail": reason,
    })
}

pub fn told(shown: &str, reason: &str) -> String {
    format!("quarantined {shown}: {reason}. To keep it: egressjail quarantine accept PATH")
}

impl Report {
    pub fn new(log: Arc<Record>) -> Self {
        Self { log, count: 0, stuck: Vec::new() }
    }

    pub fn confined(&mut self, path: &Path, reason: &str, outcome: &io::Result<PathBuf>) {
        self.stuck.retain(|(stuck, _)| stuck != path);
        if let Err(cause) = outcome {
            return self.stuck.push((path.to_owned(), cause.to_string()));
        }
        self.log.write(&logged(path, reason));
        self.count += 1;
        if self.count <= MAX_NAMED {
            let shown: String = format!("{path:?}").chars().take(MAX_SHOWN_CHARS).collect();
            self.log.notices.once(format!("quarantine {shown}"), || told(&shown, reason));
        }
    }

    /// `root` is where relative paths start.
    pub fn finish(&self, root: &Path) -> Result<()> {
        if let Some(more @ 1..) = self.count.checked_sub(MAX_NAMED) {
            let line = || format!("quarantined {more} more; `egressjail quarantine` lists them");
            self.log.notices.once("quarantine".into(), line);
        }
        match self.stuck.iter().find(|(path, _)| root.join(path).symlink_metadata().is_ok()) {
            Some((path, cause)) => {
                bail!(
                    "cannot quarantine {path:?}: {cause}. This machine may run it, so read it and remove it"
                )
            }
            None => Ok(()),
        }
    }
}
