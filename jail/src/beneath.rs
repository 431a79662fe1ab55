//! Opens and creates paths without following a symlink. Another jail may be changing the project right now,
//! and an earlier one wrote the home layer.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::{Entry, Node};

/// A handle on `path`, taken as relative to `root`. A final symlink is itself the result.
pub fn open(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    // A planned path has no `..`, so with no symlink either it stays below the root.
    let path = Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
    Ok(fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

pub fn open_on_host(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(fs::openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

pub fn is_folder(handle: impl AsFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(handle)?.st_mode) == FileType::Directory)
}

/// As [`open`], first creating what is missing: folders, and at the end a folder or an empty file.
pub fn open_or_create(root: impl AsFd, path: &Path, folder: bool) -> io::Result<OwnedFd> {
    match open(&root, path) {
        Err(missing) if missing.kind() == io::ErrorKind::NotFound => {}
        other => return other,
    }
    // Usually only the last part is missing.
    let parent =
        path.parent().and_then(|parent| Some((open(&root, parent).ok()?, path.strip_prefix(parent).ok()?)));
    let (mut here, rest) = match parent {
        Some(found) => found,
        None => (open(root, Path::new(""))?, path),
    };
    let mut names = rest.components().filter(|part| matches!(part, Component::Normal(_))).peekable();
    while let Some(name) = names.next().map(Component::as_os_str) {
        let made = if folder || names.peek().is_some() {
            fs::mkdirat(&here, name, Mode::from(0o755))
        } else {
            fs::mknodat(&here, name, FileType::RegularFile, Mode::from(0o644), 0)
        };
        here = match made {
            Ok(()) | Err(Errno::EXIST) => open(&here, Path::new(name))?,
            Err(cause) => return Err(cause.into()),
        };
    }
    Ok(here)
}

/// Creates `entries` in a new tmpfs folder that the jail will see at `shown_at`.
pub fn populate(root: impl AsFd, shown_at: &Path, entries: &[Entry]) -> io::Result<()> {
    let mut whiteout: Option<&Path> = None;
    for Entry { path, node } in entries {
        match node {
            Node::Folder { mode } => fs::mkdirat(&root, path, Mode::from(*mode))?,
            Node::File { mode, contents } => create(&root, path, *mode)?.write_all(contents)?,
            Node::Symlink(target) => fs::symlinkat(target, &root, path)?,
            // There are hundreds, and another name for one costs less than an inode.
            Node::Whiteout => {
                if whiteout
                    .is_none_or(|first| fs::linkat(&root, first, &root, path, AtFlags::empty()).is_err())
                {
                    fs::mknodat(&root, path, FileType::CharacterDevice, Mode::empty(), 0)?;
                    whiteout = Some(path);
                }
            }
            Node::Copy => {
                // A file that has gone, or that the user cannot read, is not missed.
                let Ok(real) = open_on_host(&shown_at.join(path), OFlags::RDONLY | OFlags::NONBLOCK) else {
                    continue;
                };
                let mut real = File::from(real);
                let mut copy = create(&root, path, fs::fstat(&real)?.st_mode)?;
                io::copy(&mut real, &mut copy)?;
                copy.set_modified(real.metadata()?.modified()?)?;
            }
        }
    }
    Ok(())
}

pub fn create(root: impl AsFd, path: &Path, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(root, path, flags, Mode::from(mode & 0o777))?.into())
}
