"""What the wire stage takes for NVMe/TCP, and what it leaves alone."""

from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6ND_NS,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
)
from scapy.layers.l2 import ARP, Dot1Q

from ptf_tests.base import (
    HOST_V4,
    HOST_V6,
    LATENCY,
    TARGET_V4,
    TARGET_V6,
    WireBase,
    ethernet,
    segment,
)
from ptf_tests.layers import NVME_TCP_PORT

IPV4 = IP(src=HOST_V4, dst=TARGET_V4, tos=0xB9)
IPV6 = IPv6(src=HOST_V6, dst=TARGET_V6, tc=0xB9)
NVME = TCP(dport=NVME_TCP_PORT)


class ParsingBase(WireBase):
    """Every host is a latency tenant, so a frame that was taken for NVMe/TCP stands out."""

    def setUp(self):
        super().setUp()
        self.classify("subnet_v4", {"host": (0, 0)}, 1)
        self.classify("subnet_v6", {"host_high": (0, 0)}, 1)


class OtherTrafficPassesUnchanged(ParsingBase):
    def runTest(self):
        bodies = (
            ARP(hwsrc="02:00:00:00:00:01", psrc=HOST_V4, pdst=TARGET_V4),
            IPV4 / ICMP(),
            IPV4 / UDP(dport=NVME_TCP_PORT),
            IPV4 / TCP(dport=22),
            IPV6 / ICMPv6ND_NS(tgt=TARGET_V6),
            IPV6 / ICMPv6EchoRequest(),
            IPV6 / TCP(dport=22),
        )
        frames = [link / body for link in (ethernet(), ethernet() / Dot1Q()) for body in bodies]
        frames += [ethernet(type=0x88CC) / bytes(50), ethernet() / Dot1Q() / Dot1Q() / IPV4 / NVME]
        self.expect_unchanged(*frames)
        for frame in frames:
            self.send(self.target, frame)
            self.expect(self.hosts, frame)


class EveryLengthOfIpv4OptionsIsSteppedOver(ParsingBase):
    def runTest(self):
        for words in range(1, 11):
            self.expect_class(segment(options=[IPOption_NOP()] * 4 * words), 1, LATENCY)


class TcpOptionsAndAFullFrameAreKept(ParsingBase):
    def runTest(self):
        tcp = TCP(dport=NVME_TCP_PORT, options=[("Timestamp", (1, 2)), ("SAck", (3, 4))])
        frame = ethernet() / Dot1Q() / IPV4 / tcp
        self.expect_class(frame / (b"\xa5" * (1518 - len(frame))), 1, LATENCY)


class NoFragmentGetsPriority(ParsingBase):
    def runTest(self):
        # Later pieces begin with bytes that look like the ports.
        lookalike = bytes(NVME)[:4] * 30
        self.expect_unchanged(
            *(ethernet() / piece for piece in fragment(IPV4 / NVME / lookalike, 48)),
            ethernet() / IPV6 / IPv6ExtHdrFragment(m=1) / NVME,
            ethernet() / IPV6 / IPv6ExtHdrFragment(nh=6, offset=8) / lookalike,
        )


class AnOddIpHeaderIsOtherTraffic(ParsingBase):
    def runTest(self):
        self.expect_unchanged(
            segment(ihl=4),
            segment(version=5),
            segment(HOST_V6, version=4),
            ethernet() / IPV6 / IPv6ExtHdrDestOpt() / NVME,
        )


class AFrameCutInsideAHeaderIsDropped(ParsingBase):
    def runTest(self):
        # A link that pads short frames leaves nothing cut, and fails this case.
        options = [IPOption_NOP()] * 8
        for frame in (segment(), segment(vlan=1, options=options), segment(HOST_V6, vlan=1)):
            parsed_bytes = len(frame) - len(frame[TCP]) + 4
            self.expect_dropped(self.hosts, *(bytes(frame)[:n] for n in range(14, parsed_bytes)))
        whole = segment(tos=46 << 2)
        self.send(self.hosts, bytes(whole)[:38])
        self.expect(self.fast, bytes(whole)[:38])
