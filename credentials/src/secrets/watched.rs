//! The values that must not leave: those of `exfil.watch` files, and the secrets of the project's .env files.
//!
//! A value that the jail is not meant to know counts only from 16 bytes on, and never in shorter pieces. Otherwise the
//! jail could learn it by seeing which of its guesses are stripped. A watched file's values are the strings of its
//! JSON, or else what follows `NAME=` or `name:` and each other line that is not a comment.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use policy::Policy;
use proxy::WatchedValues;
use rustix::fs::OFlags;
use scan::{MIN_VALUE_BYTES, Watched};
use serde_json::Value;

use crate::jail_files::JailFiles;
use crate::secrets::classify::{is_dummy, is_for_browsers, secrets_in};
use crate::secrets::{SecretFinder, dotenv};
use host::notices::say;
use host::places::Places;
use host::text::{decode, name_of};
use host::{sensitive, store, walk};

/// A larger file is an error if the policy watches it, and is passed over if it was only found.
const MAX_FILE_BYTES: usize = 1 << 20;
/// A larger git index is not read to tell which files are tracked.
const MAX_INDEX_BYTES: usize = 256 << 20;
/// Of the search for .env files below the project's root.
const MAX_DEPTH: usize = 4;
/// That search looks at no more files than this.
const MAX_ENTRIES: usize = 20_000;
/// These are read before the command starts. Others are looked for when the first request leaves.
const USUAL: [&str; 4] = [".env", ".env.local", ".env.development", ".env.production"];
const TEMPLATES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];
/// Settings, not secrets, even in a watched file.
const PLAIN_SETTINGS: [&str; 9] = [
    "localhost",
    "127.0.0.1",
    "production",
    "development",
    "postgres",
    "password",
    "changeme",
    "disabled",
    "undefined",
];

/// Whether the jail can read this value in this file of the project.
type CanRead = dyn Fn(&Path, &str) -> bool;

struct WatchedFile {
    path: PathBuf,
    bytes: Vec<u8>,
    /// Whether the jail is known to read all of it.
    seen: bool,
}

/// Reads the files now, before the jail can change them, and leaves the rest for the first request. Without a
/// jail, a client may have seen any of them.
pub fn read(
    places: &Arc<Places>,
    policy: &Policy,
    jail: Option<(&dyn JailFiles, &Arc<SecretFinder>)>,
) -> Result<WatchedValues> {
    let view = jail.map(|(view, _)| view);
    let finder = jail.map(|(_, finder)| finder.clone());
    let shows = |path: &PathBuf| view.is_none_or(|view| view.shows_unchanged(path));
    let mut watched = Vec::new();
    for entry in &policy.exfil().watch {
        let path = match view {
            Some(view) => view.locate_distrustfully(entry)?,
            None => {
                let path = places.expand(&entry.value, &places.project.root);
                path.canonicalize().unwrap_or(path)
            }
        };
        match store::read_no_follow(&path, MAX_FILE_BYTES)
            .with_context(|| format!("{}: cannot watch {path:?}", entry.origin))?
        {
            Some(bytes) => watched.push(WatchedFile { seen: shows(&path), path, bytes }),
            None => say(format_args!("{}: there is no {path:?} to watch", entry.origin)),
        }
    }
    let folders = [&places.project.root, &places.current].into_iter().filter(|_| policy.exfil().dotenv());
    let usual = folders.flat_map(|folder| USUAL.map(|name| folder.join(name)));
    let dotenvs: BTreeMap<_, _> =
        usual.filter_map(|path| Some((path.clone(), open(path.clone(), shows(&path))?))).collect();
    let places = places.clone();
    let search = policy.exfil().dotenv();
    let visibility = view.map(JailFiles::values_in_project);
    let shows = move |path: &Path, value: &str| visibility.as_ref().is_none_or(|shows| shows(path, value));

    // git replaces its index by a rename, so this stays as it is now, whatever the jail adds.
    let index = places
        .project
        .git_folder()
        .ok()
        .flatten()
        .map(|git| store::open_no_follow(&git.join("index"), OFlags::RDONLY));
    Ok(Box::new(move || {
        let named = watched.iter().flat_map(|file| values(file, every_value(&file.bytes), &places, &shows));
        let found = search.then(|| dotenv_secrets(&places, dotenvs, index, &shows, finder.as_deref()));
        let mut all = Vec::from_iter(named.chain(found.into_iter().flatten()));
        for (label, value) in finder.iter().filter(|_| search).flat_map(|finder| finder.local_values()) {
            let watched =
                secret_in("SECRET", &value).and_then(|value| Watched::new(&label, value.as_bytes()));
            let is_new = |new: &Arc<Watched>| {
                all.iter().all(|it| it.finding().fingerprint != new.finding().fingerprint)
            };
            let new = watched.filter(is_new);
            all.extend(new);
        }
        all
    }))
}

