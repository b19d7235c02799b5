"""Runs one call at a time, on the main thread, and holds it to its time limit."""

from __future__ import annotations

import _thread
import os

from . import processes
from .capture import Capture
from .channel import Stream, pack, write_all
from .loop import Loop
from .place import Place, discard
from .processes import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

# How long an interrupted cell may take to stop before Python is killed.
PATIENCE = 3
TIMED_OUT = 124
KEPT_OUTPUT_FILES = 16


class Call:
    def __init__(self, fields: list[bytes]) -> None:
        number, self.digest, self.kind, self.code, timeout, timeout_label, *variables = fields
        self.number = int(number)
        self.timeout = float(timeout)
        self.timeout_label = timeout_label.decode()
        self.variables = dict(os.fsdecode(pair).split("=", 1) for pair in variables)
        self.notes: list[str] = []
        self.is_interrupted = False
        self.result: bytes | None = None
        self._stream: Stream | None = None

    def why_stopped(self) -> str:
        cause = "on request" if self.is_interrupted else f"at the timeout of {self.timeout_label}"
        return f"Stopped {cause}, with every process that it started."

    def deliver_to(self, stream: Stream) -> None:
        self._stream = stream
        self._deliver()

    def finish(self, code: int, output: Capture) -> None:
        numbers = [b"%d" % number for number in (code, output.total, output.filed)]
        notes = [note.encode(errors="replace") for note in self.notes]
        self.result = pack(*numbers, os.fsencode(output.path), bytes(output.head), bytes(output.tail), *notes)
        self._deliver()

    def _deliver(self) -> None:
        # In a race both threads send it, and the other end reads the first.
        if self._stream and self.result:
            self._stream.send(self.result)


class Kernel:
    """The supervisor's side of the process that runs cells."""

    def __init__(self, pid: int, requests: int, replies: int) -> None:
        self.pid, self.requests, self.replies = pid, requests, replies


