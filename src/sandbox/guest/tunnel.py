"""Carries connections to the sandbox's proxy port over the channel, byte for byte. The other end is the proxy."""

from __future__ import annotations

import _socket
import _thread
import os

from . import workers
from .channel import CHUNK, Abandoned, Channel, Disconnected, Stream, write_all

MOST_CONNECTIONS = 200


def accept(listener: _socket.socket, channel: Channel) -> None:
    try:
        descriptor = listener._accept()[0]  # type: ignore[attr-defined]
    except OSError:
        return
    if len(channel.streams) >= MOST_CONNECTIONS:
        os.close(descriptor)
        return
    stream = channel.open()
    workers.start(lambda: _carry(descriptor, stream))


def _carry(descriptor: int, stream: Stream) -> None:
    uploading = _thread.allocate_lock()
    uploading.acquire()

    def upload() -> None:
        try:
            while data := os.read(descriptor, CHUNK):
                stream.send(data)
            stream.end()
        except (OSError, Abandoned, Disconnected):
            stream.close("")
        finally:
            uploading.release()

    workers.start(upload)
    try:
        while (data := stream.receive()) is not None:
            write_all(descriptor, data)
        _shut_down(descriptor, _socket.SHUT_WR)
    except (OSError, Abandoned, Disconnected):
        stream.close("")
        _shut_down(descriptor, _socket.SHUT_RDWR)
    with uploading:
        stream.close()
        os.close(descriptor)


def _shut_down(descriptor: int, direction: int) -> None:
    # Only the number is kept: a socket object that a forked kernel inherited would close it there, when reused.
    try:
        connection = _socket.socket(fileno=descriptor)
        try:
            connection.shutdown(direction)
        finally:
            connection.detach()
    except OSError:
        return
