"""What an agent feels when it sends its conversation again, under the claude profile. Each figure gives table rows."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from conversation import MB
from lab import HERE, KEY, PROVIDER, Lab, await_listener
from measures import python

SIZES_MB, AT_ONCE, RUNS = (1, 10, 30), 8, 3
# Their source has nothing that looks like a credential.
CRATES = "changes", "config", "jail", "policy", "shell", "terminal", "view"


@contextmanager
def provider(lab: Lab) -> Iterator[None]:
    """Takes its files away again, so that they do not slow the start in other figures."""
    script, source = Path(shutil.copy(HERE / "conversation.py", lab.project)), lab.project / "source.txt"
    paths = sorted(path for crate in CRATES for path in (HERE.parent / crate).rglob("*.rs"))
    source.write_bytes(b"".join(path.read_bytes() for path in paths))
    lab.env["ANTHROPIC_API_KEY"] = KEY[::-1]
    server = lab.start([sys.executable, "-B", script.name, "serve", PROVIDER, str(lab.scratch)])
    await_listener(PROVIDER)
    yield
    server.kill()
    server.wait()
    del lab.env["ANTHROPIC_API_KEY"]
    script.unlink()
    source.unlink()


def agent(lab: Lab, *arguments: object, jailed: bool = True) -> list[str]:
    prefix = [lab.jail[0], "--profile", "claude", "--"] if jailed else []
    return [*prefix, python(), "-B", "conversation.py", *map(str, arguments)]


def delay(lab: Lab) -> list[str]:
    """It includes the time that the agent takes to send its body, since nothing goes on until all of it is checked."""
    rows = []
    with provider(lab):
        for coding in "identity", "zstd":
            for size, content in [*((size, "clean") for size in SIZES_MB), (SIZES_MB[1], "key")]:
                command = agent(lab, "delays", size, coding, content)
                runs = [[float(ms) / size for ms in lab.run(command).split()] for _ in range(RUNS)]
                first, later = median(run[0] for run in runs), median(ms for run in runs for ms in run[1:])
                kind = (" in zstd" if coding == "zstd" else "") + (" with a key to strip" if content == "key" else "")
                figure = f"a turn of {size} MB{kind}, ms a MB to its first byte"
                rows.append(f"| {figure} | first {first:.2f}, later {later:.2f} | | |")
    return rows


def stall(lab: Lab) -> list[str]:
    rows, size = [], SIZES_MB[-1]
    with provider(lab):
        for count in 1, AT_ONCE:
            arguments = "wait", size, count, lab.ours.events
            ours = median(float(lab.run(agent(lab, *arguments))) for _ in range(RUNS))
            floor = float(lab.run(agent(lab, *arguments, jailed=False)))
            figure = f"a stream beside {count} × {size} MB, longest wait in ms"
            rows.append(f"| {figure} | {ours:.1f} | no jail {floor:.1f} | |")
    return rows


def memory(lab: Lab) -> list[str]:
    """The supervisor's peak, with all that it needs besides the bodies."""
    size = SIZES_MB[-1]
    with provider(lab):
        process = lab.start(agent(lab, "crowd", size, AT_ONCE))
        assert process.stdout
        if process.stdout.readline() != "sent\n":
            raise RuntimeError("a turn failed")
        peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        process.communicate()
    bodies = AT_ONCE * size * MB / (1 << 20)
    return [f"| memory at {AT_ONCE} × {size} MB, MiB | {peak:.0f} | the bodies {bodies:.0f} | {peak / bodies:.2f} |"]


FIGURES: dict[str, Callable[[Lab], list[str]]] = {"turn": delay, "stall": stall, "bodies": memory}
