//! Shows more of the host to a jail that is running: for `egressjail share`, and for a file that is dragged onto the
//! terminal.

pub mod dependencies;
pub mod local;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use jail::InitChannel;
use parking_lot::Mutex;
use rustix::fs::{CWD, FileType, Mode, mkdirat, mknodat, symlinkat};

use crate::share_rules::{ShareRules, ShareablePath};
use host::notices::Notices;
use host::places::Places;
use host::resolve::{absolute, resolve};
use host::store;
use host::throwaway::TemporaryState;

/// Each is a mount.
const MAX_SHARED: usize = 1024;
/// Hidden paths that programs are told of in one run.
const MAX_EXPLAINED: usize = 200;
/// Of a program's arguments, and of the words in each, since one may be a shell's whole command.
const MAX_WORDS: usize = 64;
/// The kernel takes no longer path, so longer text is not taken for one.
const MAX_PATH_BYTES: usize = 4096;

/// Mounts paths of the host, read-only, into one running jail.
pub struct PathSharer {
    rules: ShareRules,
    places: Arc<Places>,
    notices: Arc<Notices>,
    init_channel: InitChannel,
    state: Mutex<ShareHistory>,
    /// The symlinks at the top of the project that lead out of it, by name.
    links: OnceLock<HashMap<String, PathBuf>>,
}

#[derive(Default)]
struct ShareHistory {
    shared: Vec<PathBuf>,
    /// What was made in the jail to be mounted on, parents first.
    made: Vec<PathBuf>,
    /// Holds the top layer of each shared folder.
    masks: Option<TemporaryState>,
    explained: HashSet<PathBuf>,
    /// The packages outside the project that the manifests of one ecosystem in one folder name.
    dependencies: HashMap<(usize, PathBuf), Vec<PathBuf>>,
}

impl PathSharer {
    /// `init_channel` leads to the jail's init, which makes the mounts.
    pub fn new(
        rules: ShareRules,
        places: &Arc<Places>,
        notices: &Arc<Notices>,
        init_channel: InitChannel,
    ) -> Arc<Self> {
        Arc::new(Self {
            rules,
            places: places.clone(),
            notices: notices.clone(),
            init_channel,
            state: Mutex::default(),
            links: OnceLock::new(),
        })
    }

    /// Shows `named`, and returns whether the jail lacked it. The error completes "... cannot be shown: ".
    pub fn share(&self, named: &Path) -> Result<bool, String> {
        let state = &mut *self.state.lock();
        let real = named.canonicalize().map_err(|cause| cause.to_string())?;
        if state.shared.iter().any(|shared| real.starts_with(shared) && shared.is_dir())
            || self.has_same(&real)
        {
            return Ok(false);
        }
        let shareable = self.rules.check(named)?;
        if state.shared.len() >= MAX_SHARED {
            return Err(format!("this jail has been shown {MAX_SHARED} paths; start it again"));
        }
        self.mount(state, &shareable)
            .map_err(|cause| format!("{cause}; start the jail with `--ro PATH` instead"))?;
        self.notices.always(format!("{:?} is now shown to the jail, read-only", shareable.path));
        state.shared.push(shareable.path);
        Ok(true)
    }

    /// Whether the jail sees the host's own file or folder there. A folder of an overlay does not tell.
    fn has_same(&self, real: &Path) -> bool {
        let in_jail = || {
            let folder = self.init_channel.folder(real.parent()?).ok()??;
            store::link_to(&folder).join(real.file_name()?).symlink_metadata().ok()
        };
        in_jail().zip(real.metadata().ok()).is_some_and(|(own, real)| {
            let is_alike = own.len() == real.len() && own.modified().ok() == real.modified().ok();
            real.is_file() && is_alike || (own.dev(), own.ino()) == (real.dev(), real.ino())
        })
    }

    fn mount(
        &self,
        state: &mut ShareHistory,
        ShareablePath { path, links, covers }: &ShareablePath,
    ) -> io::Result<()> {
        let is_folder = path.is_dir();
        self.create_in_jail(state, path, &|at, name| match is_folder {
            true => mkdirat(at, name, Mode::from(0o700)),
            false => mknodat(at, name, FileType::RegularFile, Mode::from(0o600), 0),
        })?;
        for (link, target) in links {
            // Where this fails, the real path still works.
            let _ = self.create_in_jail(state, link, &|at, name| symlinkat(target, at, name));
        }
        if !is_folder {
            return self.init_channel.mount(path, path, false);
        }
        if state.masks.is_none() {
            state.masks = Some(TemporaryState::new(&self.places).map_err(io::Error::other)?);
        }
        let masks = state.masks.as_ref().ok_or(io::ErrorKind::NotFound)?.folder.canonicalize()?;
        let mask = tempfile::tempdir_in(masks)?.keep();
        for (covered, text) in covers {
            // What lies in a hidden folder needs no cover of its own.
            if covers.iter().any(|(above, _)| covered.starts_with(above) && above != covered) {
                continue;
            }
            let at = mask.join(covered.strip_prefix(path).map_err(io::Error::other)?);
            store::create_folders(at.parent().unwrap_or(&mask))?;
            match text {
                _ if at.symlink_metadata().is_ok() => {}
                Some(text) => fs::write(at, text)?,
                None => mknodat(CWD, at, FileType::CharacterDevice, Mode::empty(), 0)?,
            }
        }
        self.init_channel.overlay(&mask, path)
    }

