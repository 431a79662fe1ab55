//! Reads a secret from a file: all of it, one string of its JSON, or one variable of a .env.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use policy::{Part, Policy};
use rustix::fs::OFlags;
use serde_json::Value;

use super::{NoValue, dotenv, gemini_store, key_helper};
use host::cloud::aws;
use host::helper::{Helpers, readable};
use host::json::{filled, parse_json};
use host::json_parts;
use host::places::Places;
use host::relocation::moved;
use host::resolve::{Resolved, resolve};
use host::store;
use host::text::decode;

/// A .env with certificates in it has tens of KiB, and an agent's settings grow to tens of MiB.
const MAX_SOURCE_BYTES: usize = 128 << 20;

/// A named pipe is not read beyond this, since its writer may never stop.
const MAX_PIPE_BYTES: u64 = 1 << 20;
/// For a program to open a pipe's other end, and then for it to write, which may wait for the user's approval.
const WRITER_WAIT: Duration = Duration::from_secs(2);
const PIPE_WAIT: Duration = Duration::from_secs(120);

/// A file that the policy names as a source, whether or not it gave the value.
pub struct SourceFile {
    /// The name of the secret.
    pub secret: String,
    /// As the policy names it, made absolute.
    pub named: PathBuf,
    /// The same with symlinks resolved.
    pub path: PathBuf,
    /// Where in the file the value is.
    pub part: Part,
    /// Its bytes, real values included. `None` if it could not be read.
    pub contents: Option<Vec<u8>>,
}

impl SourceFile {
    pub(super) fn read(
        secret: &str,
        (name, part): (&str, &Part),
        places: &Places,
        policy: &Policy,
        earlier: &[Self],
    ) -> (Option<Self>, Result<String, NoValue>) {
        // A variable such as COPILOT_HOME moves the file that a profile names.
        let is_agents = policy
            .secrets()
            .iter()
            .any(|rule| rule.name == secret && rule.origin.to_string().starts_with("profile "));
        let is_moved = is_agents || matches!(part, Part::Command(_)) && name.starts_with("~/");
        let named = if is_moved { moved(name, places) } else { places.expand(name, &places.project.root) };
        let Resolved { path, links, .. } = resolve(&named);
        let mut folders = links.iter().filter_map(|(link, _)| Some((link, link.parent()?)));
        if let Some((link, _)) =
            folders.find(|(_, folder)| Helpers::new(places, policy).jail_can_change(folder))
        {
            let why = format!(
                "is reached through {link:?}, a symlink that a jail could have made; if you mean {path:?}, name that"
            );
            return (None, Err(NoValue::Broken(why)));
        }
        // A password manager may ask the user at each read of its pipe.
        let read = match earlier.iter().find(|file| file.path == path && file.contents.is_some()) {
            Some(file) => Ok(file.contents.clone()),
            None if host::store::is_pipe(&path) => read_pipe(&path).map(Some),
            None => store::read_no_follow(&path, MAX_SOURCE_BYTES),
        };
        let contents = match read {
            Ok(Some(bytes)) => Ok(utf16_to_utf8(bytes)),
            Ok(None) => Err(NoValue::Unset("does not exist".into())),
            Err(cause) => Err(NoValue::Broken(format!("cannot be read: {cause}"))),
        };
        let value = contents.as_ref().map_err(NoValue::clone).and_then(|bytes| extract(bytes, part));
        let value = match part {
            Part::Command(_) => value.and_then(|command| key_helper::vetted(&named, command, places, policy)),
            Part::GeminiKey => value.and_then(|text| gemini_store::key_in(&text)),
            _ => value,
        };
        (
            Some(Self { secret: secret.into(), named, path, part: part.clone(), contents: contents.ok() }),
            value,
        )
    }

    /// Whether the value comes from a command or the keyring, given what [`Self::read`] found in the file.
    pub(super) fn is_left_for_later(&self, found: &Result<String, NoValue>) -> bool {
        match (&self.part, found) {
            (Part::Command(_), Ok(command)) => !command.trim().is_empty(),
            (Part::GeminiKey, Err(NoValue::Unset(_))) => gemini_store::may_be_in_keyring(&self.named),
            _ => false,
        }
    }

