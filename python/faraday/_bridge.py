"""The SDK's end of the pipe to `faraday bridge`, whose source describes the messages.

Threads carry them, and not an event loop, so that an agent can be used from any loop, from several, or from none.
"""

import collections
import contextlib
import itertools
import json
import queue
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

from faraday import _binary
from faraday._tools import Tools, encode
from faraday.errors import ConfigError, FaradayError

Message = dict[str, Any]
Listener = Callable[[Message | FaradayError], object]


def check(opening: Message, cwd: str) -> Message:
    """Has the binary judge the arguments, and returns what it makes of them. No process stays behind."""
    line = encode(opening)
    with _binary.start(cwd, "--check") as process:
        output, complaints = process.communicate(line)
    for message in map(_decode, output.splitlines()):
        if message["type"] == "refused":
            raise ConfigError(message["reason"])
        if message["type"] == "ready":
            return message
    raise _binary.crash(process.returncode, complaints.decode(errors="replace"))


class Bridge:
    """A running binary. A turn's listener gets its events, and last its `done` or else an error."""

    def __init__(self, opening: Message, cwd: str, tools: Tools, last_location: str | None) -> None:
        self.last_run: Message | None = None
        self.last_location = last_location
        """Of the latest run that is on record, which a run that could not start is not."""
        self._opening = encode({**opening, "last_run": last_location})
        self._tools = tools
        self._turns = itertools.count()
        self._listeners: dict[int, Listener] = {}
        self._held: collections.deque[Message] = collections.deque()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._last_words: collections.deque[str] = collections.deque(maxlen=40)
        self._failure: FaradayError | None = None
        self._is_closing = False
        self._lock = threading.Lock()
        self._process = _binary.start(cwd)
        self._reader = _in_background(self._read)

    @property
    def is_open(self) -> bool:
        return not self._is_closing and self._failure is None and self._process.poll() is None

    def ask(self, request: Message, listener: Listener) -> Callable[[], None]:
        """Returns a function that cancels the turn, if it has not ended."""
        turn = next(self._turns)
        with self._lock:
            self._listeners[turn] = listener
            if self._failure is not None:
                listener(self._failure)
        self._send({"type": "ask", "turn": turn, **request})
        return lambda: self._send({"type": "cancel", "turn": turn})

    def close(self) -> None:
        """Stops the work in flight and the sandbox, without waiting for it."""
        self._is_closing = True
        self._send({"type": "close"})

    def wait(self) -> None:
        self._reader.join()

    def _send(self, message: Message) -> None:
        self._outbox.put(encode(message))

    def _read(self) -> None:
        process, refusal = self._process, None
        assert process.stdin and process.stdout and process.stderr
        relay = _in_background(self._relay, process.stderr)
        for message in map(_decode, process.stdout):
            match message["type"]:
                case "hello":
                    _write(process.stdin, self._opening)
                case "ready":
                    _in_background(self._write_outbox, process.stdin)
                case "refused":
                    refusal = ConfigError(message["reason"])
                case "event" | "done":
                    self._pass_on(message)
                case "call" | "abandon":
                    self._tools.receive(message, self._send)
        self._outbox.put(None)
        process.stdout.close()
        with contextlib.suppress(OSError):
            process.stdin.close()
        process.wait()
        # A child of the binary may still hold its stderr.
        relay.join(timeout=1)
        with self._lock:
            self._failure = refusal or _binary.crash(process.returncode, "".join(self._last_words.copy()))
            for listener in self._listeners.values():
                listener(self._failure)

    def _pass_on(self, message: Message) -> None:
        """A turn's last event waits for its `done`, so that a caller who stops there finds `last_run` set."""
        self._held.append(message)
        if message["type"] == "done":
            self.last_run = message["result"] and {**message["result"], "location": message["location"]}
            self.last_location = message["location"] or self.last_location
        elif self._held[0]["event"]["type"] in ("solution", "error"):
            return
        find = self._listeners.pop if message["type"] == "done" else self._listeners.__getitem__
        listener = find(message["turn"])
        while self._held:
            listener(self._held.popleft())

    def _write_outbox(self, pipe: IO[bytes]) -> None:
        for line in iter(self._outbox.get, None):
            _write(pipe, line)

    def _relay(self, pipe: IO[bytes]) -> None:
        """The binary's stderr has what tool modules print, and the reason for a crash."""
        with pipe:
            for line in pipe:
                self._last_words.append(line.decode(errors="replace"))
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    sys.stderr.write(self._last_words[-1])


def _decode(line: bytes) -> Message:
    """A crash may cut the last line short."""
    try:
        return {"type": None, **json.loads(line)}
    except (ValueError, TypeError):
        return {"type": None}


def _write(pipe: IO[bytes], line: bytes) -> None:
    """If the binary has ended, the reader is about to say so."""
    with contextlib.suppress(OSError, ValueError):
        pipe.write(line)
        pipe.flush()


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="faraday", daemon=True)
    thread.start()
    return thread
