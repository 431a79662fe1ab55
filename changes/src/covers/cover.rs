//! Brings one covered file into order: the host's changes reach the copy, the jail's reach the host, and the mount is on.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jail::{InitChannel, Lease};
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_OMIT, linkat, utimensat};

use super::rendered::{Rendered, Restored};
use super::{Covers, CoversState, MAX_COVERS, MAX_FILE_BYTES};
use crate::files::concealed;
use crate::files::merge_env::{OnClash, merge_env};
use crate::quarantine::Quarantine;
use credentials::secrets::file::utf16_to_utf8;
use credentials::secrets::{SecretFinder, settings};
use host::store;
use host::throwaway::TemporaryState;

pub(crate) struct Cover {
    pub(crate) content: Content,
    /// What is mounted, once it has been written.
    pub(crate) copy: Option<PathBuf>,
    /// The real file that has the mount. It is held open, so that no new file can get its inode number.
    pub(crate) mounted_on: Option<File>,
    pub(crate) is_explained: bool,
    /// It is an editor's swap file or backup.
    pub(crate) is_copy: bool,
}

pub(crate) enum Content {
    /// Read-only.
    Fixed(Vec<u8>),
    Editable(Versions),
}

pub(crate) struct Versions {
    /// The last version that the host itself wrote. Each edit of the jail's is restored from it, so a secret that one
    /// edit removes comes back if the next brings its placeholder back.
    pub(super) base: Rendered,
    /// The real file and the copy, as they were last seen.
    pub(super) on_host: Vec<u8>,
    in_jail: Vec<u8>,
    /// The variables whose real values the jail's last edit has left in comments.
    displaced: Vec<String>,
}

impl Content {
    pub(crate) fn of(finder: &SecretFinder, path: &Path, real: Vec<u8>) -> Self {
        let base = Rendered::new(finder, path, &real);
        Self::Editable(Versions { in_jail: base.shown(), on_host: real, base, displaced: Vec::new() })
    }

    pub(crate) fn shown(&self) -> Vec<u8> {
        match self {
            Self::Fixed(shown) | Self::Editable(Versions { in_jail: shown, .. }) => shown.clone(),
        }
    }

    pub(crate) fn hides_any(&self) -> bool {
        matches!(self, Self::Editable(versions) if versions.base.hides_any())
    }

    pub(crate) fn displaced(&self) -> &[String] {
        if let Self::Editable(versions) = self { &versions.displaced } else { &[] }
    }

    pub(crate) fn has_secret(&self) -> bool {
        matches!(self, Self::Editable(versions) if versions.base.has_secret())
    }
}

impl Cover {
    /// For a file that the jail starts with a mount on.
    pub(crate) fn of(content: Content, path: &Path) -> Self {
        Self {
            content,
            copy: None,
            mounted_on: store::open_handle(path).ok(),
            is_explained: false,
            is_copy: false,
        }
    }

    pub(crate) fn unmounted(content: Content) -> Self {
        Self { content, copy: None, mounted_on: None, is_explained: false, is_copy: false }
    }

    /// For an editor's copy, which the jail gets empty.
    pub(crate) fn blank() -> Self {
        Self { is_copy: true, ..Self::unmounted(Content::Fixed(Vec::new())) }
    }

    /// The path that the file with the mount has now.
    pub(crate) fn real_path(&self) -> Option<PathBuf> {
        let path = store::link_to(self.mounted_on.as_ref()?).read_link().ok()?;
        self.is_on(&path).then_some(path)
    }

    pub(crate) fn is_on(&self, path: &Path) -> bool {
        let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        self.mounted_on.as_ref().is_some_and(|file| inode(file.metadata()) == inode(path.symlink_metadata()))
    }
}

/// The first thing to do about a file that may have just lost its cover: nobody else can open it until this is dropped.
pub(crate) fn hold_back_readers(path: &Path) -> Option<Lease> {
    // Opening a pipe would wake its writer.
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    Lease::take(concealed::open(path, OFlags::RDONLY).ok()?)
}

/// `None` while it is being written, or if it is no regular file.
fn read_settled(path: &Path, lease: Option<&Lease>) -> io::Result<Option<Vec<u8>>> {
    let file = match lease {
        Some(lease) => store::rewound(lease.file())?,
        None if !path.symlink_metadata()?.is_file() => return Ok(None),
        None => concealed::open(path, OFlags::RDONLY)?,
    };
    // A lease may be older than what is known of its file.
    concealed::check(&file.metadata()?, path)?;
    if lease.is_none() && jail::has_writer(&file) {
        return Ok(None);
    }
    Ok(store::read_opened(Ok(file), MAX_FILE_BYTES)?.map(utf16_to_utf8))
}

fn read_unless_concealed(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = concealed::open(path, OFlags::RDONLY)?;
    if !file.metadata()?.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    store::read_opened(Ok(file), MAX_FILE_BYTES)
}

