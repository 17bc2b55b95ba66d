"""What passes between us and systemd, if that started us."""

import os
import socket
from contextlib import suppress

FIRST_PASSED_DESCRIPTOR = 3


def take_sockets() -> list[int]:
    """Those that it has kept from the last target, or that a socket unit has opened."""
    is_ours = os.environ.pop("LISTEN_PID", "") == str(os.getpid())
    count = int(os.environ.pop("LISTEN_FDS", "0")) * is_ours
    descriptors = list(range(FIRST_PASSED_DESCRIPTOR, FIRST_PASSED_DESCRIPTOR + count))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def notify_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)
