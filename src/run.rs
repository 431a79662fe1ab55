//! `egressjail run`, from the command line to the exit status.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use certs::Authority;
use jail::{Command, Init, Plan, Signals};
use proxy::ssh::{NO_PORT, Ssh};
use proxy::{Company, Config, Listeners, Proxy, Vault};

use crate::author::learn::{self, Learner};
use crate::checks::service::Commands;
use crate::checks::{Gate, watch_execs};
use crate::cli::RunOptions;
use crate::control::Server;
use crate::defaults::Defaults;
use crate::environment::Environment;
use crate::git_project::GitProject;
use crate::helper::Helpers;
use crate::local_ports::{Published, inside_sockets};
use crate::logins::Logins;
use crate::notices::{Notices, say};
use crate::places::Places;
use crate::prompts::{Desk, Settings};
use crate::protect::Guard;
use crate::protect::cover::Cover;
use crate::protect::git_config::GitConfigs;
use crate::proxy_thread::ProxyThread;
use crate::record::Record;
use crate::reload::Reloader;
use crate::report::Report;
use crate::secrets::{Secrets, Watch};
use crate::signing::Signer;
use crate::ssh::UserSsh;
use crate::throwaway::Throwaway;
use crate::view::{HomeLayer, View};
use crate::{layers, remotes, review, terminal};

