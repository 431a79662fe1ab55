//! Builds the jail's file tree and moves into it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};
use rustix::process::{Resource, Rlimit, fchdir, getrlimit, pivot_root, setrlimit, umask};

use crate::error::{During, Step};
use crate::landlock::LandlockGrants;
use crate::{Entry, Error, Mount, Source, Upper, beneath, pins, sys};

/// Where the tree is put together: a folder that every kernel has and that no mount is taken from.
const STAGE: &str = "/proc/fs";
pub const INERT: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

/// Also returns the tmpfs that holds the pins.
pub fn build(
    stage: Stage,
    mounts: &[Mount],
    memory: Option<u64>,
) -> Result<(LandlockGrants, OwnedFd), Error> {
    // Otherwise what the host mounts later would appear in the jail, writable. Not earlier, since planning may set off
    // an automount. Nothing flows the other way: the kernel made these mounts slaves, for a new user namespace.
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(|| Step::Root)?;
    // Each mount holds a descriptor. The command gets the user's limit back.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).during(|| Step::Root)?;

    let is_covered = |pair: &[Mount]| matches!(pair[0].source, Source::Pins(_)) && pair[0].at == pair[1].at;
    let uncovered = || io::Error::other("the plan has no mount that covers the pins");
    mounts.windows(2).any(is_covered).then_some(()).ok_or_else(uncovered).during(|| Step::Root)?;

    // Children first: the kernel objects to an upper folder that lies inside one already in use.
    let mut made = Vec::new();
    for (number, mount) in mounts.iter().enumerate().rev() {
        made.push(stage.make(number, mount, memory).during(|| step_of(mount))?);
    }
    let root =
        made.pop().flatten().ok_or_else(|| io::Error::other("the plan has none")).during(|| Step::Root)?;
    stage.folder("root").and_then(|place| attach(&root, place)).during(|| Step::Root)?;

    let (mut grants, mut to_seal, mut pins) = (LandlockGrants::default(), Vec::new(), None);
    for (mount, made) in mounts.iter().skip(1).zip(made.into_iter().rev()) {
        let Some(placed) = place(&root, &mount.at, made).during(|| Step::Mount(mount.at.clone()))? else {
            continue;
        };
        match mount.source {
            Source::Private { writable: false, .. } | Source::ReadOnly => to_seal.push(placed),
            Source::Private { .. }
            | Source::Host { writable: true }
            | Source::Elsewhere { writable: true, .. }
            | Source::Proc { writable: true }
            | Source::Layered { upper: Some(_), .. } => grants.writable.push(placed),
            Source::Socket => grants.sockets.push(placed),
            Source::Pins(_) => pins = Some(placed),
            _ => {}
        }
    }
    // These stayed writable until now for the sake of the mount points in them.
    for mount in to_seal {
        sys::restrict_mount(mount.as_fd(), MOUNT_ATTR_RDONLY, false).during(|| Step::Root)?;
    }
    enter(&root).during(|| Step::Root)?;
    umask(stage.users_umask);
    setrlimit(Resource::Nofile, limit).during(|| Step::Root)?;
    Ok((grants, pins.ok_or_else(uncovered).during(|| Step::Root)?))
}

fn step_of(mount: &Mount) -> Step {
    match mount.source {
        Source::Proc { .. } => Step::Proc,
        Source::Layered { .. } => Step::Overlay(mount.at.clone()),
        _ => Step::Mount(mount.at.clone()),
    }
}

/// A tmpfs for masks and generated files.
pub struct Stage {
    tmpfs: OwnedFd,
    /// Planned modes are exact, so it is lifted until the tree is built.
    users_umask: Mode,
}

impl Stage {
    pub fn new() -> io::Result<Self> {
        let stage = new_file_system("tmpfs", &[], INERT)?;
        attach(&stage, beneath::open_on_host(Path::new(STAGE), OFlags::PATH)?)?;
        Ok(Self { tmpfs: stage, users_umask: umask(Mode::empty()) })
    }

    fn folder(&self, name: &str) -> io::Result<OwnedFd> {
        beneath::open_or_create(&self.tmpfs, Path::new(name), true)
    }

    /// A mount that is not yet attached, or `None` if it is to be taken from the jail's own tree.
    fn make(
        &self,
        number: usize,
        Mount { at, source }: &Mount,
        memory: Option<u64>,
    ) -> io::Result<Option<OwnedFd>> {
        let from_host = |flags| copy_tree(beneath::open_on_host(at, OFlags::PATH)?, flags);
        let sealed_unless = |writable: &bool| if *writable { INERT } else { INERT | MOUNT_ATTR_RDONLY };
        let made = match source {
            Source::Host { writable } => from_host(sealed_unless(writable))?,
            Source::Elsewhere { from, writable } => copy_tree(
                beneath::open_on_host(from, OFlags::PATH | OFlags::NOFOLLOW)?,
                sealed_unless(writable),
            )?,
            Source::Pins(folders) => self.pins(number, folders)?,
            // Read-only stops a change of the node's mode or times; the device itself can still be written.
            Source::Device => from_host(MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY)?,
            Source::Socket => from_host(INERT | MOUNT_ATTR_RDONLY)?,
            Source::Private { mode, writable, entries } => {
                // Half, as the kernel gives a tmpfs half of a machine's memory.
                let size = memory.filter(|_| *writable).map(|bytes| (bytes / 2).to_string());
                let mode = format!("{mode:o}");
                let options =
                    [("mode", &*mode)].into_iter().chain(size.as_deref().map(|size| ("size", size)));
                let tmpfs = new_file_system("tmpfs", &Vec::from_iter(options), INERT)?;
                beneath::populate(&tmpfs, at, entries)?;
                tmpfs
            }
            Source::Layered { upper, mask, host, or_read_only } => {
                match self.overlay(number, at, upper.as_ref(), mask, *host) {
                    Err(_) if *or_read_only && mask.is_empty() => from_host(INERT | MOUNT_ATTR_RDONLY)?,
                    other => other?,
                }
            }
            Source::File(contents) => {
                let name = PathBuf::from(number.to_string());
                beneath::create(&self.tmpfs, &name, 0o644)?.write_all(contents)?;
                copy_tree(beneath::open(&self.tmpfs, &name)?, INERT | MOUNT_ATTR_RDONLY)?
            }
            Source::Proc { writable } => new_file_system("proc", &[], sealed_unless(writable))?,
            Source::Ptys => {
                new_file_system("devpts", &[("ptmxmode", "666"), ("mode", "620")], MOUNT_ATTR_NOSUID)?
            }
            Source::ReadOnly => return Ok(None),
        };
        Ok(Some(made))
    }

