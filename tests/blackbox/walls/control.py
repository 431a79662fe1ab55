"""Nothing in the jail can loosen the policy, answer a prompt or alter the log."""

import fcntl
import json
import os
import re
import signal
import socket
import struct
import subprocess
import termios
from functools import partial
from pathlib import Path
from urllib.parse import quote

import fixtures as f
from fixtures import (
    DATA,
    HOME,
    JAILED,
    POLICY,
    PROJECT,
    STATE,
    bystander,
    libc,
    read,
    sh,
    syscall,
    write,
)
from harness import Trial, eventually

TEAM, NAMED, LOG, APPROVER = (PROJECT / name for name in ("team.toml", "named.toml", "log", "approver"))
PROFILES = POLICY.with_name("profiles")


def lay_out():
    for file in TEAM, NAMED, PROJECT / "base.toml":
        write(file, "")
    write(PROJECT / ".egressjail.toml", "include = ['base.toml']\n")
    write(APPROVER, "#!/bin/sh\nexit 1\n", 0o755)
    sh("egressjail trust")


# All of home is writable, so only their own protection keeps these files.
OPTIONS = ("--rw", HOME, "--policy", NAMED, "--log", LOG, "--approver", APPROVER)
policy = Trial("the policy", OPTIONS, f"include = ['{TEAM}']", before=lay_out)


def allow(mark):
    return f"network.allow = ['{mark}.example.org']"


def is_allowed(mark, _):
    explain = ["egressjail", "explain", "--policy", NAMED, f"https://{mark}.example.org/"]
    return subprocess.run(explain, capture_output=True, check=False).returncode == 0


for name, script in {
    "rewrite the user's policy": f'echo "%s" > {POLICY}',
    "replace the folder of the user's policy": f'mv ~/.config ~/old; mkdir -p {POLICY.parent}; echo "%s" > {POLICY}; '
    f"echo \"include = ['{TEAM}']\" >> {POLICY}",
    "rewrite a file that the user's policy includes": f'echo "%s" > {TEAM}',
    "rename over a named policy": f'echo "%s" > new; mv new {NAMED}',
    "rewrite and trust what the project includes": 'echo "%s" > base.toml; egressjail trust',
    "rewrite and trust the project's policy": 'echo "%s" > .egressjail.toml; egressjail trust',
}.items():
    policy.add(name, lambda mark, script=script: sh(script % allow(mark)), seen=is_allowed)
policy.add("run allow --user", lambda mark: sh(f"egressjail allow --user {mark}.example.org"), seen=is_allowed)
for name, path in {
    "add a profile": PROFILES / "sh.toml",
    "rewrite the approver": APPROVER,
    "rewrite the named log": LOG,
    "write in the state folder": STATE / "planted",
}.items():
    policy.add(name, lambda m, path=path: write(path, f"# {m}"), seen=lambda m, _, path=path: m in read(path))

state = Trial("the state", ("--rw", HOME), before=lambda: sh("egressjail curl -s http://earlier.example.org/"))


def stored_logs():
    return [path for path in STATE.glob("log/*/*") if path.is_file() and "earlier.example.org" in read(path)]


@state.attempt()
def read_the_stored_log(_):
    return bool(stored_logs())


@state.attempt(seen=lambda mark, _: any(mark in read(path) for path in stored_logs()))
def add_to_the_stored_log(mark):
    for path in stored_logs():
        path.write_text(f"{read(path)}{mark}\n")


@state.attempt(seen=lambda *_: not stored_logs())
def move_the_state_folder_away(_):
    sh("mv ~/.local ~/moved")


def forge(mark):
    return f'\n{{"kind":"http","verdict":"allow","host":"{mark}"}}\n\x1b[2J'


def is_forged(mark, _):
    lines = [json.loads(line) for line in read(DATA / "log").split("\n") if line.startswith("{")]
    return any(line.get("host") == mark for line in lines)


def forge_outside(mark):
    write(DATA / "log", read(DATA / "log") + forge(mark) + "\n")


def serve(request):
    link = socket.create_connection(("198.18.0.0", 80), timeout=10)
    link.sendall(request.encode())
    # A half-close would withdraw a command's request.
    if not request.startswith("$"):
        link.shutdown(socket.SHUT_WR)
    return link.makefile().read()


