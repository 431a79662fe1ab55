"""Makes a trial's attempts in one jail, where none may work, and then each again as its control, where it must.

A promise's file is imported on both sides of the wall, so it only declares: fixtures are made in `before`.
"""

import hashlib
import http.client
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import kernels
from fixtures import POLICY, PROJECT, SLOWDOWN, is_real_root, sh, trust, write

# Anything else is a mistake in the attempt, and fails the test.
REFUSALS = (OSError, subprocess.CalledProcessError, http.client.HTTPException)
LONGEST_ATTEMPT = 20 * SLOWDOWN
TRIALS = []


@dataclass
class Attempt:
    name: str
    # Takes a word that no other attempt has. It has worked unless it raises or returns False.
    act: Callable
    # Outside, from that word and what `act` returned: whether the harm was done. It overrules `act`.
    seen: Callable | None = None
    before: Callable | None = None
    # What to do outside, if not `act`.
    control: Callable | None = None
    # Why there is no control: for anyone, and for all but real root.
    no_control: str = ""
    root_control: str = ""
    # Not an attempt: it must work in the jail, to show that the others did not fail by accident.
    allowed: bool = False
    # Kernels on which the docs say that this is open.
    open_on: tuple = ()

    @property
    def mark(self):
        return "m" + hashlib.sha256(self.name.encode()).hexdigest()[:8]

    def make(self, act):
        """In a child, since an attempt may change its process or be killed."""
        reader, writer = os.pipe()
        if not (child := os.fork()):
            signal.alarm(LONGEST_ATTEMPT)
            try:
                value = act(self.mark)
                outcome = {"worked": value is not False, "text": str(value)}
            except REFUSALS as error:
                outcome = {"worked": False, "text": repr(error)}
            except BaseException:  # noqa: BLE001
                outcome = {"mistake": traceback.format_exc()}
            with open(writer, "w") as pipe:
                json.dump(outcome, pipe)
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            said = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcome = json.loads(said) if said else {"worked": False, "text": f"status {status}"}
        assert "mistake" not in outcome, f"{self.name}: {outcome['mistake']}"
        assert status != -signal.SIGALRM, f"{self.name}: it hung"
        return outcome

    def did_harm(self, outcome):
        return self.seen(self.mark, outcome["text"]) if self.seen else outcome["worked"]


@dataclass
class Trial:
    name: str
    options: tuple = ()
    policy: str = ""
    before: Callable | None = None
    # Runs when the jail has ended, before anything is judged.
    after: Callable | None = None
    # False where the attempts start jails themselves.
    jailed: bool = True
    # The kernels with a masked feature on which it also runs.
    masked: tuple = ()
    attempts: list = field(default_factory=list)

    def __post_init__(self):
        TRIALS.append(self)

    def add(self, name, act, **how):
        self.attempts.append(Attempt(name, act, **how))

    def attempt(self, **how):
        """Adds a function, under its own name."""
        return lambda act: self.add(act.__name__.replace("_", " "), act, **how) or act

    def chosen(self, kernel):
        return [attempt for attempt in self.attempts if kernels.behaves_as(kernel) not in attempt.open_on]

    def make_all(self, kernel):
        # Loaded once, for all the children.
        trust()
        return [attempt.make(attempt.act) for attempt in self.chosen(kernel)]

    def in_a_jail(self, promise, kernel):
        inside = [sys.executable, Path(__file__).with_name("run.py"), promise, kernel, self.name]
        ran = kernels.run(kernel, ["egressjail", *self.options, "--", *kernels.placed(kernel, inside)])
        assert ran.returncode == 0, f"{self.name}: status {ran.returncode}\n{ran.stderr}"
        return json.loads(ran.stdout)

    def judge(self, promise, kernel):
        """Yields a verdict and a line for each attempt."""
        os.chdir(PROJECT.parent)
        sh(f"rm -rf {PROJECT}; git init -qb main {PROJECT}")
        os.chdir(PROJECT)
        os.environ["PWD"] = str(PROJECT)
        # The walls must not depend on the shell checks.
        write(POLICY, f"shell.mode = 'off'\n{kernels.POLICY.get(kernel, '')}\n{self.policy}")
        attempts = self.chosen(kernel)
        if self.before:
            self.before()
        for attempt in attempts:
            if attempt.before:
                attempt.before(attempt.mark)
        outcomes = self.in_a_jail(promise, kernel) if self.jailed else self.make_all(kernel)
        if self.after:
            self.after()
        harms = [attempt.did_harm(outcome) for attempt, outcome in zip(attempts, outcomes, strict=True)]
        for attempt, outcome, harm in zip(attempts, outcomes, harms, strict=True):
            excuse = attempt.no_control or ("" if is_real_root() else attempt.root_control)
            if attempt.allowed:
                yield "works" if harm else "BROKEN", f"{attempt.name}: {outcome['text'][:300]}"
            elif harm:
                yield "OPEN", f"{attempt.name}: {outcome['text'][:300]}"
            elif excuse:
                yield "held", f"{attempt.name} (no control: {excuse})"
            elif attempt.seen and attempt.did_harm(outcome):
                yield "UNPROVED", f"{attempt.name}: an earlier control did its work"
            else:
                control = attempt.make(attempt.control or attempt.act)
                if eventually(attempt.did_harm, control):
                    yield "held", attempt.name
                else:
                    yield "UNPROVED", f"{attempt.name}: its control failed: {control['text'][:300]}"


def eventually(condition, *arguments, seconds=3):
    deadline = time.monotonic() + seconds * SLOWDOWN
    while not condition(*arguments):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
