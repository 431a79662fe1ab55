//! What a jail is to look like, as plain data.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Everything that init is told. It must hold no secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Parents before children, and `/` first. No path in them may pass through a symlink.
    pub mounts: Vec<Mount>,
    /// What runs in the jail.
    pub command: Command,
    /// The ports to listen on where the kernel cannot redirect every port.
    pub ports: Vec<u16>,
    /// Ports of the jail's loopback on which the supervisor listens, if the kernel cannot hold connections.
    pub host_ports: Vec<u16>,
    /// Leave out Landlock's file rules, which forbid the mounts that a nested sandbox makes.
    pub nesting: bool,
    /// What it may use up.
    pub limits: Limits,
}

/// The limits that the kernel enforces for the jail.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// With threads, and without init. The kernel does not hold root to it.
    pub processes: u64,
    /// In bytes. It sizes each writable tmpfs; the sum is for the caller to watch.
    pub memory: Option<u64>,
}

/// A program to run in the jail.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program, which is looked up on the jail's `PATH`, and its arguments.
    pub argv: Vec<OsString>,
    /// Its whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// Where it starts.
    #[serde(with = "raw_path")]
    pub folder: PathBuf,
    /// Whether it starts with the keyboard.
    pub terminal: Terminal,
}

impl Command {
    /// The program and its arguments as text, for checks and messages.
    pub fn words(&self) -> Vec<String> {
        self.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

/// How the command starts on its pty. It gets one if any standard stream is a terminal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Terminal {
    /// It has the keyboard from the start.
    Foreground,
    /// The command stops when it first wants the keyboard, which tells the supervisor to fetch it.
    Background,
}

/// One mount of the jail's file system.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// Its absolute path in the jail.
    #[serde(with = "raw_path")]
    pub at: PathBuf,
    /// What is shown there.
    pub source: Source,
}

/// What a [`Mount`] shows.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// What the host has at the same path, with the mounts below it.
    Host {
        /// Whether the jail's writes reach the host.
        writable: bool,
    },
    /// What the host has at another path. A symlink is mounted as itself.
    Elsewhere {
        /// The host's path.
        #[serde(with = "raw_path")]
        from: PathBuf,
        /// Whether the jail's writes reach the host.
        writable: bool,
    },
    /// The folders of the host that the jail cannot rename or remove. A plan has one such mount, and the next must cover it.
    Pins(Vec<OsString>),
    /// The host's device at the same path.
    Device,
    /// The host's unix socket at the same path, which the jail may connect to.
    Socket,
    /// A new tmpfs.
    Private {
        /// The permissions of its top folder.
        mode: u32,
        /// If false, it is made read-only once the mounts below it are in place.
        writable: bool,
        /// What it starts with, parents first.
        entries: Vec<Entry>,
    },
    /// An overlay: `upper` over `mask` over the host's folder. Without `upper` it is read-only.
    Layered {
        /// Takes the jail's writes.
        upper: Option<Upper>,
        /// Hides or replaces the host's files, parents first.
        mask: Vec<Entry>,
        /// False where the host has mounts below the folder, which the kernel refuses to overlay.
        host: bool,
        /// Show the folder read-only if its file system cannot be overlaid and nothing in it is masked.
        or_read_only: bool,
    },
    /// A read-only file with these contents.
    File(#[serde(with = "serde_bytes")] Vec<u8>),
    /// What the jail already has at this path, made read-only.
    ReadOnly,
    /// The /proc of the jail's own pid namespace.
    Proc {
        /// False for root, who could change the kernel's settings through it.
        writable: bool,
    },
    /// A devpts of the jail's own.
    Ptys,
}

/// Where an overlay's writes go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Upper {
    /// Where the writes are kept on the host.
    #[serde(with = "raw_path")]
    pub folder: PathBuf,
    /// The kernel's scratch folder, on the same file system.
    #[serde(with = "raw_path")]
    pub work: PathBuf,
    /// Another run's upper folder, to show below this one.
    pub below: Option<OsString>,
}

/// Something to create in a tmpfs, after its parent.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the mount.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    /// What is made there.
    pub node: Node,
}

/// A file, folder or link that init makes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Node {
    /// An empty folder.
    Folder {
        /// Its permissions.
        mode: u32,
    },
    /// A regular file.
    File {
        /// Its permissions.
        mode: u32,
        /// All of its bytes.
        #[serde(with = "serde_bytes")]
        contents: Vec<u8>,
    },
    /// A copy of the host's file at the same path.
    Copy,
    /// A symlink with this target.
    Symlink(OsString),
    /// Makes an overlay show nothing at this path, whatever the host has there now or later.
    Whiteout,
}

/// Serde's own form for paths refuses those that are not UTF-8.
mod raw_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}
