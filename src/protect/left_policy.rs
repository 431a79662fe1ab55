//! A project's policy that a crashed run left. The search after a crash needs the policy, so it comes too late for
//! this one file: were it invalid, or did it hide the project, no run would get as far as the search.

use std::fs::File;

use anyhow::{Context, Result};

use super::Quarantine;
use super::ledger::{Ledger, Mark, changed_at};
use crate::notices::say;
use crate::places::{PROJECT_POLICY, Places};
use crate::record::Record;

const REASON: &str = "it is new since a run that crashed";

/// It is in quarantine, and the log has yet to hear of it.
pub struct LeftPolicy(());

impl LeftPolicy {
    pub fn quarantine(places: &Places) -> Result<Option<Self>> {
        let (path, folder) = (places.project_policy(), super::folder(places));
        let Ok(about) = path.symlink_metadata() else { return Ok(None) };
        // What is wrong with the folder is told by the search.
        let Ok(one_at_a_time) = File::open(&folder) else { return Ok(None) };
        one_at_a_time.lock()?;
        let (crashed, _) = Mark::others(&folder)?;
        let quarantine = Quarantine::of(places);
        if !crashed.iter().any(|mark| mark.made <= changed_at(&about))
            || Ledger::read(&folder).held.contains(path.as_os_str())
            || quarantine.was_accepted(&path)
        {
            return Ok(None);
        }
        quarantine
            .take(&path)
            .with_context(|| format!("cannot quarantine {path:?}, though {REASON}; read it and remove it"))?;
        say(super::report::told(&format!("{PROJECT_POLICY:?}"), REASON));
        Ok(Some(Self(())))
    }

    pub fn log(&self, log: &Record) {
        log.write(&super::report::logged(PROJECT_POLICY.as_ref(), REASON));
    }
}
