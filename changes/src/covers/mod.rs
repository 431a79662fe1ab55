//! Keeps the secrets in a project's files from the jail, however the host saves those files.
//!
//! The jail shares the project's folders with the host, so only a mount can cover a file there, and the kernel drops
//! that mount when the host replaces the file. `watch.rs` puts it back. An env file is covered by a writable copy with
//! placeholders, and `rendered.rs` takes the jail's edit of that back to the real one. `aside.rs` lets a program in
//! the jail replace such a file or move its folder, which `pins.rs` otherwise prevents.
//!
//! An editor that writes in place never uncovers a file. Vim and GLib's editors do so when a file has a second name, so
//! a hard link to it is kept in the state directory until the run ends. After a crash that link stays until a later run
//! or `doctor` removes it.

mod aside;
mod copied;
mod cover;
pub mod moved;
mod obstacles;
mod pins;
mod programs;
mod rendered;
mod report;
mod review;
mod watch;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use jail::InitChannel;
use parking_lot::Mutex;
use policy::{Policy, Reach};

pub use self::aside::{keep_in_place, recover};
use self::cover::{Content, Cover};
use crate::baseline::tree::{Kept, Snapshot};
use crate::git::ignore;
use credentials::secrets::finder::how_to_pass;
use credentials::secrets::{SecretFinder, SourceFile, file, names, settings};
use host::notices::{Notices, Wakeup, say};
use host::places::Places;
use host::store;
use host::store::is_pipe;
use host::text::quoted;
use host::throwaway::TemporaryState;

/// A larger env file is hidden whole.
const MAX_FILE_BYTES: usize = 4 << 20;
/// Of a developer's own settings files, each of which is read at every start.
const MAX_LOCAL_SETTINGS: usize = 256;
/// A larger file of such a name is data.
pub const MAX_LOCAL_SETTINGS_BYTES: u64 = 64 << 10;
/// Builds copy settings into these and must be able to remove them, which a cover would prevent.
const OUTPUT_FOLDERS: [&str; 6] = ["out", "bin", "public", "www", "tmp", ".output"];
/// Each is a mount.
const MAX_COVERS: usize = 4096;
/// Named pipes that are read at the start. Any further one is shown empty.
const MAX_PIPES: usize = 4;

/// What [`Covers::plan`] needs of the jail's view of the file system, which is planned elsewhere.
pub trait CoveredFiles {
    /// Whether the jail sees the host's file as it is.
    fn is_visible(&self, path: &Path) -> bool;
    /// Whether the jail lacks the path only because nothing lists it.
    fn is_unlisted(&self, path: &Path) -> bool;
    /// Whether the jail has a copy of its own there already.
    fn is_shadowed(&self, path: &Path) -> bool;
    /// Whether the jail's writes to the path reach the host.
    fn is_written_through(&self, path: &Path) -> bool;
    /// The text that the jail gets in place of a covered file.
    fn shown_at(&self, path: &Path) -> Vec<u8>;
    /// Shows `contents`, read-only, in place of the file.
    fn cover_with_text(&mut self, path: &Path, contents: Vec<u8>);
    /// Mounts the writable file `copy` on it. In the project, the folders above it are left for [`Covers`] to pin.
    fn cover_with_copy(&mut self, path: &Path, copy: PathBuf);
}

/// The files of one run that are covered because they hold secrets.
pub struct Covers {
    finder: Arc<SecretFinder>,
    places: Arc<Places>,
    policy: Arc<Policy>,
    notices: Arc<Notices>,
    /// The jail's edits must not reach the host.
    is_review: bool,
    started: SystemTime,
    state: Mutex<CoversState>,
    /// Wakes the thread that watches.
    wakeup: Wakeup,
}

#[derive(Default)]
struct CoversState {
    covers: BTreeMap<PathBuf, Cover>,
    /// Holds the copies. It is made when the first is needed.
    copies: Option<TemporaryState>,
    copies_made: usize,
    watches: watch::Watches,
    programs: programs::Programs,
    pins: pins::Pins,
    /// The files that went to quarantine when the jail took their folders away.
    given_up: BTreeSet<PathBuf>,
    /// While the jail runs.
    init_channel: Option<InitChannel>,
    /// It ends the jail.
    failure: Option<anyhow::Error>,
}

