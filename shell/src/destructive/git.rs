//! Reads git's arguments, and says what they could lose.

use super::options::Options;
use super::process::Work;

/// How far an alias that names another is followed, since aliases can form a cycle.
const MAX_ALIAS_DEPTH: usize = 16;
/// Options before the subcommand whose value may be the next argument.
pub const GLOBAL_VALUED: [&str; 9] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
    "--super-prefix",
    "--shallow-file",
];
/// In text, these tell `git checkout FILE` from `git checkout BRANCH`.
const FILE_ENDINGS: &str = "c cc cfg conf cpp cs css csv ex go gradle h hpp html ini java js json jsx kt lock lua md \
    mjs mod php pl py rb rs rst scss sh sql sum svg swift tex tf toml ts tsx txt vue xml yaml yml \
    Makefile Dockerfile Gemfile README LICENSE";

/// A git command line, split into global options, subcommand and arguments.
#[derive(Default)]
pub struct Git {
    /// The operand of each `-C`.
    pub folders: Vec<String>,
    /// The value of `--git-dir`.
    pub git_folder: Option<String>,
    /// The value of `--work-tree`.
    pub work_tree: Option<String>,
    settings: Vec<(String, String)>,
    /// The subcommand, such as `reset`.
    pub subcommand: String,
    /// What follows the subcommand.
    pub arguments: Vec<String>,
}

/// What a git command could lose.
pub struct Risk {
    pub loss: Loss,
    /// Follows "git SUBCOMMAND".
    pub what: &'static str,
    /// The words alone show it. Otherwise only a look at the repository can.
    pub is_plain: bool,
}

pub enum Loss {
    /// Changes to tracked files. No path stands for the whole work tree.
    Changes {
        paths: Vec<String>,
        work: Work<'static>,
    },
    /// `git checkout` of these, where the first may be a commit.
    Checkout {
        words: Vec<String>,
        /// If the only word is a branch, the switch to it discards every change.
        is_forced: bool,
    },
    Untracked {
        paths: Vec<String>,
        shown: bool,
        ignored: bool,
        patterns: Vec<String>,
    },
    /// `reset --hard` or `--merge` to another commit.
    ChangesAndCommits(Work<'static>),
    Branches(Vec<String>),
    Stash,
    History,
    WorkTree(String),
    Remote(Option<String>),
}

impl Git {
    /// `None` unless `program` is `git` or `git-SUBCOMMAND`.
    pub fn parse(program: &str, arguments: &[String]) -> Option<Self> {
        if let Some(subcommand) = program.strip_prefix("git-") {
            return Some(Self {
                subcommand: subcommand.into(),
                arguments: arguments.into(),
                ..Self::default()
            });
        }
        (program == "git").then(Self::default)?.read(arguments)
    }

    fn read(mut self, arguments: &[String]) -> Option<Self> {
        let mut rest = arguments.iter();
        self.subcommand = loop {
            let argument = rest.next()?;
            let (name, value) = match argument.split_once('=') {
                _ if !argument.starts_with('-') => break argument.clone(),
                _ if matches!(&**argument, "-h" | "--help" | "-v" | "--version") => return None,
                _ if GLOBAL_VALUED.contains(&&**argument) => (&**argument, &**rest.next()?),
                Some(pair) => pair,
                None => continue,
            };
            match name {
                "-C" => self.folders.push(value.into()),
                "--git-dir" => self.git_folder = Some(value.into()),
                "--work-tree" => self.work_tree = Some(value.into()),
                "-c" => {
                    let (key, value) = value.split_once('=').unwrap_or((value, "true"));
                    self.settings.push((key.to_ascii_lowercase(), value.into()));
                }
                _ => {}
            }
        };
        self.arguments = rest.cloned().collect();
        Some(self)
    }

    fn alias(&self) -> Option<&str> {
        let key = format!("alias.{}", self.subcommand.to_ascii_lowercase());
        self.settings.iter().rev().find(|(name, _)| *name == key).map(|(_, value)| &**value)
    }

