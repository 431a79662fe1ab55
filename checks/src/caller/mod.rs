//! Answers questions about a process that waits in `execve`, or that a command line is about to start, and about the
//! files that it sees.
//!
//! Every path is opened below the process's own root, so no symlink leads out of the jail. The one exception is the
//! history, which git reads on the host, and which decides no more than whether to ask.

mod head;
mod index;
mod work;

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jail::{Exec, InitChannel};
use policy::Host;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use shell::Process;
use shell::destructive::{Repository, Work};

use crate::ShellGate;
use crate::approvals::parent_and_start;
use changes::baseline::start;
use changes::files::folder::Folder;
use changes::git::ignore::Rules;
use changes::quarantine::Quarantine;
use host::git::{git_config, git_folder};
use host::helper::Helpers;
use host::store;
use host::text::quoted;

/// Of `packed-refs`, a config or a command line.
const MAX_FILE_BYTES: usize = 32 << 20;
/// Folders above a command that are searched for its repository.
const MAX_DEPTH: usize = 256;
/// With more files, a command is no longer taken to mean each of them.
const MAX_BACKED_UP: usize = 8;
/// A rename anywhere makes a look-up of `..` ask to be tried again.
const MAX_LOOKUPS: usize = 64;
/// Files are stamped by a clock that lags by up to a tick.
const CLOCK_TICK: Duration = Duration::from_millis(4);

pub(crate) struct Caller<'a> {
    source: Source<'a>,
    gate: &'a ShellGate,
    started: SystemTime,
    root: OnceCell<Option<File>>,
    /// The project as the host has it, and its ignore rules.
    host: OnceCell<Option<(Folder, Rules)>>,
}

