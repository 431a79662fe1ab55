//! Starts the command, in a session and on a pty of the jail's own.

use std::collections::BTreeMap;
use std::ffi::{CString, NulError};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::sys::signal::{Signal, kill};
use rustix::fs::{FileType, fstat};
use rustix::process::{Pid, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio;
use rustix::termios::{self, OptionalActions, isatty};

use crate::error::{During, Step};
use crate::{Command, Error, Terminal, execs, sys};

pub fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [stdio::stdin(), stdio::stdout(), stdio::stderr()]
}

pub fn replace_stream(number: usize, with: impl AsFd) -> rustix::io::Result<()> {
    [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr][number](with)
}

pub struct Pty {
    pub master: OwnedFd,
    pub slave: OwnedFd,
}

impl Pty {
    /// Leaves the user's session, and puts a new pty in place of each standard stream that is a terminal, so
    /// that nothing in the jail holds the real one.
    pub fn replace_terminal() -> io::Result<Option<Self>> {
        setsid()?;
        let streams = standard_streams();
        for stream in streams {
            // Paths opened relative to it would lead into the host's tree.
            if FileType::from_raw_mode(fstat(stream)?.st_mode) == FileType::Directory {
                return Err(io::Error::other("one of them is a folder; redirect from a file instead"));
            }
        }
        let Some(real) = streams.into_iter().find(|stream| isatty(stream)) else { return Ok(None) };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        termios::tcsetattr(&slave, OptionalActions::Now, &termios::tcgetattr(real)?)?;
        termios::tcsetwinsize(&slave, termios::tcgetwinsize(real)?)?;
        ioctl_tiocsctty(&slave)?;
        for (number, _) in streams.iter().enumerate().filter(|(_, stream)| isatty(stream)) {
            replace_stream(number, &slave)?;
        }
        Ok(Some(Self { master, slave }))
    }
}

/// The command, which leads a process group.
pub struct Child {
    pub pid: Pid,
    terminal: Option<OwnedFd>,
}

impl Child {
    pub fn start(plan: &Command, terminal: Option<OwnedFd>) -> Result<Self, Error> {
        std::env::set_current_dir(&plan.folder).during(|| Step::Folder(plan.folder.clone()))?;
        let null = File::options().read(true).write(true).open("/dev/null").during(|| Step::Streams)?;
        let foreground = terminal.as_ref().filter(|_| plan.terminal == Terminal::Foreground);
        let pid = spawn(plan, foreground.map(AsFd::as_fd)).map_err(|cause| not_started(plan, &cause))?;
        // The other end of a pipe must see it close when the command closes it.
        (0..3).try_for_each(|number| replace_stream(number, &null)).during(|| Step::Streams)?;
        Ok(Self { pid, terminal })
    }

    pub fn signal(&self, signal: Signal, group: bool) {
        let pid = self.pid.as_raw_pid();
        // The command may have ended just now, or may have left its group.
        if !group || kill(nix::unistd::Pid::from_raw(-pid), signal).is_err() {
            let _ = kill(nix::unistd::Pid::from_raw(pid), signal);
        }
    }

    pub fn resume(&self, foreground: bool) {
        if let Some(terminal) = &self.terminal {
            // After a hang-up there is no terminal to hand out.
            let _ =
                termios::tcsetpgrp(terminal, if foreground { self.pid } else { rustix::process::getpgrp() });
        }
        self.signal(Signal::SIGCONT, true);
    }
}

fn spawn(plan: &Command, foreground: Option<BorrowedFd>) -> io::Result<Pid> {
    let argv = plan.argv.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    // Of two variables with one name, the later counts.
    let variables =
        BTreeMap::from_iter(plan.env.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    let paths =
        candidates(plan.argv.first().map_or(&[], |it| it.as_bytes()), variables.get(&b"PATH"[..]).copied())?;
    let variables = variables.into_iter().map(|(name, value)| CString::new([name, b"=", value].concat()));
    let variables = variables.collect::<Result<Vec<_>, _>>()?;
    let child = sys::spawn([&paths, &argv, &variables], execs::mark(), foreground)?;
    Pid::from_raw(child.as_raw()).ok_or_else(|| io::Error::other("it has no process id"))
}

/// Where a shell would look for `program`.
fn candidates(program: &[u8], path: Option<&[u8]>) -> Result<Vec<CString>, NulError> {
    if program.is_empty() || program.contains(&b'/') {
        return Ok(vec![CString::new(program)?]);
    }
    let folders = path.unwrap_or(b"/bin:/usr/bin").split(|byte| *byte == b':');
    folders.map(|it| CString::new([if it.is_empty() { b"." } else { it }, b"/", program].concat())).collect()
}

/// Tells "not found" from "cannot be run" as a shell does: a PATH entry that cannot be searched holds nothing.
fn not_started(plan: &Command, cause: &io::Error) -> Error {
    let Some(program) = plan.argv.first() else { return Error::NotFound(String::new()) };
    let name = program.to_string_lossy().escape_debug().to_string();
    let in_path = || {
        let mut paths = plan.env.iter().filter(|(name, _)| name == "PATH");
        paths.any(|(_, path)| std::env::split_paths(path).any(|folder| folder.join(program).is_file()))
    };
    match cause.kind() {
        io::ErrorKind::NotFound => Error::NotFound(name),
        io::ErrorKind::PermissionDenied if !name.contains('/') && !in_path() => Error::NotFound(name),
        _ => Error::NotRunnable(name, cause.to_string()),
    }
}
