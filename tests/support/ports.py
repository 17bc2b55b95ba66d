"""Targets on DPDK ports, and a host that is nothing but frames."""

import json
import socket

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from laneway import paths
from laneway.lab import veth
from support.devices import raw_socket
from support.target import perf, volume

STACK = pytest.mark.skipif(
    not paths.has_program(paths.TCP_STACK), reason="NOT RUN: ports need `make tcp-stack`"
)
NEEDS = [pytest.mark.needs("root", "ethtool"), STACK]
DRIVERS = "af_xdp", "af_packet"


def port(device, **keys):
    keys = {"name": "lab", "device": device, "addresses": [f"{veth.TARGET}/24"]} | keys
    return "\n[[port]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def serve_on(
    serve, topology, driver="af_xdp", tables=None, hosts=(veth.TARGET,), cores=None, **keys
):
    keys |= {"gateway": veth.ROUTER} if topology.router else {}
    with topology.targets.entered():
        tables = (tables or volume()) + port(f"{driver}:{veth.INTERFACE}", **keys)
        return serve(tables, hosts=hosts, cores=cores)


def port_status(target):
    return target.call("laneway_get_status")["ports"][0]


def verified_io(url, *options, size="64k", runtime=0.3):
    shape = "--rw", "randrw", "--bs", size, "--iodepth", 8, "--size", "4M", "--verify"
    report = perf(url, *shape, *options, runtime=runtime)
    assert (report["errors"], report["verified"] > 0) == (0, True)
    return report


class FrameHost:
    """It has an address of its own, so that the kernel beside it resets none of its calls."""

    MAC, ADDRESS = "02:00:00:00:00:09", "192.0.2.9"

    def __init__(self, target, vlan=None):
        self.raw, self.tcp_port, self.vlan = raw_socket(veth.INTERFACE), target.port, vlan
        self.raw.settimeout(20)
        self.target_mac = "ff:ff:ff:ff:ff:ff"
        self.send(self.link() / ARP(hwsrc=self.MAC, psrc=self.ADDRESS, pdst=veth.TARGET))
        self.target_mac = self.receive(ARP).hwsrc

    def link(self):
        header = Ether(src=self.MAC, dst=self.target_mac)
        return header / Dot1Q(vlan=self.vlan) if self.vlan else header

    def segment(self, source=ADDRESS, **fields):
        fields = {"dport": self.tcp_port} | fields
        return self.link() / IP(src=source, dst=veth.TARGET) / TCP(**fields)

    def send(self, frame):
        self.raw.send(bytes(frame))

    def receive(self, layer):
        while True:
            data, (*_, kind, _, _) = self.raw.recvfrom(2048)
            frame = Ether(data)
            if kind != socket.PACKET_OUTGOING and frame.dst == self.MAC and layer in frame:
                return frame[layer]

    def close(self):
        self.raw.close()
