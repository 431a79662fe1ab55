//! The mounts that were requested, before precedence is applied, and what the jail would see under them so far.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jail::{Node, Source, Upper};

use super::HostFacts;
use super::path_map::PathMap;

/// What the jail has at a path and below it, as far as the next region.
pub enum Region {
    /// A bind mount of what the host has there.
    Host { writable: bool },
    /// An empty folder with this mode.
    Private(u32),
    /// The host's folder, copy-on-write or else read-only.
    Overlay(Option<Upper>),
    /// As `Overlay`, put together child by child because the host has mounts below it.
    SplitOverlay(Option<Upper>),
    /// A folder with nothing of the host's in it, whose writes last.
    EmptyOverlay(Upper),
    /// The jail's own copy of what the host has here.
    Shadow { from: PathBuf, writable: bool },
    /// One file, device or kernel file system.
    Fixed(Source),
}

/// All paths are absolute and hold no symlink.
pub struct Requests {
    /// The mounts whose folders the plan does not pin.
    pub unpinned: BTreeSet<PathBuf>,
    pub(super) regions: PathMap<Region>,
    /// The files, folders, symlinks and whiteouts that the jail gets in place of what the host has.
    pub(super) nodes: PathMap<Node>,
    /// The nodes that only stand for a file which the jail would see anyway, each with whether it is the same.
    pub(super) edits: BTreeMap<PathBuf, bool>,
    /// Hidden even if an earlier run left a copy in the home layer.
    pub(super) hidden: BTreeSet<PathBuf>,
    /// Made read-only at the end, when all that is hidden is known.
    pub(super) read_only: BTreeSet<PathBuf>,
    /// The toolchains that are shown in an empty overlay without the user having named them.
    pub(super) toolchains: BTreeSet<PathBuf>,
    /// In an overlay: the folders that have only what is listed in them (false), and the listed paths (true).
    pub(super) listed: PathMap<bool>,
}

impl Requests {
    /// The whole host, read-only.
    pub fn new() -> Self {
        let mut regions = PathMap::default();
        regions.insert(Path::new("/"), Region::Host { writable: false });
        Self {
            unpinned: BTreeSet::new(),
            regions,
            nodes: PathMap::default(),
            edits: BTreeMap::new(),
            hidden: BTreeSet::new(),
            read_only: BTreeSet::new(),
            toolchains: BTreeSet::new(),
            listed: PathMap::default(),
        }
    }

    pub fn set(&mut self, path: &Path, region: Region) {
        self.regions.insert(path, region);
    }

    /// Lets writes at `path` reach the host, and takes back an earlier request to make exactly it read-only.
    pub fn make_writable(&mut self, path: &Path) {
        self.read_only.remove(path);
        self.set(path, Region::Host { writable: true });
    }

    /// Shows `from` in place of the host's `path`, unless the jail would not see that anyway.
    pub fn shadow(&mut self, path: &Path, from: PathBuf, writable: bool) {
        if self.shows_unchanged(path) {
            self.set(path, Region::Shadow { from, writable });
        }
    }

    /// Shows the host's own `path`, if it lies in a shadow.
    pub fn show_past_shadow(&mut self, path: &Path) {
        if let (Region::Shadow { writable, .. }, true) = (self.region_of(path).1, self.shows_unchanged(path))
        {
            self.set(path, Region::Host { writable: *writable });
        }
    }

    /// The paths at or below `folder` where the jail does not get the host's own to write.
    pub fn restricted_in(&self, folder: &Path) -> Vec<PathBuf> {
        let regions = self.paths_where(|region| !matches!(region, Region::Host { writable: true }));
        let all = regions.into_iter().chain(self.read_only.iter().cloned()).chain(self.covered_in(folder));
        all.filter(|path| path.starts_with(folder)).collect()
    }

    /// Shows `node` in place of what the host has, unless that path is hidden.
    pub fn put(&mut self, path: &Path, node: Node) {
        if !self.within_region(path).any(|above| self.hidden.contains(above)) {
            self.nodes.insert(path, node);
            self.edits.remove(path);
        }
    }

    /// As `put`, for a version of the host's file. If that is in view now, it does not outlast a mask on its folder.
    pub fn put_edit(&mut self, path: &Path, node: Node, is_same: bool) {
        let is_in_view = self.shows_unchanged(path) || self.edits.contains_key(path);
        self.put(path, node);
        if is_in_view {
            self.edits.insert(path.to_owned(), is_same);
        }
    }

    /// Drops the edits of files that went out of view later. A jail can choose what is edited, by a symlink in the
    /// project, and a node would open the folder around it.
    pub(super) fn drop_covered_edits(&mut self) {
        for path in std::mem::take(&mut self.edits).into_keys() {
            if !self.shows_host(&path) || self.is_masked(&path) {
                self.nodes.remove(&path);
            }
        }
    }

