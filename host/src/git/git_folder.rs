//! The layout of a git folder, read without git. A jail may have written any of it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git_config::MAX_CONFIG_BYTES;
use crate::resolve::resolve_from;
use crate::store;

/// While a jail runs, each of [`CONFIGS`] is a symlink into this subfolder; see `protect/claims.rs`.
pub const CONFIG_FOLDER: &str = "egressjail";
/// The config files in a git folder.
pub const CONFIGS: [&str; 2] = ["config", "config.worktree"];
/// A `commondir` that names its own folder. libgit2 takes a path as relative only if it starts so.
pub const OWN_COMMON_FOLDER: &[u8] = b"./\n";
/// A larger `.git` or `commondir` file counts as empty.
const MAX_POINTER_BYTES: usize = 8192;

/// A work tree's git folders, which are one and the same unless it is a linked work tree.
pub struct GitFolders {
    /// The folder with `HEAD` and the index.
    pub own: PathBuf,
    /// The folder with the objects, the refs and the config.
    pub common: PathBuf,
}

/// Where the `.git` of `work_tree`, a path without symlinks, leads.
pub fn of(work_tree: &Path) -> Option<GitFolders> {
    let text = read_pointer(&work_tree.join(".git"));
    let own = resolve_from(work_tree, pointer(&text).unwrap_or(Path::new(".git")));
    own.exists.then(|| GitFolders { common: common_folder(&own.path), own: own.path })
}

/// Where the `commondir` of a git folder leads, or that folder itself if it has none.
pub fn common_folder(own: &Path) -> PathBuf {
    let text = read_pointer(&own.join("commondir"));
    resolve_from(own, path_in(&text)).path
}

/// The git folder that the file `dot_git` names, if that exists. `None` for a `.git` that is no regular file.
pub fn named_by(dot_git: &Path) -> Option<PathBuf> {
    dot_git.parent()?.join(pointer(&read_pointer(dot_git))?).canonicalize().ok()
}

/// The `.git` file that the git folder of a linked work tree names in turn, if that exists.
pub(crate) fn dot_git_of(own: &Path) -> Option<PathBuf> {
    let named = own.join(path_in(&read_pointer(&own.join("gitdir"))));
    named.canonicalize().ok().filter(|path| path.ends_with(".git"))
}

fn read_pointer(file: &Path) -> Vec<u8> {
    store::read_no_follow(file, MAX_POINTER_BYTES).ok().flatten().unwrap_or_default()
}

/// The path in the text of a `.git` file.
pub fn pointer(text: &[u8]) -> Option<&Path> {
    text.strip_prefix(b"gitdir: ").filter(|named| !named.contains(&0)).map(path_in)
}

/// The path in the text of a `commondir` or `gitdir` file. It may hold blanks and newlines, but for those that end it.
pub fn path_in(text: &[u8]) -> &Path {
    let end = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    Path::new(OsStr::from_bytes(&text[..end]))
}

/// What the symlink of one of [`CONFIGS`] holds.
pub fn config_link(name: impl AsRef<Path>) -> PathBuf {
    Path::new(CONFIG_FOLDER).join(name)
}

/// Where the file with a git folder's config is now.
pub fn config_path(git: &Path) -> PathBuf {
    let is_linked = git.join("config").read_link().is_ok_and(|target| target == config_link("config"));
    git.join(if is_linked { config_link("config") } else { "config".into() })
}

/// Reads a git folder's config, wherever a running jail has put it. `None` if there is none.
pub fn read_config(git: &Path) -> io::Result<Option<Vec<u8>>> {
    let read = || store::read_no_follow(&config_path(git), MAX_CONFIG_BYTES);
    // A jail that starts or ends just now moves the file.
    read().ok().flatten().map_or_else(read, |bytes| Ok(Some(bytes)))
}

/// The last value of a key in a git folder's config.
pub fn setting(git: &Path, section: &str, key: &str) -> Option<String> {
    let settings = crate::git::git_config::parse(&String::from_utf8_lossy(&read_config(git).ok()??));
    settings.into_iter().rfind(|it| it.section == section && it.key == key).map(|it| it.value)
}

/// Whether the repository names its objects by SHA-256.
pub fn is_sha256(git: &Path) -> bool {
    setting(git, "extensions", "objectformat").as_deref() == Some("sha256")
}

/// Whether `path` is where git or git-lfs keeps an object, which is named for its contents and never rewritten.
pub fn is_object(path: &Path) -> bool {
    let is_id = |name: &OsStr| name.as_bytes().iter().filter(|byte| byte.is_ascii_hexdigit()).count() >= 38;
    path.file_name().is_some_and(is_id)
        && path.ancestors().skip(2).take(2).any(|above| above.ends_with("objects"))
}
