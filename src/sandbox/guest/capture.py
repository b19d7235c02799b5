"""Holds a call's output in bounded memory: its start and its end here, and the whole of a long one in a file."""

from __future__ import annotations

import os

from .channel import write_all

# Far more than is shown, since redrawn progress bars shrink to one line.
KEPT_AT_EACH_END = 1 << 17
LARGEST_FILE = 32 << 20


class Capture:
    def __init__(self, path: str, shown: int) -> None:
        self.head = bytearray()
        self.tail = bytearray()
        self.total = 0
        self.path = path
        self.filed = 0
        self._shown = shown

    def add(self, data: bytes) -> None:
        before = self.total
        self.total += len(data)
        if self.total > self._shown:
            self._file(data if before > self._shown else bytes(self.head) + data)
        room = KEPT_AT_EACH_END - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[:-KEPT_AT_EACH_END]

    def _file(self, data: bytes) -> None:
        if self.filed != self.total - len(data) or self.filed == LARGEST_FILE:
            return
        data = data[: LARGEST_FILE - self.filed]
        try:
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)
            try:
                write_all(file, data)
            finally:
                os.close(file)
        except OSError:
            return  # A full disk must not cost the call its result.
        self.filed += len(data)
