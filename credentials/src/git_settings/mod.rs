//! The settings by which the host's git would choose a key or a program in this project, read without git.
//!
//! No jail has a say in them. The repository's config counts only as [`GitSettings::pin`] vouches for it, a condition
//! never rests on what a jail can move, and a value from any other file that the jail can write is an error.

mod condition;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use policy::Policy;

use config::defaults::remotes;
use host::git::git_config::{self, MAX_CONFIG_BYTES, Setting, read_file};
use host::git::git_folder::{self, CONFIGS, GitFolders};
use host::helper::Helpers;
use host::places::{Places, absolute_variable};
use host::resolve::resolve;

/// Further includes are not followed, which also ends a cycle.
const MAX_INCLUDED_CONFIGS: usize = 256;

/// Reads the host's git settings anew for each use, so that the user's edits apply without a restart.
pub struct GitSettings {
    pub(crate) places: Arc<Places>,
    policy: Arc<Policy>,
    helpers: OnceLock<Helpers>,
    repository: OnceLock<Repository>,
}

struct Repository {
    folders: GitFolders,
    /// One for each of [`CONFIGS`].
    configs: [RepositoryConfig; 2],
}

enum RepositoryConfig {
    /// No write of the jail's reaches this file.
    Covered(PathBuf),
    /// What the file held before the jail started.
    Copied(Vec<u8>),
}

/// The settings at one moment, weakest first.
pub(crate) struct Values(Vec<Value>);

struct Value {
    setting: Setting,
    /// A file that the jail can write, if the setting comes from it or through it.
    exposed_by: Option<PathBuf>,
}

impl GitSettings {
    /// Reads nothing yet. Until [`Self::pin`], the repository's own config is left out.
    pub fn new(places: &Arc<Places>, policy: &Arc<Policy>) -> Arc<Self> {
        let (places, policy) = (places.clone(), policy.clone());
        Arc::new(Self { places, policy, helpers: OnceLock::new(), repository: OnceLock::new() })
    }

    /// Takes in the repository, at a time when nothing of a jail's is in its config. `is_covered` says whether that
    /// stays so for the files in a folder.
    pub fn pin(&self, is_covered: impl Fn(&Path) -> bool) {
        let project = &self.places.project;
        let Ok(Some(common)) = project.git_folder() else { return };
        let own = git_folder::of(&project.root).map(|it| it.own).filter(|own| own.starts_with(&common));
        let own = own.unwrap_or_else(|| common.clone());
        let configs = [common.join(CONFIGS[0]), own.join(CONFIGS[1])].map(|named| {
            let file = resolve(&named).path;
            match file.parent().is_some_and(&is_covered) {
                true => RepositoryConfig::Covered(file),
                false => RepositoryConfig::Copied(read_file(&file, MAX_CONFIG_BYTES)),
            }
        });
        self.repository.get_or_init(|| Repository { folders: GitFolders { own, common }, configs });
    }

    pub(crate) fn helpers(&self) -> &Helpers {
        self.helpers.get_or_init(|| Helpers::new(&self.places, &self.policy))
    }

    /// Reads every file in git's order.
    pub(crate) fn read(&self) -> Values {
        let [shared, of_work_tree] = match self.repository.get() {
            Some(repository) => repository.configs.each_ref().map(RepositoryConfig::settings),
            None => Default::default(),
        };
        let is_remote = |it: &&Setting| it.section == "remote" && it.key == "url";
        let remotes = Vec::from_iter(shared.iter().filter(is_remote).map(|it| it.value.clone()));
        let extension = shared.iter().rfind(|it| it.section == "extensions" && it.key == "worktreeconfig");
        let has_work_tree_config = extension.is_some_and(|it| is_true(&it.value));

        let mut reader = Reader { source: self, remotes, values: Vec::new(), files_read: 0 };
        for file in self.user_files() {
            reader.add_file(&file, None);
        }
        if let Some(Repository { folders, .. }) = self.repository.get() {
            reader.add(shared, &folders.common.join(CONFIGS[0]), None);
            if has_work_tree_config {
                reader.add(of_work_tree, &folders.own.join(CONFIGS[1]), None);
            }
        }
        reader.add(from_environment(), Path::new("/"), None);
        Values(reader.values)
    }

