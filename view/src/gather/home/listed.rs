//! The default home, which shows what `presets/home.toml` and `files.shown` list, and what those files name in turn.
//!
//! A start-up file is read and never run, so a path that a command computes is not followed. Nor is one that a jail
//! could have written, as when the dotfiles are the project.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use policy::{Layer, Policy};

use crate::View;
use credentials::environment::Environment;
use host::glob;
use host::relocation::moved;
use host::relocation::spellings;
use host::resolve::resolve;
use host::store;

const BUILT_IN: &str = include_str!("../../../../presets/home.toml");
/// Relative to home. These hold many programs' data, so none is shown whole unless the user names it.
const SHARED: [&str; 5] = [".local", ".local/share", ".local/state", ".config", ".cache"];
/// Tools look for these in the folders above a project.
#[rustfmt::skip]
const ABOVE_PROJECT: [&str; 21] = [
    ".editorconfig", ".tool-versions", ".nvmrc", ".node-version", ".python-version", ".ruby-version", "rust-toolchain.toml",
    "rust-toolchain", ".clang-format", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "GEMINI.md", ".clang-tidy",
    "ruff.toml", ".ruff.toml", "rustfmt.toml", ".rustfmt.toml", ".prettierrc", ".golangci.yml", ".shellcheckrc",
];
/// Variables that name a toolchain or a settings file. Those that name a cache are in `caches`.
#[rustfmt::skip]
const NAMING_VARIABLES: [&str; 9] = [
    "VIRTUAL_ENV", "CONDA_PREFIX", "ANDROID_HOME", "STARSHIP_CONFIG", "RIPGREP_CONFIG_PATH", "INPUTRC", "PYTHONSTARTUP",
    "ZSH_CUSTOM", "TERMINFO",
];
/// An agent's settings name its hooks, its status line and the notes that it imports.
#[rustfmt::skip]
const AGENTS_SETTINGS: [&str; 9] = [
    "~/.claude/settings.json", "~/.claude/CLAUDE.md", "~/.codex/config.toml", "~/.codex/AGENTS.md", "~/.gemini/settings.json",
    "~/.gemini/GEMINI.md", "~/.config/opencode/opencode.json", "~/.pi/agent/settings.json", "~/.copilot/settings.json",
];
const SCRIPT_ENDINGS: [&str; 9] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "md"];
/// The paths that a larger settings file names are not shown.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

impl View<'_> {
    pub(crate) fn is_listed_home(&self) -> bool {
        self.requests.is_unlisted(&self.places.home)
    }

    /// Shows what the lists name. Comes before the credentials are hidden, so that those in a listed folder are.
    pub fn fill_listed_home(&mut self, policy: &Policy, environment: &Environment) -> Result<()> {
        if !self.is_listed_home() {
            return Ok(());
        }
        let places = self.places;
        let built_in = Layer::parse("presets/home.toml", BUILT_IN)?;
        let elsewhere = spellings(Vec::new());
        for entry in built_in.files().shown.iter().chain(&policy.files().shown) {
            let name = entry.value.trim_start_matches("~/");
            let (name, has_links) = name.strip_suffix("/**").map_or((name, false), |folder| (folder, true));
            let in_home = (!self.listings.is_missing(&places.home, name)).then(|| places.home.join(name));
            for path in in_home.into_iter().chain(elsewhere(name)).flat_map(|pattern| glob::expand(&pattern))
            {
                if self.add_to_listed_home(&path) && has_links {
                    for link in glob::expand(&path.join("**/*")).iter().filter(|inside| inside.is_symlink()) {
                        self.add_to_listed_home(link);
                    }
                }
            }
        }
        // Programs make their own folders in these, and not all of them make the parent first.
        for found in SHARED.map(|name| resolve(&places.home.join(name))) {
            if found.path.is_dir()
                && self.requests.is_unlisted(&found.path)
                && !self.jail_could_redirect(&found)
            {
                self.requests.put(&found.path, jail::Node::Folder { mode: 0o700 });
                self.keep_links(found);
            }
        }
        let above =
            places.project.root.ancestors().skip(1).take_while(|folder| folder.starts_with(&places.home));
        for (folder, name) in above.flat_map(|folder| ABOVE_PROJECT.map(|name| (folder, name))) {
            if !self.listings.is_missing(folder, name) {
                self.add_to_listed_home(&folder.join(name));
            }
        }
        let variable = |name: &str| environment.variables.get(std::ffi::OsStr::new(name)).map(PathBuf::from);
        for path in NAMING_VARIABLES.into_iter().filter_map(variable).filter(|path| path.is_absolute()) {
            self.add_to_listed_home(&path);
        }
        for file in AGENTS_SETTINGS {
            self.list_scripts_named_in(&moved(file, places));
        }
        Ok(())
    }

    /// Shows a path of home with the symlinks that lead to it. Returns whether it exists.
    pub(crate) fn add_to_listed_home(&mut self, path: &Path) -> bool {
        let found = resolve(path);
        let (real, exists) = (found.path.clone(), found.exists);
        if exists
            && self.requests.is_unlisted(&real)
            && !self.jail_could_redirect(&found)
            && !self.holds_many_programs(&real)
        {
            self.reveal(&real);
        }
        // A link into the project, as in a repository of dotfiles, leads to what the jail has anyway.
        if exists && self.requests.shows_host(&real) {
            self.keep_links(found);
        }
        exists
    }

    fn holds_many_programs(&self, folder: &Path) -> bool {
        let home = &self.places.home;
        let is_shared = |name: &&str| {
            Path::new(name).file_name() == folder.file_name() && resolve(&home.join(name)).path == folder
        };
        home.starts_with(folder) || SHARED.iter().any(is_shared)
    }

    /// Whether the paths that this file names may be shown, since the jail sees it and no jail can have written it.
    pub(crate) fn may_show_paths_named_in(&self, file: &Path) -> bool {
        self.is_listed_home()
            && self.requests.shows_host(file)
            && !self.writable.iter().any(|root| file.starts_with(root))
    }

    fn list_scripts_named_in(&mut self, settings: &Path) {
        let settings = resolve(settings).path;
        if !self.may_show_paths_named_in(&settings) {
            return;
        }
        let Ok(Some(text)) = store::read_no_follow(&settings, MAX_SETTINGS_BYTES) else { return };
        for word in String::from_utf8_lossy(&text).split([' ', '\t', '\r', '\n', '"', '\'', '\\']) {
            let path = self.places.expand(word.trim_start_matches('@'), Path::new(""));
            let is_script = |file: std::fs::Metadata| {
                let has_ending =
                    path.extension().is_some_and(|end| SCRIPT_ENDINGS.iter().any(|known| end == *known));
                file.is_file() && (has_ending || file.mode() & 0o100 != 0)
            };
            if path.is_absolute() && path.metadata().is_ok_and(is_script) {
                self.add_to_listed_home(&path);
            }
        }
    }
}
