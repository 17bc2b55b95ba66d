"""Network namespaces for labs. They need root, and do not outlive the process."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def run(command: str, *whole_arguments: str) -> None:
    subprocess.run([*command.split(), *whole_arguments], check=True, stdout=subprocess.DEVNULL)


@contextmanager
def returning() -> Iterator[None]:
    with Path(OWN_NAMESPACE).open() as home:
        try:
            yield
        finally:
            checked(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self) -> None:
        with returning():
            checked(libc.unshare(CLONE_NEWNET))
            self.fd = os.open(OWN_NAMESPACE, os.O_RDONLY)
            run("ip link set lo up")
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread, and so whatever it starts meanwhile."""
        with returning():
            checked(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def close(self) -> None:
        os.close(self.fd)
