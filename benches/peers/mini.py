"""Runs a prompt through mini-swe-agent: PROMPT QUERIES AT_ONCE IMAGE LABEL. Prints one JSON list of the answers."""

import importlib
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# By name, because the package exists only in the peer's own environment.
Agent = importlib.import_module("minisweagent.agents.default").DefaultAgent
Environment = importlib.import_module("minisweagent.environments.docker").DockerEnvironment
Model = importlib.import_module("minisweagent.models.litellm_model").LitellmModel


def ask(prompt: str, image: str, label: str) -> str:
    with tempfile.TemporaryDirectory(dir="..") as copy:
        subprocess.run(["cp", "-a", ".", copy], check=True)
        options = ["--rm", "--network", "none", "--label", label, "-v", f"{Path(copy).resolve()}:/workspace"]
        environment = Environment(image=image, cwd="/workspace", run_args=options, interpreter=["bash", "-c"])
        model = Model(model_name="openai/scripted", cost_tracking="ignore_errors")
        agent = Agent(model, environment, system_template="You run commands.", instance_template="{{task}}")
        return str(agent.run(prompt)["submission"])


def main(prompt: str, queries: str, at_once: str, image: str, label: str) -> None:
    with ThreadPoolExecutor(int(at_once)) as pool:
        print(json.dumps(list(pool.map(lambda _: ask(prompt, image, label), range(int(queries))))))


if __name__ == "__main__":
    main(*sys.argv[1:])
