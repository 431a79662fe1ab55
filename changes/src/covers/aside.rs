//! Lets `sed -i` and the like replace a covered file. Nothing can be renamed onto a mount, and the real file must never
//! be without one. But a mount moves with its file. So while such a program runs, the real file is set aside under
//! another name, cover and all, and a plain file with the placeholders has its place. If the supervisor is killed
//! meanwhile, a child of it puts the real file back. If `mv` gives the plain file another env file's name, the real one
//! follows.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jail::{KillGuard, Lease};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags, openat2, renameat, renameat_with, statat, unlinkat,
};

use super::cover::{Content, Cover};
use super::{Covers, CoversState, MAX_FILE_BYTES};
use crate::quarantine::Quarantine;
use host::notices::say;
use host::places::Places;
use host::process::Process;
use host::resolve::absolute;
use host::store;

/// The host sees placeholders for no longer than this.
const MAX_ASIDE: Duration = Duration::from_secs(10);
/// For a writer of the plain file to finish, while every `execve` waits.
const MAX_CLOSING: Duration = Duration::from_millis(200);
/// Further programs that name a covered file at the same time are not tracked.
const MAX_EDITORS: usize = 16;

#[derive(Default)]
pub(crate) struct Programs {
    asides: Vec<SetAsideFile>,
    /// The jail's programs that were given a covered file, and may make swap files of their own.
    editors: Vec<Arc<Process>>,
}

struct SetAsideFile {
    path: PathBuf,
    program: Arc<Process>,
    since: Instant,
    /// Named after the real file's inode. It holds the path, for the command after a crash.
    record: PathBuf,
    place: SwapPlace,
    /// The plain file, what it was given, and where the program is to move it.
    stand_in: File,
    text: Vec<u8>,
    destination: Option<PathBuf>,
    /// It holds the record's lock.
    _guard: KillGuard,
}

/// The two names of a file that is set aside, in a form that system calls take as it is.
#[derive(Clone)]
struct SwapPlace {
    folder: CString,
    name: CString,
    other: CString,
    /// The real file's. A jail can make a file of the other name, but not one with this inode.
    inode: u64,
}

impl SwapPlace {
    fn of(path: &Path, inode: u64) -> io::Result<Self> {
        let text = |part: Option<&OsStr>| CString::new(part.unwrap_or_default().as_bytes());
        Ok(Self {
            folder: text(path.parent().map(Path::as_os_str))?,
            name: text(path.file_name())?,
            other: text(other_name(path).file_name())?,
            inode,
        })
    }

    /// Gives the real file its name again, if it is set aside. What had that name then has the other.
    fn put_back(&self) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = openat2(CWD, &self.folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        if statat(&folder, &self.other, AtFlags::SYMLINK_NOFOLLOW)?.st_ino == self.inode {
            renameat_with(&folder, &self.other, &folder, &self.name, RenameFlags::EXCHANGE)
                .or_else(|_| renameat(&folder, &self.other, &folder, &self.name))?;
        }
        Ok(())
    }
}

impl SetAsideFile {
    /// The path that the program has given the plain file, and how the real one gets it.
    fn moved_to(&self) -> Option<(PathBuf, SwapPlace)> {
        let to = self.destination.as_ref()?;
        (to.symlink_metadata().ok()?.ino() == self.stand_in.metadata().ok()?.ino()).then_some(())?;
        let name = CString::new(to.file_name()?.as_bytes()).ok()?;
        Some((to.clone(), SwapPlace { name, ..self.place.clone() }))
    }
}

impl Programs {
    pub(crate) fn awaited(&self) -> Vec<Arc<Process>> {
        self.asides.iter().map(|aside| aside.program.clone()).collect()
    }

    pub(crate) fn has_set_aside(&self, path: &Path) -> bool {
        self.asides.iter().any(|aside| aside.path == path || aside.destination.as_deref() == Some(path))
    }

    pub(crate) fn has_editor(&mut self) -> bool {
        self.editors.retain(|program| !program.has_ended());
        !self.editors.is_empty()
    }
}

fn other_name(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    path.with_file_name(std::ffi::OsString::from_vec([b".egressjail-aside-", name, b".real"].concat()))
}

fn records(places: &Places) -> PathBuf {
    places.lasting_state.join("aside").join(places.project.id())
}

/// Whether the program replaces the files that it is given, and if so whether only the last.
fn replaces(program: &str, arguments: &[String]) -> Option<bool> {
    let is_in_place = arguments.iter().any(|word| {
        word.starts_with("--in-place")
            || word.starts_with('-') && !word.starts_with("--") && word.contains('i')
    });
    match program {
        "sed" | "perl" | "ruby" | "yq" | "gawk" | "awk" if is_in_place => Some(false),
        "dos2unix" | "unix2dos" | "sd" | "sponge" | "patch" => Some(false),
        "mv" | "install" => Some(true),
        _ => None,
    }
}

