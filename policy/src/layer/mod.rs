//! One source of policy: a file, a profile or the command line.

pub(crate) mod audit;
pub(crate) mod describe;
pub(crate) mod difference;
pub(crate) mod include;
pub(crate) mod lint;
pub(crate) mod lock;
pub(crate) mod parse;
mod standby;
pub(crate) mod written;

use crate::error::Error;
use crate::layer::include::SharingKeys;
use crate::layer::written::LayerText;
use crate::network::git::GitRule;
use crate::network::lists::{NetworkTable, Unlisted};
use crate::network::mcp::McpRule;
use crate::network::preset::{Preset, Presets};
use crate::network::provider_fetch::ProviderFetch;
use crate::network::rule::Action;
use crate::network::ssh::SshRule;
use crate::reader::values::{exact_path, flag, host_entry};
use crate::secrets::exfil::Exfil;
use crate::secrets::login::LoginRule;
use crate::secrets::secret::SecretRule;
use crate::settings::env::Env;
use crate::settings::files::{Files, HomeKind};
use crate::settings::limits::Limits;
use crate::settings::local::Local;
use crate::settings::log::Log;
use crate::settings::profile::{History, Profile};
use crate::settings::prompt::PromptSettings;
use crate::settings::shell::Shell;

/// One source of policy, parsed: a file, a profile or the command line.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub(crate) written: LayerText,
    pub(crate) network: NetworkTable,
    pub(crate) sharing: SharingKeys,
    pub(crate) secrets: Vec<SecretRule>,
    pub(crate) ssh: Vec<SshRule>,
    pub(crate) logins: Vec<LoginRule>,
    pub(crate) git: Vec<GitRule>,
    pub(crate) mcp: Vec<McpRule>,
    pub(crate) files: Files,
    pub(crate) env: Env,
    pub(crate) profile: Profile,
    pub(crate) prompt: PromptSettings,
    pub(crate) nesting: Option<bool>,
    pub(crate) containers: Option<bool>,
    pub(crate) home: Option<HomeKind>,
    pub(crate) local: Local,
    pub(crate) exfil: Exfil,
    pub(crate) shell: Shell,
    pub(crate) log: Log,
    pub(crate) limits: Limits,
    pub(crate) provider_fetch: ProviderFetch,
    pub(crate) presets: Presets,
}

/// The command line's part of the policy.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// Hosts given with `--allow`.
    pub allow: Vec<String>,
    /// Hosts given with `--deny`.
    pub deny: Vec<String>,
    /// Paths given with `--rw`.
    pub writable: Vec<String>,
    /// Paths given with `--ro`.
    pub read_only: Vec<String>,
    /// Paths given with `--hide`.
    pub hidden: Vec<String>,
    /// Ports given with `--publish`.
    pub publish: Vec<String>,
    /// Ports given with `--host-port`.
    pub host_ports: Vec<String>,
    /// Paths given with `--socket`.
    pub sockets: Vec<String>,
    /// Ways to answer given with `--ask-via`.
    pub ask_via: Vec<String>,
    /// The program given with `--approver`.
    pub approver: Option<String>,
    /// Whether `--containers` was given.
    pub containers: bool,
}

impl Layer {
    /// Makes the layer of the command line. An error names the flag.
    pub fn from_flags(flags: Flags) -> Result<Self, Error> {
        let mut layer = Self::default();
        layer.network.allow = flag("--allow", &flags.allow, host_entry)?;
        layer.network.deny = flag("--deny", &flags.deny, host_entry)?;
        layer.files.writable = flag("--rw", &flags.writable, exact_path)?;
        layer.files.read_only = flag("--ro", &flags.read_only, exact_path)?;
        layer.files.hidden = flag("--hide", &flags.hidden, exact_path)?;
        layer.local = Local::from_flags(&flags.publish, &flags.host_ports, &flags.sockets)?;
        layer.prompt = PromptSettings::from_flags(&flags.ask_via, &flags.approver)?;
        layer.containers = flags.containers.then_some(true);
        Ok(layer)
    }

    /// This layer's own `[files]` table.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The commands for which this layer is the profile.
    pub fn commands(&self) -> &[String] {
        &self.profile.commands
    }

