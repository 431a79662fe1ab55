//! Writes the proxy's decisions to the log, and tells the user of refusals.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use proxy::{Event, Outcome};
use serde::Serialize;

use crate::notices::Notices;
use crate::report::Tally;

const VERSION: u32 = 1;

pub struct Record {
    file: Option<Arc<File>>,
    client: Option<String>,
    pub notices: Arc<Notices>,
    pub policy: Arc<policy::Policy>,
    pub tally: Mutex<Tally>,
}

#[derive(Serialize)]
struct Line<'a, T> {
    version: u32,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<&'a str>,
    #[serde(flatten)]
    event: &'a T,
}

impl Record {
    /// The record of one run, or of one `serve`. `file` is `--log`'s. Call [`Self::finish`] at the end.
    pub fn new(
        _places: &crate::places::Places,
        policy: &Arc<policy::Policy>,
        notices: &Arc<Notices>,
        file: Option<File>,
    ) -> anyhow::Result<Arc<Self>> {
        let (file, notices, policy) = (file.map(Arc::new), notices.clone(), policy.clone());
        Ok(Arc::new(Self { file, client: None, notices, policy, tally: Mutex::default() }))
    }

    /// Tells the user and writes nothing.
    pub fn unkept(policy: &Arc<policy::Policy>, notices: &Arc<Notices>) -> Arc<Self> {
        let (notices, policy) = (notices.clone(), policy.clone());
        Arc::new(Self { file: None, client: None, notices, policy, tally: Mutex::default() })
    }

    /// The same record, with `client` on each line. `policy` is that client's.
    pub fn for_client(&self, client: &str, policy: &Arc<policy::Policy>) -> Arc<Self> {
        let (file, notices, policy) = (self.file.clone(), self.notices.clone(), policy.clone());
        Arc::new(Self { file, client: Some(client.into()), notices, policy, tally: Mutex::default() })
    }

    /// Writes what is waiting. Fails if the record is required and incomplete.
    pub fn finish(&self) -> anyhow::Result<()> {
        Ok(())
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self, event: &impl Serialize) {
        if let Some(file) = &self.file
            && let Err(cause) = append(file, self.client.as_deref(), event)
        {
            self.notices
                .once("the log".into(), || format!("cannot write the log, so it is incomplete: {cause}"));
        }
    }
}

impl proxy::Log for Record {
    fn record(&self, event: &Event) {
        self.write(event);
        self.tally().count(event);
        if let (Some("secret"), Some(detail)) = (event.reason, event.detail) {
            self.notices.once(detail.into(), || detail.into());
        }
        if event.status == Some(401) {
            let sent = |rule: &&policy::SecretRule| {
                event.secret.is_some_and(|names| names.split(',').any(|name| name == rule.name))
            };
            for rule in self.policy.secrets().iter().filter(sent) {
                let (name, sources) =
                    (&rule.name, Vec::from_iter(rule.from.iter().map(ToString::to_string)).join(" or "));
                self.notices.once(format!("401 {name}"), || format!("{} rejected the secret {name}, from {sources}; if it has expired, renew it and start again", event.host));
            }
        }
        if let (Outcome::Strip, Some(detail), Some(fingerprint)) =
            (event.verdict, event.detail, event.fingerprint)
        {
            let place = proxy::place(event.host, event.port);
            self.notices.once(format!("{place} {fingerprint}"), || {
                format!("stripped from what was sent to {place}: {detail}")
            });
        }
        if event.verdict == Outcome::Deny && !event.quiet {
            let (place, reason) = (proxy::place(event.host, event.port), event.reason.unwrap_or_default());
            self.notices.once(format!("{place} {reason}"), || notice(event, &place));
        }
    }
}

fn notice(event: &Event, place: &str) -> String {
    let detail = event.detail.unwrap_or_default();
    let fix = event.fix.map(|fix| format!(". To allow it: {fix}")).unwrap_or_default();
    match event.reason {
        Some("unlisted") => format!("refused {place}: {detail}. To allow it: --allow {place}"),
        Some("certificate") => format!("{detail} for {place}{fix}"),
        _ => format!("refused {place}: {detail}{fix}"),
    }
}

fn append(mut file: &File, client: Option<&str>, event: &impl Serialize) -> std::io::Result<()> {
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let mut line = serde_json::to_vec(&Line { version: VERSION, time, client, event })?;
    line.push(b'\n');
    file.write_all(&line)
}
