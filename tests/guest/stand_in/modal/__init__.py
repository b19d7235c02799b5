"""Stands in for the modal package: a sandbox is a local process, and every call is logged for `check_calls.py`."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from . import exception  # noqa: F401

FOLDER = Path(os.environ["STAND_IN_FOLDER"])


def logged(function):
    def call(*arguments, **options):
        with open(FOLDER / "calls.jsonl", "a") as log:
            shown = [f"{len(value)} bytes" if isinstance(value, bytes) else value for value in arguments]
            log.write(json.dumps([function.__qualname__, shown, options], default=str) + "\n")
        return function(*arguments, **options)

    return call


class App:
    @staticmethod
    @logged
    def lookup(name, **options):
        return App()


class Image:
    @staticmethod
    @logged
    def from_registry(tag):
        return Image()

    @staticmethod
    @logged
    def from_dockerfile(path, context_dir):
        assert Path(path).is_file() and (context_dir / "requirements.txt").is_file()
        return Image()

    @logged
    def entrypoint(self, commands):
        return self

    @logged
    def pip_install(self, *packages):
        return self

    @logged
    def build(self, app):
        return self


class StreamWriter:
    def __init__(self, pipe):
        self.pipe, self.buffer = pipe, b""

    @logged
    def write(self, data):
        self.buffer += data
        if len(self.buffer) > 2 << 20:
            raise BufferError("drain first")

    @logged
    def drain(self):
        self.pipe.write(self.buffer)
        self.pipe.flush()
        self.buffer = b""


class ContainerProcess:
    def __init__(self, command):
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.stdin = StreamWriter(process.stdin)
        self.stdout = iter(lambda: os.read(process.stdout.fileno(), 1 << 16), b"")


class Sandbox:
    @staticmethod
    @logged
    def create(*command, env, **options):
        for name in ("workspace", "tmp"):
            shutil.rmtree(FOLDER / name, ignore_errors=True)
        (FOLDER / "tmp").mkdir()
        sandbox = Sandbox()
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(FOLDER / "tmp"), **env}
        nothing = subprocess.DEVNULL
        sandbox.process = subprocess.Popen(command, env=env, stdin=nothing, stdout=nothing, stderr=nothing)
        return sandbox

    @logged
    def exec(self, *command, text):
        assert not text
        return ContainerProcess(command)

    @logged
    def terminate(self):
        parents = {}
        for stat in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, IndexError):
                parents[int(stat.name)] = int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1])
        family = [self.process.pid]
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member]
            with contextlib.suppress(OSError):
                os.kill(member, signal.SIGKILL)
