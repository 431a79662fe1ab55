//! Judges a program that is about to start by its effect: whether work in the project or on a remote is lost.
//!
//! These pass: anything inside the project under `--review`; git in a repository outside the project, or in a nested
//! one that is ignored or new; and what git itself starts for a stash, rebase, merge or pull. So do the resets and
//! checkouts of pre-commit, lint-staged, lefthook and commit hooks, which save the changes first: stopping them halfway
//! is what would lose work. A forced push over HTTPS or SSH is left to the git rules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git::{Git, Loss, changes};
use super::process::{Process, Repository, Work};
use super::removal::{Reach, Removal, is_history, is_remover, named_by, removals};
use super::{deletes, finding, name_of};
use crate::checks::{SHELLS, has_short};
use crate::tree::Span;
use crate::{Context, Finding};

/// Repositories searched for one command. Each costs a read of its index while the program waits.
const MAX_REPOSITORIES: usize = 64;
/// Shells between `xargs` and a program that it runs. A shell that forks counts twice.
const MAX_SHELLS: usize = 4;
/// Subcommands that keep the user's work safe while they run others.
const CAREFUL: &str = "am bisect cherry-pick clone commit fetch gc maintenance merge pull rebase receive-pack repack \
    revert stash submodule submodule--helper worktree checkout switch";
/// Hook runners that put unstaged changes aside, and bring them back.
const STASHERS: [&str; 5] = ["pre-commit", "pre_commit", "lint-staged", "lint-staged.js", "lefthook"];

/// What starting `program_path` with `argv` would lose. It asks `process` nothing about most programs.
pub fn find_real(
    program_path: &str,
    argv: &[String],
    context: &Context,
    process: &dyn Process,
) -> Vec<Finding> {
    let message = ExecJudge { context, process }.judge(program_path, argv);
    Vec::from_iter(message.map(|message| finding(message, Span::default(), 0)))
}

/// What `git` would lose if it started now.
pub(super) fn lost_by_git(git: &Git, context: &Context, process: &dyn Process) -> Option<String> {
    ExecJudge { context, process }.git(git, false)
}

/// Judges a starting program by what it would really lose.
struct ExecJudge<'a> {
    context: &'a Context<'a>,
    process: &'a dyn Process,
}

