//! The [`Proxy`] that the caller holds, which puts the steps together, and the traits that the caller implements.

pub mod client;
pub mod discovery;
pub mod oauth;
pub mod registry;
mod reload;
pub mod secret;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::Instant;

use certs::Authority;
use policy::Policy;
use tokio::sync::{Semaphore, watch};

use crate::decide::budget::Budgets;
use crate::decide::consent::Consent;
use crate::decide::foreign_keys::ForeignKeyCheck;
use crate::dns::JailResolver;
use crate::event::Log;
use crate::forge::lookup::KnownIds;
use crate::git::{GitGate, Project};
use crate::limits::MAX_GATHERED_AT_ONCE;
use crate::mcp::reply::EventStreams;
use crate::prompt::{Approver, Declined, Prompt};
use crate::registry::Registries;
use crate::run::RunState;
use crate::run::scanners::WatchedValues;
use crate::secrets::vault::Vault;
use crate::ssh::{Ssh, SshBackend};
use crate::tls::Tls;
use crate::upstream::dial::Dialer;
use crate::upstream::proxy::UpstreamProxy;
use discovery::Discovery;
use oauth::TokenEndpoint;
use secret::Secret;

/// All that a [`Proxy`] is given by its caller.
pub struct Config {
    /// The first policy. [`Proxy::reload`] replaces only its network rules.
    pub policy: Arc<Policy>,
    /// Issues the certificates that the jail is shown.
    pub authority: Arc<Authority>,
    /// The credentials that are put into requests.
    pub secrets: Vec<Secret>,
    /// Holds every real value, those of `secrets` among them.
    pub vault: Arc<Vault>,
    /// The upstream proxy through which allowed traffic leaves, if the user has one.
    pub company: UpstreamProxy,
    /// Carries SSH. Without it, SSH is refused.
    pub ssh: Option<Ssh>,
    /// Takes an event for each request.
    pub log: Arc<dyn Log>,
    /// Asks the user. Without one, whatever needs approval is refused.
    pub approver: Option<Arc<dyn Approver>>,
    /// Finds hosts that the policy allows without naming them, such as package registries.
    pub discovery: Option<Arc<dyn Discovery>>,
    /// Answers requests to declared OAuth token endpoints.
    pub token_endpoint: Option<Arc<dyn TokenEndpoint>>,
    /// The project's git repository. Without one, every push is refused.
    pub project: Option<Arc<dyn Project>>,
}

/// The proxy of one jail, or of one client of `egressjail serve`.
pub struct Proxy {
    pub(crate) run: Arc<RunState>,
    pub(crate) names: JailResolver,
    pub(crate) tls: Arc<Tls>,
    pub(crate) consent: Consent,
    pub(crate) foreign_keys: ForeignKeyCheck,
    pub(crate) budgets: Arc<Budgets>,
    pub(crate) git: Arc<GitGate>,
    pub(crate) forge_ids: KnownIds,
    pub(crate) mcp_streams: Arc<EventStreams>,
    pub(crate) registries: Arc<Registries>,
    pub(crate) ssh: Arc<SshBackend>,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) discovery: Option<Arc<dyn Discovery>>,
    pub(crate) token_endpoint: Option<Arc<dyn TokenEndpoint>>,
    /// Bounds the connections of a jail. It is filled by [`Proxy::serve`].
    pub(crate) slots: Arc<Semaphore>,
    /// Whether a client has reached it through `explicit`, and so may send headers that are meant for a proxy.
    pub(crate) has_explicit_client: AtomicBool,
    /// When [`Proxy::retire`] was first called.
    pub(crate) retired: watch::Sender<Option<Instant>>,
    warming: Once,
}

impl Proxy {
    /// Reads and computes nothing: each part is set up when a request first needs it.
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let run = Arc::new(RunState {
                policy: watch::Sender::new((config.policy.clone(), 0)),
                first_policy: config.policy,
                secrets: config.secrets.into_iter().map(|secret| secret.bind(this.clone())).collect(),
                vault: config.vault,
                passed_keys: Default::default(),
                scanner_cache: Default::default(),
                gather_slots: Semaphore::new(MAX_GATHERED_AT_ONCE).into(),
                log: config.log,
                approver: config.approver,
            });
            let tls = Arc::new(Tls::new(config.authority));
            let budgets = Arc::new(Budgets::new(run.clone()));
            let git = Arc::new(GitGate::new(run.clone(), config.project));
            let dialer = Arc::new(Dialer {
                run: run.clone(),
                budgets: budgets.clone(),
                upstream_proxy: config.company,
                resolver: Default::default(),
                tls: tls.clone(),
                idle: Default::default(),
            });
            let resolver = dialer.resolver.clone();
            Self {
                ssh: Arc::new(SshBackend { run: run.clone(), ssh: config.ssh, git: git.clone(), resolver }),
                consent: Consent::new(run.clone()),
                registries: Registries::new(dialer.clone()),
                run,
                tls,
                budgets,
                git,
                dialer,
                names: Default::default(),
                mcp_streams: Default::default(),
                forge_ids: Default::default(),
                foreign_keys: Default::default(),
                discovery: config.discovery,
                token_endpoint: config.token_endpoint,
                slots: Semaphore::new(0).into(),
                has_explicit_client: false.into(),
                retired: Default::default(),
                warming: Once::new(),
            }
        })
    }

    /// At the first connection, has another thread set up what its request will need, while the client shakes hands.
    pub(crate) fn warm_up(self: &Arc<Self>) {
        self.warming.call_once(|| {
            let this = self.clone();
            tokio::task::spawn_blocking(move || {
                (this.run.build_request_indexes(), this.tls.upstream.config())
            });
        });
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.run.policy()
    }

    /// The real values of this run.
    pub fn vault(&self) -> &Vault {
        &self.run.vault
    }

    /// Sets where the scan gets the values of watched files. Call it before serving.
    pub fn watch(&self, values: WatchedValues) {
        self.run.watch(values);
    }

    /// Names values that the user gave to the jail on purpose, so that they count as the user's own keys.
    pub fn admit(&self, keys: impl IntoIterator<Item = String>) {
        let keys = keys.into_iter().map(|key| key.trim().to_owned());
        self.run.passed_keys.lock().extend(keys.filter(|key| !key.is_empty()));
    }

    /// `text` without held, watched or passed secrets, or anything shaped like a credential.
    pub fn redact(&self, text: &str) -> String {
        self.run.redact(text)
    }

    /// Whether anybody could answer a prompt.
    pub fn can_ask(&self) -> bool {
        self.run.can_ask()
    }

    /// Puts a question of the caller's own to the user.
    pub async fn ask(&self, prompt: Prompt) -> Result<(), Declined> {
        self.run.ask(prompt).await
    }

    /// Has the connections that are open ask again, since an answer was withdrawn.
    pub fn forget_approvals(&self) {
        self.consent.forget_approvals();
    }
}