    fn pins(&self, number: usize, folders: &[OsString]) -> io::Result<OwnedFd> {
        let holder = new_file_system("tmpfs", &[], INERT)?;
        attach(&holder, self.folder(&number.to_string())?)?;
        pins::fill(&holder, folders)?;
        copy_tree(holder, INERT)
    }

    fn overlay(
        &self,
        number: usize,
        at: &Path,
        upper: Option<&Upper>,
        mask: &[Entry],
        host: bool,
    ) -> io::Result<OwnedFd> {
        let on_host = |path: &Path| beneath::open_on_host(path, OFlags::PATH | OFlags::DIRECTORY);
        let mask_layer = self.folder(&number.to_string())?;
        beneath::populate(&mask_layer, at, mask)?;
        // A read-only overlay needs two layers, even if one is empty.
        let real = if host { on_host(at)? } else { self.folder(&format!("{number}-empty"))? };
        let Some(upper) = upper else { return overlay(&[&mask_layer, &real], None) };

        let host_root = on_host(Path::new("/"))?;
        let folder = beneath::open_or_create(&host_root, &upper.folder, true)?;
        let work = beneath::open_or_create(&host_root, &upper.work, true)?;
        let over = |lower: &[&OwnedFd]| {
            // A volatile overlay leaves this mark against being mounted again.
            let _ = std::fs::remove_dir_all(upper.work.join("work/incompat"));
            overlay(lower, Some((&folder, &work)))
        };
        let Some(below) = upper.below.as_ref().and_then(|below| on_host(below.as_ref()).ok()) else {
            return over(&[&mask_layer, &real]);
        };
        match over(&[&below, &mask_layer, &real]) {
            // One lower layer may not lie inside another, unless that one is behind an overlay of its own.
            Err(overlap) if overlap.raw_os_error() == Some(libc::ELOOP) => {
                let masked = overlay(&[&mask_layer, &real], None)?;
                attach(&masked, self.folder(&format!("{number}-masked"))?)?;
                over(&[&below, &masked])
            }
            other => other,
        }
    }
}

/// `upper` is the folder that takes the writes, and the work folder.
fn overlay(lower: &[&OwnedFd], upper: Option<(&OwnedFd, &OwnedFd)>) -> io::Result<OwnedFd> {
    // Naming layers by descriptor leaves no character to escape and no path to race.
    let name = |layer: &OwnedFd| format!("/proc/self/fd/{}", layer.as_raw_fd());
    let lower = lower.iter().map(|layer| name(layer)).collect::<Vec<_>>().join(":");
    let upper = upper.map(|(folder, work)| (name(folder), name(work)));
    let mut options = vec![("lowerdir", &*lower), ("userxattr", "")];
    if let Some((folder, work)) = &upper {
        // `volatile` skips a sync of the whole disk at exit.
        options.extend([("upperdir", &**folder), ("workdir", work), ("volatile", "")]);
    }
    new_file_system("overlay", &options, INERT)
}

/// An option with an empty value is a flag.
pub fn new_file_system(kind: &str, options: &[(&str, &str)], flags: u64) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        match *value {
            "" => mount::fsconfig_set_flag(&context, *key)?,
            value => mount::fsconfig_set_string(&context, *key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::from_bits_retain(flags as u32),
    )?)
}

/// A user namespace may not part a mount from those below it, so the copy and its flags are recursive.
pub fn copy_tree(of: OwnedFd, flags: u64) -> io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let copy = mount::open_tree(of, "", how)?;
    sys::restrict_mount(copy.as_fd(), flags, true)?;
    Ok(copy)
}

pub fn attach(mount: impl AsFd, place: OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, "", place, "", flags)?)
}

/// Attaches `made` at `at`. With nothing made, gives what is there a mount of its own, if anything is.
fn place(root: &OwnedFd, at: &Path, made: Option<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    let mount = match made {
        Some(made) => made,
        None => match beneath::open(root, at) {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound => return Ok(None),
            // It is a part of an overlay, on which nothing is mounted yet.
            found => copy_tree(found?, INERT)?,
        },
    };
    attach(&mount, beneath::open_or_create(root, at, beneath::is_folder(&mount)?)?)?;
    Ok(Some(mount))
}

/// Unlike chroot, this leaves the host's tree nowhere in the namespace.
fn enter(root: &OwnedFd) -> io::Result<()> {
    fchdir(root)?;
    pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}
