//! Lets a program replace a covered file, or take its folder away. Nothing can be renamed onto a mount, and the real
//! file must never be without one. But a mount moves with its file. So while such a program runs, the real file is set
//! aside, cover and all, and a plain file with the placeholders has its place. Afterwards the real file goes wherever the
//! plain one has got to, if it can be covered there. If the supervisor is killed meanwhile, a child of it puts the real
//! file back.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use jail::{KillGuard, Lease};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags, openat2, renameat, renameat_with, statat, unlinkat,
};

use super::cover::{Content, Cover};
use super::{Covers, CoversState, MAX_FILE_BYTES};
use crate::files::folder::open_or_create;
use crate::quarantine::Quarantine;
use host::notices::say;
use host::places::Places;
use host::process::Process;
use host::resolve::resolve;
use host::store;
use host::text::quoted;

/// The host sees placeholders for no longer than this.
const MAX_ASIDE: Duration = Duration::from_secs(10);
/// For a writer of the plain file to finish, while every `execve` waits.
const MAX_CLOSING: Duration = Duration::from_millis(200);
/// For the runs that are starting, while every `execve` waits.
const MAX_WAIT_FOR_STARTS: Duration = Duration::from_secs(2);
const LOCK_PAUSE: Duration = Duration::from_millis(2);

/// What the program is going to do.
#[derive(Clone, PartialEq)]
pub(super) enum Purpose {
    /// Write a new file, and rename it onto this one.
    Replace,
    /// Give it this name in the same folder.
    Rename(PathBuf),
    /// Move a folder above it.
    MoveFolder,
    /// Remove a folder above it.
    RemoveFolder,
    /// Remove it along with build output, which the user would not want.
    Clean,
}

impl Purpose {
    /// Whether the real file must leave its folder. It then waits in the state folder, which no jail sees.
    pub(super) fn parks(&self) -> bool {
        matches!(self, Self::MoveFolder | Self::RemoveFolder | Self::Clean)
    }
}

pub(super) struct SetAsideFile {
    pub(super) path: PathBuf,
    pub(super) program: Arc<Process>,
    pub(super) purpose: Purpose,
    since: Instant,
    /// Named after the real file's inode. It holds the path, for the command after a crash.
    record: PathBuf,
    /// Where the real file is, and its inode.
    other: PathBuf,
    inode: u64,
    /// The plain file, and what it was given.
    stand_in: File,
    text: Vec<u8>,
    /// It holds the record's lock.
    _guard: KillGuard,
    no_start: Arc<File>,
}

impl SetAsideFile {
    /// The path that the plain file has now.
    fn stand_ins_path(&self) -> Option<PathBuf> {
        let now = store::link_to(&self.stand_in).read_link().ok()?;
        (now.symlink_metadata().ok()?.ino() == self.stand_in.metadata().ok()?.ino()).then_some(now)
    }
}

/// The two paths of a file that is set aside, each as a folder and a name, in a form that system calls take as it is.
#[derive(Clone)]
struct SwapPlace {
    own: [CString; 2],
    other: [CString; 2],
    /// The real file's. A jail can make a file of the other name, but not one with this inode.
    inode: u64,
}

impl SwapPlace {
    fn of(own: &Path, other: &Path, inode: u64) -> io::Result<Self> {
        let text = |part: Option<&OsStr>| CString::new(part.unwrap_or_default().as_bytes());
        let split = |path: &Path| {
            io::Result::Ok([text(path.parent().map(Path::as_os_str))?, text(path.file_name())?])
        };
        Ok(Self { own: split(own)?, other: split(other)?, inode })
    }

    fn folders(&self) -> io::Result<[OwnedFd; 2]> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |folder| openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        Ok([open(&self.own[0])?, open(&self.other[0])?])
    }

    fn exchange(&self) -> io::Result<()> {
        let [own, other] = self.folders()?;
        Ok(renameat_with(other, &self.other[1], own, &self.own[1], RenameFlags::EXCHANGE)?)
    }

    /// Gives the real file its own path, if it is set aside. What had that path then has the other.
    fn put_back(&self) -> io::Result<()> {
        let [own, other] = self.folders()?;
        if statat(&other, &self.other[1], AtFlags::SYMLINK_NOFOLLOW)?.st_ino == self.inode {
            self.exchange().or_else(|_| renameat(other, &self.other[1], own, &self.own[1]))?;
        }
        Ok(())
    }
}

fn name_beside(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    path.with_file_name(std::ffi::OsString::from_vec([b".egressjail-aside-", name, b".real"].concat()))
}

fn parking_place(record: &Path) -> PathBuf {
    record.with_extension("parked")
}

fn records(state: &Path, places: &Places) -> PathBuf {
    resolve(state).path.join("aside").join(places.project.id())
}

fn lock_records(
    places: &Places,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    wait: Duration,
) -> io::Result<File> {
    // A throwaway jail, as `doctor` starts, has a project and a state folder of its own.
    let folder = records(&places.state, places);
    store::create_folders(&folder)?;
    let (folder, deadline) = (File::open(folder)?, Instant::now() + wait);
    loop {
        match try_lock(&folder) {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(LOCK_PAUSE),
            locked => return Ok(locked.map(|()| folder)?),
        }
    }
}