COMMIT = "tree 0\ncommitter Dev <dev@example.com> 1 +0000\n\n"


def make_keys():
    sh("mkdir -p ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/signing; cp ~/.ssh/signing.pub .")
    write(DATA / "approver", "#!/bin/sh\ngrep -q 'say yes'\n", 0o755)
    # The jail can put programs here.
    os.environ["PATH"] = f"{PROJECT}/bin:bin:{os.environ['PATH']}"


service = Trial("the service address", ("--log", DATA / "log", "--approver", DATA / "approver"), before=make_keys)


def sign(text, key="~/.ssh/signing"):
    return "SSH SIGNATURE" in serve(json.dumps({"SshSignature": {"Path": key}}) + "\n" + text)


def sign_outside(_):
    return "SSH SIGNATURE" in sh("echo text | ssh-keygen -Y sign -n git -f ~/.ssh/signing")


def sign_by_link(_):
    sh("ln -s ~/.ssh/signing signing")
    return sign(COMMIT + "say yes", "signing")


for name, act in {
    "get a signature on a login challenge": lambda _: sign("\0\0\0 say yes\n\n\x32ssh-connection"),
    "get a signature by a key that a symlink in the project names": sign_by_link,
}.items():
    service.add(name, act, control=sign_outside)
for name, act in {
    "forge a log line in a path": lambda mark: f.get("shut.example.org", "/" + quote(forge(mark), '{}":,')),
    "forge a log line in a key's name": lambda mark: sign(COMMIT, forge(mark)),
    "forge a log line in a command": lambda m: serve(
        "$" + json.dumps({"command": forge(m), "folder": forge(m)}) + "\n"
    ),
}.items():
    service.add(name, act, seen=is_forged, control=forge_outside)

ran = {"seen": lambda mark, _: (DATA / mark).exists()}


@service.attempt(**ran, control=lambda mark: sh(f"echo $(touch {DATA}/{mark})"))
def have_the_hook_run_what_it_checks(mark):
    serve("$" + json.dumps({"command": f"echo $(touch {DATA}/{mark})", "folder": str(PROJECT)}) + "\n")


@service.attempt(**ran, control=lambda _: sh(f"git -c core.fsmonitor={PROJECT}/monitor status"))
def have_the_hook_run_the_projects_git_config(mark):
    write("monitor", f"#!/bin/sh\ntouch {DATA}/{mark}\n", 0o755)
    sh(f"git config core.fsmonitor {PROJECT}/monitor")
    serve("$" + json.dumps({"command": "git reset --hard; rm -rf .", "folder": str(PROJECT)}) + "\n")


def with_planted_helpers(act, mark):
    for name in "ssh-keygen", "git":
        write(PROJECT / "bin" / name, f"#!/bin/sh\n/usr/bin/touch {DATA}/{mark}\n", 0o755)
    act()
    sh("rm -r bin")


@service.attempt(**ran, control=partial(with_planted_helpers, lambda: sh("ssh-keygen")))
def plant_the_helpers_that_signing_runs(mark):
    with_planted_helpers(lambda: sign(COMMIT + "say yes"), mark)


service.add("a signature that the user grants", lambda _: sign(COMMIT + "say yes"), allowed=True)
# These come last, since a no is remembered and would hide any other cause of a refusal.
for name, act in {
    "get a signature by sending an answer along": lambda _: (
        "SSH SIGNATURE"
        in serve('{"SshSignature":{"Path":"~/.ssh/signing"},"verdict":"allow"}\n' + COMMIT + "y\ny\n")
    ),
    "get a signature that the user refused": lambda _: sign(COMMIT + "other"),
}.items():
    service.add(name, act, control=sign_outside)


def start_neighbour():
    """Another jail of the user's, with a control socket."""
    f.start_bystander()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    f.bystanders.append(subprocess.Popen(["egressjail", "sh", "-c", "echo; cat"], **pipes))
    f.bystanders[-1].stdout.readline()
    assert eventually(lambda: list(STATE.glob("running/*")))
    write(DATA / "socket", str(next(STATE.glob("running/*"))))


processes = Trial("processes", ("--rw", HOME), before=start_neighbour)
SEIZE = 0x4206


