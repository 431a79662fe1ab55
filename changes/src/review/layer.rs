//! Where a jail's changes to the project wait: `jails/ID/review` in the state folder.
//!
//! `files/upper` and `git/upper` are the upper folders of the project's overlay and of its git folder's. Two
//! overlays must never share one, so whoever mounts or changes them holds a lock on `review`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use jail::Upper;
use serde::{Deserialize, Serialize};

use super::apply::refresh::merge_host_edits;
use super::bases::{MergeBases, Time};
use super::commits::baseline;
use super::protection::ProtectionLookup;
use crate::files::change::{Change, State};
use crate::files::folder::{Folder, set_mode};
use crate::git::ignore::Rules;
use crate::home::layer::{COW_LAYERS, EMPTY_LAYERS, HomeLayer};
use host::notices::say;
use host::places::Places;
use host::remove::remove_tree;
use host::store;

const VERSION: u64 = 1;
const RECORD: &str = "review.json";
/// Lets a `diff` finish its look at the layer.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// `review.json`. Its version also stands for the layout of the folder that it is in.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LayerRecord {
    version: u64,
    /// When the last run began.
    pub(crate) started: Time,
    /// When a run last began with no edit of the host's hidden by the layer.
    #[serde(default)]
    pub(crate) in_step: Option<Time>,
    /// Whether the bases were brought up to date after the layer last changed.
    pub(crate) settled: bool,
    /// How many changes there were then.
    pub(crate) pending: usize,
    /// What the last run was not shown as it is.
    pub(crate) masked: Vec<OsString>,
    /// The project had mounts below it, so the upper folder has folders that the jail did not make.
    pub(crate) split: bool,
}

/// The upper layer of the project's overlay, in which a `--review` run's changes wait.
pub struct Layer {
    folder: PathBuf,
    pub(super) host: Folder,
    pub(super) upper: Folder,
    /// The host's, which has an overlay of its own.
    pub(super) git_folder: Option<PathBuf>,
    /// Relative, if git's folder lies in the project.
    pub(super) git_inside: Option<PathBuf>,
    pub(super) rules: Rules,
    /// `None` for home, which is never applied.
    pub(super) protection: Option<ProtectionLookup>,
    pub(super) metadata: RefCell<LayerRecord>,
    pub(super) bases: RefCell<MergeBases>,
    /// The modes that the jail gave to what had to be opened up in order to be read. The next run gets them back.
    pub(super) modes: RefCell<BTreeMap<PathBuf, u32>>,
    /// `bases` has changed since it was saved.
    pub(super) unsaved: Cell<bool>,
    /// Without it the layer is only read.
    lock: Option<File>,
}

impl Layer {
    /// Locks the layer, making it if there is none. Fails while a run has it.
    pub fn open(places: &Places) -> Result<Self> {
        let layer = Self::open_within(places, LOCK_WAIT)?;
        ensure!(
            layer.is_ours(),
            "another --review run, or an apply, is using this jail's changes; wait for it to end, \
             or give a second run changes of its own with --name NAME"
        );
        Ok(layer)
    }

    /// Opens the layer to read it, which works also while a run has it.
    pub fn open_to_read(places: &Places) -> Result<Self> {
        Self::open_within(places, Duration::ZERO)
    }

    fn open_within(places: &Places, wait: Duration) -> Result<Self> {
        let folder = Self::folder_of(places);
        let open = || {
            store::create_folders(&folder)?;
            let folder = folder.canonicalize()?;
            let lock = lock(&folder, wait)?;
            let upper = folder.join("files/upper");
            store::create_folders(&upper)?;
            // The jail can change the mode of the project's own folder too.
            if lock.is_some() {
                set_mode(&upper, 0o700)?;
                // A run that was killed has left them.
                super::live::remove_copies(&folder, &Folder::open(upper.clone())?)?;
            }
            let root = &places.project.root;
            let git = places.project.git_folder().ok().flatten();
            let modes: Vec<(OsString, u32)> = match fs::read(folder.join("files/modes.json")) {
                Ok(bytes) => serde_json::from_slice(&bytes)?,
                Err(_) => Vec::new(),
            };
            anyhow::Ok(Self {
                host: Folder::open(root.clone())?,
                upper: Folder::open(upper)?,
                protection: Some(ProtectionLookup::new(None)),
                git_inside: git.as_ref().and_then(|git| Some(git.strip_prefix(root).ok()?.to_owned())),
                git_folder: git,
                rules: Rules::new(places),
                metadata: store::read_record(&folder.join(RECORD), VERSION)?
                    .map_or_else(RefCell::default, RefCell::new),
                bases: MergeBases::none(folder.join("bases")).into(),
                modes: RefCell::new(modes.into_iter().map(|(path, mode)| (path.into(), mode)).collect()),
                unsaved: false.into(),
                folder,
                lock,
            })
        };
        open().with_context(|| format!("cannot use {folder:?}"))
    }

