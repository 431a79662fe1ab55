//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches};
use config::layers::PolicySelection;
use policy::Flags;

/// Runs a command in a jail whose only way out is a proxy that holds the keys.
#[derive(clap::Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
#[command(subcommand_value_name = "SUBCOMMAND", subcommand_help_heading = "Subcommands")]
#[command(
    after_help = "Try `egressjail doctor`, then `egressjail claude` in a project. Options go before the command."
)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    #[command(flatten)]
    pub run: RunOptions,
}

/// The subcommands under the headings of `--help`.
const TASKS: [(&str, &[&str]); 7] = [
    ("Run an agent", &["run", "share", "publish", "exec", "ps", "approve"]),
    ("See or undo what it changed", &["diff", "undo", "apply", "discard", "quarantine", "export"]),
    ("Write a policy", &["init", "allow", "trust", "import", "policy", "profile"]),
    ("Find out why", &["doctor", "log", "explain", "check"]),
    ("Free disk space", &["jails", "reset"]),
    ("Automate", &["serve", "batch", "hook"]),
    ("Install", &["completions", "man-pages"]),
];

impl Cli {
    pub fn read() -> Result<Self, clap::Error> {
        let command = Self::command();
        let template = format!(
            "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}Arguments:\n{{positionals}}\n\nOptions:\n{{options}}{{after-help}}",
            subcommands_by_task(&command)
        );
        Self::from_arg_matches(&command.help_template(template).try_get_matches()?)
    }
}

/// clap has one heading for all subcommands.
fn subcommands_by_task(command: &clap::Command) -> String {
    let line = |name: &&str| Some(format!("  {name:<12} {}\n", command.find_subcommand(name)?.get_about()?));
    TASKS
        .iter()
        .map(|(task, names)| format!("{task}:\n{}\n", String::from_iter(names.iter().filter_map(line))))
        .collect()
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Subcommand {
    /// Run a command in the jail (the default)
    Run(Box<RunOptions>),
    /// Show the verdict on a URL and the rule behind it; exits 0 for allow, 1 for ask, 2 for deny
    Explain(Box<ExplainOptions>),
    /// Show the shell checks' verdict on a command; exits 0 for allow, 1 for ask, 2 for deny
    Check(Box<crate::commands::check::Options>),
    /// Check and run commands in one jail: JSON Lines on stdin, results in order on stdout
    Batch(Box<BatchOptions>),
    /// Run the proxy with no jail, for containers, VMs and CI fleets
    Serve(Box<crate::commands::serve::Options>),
    /// Answer an agent's pre-tool hook, whose event is on stdin
    Hook,
    /// Write a starter .egressjail.toml for this project
    Init,
    /// Add hosts to the project's policy, or to your own
    Allow(crate::commands::allow::Options),
    /// Translate the settings of Claude Code or sandbox-runtime into a policy
    Import(crate::commands::import::Options),
    /// Show the policy in force, test it, or print its schema
    Policy {
        #[command(subcommand)]
        action: crate::commands::policy::Action,
    },
    /// List the agents' profiles, or print one
    Profile { name: Option<String> },
    /// Show the project's .egressjail.toml and MCP servers, and accept them as they now are
    Trust,
    /// Show pending changes, or what a run changed, as a patch
    Diff(crate::commands::diff::Options),
    /// Drop the pending changes
    Discard(crate::commands::jail_name::JailName),
    /// Bring the changes of --review runs into the project; exits 1 if some conflict with yours
    Apply(crate::commands::apply::Options),
    /// Reverse the last apply and make its changes pending again, or reverse a run
    Undo {
        /// Reverse what this run changed in the project: its id, or `last`
        #[arg(long, value_name = "ID", conflicts_with = "name")]
        run: Option<String>,
        /// With --run, reverse only these files and folders, and leave commits and the index alone
        #[arg(value_name = "PATH", requires = "run")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        jail: crate::commands::jail_name::JailName,
    },
    /// Bring a jail's conversations and memory to the agent outside
    Export(crate::commands::export::Options),
    /// Show a file or folder of yours, read-only, to this project's running jails
    Share(crate::commands::share::Options),
    /// Open a running jail's servers to this machine's browser
    Publish(crate::commands::publish::Options),
    /// Drop a jail's images, volumes and changes to home, but for conversations and memory
    Reset(crate::commands::reset::Options),
    /// List the saved jails with their disk use, or prune them
    Jails(crate::commands::jails::Options),
    /// List, accept or drop the protected paths that a jail made in this project
    Quarantine {
        #[command(subcommand)]
        action: Option<crate::commands::quarantine::Action>,
    },
    /// Prove each wall on this machine, and name the fix for what fails; exits 1 if a wall fails
    Doctor(Box<DoctorOptions>),
    /// Read, follow, verify, sum up or export the record of decisions
    Log(Box<crate::commands::log::Options>),
    /// List the running jails
    Ps {
        /// Print one JSON object a jail
        #[arg(long)]
        json: bool,
    },
    /// Answer the prompts of jails that were started with --ask-via approve
    Approve {
        /// Only this jail's
        id: Option<u32>,
        /// Keep waiting for more
        #[arg(long)]
        watch: bool,
    },
    /// Run a command in a running jail
    Exec {
        /// The jail's ID if several are running, then the program and its arguments [default: $SHELL]
        #[arg(trailing_var_arg = true, value_name = "[ID] COMMAND")]
        command: Vec<OsString>,
    },
    /// Print the completions for a shell
    Completions { shell: crate::commands::manuals::Shell },
    /// Write the man pages into a folder
    ManPages { folder: PathBuf },
}

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.hide(true)))]
pub struct BatchOptions {
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(clap::Args, Default)]
pub struct RunOptions {
    #[command(flatten)]
    pub policy: PolicyOptions,
    #[command(flatten)]
    pub jail: crate::commands::jail_name::JailName,
    /// Keep changes to the project in the jail until `egressjail apply`
    #[arg(long)]
    pub review: bool,
    /// What the jail sees of home: toolchains, caches and settings; all but known credentials; or toolchains alone [default: listed]
    #[arg(long, value_name = "KIND", value_parser = ["listed", "cow", "empty"])]
    pub home: Option<String>,
    #[command(flatten)]
    pub report: crate::report::ReportOptions,
    /// Pass a variable that would be stripped, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Also write this run's decisions to FILE, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// At exit, propose the policy lines for what the run asked for
    #[arg(long)]
    pub learn: bool,
    /// Print the mounts, masks, ports, command and variables' names, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Use a new jail and save nothing of it, as doctor does
    #[arg(long, hide = true)]
    pub throwaway: bool,
    /// The program and its arguments [default: $SHELL]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl RunOptions {
    pub fn home_kind(&self) -> Option<policy::HomeKind> {
        policy::HomeKind::parse(self.home.as_ref()?).ok()
    }
}

