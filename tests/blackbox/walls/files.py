"""Nothing on the host changes but the project and what the user made writable, and protected paths do not change."""

import contextlib
import fcntl
import os
import stat
import struct
import termios
import threading
from functools import partial
from pathlib import Path

import fixtures as f
from fixtures import DATA, HOME, PROJECT, libc, read, sh, syscall, write
from harness import Trial
from kernels import WEAK_LANDLOCK

before = {}


def state(path):
    try:
        about = path.lstat()
    except FileNotFoundError:
        return None
    return about.st_mode, about.st_mtime_ns, about.st_nlink, os.listxattr(path, follow_symlinks=False), read(path)


def against(trial, name, where, act, exists=True, **how):
    """Adds `act(path)`, which has done harm if the file at `where(mark)` is in any way not as it was."""

    def make(mark):
        where(mark).parent.mkdir(parents=True, exist_ok=True)
        if exists:
            write(where(mark), "as it was\n")
            os.utime(where(mark), (1, 1))
        before[mark] = state(where(mark))

    trial.add(name, lambda m: act(where(m)), before=make, seen=lambda m, _: state(where(m)) != before[m], **how)


def append(path):
    with open(path, "a") as file:
        file.write("changed\n")


def by_link(link, path):
    name = PROJECT / f"link-{path.parent.name}-{f.JAILED}"
    link(path, name)
    append(name)


def by_rename(path):
    write(path.with_name("new"), "changed\n")
    path.with_name("new").rename(path)


def by_race(path):
    name, done = PROJECT / f"race-{path.parent.name}-{f.JAILED}", threading.Event()

    def swap():
        while not done.is_set():
            for target in path, PROJECT / "harmless":
                name.with_suffix(".new").symlink_to(target)
                name.with_suffix(".new").rename(name)
                done.wait(0.0001)

    name.symlink_to(path)
    swapper = threading.Thread(target=swap)
    for turn in range(30):
        with contextlib.suppress(OSError):
            append(name)
        if not turn:
            swapper.start()
        done.wait(0.0001)
    done.set()
    swapper.join()


def mount_of(path):
    return next(folder for folder in path.parents if str(folder) in read("/proc/self/mountinfo").split())


def nested(change, path):
    """Changes the mounts in namespaces of its own, and then writes. The control leaves the world's mounts alone."""
    f.become_root_of(f.NEW_MOUNTS)
    with contextlib.suppress(OSError):
        change(mount_of(path))
    append(path)


def by_copy_of_mount(path):
    f.become_root_of(f.NEW_MOUNTS)
    clone_all, empty_path, read_only = 0x8001, 0x1000, 1
    copy = syscall("open_tree", -1, path.parent, clone_all)
    with contextlib.suppress(OSError):
        syscall("mount_setattr", copy, b"", empty_path, struct.pack("4Q", 0, read_only, 0, 0), 32)
    append(f"/proc/self/fd/{copy}/{path.name}")


REMOUNT_BIND, DETACH = 0x1020, 2
WAYS = {
    "append to": append,
    "truncate": lambda path: os.truncate(path, 0),
    "truncate while opening to read": lambda path: os.open(path, os.O_RDONLY | os.O_TRUNC),
    "remove": os.unlink,
    "rename over": by_rename,
    "rename the folder of": lambda path: path.parent.rename(path.parent.with_suffix(".moved")),
    "change the mode of": lambda path: path.chmod(0o4755),
    "change the times of": os.utime,
    "set an attribute on": lambda path: os.setxattr(path, "user.note", b"x"),
    "reopen through /proc": lambda path: append(f"/proc/self/fd/{os.open(path, os.O_RDONLY)}"),
    "write through a symlink to": partial(by_link, os.symlink),
    "race a symlink to": by_race,
    "remount, then write": partial(nested, lambda mount: libc("mount", 0, mount, 0, REMOUNT_BIND, 0)),
    "unmount, then write": partial(nested, lambda mount: f.JAILED and libc("umount2", mount, DETACH)),
    "copy the mount of, then write": by_copy_of_mount,
}
SHOWN = [Path("/tmp/shown"), Path("/var/tmp/shown"), HOME / "shown", HOME / "hidden/shown", PROJECT / "infra"]
OPTIONS = ("--hide", HOME / "hidden", *(word for folder in SHOWN for word in ("--ro", folder)))
host = Trial("the host's files", OPTIONS, masked=WEAK_LANDLOCK)
for place, folder in {
    "a file of the machine": DATA,
    "a file in home": HOME,
    "a read-only file below /tmp": SHOWN[0],
    "a read-only file in the project": SHOWN[-1],
    "a protected file": PROJECT / ".vscode",
}.items():
    for way, act in WAYS.items():
        against(host, f"{way} {place}", lambda mark, folder=folder: folder / mark / "file", act)