    /// The jail's changes to home, to be read. They have no saved bases, so each is compared with the host's
    /// version of now. `None` if the jail has never run.
    pub(crate) fn of_home(places: &Places, empty: bool) -> Result<Option<Self>> {
        let layers = places.jail_folder().join(if empty { EMPTY_LAYERS } else { COW_LAYERS });
        let Ok(folder) = layers.join("0").canonicalize() else { return Ok(None) };
        let host = if empty { folder.join("nothing") } else { places.home.clone() };
        store::create_folders(&host)?;
        // This takes in what parallel runs have left.
        drop(if empty { HomeLayer::open_empty(places) } else { HomeLayer::open(places) }?);
        Ok(Some(Self {
            host: Folder::open(host)?,
            upper: Folder::open(folder.join("upper"))?,
            git_folder: None,
            git_inside: None,
            protection: None,
            rules: Rules::new(places),
            metadata: LayerRecord { started: (i64::MAX, 0), split: true, ..LayerRecord::default() }.into(),
            bases: MergeBases::none(folder.join("bases")).into(),
            modes: RefCell::default(),
            unsaved: false.into(),
            folder,
            lock: None,
        }))
    }

    /// A named jail may be used in several projects, whose changes must not mix.
    pub(super) fn folder_of(places: &Places) -> PathBuf {
        let project = places.jail_name.as_ref().map(|_| format!("-{}", places.project.id()));
        places.jail_folder().join(format!("review{}", project.unwrap_or_default()))
    }

    /// Where the objects of commits made under `--review` are.
    pub(crate) fn git_objects(places: &Places) -> PathBuf {
        Self::folder_of(places).join("git/upper/objects")
    }

    /// The record alone. `None` if there was no `--review` run since the last `discard`.
    pub(crate) fn peek(places: &Places) -> Result<Option<LayerRecord>> {
        store::read_record(&Self::folder_of(places).join(RECORD), VERSION)
    }

    /// Whether no jail is running on the layer, so that what was checked for symlinks stays so.
    pub(crate) fn is_ours(&self) -> bool {
        self.lock.is_some()
    }

    /// Lets others have the layer, while this one goes on reading.
    pub(crate) fn unlock(&mut self) {
        self.lock = None;
    }

    /// The layer's own folder, in the state folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The host's folder that the layer lies over.
    pub fn root(&self) -> &Path {
        &self.host.path
    }

    /// The upper folder of the overlay on git's folder.
    pub fn git_upper(&self) -> PathBuf {
        self.folder().join("git/upper")
    }

    /// The folders to mount for the project's overlay, and for its git folder's.
    pub fn uppers(&self) -> [Upper; 2] {
        [self.upper.path.clone(), self.git_upper()].map(|folder| Upper {
            work: folder.with_file_name("work"),
            folder,
            below: None,
        })
    }

    /// Readies the layer to be mounted. `masked` holds relative paths.
    pub fn begin(&self, masked: Vec<PathBuf>, split: bool) -> Result<()> {
        if !self.metadata.borrow().settled {
            self.changes()?;
        }
        // The run can go on without it, since `apply` keeps aside a commit that undoes what the jail did not see.
        if let Err(cause) = merge_host_edits(self, &masked) {
            say(format_args!("cannot merge your edits into the jail's pending changes: {cause:#}"));
        }
        let is_in_step = self.stale_paths()?.is_empty();
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        {
            let mut metadata = self.metadata.borrow_mut();
            let now = (now.as_secs().try_into()?, now.subsec_nanos().into());
            metadata.in_step =
                if is_in_step { Some(now) } else { metadata.in_step.or(Some(metadata.started)) };
            metadata.started = now;
            metadata.masked = masked.into_iter().map(PathBuf::into_os_string).collect();
            metadata.split |= split;
            metadata.settled = false;
        }
        self.save_record()?;
        baseline::update(self)?;
        let modes = self.modes.take();
        for (path, mode) in modes.iter().rev() {
            if let Ok(Some(State::File { .. } | State::Folder { .. })) = self.upper.state(path) {
                set_mode(&self.upper.path.join(path), *mode)?;
            }
        }
        if !modes.is_empty() {
            self.save_modes()?;
        }
        Ok(set_mode(&self.upper.path, self.root().metadata()?.mode() & 0o7777)?)
    }

