//! `egressjail run`, from the command line to the exit status.

pub mod dry_run;
mod editor_bridge;
mod plan;
mod resume;
mod services;
mod work_folders;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use certs::Authority;
use containers::{EngineService, EngineSetup, Requirements, reclaim};
use jail::Init;
use policy::{HomeKind, Policy, ShellMode};
use proxy::ssh::Ssh;
use proxy::{Secret, Vault, WatchedValues};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::cli::RunOptions;
use crate::control::client::RunningJails;
use crate::limits::LimitMonitor;
use crate::reload::Reloader;
use crate::report::ExitReport;
use crate::report::temporary_files::TemporaryFiles;
use audit::AuditLog;
use changes::baseline::{Outcome, Scope};
use changes::covers;
use changes::covers::Covers;
use changes::home::layer::HomeLayer;
use changes::home::memory;
use changes::protect;
use changes::protect::FileChangePrompter;
use changes::review;
use changes::workspace::Workspace;
use config::defaults::remotes;
use config::layers::PolicySelection;
use config::layers::launcher::Launched;
use config::layers::standby::{ShellCommand, Standby};
use credentials::git_settings::GitSettings;
use credentials::local_ports::CallbackPorts;
use credentials::logins::Logins;
use credentials::secrets::SecretFinder;
use credentials::secrets::finder::how_to_pass;
use host::background::Background;
use host::helper::Helpers;
use host::notices::{Notices, say};
use host::places::Places;
use host::throwaway::TemporaryState;
use host::worktrees::WorkTrees;
use prompts::Settings;
use view::share::PathSharer;
use view::share::local::planned_sockets;
use view::share_rules::ShareRules;
use view::stale;
use view::{MergeBases, ProgramSurvey};

/// From this status on, the command was not found, could not run or was killed.
const FIRST_SHELL_STATUS: u8 = 126;