    /// This layer's own `[profile]` table.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// What this profile adds to a jail that runs under `chosen` instead: its agent's history is hidden whole,
    /// but for what both name.
    pub fn hiding_history(&self, chosen: &[Self]) -> Self {
        let chosen = Vec::from_iter(chosen.iter().flat_map(|layer| &layer.profile.histories));
        let mut histories = self.profile.histories.clone();
        for history in &mut histories {
            history.paths.retain(|path| !chosen.iter().any(|other| other.paths.contains(path)));
        }
        let histories = histories.iter().map(History::whole).collect();
        Self { profile: Profile { histories, ..Default::default() }, ..Self::default() }
    }

    /// Keeps only `required = true` of `[log]`. Returns whether there was more.
    pub fn confine_log(&mut self) -> bool {
        let widens = self.log.widens();
        self.log = self.log.tightening();
        widens
    }

    /// Drops `[prompt]`, for a layer that the user did not write. Returns whether there was one.
    pub fn drop_prompting(&mut self) -> bool {
        std::mem::take(&mut self.prompt).is_set()
    }

    /// The presets that its `include` names.
    pub fn includes(&self) -> impl Iterator<Item = Preset> {
        self.presets.included.iter().map(|entry| entry.value)
    }

    /// The part that can only take away, and so needs no trust.
    pub fn tightening(&self) -> Self {
        let mut tight = Self::default();
        tight.written.source = self.written.source.clone();
        tight.written.tightened = true;
        tight.network.deny = self.network.deny.clone();
        // Not the rules that ask: they would outrank `read_only` and `unlisted = "deny"`.
        tight.network.rules =
            self.network.rules.iter().filter(|rule| rule.action == Action::Deny).cloned().collect();
        tight.network.rules.iter_mut().for_each(|rule| rule.quiet = false);
        tight.network.unlisted = self.network.unlisted.clone().filter(|entry| entry.value == Unlisted::Deny);
        tight.ssh = self.ssh.iter().filter(|rule| rule.action == Action::Deny).cloned().collect();
        tight.git = self.git.iter().filter_map(GitRule::tightening).collect();
        tight.mcp = self.mcp.iter().map(McpRule::tightening).collect();
        tight.files.read_only = self.files.read_only.clone();
        tight.files.hidden = self.files.hidden.clone();
        tight.files.protected = self.files.protected.clone();
        tight.env.strip = self.env.strip.clone();
        tight.local.gpu = self.local.gpu.filter(|gpu| !gpu);
        tight.presets.defaults = self.presets.defaults.filter(|on| !on);
        tight.provider_fetch = self.provider_fetch.tightening();
        tight.exfil = self.exfil.tightening();
        tight.log = self.log.tightening();
        tight.limits = self.limits.tightening();
        tight.shell = self.shell.tightening();
        tight.home = self.home.filter(|home| *home == HomeKind::Empty);
        tight.nesting = self.nesting.filter(|nesting| !nesting);
        tight.containers = self.containers.filter(|containers| !containers);
        tight
    }

    /// Whether [`Self::tightening`] leaves anything out.
    pub fn widens(&self) -> bool {
        // Every field is named, so that a new key does not compile until it is classed.
        let Self {
            written: _,
            network: NetworkTable { allow, read_only, private, passthrough, rules, deny: _, quiet, unlisted },
            sharing,
            secrets,
            ssh,
            logins,
            git,
            mcp,
            files: Files { writable, read_only: _, hidden: _, shown, protected: _, unprotected, etc, seed },
            env: Env { pass, strip: _, set },
            profile,
            prompt,
            nesting,
            containers,
            home,
            local: services,
            exfil,
            shell,
            log,
            limits,
            provider_fetch,
            presets,
        } = self;
        let network =
            allow.len() + read_only.len() + private.len() + passthrough.len() + quiet.len() + secrets.len();
        let local = writable.len() + shown.len() + etc.len() + seed.len() + pass.len() + set.len();
        network + local > 0
            || rules.iter().any(|rule| rule.action != Action::Deny || rule.quiet)
            || !sharing.includes.is_empty()
            || !unprotected.is_empty()
            || prompt.is_set()
            || ssh.iter().any(|rule| rule.action != Action::Deny)
            || !logins.is_empty()
            || git.iter().any(GitRule::widens)
            || mcp.iter().any(McpRule::widens)
            || !presets.included.is_empty()
            || presets.defaults == Some(true)
            || *nesting == Some(true)
            || *containers == Some(true)
            || home.is_some_and(|home| home != HomeKind::Empty)
            || exfil.widens()
            || shell.widens()
            || log.widens()
            || limits.widens()
            || provider_fetch.widens()
            || !services.describe().is_empty()
            || !profile.describe().is_empty()
            || unlisted.as_ref().is_some_and(|entry| entry.value == Unlisted::Ask)
    }
}