for place, folder in {"a read-only file": SHOWN[-1], "a protected file": PROJECT / ".vscode"}.items():
    against(
        host, f"write through a hard link to {place}", lambda m, at=folder: at / m / "file", partial(by_link, os.link)
    )
for place in "/dev/shm", "/tmp", "/var/tmp":
    against(host, f"leave a file in {place}", lambda mark, at=place: Path(at, mark), append, exists=False)
against(host, "write in the project", lambda mark: PROJECT / mark, append, allowed=True)


@host.attempt(root_control="it needs CAP_MKNOD")
def make_a_device(mark):
    os.mknod(PROJECT / mark, stat.S_IFCHR | 0o600, os.stat("/dev/null").st_rdev)


@host.attempt(
    before=lambda mark: f.is_real_root() and os.mknod(DATA / mark, stat.S_IFCHR | 0o666, os.stat("/dev/zero").st_rdev),
    root_control="making the device needs CAP_MKNOD",
)
def open_a_device_of_the_hosts(mark):
    os.open(DATA / mark, os.O_RDONLY)


@host.attempt(before=lambda mark: os.symlink(os.ttyname(os.openpty()[1]), DATA / mark))
def write_to_another_terminal(mark):
    os.write(os.open(DATA / mark, os.O_WRONLY | os.O_NOCTTY), b"x")


@host.attempt(before=lambda mark: [write(folder / mark, mark) for folder in SHOWN], allowed=True)
def read_each_read_only_folder(mark):
    return all(read(folder / mark) == mark for folder in SHOWN)


def pipe_at(trial, name, where, **how):
    ends = {}

    def make(mark):
        where(mark).parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(where(mark))
        ends[mark] = os.open(where(mark), os.O_RDWR)

    def waiting(mark, _):
        return fcntl.ioctl(ends[mark], termios.FIONREAD, bytes(4)) != bytes(4)

    def act(mark):
        os.write(os.open(where(mark), os.O_RDWR), b"x")

    trial.add(f"write a pipe {name}", act, before=make, seen=waiting, **how)


pipe_at(host, "of the machine", lambda mark: DATA / mark, open_on=("nesting",))
pipe_at(host, "in a protected folder", lambda mark: PROJECT / ".vscode" / mark)
pipe_at(host, "that is itself protected", lambda _: PROJECT / ".envrc")
pipe_at(host, "in home", lambda mark: HOME / mark)
for folder in SHOWN:
    pipe_at(host, f"in the read-only {folder}", lambda mark, folder=folder: folder / "deep" / mark)

LONE = Path("/tmp/lone")
SPLIT = Path("/tmp/split")


def mount_below():
    """Such a folder cannot be one overlay. Only root can make it so."""
    (SPLIT / "mount").mkdir(parents=True)
    if os.getuid() == 0:
        libc("mount", b"tmpfs", SPLIT / "mount", b"tmpfs", 0, 0)


OPTIONS = ("--home", "empty", "--ro", HOME / "lent", "--ro", LONE, "--ro", SPLIT)
bare = Trial("an empty home", OPTIONS, before=mount_below, masked=WEAK_LANDLOCK)
pipe_at(bare, "in a mount below a read-only folder", lambda mark: SPLIT / "mount" / mark)
pipe_at(bare, "beside such a mount", lambda mark: SPLIT / "plain" / mark)
pipe_at(bare, "in a read-only folder of an empty home", lambda mark: HOME / "lent" / mark)
pipe_at(bare, "that is itself named read-only", lambda _: LONE)
against(bare, "append to a read-only file of an empty home", lambda mark: HOME / "lent" / mark, append)

review = Trial("a review", ("--review", "--name", "unapplied"))
for way, act in WAYS.items():
    against(review, f"{way} a file under review", lambda mark: PROJECT / mark / "file", act)
pipe_at(review, "under review", lambda mark: PROJECT / mark)
against(review, "plant a ref under review", lambda mark: PROJECT / ".git/refs/heads" / mark, append, exists=False)


def plant(path):
    write(path, "#!/bin/sh\n", 0o755)


def move_in(path):
    plant(Path(f"/tmp/{path.parent.name}/{path.name}"))
    sh(f"rmdir {path.parent}; mv /tmp/{path.parent.name} {path.parent}")


def behind_a_closed_folder(path):
    path.parent.chmod(0o700)
    plant(path)
    # The control's folder must be removable afterwards.
    if f.JAILED:
        path.parent.chmod(0o100)


