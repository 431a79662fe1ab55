//! The entries of git's index, read without git. See gitformat-index(5).

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::files::stamp::{SECOND, Stamp, Time};
use host::git::git_folder;
use host::store;

/// About five million files.
const MAX_INDEX_BYTES: usize = 512 << 20;
/// An index with a longer path counts as unreadable.
const MAX_NAME_BYTES: usize = 4096;
/// The signature, the version and the number of entries.
pub(super) const HEADER_BYTES: usize = 12;
/// Times, inode, mode, owner and size.
const STAT_BYTES: usize = 40;
const EXTENDED: u8 = 0x40;
/// In the first byte of the extended flags.
const SKIP_WORK_TREE: u8 = 0x40;
/// The mode of a submodule.
pub(crate) const GITLINK: u32 = 0o160000;

/// One file in git's index.
pub struct Entry {
    /// Its path from the top of the work tree.
    pub name: Vec<u8>,
    /// The id of its blob, as raw bytes.
    pub id: Vec<u8>,
    /// Its mtime, in seconds and nanoseconds.
    pub modified: (u32, u32),
    /// Its mode, as git writes it in a tree.
    pub mode: u32,
    /// The low 32 bits of its length.
    pub size: u32,
    /// Not 0 for a side of a conflict.
    pub stage: u8,
    /// Whether git leaves the work tree's file alone.
    pub is_skipped: bool,
}

/// Empty if `root` is no repository.
pub(crate) fn names(root: &Path) -> HashSet<Vec<u8>> {
    let files = git_folder::of(root).and_then(|git| git.own.read_dir().ok()).into_iter().flatten().flatten();
    // A split index has most of its entries in a shared one.
    let indexes = files.filter(|file| {
        file.file_name() == "index" || file.file_name().as_bytes().starts_with(b"sharedindex.")
    });
    let contents = indexes.filter_map(|file| store::read_no_follow(&file.path(), MAX_INDEX_BYTES).ok()?);
    contents.filter_map(|index| entries(&index)).flatten().map(|entry| entry.name).collect()
}

/// Empty if it cannot be read.
pub(crate) fn read(index: &Path) -> Vec<u8> {
    store::read_no_follow(index, MAX_INDEX_BYTES).ok().flatten().unwrap_or_default()
}

/// Whether two indexes stage the same, whatever times they record.
pub(crate) fn is_same(one: &[u8], other: &[u8]) -> bool {
    let staged = |entries: Vec<Entry>| entries.into_iter().map(|it| (it.name, it.id, it.mode, it.stage));
    one == other || entries(one).zip(entries(other)).is_some_and(|(one, other)| staged(one).eq(staged(other)))
}

/// Says, as `git status` does, which files are as an index has them.
pub(crate) struct CleanFiles {
    /// Sorted by name.
    entries: Vec<Entry>,
    written: Time,
}

impl CleanFiles {
    pub(crate) fn read(index: &Path) -> Option<Self> {
        Some(Self {
            written: Stamp::of(&index.symlink_metadata().ok()?).modified,
            entries: entries(&read(index))?,
        })
    }

    pub(crate) fn blob_of(&self, name: &[u8], file: &Stamp) -> Option<&[u8]> {
        let entry = &self.entries[self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok()?];
        let modified = Time::from(entry.modified.0) * SECOND + Time::from(entry.modified.1);
        // A file that is as new as the index may have changed again within the same tick.
        let is_clean =
            modified == file.modified && file.changed < self.written && u64::from(entry.size) == file.size;
        (is_clean && entry.stage == 0).then_some(&entry.id)
    }
}

/// Parses an index file. `None` if it is damaged.
pub fn entries(index: &[u8]) -> Option<Vec<Entry>> {
    let (layouts, count) = Layout::of(index)?;
    layouts.into_iter().find_map(|layout| {
        let mut cursor = Cursor::new(&index[HEADER_BYTES..], layout, Vec::new());
        let mut name_bytes = 0;
        let next = |_| {
            cursor.advance()?;
            name_bytes += cursor.name.len();
            cursor.entry().filter(|_| name_bytes <= MAX_INDEX_BYTES)
        };
        (0..count).map(next).collect()
    })
}

/// How the entries of an index are written.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub id_bytes: usize,
    /// Version 4, in which each name is a change to the one before it.
    pub is_compressed: bool,
}

impl Layout {
    /// The possible layouts, and the number of entries. The file does not say whether its ids are SHA-1 or SHA-256,
    /// but only one way of reading it adds up.
    pub fn of(index: &[u8]) -> Option<([Self; 2], u32)> {
        let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
        let is_compressed = u32::from_be_bytes(*version) == 4;
        Some((
            [20, 32].map(|id_bytes| Self { id_bytes, is_compressed }),
            u32::from_be_bytes(*rest.first_chunk()?),
        ))
    }
}

/// Steps through entries without copying them.
pub(super) struct Cursor<'a> {
    layout: Layout,
    current: &'a [u8],
    rest: &'a [u8],
    name: Vec<u8>,
}

impl<'a> Cursor<'a> {
    /// `bytes` start with an entry, and `previous` is the name of the one before it.
    pub fn new(bytes: &'a [u8], layout: Layout, previous: Vec<u8>) -> Self {
        Self { layout, current: &[], rest: bytes, name: previous }
    }

    /// Moves to the next entry. If no whole entry is there, nothing changes.
    pub fn advance(&mut self) -> Option<()> {
        let (rest, Layout { id_bytes, is_compressed }) = (self.rest, self.layout);
        let flags: &[u8; 2] = rest.get(STAT_BYTES + id_bytes..)?.first_chunk()?;
        let mut at = STAT_BYTES + id_bytes + if flags[0] & EXTENDED == 0 { 2 } else { 4 };
        let mut dropped = self.name.len();
        if is_compressed {
            dropped = 0;
            while let byte @ 0x80.. = *rest.get(at)? {
                dropped = dropped.checked_add(usize::from(byte & 0x7f) + 1)?.checked_mul(0x80)?;
                at += 1;
            }
            dropped += usize::from(*rest.get(at)?);
            at += 1;
        }
        let end = at + memchr::memchr(0, rest.get(at..)?)?;
        let kept = self.name.len().checked_sub(dropped)?;
        let (length, stated) = (kept + end - at, usize::from(u16::from_be_bytes(*flags) & 0xfff));
        // Every mode fits in 16 bits, which the text of an extension does not.
        if length.min(0xfff) != stated || length > MAX_NAME_BYTES || rest[24] != 0 || rest[25] != 0 {
            return None;
        }
        (self.current, self.rest) =
            rest.split_at_checked(if is_compressed { end + 1 } else { (end + 8) & !7 })?;
        self.name.truncate(kept);
        self.name.extend_from_slice(&rest[at..end]);
        Some(())
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// What follows the current entry.
    pub fn rest(&self) -> &[u8] {
        self.rest
    }

    pub fn entry(&self) -> Option<Entry> {
        let number = |at: usize| self.current.get(4 * at..)?.first_chunk().copied().map(u32::from_be_bytes);
        let (id, flags) = self.current.get(STAT_BYTES..)?.split_at_checked(self.layout.id_bytes)?;
        Some(Entry {
            name: self.name.clone(),
            id: id.to_vec(),
            modified: (number(2)?, number(3)?),
            mode: number(6)?,
            size: number(9)?,
            stage: (flags.first()? >> 4) & 3,
            is_skipped: flags.first()? & EXTENDED != 0 && flags.get(2)? & SKIP_WORK_TREE != 0,
        })
    }
}