/// The files in `tree` whose names say that they may hold secrets. It enters the folders that are wanted, and
/// none with dependencies or build output, which a build must be able to remove.
pub(crate) fn candidates(tree: &Snapshot, is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    tree.visit(|path, folder| {
        let is_entered = !folder.is_generated && folder.name != ".git" && is_wanted(path);
        let is_settings = |name: &std::ffi::OsStr| {
            ["settings.json", "launch.json", "config.toml"].iter().any(|it| name == *it)
        };
        let files = folder
            .files
            .iter()
            .filter(|file| is_entered && (names::is_notable(&file.name) || is_settings(&file.name)));
        found.extend(files.map(|file| path.join(&file.name)).filter(|path| names::may_hold_secrets(path)));
        is_entered
    });
    found
}

/// The files that a run reads for secrets as it starts.
pub fn candidates_at_start(tree: &Snapshot, places: &Places) -> Vec<PathBuf> {
    [candidates(tree, |_| true), local_settings(tree, places)].concat()
}

/// The ignored files in `tree` that have one developer's settings. They are sought only at the start, since one that
/// appears later is more likely the agent's, and may be meant for a commit.
fn local_settings(tree: &Snapshot, places: &Places) -> Vec<PathBuf> {
    let (mut found, is_ignored) = (Vec::new(), LazyCell::new(|| ignore::ignorer(places)));
    tree.visit(|path, folder| {
        let is_output = OUTPUT_FOLDERS.iter().any(|name| folder.name == *name);
        let is_entered =
            !folder.is_generated && !is_output && folder.name != ".git" && found.len() < MAX_LOCAL_SETTINGS;
        let files = folder.files.iter().filter(|file| {
            is_entered
                && !matches!(file.item.kept, Kept::Blob(_))
                && file.item.stamp.kind().is_file()
                && file.item.stamp.size <= MAX_LOCAL_SETTINGS_BYTES
                && names::is_local_settings(&file.name)
        });
        let paths = files.map(|file| path.join(&file.name));
        found.extend(paths.filter(|path| path.strip_prefix(&places.project.root).is_ok_and(&*is_ignored)));
        is_entered
    });
    found.truncate(MAX_LOCAL_SETTINGS);
    found
}

impl Covers {
    /// Starts with no file covered; [`Self::plan`] adds them.
    pub fn new(
        (places, policy): (&Arc<Places>, &Arc<Policy>),
        finder: &Arc<SecretFinder>,
        notices: &Arc<Notices>,
        is_review: bool,
    ) -> Result<Arc<Self>> {
        let (finder, places, policy, notices) =
            (finder.clone(), places.clone(), policy.clone(), notices.clone());
        Ok(Arc::new(Self {
            finder,
            places,
            policy,
            notices,
            is_review,
            started: host::file_clock::now(),
            state: Mutex::default(),
            wakeup: Wakeup::new()?,
        }))
    }

