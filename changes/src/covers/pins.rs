//! Keeps the jail from renaming a folder above a covered file, which a later run might then not find.
//!
//! These pins are not the plan's, since they come and go: a file may get its cover during the run, and one that is set
//! aside needs none.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jail::{InitChannel, Pin, Pinner};

use super::{Covers, CoversState};
use host::store;

#[derive(Default)]
pub(super) struct Pins {
    /// By device and inode, since a pin stays with a folder that the user renames. The handle keeps that number taken.
    held: BTreeMap<(u64, u64), (usize, File)>,
    made: usize,
    /// From the first pin until the jail has ended.
    pinner: Option<Pinner>,
}

fn identity(folder: &File) -> io::Result<(u64, u64)> {
    folder.metadata().map(|it| (it.dev(), it.ino()))
}

impl Covers {
    fn folders_above<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let root = &self.places.project.root;
        // An overlay's folders cannot be renamed anyway.
        path.ancestors().skip(1).take_while(move |it| !self.is_review && it.starts_with(root) && it != root)
    }

    /// Pins the folders above each covered file that is in its place, and no others.
    pub(super) fn update_pins(&self, state: &mut CoversState) -> io::Result<()> {
        let CoversState { covers, programs, pins, init_channel: Some(init_channel), .. } = state else {
            return Ok(());
        };
        let files = covers.keys().filter(|path| !programs.has_parked(path));
        let mut wanted = BTreeMap::new();
        for path in files.flat_map(|file| self.folders_above(file)) {
            if let Ok(folder) = store::open_handle(path) {
                wanted.insert(identity(&folder)?, (path, folder));
            }
        }
        let removed =
            Vec::from_iter(pins.held.extract_if(.., |id, _| !wanted.contains_key(id)).map(|(_, pin)| pin.0));
        let added =
            Vec::from_iter(wanted.into_iter().filter(|(id, _)| !pins.held.contains_key(id)).zip(pins.made..));
        if added.is_empty() && removed.is_empty() {
            return Ok(());
        }
        pins.made += added.len();
        let asked = added.iter().map(|&(((_, inode), (path, _)), number)| Pin { number, path, inode });
        if pins.pinner.is_none() {
            match init_channel.pinner() {
                Err(cause) if InitChannel::had_nothing_to_cover(&cause) => return Ok(()),
                pinner => pins.pinner = Some(pinner?),
            }
        }
        pins.pinner.as_ref().map_or(Ok(()), |pinner| pinner.change(&Vec::from_iter(asked), &removed))?;
        pins.held.extend(added.into_iter().map(|((id, (_, folder)), number)| (id, (number, folder))));
        Ok(())
    }

    /// Whether the jail cannot change what the folders above `path` are called.
    pub(super) fn is_pinned(&self, state: &CoversState, path: &Path) -> bool {
        let is_held = |folder| {
            store::open_handle(folder)
                .and_then(|it| identity(&it))
                .is_ok_and(|id| state.pins.held.contains_key(&id))
        };
        // From the top, since only below a pinned folder does a path keep its meaning.
        state.init_channel.is_none()
            || Vec::from_iter(self.folders_above(path)).into_iter().rev().all(is_held)
    }
}
