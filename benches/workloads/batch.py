"""Batches: many short runs, a large workspace, and a long list of prompts."""

import json
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Figure, Outcome, Project, bash, execute, medians, python, show, stopwatch

AT_ONCE = 8


def run_batch(project: Project, prompt: str, runs: int, answer: str, *, watch_memory: bool = False) -> Outcome:
    """Fails unless every run gave the answer."""
    prompts = project.folder.parent / "prompts.json"
    prompts.write_text(json.dumps([prompt] * runs))
    flags = ["--batch-file", str(prompts), "--batch-max-concurrency", str(AT_ONCE)]
    outcome = project.run(*flags, watch_memory=watch_memory)
    [summary] = project.folder.glob("run_outputs/batch_*/batch_summary.json")
    right = [row for row in json.loads(summary.read_text())["runs"] if answer in row["solution"]]
    if len(right) != runs:
        raise RuntimeError(f"{len(right)} of {runs} runs answered {answer!r}")
    shutil.rmtree(summary.parent)
    return outcome


def short_runs(bench: Bench) -> Iterator[Figure]:
    project, runs = bench.project(), bench.size(32, 2)
    prompt = bench.model.prompt([python("n = globals().get('n', 0) + 1; print(f'ran {n}.')")] * 5)
    bare, ours = medians(
        bench.size(3, 1),
        lambda: bench.bare_docker(runs, AT_ONCE),
        lambda: run_batch(project, prompt, runs, "ran 5.").seconds,
    )
    yield Figure.within(f"{runs} queries of 5 calls, {AT_ONCE} at once", ours, 1.25, bare, "bare Docker")

    many = bench.size(1000, 4)
    long = run_batch(project, prompt, many, "ran 5.", watch_memory=True)
    yield Figure.at_most(f"Resident memory, a batch of {many:,}", long.peak_mb, 100, "MB")
    yield Figure.within(f"Each run of {many:,}", long.seconds / many, 1.25, ours / runs, f"one of {runs}")


def large_workspace(bench: Bench, small_files: int, large_files: int, rounds: int) -> Iterator[Figure]:
    project, runs = bench.project(), bench.size(8, 2)
    bench.fill(project.folder, small_files, large_files)
    size = sum(path.stat().st_blocks * 512 for path in project.folder.rglob("*"))
    # Each run sees its own edit and no other's.
    prompt = bench.model.prompt([bash('echo x >> data/0/0.bin; echo "has $(wc -c < data/0/0.bin)."')])

    def one_copy_and_bare_containers() -> float:
        copy = bench.scratch / "copy"
        copying = execute(["cp", "-a", project.folder, copy]).seconds
        return copying + bench.bare_docker(runs, AT_ONCE) + stopwatch(lambda: execute(["rm", "-rf", copy]))

    def ours() -> float:
        return run_batch(project, prompt, runs, "has 10002.").seconds

    bare, seconds = medians(rounds, one_copy_and_bare_containers, ours)
    name = f"{runs} runs on {show(size / 1e9, 'GB')} in {small_files + large_files:,} files"
    yield Figure.within(name, seconds, 1.25, bare, "one `cp -a`, its removal and bare Docker")

    watcher = DiskWatcher(project.folder)
    ours()
    yield Figure.at_most(f"Disk for {name}", watcher.stop() / size, 1.25, "copies")
    shutil.rmtree(project.folder)


class DiskWatcher(threading.Thread):
    """Follows how far the use of a disk rises. Other programs' writing counts too."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self.folder, self.done = folder, threading.Event()
        self.before = self.peak = shutil.disk_usage(folder).used
        self.start()

    def run(self) -> None:
        while not self.done.wait(0.02):
            self.peak = max(self.peak, shutil.disk_usage(self.folder).used)

    def stop(self) -> int:
        self.done.set()
        self.join()
        return self.peak - self.before


def run(bench: Bench) -> Iterator[Figure]:
    yield from short_runs(bench)
    yield from large_workspace(bench, *bench.size((20_000, 4, 3), (300, 1, 1)))
    if not bench.quick and shutil.disk_usage(bench.scratch).free > 30e9:
        yield from large_workspace(bench, 200_000, 40, rounds=1)
