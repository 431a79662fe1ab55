"""One function for each figure. Each takes one sample on one route."""

import hashlib
import io
import itertools
import json
import os
import re
import shutil
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from lab import HERE, Lab, Route

SECONDS = 2
UPLOAD_BYTES = 1 << 20
C_FILES, PACKAGES, FILES_IN_PACKAGE = 60, 150, 20
BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]


@dataclass
class Load:
    requests_per_second: float
    mib_per_second: float
    median_microseconds: float
    cpu_microseconds: float


def cpu_seconds(pid: int) -> float:
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / (1 << 20)


def run_load(lab: Lab, route: Route, command: str) -> tuple[str, float]:
    """What the command printed, and the CPU seconds that the proxy spent meanwhile."""
    process = lab.start([*route.prefix, "sh", "-c", f"echo; read _; {command}; echo done; read _"])
    assert process.stdin and process.stdout
    process.stdout.readline()
    proxy = lab.nginx_pid if route is lab.nginx else process.pid
    before = cpu_seconds(proxy)
    print(file=process.stdin, flush=True)
    report = "".join(itertools.takewhile(lambda line: line != "done\n", process.stdout))
    spent = cpu_seconds(proxy) - before
    process.communicate("\n")
    return report, spent


def load(lab: Lab, route: Route, path: str, options: str) -> Load:
    """wrk, and the CPU time that the proxy spent on each of its requests."""
    wrk = f'wrk -t1 -d{SECONDS}s --latency {options} -H "Authorization: Bearer $BENCH_KEY" https://{route.api}{path}'
    report, spent = run_load(lab, route, wrk)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"{route.name} failed requests:\n{report}")

    def number(pattern: str, units: dict[str, float]) -> float:
        found = re.search(pattern, report)
        assert found, report
        return float(found[1]) * units[found[2]]

    return Load(
        number(r"Requests/sec: +([\d.]+)()", {"": 1}),
        number(r"Transfer/sec: +([\d.]+)(\w*)B", {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10}),
        number(r"50% +([\d.]+)(\w+)", {"us": 1, "ms": 1e3, "s": 1e6}),
        spent * 1e6 / number(r"(\d+)() requests in", {"": 1}),
    )


def start_up(lab: Lab, route: Route) -> float:
    return lab.medians([[*(route.prefix or BWRAP), "true"]], runs=40)[0] * 1e3


def start_up_with_profile(lab: Lab, route: Route) -> float:
    prefix = [route.prefix[0], "--profile=claude", "--"] if route.prefix else BWRAP
    return lab.medians([[*prefix, "true"]], runs=40)[0] * 1e3


def first_request(lab: Lab, route: Route) -> float:
    """A whole run of one request, which pays for all that the start left until then."""
    curl = ["curl", "-sSfo", "/dev/null", f"https://{route.api}/empty"]
    return lab.medians([[*route.prefix, *curl]], runs=20)[0] * 1e3


def requests(lab: Lab, route: Route) -> float:
    return load(lab, route, "/small", "-c32").requests_per_second


def cpu(lab: Lab, route: Route) -> float:
    return load(lab, route, "/small", "-c32").cpu_microseconds


def latency(lab: Lab, route: Route) -> float:
    return load(lab, route, "/small", "-c1").median_microseconds


def connections(lab: Lab, route: Route) -> float:
    return load(lab, route, "/small", '-c8 -H "Connection: close"').requests_per_second


def download(lab: Lab, route: Route) -> float:
    return load(lab, route, "/large", "-c1").mib_per_second


def upload(lab: Lab, route: Route) -> float:
    """A conversation about source code, as an agent sends it."""
    if not (lab.project / "upload.lua").exists():
        sources = (path.read_text() for path in sorted((HERE.parent / "policy/src").rglob("*.rs")) * 20)
        messages, size = [], 0
        while size < UPLOAD_BYTES:
            messages.append({"role": "user", "content": [{"type": "tool_result", "content": next(sources)}]})
            size += len(json.dumps(messages[-1]))
        (lab.project / "body.json").write_text(json.dumps({"messages": messages}))
        script = 'wrk.method = "PUT"\nwrk.headers["Content-Type"] = "application/json"\n'
        (lab.project / "upload.lua").write_text(script + 'wrk.body = io.open("body.json"):read("*a")\n')
    mib = (lab.project / "body.json").stat().st_size / (1 << 20)
    return load(lab, route, "/upload", "-c1 -s upload.lua").requests_per_second * mib


def python() -> str:
    return shutil.which("python3", path="/usr/bin:/bin") or sys.executable


def memory(lab: Lab, route: Route, streams: int = 1000) -> float:
    if route is lab.nginx:
        lab.nginx_pid = lab.restart_nginx(lab.nginx_pid)
    process = lab.start([*route.prefix, python(), "streams.py", "hold", route.events, str(streams)])
    assert process.stdout
    if process.stdout.readline() != "open\n":
        raise RuntimeError(f"{route.name} failed a stream")
    resident = resident_mib(lab.nginx_pid if route is lab.nginx else process.pid)
    process.communicate()
    return resident


def event(lab: Lab, route: Route) -> float:
    return float(lab.run([*route.prefix, python(), "streams.py", "delay", route.events]))


def timed(lab: Lab, route: Route, script: str) -> float:
    started = time.monotonic()
    lab.run([*route.prefix, "sh", "-c", script])
    return time.monotonic() - started


def build(lab: Lab, route: Route) -> float:
    """Small files, so that starting programs is as large a share as it gets."""
    folder = lab.project / "c"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number in range(C_FILES):
        name = f"f{number}" if number else "main"
        text = f'#include <stdio.h>\n#include <stdlib.h>\nint {name}(void) {{ return puts(getenv("HOME")); }}\n'
        (folder / f"{name}.c").write_text(text)
    rules = "all: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o all $^\n%.o: %.c\n\tcc -O2 -c $< && test -s $@\n"
    (folder / "Makefile").write_text(rules)
    return timed(lab, route, "make -s -j2 -C c")


def publish(lab: Lab) -> None:
    registry = lab.web / "npm"
    registry.mkdir()
    for number in range(PACKAGES):
        about = {"name": f"p{number}", "version": "1.0.0"}
        files = {f"{at}.js": f"exports.n = {number * at};\n" * 200 for at in range(FILES_IN_PACKAGE)}
        tarball = registry / f"p{number}.tgz"
        with tarfile.open(tarball, "w:gz") as archive:
            for name, text in {**files, "package.json": json.dumps(about)}.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        dist = {"tarball": f"https://api.example.com/npm/{tarball.name}"}
        dist["shasum"] = hashlib.sha1(tarball.read_bytes()).hexdigest()
        document = {"name": about["name"], "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {**about, "dist": dist}}}
        (registry / f"p{number}").write_text(json.dumps(document))


def install(lab: Lab, route: Route) -> float:
    """With an empty cache, in home."""
    if not (lab.web / "npm").exists():
        publish(lab)
    folder = lab.project / "app"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "package.json").write_text(json.dumps({"dependencies": {f"p{at}": "1" for at in range(PACKAGES)}}))
    options = f"--registry=https://api.example.com/npm/ --cache=$HOME/npm-{time.time_ns()}"
    options += " --cafile=$SSL_CERT_FILE --fetch-retries=0"
    return timed(lab, route, f"cd app && npm install --silent --no-audit --no-update-notifier {options}")
