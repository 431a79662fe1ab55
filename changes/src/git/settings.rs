//! The host's git settings for one repository, read without git.

use std::path::{Path, PathBuf};

use host::git::git_config;
use host::git::git_config::Setting;
use host::places::absolute_variable;
use host::store;

/// Of one ignore file or git config.
pub(crate) const MAX_RULES_BYTES: usize = 8 << 20;
/// Config files read for one repository.
const MAX_CONFIGS: usize = 100;

pub(crate) struct GitSettings {
    home: PathBuf,
    /// Weakest first.
    settings: Vec<Setting>,
    /// Every file that is read or included, whether it exists or not.
    files: Vec<PathBuf>,
}

impl GitSettings {
    pub(crate) fn read(home: &Path, git: Option<&Path>) -> Self {
        let mut found = Self { home: home.to_owned(), settings: Vec::new(), files: Vec::new() };
        let mut files = vec![PathBuf::from("/etc/gitconfig")];
        match absolute_variable("GIT_CONFIG_GLOBAL") {
            Some(named) => files.push(named),
            None => files.extend([found.user_folder().join("config"), home.join(".gitconfig")]),
        }
        files.extend(git.map(|git| git.join("config")));
        files.into_iter().for_each(|file| found.add(file));
        found
    }

    fn add(&mut self, file: PathBuf) {
        if self.files.len() == MAX_CONFIGS {
            return;
        }
        self.files.push(file.clone());
        let text = git_config::read_file(&file, MAX_RULES_BYTES);
        for setting in git_config::parse(&String::from_utf8_lossy(&text)) {
            match setting.is_include() {
                true => self.add(file.with_file_name("").join(setting.path(&self.home))),
                false => self.settings.push(setting),
            }
        }
    }

    pub(crate) fn user_folder(&self) -> PathBuf {
        absolute_variable("XDG_CONFIG_HOME").unwrap_or_else(|| self.home.join(".config")).join("git")
    }

    /// Strongest last.
    pub(crate) fn paths(&self, wanted: impl Fn(&Setting) -> bool) -> Vec<PathBuf> {
        self.settings
            .iter()
            .filter(|setting| wanted(setting))
            .map(|setting| setting.path(&self.home))
            .collect()
    }
}

/// The user's dotfiles are often symlinks. Empty if it is missing or no regular file.
pub(crate) fn read_regular(path: &Path) -> Vec<u8> {
    try_read_regular(path).unwrap_or_default()
}

/// The same, with the reason for a failure.
pub(crate) fn try_read_regular(path: &Path) -> std::io::Result<Vec<u8>> {
    Ok(store::read_regular(path, MAX_RULES_BYTES)?.unwrap_or_default())
}
