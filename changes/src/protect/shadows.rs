//! What the jails of one project share, in `protected/ID` in the state folder. Whoever changes it holds its lock.
//!
//! | Name | Holds |
//! |---|---|
//! | `roots/HASH/at` | a symlink that spells the root's path |
//! | `roots/HASH/copy` | the jail's version, which is mounted over the real one |
//! | `roots/HASH/base` | the last version that was the host's or was vouched for |
//! | `roots/HASH/next-base` | a base that is about to be written |
//! | `record` | which runs can reach each real root |
//! | `run-*` | a mark for each run, locked while it lives, and removed when the project has been judged after it |

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::baseline::protected::Role;
use crate::files::stamp::{Stamp, Time};
use crate::files::version::Digest;
use host::places::Places;
use host::remove::remove_tree;
use host::store;

const VERSION: u32 = 2;
pub(crate) const RECORD: &str = "record";
const MARK: &str = "run-";
/// Ends the mark of a jail that can make mount namespaces, in which no cover holds a name in place.
const NESTING: &str = ".nesting";
/// Versions that may come back unasked. The oldest is forgotten.
const MAX_RECEIPTS: usize = 1024;

/// With the time of birth, since an inode's number is soon used again.
pub(crate) type Identity = (u64, Option<SystemTime>);

