//! Finds the copies and deletions in a home layer that hide a file which the user has changed since.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::fs::{Statx, StatxFlags};

use super::folders::{entries, kind};
use crate::notices::say;
use crate::places::Places;
use crate::prompts::escaped;
use crate::view::{HomeLayer, is_credential, is_opaque};
use crate::{store, walk};

/// The search goes on while the jail runs. However soon that ends, it has seen this many entries, shallowest first.
const MIN_ENTRIES: usize = 2000;
const MAX_NAMED: usize = 5;
/// Larger files are taken to differ.
const MAX_COMPARED_BYTES: usize = 1 << 20;
/// How much of a folder that the jail removed is searched for a newer file.
const MAX_REMOVED_FILES: usize = 256;
const MAX_REMOVED_DEPTH: usize = 3;

/// Relative to home: what programs rewrite unasked, on the host and in the jail alike.
#[rustfmt::skip]
const STATE: &[&str] = &[
    ".cache", ".local/state", ".local/share/opencode", ".npm", ".cargo/registry", ".cargo/git", ".cargo/.global-cache",
    ".cargo/.package-cache", ".cargo/.package-cache-mutate", ".rustup/tmp", ".bun/install/cache", "go/pkg",
    ".config/go/telemetry", ".gradle/caches", ".gradle/daemon", ".m2/repository", ".local/share/pnpm/store", ".lesshst",
    ".wget-hsts", ".zcompdump", ".claude.json",
];
/// In an agent's folder all is state, but for what the user writes.
const AGENTS: [&str; 3] = [".claude", ".codex", ".gemini"];
#[rustfmt::skip]
const AGENTS_SETTINGS: &[&str] = &[
    "settings.json", "config.toml", "keybindings.json", "CLAUDE.md", "AGENTS.md", "GEMINI.md", "commands", "agents",
    "hooks", "rules", "prompts", "skills",
];

/// Seconds and nanoseconds.
type Time = (i64, i64);

pub struct Stale {
    /// Relative to home.
    pub path: PathBuf,
    changed: Time,
}

/// A search beside the run, so that neither its start nor its end waits for a large layer.
pub struct Search {
    ended: Arc<AtomicBool>,
    thread: JoinHandle<Vec<Stale>>,
}

impl Search {
    pub fn start(layer: &HomeLayer, places: &Places) -> Option<Self> {
        let (upper, home, ended) =
            (layer.over_real_home()?, places.home.clone(), Arc::<AtomicBool>::default());
        let stop = ended.clone();
        let work = move || search(&upper, &home, |seen| seen < MIN_ENTRIES || !stop.load(Ordering::Relaxed));
        Some(Self { ended, thread: thread::Builder::new().spawn(work).ok()? })
    }

    /// Tells of each change on the host once.
    pub fn report(self, layer: &HomeLayer, places: &Places) {
        self.ended.store(true, Ordering::Relaxed);
        let found = self.thread.join().unwrap_or_default();
        let news = found.iter().filter(|it| layer.is_news(&format!("{:?} {:?}", it.path, it.changed)));
        let names = Vec::from_iter(news.take(MIN_ENTRIES).map(|it| shown(&it.path)));
        let list = match names.len() {
            0 => return,
            1..=MAX_NAMED => names.join(", "),
            all => format!("{} and {} more", names[..MAX_NAMED].join(", "), all - MAX_NAMED),
        };
        let name = places.jail_name.as_ref().map(|name| format!(" --name={name}")).unwrap_or_default();
        say(format_args!(
            "you have a newer {list} than the jail, which keeps the version that it changed or deleted. \
             To drop that: egressjail reset{name} PATH, or --stale for all"
        ));
    }
}

pub fn shown(path: &Path) -> String {
    format!("~/{}", escaped(&path.to_string_lossy()))
}

/// Enters only folders that the host has too, and goes on while `go_on` accepts the number of entries seen.
pub fn search(upper: &Path, home: &Path, go_on: impl Fn(usize) -> bool) -> Vec<Stale> {
    let (mut waiting, mut found, mut seen) = (VecDeque::from([upper.to_owned()]), Vec::new(), 0);
    while let Some(folder) = waiting.pop_front() {
        for (copy, about) in entries(&folder) {
            seen += 1;
            if !go_on(seen) {
                return found;
            }
            let Some(path) = copy.strip_prefix(upper).ok().filter(|path| !is_state(path)) else { continue };
            let real = home.join(path);
            let Ok(on_host) = real.symlink_metadata() else { continue };
            if on_host.is_dir() && kind(&about).is_dir() && !is_opaque(&copy) {
                waiting.push_back(copy);
                continue;
            }
            let changed = last_change(home, &real, &on_host);
            if changed > made(&about) && !same(&copy, &real) {
                found.push(Stale { path: path.to_owned(), changed });
            }
        }
    }
    found
}

fn is_state(path: &Path) -> bool {
    let in_agents = AGENTS.iter().find_map(|agent| path.strip_prefix(agent).ok()?.iter().next());
    STATE.iter().any(|state| path.starts_with(state))
        || in_agents.is_some_and(|name| !AGENTS_SETTINGS.iter().any(|setting| name == *setting))
        // Dropping the jail's version would not show the host's.
        || is_credential(path)
}

/// When the copy was taken. What the jail did to it later brought in nothing of the host's.
fn made(copy: &Statx) -> Time {
    let time = if copy.stx_mask & StatxFlags::BTIME.bits() == 0 { copy.stx_ctime } else { copy.stx_btime };
    (time.tv_sec, time.tv_nsec.into())
}

/// By ctime, since installers and `mv` bring old mtimes along.
fn last_change(home: &Path, real: &Path, about: &Metadata) -> Time {
    let time = |about: &Metadata| (about.ctime(), about.ctime_nsec());
    if !about.is_dir() {
        return time(about);
    }
    // Not the folder's own time, which state files move too.
    let inside = walk::files(real, MAX_REMOVED_DEPTH).take(MAX_REMOVED_FILES);
    let settings = inside.filter(|file| !file.strip_prefix(home).is_ok_and(is_state));
    settings.filter_map(|file| Some(time(&file.symlink_metadata().ok()?))).max().unwrap_or_default()
}

fn same(copy: &Path, real: &Path) -> bool {
    // Only a regular file is opened: the copy may be a pipe that the jail is using.
    let read = |path: &Path| {
        path.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_COMPARED_BYTES as u64)?;
        store::read_no_follow(path, MAX_COMPARED_BYTES).ok().flatten()
    };
    read(copy).is_some_and(|contents| Some(contents) == read(real))
}