impl Covers {
    /// Covers a file that has had none, if it holds a secret.
    pub(super) fn admit(&self, state: &mut CoversState, path: &Path, lease: Option<Lease>) -> io::Result<()> {
        let real = match &lease {
            Some(_) => read_settled(path, lease.as_ref()),
            None => read_unless_concealed(path),
        };
        let content = match real {
            Ok(Some(real)) => Content::of(&self.finder, path, real),
            Err(_) if host::store::is_pipe(path) => Content::Fixed(Vec::new()),
            Err(large) if large.kind() == ErrorKind::FileTooLarge => Content::Fixed(Vec::new()),
            _ => return Ok(()),
        };
        if matches!(content, Content::Editable(_)) && !content.hides_any() {
            return Ok(());
        }
        self.finder.note_covered(path);
        self.add(state, path, Cover::unmounted(content), lease)
    }

    pub(super) fn add(
        &self,
        state: &mut CoversState,
        path: &Path,
        cover: Cover,
        lease: Option<Lease>,
    ) -> io::Result<()> {
        state.covers.retain(|known, cover| !cover.is_copy || known.exists());
        if state.covers.len() >= MAX_COVERS {
            return Err(io::Error::other(format!("the project has over {MAX_COVERS} files with secrets")));
        }
        state.covers.insert(path.into(), cover);
        self.settle(state, path, lease)?;
        state.watches.watch_above(path);
        // This fails only if the folder is being renamed, and the file is then met again under its new path.
        let _ = self.update_pins(state);
        Ok(())
    }

