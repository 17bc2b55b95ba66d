"""Veth pairs, which need root."""

from contextlib import contextmanager
from pathlib import Path

from laneway.lab.namespaces import returning, run


def prepare(name, address=None, mtu=1500):
    """As in docs/how-to/p4-switch.md. With no address, the kernel keeps off the wire."""
    run(f"ethtool -K {name} tx off tso off gso off gro off")
    if not address:
        Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
    run(f"ip link set {name} mtu {mtu} arp {'on' if address else 'off'} up")
    if address:
        run(f"ip address add {address} dev {name}" + " nodad" * (":" in address))


@contextmanager
def veth_pair(near, far, address=None, far_namespace=None, mtu=1500):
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