fn open(path: PathBuf, seen: bool) -> Option<WatchedFile> {
    Some(WatchedFile { bytes: store::read_no_follow(&path, MAX_FILE_BYTES).ok()??, path, seen })
}

fn values(
    file: &WatchedFile,
    named: Vec<(String, String)>,
    places: &Places,
    shows: &CanRead,
) -> Vec<Arc<Watched>> {
    let shown = name_of(file.path.strip_prefix(&places.project.root).unwrap_or(&file.path));
    let watch = |(name, value): &(String, String)| {
        let watch = if file.seen || shows(&file.path, value) { Watched::new } else { Watched::unseen };
        watch(&format!("{name} in {shown}"), value.as_bytes())
    };
    named.iter().filter_map(watch).collect()
}

/// Each value with a name that is safe to show.
fn every_value(bytes: &[u8]) -> Vec<(String, String)> {
    let mut found = Vec::new();
    match decode(bytes).exact().map(serde_json::from_str) {
        Some(Ok(json @ (Value::Object(_) | Value::Array(_)))) => strings("text", &json, &mut found),
        _ => {
            // A line of base64 can pass for an assignment of nothing.
            found = dotenv::values(bytes);
            found.retain(|(_, value)| !value.trim_matches('=').is_empty());
            let text = String::from_utf8_lossy(bytes);
            let lines = text
                .split(['\n', '\r'])
                .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
            let is_bare = |line: &&str| {
                !line.starts_with(['#', ';', '['])
                    && !line.starts_with("-----")
                    && dotenv::values(line.as_bytes())
                        .iter()
                        .all(|(_, value)| value.trim_matches('=').is_empty())
            };
            let is_assignment_of_nothing = |line: &&str| {
                line.strip_suffix('=')
                    .is_some_and(|name| name.contains('_') || !name.contains(char::is_lowercase))
            };
            found.extend(
                lines.filter(is_bare).filter(|line| !is_assignment_of_nothing(line)).map(|line| {
                    ("text".into(), line.trim_start_matches("- ").trim_matches(['"', '\'']).into())
                }),
            );
        }
    }
    let parts = |(name, value): (String, String)| match url_password(&value) {
        Some(password) => vec![(name, password)],
        None => value
            .lines()
            .filter(|line| !line.starts_with("-----"))
            .map(|line| (name.clone(), line.into()))
            .collect(),
    };
    found
        .into_iter()
        .flat_map(parts)
        .filter(|(_, value)| !PLAIN_SETTINGS.contains(&&*value.to_lowercase()))
        .collect()
}

fn strings(name: &str, json: &Value, found: &mut Vec<(String, String)>) {
    match json {
        Value::String(text) => found.push((name.escape_default().to_string(), text.clone())),
        Value::Array(items) => items.iter().for_each(|item| strings(name, item, found)),
        Value::Object(members) => members.iter().for_each(|(name, member)| strings(name, member, found)),
        _ => {}
    }
}

fn url_password(value: &str) -> Option<String> {
    let authority = value.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1.into())
}

