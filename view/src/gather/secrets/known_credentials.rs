//! Hides the credentials that common tools keep, and takes them out of those tools' settings.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use host::relocation::moved;
use host::relocation::spellings;

use super::shell_files::matching;
use crate::View;
use crate::credential_paths::HIDDEN;
use crate::layout::path_map::below;
use crate::machine::listings::Listings;
use changes::home::layer::MAX_EDITED_BYTES;
use credentials::environment::Environment;
use credentials::redact::routes::without_own_route;
use credentials::redact::settings::Redactor;
use credentials::secrets::{SecretFinder, settings};
use credentials::ssh::git_ssh;
use host::git::git_config;
use host::git::git_config::Setting;
use host::resolve::resolve;

/// Relative to home. The jail sees these without their credentials.
#[rustfmt::skip]
const REDACTED: &[&str] = &[
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".pypirc", ".pip/pip.conf",
    ".config/pip/pip.conf", ".config/uv/uv.toml", ".condarc", ".cargo/config", ".cargo/config.toml", ".config/go/env",
    ".m2/settings.xml", ".gradle/gradle.properties", ".nuget/NuGet/NuGet.Config", ".bundle/config", ".gemrc",
    ".gitconfig", ".config/git/config", ".hgrc", ".curlrc", ".wgetrc", ".docker/config.json", ".aws/config",
    ".terraformrc", ".config/helm/repositories.yaml", ".claude.json", ".claude/settings.json", ".codex/config.toml",
    ".gemini/settings.json", ".claude/settings.local.json", ".config/opencode/opencode.json",
    ".config/opencode/opencode.jsonc", ".config/opencode/config.json", ".gradle/init.gradle", ".config/mise/config.toml",
    ".config/pypoetry/config.toml", ".mambarc", ".sbt/repositories", ".config/pnpm/config.yaml", ".config/pnpm/auth.ini",
    ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc", ".config/conda/condarc", ".gradle/init.gradle.kts",
    "miniconda3/.condarc", "anaconda3/.condarc", "miniforge3/.condarc",
    ".pi/agent/settings.json", ".pi/agent/models.json", ".pi/agent/mcp.json", ".copilot/settings.json",
    ".copilot/mcp-config.json", ".copilot/lsp-config.json", ".copilot/providers.json",
];

/// The same for the machine's own settings, where a company puts its proxy's password.
#[rustfmt::skip]
const REDACTED_IN_ETC: &[&str] = &[
    "apt/apt.conf", "apt/apt.conf.d/*", "dnf/dnf.conf", "yum.conf", "wgetrc", "pip.conf", "npmrc", "gitconfig",
    "maven/settings.xml", "conda/.condarc", "conda/condarc",
];

/// Windows' homes and desktop sockets under WSL.
const HIDDEN_ELSEWHERE: [&str; 2] = ["/mnt/c/Users", "/mnt/wslg"];
/// Dotfile managers fill these with symlinks, whose targets must be hidden too.
const FULL_OF_LINKS: [&str; 4] = [".ssh", ".gnupg", ".aws", ".kube"];
/// How many entries of such a folder are looked at.
const MAX_LINKED_FILES: usize = 1024;
/// `~/.ssh/config`, with the files that it includes.
const MAX_SSH_CONFIGS: usize = 1024;

