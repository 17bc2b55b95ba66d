"""The suites on DPDK ports, and their rigs."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from laneway import paths
from laneway.config.schema import Port
from laneway.lab import sandbox, veth
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import LANEWAY, SPDK, Peer, Peers
from laneway.lab.benchmark.rows import Entry, Row, Suite, both, loads, ours
from laneway.lab.veth import Topology

SOCKET, AF_PACKET = "socket", "af_packet"
VETH_PEERS = {"af_xdp": LANEWAY, AF_PACKET: AF_PACKET, SOCKET: SOCKET}


def port_of(device: str, address: str, gateway: str | None = None) -> Mapping[str, object]:
    return {"name": "lab", "device": device, "addresses": f"{address}/24", "gateway": gateway or []}


@contextmanager
def memif_rig() -> Iterator[Peers]:
    with ExitStack() as stack:
        device = f"memif:{stack.enter_context(tempfile.TemporaryDirectory())}/memif.sock"
        peer = peers.laneway_peer(stack, veth.TARGET, ports=[port_of(device, veth.TARGET)])
        running = {LANEWAY: replace(peer, port=Port.model_validate(port_of(device, veth.HOST)))}
        if shutil.which("nvmf_tgt"):
            running[SPDK] = stack.enter_context(peers.spdk_peer(sandbox.LOOPBACK))
        yield peers.fill(running, "lab")


@contextmanager
def veth_rig(make_topology: Callable[[], AbstractContextManager[Topology]]) -> Iterator[Peers]:
    """A topology for each, all alike: a port takes every frame of its interface."""
    with ExitStack() as stack:
        running = {}
        for driver, name in VETH_PEERS.items():
            topology = stack.enter_context(make_topology())
            gateway = veth.ROUTER if topology.router else None
            ports = [port_of(f"{driver}:{veth.INTERFACE}", veth.TARGET, gateway)]
            if driver == SOCKET:
                veth.give_address(topology.targets, veth.TARGET, gateway)
                ports.clear()
            with topology.targets.entered():
                peer = peers.laneway_peer(stack, veth.TARGET, ports=ports)
            running[name] = replace(peer, topology=topology)
        yield peers.fill(running, "lab")


def on_each(measure: Measure) -> Row:
    return {driver: Entry(name, measure) for driver, name in VETH_PEERS.items()}


def impaired(inner: Measure, lost_share: float, late_share: float) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        assert peer.topology
        with veth.impaired(peer.topology, lost_share, late_share):
            return inner(peer, seconds)

    return measure


def memif_suite(lacks: list[str]) -> Suite:
    shapes = (4, "read write", 128), (128, "read write", 128), (4, "read write", 1)
    rows = {name: both(m.alone(each)) for name, each in loads(*shapes)}
    rows["4 busy connections"] = {
        "among 256": ours(m.among_silent(256)),
        "alone": ours(m.among_silent(4)),
    }
    rows["a quiet tenant alone"] = both(m.beside(busy(), busy_count=0))
    for name, each in loads((4, "read write", 128), (128, "read write", 128)):
        rows[f"beside four of {name}"] = both(m.beside(each))
    title = "memif at both ends, beside SPDK on loopback"
    return Suite("memif", title, rows, rig=memif_rig, lacks=lacks)


def veth_suite(lacks: list[str]) -> Suite:
    shapes = (4, "read write", 128), (128, "read", 128), (4, "read", 1)
    rows = {name: on_each(m.alone(each)) for name, each in loads(*shapes)}
    rows["beside four of 4 KiB read, depth 128"] = on_each(m.beside(busy()))
    rig = partial(veth_rig, veth.direct)
    return Suite(
        "veth", "A kernel host on a veth, MTU 1500, no offloads", rows, rig=rig, lacks=lacks
    )


def lossy_suite(lacks: list[str]) -> Suite:
    faults = {"no fault": (0.0, 0.0), "1% lost": (0.01, 0.0), "1% overtaken": (0.0, 0.01)}
    rows = {
        f"{fault}, {name}": on_each(impaired(m.alone(each), *shares))
        for fault, shares in faults.items()
        for name, each in loads((128, "read write", 16))
    }
    rig = partial(veth_rig, veth.routed)
    return Suite("lossy", "Through a router that harms frames", rows, rig=rig, lacks=lacks)


def port_suites() -> list[Suite]:
    lacks = [] if paths.has_program(paths.TCP_STACK) else ["`make tcp-stack`"]
    more = [] if os.geteuid() == 0 and shutil.which("tc") else ["root, and tc"]
    return [memif_suite(lacks), veth_suite(lacks + more), lossy_suite(lacks + more)]