    /// Whether the jail would read at `path` what the host has there now.
    pub fn shows_same(&self, path: &Path) -> bool {
        self.shows_unchanged(path) || self.edits.get(path) == Some(&true) && !self.is_masked(path)
    }

    /// The contents that were put at `path`.
    pub fn replacement_at(&self, path: &Path) -> Option<&[u8]> {
        match self.nodes.get(path)? {
            Node::File { contents, .. } => Some(contents),
            _ => Some(&[]),
        }
    }

    /// Whether the jail would see the host's file at `path`, as it is or with an edit that another may follow.
    pub fn shows_a_version(&self, path: &Path) -> bool {
        self.shows_unchanged(path) || matches!(self.nodes.get(path), Some(Node::File { .. }))
    }

    /// Hides what the host has at `path`. The jail may keep its own there.
    pub fn mask(&mut self, path: &Path) {
        self.edits.remove(path);
        self.nodes.insert(path, Node::Whiteout);
    }

    /// Hides what the host has at `path`, and whatever the jail wrote there.
    pub fn hide(&mut self, path: &Path) {
        self.regions.remove(path);
        self.mask(path);
        self.hidden.insert(path.to_owned());
    }

    /// Shows the host's `path` if it lies in a folder that the jail gets empty: copy-on-write in a listed folder, and
    /// else read-only.
    pub fn reveal(&mut self, path: &Path, is_folder: bool) {
        if self.is_unlisted(path) {
            self.listed.insert(path, true);
        } else if self.is_in_empty_overlay(path) && is_folder {
            // An overlay, whose mask also holds against credentials that appear later.
            self.regions.or_insert(path, Region::Overlay(None));
        } else if self.is_private(path) {
            self.show_through(path);
        }
    }

    /// As `reveal`, unless it turns out to lie in something hidden.
    pub fn show_toolchain(&mut self, path: &Path, is_folder: bool) {
        if !self.is_unlisted(path) {
            self.toolchains.insert(path.to_owned());
        }
        self.reveal(path, is_folder);
    }

    /// Whether `path` lies where writes last and nothing of the host's shows, as in an empty home.
    pub fn is_in_empty_overlay(&self, path: &Path) -> bool {
        matches!(self.region_of(path).1, Region::EmptyOverlay(_)) || self.is_unlisted(path)
    }

    /// Shows the host's `path` whatever is masked above it; read-only, unless it is writable already.
    pub fn show_through(&mut self, path: &Path) {
        self.regions.or_insert(path, Region::Host { writable: false });
    }

    /// Makes `path` read-only. It shows nothing that was not to be seen.
    pub fn make_read_only(&mut self, path: &Path) {
        self.read_only.insert(path.to_owned());
    }

    /// Whether a write at `path` would change the host's own file.
    pub fn writes_reach_host(&self, path: &Path) -> bool {
        let (root, region) = self.region_of(path);
        matches!(region, Region::Host { writable: true })
            && !self.within_region(path).chain([root]).any(|above| self.read_only.contains(above))
    }

    pub fn is_shadowed(&self, path: &Path) -> bool {
        matches!(self.region_of(path).1, Region::Shadow { .. })
    }

    /// Each path at which the jail gets something else than the host has, with the text of the file that it gets.
    pub fn replaced(&self) -> impl Iterator<Item = (&Path, Option<&[u8]>)> {
        self.nodes.iter().filter_map(|(path, node)| match node {
            Node::Whiteout => Some((path, None)),
            Node::File { contents, .. } => Some((path, Some(&**contents))),
            _ => None,
        })
    }

    pub fn passes_socket(&self, path: &Path) -> bool {
        matches!(self.regions.get(path), Some(Region::Fixed(Source::Socket)))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }

    /// Whether the jail has the host's own folder there, so that only a mount can cover a file in it.
    pub fn is_bind_mounted(&self, path: &Path) -> bool {
        matches!(self.region_of(path).1, Region::Host { .. } | Region::Shadow { .. })
    }

    /// Whether the jail has an empty folder in place of exactly this one.
    pub fn is_private_root(&self, path: &Path) -> bool {
        matches!(self.regions.get(path), Some(Region::Private(_)))
    }

    /// Whether `path` lies in a folder that the jail gets empty.
    pub fn is_private(&self, path: &Path) -> bool {
        matches!(self.region_of(path).1, Region::Private(_) | Region::EmptyOverlay(_))
            || self.is_unlisted(path)
    }

