//! What a walk saw of the project, and the difference between two walks.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::stamp::Stamp;
use host::git::git_folder::{CONFIG_FOLDER, CONFIGS, OWN_COMMON_FOLDER};

/// Where a file's contents can be had again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kept {
    /// No copy was kept.
    #[default]
    Nowhere,
    /// In the store, under this name.
    Copy([u8; 32]),
    /// In git's objects, under this id.
    Blob(Box<[u8]>),
    /// A symlink's target.
    Target(OsString),
    /// A folder of dependencies or build output, whose files are not followed.
    Generated,
}

/// What a walk saw at one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// Its type, mode, size and times.
    pub stamp: Stamp,
    /// Where its contents can be had again.
    pub kept: Kept,
}

/// Anything but a folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) name: OsString,
    pub(crate) item: Item,
    /// The stamp was too fresh to prove, later on, that nothing has changed.
    pub(crate) is_fresh: bool,
}

/// A folder with all that is below it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Folder {
    /// The whole path, for a root.
    pub(crate) name: OsString,
    pub(crate) stamp: Stamp,
    /// The lists below hold for as long as the stamp does.
    pub(crate) is_listed: bool,
    /// It is, or is in, a folder of dependencies or build output. `files` then has only what may be protected or has
    /// a second name.
    pub(crate) is_generated: bool,
    pub(crate) is_too_deep: bool,
    /// Both are sorted by name.
    pub(crate) files: Vec<Entry>,
    pub(crate) folders: Vec<Folder>,
}

/// Every path of the project, as one walk saw it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The protected patterns by which the files of generated folders were chosen.
    pub(crate) list: String,
    /// The project, and then its git folder if that lies elsewhere.
    pub(crate) roots: Vec<Folder>,
    /// The folders of git's objects that hold the files kept as [`Kept::Blob`].
    pub(crate) object_folders: Vec<OsString>,
    /// Bytes added to the store since it was last swept.
    pub(crate) unswept: u64,
}

/// One path that differs between two snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// The absolute path.
    pub path: OsString,
    /// What was there, if anything.
    pub before: Option<Item>,
    /// What is there now, if anything.
    pub after: Option<Item>,
}

impl Change {
    /// The absolute path.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// The earlier item and the later one, as far as they exist.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.before.iter().chain(&self.after)
    }
}

impl Folder {
    pub(crate) fn file(&self, name: impl AsRef<OsStr>) -> Option<&Entry> {
        self.files.get(self.files.binary_search_by(|file| (*file.name).cmp(name.as_ref())).ok()?)
    }

    pub(crate) fn position(&self, name: &OsStr) -> Option<usize> {
        self.folders.binary_search_by(|folder| (*folder.name).cmp(name)).ok()
    }

    pub(crate) fn folder(&self, name: impl AsRef<OsStr>) -> Option<&Self> {
        self.folders.get(self.position(name.as_ref())?)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.file(name).is_some() || self.folder(name).is_some()
    }

    /// Parents first. `visit` returns whether to go into the folder.
    pub(crate) fn visit<'a>(&'a self, path: &mut PathBuf, visit: &mut impl FnMut(&Path, &'a Self) -> bool) {
        path.push(&self.name);
        if visit(path, self) {
            self.folders.iter().for_each(|folder| folder.visit(path, visit));
        }
        path.pop();
    }

    /// As it is without what a running jail puts in a git folder; see `protect/claims.rs`.
    fn unclaimed(&self) -> Cow<'_, Self> {
        let Some(configs) = self.folder(CONFIG_FOLDER).filter(|_| self.has("HEAD") || self.has("config"))
        else {
            return Cow::Borrowed(self);
        };
        let mut plain = self.clone();
        plain.folders.retain(|folder| folder.name != CONFIG_FOLDER);
        plain.files.retain_mut(|file| {
            if file.item.stamp.kind().is_symlink() && CONFIGS.iter().any(|name| file.name == *name) {
                let real = configs.file(&file.name).filter(|real| real.item.stamp.size > 0);
                return real.map(|real| file.clone_from(real)).is_some();
            }
            file.name != "commondir" || file.item.stamp.size != OWN_COMMON_FOLDER.len() as u64
        });
        Cow::Owned(plain)
    }

    fn item(&self) -> Item {
        Item { stamp: self.stamp, kept: if self.is_generated { Kept::Generated } else { Kept::Nowhere } }
    }
}

