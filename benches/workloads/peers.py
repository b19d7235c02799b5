"""Faraday beside its peers: the same image, model and commands, on a private copy."""

import json
import re
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness import REPOSITORY, Bench, Figure, Outcome, Project, Unavailable, bash, execute, medians, show, stopwatch
from harness.chart import bar_chart
from harness.figure import TIMES

DRIVERS = REPOSITORY / "benches/peers"
RESULTS = REPOSITORY / "target/bench"
# The count is right only if every call ran, in a copy that no other query shares.
LOG = "/workspace/log"
NOTE, COUNT = bash(f"echo call >> {LOG}"), bash(f"wc -l {LOG}")


@dataclass(frozen=True)
class Case:
    name: str
    lead: float
    """How many times faster than the best peer Faraday is to be."""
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


@dataclass(frozen=True)
class Peer:
    package: str
    version: str
    driver: str
    """A script in benches/peers. Its argument is the job as JSON, and its last line a JSON list of the answers."""
    extra_packages: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    needs: dict[str, str] = field(default_factory=dict)
    """The oldest version that it accepts of each of `DOCKER_PARTS`."""

    @property
    def name(self) -> str:
        return f"{self.package} {self.version}"


ENGINE, COMPOSE = "Docker Engine", "the Compose plugin"
DOCKER_PARTS = {ENGINE: ["version", "--format", "{{.Server.Version}}"], COMPOSE: ["compose", "version", "--short"]}
PEERS = [
    Peer("faradayai", "0.1.41", "original.py"),
    Peer(
        "mini-swe-agent", "2.4.6", "mini.py", env={"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}
    ),
    Peer(
        "inspect-ai",
        "0.3.299",
        "inspect_eval.py",
        extra_packages=["openai"],
        env={"INSPECT_DOCKER_CLI_CONCURRENCY": str(AT_ONCE)},
        # Inspect starts on 24.0.6, but demands these to mount the source, which is its fast way to a copy.
        needs={ENGINE: "25.0", COMPOSE: "2.24"},
    ),
]


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def unmet_need(peer: Peer) -> str | None:
    for part, oldest in peer.needs.items():
        found = subprocess.run(["docker", *DOCKER_PARTS[part]], capture_output=True, text=True).stdout.strip()
        if numbers(found) < numbers(oldest):
            return f"needs {part} {oldest} or newer, and found {found or 'none'}"
    return None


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


def install(peer: Peer) -> Path:
    venv = RESULTS / f"{peer.package}-{peer.version}"
    if not (venv / "installed").exists():
        execute([find_python(), "-m", "venv", "--clear", venv])
        execute([venv / "bin/pip", "install", f"{peer.package}=={peer.version}", *peer.extra_packages])
        (venv / "installed").touch()
    return venv / "bin/python"


class Race:
    def __init__(self, bench: Bench, case: Case, peers: list[Peer], watch_memory: bool = False) -> None:
        self.bench, self.case, self.watch_memory = bench, case, watch_memory
        self.runners: dict[str, Callable[[], Outcome]] = {"Faraday": self.faraday}
        self.runners |= {peer.name: partial(self.peer, peer) for peer in peers}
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

    def peer(self, peer: Peer) -> Outcome:
        project, label = self.project(), f"faraday-bench={uuid.uuid4().hex}"
        job = {
            "prompt": self.prompt,
            "queries": self.case.queries,
            "at_once": AT_ONCE,
            "source": str(self.source),
            "image": self.bench.image,
            "label": label,
        }
        command: list[str | Path] = [install(peer), DRIVERS / peer.driver, json.dumps(job)]
        try:
            outcome = execute(command, project.folder, project.env | peer.env, watch_memory=self.watch_memory)
        finally:
            # mini-swe-agent leaves its containers to stop in the background, which is not counted against it.
            left = execute(["docker", "ps", "--all", "--quiet", "--filter", f"label={label}"]).stdout.split()
            subprocess.run(["docker", "rm", "--force", *left], capture_output=True)
        self.check(json.loads(outcome.stdout.splitlines()[-1]))
        return outcome

    def bare_docker(self) -> float:
        seconds = self.bench.bare_docker(self.case.queries, AT_ONCE)
        if self.case.small_files:
            copy = self.bench.scratch / "copy"
            seconds += stopwatch(lambda: (execute(["cp", "-a", self.source, copy]), execute(["rm", "-r", copy])))
        return seconds

    def seconds(self, rounds: int) -> dict[str, float]:
        timers = [partial(lambda runner: runner().seconds, runner) for runner in self.runners.values()]
        return dict(zip([*self.runners, "bare Docker"], medians(rounds, *timers, self.bare_docker), strict=True))

    def peak_mb(self) -> dict[str, float]:
        return {name: runner().peak_mb for name, runner in self.runners.items()}


def against_peers(name: str, figures: dict[str, float], unit: str, wanted_lead: float) -> Figure:
    lead = min(figures[peer.name] for peer in PEERS if peer.name in figures) / figures["Faraday"]
    each = ", ".join(f"{who} {show(value, unit)}" for who, value in figures.items())
    target = f"{wanted_lead:g}{TIMES} better than the best peer"
    return Figure.judged(name, f"{lead:.1f}{TIMES} better: {each}", target, lead >= wanted_lead)


def run(bench: Bench) -> Iterator[Figure]:
    _ = bench.image  # Says so if there is no Docker to ask for its version.
    peers = []
    for peer in PEERS:
        if reason := unmet_need(peer):
            yield Figure(peer.name, reason, "", "not run")
        else:
            peers.append(peer)

    # This goes first, since it also warms the file cache for everyone.
    yield against_peers("Peak memory, one query", Race(bench, CASES[0], peers, watch_memory=True).peak_mb(), "MB", 4)

    times = {}
    for case in bench.size(CASES, QUICK_CASES):
        times[case.name] = Race(bench, case, peers).seconds(rounds=bench.size(3, 1) if case.queries == 1 else 1)
        yield against_peers(case.name, times[case.name], "s", case.lead)
    (RESULTS / "peers.svg").write_text(bar_chart("Time from start to exit (shorter is better)", times, "s"))