    /// Follows the aliases that `-c` defines. One that hides a risky subcommand is ignored, as git does.
    pub(crate) fn expanded(mut self) -> Option<Self> {
        for _ in 0..MAX_ALIAS_DEPTH {
            let alias = self.alias().filter(|alias| !alias.starts_with('!') && self.risk().is_none());
            let Some(alias) = alias else { break };
            let mut words =
                Vec::from_iter(alias.split_whitespace().map(|word| word.replace(['"', '\'', '\\'], "")));
            words.append(&mut self.arguments);
            self = self.read(&words)?;
        }
        Some(self)
    }

    /// The text that an alias with `!` gives to a shell.
    pub(crate) fn shell_alias(&self) -> Option<String> {
        let quoted = self.arguments.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''")));
        Some(self.alias()?.strip_prefix('!')?.to_owned() + &String::from_iter(quoted))
    }

    /// What the command could lose, if anything.
    pub(crate) fn risk(&self) -> Option<Risk> {
        let options = Options::parse(&self.arguments, valued(&self.subcommand));
        if options.wants_help() {
            return None;
        }
        let has = |letters, long| options.has(letters, long);
        let (forced, dry) = (has("f", "force"), has("n", "dry-run"));
        let (first, paths) = (options.operands.first().copied(), || owned(&options.operands));
        let everything = || Loss::Changes { paths: Vec::new(), work: Work::Uncommitted };
        // `stash` and `reflog` take their own subcommand only as the first word.
        let action = self.arguments.first().map(String::as_str);
        let mut is_plain = true;
        let (loss, what) = match &*self.subcommand {
            "reset" if has("", "hard") => match first {
                None | Some("HEAD" | "@") => (everything(), "--hard discards uncommitted changes"),
                _ => (
                    Loss::ChangesAndCommits(Work::Uncommitted),
                    "--hard discards uncommitted changes, and may drop commits",
                ),
            },
            "reset" if has("", "merge") => match first {
                None | Some("HEAD" | "@") => (
                    Loss::Changes { paths: Vec::new(), work: Work::Staged },
                    "--merge discards staged changes",
                ),
                _ => (
                    Loss::ChangesAndCommits(Work::Staged),
                    "--merge discards staged changes, and may drop commits",
                ),
            },
            "checkout" => return checkout(&options),
            "switch" if forced || has("", "discard-changes") => {
                (everything(), "discards uncommitted changes")
            }
            "restore" if has("W", "worktree") || !has("S", "staged") => {
                is_plain = first.is_some() || has("p", "patch") || has("", "pathspec-from-file");
                (
                    Loss::Changes { paths: paths(), work: changes(has("S", "staged")) },
                    "discards changes to files",
                )
            }
            "read-tree" if has("", "reset") && has("u", "") && !dry => {
                (everything(), "--reset -u discards uncommitted changes")
            }
            "checkout-index" if forced && !has("", "prefix") && !has("", "temp") => {
                (Loss::Changes { paths: paths(), work: Work::Unstaged }, "--force discards changes to files")
            }
            "rm" if forced && !dry && !has("", "cached") => {
                is_plain = has("r", "") || has("", "pathspec-from-file");
                (
                    Loss::Changes { paths: paths(), work: Work::Unstaged },
                    "--force deletes files that have changes",
                )
            }
            "clean" if !dry => {
                // The config can make --force needless.
                is_plain = forced || self.settings.iter().any(|(key, _)| key == "clean.requireforce");
                let (shown, ignored) = (!has("X", ""), has("xX", ""));
                let patterns = options.values('e', "exclude").map(String::from).collect();
                let loss = Loss::Untracked { paths: paths(), shown, ignored, patterns };
                (loss, "deletes untracked files")
            }
            "stash" if action == Some("drop") => (Loss::Stash, "drop deletes stashed changes"),
            "stash" if action == Some("clear") => (Loss::History, "clear deletes all stashed changes"),
            "branch" if (has("D", "") || (forced && has("d", "delete"))) && !has("r", "remotes") => {
                (Loss::Branches(paths()), "-D deletes a branch even if it is not merged")
            }
            "update-ref" if has("d", "") && first.is_some_and(holds_work) => {
                (Loss::History, "-d deletes a branch or the stash")
            }
            "reflog" if matches!(action, Some("expire" | "delete" | "drop")) && !dry => {
                (Loss::History, "forgets the way back to earlier commits")
            }
            "gc" if matches!(options.value("prune"), Some("now" | "all")) => {
                (Loss::History, "--prune deletes unreachable commits at once")
            }
            "prune" if !dry => (Loss::History, "deletes unreachable commits at once"),
            "filter-branch" | "filter-repo" if forced => (Loss::History, "--force rewrites history for good"),
            "worktree" if first == Some("remove") && forced => {
                let path = options.operands.get(1).copied().unwrap_or_default();
                (Loss::WorkTree(path.into()), "remove --force deletes a work tree with its changes")
            }
            "submodule" if first == Some("deinit") && forced => {
                (Loss::History, "deinit --force deletes a submodule's files with their changes")
            }
            "push" | "send-pack" if !dry => {
                (Loss::Remote(first.or(options.value("repo")).map(String::from)), self.push(&options)?)
            }
            _ => return None,
        };
        Some(Risk { loss, what, is_plain })
    }