impl View<'_> {
    /// Hides the known credentials, and redacts the known settings files and the shells' start-up files.
    pub fn hide_known_credentials(
        &mut self,
        finder: &SecretFinder,
        environment: &mut Environment,
    ) -> Result<()> {
        let places = self.places;
        // With HOME set to something else, the account's own home still has the keys.
        let account_home = host::places::account().and_then(|account| account.dir.canonicalize().ok());
        let homes = Vec::from_iter(
            [places.home.clone()].into_iter().chain(account_home.filter(|own| *own != places.home)),
        );
        let spelt = spellings(Vec::new());
        let locate = |listings: &mut Listings, list: &[&str]| {
            let mut found = Vec::new();
            for name in list {
                found.extend(homes.iter().map(|home| listings.resolve(home, name).path));
                found.extend(spelt(name).iter().map(|path| resolve(path).path));
            }
            found
        };

        let mut hidden = locate(&mut self.listings, HIDDEN);
        hidden.extend(HIDDEN_ELSEWHERE.map(|path| resolve(Path::new(path)).path));
        hidden.extend(
            locate(&mut self.listings, &FULL_OF_LINKS).iter().flat_map(|folder| linked_files(folder)),
        );
        let configured = configured_ssh_commands(places);
        if !configured.is_empty() {
            // The user's command runs outside. In the jail it would miss its files.
            credentials::git_login::add_setting(&mut environment.variables, "'core.sshCommand=ssh'");
        }
        hidden.extend(ssh_keys(places, configured));
        // A symlink to /dev/null or to home itself is not a credential.
        hidden.retain(|path| {
            !self.shown.contains(path)
                && below(&places.home, path).is_none()
                && below(path, "/dev".as_ref()).is_none()
        });
        let root = &places.project.root;
        ensure!(!hidden.contains(root), "{root:?} holds credentials; to work in it all the same, add --rw .");
        for path in &hidden {
            self.requests.mask(path);
            self.show_named_in(path);
        }
        let in_etc = REDACTED_IN_ETC.iter().flat_map(|name| matching(Path::new("/etc"), name));
        self.settings_files = locate(&mut self.listings, REDACTED);
        let files =
            self.settings_files.iter().cloned().chain(in_etc).chain(maven_settings(environment)).collect();
        self.redact_configuration(files, finder, environment);
        self.redact_shell_files(finder, environment)?;

        // A bind mount can show the same files at a second path, which no mask covers.
        for (alias, usual) in homes.iter().flat_map(|home| self.machine.mounts.aliases(home)) {
            let exposes = hidden.iter().any(|path| path.starts_with(&usual) || usual.starts_with(path));
            if exposes && !root.starts_with(&alias) && !self.shown.contains(&alias) {
                self.requests.mask(&alias);
            }
        }
        Ok(())
    }

    pub(crate) fn redact_configuration(
        &mut self,
        mut files: Vec<PathBuf>,
        finder: &SecretFinder,
        environment: &Environment,
    ) {
        let places = self.places;
        let redactor = Redactor::new(finder, environment);
        let mut seen = BTreeSet::new();
        while let Some(path) = files.pop() {
            let matters = self.requests.shows_host(&path) || self.requests.is_in_empty_overlay(&path);
            if self.shown.contains(&path) || !matters || !seen.insert(path.clone()) {
                continue;
            }
            let (mut included, mut named, mut signers) = (Vec::new(), Vec::new(), Vec::new());
            let is_shown = !self.requests.is_in_empty_overlay(&path);
            self.show_edited(&path, |real| {
                // git starts a relative path at the including file as it was named, which may be a symlink in home.
                for setting in git_settings_with_paths(real) {
                    let bases = [path.parent().unwrap_or(&path), &places.home];
                    let paths = bases.map(|base| base.join(setting.path(&places.home)));
                    if setting.key == "allowedsignersfile" {
                        signers.push(setting.path(&places.home));
                    }
                    if setting.is_include() { &mut included } else { &mut named }.extend(paths);
                }
                let stand_ins = if is_shown { finder.stand_ins_in(&path, real) } else { Vec::new() };
                without_own_route(&redactor.config(&settings::conceal(&stand_ins, real)))
            });
            if self.may_show_paths_named_in(&path) {
                for file in included.iter().chain(&named) {
                    self.add_to_listed_home(file);
                }
            }
            // A jail that can write the config must not choose what the next one sees of `~/.ssh`.
            if is_shown && !self.writable.iter().any(|root| path.starts_with(root)) {
                signers.iter().for_each(|file| self.provide_allowed_signers(file));
            }
            let included = Vec::from_iter(included.iter().map(|file| resolve(file).path));
            files.extend(included.into_iter().filter(|file| {
                file.is_file()
                    && (self.requests.shows_unchanged(file) || self.requests.is_in_empty_overlay(file))
            }));
        }
    }
}

/// The settings of the installations of Maven that the environment names, which hold proxies as the user's do.
fn maven_settings(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let paths =
        |name: &str| environment.variables.get(OsStr::new(name)).into_iter().flat_map(std::env::split_paths);
    let on_path = paths("PATH").filter(|folder| folder.to_string_lossy().contains("maven"));
    let installations = on_path.map(|bin| bin.join("..")).chain(paths("MAVEN_HOME")).chain(paths("M2_HOME"));
    let found = installations.filter(|it| it.is_absolute()).map(|it| resolve(&it.join("conf/settings.xml")));
    found.filter(|file| file.exists).map(|file| file.path)
}

