"""The learning switch, and two targets that share its wire stage."""

from ipaddress import ip_address

import finsy as fy
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from ptf_tests.base import (
    GREEN,
    HOST_V4,
    HOST_V6,
    LATENCY,
    RED,
    TARGET_V4,
    TARGET_V6,
    THROUGHPUT,
    Base,
    marked,
    segment,
    turned,
)
from ptf_tests.layers import NVME_TCP_PORT

CELLS_PER_SLOT = 4097
ADDRESSES = {1: (TARGET_V4, TARGET_V6), 2: ("198.51.100.2", "2001:db8:f::2")}
DSCP = {(1, LATENCY): 46, (1, THROUGHPUT): 10, (2, LATENCY): 40, (2, THROUGHPUT): 8}


def mac_of(port):
    return f"02:00:00:00:01:{port:02x}"


def cell(slot, tenant):
    return (slot - 1) * CELLS_PER_SLOT + tenant


class SwitchBase(Base):
    """Hosts are on one port, a target on each of two more, and a bystander on the fourth."""

    def setUp(self):
        super().setUp()
        self.ports = self.hosts, self.target, self.fast, self.pdus
        self.port_of, self.bystander = {1: self.target, 2: self.fast}, self.pdus
        flooding = fy.P4MulticastGroupEntry(1, replicas=self.ports)
        self.control.insert(flooding)
        self.addCleanup(self.control.delete, flooding)
        for port in self.ports:
            self.expect_flooded(port, Ether(src=mac_of(port), dst="ff:ff:ff:ff:ff:ff") / bytes(50))
        for slot in ADDRESSES:
            self.add_target(slot)

    def add_target(self, slot):
        for address in map(ip_address, ADDRESSES[slot]):
            key = {"target": int(address), "target_tcp": NVME_TCP_PORT}
            for way in ("to", "from"):
                table = f"laneway_{way}_target_v{address.version}"
                self.add(table, key, "laneway_nvme_tcp", slot=slot, tenant=cell(slot, 0))
        for lane in (LATENCY, THROUGHPUT):
            for colour in (GREEN, RED):
                granted = lane if colour == GREEN else THROUGHPUT
                key = {"slot": slot, "lane": lane, "colour": colour}
                self.add(
                    "laneway_marking", key, "laneway_mark", lane=granted, dscp=DSCP[slot, granted]
                )

    def classify(self, slot, table, key, tenant):
        arguments = {"tenant": cell(slot, tenant), "lane": LATENCY}
        self.add(f"laneway_{table}", {"slot": slot} | key, "laneway_classify", **arguments)

    def expect_flooded(self, source, frame):
        self.send(source, frame)
        for port in set(self.ports) - {source}:
            self.expect(port, frame)

    def expect_passed(self, source, exit_port, frame, dscp=None):
        frame = frame.copy()
        frame.src, frame.dst = mac_of(source), mac_of(exit_port)
        self.send(source, frame)
        self.expect(exit_port, frame if dscp is None else marked(frame, dscp))

    def command(self, slot, host=HOST_V4, **fields):
        return segment(host, dst=ADDRESSES[slot][":" in host], **fields)

    def expect_class(self, slot, frame, tenant, lane):
        """In both directions."""
        counter = f"laneway_{'latency' if lane == LATENCY else 'throughput'}_frames"
        with self.counting(cell(slot, tenant), **{counter: (2, 2 * len(frame))}):
            self.expect_passed(self.hosts, self.port_of[slot], frame, DSCP[slot, lane])
            self.expect_passed(self.port_of[slot], self.hosts, turned(frame), DSCP[slot, lane])


class AStationIsFloodedForUntilItSpeaks(SwitchBase):
    def runTest(self):
        stranger = "02:00:00:00:02:01"
        frame = Ether(src=mac_of(self.hosts), dst=stranger) / bytes(50)
        self.expect_flooded(self.hosts, frame)
        for port in (self.bystander, self.target):
            answer = Ether(src=stranger, dst=mac_of(self.hosts)) / bytes(50)
            self.send(port, answer)
            self.expect(self.hosts, answer)
            self.send(self.hosts, frame)
            self.expect(port, frame)


class OtherTrafficPassesUnchanged(SwitchBase):
    def runTest(self):
        self.classify(1, "subnet_v4", {"host": "192.0.2.0/24"}, 1)
        datagram = Ether() / IP(src=HOST_V4, dst=TARGET_V4) / UDP(dport=NVME_TCP_PORT) / bytes(30)
        self.expect_passed(self.hosts, self.target, datagram)
        self.expect_passed(self.hosts, self.target, self.command(1, target_tcp=22, tos=0x55))
        self.expect_passed(self.hosts, self.bystander, segment(dst="198.51.100.9", tos=0x55))


class OneHostIsAnotherTenantToEachTarget(SwitchBase):
    def runTest(self):
        self.classify(1, "subnet_v4", {"host": "192.0.2.0/24"}, 7)
        self.classify(2, "subnet_v6", {"host_high": (0x20010DB8 << 32, 32)}, 7)
        self.classify(2, "vlan", {"vlan": 20}, 8)
        self.expect_class(1, self.command(1), 7, LATENCY)
        self.expect_class(2, self.command(2), 0, THROUGHPUT)
        self.expect_class(1, self.command(1, HOST_V6, vlan=20), 0, THROUGHPUT)
        self.expect_class(2, self.command(2, HOST_V6), 7, LATENCY)
        self.expect_class(2, self.command(2, vlan=20), 8, LATENCY)


class ARateBindsOnlyItsOwnTargetsTenant(SwitchBase):
    def runTest(self):
        for slot in ADDRESSES:
            self.classify(slot, "subnet_v4", {"host": "192.0.2.0/24"}, 1)
        burst = 2 * len(self.command(2))
        self.control.set_meter("laneway_tenant_rate", cell(2, 1), (1, burst, 1, burst))
        self.addCleanup(self.control.set_meter, "laneway_tenant_rate", cell(2, 1))
        self.expect_class(2, self.command(2), 1, LATENCY)
        self.expect_class(2, self.command(2), 1, THROUGHPUT)
        self.change(
            "laneway_marking", {"slot": 2, "lane": LATENCY, "colour": RED}, "laneway_discard"
        )
        frame = self.command(2)
        frame.src, frame.dst = mac_of(self.hosts), mac_of(self.port_of[2])
        self.expect_dropped(self.hosts, frame)
        for _ in range(3):
            self.expect_class(1, self.command(1), 1, LATENCY)


class TheChecksumIsRightForEveryOldValue(SwitchBase):
    def runTest(self):
        for tos in range(256):
            self.expect_passed(
                self.hosts, self.target, self.command(1, tos=tos), DSCP[1, THROUGHPUT]
            )