impl Snapshot {
    pub(crate) fn visit<'a>(&'a self, mut visit: impl FnMut(&Path, &'a Folder) -> bool) {
        self.roots.iter().for_each(|root| root.visit(&mut PathBuf::new(), &mut visit));
    }

    pub(crate) fn folder(&self, path: &Path) -> Option<&Folder> {
        let (root, inside) =
            self.roots.iter().find_map(|root| Some((root, path.strip_prefix(&root.name).ok()?)))?;
        inside.iter().try_fold(root, |folder, name| folder.folder(name))
    }

    pub(crate) fn folder_mut(&mut self, path: &Path) -> Option<&mut Folder> {
        let root = self.roots.iter_mut().find(|root| path.starts_with(&root.name))?;
        let inside = path.strip_prefix(&root.name).ok()?;
        inside.iter().try_fold(root, |folder, name| folder.position(name).map(|at| &mut folder.folders[at]))
    }

    /// Drops the files that are not `wanted`.
    pub(crate) fn retain(&mut self, wanted: impl Fn(&Entry) -> bool) {
        let mut folders = Vec::from_iter(&mut self.roots);
        while let Some(folder) = folders.pop() {
            folder.files.retain(&wanted);
            folder.files.shrink_to_fit();
            folders.extend(&mut folder.folders);
        }
    }

    pub(crate) fn file(&self, path: &Path) -> Option<&Entry> {
        self.folder(path.parent()?)?.file(path.file_name()?)
    }

    /// Sorted by path, parents first.
    pub(crate) fn changes_to(&self, later: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for root in &self.roots {
            if let Some(after) = later.roots.iter().find(|after| after.name == root.name) {
                compare(root.name.as_ref(), Some(root), Some(after), &mut changes);
            }
        }
        changes.sort_by(|one, other| one.path().cmp(other.path()));
        changes
    }
}

/// A generated folder counts as empty.
fn compare(path: &Path, before: Option<&Folder>, after: Option<&Folder>, changes: &mut Vec<Change>) {
    let [before, after] = [before, after].map(|side| match side.filter(|folder| !folder.is_generated) {
        Some(folder) => folder.unclaimed(),
        None => Cow::Owned(Folder::default()),
    });
    // In nearly every folder no file has changed, which takes no search to see.
    let is_same_file = |(old, new): (&Entry, &Entry)| old.name == new.name && is_same(&old.item, &new.item);
    let has_same_files =
        before.files.len() == after.files.len() && before.files.iter().zip(&after.files).all(is_same_file);
    let [old_names, new_names] = [&before, &after].map(|folder| {
        let files = if has_same_files { &[] } else { &folder.files[..] };
        files.iter().map(|file| &file.name).chain(folder.folders.iter().map(|folder| &folder.name))
    });
    let is_new = |name: &&OsString| before.file(name).is_none() && before.folder(name).is_none();
    for name in old_names.chain(new_names.filter(is_new)) {
        let folders = [before.folder(name), after.folder(name)];
        let item = |side: &Folder, folder: Option<&Folder>| {
            folder.map(Folder::item).or_else(|| Some(side.file(name)?.item.clone()))
        };
        let (old, new) = (item(&before, folders[0]), item(&after, folders[1]));
        if !old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| is_same(old, new)) {
            changes.push(Change { path: path.join(name).into(), before: old, after: new });
        }
        if folders.iter().any(Option::is_some) {
            compare(&path.join(name), folders[0], folders[1], changes);
        }
    }
}

fn is_same(old: &Item, new: &Item) -> bool {
    let is_comparable = std::mem::discriminant(&old.kept) == std::mem::discriminant(&new.kept);
    old.stamp.mode == new.stamp.mode
        && match old.kept {
            _ if !old.stamp.kind().is_file() && !old.stamp.kind().is_symlink() => true,
            Kept::Copy(_) | Kept::Blob(_) | Kept::Target(_) if is_comparable => old.kept == new.kept,
            _ => old.stamp == new.stamp,
        }
}
