"""Owns the channel and answers its requests. The main thread runs code; every request has a thread of its own."""

from __future__ import annotations

import os
import sys
import time

from . import processes, workers
from .channel import Abandoned, Channel, Disconnected, Stream, pack, unpack
from .files import Files
from .loop import Loop
from .place import Place, discard
from .processes import signal
from .runner import Call, Runner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from typing import BinaryIO, NoReturn

PROTOCOL = b"1"


class Supervisor:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.place = Place()
        self.files = Files(self.place)
        self.loop = Loop()
        self.runner = Runner(self.place, self.loop)
        self.requests = {
            b"hello": self.hello,
            b"begin": self.begin,
            b"execute": self.execute,
            b"survey": self.files.survey,
            b"touched": self.files.touched,
            b"inodes": self.files.inodes,
            b"fetch": self.files.fetch,
            b"read": self.files.read,
            b"put": self.files.put,
        }

    def hello(self, stream: Stream, fields: list[bytes]) -> None:
        """Starts every connection. The reply says what an earlier one has done."""
        options, variables, foreign = ([os.fsdecode(item) for item in unpack(field)] for field in fields)
        if not self.place.root:
            self.place.settle(_pairs(options), _pairs(variables), foreign)
            if self.place.has_proxy:
                self.place.use_proxy(self._listen_for_tunnels())
        if self.place.is_remote:
            stream.channel.compress()
        latest = self.runner.latest
        number, digest = (latest.number, latest.digest) if latest else (0, b"")
        stream.send(pack(PROTOCOL, b"%d" % self.place.began, b"%d" % number, digest, os.fsencode(self.place.scratch)))

    def begin(self, stream: Stream, fields: list[bytes]) -> None:
        """The workspace is complete, and what changes from now on is the code's doing."""
        if fields and not any(map(self.files.has, fields)):
            raise FileNotFoundError(
                "the engine has mounted another folder than the workspace, as when Faraday itself is in a container. "
                "Mount the source at the same path in both, or set runtime.workspace.init_mode to copy"
            )
        self.place.prepare()
        self.files.folders.note_all(self.place)
        self.place.began = self.place.last_look = time.time_ns()
        stream.send(pack(b"%d" % self.place.began))

    def execute(self, stream: Stream, fields: list[bytes]) -> None:
        call = self.runner.submit(Call(fields))
        call.deliver_to(stream)
        try:
            stream.receive()
        except Abandoned:
            self.runner.interrupt(call)
            raise

    def _listen_for_tunnels(self) -> int:
        import _socket

        listener = _socket.socket()
        listener.bind(("127.0.0.1", 0))
        listener.listen(128)

        def accept() -> None:
            from . import tunnel

            tunnel.accept(listener, self.channel)

        self.loop.watch(listener.fileno(), accept)
        self.loop.wake()
        return int(listener.getsockname()[1])

    def _answer(self, stream: Stream, request: list[bytes]) -> None:
        try:
            self.requests[request[0]](stream, request[1:])
            stream.end()
            stream.close()
        except (Abandoned, Disconnected):
            pass
        except Exception as error:
            stream.close(str(error) or type(error).__name__)

    def serve(self, channel: Channel) -> None:
        channel.serve(lambda stream, request: workers.start(lambda: self._answer(stream, request)))

    def serve_once(self) -> NoReturn:
        try:
            self.serve(self.channel)
        finally:
            self.exit()

    def exit(self) -> NoReturn:
        try:
            # The end of a container's first process takes all the rest along.
            if os.getpid() != 1:
                self.runner.halt()
                discard(self.place.scratch)
        finally:
            os._exit(0)


def _pairs(items: list[str]) -> dict[str, str]:
    return dict(item.split("=", 1) for item in items)


def main(incoming: BinaryIO, descriptor: int, listener: socket | None) -> NoReturn:
    supervisor = Supervisor(Channel(incoming, descriptor if listener else os.dup(1)))
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.close(nothing)
    # A container's first process gets no signal that it does not handle, so `pkill python` spares it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    processes.adopt_orphans()
    workers.hire(4)
    if listener:
        from .reconnection import keep_listening

        workers.start(lambda: keep_listening(supervisor, listener, descriptor, grace=float(sys.argv[3])))
    else:
        workers.start(supervisor.serve_once)
    supervisor.runner.run_forever()