class Runner:
    def __init__(self, place: Place, loop: Loop) -> None:
        self.latest: Call | None = None
        self._place = place
        self._loop = loop
        self._waiting: list[Call] = []
        self._kernel: Kernel | None = None
        self._has_lost_variables = False
        self._memory_kills = processes.memory_kills()
        self._groups: list[int] = []
        self._filed: list[str] = []
        self._forking = _thread.allocate_lock()

    def submit(self, call: Call) -> Call:
        """A call that is sent again, after a lost connection, is not run again."""
        if self.latest and self.latest.number == call.number:
            return self.latest
        if self.latest:
            self.interrupt(self.latest)
        self.latest = call
        self._waiting.append(call)
        self._loop.wake()
        return call

    def interrupt(self, call: Call) -> None:
        if call.result is None:
            call.is_interrupted = True
            self._loop.wake()

    def halt(self) -> None:
        """Ends every process, and lets no other start."""
        self._forking.acquire()
        self._kill_everything()

    def run_forever(self) -> NoReturn:
        while True:
            while self._waiting:
                self._run(self._waiting.pop(0))
            self._loop.turn(None)

    def _start(self, call: Call, work: Callable[[], object]) -> int:
        output, writing_end = os.pipe()
        memory = None if self._place.is_confined else self._place.memory
        try:
            with self._forking:
                pid = self._with_room(call, lambda: processes.start(work, writing_end, memory))
                self._groups = [group for group in self._groups if processes.send(-group, 0)] + [pid]
        except OSError:
            os.close(output)
            raise
        finally:
            os.close(writing_end)
        self._loop.adopt(pid, output)
        return pid

    def _with_room(self, call: Call, fork: Callable[[], int]) -> int:
        # Python goes last, but the dead children that it has not waited for still count.
        for spared in (self._kernel.pid if self._kernel else None, None):
            try:
                return fork()
            except BlockingIOError:
                call.notes[:] = ["The limit on processes was reached, so all background processes were killed."]
                processes.kill_descendants(kernel=spared)
                self._loop.turn(0)
        return fork()

    def _run(self, call: Call) -> None:
        output = Capture(f"{self._place.scratch}/output-{call.number}.txt", self._place.shown_output)
        try:
            self._place.prepare()
            self._place.let_the_clock_move()
            run = {b"python": self._python, b"bash": self._bash, b"verify": self._verify, b"quiet": self._quiet}
            code = 1 if call.is_interrupted else run[call.kind](call, output)
        except OSError as error:
            code = 1
            call.notes.append(f"The code could not be run: {error}")
        if code == TIMED_OUT:
            # The killed count as processes until they are waited for, and the next call may come at once.
            self._loop.turn(0)
        self._loop.stop_capturing()
        self._bury_kernel(call)
        if self._place.is_confined and (kills := processes.memory_kills()) > self._memory_kills:
            self._memory_kills, limit = kills, self._place.memory_label
            call.notes.insert(0, f"A process ran out of memory and was killed. The limit is {limit}.")
        if self._has_lost_variables and not call.is_interrupted:
            self._has_lost_variables = False
            call.notes.append("Python was restarted: its variables and imports are lost. Files are kept.")
        call.finish(code, output)
        if output.filed:
            self._filed.append(output.path)
            if len(self._filed) > KEPT_OUTPUT_FILES:
                discard(self._filed.pop(0))

    def _bash(self, call: Call, output: Capture, variables: dict[str, str] | None = None) -> int:
        script = f"{self._place.scratch}/call-{call.number}.sh"
        with open(script, "wb") as file:
            file.write(call.code)
        before = processes.existing()
        pid = self._start(call, lambda: processes.become_bash(script, variables or dict(os.environ)))
        self._loop.capture(pid, output)
        self._loop.wait(lambda: self._loop.has_ended(pid) or call.is_interrupted, call.timeout)
        code = self._loop.children.pop(pid)
        if code is None:
            processes.send(-pid, signal.SIGKILL)
            processes.kill_descendants(before)
            call.notes.append(call.why_stopped())
        elif code:
            call.notes.append(f"The command {processes.describe_exit(code)}.")
        discard(script)
        return TIMED_OUT if code is None else 128 - code if code < 0 else code

    def _python(self, call: Call, output: Capture) -> int:
        self._bury_kernel(call)
        kernel = self._kernel = self._kernel or self._start_kernel(call)
        before = processes.existing()
        reply = bytearray()

        def read_reply() -> None:
            reply.extend(os.read(kernel.replies, 1))
            self._loop.unwatch(kernel.replies)

        def is_done() -> bool:
            return bool(reply) or self._loop.has_ended(kernel.pid)

        self._loop.capture(kernel.pid, output)
        self._loop.watch(kernel.replies, read_reply)
        try:
            write_all(kernel.requests, pack(call.code))
        except BrokenPipeError:
            self._loop.turn(0)  # It has just died.
        self._loop.wait(lambda: is_done() or call.is_interrupted, call.timeout)
        is_late = not is_done()
        if is_late:
            self._stop_cell(kernel, before, is_done)
            survival = " Python's variables survived." if reply else ""
            call.notes.append(call.why_stopped() + survival)
        self._loop.unwatch(kernel.replies)
        if reply == b"M":
            call.notes.append(
                f"Ran out of memory. The limit is {self._place.memory_label}. Python's variables survived."
            )
        return TIMED_OUT if is_late else int(reply != b"0")

    def _start_kernel(self, call: Call) -> Kernel:
        from . import kernel

        (requests, to_kernel), (from_kernel, replies) = os.pipe(), os.pipe()
        try:
            pid = self._start(call, lambda: kernel.main(requests, replies, self._place.root))
        finally:
            os.close(requests)
            os.close(replies)
        return Kernel(pid, to_kernel, from_kernel)

    def _stop_cell(self, kernel: Kernel, before: set[str], is_done: Callable[[], bool]) -> None:
        # Where processes cannot be told apart, the kernel's whole group has to do.
        target = kernel.pid if before else -kernel.pid
        # Once is not enough: `os.system` ignores the signal, and a loop may catch it.
        for _ in range(PATIENCE * 2):
            processes.send(target, signal.SIGINT)
            processes.kill_descendants(before, kernel.pid)
            if self._loop.wait(is_done, 0.5):
                break
        else:
            processes.send(target, signal.SIGKILL)
            self._loop.wait(lambda: self._loop.has_ended(kernel.pid), 20)
        processes.kill_descendants(before, kernel.pid)

    def _bury_kernel(self, call: Call) -> None:
        kernel = self._kernel
        if kernel and (code := self._loop.children[kernel.pid]) is not None:
            call.notes.append(f"Python {processes.describe_exit(code)}.")
            # Such as the workers of its pools, which would wait for ever.
            processes.send(-kernel.pid, signal.SIGKILL)
            del self._loop.children[kernel.pid]
            os.close(kernel.requests)
            os.close(kernel.replies)
            self._kernel, self._has_lost_variables = None, True

    def _kill_everything(self) -> bool:
        for group in self._groups:
            processes.send(-group, signal.SIGKILL)
        return processes.kill_descendants()

    def _quiet(self, call: Call, output: Capture) -> int:
        """Ends all of the model's processes, before a verifier is sent in."""
        have_all_gone = self._kill_everything()
        self._loop.wait(lambda: None not in self._loop.children.values(), 20)
        return int(not have_all_gone)

    def _verify(self, call: Call, output: Capture) -> int:
        # Python would run what the model has left in its home or beside our hooks.
        home = os.path.dirname(call.variables["FARADAY_ANSWER"])
        variables = {**os.environ, **call.variables, "HOME": home, "PYTHONPATH": self._place.own_python_path}
        variables["PATH"] = ":".join(part for part in variables["PATH"].split(":") if self._place.scratch not in part)
        try:
            return self._bash(call, output, variables)
        finally:
            self._kill_everything()
            discard(home)
