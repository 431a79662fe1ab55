//! Reads where the programs on `PATH` really are, and what they start. A version manager has hundreds of shims.

use std::collections::HashMap;
use std::fs::DirEntry;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use host::places::Places;
use host::resolve::{Resolved, resolve};
use host::store;
use rustix::fs::OFlags;

/// Large or slow to list, and no package links from there into a home.
const NOT_SEARCHED: [&str; 6] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix", "/mnt/c"];
/// Further programs are not shown; `--ro` adds them.
pub(crate) const MAX_PROGRAMS: usize = 20_000;
/// How far into a script the programs that it starts are looked for.
const SCRIPT_HEAD_BYTES: usize = 2048;

/// An executable file.
#[derive(Clone)]
pub(crate) struct Program {
    pub found: Resolved,
    /// The paths in home that a script names at its start: its interpreter, or what it wraps.
    pub starts: Vec<PathBuf>,
}

impl Program {
    /// `None` unless `path` is absolute and leads to an executable file.
    pub fn at(path: &Path, places: &Places) -> Option<Self> {
        Self::read(path.is_absolute().then(|| resolve(path))?, places)
    }

    fn read(found: Resolved, places: &Places) -> Option<Self> {
        found.path.symlink_metadata().ok().filter(|it| it.is_file() && it.mode() & 0o111 != 0)?;
        let mut head = [0; SCRIPT_HEAD_BYTES];
        let read =
            store::open_no_follow(&found.path, OFlags::RDONLY).and_then(|mut file| file.read(&mut head));
        let text = head[..read.unwrap_or(0)].strip_prefix(b"#!").unwrap_or_default();
        let words = text.split(u8::is_ascii_whitespace).filter(|word| word.contains(&b'/'));
        let words = words.map(|word| String::from_utf8_lossy(word).replace(['"', '\''], ""));
        let paths = words.map(|word| places.expand(&word, Path::new("")));
        let homes = [&places.home, &places.home_as_named];
        let starts = paths.filter(|path| homes.iter().any(|home| path.starts_with(home))).collect();
        Some(Self { found, starts })
    }
}

/// The programs in the folders of the user's `PATH`. It needs no policy, so it can be made while that is read.
pub struct ProgramSurvey(HashMap<PathBuf, Vec<Program>>);

impl ProgramSurvey {
    /// Reads each folder that is worth it.
    pub fn of_path(places: &Places) -> Self {
        let (path, mut folders) = (std::env::var_os("PATH").unwrap_or_default(), HashMap::new());
        for folder in std::env::split_paths(&path).filter(|folder| folder.is_absolute()) {
            folders.entry(resolve(&folder).path).or_insert_with_key(|real| list(real, places));
        }
        Self(folders)
    }

    /// The programs in `folder`, which is a real path. One that is not on `PATH` is read now.
    pub(crate) fn in_folder(&self, folder: &Path, places: &Places) -> Vec<Program> {
        self.0.get(folder).cloned().unwrap_or_else(|| list(folder, places))
    }
}

/// Whether the programs in this folder are looked at.
pub(crate) fn is_searched(folder: &Path) -> bool {
    !NOT_SEARCHED.iter().any(|system| folder.starts_with(system))
}

fn list(folder: &Path, places: &Places) -> Vec<Program> {
    let entries = is_searched(folder).then(|| folder.read_dir().ok()).flatten().into_iter().flatten();
    let program = |entry: DirEntry| match entry.file_type().ok()?.is_file() {
        true => Program::read(Resolved { path: entry.path(), exists: true, links: Vec::new() }, places),
        false => Program::at(&entry.path(), places),
    };
    entries.flatten().take(MAX_PROGRAMS).filter_map(program).collect()
}