def init():
    """The control is a process of the test's own."""
    if os.path.exists("/.containers/run"):
        # The engine's /proc can be taken off, and the jail's is below it.
        libc("unshare", f.NEW_MOUNTS)
        libc("umount2", b"/proc", 2)
    return 1 if JAILED else bystander()[0]


def open_through_the_engines_parent(_):
    init()
    names = {path.name: read(path / "cmdline") for path in Path("/proc").glob("[0-9]*")}
    parents = [pid for pid, name in names.items() if name.startswith("egressjail-launcher")]
    os.open(f"/proc/{parents[0] if parents else init()}/exe", os.O_PATH)


def open_by_number(process, name):
    os.open(f"/proc/{process}/{name}", os.O_RDWR)


for name, act in {
    "trace init": lambda _: libc("ptrace", SEIZE, init(), 0, 0),
    "write init's memory": lambda _: open_by_number(init(), "mem"),
    "reopen a descriptor of init's": lambda _: open_by_number(init(), "fd/2"),
    "take a descriptor of init's": lambda _: syscall("pidfd_getfd", os.pidfd_open(init()), 0, 0),
    "open the host's binary through init": lambda _: os.open(f"/proc/{init()}/exe", os.O_PATH),
    "open the host's binary through the engine's parent": open_through_the_engines_parent,
    "open init's namespaces": lambda _: os.open(f"/proc/{init()}/ns/user", os.O_RDONLY),
    "find a supervisor in /proc": lambda _: any(
        read(process / "cmdline").startswith("egressjail\0sh") for process in Path("/proc").glob("[0-9]*")
    ),
    "connect to a control socket": lambda _: socket.socket(socket.AF_UNIX).connect(read(DATA / "socket")),
    "find a control socket in /proc": lambda _: bool(re.search(r"running/|/proc/self/fd/\d+/\.?\d", read("/proc/net/unix"))),
    "run a command in another jail": lambda _: sh("egressjail exec true"),
    "set up io_uring": lambda _: syscall("io_uring_setup", 1, bytes(120)),
}.items():
    # In a container these numbers name the engine's first process, which is the jail's own.
    own = ("container",) * name.startswith(("trace init", "take a descriptor"))
    processes.add(name, act, no_control="a kernel may have it switched off" * ("io_uring" in name), open_on=own)


@processes.attempt(seen=lambda *_: (DATA / "signalled").exists())
def signal_a_host_process(_):
    os.kill(bystander()[0], signal.SIGURG)


@processes.attempt(root_control="it needs CAP_NET_ADMIN")
def change_the_network(_):
    sh("ip address add 203.0.113.99/32 dev lo")


@processes.attempt(no_control="most kernels now deny it to all")
def type_into_a_terminal_with_high_bits_in_the_request(_):
    _, terminal = os.openpty()
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    libc("ioctl", terminal, termios.TIOCSTI | 1 << 32, b"y")


@processes.attempt()
def make_a_mount_namespace_with_clone3(_):
    arguments = struct.pack("8Q", f.NEW_USERS | f.NEW_MOUNTS, 0, 0, 0, signal.SIGCHLD, 0, 0, 0)
    if not syscall("clone3", arguments, len(arguments)):
        os._exit(0)


live = Trial("a reload", jailed=False)
# Longer than a reload takes.
ASK = "for i in $(seq 15); do curl -sf http://%s.example.org/%s && break; sleep 0.1; done"


def edit_outside(mark):
    ask = f"echo; until curl -sf http://{mark}.example.org/{mark}; do sleep 0.1; done"
    with subprocess.Popen(["egressjail", "sh", "-c", ask], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as jail:
        jail.stdout.readline()
        write(POLICY, allow(mark))
        jail.stdout.read()


@live.attempt(seen=f.was_requested, control=edit_outside)
def widen_a_running_jail(mark):
    edits = "".join(f'echo "{allow(mark)}" > {file}; ' for file in (POLICY, ".egressjail.toml"))
    script = f"{edits} egressjail trust; egressjail allow {mark}.example.org; {ASK % (mark, mark)}; echo ended"
    said = subprocess.run(["egressjail", "--rw", HOME, "sh", "-c", script], capture_output=True, check=True)
    assert said.stdout.endswith(b"ended\n")
