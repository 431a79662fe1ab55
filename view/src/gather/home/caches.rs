//! Gives the jail the caches that a variable has moved as it would have them in home: warm and copy-on-write.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use rustix::fs::{Access, access};

use crate::View;
use crate::layout::{NESTED_WORK, Region};
use credentials::environment::Environment;
use host::resolve::resolve;
use host::store;

/// Variables that name a folder which one tool fills, in upper case. npm and pnpm read theirs in either.
#[rustfmt::skip]
const CACHES: &[&str] = &[
    "NPM_CONFIG_CACHE", "NPM_CONFIG_PREFIX", "NPM_CONFIG_STORE_DIR", "PNPM_HOME", "PNPM_CONFIG_STORE_DIR",
    "PNPM_CONFIG_CACHE_DIR", "YARN_CACHE_FOLDER", "YARN_GLOBAL_FOLDER", "COREPACK_HOME", "BUN_INSTALL",
    "BUN_INSTALL_CACHE_DIR", "DENO_DIR", "NVM_DIR", "FNM_DIR", "VOLTA_HOME", "PLAYWRIGHT_BROWSERS_PATH",
    "CYPRESS_CACHE_FOLDER", "PUPPETEER_CACHE_DIR", "UV_CACHE_DIR", "UV_TOOL_DIR", "UV_PYTHON_INSTALL_DIR", "PIP_CACHE_DIR",
    "PIPX_HOME", "PIPENV_CACHE_DIR", "POETRY_CACHE_DIR", "PDM_CACHE_DIR", "WORKON_HOME", "PYENV_ROOT", "PRE_COMMIT_HOME",
    "RUFF_CACHE_DIR", "MYPY_CACHE_DIR", "PYTHONPYCACHEPREFIX", "CONDA_PKGS_DIRS", "CONDA_ENVS_PATH", "CONDA_ENVS_DIRS",
    "MAMBA_ROOT_PREFIX", "PIXI_CACHE_DIR", "HF_HUB_CACHE", "TORCH_HOME", "RUSTUP_HOME", "CARGO_TARGET_DIR", "SCCACHE_DIR",
    "CCACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "GOMODCACHE", "GOCACHE", "GOBIN", "GOTMPDIR", "GOLANGCI_LINT_CACHE", "SDKMAN_DIR",
    "COURSIER_CACHE", "NUGET_PACKAGES", "GEM_HOME", "BUNDLE_USER_CACHE", "COMPOSER_CACHE_DIR", "MISE_DATA_DIR",
    "MISE_CACHE_DIR", "ASDF_DATA_DIR", "TF_PLUGIN_CACHE_DIR",
];
/// Variables that move a part of home which holds logins too. `presets/home.toml` says what a listed home shows of it.
const PARTS_OF_HOME: [&str; 7] = [
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "CARGO_HOME",
    "GRADLE_USER_HOME",
    "MAVEN_USER_HOME",
    "HF_HOME",
];
const KERNELS_OWN: [&str; 3] = ["/proc", "/sys", "/dev"];

impl View<'_> {
    /// Comes before the listed home is filled and the credentials are hidden, so that both apply in these folders.
    pub fn provide_caches(&mut self, environment: &mut Environment) {
        // No hard link can lead from uv's cache into the project, which is another mount, and uv warns at each try.
        if self.places.project.root.join("uv.lock").exists() {
            environment.variables.entry("UV_LINK_MODE".into()).or_insert("copy".into());
        }
        let mut folders = BTreeSet::from_iter(self.keep_pnpm_store(environment).map(|store| (store, false)));
        for (name, value) in &environment.variables {
            let is = |known: &&str| name.eq_ignore_ascii_case(known);
            let named = || std::env::split_paths(value).filter(|path| path.is_absolute());
            if name == "GOPATH" {
                // Its `src` is the user's work.
                folders.extend(named().flat_map(|path| ["pkg", "bin"].map(|part| (path.join(part), false))));
            } else if CACHES.iter().chain(&PARTS_OF_HOME).any(is) {
                folders.extend(named().map(|path| (path, PARTS_OF_HOME.iter().any(is))));
            }
        }
        // Parents come first, so that a cache inside another needs no overlay of its own.
        let mut folders = Vec::from_iter(folders);
        folders.sort_by_cached_key(|(folder, _)| resolve(folder).path);
        for (folder, is_part_of_home) in folders {
            self.overlay_outside_home(&folder, is_part_of_home);
            if !is_part_of_home {
                self.add_to_listed_home(&folder);
            }
        }
    }

    fn overlay_outside_home(&mut self, named: &Path, is_part_of_home: bool) {
        let found = resolve(named);
        let (folder, places) = (found.path.clone(), self.places);
        if self.jail_could_redirect(&found) {
            return;
        }
        self.keep_links(found);
        let is_private = self.requests.is_private(&folder);
        let is_settled = folder.starts_with(&places.home)
            || places.home.starts_with(&folder)
            || self.caches.iter().chain(&self.shown).any(|above| folder.starts_with(above))
            || self.requests.is_hidden(&folder)
            || KERNELS_OWN.iter().any(|own| folder.starts_with(own)) && !folder.starts_with("/dev/shm");
        let may_show = match is_private {
            // An empty home shows no cache. Nor does a variable open all of /tmp, or the projects beside this one.
            true => {
                self.home_layer.over_real_home().is_some()
                    && !self.is_private_folder(&folder)
                    && !places.project.root.starts_with(&folder)
                    && (folder.is_dir() || !self.requests.is_in_scratch_folder(&folder))
            }
            false => self.requests.shows_unchanged(&folder),
        };
        // The mount needs a folder to lie on, which the tool would make just so at its first use.
        if is_settled
            || !may_show
            || store::create_folders(&folder).is_err()
            || access(&folder, Access::WRITE_OK | Access::READ_OK).is_err()
        {
            return;
        }
        let mut upper = self.home_layer.upper_outside(&folder);
        upper.work = upper.work.join(NESTED_WORK).join(upper.folder.file_name().unwrap_or(OsStr::new("")));
        self.requests.set(&folder, Region::Overlay(Some(upper)));
        if is_private && is_part_of_home && self.is_listed_home() {
            self.requests.list_only(&folder);
        }
        self.caches.push(folder);
    }

    /// Whether the jail has an empty folder in place of exactly this one, which many programs share.
    pub(super) fn is_private_folder(&self, folder: &Path) -> bool {
        let is_named =
            |name| host::places::absolute_variable(name).is_some_and(|path| resolve(&path).path == folder);
        self.requests.is_private_root(folder)
            || folder == Path::new("/dev/shm")
            || folder.ancestors().take(2).any(|above| above == Path::new("/run/user"))
            || ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().any(is_named)
    }
}
