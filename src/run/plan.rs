//! Decides what a run's jail sees, and sets up what must last while it runs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use jail::{Command, Plan};
use policy::{HomeKind, Origin};
use proxy::Vault;
use proxy::ssh::{NO_PORT, Ssh};

use super::{ForServices, HostFileGuards, Run};
use crate::cli::RunOptions;
use crate::limits;
use audit::AuditLog;
use changes::baseline;
use changes::baseline::Scope;
use changes::covers;
use changes::covers::Covers;
use changes::protect::ProtectedMount;
use changes::workspace::Workspace;
use changes::{protect, review};
use config::defaults::remotes;
use credentials::cloud::{self, CloudLogins};
use credentials::environment;
use credentials::environment::Environment;
use credentials::forges::{self, ForgeLogins};
use credentials::local_ports::CallbackPorts;
use credentials::logins::Logins;
use credentials::logins::mcp::server_logins;
use credentials::secrets::mcp_keys::McpKeys;
use credentials::secrets::{SecretFinder, Secrets, SourceFile, watched};
use credentials::ssh::UserSsh;
use host::helper::Helpers;
use host::notices::say;
use prompts::Settings;
use view::share_rules::ShareRules;
use view::{MergeBases, View, jdks};

/// What the walk of the project found.
struct ProjectScan {
    /// `None` under `--review`, where the jail writes to a layer, and in a dry run.
    workspace: Option<Workspace>,
    /// In a dry run, what a real one would mount over the protected paths.
    planned_mounts: Vec<(PathBuf, ProtectedMount)>,
    /// The files that may hold secrets.
    secret_files: Vec<PathBuf>,
}

/// What is left of [`Run::plan_home`] for the later steps.
struct HomePlan {
    ssh: Ssh,
    logins: Arc<Logins>,
    cloud_logins: CloudLogins,
    forge_logins: ForgeLogins,
    /// The files that only a mount hides, which a rename on the host would lift.
    mount_covered: Vec<PathBuf>,
    bases: Option<MergeBases>,
    share_rules: ShareRules,
}

