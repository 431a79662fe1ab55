//! Reads a project's objects with the user's git, which sees none of the project's settings.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use proxy::git::{Hash, Id, MAX_OBJECT_BYTES, Object, ObjectKind, Store};

use host::helper::{self, Helpers, readable};
use host::scratch_git::ScratchGit;
use host::store;
use ring::digest;

/// For one object, or one list of sizes. The jail could put a FIFO in an object's place.
const READ_WAIT: Duration = Duration::from_secs(60);
/// An id, a type and a size.
const MAX_HEAD_BYTES: u64 = 128;
const GIT_ALLOC_LIMIT: &str = "256m";

/// A running `git cat-file --batch`, which is killed when this is dropped.
pub struct CatFile {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<DeadlineReader>,
    _git: ScratchGit,
}

/// The first of `folders` that exists is the object folder, and the rest are its alternates.
fn command(git: &ScratchGit, folders: &[PathBuf], arguments: &[&str]) -> Command {
    let mut command = git.command(arguments);
    let mut folders = folders.iter().filter(|folder| folder.is_dir());
    command.envs(folders.next().map(|first| ("GIT_OBJECT_DIRECTORY", first)));
    let others = std::env::join_paths(folders.filter(|folder| std::env::join_paths([folder]).is_ok()));
    command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", others.unwrap_or_default());
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

impl CatFile {
    /// Starts git in a temporary repository under `scratch`, and lends it the object folders `folders`.
    pub fn open(helpers: &Helpers, scratch: &Path, folders: &[PathBuf], hash: Hash) -> io::Result<Self> {
        let git = ScratchGit::new(helpers, scratch, hash == Hash::Sha256, GIT_ALLOC_LIMIT)?;
        let mut child = command(&git, folders, &["cat-file", "--batch"]).stdin(Stdio::piped()).spawn()?;
        let (questions, answers) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let answers = BufReader::new(DeadlineReader(answers, Instant::now() + READ_WAIT));
        Ok(Self { child, questions, answers, _git: git })
    }

    /// The object, if it is there by `deadline` and is what its id says.
    pub fn verified(&mut self, id: &Id, deadline: Instant) -> io::Result<Option<Object>> {
        self.answers.get_mut().1 = deadline;
        let read =
            self.read(id, &[ObjectKind::Commit, ObjectKind::Tree, ObjectKind::Blob, ObjectKind::Tag])?;
        Ok(read.map(|(kind, data)| Object::new(id.hash(), kind, data)).filter(|object| object.id == *id))
    }
}

impl Store for CatFile {
    fn read(&mut self, id: &Id, wanted: &[ObjectKind]) -> io::Result<Option<(ObjectKind, Vec<u8>)>> {
        self.questions.write_all(format!("{id}\n").as_bytes())?;
        let mut head = String::new();
        self.answers.by_ref().take(MAX_HEAD_BYTES).read_line(&mut head)?;
        let (kind, size) = match Vec::from_iter(head.split_ascii_whitespace())[..] {
            [_, "missing"] => return Ok(None),
            [_, kind, size] => (kind, size.parse::<u64>().map_err(io::Error::other)?),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        // A newline follows the content.
        let mut content = self.answers.by_ref().take(size.saturating_add(1));
        let Some(&kind) = wanted.iter().find(|it| it.name() == kind && size <= MAX_OBJECT_BYTES as u64)
        else {
            return io::copy(&mut content, &mut io::sink()).map(|_| None);
        };
        let mut data = Vec::new();
        content.read_to_end(&mut data)?;
        data.pop();
        Ok(Some((kind, data)))
    }
}

impl Drop for CatFile {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The size of each of these blobs that is in `objects` and is small enough to be read back.
pub(crate) fn sizes<'a>(
    helpers: &Helpers,
    scratch: &Path,
    objects: &Path,
    ids: impl Iterator<Item = &'a [u8]>,
) -> io::Result<HashMap<&'a [u8], u64>> {
    let ids = Vec::from_iter(std::collections::HashSet::<_>::from_iter(ids));
    let Some(first) = ids.first() else { return Ok(HashMap::new()) };
    let git = ScratchGit::new(helpers, scratch, first.len() == 32, GIT_ALLOC_LIMIT)?;
    let questions = input_file(&git, ids.iter().map(|id| store::hex(id)))?;
    let mut command = command(&git, &[objects.to_owned()], &["cat-file", "--batch-check=%(objectsize)"]);
    let mut child = command.arg("--buffer").stdin(questions).spawn()?;
    let answers = child
        .stdout
        .take()
        .map(|answers| BufReader::new(DeadlineReader(answers, Instant::now() + READ_WAIT)));
    let lines = answers.into_iter().flat_map(BufRead::lines).map_while(Result::ok);
    let sizes = ids.into_iter().zip(lines).filter_map(|(id, line)| Some((id, line.parse().ok()?)));
    let sizes = sizes.filter(|(_, size)| *size <= MAX_OBJECT_BYTES as u64).collect();
    let _ = child.kill();
    child.wait().map(|_| sizes)
}

/// Whether the commits `from` lead to each of `tips`. The answer is no if a commit on the way is missing.
pub fn are_reachable(
    helpers: &Helpers,
    scratch: &Path,
    objects: &Path,
    tips: &[Id],
    from: impl Iterator<Item = Id>,
    wait: Duration,
) -> io::Result<bool> {
    let Some(first) = tips.first() else { return Ok(true) };
    let git = ScratchGit::new(helpers, scratch, first.hash() == Hash::Sha256, GIT_ALLOC_LIMIT)?;
    let mut command = command(&git, &[objects.to_owned()], &["rev-list", "--max-count=1", "--stdin"]);
    command.stdin(input_file(&git, tips.iter().map(Id::to_string).chain(from.map(|id| format!("^{id}"))))?);
    let (status, unreachable) = helper::answer(command, wait)?;
    Ok(status.success() && unreachable.is_empty())
}

/// A file for git's stdin, since a pipe would fill while git's answers go unread.
fn input_file(git: &ScratchGit, lines: impl Iterator<Item = String>) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(&git.folder)?;
    file.write_all(String::from_iter(lines.map(|line| line + "\n")).as_bytes())?;
    file.rewind().map(|()| file)
}

struct DeadlineReader(ChildStdout, Instant);

impl Read for DeadlineReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.1 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        readable(&self.0, self.1)?;
        self.0.read(into)
    }
}

/// The id that git gives `content`, in a repository whose ids have `id_bytes`.
pub fn object_id(kind: &str, content: &[u8], id_bytes: usize) -> Vec<u8> {
    let mut hash = digest::Context::new(if id_bytes == 20 {
        &digest::SHA1_FOR_LEGACY_USE_ONLY
    } else {
        &digest::SHA256
    });
    hash.update(format!("{kind} {}\0", content.len()).as_bytes());
    hash.update(content);
    hash.finish().as_ref().to_vec()
}