    /// Whether `path` lies in an empty folder that every run gets anew and can write, such as /tmp.
    pub fn is_in_scratch_folder(&self, path: &Path) -> bool {
        matches!(self.region_of(path).1, Region::Private(mode) if mode & 0o200 != 0)
    }

    /// Whether the jail can write at `path`, be it only to its own copy.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.writes_reach_host(path)
            || matches!(
                self.region_of(path).1,
                Region::Private(_) | Region::Overlay(Some(_)) | Region::EmptyOverlay(_)
            )
    }

    /// Whether Landlock is missing, or lets the jail write at `path` for a folder above. A hidden one may become private.
    pub fn is_below_writable(&self, path: &Path, host: &dyn HostFacts) -> bool {
        host.lacks_landlock()
            || path.ancestors().skip(1).any(|above| match self.regions.get(above) {
                Some(Region::Private(mode)) => mode & 0o200 != 0,
                Some(Region::Host { writable: true } | Region::EmptyOverlay(_)) => true,
                Some(Region::Overlay(Some(_)) | Region::SplitOverlay(Some(_))) => true,
                _ => self.nodes.get(above) == Some(&Node::Whiteout),
            })
    }

    /// Whether the jail would see the host's own file at `path`.
    pub fn shows_unchanged(&self, path: &Path) -> bool {
        self.shows_host(path) && !self.is_masked(path) && !self.nodes.contains(path)
    }

    /// Answers as [`Requests::shows_unchanged`] does now, for any path in `folder`.
    pub fn visibility_in(&self, folder: &Path) -> impl Fn(&Path) -> bool + Send + use<> {
        let marked = self.regions.paths().chain(self.nodes.paths());
        // Whether each is shown, and whether what lies in it is.
        let answers: BTreeMap<PathBuf, _> = marked
            .filter(|path| path.starts_with(folder))
            .chain([folder])
            .map(|path| {
                (path.into(), (self.shows_unchanged(path), self.shows_host(path) && !self.is_masked(path)))
            })
            .collect();
        move |path| match answers.get(path) {
            Some((itself, _)) => *itself,
            None => path.ancestors().find_map(|above| answers.get(above)).is_some_and(|(_, inside)| *inside),
        }
    }

    /// Whether `path` lies in a region that shows the host's files. It may still be masked or replaced.
    pub fn shows_host(&self, path: &Path) -> bool {
        !matches!(self.region_of(path).1, Region::Private(_) | Region::Fixed(_) | Region::EmptyOverlay(_))
            && !self.is_unlisted(path)
    }

    /// Whether a whiteout within `path`'s own region covers it.
    pub(super) fn is_masked(&self, path: &Path) -> bool {
        self.nodes.any_between(self.region_of(path).0, path, |node| *node == Node::Whiteout)
    }

    /// `path` and the folders above it, short of its region's root.
    fn within_region<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().take_while(|above| above.parent().is_some() && !self.regions.contains(above))
    }

    pub(super) fn region_of(&self, path: &Path) -> (&Path, &Region) {
        const ROOT: &Region = &Region::Host { writable: false };
        let top = Path::new("/");
        self.regions.nearest(path).unwrap_or_else(|| (top, self.regions.get(top).unwrap_or(ROOT)))
    }

    /// The paths in `folder` at which the jail gets nothing, or something other than the host has.
    pub fn covered_in(&self, folder: &Path) -> Vec<PathBuf> {
        self.nodes.paths().filter(|path| path.starts_with(folder)).map(Into::into).collect()
    }

    /// Sends all writes at or below each folder to its upper folder, even where a path was named as writable.
    pub fn overlay(&mut self, folders: Vec<(PathBuf, Upper)>) {
        let inside = |path: &Path| folders.iter().any(|(folder, _)| path.starts_with(folder));
        for path in self.paths_where(|region| matches!(region, Region::Host { writable: true })) {
            if inside(&path) {
                self.regions.remove(&path);
                // It has no layer to lie in, being shown through a hidden folder.
                if self.is_masked(&path) {
                    self.show_through(&path);
                }
            }
        }
        // A copy with placeholders must not come to replace the file that has the secrets.
        let edited =
            self.nodes.iter().filter(|(path, node)| inside(path) && matches!(node, Node::File { .. }));
        self.read_only.extend(edited.map(|(path, _)| path.to_owned()));
        for (folder, upper) in folders {
            if !self.is_hidden(&folder) || !self.nodes.contains(&folder) {
                self.set(&folder, Region::Overlay(Some(upper)));
            }
        }
    }

    pub(super) fn paths_where(&self, wanted: impl Fn(&Region) -> bool) -> Vec<PathBuf> {
        self.regions.iter().filter(|(_, region)| wanted(region)).map(|(path, _)| path.to_owned()).collect()
    }
}
