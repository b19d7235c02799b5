"""Lets the guest outlive its connection: each new relay takes the place of the last."""

from __future__ import annotations

import _socket
import os
import select
import time

from . import workers
from .channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .supervisor import Supervisor


def keep_listening(supervisor: Supervisor, listener: _socket.socket, descriptor: int, grace: float) -> NoReturn:
    """Exits once nothing has been heard for `grace` seconds."""
    try:
        connection = _serve(supervisor, supervisor.channel, descriptor)
        while time.monotonic() < supervisor.channel.last_heard + grace:
            if not select.select([listener], [], [], min(grace, 1))[0]:
                continue
            descriptor = listener._accept()[0]  # type: ignore[attr-defined]
            if channel := _greet(descriptor):
                # The last relay may be alive and stuck, with one of our threads waiting on it.
                connection.shutdown(_socket.SHUT_RDWR)
                connection.close()
                connection = _serve(supervisor, channel, descriptor)
    finally:
        supervisor.exit()


def _greet(descriptor: int) -> Channel | None:
    """Passes over the guest's source, with which every connection starts."""
    connection = _socket.socket(fileno=os.dup(descriptor))
    connection.settimeout(10)
    try:
        length = b""
        while (byte := connection.recv(1)).isdigit():
            length += byte
        left = int(length)
        while left and (source := connection.recv(left)):
            left -= len(source)
        connection.settimeout(None)
        return Channel(os.fdopen(os.dup(descriptor), "rb"), descriptor)
    except (OSError, ValueError):
        os.close(descriptor)
        return None
    finally:
        connection.close()


def _serve(supervisor: Supervisor, channel: Channel, descriptor: int) -> _socket.socket:
    def serve() -> None:
        supervisor.serve(channel)
        channel.close()

    connection = _socket.socket(fileno=os.dup(descriptor))
    supervisor.channel = channel
    workers.start(serve)
    return connection
