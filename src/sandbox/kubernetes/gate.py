"""Runs before each relay, and lets it through only if the pod is cut off."""

import _socket
import errno
import fcntl
import os
import select
import sys
import time

SIOCGIFFLAGS, IFF_UP = 0x8913, 1


def links_up() -> "list[str]":
    handle = _socket.socket()
    names = [name for _, name in _socket.if_nameindex() if name != "lo"]
    flags = [fcntl.ioctl(handle.fileno(), SIOCGIFFLAGS, name.encode().ljust(40, b"\0"))[16:18] for name in names]
    return [name for name, bits in zip(names, flags) if int.from_bytes(bits, sys.byteorder) & IFF_UP]


def reachable(node: str) -> "list[str]":
    """Tries three things that listen in every cluster."""
    api = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    with open("/etc/resolv.conf") as lines:
        dns = [("the cluster's DNS", (line.split()[1], 53)) for line in lines if line.startswith("nameserver")]
    probes = []
    for name, address in [("the API server", api), ("its node", (node, 10250)), *dns[:1]]:
        probe = _socket.socket(_socket.AF_INET6 if ":" in address[0] else _socket.AF_INET)
        probe.setblocking(False)
        probe.connect_ex(address)
        probes.append((name, probe, address))
    # Long enough for a lost packet to be sent again.
    time.sleep(1.2)
    return [name for name, probe, address in probes if probe.connect_ex(address) in (0, errno.EISCONN)]


def guard(isolation: str, node: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    while leaks := links_up() if isolation == "cut" else reachable(node) if isolation == "policy" else []:
        if time.monotonic() > deadline:
            os.write(1, ("-" + ", ".join(leaks)).encode())
            sys.exit()
        time.sleep(0.01)
    os.write(1, b"+")
    # The guest is not disturbed until Faraday speaks, so a relay can be opened ahead of time.
    select.select([0], [], [])
