"""Has Linux tell which outputs were touched, so that a call need not list thousands that were not."""

from __future__ import annotations

import ctypes
import os
import struct

from .channel import CHUNK

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVE, IN_CREATE, IN_DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
IN_DELETE_SELF, IN_MOVE_SELF, IN_Q_OVERFLOW, IN_DONT_FOLLOW = 0x400, 0x800, 0x4000, 0x2000000
CHANGES = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF
EVENT = struct.Struct("iIII")
MOST_PATHS = 500


class Notices:
    def __init__(self, root: bytes, top: bytes) -> None:
        libc = ctypes.CDLL(None)
        self._root, self._top = root, top
        self._add_watch = libc.inotify_add_watch
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._events < 0:
            raise OSError("inotify is not available")
        # The path of each watch. A watch that the system has refused is -1.
        self._folders: dict[int, bytes] = {}

    def watch(self, folder: bytes) -> None:
        """To be called before a folder is listed, so that no change falls between the two."""
        if folder.partition(b"/")[0] == self._top:
            self._folders[self._number(folder)] = folder

    def take(self) -> set[bytes]:
        """The paths within which something has happened since the last time. They all have to be listed now."""
        is_sure = -1 not in self._folders and self._folders.get(self._number(self._top)) == self._top
        paths = set()
        events, start = self._read(), 0
        while start < len(events):
            number, what, _, length = EVENT.unpack_from(events, start)
            start += EVENT.size + length
            # After a folder has moved, the paths of the watches within it are wrong.
            is_sure = is_sure and not what & (IN_MOVE_SELF | IN_Q_OVERFLOW)
            if folder := self._folders.get(number):
                paths.add((folder + b"/" + events[start - length : start]).rstrip(b"\0/"))
        if is_sure and len(paths) <= MOST_PATHS:
            return paths
        self._folders.clear()
        return {self._top}

    def _number(self, folder: bytes) -> int:
        return int(self._add_watch(self._events, self._root + folder, CHANGES | IN_DONT_FOLLOW))

    def _read(self) -> bytes:
        chunks: list[bytes] = []
        try:
            # A background process may never stop writing, but a chunk that is not full has emptied the queue.
            while not chunks or len(chunks[-1]) > CHUNK // 2:
                chunks.append(os.read(self._events, CHUNK))
        except BlockingIOError:
            pass
        return b"".join(chunks)
