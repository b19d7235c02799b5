"""Sandboxes as pods, on the cluster of tests/rig/cluster, against kubectl with a plain pod."""

import json
import os
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from harness import REPOSITORY, Bench, Figure, Project, Unavailable, bash, execute, medians, python, show, stopwatch

from .query import further_call, query

RIG = REPOSITORY / "tests/rig/cluster"


@dataclass(frozen=True)
class Namespace:
    bench: Bench
    name: str
    rig: dict[str, str]

    def kubectl(self, *arguments: str, stdin: int | IO[bytes] = subprocess.DEVNULL) -> None:
        command = ["kubectl", "--namespace", self.name, *arguments]
        subprocess.run(command, env=self.rig, stdin=stdin, stdout=subprocess.DEVNULL, check=True)

    def project(self, **config: Any) -> Project:
        # A hundred pods have to fit on one small node.
        kubernetes = {"namespace": self.name, "requests": {"cpu": "10m", "memory": "32Mi"}}
        execution = {"backend": "kubernetes", "image": self.bench.image, "kubernetes": kubernetes}
        project = self.bench.project(execution=execution, **config)
        project.env["KUBECONFIG"] = self.rig["KUBECONFIG"]
        return project

    def start_plain_pod(self) -> str:
        name = f"plain-{uuid.uuid4().hex[:8]}"
        self.kubectl("run", name, "--image", self.bench.image, "--restart=Never", "--", "sleep", "3600")
        self.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=120s")
        return name

    def plain_query(self) -> float:
        start = time.perf_counter()
        pod = self.start_plain_pod()
        self.kubectl("exec", pod, "--", "python3", "-c", "pass")
        seconds = time.perf_counter() - start
        self.kubectl("delete", "pod", pod, "--now", "--wait=false")
        return seconds


@contextmanager
def throwaway_namespace(bench: Bench) -> Iterator[Namespace]:
    if subprocess.run([RIG, "ready"], capture_output=True, check=False).returncode:
        raise Unavailable("needs `tests/rig/cluster up`, and the sandbox image loaded")
    variables = execute(["sh", "-c", 'eval "$("$0" env)"; echo "$KUBECONFIG"; echo "$PATH"', RIG]).stdout.splitlines()
    rig = {"KUBECONFIG": variables[0], "PATH": variables[1], "HOME": str(bench.scratch)}
    namespace = Namespace(bench, f"bench-{uuid.uuid4().hex[:8]}", rig)
    namespace.kubectl("create", "namespace", namespace.name)
    try:
        namespace.kubectl("wait", "serviceaccount/default", "--for=create")
        yield namespace
    finally:
        namespace.kubectl("delete", "--raw", f"/api/v1/namespaces/{namespace.name}")


def transfers(bench: Bench, namespace: Namespace) -> Iterator[Figure]:
    """With bytes that do not compress. The rig's pods share this machine's clock."""
    megabytes, project, pod = bench.size(200, 20), namespace.project(), namespace.start_plain_pod()
    large = project.folder / "large.bin"
    large.write_bytes(os.urandom(megabytes * 1_000_000))

    def raw(script: str, stdin: int | IO[bytes] = subprocess.DEVNULL) -> float:
        return stopwatch(lambda: namespace.kubectl("exec", "--stdin", pod, "--", "sh", "-c", script, stdin=stdin))

    def raw_in() -> float:
        with large.open("rb") as file:
            return raw("cat > /tmp/large.bin", file) - raw("true")

    def ours_in() -> float:
        born, done = project.run(bench.model.prompt([bash("stat -c '%.6W %.6Z' large.bin")])).stdout.split()
        return float(done) - float(born)

    def ours_out() -> float:
        copied = project.run(bench.model.prompt([bash("cp large.bin agent_outputs; date +%s.%N")])).stdout.split()[0]
        return bench.model.request_times[-1] + time.time() - time.perf_counter() - float(copied)

    seconds = medians(bench.size(3, 1), ours_in, raw_in, ours_out, lambda: raw("cat /tmp/large.bin") - raw("true"))
    for way, ours, baseline in [("into", seconds[0], seconds[1]), ("out of", seconds[2], seconds[3])]:
        measured = f"{show(megabytes / ours, 'MB/s')}, {baseline / ours:.0%} of kubectl exec"
        yield Figure.judged(f"A file {way} a pod", measured, "at least 80%", baseline / ours >= 0.8)


def many_pods(bench: Bench, namespace: Namespace) -> Figure:
    count = bench.size(100, 3)
    # Each call lasts long enough to overlap with all the others.
    hold = bench.size(120, 5)
    prompt = bench.model.prompt([python(f"import time; print(time.time()); time.sleep({hold})")])
    project = namespace.project(batch={"prompts": [prompt], "repeats": count, "max_concurrency": count})
    began = time.time()
    outcome = project.run("run", watch_memory=True)
    results = project.folder.glob("run_outputs/*/run_*/run_artifacts/result.json")
    starts = sorted(float(json.loads(result.read_text())["solution"]) for result in results)
    at_once = sum(start < starts[0] + hold for start in starts)
    measured = f"{at_once}, running code after {show(starts[-1] - began, 's')}, in {show(outcome.peak_mb, 'MB')}"
    return Figure.judged("Pods at once from one CLI", measured, str(count), at_once == count)


def run(bench: Bench) -> Iterator[Figure]:
    with throwaway_namespace(bench) as namespace:
        project, calls = namespace.project(), bench.size(30, 3)
        plain, one_call = medians(bench.size(7, 1), namespace.plain_query, query(bench, project, 1))
        yield Figure.within("One query in a pod, 1 call", one_call, 1.25, plain, "a plain pod and one exec")
        [further] = medians(bench.size(3, 1), lambda: further_call(bench, project, calls))
        yield Figure.at_most(f"Each further call in a pod, of {calls}", further, 5, "ms")
        yield from transfers(bench, namespace)
        yield many_pods(bench, namespace)
