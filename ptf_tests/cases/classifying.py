"""Which tenant and lane a frame on the wire gets."""

from ipaddress import ip_address

from ptf_tests.base import (
    HOST_TCP,
    HOST_V4,
    HOST_V6,
    LATENCY,
    TARGET_V4,
    TARGET_V6,
    THROUGHPUT,
    WireBase,
    segment,
)
from ptf_tests.layers import NVME_TCP_PORT

NOBODY = 0
TCP_PORTS = {"host_tcp": HOST_TCP, "target_tcp": NVME_TCP_PORT}
HOST_HIGH, HOST_LOW = divmod(int(ip_address(HOST_V6)), 1 << 64)
TARGET_HIGH, TARGET_LOW = divmod(int(ip_address(TARGET_V6)), 1 << 64)
FLOW_V4 = {"host": HOST_V4, "target": TARGET_V4} | TCP_PORTS
FLOW_V6 = {"host_high": HOST_HIGH, "host_low": HOST_LOW} | TCP_PORTS
FLOW_V6 |= {"target_high": TARGET_HIGH, "target_low": TARGET_LOW}


class WithoutARuleAFlowHasNoPriority(WireBase):
    def runTest(self):
        self.expect_class(segment(), NOBODY, THROUGHPUT)
        self.expect_class(segment(HOST_V6, vlan=5), NOBODY, THROUGHPUT)


class AFlowsEntryMatchesThatFlowAlone(WireBase):
    def runTest(self):
        self.add("listener", {"target_tcp": 8009}, "nvme_tcp")
        self.classify("flow_v4", FLOW_V4, 1)
        self.classify("flow_v6", FLOW_V6, 255)
        self.expect_class(segment(), 1, LATENCY)
        self.expect_class(segment(HOST_V6), 255, LATENCY)
        for other in (
            segment("192.0.2.78"),
            segment(dst="198.51.100.2"),
            segment("2001:db8:a:b:8000::78"),
            segment("2001:db8:a:c:8000::77"),
            segment(HOST_V6, dst="2001:db8:f::2"),
            segment(HOST_V6, dst="2001:db8:e::1"),
            *(segment(host, host_tcp=HOST_TCP + 1) for host in (HOST_V4, HOST_V6)),
            *(segment(host, target_tcp=8009) for host in (HOST_V4, HOST_V6)),
        ):
            self.expect_class(other, NOBODY, THROUGHPUT)


class AHostCannotPassForAnotherFlowsTarget(WireBase):
    def runTest(self):
        self.classify("flow_v4", FLOW_V4, 1)
        self.expect_unchanged(segment(TARGET_V4, NVME_TCP_PORT, HOST_TCP, dst=HOST_V4))


class TheLongestIpv4PrefixWins(WireBase):
    def runTest(self):
        self.classify("subnet_v4", {"host": "192.0.2.64/27"}, 2)
        self.classify("subnet_v4", {"host": "192.0.2.77/32"}, 3, THROUGHPUT)
        self.classify("subnet_v4", {"host": "192.0.0.0/12"}, 4)
        self.expect_class(segment(), 3, THROUGHPUT)
        self.expect_class(segment("192.0.2.95"), 2, LATENCY)
        self.expect_class(segment("192.0.2.96"), 4, LATENCY)
        self.expect_class(segment("203.0.113.1"), NOBODY, THROUGHPUT)
        self.classify("subnet_v4", {"host": "0.0.0.0/0"}, 5)
        self.remove("subnet_v4", {"host": "192.0.2.77/32"})
        self.expect_class(segment("203.0.113.1"), 5, LATENCY)
        self.expect_class(segment(), 2, LATENCY)


class TheLongestIpv6PrefixWins(WireBase):
    def runTest(self):
        self.classify("subnet_v6", {"host_high": (HOST_HIGH >> 32 << 32, 32)}, 2)
        self.classify("subnet_v6", {"host_high": (HOST_HIGH, 64)}, 3)
        self.classify("subnet_v6_long", {"host_high": HOST_HIGH, "host_low": (1 << 63, 1)}, 4)
        self.classify("subnet_v6_long", {"host_high": HOST_HIGH, "host_low": (HOST_LOW, 64)}, 5)
        for host, tenant in {
            HOST_V6: 5,
            "2001:db8:a:b:8000::78": 4,
            "2001:db8:a:b::77": 3,
            "2001:db8:a:c:8000::77": 2,
        }.items():
            self.expect_class(segment(host), tenant, LATENCY)
        self.expect_class(segment("3fff::77"), NOBODY, THROUGHPUT)


class AVlanNamesATenant(WireBase):
    def runTest(self):
        self.classify("vlan", {"vlan": 4094}, 6)
        self.expect_class(segment(vlan=4094), 6, LATENCY)
        self.expect_class(segment(HOST_V6, vlan=4094), 6, LATENCY)
        self.expect_class(segment(vlan=4093), NOBODY, THROUGHPUT)
        self.expect_class(segment(), NOBODY, THROUGHPUT)


class ADscpIsBelievedOnlyOnATrustedPort(WireBase):
    def runTest(self):
        claims = segment(tos=46 << 2 | 2), segment(HOST_V6, tc=46 << 2 | 1)
        self.classify("trusted_dscp", {"port": self.fast, "dscp": 46}, 7)
        for frame in claims:
            self.expect_class(frame, NOBODY, THROUGHPUT)
        for port in (self.hosts, self.target):
            self.classify("trusted_dscp", {"port": port, "dscp": 46}, 7)
        for frame in claims:
            self.expect_class(frame, 7, LATENCY)
        self.expect_class(segment(tos=47 << 2), NOBODY, THROUGHPUT)


class FlowBeatsSubnetBeatsVlanBeatsDscp(WireBase):
    def runTest(self):
        for port in (self.hosts, self.target):
            self.classify("trusted_dscp", {"port": port, "dscp": 0}, 1)
        rules = (
            [("vlan", {"vlan": 9})],
            [
                ("subnet_v4", {"host": "192.0.2.0/24"}),
                ("subnet_v6", {"host_high": (HOST_HIGH, 64)}),
            ],
            [("flow_v4", FLOW_V4), ("flow_v6", FLOW_V6)],
        )
        for tenant, added in enumerate(rules, start=2):
            lane = LATENCY if tenant % 2 else THROUGHPUT
            for table, key in added:
                self.classify(table, key, tenant, lane)
            self.expect_class(segment(vlan=9), tenant, lane)
            self.expect_class(segment(HOST_V6, vlan=9), tenant, lane)
