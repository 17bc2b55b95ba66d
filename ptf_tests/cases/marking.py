"""Meters, DSCP and steering."""

from scapy.layers.inet import IP

from ptf_tests.base import (
    GREEN,
    HOST_V6,
    LATENCY,
    OTHER,
    RED,
    THROUGHPUT,
    YELLOW,
    WireBase,
    marked,
    segment,
)

TENANT, NEIGHBOUR = 1, 2
FRAME = segment() / bytes(1000)


class MeteredBase(WireBase):
    """Buckets that hold two and four frames, and take minutes to gain another."""

    def setUp(self):
        super().setUp()
        self.classify("subnet_v4", {"host": "192.0.2.0/24"}, TENANT)
        self.classify("subnet_v4", {"host": "203.0.113.0/24"}, NEIGHBOUR)
        self.control.set_meter("tenant_rate", TENANT, (1, 2 * len(FRAME), 1, 4 * len(FRAME)))
        self.addCleanup(self.control.set_meter, "tenant_rate", TENANT)


class ALatencyTenantOverItsRateIsDemoted(MeteredBase):
    def runTest(self):
        counts = {"latency_frames": 2, "throughput_frames": 4}
        with self.counting(TENANT, over_rate_frames=4, demoted_frames=4, **counts):
            for colour in (GREEN, GREEN, YELLOW, YELLOW, RED, RED):
                self.expect_marked(FRAME, LATENCY, colour)
        self.expect_class(segment("203.0.113.1"), NEIGHBOUR, LATENCY)


class WithoutARateNothingIsDemoted(MeteredBase):
    def runTest(self):
        self.control.set_meter("tenant_rate", TENANT)
        with self.counting(TENANT, over_rate_frames=0, demoted_frames=0):
            for _ in range(6):
                self.expect_marked(FRAME, LATENCY)


class TheControllerDecidesWhatRedMeans(MeteredBase):
    def runTest(self):
        self.change("subnet_v4", {"host": "192.0.2.0/24"}, "classify", tenant=1, lane=THROUGHPUT)
        with self.counting(TENANT, over_rate_frames=4, demoted_frames=0, throughput_frames=5):
            for colour in (GREEN, GREEN, YELLOW, YELLOW, RED):
                self.expect_marked(FRAME, THROUGHPUT, colour)
            self.change("marking", {"lane": THROUGHPUT, "colour": RED}, "discard")
            self.send(self.hosts, FRAME)
            self.expect_marked(segment(HOST_V6), THROUGHPUT)


class WithoutAMarkingRuleTheDscpStays(WireBase):
    def runTest(self):
        self.classify("subnet_v4", {"host": "192.0.2.0/24"}, TENANT)
        self.remove("marking", {"lane": LATENCY, "colour": GREEN})
        self.send(self.hosts, segment(tos=0x55))
        self.expect(self.target, segment(tos=0x55))


class FieldsNarrowerThanAByteKeepTheirPlaces(WireBase):
    def runTest(self):
        self.classify("vlan", {"vlan": 1}, TENANT)
        frame = segment(vlan=1, tos=1, flags="DF")
        wanted = bytes(marked(frame, 46))
        assert (wanted[18], wanted[19], wanted[24:26]) == (0x45, 0xB9, b"\x40\x00")
        self.send(self.hosts, frame)
        self.expect(self.fast, wanted)
        for traffic_class in (0, 1, 2, 3, 0xFF):
            self.expect_marked(segment(HOST_V6, vlan=1, tc=traffic_class, fl=0xFFFFF), LATENCY)


class TheChecksumIsRightForEveryOldValue(WireBase):
    def runTest(self):
        for tos in range(256):
            self.expect_marked(segment(tos=tos), THROUGHPUT)


class TheChecksumIsRightWhereItWraps(WireBase):
    def runTest(self):
        for tos in (0, 0xFF):
            # The identification that makes the checksum 0, before marking and after.
            for frame in (segment(tos=tos, id=0), marked(segment(tos=tos, id=0), 10)):
                wrapping = IP(bytes(frame[IP])).chksum
                for step in (-1, 0, 1):
                    self.expect_marked(segment(tos=tos, id=wrapping + step), THROUGHPUT)


class ABadChecksumStaysBad(WireBase):
    def runTest(self):
        right, then = (IP(bytes(each[IP])).chksum for each in (segment(), marked(segment(), 10)))
        self.send(self.hosts, segment(chksum=right + 1))
        self.expect(self.target, segment(tos=10 << 2, chksum=then + 1))


class AFrameNeedsARoleAndAWayOut(WireBase):
    def runTest(self):
        self.steer(self.fast, THROUGHPUT, self.hosts)
        self.expect_dropped(self.fast, segment())
        self.remove("steering", {"port": self.hosts, "verdict": OTHER})
        self.expect_dropped(self.hosts, segment(target_tcp=22))
        self.expect_marked(segment(), THROUGHPUT)
