//! Finds the programs that are installed in home, and shows them in one that lacks them: read-only if it is empty.
//! The same goes for a part of `PATH` that lies in or leads through a folder such as /tmp, of which the jail has its own.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use policy::Policy;

use crate::View;
use crate::machine::programs::{MAX_PROGRAMS, Program, ProgramSurvey, is_searched};
use credentials::environment::Environment;
use host::relocation::moved;
use host::resolve::{Resolved, resolve};

/// Relative to home: what shims and launchers reach with no symlink to tell of it.
#[rustfmt::skip]
const MANAGED: &[&str] = &[
    ".rustup", ".nvm", ".pyenv", ".rbenv", ".nodenv", ".goenv", ".jenv", ".rvm", ".asdf", ".volta", ".ghcup", ".opam",
    ".elan", ".juliaup", ".julia/juliaup", ".sdkman/candidates", ".rye/py", ".rye/self", ".pixi/envs", ".fnm",
    ".bun/install/global", ".local/lib", ".local/libexec", ".local/share/fnm", ".local/share/mise",
    ".local/share/uv/python", ".local/share/pnpm/global", ".cache/node/corepack", ".tool-versions",
    ".config/mise/config.toml",
];
/// Variables that name such a folder.
#[rustfmt::skip]
const ROOTS: &[&str] = &[
    "RUSTUP_HOME", "NVM_DIR", "PYENV_ROOT", "RBENV_ROOT", "ASDF_DIR", "ASDF_DATA_DIR", "VOLTA_HOME", "FNM_DIR",
    "MISE_DATA_DIR", "UV_PYTHON_INSTALL_DIR", "JAVA_HOME", "GOROOT", "DOTNET_ROOT",
];
/// Beside a `bin`, one of these marks the folder as one program's installation.
const PREFIX_MARKS: [&str; 6] = ["lib", "lib64", "libexec", "pyvenv.cfg", "pkg/tool", "gems"];
/// Relative to home. These hold many programs' data, so none is shown whole.
const SHARED: [&str; 7] =
    [".local", ".local/share", ".local/state", ".config", ".cache", ".cargo", ".claude"];
/// Relative to home. Each folder in these belongs to one program.
const INSTALLED_IN: [&str; 3] = [".local/share", ".local/opt", "opt"];

struct ProgramSearch<'a> {
    survey: &'a ProgramSurvey,
    /// The programs that are still to be looked at.
    programs: Vec<Program>,
    /// The real paths of the folders and programs so far.
    seen: HashSet<OsString>,
    /// Where [`SHARED`] and [`INSTALLED_IN`] really are.
    shared: [PathBuf; SHARED.len()],
    installed_in: [PathBuf; INSTALLED_IN.len()],
}

