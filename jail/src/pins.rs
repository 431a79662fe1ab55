//! Keeps folders from being renamed or removed in the jail.
//!
//! The kernel refuses both for a folder that has a mount on it anywhere in the namespace, even out of sight. In sight, a
//! mount would make each move into or out of the folder a copy. So the pins lie in one tmpfs, below another mount.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, fstat, mkdirat, openat};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::fchdir;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::mounts::{INERT, attach, copy_tree};
use crate::{beneath, late_mount, sys};

/// The first mount brings the folder into the tmpfs, and the second is the one on it.
const MOUNTS_IN_A_PIN: usize = 2;

/// A folder that is to be pinned in a running jail.
pub struct Pin<'a> {
    /// What it is unpinned by. No number may be used twice.
    pub number: usize,
    /// Where the host has the folder.
    pub path: &'a Path,
    /// Nothing is pinned if the path has come to name another folder.
    pub inode: u64,
}

/// Pins the `folders` of a plan.
pub(crate) fn fill(holder: &OwnedFd, folders: &[OsString]) -> io::Result<()> {
    for (number, folder) in folders.iter().enumerate() {
        for _ in 0..MOUNTS_IN_A_PIN {
            let pinned = beneath::open_on_host(folder.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
            let place = beneath::open_or_create(holder, number.to_string().as_ref(), true)?;
            attach(copy_tree(pinned, INERT)?, place)?;
        }
    }
    Ok(())
}

/// Changes the pins of a running jail, and needs no answer from init, which may be waiting for the command to start. It
/// keeps the jail's mounts alive, so it must be dropped when the jail has ended.
pub struct Pinner {
    pub(crate) namespaces: Vec<OwnedFd>,
    /// The tmpfs that holds the pins.
    pub(crate) holder: OwnedFd,
}

impl Pinner {
    /// Pins the `added` folders, and lets go of those with the `removed` numbers. Those of the plan stay.
    pub fn change(&self, added: &[Pin], removed: &[usize]) -> io::Result<()> {
        let ([user, tree], holder) = (late_mount::pair(&self.namespaces)?, &self.holder);
        let name = |number: &usize| CString::new(format!("late-{number}"));
        let removed = removed.iter().map(name).collect::<Result<Vec<_>, _>>()?;
        // The child may not allocate, so the room for its mounts is made here.
        let mut pins = Vec::new();
        for pin in added {
            let mounts: [Option<OwnedFd>; MOUNTS_IN_A_PIN] = Default::default();
            pins.push((name(&pin.number)?, late_mount::c_string(pin.path)?, pin.inode, mounts));
        }
        sys::in_child(|| {
            move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
            // From the host's tree, since a copy of the jail's would keep each cover below the folder busy.
            sys::copy_mount_namespace()?;
            for (_, path, inode, mounts) in &mut pins {
                for mount in mounts {
                    let folder = late_mount::open(path)
                        .ok()
                        .filter(|it| fstat(it).is_ok_and(|it| it.st_ino == *inode));
                    *mount = Some(copy_tree(folder.ok_or(rustix::io::Errno::STALE)?, INERT)?);
                }
            }
            move_into_link_name_space(tree.as_fd(), Some(LinkNameSpaceType::Mount))?;
            for (name, _, _, mounts) in &pins {
                mkdirat(holder, name, Mode::RWXU)?;
                for mount in mounts.iter().flatten() {
                    attach(mount, openat(holder, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
                }
            }
            fchdir(holder)?;
            for name in &removed {
                for _ in 0..MOUNTS_IN_A_PIN {
                    // The kernel has taken the second mount off a folder that the host has removed.
                    let _ = unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
                }
            }
            Ok(())
        })
    }
}