    /// The contents, if they are JSON.
    pub fn json(&self) -> Option<Value> {
        parse_json(decode(self.contents.as_ref()?).exact()?.as_bytes())
    }

    /// The object that holds the value, with those on the way to it, if the contents are JSON.
    pub fn json_around_value(&self) -> Option<Value> {
        let Part::Json(pointer) = &self.part else { return self.json() };
        let way = json_parts::steps(pointer);
        // Its siblings are wanted, but not what is in them.
        let keeps = |path: &[String]| way.starts_with(&path[..path.len() - 1]);
        json_parts::parse_keeping(decode(self.contents.as_ref()?).exact()?, &keeps)
            .ok()
            .or_else(|| self.json())
    }
}

/// What a password manager writes to a named pipe.
pub fn read_pipe(path: &Path) -> io::Result<Vec<u8>> {
    let mut pipe = store::open_no_follow(path, OFlags::RDONLY)?.take(MAX_PIPE_BYTES);
    let mut bytes = Vec::new();
    let began = Instant::now();
    loop {
        match pipe.read_to_end(&mut bytes) {
            Ok(_) if !bytes.is_empty() => return Ok(bytes),
            Ok(_) if began.elapsed() > WRITER_WAIT => {
                return Err(io::Error::other(
                    "nothing writes to this pipe; start or unlock the program that should",
                ));
            }
            Ok(_) => std::thread::sleep(WRITER_WAIT / 100),
            Err(wait) if wait.kind() == io::ErrorKind::WouldBlock => {
                readable(pipe.get_ref(), began + PIPE_WAIT)?
            }
            Err(cause) => return Err(cause),
        }
    }
}

/// A UTF-16 file as UTF-8. Any other keeps each of its bytes, so that an edit can be written back around them.
pub fn utf16_to_utf8(bytes: Vec<u8>) -> Vec<u8> {
    let decoded = decode(&bytes);
    if decoded.is_utf16 { decoded.text.into_owned().into() } else { bytes }
}

fn extract(bytes: &[u8], part: &Part) -> Result<String, NoValue> {
    let decoded = decode(bytes);
    let text = decoded.exact().ok_or_else(NoValue::not_utf8);
    match part {
        _ if decoded.text.trim_ascii().is_empty() => Err(NoValue::Unset("is empty".into())),
        Part::Whole | Part::GeminiKey => Ok(text?.into()),
        Part::Dotenv(key) => dotenv::value(bytes, key),
        Part::Profile { profile, key } => {
            // The file may be either of the two, which name their sections differently.
            let profiles = aws::profiles(text.clone()?, text?);
            let value = profiles.get(profile).and_then(|settings| aws::word(settings, &key.to_lowercase()));
            value.map(Into::into).ok_or_else(|| NoValue::Unset("is not set there".into()))
        }
        Part::Json(pointer) | Part::Command(pointer) => {
            let text = text?;
            // A pointer that is filled in from the file may need any part of it.
            let wanted = if pointer.contains("{/") { "" } else { pointer };
            // The strict parser says where a fault is.
            let json = json_parts::parse_at(text, &[wanted])
                .or_else(|error| parse_json(text.as_bytes()).ok_or(error));
            let json = json.map_err(|error| {
                NoValue::Broken(format!(
                    "is not valid JSON at line {}, column {}",
                    error.line(),
                    error.column()
                ))
            })?;
            let pointer = filled(pointer, &json, json_parts::step);
            match pointer.and_then(|pointer| json.pointer(&pointer)) {
                Some(Value::String(value)) => Ok(value.clone()),
                None | Some(Value::Null) => Err(NoValue::Unset("is not set there".into())),
                Some(_) => Err(NoValue::Broken("is not a string; point at the key itself".into())),
            }
        }
    }
}
