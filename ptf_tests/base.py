"""What every case has: a clean device, four ports, and exact comparison of frames."""

from contextlib import contextmanager
from functools import cache

import ptf
from ptf import testutils
from ptf.base_tests import BaseTest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from ptf_tests.control import Control, entry
from ptf_tests.layers import NVME_TCP_PORT, Command, Pdu

TO_HOST, LATENCY, THROUGHPUT, OTHER = 1, 2, 3, 4
GREEN, YELLOW, RED = range(3)
# Each lane and colour gets its own DSCP, so that a frame shows what was made of it.
DSCP = {
    (LATENCY, GREEN): 46,
    (LATENCY, YELLOW): 26,
    (LATENCY, RED): 18,
    (THROUGHPUT, GREEN): 10,
    (THROUGHPUT, YELLOW): 12,
    (THROUGHPUT, RED): 14,
}
HOST_V4, TARGET_V4 = "192.0.2.77", "198.51.100.1"
HOST_V6, TARGET_V6 = "2001:db8:a:b:8000::77", "2001:db8:f::1"
HOST_TCP = 50000
ARRIVAL_TIMEOUT_S = 10
SILENCE_S = 0.1
MIN_FRAME_BYTES = 60


@cache
def connect():
    parameters = testutils.test_params_get()
    return Control(*(parameters[name] for name in ("address", "device_id", "p4info", "binary")))


def ethernet(**fields):
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02", **fields)


def segment(host=HOST_V4, host_tcp=HOST_TCP, target_tcp=NVME_TCP_PORT, vlan=None, **ip_fields):
    """A host's command on its way to the target."""
    link = ethernet() if vlan is None else ethernet() / Dot1Q(vlan=vlan, prio=5)
    layer, target = (IPv6, TARGET_V6) if ":" in host else (IP, TARGET_V4)
    network = layer(**{"src": host, "dst": target} | ip_fields)
    return link / network / TCP(sport=host_tcp, dport=target_tcp, flags="PA") / Pdu() / Command()


def network_of(frame):
    return frame[IP] if IP in frame else frame[IPv6]


def turned(frame):
    """The same flow, from the target."""
    frame = frame.copy()
    network, tcp = network_of(frame), frame[TCP]
    network.src, network.dst, tcp.sport, tcp.dport = network.dst, network.src, tcp.dport, tcp.sport
    return frame


def marked(frame, dscp):
    """Scapy computes the checksum afresh."""
    frame = frame.copy()
    field = "tos" if IP in frame else "tc"
    setattr(network_of(frame), field, dscp << 2 | getattr(network_of(frame), field) & 3)
    return frame


class Base(BaseTest):
    """Hosts, the target and its latency lane are on three ports, and PDUs on the fourth."""

    def setUp(self):
        super().setUp()
        self.dataplane = ptf.dataplane_instance
        self.dataplane.flush()
        self.control = connect()
        self.hosts, self.target, self.fast, self.pdus = testutils.test_params_get()["ports"]

    def tearDown(self):
        self.expect_nothing()
        super().tearDown()

    def add(self, table, key, action, **arguments):
        """The entry is removed after the case, even if that fails."""
        self.control.insert(entry(table, key, action, **arguments))
        self.addCleanup(self.remove, table, key)

    def change(self, table, key, action, **arguments):
        self.control.modify(entry(table, key, action, **arguments))

    def remove(self, table, key):
        self.control.delete(entry(table, key))

    def steer(self, port, verdict, exit_port, queue=0):
        self.add(
            "steering", {"port": port, "verdict": verdict}, "send", port=exit_port, queue=queue
        )

    def send(self, port, frame):
        testutils.send_packet(self, port, bytes(frame))

    def expect(self, port, frame):
        """The very next frame on that port. A real link pads a short one."""
        wanted = bytes(frame)
        result = testutils.dp_poll(self, port_number=port, timeout=ARRIVAL_TIMEOUT_S)
        assert result.packet, f"port {port} did not get {Ether(wanted)!r}"
        got = result.packet
        assert got in (wanted, wanted.ljust(MIN_FRAME_BYTES, b"\0")), (
            f"port {port} got\n{Ether(got)!r}\ninstead of\n{Ether(wanted)!r}"
        )

    def expect_nothing(self):
        testutils.verify_no_other_packets(self, timeout=SILENCE_S)

    def expect_dropped(self, port, *frames):
        for frame in frames:
            self.send(port, frame)
        self.expect_nothing()

    @contextmanager
    def counting(self, index, **growth):
        """Each named counter must grow by so many frames, or by so many frames and bytes."""
        before = {name: self.control.counter(name, index) for name in growth}
        yield
        for name, wanted in growth.items():
            pairs = zip(self.control.counter(name, index), before[name], strict=True)
            grown = tuple(now - then for now, then in pairs)
            assert (grown if isinstance(wanted, tuple) else grown[0]) == wanted, (name, grown)


class WireBase(Base):
    def setUp(self):
        super().setUp()
        self.add("port_role", {"port": self.hosts}, "hosts")
        self.steer(self.hosts, LATENCY, self.fast, queue=1)
        self.steer(self.hosts, THROUGHPUT, self.target)
        self.steer(self.hosts, OTHER, self.target)
        self.add("port_role", {"port": self.target}, "target")
        for verdict in (LATENCY, THROUGHPUT, OTHER):
            self.steer(self.target, verdict, self.hosts, queue=int(verdict == LATENCY))
        self.add("listener", {"target_tcp": NVME_TCP_PORT}, "nvme_tcp")
        for (lane, colour), dscp in DSCP.items():
            result = lane if colour == GREEN else THROUGHPUT
            self.add("marking", {"lane": lane, "colour": colour}, "mark", lane=result, dscp=dscp)

    def classify(self, table, key, tenant, lane=LATENCY):
        self.add(table, key, "classify", tenant=tenant, lane=lane)

    def expect_marked(self, frame, lane, colour=GREEN):
        self.send(self.hosts, frame)
        port = self.fast if (lane, colour) == (LATENCY, GREEN) else self.target
        self.expect(port, marked(frame, DSCP[lane, colour]))

    def expect_class(self, frame, tenant, lane):
        """In both directions."""
        counter = "latency_frames" if lane == LATENCY else "throughput_frames"
        with self.counting(tenant, **{counter: (2, 2 * len(frame))}):
            self.expect_marked(frame, lane)
            self.send(self.target, turned(frame))
            self.expect(self.hosts, marked(turned(frame), DSCP[lane, GREEN]))

    def expect_unchanged(self, *frames):
        with self.counting(self.hosts, other_frames=len(frames)):
            for frame in frames:
                self.send(self.hosts, frame)
                self.expect(self.target, frame)
