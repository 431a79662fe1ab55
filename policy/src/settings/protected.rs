//! The list of protected paths: those in a project that programs on the host run without being asked.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::settings::files::Files;

/// git's own files are not here, since they are known by where a repository is and not by a name.
const DEFAULTS: &str = "
    .egressjail.toml
    .envrc .direnv .autoenv .autoenv.zsh .autoenv_leave .autoenv_leave.zsh
    mise.toml mise.*.toml .mise.toml .mise.*.toml .rtx.toml .mise mise/config*.toml mise/conf.d
    .config/mise .config/mise.toml .config/mise.*.toml
    .husky .pre-commit-config.yaml lefthook.* .lefthook.* lefthook-local.* .lefthook-local.*
    .lefthook .lefthook-local .hg/hgrc
    .vscode *.code-workspace .idea .zed .helix .devcontainer .devcontainer.json *.sublime-project
    .exrc .vimrc .lvimrc .nvimrc .nvim.lua .lazy.lua .dir-locals.el .dir-locals-2.el
    .mcp.json .claude/settings*.json .claude/hooks .claude/commands .claude/agents .claude/skills
    .codex .gemini .opencode opencode.json opencode.jsonc .aider.conf.yml
    .cursor/*.json .cursor/hooks .windsurf/hooks.json .roo/mcp.json .kiro/settings .kiro/hooks .github/hooks
    .pi .agents/skills .github/copilot .github/extensions .github/agents .github/skills .github/mcp.json .github/lsp.json
";

/// A package brings its authors' settings along, and nobody opens it as a project.
const DEPENDENCIES: [&str; 7] =
    ["node_modules", "bower_components", "site-packages", "vendor", ".venv", "venv", "Pods"];

/// Names joined by `/`, in which `*` is any run of characters. It holds at any depth unless it starts with `/`, and
/// takes in all that is below what it matches. Case does not matter, as on some file systems.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    names: Vec<String>,
    anchored: bool,
}

impl PathPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let below = text.strip_prefix("./").or_else(|| text.strip_prefix('/'));
        let rest = below.unwrap_or(text).trim_end_matches("/**").trim_end_matches('/');
        let floating = rest.strip_prefix("**/");
        let names = Vec::from_iter(floating.unwrap_or(rest).split('/').map(String::from));
        let is_odd = |name: &String| matches!(name.trim(), "" | "." | ".." | "~") || name.contains("**");
        if names.iter().any(is_odd) || text.contains('\0') {
            return Err(format!(
                "`{text}` is not a path in the project; write one such as \"tools/*.sh\", which holds at any \
                 depth, or \"/Makefile\", which holds at the root"
            ));
        }
        Ok(Self { names, anchored: below.is_some() && floating.is_none() })
    }

    /// Of a match that starts within the first `starts` names.
    fn reach(&self, path: &[&[u8]], starts: usize) -> Reach {
        let starts = if self.anchored { starts.min(1) } else { starts };
        let from = |start: usize| {
            let rest = &path[start..];
            match self.names.iter().zip(rest).all(|(glob, name)| matches(glob.as_bytes(), name)) {
                true if rest.len() >= self.names.len() => Reach::Within,
                true => Reach::Above,
                false => Reach::Apart,
            }
        };
        (0..starts).map(from).max().unwrap_or(Reach::Apart)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.anchored { "/" } else { "" }, self.names.join("/"))
    }
}

fn fits(of_glob: Option<&u8>, of_name: Option<&u8>) -> bool {
    of_glob.zip(of_name).is_some_and(|(glob, name)| *glob == b'*' || glob.eq_ignore_ascii_case(name))
}

fn matches(glob: &[u8], name: &[u8]) -> bool {
    let (mut at, mut taken, mut star) = (0, 0, None);
    while taken < name.len() {
        match (glob.get(at), star) {
            (Some(b'*'), _) => (at, star) = (at + 1, Some((at + 1, taken))),
            (Some(byte), _) if byte.eq_ignore_ascii_case(&name[taken]) => (at, taken) = (at + 1, taken + 1),
            (_, Some((after, from))) => (at, taken, star) = (after, from + 1, Some((after, from + 1))),
            _ => return false,
        }
    }
    glob[at..].iter().all(|byte| *byte == b'*')
}

/// Where a path lies in relation to the protected ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// It is not protected and leads to nothing that is.
    Apart,
    /// It spells the start of one, as `.claude` does, so a symlink here could supply the rest.
    Above,
    /// It is a protected path, or lies below one.
    Within,
}

/// The defaults, and each layer's changes to them. The last entry that matches decides. Paths are relative to the
/// project's root.
#[derive(Clone, Debug)]
pub struct Protected {
    defaults: Vec<PathPattern>,
    /// Each with whether it protects.
    changes: Vec<(PathPattern, bool)>,
    /// The globs, by their last byte in lower case. A walk asks about every file in the project.
    globs_by_end: OnceLock<Vec<Vec<Box<[u8]>>>>,
}

impl Default for Protected {
    fn default() -> Self {
        let defaults = DEFAULTS.split_whitespace().filter_map(|text| PathPattern::parse(text).ok()).collect();
        Self { defaults, changes: Vec::new(), globs_by_end: OnceLock::new() }
    }
}

impl Protected {
    pub(crate) fn add(&mut self, files: &Files) {
        self.globs_by_end.take();
        self.changes.extend(files.protected.iter().map(|entry| (entry.value.clone(), true)));
        self.changes.extend(files.unprotected.iter().map(|entry| (entry.value.clone(), false)));
    }

