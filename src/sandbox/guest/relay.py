"""Given to `python3 -c`: joins its stdin and stdout to the socket of a guest that is listening."""

import _socket
import _thread
import os
import sys
import time


def pump(source: int, target: int) -> None:
    try:
        while data := os.read(source, 1 << 18):
            while data:
                data = data[os.write(target, data) :]
    finally:
        os._exit(0)


def feed(target: int) -> None:
    """Linux moves stdin with no copy. Doing so for stdout would lock that pipe while the guest is silent."""
    try:
        while os.splice(0, target, 1 << 20):
            pass
    except (AttributeError, OSError):
        pass
    pump(0, target)


guest = _socket.socket(_socket.AF_UNIX)
deadline = time.monotonic() + 10
while guest.connect_ex("\0" + sys.argv[1]):
    if time.monotonic() > deadline:
        sys.exit("the guest is not listening")
    time.sleep(0.005)
_thread.start_new_thread(feed, (guest.fileno(),))
pump(guest.fileno(), 1)