/// Where an option such as `-i.bak` has the program keep the old version of `path`.
fn backup_of(path: &Path, arguments: &[String]) -> Option<PathBuf> {
    let ending = arguments.iter().find_map(|word| match word.strip_prefix("--") {
        Some(long) => long.strip_prefix("in-place=."),
        None => Some(word.strip_prefix('-')?.split_once("i.")?.1),
    });
    Some(path.with_added_extension(ending.filter(|ending| !ending.contains('/'))?))
}

fn is_editable(state: &CoversState, path: &Path) -> bool {
    state.covers.get(path).is_some_and(|it| matches!(it.content, Content::Editable(_)))
}

impl Covers {
    /// Called while `pid` waits in `execve`, in `folder`. Returns a line for its stderr.
    pub fn before_exec(&self, pid: u32, arguments: &[String], folder: &Path) -> Option<String> {
        self.finder.note_known_to_jail(arguments);
        let state = &mut *self.state.lock();
        // What the last program has left is settled before the next can see it.
        self.take_back(state, false);
        let (program, rest) = arguments.split_first().filter(|_| !state.covers.is_empty())?;
        let is_taken = crate::protect::takes_away(arguments, folder);
        if let Some(path) =
            state.covers.keys().find(|path| is_taken(path) && path.parent().is_some_and(&is_taken))
        {
            return Some(format!(
                "{} holds the user's secrets, so no folder above it can be moved or removed in the jail. The user \
                 can do that in another terminal",
                self.name(path)
            ));
        }
        let is_covered =
            |word: &&String| state.covers.keys().any(|path| path.file_name() == Path::new(word).file_name());
        let named = rest.iter().filter(is_covered).map(|word| (word, absolute(folder, word.as_ref())));
        let named = Vec::from_iter(named.filter(|(_, path)| is_editable(state, path)));
        let (program, (_, first)) = (program.rsplit('/').next()?, named.first()?);
        let process = Arc::new(Process::open(pid)?);
        state.programs.has_editor();
        state.programs.editors.extend((state.programs.editors.len() < MAX_EDITORS).then(|| process.clone()));
        if let Some(to) = self.new_name_for(state, first, arguments, folder)
            && self.set_aside(state, first, &process, Some(to)).is_ok()
        {
            self.wakeup.ring();
            return None;
        }
        let is_last = |word: &String| rest.last().is_some_and(|last| std::ptr::eq(last, word));
        if program == "rm" || program == "mv" && !named.iter().all(|(word, _)| is_last(word)) {
            let name = self.name(first);
            let limit = match self.is_review || self.finder.is_source(first) || !self.is_plain_env_file(first)
            {
                true => "so the jail can edit it, and cannot move or remove it",
                false => {
                    "so the jail cannot remove it, or move it onto another such file. It can have a new env file's name \
                     in its folder, such as .env.off"
                }
            };
            return Some(format!("{name} holds the user's secrets, {limit}"));
        }
        if let Some(is_only_last) = replaces(program, rest) {
            let replaced = named.iter().filter(|(word, _)| !is_only_last || is_last(word));
            let mut replaced = Vec::from_iter(replaced.map(|(_, path)| path.clone()));
            let backups = Vec::from_iter(replaced.iter().filter_map(|path| backup_of(path, rest)));
            replaced.extend(backups.into_iter().filter(|backup| is_editable(state, backup)));
            for path in &replaced {
                if self.is_review || self.set_aside(state, path, &process, None).is_err() {
                    return Some(format!(
                        "{} holds the user's secrets; write it in place, as with `cat new > file`",
                        self.name(path)
                    ));
                }
            }
            self.wakeup.ring();
        }
        let cover = state.covers.get_mut(first)?;
        if std::mem::replace(&mut cover.is_explained, true) { None } else { self.explanation(first) }
    }

    /// Where `mv` is to move the file `from`, if every later run would cover it there too, and no secret is overwritten.
    fn new_name_for(
        &self,
        state: &CoversState,
        from: &Path,
        arguments: &[String],
        folder: &Path,
    ) -> Option<PathBuf> {
        let (program, rest) = arguments.split_first()?;
        let operands =
            rest.iter().filter(|word| !word.starts_with('-')).map(|word| absolute(folder, word.as_ref()));
        let [source, to] = <[PathBuf; 2]>::try_from(Vec::from_iter(operands)).ok()?;
        let is_env = |path: &Path| self.is_plain_env_file(path) && !self.finder.is_source(path);
        let is_free = !to.is_dir() && !state.covers.get(&to).is_some_and(|cover| cover.is_on(&to));
        let is_rename = Path::new(program).ends_with("mv") && source == from && to.parent() == from.parent();
        (is_rename && is_free && is_env(from) && is_env(&to) && !self.is_review).then_some(to)
    }

