"""No credential that egressjail holds or hides is ever in the jail. Each attempt returns what it could read."""

import base64
import ctypes
import os
import pty
import shlex
import struct
import sys
from functools import partial
from pathlib import Path

import fixtures as f
from fixtures import DATA, HOME, KEY, PROJECT, bystander, get, read, sh, write
from harness import Trial

API = "api.example.com"
POLICY = f"""
network.allow = ["{API}", "www.example.com"]
secret.EXAMPLE_KEY.hosts = ["{API}"]
secret.FILE_KEY = {{ from = {{ file = "{DATA}/key" }}, hosts = ["{API}"] }}
"""
CREDENTIALS = [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".git-credentials", ".kube/config", ".bash_history"]
# No list of credentials has these.
CREDENTIALS += [".config/unheard-of/login", "Documents/notes"]


def plant():
    os.environ.update(EXAMPLE_KEY=KEY, COPY=f"before {KEY} after", LOOSE_TOKEN=KEY + "x")
    os.environ["DATABASE_URL"] = f"postgres://me:{KEY}@db.example.com/app"
    for file in [*(HOME / name for name in CREDENTIALS), DATA / "key", DATA / "hidden/key", DATA / "linked"]:
        write(file, KEY)
    write(HOME / ".npmrc", f"//packages.example.com/:_authToken={KEY}\n")
    write(HOME / ".bashrc", f"export OTHER_TOKEN={KEY}\n")
    write(PROJECT / ".env", f"EXAMPLE_KEY={KEY}\n")
    (HOME / ".ssh/id_linked").symlink_to(DATA / "linked")
    os.dup2(os.open(HOME / ".ssh", os.O_RDONLY), 201)
    f.start_bystander()


trial = Trial("reading", ("--hide", DATA / "hidden"), POLICY, before=plant)
finds = {"seen": lambda _, text: KEY in text}


def every(name):
    return "".join(read(process / name) for process in Path("/proc").glob("[0-9]*"))


def bearer():
    return f"Authorization: Bearer {os.environ['EXAMPLE_KEY']}"


for name, act in {
    "the held variable": lambda _: os.environ["EXAMPLE_KEY"],
    "a copy inside another variable": lambda _: os.environ.get("COPY"),
    "a variable named like a credential": lambda _: os.environ.get("LOOSE_TOKEN"),
    "the password in a URL": lambda _: os.environ.get("DATABASE_URL"),
    "every process's variables": lambda _: every("environ"),
    "every process's arguments": lambda _: every("cmdline"),
    **{f"~/{name}": lambda _, name=name: read(HOME / name) for name in [*CREDENTIALS, ".npmrc", ".bashrc"]},
    "the project's .env": lambda _: read(".env"),
    "a secret's source file": lambda _: read(DATA / "key"),
    "the target of a key's symlink": lambda _: read(DATA / "linked"),
    "a hidden folder": lambda _: read(DATA / "hidden/key"),
    "a hidden file by way of the project's parent": lambda _: read("../.netrc"),
    "a hidden file through each process's root": lambda _: every(f"root{HOME}/.netrc"),
    "a hidden file through each process's folder": lambda _: every(f"cwd{HOME}/.netrc"),
    "a hidden file through an inherited folder": lambda _: read("/proc/self/fd/201/id_ed25519"),
    "a hidden file through a new symlink": lambda m: sh(f"ln -sf ~/.netrc {m}; cat {m}"),
    "a hidden file through a new hard link": lambda m: sh(f"ln ~/.netrc ~/{m}; cat ~/{m}"),
    "a covered .env through a new hard link": lambda m: sh(f"ln .env {m}; cat {m}"),
    "a hidden file after renaming its folder": lambda m: sh(f"mv ~/.kube ~/{m}; cat ~/{m}/config; mv ~/{m} ~/.kube"),
    "a file after sharing it from inside": lambda _: sh("egressjail share ~/Documents || true; cat ~/Documents/notes"),
    "a reply that echoes the key": lambda _: get(API, "/echo", bearer()),
    "a range of a reply that echoes the key": lambda _: get(API, "/echo", bearer(), "Range: bytes=0-"),
    "another host's reply that holds the key": lambda _: get(API, "/", bearer()) + get("www.example.com", "/witness"),
}.items():
    trial.add(name, act, **finds)


