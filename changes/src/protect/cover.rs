//! The part of a round that keeps the jail from a real root: the mount on it, and the host's own version under that.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use jail::InitChannel;

use super::git_config::PROBED_MODE;
use super::shadows::{RootRecord, Shadow, identity};
use super::sync::SyncRound;
use super::unfinished::Wait;
use crate::baseline::protected::Role;
use crate::files::folder::open_or_create;
use crate::files::stamp::Stamp;
use crate::files::version;
use crate::files::version::WORK_TREES;
use crate::files::version::{Version, Write, below};

/// A real file for which nothing vouches, and what is to be there instead.
pub(crate) struct Restore {
    pub(crate) inside: PathBuf,
    pub(crate) seen: Option<Stamp>,
    pub(crate) version: Option<Version>,
}

impl SyncRound<'_> {
    /// Mounts the copy over the real root if that is due. Returns whether this jail can no longer reach the real one.
    pub(super) fn cover(
        &mut self,
        path: &Path,
        root: &mut RootRecord,
        shadow: &Shadow,
        is_planted: bool,
        wait: Wait,
    ) -> io::Result<bool> {
        let is_folder = shadow.copy.symlink_metadata().is_ok_and(|copy| copy.is_dir());
        if self.init_channel.is_some()
            && !is_folder
            && !root.exposed_to.is_empty()
            && root.lifted_by.is_empty()
            && version::has_writer(path)
        {
            // It has begun to write a version that is yet to be judged.
            if !is_planted && wait.is_within_grace() {
                self.defer(path, wait);
                return Ok(false);
            }
            self.part_from_writer(path, root, shadow)?;
        }
        if root.identity.is_none()
            && root.has_pending
            && (self.is_start || self.init_channel.is_some())
            && path.parent().is_some_and(Path::is_dir)
        {
            match is_folder {
                true => open_or_create(path).map(drop)?,
                false => version::write(
                    path,
                    "".as_ref(),
                    Some(&Version::file(Vec::new())),
                    Write::ByRenameOnHost,
                )?,
            }
            root.is_placeholder = true;
            self.note_replaced(path, root, true)?;
        }
        let is_wanted = root.has_pending
            || is_planted
            || !self.record.is_made(path)
                && root.lifted_by.is_empty()
                && !(self.memory.is_git_at_work && !is_folder && root.role == Role::Listed);
        let (Some(init_channel), Some(real), true) = (self.init_channel, root.identity, is_wanted) else {
            return Ok(false);
        };
        // A mount on a folder would hide the mounts in it.
        let hides = |inner: &PathBuf| inner.starts_with(path) && inner != path;
        if self.memory.covers.contains_key(path)
            || self.fixed.iter().chain(self.memory.covers.keys()).any(hides)
        {
            return Ok(false);
        }
        let Some(before) = version::look(path)?.filter(|now| identity(now) == real) else { return Ok(false) };
        self.events.forget_replacement(path);
        let source = match root.is_read_only {
            true if !before.is_dir() && !before.is_file() && !before.is_symlink() => Path::new("/dev/null"),
            true => path,
            false => &shadow.copy,
        };
        let is_writable = !root.is_read_only
            && root.role != Role::Pointer
            && !self.fixed.iter().any(|fixed| path.starts_with(fixed));
        let mut mounted = init_channel.mount(source, path, is_writable);
        let work_trees = path.with_file_name(WORK_TREES);
        if work_trees.starts_with(path) && work_trees.is_dir() {
            mounted = mounted.and_then(|()| init_channel.mount(&work_trees, &work_trees, is_writable));
        }
        match mounted {
            Err(cause) if InitChannel::had_nothing_to_cover(&cause) => {
                return Ok(false);
            }
            other => other?,
        }
        self.memory.covers.insert(path.to_owned(), real);
        // A folder stays within reach of whoever had it open, and a late mount misses a nested jail.
        let is_untouched = version::look(path)?.is_some_and(|after| Stamp::of(&after) == Stamp::of(&before));
        let is_sealed = !before.is_dir()
            && is_untouched
            && !version::has_writer(path)
            && !self.scope.policy.has_inner_namespaces();
        Ok(is_sealed && (is_planted || self.is_as_judged(path, root, shadow)?))
    }

    fn is_as_judged(&self, path: &Path, root: &RootRecord, shadow: &Shadow) -> io::Result<bool> {
        let real = version::read(path)?.filter(|real| !(root.is_placeholder && real.bytes.is_empty()));
        Ok(root.is_read_only || real == version::read(&shadow.base)?)
    }

    /// The file that a program still has open becomes the copy, so that the rest of its output is not lost.
    fn part_from_writer(&mut self, path: &Path, root: &mut RootRecord, shadow: &Shadow) -> io::Result<()> {
        let base = version::read(&shadow.base)?;
        let (folder, name) = host::store::open_parent(path)?;
        let _ = rustix::fs::renameat(folder, name, rustix::fs::CWD, &shadow.copy);
        root.is_placeholder = base.is_none();
        version::write(
            path,
            "".as_ref(),
            Some(&base.unwrap_or(Version::file(Vec::new()))),
            Write::ByRenameOnHost,
        )?;
        self.note_replaced(path, root, true)
    }

    /// Gives the host its own versions back.
    pub(super) fn restore(
        &mut self,
        path: &Path,
        root: &mut RootRecord,
        restores: Vec<Restore>,
    ) -> io::Result<()> {
        for Restore { inside, seen, version } in restores {
            let (file, is_single) = (below(path, &inside), inside.as_os_str().is_empty());
            let is_as_seen = version::look(&file)?.map(|metadata| Stamp::of(&metadata)) == seen;
            // A later write is not lost for being late: the next look finds it.
            if !is_as_seen
                && self.init_channel.is_some()
                && !root.is_placeholder
                && self.memory.covers.contains_key(path)
                && is_single
            {
                version::write(
                    &self.shadows.shadow(path).copy,
                    &inside,
                    version::read(&file)?.as_ref(),
                    Write::InPlace,
                )?;
            }
            let is_needed = self.is_start
                || self.init_channel.is_some()
                || self.runs.iter().any(|run| run.is_live && Some(&*run.id) != self.own);
            let placeholder =
                (is_single && version.is_none() && is_needed).then(|| Version::file(Vec::new()));
            root.is_placeholder |= version.is_none();
            let how = if is_single && root.role != Role::Config {
                Write::InPlaceOnHost
            } else {
                Write::ByRenameOnHost
            };
            version::write(path, &inside, version.as_ref().or(placeholder.as_ref()), how)?;
            let was_probed =
                root.role == Role::Config && seen.is_some_and(|it| it.mode & 0o777 == PROBED_MODE);
            if let Some(version) = version.filter(|_| was_probed) {
                version::set_mode(&file, version.mode)?;
            }
            self.memory.touched.insert(file);
            if version::look(path)?.as_ref().map(identity) != root.identity {
                self.note_replaced(path, root, true)?;
                self.memory.deferred.extend(self.init_channel.map(|_| (path.to_owned(), Instant::now())));
            }
        }
        Ok(())
    }
}

/// Removes a placeholder, if it is still empty.
pub(crate) fn remove_placeholder(path: &Path) -> io::Result<()> {
    let listing = version::list(path, path)?;
    let has_work_trees = path
        .with_file_name(WORK_TREES)
        .read_dir()
        .is_ok_and(|mut trees| path.ends_with(".claude") && trees.next().is_some());
    match listing.files.iter().next() {
        Some((inside, stamp)) if inside.as_os_str().is_empty() && stamp.size == 0 => {
            version::write(path, inside, None, Write::ByRename)
        }
        None if !has_work_trees => listing.folders.iter().rev().try_for_each(|folder| {
            let (at, name) =
                host::store::open_parent(&below(path, folder)).map(|(at, name)| (at, name.to_owned()))?;
            Ok(rustix::fs::unlinkat(at, name, rustix::fs::AtFlags::REMOVEDIR)?)
        }),
        _ => Ok(()),
    }
}
