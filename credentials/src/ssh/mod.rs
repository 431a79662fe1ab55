//! Runs the user's own ssh for the proxy, so that their configuration, keys and agent apply and stay outside.
//!
//! Multiplexing, `LocalCommand`, `RemoteCommand`, the escape character, `CanonicalizeHostname` and `SendEnv` are off. A
//! `Match exec` could look a name up, so a name that neither the user's config nor a rule spells out asks first. Behind
//! a jump host the address guard sees only literal addresses.

mod config;
pub mod config_line;
pub mod git_ssh;
mod identity;
pub mod known_hosts;
mod pty;
mod settings;
pub(crate) mod shell_words;
pub mod wire;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use detach::Detached;
use git_ssh::GitSsh;
use host::detach;
use host::detach::detached;
use parking_lot::Mutex;
use policy::Permit;
use proxy::ssh::{Command, HostSsh, Launch, NewKey, Process, RequestedTarget, Route, SshFuture};
use settings::ResolvedConfig;
use tempfile::NamedTempFile;

use crate::git_settings::GitSettings;
use host::helper::Helpers;
use host::places::Places;

/// For `ssh -G`, which runs the user's `Match exec` commands.
const SETTINGS_WAIT: Duration = Duration::from_secs(30);
/// For a new host key. A jump host may want a touch or a passphrase first.
const HOST_KEY_WAIT: Duration = Duration::from_secs(120);
/// Unless the user has set ConnectTimeout.
const CONNECT_SECONDS: u32 = 20;

/// On the command line, these outrank the user's configuration.
const FORCED: [&str; 12] = [
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "ControlMaster=no",
    "ControlPath=none",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "EscapeChar=none",
    "CheckHostIP=no",
    "LogLevel=ERROR",
    // It would look the name up before the user is asked, and could lead to another host than was shown.
    "CanonicalizeHostname=no",
];
/// The same, for options that an older or plainer ssh does not know.
const FORCED_IF_KNOWN: [(&str, &str); 5] = [
    ("forkafterauthentication", "no"),
    ("stdinnull", "no"),
    ("sessiontype", "default"),
    ("gssapidelegatecredentials", "no"),
    ("canonicalizepermittedcnames", "none"),
];

/// The user's own ssh, which the proxy runs for each connection that the policy allows.
pub struct UserSsh {
    places: Arc<Places>,
    git_settings: Arc<GitSettings>,
    /// The host keys that were accepted in this run, for a user whose known_hosts keeps nothing.
    accepted: Mutex<Option<NamedTempFile>>,
}

impl UserSsh {
    /// Reads and runs nothing until the first connection.
    pub fn new(git_settings: &Arc<GitSettings>) -> Self {
        Self {
            places: git_settings.places.clone(),
            git_settings: git_settings.clone(),
            accepted: Mutex::default(),
        }
    }

    fn helpers(&self) -> &Helpers {
        self.git_settings.helpers()
    }

    /// ssh goes by the account, not by `$HOME`.
    fn home(&self) -> &Path {
        host::places::account().map_or(&self.places.home, |account| &account.dir)
    }

    fn variable(&self, name: &str) -> Option<PathBuf> {
        let found = self.helpers().variables().iter().find(|(key, value)| key == name && !value.is_empty());
        found.map(|(_, value)| value.into())
    }

    /// The command that the user's git would run, if this connection is git's.
    fn git_ssh(&self, typed: &RequestedTarget) -> Result<Option<GitSsh>> {
        if typed.is_for_git() { GitSsh::chosen(&self.git_settings) } else { Ok(None) }
    }

    fn plain_launcher(&self) -> Result<Vec<String>> {
        let program =
            self.helpers().find("ssh").context("there is no `ssh` outside the jail; install OpenSSH")?;
        Ok(vec![program.to_string_lossy().into()])
    }

    fn ssh(&self, launcher: &[String]) -> Result<tokio::process::Command> {
        let (program, arguments) = launcher.split_first().context("there is no ssh to run")?;
        let mut ssh = detached(self.helpers(), program.as_ref());
        ssh.args(arguments);
        ssh.args(FORCED.iter().flat_map(|option| ["-o", option]));
        // Unlike an option, this also reaches the ssh that ProxyJump starts.
        ssh.env("SSH_ASKPASS_REQUIRE", "force");
        if self.variable("SSH_ASKPASS").is_none() {
            ssh.env("SSH_ASKPASS", "false").args(["-o", "BatchMode=yes"]);
        }
        Ok(ssh)
    }

