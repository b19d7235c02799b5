"""Many streams of messages over one connection. `channel.rs` is the other end, and describes the frames."""

from __future__ import annotations

import _thread
import os
import time

from .queue import Queue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

OPEN, DATA, DEFLATED, END, RESET, CREDIT, PING = range(7)
WINDOW = 4 << 20
GRANT = 1 << 18
MESSAGE_COST = 64
CHUNK = 1 << 17


class Abandoned(Exception):
    """The other end no longer wants this stream."""


class Disconnected(Exception):
    """The connection is lost."""


def pack(*fields: bytes) -> bytes:
    return b"".join([part for field in fields for part in (len(field).to_bytes(4, "big"), field)])


def unpack(message: bytes) -> list[bytes]:
    fields, start = [], 0
    while start < len(message):
        end = start + 4 + int.from_bytes(message[start : start + 4], "big")
        fields.append(message[start + 4 : end])
        start = end
    return fields


def write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]


class Stream:
    def __init__(self, channel: Channel, number: int) -> None:
        self.channel = channel
        self.number = number
        self.inbox = Queue()
        self.grants = Queue()
        self._credit = WINDOW
        self._consumed = 0
        self._incompressible = 0
        channel.streams[number] = self

    def receive(self) -> bytes | None:
        """The next message, or None after the last."""
        message: bytes | Exception | None = self.inbox.get()
        if isinstance(message, Exception):
            raise message
        if message is not None:
            self._consumed += len(message) + MESSAGE_COST
            if self._consumed >= GRANT:
                self.channel.write(CREDIT, self.number, self._consumed.to_bytes(4, "big"))
                self._consumed = 0
        return message

    def send(self, message: bytes) -> None:
        while self._credit <= 0:
            grant = self.grants.get()
            if isinstance(grant, Exception):
                raise grant
            self._credit += grant
        self._credit -= len(message) + MESSAGE_COST
        deflated = self._deflate(message)
        self.channel.write(DEFLATED if deflated else DATA, self.number, deflated or message)

    def _deflate(self, message: bytes) -> bytes | None:
        if self.channel.deflate is None or len(message) < 1024:
            return None
        if self._incompressible:
            self._incompressible -= 1
            return None
        deflated = self.channel.deflate(message)
        if len(deflated) < len(message) * 0.8:
            return deflated
        self._incompressible = 32
        return None

    def end(self) -> None:
        self.channel.write(END, self.number)

    def close(self, error: str | None = None) -> None:
        if error is not None:
            self.channel.write(RESET, self.number, error.encode(errors="replace"))
        self.fail(Abandoned())

    def fail(self, reason: Exception) -> None:
        self.channel.streams.pop(self.number, None)
        self.inbox.put(reason)
        self.grants.put(reason)


class Channel:
    def __init__(self, incoming: BinaryIO, outgoing: int) -> None:
        self.streams: dict[int, Stream] = {}
        self.deflate: Callable[[bytes], bytes] | None = None
        self.last_heard = time.monotonic()
        self._incoming = incoming
        self._outgoing: int | None = outgoing
        self._writing = _thread.allocate_lock()
        self._numbers = iter(range(2, 1 << 32, 2))

    def compress(self) -> None:
        import zlib

        self.deflate = lambda message: zlib.compress(message, 1)

    def open(self) -> Stream:
        stream = Stream(self, next(self._numbers))
        if not self.write(OPEN, stream.number):
            stream.fail(Disconnected())
        return stream

    def write(self, kind: int, number: int, payload: bytes = b"") -> bool:
        """Never raises: `serve` notices a lost connection, and tells every stream."""
        frame = bytes([kind]) + number.to_bytes(4, "big") + len(payload).to_bytes(4, "big") + payload
        with self._writing:
            try:
                if self._outgoing is not None:
                    write_all(self._outgoing, frame)
            except OSError:
                return False
            return self._outgoing is not None

    def serve(self, on_request: Callable[[Stream, list[bytes]], None]) -> None:
        """Reads frames until the connection ends."""
        try:
            while len(header := self._incoming.read(9)) == 9:
                length = int.from_bytes(header[5:], "big")
                payload = self._incoming.read(length)
                if len(payload) < length:
                    break
                self.last_heard = time.monotonic()
                kind, number = header[0], int.from_bytes(header[1:5], "big")
                if kind == OPEN:
                    on_request(Stream(self, number), unpack(payload))
                elif kind == PING:
                    self.write(PING, 0)
                elif stream := self.streams.get(number):
                    _deliver(stream, kind, payload)
        except OSError:
            pass

    def close(self) -> None:
        with self._writing:
            if self._outgoing is not None:
                os.close(self._outgoing)
            self._outgoing = None
        self._incoming.close()
        for stream in list(self.streams.values()):
            stream.fail(Disconnected())


def _deliver(stream: Stream, kind: int, payload: bytes) -> None:
    if kind == DATA:
        stream.inbox.put(payload)
    elif kind == DEFLATED:
        import zlib

        stream.inbox.put(zlib.decompress(payload))
    elif kind == END:
        stream.inbox.put(None)
    elif kind == CREDIT:
        stream.grants.put(int.from_bytes(payload, "big"))
    elif kind == RESET:
        stream.fail(Abandoned())