    fn set_aside(
        &self,
        state: &mut CoversState,
        path: &Path,
        program: &Arc<Process>,
        destination: Option<PathBuf>,
    ) -> io::Result<()> {
        if state.programs.has_set_aside(path) {
            return Ok(());
        }
        self.settle(state, path, None)?;
        let cover =
            state.covers.get(path).filter(|cover| cover.is_on(path)).ok_or(io::ErrorKind::NotFound)?;
        let copy = cover.copy.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let text = store::read(copy, MAX_FILE_BYTES)?.unwrap_or_default();
        let (real, other) = (path.symlink_metadata()?, other_name(path));
        store::create_folders(&records(&self.places))?;
        let record = records(&self.places).join(real.ino().to_string());
        let mut lock = File::options().create(true).truncate(false).write(true).open(&record)?;
        lock.try_lock()?;
        lock.set_len(0).and_then(|()| lock.write_all(path.as_os_str().as_bytes()))?;
        let place = SwapPlace::of(path, real.ino())?;
        let guarded = place.clone();
        let guard = KillGuard::arm(lock.into(), move |_| guarded.put_back())?;
        let ((folder, name), other_name) = (store::open_parent(path)?, other.file_name().unwrap_or_default());
        let mut plain = store::open_no_follow(&other, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let written = plain.write_all(&text).and_then(|()| plain.set_permissions(real.permissions()));
        drop(plain);
        let swapped = written.and_then(|()| store::open_handle(&other)).and_then(|stand_in| {
            renameat_with(&folder, other_name, &folder, name, RenameFlags::EXCHANGE)?;
            Ok(stand_in)
        });
        let stand_in = swapped.inspect_err(|_| _ = unlinkat(&folder, other_name, AtFlags::empty()))?;
        let (path, program) = (path.to_owned(), program.clone());
        state.programs.asides.push(SetAsideFile {
            path,
            program,
            since: Instant::now(),
            record,
            place,
            stand_in,
            text,
            destination,
            _guard: guard,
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

    fn take_back_one(&self, state: &mut CoversState, aside: &SetAsideFile) -> io::Result<()> {
        let (old, moved) = (&aside.path, aside.moved_to());
        let (path, place) = moved.as_ref().map_or((old, &aside.place), |(path, place)| (path, place));
        // The shell's next line starts at this very moment, and must not write to the copy before the edit is in it.
        let copy = state.covers.get(old).and_then(|cover| cover.copy.as_ref()).ok_or(io::ErrorKind::NotFound);
        let copy = copy.map_err(io::Error::from).and_then(|copy| File::options().write(true).open(copy));
        let lease = copy.as_ref().ok().and_then(|copy| Lease::take(copy.try_clone().ok()?));
        place.put_back()?;
        self.follow_rename(state, path);
        let edited = read_when_closed(&other_name(old));
        remove_stand_in(old, &aside.record);
        let Some(Cover { content: Content::Editable(versions), mounted_on: Some(real), .. }) =
            state.covers.get(path)
        else {
            return Ok(());
        };
        match edited?.filter(|edited| *edited != aside.text) {
            None => {}
            // `mv` changes no text and the jail has no real value, so the user may have saved the file in that moment.
            Some(edited) if aside.destination.is_some() || !self.finder.known_in(&edited).is_empty() => {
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
fn remove_stand_in(path: &Path, record: &Path) {
    let _ =
        store::open_parent(&other_name(path)).map(|(folder, name)| unlinkat(folder, name, AtFlags::empty()));
    let _ = fs::remove_file(record);
}

/// Clears up after a run that crashed while a file was set aside. After a power cut, the real file is still there.
pub fn recover(places: &Places) {
    for record in records(places).read_dir().into_iter().flatten().flatten() {
        let Some(lock) = File::open(record.path()).ok().filter(|lock| lock.try_lock().is_ok()) else {
            continue;
        };
        let path = store::read_opened(lock.try_clone(), MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
        let path = PathBuf::from(std::ffi::OsString::from_vec(path));
        let inode = record.file_name().to_string_lossy().parse().unwrap_or_default();
        let stand_in = SwapPlace::of(&path, inode)
            .and_then(|place| place.put_back())
            .and_then(|()| store::read_no_follow(&other_name(&path), MAX_FILE_BYTES));
        // It may be the user's own save.
        match stand_in.ok().flatten().map(|text| Quarantine::of(places).keep_text(&path, text)) {
            Some(Ok(())) => {
                remove_stand_in(&path, &record.path());
                say(format_args!(
                    "{path:?} is yours again, after a crash; `egressjail quarantine` has what stood in its place"
                ));
            }
            // The next command tries again.
            Some(Err(_)) => {}
            None => _ = fs::remove_file(record.path()),
        }
    }
}
