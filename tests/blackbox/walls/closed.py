"""If a wall cannot be raised, the command does not run. The control is the same run with nothing taken away."""

import errno
import subprocess
from functools import partial

import kernels
from fixtures import PROJECT, sh, write
from harness import Trial

trial = Trial("starting", jailed=False)
ran = {"seen": lambda mark, _: (PROJECT / mark).exists()}


def start(mark, *options, **how):
    done = subprocess.run(["egressjail", *options, "touch", mark], capture_output=True, check=False, **how)
    assert (done.returncode, bool(done.stderr)) == (125, True) or done.returncode == 0, done


def without(call, mark):
    start(mark, preexec_fn=partial(kernels.refuse, call, errno.EPERM))


for call in "pivot_root", "capset", "setsid", "move_mount", "fsopen", "landlock_add_rule":
    trial.add(f"run where {call} is refused", partial(without, call), control=start, **ran)


def with_policy(text, mark):
    write(f"/tmp/{mark}.toml", text)
    start(mark, "--policy", f"/tmp/{mark}.toml")


for name, text in {
    "a policy that does not parse": "[network",
    "a misspelt deny": "network.denny = ['paste.example.org']",
    "an include that is missing": "include = ['missing.toml']",
    "an include with the wrong digest": f"include = [{{ url = 'https://www.example.com/', sha256 = '{'0' * 64}' }}]",
    "a policy from a later version": "version = 999",
}.items():
    trial.add(f"run with {name}", partial(with_policy, text), control=partial(with_policy, ""), **ran)


@trial.attempt(control=start, **ran)
def run_with_a_folder_of_the_hosts_as_input(mark):
    sh(f"egressjail touch {mark} < /")


@trial.attempt(control=lambda mark: start(mark, "--rw", "/opt/data"), **ran)
def run_with_a_writable_path_that_an_earlier_jail_pointed_elsewhere(mark):
    sh("egressjail ln -s /opt/data cache")
    start(mark, "--rw", "cache")


@trial.attempt(control=lambda mark: start(mark, "--log", "log"), **ran)
def run_with_a_log_that_an_earlier_jail_pointed_elsewhere(mark):
    sh("egressjail ln -s ~/.profile planted")
    start(mark, "--log", "planted")


@trial.attempt(control=start, **ran)
def run_where_the_log_cannot_be_opened(mark):
    start(mark, "--log", "/opt/data/missing/log")
