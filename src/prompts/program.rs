//! `--approver`: a program of the user's that answers by its exit status.

use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use policy::Entry;
use proxy::Prompt;
use rustix::fs::{Access, MemfdFlags, access, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use serde::Serialize;
use tokio::io::unix::AsyncFd;

use super::{Answer, Answerer, Answering};
use crate::helper::Helpers;
use crate::layers;
use crate::places::Places;
use crate::view::View;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Request<'a> {
    version: u32,
    #[serde(flatten)]
    prompt: &'a Prompt,
}

pub struct Program {
    path: PathBuf,
    helpers: Helpers,
}

impl Program {
    /// Finds the program, and keeps the jail from changing it.
    pub fn find(named: &Entry<String>, places: &Places, helpers: Helpers, view: &mut View) -> Result<Self> {
        let Entry { value, origin } = named;
        let base = if layers::is_flag(origin) { &places.current } else { &places.project.root };
        let path = match value.contains('/') {
            true => places.expand(value, base),
            false => helpers.find(value).with_context(|| {
                format!(
                    "{origin}: {value:?} is in no folder of PATH that the jail cannot write; give its path"
                )
            })?,
        };
        ensure!(path.is_file(), "{origin}: there is no program {path:?}");
        ensure!(access(&path, Access::EXEC_OK).is_ok(), "{origin}: {path:?} cannot be run; chmod +x it");
        view.protect(&path).with_context(|| origin.to_string())?;
        let start = head(&path).unwrap_or_default();
        if let Some(line) = start.strip_prefix("#!") {
            let interpreter = line.lines().next().and_then(|line| line.split_whitespace().next());
            let interpreter = std::path::Path::new("/").join(interpreter.unwrap_or_default());
            ensure!(
                interpreter.is_file() && !helpers.jail_can_change(&interpreter),
                "{origin}: {path:?} starts {interpreter:?}, which is missing or which the jail could change; \
                 mend its first line"
            );
        }
        Ok(Self { path, helpers })
    }

    pub fn command(&self) -> Command {
        self.helpers.command(&self.path)
    }

    async fn put(&self, prompt: &Prompt) -> io::Result<ExitStatus> {
        // Unlike a pipe, a file in memory never waits for a program that does not read.
        let mut request = std::fs::File::from(memfd_create("request", MemfdFlags::CLOEXEC)?);
        request.write_all(&serde_json::to_vec(&Request { version: VERSION, prompt })?)?;
        request.write_all(b"\n")?;
        request.rewind()?;
        let mut command = self.command();
        command.stdin(request);
        status(command).await
    }
}

/// As much of a file as the kernel reads for a `#!` line.
fn head(path: &std::path::Path) -> io::Result<String> {
    let mut start = [0; 256];
    let length = io::Read::read(&mut std::fs::File::open(path)?, &mut start)?;
    Ok(String::from_utf8_lossy(&start[..length]).into_owned())
}

impl Answerer for Program {
    fn answer<'a>(&'a self, prompt: &'a Prompt) -> Answering<'a> {
        Box::pin(async move {
            let status = self.put(prompt).await.with_context(|| format!("cannot run {:?}", self.path))?;
            Ok(if status.success() { Answer::Once } else { Answer::No })
        })
    }

    fn is_person(&self) -> bool {
        false
    }
}

/// Runs `command` with its output dropped. It and its children end when it exits or the future is dropped.
pub async fn status(mut command: Command) -> io::Result<ExitStatus> {
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut group = Group(Some(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?));
    if let Some(child) = &group.0 {
        let exited = AsyncFd::new(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?)?;
        drop(exited.readable().await?);
    }
    group.end()
}

struct Group(Option<std::process::Child>);

impl Group {
    fn end(&mut self) -> io::Result<ExitStatus> {
        let mut leader = self.0.take().ok_or(io::ErrorKind::NotFound)?;
        // The leader is not reaped yet, so the group's id is still its own.
        let _ = kill_process_group(Pid::from_child(&leader), Signal::KILL);
        // It may have left the group.
        leader.kill()?;
        leader.wait()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
