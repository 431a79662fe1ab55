//! Keeps secrets out of what the jail sends. Every protocol scans through a [`ScanContext`], which also decides what
//! a finding means and logs it.

pub mod body;
pub mod head;
pub mod issued_tokens;
pub mod model;
pub mod sealed;
pub mod stream_scan;
mod whole;

use std::collections::HashSet;
use std::sync::Arc;

use policy::Host;
use scan::{Finding, Report, Scanner, Stop, Stream};

use crate::event::{Event, Kind, Outcome};
use crate::refusal::{Reason, Refusal, describe_finding, holds_secret};
use crate::run::RunState;
use crate::run::record::PendingEvent;

/// What can be done about a secret at one place in a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// The request stays valid without it. The policy may still refuse.
    Strip,
    /// A conversation with a model is sent again each turn, so a refusal would end it for good.
    OnlyStrip,
    /// A host name, a git pack, a signed body.
    Refuse,
}

/// The scan of one request or session: it searches, decides what a finding means, and logs it.
#[derive(Clone)]
pub struct ScanContext {
    pub(crate) run: Arc<RunState>,
    kind: Kind,
    host: Host,
    port: u16,
    scanner: Arc<Scanner>,
    /// What has been logged, so that a long stream logs each secret once.
    logged: HashSet<Arc<str>>,
}

impl ScanContext {
    /// Starts the scan of something that goes to `host`.
    pub fn new(run: &Arc<RunState>, kind: Kind, host: &Host, port: u16) -> Self {
        Self {
            run: run.clone(),
            kind,
            host: host.clone(),
            port,
            scanner: run.scanner_for(host),
            logged: HashSet::new(),
        }
    }

    /// A new stream with this destination's scanner.
    pub fn stream(&self) -> Stream {
        Stream::new(self.scanner.clone())
    }

    /// The same, but blind to credentials that are known by their form and have these fingerprints.
    pub fn waiving(&self, fingerprints: &[Arc<str>]) -> Self {
        Self { scanner: self.scanner.waiving(fingerprints), ..self.clone() }
    }

    /// Strips a whole text in place. Returns whether it changed. `place` completes "in ...".
    pub fn clean(&mut self, text: &mut [u8], place: &str, remedy: Remedy) -> Result<bool, Refusal> {
        let report = self.scanner.clean(text).map_err(|stop| refusal(&stop, place))?;
        let changed = !report.findings.is_empty();
        self.settle(report, place, remedy).map(|()| changed)
    }

    /// Takes what a [`Stream`] returned, and gives back the bytes if they may go out.
    pub fn admit(
        &mut self,
        stream: &mut Stream,
        out: Result<Vec<u8>, Stop>,
        place: &str,
        remedy: Remedy,
    ) -> Result<Vec<u8>, Refusal> {
        let out = out.map_err(|stop| refusal(&stop, place))?;
        self.settle(stream.take_report(), place, remedy).map(|()| out)
    }

    /// Logs what a search found, or refuses it if `remedy` or the policy says so.
    pub fn settle(
        &mut self,
        Report { findings, unreadable }: Report,
        place: &str,
        remedy: Remedy,
    ) -> Result<(), Refusal> {
        let (policy, may_refuse) = (self.run.first_policy.exfil(), remedy != Remedy::OnlyStrip);
        if let Some(finding) =
            findings.first().filter(|_| remedy == Remedy::Refuse || may_refuse && policy.refuses())
        {
            return Err(holds_secret(finding, place));
        }
        if let Some(format) = unreadable {
            let detail = format!("{place} holds data that cannot be searched for secrets ({format})");
            if may_refuse && policy.refuses_unreadable(self.run.watches_any()) {
                return Err(Refusal::new(Reason::Unreadable, detail));
            }
            self.log(format.into(), Outcome::Allow, Reason::Unreadable, &detail, None);
        }
        for finding in findings {
            self.log(
                finding.fingerprint.clone(),
                Outcome::Strip,
                Reason::Exfil,
                &describe_finding(&finding, place),
                Some(&finding),
            );
        }
        Ok(())
    }

    /// For a refusal that comes after its request was logged.
    pub fn log_refusal(&self, refusal: Refusal) {
        PendingEvent::new(&self.run, &self.host, self.port).refusal = Some(refusal);
    }

    fn log(
        &mut self,
        subject: Arc<str>,
        verdict: Outcome,
        reason: Reason,
        detail: &str,
        finding: Option<&Finding>,
    ) {
        if self.logged.insert(subject) {
            self.run.log.record(&Event {
                reason: Some(reason.word()),
                detail: Some(detail),
                secret: finding.map(|finding| &*finding.name),
                fingerprint: finding.map(|finding| &*finding.fingerprint),
                ..Event::new(self.kind, verdict, &self.host, self.port)
            });
        }
    }
}

/// The refusal of a stream whose search cannot go on.
pub fn refusal(stop: &Stop, place: &str) -> Refusal {
    match stop {
        Stop::Packed(finding) => holds_secret(finding, &format!("compressed data in {place}")),
        Stop::Bomb => Refusal::new(
            Reason::Bomb,
            format!("{place} expands too far or is nested too deep to be searched"),
        ),
    }
}
