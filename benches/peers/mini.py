"""Runs a job through mini-swe-agent, in a pool of threads."""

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

SYSTEM = "You run commands. To answer, print COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT and then the answer."


def ask(prompt: str, source: str, image: str, label: str) -> str:
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as copy:
        subprocess.run(["cp", "-a", f"{source}/.", copy], check=True)
        options = ["--rm", "--network", "none", "--label", label, "-v", f"{copy}:/workspace"]
        environment = Environment(image=image, cwd="/workspace", run_args=options, interpreter=["bash", "-c"])
        model = Model(model_name="openai/scripted", cost_tracking="ignore_errors")
        agent = Agent(model, environment, system_template=SYSTEM, instance_template="{{task}}")
        return str(agent.run(prompt)["submission"])


def main(prompt: str, queries: int, at_once: int, source: str, image: str, label: str) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        print(json.dumps(list(pool.map(lambda _: ask(prompt, source, image, label), range(queries)))))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
