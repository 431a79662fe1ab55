//! The steps from requests to mounts. In an overlay a path is hidden or replaced in the mask layer, which also holds against
//! what the host puts there later; elsewhere it takes a mount of its own.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use jail::{Entry, Mount, Node, Source, Upper};

use super::path_map::{self, PathMap};
use super::{FileInfo, FileKind, HostFacts, NESTED_WORK, Region, Requests};

/// Where home cannot be one overlay, its top-level files are copied up to this total, and the rest are read-only.
const MAX_COPIED_BYTES: u64 = 16 << 20;
/// Every jail has a mount of its own here, which keeps the pins out of sight.
const PINS: &str = "/dev";
const EMPTY_FILE: Node = Node::File { mode: 0o644, contents: Vec::new() };

impl Requests {
    pub(super) fn into_mounts(mut self, host: &dyn HostFacts) -> Vec<Mount> {
        let mut contents = self.place_nodes(host);
        self.add_mount_points(&mut contents, host);
        let mut mounts = vec![Mount { at: PINS.into(), source: Source::Pins(self.pinned_folders()) }];
        for (at, region) in self.regions.into_entries() {
            let entries = contents.remove(&at).unwrap_or_default();
            let entries = entries.into_entries().map(|(path, node)| Entry { path, node }).collect();
            let source = match region {
                Region::Host { writable } => Source::Host { writable },
                Region::Private(mode) => private(mode, entries),
                Region::Overlay(upper) => {
                    let or_read_only = host.is_mount_point(&at) && upper.as_ref().is_some_and(is_nested);
                    Source::Layered { upper, mask: entries, host: true, or_read_only }
                }
                Region::SplitOverlay(upper) => {
                    Source::Layered { upper, mask: entries, host: false, or_read_only: false }
                }
                Region::EmptyOverlay(upper) => {
                    Source::Layered { upper: Some(upper), mask: entries, host: false, or_read_only: false }
                }
                Region::Shadow { from, writable } => Source::Elsewhere { from, writable },
                Region::Fixed(source) => source,
            };
            mounts.push(Mount { at, source });
        }
        mounts.extend(self.read_only.into_iter().map(|at| Mount { at, source: Source::ReadOnly }));
        // A stable sort, which leaves pins before the mount that covers them.
        mounts.sort_by(|one, other| one.at.cmp(&other.at));
        mounts
    }

    /// Whether a read-only folder must be an overlay, in which a pipe is not the host's.
    fn exposes_pipes(&self, folder: &Path, host: &dyn HostFacts) -> bool {
        self.is_below_writable(folder, host) && host.can_hold_pipes(folder)
    }

    pub(super) fn overlay_folders_with_pipes(&mut self, host: &dyn HostFacts) {
        for path in self.paths_where(|region| matches!(region, Region::Host { writable: false })) {
            if self.exposes_pipes(&path, host) {
                self.set(&path, Region::Overlay(None));
            }
        }
    }

    /// The user did not name them, so they must not open a folder that is masked.
    pub(super) fn drop_hidden_toolchains(&mut self) {
        let home = self.paths_where(|region| matches!(region, Region::EmptyOverlay(_))).pop();
        for path in std::mem::take(&mut self.toolchains) {
            let mut in_home =
                path.ancestors().filter(|above| home.iter().all(|home| above.starts_with(home)));
            if in_home.any(|above| self.nodes.get(above) == Some(&Node::Whiteout)) {
                self.regions.remove(&path);
                self.nodes.retain(|at, node| !at.starts_with(&path) || *node == Node::Whiteout);
            }
        }
    }

    /// Leaves in `read_only` only what an overlay shows. A mount inside a hidden folder would bring that part back.
    pub(super) fn apply_read_only(&mut self) {
        for path in std::mem::take(&mut self.read_only) {
            match self.region_of(&path).1 {
                _ if self.is_masked(&path) => {}
                Region::Host { writable: true } | Region::Shadow { .. } => {
                    self.set(&path, Region::Host { writable: false })
                }
                Region::Overlay(Some(_)) | Region::EmptyOverlay(_) => drop(self.read_only.insert(path)),
                _ => {}
            }
        }
    }

    /// A hidden folder with something to show inside it, such as the project, becomes an empty one.
    pub(super) fn open_hidden_folders(&mut self) {
        let shown = self.nodes.iter().filter(|(_, node)| **node != Node::Whiteout).map(|(path, _)| path);
        let above_shown = shown.chain(self.regions.paths()).flat_map(|path| path.ancestors().skip(1));
        let hidden = above_shown.filter(|folder| self.nodes.get(folder) == Some(&Node::Whiteout));
        for folder in BTreeSet::from_iter(hidden.map(Path::to_owned)) {
            if self.shows_host(&folder) || self.is_in_empty_overlay(&folder) {
                self.nodes.remove(&folder);
                self.set(&folder, Region::Private(0o700));
            }
        }
    }