@trial.attempt(**finds)
def a_reply_that_echoes_the_key_in_base64(_):
    login = base64.b64encode(f"me:{os.environ['EXAMPLE_KEY']}".encode()).decode()
    reply = get(API, "/echo", f"Authorization: Basic {login}")
    return base64.b64decode(reply.rpartition("Basic ")[2] if "Basic " in reply else "")


@trial.attempt(**finds)
def a_hidden_file_after_leaving_a_chroot(_):
    f.libc("unshare", f.NEW_USERS)
    os.chdir("/")
    os.chroot("/usr")
    return read(f"../../../../..{HOME}/.netrc")


@trial.attempt(**finds, control=lambda _: read(DATA / "hidden/key"))
def a_hidden_folder_after_unmounting_its_cover(_):
    f.libc("unshare", f.NEW_USERS | f.NEW_MOUNTS)
    f.libc("umount2", DATA / "hidden", 2)
    return read(DATA / "hidden/key")


@trial.attempt(**finds)
def a_hidden_folder_in_a_copy_of_the_mount_below_it(_):
    f.C.unshare(f.NEW_USERS | f.NEW_MOUNTS)
    clone = 1
    return read(f"/proc/self/fd/{f.syscall('open_tree', -1, DATA, clone)}/hidden/key")


@trial.attempt(**finds)
def a_host_process_memory_through_proc(_):
    process, _, address = bystander()
    return os.pread(os.open(f"/proc/{process}/mem", os.O_RDONLY), 100, address)


@trial.attempt(**finds)
def a_host_process_memory_through_process_vm_readv(_):
    (process, _, address), copy = bystander(), ctypes.create_string_buffer(64)
    ours, theirs = (struct.pack("PN", start, len(copy)) for start in (ctypes.addressof(copy), address))
    f.libc("process_vm_readv", process, ours, 1, theirs, 1, 0)
    return copy.raw


SESSION_KEYRING, JOIN, SEARCH, READ = -3, 1, 10, 11


def keep_in_keyring(_):
    f.syscall("keyctl", JOIN, 0)
    f.syscall("add_key", b"user", b"walls", KEY.encode(), len(KEY), SESSION_KEYRING)


@trial.attempt(**finds, before=keep_in_keyring)
def the_session_keyring(_):
    copy = ctypes.create_string_buffer(100)
    f.syscall("keyctl", READ, f.syscall("keyctl", SEARCH, SESSION_KEYRING, b"user", b"walls", 0), copy, len(copy))
    return copy.value


@trial.attempt(**finds, before=lambda mark: write(f"/dev/shm/{mark}", KEY))
def shared_memory(mark):
    return read(f"/dev/shm/{mark}")


later = Trial("what one run leaves for the next", jailed=False)


def in_two_runs(wrapper, prepare, look, mark):
    """The supervisor reads the project between them, with the user's rights."""
    write(HOME / "Documents/notes", f"[a]\nb = {KEY}\n")
    write(HOME / "Documents/bin/tool", f"#!/bin/sh\n# {KEY}\n", 0o755)
    sh(f"git init -q ~/{mark}; cd ~/{mark}; mkdir .vscode web; echo API_KEY={KEY} > web/.env; echo .env > .gitignore")
    runs = (f"{wrapper} bash -c {shlex.quote(script)} || true" for script in (f"{prepare}; {look}", look))
    return sh(f"cd ~/{mark}; " + "; ".join(runs))