    /// For a command that stashes or discards changes: its pathspecs, of which none stands for the whole work tree, and
    /// whether it takes untracked and ignored files too.
    pub fn reset_paths(&self) -> Option<(Vec<String>, [bool; 2])> {
        let has = |options: &[&str]| self.arguments.iter().any(|word| options.contains(&word.as_str()));
        // A rebase does not start with changes in the work tree, unless an option or the config has it stash them.
        let goes_on = [
            "--continue",
            "--skip",
            "--abort",
            "--quit",
            "--edit-todo",
            "--show-current-patch",
            "--help",
            "-h",
        ];
        if self.subcommand == "rebase" && !has(&goes_on)
            || self.subcommand == "merge" && has(&["--autostash"])
        {
            return Some((Vec::new(), [false; 2]));
        }
        if self.subcommand != "stash" {
            return match self.risk()?.loss {
                Loss::Changes { paths, work: Work::Unstaged | Work::Uncommitted }
                    if self.subcommand != "rm" =>
                {
                    Some((paths, [false; 2]))
                }
                Loss::Checkout { words, is_forced: false } => Some((words, [false; 2])),
                _ => None,
            };
        }
        let options = Options::parse(&self.arguments, "m message= pathspec-from-file=");
        let paths = match self.arguments.first().map(String::as_str) {
            Some("push") => &options.operands[1..],
            Some("save") => &[],
            Some(action) if !action.starts_with('-') => return None,
            _ => &options.operands[..],
        };
        let picks = options.has("p", "patch") || options.has("S", "staged") || options.has_prefix("pathspec");
        let takes = [options.has("ua", "include-untracked"), options.has("a", "all")];
        (!picks && !options.wants_help()).then(|| (owned(paths), takes))
    }

    fn push(&self, options: &Options) -> Option<&'static str> {
        let set = |ending: &'static str| {
            let settings = self.settings.iter();
            let settings =
                settings.filter(move |(key, _)| key.starts_with("remote.") && key.ends_with(ending));
            settings.map(|(_, value)| &**value)
        };
        let refspecs = Vec::from_iter(options.operands.iter().copied().chain(set(".push")));
        if options.has("f", "force")
            || options.has("", "force-with-lease")
            || refspecs.iter().any(|refspec| refspec.starts_with('+'))
        {
            Some("with force overwrites commits on the remote")
        } else if options.has("", "mirror") || set(".mirror").any(|value| value != "false") {
            Some("--mirror overwrites and deletes branches on the remote")
        } else {
            let deletes = refspecs.iter().any(|refspec| refspec.len() > 1 && refspec.starts_with(':'));
            (deletes || options.has("d", "delete") || options.has("", "prune"))
                .then_some("deletes branches or tags on the remote")
        }
    }
}