    /// Has `make` create `path` in the jail, unless something is there, after the folders above it.
    fn create_in_jail(
        &self,
        state: &mut ShareHistory,
        path: &Path,
        make: &dyn Fn(&std::os::fd::OwnedFd, &OsStr) -> rustix::io::Result<()>,
    ) -> io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        if self.init_channel.folder(parent)?.is_none() {
            self.create_in_jail(state, parent, &|at, name| mkdirat(at, name, Mode::from(0o700)))?;
        }
        let folder = self
            .init_channel
            .folder(parent)?
            .ok_or_else(|| io::Error::other("the jail has a file of its own in the way"))?;
        match make(&folder, name) {
            Err(rustix::io::Errno::EXIST) => Ok(()),
            made => Ok(made.map(|()| state.made.push(path.into()))?),
        }
    }

    /// The jail must have ended. Returns what was made in it to be mounted on, parents first.
    pub fn finish(&self) -> Vec<PathBuf> {
        std::mem::take(&mut *self.state.lock()).made
    }

    /// Shares the file that `input` names, if it is exactly one path. Called with what the keyboard has sent, before
    /// the jail gets it.
    pub fn take_paste(&self, input: &[u8]) {
        let Some(path) = pasted_path(input, &self.places.home).filter(|path| path.exists()) else { return };
        if let Err(why) = self.share(&path) {
            self.notices.once(path.display().to_string(), || format!("{path:?} is not shown: {why}"));
        }
    }

    /// Called while `pid` waits in `execve`, in `folder`. Returns a line for its stderr if it names a hidden path.
    pub fn before_exec(&self, pid: u32, arguments: &[String], folder: &Path) -> Option<String> {
        let home = self.rules.home.to_str().filter(|_| self.rules.is_partial())?;
        let project = &self.places.project.root;
        let is_in_project = folder.starts_with(project);
        let links = self.links.get_or_init(|| links_out_of(project));
        let linked = |word: &str| {
            links.get(word.trim_start_matches("./").split('/').next()?).filter(|_| folder == project)
        };
        let may_leave = |word: &&str| {
            ["..", "~/", "/tmp/", home].iter().any(|it| word.contains(it))
                || !is_in_project
                || linked(word).is_some()
        };
        let arguments = arguments.iter().skip(1).take(MAX_WORDS).map(String::as_str).filter(may_leave);
        let words = arguments.flat_map(|argument| {
            let words =
                argument.split([' ', '\n', '"', '\'', '=', ';', '(', ')']).filter(may_leave).take(MAX_WORDS);
            [argument].into_iter().chain(words).filter(|word| word.len() < MAX_PATH_BYTES)
        });
        let paths = words.map(|word| {
            linked(word)
                .cloned()
                .unwrap_or_else(|| absolute(folder, &self.places.expand(word, Path::new(""))))
        });
        let root = PathBuf::from(format!("/proc/{pid}/root"));
        let mut found = paths
            .filter(|path| !path.starts_with(project))
            .filter_map(|path| self.rules.explain(&path, &root));
        let explained = &mut self.state.lock().explained;
        let (_, line) =
            found.find(|(path, _)| explained.len() < MAX_EXPLAINED && explained.insert(path.clone()))?;
        Some(line)
    }
}

fn links_out_of(project: &Path) -> HashMap<String, PathBuf> {
    let entries = project.read_dir().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let targets = links.map(|link| (link.file_name().to_string_lossy().into(), resolve(&link.path()).path));
    targets.filter(|(_, target)| !target.starts_with(project)).collect()
}

/// The path that `input` is, in any of the ways that terminals write a dropped file. Typing comes a key at a time.
fn pasted_path(input: &[u8], home: &Path) -> Option<PathBuf> {
    let pasted = input.strip_prefix(b"\x1b[200~").and_then(|rest| rest.strip_suffix(b"\x1b[201~"));
    let text = pasted.map_or(input.strip_suffix(b" ").unwrap_or(input), <[u8]>::trim_ascii);
    let text = str::from_utf8(text)
        .ok()
        .filter(|text| (4..MAX_PATH_BYTES).contains(&text.len()) && !text.contains(char::is_control))?;
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let plain: Vec<u8> = match (text.strip_prefix("file://"), within('\''), within('"')) {
        (Some(url), ..) => percent_encoding::percent_decode_str(&url[url.find('/')?..]).collect(),
        (_, Some(quoted), _) => quoted.replace(r"'\''", "'").into(),
        (.., quoted) => quoted
            .unwrap_or(text)
            .split(r"\\")
            .map(|part| part.replace('\\', ""))
            .collect::<Vec<_>>()
            .join("\\")
            .into(),
    };
    let path = Path::new(OsStr::from_bytes(&plain));
    Some(path.strip_prefix("~").map_or(path.into(), |below| home.join(below)))
        .filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_file_is_known_in_each_terminals_spelling() {
        let path = |input: &str| pasted_path(input.as_bytes(), Path::new("/home/me"));
        for input in [
            "/home/me/it's a.png",
            r"'/home/me/it'\''s a.png' ",
            r"/home/me/it\'s\ a.png",
            "\"~/it's a.png\"",
            "\x1b[200~file:///home/me/it's%20a.png\r\n\x1b[201~",
        ] {
            assert_eq!(path(input), Some("/home/me/it's a.png".into()), "{input}");
        }
        for input in ["/", "look at /tmp/a.png", "/tmp/a.png\r", "\x1b]l/tmp/a.png\x1b\\"] {
            assert_eq!(path(input), None, "{input}");
        }
    }
}
