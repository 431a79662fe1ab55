"""Takes kernel features away from outside, as an older or smaller kernel would."""

import ctypes
import errno
import socket
import struct
import subprocess

from fixtures import CALLS, C, libc

WEAK_LANDLOCK = ("old_landlock", "no_landlock", "nesting")
POLICY = {"nesting": "jail.nesting = true", "container": "jail.containers = true"}
NETLINK_NETFILTER = 12
# Only the first call of each thread asks for the version.
OLD_LANDLOCK = ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "-e", "trace=landlock_create_ruleset"]
OLD_LANDLOCK += ["-e", "inject=landlock_create_ruleset:retval=2:when=1"]
# No mask, but the best place that containers offer: a privileged one that has entered the engine's own mounts.
IN_A_CONTAINER = """docker import /opt/data/box.tar box >&2; mapfile -d '' variables < <(env -0)
docker run --rm --privileged --pid host --network host box nsenter -t 1 -m /usr/bin/env -iC "$PWD" "${variables[@]}" "$@"
"""


def refuse(call, error, *arguments):
    """Has `call` fail from now on, in all descendants, if each (index, value) in `arguments` matches."""
    load, skip_unless, answer = 0x20, 0x15, 0x06
    words = [(0, CALLS[call]), *((16 + 8 * index, value) for index, value in arguments)]
    program = []
    for done, (offset, value) in enumerate(words):
        program += [(load, 0, 0, offset), (skip_unless, 0, 2 * (len(words) - done) - 1, value)]
    program += [(answer, 0, 0, 0x50000 | error), (answer, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    no_new_privileges, set_seccomp, as_filter = 38, 22, 2
    libc("prctl", no_new_privileges, 1, 0, 0, 0)
    libc("prctl", set_seccomp, as_filter, struct.pack("HP", len(program), ctypes.addressof(code)))


def without_landlock():
    refuse("landlock_create_ruleset", errno.ENOSYS)


def without_nat():
    refuse("socket", errno.EPROTONOSUPPORT, (0, socket.AF_NETLINK), (2, NETLINK_NETFILTER))


def behaves_as(kernel):
    """The machine's own kernel may be older than a mask would make it."""
    version = C.syscall(CALLS["landlock_create_ruleset"], None, ctypes.c_size_t(0), 1)
    if kernel in (*WEAK_LANDLOCK, "container") or version >= 9:
        return kernel
    return "old_landlock" if version >= 2 else "no_landlock"


def placed(kernel, argv):
    return ["bash", "-c", IN_A_CONTAINER, "bash", *argv] if kernel == "container" else argv


def run(kernel, argv):
    mask = {"no_landlock": without_landlock, "nesting": without_landlock, "no_nat": without_nat}.get(kernel)
    argv = [*OLD_LANDLOCK, *argv] if kernel == "old_landlock" else argv
    return subprocess.run(
        argv, preexec_fn=mask, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, close_fds=False
    )
