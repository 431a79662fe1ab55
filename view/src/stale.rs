//! Compares a home layer with the real home: which copies and deletions hide a file that the user has changed since,
//! and which of a run's writes look like work that was meant to be saved.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Statx, StatxFlags};

use crate::credential_paths::starts_with_any;
use crate::folders::{entries, kind};
use crate::is_credential;
use changes::home::layer::{HomeLayer, is_opaque};
use host::notices::say;
use host::text::escaped;
use host::{store, walk};

/// Entries of the layer that are searched when a run ends, shallowest first.
const MAX_SEARCHED: usize = 4000;
/// A notice ends with "and more" after this many files.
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
    ".wget-hsts", ".rustup/downloads", ".rustup/update-hashes", ".local/share/uv", ".local/share/claude", ".nuget/packages",
    ".zcompdump", ".claude.json",
];
/// In an agent's folder all is state, but for what the user writes.
const AGENTS: [&str; 5] = [".claude", ".codex", ".gemini", ".copilot", ".pi/agent"];
#[rustfmt::skip]
const AGENTS_SETTINGS: &[&str] = &[
    "settings.json", "config.toml", "keybindings.json", "CLAUDE.md", "AGENTS.md", "GEMINI.md", "commands", "agents",
    "hooks", "rules", "prompts", "skills", "extensions", "copilot-instructions.md",
];

/// Seconds and nanoseconds.
type Time = (i64, i64);

/// A path that is relative to home, as messages name it.
pub fn shown(path: &Path) -> String {
    format!("~/{}", escaped(&path.to_string_lossy()))
}

/// What a run has written in home since `began`, relative to home: the user's own files, and all in folders that are
/// no tool's. A new folder stands for what is in it.
pub fn written(layer: &HomeLayer, home: &Path, began: SystemTime) -> Vec<PathBuf> {
    let upper = layer.upper().folder;
    let since = began.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs().cast_signed(), since.subsec_nanos().into());
    let mut waiting = VecDeque::from([upper.clone()]);
    let mut found = Vec::new();
    let mut left = MAX_SEARCHED;
    while let Some(folder) = waiting.pop_front() {
        for (copy, metadata) in entries(&folder).take(left) {
            left -= 1;
            let Some(path) = copy.strip_prefix(&upper).ok().filter(|path| !is_state(path)) else { continue };
            let is_work = !path.as_os_str().as_encoded_bytes().starts_with(b".")
                || AGENTS.iter().any(|agent| path.starts_with(agent))
                || home.join(path).symlink_metadata().is_ok();
            if kind(&metadata).is_dir() {
                waiting.extend(is_work.then_some(copy));
            } else if is_work
                && (metadata.stx_ctime.tv_sec, metadata.stx_ctime.tv_nsec.into()) >= since as Time
                && !layer.is_own_edit(&copy)
            {
                found.push(path.to_owned());
            }
        }
    }
    found
}

/// Tells the user that [`written`] is not on this machine.
pub fn mention_written(written: &[PathBuf], layer: &HomeLayer) {
    let top = |path: &PathBuf| {
        shown(&path.iter().take(if path.starts_with(".config") { 3 } else { 2 }).collect::<PathBuf>())
    };
    let mut names = Vec::from_iter(std::collections::BTreeSet::from_iter(written.iter().map(top)));
    if names.len() > MAX_NAMED {
        names.splice(MAX_NAMED.., ["and more".into()]);
    }
    if !names.is_empty() {
        say(format_args!(
            "changed outside the project, and only in the jail: {}. The jail's versions are in {:?}; --rw PATH lets it change yours",
            names.join(", "),
            layer.upper().folder
        ));
    }
    if written.iter().any(|path| changes::home::memory::NOTES.contains(&&*shown(path))) {
        say("`egressjail export memory` adds the agent's new notes to those that it reads in every project");
    }
}

/// The stale paths, relative to home, among the first `limit` entries. It enters only folders that the host has too.
pub fn search(upper: &Path, home: &Path, limit: usize) -> Vec<PathBuf> {
    let mut waiting = VecDeque::from([upper.to_owned()]);
    let mut found = Vec::new();
    let mut seen = 0;
    while let Some(folder) = waiting.pop_front() {
        for (copy, metadata) in entries(&folder) {
            seen += 1;
            if seen > limit {
                return found;
            }
            let Some(path) = copy.strip_prefix(upper).ok().filter(|path| !is_state(path)) else { continue };
            let real = home.join(path);
            let Ok(on_host) = real.symlink_metadata() else { continue };
            if on_host.is_dir() && kind(&metadata).is_dir() && !is_opaque(&copy) {
                waiting.push_back(copy);
                continue;
            }
            let changed = last_change(home, &real, &on_host);
            if changed > copied_at(&metadata) && !has_same_contents(&copy, &real) {
                found.push(path.to_owned());
            }
        }
    }
    found
}

fn is_state(path: &Path) -> bool {
    let in_agents = AGENTS.iter().find_map(|agent| path.strip_prefix(agent).ok()?.iter().next());
    starts_with_any(path, STATE)
        || in_agents.is_some_and(|name| !AGENTS_SETTINGS.iter().any(|setting| name == *setting))
        // Dropping the jail's version would not show the host's.
        || is_credential(path)
}

/// When the copy was taken. What the jail did to it later brought in nothing of the host's.
fn copied_at(copy: &Statx) -> Time {
    let time = if copy.stx_mask & StatxFlags::BTIME.bits() == 0 { copy.stx_ctime } else { copy.stx_btime };
    (time.tv_sec, time.tv_nsec.into())
}

/// By ctime, since installers and `mv` bring old mtimes along.
fn last_change(home: &Path, real: &Path, metadata: &Metadata) -> Time {
    let time = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
    if !metadata.is_dir() {
        return time(metadata);
    }
    // Not the folder's own time, which state files move too.
    let inside = walk::files(real, MAX_REMOVED_DEPTH).take(MAX_REMOVED_FILES);
    let settings = inside.filter(|file| !file.strip_prefix(home).is_ok_and(is_state));
    settings.filter_map(|file| Some(time(&file.symlink_metadata().ok()?))).max().unwrap_or_default()
}

fn has_same_contents(copy: &Path, real: &Path) -> bool {
    // Only a regular file is opened: the copy may be a pipe that the jail is using.
    let read = |path: &Path| {
        path.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_COMPARED_BYTES as u64)?;
        store::read_no_follow(path, MAX_COMPARED_BYTES).ok().flatten()
    };
    read(copy).is_some_and(|contents| Some(contents) == read(real))
}