impl View<'_> {
    /// Shows the installations of the programs on `PATH`, of `command` and of `others`. Comes before the credentials are hidden,
    /// so that those in a toolchain are.
    pub fn show_toolchains(
        &mut self,
        policy: &Policy,
        environment: &Environment,
        command: &OsStr,
        mut others: Vec<PathBuf>,
        survey: &ProgramSurvey,
    ) {
        let lacks_home = self.requests.is_in_empty_overlay(&self.places.home);
        let variable = |name: &str| environment.variables.get(OsStr::new(name));
        let roots = ROOTS.iter().filter_map(|name| variable(name)).map(PathBuf::from);
        let places = self.places;
        let mut search = ProgramSearch {
            survey,
            programs: Vec::new(),
            seen: HashSet::new(),
            shared: SHARED.map(|name| resolve(&places.home.join(name)).path),
            installed_in: INSTALLED_IN.map(|name| resolve(&moved(&format!("~/{name}"), places)).path),
        };
        let managed = MANAGED.iter().filter(|_| lacks_home && !self.is_listed_home());
        for root in Vec::from_iter(managed.map(|name| moved(&format!("~/{name}"), places)).chain(roots)) {
            self.show_installed(&root, &search);
        }

        for folder in variable("PATH").into_iter().flat_map(std::env::split_paths) {
            // bash expands a `~` in PATH.
            let folder = places.expand(&folder.to_string_lossy(), Path::new(""));
            if lacks_home || self.follow_links(&folder).is_some_and(|real| self.lacks(&real)) {
                self.show_bin(&folder, &mut search);
            }
        }
        others.extend(variable("SHELL").map(PathBuf::from));
        if command.as_encoded_bytes().contains(&b'/') {
            others.push(places.current.join(command));
        }
        search.programs.extend(others.iter().filter_map(|path| Program::at(path, places)));
        for _ in 0..MAX_PROGRAMS {
            let Some(program) = search.programs.pop() else { break };
            self.show_program(program, &mut search);
        }
        if lacks_home {
            self.keep_essential_settings(policy);
        }
    }

    /// Whether the jail has nothing of the host's at `path`, and may be shown a toolchain there.
    fn lacks(&self, path: &Path) -> bool {
        self.requests.is_in_empty_overlay(path)
            || self.requests.is_in_scratch_folder(path) && !self.requests.is_hidden(path)
    }

    /// Where `path` leads, with the symlinks on the way put into the jail.
    fn follow_links(&mut self, path: &Path) -> Option<PathBuf> {
        self.keep_way_to(path.is_absolute().then(|| resolve(path))?)
    }

    /// The same for a path that has been resolved. `None` if a jail could have chosen where it leads.
    fn keep_way_to(&mut self, found: Resolved) -> Option<PathBuf> {
        let real = (found.exists && !self.jail_could_redirect(&found)).then(|| found.path.clone())?;
        self.keep_links(found);
        Some(real)
    }

    fn is_shared(&self, folder: &Path, search: &ProgramSearch) -> bool {
        self.places.home.starts_with(folder)
            || search.shared.iter().any(|shared| shared == folder)
            || self.requests.is_in_scratch_folder(folder)
                && (self.is_private_folder(folder) || self.places.project.root.starts_with(folder))
    }

    fn show_installed(&mut self, path: &Path, search: &ProgramSearch) {
        if let Some(real) =
            self.follow_links(path).filter(|real| self.lacks(real) && !self.is_shared(real, search))
        {
            self.requests.show_toolchain(&real, real.is_dir());
        }
    }

    /// Shows a folder of programs with the installation around it, and queues the programs.
    fn show_bin(&mut self, folder: &Path, search: &mut ProgramSearch) {
        let Some(folder) = self.follow_links(folder) else { return };
        if !is_searched(&folder) || !search.seen.insert(folder.clone().into()) {
            return;
        }
        if let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin") && self.lacks(&folder)) {
            let marked = PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists());
            // A repository with a `bin` is somebody's work.
            if marked && !prefix.join(".git").exists() && !self.is_shared(prefix, search) {
                self.show_installed(prefix, search);
                self.requests.mask(&prefix.join(".env"));
                self.requests.mask(&prefix.join(".env.local"));
            } else {
                self.show_installed(&prefix.join("lib"), search);
                self.show_installed(&prefix.join("libexec"), search);
            }
        }
        self.show_installed(&folder, search);
        search.programs.extend(search.survey.in_folder(&folder, self.places));
    }

    fn show_program(&mut self, Program { found, starts }: Program, search: &mut ProgramSearch) {
        let Some(program) = self.keep_way_to(found).filter(|real| search.seen.insert(real.into())) else {
            return;
        };
        if self.lacks(&program) {
            let folder = program.parent().unwrap_or(&program);

            let is_package = |above: &&Path| {
                above.ends_with("node_modules")
                    || search.installed_in.iter().any(|all| above.parent() == Some(all))
            };
            if folder.ends_with("bin") && !folder.iter().any(|part| part == "node_modules") {
                self.show_bin(folder, search);
            } else if let Some(package) = folder.ancestors().filter(is_package).last() {
                self.show_installed(package, search);
            }
            self.show_installed(&program, search);
        }
        search.programs.extend(starts.iter().filter_map(|path| Program::at(path, self.places)));
    }
}
