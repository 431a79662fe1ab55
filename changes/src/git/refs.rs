//! Reads refs from their files, as the host has them and as the jail sees them through the layer.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::files::folder::{entries, exists, is_opaque};
use host::git::packed_refs;
use host::store;

/// A larger ref file counts as empty.
const MAX_REF_BYTES: usize = 4096;
/// Leaves room for a side name and `.lock` in a file's name.
const MAX_PART_BYTES: usize = 250;
const MAX_NAME_BYTES: usize = 1024;
/// With more refs, the commits stay in the layer.
const MAX_REFS: usize = 1_000_000;
/// Of `packed-refs`, a reflog or `shallow`.
pub(crate) const MAX_LIST_BYTES: usize = 256 << 20;

/// Full names, with an id or `ref: NAME`. A damaged ref has some other text.
pub type Refs = BTreeMap<String, String>;

/// All the refs in a git folder of the host.
pub fn on_host(folder: &Path) -> Result<Refs> {
    let mut refs = packed(folder)?;
    loose(None, Some(&folder.join("refs")), "refs", &mut refs)?;
    Ok(refs)
}

/// One ref of the host's, or its HEAD.
pub(crate) fn one(folder: &Path, name: &str) -> Result<Option<String>> {
    let path = folder.join(name);
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
        return Ok(Some(value(&path)));
    }
    Ok(packed(folder)?.remove(name))
}

pub(crate) fn value(path: &Path) -> String {
    let bytes = store::read_no_follow(path, MAX_REF_BYTES).ok().flatten().unwrap_or_default();
    String::from_utf8_lossy(bytes.trim_ascii()).into_owned()
}

/// The id that the text of a HEAD leads to. An unborn branch has none.
pub(crate) fn resolve<'a>(head: &'a str, refs: &'a Refs) -> Option<&'a str> {
    branch(head).map_or(Some(head), |name| refs.get(name).map(String::as_str))
}

/// The branch that the text of a HEAD names.
pub fn branch(head: &str) -> Option<&str> {
    head.strip_prefix("ref:").map(str::trim_start)
}

/// The lines of a reflog: the id that each moved to, and the rest.
pub(crate) fn log(path: &Path) -> Vec<(String, String)> {
    let bytes = store::read_no_follow(path, MAX_LIST_BYTES).ok().flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().filter_map(|line| line.split_once(' ')?.1.split_once(' '));
    lines.map(|(id, rest)| (id.into(), rest.into())).collect()
}

pub(crate) fn is_id(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// git's own rules, and no name that a command would take for an option, for HEAD or for an id.
pub(crate) fn is_valid(name: &str) -> bool {
    let bad_part = |part: &str| {
        part.is_empty() || part.len() > MAX_PART_BYTES || part.starts_with('.') || part.ends_with(".lock")
    };
    let short = name.splitn(3, '/').nth(2).unwrap_or("HEAD");
    let misleads = short.starts_with('-') || short == "HEAD" || is_id(short, 40) || is_id(short, 64);
    !(misleads
        || name.len() > MAX_NAME_BYTES
        || name.split('/').any(bad_part)
        || name.contains("..")
        || name.contains("@{")
        || name.ends_with('.')
        || name.chars().any(|c| c.is_control() || " ~^:?*[\\\u{fffd}".contains(c)))
}

/// Whether another ref is a folder of `name`, or is in the folder `name`.
pub(crate) fn collides(name: &str, refs: &Refs) -> bool {
    let folder = format!("{name}/");
    name.match_indices('/').any(|(end, _)| refs.contains_key(&name[..end]))
        || refs.range(folder.clone()..).next().is_some_and(|(other, _)| other.starts_with(&folder))
}

fn is_whiteout(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_char_device())
}

pub(crate) fn packed(folder: &Path) -> Result<Refs> {
    let path = folder.join("packed-refs");
    if !exists(&path) || is_whiteout(&path) {
        return Ok(Refs::new());
    }
    let bytes = store::read_no_follow(&path, MAX_LIST_BYTES).context("cannot read packed-refs")?;
    let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
    let refs: Refs = packed_refs::parse(&text).take(MAX_REFS + 1).collect();
    ensure!(refs.len() <= MAX_REFS, "there are more than {MAX_REFS} refs");
    Ok(refs)
}

/// Adds the refs at or below `name`, merging the two layers as overlayfs does.
pub(crate) fn loose(upper: Option<&Path>, lower: Option<&Path>, name: &str, refs: &mut Refs) -> Result<()> {
    let (upper, lower) = (upper.filter(|path| exists(path)), lower.filter(|path| exists(path)));
    let Some(top) = upper.or(lower).filter(|top| !is_whiteout(top)) else { return Ok(()) };
    ensure!(refs.len() <= MAX_REFS, "there are more than {MAX_REFS} refs");
    if !top.symlink_metadata()?.is_dir() || name.len() > MAX_NAME_BYTES {
        if !name.ends_with(".lock") {
            refs.insert(name.into(), value(top));
        }
        return Ok(());
    }
    let lower = lower.filter(|_| !upper.is_some_and(is_opaque));
    let mut children = BTreeSet::new();
    for folder in upper.into_iter().chain(lower) {
        children.extend(entries(folder).context("cannot list the refs")?.iter().map(|it| it.file_name()));
    }
    children.iter().try_for_each(|child| {
        let [upper, lower] = [upper, lower].map(|folder| folder.map(|folder| folder.join(child)));
        loose(upper.as_deref(), lower.as_deref(), &format!("{name}/{}", child.to_string_lossy()), refs)
    })
}

/// `refs/heads/a/b` is `heads` and `a/b`.
pub(crate) fn split(name: &str) -> (&str, &str) {
    let rest = name.strip_prefix("refs/").unwrap_or(name);
    rest.split_once('/').unwrap_or(("", rest))
}

pub(crate) fn describe(name: &str) -> String {
    match split(name) {
        ("heads", short) => format!("branch {short}"),
        ("tags", short) => format!("tag {short}"),
        _ => name.into(),
    }
}
