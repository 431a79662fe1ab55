//! Adds or removes a mount in a running jail. Nothing inside has the right to, so a short-lived child of the supervisor enters
//! the user and mount namespaces. It stays out of the pid namespace, where the jail could see it.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags, openat2, statx,
};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, UnmountFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};
use rustix::process::fchdir;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{mounts, sys};

pub fn mount(namespaces: &[OwnedFd], source: &Path, at: &Path, is_writable: bool) -> io::Result<()> {
    let ([user, tree], source, at) = (pair(namespaces)?, c_string(source)?, c_string(at)?);
    let flags = if is_writable { mounts::INERT } else { mounts::INERT | libc::MOUNT_ATTR_RDONLY };
    sys::in_child(|| {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        // A mount can be copied only from a namespace that the jail's user namespace owns.
        sys::copy_mount_namespace()?;
        let copy = mounts::copy_tree(open(&source)?, flags)?;
        move_into_link_name_space(tree.as_fd(), Some(LinkNameSpaceType::Mount))?;
        let place = open(&at)?;
        if is_writable && is_mount_of(&place, &copy)? { Ok(()) } else { mounts::attach(copy, place) }
    })
}

/// A read-only overlay of the folders `layers`, topmost first. In an overlay no pipe or socket is the host's.
pub fn overlay(namespaces: &[OwnedFd], layers: [&Path; 2], at: &Path) -> io::Result<()> {
    let ([user, tree], at, paths) =
        (pair(namespaces)?, c_string(at)?, [c_string(layers[0])?, c_string(layers[1])?]);
    // The child must open them again in its own namespace, under numbers that are known beforehand.
    let mut handles = [open(&paths[0])?, open(&paths[1])?];
    let lower =
        CString::new(handles.each_ref().map(|it| format!("/proc/self/fd/{}", it.as_raw_fd())).join(":"))?;
    sys::in_child(|| {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        sys::copy_mount_namespace()?;
        for (handle, path) in handles.iter_mut().zip(&paths) {
            rustix::io::dup2(open(path)?, handle)?;
        }
        let context = fsopen(c"overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&context, c"lowerdir", &*lower)?;
        fsconfig_set_flag(&context, c"userxattr")?;
        fsconfig_create(&context)?;
        let flags = MountAttrFlags::from_bits_retain((mounts::INERT | libc::MOUNT_ATTR_RDONLY) as u32);
        let made = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?;
        move_into_link_name_space(tree.as_fd(), Some(LinkNameSpaceType::Mount))?;
        mounts::attach(made, open(&at)?)
    })
}

pub fn unmount(namespaces: &[OwnedFd], source: &Path, at: &Path) -> io::Result<()> {
    let ([user, tree], source) = (pair(namespaces)?, open(&c_string(source)?)?);
    let (folder, name) = at.parent().zip(at.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (at, folder, name) = (c_string(at)?, c_string(folder)?, c_string(name.as_ref())?);
    sys::in_child(|| {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(tree.as_fd(), Some(LinkNameSpaceType::Mount))?;
        if is_mount_of(&open(&at)?, &source)? {
            fchdir(open(&folder)?)?;
            rustix::mount::unmount(&*name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
        }
        Ok(())
    })
}

pub fn pair(namespaces: &[OwnedFd]) -> io::Result<&[OwnedFd; 2]> {
    namespaces.first_chunk().ok_or_else(|| io::Error::other("the jail's namespaces did not arrive"))
}

pub fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

pub fn open(path: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn is_mount_of(place: &OwnedFd, source: &OwnedFd) -> io::Result<bool> {
    let look = |handle| statx(handle, c"", AtFlags::EMPTY_PATH, StatxFlags::INO);
    let (place, source) = (look(place)?, look(source)?);
    let inode = |of: &Statx| (of.stx_dev_major, of.stx_dev_minor, of.stx_ino);
    Ok(place.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && inode(&place) == inode(&source))
}
