//! The layers merged into one [`Policy`]. Each file beside this one adds the decisions on one subject.

mod fields;
pub(crate) mod forge;
pub(crate) mod git;
pub(crate) mod guard;
pub(crate) mod local;
pub(crate) mod lock;
pub(crate) mod lookup;
pub(crate) mod mcp;
mod mcp_servers;
pub(crate) mod network;
pub(crate) mod provider_fetch;
pub(crate) mod registry;
pub(crate) mod reload;
pub(crate) mod ssh;

use std::collections::BTreeSet;
use std::path::Path;

use ipnet::IpNet;

use crate::error::{Entry, Error, Origin};
use crate::layer::lock::Locks;
use crate::layer::{Layer, lint};
use crate::matching::host::HostPattern;
use crate::matching::host_set::{HostSet, ImpliedPorts};
use crate::network::git::{GitIndex, GitRule};
use crate::network::lists::Unlisted;
use crate::network::mcp::McpRule;
use crate::network::preset::{Preset, Presets};
use crate::network::private;
use crate::network::provider_fetch::ProviderFetch;
use crate::network::rule::RuleIndex;
use crate::network::ssh::{SshIndex, SshRule};
use crate::secrets::exfil::Exfil;
use crate::secrets::login::LoginRule;
use crate::secrets::secret::SecretRule;
use crate::settings::env::Env;
use crate::settings::files::{Files, HomeKind};
use crate::settings::limits::Limits;
use crate::settings::local::Local;
use crate::settings::log::Log;
use crate::settings::profile::{Base, Profile};
use crate::settings::prompt::PromptSettings;
use crate::settings::protected::{Protected, Reach};
use crate::settings::shell::Shell;

/// All layers merged and indexed. Every decision is a method of it.
#[derive(Debug, Default)]
pub struct Policy {
    /// Where the user has pointed the agent, in place of its provider.
    gateways: Vec<Base>,
    locks: Locks,
    /// `gateways` again, as entries of `allow`.
    gateway_entries: Vec<Entry<String>>,
    /// The entries of `allow` that MCP servers have added.
    mcp_entries: Vec<Entry<String>>,
    mcp_logins: Vec<LoginRule>,
    allow: HostSet,
    read_only: HostSet,
    private: HostSet,
    private_ranges: Vec<IpNet>,
    passthrough: HostSet,
    rules: RuleIndex,
    /// One list for each layer.
    ssh: Vec<Vec<SshRule>>,
    ssh_index: SshIndex,
    deny: HostSet,
    quiet: HostSet,
    unlisted: Option<Entry<Unlisted>>,
    secrets: Vec<SecretRule>,
    /// The tables with `from = "found"`.
    found_bindings: Vec<SecretRule>,
    logins: Vec<LoginRule>,
    git: Vec<GitRule>,
    git_index: GitIndex,
    mcp: Vec<McpRule>,
    files: Files,
    protected: Protected,
    env: Env,
    prompting: PromptSettings,
    nesting: bool,
    containers: bool,
    home: HomeKind,
    presets: Presets,
    local: Local,
    exfil: Exfil,
    shell: Shell,
    log: Log,
    limits: Limits,
    provider_fetch: ProviderFetch,
    profile: Profile,
}

