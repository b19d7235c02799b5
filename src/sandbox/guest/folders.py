"""Notices a folder that has taken another's place, since moving one leaves no stamp on what it holds."""

from __future__ import annotations

import os
import time

from .place import Place

# As many as a source may have.
MOST_LISTED = 500_000


class Folders:
    def __init__(self) -> None:
        self._inodes: dict[bytes, int] = {}
        self._arrivals: dict[bytes, int] = {}

    def note_all(self, place: Place) -> None:
        root, listed = os.fsencode(place.root) + b"/", 0
        pending = [b""]
        for path in pending:
            try:
                status = os.lstat(root + path)
                self.note(path, status)
                # A folder with two links holds no other, so most files are never listed.
                if status.st_nlink != 2 and listed < MOST_LISTED and not place.is_skipped(path, status):
                    children = list(os.scandir(root + path))
                    pending += [os.path.join(path, it.name) for it in children if it.is_dir(follow_symlinks=False)]
                    listed += len(children)
            except OSError:
                continue

    def note(self, folder: bytes, status: os.stat_result) -> None:
        if self._inodes.setdefault(folder, status.st_ino) != status.st_ino:
            self._inodes[folder], self._arrivals[folder] = status.st_ino, time.time_ns()

    def changed_at(self, path: bytes, status: os.stat_result) -> int:
        """Its ctime or, if that is later, when its folder was found to have arrived."""
        return max(status.st_ctime_ns, self._arrivals.get(path.rpartition(b"/")[0], 0))
