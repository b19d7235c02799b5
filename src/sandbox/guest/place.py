"""The folders and the environment in which code runs."""

from __future__ import annotations

import os
import stat
import sys
import time

from . import SOURCES

OUTPUTS = "agent_outputs"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")
# Linux stamps files by this clock, which moves once in a few milliseconds.
CLOCK_REALTIME_COARSE = 5


class Place:
    def __init__(self) -> None:
        self.root = ""
        self.scratch = ""
        # When the workspace was complete, and the latest change that has been reported, in nanoseconds.
        self.began = 0
        self.last_look = 0

    def settle(self, options: dict[str, str], variables: dict[str, str], foreign: list[str]) -> None:
        self.is_remote = options["remote"] == "true"
        self.is_confined = options["confined"] == "true"
        self.has_proxy = options["proxy"] == "true"
        self.memory = int(options["memory"])
        self.memory_label = options["memory_label"]
        self.shown_output = int(options["shown_output"])
        self.caches = set(options["caches"].encode().split())
        self.foreign = {os.fsencode(path) for path in foreign}
        name = "faraday" if self.is_confined else "faraday-" + os.urandom(8).hex()
        self.scratch = os.path.join(os.environ.get("TMPDIR", "/tmp"), name)
        if self.is_remote:
            os.makedirs(options["root"], exist_ok=True)
            self._device = os.stat(options["root"]).st_dev
        self.root = options["root"]

        if self.is_confined:
            os.environ.update(HOME=self.scratch + "/home", USER="faraday", LOGNAME="faraday")
            os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":" + self.scratch + "/home/.local/bin"
        # A pool of one process per core, each with two BLAS libraries, must fit under the process limit.
        cores = os.cpu_count() or 1
        threads = max(1, min(int(options["cpus"]) or cores, cores, int(options["pids"]) // (4 * cores)))
        for name in THREAD_VARIABLES:
            os.environ.setdefault(name, str(threads))
        os.environ.update(variables, FARADAY_OUTPUTS=os.path.join(self.root, OUTPUTS), PWD=self.root)
        # Rounded down, with room for the coarse clock.
        os.environ["FARADAY_STARTED"] = str(int(time.time() - 0.1))
        self.own_python_path = os.environ.get("PYTHONPATH", "")
        os.environ["PYTHONPATH"] = ":".join(filter(None, [self.scratch + "/site", self.own_python_path]))

    def is_skipped(self, path: bytes, status: os.stat_result) -> bool:
        """Whether it is a mount or a cache, which is no one's work."""
        if path in self.foreign or not stat.S_ISDIR(status.st_mode):
            return path in self.foreign
        return os.path.basename(path) in self.caches or (self.is_remote and status.st_dev != self._device)

    def use_proxy(self, port: int) -> None:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            os.environ[name] = f"http://127.0.0.1:{port}"

    def prepare(self) -> None:
        """Makes what a call counts on. Code may have deleted any of it."""
        for make in (self._make_scratch, self._make_outputs):
            # What stands in the way is the code's to remove, so the call must still run.
            try:
                make()
            except OSError:
                continue
        os.chdir(self.root)

    def _make_outputs(self) -> None:
        outputs = os.path.join(self.root, OUTPUTS)
        if not os.path.isdir(outputs):
            os.makedirs(outputs)

    def _make_scratch(self) -> None:
        hooks = self.scratch + "/site/sitecustomize.py"
        if os.path.exists(hooks):
            return
        for folder in ("", "/site", "/home"):
            os.makedirs(self.scratch + folder, 0o700, exist_ok=True)
        sources = {name: SOURCES[name] for name in ("hooks", "figures", "dates")}
        start = f"install({sources!r})\nimport faraday_guest.hooks\nfaraday_guest.hooks.start_script(__file__)\n"
        with open(hooks, "wb") as file:
            file.write((SOURCES["loader"] + start).encode())

    def let_the_clock_move(self) -> None:
        """Waits, if need be, until a change to a file would get a later stamp than any that has been reported."""
        if sys.platform == "linux":
            while 0 <= self.last_look - time.clock_gettime_ns(CLOCK_REALTIME_COARSE) < 20_000_000:
                time.sleep(0.0005)


def discard(path: str) -> None:
    """Removes a file or folder of ours, as far as code has left that possible."""
    try:
        remove(os.fsencode(path))
    except OSError:
        return


def remove(path: bytes) -> None:
    """Removes whatever is at `path`, and follows no link."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)
