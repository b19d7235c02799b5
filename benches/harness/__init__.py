"""What a workload needs. A workload is a module in benches/workloads with `run(bench: Bench) -> Iterator[Figure]`."""

from .bench import REPOSITORY, Bench, Project, Unavailable
from .figure import Figure, show
from .model import Model, Turn, bash, call, python
from .timing import Outcome, execute, medians, stopwatch

__all__ = [
    "REPOSITORY",
    "Bench",
    "Figure",
    "Model",
    "Outcome",
    "Project",
    "Turn",
    "Unavailable",
    "bash",
    "call",
    "execute",
    "medians",
    "python",
    "show",
    "stopwatch",
]
