//! A second wall behind the mounts. A read-only mount does not stop writes to a named pipe or connections to
//! a unix socket; Landlock does.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use crate::command::standard_streams;
use crate::sys;

/// The first version that lets a file move between folders at all.
pub const OLDEST_USABLE: i32 = 2;
const FIRST_WITH_SCOPES: i32 = 6;
const FIRST_WITH_UNIX_SOCKETS: i32 = 9;

/// Whether Landlock will keep the jail from the host's unix sockets. If not, the plan must cover them.
pub fn guards_unix_sockets(nesting: bool) -> bool {
    !nesting && sys::landlock_abi().is_ok_and(|version| version >= FIRST_WITH_UNIX_SOCKETS)
}

#[derive(Default)]
pub struct Grants {
    /// The jail may write beneath these, and nowhere else.
    pub writable: Vec<OwnedFd>,
    /// The only sockets of the host's that it may connect to.
    pub sockets: Vec<OwnedFd>,
}

pub fn restrict(grants: Grants, nesting: bool) -> io::Result<()> {
    match sys::landlock_abi() {
        Ok(version) if nesting && version >= FIRST_WITH_SCOPES => scopes_only().map_err(io::Error::other),
        _ if nesting => Ok(()),
        Ok(version) if version >= OLDEST_USABLE => files(&grants, version).map_err(io::Error::other),
        Ok(version) => {
            Err(io::Error::other(format!("version {version} would break moving files between folders")))
        }
        Err(cause) => Err(cause),
    }
}

/// The crate's default is to enforce what it can and say nothing.
fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn scopes_only() -> Result<(), RulesetError> {
    strict().scope(Scope::from_all(ABI::V6))?.create()?.restrict_self().map(drop)
}

fn files(Grants { writable, sockets }: &Grants, version: i32) -> Result<(), RulesetError> {
    let abi = ABI::from(version.min(FIRST_WITH_UNIX_SOCKETS));
    let handled = AccessFs::from_write(abi) & !AccessFs::IoctlDev;
    // In no folder: sockets made inside the jail stay reachable without it, and the host's must not be.
    let in_folders = handled & !AccessFs::ResolveUnix;
    let on_files = in_folders & AccessFs::from_file(abi);

    let mut ruleset = strict().handle_access(handled)?;
    if version >= FIRST_WITH_SCOPES {
        ruleset = ruleset.scope(Scope::from_all(ABI::V6))?;
    }
    let mut rules = ruleset.create()?;
    let is_folder =
        |place| fstat(place).is_ok_and(|s| FileType::from_raw_mode(s.st_mode) == FileType::Directory);
    for place in writable.iter().map(AsFd::as_fd) {
        rules =
            rules.add_rule(PathBeneath::new(place, if is_folder(place) { in_folders } else { on_files }))?;
    }
    for socket in sockets.iter().filter(|_| handled.contains(AccessFs::ResolveUnix)) {
        rules = rules.add_rule(PathBeneath::new(socket, AccessFs::ResolveUnix))?;
    }
    // `> /dev/stdout` opens the stream again, and it may be a file anywhere on the host. Pipes and sockets need
    // no rule and the kernel takes none for them, hence the ignored result.
    for stream in standard_streams() {
        if fcntl_getfl(stream).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR)) {
            let _ = (&mut rules).add_rule(PathBeneath::new(stream, on_files));
        }
    }
    rules.restrict_self().map(drop)
}