impl Run<'_> {
    /// Reads the secrets, and decides what the jail sees in their place.
    pub(super) fn plan(&self) -> Result<(Plan, ForServices, HostFileGuards)> {
        let Self { options, places, policy, notices, .. } = self;

        // Read the secrets, and give the environment their placeholders.
        let vault = Vault::new(self.home_layer.salt());
        let (secrets, for_proxy, source_files) = Secrets::read(places, policy, &vault)?;
        let passed = environment::passed_names(policy, &options.env);
        let finder = SecretFinder::new((places, policy), &vault, (secrets, &source_files), passed);
        for rule in policy.secrets().iter().filter(|rule| self.is_standby(&rule.origin)) {
            finder.offer_variable(&rule.name);
        }
        let mcp_keys = McpKeys::hold(&self.mcp_servers, policy, &finder, &vault);
        let mut environment = Environment::build(places, policy, &options.env, &finder)?;

        // Show the system and the project. Keep the supervisor's own files from the jail.
        let mut view = View::new(places, policy, &self.home_layer, self.home)?;
        view.provide_caches(&mut environment);
        for file in options.policy.files.iter().chain(&self.included) {
            view.protect(file)?;
        }
        let log = self.open_log(&mut view)?;
        for line in &self.recovered {
            log.write(line);
        }
        let prompting = Settings::new(places, policy, notices, &mut |approver| view.protect(approver))?;

        // Walk the project on one thread, while this one shows the listed parts of home without their credentials.
        let scope = self.scope(&view, &finder);
        let roots = scope.roots.clone();
        let java_hints = jdks::hints(&environment);
        let source_paths = source_files.iter().map(|file| file.path.clone());
        let unchangeable = Vec::from_iter(source_paths.filter(|path| !finder.is_source(path)));
        let ((java_stores, scan), mut home) = in_parallel(
            || {
                let java_stores = jdks::trust_stores(places, &java_hints);
                Ok((java_stores, scan_project(options, scope, unchangeable, &log)?))
            },
            || self.plan_home(&mut view, &mut environment, &finder, &source_files, &vault, &mcp_keys),
        )?;
        let authority = self.groundwork.get().authority.as_ref().map_err(|cause| anyhow!("{cause}"))?.clone();
        view.trust_authority(&authority, java_stores, policy, &mut environment);

        // Cover the project's protected paths and its secrets.
        let protected = match &scan.workspace {
            Some(workspace) => workspace.holds(view.restricted_paths(&roots)),
            None => scan.planned_mounts,
        };
        // The walk has taken out of git's config whatever an earlier jail left there.
        self.git_settings.pin(|folder| {
            let is_shadow = |mount: &_| matches!(mount, ProtectedMount::Shadow { is_pinned: true, .. });
            !policy.has_inner_namespaces()
                && protected.iter().any(|(path, mount)| path == folder && is_shadow(mount))
        });
        view.mount_protected(protected);
        view.conceal_git_logins();
        if options.review {
            // An overlay's mask holds whatever the host does to the file.
            home.mount_covered.retain(|file| !file.starts_with(&places.project.root));
        }
        let covers = Covers::new((places, policy), &finder, notices, options.review)?;
        covers.plan(&mut view, scan.secret_files, &source_files, home.mount_covered)?;
        let watched = watched::read(places, policy, Some((&view, &finder)))?;
        for notice in notices.take() {
            say(notice);
        }

        let HomePlan { ssh, logins, bases, .. } = home;
        let for_services = ForServices {
            covered: view.covered_in_project(),
            // The logins have added theirs after the policy's.
            callbacks: CallbackPorts::bind(logins.local.publish.iter().skip(policy.local().publish.len()))?,
            remotes: remotes::pin(places, || Helpers::new(places, policy))?,
            passed: [environment.passed_values(policy), finder.passed_values(), mcp_keys.passed].concat(),
            secrets: logins.joined_with(for_proxy).into_iter().chain(mcp_keys.secrets).collect(),
            cloud_logins: home.cloud_logins,
            forge_logins: home.forge_logins,
            vault,
            authority,
            ssh,
            prompting,
            watched,
            share_rules: home.share_rules,
        };
        let plan = self.jail_plan(view, environment, &finder, &logins)?;
        let guards =
            HostFileGuards { workspace: scan.workspace, covers, engine: None, bases, finder, logins, log };
        Ok((plan, for_services, guards))
    }

    /// Whether the secret or login at `origin` is that of an agent which the jail's shell may start.
    fn is_standby(&self, origin: &Origin) -> bool {
        self.standby.borrow().as_ref().is_some_and(|standby| standby.declares(origin))
    }

    fn open_log(&self, view: &mut View) -> Result<Arc<AuditLog>> {
        if self.options.dry_run {
            if let Some(file) = &self.options.log {
                view.protect(file)?;
            }
            return Ok(AuditLog::unkept(&self.policy, &self.notices));
        }
        let file = self.options.log.as_ref().map(|file| view.open_log(file)).transpose()?;
        AuditLog::new(&self.places, &self.policy, &self.notices, file)
    }

    /// What the walk of the project covers, given the view so far.
    fn scope(&self, view: &View, finder: &Arc<SecretFinder>) -> Scope {
        let mut scope = Scope::new(&self.places, &self.policy);
        scope.opened = view.writable_by_name();
        scope.closed = view.restricted_paths(&scope.roots);
        scope.agents = self.policy.profile().commands.clone();
        scope.finder = Some(finder.clone());
        scope.git_settings = self.git_settings.clone();
        scope
    }

    /// Shows the listed parts of home, hides or replaces each credential outside the project, and adds what programs in
    /// the jail expect to find.
    fn plan_home(
        &self,
        view: &mut View,
        environment: &mut Environment,
        finder: &SecretFinder,
        source_files: &[SourceFile],
        vault: &Arc<Vault>,
        mcp_keys: &McpKeys,
    ) -> Result<HomePlan> {
        let Self { places, policy, notices, .. } = self;
        view.fill_listed_home(policy, environment)?;
        view.show_toolchains(
            policy,
            environment,
            &self.argv[0],
            view::mcp_commands(&self.mcp_servers, places),
            &self.groundwork.get().programs,
        );
        view.drop_other_projects(policy);
        view.hide_known_credentials(finder, environment)?;
        view.show_mcp_definitions(&self.mcp_servers, &mcp_keys.shown, finder, environment);
        let ssh = Ssh::new(Box::new(UserSsh::new(&self.git_settings)))?;
        view.provide_ssh(&ssh.host_key()?);
        let mut mount_covered = view.cover_sources(source_files, &finder.bound, policy)?;
        let cloud_setups = cloud::find((places, policy), vault, finder, environment);
        let cloud_logins = view.show_cloud_logins(cloud_setups, environment);
        let show = |path: &std::path::Path, text| view.show_login_files(vec![(path.into(), text)]);
        let forge_logins = forges::find((places, policy), vault, environment, show);
        if self.home != HomeKind::Empty {
            view.show_login_files(Vec::from_iter(credentials::netrc::for_jail(places, finder)));
        }
        let login_files = view.cover_logins(policy)?;
        credentials::logins::saved_keys::offer_unbound(&login_files, finder);
        let mcp_logins = view.cover_mcp_logins(server_logins(&self.mcp_servers, policy, places, finder))?;
        let (logins, stubs) =
            Logins::hold((places, policy), vault, notices, &self.argv, login_files, mcp_logins);
        logins.mark_standby(|origin| self.is_standby(origin));
        view.show_login_stubs(stubs)?;
        mount_covered.extend(logins.mounted_files().chain(view.hidden_by_mounts()));
        view.hide_histories(policy);
        let bases = view.merge_newer_settings();

        view.provide_browser(&logins, environment);
        view.keep_safeguards(policy, environment)?;
        view.seed(policy, &finder.bound)?;
        view.provide_folders(environment);
        view.name_sockets(environment);
        if policy.containers() {
            containers::point_clients_at_engine(&mut environment.variables);
        }
        view.provide_signer(environment);
        view.provide_git_logins(environment);
        view.provide_own_program();
        view.provide_stand_ins(&crate::paste::stand_ins(), environment);

        let mut share_rules = view.share_rules(policy);
        if self.home != HomeKind::Empty {
            view.show_mcp_programs(&self.mcp_servers, &share_rules, finder);
            view.show_arguments(&share_rules, &self.argv[1..]);
            share_rules = view.share_rules(policy);
            view.write_hidden_paths_note(&share_rules);
        }
        Ok(HomePlan { ssh, logins, cloud_logins, forge_logins, mount_covered, bases, share_rules })
    }

    fn jail_plan(
        &self,
        mut view: View,
        environment: Environment,
        finder: &SecretFinder,
        logins: &Logins,
    ) -> Result<Plan> {
        view.mark_work_trees(&self.work_trees);
        match &self.review {
            Some(layer) => view.review(layer)?,
            None => review::mention_pending(&self.places, &self.home_layer),
        }
        let conceal = |word: OsString| OsString::from_vec(finder.conceal_argument(word.into_vec()));
        let argv = config::layers::profiles::with_args(&self.argv, &self.policy);
        Ok(Plan {
            mounts: view.finish()?,
            command: Command {
                argv: argv.into_iter().map(conceal).collect(),
                env: environment.variables.into_iter().collect(),
                folder: self.places.current.clone(),
                terminal: terminal::starting_place(),
            },
            ports: self.policy.ports().into_iter().chain([policy::SSH_PORT, NO_PORT]).collect(),
            host_ports: logins.local.host_ports.iter().map(|port| port.number()).collect(),
            nesting: self.policy.nesting(),
            limits: limits::in_force(&self.policy),
        })
    }
}

