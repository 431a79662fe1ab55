//! Every `unsafe` block of the project: the calls that no library offers in a safe form.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

unsafe extern "C" {
    static mut environ: *const *mut libc::c_char;
}

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    Ok(Errno::result(result)?)
}

/// Forks into new namespaces. The parent gets the child's id, and the child `None` and a wiped environment.
pub fn fork_into(namespaces: libc::c_int) -> io::Result<Option<Pid>> {
    // This changes nothing, and fails if there is another thread.
    nix::sched::unshare(CloneFlags::CLONE_THREAD)?;
    // SAFETY: with no stack given, clone returns twice as fork does. There is one thread, checked above, so
    // the child inherits no lock that another thread holds.
    let child = checked(unsafe { libc::syscall(libc::SYS_clone, namespaces | libc::SIGCHLD, 0, 0, 0, 0) })?;
    if child != 0 {
        return Ok(Some(Pid::from_raw(child as libc::pid_t)));
    }
    // SAFETY: `environ` is null or a null-ended array of writable C strings, and no other thread reads it.
    // Rust hands out only copies of variables, so nothing borrows the bytes that are zeroed.
    unsafe {
        let mut variable = environ;
        while !variable.is_null() && !(*variable).is_null() {
            std::ptr::write_bytes(*variable, 0, libc::strlen(*variable));
            variable = variable.add(1);
        }
        libc::clearenv();
    }
    Ok(None)
}

/// Runs `work` in a child that has one thread and takes no signal. `work` may only make system calls, since another
/// thread may have held any lock.
pub fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_SETMASK)?;
    // SAFETY: with no stack given, clone returns twice as fork does. The child only runs `work` and exits. It sends no
    // signal when it ends, so only the wait below can reap it.
    let child = checked(unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) });
    if matches!(child, Ok(0)) {
        exit(status_of(work()));
    }
    let restored = mask.thread_set_mask();
    wait_for_helper(Pid::from_raw(child? as libc::pid_t))?;
    Ok(restored?)
}

/// As [`in_child`], in a session of its own, so that a kill of this process or its group does not stop `work` halfway.
/// The child borrows this process's memory, as after `vfork`, since copying it takes longer than `work` does.
pub fn outliving(mut work: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    const STACK_BYTES: usize = 128 << 10;
    let in_session = Box::new(|| {
        let done = rustix::process::setsid().map_err(Into::into).and_then(|_| work());
        exit(status_of(done))
    });
    let (mut stack, flags) = (vec![0; STACK_BYTES], CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK);
    let mask = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_SETMASK)?;
    // SAFETY: this thread sleeps until the child has ended, so the child is alone in using what `work` borrows and this
    // thread's own variables. It has a stack of its own, only makes system calls, and runs no handler of a signal.
    let child = unsafe { nix::sched::clone(in_session, &mut stack, flags, None) };
    let restored = mask.thread_set_mask();
    wait_for_helper(child?)?;
    Ok(restored?)
}

/// A helper process reports its errno as its exit status.
fn status_of(done: io::Result<()>) -> i32 {
    done.map_or_else(|cause| cause.raw_os_error().unwrap_or(libc::EIO), |()| 0)
}

fn wait_for_helper(child: Pid) -> io::Result<()> {
    loop {
        match waitpid(child, Some(WaitPidFlag::__WALL)) {
            Err(Errno::EINTR) => {}
            Ok(WaitStatus::Exited(_, 0)) => return Ok(()),
            Ok(WaitStatus::Exited(_, errno)) => return Err(io::Error::from_raw_os_error(errno)),
            other => return Err(io::Error::other(format!("a helper process ended with {:?}", other?))),
        }
    }
}

/// Leaves this process's mount namespace for a copy of it. Only for a child that has one thread.
pub fn copy_mount_namespace() -> io::Result<()> {
    Ok(nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?)
}

/// Whether any process has this file open for writing, which makes the kernel refuse a read lease. False where the
/// file system has no leases. `file` must be open for reading only.
pub fn has_writer(file: &std::fs::File) -> bool {
    let lease = set_lease(file, libc::F_RDLCK);
    let _ = set_lease(file, libc::F_UNLCK);
    lease == Err(Errno::EAGAIN)
}

