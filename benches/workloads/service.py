"""`faraday serve` as a process of this machine, on the cluster of tests/rig/cluster."""

import http.client
import json
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import REPOSITORY, Bench, Figure, Project, python, show

from .cluster import Namespace, throwaway_namespace

TOKEN = "bench-token"


@dataclass(frozen=True)
class Service:
    project: Project
    pid: int
    address: str

    def request(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(self.address, timeout=600)
        content = None if body is None else json.dumps(body)
        connection.request(method, path, content, {"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.read().decode()}")
        return response

    def submit(self, kind: str, **spec: object) -> str:
        return str(json.load(self.request("POST", f"/v1/{kind}", spec))["name"])

    def events(self, query: str) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.request("GET", f"/v1/queries/{query}/events"))

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000


def install_definitions(namespace: Namespace) -> None:
    definitions = ["--filename", str(REPOSITORY / "crds")]
    namespace.kubectl("apply", "--server-side", "--force-conflicts", *definitions)
    namespace.kubectl("wait", "--for=condition=Established", *definitions)


@contextmanager
def serve(namespace: Namespace, *flags: str, **config: Any) -> Iterator[Service]:
    project = namespace.project(**config)
    log = project.folder.parent / "service.log"
    command = [str(project.binary), "serve", "--listen", "127.0.0.1:0", *flags]
    env = {**project.env, "FARADAY_TOKEN": TOKEN}
    with log.open("w") as file, subprocess.Popen(command, cwd=project.folder, env=env, stderr=file) as process:
        try:
            while '"ready"' not in log.read_text():
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            yield Service(project, process.pid, re.findall(r'"address":"(.+?)"', log.read_text())[0])
        finally:
            process.terminate()


def first_result(bench: Bench, namespace: Namespace) -> Figure:
    prompt, times = bench.model.prompt([python("print(6 * 7)")]), []
    with serve(namespace, "--warm-pods", "2") as service:
        for _ in range(bench.size(15, 2)):
            deadline = time.monotonic() + 120
            while b"faraday_warm_pods 2" not in service.request("GET", "/metrics").read():
                if time.monotonic() > deadline:
                    raise RuntimeError("the pool of warm pods did not fill")
                time.sleep(0.5)
            start = time.perf_counter()
            for event in service.events(service.submit("queries", prompt=prompt)):
                if event["type"] == "tool_output" and "42" in event["content"]:
                    times.append(time.perf_counter() - start)
    name = "Service: submission to first tool result, warm pod"
    return Figure.at_most(name, statistics.median(times) * 1000, 100, "ms")


def large_batch(bench: Bench, namespace: Namespace) -> Iterator[Figure]:
    count, prompt = bench.size(1000, 6), bench.model.prompt([python("print(6 * 7)")])
    with serve(namespace) as service:
        start, earlier_requests = time.perf_counter(), len(bench.model.request_times)
        name = service.submit("batches", prompts=[f"{prompt} This is number {number}." for number in range(count)])
        while not json.load(service.request("GET", f"/v1/batches/{name}"))["finishedAt"]:
            time.sleep(0.5)
        seconds, peak = time.perf_counter() - start, service.peak_mb()
    results = service.project.folder.glob("run_outputs/*/run_artifacts/result.json")
    answers = Counter((json.loads(result.read_text())["solution"] or "").strip() for result in results)
    requests = len(bench.model.request_times) - earlier_requests
    measured = f"{answers['42']:,} answered with {requests:,} requests in {show(seconds, 's')}"
    is_exact = answers == {"42": count} and requests == 2 * count
    yield Figure.judged(f"Service: a Batch of {count:,}", measured, "none lost or run twice", is_exact)
    yield Figure.at_most(f"Service: peak memory for a Batch of {count:,}", peak, 150, "MB")


def many_readers(bench: Bench, namespace: Namespace) -> Figure:
    count, calls = bench.size(200, 10), 30
    prompt = bench.model.prompt([python("import time; time.sleep(3)"), *[python("print('x' * 1000)")] * (calls - 1)])
    with serve(namespace) as service, ThreadPoolExecutor(count) as pool:
        name = service.submit("queries", prompt=prompt)
        streams = [service.events(name) for _ in range(count)]
        seen = pool.map(lambda events: len({e["seq"] for e in events if e["type"] == "tool_output"}), streams)
        complete = list(seen).count(calls)
    measured = f"{complete} had every event"
    return Figure.judged(f"Service: {count} clients streaming at once", measured, "all", complete == count)


def run(bench: Bench) -> Iterator[Figure]:
    with throwaway_namespace(bench) as namespace:
        install_definitions(namespace)
        yield first_result(bench, namespace)
        yield many_readers(bench, namespace)
        yield from large_batch(bench, namespace)
