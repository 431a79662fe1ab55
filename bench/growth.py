"""Whether cost grows faster than the work. Most functions return the lines that they found."""

import copy
import resource
import secrets
import shutil
import statistics
import time
from pathlib import Path

import measures
from lab import Lab, Route

SOAK_SAMPLES = 10
LARGE_FILES = 100_000


def figures(lab: Lab) -> str:
    start, load = measures.start_up(lab, lab.ours), measures.load(lab, lab.ours, "/small", "-c32")
    return f"start-up {start:.1f} ms, {load.cpu_microseconds:.1f} µs of CPU a request"


def base(lab: Lab) -> list[str]:
    """What the supervisor holds with next to nothing to do."""
    return [f"one stream: {measures.memory(lab, lab.ours, 1):.0f} MiB"]


def streams(lab: Lab) -> list[str]:
    """Each takes two of the proxy's descriptors, so a low limit on those means fewer."""
    most = min(10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 2 - 200)
    return [f"{count:,} streams: {measures.memory(lab, lab.ours, count):.0f} MiB" for count in (1_000, most)]


def rules(lab: Lab) -> list[str]:
    lines = []
    for count in 10, 1_000, 10_000:
        rule = '[[network.rule]]\nhost = "h{0}.example.org"\npaths = ["/v{0}/**"]\naction = "deny"\n'
        lab.set_policy("".join(map(rule.format, range(count))))
        lines.append(f"{count:,} rules: {figures(lab)}")
    lab.set_policy("")
    return lines


def keys(lab: Lab) -> list[str]:
    lines, before = [], dict(lab.env)
    for count in 10, 100, 1_000:
        lab.env |= {f"KEY_{at}": "sk-" + secrets.token_hex(20) for at in range(count)}
        lab.set_policy("".join(f'[secret.KEY_{at}]\nhosts = ["h{at}.example.org"]\n' for at in range(count)))
        lines.append(f"{count:,} secrets: {figures(lab)}, download {measures.download(lab, lab.ours):.0f} MiB/s")
    lab.env = before
    lab.set_policy("")
    return lines


def home(lab: Lab) -> list[str]:
    lines, made = [], 0
    for count in 0, 100_000, 1_000_000:
        while made < count:
            folder = lab.home / f"files{made // 100_000}" / str(made)
            folder.mkdir(parents=True)
            for name in range(1000):
                (folder / str(name)).touch()
            made += 1000
        lines.append(f"{count:,} files in home: start-up {measures.start_up(lab, lab.ours):.1f} ms")
    return lines


def start_and_exit(lab: Lab) -> tuple[float, float]:
    """Seconds until the command runs, and from its end until egressjail has ended."""
    began = time.monotonic()
    process = lab.start([lab.jail[0], "--report", "sh", "-c", "echo; read -r line"])
    assert process.stdout
    process.stdout.readline()
    started = time.monotonic()
    process.communicate("\n")
    return started - began, time.monotonic() - started


def commit_files(lab: Lab, first: int, end: int) -> None:
    """Adds tracked files, twenty to a folder."""
    for made in range(first, end, 20):
        folder = lab.project / f"p{made // 2000}" / str(made)
        folder.mkdir(parents=True)
        for name in range(20):
            (folder / f"{name}.js").write_text(f"{made // 2000} {name}\n")
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for step in ["add", "-A"], ["commit", "-qm", "files"], ["gc", "-q"], ["status"]:
        lab.run([*git, *step])


def git_status(lab: Lab) -> float:
    began = time.monotonic()
    lab.run(["git", "status"])
    return time.monotonic() - began


def large_project(lab: Lab) -> Lab:
    """The lab with a large project in place of its own, in which a run has already saved a restore point."""
    large = copy.copy(lab)
    large.project = lab.home / "large"
    if not large.project.exists():
        lab.run(["git", "init", "-q", str(large.project)])
        commit_files(large, 0, LARGE_FILES)
        shutil.copy(lab.project / ".env", large.project)
        start_and_exit(large)
    return large


def large_start(lab: Lab, route: Route) -> float:
    large = large_project(lab)
    return (start_and_exit(large)[0] if route.prefix else git_status(large)) * 1e3


def large_exit(lab: Lab, route: Route) -> float:
    large = large_project(lab)
    return (start_and_exit(large)[1] if route.prefix else git_status(large)) * 1e3


def project(lab: Lab) -> list[str]:
    """The first run at each size saves its restore point anew."""
    lines = []
    for made, count in (0, 30_000), (30_000, 300_000):
        commit_files(lab, made, count)
        shutil.rmtree(lab.home / ".local/state", ignore_errors=True)
        first = start_and_exit(lab)[0]
        rounds = [(git_status(lab), *start_and_exit(lab)) for _ in range(7)]
        status, start, end = (statistics.median(column) for column in zip(*rounds, strict=True))
        costs = {"first start": first, "start": start, "exit": end}
        shown = ", ".join(f"{name} {cost * 1e3:.0f} ms ({cost / status:.1f} times)" for name, cost in costs.items())
        lines.append(f"{count:,} files: git status {status * 1e3:.0f} ms, {shown}")
    return lines


def saves(lab: Lab, count: int = 200) -> list[str]:
    """How often a watcher in the jail, which reads .env at each event, gets the real key while the host saves it."""
    key, lines = secrets.token_hex(16), []
    watcher = """let seen = new Set();
        const look = () => {{ const text = fs.readFileSync(".env", "utf8"); if (text.includes("{0}")) seen.add(text) }};
        fs.watch(".", (_, name) => name == ".env" && setTimeout(look, {1}) && !{1} && look());
        process.stdin.on("data", () => {{ console.log(seen.size); process.exit() }}); console.log()"""
    in_place = "text=$(sed s/^N=.*/N={0}/ .env); echo \"$text\" > .env"
    for way, save in ("in place", in_place), ("by a rename", "sed -i s/^N=.*/N={0}/ .env"):
        for delay in 0, 1, 20:
            (lab.project / ".env").write_text(f"SAVED_TOKEN={key}\nN=0\n")
            # Half of the key, since a whole one in the command would become its placeholder.
            process = lab.start([*lab.jail, "node", "-e", watcher.format(key[:15], delay)])
            assert process.stdout
            process.stdout.readline()
            for number in range(count):
                lab.run(["sh", "-c", save.format(number + 1)])
                time.sleep(0.04)
            seen = process.communicate("\n")[0].strip()
            lines.append(f"saved {way}, read after {delay} ms: the key was seen in {seen} of {count} saves")
    return lines


def soak(lab: Lab, seconds: int = 600) -> list[str]:
    """Kept connections, new connections and new programs, all at once."""
    wrk = f'wrk -t1 -d{seconds}s -H "Authorization: Bearer $BENCH_KEY" https://api.example.com/small'
    script = f'while sleep 0.05; do :; done & {wrk} -c2 -H "Connection: close" & {wrk} -c16; sleep 2'
    process, samples = lab.start([*lab.jail, "sh", "-c", script]), []
    for _ in range(SOAK_SAMPLES):
        time.sleep((seconds - 1) / SOAK_SAMPLES)
        # The supervisor is not dumpable, so its descriptors can be counted but not listed.
        samples.append(f"{measures.resident_mib(process.pid):.1f}/{Path(f'/proc/{process.pid}/fd').stat().st_size}")
    told = [line.strip() for line in process.communicate()[0].splitlines() if " in " in line or ":" in line and "/sec" not in line]
    return [f"soak of {seconds} s, MiB/descriptors: {' '.join(samples)}", *told]