pub fn run(options: &RunOptions) -> Result<u8> {
    // First of all, so that init is a copy of a process that has read nothing.
    let mut init = (!options.dry_run).then(Init::fork).transpose()?;
    if init.is_none() {
        // A dry run reads the secrets too.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .context("cannot shield the secrets in memory")?;
    }
    let run = Run::read(options)?;
    let find_engine = || Requirements::find(&Helpers::new(&run.places, &run.policy));
    let engine = run.policy.containers().then(find_engine).transpose()?;
    if let Some(init) = &mut init {
        if let Some(engine) = &engine {
            init.map_ids_with(|pid| engine.ids.map(pid))?;
        }
        // The guard on protected files needs to know when git starts, unless a nested sandbox needs the one listener.
        if run.policy.shell().mode != Some(ShellMode::Off) || !options.review && !run.policy.nesting() {
            init.report_execs()?;
        }
    }
    let mut report = ExitReport::begin(&options.report, &run.places, run.review.as_ref());
    let remembered = run.join_repository()?;
    let conversations = run.open_conversations();
    let files_in_place = init.is_some().then(|| covers::keep_in_place(&run.places)).transpose()?;
    let (plan, mut for_services, mut guards) = run.plan()?;
    let Some(init) = init else {
        return crate::run::dry_run::print(&plan, &guards.logins.local, &run.places);
    };
    let notices = guards.workspace.iter().flat_map(|workspace| &workspace.notices);
    run.policy
        .profile()
        .notices
        .iter()
        .chain(notices)
        .filter(|notice| run.home_layer.mark_notice_shown(notice))
        .for_each(say);

    // Init makes the mounts while the supervisor gets ready to serve.
    let command = plan.command.clone();
    let work_folders = work_folders::WorkFolders::of(&plan);
    let has_own_tmp = TemporaryFiles::are_private(&plan);
    let meter = LimitMonitor::new(&run.policy, &plan);
    let (host_sockets, covered) = (planned_sockets(&plan), std::mem::take(&mut for_services.covered));
    let engine = engine.map(|requirements| (requirements, EngineSetup::of(&plan)));
    let mut starting = init.build(plan)?;
    let follow_edits = |layer| {
        review::LiveEdits::follow(layer, covered, starting.init_channel(), (&run.places, &run.notices))
    };
    let live_edits = run.review.as_ref().map(follow_edits).transpose()?;
    let mut services = run.start_services(for_services, host_sockets, &guards, &command, &mut starting)?;
    if let Some((requirements, setup)) = engine {
        let shared = (&run.places, &run.notices);
        guards.engine = Some(EngineService::listen(requirements, setup, shared, starting.init_channel())?);
    }
    let started = host::file_clock::now();
    let prompter = FileChangePrompter {
        prompt_queue: services.prompt_queue.clone(),
        runtime: services.proxy.runtime.clone(),
        missed: Arc::default(),
    };
    let served = guards
        .workspace
        .iter_mut()
        .try_for_each(|workspace| workspace.serve(&starting, &command, prompter.clone()));
    let served = served.and_then(|()| Ok(guards.covers.serve(starting.init_channel(), starting.ender())?));
    // Init answers once it has made the mounts.
    drop((starting.init_channel().folder("/".as_ref()), files_in_place));
    if let Some(report) = report.as_mut().filter(|_| has_own_tmp) {
        report.temporary_files = TemporaryFiles::hold(&starting.init_channel());
    }
    let bridged = served.and_then(|()| run.open_editor_bridge(&guards, &services.prompt_queue));
    let jail = bridged.and_then(|(bridge, streams)| Ok((bridge, starting.start(streams)?)));
    let (bridge, (jail, mut sockets)) = jail.inspect_err(|_| drop(guards.finish(&run.places, false)))?;

    guards.log.on_failure(jail.ender());
    let exceeded = meter.map(|meter| meter.watch(&jail, sockets.init_channel.clone())).transpose()?;
    let pty = sockets.pty.take();
    services.handoff.open(sockets, &guards.logins);
    // The allocator would keep what the planning has freed, which a large settings file makes much.
    mimalloc::collect(true);
    let observe_input = |input: &[u8]| {
        services.paste.observe(input);
        if run.home != HomeKind::Empty {
            services.sharer.take_paste(input);
        }
    };
    let status = terminal::Relay::new(&jail, &services.signals, &run.notices, pty, command.terminal)
        .map(|relay| relay.with_input_observer(&observe_input))
        .and_then(|relay| relay.with_prompt_queue(&services.prompt_queue).run(&services.proxy));
    // Once the jail is reaped, its id may be another process's.
    guards.log.on_failure(|| ());
    drop((jail, live_edits));
    let _clearing = status.is_ok().then(|| work_folders.clear());
    if let (Some(bridge), Ok(status)) = (bridge, &status) {
        bridge.finish(*status, &services.signals);
    }

    // A login may still need the proxy's thread, to finish a refresh, and so may a question to the approver.
    if guards.logins.is_empty() && !prompter.is_program() {
        services.proxy.wind_down();
    }
    let (outcome, finished) = guards.finish(&run.places, report.is_some());
    let status = finished.and(status);
    guards.logins.finish();
    let stopped = services.proxy.stop().and(guards.log.finish());
    run.leave_home(&services.sharer, guards.bases.take(), started, remembered);
    services.agents.profile_notices().iter().filter(|it| run.home_layer.mark_notice_shown(it)).for_each(say);
    if status.as_ref().is_ok_and(|status| (1..FIRST_SHELL_STATUS).contains(status)) {
        let has_profile = !run.policy.profile().commands.is_empty() || options.policy.profile.is_some();
        match (!has_profile).then(|| services.agents.profile_hint()).flatten() {
            Some(hint) => say(hint),
            None => run.name_placeholders(&guards),
        }
    }
    run.sum_up(report, outcome, &guards.log, started);
    run.close_conversations(&conversations, started);
    if let Some((learner, proxy)) = &services.learning {
        learner.propose(&proxy.policy());
    }
    exceeded.iter().find_map(|why| why.try_recv().ok()).map_or(stopped.and(status), Err)
}

