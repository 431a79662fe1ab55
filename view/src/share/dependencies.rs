//! Finds the packages beside the project that it depends on by path, and that the jail does not see.
//!
//! A jail or a stranger may have written the manifest, so it only leads to a question and never shows anything itself.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::PathSharer;
use host::resolve::{absolute, resolve};
use host::store;
use host::text::{command_line, escaped};

/// The programs that read a manifest, the manifests, and the files of which one makes a folder such a package.
#[rustfmt::skip]
const ECOSYSTEMS: [(&str, &[&str], &[&str]); 6] = [
    ("cargo", &["Cargo.toml"], &["Cargo.toml"]),
    ("go", &["go.mod", "go.work"], &["go.mod"]),
    ("npm npx pnpm yarn bun node", &["package.json", "pnpm-workspace.yaml", "node_modules"], &["package.json"]),
    ("uv pip pip3 poetry python python3 pytest", &["pyproject.toml", "requirements.txt"], &["pyproject.toml", "setup.py"]),
    ("bundle", &["Gemfile"], &["lib"]),
    ("composer", &["composer.json"], &["composer.json"]),
];
/// The subcommands of JavaScript's package managers that rewrite `node_modules`.
const INSTALLING: &str = "install i ci add update up uninstall remove rm prune dedupe";
/// A larger manifest is not read.
const MAX_MANIFEST_BYTES: usize = 1 << 20;
/// Of the paths in one manifest, or the entries of one `node_modules`.
const MAX_CANDIDATES: usize = 4096;
/// Outside the project. The user can share any further ones by name.
const MAX_PACKAGES: usize = 64;
/// Folders whose manifests are remembered, so that a build's many programs read them once.
const MAX_REMEMBERED: usize = 1024;

/// A package that the project needs and the jail lacks.
pub struct HiddenDependency {
    /// Its real path.
    pub path: PathBuf,
    /// As the user would write it, with `~`.
    pub name: String,
}

impl HiddenDependency {
    /// For the program that must do without it.
    pub fn explanation(&self) -> String {
        let fix = command_line(
            &["egressjail", "share", "--always", &self.path.to_string_lossy()].map(String::from),
        );
        escaped(&format!(
            "the project depends on {}, which exists and is hidden from the jail. The user can show it with `{fix}`",
            self.name
        ))
    }
}

/// Whether the program would take a missing package for an empty one, and write that into the lock file.
pub fn would_unlink(arguments: &[String]) -> bool {
    let Some((program, rest)) = arguments.split_first() else { return false };
    // An option's value may come first, and what follows `run` is a script's name.
    let mut words =
        rest.iter().take_while(|word| !["run", "run-script", "exec", "--"].contains(&word.as_str()));
    ["npm", "pnpm", "yarn", "bun"].iter().any(|name| Path::new(program).ends_with(name))
        && words.any(|word| INSTALLING.split(' ').any(|action| action == word))
}

/// The paths that `manifest` names, as far as they may lead out of the project.
fn named_in(manifest: &Path) -> Vec<PathBuf> {
    if manifest.ends_with("node_modules") {
        let list = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().take(MAX_CANDIDATES);
        let scopes = list(manifest).filter(|it| it.file_name().as_encoded_bytes().starts_with(b"@"));
        let entries = list(manifest).chain(scopes.flat_map(|scope| list(&scope.path()))).take(MAX_CANDIDATES);
        let leaves =
            |link: &PathBuf| link.read_link().is_ok_and(|to| to.starts_with("../..") || to.is_absolute());
        return entries.map(|entry| entry.path()).filter(leaves).collect();
    }
    let text = store::read_no_follow(manifest, MAX_MANIFEST_BYTES).ok().flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines =
        text.lines().filter(|line| !["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark)));
    let words = lines.flat_map(|line| line.split(['"', '\'', ' ', '\t', ':', '=', ',', '[']));
    let paths = words.filter(|word| word.starts_with("../") || word.starts_with('/')).take(MAX_CANDIDATES);
    paths.map(|word| absolute(manifest.parent().unwrap_or(manifest), word.as_ref())).collect()
}

impl PathSharer {
    /// What a program that is about to start in `folder` would miss.
    pub fn hidden_dependencies(&self, arguments: &[String], folder: &Path) -> Vec<HiddenDependency> {
        let (root, home) = (&self.places.project.root, &self.rules.home);
        let program = arguments.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
        let ecosystem =
            ECOSYSTEMS.iter().position(|(programs, ..)| programs.split(' ').any(|it| it == program));
        let Some(ecosystem) = ecosystem.filter(|_| self.rules.is_partial()) else { return Vec::new() };
        let (_, manifests, marks) = ECOSYSTEMS[ecosystem];
        let outside = |folder: &Path| {
            let named = manifests.iter().flat_map(|manifest| named_in(&folder.join(manifest)));
            let paths = named
                .map(|path| resolve(&path).path)
                .filter(|path| !path.starts_with(root) && !path.starts_with(folder));
            let is_package = |path: &PathBuf| marks.iter().any(|mark| path.join(mark).exists());
            paths
                .filter(|path| path.starts_with(home) && !root.starts_with(path))
                .filter(is_package)
                .collect()
        };
        let named_by = |folder: &Path| {
            let known = &mut self.state.lock().dependencies;
            if known.len() > MAX_REMEMBERED {
                known.clear();
            }
            known.entry((ecosystem, folder.into())).or_insert_with(|| outside(folder)).clone()
        };
        let own = folder.ancestors().take_while(|above| above.starts_with(root));
        let (mut waiting, mut seen, mut hidden) =
            (Vec::from_iter(own.flat_map(named_by)), BTreeSet::new(), Vec::new());
        // A package may depend on another beside it.
        while let Some(path) = waiting.pop().filter(|_| seen.len() < MAX_PACKAGES) {
            if seen.insert(path.clone()) {
                waiting.extend(named_by(&path));
                hidden
                    .extend(self.init_channel.folder(&path).is_ok_and(|seen| seen.is_none()).then_some(path));
            }
        }
        let dependency = |path: PathBuf| {
            let name = format!("~/{}", path.strip_prefix(home).unwrap_or(&path).display());
            HiddenDependency { path, name }
        };
        hidden.into_iter().map(dependency).collect()
    }
}
