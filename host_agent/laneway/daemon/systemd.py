"""Tells systemd, if that started us, when hosts can connect."""

import os
import socket
from contextlib import suppress


def notify_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)
