//! Git: the gate that a push passes on either transport, and which repositories get the user's credential.
//!
//! | Step | Module |
//! |---|---|
//! | tell what a request or command is for | `http`, `lfs`,  `lfs_login`, `storage` |
//! | read a push, and hold it | `spool`, `commands`, `packet`, `pack` |
//! | tell a force from a fast-forward | `ancestry`, `objects`, `delta`, `object` |
//! | search it for secrets | `leaks`, `published`, `tree` |
//! | decide, or ask | `gate`, `new_remote` |

mod ancestry;
pub(crate) mod commands;
mod delta;
pub(crate) mod gate;
pub(crate) mod http;
mod leaks;
mod lfs;
pub(crate) mod lfs_login;
pub(crate) mod limits;
mod new_remote;
pub(crate) mod object;
pub(crate) mod objects;
pub(crate) mod pack;
pub(crate) mod packet;
mod published;
pub(crate) mod spool;
mod storage;
#[cfg(test)]
mod tests;
pub(crate) mod tree;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use policy::{Origin, Repository};
use tokio::sync::Semaphore;

use crate::run::RunState;

pub(crate) use gate::saved_push;
pub use limits::MAX_OBJECT_BYTES;
pub use object::{Hash, Id, Object, ObjectKind};
pub use tree::entries as tree_entries;

/// What the gate needs of the project. Only its files may block.
pub trait Project: Send + Sync {
    /// Whether the repository is one of the project's remotes.
    fn is_remote(&self, repository: &Repository) -> bool;

    /// Whether any remote is on this host.
    fn has_remote_on(&self, host: &policy::Host) -> bool;

    /// The repositories of the remotes on this host, each once.
    fn remotes_on(&self, _host: &policy::Host) -> Vec<Repository> {
        Vec::new()
    }

    /// The remote that lets the repository be fetched over SSH as `user`.
    fn ssh_remote(&self, repository: &Repository, user: &str) -> Option<Origin>;

    /// The name of a remote for this repository that git's config has gained since the project's first run. It is an
    /// SSH remote for `ssh_user`, or else an HTTP one. This reads a file.
    fn new_remote(&self, _repository: &Repository, _ssh_user: Option<&str>) -> Option<String> {
        None
    }

    /// An empty file with no name, which the jail cannot reach.
    fn scratch_file(&self) -> io::Result<File>;

    /// Opens the project's objects, which have ids of this kind.
    fn objects(&self, hash: Hash) -> io::Result<Box<dyn Store>>;

    /// Called before a push can leave, with its files and submodule commits, and whether those are all of them.
    fn note_push(&self, ids: &[Id], is_whole: bool) -> io::Result<()>;
}

/// The project's objects. The jail can write them, so the caller checks each against its id.
pub trait Store {
    /// Reads one object. `None` if it is missing, not of a `wanted` kind, or larger than [`MAX_OBJECT_BYTES`].
    fn read(&mut self, id: &Id, wanted: &[ObjectKind]) -> io::Result<Option<(ObjectKind, Vec<u8>)>>;
}

/// Judges what git sends, over HTTP and SSH alike.
pub(crate) struct GitGate {
    run: Arc<RunState>,
    pub project: Option<Arc<dyn Project>>,
    turns: Arc<Semaphore>,
    approved: Mutex<Approved>,
}

/// Approvals that last beyond one request, since a push over HTTP takes several.
#[derive(Default)]
struct Approved {
    /// Where the credential may be used to prepare a push.
    logins: HashSet<Repository>,
    /// The last push that went with no credential. git sends it again if the server wants one.
    anonymous: Option<(Repository, Vec<commands::Update>)>,
    uploads: HashSet<(Repository, String)>,
    lfs_logins: HashMap<String, Arc<lfs_login::Login>>,
}

impl GitGate {
    pub fn new(run: Arc<RunState>, project: Option<Arc<dyn Project>>) -> Self {
        Self {
            run,
            project,
            turns: Semaphore::new(limits::MAX_PUSHES_AT_ONCE).into(),
            approved: Mutex::default(),
        }
    }

    /// Whether the user has written this name in a rule or a remote.
    pub(crate) fn knows_ssh_host(&self, host: &policy::Host) -> bool {
        self.run.policy().spells_ssh_host(host)
            || self.project.as_ref().is_some_and(|it| it.has_remote_on(host))
    }

    /// Whether the repository is one of the project's remotes, or has a `[[git]]` rule.
    pub(crate) fn knows_repository(&self, repository: &Repository) -> bool {
        self.run.policy().opens_repository(repository).is_some()
            || self.project.as_ref().is_some_and(|project| project.is_remote(repository))
    }
}

pub(crate) fn malformed(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}
