"""The pod's second container: takes down every network link but loopback, and exits."""

import fcntl
import os
import socket
import struct
import sys

SIOCSIFFLAGS = 0x8914

if os.environ["POD_IP"] == os.environ["NODE_IP"]:
    sys.exit("the pod is on the node's own network, which must stay up")
with socket.socket() as handle:
    for _, name in socket.if_nameindex():
        if name != "lo":
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16s24x", name.encode()))
