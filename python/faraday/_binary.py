"""Finding and starting the `faraday` binary."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator

from faraday.errors import CrashError


def start(cwd: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl-C reaches Python alone, which decides what stops."""
    variables = dict(os.environ)
    if not variables.get("FARADAY_PYTHON"):
        search_path = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
        variables.update(FARADAY_PYTHON=sys.executable, FARADAY_PYTHON_PATH=json.dumps(search_path))
    command, pipe = [_find(), "bridge", *arguments], subprocess.PIPE
    try:
        return subprocess.Popen(
            command, cwd=cwd, env=variables, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        raise CrashError(f"cannot start {command[0]}: {error}") from error


def crash(status: int, last_words: str) -> CrashError:
    how = f"was killed by signal {-status}" if status < 0 else f"ended with exit code {status}"
    return CrashError(f"the faraday binary {how}\n{last_words}".rstrip())


def _find() -> str:
    """The one that was installed with this package. One on PATH may be of another version."""
    if named := os.environ.get("FARADAY_BINARY"):
        return os.path.abspath(named)
    tried = []
    for folder in _script_folders():
        tried.append(os.path.normpath(os.path.join(folder, "faraday")))
        if os.path.isfile(tried[-1]):
            return tried[-1]
    places = ", ".join(dict.fromkeys(tried))
    raise CrashError(f"the faraday binary is not at {places}\nhint: install the package again, or set FARADAY_BINARY")


def _script_folders() -> Iterator[str]:
    site = os.path.dirname(os.path.dirname(__file__))
    if os.path.basename(site) in ("site-packages", "dist-packages"):
        yield os.path.join(site, "../../../bin")
    yield os.path.join(site, "bin")  # pip install --target

    import sysconfig

    yield sysconfig.get_path("scripts")
    yield sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