/// Takes or drops a lease on a file. Closing the file drops it too.
pub fn set_lease(file: &std::fs::File, kind: libc::c_int) -> Result<(), Errno> {
    const F_SETSIG: libc::c_int = 10;
    let set = |command, number: libc::c_int| {
        // SAFETY: these commands take a number and touch no memory.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, number) })
    };
    // A broken lease would send SIGIO, which kills. SIGURG is ignored.
    set(F_SETSIG, libc::SIGURG).and_then(|_| set(libc::F_SETLEASE, kind)).map(drop)
}

/// Closes every descriptor from `lowest` up, but `keep`. Only for a child that never returns to its caller.
pub fn close_all_but(lowest: u32, keep: BorrowedFd) -> io::Result<()> {
    let keep = keep.as_raw_fd().unsigned_abs();
    for (first, end) in [(lowest, keep), (keep + 1, u32::MAX)] {
        if first < end {
            // SAFETY: the owners of these descriptors are in stack frames that the child never returns to.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
    }
    Ok(())
}

/// Marks every descriptor from `lowest` up to be closed by the next `execve`.
pub fn close_on_exec_from(lowest: u32) -> io::Result<()> {
    // SAFETY: with this flag nothing is closed now, and no memory is touched.
    checked(unsafe { libc::syscall(libc::SYS_close_range, lowest, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

/// Ends the process without running the exit handlers that it inherited.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Adds `MOUNT_ATTR_*` flags to a mount, and to those below it if `recursive`. The host's later mounts do not reach them.
pub fn restrict_mount(mount: BorrowedFd, flags: u64, recursive: bool) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: flags, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let how = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel only reads the string and the struct, whose size is passed and which outlive the call.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            how,
            &raw const change,
            size_of_val(&change),
        )
    })
    .map(drop)
}

/// Installs a seccomp filter on this process and all that it starts. Returns its listener, if `flags` ask for one.
pub fn install_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<Option<OwnedFd>> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel copies `len` instructions from a slice of that length, and writes to none.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    let (result, listens) = (checked(result)?, flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0);
    // SAFETY: with that flag the result is a new descriptor, which nothing else owns.
    Ok(listens.then(|| unsafe { OwnedFd::from_raw_fd(result as libc::c_int) }))
}

/// Waits for a system call that a filter reports.
pub fn receive_call(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the struct is all integers, and the kernel wants it zeroed. It writes that struct and no more, since
    // the request's number holds the size.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call))?;
        Ok(call)
    }
}

/// Lets the call go on, or fails it with `errno`. Its caller may have died, which changes nothing.
pub fn answer_call(listener: BorrowedFd, id: u64, errno: Option<i32>) {
    let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
    let mut answer = libc::seccomp_notif_resp { id, val: 0, error: -errno.unwrap_or(0), flags };
    // SAFETY: the kernel reads one such struct, which outlives the call.
    let mut send =
        || unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    while Errno::result(send()) == Err(Errno::EINTR) {}
}

pub fn call_is_waiting(listener: BorrowedFd, id: u64) -> bool {
    // SAFETY: the kernel reads one u64, which outlives the call.
    let valid =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) };
    Errno::result(valid) != Err(Errno::ENOENT)
}

/// Has caller and listener hand one CPU back and forth, which is quicker. Kernels before 6.6 refuse.
pub fn wake_on_this_cpu(listener: BorrowedFd) {
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: this request takes a number and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

/// The version of Landlock that the kernel offers.
pub fn landlock_abi() -> io::Result<i32> {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory, and requires the null pointer.
    checked(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_FOR_VERSION)
    })
    .map(|version| version as i32)
}

