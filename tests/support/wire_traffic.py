"""Random frames for the wire stage, and tables that make each of its decisions visible."""

import struct

from ptf_tests.base import DSCP, GREEN, LATENCY, OTHER, RED, THROUGHPUT, YELLOW

HOSTS, TARGET, FAST, UNUSED = 3, 4, 5, 6
HIGH, LOW = 0xFD00_0000_0000_0001, 0x8000_0000_0000_0001
ALWAYS_YELLOW, ALWAYS_RED = 2, 3  # tenants
METERS = {ALWAYS_YELLOW: (1, 1, 10**10, 10**9), ALWAYS_RED: (1, 1, 1, 1)}
# Table, action, key (a prefix is a pair) and arguments.
ENTRIES = [
    ("port_role", "hosts", [HOSTS], []),
    ("port_role", "target", [TARGET], []),
    ("listener", "nvme_tcp", [4420], []),
    ("flow_v4", "classify", [0xC0000201, 0xC6336401, 50000, 4420], [1, LATENCY]),
    ("flow_v6", "classify", [HIGH, LOW, HIGH + 9, 1, 50000, 4420], [1, LATENCY]),
    ("subnet_v4", "classify", [(0xC0000200, 30)], [ALWAYS_YELLOW, LATENCY]),
    ("subnet_v4", "classify", [(0xC0000000, 13)], [ALWAYS_RED, LATENCY]),
    ("subnet_v6_long", "classify", [HIGH, (LOW - 1, 63)], [ALWAYS_YELLOW, LATENCY]),
    ("subnet_v6", "classify", [(HIGH - 1, 62)], [ALWAYS_RED, LATENCY]),
    ("vlan", "classify", [4001], [ALWAYS_YELLOW, THROUGHPUT]),
    ("vlan", "classify", [7], [ALWAYS_RED, THROUGHPUT]),
    ("trusted_dscp", "classify", [HOSTS, 46], [255, LATENCY]),
    ("marking", "discard", [THROUGHPUT, RED], []),
    ("marking", "mark", [THROUGHPUT, YELLOW], [THROUGHPUT, DSCP[THROUGHPUT, YELLOW]]),
    ("marking", "mark", [THROUGHPUT, GREEN], [THROUGHPUT, DSCP[THROUGHPUT, GREEN]]),
    ("marking", "mark", [LATENCY, RED], [THROUGHPUT, DSCP[LATENCY, RED]]),
    ("marking", "mark", [LATENCY, YELLOW], [THROUGHPUT, DSCP[LATENCY, YELLOW]]),
    ("marking", "mark", [LATENCY, GREEN], [LATENCY, DSCP[LATENCY, GREEN]]),
    ("steering", "send", [HOSTS, LATENCY], [FAST, 1]),
    *(("steering", "send", [HOSTS, verdict], [TARGET, 0]) for verdict in (THROUGHPUT, OTHER)),
    *(("steering", "send", [TARGET, each], [HOSTS, 0]) for each in (LATENCY, THROUGHPUT, OTHER)),
]


def usually(chance, value, bits):
    return value if chance.random() < 0.9 else chance.getrandbits(bits)


def ipv4(chance, traffic_class, direction):
    option_words = chance.choice([0, 0, chance.randrange(11)])
    host = chance.choice([0xC0000201, 0xC0000203, 0xC0000204, 0xC0080000, 0x0A000001])
    return struct.pack(
        ">BBHHHBBHII",
        usually(chance, 0x45 + option_words, 8),
        traffic_class,
        chance.randrange(40, 1500),
        chance.getrandbits(16),
        usually(chance, chance.choice([0, 0x4000]), 16),
        64,
        usually(chance, 6, 5),
        chance.choice([0, 0xFFFF, 0xFF, 0xFF00, chance.getrandbits(16)]),
        *[host, usually(chance, 0xC6336401, 32)][::direction],
    ) + chance.randbytes(4 * option_words)


def ipv6(chance, traffic_class, direction):
    host = struct.pack(">QQ", HIGH + chance.choice([0, 0, 2, 3, 4]), LOW + chance.randrange(-1, 2))
    target = struct.pack(">QQ", HIGH + 9, usually(chance, 1, 64))
    first = usually(chance, 6, 4) << 28 | traffic_class << 20 | chance.getrandbits(20)
    fixed = struct.pack(">IHBB", first, chance.randrange(20, 1500), usually(chance, 6, 6), 64)
    return fixed + b"".join([host, target][::direction])


def random_frame(chance):
    """The port, and a frame that goes on past any header that it may seem to have."""
    port = chance.choices([HOSTS, TARGET, UNUSED, 0], [12, 6, 1, 1])[0]
    direction = -1 if port == TARGET else 1
    ethertype, build = chance.choice([(0x0800, ipv4), (0x86DD, ipv6)])
    tag = b""
    if chance.random() < 0.4:
        tag = struct.pack(">HH", 0x8100, chance.getrandbits(4) << 12 | chance.choice([0, 7, 4001]))
    ethertype = chance.choices([ethertype, 0x0806, 0x88B5], [18, 1, port != 0])[0]
    network = build(chance, chance.choice([46 << 2 | 1, chance.getrandbits(8)]), direction)
    tcp_ports = [chance.choice([50000, 50001]), usually(chance, 4420, 16)][::direction]
    rest = struct.pack(">HH", *tcp_ports) + chance.randbytes(chance.randrange(48, 100))
    return port, bytes(12) + tag + struct.pack(">H", ethertype) + network + rest