pub fn run(options: &RunOptions) -> Result<u8> {
    // First of all, so that init is a copy of a process that has read nothing.
    let init = (!options.dry_run).then(Init::fork).transpose()?;

    let mut places = Places::find()?.named(&options.jail);
    places.project.check(&places.home)?;
    let argv = or_shell(&options.command);
    let loaded = layers::read_all(&places, &options.policy, Some(&argv[0]))?;
    loaded.notices.iter().for_each(say);
    layers::check_run_flags(&loaded.policy, options)?;
    let policy = Arc::new(loaded.policy);
    // After the policy, which needs the lasting trust records.
    let _throwaway =
        (options.dry_run || options.throwaway).then(|| Throwaway::adopt(&mut places)).transpose()?;
    let places = Arc::new(places);
    let empty_home = options.home.as_ref().map_or(policy.empty_home(), |home| home == "empty");
    let home_layer = if empty_home { HomeLayer::open_empty(&places) } else { HomeLayer::open(&places) }?;
    let review = options.review.then(|| review::before_run(&places, &policy)).transpose()?;
    let reloader = Reloader::new(&places, &options.policy, &argv[0], &policy, loaded.files);

    let report = Report::begin(&options.report, &places, review.as_ref())?;
    let notices = Arc::new(Notices::new()?);
    let vault = Vault::new(home_layer.salt());
    let (secrets, for_proxy, source_files) = Secrets::read(&places, &policy, &vault)?;
    let mut environment = Environment::build(&policy, &options.env, &secrets)?;
    let authority = Arc::new(Authority::new()?);

    let mut view = View::new(&places, &policy, &home_layer)?;
    view.fill_empty_home(&policy, &environment, &argv[0]);
    let included = loaded.included.iter().chain(&loaded.vetted);
    options.policy.files.iter().chain(included).try_for_each(|file| view.protect(file))?;
    let log = match &options.log {
        Some(file) if options.dry_run => view.protect(file).map(|()| None)?,
        file => file.as_ref().map(|file| view.open_log(file)).transpose()?,
    };
    let prompting = Settings::new(&places, &policy, &notices, &mut view)?;
    view.trust(&authority, &policy, &mut environment);
    view.keep_out_credentials(&secrets, &environment)?;
    let ssh = Ssh::new(Box::new(UserSsh::new(&places, &policy)))?;
    view.provide_ssh(&ssh.host_key()?);
    let mounted = view.cover_sources(source_files, &secrets)?;
    let logins = Logins::hold((&places, &policy), &vault, &notices, &argv, &mut view)?;
    // An overlay's mask holds whatever the host does to the file.
    let mounted =
        mounted.into_iter().filter(|file| !(options.review && file.starts_with(&places.project.root)));
    let watch = Watch::new(mounted.chain(logins.mounted_files()).collect())?;
    logins.provide_browser(&mut view, &mut environment);
    view.hide_histories(&policy);
    view.seed(&policy, &secrets)?;
    view.provide_folders(&mut environment);
    view.name_sockets(&mut environment);
    view.provide_signer(&mut environment);
    view.provide_own_program();
    let watched = crate::watched::read(&places, &policy, Some(&view))?;
    let git_configs = GitConfigs::open(&places, &notices)?;
    if !options.review {
        view.provide_git_configs(&git_configs)?;
    }
    let log = if options.dry_run {
        Record::unkept(&policy, &notices)
    } else {
        Record::new(&places, &policy, &notices, log)?
    };
    let mut guard = Guard::start(&places, &policy, view.opened(), &log)?;
    // Under review the jail writes to a layer, and `apply` keeps protected paths out.
    let private = if options.review {
        guard.dismiss();
        Vec::new()
    } else {
        view.hold(&guard, &git_configs, &mut environment)
    };
    notices.take().iter().for_each(say);
    let local = logins.local.clone();
    let published = Published::bind(&local)?;
    let remotes = remotes::pin(&places, || Helpers::new(&places, &policy))?;
    let passed = environment.passed_values(&policy);
    let argv = crate::profiles::with_args(&argv, &policy);
    match &review {
        Some(layer) => view.review(layer)?,
        None => review::mention_pending(&places, &home_layer),
    }
    let plan = Plan {
        mounts: view.finish()?,
        command: Command {
            // The user's shell may have expanded $KEY in the command line.
            argv: argv.into_iter().map(|word| OsString::from_vec(secrets.conceal(word.into_vec()))).collect(),
            env: environment.variables.into_iter().collect(),
            folder: places.current.clone(),
            terminal: terminal::starting_place(),
        },
        ports: policy.ports().into_iter().chain([policy::SSH_PORT, NO_PORT]).collect(),
        host_ports: local.host_ports.iter().map(|port| port.number()).collect(),
        nesting: policy.nesting(),
    };
    drop(secrets);
    let Some(init) = init else { return crate::dry_run::print(&plan, &local, &places) };
    policy.profile().notices.iter().filter(|notice| home_layer.is_news(notice)).for_each(say);

    let company = Company::new(|name| Some(std::env::var_os(name)?.to_string_lossy().into()));
    let defaults = Arc::new(Defaults::new(&places, &policy, &remotes, &notices));
    let desk = Desk::new(prompting)?;
    let signer = Signer::new(places.clone(), policy.clone(), desk.clone(), log.clone());
    let gate = Gate::new(places.clone(), policy.clone(), desk.clone(), log.clone());
    let checks_execs = policy.shell().mode != Some(policy::ShellMode::Off);
    let control = Server::bind(&places, &plan.command).context("cannot make the control socket")?;
    let learner = options.learn.then(Learner::default);
    let proxy = Proxy::new(Config {
        ssh: Some(ssh),
        approver: Some(learn::approver(learner.as_ref(), desk.clone())),
        token_desk: Some(logins.clone()),
        discovery: Some(defaults),
        project: Some(GitProject::new(&places, &policy, &remotes)),
        policy,
        authority,
        secrets: logins.joined_with(for_proxy),
        vault,
        company,
        log: learn::log(learner.as_ref(), log.clone()),
    });
    let learning = learner.map(|learner| (learner, proxy.clone()));
    proxy.admit(passed);
    proxy.watch(watched);
    log.redact_with(&proxy);
    let started = std::time::SystemTime::now();
    let following = reloader.follow(proxy.clone(), log.clone());
    let (proxy, listeners) = ProxyThread::start(proxy).context("cannot start the proxy")?;
    proxy.runtime.spawn(following);
    let signals = Signals::catch()?;
    let stale = crate::jails::stale::Search::start(&home_layer, &places);
    let place = plan.command.terminal;
    report.iter().for_each(Report::ready);
    let listen = |execs| watch_execs(gate.clone(), proxy.runtime.clone(), execs, |it| home_layer.is_news(it));
    let (jail, sockets) = if checks_execs { init.start_watched(plan, listen)? } else { init.start(plan)? };
    log.on_failure(jail.ender());
    let uncovered = watch.map(|watch| watch.guard(&jail)).transpose()?;
    let door = Arc::new(sockets.door);
    git_configs.serve(Cover::new(door.clone()), jail.ender())?;
    guard.serve(Cover::new(door.clone()), private, jail.ender())?;
    control.serve(desk.clone(), door.clone())?;
    let maker = inside_sockets(door);
    logins.reach_jail_with(&maker);
    let forwards = published.forwards(&local, sockets.host_ports, &maker);
    // If the proxy has ended, the relay sees that and ends the jail.
    let _ = listeners.send(Listeners {
        tcp: sockets.tcp,
        dns_udp: sockets.dns_udp,
        dns_tcp: sockets.dns_tcp,
        service: Some(Commands::new(gate, signer)),
        forwards,
    });

    let status = terminal::Relay::new(&jail, &signals, &notices, sockets.pty, place)
        .and_then(|relay| relay.with_desk(&desk).run(&proxy));
    // Once the jail is reaped, its id may be another process's.
    log.on_failure(|| ());
    drop(jail);
    let status = git_configs.finish().and(status);
    let status = guard.finish().and(status);
    logins.finish();
    let stopped = proxy.stop().and(log.finish());
    notices.take().iter().for_each(say);
    review.iter().for_each(review::after_run);
    if let Some(stale) = stale {
        stale.report(&home_layer, &places);
    }
    report.into_iter().for_each(|report| report.print(&log.tally()));
    if log.tally().has_stripped() {
        crate::marked_files::report(&places.project.root, started);
    }
    learning.iter().for_each(|(learner, proxy)| learner.propose(&proxy.policy()));
    uncovered.and_then(|why| why.try_recv().ok()).map_or(stopped.and(status), Err)
}

pub fn or_shell(command: &[OsString]) -> Vec<OsString> {
    let shell =
        || std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    if command.is_empty() { vec![shell()] } else { command.to_vec() }
}
