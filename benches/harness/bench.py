"""The folders, the image and the baseline that workloads share."""

import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .model import Model, python
from .timing import Outcome, execute, stopwatch

REPOSITORY = Path(__file__).resolve().parents[2]
# No key or other setting of the user's reaches a measured program.
INHERITED = ["PATH", "DOCKER_HOST", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYENV_ROOT", "PYENV_VERSION", "TMPDIR"]

T = TypeVar("T")


class Unavailable(Exception):
    """The machine lacks what a workload needs. The table says so."""


@dataclass(frozen=True)
class Project:
    """A user's folder, with a faraday.yaml and a home of its own."""

    binary: Path
    folder: Path
    env: dict[str, str]

    def run(self, *arguments: str, expect: str = "", watch_memory: bool = False) -> Outcome:
        return execute([self.binary, *arguments], self.folder, self.env, expect=expect, watch_memory=watch_memory)


@dataclass(frozen=True)
class Bench:
    binary: Path
    quick: bool
    scratch: Path
    model: Model

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def project(self, **config: Any) -> Project:
        """Each keyword is a section of faraday.yaml. The model is `self.model`, unless `llm` is given."""
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        for name in ["project", "home"]:
            (root / name).mkdir()
        (root / "project/faraday.yaml").write_text(json.dumps({"llm": {"base_url": self.model.url}, **config}))
        env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        env |= {"HOME": str(root / "home"), "OPENAI_API_KEY": "no-real-key", "OPENAI_BASE_URL": self.model.url}
        # The choice of engine lives in the real home.
        env["DOCKER_CONFIG"] = os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker"))
        return Project(self.binary, root / "project", env)

    @cached_property
    def image(self) -> str:
        """The default sandbox image, built if need be. Ask for it before timing anything in Docker."""
        if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
            raise Unavailable("needs Docker")
        project = self.project()
        project.run(self.model.prompt([python("print(6 * 7)")]), expect="42")
        metadata = next(project.folder.glob("run_outputs/*/run_artifacts/metadata.json"))
        return str(json.loads(metadata.read_text())["image"])

    def bare_docker(self, count: int = 1, at_once: int = 1) -> float:
        """The seconds that `count` containers take to start Python and go away."""
        command = ["docker", "run", "--rm", "--network", "none", self.image, "python3", "-c", "pass"]
        with ThreadPoolExecutor(at_once) as pool:
            return stopwatch(lambda: list(pool.map(execute, [command] * count)))

    def fill(self, folder: Path, small_files: int, large_files: int = 0) -> None:
        """Writes files of 10 KB, a hundred to a folder, and files of 200 MB."""
        for number in range(small_files):
            path = folder / f"data/{number // 100}/{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(10_000))
        for number in range(large_files):
            (folder / f"large-{number}.bin").write_bytes(os.urandom(1_000_000) * self.size(200, 2))
        if not self.quick:
            os.sync()
