//! Shuts the system calls that namespaces do not confine.

use std::io;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::sys;

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_00b7;
/// x32 calls come under the native architecture, with this bit added to their numbers.
const X32_BIT: u32 = 0x4000_0000;

/// These answer as if the kernel lacked them, so that programs fall back.
const ABSENT: [libc::c_long; 11] = [
    // io_uring opens sockets without passing this filter.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // The session keyring is inherited from the host, and holds Kerberos tickets and disk keys.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    // These see beyond the jail.
    libc::SYS_syslog,
    libc::SYS_open_by_handle_at,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    // A common step of kernel exploits, and of little else.
    libc::SYS_userfaultfd,
];
/// Others, AF_VSOCK among them, can ignore the network namespace.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// These push input into a terminal.
const TYPING_IOCTLS: [libc::Ioctl; 2] = [libc::TIOCSTI, libc::TIOCLINUX];

// Offsets in `struct seccomp_data`. The kernel reads only the low half of both arguments, and so do we.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

/// `namespaces` has the `CLONE_NEW*` flag of each kind that may not be created.
pub fn restrict(namespaces: libc::c_int) -> io::Result<()> {
    let allow = || vec![answer(libc::SECCOMP_RET_ALLOW)];
    let fail = |errno: i32| vec![answer(libc::SECCOMP_RET_ERRNO | errno as u32)];

    let mut socket = vec![load(FIRST_ARGUMENT)];
    socket.extend(SOCKET_FAMILIES.into_iter().flat_map(|family| when(BPF_JEQ, family as u32, allow())));
    socket.extend(fail(libc::EAFNOSUPPORT));

    let mut ioctl = vec![load(SECOND_ARGUMENT)];
    ioctl.extend(
        TYPING_IOCTLS.into_iter().flat_map(|request| when(BPF_JEQ, request as u32, fail(libc::EPERM))),
    );
    ioctl.extend(allow());

    let mut native = vec![load(NUMBER)];
    native.extend(when(BPF_JGE, X32_BIT, fail(libc::ENOSYS)));
    native.extend(ABSENT.into_iter().flat_map(|call| when(BPF_JEQ, call as u32, fail(libc::ENOSYS))));
    native.extend(when(BPF_JEQ, libc::SYS_socket as u32, socket.clone()));
    native.extend(when(BPF_JEQ, libc::SYS_socketpair as u32, socket));
    native.extend(when(BPF_JEQ, libc::SYS_ioctl as u32, ioctl));
    if namespaces != 0 {
        // `clone3` keeps its flags where no filter can read them.
        let flags =
            [vec![load(FIRST_ARGUMENT)], when(BPF_JSET, namespaces as u32, fail(libc::EPERM)), allow()]
                .concat();
        native.extend(when(BPF_JEQ, libc::SYS_unshare as u32, flags.clone()));
        native.extend(when(BPF_JEQ, libc::SYS_clone as u32, flags));
        native.extend(when(BPF_JEQ, libc::SYS_clone3 as u32, fail(libc::ENOSYS)));
    }
    native.extend(allow());

    // 32-bit calls have other numbers, and `socketcall` keeps its arguments where no filter can read them.
    let mut program = vec![load(ARCHITECTURE)];
    program.extend(when(BPF_JEQ, NATIVE_ARCHITECTURE, native));
    program.push(answer(libc::SECCOMP_RET_KILL_PROCESS));
    sys::install_filter(&program, 0).map(drop)
}

/// Makes each `execve` wait for an answer on the returned listener. [`restrict`] deals with other architectures.
pub fn report_execs() -> io::Result<OwnedFd> {
    let mut program = vec![load(NUMBER)];
    for call in [libc::SYS_execve, libc::SYS_execveat] {
        program.extend(when(BPF_JEQ, call as u32, vec![answer(libc::SECCOMP_RET_USER_NOTIF)]));
    }
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    // No program expects a signal to interrupt `execve`. Kernels before 5.19 lack the flag that prevents it.
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    sys::install_filter(&program, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| sys::install_filter(&program, listen))?
        .ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// Installs a filter that allows everything.
pub fn probe() -> io::Result<()> {
    sys::install_filter(&[answer(libc::SECCOMP_RET_ALLOW)], 0).map(drop)
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

/// Runs `then`, which must end in an answer, if the loaded word compares so with `value`.
fn when(comparison: u32, value: u32, then: Vec<sock_filter>) -> Vec<sock_filter> {
    let skip = u8::try_from(then.len()).expect("the filter's branches are fixed, and short");
    [vec![sock_filter { code: (BPF_JMP | comparison | BPF_K) as u16, jt: 0, jf: skip, k: value }], then]
        .concat()
}
