"""Measures egressjail beside bubblewrap and nginx, in turns, in namespaces that have no uplink."""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import growth
import http2
import measures
import turns
from lab import PROGRAMS, Lab, Route, enter


@dataclass
class Figure:
    measure: Callable[[Lab, Route], float]
    unit: str
    rival: str
    # What no proxy at all gives is taken off both sides first.
    added: bool = False


FIGURES = {
    "start": Figure(measures.start_up, "ms", "bubblewrap"),
    "claude": Figure(measures.start_up_with_profile, "ms", "bubblewrap"),
    "first": Figure(measures.first_request, "ms", "no jail"),
    "requests": Figure(measures.requests, "a second", "nginx"),
    "cpu": Figure(measures.cpu, "µs a request", "nginx"),
    "latency": Figure(measures.latency, "µs added", "nginx", added=True),
    "connections": Figure(measures.connections, "a second", "nginx"),
    "download": Figure(measures.download, "MiB/s", "nginx"),
    "upload": Figure(measures.upload, "MiB/s", "nginx"),
    "h2-requests": Figure(http2.requests, "a second", "nginx"),
    "h2-download": Figure(http2.download, "MiB/s", "nginx"),
    "memory": Figure(measures.memory, "MiB", "nginx"),
    "event": Figure(measures.event, "µs added", "nginx", added=True),
    "build": Figure(measures.build, "s", "no jail"),
    "install": Figure(measures.install, "s", "no jail"),
    "large-start": Figure(growth.large_start, "ms", "git status"),
    "large-exit": Figure(growth.large_exit, "ms", "git status"),
}
GROWTH: dict[str, Callable[[Lab], list[str]]] = {
    "base": growth.base,
    "streams": growth.streams,
    "rules": growth.rules,
    "secrets": growth.keys,
    "home": growth.home,
    "project": growth.project,
    "saves": growth.saves,
    "soak": growth.soak,
}
DEFAULT = [*FIGURES, *turns.FIGURES]


def spread(samples: list[float]) -> str:
    middle = statistics.median(samples)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:,.{digits}f} ({min(samples):,.{digits}f} to {max(samples):,.{digits}f})"


def compare(lab: Lab, name: str, rounds: int) -> str:
    figure = FIGURES[name]
    ours, theirs = list[float](), list[float]()
    for _ in range(rounds):
        floor = figure.measure(lab, lab.direct) if figure.added else 0
        ours.append(figure.measure(lab, lab.ours) - floor)
        theirs.append(figure.measure(lab, lab.nginx if figure.rival == "nginx" else lab.direct) - floor)
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"| {name}, {figure.unit} | {spread(ours)} | {figure.rival} {spread(theirs)} | {spread(ratios)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(DEFAULT)}; also: {' '.join(GROWTH)}")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stage", choices=["enter", "measure"], help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if unknown := set(options.names) - {*DEFAULT, *GROWTH}:
        parser.error(f"there is no figure named {', '.join(unknown)}")
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        parser.error(f"install {', '.join(missing)} first")
    again = [sys.executable, "-B", *sys.argv]
    if not options.stage:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            unshare = ["unshare", "--map-user=4242", "--map-group=4242", "--keep-caps", "--net", "--mount"]
            unshare += ["--pid", "--fork", "--kill-child", "--mount-proc"]
            return subprocess.run([*unshare, *again, "--stage=enter", f"--scratch={scratch}"], check=False).returncode
    if options.stage == "enter":
        enter(options.scratch)
        os.execvp("setpriv", ["setpriv", "--ambient-caps=-all", "--inh-caps=-all", *again, "--stage=measure"])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    lab = Lab(options.scratch, options.binary.resolve())
    print("| Figure | egressjail | Beside it | Ratio |\n|---|---|---|---|")
    for name in options.names or DEFAULT:
        lines = [compare(lab, name, options.rounds)] if name in FIGURES else (GROWTH | turns.FIGURES)[name](lab)
        print("\n".join(lines), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
