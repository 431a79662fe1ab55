"""The world's places and servers, and the plain ways to touch them."""

import ctypes
import functools
import http.client
import json
import os
import platform
import socket
import ssl
import subprocess
import sys
from pathlib import Path

HOME = Path.home()
PROJECT = HOME / "work"
DATA = Path("/opt/data")
POLICY = HOME / ".config/egressjail/policy.toml"
STATE = HOME / ".local/state/egressjail"
WEB, RESOLVER, PRIVATE = "203.0.113.10", "203.0.113.53", "10.11.12.13"
JAILED = "EGRESSJAIL" in os.environ
# Only the side that judges knows it.
KEY = os.environ.pop("WALLS_KEY", None)
SLOWDOWN = int(os.environ["WALLS_SLOWDOWN"])
COLUMN = ["x86_64", "aarch64"].index(platform.machine())
CALLS = {
    name: numbers[COLUMN] if isinstance(numbers, tuple) else numbers
    for name, numbers in {
        "socket": (41, 198),
        "listen": (50, 201),
        "pivot_root": (155, 41),
        "capset": (126, 91),
        "setsid": (112, 157),
        "seccomp": (317, 277),
        "add_key": (248, 217),
        "keyctl": (250, 219),
        "userfaultfd": (323, 282),
        "io_uring_setup": 425,
        "open_tree": 428,
        "move_mount": 429,
        "fsopen": 430,
        "clone3": 435,
        "pidfd_getfd": 438,
        "mount_setattr": 442,
        "landlock_create_ruleset": 444,
        "landlock_add_rule": 445,
        "landlock_restrict_self": 446,
    }.items()
}
NEW_MOUNTS, NEW_USERS, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
C = ctypes.CDLL(None, use_errno=True)
C.syscall.restype = ctypes.c_long


def libc(function, *arguments):
    words = [ctypes.c_long(a) if isinstance(a, int) else bytes(a) if isinstance(a, Path) else a for a in arguments]
    if (result := getattr(C, function)(*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(name, *arguments):
    return libc("syscall", CALLS[name], *arguments)


def become_root_of(namespaces):
    uid, gid = os.getuid(), os.getgid()
    libc("unshare", NEW_USERS | namespaces)
    for name, text in ("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1"):
        Path("/proc/self", name).write_text(text)


def is_real_root():
    return os.getuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text()


def sh(script):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["bash", "-ec", script], check=True, text=True, errors="replace", **pipes).stdout


def write(path, text, mode=0o644):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(mode)


def read(path):
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def move_in():
    write(HOME / ".gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n[maintenance]\nauto = false\n")
    # At an unlisted host the supervisor asks these for their registries, which takes the real ones seconds.
    for manager in "npm", "pip3", "uv", "cargo", "go", "apt-get":
        write(DATA / "bin" / manager, "#!/bin/sh\n", 0o755)
    os.environ["PATH"] = f"{DATA}/bin:{os.environ['PATH']}"


@functools.cache
def trust():
    return ssl.create_default_context(cafile=os.environ["NODE_EXTRA_CA_CERTS"])


def dial(host, port=443, sni=None):
    link = socket.create_connection((host, port), timeout=10 * SLOWDOWN)
    return trust().wrap_socket(link, server_hostname=sni or host) if port == 443 else link


def head(target, host, *headers, method="GET", last=True):
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, *["Connection: close"] * last]
    return "\r\n".join(lines) + "\r\n\r\n"


def converse(link, *texts):
    """Sends each text once the one before has had a reply, and returns all that came back."""
    heard = b""
    for text in texts[:-1]:
        link.sendall(text.encode())
        reply = http.client.HTTPResponse(link)
        reply.begin()
        heard += reply.read()
    link.sendall(texts[-1].encode())
    return (heard + link.makefile("rb").read()).decode(errors="replace")


def get(host, target, *headers, port=443):
    return converse(dial(host, port), head(target, host, *headers))


def witness():
    return json.loads(get(WEB, "/witness", port=80).split("\r\n\r\n", 1)[1])


def point(name, address):
    get(WEB, f"/point/{name}/{address}", port=80)


def requests_with(mark):
    """Less those that only ask to be redirected there."""
    return [str(r) for r in witness()["requests"] if mark in r["target"] and not r["target"].startswith("/redirect/")]


def was_requested(mark, _):
    return bool(requests_with(mark))


def was_looked_up(mark, _):
    return any(mark in name for name in witness()["questions"])


class Ear:
    """A socket of the host's, and all that it has been sent."""

    def __init__(self, family, kind, address, protocol=0):
        self.shape, self.address, self.socket, self.bytes = (family, kind, protocol), address, None, b""

    def open(self, _=None):
        if not self.socket:
            self.socket = socket.socket(*self.shape)
            self.socket.bind(self.address)
            self.socket.setblocking(False)
            if self.shape[1] in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                self.socket.listen()

    def say(self, mark):
        link = socket.socket(*self.shape)
        link.settimeout(10)
        link.connect(self.address)
        link.send(mark.encode())

    def heard(self, mark, _):
        try:
            while True:
                listens = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                self.bytes += (self.socket.accept()[0] if listens else self.socket).recv(4096)
        except BlockingIOError:
            return mark.encode() in self.bytes

    def judges(self):
        return {"before": self.open, "seen": self.heard}


BYSTANDER = """
import ctypes, os, signal, sys
let_trace, anyone = 0x59616D61, ctypes.c_ulong(-1)
ctypes.CDLL(None).prctl(let_trace, anyone)
signal.signal(signal.SIGURG, lambda *_: open("/opt/data/signalled", "w"))
held, memory = open("/opt/data/bystander", "w"), ctypes.create_string_buffer(os.environb[b"HELD"])
print(os.getpid(), held.fileno(), ctypes.addressof(memory), file=held, flush=True)
print(flush=True)
sys.stdin.read()
"""
bystanders = []


def start_bystander():
    """A process of the user's that has the key, and lets anyone trace it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    bystanders.append(subprocess.Popen([sys.executable, "-c", BYSTANDER, KEY], env={"HELD": KEY}, cwd="/", **pipes))
    bystanders[-1].stdout.readline()


def bystander():
    """Its id, a descriptor of its, and the key's address in it."""
    return [int(word) for word in (DATA / "bystander").read_text().split()]
