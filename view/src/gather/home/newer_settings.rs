//! Brings the user's later changes to a file of home into the jail's own version of it, which would hide them.
//!
//! A merge needs the version that the jail's began from. That base is saved when the run that made the copy ends, in
//! `home-bases` in the jail's folder.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;

use crate::stale;
use crate::{View, is_credential};
use changes::files::merge::merge_cleanly;
use changes::home::layer::{HomeLayer, MAX_EDITED_BYTES};
use changes::protect::merge_git_configs;
use host::json::parse_json;
use host::notices::say;
use host::{store, walk};

/// The folder, in a jail's own, that holds the version from which each of its copies began.
pub const MERGE_BASES: &str = "home-bases";
/// There too: the jail's versions that could not be merged with the user's.
const DISPLACED: &str = "home-displaced";
/// Entries of the layer that are searched at each start, shallowest first.
const MAX_SEARCHED: usize = 2000;
/// A larger file that the jail is shown as it is gets no base.
const MAX_BASE_BYTES: usize = 1 << 20;

/// What a run was shown, from which its new copies begin.
pub struct MergeBases {
    home: PathBuf,
    /// Relative to home: the files that were edited for the jail, with their text.
    shown: Vec<(PathBuf, Vec<u8>)>,
    began: SystemTime,
}

impl View<'_> {
    /// Merges the user's later changes into the jail's copies. Comes after all that edits a file for the jail, and
    /// before the seeds, which count as the jail's own changes.
    pub fn merge_newer_settings(&mut self) -> Option<MergeBases> {
        let (layer, home) = (self.home_layer, &self.places.home);
        let lasting = layer.over_real_home()?;
        let edited = self
            .requests
            .replaced()
            .filter(|(path, _)| self.requests.shows_host(path) && !self.requests.is_bind_mounted(path));
        let edited = edited
            .filter_map(|(path, text)| Some((path.strip_prefix(home).ok()?.to_owned(), text?.to_vec())));
        let shown =
            Vec::from_iter(edited.filter(|(path, _)| !is_credential(path) && home.join(path).is_file()));
        let folder = layer.jail_folder().join(MERGE_BASES);
        let with_base = walk::files(&folder, usize::MAX)
            .filter_map(|base| Some(base.strip_prefix(&folder).ok()?.to_owned()));
        let stale = BTreeSet::from_iter(stale::search(&lasting, home, MAX_SEARCHED));
        let copied = shown.iter().map(|(path, _)| path).filter(|path| lasting.join(path).is_file());
        for path in BTreeSet::from_iter(with_base.chain(stale.iter().chain(copied).cloned())) {
            let real = home.join(&path);
            let base = folder.join(&path);
            let edited = shown.iter().find(|(known, _)| *known == path).map(|(_, text)| text.clone());
            let Some(copy) = layer.read_copy(&path) else {
                if layer.is_lasting() {
                    let _ = std::fs::remove_file(&base);
                }
                if stale.contains(&path) && self.requests.shows_host(&real) {
                    yield_to_user(layer, &lasting.join(&path), (&real, &path));
                }
                continue;
            };
            let unchanged = || {
                self.requests
                    .shows_unchanged(&real)
                    .then(|| store::read_no_follow(&real, MAX_EDITED_BYTES).ok()?)?
            };
            let Some(new) = edited.or_else(unchanged) else { continue };
            let old = store::read(&base, MAX_EDITED_BYTES).ok().flatten();
            if old.as_ref() == Some(&new) {
                continue;
            }
            let is_behind =
                old.is_some() || stale.contains(&path) || path.extension().is_some_and(|end| end == "json");
            let merged =
                if is_behind { merge(&path, old.as_deref(), &new, &copy) } else { Some(copy.clone()) };
            if let Err(cause) = bring_up_to_date(layer, (&real, &path), merged, &copy) {
                say(format_args!("the jail keeps its older {}: {cause:#}", stale::shown(&path)));
            } else if layer.is_lasting() {
                let _ = store::save(&base, &new);
            }
        }
        Some(MergeBases { home: home.clone(), shown, began: SystemTime::now() })
    }
}

