"""One query in a Docker sandbox: its start, each further call, and its memory."""

from collections.abc import Callable, Iterator

from harness import Bench, Figure, Project, execute, medians, python, show


def counting(bench: Bench, calls: int) -> str:
    """A prompt whose answer is right only if every call ran, in one interpreter."""
    return bench.model.prompt([python("n = globals().get('n', 0) + 1; print(f'ran {n}.')")] * calls)


def query(bench: Bench, project: Project, calls: int) -> Callable[[], float]:
    prompt = counting(bench, calls)
    return lambda: project.run(prompt, expect=f"ran {calls}.").seconds


def further_call(bench: Bench, project: Project, calls: int) -> float:
    """In milliseconds, from the model's second request to its last, so that start and end count for nothing."""
    query(bench, project, calls)()
    times = bench.model.request_times[-calls:]
    return (times[-1] - times[0]) / (calls - 1) * 1000


def run(bench: Bench) -> Iterator[Figure]:
    rounds = bench.size(11, 1)
    [seconds] = medians(rounds * 5, lambda: execute([bench.binary, "--help"]).seconds)
    yield Figure.at_most("`--help`", seconds * 1000, 10, "ms")

    project = bench.project()
    bare, one_call = medians(rounds, bench.bare_docker, query(bench, project, 1))
    yield Figure.within("One query, 1 call", one_call, 1.25, bare, "bare Docker")
    peak_mb = project.run(counting(bench, 1), watch_memory=True).peak_mb
    yield Figure.at_most("Resident memory, one query", peak_mb, 30, "MB")

    few, many, files = bench.size((30, 500, 20_000), (3, 10, 100))
    empty, full = bench.project(budget={"steps": many + 1}), bench.project()
    bench.fill(full.folder, files)
    short, crowded, long = medians(
        bench.size(3, 1),
        lambda: further_call(bench, empty, few),
        lambda: further_call(bench, full, few),
        lambda: further_call(bench, empty, many),
    )
    yield Figure.at_most(f"Each further call, of {few}", short, 3, "ms")
    yield Figure.at_most(f"Each further call, of {few}, on {files:,} files", crowded, 3, "ms")
    yield Figure.at_most(f"Each further call, of {many}", long, 3, "ms")

    before = len(bench.model.request_times)
    query(bench, empty, few)()
    per_step = (len(bench.model.request_times) - before) / (few + 1)
    yield Figure.judged("Model requests for each step", show(per_step, ""), "1", per_step == 1)
