"""Listing many runs and opening a long one, at the terminal and in the viewer."""

import json
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Bench, Figure, Project, medians, python, stopwatch

CELL = """\
import math
n = globals().get("n", 0) + 1
doses = [10.0**power for power in range(-3, 3)]  # in micromolar
for dose in doses:
    print(f"{dose:8.3f} {100 / (1 + math.pow(n / dose, 1.2)):6.1f}")
print(f"ran {n}.")
"""


def with_a_run(bench: Bench, steps: int) -> tuple[Project, Path]:
    project = bench.project(execution={"backend": "host"}, budget={"steps": steps + 1})
    project.run(bench.model.prompt([python(CELL)] * steps), expect=f"ran {steps}.")
    return project, next(project.folder.glob("run_outputs/run_*"))


def multiply(run: Path, copies: int) -> None:
    """Copies all that a list is made from."""
    metadata = json.loads((run / "run_artifacts/metadata.json").read_text())
    result = (run / "run_artifacts/result.json").read_text()
    for number in range(copies):
        artifacts = run.with_name(f"{run.name}_{number}") / "run_artifacts"
        artifacts.mkdir(parents=True)
        (artifacts / "metadata.json").write_text(json.dumps(metadata | {"query_id": f"copy_{number}"}, indent=2))
        (artifacts / "result.json").write_text(result)


@contextmanager
def viewer(project: Project) -> Iterator[str]:
    command = [str(project.binary), "view"]
    with subprocess.Popen(
        command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield next(iter(process.stdout or [])).strip()
        finally:
            process.terminate()


def load(address: str, expect: str) -> float:
    """The seconds until the whole page has arrived."""

    def read() -> None:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
            if expect not in reply.read().decode():
                raise RuntimeError(f"the page does not have {expect!r}")

    return stopwatch(read)


def run(bench: Bench) -> Iterator[Figure]:
    rounds, runs, steps = bench.size((7, 10_000, 1_000), (1, 20, 5))

    crowded, folder = with_a_run(bench, 1)
    multiply(folder, runs - 1)
    with viewer(crowded) as address:
        listed, served = medians(
            rounds,
            lambda: crowded.run("runs", expect=f"copy_{runs - 2}").seconds,
            lambda: load(address, f"<small>{runs}</small>"),
        )
    yield Figure.at_most(f"`runs`, of {runs:,}", listed * 1000, 300, "ms")
    yield Figure.at_most(f"The viewer's list, of {runs:,} runs", served * 1000, 300, "ms")

    long, folder = with_a_run(bench, steps)
    with viewer(long) as address:
        shown, served = medians(
            rounds,
            lambda: long.run("show", "last", expect=f"Step {steps}").seconds,
            lambda: load(f"{address}?at={folder.name}", f'id="step-{steps}"'),
        )
    yield Figure.at_most(f"`show`, of {steps:,} steps", shown * 1000, 300, "ms")
    yield Figure.at_most(f"The viewer's page, of {steps:,} steps", served * 1000, 300, "ms")