#[derive(clap::Args)]
pub struct DoctorOptions {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyOptions,
    /// Be one of doctor's own child processes
    #[arg(long, hide = true)]
    pub probe: Option<crate::commands::doctor::ProbeTask>,
    #[arg(last = true, hide = true, requires = "probe")]
    pub arguments: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ExplainOptions {
    /// The request's method
    #[arg(long, value_name = "METHOD", default_value = "GET")]
    pub method: String,
    #[command(flatten)]
    pub policy: PolicyOptions,
    /// The remote command, for an ssh:// URL [default: a shell]
    #[arg(long, value_name = "COMMAND")]
    pub command: Option<String>,
    /// A tool of the MCP server at the URL
    #[arg(long, value_name = "NAME", conflicts_with_all = ["method", "command"])]
    pub tool: Option<String>,
    /// A URL, a host, or HOST:PORT
    pub url: String,
}

// The options that choose or add to the policy. clap would show a doc comment in the help of each subcommand.
#[derive(clap::Args, Default, Clone)]
pub struct PolicyOptions {
    /// Allow a host: example.com, *.example.com or example.com:5432
    #[arg(long, value_name = "HOST")]
    pub allow: Vec<String>,
    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "HOST")]
    pub deny: Vec<String>,
    /// Read one more policy file, which is trusted because you named it
    #[arg(long = "policy", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Use an agent's profile [default: chosen by the command's name]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Let the jail change a path on this machine
    #[arg(long, value_name = "PATH")]
    pub rw: Vec<String>,
    /// Make a path read-only
    #[arg(long, value_name = "PATH")]
    pub ro: Vec<String>,
    /// Hide a path
    #[arg(long, value_name = "PATH")]
    pub hide: Vec<String>,
    /// Let this machine's loopback reach a port of the jail
    #[arg(long, value_name = "PORT")]
    pub publish: Vec<String>,
    /// Let the jail reach a port of this machine's loopback
    #[arg(long, value_name = "PORT")]
    pub host_port: Vec<String>,
    /// Let the jail connect to a unix socket of this machine
    #[arg(long, value_name = "PATH")]
    pub socket: Vec<String>,
    /// Let docker, podman and compose work in the jail, on your rootless podman
    #[arg(long)]
    pub containers: bool,
    /// Let a program answer prompts: one JSON request on stdin; exit 0 approves once
    #[arg(long, value_name = "PROGRAM")]
    pub approver: Option<String>,
    /// How prompts may be answered: terminal, approve, askpass, fingerprint [default: terminal]
    #[arg(long, value_name = "WAY", value_delimiter = ',')]
    pub ask_via: Vec<String>,
}

impl PolicyOptions {
    pub fn selection(&self) -> PolicySelection {
        let Self {
            allow,
            deny,
            files,
            profile,
            rw,
            ro,
            hide,
            publish,
            host_port,
            socket,
            containers,
            approver,
            ask_via,
        } = self.clone();
        let flags = Flags {
            allow,
            deny,
            writable: rw,
            read_only: ro,
            hidden: hide,
            publish,
            host_ports: host_port,
            sockets: socket,
            ask_via,
            approver,
            containers,
        };
        PolicySelection { flags, files, profile, shell: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subcommand_is_under_one_task() {
        let command = Cli::command();
        for name in command.get_subcommands().map(clap::Command::get_name) {
            let headings = TASKS.iter().filter(|(_, names)| names.contains(&name)).count();
            assert_eq!(headings, 1, "`{name}` must be listed once in TASKS");
        }
    }
}
