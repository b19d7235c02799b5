"""Faraday beside the original and mini-swe-agent: the same image, model and commands, on a private copy."""

import json
import re
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import REPOSITORY, Bench, Figure, Outcome, Project, Unavailable, bash, execute, medians, show, stopwatch
from harness.chart import bar_chart
from harness.figure import TIMES

ORIGINAL, MINI = "faradayai 0.1.41", "mini-swe-agent 2.4.6"
DRIVERS = REPOSITORY / "benches/peers"
RESULTS = REPOSITORY / "target/bench"
# The count is right only if every call ran, in a copy that no other query shares.
LOG = "/workspace/log"
NOTE, COUNT = bash(f"echo call >> {LOG}"), bash(f"wc -l {LOG}")


@dataclass(frozen=True)
class Case:
    name: str
    lead: float
    """How many times faster than the better peer Faraday is to be."""
    calls: int = 1
    queries: int = 1
    small_files: int = 0
    large_files: int = 0


AT_ONCE = 8
CASES = [
    Case("One query, 1 call", 8),
    Case("One query, 30 calls", 8, calls=30),
    Case("32 queries of 5 calls, 8 at once", 2, calls=5, queries=32),
    Case("8 private copies of 1 GB", 2.5, queries=8, small_files=20_000, large_files=4),
]
QUICK_CASES = [Case("2 queries of 2 calls", 2, calls=2, queries=2, small_files=10, large_files=1)]


def find_python() -> Path:
    """The original needs 3.12."""
    candidates = [
        *map(Path, filter(None, [shutil.which("python3.12")])),
        *Path.home().glob(".pyenv/versions/3.12*/bin/python"),
    ]
    for python in candidates:
        if subprocess.run([python, "--version"], capture_output=True).returncode == 0:
            return python
    raise Unavailable("needs Python 3.12")


def install(peer: str) -> Path:
    venv = RESULTS / peer.replace(" ", "-")
    if not (venv / "installed").exists():
        execute([find_python(), "-m", "venv", "--clear", venv])
        execute([venv / "bin/pip", "install", peer.replace(" ", "==")])
        (venv / "installed").touch()
    return venv / "bin/python"


class Race:
    def __init__(self, bench: Bench, case: Case, watch_memory: bool = False) -> None:
        self.bench, self.case, self.watch_memory = bench, case, watch_memory
        self.source = bench.project().folder
        (self.source / "log").write_text("call\n")
        bench.fill(self.source, case.small_files, case.large_files)
        self.prompt = bench.model.prompt([NOTE] * (case.calls - 1) + [COUNT])

    def project(self, **config: object) -> Project:
        runtime = {"backend": "host", "workspace": {"source_root": str(self.source), "init_mode": "copy"}}
        return self.bench.project(
            runtime=runtime, execution={"backend": "docker", "docker_image": self.bench.image}, **config
        )

    def check(self, answers: list[str]) -> None:
        counts = re.findall(rf"(\d+) {LOG}", "\n".join(answers))
        if counts != [str(self.case.calls)] * self.case.queries:
            raise RuntimeError(f"the code did not run as scripted: {answers}")

    def faraday(self) -> Outcome:
        batch = {"prompts": [self.prompt], "repeats": self.case.queries, "max_concurrency": AT_ONCE}
        project = self.project(**({"batch": batch} if self.case.queries > 1 else {"query": self.prompt}))
        outcome = project.run("run", watch_memory=self.watch_memory)
        results = project.folder.glob("run_outputs/**/run_artifacts/result.json")
        self.check([json.loads(result.read_text())["solution"] for result in results])
        return outcome

    def original(self) -> Outcome:
        project = self.project()
        return self.peer(ORIGINAL, "original.py", project.folder, project.env)

    def mini(self) -> Outcome:
        env = self.project().env | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}
        label = f"faraday-bench={uuid.uuid4().hex}"
        try:
            return self.peer(MINI, "mini.py", self.source, env, self.bench.image, label)
        finally:
            # It leaves its containers to stop in the background, which is not counted against it.
            left = execute(["docker", "ps", "--all", "--quiet", "--filter", f"label={label}"]).stdout.split()
            subprocess.run(["docker", "rm", "--force", *left], capture_output=True)

    def peer(self, name: str, driver: str, cwd: Path, env: dict[str, str], *more: str) -> Outcome:
        arguments = [self.prompt, str(self.case.queries), str(AT_ONCE), *more]
        outcome = execute([install(name), DRIVERS / driver, *arguments], cwd, env, watch_memory=self.watch_memory)
        self.check(json.loads(outcome.stdout.splitlines()[-1]))
        return outcome

    def bare_docker(self) -> float:
        seconds = self.bench.bare_docker(self.case.queries, AT_ONCE)
        if self.case.small_files:
            copy = self.bench.scratch / "copy"
            seconds += stopwatch(lambda: (execute(["cp", "-a", self.source, copy]), execute(["rm", "-r", copy])))
        return seconds

    def seconds(self, rounds: int) -> dict[str, float]:
        runners = {"Faraday": self.faraday, ORIGINAL: self.original, MINI: self.mini}
        timers = [partial(lambda runner: runner().seconds, runner) for runner in runners.values()]
        return dict(zip([*runners, "bare Docker"], medians(rounds, *timers, self.bare_docker), strict=True))


def against_peers(name: str, figures: dict[str, float], unit: str, wanted_lead: float) -> Figure:
    lead = min(figures[ORIGINAL], figures[MINI]) / figures["Faraday"]
    each = ", ".join(f"{who} {show(value, unit)}" for who, value in figures.items())
    target = f"{wanted_lead:g}{TIMES} better than the better peer"
    return Figure.judged(name, f"{lead:.1f}{TIMES} better: {each}", target, lead >= wanted_lead)


def run(bench: Bench) -> Iterator[Figure]:
    # This goes first, since it also warms the file cache for everyone.
    race = Race(bench, CASES[0], watch_memory=True)
    memory = {"Faraday": race.faraday().peak_mb, ORIGINAL: race.original().peak_mb, MINI: race.mini().peak_mb}
    yield against_peers("Peak memory, one query", memory, "MB", 4)

    times = {}
    for case in bench.size(CASES, QUICK_CASES):
        times[case.name] = Race(bench, case).seconds(rounds=bench.size(3, 1) if case.queries == 1 else 1)
        yield against_peers(case.name, times[case.name], "s", case.lead)
    (RESULTS / "peers.svg").write_text(bar_chart("Time from start to exit (shorter is better)", times, "s"))
