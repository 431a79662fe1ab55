//! `[[profile.history]]`: hides what an agent recorded in other projects, and leaves this one's to be resumed.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jail::Node;
use policy::{Keep, Policy};
use rustix::fs::OFlags;
use serde_json::Value;

use super::resolve::{resolve, resolve_entry};
use super::{View, moved};
use crate::store;

/// How far into a file its project is looked for.
const HEAD_BYTES: u64 = 8 << 10;
/// Agents cut a longer name here, and add a hash.
const MAX_NAME_CHARS: usize = 200;

impl View<'_> {
    pub fn hide_histories(&mut self, policy: &Policy) {
        for history in &policy.profile().histories {
            // The usual place keeps what was written before a variable moved it.
            let places = self.places;
            let both = |path: &String| [places.expand(path, &places.home), moved(path, places)];
            let mut patterns: Vec<_> = history.paths.iter().flat_map(both).collect();
            patterns.dedup();
            for path in patterns.iter().flat_map(|pattern| expand(pattern)) {
                // What the user made writable or showed by name is theirs to show.
                let named =
                    self.shown.iter().any(|shown| path.starts_with(shown) && !places.home.starts_with(shown));
                let needed = places.home.starts_with(&path) || places.project.root.starts_with(&path);
                if !named && !needed && !path.starts_with("/dev") && self.tree.shows_host(&path) {
                    self.sift(&path, &history.keep);
                }
            }
        }
    }

    fn sift(&mut self, path: &Path, keep: &Keep) {
        let places = self.places;
        let ours = |folder: &str| Path::new(folder).starts_with(&places.project.root);
        let has_our = |text: &[u8], field: &str| first_field(text, field).is_some_and(|folder| ours(&folder));
        let kept = match keep {
            Keep::Nothing => false,
            Keep::Name => {
                let within = places.current.ancestors().filter(|it| it.starts_with(&places.project.root));
                within.into_iter().any(|folder| is_named_after(path, folder))
            }
            Keep::Marker(name) => ours(String::from_utf8_lossy(&head(&path.join(name))).trim_end()),
            Keep::Field(field) => has_our(&head(path), field),
            Keep::Lines(field) => {
                return self.edit_shown(path, |text| {
                    let lines = text.split_inclusive(|byte| *byte == b'\n');
                    lines.filter(|line| has_our(line, field)).collect::<Vec<_>>().concat()
                });
            }
            Keep::Members(pointer) => {
                return self.edit_shown(path, |text| {
                    let mut json: Value = serde_json::from_slice(text).unwrap_or_default();
                    let Some(Value::Object(members)) = json.pointer_mut(pointer) else {
                        return text.to_vec();
                    };
                    // A folder above the project may be what the user told the agent to trust.
                    members.retain(|folder, _| ours(folder) || places.project.root.starts_with(folder));
                    json.to_string().into()
                });
            }
        };
        if !kept {
            self.tree.mask(path);
            self.show_named_in(path);
        }
    }

    /// Edits the host's file, or the redacted copy that stands for it.
    fn edit_shown(&mut self, path: &Path, edit: impl FnOnce(&[u8]) -> Vec<u8>) {
        match self.tree.put_at(path) {
            Some([]) => {}
            Some(redacted) => self.tree.put(path, Node::File { mode: 0o600, contents: edit(redacted) }),
            None if self.tree.shows_unchanged(path) => self.show_edited(path, edit),
            None => {}
        }
    }
}

/// The real paths that `pattern` stands for. One without a `*` need not exist yet.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let is_plain = |part: &&std::ffi::OsStr| !part.as_bytes().contains(&b'*');
    let mut found = vec![resolve(&pattern.iter().take_while(is_plain).collect::<PathBuf>()).path];
    for part in pattern.iter().skip_while(is_plain).map(|part| part.to_string_lossy()) {
        let matches = |name: &[u8]| match part.split_once('*') {
            Some((start, end)) => name.starts_with(start.as_bytes()) && name.ends_with(end.as_bytes()),
            None => name == part.as_bytes(),
        };
        let children = |folder: &PathBuf| {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let real = entries.filter(|entry| matches(entry.file_name().as_bytes()));
            let real = real.map(|entry| resolve_entry(folder, &entry));
            real.collect::<Vec<_>>()
        };
        found = found.iter().flat_map(children).collect();
    }
    found
}

fn is_named_after(path: &Path, folder: &Path) -> bool {
    // One dash for each UTF-16 unit, as JavaScript counts.
    let dashed = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).unwrap_or(b'-');
    let wanted: Vec<u8> = folder.to_string_lossy().encode_utf16().map(dashed).collect();
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.iter().take(MAX_NAME_CHARS).eq(wanted.iter().take(MAX_NAME_CHARS))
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