impl ExecJudge<'_> {
    fn judge(&self, path: &str, argv: &[String]) -> Option<String> {
        let (first, arguments) = argv.split_first()?;
        let (named, called) = (name_of(path), name_of(first));
        let is_launcher =
            |name: &str| matches!(name, "busybox" | "toybox" | "coreutils") || name.starts_with("ld-");
        if is_launcher(named) && is_launcher(called) {
            return self.program(name_of(arguments.first()?), &arguments[1..]);
        }
        // A link can give a program any name, so the arguments decide whether its file is worth a look.
        let is_listed = [named, called].into_iter().any(is_remover) && self.is_fed();
        let is_risky = |name: &str| is_risky(name, arguments) || (is_listed && is_remover(name));
        if ![named, called, "git", "rm", "find", "rsync"].into_iter().any(is_risky) {
            return None;
        }
        let file = self.resolve(self.context.folder, path);
        // A search of PATH tries many paths that hold nothing.
        if file.is_none() && !path.starts_with("/proc/") && !path.starts_with("/dev/") {
            return None;
        }
        let real = file.as_deref().and_then(Path::to_str).map_or(named, name_of);
        let name = [called, named, real].into_iter().find(|name| is_risky(name))?;
        self.program(name, arguments)
    }

    fn program(&self, name: &str, arguments: &[String]) -> Option<String> {
        let starter = self.process.starter().unwrap_or_default();
        if self.is_gits_own(&starter.0, &starter.1) {
            return None;
        }
        match Git::parse(name, arguments) {
            Some(git) => {
                self.git(&git.expanded()?, is_stasher(&starter.0, &starter.1) || self.is_in_commit_hook())
            }
            None if is_remover(name) && self.is_fed() => {
                self.removals(name, &named_by(name, arguments), true)
            }
            None => self.removals(name, &removals(name, arguments), false),
        }
    }

    /// Whether `xargs` or `parallel` starts it, directly or through `sh -c`.
    fn is_fed(&self) -> bool {
        let is_shell = |argv: &[String]| {
            argv.first().is_some_and(|first| SHELLS.contains(&name_of(first)))
                && argv.iter().any(|word| has_short(word, 'c'))
        };
        let starter = self.process.ancestors().take(MAX_SHELLS + 1).find(|argv| !is_shell(argv));
        match &Vec::from_iter(starter.iter().flatten().take(2).map(|word| name_of(word)))[..] {
            ["xargs" | "parallel", ..] => true,
            [perl, "parallel"] => perl.starts_with("perl"),
            _ => false,
        }
    }

    /// Such a hook sets unstaged work aside and puts it back, and stopping it halfway is what would lose that work.
    fn is_in_commit_hook(&self) -> bool {
        ["GIT_INDEX_FILE", "GIT_EXEC_PATH"].iter().all(|name| self.process.variable(name).is_some())
    }

    /// git runs an alias's expansion as a child too, but then its own subcommand is the alias.
    fn is_gits_own(&self, file: &Path, argv: &[String]) -> bool {
        let Some((first, arguments)) = argv.split_first() else { return false };
        let runs_any = arguments.iter().any(|word| word == "foreach")
            || arguments.windows(2).any(|pair| pair == ["bisect", "run"]);
        let is_script = arguments.first().map(Path::new).is_some_and(|script| {
            script.starts_with("/usr") && script.parent().is_some_and(|it| it.ends_with("git-core"))
        });
        let is_git = file.to_str().map(name_of).is_some_and(|name| name == "git" || name.starts_with("git-"));
        let is_careful = |git: Git| CAREFUL.split_whitespace().any(|name| name == git.subcommand);
        !runs_any && (is_script || (is_git && Git::parse(name_of(first), arguments).is_some_and(is_careful)))
    }

    fn resolve(&self, folder: &Path, path: &str) -> Option<PathBuf> {
        let path = folder.join(path);
        // These links mean something else to whoever else reads them.
        let links = [("/proc/self/cwd", self.context.folder), ("/proc/self/root", Path::new("/"))];
        let linked = links.iter().find_map(|(link, to)| Some(to.join(path.strip_prefix(link).ok()?)));
        self.process.resolve(&linked.unwrap_or(path))
    }

    /// A symlink at the end is itself removed, unless a slash follows it.
    fn target(&self, path: &str) -> Option<PathBuf> {
        let name = name_of(path);
        match name {
            _ if path.is_empty() => None,
            "" | "." | ".." => self.resolve(self.context.folder, path),
            _ => Some(self.resolve(self.context.folder, &path[..path.len() - name.len()])?.join(name)),
        }
    }

    /// A file that is named on its own was meant, and passes, unless the name `is_listed`: then nobody has read it.
    fn removals(&self, program: &str, removed: &[Removal], is_listed: bool) -> Option<String> {
        let Context { home, project, .. } = *self.context;
        let (mut trees, mut inside) = (Vec::new(), Vec::new());
        for Removal { path, reach } in removed {
            let told = |what| Some(deletes(program, *reach, what, path));
            let target = match reach {
                Reach::Remote => return told("files on another machine"),
                Reach::Content => self.resolve(self.context.folder, path),
                _ => self.target(path),
            };
            let Some(target) = target else { continue };
            if *reach == Reach::File {
                let is_in_tree = target.starts_with(project) && !target.starts_with(project.join(".git"));
                inside.extend(Some(target).filter(|it| is_in_tree && !self.process.is_folder(it)));
                continue;
            }
            let names =
                target.strip_prefix(project).map(|it| Vec::from_iter(it.iter().filter_map(|it| it.to_str())));
            match names.as_deref() {
                _ if target.parent().is_none() => return told("the root folder"),
                _ if home.starts_with(&target) => return told("the home folder"),
                Ok(_) if *reach == Reach::Matches => continue,
                _ if project.starts_with(&target) => return told("the whole project"),
                Ok([".git", rest @ ..]) if is_history(rest) && !self.process.is_disposable(&target) => {
                    return told("the project's git history");
                }
                Ok([_, .., ".git"]) if !self.process.is_disposable(&target) => {
                    return told("a repository's history");
                }
                Ok([".git", ..]) | Err(_) => {}
                Ok(_) if is_listed || *reach == Reach::Content || self.process.is_folder(&target) => {
                    inside.push(target.clone());
                }
                Ok(_) => {}
            }
            trees.extend((*reach == Reach::Tree).then_some(target));
        }
        trees.sort();
        if self.empties(home, &trees, |_| true) {
            return Some(deletes(program, Reach::Tree, "the home folder", "*"));
        }
        if self.empties(project, &trees, |path| !self.process.is_disposable(path)) {
            return Some(deletes(program, Reach::Tree, "the whole project", "*"));
        }
        if self.process.is_review() {
            return None;
        }
        // Each repository's index is read once, however many folders are named.
        let mut groups: BTreeMap<Option<PathBuf>, (Option<Repository>, Vec<PathBuf>)> = BTreeMap::new();
        for paths in inside.chunk_by(|one, other| one.parent() == other.parent()) {
            let repository = self.process.repository(paths[0].parent()?, None);
            let top = repository.as_ref().map(|it| it.top.clone());
            groups.entry(top).or_insert((repository, Vec::new())).1.extend_from_slice(paths);
        }
        groups.retain(|top, _| !top.as_ref().is_some_and(|top| self.process.is_disposable(top)));
        if groups.len() > MAX_REPOSITORIES {
            return Some(format!("{program} deletes folders in too many repositories to look at"));
        }
        let mut groups = groups.values();
        let work = groups.find_map(|(repository, paths)| {
            self.process.unsaved(repository.as_ref(), paths, Work::Earlier)
        })?;
        Some(format!("{program} deletes work that is not committed: {work}"))
    }

    /// Whether `removed`, which is sorted, is what `*` gives in `folder`, and some of that matters.
    fn empties(&self, folder: &Path, removed: &[PathBuf], matters: impl Fn(&Path) -> bool) -> bool {
        if !removed.iter().any(|path| path.parent() == Some(folder)) {
            return false;
        }
        let mut shown = self.process.children(folder).unwrap_or_default();
        shown.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        // In home, a lone folder is more likely a package manager's.
        (shown.len() > 1 || folder != self.context.home)
            && shown.iter().all(|path| removed.binary_search(path).is_ok())
            && shown.iter().any(|path| matters(path))
    }

    fn git(&self, git: &Git, stashes: bool) -> Option<String> {
        let (risk, process) = (git.risk()?, self.process);
        let start = self.context.folder.to_owned();
        let folder = git.folders.iter().try_fold(start, |folder, next| self.resolve(&folder, next))?;
        let named = |option: &Option<String>, variable| {
            self.resolve(&folder, &option.clone().or_else(|| process.variable(variable))?)
        };
        let mut repository = process.repository(&folder, named(&git.git_folder, "GIT_DIR").as_deref())?;
        repository.top = named(&git.work_tree, "GIT_WORK_TREE").unwrap_or(repository.top);
        let project = self.context.project;
        let is_kept = |path: &Path| path.starts_with(project) && !process.is_disposable(path);
        if process.is_review() && !matches!(risk.loss, Loss::Remote(_)) {
            return None;
        }
        let has_history = is_kept(&repository.common)
            || process.repository(project, None).is_some_and(|own| own.common == repository.common);
        let has_files = project.starts_with(&repository.top)
            || (repository.top.starts_with(project) && (has_history || is_kept(&repository.top)));
        let unsaved = |paths: &[String], work| {
            let paths = pathspecs(paths, &folder, &repository.top);
            let unsaved = has_files.then(|| process.unsaved(Some(&repository), &paths, work)).flatten();
            // An agent takes back its own edit so. Whoever made it, the copy keeps it.
            let is_revert = matches!(work, Work::Unstaged | Work::Uncommitted);
            unsaved.filter(|_| !is_revert || !process.back_up_recent(&paths)).map(Some)
        };
        let unmerged = |refs: &[String]| {
            (has_history && !process.are_kept_elsewhere(&repository, refs))
                .then(|| Some("no other branch or tag has its commits".to_owned()))
        };
        let detail: Option<String> = match &risk.loss {
            Loss::Changes { .. } | Loss::Stash if stashes => return None,
            Loss::Checkout { is_forced: true, .. } if stashes => return None,
            Loss::Changes { paths, work } => unsaved(paths, *work)?,
            Loss::Checkout { words, is_forced } => match &words[..] {
                [name]
                    if *is_forced
                        && (process.has_ref(&repository, name) || self.resolve(&folder, name).is_none()) =>
                {
                    unsaved(&[], Work::Uncommitted)?
                }
                [name] if process.has_ref(&repository, name) => return None,
                [first, _, ..] => unsaved(words, changes(self.resolve(&folder, first).is_none()))?,
                _ => unsaved(words, Work::Unstaged)?,
            },
            Loss::Untracked { paths, shown, ignored, patterns } => {
                let here = [".".into()];
                let work = Work::Untracked { shown: *shown, ignored: *ignored, patterns };
                unsaved(if paths.is_empty() { &here[..] } else { paths }, work)?
            }
            // The other commit may have a file where an untracked one is.
            Loss::ChangesAndCommits(work) => unsaved(&[], *work)
                .or_else(|| unsaved(&[], Work::Untracked { shown: true, ignored: false, patterns: &[] }))
                .or_else(|| unmerged(&["HEAD".into()]))?,
            Loss::Branches(names) => {
                unmerged(&Vec::from_iter(names.iter().map(|it| format!("refs/heads/{it}"))))?
            }
            Loss::Stash | Loss::History => has_history.then_some(None)?,
            Loss::WorkTree(_) if !has_history => return None,
            Loss::WorkTree(path) => {
                match self.resolve(&folder, path).and_then(|it| process.repository(&it, None)) {
                    Some(tree) => {
                        let kinds = [
                            Work::Uncommitted,
                            Work::Untracked { shown: true, ignored: false, patterns: &[] },
                        ];
                        let top = std::slice::from_ref(&tree.top);
                        Some(kinds.into_iter().find_map(|work| process.unsaved(Some(&tree), top, work))?)
                    }
                    // git also knows a work tree by the end of its path.
                    None => None,
                }
            }
            Loss::Remote(remote) => {
                let mut urls = process.remote_urls(&repository, remote.as_deref());
                urls.extend(remote.clone().filter(|_| urls.is_empty()));
                let is_gated = !urls.is_empty() && urls.iter().all(|url| process.is_gated(url));
                (!is_gated && (has_history || self.is_shared(&folder, &urls))).then_some(None)?
            }
        };
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        Some(format!("git {} {}{detail}", git.subcommand, risk.what))
    }

    /// Whether a push leaves the machine, or goes to the project.
    fn is_shared(&self, folder: &Path, urls: &[String]) -> bool {
        urls.iter().map(|url| url.trim_start_matches("file://")).any(|url| match self.resolve(folder, url) {
            Some(path) => path.starts_with(self.context.project) && !self.process.is_disposable(&path),
            None => !url.starts_with(['/', '.']),
        })
    }
}

