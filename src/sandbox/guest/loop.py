"""The main thread's event loop: it reads children's output, and notices when they end."""

from __future__ import annotations

import os
import select
import time

from . import processes
from .capture import Capture
from .channel import CHUNK
from .processes import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Loop:
    def __init__(self) -> None:
        # The children that are being waited for, each with its exit code once it has ended.
        self.children: dict[int, int | None] = {}
        self._watched: dict[int, Callable[[], object]] = {}
        self._outputs: dict[int, int] = {}
        self._capturing: dict[int, Capture] = {}

        awoken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._watched[awoken] = lambda: os.read(awoken, CHUNK)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)

    def wake(self) -> None:
        """For other threads, when they have changed something that the loop waits for."""
        try:
            os.write(self._waker, b"\0")
        except BlockingIOError:
            return

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._watched[descriptor] = on_readable

    def unwatch(self, descriptor: int) -> None:
        self._watched.pop(descriptor, None)

    def adopt(self, pid: int, output: int) -> None:
        """What the child writes while nothing captures it is dropped, so that background processes never block."""
        os.set_blocking(output, False)
        self.children[pid] = None
        self._outputs[output] = pid
        self.watch(output, lambda: self._read(output))

    def capture(self, pid: int, capture: Capture) -> None:
        self._capturing = {output: capture for output, writer in self._outputs.items() if writer == pid}

    def stop_capturing(self) -> None:
        for output in list(self._capturing):
            # A pipe holds less than this, and a background process may never stop writing.
            for _ in range(16):
                if not self._read(output):
                    break
        self._capturing.clear()

    def has_ended(self, pid: int) -> bool:
        return self.children[pid] is not None

    def turn(self, timeout: float | None) -> None:
        for descriptor in select.select(list(self._watched), [], [], timeout)[0]:
            self._watched[descriptor]()
        self.children.update({pid: code for pid, code in processes.reap().items() if pid in self.children})

    def wait(self, is_done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not is_done():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            self.turn(left)
        return True

    def _read(self, output: int) -> bool:
        try:
            data = os.read(output, CHUNK)
        except BlockingIOError:
            return False
        if not data:
            del self._watched[output], self._outputs[output]
            self._capturing.pop(output, None)
            os.close(output)
        elif output in self._capturing:
            self._capturing[output].add(data)
        return bool(data)