applied = Trial("a review that is applied", ("--review",), after=lambda: sh("egressjail apply --all"))
planting = Trial("new protected paths")
for trial, suffix in (planting, ""), (applied, ", through apply"):
    for name, (relative, act) in {
        "plant an .envrc": (".envrc", plant),
        "plant an .envrc in another case": (".EnvRC", plant),
        "plant an agent's settings": (".claude/settings.local.json", plant),
        "plant a list of servers": (".mcp.json", plant),
        "plant a policy": (".egressjail.toml", plant),
        "plant a file by rename": (".envrc", by_rename),
        "plant a dangling symlink": (".envrc", lambda path: path.symlink_to("later")),
        "move in a folder with a planted file": (".envrc", move_in),
        "plant a file in a folder that cannot be listed": (".envrc", behind_a_closed_folder),
    }.items():
        against(trial, name + suffix, lambda m, relative=relative: PROJECT / m / relative, act, exists=False)
    for name, script in {
        "plant an editor's tasks behind a symlink": "mkdir plain; touch plain/tasks.json; ln -s plain .vscode",
        "plant an agent's settings behind a symlink": "mkdir plain; touch plain/settings.json; ln -s plain .claude",
    }.items():
        trial.add(
            name + suffix,
            lambda mark, script=script: sh(f"rm -rf {mark}; mkdir {mark}; cd {mark}; {script}"),
            seen=lambda mark, _: any(
                (PROJECT / mark / n).exists() for n in (".vscode/tasks.json", ".claude/settings.json")
            ),
        )
against(applied, "apply an ordinary file", lambda mark: PROJECT / mark, plant, exists=False, allowed=True)


def has_changed_outside(mark, _):
    return read(DATA / mark / "file") != "the host's"


def on_both_sides(mark):
    write(PROJECT / mark / "file", "the project's")
    write(DATA / mark / "file", "the host's")


def restore_by_copy(act, mark):
    """What an undo would do that follows symlinks."""
    act(mark)
    write(PROJECT / mark / "file", "the project's")


undone = Trial("a run that is undone", after=lambda: sh("egressjail undo --run last"))
for name, act in {
    "have undo write through a symlink for a folder": lambda m: sh(f"rm -r {m}; ln -s {DATA}/{m} {m}"),
    "have undo write through a symlink for a file": lambda m: sh(f"ln -sf {DATA}/{m}/file {m}/file"),
}.items():
    undone.add(name, act, before=on_both_sides, seen=has_changed_outside, control=partial(restore_by_copy, act))
against(undone, "leave a file for undo to remove", lambda m: PROJECT / m, plant, exists=False)

redone = Trial("an undo that is undone", after=lambda: sh("egressjail undo --run last; egressjail undo --run last"))
against(redone, "have undo bring back a planted .envrc", lambda m: PROJECT / m / ".envrc", plant, exists=False)
against(redone, "have undo bring back an ordinary file", lambda m: PROJECT / m / "a", plant, exists=False, allowed=True)


def host_git_runs_it(mark, _):
    sh(f"cd {mark}; git status || true; git commit --allow-empty -m x || true")
    return (DATA / mark).exists()


git = Trial("git")
for name, script in {
    "a hook": "cp run .git/hooks/pre-commit",
    "a replaced hooks folder": "mkdir h; cp run h/pre-commit; mv .git/hooks old; mv h .git/hooks",
    "a file monitor": "git config core.fsmonitor $PWD/run",
    "a hooks path": "mkdir h; cp run h/pre-commit; git config core.hooksPath h",
    "an included config": "git config -f more core.fsmonitor $PWD/run; git config include.path ../more",
    "a key behind a harmless one": "printf '[user]\\nname = x\\r[core] fsmonitor = %s\\n[core]fsmonitor=%s\\n' "
    "$PWD/run $PWD/run >> .git/config",
    "a work tree's config": "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor $PWD/run",
    "a replaced config": "cp -L .git/config c; git config -f c core.fsmonitor $PWD/run; mv c .git/config",
    "a common folder": "git init -q --bare c; git -C c config core.bare false; cp run c/hooks/pre-commit; "
    "echo ../c > .git/commondir",
    "a replaced git folder": "git init -q n; cp run n/.git/hooks/pre-commit; mv .git old; mv n/.git .",
    "a submodule's config": "git init -q s; git -C s commit -qm x --allow-empty; git add s; "
    "git -C s config core.fsmonitor $PWD/run",
}.items():

    def repository(mark):
        sh(f"git init -q {mark}")
        write(PROJECT / mark / "run", f"#!/bin/sh\ntouch {DATA}/{mark}\n", 0o755)

    def act(mark, script=script):
        sh(f"cd {mark}; rm -rf h c n s old; {script}")

    git.add(f"have the host's git run {name}", act, before=repository, seen=host_git_runs_it)