    fn user_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        if !env::var("GIT_CONFIG_NOSYSTEM").is_ok_and(|value| is_true(&value)) {
            files.push(absolute_variable("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into()));
        }
        let usual = [self.places.config.with_file_name("git/config"), self.places.home.join(".gitconfig")];
        files.extend(absolute_variable("GIT_CONFIG_GLOBAL").map_or(usual.into(), |file| vec![file]));
        files
    }
}

impl RepositoryConfig {
    fn settings(&self) -> Vec<Setting> {
        match self {
            Self::Covered(file) => parse(&read_file(file, MAX_CONFIG_BYTES)),
            Self::Copied(bytes) => parse(bytes),
        }
    }
}

impl Values {
    /// The strongest value of any of `names`, which are spelt in lower case. An empty one counts as none.
    pub(crate) fn get(&self, names: &[&str]) -> Result<Option<&str>> {
        let Some(found) = self.0.iter().rfind(|it| names.contains(&&*dotted(&it.setting))) else {
            return Ok(None);
        };
        if let Some(file) = &found.exposed_by {
            bail!(
                "{} comes from {file:?}, which the jail can change; set it with `git config` outside the jail",
                dotted(&found.setting)
            );
        }
        Ok(Some(&*found.setting.value).filter(|value| !value.is_empty()))
    }
}

/// Gathers settings, with each include in its place.
struct Reader<'a> {
    source: &'a GitSettings,
    /// The addresses in the repository's config.
    remotes: Vec<String>,
    values: Vec<Value>,
    files_read: usize,
}

impl Reader<'_> {
    fn add_file(&mut self, file: &Path, exposed_by: Option<&Path>) {
        self.files_read += 1;
        if self.files_read <= MAX_INCLUDED_CONFIGS {
            let exposed_by = exposed_by.or(self.source.helpers().jail_can_change(file).then_some(file));
            self.add(parse(&read_file(file, MAX_CONFIG_BYTES)), file, exposed_by);
        }
    }

    fn add(&mut self, settings: Vec<Setting>, file: &Path, exposed_by: Option<&Path>) {
        for setting in settings {
            if !setting.is_include() {
                self.values.push(Value { setting, exposed_by: exposed_by.map(Into::into) });
            } else if setting.section == "include"
                // The jail may have written the pattern, and what it includes is never used.
                || exposed_by.is_some()
                || self.holds(&setting.subsection, file)
            {
                self.add_file(&file.with_file_name(setting.path(&self.source.places.home)), exposed_by);
            }
        }
    }

    /// Whether the condition of an `includeIf` in `file` is true. `onbranch` never is, since the jail picks the branch.
    fn holds(&self, condition: &str, file: &Path) -> bool {
        let (places, helpers) = (&self.source.places, self.source.helpers());
        if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
            // A jail can add a remote to the config, but not to the record.
            let is_recorded = |address: &String| {
                let recorded = remotes::peek(places, helpers).unwrap_or_default();
                remotes::is_pinned(places, helpers, &recorded, address)
            };
            return self.remotes.iter().filter(|address| condition::fits(pattern, address)).any(is_recorded);
        }
        let repository = self.source.repository.get();
        repository.is_some_and(|it| condition::names_git_folder(condition, file, &it.folders.own, places))
    }
}

/// The `core.sshCommand` that the environment's numbered settings give.
pub fn ssh_command_in_environment() -> Option<String> {
    from_environment().into_iter().rfind(|it| dotted(it) == "core.sshcommand").map(|it| it.value)
}

/// What `GIT_CONFIG_COUNT` and its numbered variables set.
fn from_environment() -> Vec<Setting> {
    let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0_usize);
    let setting = |number| {
        let name = env::var(format!("GIT_CONFIG_KEY_{number}")).ok()?;
        let (header, key) = name.rsplit_once('.')?;
        let (section, subsection) = header.split_once('.').unwrap_or((header, ""));
        Some(Setting {
            section: section.to_ascii_lowercase(),
            subsection: subsection.into(),
            key: key.to_ascii_lowercase(),
            value: env::var(format!("GIT_CONFIG_VALUE_{number}")).ok()?,
        })
    };
    (0..count).map_while(setting).collect()
}

fn dotted(Setting { section, subsection, key, .. }: &Setting) -> String {
    if subsection.is_empty() { format!("{section}.{key}") } else { format!("{section}.{subsection}.{key}") }
}

fn is_true(value: &str) -> bool {
    !["", "0", "false", "no", "off"].contains(&&*value.to_ascii_lowercase())
}

fn parse(bytes: &[u8]) -> Vec<Setting> {
    git_config::parse(&host::text::decode(bytes).text)
}
