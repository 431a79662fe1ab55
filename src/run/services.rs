//! Starts the parts of the supervisor that answer the jail and the user.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use jail::{Command, Signals, Sockets, StartingJail};
use proxy::{Config, Listeners, Proxy, UpstreamProxy};
use tokio::sync::oneshot;

use crate::agents::Agents;
use crate::control::{ControlServer, Controlled};
use crate::learn;
use crate::learn::Learner;
use crate::paste::ImagePaste;
use crate::ports::Ports;
use crate::proxy_thread::ProxyThread;
use changes::git_project::GitProject;
use changes::protect::{Obstacle, work_tree_obstacle};
use checks::service::Commands;
use checks::{ExecObservers, ShellGate, watch_execs};
use config::defaults::Defaults;
use credentials::local_ports::{CallbackPorts, inside_sockets};
use credentials::logins::Logins;
use credentials::registries::HostRegistryLogins;
use credentials::signing::Signer;
use prompts::PromptQueue;
use view::java_trust::JavaTrust;
use view::share::PathSharer;
use view::share::local::LocalMounts;

use super::{ForServices, HostFileGuards, Run};

/// The parts that answer the jail and the user.
pub(super) struct Services {
    pub(super) proxy: ProxyThread,
    pub(super) handoff: ListenerHandoff,
    pub(super) prompt_queue: Arc<PromptQueue>,
    pub(super) sharer: Arc<PathSharer>,
    pub(super) paste: Arc<ImagePaste>,
    pub(super) agents: Arc<Agents>,
    pub(super) signals: Signals,
    pub(super) learning: Option<(Learner, Arc<Proxy>)>,
    _control: ControlServer,
}

/// Takes the jail's sockets to the proxy.
pub(super) struct ListenerHandoff {
    listeners: oneshot::Sender<Listeners>,
    callbacks: CallbackPorts,
    ports: Arc<Ports>,
    gate: Arc<ShellGate>,
    paste: Arc<ImagePaste>,
}