impl Policy {
    /// Merges layers, weakest first.
    pub fn new(layers: Vec<Layer>) -> Result<Self, Error> {
        let mut policy = Self::default();
        let mut passthrough = Vec::new();
        for Layer {
            written: _,
            network,
            sharing: _,
            secrets,
            ssh,
            logins,
            git,
            mcp,
            files,
            env,
            profile,
            prompt,
            nesting,
            containers,
            home,
            local,
            exfil,
            shell,
            log,
            limits,
            provider_fetch,
            presets,
        } in layers
        {
            policy.presets.extend(presets);
            policy.profile.extend(profile);
            policy.prompting.extend(prompt);
            policy.local.extend(local)?;
            policy.exfil.extend(exfil);
            policy.shell.extend(shell);
            policy.log.extend(log);
            policy.limits.extend(limits);
            policy.provider_fetch.extend(provider_fetch);
            policy.nesting = nesting.unwrap_or(policy.nesting);
            policy.containers = containers.unwrap_or(policy.containers);
            policy.home = home.unwrap_or(policy.home);
            policy.allow.extend(network.allow);
            policy.read_only.extend(network.read_only);
            policy.private.extend(private::hosts(&network.private));
            policy.private_ranges.extend(private::ranges(&network.private).map(|entry| entry.value));
            passthrough.extend(network.passthrough);
            policy.rules.add_layer(network.rules);
            policy.ssh.push(ssh);
            policy.deny.extend(network.deny);
            policy.quiet.extend(network.quiet);
            policy.unlisted = network.unlisted.or(policy.unlisted);
            let (found, secrets): (Vec<_>, _) = secrets.into_iter().partition(SecretRule::is_for_found);
            policy.found_bindings.extend(found);
            replace(&mut policy.secrets, secrets, |rule| &rule.name);
            replace(&mut policy.logins, logins, |rule| &rule.name);
            policy.git.extend(git);
            policy.mcp.extend(mcp);
            policy.protected.add(&files);
            policy.files.writable.extend(files.writable);
            policy.files.read_only.extend(files.read_only);
            policy.files.hidden.extend(files.hidden);
            policy.files.shown.extend(files.shown);
            replace(&mut policy.files.etc, files.etc, |entry| &entry.value.path);
            policy.files.seed.extend(files.seed);
            policy.env.pass.extend(env.pass);
            policy.env.strip.extend(env.strip);
            replace(&mut policy.env.set, env.set, |entry| &entry.value.0);
        }
        policy.mcp_logins = policy.logins.extract_if(.., |rule| rule.mcp.is_some()).collect();
        policy.ssh_index = SshIndex::new(policy.ssh.iter().map(Vec::as_slice));
        policy.git_index = GitIndex::new(&policy.git);
        policy.env.strip.extend(policy.log.stripped());
        let is_passed = |name: &str| policy.env.pass.iter().any(|entry| entry.value == name);
        crate::secrets::aws::add_companions(&mut policy.secrets, is_passed);
        for SecretRule { from, origin, .. } in &policy.secrets {
            let is_source = |name: &str| from.iter().any(|source| source.variable() == Some(name));
            if let Some(passed) = policy.env.pass.iter().find(|entry| is_source(&entry.value)) {
                let held = &passed.value;
                let message =
                    format!("${held} is a secret that {origin} keeps out of the jail; remove it from `pass`");
                return Err(Error::new(passed.origin.clone(), message));
            }
        }
        lint::check_passthrough(&passthrough, &policy.rules, &policy.secrets, &policy.logins)?;
        lint::check_passthrough(&passthrough, &policy.rules, &policy.found_bindings, &[])?;
        lint::check_mcp_passthrough(&passthrough, &policy.mcp)?;
        policy.passthrough.extend(passthrough);
        Ok(policy)
    }

    /// Allows `gateway`, wherever it lies, and binds there the secrets that are bound to `usual`.
    /// Unless `is_open`, the entries that allow it are left out.
    pub fn follow(&mut self, usual: &Base, gateway: Entry<Base>, is_open: bool) -> Result<(), Error> {
        let Entry { value: gateway, origin } = gateway;
        let (host, port) = (&gateway.host, gateway.port);
        if self.deny.find(host, port, ImpliedPorts::Every).is_some() || self.is_passthrough(host, port) {
            return Ok(());
        }
        let entry =
            Entry { value: HostPattern { host: host.clone(), below: false, port: Some(port) }, origin };
        let mut named = self.local.host_ports.iter().filter(|it| it.gateway().is_none());
        let is_open = is_open || gateway.is_loopback() && named.any(|it| it.number() == port);
        // The provider's own name has no reason to lead to a private address.
        if is_open && *host != usual.host {
            self.private.extend(vec![entry.clone()]);
        }
        if gateway.is_loopback() {
            self.local.reach(Entry { value: port, origin: entry.origin.clone() }, host)?;
        }
        if is_open {
            self.gateway_entries.push(Entry { value: entry.value.to_string(), origin: entry.origin.clone() });
            self.allow.extend(vec![entry]);
        }
        self.gateways.push(gateway.clone());
        let logins = self.logins.iter_mut().map(|login| &mut login.binding);
        let all = self.secrets.iter_mut().chain(logins).chain(&mut self.found_bindings);
        for secret in all.filter(|secret| secret.binds(&usual.host, usual.port)) {
            secret.gateways.push((gateway.clone(), usual.clone()));
        }
        Ok(())
    }

