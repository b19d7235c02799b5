"""Runs a job through Inspect, as one eval with a sample for each query."""

import importlib
import json
import sys
from pathlib import Path

# By name, because the package exists only in the peer's own environment.
inspect_ai, dataset, solver, tool, util = (
    importlib.import_module(f"inspect_ai{part}") for part in ["", ".dataset", ".solver", ".tool", ".util"]
)


def write_compose_file(source: str, image: str, label: str) -> str:
    service = {
        "image": image,
        "x-local": True,
        "command": "tail -f /dev/null",
        "network_mode": "none",
        "stop_grace_period": "0s",
        "labels": [label],
        # Inspect refuses a writable folder of the host, so each sample's copy is in a volume.
        "volumes": [f"{source}:/source:ro", "/workspace"],
        "working_dir": "/workspace",
    }
    path = Path("compose.yaml").resolve()
    path.write_text(json.dumps({"services": {"default": service}}))
    return str(path)


def copy_source() -> object:
    """One exec, where a sample's `files` would take one for each file."""

    async def solve(state: object, generate: object) -> object:
        result = await util.sandbox().exec(["cp", "-a", "/source/.", "/workspace"])
        if not result.success:
            raise RuntimeError(result.stderr)
        return state

    return solve


def main(prompt: str, queries: int, at_once: int, source: str, image: str, label: str) -> None:
    task = inspect_ai.Task(
        dataset=[dataset.Sample(prompt) for _ in range(queries)],
        setup=solver.solver(copy_source)(),
        solver=[solver.use_tools(tool.bash()), solver.generate()],
        sandbox=("docker", write_compose_file(source, image, label)),
    )
    limits = dict.fromkeys(["max_samples", "max_sandboxes", "max_subprocesses", "max_connections"], at_once)
    [log] = inspect_ai.eval(
        task,
        model="openai/scripted",
        model_args={"responses_api": False},
        sandbox_prebuilt=True,
        display="none",
        log_realtime=False,
        ctl_server=False,
        **limits,
    )
    if log.error:
        sys.exit(log.error.traceback)
    print(json.dumps([sample.output.completion for sample in log.samples]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
