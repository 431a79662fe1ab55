//! What was decided about each value when the project first had it, in `values/ID` in the state folder.
//!
//! A verdict stands, because a jail can change what it rests on: it could commit a value that it can read, or write
//! `DB_HOST=localhost` beside one that it cannot.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};

use super::finder::Setting;
use host::git::git_folder;
use host::helper;
use host::helper::Helpers;
use host::places::Places;
use host::scratch_git::ScratchGit;
use host::sensitive::SHORTEST_SEARCHED;
use host::store;

/// About half a million values.
const MAX_BYTES: usize = 16 << 20;
/// For git to search the tracked files. After that a value counts as not being in any.
const SEARCH_WAIT: Duration = Duration::from_secs(15);
const FIRST_LINE: &str = "version 1";
/// Starts the line of a file that has been covered. The path follows, with `%XX` escapes.
const COVERED: u8 = b'f';

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Verdict {
    /// A tracked file has it, or a jail wrote it.
    Public = b'p',
    /// The jail gets it, and the scan keeps it from leaving.
    Local = b'l',
    Hidden = b'h',
    /// It has stood for a secret.
    Placeholder = b's',
}

pub struct Verdicts {
    /// `None` for a jail that saves nothing.
    file: Option<PathBuf>,
    by_digest: HashMap<String, Verdict>,
    /// The files that have been covered.
    pub covered: HashSet<PathBuf>,
}

fn digest_of(value: &str) -> String {
    store::hex(&digest(&SHA256, value.as_bytes()).as_ref()[..16])
}

impl Verdicts {
    /// A line that cannot be read is passed over, and its value is judged anew.
    pub fn open(places: &Places) -> Self {
        let file = places.lasting_state.join("values").join(places.project.id());
        let text = store::read(&file, MAX_BYTES).ok().flatten().unwrap_or_default();
        let (mut by_digest, mut covered) = (HashMap::new(), HashSet::new());
        for line in text.split(|byte| *byte == b'\n') {
            let [kind, b' ', rest @ ..] = line else { continue };
            let all = [Verdict::Public, Verdict::Local, Verdict::Hidden, Verdict::Placeholder];
            if let Some(verdict) = all.into_iter().find(|verdict| *verdict as u8 == *kind) {
                by_digest.insert(String::from_utf8_lossy(rest).into(), verdict);
            } else if *kind == COVERED {
                covered.insert(
                    OsStr::from_bytes(&Vec::from_iter(percent_encoding::percent_decode(rest))).into(),
                );
            }
        }
        Self { file: (places.state == places.lasting_state).then_some(file), by_digest, covered }
    }

    pub fn get(&self, value: &str) -> Option<Verdict> {
        self.by_digest.get(&digest_of(value)).copied()
    }

    pub fn set(&mut self, value: &str, verdict: Verdict) {
        let digest = digest_of(value);
        if self.by_digest.insert(digest.clone(), verdict) != Some(verdict) {
            self.append(verdict as u8, &digest);
        }
    }

    pub fn note_covered(&mut self, path: &Path) {
        if self.covered.insert(path.to_owned()) {
            let escaped = percent_encoding::percent_encode(
                path.as_os_str().as_bytes(),
                percent_encoding::NON_ALPHANUMERIC,
            );
            self.append(COVERED, &escaped.to_string());
        }
    }

    /// If this fails, the verdict holds for this run, and the next one judges anew.
    fn append(&self, kind: u8, text: &str) {
        let append = |path: &PathBuf| {
            store::create_folders(path.parent().unwrap_or(path))?;
            let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
            let head = if file.metadata()?.len() == 0 { FIRST_LINE } else { "" };
            file.write_all(format!("{head}\n{} {text}", char::from(kind)).as_bytes())
        };
        let _ = self.file.as_ref().map(append);
    }
}

/// What a tracked file must have for the `secret` of this setting to be public. A short one turns up anywhere by chance,
/// so it counts only in its own assignment.
pub fn spellings(Setting { name, value, .. }: &Setting, secret: &str) -> Vec<String> {
    let mut all = match secret.len() >= SHORTEST_SEARCHED {
        true => vec![secret.to_owned()],
        false => {
            ["=", "=\"", "='", ": ", ": \"", ": '"].map(|between| format!("{name}{between}{value}")).into()
        }
    };
    all.retain(|text| !text.contains('\n'));
    all
}

/// Those of `values` that a file in git's index has.
pub fn in_tracked_files(
    places: &Places,
    helpers: &Helpers,
    values: &[String],
) -> io::Result<HashSet<String>> {
    let Some(folders) = git_folder::of(&places.project.root).filter(|git| git.own.join("index").is_file())
    else {
        return Ok(HashSet::new());
    };
    let is_sha256 =
        git_folder::setting(&folders.common, "extensions", "objectformat").is_some_and(|it| it == "sha256");
    let git = ScratchGit::new(helpers, &places.state.join("pushes"), is_sha256, "256m")?;
    let mut patterns = tempfile::tempfile_in(&git.folder)?;
    patterns.write_all(values.join("\n").as_bytes())?;
    patterns.rewind()?;
    let mut search = git.command(&["grep", "--cached", "-I", "-h", "-o", "-F", "-f", "-"]);
    search
        .env("GIT_INDEX_FILE", folders.own.join("index"))
        .env("GIT_OBJECT_DIRECTORY", folders.common.join("objects"));
    search.stdin(patterns);
    Ok(helper::output(search, helper::Stream::Stdout, SEARCH_WAIT)?.lines().map(Into::into).collect())
}