pub(crate) fn identity(metadata: &Metadata) -> Identity {
    (metadata.ino(), metadata.created().ok())
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RootRecord {
    pub(crate) role: Role,
    pub(crate) identity: Option<Identity>,
    /// The runs that can write the real one. While there is none, whatever happens to it is the host's doing.
    pub(crate) exposed_to: BTreeSet<String>,
    /// The runs that have taken their cover off for a program that is still running.
    pub(crate) lifted_by: BTreeSet<String>,
    /// Until then such a program is left to finish.
    pub(crate) grace_until: Time,
    /// The real file holds the jail's version for that program.
    pub(crate) is_swapped: bool,
    /// The real one is empty, and is there only to be mounted on.
    pub(crate) is_placeholder: bool,
    /// It cannot be copied, so the jail gets the real one, read-only.
    pub(crate) is_read_only: bool,
    pub(crate) has_pending: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShadowRecord {
    /// False if the record was lost, or there has been no run yet.
    pub(crate) is_whole: bool,
    /// The empty folders that were made for the runs.
    pub(crate) claimed: BTreeSet<OsString>,
    pub(crate) roots: BTreeMap<OsString, RootRecord>,
    /// The repositories and work trees that appeared during a run, each with its last change as that run ended. They
    /// get no covers, so that a jail can remove them, until the user has worked there.
    pub(crate) made: BTreeMap<OsString, Time>,
    /// Versions that may appear once without a question.
    pub(crate) receipts: VecDeque<Digest>,
}

impl ShadowRecord {
    pub(crate) fn add_receipt(&mut self, receipt: Digest) {
        self.receipts.retain(|known| *known != receipt);
        self.receipts.truncate(MAX_RECEIPTS - 1);
        self.receipts.push_front(receipt);
    }

    pub(crate) fn is_made(&self, path: &Path) -> bool {
        !self.made.is_empty() && path.ancestors().any(|above| self.made.contains_key(above.as_os_str()))
    }
}

pub(crate) struct Shadow {
    folder: PathBuf,
    pub(crate) copy: PathBuf,
    pub(crate) base: PathBuf,
}

impl Shadow {
    pub(crate) fn create(&self, root: &Path) -> io::Result<()> {
        if !self.folder.join("at").is_symlink() {
            store::create_folders(&self.folder)?;
            std::os::unix::fs::symlink(root, self.folder.join("at"))?;
        }
        Ok(())
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        remove_tree(&self.folder)
    }
}

pub(crate) struct RunMark {
    pub(crate) id: String,
    /// By the clock that stamps files, which lags behind the other.
    pub(crate) began: Time,
    pub(crate) is_live: bool,
}

impl RunMark {
    pub(crate) fn id(run: &str, has_nesting: bool) -> String {
        format!("{MARK}{run}{}", if has_nesting { NESTING } else { "" })
    }

    pub(crate) fn has_nesting(&self) -> bool {
        self.id.ends_with(NESTING)
    }
}

#[derive(Clone)]
pub(crate) struct Shadows {
    pub(crate) folder: PathBuf,
}

impl Shadows {
    pub(crate) fn of(places: &Places) -> Self {
        let state = host::resolve::resolve(&places.state).path;
        Self { folder: state.join("protected").join(places.project.id()) }
    }

    pub(crate) fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)
            .or_else(|_| store::create_folders(&self.folder).and_then(|()| File::open(&self.folder)))?;
        folder.lock().map(|()| folder)
    }

    pub(crate) fn shadow(&self, root: &Path) -> Shadow {
        let name = store::hex(&digest(&SHA256, root.as_os_str().as_bytes()).as_ref()[..12]);
        let folder = self.folder.join("roots").join(name);
        Shadow { copy: folder.join("copy"), base: folder.join("base"), folder }
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (old, new) = (self.shadow(from), self.shadow(to));
        fs::rename(old.folder, &new.folder)?;
        fs::remove_file(new.folder.join("at"))?;
        new.create(to)
    }

    /// If it is lost, the shadows are found again by their `at`, so that nothing pending is.
    pub(crate) fn read(&self) -> ShadowRecord {
        if let Ok(Some(record)) = store::read_packed(&self.folder.join(RECORD), VERSION) {
            return record;
        }
        let (folders, exposed_to) = (self.folder.join("roots").read_dir(), self.runs().unwrap_or_default());
        let lost = RootRecord {
            has_pending: true,
            exposed_to: exposed_to.into_iter().map(|run| run.id).collect(),
            ..RootRecord::default()
        };
        let paths = folders
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|folder| folder.path().join("at").read_link().ok());
        ShadowRecord {
            roots: paths.map(|path| (path.into(), lost.clone())).collect(),
            ..ShadowRecord::default()
        }
    }

    pub(crate) fn write(&self, record: &ShadowRecord) -> io::Result<()> {
        store::save_packed(&self.folder.join(RECORD), VERSION, record).map(drop)
    }

    /// The run lives for as long as the file is open. Also returns when it began.
    pub(crate) fn mark(&self, id: &str) -> io::Result<(File, Time)> {
        let path = self.folder.join(id);
        let mut file = File::create_new(&path)?;
        file.lock()?;
        // Newer kernels stamp a file exactly, if its last stamp has been read.
        file.metadata()?;
        writeln!(file, "{VERSION}").inspect_err(|_| drop(fs::remove_file(&path)))?;
        let began = Stamp::of(&file.metadata()?).modified;
        Ok((file, began))
    }

    /// The runs that live, and those that crashed.
    pub(crate) fn runs(&self) -> io::Result<Vec<RunMark>> {
        let mut runs = Vec::new();
        let entries = match self.folder.read_dir() {
            Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(runs),
            entries => entries?,
        };
        for entry in entries {
            let id = entry?.file_name().to_string_lossy().into_owned();
            // To pass over a mark for any other cause would make what its run left look like the user's.
            let file = match id.starts_with(MARK).then(|| File::open(self.folder.join(&id))) {
                Some(Err(ended)) if ended.kind() == io::ErrorKind::NotFound => continue,
                Some(opened) => opened?,
                None => continue,
            };
            let began = Stamp::of(&file.metadata()?).modified;
            runs.push(RunMark { id, began, is_live: file.try_lock_shared().is_err() });
        }
        Ok(runs)
    }

    pub(crate) fn unmark(&self, id: &str) {
        let _ = fs::remove_file(self.folder.join(id));
    }

    /// The protected paths of a run of version 1, which kept only this list.
    pub(crate) fn listed_by_version_1(&self) -> BTreeSet<OsString> {
        #[derive(Deserialize)]
        struct Ledger {
            held: BTreeSet<OsString>,
        }
        let ledger = store::read_record::<Ledger>(&self.folder.join("places.json"), 1);
        ledger.ok().flatten().map(|ledger| ledger.held).unwrap_or_default()
    }
}
