//! What ssh's configuration would have it read or run. ssh acts on a file as it reads it, so this cannot ask ssh.
//!
//! Only paths that are written out are checked, and of a jump host's settings only `Match exec`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::unistd::User;

use super::git_ssh::GitSsh;
use super::settings::ResolvedConfig;
use super::{UserSsh, config_line, known_hosts};

const SYSTEM_FOLDER: &str = "/etc/ssh";
/// Each names a program or a library that ssh would run outside the jail.
const RUNS: [&str; 4] = ["proxycommand", "knownhostscommand", "pkcs11provider", "securitykeyprovider"];
const FIX: &str = "which the jail can change; move it out of the project and writable paths";

/// The tokens with which a command gets the host's name or the remote user.
const DESTINATION_TOKENS: [&str; 4] = ["%h", "%n", "%k", "%r"];

#[derive(Default)]
pub(super) struct Config {
    /// Those of the user's `Host` lines.
    pub patterns: Vec<String>,
    /// A `Match exec` command or a wrapper is given the destination.
    pub passes_destination: bool,
}

impl UserSsh {
    /// Fails if the jail could add to what ssh reads.
    pub(super) fn config(&self, git_ssh: Option<&GitSsh>) -> Result<Config> {
        let system = self.read_config(vec![Path::new(SYSTEM_FOLDER).join("ssh_config")], SYSTEM_FOLDER)?;
        let named = git_ssh.map(|it| it.configs.clone()).filter(|files| !files.is_empty());
        let mut own = self.read_config(named.unwrap_or(vec![self.home().join(".ssh/config")]), "~/.ssh")?;
        own.passes_destination |= system.passes_destination || git_ssh.is_some_and(|it| it.is_wrapper);
        Ok(own)
    }

    /// Whether a command of the user's would get a name that neither a `Host` line nor known_hosts spells out.
    pub(super) fn passes_strange_name(&self, name: &str, git_ssh: Option<&GitSsh>) -> Result<bool> {
        let Config { patterns, passes_destination } = self.config(git_ssh)?;
        let is_known = || {
            known_hosts::find(&[self.home().join(".ssh/known_hosts")], name, "")
                .is_some_and(|key| key.by_name)
        };
        Ok(passes_destination && !patterns.iter().any(|it| it.eq_ignore_ascii_case(name)) && !is_known())
    }

    /// Fails if the jail could choose what ssh runs for this server, or which host key it takes.
    pub(super) fn check_settings(&self, settings: ResolvedConfig) -> Result<()> {
        for key in RUNS {
            settings.all(key).try_for_each(|command| self.check_command(key, command))?;
        }
        self.key_files(settings).iter().try_for_each(|file| self.check_file(file))
    }

    fn check_file(&self, file: &Path) -> Result<()> {
        ensure!(!self.helpers().jail_can_change(file), "your ssh would read {file:?}, {FIX}");
        Ok(())
    }

    /// The command is not quoted in the error, which the jail reads: it may hold a password.
    fn check_command(&self, key: &str, command: &str) -> Result<()> {
        let command = self.filled_in(&command.replace("$HOME", "~")).replace("\\ ", " ");
        let is_exposed = |home: &PathBuf| {
            let command = command.replace('~', &home.to_string_lossy());
            let unquoted = command.replace(['"', '\''], "");
            [command, unquoted].iter().any(|text| self.helpers().names_writable_path(text.as_ref()))
        };
        ensure!(!self.homes().iter().any(is_exposed), "the {key} of your ssh config names a path {FIX}");
        Ok(())
    }

    /// Follows every `Include`, in whatever block it stands. `folder` is where a relative one starts.
    fn read_config(&self, mut files: Vec<PathBuf>, folder: &str) -> Result<Config> {
        let mut config = Config::default();
        let mut seen = HashSet::new();
        while let Some(file) = files.pop() {
            if !seen.insert(file.clone()) {
                continue;
            }
            self.check_file(&file)?;
            let text = std::fs::read(&file).unwrap_or_default();
            for (key, words) in String::from_utf8_lossy(&text).lines().filter_map(config_line::split) {
                match &*key {
                    "host" => config.patterns.extend(words),
                    "include" => files.extend(words.iter().flat_map(|word| self.included(word, folder))),
                    "match" => {
                        words.iter().try_for_each(|word| self.check_command("Match exec", word))?;
                        let has_token = |word: &String| DESTINATION_TOKENS.iter().any(|it| word.contains(it));
                        config.passes_destination |= words.iter().any(has_token);
                    }
                    _ => {}
                }
            }
        }
        Ok(config)
    }

    /// Every file that some version of ssh could take `word` for. Only newer ones fill in tokens and variables.
    fn included(&self, word: &str, folder: &str) -> Vec<PathBuf> {
        let anchored =
            |word: String| if word.starts_with(['/', '~']) { word } else { format!("{folder}/{word}") };
        let globs = [word.into(), self.filled_in(word)].map(anchored).into_iter().flat_map(|glob| {
            let (first, below) = glob.split_once('/').unwrap_or((&glob, ""));
            let starts = match first.strip_prefix('~') {
                None => vec!["/".into()],
                Some("") => self.homes().into(),
                Some(name) => Vec::from_iter(User::from_name(name).ok().flatten().map(|user| user.dir)),
            };
            Vec::from_iter(starts.iter().map(|start| start.join(widened(below.trim_start_matches('/')))))
        });
        globs.flat_map(|glob| expand(&glob)).collect()
    }

    /// ssh finds its config by the account, but `~` in an `Include` or a command goes by `$HOME`.
    fn homes(&self) -> [PathBuf; 2] {
        [self.home().into(), self.variable("HOME").unwrap_or_else(|| self.home().into())]
    }

    /// With `${NAME}` and the tokens for the user. Those that depend on the destination could be anything.
    fn filled_in(&self, text: &str) -> String {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some(next) = rest.chars().next() {
            let variable = rest.strip_prefix("${").and_then(|rest| rest.split_once('}'));
            let (value, after) = match (variable, rest.split_at_checked(2)) {
                (Some((name, after)), _) => (self.variable(name).unwrap_or("*".into()), after),
                (_, Some(("%%", after))) => ("%".into(), after),
                (_, Some(("%d", after))) => (self.home().into(), after),
                (_, Some(("%u", after))) => {
                    (host::places::account().map_or("*", |it| &it.name).into(), after)
                }
                (_, Some((_, after))) if next == '%' => ("*".into(), after),
                _ => (next.to_string().into(), &rest[next.len_utf8()..]),
            };
            filled += &value.to_string_lossy();
            rest = after;
        }
        filled
    }
}

/// A glob with only `*` and `?` that matches at least as much.
fn widened(glob: &str) -> String {
    let part = |part: &str| match part.find('[').zip(part.rfind(']')) {
        Some((open, close)) if open < close => format!("{}*{}", &part[..open], &part[close + 1..]),
        _ => part.into(),
    };
    Vec::from_iter(glob.replace('\\', "").split('/').map(part)).join("/")
}

/// The paths that a glob names, and the glob itself, which stands for files that could yet be made.
fn expand(glob: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in glob {
        let pattern = part.to_string_lossy();
        let step = |folder: &PathBuf| {
            let listed = pattern.contains(['*', '?']).then(|| folder.read_dir().ok()).flatten();
            let children = listed.into_iter().flatten().flatten();
            let found =
                children.filter(|child| known_hosts::matches(&pattern, &child.file_name().to_string_lossy()));
            Vec::from_iter(found.map(|child| child.path()).chain([folder.join(part)]))
        };
        paths = paths.iter().flat_map(step).collect();
    }
    paths
}