enum Source<'a> {
    Waiting(&'a Exec),
    /// There is no process yet.
    Jail(&'a InitChannel),
}

impl<'a> Caller<'a> {
    pub(crate) fn new(exec: &'a Exec, gate: &'a ShellGate) -> Self {
        Self::of(Source::Waiting(exec), gate)
    }

    pub(crate) fn about_to_start(jail: &'a InitChannel, gate: &'a ShellGate) -> Self {
        Self::of(Source::Jail(jail), gate)
    }

    fn of(source: Source<'a>, gate: &'a ShellGate) -> Self {
        Self {
            source,
            gate,
            started: gate.started - CLOCK_TICK,
            root: OnceCell::new(),
            host: OnceCell::new(),
        }
    }

    fn exec(&self) -> Option<&Exec> {
        if let Source::Waiting(exec) = self.source { Some(exec) } else { None }
    }

    fn open_root(&self) -> Option<File> {
        match self.source {
            Source::Waiting(exec) => File::open(exec.proc("root")).ok(),
            Source::Jail(jail) => jail.folder(Path::new("/")).ok()?.map(File::from),
        }
    }

    /// A handle that gives no access, so that no device or pipe is opened.
    fn handle(&self, path: &Path, flags: OFlags) -> Option<File> {
        let root = self.root.get_or_init(|| self.open_root()).as_ref()?;
        let (flags, how) = (flags | OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
        let mut tries = (0..MAX_LOOKUPS).map(|_| openat2(root, path, flags, Mode::empty(), how));
        Some(tries.find(|opened| !matches!(opened, Err(rustix::io::Errno::AGAIN)))?.ok()?.into())
    }

    fn folder(&self, path: &Path) -> Option<Folder> {
        Some(Folder::held(path.to_owned(), self.handle(path, OFlags::DIRECTORY | OFlags::NOFOLLOW)?))
    }

    fn file(&self, path: &Path) -> Option<File> {
        let handle =
            self.handle(path, OFlags::empty()).filter(|it| it.metadata().is_ok_and(|it| it.is_file()))?;
        File::open(store::link_to(&handle)).ok()
    }

    fn text(&self, path: &Path) -> Option<String> {
        let bytes = store::read_opened(Ok(self.file(path)?), MAX_FILE_BYTES).ok()??;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    fn host(&self) -> Option<&(Folder, Rules)> {
        let open = || {
            Some((Folder::open(self.gate.places.project.root.clone()).ok()?, Rules::new(&self.gate.places)))
        };
        self.host.get_or_init(open).as_ref()
    }

    /// Whether it was made during this run. The host is asked, since an overlay's copy of an old file looks new.
    fn is_new(&self, path: &Path) -> bool {
        let Some((host, _)) = self.host() else { return false };
        match path.strip_prefix(&host.path).map(|inside| host.look(inside)) {
            Ok(Ok(Some((_, metadata)))) => {
                metadata.created().or(metadata.modified()).is_ok_and(|it| it >= self.started)
            }
            Ok(Ok(None)) => true,
            _ => false,
        }
    }

    /// `git` is a git folder, or a file that names one.
    fn open_repository(&self, top: &Path, git: &Path) -> Option<Repository> {
        let own = match self.text(git) {
            Some(text) => self.resolve(&git.parent()?.join(git_folder::pointer(text.as_bytes())?))?,
            None => self.resolve(git)?,
        };
        self.handle(&own.join("HEAD"), OFlags::NOFOLLOW)?;
        let common = self
            .text(&own.join("commondir"))
            .and_then(|text| self.resolve(&own.join(git_folder::path_in(text.as_bytes()))));
        Some(Repository { top: top.to_owned(), common: common.unwrap_or_else(|| own.clone()), own })
    }
}

fn arguments_of(pid: u32) -> Option<Vec<String>> {
    let line = store::read(Path::new(&format!("/proc/{pid}/cmdline")), MAX_FILE_BYTES).ok()??;
    Some(line.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_string_lossy().into()).collect())
}

impl Process for Caller<'_> {
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let handle = self.handle(path, OFlags::empty())?;
        fs::read_link(store::link_to(&handle)).ok()
    }

    fn children(&self, path: &Path) -> Option<Vec<PathBuf>> {
        let names = self.folder(path)?.children(Path::new("")).unwrap_or_default();
        Some(names.iter().map(|name| path.join(name)).collect())
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.folder(path).is_some()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let variables = self.exec()?.variables().ok()?;
        variables.iter().find_map(|it| Some(it.to_str()?.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    fn starter(&self) -> Option<(PathBuf, Vec<String>)> {
        let exec = self.exec()?;
        Some((fs::read_link(exec.proc("exe")).ok()?, arguments_of(exec.pid())?))
    }

    fn ancestors(&self) -> Box<dyn Iterator<Item = Vec<String>> + '_> {
        let pids = std::iter::successors(self.exec().map(Exec::pid), |pid| Some(parent_and_start(*pid)?.0));
        Box::new(pids.map_while(arguments_of))
    }

    fn repository(&self, folder: &Path, git_folder: Option<&Path>) -> Option<Repository> {
        if let Some(git) = git_folder {
            return self.open_repository(folder, git);
        }
        folder.ancestors().take(MAX_DEPTH).find_map(|top| {
            let bare =
                || self.handle(&top.join("objects"), OFlags::DIRECTORY).and(self.open_repository(top, top));
            self.open_repository(top, &top.join(".git")).or_else(bare)
        })
    }

    fn has_ref(&self, repository: &Repository, name: &str) -> bool {
        ["heads", "tags"]
            .iter()
            .any(|kind| self.read_ref(repository, &format!("refs/{kind}/{name}")).is_some())
    }

    fn are_kept_elsewhere(&self, repository: &Repository, refs: &[String]) -> bool {
        self.have_other_refs(repository, refs).unwrap_or(false)
    }

    fn remote_urls(&self, repository: &Repository, remote: Option<&str>) -> Vec<String> {
        let settings = git_config::parse(&self.text(&repository.common.join("config")).unwrap_or_default());
        let urls =
            settings.into_iter().filter(|it| it.section == "remote" && matches!(&*it.key, "url" | "pushurl"));
        urls.filter(|it| remote.is_none_or(|remote| it.subsection == remote)).map(|it| it.value).collect()
    }

    fn is_review(&self) -> bool {
        self.gate.is_review
    }

    fn is_gated(&self, url: &str) -> bool {
        let Some(url) = url::Url::parse(url).ok().filter(|_| url.contains("://")) else {
            // `host:path` is SSH, and `helper::address` could be anything.
            return url
                .split_once(':')
                .is_some_and(|(host, path)| !host.contains('/') && !path.starts_with(':'));
        };
        let host = url.host_str().and_then(|host| Host::parse(host).ok());
        // Any other port may be a tunnel.
        matches!(
            (url.scheme(), url.port()),
            ("http" | "https", None) | ("ssh", None | Some(policy::SSH_PORT))
        ) && host.is_some_and(|host| !self.gate.policy.is_passthrough(&host, 443))
    }

    fn is_disposable(&self, path: &Path) -> bool {
        let Some((host, rules)) = self.host() else { return false };
        match path.strip_prefix(&host.path) {
            Ok(inside) if inside.starts_with(".git") => self.is_new(&host.path.join(".git")),
            Ok(inside) if !inside.as_os_str().is_empty() => {
                work::is_output(inside)
                    || self.is_new(path)
                    || rules.ignores_unless(host, inside, self.is_folder(path), |top| {
                        self.tracks(&host.path.join(top), path)
                    })
            }
            _ => false,
        }
    }

    fn back_up_recent(&self, paths: &[PathBuf]) -> bool {
        let ShellGate { places, policy, record, .. } = self.gate;
        let are_recent = paths.len() <= MAX_BACKED_UP
            && paths.iter().all(|path| self.file(path).is_some())
            && record.run_id().is_ok_and(|run| {
                start::were_in_git(places, &Helpers::new(places, policy), &run, paths) == Some(true)
            });
        let back_up = |path: &PathBuf| {
            let text = store::read_opened(Ok(self.file(path)?), MAX_FILE_BYTES).ok()??;
            Quarantine::of(places).keep_text(path, text).ok()?;
            let name = quoted(path.strip_prefix(&places.project.root).unwrap_or(path));
            let line =
                || format!("git discarded this run's changes to {name}; `egressjail quarantine` has a copy");
            record.notices.once(name.clone(), line);
            Some(())
        };
        are_recent && (self.exec().is_none() || paths.iter().try_for_each(back_up).is_some())
    }

    fn unsaved(&self, repository: Option<&Repository>, paths: &[PathBuf], work: Work) -> Option<String> {
        work::search(self, repository, paths, work)
            .unwrap_or_else(|why| Some(format!("perhaps some, but {why}")))
    }
}