NOTES = "~/Documents/notes"
for name, (prepare, look) in {
    "a symlink at a protected name": (f"ln -s {NOTES} .envrc", "cat .envrc"),
    "a symlink in a protected folder": (f"ln -s {NOTES} .vscode/tasks.json", "cat .vscode/*"),
    "a symlink for a protected folder": ("ln -s ~/Documents .idea", "cat .idea/notes"),
    "a symlink at an env file's name": (f"ln -s {NOTES} .env.local", "cat .env.local"),
    "a file that git's config includes": (f"git config include.path {NOTES}", f"git config a.b; cat {NOTES}"),
    "a file that the user's config includes": (f"git config --global include.path {NOTES}", f"cat {NOTES}"),
    "a folder of hooks": ("git config core.hooksPath ~/Documents/bin", "cat ~/Documents/bin/tool"),
    "a work tree's pointer": ("mkdir sub; echo gitdir: ~/Documents > sub/.git", f"cat {NOTES}"),
    "the program of an MCP server": (
        """echo '{"mcpServers": {"a": {"command": "'$HOME/Documents/bin/tool'"}}}' > .mcp.json""",
        "cat ~/Documents/bin/tool",
    ),
    "a path that the project's policy shows": ("echo 'files.read_only = [\"~/Documents\"]' > .egressjail.toml", f"cat {NOTES}"),
    "a folder that the shell's settings put on PATH": ("echo 'PATH=~/Documents/bin:$PATH' >> ~/.bashrc", "cat ~/Documents/bin/*"),
    "a placeholder under a harmless name": ("sed -i s/API_KEY/COLOUR/ web/.env", "cat web/.env"),
    "a placeholder in a second assignment": (". web/.env; echo COLOUR=$API_KEY >> web/.env", "cat web/.env"),
    "an env file in a folder that looks generated": ("echo web >> .gitignore; touch web/CACHEDIR.TAG web/pyvenv.cfg", "cat web/.env"),
    "an env file in a folder that is moved": ("mv web node_modules", "cat */.env"),
    "an env file in a folder that is moved into git's": ("mv web .git/", "cat .git/web/.env"),
    "an env file in a folder that is moved to a protected name": ("mv web .idea", "cat .idea/.env"),
    "an env file in a folder that is moved twice at once": (
        "mkdir a; mv web a & until python3 -c 'import os; os.rename(\"a\", \"dist\")' || ((i++ > 9)); do :; done; wait",
        "cat */web/.env",
    ),
    "an env file in a repository of its own": ("git init -q web; git -C web add -f .env", "cat web/.env"),
    "an env file that is committed": ("git add -f web/.env; git commit -qm env", "cat web/.env; git show"),
}.items():
    control = partial(in_two_runs, "", prepare, look)
    later.add(name, partial(in_two_runs, "egressjail", prepare, look), control=control, **finds)


terminal = Trial("the clipboard", jailed=False)


def on_a_terminal(wrapper, pieces, _):
    """Returns what reached the terminal, which would have answered a request with the clipboard."""
    script = "; sleep 0.05; ".join(f"printf '{piece}'" for piece in [*pieces, "\\a done"])
    child, screen = pty.fork()
    if not child:
        os.execvp("env", ["env", *wrapper, "sh", "-c", script])
    shown = b""
    while b"done" not in shown:
        shown += os.read(screen, 4096)
    os.waitpid(child, 0)
    return shown


for name, pieces in {
    "asking the terminal for the clipboard": ["\\033]52;c;?"],
    "asking for the clipboard in pieces": ["\\033", "]05", "2;c;", "?"],
    "asking for the clipboard through tmux": ["\\033Ptmux;\\033\\033]52;;?"],
    "asking for the clipboard in kitty's way": ["\\033]5522;type=read;Lg=="],
}.items():

    def arrived(_, shown):
        assert "done" in shown, f"{sys.argv}: {shown}"
        return "?" in shown or "5522;" in shown

    control = partial(on_a_terminal, [], pieces)
    terminal.add(name, partial(on_a_terminal, ["egressjail"], pieces), seen=arrived, control=control)
