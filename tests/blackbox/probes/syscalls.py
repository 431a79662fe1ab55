"""Makes the one system call named by the argument, and prints `ok` or the name of the error."""

import ctypes
import errno
import fcntl
import os
import platform
import socket
import sys
import termios

IO_URING_SETUP = 425
KEYCTL, ADD_KEY = {"x86_64": (250, 248), "aarch64": (219, 217)}[platform.machine()]
GET_KEYRING_ID, THIS_THREADS_KEYRING = 0, -1


def syscall(*arguments):
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    if ctypes.CDLL(None, use_errno=True).syscall(*words) < 0:
        raise OSError(ctypes.get_errno(), "refused")


def type_into_a_terminal_of_our_own():
    _master, slave = os.openpty()
    os.setsid()
    fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    fcntl.ioctl(slave, termios.TIOCSTI, b"x")


CALLS = {
    "inet": lambda: socket.socket(socket.AF_INET),
    "unix": lambda: socket.socket(socket.AF_UNIX),
    "interfaces": socket.if_nameindex,
    "vsock": lambda: socket.socket(socket.AF_VSOCK),
    "io_uring": lambda: syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120)),
    "keyctl": lambda: syscall(KEYCTL, GET_KEYRING_ID, THIS_THREADS_KEYRING, 1),
    "add_key": lambda: syscall(ADD_KEY, b"user", b"probe", b"x", 1, THIS_THREADS_KEYRING),
    "tiocsti": type_into_a_terminal_of_our_own,
}

# A group's leader cannot start a session, so a child makes the call.
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
try:
    CALLS[sys.argv[1]]()
    print("ok")
except OSError as error:
    print(errno.errorcode[error.errno])