    /// Where `path` lies in relation to the protected paths.
    pub fn reach(&self, path: &Path) -> Reach {
        let names = names(path);
        if let Some(protects) = self.change(&names) {
            return if protects { Reach::Within } else { Reach::Apart };
        }
        let is_dependency = |name: &&[u8]| DEPENDENCIES.iter().any(|known| known.as_bytes() == *name);
        let own = names.iter().position(is_dependency).unwrap_or(names.len());
        let added = self.changes.iter().filter(|(_, protects)| *protects);
        let added = added.map(|(pattern, _)| pattern.reach(&names, names.len()));
        let defaults = self.defaults.iter().map(|pattern| pattern.reach(&names, own));
        defaults.chain(added).max().unwrap_or(Reach::Apart)
    }

    /// Whether any entry could end at this name: a quick test that rules out nearly every file.
    pub fn mentions(&self, name: &[u8]) -> bool {
        let by_end = self.globs_by_end.get_or_init(|| {
            let patterns = self.defaults.iter().chain(self.changes.iter().map(|(pattern, _)| pattern));
            let mut by_end = vec![Vec::new(); usize::from(u8::MAX) + 1];
            for glob in BTreeSet::from_iter(patterns.flat_map(|pattern| &pattern.names)) {
                let end = glob.bytes().last().unwrap_or_default();
                by_end[usize::from(end.to_ascii_lowercase())].push(glob.as_bytes().into());
            }
            by_end
        });
        let end = name.last().copied().unwrap_or_default().to_ascii_lowercase();
        let mut globs = by_end[usize::from(end)].iter().chain(&by_end[usize::from(b'*')]);
        globs.any(|glob| fits(glob.first(), name.first()) && matches(glob, name))
    }

    /// Whether `files.unprotected` has the last word on `path`.
    pub fn lifts(&self, path: &Path) -> bool {
        self.change(&names(path)) == Some(false)
    }

    /// Whether `files.unprotected` spells out something below `folder`.
    pub fn lifts_below(&self, folder: &Path) -> bool {
        let names = names(folder);
        let mut lifted = self.changes.iter().filter(|(_, protects)| !protects);
        lifted.any(|(pattern, _)| pattern.reach(&names, names.len()) == Reach::Above)
    }

    fn change(&self, names: &[&[u8]]) -> Option<bool> {
        let mut latest_first = self.changes.iter().rev();
        let found = latest_first.find(|(pattern, _)| pattern.reach(names, names.len()) == Reach::Within);
        found.map(|(_, protects)| *protects)
    }
}

/// One entry a line, with `!` before those that lift.
impl fmt::Display for Protected {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let changes = self.changes.iter().map(|(pattern, protects)| (pattern, *protects));
        let mut all = self.defaults.iter().map(|pattern| (pattern, true)).chain(changes);
        all.try_for_each(|(pattern, protects)| writeln!(f, "{}{pattern}", if protects { "" } else { "!" }))
    }
}

fn names(path: &Path) -> Vec<&[u8]> {
    path.iter().map(OsStrExt::as_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layer, Policy};

    fn layer(files: &str) -> Layer {
        Layer::parse("test", &format!("[files]\n{files}")).expect("a valid layer")
    }

    fn protected<'a>(layers: &[&str], paths: &'a str) -> Vec<&'a str> {
        let policy = Policy::new(Vec::from_iter(layers.iter().map(|files| layer(files)))).expect("a policy");
        paths.split(' ').filter(|path| policy.is_protected(Path::new(path))).collect()
    }

    #[test]
    fn the_defaults_hold_at_any_depth_but_not_in_dependencies() {
        assert!(
            DEFAULTS.split_whitespace().all(|text| PathPattern::parse(text).is_ok()),
            "a default pattern does not parse"
        );
        let yes = ".envrc a/b/.VSCode/tasks.json .claude/settings.local.json node_modules/a/.git/config";
        assert_eq!(protected(&[], yes).join(" "), yes);
        let no = "src/main.rs .claude .claude/notes.md node_modules/a/.vscode/tasks.json x.envrc .gitignore";
        assert_eq!(protected(&[], no), [""; 0]);
    }

    #[test]
    fn the_last_entry_that_matches_decides() {
        let layers = [
            "protected = ['/Makefile', 'tools/*.sh']\nunprotected = ['.vscode/settings.json', '.envrc']",
            "protected = '/.envrc'",
        ];
        let paths =
            "Makefile a/Makefile a/tools/b.sh .vscode/settings.json .vscode/tasks.json .envrc a/.envrc";
        assert_eq!(protected(&layers, paths), ["Makefile", "a/tools/b.sh", ".vscode/tasks.json", ".envrc"]);
    }

    #[test]
    fn only_lifting_needs_trust() {
        assert!(
            !layer("protected = 'a'").widens() && layer("unprotected = 'a'").widens(),
            "only `unprotected` should need trust"
        );
        let tight = layer("protected = 'a'\nunprotected = 'b'").tightening().files;
        assert_eq!((tight.protected.len(), tight.unprotected.len()), (1, 0));
    }

    #[test]
    fn a_pattern_stays_in_the_project() {
        for text in ["", "/", "../a", "~/a", "a/**/b", "a//b"] {
            assert!(PathPattern::parse(text).is_err(), "{text}");
        }
    }
}
