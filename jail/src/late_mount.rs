//! Adds a mount to a running jail. Nothing inside has the right to, so a short-lived child of the supervisor enters
//! the user and mount namespaces. It stays out of the pid namespace, where the jail could see it.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{mounts, sys};

/// Init's part: handles on its user and mount namespaces.
pub fn namespaces() -> Vec<OwnedFd> {
    ["/proc/self/ns/user", "/proc/self/ns/mnt"].iter().flat_map(File::open).map(OwnedFd::from).collect()
}

pub fn mount(namespaces: &[OwnedFd], source: &Path, at: &Path) -> io::Result<()> {
    let [user, tree] = namespaces else {
        return Err(io::Error::other("the jail's namespaces did not arrive"));
    };
    let (source, at) =
        (CString::new(source.as_os_str().as_bytes())?, CString::new(at.as_os_str().as_bytes())?);
    let open = |path: &CStr| {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    sys::in_child(|| {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(tree.as_fd(), Some(LinkNameSpaceType::Mount))?;
        mounts::attach(mounts::copy_tree(open(&source)?, libc::MOUNT_ATTR_RDONLY)?, open(&at)?)
    })
}
