"""Given to `python3 -c`: receives the guest, from stdin or from the first relay."""

import os
import sys

sys.path[:] = filter(None, sys.path)
listener, descriptor = None, 0
if sys.argv[1:]:
    import _socket
    import select

    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind("\0" + sys.argv[1])
    listener.listen(8)
    if not select.select([listener], [], [], float(sys.argv[2]))[0]:
        sys.exit()
    descriptor = listener._accept()[0]  # type: ignore[attr-defined]
incoming = os.fdopen(os.dup(descriptor), "rb")
exec(incoming.read(int(incoming.readline() or 0)))
