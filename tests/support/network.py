"""A network between a host and its target that can fail without telling either."""

import socket
import threading
from contextlib import suppress

from laneway.lab.sandbox import LOOPBACK


class Wire:
    """One connection. While it is held, what the host sends waits here, and nothing comes back."""

    def __init__(self, network, near):
        self.network, self.near = network, near
        self.far = socket.create_connection((LOOPBACK, network.destination))
        self.is_held, self.held = False, b""
        self.ended = False  # by the target
        network.wires.append(self)
        for end, carry in (self.near, self.carry_up), (self.far, self.carry_down):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pump, args=(end, carry), daemon=True).start()

    def pump(self, source, carry):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                carry(data)
        self.ended |= source is self.far
        if not self.is_held:
            self.close()

    def carry_up(self, data):
        if self.network.fatal_bytes and self.network.fatal_bytes in data:
            raise ConnectionError
        if self.is_held:
            self.held += data
        else:
            self.far.sendall(data)

    def carry_down(self, data):
        if not self.is_held:
            self.near.sendall(self.network.rewrite(data))

    def deliver(self):
        with suppress(OSError):
            self.far.sendall(self.held)

    def close(self, *ends):
        for end in ends or (self.near, self.far):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


class Network:
    def __init__(self, destination):
        self.destination, self.wires = destination, []
        self.fatal_bytes = b""  # a connection ends when the host sends these
        self.rewrite = bytes  # for what the target sends
        self.listener = socket.create_server((LOOPBACK, 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        for wire in self.wires:
            wire.close()

    def accept(self):
        with suppress(OSError):
            while True:
                Wire(self, self.listener.accept()[0])

    def url(self, nqn):
        return f"nvme+tcp://{LOOPBACK}:{self.listener.getsockname()[1]}/{nqn}?path=tcp"

    def hold(self):
        """Holds the present connections, and returns them. New ones work."""
        wires, self.wires = self.wires, []
        for wire in wires:
            wire.is_held = True
        return wires

    def reset(self):
        for wire in self.hold():
            wire.close()
