"""Network namespaces and veth pairs. All of it needs root, and none of it outlives the process."""

import ctypes
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def run(command):
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)


@contextmanager
def returning():
    with Path(OWN_NAMESPACE).open() as home:
        try:
            yield
        finally:
            checked(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self):
        with returning():
            checked(libc.unshare(CLONE_NEWNET))
            self.fd = os.open(OWN_NAMESPACE, os.O_RDONLY)
            run("ip link set lo up")
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"

    @contextmanager
    def entered(self):
        """Moves this thread, and so whatever it starts meanwhile."""
        with returning():
            checked(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def close(self):
        os.close(self.fd)


def prepare(name, address=None, mtu=1500):
    """The set-up that docs/p4-devices.md gives. With no address, the kernel keeps off the wire."""
    run(f"ethtool -K {name} tx off tso off gso off gro off")
    if not address:
        Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
    run(f"ip link set {name} mtu {mtu} arp {'on' if address else 'off'} up")
    if address:
        run(f"ip address add {address} dev {name}" + " nodad" * (":" in address))


@contextmanager
def cable(near, far, address=None, far_namespace=None, mtu=1500):
    """A veth pair. `address` is the far end's."""
    elsewhere = f" netns {far_namespace.path}" if far_namespace else ""
    run(f"ip link add {near} type veth peer name {far}{elsewhere}")
    try:
        prepare(near, mtu=mtu)
        with far_namespace.entered() if far_namespace else returning():
            prepare(far, address, mtu)
        yield
    finally:
        run(f"ip link delete {near}")
