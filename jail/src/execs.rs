//! Lets the supervisor judge each `execve` in the jail before it happens.
//!
//! Another thread of the caller can change the arguments after they were read, so this is a guardrail and no wall.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSliceMut, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::sys;

/// No page is smaller, so a read of one either works whole or fails.
const BLOCK: usize = 4096;
/// The kernel takes at most 6 MiB of arguments and variables.
const MAX_READ_BYTES: usize = 16 << 20;
/// For room in the caller's stderr.
const TELL_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The random number by which init's own calls are known; all else about init, a jailed process could imitate. It is
/// drawn before init is forked, and the jail cannot read init's memory.
pub(crate) fn mark() -> u64 {
    static MARK: OnceLock<u64> = OnceLock::new();
    *MARK.get_or_init(|| RandomState::new().hash_one(()))
}

/// The jail's calls of `execve`. Each waits until it is answered, and all fail once this is dropped.
pub struct Execs(Arc<OwnedFd>);

/// A call that waits. Dropping it refuses it.
pub struct Exec {
    listener: Arc<OwnedFd>,
    call: libc::seccomp_notif,
    answered: bool,
}

impl Execs {
    pub(crate) fn new(listener: OwnedFd) -> Self {
        sys::wake_on_this_cpu(listener.as_fd());
        Self(Arc::new(listener))
    }
}

impl Iterator for Execs {
    type Item = Exec;

    /// Ends when the jail has.
    fn next(&mut self) -> Option<Exec> {
        loop {
            if let Ok(call) = sys::receive_call(self.0.as_fd()) {
                return Some(Exec { listener: self.0.clone(), call, answered: false });
            }
            // Either one caller has died, or all have.
            let mut listener = [PollFd::new(&self.0, PollFlags::IN)];
            if poll(&mut listener, None).is_ok() && !listener[0].revents().contains(PollFlags::IN) {
                return None;
            }
        }
    }
}

impl Exec {
    /// The calling thread's id on the host.
    pub fn pid(&self) -> u32 {
        self.call.pid
    }

    /// Whether the caller is still there, and so whether what was read under [`Self::pid`] was its own.
    pub fn is_waiting(&self) -> bool {
        sys::call_is_waiting(self.listener.as_fd(), self.call.id)
    }

    /// Whether this starts the command that the user gave to `run` or `exec`.
    pub fn is_typed(&self) -> bool {
        self.call.data.args[5] == mark()
    }

    /// The program's path as the caller gave it, and its arguments. `None` unless that path `is_wanted`.
    pub fn command(
        &self,
        is_wanted: impl FnOnce(&Path) -> bool,
    ) -> io::Result<Option<(PathBuf, Vec<OsString>)>> {
        let (mut memory, [path, arguments, _]) = (Memory::of(self), self.pointers());
        let mut path = PathBuf::from(memory.string(path)?);
        let folder = self.call.data.args[0] as i32;
        if self.is_at() && folder != libc::AT_FDCWD && path.is_relative() {
            let opened = fs::read_link(self.proc(&format!("fd/{folder}")))?;
            path = if path.as_os_str().is_empty() { opened } else { opened.join(path) };
        }
        is_wanted(&path).then(|| Ok((path, memory.strings(arguments)?))).transpose()
    }

    /// The new program's environment, each as `NAME=VALUE`.
    pub fn variables(&self) -> io::Result<Vec<OsString>> {
        Memory::of(self).strings(self.pointers()[2])
    }

    /// The path of one of the calling process's files in /proc.
    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid()).into()
    }

    /// Lets the call go on. Dropping it makes the call fail.
    pub fn allow(mut self) {
        self.answered = true;
        sys::answer_call(self.listener.as_fd(), self.call.id, None);
    }

    /// Writes to the caller's stderr. It can block for as long as the jail likes.
    pub fn tell(&self, line: &str) -> io::Result<()> {
        tell(self.pid(), line, || self.is_waiting())
    }

    fn is_at(&self) -> bool {
        libc::c_long::from(self.call.data.nr) == libc::SYS_execveat
    }

    fn pointers(&self) -> [usize; 3] {
        std::array::from_fn(|at| self.call.data.args[at + usize::from(self.is_at())] as usize)
    }
}

/// Writes to the stderr of a thread in the jail, if it `is_still_there`. It can block for as long as the jail likes.
pub fn tell(thread: u32, line: &str, is_still_there: impl Fn() -> bool) -> io::Result<()> {
    let status = fs::read_to_string(format!("/proc/{thread}/status"))?;
    let process =
        status.lines().find_map(|line| Pid::from_raw(line.strip_prefix("Tgid:")?.trim().parse().ok()?));
    let process = pidfd_open(process.ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
    let mut stderr = File::from(pidfd_getfd(process, 2, PidfdGetfdFlags::empty())?);
    poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&TELL_WAIT))?;
    if is_still_there() { stderr.write_all(line.as_bytes()) } else { Ok(()) }
}

impl Drop for Exec {
    fn drop(&mut self) {
        if !self.answered {
            // After EACCES, a search of PATH would go on.
            sys::answer_call(self.listener.as_fd(), self.call.id, Some(libc::EPERM));
        }
    }
}

/// The caller's memory, each block fetched once.
struct Memory {
    pid: nix::unistd::Pid,
    blocks: HashMap<usize, Vec<u8>>,
    read: usize,
}

impl Memory {
    fn of(exec: &Exec) -> Self {
        Self { pid: nix::unistd::Pid::from_raw(exec.pid().cast_signed()), blocks: HashMap::new(), read: 0 }
    }

    /// From `address` to the end of its block.
    fn at(&mut self, address: usize) -> io::Result<&[u8]> {
        let base = address - address % BLOCK;
        if self.read > MAX_READ_BYTES {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        if !self.blocks.contains_key(&base) {
            if self.blocks.len() >= MAX_READ_BYTES / BLOCK {
                self.blocks.clear();
            }
            let mut block = vec![0; BLOCK];
            process_vm_readv(
                self.pid,
                &mut [IoSliceMut::new(&mut block)],
                &[RemoteIoVec { base, len: BLOCK }],
            )?;
            self.blocks.insert(base, block);
        }
        Ok(&self.blocks[&base][address - base..])
    }

    /// Up to the length that `end` finds in what has been read so far.
    fn until(&mut self, address: usize, end: impl Fn(&[u8], usize) -> Option<usize>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let more = self.at(address.wrapping_add(bytes.len()))?;
            let end = end(more, bytes.len());
            let taken = end.unwrap_or(more.len());
            bytes.extend(&more[..taken]);
            self.read += taken;
            if end.is_some() {
                return Ok(bytes);
            }
        }
    }

    fn string(&mut self, address: usize) -> io::Result<OsString> {
        self.until(address, |more, _| more.iter().position(|byte| *byte == 0)).map(OsString::from_vec)
    }

    /// A null-ended array of strings. A null array is an empty one.
    fn strings(&mut self, address: usize) -> io::Result<Vec<OsString>> {
        const WORD: usize = size_of::<usize>();
        let mut strings = Vec::new();
        if address == 0 {
            return Ok(strings);
        }
        loop {
            let at = address.wrapping_add(strings.len() * WORD);
            let pointer = self.until(at, |more, had| Some(WORD - had).filter(|rest| *rest <= more.len()))?;
            match pointer.try_into().map_or(0, usize::from_ne_bytes) {
                0 => return Ok(strings),
                pointer => strings.push(self.string(pointer)?),
            }
        }
    }
}
