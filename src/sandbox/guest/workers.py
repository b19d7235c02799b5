"""Threads that are kept for reuse, so that requests are still served when code has used up the process limit."""

from __future__ import annotations

import _thread

from .queue import Queue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_jobs = Queue()
_idle: list[None] = []


def hire(count: int) -> None:
    for _ in range(count):
        _thread.start_new_thread(_work, ())
        _idle.append(None)


def start(job: Callable[[], object]) -> None:
    """Runs `job` beside the caller. With no thread to be had, it waits for the next that comes free."""
    try:
        _idle.pop()
    except IndexError:
        try:
            _thread.start_new_thread(_work, ())
        except RuntimeError:
            job = _borrowing(job)
    _jobs.put(job)


def _borrowing(job: Callable[[], object]) -> Callable[[], object]:
    def run() -> None:
        # The thread that takes this job has counted itself as idle.
        if _idle:
            _idle.pop()
        job()

    return run


def _work() -> None:
    while True:
        _jobs.get()()
        _idle.append(None)
