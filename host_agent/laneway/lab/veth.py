"""Veth links between a target's and a host's network namespace, for labs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from laneway.lab.namespaces import Namespace, run

INTERFACE = "lab"  # at both ends
TARGET, HOST = "192.0.2.1", "192.0.2.2"
ROUTER, ROUTER_FAR_SIDE, FAR_HOST = "192.0.2.254", "198.51.100.254", "198.51.100.2"
ROUTER_INTERFACES = ("to-target", "to-host")
LOAD_RANDOM_WORD = "32 0 0 4294963256"  # classic BPF, as tc reads it


@dataclass(frozen=True)
class Topology:
    targets: Namespace
    hosts: Namespace
    router: Namespace | None = None


def prepare(interface: str) -> None:
    run(f"ethtool -K {interface} tx off tso off gso off gro off txvlan off")
    run(f"ip link set dev {interface} up")


def join(ends: dict[Namespace, str], mtu: int = 1500, queue_count: int = 1) -> None:
    """A veth pair without offloads, so that its frames are as on a wire."""
    (near, near_name), (far, far_name) = ends.items()
    shape = f"mtu {mtu} numtxqueues {queue_count} numrxqueues {queue_count}"
    with near.entered():
        peer = f"peer name {far_name} {shape} netns {far.path}"
        run(f"ip link add name {near_name} {shape} type veth {peer}")
    for namespace, name in ends.items():
        with namespace.entered():
            prepare(name)


def give_address(namespace: Namespace, address: str, gateway: str | None = None) -> None:
    with namespace.entered():
        run(f"ip address add {address}/24 dev {INTERFACE}")
        if gateway:
            run(f"ip route add default via {gateway}")


@contextmanager
def direct(mtu: int = 1500, queue_count: int = 1) -> Iterator[Topology]:
    """The host is at HOST. The target's end has no address yet."""
    with closing(Namespace()) as targets, closing(Namespace()) as hosts:
        join({targets: INTERFACE, hosts: INTERFACE}, mtu, queue_count)
        give_address(hosts, HOST)
        yield Topology(targets, hosts)


@contextmanager
def routed() -> Iterator[Topology]:
    """The host is at FAR_HOST, behind ROUTER. The target's end has no address yet."""
    with ExitStack() as stack:
        targets, hosts, router = (stack.enter_context(closing(Namespace())) for _ in range(3))
        for end, name, address in zip(
            (targets, hosts), ROUTER_INTERFACES, (ROUTER, ROUTER_FAR_SIDE), strict=True
        ):
            join({router: name, end: INTERFACE})
            with router.entered():
                run(f"ip address add {address}/24 dev {name}")
        with router.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        give_address(hosts, FAR_HOST, ROUTER_FAR_SIDE)
        yield Topology(targets, hosts, router)


def impair(interface: str, lost_share: float, late_share: float) -> None:
    """With htb, because many kernels lack netem. Class 2 holds nothing, and class 3 is slow."""
    run(f"tc qdisc add dev {interface} root handle 1: htb default 1")
    for number, rate in enumerate(("100gbit burst 1m", "100gbit", "20mbit burst 1 cburst 1"), 1):
        run(f"tc class add dev {interface} classid 1:{number} htb rate {rate} quantum 60000")
    run(f"tc qdisc add dev {interface} parent 1:2 pfifo limit 0")
    lost_below, late_below = (int(share * 2**32) for share in (lost_share, lost_share + late_share))
    returns = [f"6 0 0 {1 << 16 | number}" for number in (2, 3, 1)]
    program = [
        LOAD_RANDOM_WORD,
        f"53 1 0 {lost_below}",
        returns[0],
        f"53 1 0 {late_below}",
        *returns[1:],
    ]
    bytecode = ",".join([str(len(program)), *program])
    run(f"tc filter add dev {interface} parent 1: bpf bytecode", bytecode)


@contextmanager
def impaired(topology: Topology, lost_share: float = 0, late_share: float = 0) -> Iterator[None]:
    """The router loses some frames each way, and lets others be overtaken."""
    assert topology.router
    with topology.router.entered():
        for interface in ROUTER_INTERFACES:
            impair(interface, lost_share, late_share)
    try:
        yield
    finally:
        with topology.router.entered():
            for interface in ROUTER_INTERFACES:
                run(f"tc qdisc del dev {interface} root")
