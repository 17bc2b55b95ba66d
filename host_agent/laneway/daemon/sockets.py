"""The sockets on which the agent listens."""

import os
import selectors
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from laneway.config.values import Address


@contextmanager
def listening_privately(path: Path) -> Iterator[socket.socket]:
    """For our own user alone."""
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        os.fchmod(listener.fileno(), 0o600)  # the file takes this mode, so it is never open
        listener.bind(str(path))
        listener.listen(socket.SOMAXCONN)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def listen_at(address: Address) -> socket.socket:
    family = socket.AF_INET if address.host.version == 4 else socket.AF_INET6
    return socket.create_server((str(address.host), address.port), family=family)


def cause_of(error: OSError) -> str | None:
    """Without the address, which create_server adds."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror


def await_caller(listener: socket.socket) -> None:
    with selectors.PollSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        selector.select()
