"""The tunnel out of a sandbox, the workspace search, and what both cost a run that uses neither."""

import random
import statistics
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, pairwise
from pathlib import Path

from harness import Bench, Figure, Project, Turn, bash, call, medians, python

MEGABYTE = bytes(1_000_000)
VOCABULARY = [f"w{rank}" for rank in range(1, 50_001)]
# As in prose, the frequency of a word falls with its rank.
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


class Download(BaseHTTPRequestHandler):
    """`/N` is N megabytes."""

    def do_GET(self) -> None:
        megabytes = int(self.path[1:])
        try:
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: %d\r\n\r\n" % (megabytes * len(MEGABYTE)))
            for _ in range(megabytes):
                self.wfile.write(MEGABYTE)
        except ConnectionError:
            pass


def call_seconds(bench: Bench, project: Project, turns: list[Turn], expect: str) -> list[float]:
    """How long each call took, as the model saw it."""
    project.run(bench.model.prompt(turns), expect=expect)
    return [later - earlier for earlier, later in pairwise(bench.model.request_times[-len(turns) - 1 :])]


def tunnel(bench: Bench) -> Iterator[Figure]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Download) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, megabytes = f"127.0.0.1:{server.server_port}", bench.size(500, 2)
        project = bench.project(execution={"image": bench.image, "allow_hosts": [address]})
        curl = f"curl --silent --fail --proxytunnel --output /dev/null http://{address}"

        turns = [bash("true"), bash(f"{curl}/{megabytes} --write-out 'got %{{size_download}}.'")]
        seconds = call_seconds(bench, project, turns, expect=f"got {megabytes * len(MEGABYTE)}.")[-1]
        yield Figure.at_least("Download through the tunnel", megabytes / seconds, 50, "MB/s")

        start = python(
            f"import subprocess, time; endless = subprocess.Popen('{curl}/1000000'.split()); time.sleep(0.5)"
        )
        check = python("print('ended' if endless.poll() is not None else 'still downloading')")
        waits = call_seconds(bench, project, [start, *[check] * bench.size(40, 3)], expect="still downloading")[1:]
        yield Figure.at_most("Slowest call during a download", max(waits) * 1000, 100, "ms")
        server.shutdown()


def write_documents(folder: Path, count: int) -> None:
    """Of 500 words each, a hundred to a folder."""
    words = random.Random(0)
    for number in range(count):
        lines = (" ".join(words.choices(VOCABULARY, cum_weights=WEIGHTS, k=10)) for _ in range(50))
        path = folder / f"notes/{number // 100}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + f"\nsample{number}\n")


def search(bench: Bench) -> Iterator[Figure]:
    count = bench.size(10_000, 50)
    project = bench.project(execution={"image": bench.image})
    write_documents(project.folder, count)
    queries = [f"w{10 + n} w{100 + n} w{1000 + n}" for n in range(bench.size(30, 2))] + ["sample7"]
    # The first call waits for the workspace's copy, which is no part of indexing.
    turns = [bash("true"), *(call("search_workspace", query=query) for query in queries)]
    _, first, *further = call_seconds(bench, project, turns, expect="notes/0/7.txt:51")
    yield Figure.at_most(f"Indexing {count:,} documents", first, 3, "s")
    yield Figure.at_most(f"Searching {count:,} documents", statistics.median(further) * 1000, 20, "ms")


def unused(bench: Bench) -> Iterator[Figure]:
    prompt = bench.model.prompt([python("print(6 * 7)")])
    offered, withdrawn = bench.project(), bench.project(execution={"network": "none"}, backends={"rag": "none"})
    with_tools, without = medians(
        bench.size(11, 1),
        lambda: offered.run(prompt, expect="42").seconds,
        lambda: withdrawn.run(prompt, expect="42").seconds,
    )
    yield Figure.within("One query that calls no built-in tool", with_tools, 1.1, without, "one without them")


def run(bench: Bench) -> Iterator[Figure]:
    for workload in [tunnel, search, unused]:
        yield from workload(bench)