/// What the command line and the policy settle.
struct Run<'a> {
    options: &'a RunOptions,
    argv: Vec<OsString>,
    places: Arc<Places>,
    policy: Arc<Policy>,
    /// The files that the policy includes.
    included: Vec<PathBuf>,
    reloader: Cell<Option<Reloader>>,
    /// The agents that the command may start, if it is a shell.
    standby: RefCell<Option<Standby>>,
    mcp_servers: Vec<config::mcp::Server>,
    /// Lines for the log, about a policy that a crashed run had left.
    recovered: Vec<serde_json::Value>,
    notices: Arc<Notices>,
    review: Option<review::Layer>,
    work_trees: WorkTrees,
    groundwork: Background<Groundwork>,
    git_settings: Arc<GitSettings>,
    home: HomeKind,
    home_layer: HomeLayer,
    /// Last, since it removes the folder that the layers are in.
    _throwaway: Option<TemporaryState>,
}

/// What needs no policy, and so is got ready while that is read.
struct Groundwork {
    programs: ProgramSurvey,
    authority: Result<Arc<Authority>, certs::Error>,
}

impl Groundwork {
    fn start(places: Places) -> Background<Self> {
        Background::start(move || {
            host::places::account();
            Self { programs: ProgramSurvey::of_path(&places), authority: Authority::new().map(Arc::new) }
        })
    }
}

/// What planning leaves for the proxy and the prompts.
struct ForServices {
    vault: Arc<Vault>,
    secrets: Vec<Secret>,
    cloud_logins: credentials::cloud::CloudLogins,
    forge_logins: credentials::forges::ForgeLogins,
    authority: Arc<Authority>,
    ssh: Ssh,
    prompting: Settings,
    callbacks: CallbackPorts,
    /// The project's paths that the jail does not see as they are.
    covered: Vec<PathBuf>,
    remotes: Vec<remotes::Remote>,
    /// Values that the user lets into the jail, and so out of it.
    passed: Vec<String>,
    watched: WatchedValues,
    share_rules: ShareRules,
}

/// The parts that look after the host's files, from before the jail starts until after it has ended.
struct HostFileGuards {
    /// `None` under `--review`, where the jail writes to a layer, and in a dry run.
    workspace: Option<Workspace>,
    covers: Arc<Covers>,
    /// With containers, once init has the plan.
    engine: Option<Arc<EngineService>>,
    /// `None` for an empty home.
    bases: Option<MergeBases>,
    finder: Arc<SecretFinder>,
    logins: Arc<Logins>,
    log: Arc<AuditLog>,
}

impl<'a> Run<'a> {
    fn read(options: &'a RunOptions) -> Result<Self> {
        let mut places = options.jail.places()?;
        places.project.check(&places.home)?;
        let groundwork = Groundwork::start(places.clone());
        let argv = or_shell(&options.command);
        if !options.dry_run {
            reclaim::finish_ended_runs(&places);
        }
        let recovered =
            if options.dry_run { Vec::new() } else { protect::recover_policy(&Arc::new(places.clone()))? };
        let selection =
            PolicySelection { shell: ShellCommand::of(&argv, &options.env), ..options.policy.selection() };
        let program = Launched::by(&argv).program;
        let (loaded, stamps) = crate::reload::read_stamped(&places, &selection, program)?;
        loaded.notices.iter().for_each(say);
        check_run_flags(&loaded.policy, options)?;
        let policy = Arc::new(loaded.policy);
        // After the policy, which needs the lasting trust records.
        let throwaway =
            (options.dry_run || options.throwaway).then(|| TemporaryState::adopt(&mut places)).transpose()?;
        let places = Arc::new(places);
        if options.review && !options.dry_run {
            protect::recover(&Arc::new(Scope::new(&places, &policy)))?;
        }
        if !options.dry_run {
            covers::recover(&places);
        }
        let home = options.home_kind().unwrap_or(policy.home());
        Ok(Self {
            home_layer: if home == HomeKind::Empty {
                HomeLayer::open_empty(&places)
            } else {
                HomeLayer::open(&places)
            }?,
            home,
            review: options.review.then(|| review::before_run(&places, &policy)).transpose()?,
            reloader: Some(Reloader::new(&places, &selection, program, &policy, stamps, loaded.notices))
                .into(),
            standby: loaded.standby.into(),
            mcp_servers: loaded.mcp_servers,
            notices: Arc::new(Notices::new()?),
            git_settings: GitSettings::new(&places, &policy),
            work_trees: WorkTrees::of(&places.project),
            included: [loaded.included, loaded.vetted].concat(),
            _throwaway: throwaway,
            groundwork,
            recovered,
            options,
            argv,
            places,
            policy,
        })
    }