/// A subcommand's options that take a value, as [`Options::parse`] wants them.
fn valued(subcommand: &str) -> &'static str {
    match subcommand {
        "branch" => "u contains= format= merged= no-contains= no-merged= points-at= set-upstream-to= sort=",
        "checkout" => "b B U conflict= inter-hunk-context= orphan= pathspec-from-file= unified=",
        "checkout-index" => "prefix= stage=",
        "clean" => "e exclude=",
        "filter-branch" => {
            "d commit-filter= env-filter= index-filter= msg-filter= original= parent-filter= \
            setup= state-branch= subdirectory-filter= tag-name-filter= tree-filter="
        }
        "gc" => "expire-to= max-cruft-size=",
        "prune" => "expire=",
        "push" => "o exec= push-option= receive-pack= recurse-submodules= repo=",
        "read-tree" => "exclude-per-directory= index-output= prefix=",
        "reflog" => "expire= expire-unreachable=",
        "reset" | "rm" => "U inter-hunk-context= pathspec-from-file= unified=",
        "restore" => "s U conflict= inter-hunk-context= pathspec-from-file= source= unified=",
        "send-pack" => "exec= push-option= receive-pack= remote=",
        "switch" => "c C conflict= create= force force-create= orphan=",
        "update-ref" => "m",
        _ => "",
    }
}

/// What is lost when files are replaced from a commit, or else from the index.
pub fn changes(is_from_commit: bool) -> Work<'static> {
    if is_from_commit { Work::Uncommitted } else { Work::Unstaged }
}

fn checkout(options: &Options) -> Option<Risk> {
    let what = "of paths discards changes to files";
    let (before, after) = options.operands.split_at(options.dashes.unwrap_or(options.operands.len()));
    let picks = options.has("p", "patch") || options.has("", "pathspec-from-file");
    if !after.is_empty() || (picks && before.is_empty()) {
        let loss = Loss::Changes { paths: owned(after), work: changes(!before.is_empty()) };
        return Some(Risk { loss, what, is_plain: true });
    }
    let is_forced = options.has("f", "force") || picks;
    let switches = options.has("bB", "orphan") || options.has("t", "track") || options.has("d", "detach");
    let Some(first) = before.first().filter(|_| !switches && options.dashes.is_none()) else {
        let loss = Loss::Changes { paths: Vec::new(), work: Work::Uncommitted };
        return is_forced.then_some(Risk { loss, what: "discards uncommitted changes", is_plain: true });
    };
    // git takes these only with paths.
    let needs_paths = options.has("2", "ours")
        || options.has("3", "theirs")
        || ["overlay", "no-overlay", "ignore-skip"].iter().any(|name| options.has_prefix(name));
    let is_plain = is_forced || needs_paths || before.len() > 1 || is_path(first);
    let what = if is_forced { "discards uncommitted changes" } else { what };
    Some(Risk { loss: Loss::Checkout { words: owned(before), is_forced }, what, is_plain })
}

/// Whether it cannot be a ref's name, or is very likely a file's.
fn is_path(word: &str) -> bool {
    let ending = word.rsplit(['.', '/']).next().unwrap_or(word);
    let is_known = FILE_ENDINGS.split_whitespace().any(|known| known == ending);
    word.starts_with(['.', '/', ':'])
        || word.ends_with('/')
        || word.contains("/.")
        || word.contains(['*', '?', '['])
        || (is_known && (word.ends_with(&format!(".{ending}")) || ending.starts_with(char::is_uppercase)))
}

fn holds_work(name: &str) -> bool {
    name.starts_with("refs/heads/") || matches!(name, "HEAD" | "refs/stash")
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| String::from(*word)).collect()
}