    /// All of a connection but the host key's check and the destination.
    fn connection(
        &self,
        _: &Permit,
        Launch { route, address, .. }: Launch,
    ) -> Result<tokio::process::Command> {
        let mut ssh = self.ssh(&route.launcher)?;
        let settings = ResolvedConfig(&route.settings);
        let mut options = Vec::from_iter(
            (FORCED_IF_KNOWN.iter())
                .filter(|(key, forced)| settings.get(key).is_some_and(|value| value != *forced))
                .map(|(key, forced)| format!("{key}={forced}")),
        );
        if settings.get("connecttimeout").is_none_or(|wait| wait == "none") {
            options.push(format!("ConnectTimeout={CONNECT_SECONDS}"));
        }
        if let Some(address) = address {
            options.push(format!("HostName={address}"));
            options.push(format!("HostKeyAlias={}", settings.key_name(&route.target)));
            // With another HostName, other `Match` blocks could apply.
            options.extend([
                format!("Port={}", route.target.port),
                format!("User={}", quoted(&route.target.user)),
            ]);
        }
        ssh.args(options.iter().flat_map(|option| ["-o", option]));
        // The remote command could print whatever SendEnv takes along.
        for (name, _) in self.helpers().variables() {
            let name = name.to_string_lossy();
            let needed = matches!(&*name, "PATH" | "HOME") || name.starts_with("SSH_");
            if !needed && settings.all("sendenv").any(|pattern| known_hosts::matches(pattern, &name)) {
                ssh.env_remove(&*name);
            }
        }
        Ok(ssh)
    }

    fn scratch_file(&self) -> Result<NamedTempFile> {
        let state = &self.places.state;
        NamedTempFile::with_prefix_in("host-keys-", state)
            .with_context(|| format!("cannot write in {state:?}"))
    }

    fn accepted_file(&self) -> Option<PathBuf> {
        self.accepted.lock().as_ref().map(|file| file.path().into())
    }

    /// Every file in which the server's key may be.
    fn key_files(&self, settings: ResolvedConfig) -> Vec<PathBuf> {
        let named =
            ["userknownhostsfile", "globalknownhostsfile"].map(|key| settings.files(key, self.home()));
        named.into_iter().flatten().chain(self.accepted_file()).collect()
    }

    async fn new_key(&self, permit: &Permit, launch: Launch<'_>) -> Result<Option<NewKey>> {
        let file = self.scratch_file()?;
        let unwrapped = launch.route.is_wrapped.then(|| self.without_wrapper(launch.route)).transpose()?;
        let launch = Launch { route: unwrapped.as_ref().unwrap_or(launch.route), ..launch };
        let mut ssh = self.connection(permit, launch)?;
        let known = self.key_files(ResolvedConfig(&launch.route.settings));
        ssh.args(["-o", "StrictHostKeyChecking=accept-new", "-o", "PreferredAuthentications=none"]);
        ssh.args(["-o", "UpdateHostKeys=no", "-o", &files_option("GlobalKnownHostsFile", &known)]);
        ssh.args(["-o", &files_option("UserKnownHostsFile", &[file.path().into()]).replace('%', "%%")]);
        // A server that needs no login gets a request that it cannot serve.
        ssh.args(["-T", "-s"]).args(&launch.route.destination).arg("egressjail-host-key");
        detach::output(ssh, HOST_KEY_WAIT).await?;
        let line = fs::read_to_string(file.path())?;
        Ok(known_hosts::fingerprint_of_line(&line).map(|fingerprint| NewKey { fingerprint, line }))
    }

