"""A queue between threads. The standard one is not part of Debian's python3-minimal."""

from __future__ import annotations

import _thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from typing import Any
else:
    from _collections import deque


class Queue:
    def __init__(self) -> None:
        self._items: deque[Any] = deque()
        self._changing = _thread.allocate_lock()
        # Held while there is nothing to get.
        self._empty = _thread.allocate_lock()
        self._empty.acquire()

    def put(self, item: object) -> None:
        with self._changing:
            self._items.append(item)
            if len(self._items) == 1:
                self._empty.release()

    def get(self) -> Any:
        self._empty.acquire()
        with self._changing:
            item = self._items.popleft()
            if self._items:
                self._empty.release()
        return item