    /// Ties a worktree to its repository. Returns the memory files that it has gained from the other worktrees.
    fn join_repository(&self) -> Result<Vec<PathBuf>> {
        if self.options.dry_run {
            return Ok(Vec::new());
        }
        let doubt = host::repository::record(&self.places)?;
        doubt.iter().filter(|it| self.home_layer.mark_notice_shown(it)).for_each(say);
        Ok(memory::exchange(&self.places, &self.home_layer))
    }

    /// Puts the home layer in order, and names the work that has stayed in it.
    fn leave_home(
        &self,
        sharer: &PathSharer,
        bases: Option<MergeBases>,
        started: SystemTime,
        remembered: Vec<PathBuf>,
    ) {
        self.home_layer.drop_mount_points(&sharer.finish());
        if let Some(bases) = bases {
            let written = stale::written(&self.home_layer, &self.places.home, started);
            let learned = memory::exchange(&self.places, &self.home_layer);
            bases.save(&self.home_layer, &[&written[..], &remembered, &learned].concat());
            if !self.options.throwaway {
                stale::mention_written(&written, &self.home_layer);
            }
        }
    }

    /// For a command that has failed, perhaps for want of a real value.
    fn name_placeholders(&self, HostFileGuards { covers, finder, .. }: &HostFileGuards) {
        covers.explanations().iter().for_each(say);
        let names = finder.replaced_in(None);
        let line = format!("the jail gets no real value for ${}. {}", names.join(", $"), how_to_pass(&names));
        if !names.is_empty() && self.home_layer.mark_notice_shown(&line) {
            say(line);
        }
    }

    /// Tells the user what the run has left behind.
    fn sum_up(
        &self,
        report: Option<ExitReport>,
        outcome: Option<Outcome>,
        log: &AuditLog,
        started: SystemTime,
    ) {
        self.notices.take().iter().for_each(say);
        if let Some(layer) = &self.review {
            review::after_run(&self.places, &self.policy, layer);
        }
        self.work_trees.mention_stranded(&self.places.project);
        match (report, &outcome) {
            (Some(report), _) => report.print(outcome.as_ref(), &log.tally()),
            (None, Some(outcome)) => crate::report::mention_quarantined(outcome, &self.places),
            (None, None) => {}
        }
        crate::report::virtual_envs::report(&self.places, started);
        if log.tally().has_stripped() {
            crate::report::marked_files::report(&self.places.project.root, started);
        }
    }
}

impl HostFileGuards {
    /// The jail must have ended.
    fn finish(&mut self, places: &Places, names_generated: bool) -> (Option<Outcome>, Result<()>) {
        // Until then, the user may be unable to read or move what containers wrote.
        let reclaimed = self.engine.take().map_or(Ok(()), |engine| engine.finish());
        // Before the walk, so that the jail's last edit of an env file is among the run's changes.
        let covered =
            self.covers.finish(|| RunningJails::find(places).is_ok_and(|jails| jails.is_alone(places)));
        let (outcome, finished) =
            self.workspace.as_mut().map_or((None, Ok(())), |it| it.finish(names_generated));
        (outcome, reclaimed.and(covered).and(finished))
    }
}

pub fn or_shell(command: &[OsString]) -> Vec<OsString> {
    let shell =
        || std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    if command.is_empty() { vec![shell()] } else { command.to_vec() }
}

/// Holds the flags of `run` that are no layer to the locks.
fn check_run_flags(policy: &Policy, options: &RunOptions) -> Result<()> {
    let env = Vec::from_iter(options.env.iter().map(|flag| flag.to_string_lossy().into_owned()));
    match policy.locks().on_flags(&env, options.home_kind()) {
        Some(lock) => anyhow::bail!("{lock}; leave the flag out, or ask that file's owner"),
        None => Ok(()),
    }
}