/// Only a run whose writes reach the project takes a restore point, which leaves out the `unchangeable` files.
fn scan_project(
    options: &RunOptions,
    scope: Scope,
    unchangeable: Vec<PathBuf>,
    log: &Arc<AuditLog>,
) -> Result<ProjectScan> {
    if !options.review && !options.dry_run {
        let mut workspace = Workspace::open(scope, unchangeable, log)?;
        let secret_files = std::mem::take(&mut workspace.secret_files);
        return Ok(ProjectScan { workspace: Some(workspace), planned_mounts: Vec::new(), secret_files });
    }
    let planned_mounts = if options.review { Vec::new() } else { protect::planned_mounts(&scope)? };
    let secret_files =
        baseline::look(&scope, |_, tree| Ok(covers::candidates_at_start(&tree, &scope.places)))?;
    Ok(ProjectScan { workspace: None, planned_mounts, secret_files })
}

/// Runs `aside` on a thread of its own. Both run to their ends, even if one fails.
fn in_parallel<A: Send, B>(
    aside: impl FnOnce() -> Result<A> + Send,
    here: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let aside =
            std::thread::Builder::new().spawn_scoped(scope, aside).context("cannot start a thread")?;
        let (here, aside) = (here(), aside.join().map_err(|_| anyhow!("a part of the planning crashed")));
        here.and_then(|here| Ok((aside??, here)))
    })
}
