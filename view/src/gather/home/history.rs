//! `[[profile.history]]`: hides what an agent recorded in other projects, and leaves this one's to be resumed.
//!
//! Other projects' transcripts are hidden even if they begin during the run, and so are all those of agents whose
//! profile is not in use. Files that name no project are hidden whole. These paths, like those of `base_url` and
//! `files.seed`, follow `CLAUDE_CONFIG_DIR`, `CODEX_HOME` and the XDG variables.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jail::Node;
use policy::{Keep, Policy};
use rustix::fs::OFlags;

use crate::View;
use changes::home::conversations::claude::is_named_after;
use host::glob;
use host::json_parts;
use host::relocation::moved;
use host::resolve::resolve;
use host::store;

/// How far into a file its project is looked for.
const HEAD_BYTES: u64 = 8 << 10;

impl View<'_> {
    /// Hides the conversations that the profile's agent has had in other projects.
    pub fn hide_histories(&mut self, policy: &Policy) {
        self.hide_histories_where(policy, |keep| !matches!(keep, Keep::Members(_)));
    }

    /// The same for the settings files that record every project. Comes before all else that reads them, since little
    /// is left of a large one.
    pub fn drop_other_projects(&mut self, policy: &Policy) {
        self.hide_histories_where(policy, |keep| matches!(keep, Keep::Members(_)));
    }

    fn hide_histories_where(&mut self, policy: &Policy, is_meant: fn(&Keep) -> bool) {
        for history in policy.profile().histories.iter().filter(|history| is_meant(&history.keep)) {
            // The usual place keeps what was written before a variable moved it.
            let places = self.places;
            let both = |path: &String| [places.expand(path, &places.home), moved(path, places)];
            let mut patterns: Vec<_> = history.paths.iter().flat_map(both).collect();
            patterns.dedup();
            for pattern in &patterns {
                self.hide_history(pattern, &history.keep);
            }
        }
    }

    fn hide_history(&mut self, pattern: &Path, keep: &Keep) {
        let places = self.places;
        let is_plain = |part: &&std::ffi::OsStr| !part.as_bytes().contains(&b'*');
        // What the user made writable or showed by name is theirs to show.
        let is_filtered = |this: &Self, path: &Path| {
            let named =
                this.shown.iter().any(|shown| path.starts_with(shown) && !places.home.starts_with(shown));
            let needed = places.home.starts_with(path) || places.project.root.starts_with(path);
            !named && !needed && !path.starts_with("/dev") && this.requests.shows_host(path)
        };
        let sorts_files = matches!(keep, Keep::Name | Keep::Marker(_) | Keep::Field(_))
            && !pattern.iter().all(|part| is_plain(&part));
        let stem =
            sorts_files.then(|| resolve(&pattern.iter().take_while(is_plain).collect::<PathBuf>()).path);
        let stem = stem.filter(|stem| is_filtered(self, stem));
        let (mut kept, mut others) = (Vec::new(), Vec::new());
        for path in glob::expand(pattern).iter().map(|path| resolve(path).path) {
            if is_filtered(self, &path) {
                if self.filter_history(&path, keep) { &mut kept } else { &mut others }.push(path);
            }
        }
        // A conversation that begins later has no mask, so its folder shows only what is kept.
        if let Some(stem) = stem
            && self.requests.list_only(&stem)
        {
            let named = Vec::from_iter(self.shown.iter().filter(|shown| shown.starts_with(&stem)).cloned());
            let newest = kept.iter().chain(&others).max().cloned().unwrap_or_default();
            for path in kept.iter().chain(&named) {
                // Folders of dates get no new file once there is a later one, and are shown whole, which is quicker.
                let settled =
                    path.ancestors().take_while(|above| *above != stem && !newest.starts_with(above)).last();
                self.reveal(settled.filter(|_| path.starts_with(&stem)).unwrap_or(path));
            }
            // The memory of all worktrees lies among the conversations of the main one.
            let main = places.main_worktree.as_ref().filter(|_| *keep == Keep::Name);
            let mains =
                others.iter().filter(|path| main.is_some_and(|main| is_named_after(path, &main.root)));
            for memory in mains.map(|path| path.join("memory")).filter(|it| it.is_dir() && !it.is_symlink()) {
                self.reveal(&memory);
            }
        }
        for path in others {
            if self.requests.shows_host(&path) {
                self.requests.mask(&path);
                self.show_named_in(&path);
            }
        }
    }

    /// Returns whether `path` is kept, be it only in part.
    fn filter_history(&mut self, path: &Path, keep: &Keep) -> bool {
        let places = self.places;
        let ours = |folder: &str| Path::new(folder).starts_with(&places.project.root);
        let has_our = |text: &[u8], field: &str| first_field(text, field).is_some_and(|folder| ours(&folder));
        match keep {
            Keep::Nothing => false,
            Keep::Name => {
                let within = places.current.ancestors().filter(|it| it.starts_with(&places.project.root));
                within.into_iter().any(|folder| is_named_after(path, folder))
            }
            Keep::Marker(name) => ours(marked_folder(&String::from_utf8_lossy(&head(&path.join(name))))),
            Keep::Field(field) => has_our(&head(path), field),
            Keep::Lines(field) => {
                self.edit_shown(path, |text| {
                    let lines = text.split_inclusive(|byte| *byte == b'\n');
                    lines.filter(|line| has_our(line, field)).collect::<Vec<_>>().concat()
                });
                true
            }
            Keep::Members(pointer) => {
                self.edit_shown(path, |text| {
                    // A folder above the project may be what the user told the agent to trust.
                    let roots = [&places.project.root, &places.repository().root];
                    let list = json_parts::steps(pointer);
                    let keeps = |path: &[String]| match path.strip_prefix(&list[..]) {
                        Some([folder]) => ours(folder) || roots.iter().any(|it| it.starts_with(folder)),
                        _ => true,
                    };
                    match json_parts::parse_keeping(&host::text::decode(text).text, &keeps) {
                        Ok(json) if json.pointer(pointer).is_some() => json.to_string().into(),
                        _ => text.to_vec(),
                    }
                });
                true
            }
        }
    }

    /// Edits the host's file, or the redacted copy that stands for it.
    fn edit_shown(&mut self, path: &Path, edit: impl FnOnce(&[u8]) -> Vec<u8>) {
        match self.requests.replacement_at(path) {
            Some([]) => {}
            Some(redacted) => self.requests.put(path, Node::File { mode: 0o600, contents: edit(redacted) }),
            None if self.requests.shows_unchanged(path) => self.show_edited(path, edit),
            None => {}
        }
    }
}

/// A marker is a path, or YAML that has one as `cwd`.
fn marked_folder(marker: &str) -> &str {
    let cwd = marker.lines().find_map(|line| line.strip_prefix("cwd: "));
    cwd.map_or(marker.trim_end(), |cwd| cwd.trim_matches(['"', '\'']))
}

/// Empty if the file cannot be read, so that it counts as another project's.
fn head(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(HEAD_BYTES as usize);
    let _ = store::open_no_follow(path, OFlags::RDONLY)
        .and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut bytes));
    bytes
}

/// `json` may be cut short. Within a string the quotes would be escaped, so only a real field matches.
fn first_field(json: &[u8], field: &str) -> Option<String> {
    let key = format!("\"{field}\":");
    let value = &json[memchr::memmem::find(json, key.as_bytes())? + key.len()..];
    serde_json::Deserializer::from_slice(value).into_iter().next()?.ok()
}