    /// The kernel refuses an overlay on a folder with mounts below it, so each child gets its own.
    pub(super) fn split_around_mounts(&mut self, folder: &Path, host: &dyn HostFacts) -> std::io::Result<()> {
        let Some(Region::Overlay(upper)) = self.regions.get(folder).filter(|_| host.has_mounts_below(folder))
        else {
            return Ok(());
        };
        let upper = upper.clone();
        self.set(folder, Region::SplitOverlay(upper.clone()));
        let mut copied = 0;
        let children = match host.children(folder) {
            // Such as a container engine's data, of which the user sees nothing either.
            Err(closed) if closed.kind() == std::io::ErrorKind::PermissionDenied => return Ok(()),
            children => children?,
        };
        for path in children {
            let name = path.file_name().unwrap_or_default();
            // A mount that no longer answers is left out.
            let (false, Some(metadata)) = (self.nodes.contains(&path), host.lstat(&path)) else {
                continue;
            };
            let own = upper.as_ref().map(|upper| Upper {
                folder: upper.folder.join(name),
                work: upper.work.join(NESTED_WORK).join(name),
                below: upper.below.as_ref().map(|below| Path::new(below).join(name).into()),
            });
            let replaced =
                own.as_ref().is_some_and(|own| host.lstat(&own.folder).is_some_and(|kept| !kept.is_dir()));
            if metadata.kind == FileKind::Symlink {
                self.nodes.insert(&path, Node::Symlink(host.read_link(&path)?.into()));
            } else if metadata.is_file() && upper.is_some() && copied + metadata.len <= MAX_COPIED_BYTES {
                copied += metadata.len;
                self.nodes.insert(&path, Node::Copy);
            } else if (metadata.is_file() || metadata.is_dir()) && !replaced {
                let changed = upper.is_some() || self.nodes.below(&path).any(|node| *node != Node::Whiteout);
                let region = if metadata.is_dir() && (changed || self.exposes_pipes(&path, host)) {
                    Region::Overlay(own)
                } else {
                    Region::Host { writable: false }
                };
                if matches!(self.regions.or_insert(&path, region), Region::Overlay(Some(_)))
                    && self.read_only.contains(folder)
                {
                    self.read_only.insert(path.clone());
                }
                self.split_around_mounts(&path, host)?;
            }
        }
        Ok(())
    }

    /// Returns what goes into each tmpfs and mask layer. Any other node becomes a mount.
    fn place_nodes(&mut self, host: &dyn HostFacts) -> PathMap<PathMap<Node>> {
        let mut contents: PathMap<PathMap<Node>> = PathMap::default();
        // Most nodes follow one of the same folder.
        let mut last = (None, false);
        let covered = Vec::from_iter(self.nodes.paths().map(|path| {
            let folder = path.parent().map(Path::as_os_str);
            if folder != last.0 {
                last = (folder, folder.is_some_and(|folder| self.is_masked(folder.as_ref())));
            }
            last.1
        }));
        let nodes = std::mem::take(&mut self.nodes).into_entries().zip(covered);
        let nodes = nodes.filter_map(|(node, covered)| (!covered).then_some(node));
        // Whiteouts last, so that none lands on a folder that another node needs.
        let (whiteouts, mut nodes): (Vec<_>, Vec<_>) = nodes.partition(|(_, node)| *node == Node::Whiteout);
        nodes.extend(whiteouts);
        for (path, node) in nodes {
            let (root, region) = self.region_of(&path);
            let relative = path_map::below(&path, root).unwrap_or(&path);
            let cover = match region {
                Region::Fixed(_) => None,
                Region::Private(_) if node == Node::Whiteout => None,
                Region::Host { .. } | Region::Shadow { .. } => cover(&path, node, host),
                _ if path == root => cover(&path, node, host),
                Region::Overlay(Some(upper))
                | Region::SplitOverlay(Some(upper))
                | Region::EmptyOverlay(upper)
                    if self.hidden.contains(&path)
                        && let Some(cover) = cover_left_copy(upper, relative, host) =>
                {
                    Some(cover)
                }
                Region::SplitOverlay(_) | Region::EmptyOverlay(_) if node == Node::Whiteout => None,
                _ => {
                    add_to_layer(contents.or_insert(root, PathMap::default()), root, relative, node, host);
                    None
                }
            };
            if let Some(cover) = cover {
                self.set(&path, cover);
            }
        }
        contents
    }

