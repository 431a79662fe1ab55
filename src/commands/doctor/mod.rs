//! `egressjail doctor`: starts real jails through `run`, with this program inside as the probe.
//!
//! Only the first jail is the project's saved one, with nothing added to the policy, so it fails when `run` would.
//! Doctor does not judge what the user allows, and sends no request to an unlisted host, which could prompt or look up
//! registries.

mod features;
mod fixture;
mod launch;
mod listener;
mod probe;
pub mod readable_credentials;
mod report;
mod walls;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};

use crate::cli::DoctorOptions;
use config::layers;
use fixture::TestFixture;
use host::places::Places;
use launch::Launcher;
pub use probe::ProbeTask;
use report::DoctorReport;

pub fn command(options: &DoctorOptions) -> Result<u8> {
    if let Some(task) = options.probe {
        return probe::serve(task, &options.arguments);
    }
    let mut report = DoctorReport::new();
    let seen = examine(options, &mut report).map_err(|cause| report.error = Some(format!("{cause:#}")));
    report.features.splice(..0, features::list(seen.as_ref().ok()));
    report.ok = report.error.is_none() && report.walls.iter().all(|wall| wall.status != report::Status::Fail);
    let text = if options.json { serde_json::to_string(&report)? + "\n" } else { report.text() };
    host::notices::print(text)?;
    // The same message and status as `run` gives.
    report.error.map_or(Ok(u8::from(!report.ok)), |error| Err(anyhow::anyhow!(error)))
}

fn examine(options: &DoctorOptions, report: &mut DoctorReport) -> Result<features::ProbeFindings> {
    let mut places = Places::find()?;
    let _deferred = DeferredSignals::new()?;
    let scratch = fixture::scratch_folder()?;
    let in_project = places.project.check(&places.home).is_ok();
    if in_project {
        report.project = Some(host::text::name_of(&places.project.root));
    } else {
        places.project.root = scratch.path().join("project");
        std::fs::create_dir(&places.project.root).context("cannot make a scratch project")?;
    }
    let policy = layers::load(&places, &options.policy.selection(), None)?;
    report.features.push(features::containers(&places, &policy));
    let launcher = Launcher::new(&places, if in_project { &places.current } else { &places.project.root })?;

    // First with nothing added, so that it fails if and as `run` would.
    let roots = [&places.project.root, &places.home].map(|root| root.clone().into_os_string());
    let found = launcher.plain(ProbeTask::Search, &roots)?;
    report.credentials = Some(readable_credentials::confirm(found, &places));

    let fixture = TestFixture::build(&places, scratch.path())?;
    let (walls, seen) = walls::prove(&fixture, &launcher, &places, policy.nesting())?;
    report.walls = walls;
    Ok(seen)
}

/// Holds Ctrl-C back until doctor's files are removed. Every wait in between has a limit.
struct DeferredSignals(SigSet);

impl DeferredSignals {
    fn new() -> Result<Self> {
        let signals = Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP;
        signals.thread_block()?;
        Ok(Self(signals))
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        let _ = self.0.thread_unblock();
    }
}
