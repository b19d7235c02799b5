"""The Python SDK beside the CLI, and restoring a chat from a crowded history."""

import contextlib
import sqlite3
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import REPOSITORY, Bench, Figure, Project, execute, medians, python, show

CONSTRUCT = """
import time
start = time.perf_counter()
from faraday.faraday_agent import FaradayAgent
FaradayAgent(model="gpt-5", max_total_steps=20)
print(time.perf_counter() - start)
"""
ASK = """
import asyncio, sys, time
from faraday.faraday_agent import FaradayAgent

async def ask():
    async with FaradayAgent() as agent:
        events = [event async for event in agent.run(sys.argv[1])]
    assert (events[-1]["type"], events[-1]["content"]) == ("solution", "42"), events[-1]

async def main():
    start = time.perf_counter()
    await asyncio.gather(*(ask() for _ in range(int(sys.argv[2]))))
    print(time.perf_counter() - start)

asyncio.run(main())
"""
CROWD = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
INSERT INTO turns (chat_id, query_id, started_at, location, folder, ended, imported, own)
SELECT hex(randomblob(16)), n, started_at, location, folder, ended, imported, own FROM numbers, turns WHERE id = 1
"""


def sdk_env(project: Project) -> dict[str, str]:
    return {**project.env, "PYTHONPATH": str(REPOSITORY / "python"), "FARADAY_BINARY": str(project.binary)}


def timed_by_itself(project: Project, program: str, *arguments: str) -> Callable[[], float]:
    """The program prints its own seconds, which leave out the start of Python."""
    return lambda: float(execute([sys.executable, "-c", program, *arguments], project.folder, sdk_env(project)).stdout)


def follow_up(bench: Bench, other_runs: int) -> Callable[[], float]:
    """With no sandbox, so that the history's share of the time is as large as it gets."""
    project, prompt = bench.project(execution={"backend": "disabled"}), bench.model.prompt([])
    project.run("--chat-id", "kept", prompt)
    with contextlib.closing(sqlite3.connect(Path(project.env["HOME"], ".faraday/faraday.db"))) as history, history:
        history.execute(CROWD, [other_runs])
    return lambda: project.run("--json", "--chat-id", "kept", prompt, expect="earlier turn").seconds * 1000


def run(bench: Bench) -> Iterator[Figure]:
    rounds, project = bench.size(11, 1), bench.project()
    [seconds] = medians(rounds, timed_by_itself(project, CONSTRUCT))
    yield Figure.at_most("SDK: import and construction", seconds * 1000, 50, "ms")

    others = bench.size(100_000, 100)
    few, many = medians(rounds * 3, follow_up(bench, 10), follow_up(bench, others))
    yield Figure.within(f"A follow-up among {others:,} stored runs", many, 1.1, few, "among 10", "ms")

    agents, prompt = bench.size(50, 2), bench.model.prompt([python("print(6 * 7)")])
    bare = bench.bare_docker(agents, agents)
    cli, sdk = medians(
        rounds, lambda: project.run(prompt, expect="42").seconds, timed_by_itself(project, ASK, prompt, "1")
    )
    yield Figure.within("SDK: one query, 1 call", sdk, 1.1, cli, "the CLI")
    together = timed_by_itself(project, ASK, prompt, str(agents))()
    yield Figure(f"SDK: {agents} agents in one event loop", f"{show(together, 's')} (bare Docker: {show(bare, 's')})")