    /// Has the jail start with a cover on each of `files` that holds a secret. `fixed` are the paths that `view` covers
    /// already, with a mount that must be put back if it is lost.
    pub fn plan(
        &self,
        view: &mut dyn CoveredFiles,
        mut files: Vec<PathBuf>,
        sources: &[SourceFile],
        fixed: Vec<PathBuf>,
    ) -> Result<()> {
        let (state, root) = (&mut *self.state.lock(), &self.places.project.root);
        // A jail could make a folder look like build output, which the walk leaves out.
        files.extend(self.finder.ever_covered().into_iter().filter(|path| path.symlink_metadata().is_ok()));
        files.extend(sources.iter().map(|file| file.path.clone()).filter(|path| self.finder.is_source(path)));
        // A link in the project leads to the file that needs the cover.
        let follow = |link: &PathBuf| {
            let real = host::resolve::resolve(link);
            if real.exists && !real.path.starts_with(root) && view.is_unlisted(&real.path) {
                let (link, real) = (self.name(link), quoted(&real.path));
                say(format_args!("{link} leads to a hidden file; `--ro {real}` shows it, with placeholders"));
            }
            real.path
        };
        let files = files.iter().map(follow);
        let mut files = Vec::from_iter(files.filter(|path| view.is_visible(path) && !view.is_shadowed(path)));
        files.sort();
        files.dedup();
        // Before anything is read, so that no later change is missed.
        let folders = files.iter().chain(&fixed).filter_map(|path| path.parent());
        let folders = folders.chain([root, &self.places.current].map(PathBuf::as_path));
        state.watches.follows_moves = self.policy.has_inner_namespaces();
        state.watches.open(folders);

        let mut pipes = 0;
        let mut read = |path: &Path| match sources
            .iter()
            .find(|file| file.path == path)
            .and_then(|it| it.contents.clone())
        {
            Some(read) if is_pipe(path) => Some(read),
            _ if is_pipe(path) => {
                pipes += 1;
                let read = (pipes <= MAX_PIPES).then(|| file::read_pipe(path))?;
                read.inspect_err(|cause| {
                    say(format_args!("{} is empty in the jail: {cause}", self.name(path)))
                })
                .ok()
            }
            _ if path.is_dir() => Some(Vec::new()),
            _ => store::read_no_follow(path, MAX_FILE_BYTES).ok().map(Option::unwrap_or_default),
        };
        let texts =
            Vec::from_iter(files.into_iter().map(|path| (read(&path).map(file::utf16_to_utf8), path)));
        let is_judged = |path: &Path| !path.file_name().is_some_and(names::is_template);
        let found = texts.iter().filter(|(_, path)| is_judged(path));
        let found = Vec::from_iter(
            found.flat_map(|(text, path)| settings::read(path, text.as_deref().unwrap_or_default())),
        );
        self.finder.judge(&found);
        // Twice, since a file may hold a secret that only a later one shows to be one.
        for (text, path) in &texts {
            rendered::Rendered::new(&self.finder, path, text.as_deref().unwrap_or_default());
        }
        for (text, path) in texts {
            let content = match text.map(|text| Content::of(&self.finder, &path, text)) {
                Some(content) if is_pipe(&path) || !view.is_written_through(&path) && content.hides_any() => {
                    Content::Fixed(content.shown())
                }
                // A secret that the jail may read needs a cover only against being overwritten.
                Some(content)
                    if content.hides_any()
                        || content.has_secret() && !self.is_review && view.is_written_through(&path) =>
                {
                    content
                }
                Some(_) => continue,
                None => Content::Fixed(Vec::new()),
            };
            self.finder.note_covered(&path);
            self.start_with(state, view, path, content)?;
        }
        for path in fixed {
            let cover = Cover::of(Content::Fixed(view.shown_at(&path)), &path);
            state.covers.entry(path).or_insert(cover);
        }
        for copy in Vec::from_iter(state.covers.keys().flat_map(|path| copies_beside(path))) {
            if view.is_visible(&copy) && !state.covers.contains_key(&copy) && !self.is_jails_own(&copy) {
                view.cover_with_text(&copy, Vec::new());
                let mut cover = Cover::of(Content::Fixed(Vec::new()), &copy);
                cover.is_copy = true;
                state.covers.insert(copy, cover);
            }
        }
        for path in Vec::from_iter(state.covers.keys().cloned()) {
            if let Some(file) = &state.covers[&path].mounted_on {
                self.tie_to_name(&path, file);
            }
            state.watches.watch_above(&path);
            self.invite_saving_in_place(state, &path);
        }
        Ok(())
    }

    fn start_with(
        &self,
        state: &mut CoversState,
        view: &mut dyn CoveredFiles,
        path: PathBuf,
        content: Content,
    ) -> Result<()> {
        let mut cover = Cover::of(content, &path);
        match &cover.content {
            Content::Fixed(shown) => view.cover_with_text(&path, shown.clone()),
            Content::Editable(_) => {
                let copy = self
                    .write_copy(state, &mut cover, &path)
                    .with_context(|| format!("cannot cover {path:?}"))?;
                self.resume_edit(&cover, &path)?;
                view.cover_with_copy(&path, copy);
            }
        }
        state.covers.insert(path, cover);
        Ok(())
    }

    /// Whether the shadows of `protect` look after this file.
    fn is_protected(&self, path: &Path) -> bool {
        let relative = path.strip_prefix(&self.places.project.root);
        !self.is_review && relative.is_ok_and(|path| self.policy.protected().reach(path) == Reach::Within)
    }

    fn name(&self, path: &Path) -> String {
        quoted(path.strip_prefix(&self.places.project.root).unwrap_or(path))
    }

    /// What to tell whoever meets the placeholders of this file, if it has any that no policy binds.
    fn explanation(&self, path: &Path) -> Option<String> {
        let names = Some(self.finder.replaced_in(Some(path))).filter(|names| !names.is_empty())?;
        Some(format!(
            "{} has placeholders in the jail for {}. {}",
            self.name(path),
            names.join(", "),
            how_to_pass(&names)
        ))
    }

    /// For a command that has failed: a line for each file whose placeholders may be the cause.
    pub fn explanations(&self) -> Vec<String> {
        const MAX_LINES: usize = 3;
        self.state.lock().covers.keys().filter_map(|path| self.explanation(path)).take(MAX_LINES).collect()
    }
}

/// The swap files and backups that lie beside a file.
fn copies_beside(path: &Path) -> Vec<PathBuf> {
    let entries = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let is_copy = |entry: &std::fs::DirEntry| {
        names::is_copy_of(&entry.file_name(), path.file_name().unwrap_or_default())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
    };
    entries.filter(is_copy).map(|entry| entry.path()).collect()
}