/// The settings of a git config that name another file of git's.
fn git_settings_with_paths(config: &[u8]) -> Vec<Setting> {
    const KEYS: [&str; 6] =
        ["excludesfile", "attributesfile", "hookspath", "template", "templatedir", "allowedsignersfile"];
    // Most of these files are not git's, and some are large.
    let is_gits = !config.trim_ascii_start().starts_with(b"{") && memchr::memchr(b'[', config).is_some();
    let settings = if is_gits { git_config::parse(&String::from_utf8_lossy(config)) } else { Vec::new() };
    let names_file = |it: &Setting| KEYS.contains(&&*it.key) && it.value.starts_with(['~', '/']);
    settings.into_iter().filter(|setting| setting.is_include() || names_file(setting)).collect()
}

/// Each `core.sshCommand` in the machine's, the user's and the project's config and their includes, in force or not.
fn configured_ssh_commands(places: &host::places::Places) -> Vec<String> {
    let mut waiting = spellings(vec![places.home.clone()])(".gitconfig");
    waiting.push(moved("~/.config/git/config", places));
    waiting.push(host::places::absolute_variable("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into()));
    waiting.extend(places.project.git_folder().ok().flatten().map(|git| git.join("config")));
    waiting
        .extend(host::git::git_folder::of(&places.project.root).map(|git| git.own.join("config.worktree")));
    let mut commands = Vec::from_iter(credentials::git_settings::ssh_command_in_environment());
    let mut seen = BTreeSet::new();
    while let Some(named) = waiting.pop().filter(|_| seen.len() < MAX_SSH_CONFIGS) {
        if !seen.insert(resolve(&named).path) {
            continue;
        }
        let bytes = git_config::read_file(&named, MAX_EDITED_BYTES);
        for setting in git_config::parse(&host::text::decode(&bytes).text) {
            if setting.is_include() {
                waiting.push(named.with_file_name(setting.path(&places.home)));
            } else if setting.key == "sshcommand" {
                commands.push(setting.value);
            }
        }
    }
    commands
}

/// The keys that ssh's config names, and those of git's ssh: the `configured` commands and the environment's.
fn ssh_keys(places: &host::places::Places, mut configured: Vec<String>) -> Vec<PathBuf> {
    configured.extend(std::env::var("GIT_SSH_COMMAND"));
    configured.extend(std::env::var("GIT_SSH").map(|program| git_ssh::for_shell(&program)));
    let (mut keys, mut configs) = (Vec::new(), Vec::new());
    for command in configured {
        let named = git_ssh::named_files(&command, places);
        keys.extend(named.keys);
        configs.extend(named.configs);
    }
    // Given the public half, ssh also tries the private one beside it.
    let private =
        keys.iter().filter(|key| key.extension() == Some("pub".as_ref())).map(|key| key.with_extension(""));
    let named = private.chain(keys.iter().cloned()).map(|key| resolve(&key).path).filter(|key| key.is_file());
    named.chain(identity_files(places, configs)).collect()
}

/// The keys that the user's ssh config and the files that it includes name, wherever they are. `others` are further configs.
fn identity_files(places: &host::places::Places, others: Vec<PathBuf>) -> Vec<PathBuf> {
    let folder = places.home.join(".ssh");
    let mut waiting =
        Vec::from_iter(others.iter().chain([&folder.join("config")]).map(|it| resolve(it).path));
    let mut seen = BTreeSet::new();
    let mut keys = Vec::new();
    while let Some(file) = waiting.pop().filter(|_| seen.len() < MAX_SSH_CONFIGS) {
        if !seen.insert(file.clone()) {
            continue;
        }
        let Ok(Some(text)) = host::store::read_no_follow(&file, MAX_EDITED_BYTES) else { continue };
        let text = String::from_utf8_lossy(&text);
        for (key, rest) in text.lines().filter_map(|line| line.trim().split_once([' ', '\t', '='])) {
            if key.eq_ignore_ascii_case("Include") {
                let patterns = ssh_words(rest).map(|word| places.expand(word, &folder));
                waiting.extend(patterns.flat_map(|it| matching(Path::new("/"), &it.to_string_lossy())));
            } else if key.eq_ignore_ascii_case("IdentityFile") {
                let paths = ssh_words(rest).map(|word| places.expand(&word.replace("%d", "~"), &places.home));
                keys.extend(paths.map(|path| resolve(&path).path).filter(|path| path.is_file()));
            }
        }
    }
    keys
}

/// The values of a setting, up to a comment.
fn ssh_words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.trim_start_matches([' ', '\t', '=']).split('"').enumerate();
    let words = parts.flat_map(|(at, part)| part.split(move |c: char| at % 2 == 0 && c.is_whitespace()));
    words.filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'))
}

fn linked_files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_LINKED_FILES);
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|link| resolve(&link.path()).path).filter(|target| target.is_file()).collect()
}