impl Run<'_> {
    /// Does all that can fail, so that the command starts only if it will be served.
    pub(super) fn start_services(
        &self,
        given: ForServices,
        host_sockets: BTreeSet<PathBuf>,
        HostFileGuards { workspace, covers, finder, logins, log, .. }: &HostFileGuards,
        command: &Command,
        starting: &mut StartingJail,
    ) -> Result<Services> {
        let Self { places, policy, .. } = self;
        let signals = Signals::catch()?;
        let prompt_queue = PromptQueue::new(given.prompting)?;
        let init_channel = starting.init_channel();
        prompt_queue.name_programs(move || init_channel.folder("/proc".as_ref()).ok()?);
        let control = ControlServer::bind(places, command).context("cannot make the control socket")?;
        let learner = self.options.learn.then(Learner::default);
        let proxy = Proxy::new(Config {
            ssh: Some(given.ssh),
            approver: Some(learn::approver(learner.as_ref(), prompt_queue.clone())),
            token_endpoint: Some(logins.clone()),
            discovery: Some(
                logins.beside(Arc::new(Defaults::new(places, policy, &given.remotes, &self.notices)), policy),
            ),
            project: Some(GitProject::new(places, policy, &given.remotes)),
            policy: policy.clone(),
            authority: given.authority.clone(),
            secrets: given.secrets,
            vault: given.vault.clone(),
            company: UpstreamProxy::from_environment(),
            log: learn::log(learner.as_ref(), log.clone()),
        });
        proxy.offer_cloud_logins(given.cloud_logins);
        proxy.offer_forge_logins(given.forge_logins);
        proxy.offer_registry_logins(HostRegistryLogins::new(places, policy));
        proxy.admit(given.passed);
        proxy.watch(given.watched);
        log.redact_with(&proxy);
        let learning = learner.map(|learner| (learner, proxy.clone()));
        let served = proxy.clone();
        let agents = Agents::new(places, &proxy, &self.notices, self.standby.take());
        let (proxy, listeners) = ProxyThread::start(proxy).context("cannot start the proxy")?;

        let gate = ShellGate::new(
            places.clone(),
            policy.clone(),
            prompt_queue.clone(),
            log.clone(),
            finder.clone(),
            self.review.is_some(),
        );
        if let Some(workspace) = workspace {
            workspace.guard.inform(covers.clone());
        }
        let words = command.words();
        covers.obstacle(&words, &command.folder).map_or(Ok(()), Obstacle::report)?;
        if self.review.is_none() {
            let obstacle = work_tree_obstacle((places, policy), (&words, &command.folder), |_| true);
            obstacle.map_or(Ok(()), Obstacle::report)?;
        }
        let sharer = PathSharer::new(given.share_rules, places, &self.notices, starting.init_channel());
        // The run's own command starts before any question can be put.
        let missing = sharer.hidden_dependencies(&words, &command.folder);
        checks::obstacle_without(&missing, &words).map_or(Ok(()), Obstacle::report)?;
        let mounts = LocalMounts::new(sharer.clone(), policy.clone(), host_sockets);
        let ports = Ports::new(
            (served.clone(), proxy.runtime.clone()),
            prompt_queue.clone(),
            log.clone(),
            starting.init_channel(),
            mounts,
        )?;
        let following = self.reloader.take().map(|reloader| {
            reloader.follow(served, ports.clone(), agents.clone(), prompt_queue.clone(), log.clone())
        });
        if let Some(following) = following {
            proxy.runtime.spawn(following);
        }
        let java = JavaTrust::new(given.authority, policy.clone(), &self.home_layer, starting.init_channel());
        let execs = starting.execs()?;
        if !matches!(execs, Some(Ok(_))) {
            agents.start_all();
        }
        if let Some(execs) = execs {
            let (agents, program_started) = (agents.clone(), ports.program_started.clone());
            let guard = workspace.as_ref().map(|workspace| workspace.guard.clone());
            let has_engine = containers::is_in_reach(&command.env, policy);
            let notices = self.notices.clone();
            let observers = ExecObservers {
                guard,
                covers: covers.clone(),
                java,
                sharer: sharer.clone(),
                on_start: Box::new(move |program| {
                    agents.before_exec(program.as_ref());
                    program_started.notify_one();
                }),
                advise: Box::new(move |arguments| {
                    let advice = containers::advice(arguments).filter(|_| !has_engine)?;
                    notices.once(advice.into(), || {
                        "the jail tried to use containers; --containers lets it".into()
                    });
                    Some(advice.into())
                }),
                command: (command.argv.clone(), command.folder.clone()),
            };
            watch_execs(
                gate.clone(),
                observers,
                proxy.runtime.clone(),
                (execs, starting.init_channel()),
                |it| self.home_layer.mark_notice_shown(it),
            )?;
        }
        control.serve(Controlled {
            prompt_queue: prompt_queue.clone(),
            init_channel: starting.init_channel(),
            vault: given.vault,
            sharer: sharer.clone(),
            ports: ports.clone(),
            agents: agents.clone(),
        })?;
        let signer = Signer::new(self.git_settings.clone(), prompt_queue.clone(), log.clone());
        let paste = ImagePaste::new(places, policy, log, signer);
        let handoff =
            ListenerHandoff { listeners, callbacks: given.callbacks, ports, gate, paste: paste.clone() };
        Ok(Services {
            proxy,
            handoff,
            prompt_queue,
            sharer,
            paste,
            agents,
            signals,
            learning,
            _control: control,
        })
    }
}

impl ListenerHandoff {
    pub(super) fn open(self, sockets: Sockets, logins: &Logins) {
        let maker = inside_sockets(Arc::new(sockets.init_channel));
        logins.reach_jail_with(&maker);
        let own =
            sockets.tcp.iter().chain([&sockets.dns_tcp]).filter_map(|it| Some(it.local_addr().ok()?.port()));
        self.ports.serve(sockets.dials, sockets.host_ports, own.collect());
        // If the proxy has ended, the relay sees that and ends the jail.
        let _ = self.listeners.send(Listeners {
            tcp: sockets.tcp,
            dns_udp: sockets.dns_udp,
            dns_tcp: sockets.dns_tcp,
            service: Some(Commands::new(self.gate, self.paste)),
            forwards: self.callbacks.forwards(&maker),
        });
    }
}
