"""Running a command, and measuring it."""

import contextlib
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    seconds: float
    stdout: str
    stderr: str
    peak_mb: float
    """Resident memory of the process itself, without its children. 0 unless it was asked for."""


def execute(
    command: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    *,
    expect: str = "",
    watch_memory: bool = False,
) -> Outcome:
    """Raises unless the command exits with 0 and prints `expect`."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        peak_mb = 0.0
        while watch_memory and process.poll() is None:
            peak_mb = max(peak_mb, _peak_mb(process.pid))
            time.sleep(0.005)
        code = process.wait()
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        outcome = Outcome(seconds, out.read(), err.read(), peak_mb)
    if code != 0 or expect not in outcome.stdout:
        output = f"{outcome.stdout[-2000:]}\n{outcome.stderr[-2000:]}"
        raise RuntimeError(f"{command[0]} exited with {code}, and was to print {expect!r}:\n{output}")
    return outcome


def _peak_mb(pid: int) -> float:
    # getrusage would count the memory of this interpreter, from before the child's exec.
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    now = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=False)
    return int(now.stdout.strip() or 0) * 1024 / 1e6


def stopwatch(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The measures take turns, so that a change in the machine's load falls on all alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]