    /// Does what is due for a file that has a cover. The copy is brought up to date before it is mounted only if no
    /// reader can get in meanwhile.
    pub(super) fn settle(
        &self,
        state: &mut CoversState,
        path: &Path,
        lease: Option<Lease>,
    ) -> io::Result<()> {
        let Some(mut cover) = state.covers.remove(path) else { return Ok(()) };
        let mut steps = || {
            self.note_move(&cover, path)?;
            if lease.is_none() {
                self.mount(state, &mut cover, path)?;
            }
            let has_changed = self.take_hosts_change(state, &mut cover, path, lease.as_ref());
            self.mount(state, &mut cover, path).map(|()| has_changed)
        };
        let mounted = steps();
        if let Some(lease) = lease {
            lease.release();
        }
        let synced = mounted.map(|has_changed| {
            has_changed.and_then(|it| Ok((it, self.take_jails_change(&mut cover, path)?)))
        });
        state.covers.insert(path.into(), cover);
        match synced? {
            Ok((true, ())) => announce(path),
            Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::WouldBlock) => {
                let line =
                    format!("cannot keep {} and the jail's copy of it alike: {cause}", self.name(path));
                self.notices.once(line.clone(), || line);
            }
            _ => {}
        }
        self.invite_saving_in_place(state, path);
        Ok(())
    }

    fn mount(&self, state: &mut CoversState, cover: &mut Cover, path: &Path) -> io::Result<()> {
        let Some(init_channel) = state.init_channel.clone().filter(|_| !cover.is_on(path)) else {
            return Ok(());
        };
        // A symlink holds no secret, and what it leads to has a cover of its own or none. A concealed file has brought
        // its own mount.
        let Ok(real) = concealed::open(path, OFlags::PATH) else { return Ok(()) };
        self.tie_to_name(path, &real);
        // An editor's copy may be renamed onto the file that it is a copy of.
        for known in state.covers.keys().filter(|known| cover.is_copy && known.parent() == path.parent()) {
            self.tie_to_name(known, &real);
        }
        let mounted = match (real.metadata()?.is_dir(), &cover.content) {
            // Such as a virtual environment named `.env`.
            (true, Content::Editable(_)) => return Ok(()),
            (true, Content::Fixed(_)) => {
                let empty = self.new_name(state)?;
                fs::create_dir(&empty).and_then(|()| init_channel.hide(&empty, path, false))
            }
            (false, content) => {
                let is_writable = matches!(content, Content::Editable(_));
                let copy = cover.copy.clone().map_or_else(|| self.write_copy(state, cover, path), Ok)?;
                init_channel.hide(&copy, path, is_writable)
            }
        };
        match mounted {
            Err(cause) if InitChannel::had_nothing_to_cover(&cause) => Ok(()),
            mounted => mounted.map(|()| cover.mounted_on = Some(real)),
        }
    }

    fn new_name(&self, state: &mut CoversState) -> io::Result<PathBuf> {
        if state.copies.is_none() {
            let copies = TemporaryState::new(&self.places).map_err(io::Error::other)?;
            state.watches.watch_copies(&copies.folder);
            state.copies = Some(copies);
        }
        state.copies_made += 1;
        let folder = state.copies.as_ref().ok_or(ErrorKind::NotFound)?.folder.canonicalize()?;
        Ok(folder.join(state.copies_made.to_string()))
    }

    /// Makes the file that is to be mounted, with the real one's mode.
    pub(super) fn write_copy(
        &self,
        state: &mut CoversState,
        cover: &mut Cover,
        path: &Path,
    ) -> io::Result<PathBuf> {
        let copy = self.new_name(state)?;
        fs::write(&copy, cover.content.shown())?;
        let mode = path.metadata().map_or(0o600, |real| real.mode() & 0o777 | 0o600);
        fs::set_permissions(&copy, fs::Permissions::from_mode(mode))?;
        Ok(cover.copy.insert(copy).clone())
    }

    /// Returns whether the jail's copy has changed.
    fn take_hosts_change(
        &self,
        state: &mut CoversState,
        cover: &mut Cover,
        path: &Path,
        lease: Option<&Lease>,
    ) -> io::Result<bool> {
        let Content::Editable(Versions { on_host, .. }) = &cover.content else { return Ok(false) };
        let Some(real) = read_settled(path, lease)?.filter(|real| real != on_host) else { return Ok(false) };
        let (old, copy) = (
            cover.content.shown(),
            cover.copy.clone().map_or_else(|| self.write_copy(state, cover, path), Ok)?,
        );
        let content = Content::of(&self.finder, path, real);
        let (new, own) = (content.shown(), store::read(&copy, MAX_FILE_BYTES)?.unwrap_or_default());
        let merged =
            if own == old { Some(new.clone()) } else { merge_env(path, [&old, &new, &own], OnClash::Fail) };
        if merged.is_none() {
            self.keep(path, own, "you changed the same lines");
        }
        store::overwrite(&File::options().write(true).open(&copy)?, &merged.unwrap_or(new))?;
        cover.content = content;
        Ok(true)
    }

    pub(super) fn take_jails_change(&self, cover: &mut Cover, path: &Path) -> io::Result<()> {
        let is_there = cover.is_on(path);
        let (Content::Editable(versions), Some(copy), false) =
            (&mut cover.content, &cover.copy, self.is_review)
        else {
            return Ok(());
        };
        let Some(edited) = read_settled(copy, None)?.filter(|edited| is_there && *edited != versions.in_jail)
        else {
            return Ok(());
        };
        self.finder.note_written_by_jail(&settings::read(path, &edited));
        match versions.base.restore(&self.finder, path, &edited) {
            Some(restored) if restored.text == versions.on_host => {}
            Some(Restored { text: restored, displaced }) => {
                // The host's next event brings both changes together.
                if read_settled(path, None)?.as_ref() != Some(&versions.on_host) {
                    return Ok(());
                }
                let real = store::open_no_follow(path, OFlags::WRONLY)?;
                jail::outliving(|| store::overwrite(&real, &restored))?;
                versions.on_host = restored;
                versions.displaced = displaced;
            }
            None => self.keep(path, edited.clone(), "a secret in it would be lost or shown"),
        }
        versions.in_jail = edited;
        Ok(())
    }

    pub(super) fn keep(&self, path: &Path, text: Vec<u8>, why: &str) {
        let place = match Quarantine::of(&self.places).keep_text(path, text) {
            Ok(()) => "`egressjail quarantine` says where its version is".into(),
            Err(cause) => format!("Its version cannot be kept: {cause}"),
        };
        let line = format!("the jail's change to {} was not saved, since {why}. {place}", self.name(path));
        self.notices.once(line.clone(), || line);
    }

    /// Gives the real file a second name, in the state folder. Editors that save by renaming write such a file in place,
    /// so as not to part it from its other names, and the mount then stays. It fails across file systems.
    pub(super) fn invite_saving_in_place(&self, state: &mut CoversState, path: &Path) {
        let is_wanted = state.covers.get(path).is_some_and(|cover| !cover.is_copy)
            && path.symlink_metadata().is_ok_and(|real| real.is_file() && real.nlink() == 1);
        if is_wanted
            && let Ok((real, name)) =
                store::open_handle(path).and_then(|real| Ok((real, self.new_name(state)?)))
        {
            let _ = linkat(CWD, store::link_to(&real), CWD, name, AtFlags::SYMLINK_FOLLOW);
        }
    }

    /// Whether an editor's copy holds the jail's own view of a file, which only the jail can have written.
    pub(super) fn is_jails_own(&self, copy: &Path) -> bool {
        let text = store::read_no_follow(copy, MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
        self.finder.has_placeholder(&text) && self.finder.known_in(&text).is_empty()
    }
}

/// Programs in the jail heard of the host's save before their copy had it. Setting the time that the file has already
/// tells them again.
fn announce(path: &Path) {
    if let Ok((real, metadata)) =
        store::open_handle(path).and_then(|real| real.metadata().map(|it| (real, it)))
    {
        let last_modification = Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() };
        let times =
            Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
        let _ = utimensat(CWD, store::link_to(&real), &times, AtFlags::empty());
    }
}