/// Starts the first of `paths` that can be run, as `execvp` would, in a process group of its own, with no signal
/// blocked, and in the foreground of `terminal` if one is given. Each `execve` carries `mark` as its sixth argument.
/// Until then the child borrows this process's memory, as after `vfork`, since copying it and dropping the copy is
/// slow. Only for init and its copies, which have one thread.
pub fn spawn(
    [paths, argv, variables]: [&[CString]; 3],
    mark: u64,
    terminal: Option<BorrowedFd>,
) -> io::Result<Pid> {
    // The child needs its own stack until `execve`, since it shares this process's memory.
    const STACK_BYTES: usize = 256 << 10;
    let pointers =
        |strings: &[CString]| Vec::from_iter(strings.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]));
    let (argv, variables, failure) = (pointers(argv), pointers(variables), AtomicI32::new(0));
    let mut in_shell = [&[c"/bin/sh".as_ptr()], &argv[..]].concat();
    let execute = |path: *const libc::c_char, argv: &[*const libc::c_char]| {
        // SAFETY: both arrays are null-ended, and all strings are kept alive by the waiting parent.
        unsafe { libc::syscall(libc::SYS_execve, path, argv.as_ptr(), variables.as_ptr(), 0, 0, mark) };
        Errno::last()
    };
    let mut search = || {
        let mut worst = Errno::ENOENT;
        for path in paths {
            match execute(path.as_ptr(), &argv) {
                // A script with no `#!` line.
                Errno::ENOEXEC => {
                    in_shell[1] = path.as_ptr();
                    return execute(in_shell[0], &in_shell);
                }
                Errno::ENOENT | Errno::ESTALE | Errno::ENODEV | Errno::ETIMEDOUT => {}
                Errno::ENOTDIR | Errno::ENAMETOOLONG if paths.len() > 1 => {}
                Errno::EACCES => worst = Errno::EACCES,
                other => return other,
            }
        }
        worst
    };
    let get_ready = || {
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        // Rust's runtime ignores it, which a program would inherit.
        handle(Signal::SIGPIPE, Handling::Default)?;
        io::Result::Ok(SigSet::empty().thread_set_mask()?)
    };
    let in_child = Box::new(|| {
        let cause = get_ready().err().unwrap_or_else(|| search().into());
        failure.store(cause.raw_os_error().unwrap_or(libc::EIO), Ordering::SeqCst);
        127
    });
    let (mut stack, flags) = (vec![0; STACK_BYTES], CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK);
    // SAFETY: the one thread of this process sleeps until the child has called `execve` or ended, so they never run
    // side by side. The child has a stack of its own, only makes system calls, and inherits no handler of a signal
    // but the runtime's for a bad address.
    let child = unsafe { nix::sched::clone(in_child, &mut stack, flags, Some(libc::SIGCHLD)) }?;
    match failure.load(Ordering::SeqCst) {
        0 => Ok(child),
        errno => {
            let _ = waitpid(child, None);
            Err(io::Error::from_raw_os_error(errno))
        }
    }
}

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn write_to_pipe(signal: libc::c_int) {
    let (errno, number) = (Errno::last_raw(), signal as u8);
    // SAFETY: `write` is async-signal-safe and reads one live byte. The pipe is never closed.
    unsafe { libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), (&raw const number).cast(), 1) };
    Errno::set_raw(errno);
}

/// Names the pipe that gets a byte for each signal set to [`Handling::Pipe`].
pub fn set_signal_pipe(pipe: OwnedFd) {
    SIGNAL_PIPE.store(pipe.into_raw_fd(), Ordering::Relaxed);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    Default,
    Ignore,
    Pipe,
}

/// Sets what a signal does, and returns what it did.
pub fn handle(signal: Signal, handling: Handling) -> io::Result<Handling> {
    let handler = match handling {
        Handling::Default => SigHandler::SigDfl,
        Handling::Ignore => SigHandler::SigIgn,
        Handling::Pipe => SigHandler::Handler(write_to_pipe),
    };
    // SAFETY: the one handler is async-signal-safe, and the old handler is never called.
    let old = unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }?;
    Ok(match old.handler() {
        SigHandler::SigDfl => Handling::Default,
        SigHandler::SigIgn => Handling::Ignore,
        _ => Handling::Pipe,
    })
}