    fn keep_key(&self, route: &Route, key: &NewKey) -> Result<()> {
        let settings = ResolvedConfig(&route.settings);
        let name = ResolvedConfig(&route.settings).key_name(&route.target);
        if known_hosts::find(&self.key_files(settings), &name, "").is_some() {
            return Ok(());
        }
        let mut accepted = self.accepted.lock();
        let file = accepted.take().map_or_else(|| self.scratch_file(), Ok)?;
        accepted.insert(file).write_all(key.line.as_bytes())?;
        let Some(path) = settings.files("userknownhostsfile", self.home()).into_iter().next() else {
            return Ok(());
        };
        let unended = fs::read(&path).is_ok_and(|old| old.last().is_some_and(|last| *last != b'\n'));
        let append = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
            let mut file = File::options().append(true).create(true).mode(0o600).open(&path)?;
            file.write_all([if unended { "\n" } else { "" }, &key.line].concat().as_bytes())
        };
        append().with_context(|| format!("cannot add the host key to {path:?}"))
    }

    fn run(&self, permit: &Permit, launch: Launch) -> Result<Process> {
        let mut ssh = self.connection(permit, launch)?;
        ssh.args(["-o", "StrictHostKeyChecking=yes", if launch.pty.is_some() { "-tt" } else { "-T" }]);
        let settings = ResolvedConfig(&launch.route.settings);
        // Only where it is needed, since a wrapper that passes on `$*` would cut the list apart.
        let is_unkept = |_: &PathBuf| {
            let files = settings.files("userknownhostsfile", self.home());
            known_hosts::find(&files, &settings.key_name(&launch.route.target), "").is_none()
        };
        if let Some(accepted) = self.accepted_file().filter(is_unkept) {
            let mut files = settings.files("globalknownhostsfile", self.home());
            files.push(accepted);
            ssh.args(["-o", &files_option("GlobalKnownHostsFile", &files)]);
        }
        if let Some(version) = launch.git_protocol {
            ssh.env("GIT_PROTOCOL", version).args(["-o", "SendEnv=GIT_PROTOCOL"]);
        }
        match launch.command {
            Command::Shell => ssh.args(&launch.route.destination),
            Command::Sftp => ssh.arg("-s").args(&launch.route.destination).arg("sftp"),
            Command::Exec(text) => ssh.args(&launch.route.destination).arg(text),
        };
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let terminal = launch.pty.map(|pty| pty::Terminal::attach(&mut ssh, pty)).transpose()?;
        let mut ssh = Detached::spawn(ssh)?;
        let (Some(stdout), Some(stderr)) = (ssh.child.stdout.take(), ssh.child.stderr.take()) else {
            bail!("ssh started without its pipes");
        };
        let stdin: Box<dyn tokio::io::AsyncWrite + Send + Unpin> = match &terminal {
            Some(terminal) => Box::new(terminal.keyboard()?),
            None => Box::new(ssh.child.stdin.take().context("ssh started without its input")?),
        };
        let exit = async move {
            let status = match (terminal, ssh.id()) {
                (Some(terminal), Some(id)) => tokio::select! {
                    status = ssh.child.wait() => status,
                    never = terminal.follow_size(id) => match never {},
                },
                _ => ssh.child.wait().await,
            };
            Ok(status.map_err(|error| error.to_string())?.code().map_or(255, i32::unsigned_abs))
        };
        Ok(Process { stdin, stdout: Box::new(stdout), stderr: Box::new(stderr), exit: Box::pin(exit) })
    }
}

fn files_option(key: &str, files: &[PathBuf]) -> String {
    format!("{key}={}", Vec::from_iter(files.iter().map(|file| quoted(&file.to_string_lossy()))).join(" "))
}

/// ssh reads the value of `-o` as a line of its config.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""))
}

fn clause(error: anyhow::Error) -> String {
    format!("{error:#}").replace(char::is_control, " ")
}

impl HostSsh for UserSsh {
    fn runs_commands_on(&self, typed: &RequestedTarget) -> Result<bool, String> {
        let name = typed.host().ip().map_or_else(|| typed.host().to_string(), |address| address.to_string());
        let git_ssh = self.git_ssh(typed).map_err(clause)?;
        self.passes_strange_name(&name, git_ssh.as_ref()).map_err(clause)
    }

    fn route<'a>(&'a self, typed: &'a RequestedTarget) -> SshFuture<'a, Route> {
        Box::pin(async { self.resolve(typed).await.map_err(clause) })
    }

    fn fetch_key<'a>(&'a self, permit: &'a Permit, launch: Launch<'a>) -> SshFuture<'a, Option<NewKey>> {
        Box::pin(async move { self.new_key(permit, launch).await.map_err(clause) })
    }

    fn record_key(&self, route: &Route, key: &NewKey) -> Result<(), String> {
        self.keep_key(route, key).map_err(clause)
    }

    fn start(&self, permit: &Permit, launch: Launch) -> Result<Process, String> {
        self.run(permit, launch).map_err(clause)
    }
}
