//! This binary as the jail sees it, for the agents' hooks and for `batch`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use credentials::environment::Environment;
use jail::Node;

use crate::View;
use crate::layout::Region;

/// A read-only mount, so that the jail cannot swap the links in it. The profiles name it too.
const FOLDER: &str = "/run/egressjail-bin";
/// Where the jail has this binary.
pub const PROGRAM: &str = "/run/egressjail-bin/egressjail";
/// Under this name the binary is the executor of `batch`.
pub const EXECUTOR: &str = "/run/egressjail-bin/egressjail-batch";
/// Comes first on PATH, with links to the binary under the names of programs that it stands in for.
pub const STAND_INS: &str = "/run/egressjail-path";

/// Whether this process runs in a jail. A variable would not do, since agents filter those.
pub fn is_in_jail() -> bool {
    Path::new(PROGRAM).is_symlink()
}

impl View<'_> {
    /// Shows this binary where the jail cannot replace it.
    pub fn provide_own_program(&mut self) {
        let Ok(binary) = std::env::current_exe() else { return };
        // Installed in home, it could be replaced in the jail's layer.
        let is_exposed = self.requests.is_writable(&binary) && !self.requests.writes_reach_host(&binary);
        if binary.exists() && (is_exposed || self.requests.is_hidden(&binary)) {
            self.requests.show_through(&binary);
        }
        self.requests.set(Path::new(FOLDER), Region::Private(0o555));
        for link in [PROGRAM, EXECUTOR] {
            self.requests.put(Path::new(link), Node::Symlink(binary.clone().into()));
        }
    }

    /// Has this binary run in place of the programs with these `names`.
    pub fn provide_stand_ins(&mut self, names: &[&str], environment: &mut Environment) {
        let Some(path) = environment.variables.get_mut(OsStr::new("PATH")).filter(|_| !names.is_empty())
        else {
            return;
        };
        *path = OsString::from_iter([STAND_INS.as_ref(), ":".as_ref(), path.as_os_str()]);
        for name in names {
            self.requests.put(&Path::new(STAND_INS).join(name), Node::Symlink(PROGRAM.into()));
        }
    }
}
