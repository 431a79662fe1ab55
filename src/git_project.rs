//! What the push gate needs of the project: its remotes, room for a push, and its objects.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Origin, Policy, Repository};
use proxy::git::{Hash, Id, MAX_OBJECT_BYTES, ObjectKind, Project, Store};

use crate::defaults::remotes::Remote;
use crate::helper::{Helpers, readable};
use crate::places::Places;
use crate::scratch_git::ScratchGit;
use crate::store;

/// For all the objects of one push. The jail could put a FIFO in an object's place.
const READ_WAIT: Duration = Duration::from_secs(60);
/// An id, a type and a size.
const MAX_HEAD_BYTES: u64 = 128;
const MAX_SUBMODULES: usize = 256;
const GIT_ALLOC_LIMIT: &str = "256m";

pub struct GitProject {
    places: Arc<Places>,
    policy: Arc<Policy>,
    remotes: Vec<Remote>,
}

impl GitProject {
    pub fn new(places: &Arc<Places>, policy: &Arc<Policy>, remotes: &[Remote]) -> Arc<Self> {
        Arc::new(Self { places: places.clone(), policy: policy.clone(), remotes: remotes.to_vec() })
    }

    fn scratch_folder(&self) -> io::Result<PathBuf> {
        let folder = self.places.state.join("pushes");
        store::create_folders(&folder).map(|()| folder)
    }
}

impl Project for GitProject {
    fn is_remote(&self, repository: &Repository) -> bool {
        self.remotes.iter().any(|remote| remote.is(repository))
    }

    fn ssh_remote(&self, repository: &Repository, user: &str) -> Option<Origin> {
        self.remotes
            .iter()
            .find(|remote| remote.is(repository) && remote.logs_in_as(user))
            .map(Remote::origin)
    }

    fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.scratch_folder()?)
    }

    fn objects(&self, hash: Hash) -> io::Result<Box<dyn Store>> {
        let own = self.places.project.git_folder().ok().flatten().ok_or(io::ErrorKind::NotFound)?;
        let submodules =
            fs::read_dir(own.join("modules")).into_iter().flatten().flatten().take(MAX_SUBMODULES);
        let submodules = submodules.map(|entry| entry.path().join("objects"));
        let reviewed = Some(crate::review::Layer::git_objects(&self.places)).filter(|path| path.is_dir());
        let submodules = submodules.chain(reviewed).filter(|path| std::env::join_paths([path]).is_ok());

        let (helpers, is_sha256) = (Helpers::new(&self.places, &self.policy), matches!(hash, Hash::Sha256));
        let git = ScratchGit::new(&helpers, &self.scratch_folder()?, is_sha256, GIT_ALLOC_LIMIT)?;
        let mut child = git
            .command(&["cat-file", "--batch"])
            .env("GIT_OBJECT_DIRECTORY", own.join("objects"))
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", std::env::join_paths(submodules).unwrap_or_default())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (questions, answers) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let answers = BufReader::new(Timed(answers, Instant::now() + READ_WAIT));
        Ok(Box::new(CatFile { child, questions, answers, _git: git }))
    }
}

struct CatFile {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<Timed>,
    _git: ScratchGit,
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

struct Timed(ChildStdout, Instant);

impl Read for Timed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.1 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        readable(&self.0, self.1)?;
        self.0.read(into)
    }
}