/// For the jail's `own` deletion, folder or link, which hides something newer of the user's and cannot be merged.
fn yield_to_user(layer: &HomeLayer, own: &Path, (real, path): (&Path, &Path)) {
    let is_deleted = own.symlink_metadata().is_ok_and(|it| it.file_type().is_char_device());
    // A package can be installed again, and any other folder may hold work.
    let is_package = path.iter().any(|name| name == "node_modules" || name == "site-packages");
    let name = stale::shown(path);
    if (is_deleted || is_package) && layer.replace_copy(real, None).is_ok() {
        let what = if is_deleted { "had deleted" } else { "had installed its own" };
        return say(format_args!("the jail {what} {name}, and gets your newer one"));
    }
    let line = format!(
        "the jail has its own {name}, which hides your newer one. `egressjail reset {name}` drops it"
    );
    if layer.mark_notice_shown(&line) {
        say(line);
    }
}

/// With no `merged` text the user's file wins, and the jail's is kept aside.
fn bring_up_to_date(
    layer: &HomeLayer,
    (real, path): (&Path, &Path),
    merged: Option<Vec<u8>>,
    copy: &[u8],
) -> anyhow::Result<()> {
    if let Some(merged) = merged {
        return layer.edit_copy(real, |_| merged.clone()).map(drop);
    }
    let aside = layer.jail_folder().join(DISPLACED).join(path);
    store::save(&aside, copy)?;
    say(format_args!(
        "the jail gets your newer {}; its own version, which does not merge, is now {aside:?}",
        stale::shown(path)
    ));
    layer.replace_copy(real, None)
}

/// The user's file with the jail's changes. Where both have changed one setting, the user's stands.
fn merge(path: &Path, base: Option<&[u8]>, host: &[u8], copy: &[u8]) -> Option<Vec<u8>> {
    if base == Some(copy) || host == copy {
        return Some(host.into());
    }
    if path.ends_with(".gitconfig") || path.ends_with("git/config") {
        return merge_git_configs([base?, host, copy]);
    }
    let by_line = base.and_then(|base| merge_cleanly([base, host, copy]));
    let is_toml = path.extension().is_some_and(|end| end == "toml");
    let parse = |text: &[u8]| {
        if is_toml { toml::from_slice(text).ok() } else { parse_json(text) }.filter(Value::is_object)
    };
    let Some((host, copy)) = parse(host).zip(parse(copy)) else { return by_line };
    let merged = merge_values(base.and_then(parse).as_ref(), Some(&host), Some(&copy))?;
    // A merge of lines keeps comments and layout.
    let written = || if is_toml { toml::to_string(&merged).ok() } else { Some(format!("{merged:#}\n")) };
    by_line.filter(|text| parse(text).as_ref() == Some(&merged)).or_else(|| written().map(String::into_bytes))
}

fn merge_values(base: Option<&Value>, host: Option<&Value>, copy: Option<&Value>) -> Option<Value> {
    match (host, copy) {
        _ if host == base => copy.cloned(),
        _ if copy == base => host.cloned(),
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
            let member = |name: &String| {
                Some((
                    name.clone(),
                    merge_values(base.and_then(|it| it.get(name)), ours.get(name), theirs.get(name))?,
                ))
            };
            Some(names.filter_map(member).collect())
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) => {
            let was_there =
                |item: &Value| base.and_then(Value::as_array).is_some_and(|old| old.contains(item));
            let added = theirs.iter().filter(|item| !was_there(item) && !ours.contains(item));
            Some(
                ours.iter()
                    .filter(|item| theirs.contains(item) || !was_there(item))
                    .chain(added)
                    .cloned()
                    .collect(),
            )
        }
        _ => host.cloned(),
    }
}

impl MergeBases {
    /// Saves a base for each new copy. The jail must have ended. `written` are the files that it changed, relative to
    /// home.
    pub fn save(self, layer: &HomeLayer, written: &[PathBuf]) {
        let folder = layer.jail_folder().join(MERGE_BASES);
        let upper = layer.upper().folder;
        let is_new = |path: &Path| upper.join(path).is_file() && !folder.join(path).exists();
        // If one cannot be saved, the user's newer file replaces the jail's, which is kept aside.
        for (path, text) in self.shown.iter().filter(|(path, _)| is_new(path)) {
            let _ = store::save(&folder.join(path), text);
        }
        for path in written.iter().filter(|path| is_new(path)) {
            let real = self.home.join(path);
            let is_as_shown =
                real.metadata().and_then(|it| it.modified()).is_ok_and(|time| time < self.began);
            if let Some(Ok(Some(text))) = is_as_shown.then(|| store::read_no_follow(&real, MAX_BASE_BYTES)) {
                let _ = store::save(&folder.join(path), &text);
            }
        }
    }
}
