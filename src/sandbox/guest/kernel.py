"""The process that runs cells and keeps their variables. It is forked from the supervisor."""

from __future__ import annotations

import builtins
import io
import os
import stat
import sys

from . import cell, hooks
from .modules import WorkspaceModules
from .processes import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class Kernel:
    def __init__(self, root: str) -> None:
        self._root = self._folder = os.getcwd()
        self._output = os.dup(1)
        self._is_running = False
        self._cells: dict[str, str] = {}
        self._modules = WorkspaceModules(root)
        sys.argv[:] = [""]
        sys.modules["__main__"] = self._main = type(sys)("__main__")
        vars(self._main)["__builtins__"] = builtins
        vars(builtins)["display"] = display
        hooks.install()
        hooks.after_import("multiprocessing", _fork_workers)
        hooks.after_import("IPython.display", lambda module: vars(module).update(display=display))

    def run(self, code: str) -> bytes:
        """One byte for the supervisor: 0 for success, 1 for failure, M for too little memory."""
        name = f"<cell {len(self._cells) + 1}>"
        self._cells[name] = code
        hooks.after_import("linecache", lambda linecache: _remember(linecache, name, code))
        self._restore()
        outcome = b"0"
        try:
            try:
                self._is_running = True
                value = cell.run(code, name, vars(self._main), self._modules)
                if value is not None:
                    vars(self._main)["_"] = value
                    display(value)
            finally:
                self._is_running = False
                self._restore_streams()
        except SystemExit as error:
            if error.code not in (None, 0):
                outcome = b"1"
                print(f"SystemExit: {error.code}", file=sys.stderr)
        except BaseException as error:
            outcome = b"M" if isinstance(error, MemoryError) else b"1"
            _print_traceback(error)
        return outcome

    def finish(self) -> None:
        if "matplotlib.figure" in sys.modules:
            from . import figures

            figures.finish()
        folder = _working_folder()
        if folder and folder != self._folder and folder != self._root:
            print(f"[Python now works in {folder}. Deliverables still go to {os.environ.get('FARADAY_OUTPUTS')}.]")
        self._folder = folder or self._root
        _flush_streams()
        if files := _open_files():
            from . import writers

            writers.flush(files, vars(self._main))

    def _interrupt(self, number: int, frame: object) -> None:
        if self._is_running:
            raise KeyboardInterrupt

    def _restore(self) -> None:
        """Undoes what an earlier cell may have done to the process."""
        signal.signal(signal.SIGINT, self._interrupt)
        if _working_folder() is None:
            os.chdir(self._root)
        self._restore_streams()

    def _restore_streams(self) -> None:
        for number, name in enumerate(["stdin", "stdout", "stderr"]):
            stream = getattr(sys, name)
            if number:
                os.dup2(self._output, number)
            # A cell that collects its output in memory, and fails, would silence all that follow.
            if stream is None or getattr(stream, "closed", False) or (number and isinstance(stream, io.StringIO)):
                raw = io.FileIO(number, "w", closefd=False) if number else io.FileIO(os.devnull)
                setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))


def display(*values: object, **options: object) -> None:
    """Shows values as a notebook would: a picture is saved among the outputs, and anything else is printed."""
    for value in values:
        if not isinstance(value, type) and (hasattr(type(value), "_repr_png_") or "matplotlib.figure" in sys.modules):
            from . import figures

            if figures.display(value):
                continue
        print(_describe(value))


def _describe(value: Any) -> str:
    if type(value).__module__ == "IPython.core.display" and isinstance(getattr(value, "data", None), str):
        return str(value.data)
    text = repr(value)
    if " at 0x" in text and not isinstance(value, (str, bytes)):
        import re

        # An object's address tells nothing, and differs in a replay.
        return re.sub(r" at 0x[0-9a-f]+>", ">", text)
    return text


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (ValueError, AttributeError):
            continue  # It is closed, or no file.


def _descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")]


def _open_files() -> dict[int, int]:
    """The descriptor and inode of each regular file that is open."""
    try:
        descriptors = _descriptors()
    except OSError:
        # Code has used up every descriptor, and listing takes one.
        descriptors = list(range(os.sysconf("SC_OPEN_MAX")))
    files = {}
    for descriptor in descriptors:
        try:
            status = os.fstat(descriptor)
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            files[descriptor] = status.st_ino
    return files


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def _fork_workers(multiprocessing: Any) -> None:
    """Only a forked worker has the functions that cells define. Code may still choose another way."""
    context = multiprocessing.context._default_context
    context._default_context = multiprocessing.get_context("fork")


def _remember(linecache: Any, name: str, code: str) -> None:
    linecache.cache[name] = (len(code), None, [line + "\n" for line in code.split("\n")], name)


def _print_traceback(error: BaseException) -> None:
    import traceback

    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith("<faraday ")]
    # Not to `sys.stderr`, which the cell may have pointed elsewhere.
    with open(2, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stderr:
        stderr.writelines(report.format())


def main(requests: int, replies: int, root: str) -> NoReturn:
    for descriptor in _descriptors():
        if descriptor > 2 and descriptor not in (requests, replies):
            os.closerange(descriptor, descriptor + 1)
    kernel, pid = Kernel(root), os.getpid()
    with open(requests, "rb") as incoming:
        while length := incoming.read(4):
            outcome = kernel.run(incoming.read(int.from_bytes(length, "big")).decode())
            if os.getpid() != pid:
                # The cell has forked, and this is its child.
                os._exit(int(outcome != b"0"))
            try:
                kernel.finish()
            except Exception as error:
                outcome = b"1"
                _print_traceback(error)
            os.write(replies, outcome)
    os._exit(0)
