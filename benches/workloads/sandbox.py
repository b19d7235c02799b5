"""What code can make expensive: many outputs, a large one, and endless printing."""

from collections.abc import Iterator
from itertools import pairwise

from harness import Bench, Figure, bash, python, show


def run(bench: Bench) -> Iterator[Figure]:
    files, megabytes, printed = bench.size((5_000, 500, 2_000), (20, 2, 5))
    turns = [
        python("pass"),
        python(f"for n in range({files}): open(f'agent_outputs/{{n}}.csv', 'w').write(str(n))"),
        python("pass"),  # The guest starts to watch them.
        python("pass"),
        bash(f"head -c {megabytes}000000 /dev/zero > agent_outputs/large"),
        bash(f"yes | head -c {printed}000000"),
        bash("echo $(ls agent_outputs | wc -l) outputs."),
    ]
    finished = bench.project().run(bench.model.prompt(turns), expect=f"{files + 1} outputs.", watch_memory=True)
    times = bench.model.request_times[-len(turns) - 1 :]
    _, many, _, idle, large, flood, _ = (later - earlier for earlier, later in pairwise(times))

    yield Figure(f"A call that writes {files:,} outputs", show(many, "s"))
    yield Figure.at_most("A further call beside them", idle * 1000, 3, "ms")
    yield Figure(f"Writing and saving an output of {megabytes} MB", show(megabytes / large, "MB/s"))
    yield Figure(f"Printing {printed:,} MB", show(printed / flood, "MB/s"))
    yield Figure("Resident memory through all of that", show(finished.peak_mb, "MB"))
