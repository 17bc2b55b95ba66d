"""Passes a host's connections on to a target, and notes its I/O commands in order."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

CAPSULE_COMMAND, FABRICS = 4, 0x7F
OPERATIONS = {0: "flush", 1: "write", 2: "read", 8: "zero"}


class Command(NamedTuple):
    operation: str
    offset: int
    bytes: int
    latency: bool
    fua: bool


def note_commands(host, target, commands):
    is_io_queue = False
    with host.makefile("rb") as stream, suppress(OSError):
        while pdu := stream.read(8):
            pdu += stream.read(struct.unpack_from("<I", pdu, 4)[0] - 8)
            if pdu[0] == CAPSULE_COMMAND and pdu[8] == FABRICS and pdu[12] == 1:
                is_io_queue = struct.unpack_from("<H", pdu, 50)[0] > 0
            elif pdu[0] == CAPSULE_COMMAND and is_io_queue:
                block, count, flags = struct.unpack_from("<QHH", pdu, 48)
                shape = block * 512, (count + 1) * 512, bool(pdu[19] & 2), bool(flags & 0x4000)
                commands.append(Command(OPERATIONS[pdu[8]], *shape))
            target.sendall(pdu)
        target.shutdown(socket.SHUT_WR)


def pass_connection(host, port, commands):
    with host, socket.create_connection(("127.0.0.1", port)) as target, suppress(OSError):
        for each in host, target:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=note_commands, args=(host, target, commands), daemon=True).start()
        while data := target.recv(1 << 20):
            host.sendall(data)


@contextmanager
def relay(target):
    """Yields a URL of the volume "scratch", whose blocks must be 512 bytes, and the commands."""
    commands = []

    def accept():
        with suppress(OSError):
            while True:
                arguments = server.accept()[0], target.port, commands
                threading.Thread(target=pass_connection, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield (
                f"nvme+tcp://127.0.0.1:{server.getsockname()[1]}/{target.nqn()}?path=tcp",
                commands,
            )
        finally:
            server.shutdown(socket.SHUT_RDWR)