/// Keeps other runs of the project from starting until it is dropped.
pub(super) fn hold_back_starts(places: &Places) -> io::Result<File> {
    lock_records(places, File::try_lock, MAX_WAIT_FOR_STARTS)
}

/// Keeps every file of the project in its place until it is dropped. A run must hold it from before it looks for files
/// with secrets until they are covered, or it could miss one that another jail has had set aside.
pub fn keep_in_place(places: &Places) -> anyhow::Result<File> {
    lock_records(places, File::try_lock_shared, MAX_ASIDE * 2).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => {
            anyhow!("another jail keeps moving this project's env files; end it, or try again")
        }
        _ => anyhow!("cannot use {:?}: {cause}; XDG_STATE_HOME chooses another place", places.lasting_state),
    })
}

impl Covers {
    pub(super) fn set_aside(
        &self,
        state: &mut CoversState,
        path: &Path,
        program: &Arc<Process>,
        purpose: Purpose,
    ) -> io::Result<()> {
        if state.programs.has_set_aside(path) {
            return Ok(());
        }
        self.settle(state, path, None)?;
        let cover =
            state.covers.get(path).filter(|cover| cover.is_on(path)).ok_or(io::ErrorKind::NotFound)?;
        let copy = cover.copy.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let text = store::read(copy, MAX_FILE_BYTES)?.unwrap_or_default();
        let no_start = match state.programs.asides.first() {
            Some(aside) => aside.no_start.clone(),
            None => Arc::new(hold_back_starts(&self.places)?),
        };
        let real = path.symlink_metadata()?;
        let records = records(&self.places.lasting_state, &self.places);
        store::create_folders(&records)?;
        let record = records.join(real.ino().to_string());
        let other = if purpose.parks() { parking_place(&record) } else { name_beside(path) };
        let mut lock = File::options().create(true).truncate(false).write(true).open(&record)?;
        lock.try_lock()?;
        lock.set_len(0).and_then(|()| lock.write_all(path.as_os_str().as_bytes()))?;
        let place = SwapPlace::of(path, &other, real.ino())?;
        let guarded = place.clone();
        let guard = KillGuard::arm(lock.into(), move |_| guarded.put_back())?;
        let mut plain = store::open_no_follow(&other, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let written = plain.write_all(&text).and_then(|()| plain.set_permissions(real.permissions()));
        drop(plain);
        let swapped =
            written.and_then(|()| store::open_handle(&other)).and_then(|it| place.exchange().map(|()| it));
        let stand_in = swapped.inspect_err(|_| remove_stand_in(&other, &record))?;
        state.programs.asides.push(SetAsideFile {
            path: path.to_owned(),
            program: program.clone(),
            purpose,
            since: Instant::now(),
            record,
            other,
            inode: real.ino(),
            stand_in,
            text,
            _guard: guard,
            no_start,
        });
        Ok(())
    }

    /// Puts back the files whose programs have ended, or all, and takes what those left as the jail's edit.
    pub(super) fn take_back(&self, state: &mut CoversState, is_all: bool) {
        let is_over = |aside: &mut SetAsideFile| {
            is_all || aside.program.has_ended() || aside.since.elapsed() > MAX_ASIDE
        };
        for aside in &Vec::from_iter(state.programs.asides.extract_if(.., is_over)) {
            if let Err(cause) = self.take_back_one(state, aside) {
                let name = self.name(&aside.path);
                self.notices.always(format!("cannot take the jail's change to {name}: {cause}"));
            }
        }
    }

    /// Where the real file belongs, now that the program has ended. Its cover goes by that path from now on.
    fn choose_path(&self, state: &mut CoversState, aside: &SetAsideFile) -> Option<PathBuf> {
        let (old, now) = (&aside.path, aside.stand_ins_path());
        // Another file with secrets may have been moved to its path meanwhile.
        if aside.purpose.parks() && !state.covers.get(old).is_some_and(|cover| cover.is_on(&aside.other)) {
            return None;
        }
        let moved = match &aside.purpose {
            Purpose::Replace | Purpose::RemoveFolder => None,
            Purpose::Rename(to) => now.filter(|now| now == to),
            Purpose::MoveFolder => now.filter(|now| self.is_same_elsewhere(old, now)),
            Purpose::Clean => {
                let _ = old.parent().map(open_or_create);
                None
            }
        };
        let path = moved.unwrap_or_else(|| old.clone());
        self.move_cover(state, old, &path);
        // The jail may be renaming folders even now, so the result is checked and not the steps.
        let _ = self.update_pins(state);
        let is_safe = !aside.purpose.parks() || path.parent()?.is_dir() && self.is_pinned(state, &path);
        if !is_safe {
            state.covers.remove(&path);
        }
        is_safe.then_some(path)
    }

    fn take_back_one(&self, state: &mut CoversState, aside: &SetAsideFile) -> io::Result<()> {
        let Some(path) = &self.choose_path(state, aside) else {
            let line = give_up(&self.places, &aside.path, &aside.record)?;
            self.notices.always(line);
            state.given_up.insert(aside.path.clone());
            return Ok(());
        };
        // The shell's next line starts at this very moment, and must not write to the copy before the edit is in it.
        let copy =
            state.covers.get(path).and_then(|cover| cover.copy.as_ref()).ok_or(io::ErrorKind::NotFound);
        let copy = copy.map_err(io::Error::from).and_then(|copy| File::options().write(true).open(copy));
        let lease = copy.as_ref().ok().and_then(|copy| Lease::take(copy.try_clone().ok()?));
        SwapPlace::of(path, &aside.other, aside.inode)?.put_back()?;
        let edited = read_when_closed(&aside.other);
        remove_stand_in(&aside.other, &aside.record);
        let Some(Cover { content: Content::Editable(versions), mounted_on: Some(real), .. }) =
            state.covers.get(path)
        else {
            return Ok(());
        };
        match edited?.filter(|edited| *edited != aside.text) {
            None => {}
            // `mv` changes no text and the jail has no real value, so the user may have saved the file in that moment.
            Some(edited)
                if aside.purpose != Purpose::Replace || !self.finder.known_in(&edited).is_empty() =>
            {
                match versions.base.restore(&self.finder, path, &edited) {
                    Some(restored) => {
                        // Not by its name, which a nested jail could have given to a file without a cover.
                        let real = File::options().write(true).open(store::link_to(real))?;
                        jail::outliving(|| store::overwrite(&real, &restored.text))?;
                    }
                    None => self.keep(path, edited, "a secret in it would be lost or shown"),
                }
            }
            Some(edited) => store::overwrite(copy.as_ref().map_err(io::Error::kind)?, &edited)?,
        }
        drop((lease, copy));
        self.settle(state, path, None)
    }
}

/// Whoever found the plain file by its name just before it lost that may still be writing. Another jail's supervisor
/// may have a lease on it.
fn read_when_closed(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let deadline = Instant::now() + MAX_CLOSING;
    loop {
        let is_patient = Instant::now() < deadline;
        match store::open_no_follow(path, OFlags::RDONLY) {
            Ok(file) if is_patient && jail::has_writer(&file) => {}
            Err(busy) if is_patient && busy.kind() == io::ErrorKind::WouldBlock => {}
            _ => return store::read_no_follow(path, MAX_FILE_BYTES),
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The real file must be back.
fn remove_stand_in(other: &Path, record: &Path) {
    let _ = store::open_parent(other).map(|(folder, name)| unlinkat(folder, name, AtFlags::empty()));
    let _ = fs::remove_file(record);
}

/// Moves a parked file whose folder has gone to quarantine. Returns the line that says so.
fn give_up(places: &Places, path: &Path, record: &Path) -> io::Result<String> {
    let parked = parking_place(record);
    Quarantine::of(places).keep_text(path, fs::read(&parked)?)?;
    remove_stand_in(&parked, record);
    let name = path.strip_prefix(&places.project.root).unwrap_or(path);
    Ok(format!(
        "{name:?} held your secrets, and the jail took its folder away. To bring it back: egressjail quarantine accept {}",
        quoted(name)
    ))
}

/// Clears up after a run that crashed while a file was set aside. After a power cut, the real file is still there.
pub fn recover(places: &Places) {
    for record in records(&places.lasting_state, places).read_dir().into_iter().flatten().flatten() {
        let (inode, record) = (record.file_name().to_string_lossy().parse(), record.path());
        let lock = File::open(&record).ok().filter(|lock| lock.try_lock().is_ok());
        let (Ok(inode), Some(lock)) = (inode, lock) else { continue };
        let path = store::read_opened(lock.try_clone(), MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
        let path = PathBuf::from(std::ffi::OsString::from_vec(path));
        let parked = parking_place(&record).symlink_metadata().ok();
        let other = if parked.is_some() { parking_place(&record) } else { name_beside(&path) };
        let put_back = SwapPlace::of(&path, &other, inode).and_then(|place| place.put_back());
        if put_back.is_err() && parked.is_some_and(|parked| parked.ino() == inode) {
            // If this fails too, the next command tries again.
            let _ = give_up(places, &path, &record).map(say);
            continue;
        }
        let stand_in = put_back.and_then(|()| store::read_no_follow(&other, MAX_FILE_BYTES));
        // It may be the user's own save.
        match stand_in.ok().flatten().map(|text| Quarantine::of(places).keep_text(&path, text)) {
            Some(Ok(())) => {
                remove_stand_in(&other, &record);
                say(format_args!(
                    "{path:?} is yours again, after a crash; `egressjail quarantine` has what stood in its place"
                ));
            }
            // The next command tries again.
            Some(Err(_)) => {}
            None => _ = [record.clone(), parking_place(&record)].map(fs::remove_file),
        }
    }
}