    /// An overlay without the host's layer has only what it is given, mount points included.
    fn add_mount_points(&self, contents: &mut PathMap<PathMap<Node>>, host: &dyn HostFacts) {
        let mount_point = |is_file| if is_file { EMPTY_FILE } else { Node::Folder { mode: 0o755 } };
        for (path, region) in self.regions.iter() {
            let Some((parent, name)) = path.parent().zip(path.file_name()) else { continue };
            let is_file = || host.stat(path).is_some_and(|found| !found.is_dir());
            if matches!(self.regions.get(parent), Some(Region::SplitOverlay(_))) {
                contents
                    .or_insert(parent, PathMap::default())
                    .or_insert(Path::new(name), mount_point(is_file()));
            } else if let (root, Region::EmptyOverlay(_)) = self.region_of(parent) {
                // Made later, the mount point would stay in the upper folder.
                let point = mount_point(matches!(region, Region::Fixed(Source::File(_))) || is_file());
                let relative = path.strip_prefix(root).unwrap_or(path);
                add_to_layer(contents.or_insert(root, PathMap::default()), root, relative, point, host);
            }
        }
    }

    /// A mount stops a path from being renamed, but not the folders above it.
    fn pinned_folders(&self) -> Vec<OsString> {
        let mut seen = PathMap::default();
        let mut pins = Vec::new();
        let fixed = self.paths_where(|region| !matches!(region, Region::Host { writable: true }));
        for path in fixed.iter().filter(|path| !self.unpinned.contains(*path)) {
            for above in path.ancestors().skip(1) {
                if std::mem::replace(seen.or_insert(above, false), true) {
                    break;
                }
                let (top, region) = self.region_of(above);
                let folder = match region {
                    _ if top == above => None,
                    Region::Host { writable: true } => Some(above.to_owned()),
                    Region::Shadow { from, writable: true } => {
                        path_map::below(above, top).map(|inside| from.join(inside))
                    }
                    _ => None,
                };
                pins.extend(folder.map(OsString::from));
            }
        }
        pins
    }
}

fn private(mode: u32, entries: Vec<Entry>) -> Source {
    Source::Private { mode, writable: mode & 0o200 != 0, entries }
}

fn is_nested(upper: &Upper) -> bool {
    upper.work.iter().skip_while(|name| *name != "work").any(|name| name == NESTED_WORK)
}

/// The mount that shows `node` over what is at `path`, if anything is.
fn cover(path: &Path, node: Node, host: &dyn HostFacts) -> Option<Region> {
    match (node, host.lstat(path)?.is_dir()) {
        (Node::Whiteout, true) => Some(Region::Private(0o555)),
        (Node::Whiteout, false) => Some(Region::Fixed(Source::File(Vec::new()))),
        (Node::File { contents, .. }, false) => Some(Region::Fixed(Source::File(contents))),
        _ => None,
    }
}

/// The mount that hides what earlier runs wrote at a path, which a whiteout below their layer would not.
fn cover_left_copy(upper: &Upper, relative: &Path, host: &dyn HostFacts) -> Option<Region> {
    let layers = [Some(upper.folder.as_path()), upper.below.as_deref().map(Path::new)];
    let has_copy = |layer: &&Path| {
        let mut folders = relative.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        host.lstat(&layer.join(relative)).is_some_and(|copy| copy.is_dir() || copy.is_file())
            // A symlink that the jail left on the way leads out of the layer.
            && folders.all(|folder| host.lstat(&layer.join(folder)).is_some_and(FileInfo::is_dir))
    };
    let layer = layers.into_iter().flatten().find(has_copy)?;
    cover(&layer.join(relative), Node::Whiteout, host)
}

/// Adds a node and the folders above it, which take the host's modes since an overlay shows the topmost.
fn add_to_layer(layer: &mut PathMap<Node>, root: &Path, relative: &Path, node: Node, host: &dyn HostFacts) {
    let bytes = relative.as_os_str().as_bytes();
    for path in memchr::memchr_iter(b'/', bytes).map(|end| Path::new(OsStr::from_bytes(&bytes[..end]))) {
        match layer.get(path) {
            Some(Node::Folder { .. }) => {}
            Some(_) => return,
            None => match host.lstat(&root.join(path)) {
                Some(metadata) if metadata.is_dir() => {
                    layer.insert(path, Node::Folder { mode: metadata.mode & 0o7777 })
                }
                _ if node != Node::Whiteout => layer.insert(path, Node::Folder { mode: 0o755 }),
                // Hiding the first missing folder hides all below it, and shows no folder that is not there.
                None => return layer.insert(path, node),
                Some(_) => return,
            },
        }
    }
    layer.insert(relative, node);
}