fn dotenv_secrets(
    places: &Places,
    mut files: BTreeMap<PathBuf, WatchedFile>,
    index: Option<std::io::Result<std::fs::File>>,
    shows: &CanRead,
    finder: Option<&SecretFinder>,
) -> Vec<Arc<Watched>> {
    let root = &places.project.root;
    let is_dotenv = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b".env") || name.as_bytes().ends_with(b".env"))
    };
    for path in walk::files(root, MAX_DEPTH).take(MAX_ENTRIES).filter(|it| is_dotenv(it) || is_rails_key(it))
    {
        if !files.contains_key(&path) {
            files.extend(open(path.clone(), false).map(|file| (path, file)));
        }
    }
    for path in finder.iter().flat_map(|finder| finder.ever_covered()).filter(is_dotenv) {
        if !files.contains_key(&path) {
            files.extend(open(path.clone(), false).map(|file| (path, file)));
        }
    }
    if files.is_empty() {
        return Vec::new();
    }
    let index = index.and_then(|index| store::read_opened(index, MAX_INDEX_BYTES).ok()?);
    let is_public = |file: &&WatchedFile| {
        let is_template =
            file.path.extension().is_some_and(|end| TEMPLATES.iter().any(|template| end == *template));
        is_template
            || index
                .as_ref()
                .zip(file.path.strip_prefix(root).ok())
                .is_some_and(|(index, path)| is_tracked(index, path))
    };
    let (public, private): (Vec<&WatchedFile>, Vec<&WatchedFile>) = files.values().partition(is_public);
    let known =
        Vec::from_iter(public.iter().flat_map(|file| dotenv::values(&file.bytes)).map(|(_, value)| value));
    let secrets = |file: &WatchedFile| {
        if is_rails_key(&file.path) {
            return values(file, every_value(&file.bytes), places, shows);
        }
        let assigned = dotenv::values(&file.bytes).into_iter().filter(|(_, value)| !known.contains(value));
        // dotenv libraries disagree on whether `#` ends a value.
        let readings = assigned.flat_map(|(name, value)| {
            let start = value
                .split_once('#')
                .filter(|_| !value.contains("://"))
                .map(|(start, _)| (name.clone(), start.to_owned()));
            start.into_iter().chain([(name, value)])
        });
        let secrets = readings.flat_map(|(name, value)| {
            let parts = secret_parts(&name, &value);
            Vec::from_iter(parts.into_iter().map(|part| (name.clone(), part)))
        });
        let secrets = secrets.filter(|(_, value)| !finder.is_some_and(|finder| finder.is_public(value)));
        values(file, secrets.collect(), places, shows)
    };
    private.into_iter().flat_map(secrets).collect()
}

/// Rails decrypts its credentials with such a file, so the jail needs the real one.
fn is_rails_key(path: &Path) -> bool {
    let is_for_a_stage = path.parent().is_some_and(|folder| folder.ends_with("config/credentials"));
    path.ends_with("config/master.key")
        || is_for_a_stage && path.extension().is_some_and(|ending| ending == "key")
}

/// An entry of git's index has its path between the path's length and a NUL.
fn is_tracked(index: &[u8], path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    memchr::memmem::find(index, &[&[path.len() as u8], path, b"\0"].concat()).is_some()
}

/// The jail sees the rest of a URL, a list or a JSON value, and must be able to send that.
fn secret_parts(name: &str, value: &str) -> Vec<String> {
    let parts = Vec::from_iter(secrets_in(name, value, None).into_iter().map(|secret| secret.text));
    match parts.iter().all(|part| part == value) {
        true => Vec::from_iter(secret_in(name, value)),
        false => parts.iter().filter_map(|part| secret_in("SECRET", part)).collect(),
    }
}

/// What a setting holds that looks secret. Words such as `changeme` and `dev-secret` are in code and docs too.
fn secret_in(name: &str, value: &str) -> Option<String> {
    let password = url_password(value);
    if password.is_none() && is_for_browsers(name, value) {
        return None;
    }
    let is_named = password.is_some() || sensitive::is_secret(name, value);
    let value = password.unwrap_or_else(|| value.to_owned());
    let kinds = [char::is_numeric, char::is_lowercase, char::is_uppercase].map(|kind| value.contains(kind));
    let is_words = matches!(kinds, [false, false, _] | [false, _, false])
        && (value.len() < 20
            || value.to_lowercase().contains("your")
            || value.to_lowercase().contains("change"));
    let is_random = sensitive::is_token(&value) && kinds == [true; 3] && !value.contains('.');
    let is_public = ["PUBLIC", "PUBLISHABLE"].iter().any(|word| name.contains(word)) || name.ends_with("_ID");
    let is_reference = value.starts_with(['/', '~', '<'])
        || value.starts_with("./")
        || value.starts_with("${")
        || value.starts_with("op://");
    let is_address = value.contains("://");
    let is_common = value.len() < MIN_VALUE_BYTES
        || PLAIN_SETTINGS.contains(&value.to_lowercase().trim_end_matches(|c: char| !c.is_alphabetic()));
    ((is_named || is_random)
        && !(is_words || is_public || is_reference || is_address || is_common || is_dummy(&value)))
    .then_some(value)
}