    /// What [`Self::follow`] has allowed.
    pub fn gateways(&self) -> &[Entry<String>] {
        &self.gateway_entries
    }

    /// The merged `[log]` table.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// The merged `[shell]` table.
    pub fn shell(&self) -> &Shell {
        &self.shell
    }

    /// The merged `[profile]` table.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The merged `[prompt]` table.
    pub fn prompting(&self) -> &PromptSettings {
        &self.prompting
    }

    /// The merged `[limits]` table.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether sandboxes may nest, at the price of Landlock's file rules.
    pub fn nesting(&self) -> bool {
        self.nesting
    }

    /// Whether the jail has a container engine.
    pub fn containers(&self) -> bool {
        self.containers
    }

    /// Whether some process of the jail may have a mount namespace of its own. It is then outside Landlock's file rules,
    /// and can replace a file that a mount covers.
    pub fn has_inner_namespaces(&self) -> bool {
        self.nesting || self.containers
    }

    /// How much of the user's home the jail sees.
    pub fn home(&self) -> HomeKind {
        self.home
    }

    /// What puts `preset` in force, if anything does.
    pub fn preset(&self, preset: Preset) -> Option<Origin> {
        self.presets.in_force(preset, self.unlisted.as_ref().map(|entry| entry.value))
    }

    /// The merged `[local]` table.
    pub fn local(&self) -> &Local {
        &self.local
    }

    /// The merged `[exfil]` table.
    pub fn exfil(&self) -> &Exfil {
        &self.exfil
    }

    /// The project's paths that programs on the host run without being asked.
    pub fn protected(&self) -> &Protected {
        &self.protected
    }

    /// Whether a path, relative to the project's root, is protected by its name. All of a `.git` counts.
    pub fn is_protected(&self, path: &Path) -> bool {
        self.protected.reach(path) == Reach::Within
            || path.iter().any(|name| name.eq_ignore_ascii_case(".git")) && !self.protected.lifts(path)
    }

    /// The merged `[files]` table. Its protected paths are in [`Self::protected`].
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The merged `[env]` table.
    pub fn env(&self) -> &Env {
        &self.env
    }

    /// The `[secret.NAME]` tables that name a source. A later layer's replaces one of the same name.
    pub fn secrets(&self) -> &[SecretRule] {
        &self.secrets
    }

    /// Where the credentials that no other table names may go without a question.
    pub fn found_bindings(&self) -> &[SecretRule] {
        &self.found_bindings
    }

    /// The `[login.NAME]` tables. A later layer's replaces one of the same name.
    pub fn logins(&self) -> &[LoginRule] {
        &self.logins
    }

    /// 80, 443 and every port that an entry names, in order.
    pub fn ports(&self) -> Vec<u16> {
        let bound = self.secrets.iter().chain(self.logins.iter().map(|login| &login.binding));
        let bound = bound.map(|rule| &rule.index);
        let named = [&self.allow, &self.read_only, &self.passthrough, &self.deny, &self.quiet]
            .into_iter()
            .chain(bound)
            .flat_map(HostSet::ports);
        named
            .chain(self.rules.ports())
            .chain(self.ssh_ports())
            .chain(self.git_ports())
            .chain(self.mcp.iter().filter_map(|rule| rule.server.place.port))
            .chain(self.gateways.iter().map(|gateway| gateway.port))
            .chain([80, 443])
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

/// Adds `later` to `all`, dropping earlier items that have the same key.
fn replace<T>(all: &mut Vec<T>, later: Vec<T>, key: fn(&T) -> &String) {
    let keys: BTreeSet<_> = later.iter().map(key).collect();
    all.retain(|item| !keys.contains(key(item)));
    all.extend(later);
}