/// A hook's own script is also called `pre-commit`, but a shell runs that.
fn is_stasher(file: &Path, argv: &[String]) -> bool {
    let name = file.to_str().map_or("", name_of);
    ["python", "node", "bun", "lefthook"].iter().any(|runner| name.starts_with(runner))
        && argv.iter().take(3).any(|word| STASHERS.contains(&name_of(word)))
}

fn is_risky(name: &str, arguments: &[String]) -> bool {
    match Git::parse(name, arguments) {
        Some(git) => git.expanded().is_some_and(|git| git.risk().is_some()),
        None => !removals(name, arguments).is_empty(),
    }
}

/// Paths that hold all that the pathspecs match. With none, that is the whole work tree.
fn pathspecs(pathspecs: &[String], folder: &Path, top: &Path) -> Vec<PathBuf> {
    if pathspecs.is_empty() || pathspecs.iter().any(|it| it.starts_with(':')) {
        return vec![top.to_owned()];
    }
    let folder = if folder.starts_with(top) { folder } else { top };
    let widened = pathspecs.iter().map(|pathspec| {
        let mut path = if pathspec.starts_with('/') { Path::new("/") } else { folder }.to_owned();
        for name in pathspec.split('/').take_while(|name| !name.contains(['*', '?', '[', '\\'])) {
            match name {
                "" | "." => {}
                ".." => drop(path.pop()),
                _ => path.push(name),
            }
        }
        // An absolute path may lead here through a symlink.
        if path.starts_with(top) { path } else { top.to_owned() }
    });
    widened.collect()
}