    pub(super) fn save_record(&self) -> Result<()> {
        let (path, mut metadata) = (self.folder.join(RECORD), self.metadata.borrow_mut());
        metadata.version = VERSION;
        store::stage(&path, &serde_json::to_vec(&*metadata)?)?.persist(&path)?;
        Ok(())
    }

    pub(super) fn save_modes(&self) -> Result<()> {
        let (path, modes) = (self.folder.join("files/modes.json"), self.modes.borrow());
        let list = Vec::from_iter(modes.iter().map(|(path, mode)| (path.as_os_str(), mode)));
        store::stage(&path, &serde_json::to_vec(&list)?)?.persist(&path)?;
        Ok(())
    }

    /// Opens the version that the host had when the jail changed the file. Call [`Self::changes`] first, as for the
    /// other methods that take a change or a path.
    pub fn open_base(&self, change: &Change) -> io::Result<File> {
        self.bases.borrow().open(&self.host, &change.path)
    }

    /// Opens the jail's version of the file.
    pub fn open_new(&self, change: &Change) -> io::Result<File> {
        self.upper.file(&change.path)
    }

    /// What the jail sees at `path`.
    pub(crate) fn new_state(&self, path: &Path) -> io::Result<State> {
        if let Some(state) = self.upper.state(path)? {
            return Ok(self.with_own_mode(path, state));
        }
        for above in path.ancestors().skip(1) {
            if self.upper.state(above)?.is_some_and(|state| self.hides(above, &state)) {
                return Ok(State::Absent);
            }
        }
        Ok(self.host.state(path)?.unwrap_or(State::Absent))
    }

    /// Whether an entry of the upper folder keeps the jail from seeing what the host has below it.
    pub(super) fn hides(&self, path: &Path, state: &State) -> bool {
        !state.is_folder() || self.upper.is_opaque(path)
    }

    pub(super) fn with_own_mode(&self, path: &Path, mut state: State) -> State {
        if let State::File { mode, .. } | State::Folder { mode } = &mut state {
            *mode = self.modes.borrow().get(path).copied().unwrap_or(*mode);
        }
        state
    }

    pub(crate) fn forget_git(&self) -> Result<()> {
        self.remove("git")
    }

    /// Drops every change. The layer must be opened again to be used.
    pub fn discard(&self) -> Result<()> {
        self.unsaved.set(false);
        self.metadata.borrow_mut().settled = false;
        // On a full disk this fails, and making room matters more.
        let _ = self.save_record();
        self.remove("files")?;
        self.forget_git()?;
        self.remove("bases")?;
        self.remove(super::env_edits::FOLDER)?;
        match fs::remove_file(self.folder.join(RECORD)) {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound => Ok(()),
            other => Ok(other?),
        }
    }

    /// Moves a folder aside first, so that a kill cannot leave half of it in use.
    fn remove(&self, name: &str) -> Result<()> {
        let (folder, aside) = (self.folder.join(name), self.folder.join("dropped"));
        let remove = || {
            remove_tree(&aside)?;
            if folder.exists() {
                fs::rename(&folder, &aside)?;
            }
            remove_tree(&aside)
        };
        remove().with_context(|| format!("cannot remove {folder:?}"))
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        // If this fails, the next use finds the layer unsettled and does the same.
        if self.unsaved.get() && self.is_ours() {
            let _ = self.changes();
        }
    }
}

/// `None` if someone else has it. The kernel drops the lock however its holder ends.
fn lock(folder: &Path, wait: Duration) -> io::Result<Option<File>> {
    let (folder, deadline) = (File::open(folder)?, Instant::now() + wait);
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(Some(folder)),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
    }
}
