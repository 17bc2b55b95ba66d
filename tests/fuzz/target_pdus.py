"""What hosts say, for hosts.c."""

import struct

from fuzz import dhchap
from fuzz.script import (
    DEVICE,
    DISK_ERRORS,
    ENGINE,
    TWO_CORES,
    edge_numbers,
    script,
    step,
    step_starts,
    transfer,
    unframed,
)
from support import reservations as r
from support import wire
from support.region import DATA_OFFSET
from support.wire import entry, io

RAW, PDU, CONNECT, TLS, HANG_UP, RESET, DEAFEN, WAIT, EVENT, ACTION_COUNT = range(10)
MORE_FOLLOWS = 0x80
URGENT, PLAIN, CAPPED, UNLISTED, SHARED, KEYED, LOCKED, SEALED, BOTH = range(9)  # known_hosts
NEW_KEY, NEW_KEYS, CLOSE, TINY_RECORDS, FORGERY = range(5)  # enum tls_trick
ADMIN, IO = 0, 1  # connections
ALL = 0xFFFFFFFF

MUST_REACH = {
    "connect_execute",
    "conclude",
    "controller_add_queue",
    "controller_deliver_events",
    "comparison_start",
    "fusion_meet",
    "reservation_apply",
    "dhchap_agree",
    "region_find_data",
    "check_discarded_ranges",
    "outside_stage_complete",
    "pdu_stage_claim_slot",
    "pdu_stage_release",
    "psk_derive",
    "psk_parse_identity",
    "refusals_add",
    "request_data_arrived",
    "throttle_admit",
    "tls_receive",
}


def command(connection, words, payload=b"", payload_bytes=None):
    return step(PDU, connection, unframed(wire.COMMAND, words, payload, payload_bytes))


def initialize(connection, digests=0):
    return step(PDU, connection, unframed(wire.IC_REQ, struct.pack("<HBB", 0, 0, digests)))


def connect(connection, host, qid=0, discovery=False, keep_alive_ms=0, attributes=0):
    words = qid << 16, attributes << 16 | 31, keep_alive_ms
    params = struct.pack("<BBH3I", host, discovery, 1 if qid else 0xFFFF, *words)
    return step(CONNECT, connection, params)


def configure(value):
    return command(ADMIN, entry(0x7F, 0, wire.CC, value))


def enabled(host, digests=0, **options):
    return [initialize(ADMIN, digests), connect(ADMIN, host, **options), configure(wire.ENABLE)]


def attached(host, digests=0, extension=False, attributes=0):
    steps = enabled(host, digests)
    steps += [command(ADMIN, entry(wire.SET_FEATURES, 0xC0, 1))] * extension
    return [*steps, initialize(IO, digests), connect(IO, host, 1, attributes=attributes)]


def transfers():
    ranges = struct.pack("<IIQIIQ", 0, 4, 8, 0, 2, 90)
    return [
        command(IO, io(wire.WRITE, 0, 2, sgl=1), payload_bytes=1024),
        command(IO, io(wire.WRITE, 8, 32, cid=1, control=1 << 30)),
        step(PDU, IO, transfer(wire.H2C_DATA, 1, 0, 4096)),
        step(PDU, IO, transfer(wire.H2C_DATA, 1, 4096, 12288, flags=wire.LAST)),
        command(IO | MORE_FOLLOWS, io(wire.READ, 0, 96, cid=2)),
        command(IO, io(wire.WRITE_ZEROES, 4, 8, cid=3)),
        command(IO, entry(wire.DSM, 1, 4, cid=4, nsid=1, length=len(ranges), sgl=1), ranges),
        command(IO, entry(wire.FLUSH, cid=5, nsid=ALL)),
        step(WAIT, 10),
    ]


def reservations():
    def order(opcode, cdw10, *keys):
        data = struct.pack(f"<{len(keys)}Q", *keys)
        return command(IO, entry(opcode, cdw10, nsid=1, length=len(data), sgl=1), data)

    return [
        order(r.REGISTER, 0, 0, 5),
        order(r.ACQUIRE, r.WRITE_ALL << 8, 5, 0),
        command(IO, entry(r.REPORT, 63, 1, nsid=1, length=256)),
        command(IO, io(wire.COMPARE, 0, 1, cid=1, sgl=1, flags=0x41), payload_bytes=512),
        command(IO, io(wire.WRITE, 0, 1, cid=2, sgl=1, flags=0x42), payload_bytes=512),
        order(r.ACQUIRE, r.WRITE_ALL << 8 | r.PREEMPT_AND_ABORT, 5, 5),
        order(r.RELEASE, 1, 5),
        log(0x80, 64),
    ]


def windows():
    tag = wire.VALID | wire.WINDOWED
    return [
        command(IO | MORE_FOLLOWS, io(wire.READ, 0, 1, cid=0, tenant=1, tag=tag)),
        command(IO | MORE_FOLLOWS, io(wire.READ, 200, 1, cid=1, tenant=1, tag=tag)),
        command(IO, io(wire.WRITE_ZEROES, 0, 1, cid=2, tenant=1, tag=tag | wire.DRAIN)),
        command(IO, io(wire.READ, 0, 8, cid=32, tenant=9, tag=tag | wire.LATENCY)),
        step(WAIT, 3),
        step(WAIT, 3),
    ]


def shared_transfers():
    return [
        command(IO, io(wire.READ, 0, 8, sgl=0xF1, address=DATA_OFFSET)),
        command(IO, io(wire.WRITE, 0, 8, cid=1, sgl=0xF2, address=(256 - 4) << 10)),
        step(PDU, IO, transfer(wire.H2C_DATA, 1, 0, 4096, flags=wire.LAST, carried=False)),
        command(IO, entry(wire.DSM, 0, 4, nsid=1, length=16, sgl=0xF1, address=DATA_OFFSET)),
    ]


def log(page, length=512):
    return command(
        ADMIN, entry(wire.GET_LOG, length // 4 - 1 << 16 | page, nsid=ALL, length=length)
    )


def admin_commands():
    yield [
        command(ADMIN, entry(wire.IDENTIFY, kind, nsid=kind not in (1, 2), length=4096))
        for kind in (0, 1, 2, 3, 5, 6)
    ]
    yield [log(page) for page in (1, 2, 3, 4, 5, 0xC0)]
    for features in (1, 2, 4, 5), (6, 7, 0xA, 0xF):
        yield [
            command(ADMIN, entry(opcode, feature, 1))
            for feature in features
            for opcode in (wire.SET_FEATURES, wire.GET_FEATURES)
        ]
    yield [
        command(ADMIN, entry(wire.SET_FEATURES, 0xB, 1 << 8)),
        command(ADMIN, entry(wire.AER, cid=1)),
        command(ADMIN, entry(wire.AER, cid=2)),
        step(EVENT),
        log(4, 4096),
        command(ADMIN, entry(wire.ABORT, 1 << 16)),
        command(ADMIN, entry(wire.GET_FEATURES, 0x81, 1, length=16)),
        command(ADMIN, entry(wire.KEEP_ALIVE)),
    ]


def raw_session():
    data = struct.pack(
        "<16sH238x256s256s256x", b"", 0xFFFF, b"nqn.2026-12.io.laneway:sim", b"nqn.sim:plain"
    )
    joining = wire.pdu(wire.COMMAND, entry(0x7F, 0, 31, nsid=1, length=len(data), sgl=1), data)
    ending = wire.pdu(wire.H2C_TERM, bytes(16))
    return [step(RAW, ADMIN, part) for part in (wire.ic_request(), joining, ending)]


def tell(connection, message):
    words = entry(0x7F, 0xE9010100, len(message), cid=9, nsid=5, length=len(message), sgl=1)
    return command(connection, words, message)


def ask(connection):
    return command(connection, entry(0x7F, 0xE9010100, 4096, cid=9, nsid=6, length=4096))


def exchange(connection, hash_id=1, group=0, mutual=False, host=dhchap.HOST):
    messages = dhchap.negotiate(hash_id, group), dhchap.reply(hash_id, group, mutual, host)
    steps = [each for message in messages for each in (tell(connection, message), ask(connection))]
    return steps + [tell(connection, dhchap.SUCCESS2)] * mutual


def hello(connection, host, version=0, identity=b"", discovery=False):
    return step(TLS, connection, bytes([host, discovery, version]) + identity)


def trick(connection, kind, data=b""):
    return step(TLS, connection, bytes([kind]) + data)


def attached_with(host, before=lambda _: [], after=lambda _: [], digests=0):
    """With more steps on each connection, before its ICReq and after its Connect."""
    admin, queue = (
        [*before(each), initialize(each, digests), connect(each, host, each), *after(each)]
        for each in (ADMIN, IO)
    )
    return [*admin, configure(wire.ENABLE), *queue]


def good_sessions():
    """Each has keys, and gets as far as moving data."""
    work = [*transfers()[:5], step(WAIT, 3)]
    yield [*attached_with(KEYED, after=exchange), *work[:1], *exchange(IO, 3), *work[4:]]
    yield [*attached_with(KEYED, after=lambda each: exchange(each, 2, mutual=True)), *work]
    sealed = attached_with(SEALED, lambda each: [hello(each, SEALED)], digests=3)
    yield [*sealed, trick(IO, NEW_KEYS), *work, trick(IO, FORGERY, b"\x17\3\3\0\x11" + bytes(17))]
    both = attached_with(
        BOTH, lambda each: [hello(each, BOTH, 1)], lambda each: exchange(each, host=b"nqn.sim:both")
    )
    tiny = trick(IO, TINY_RECORDS, wire.pdu(wire.COMMAND, io(wire.READ, 0, 96, cid=7)))
    yield [*both, step(DEAFEN, IO), tiny, step(DEAFEN, IO), *work[:1], trick(ADMIN, CLOSE)]


def own_hello(identity):
    """Our client cannot name so long an identity."""

    def sized(data, width=2):
        return len(data).to_bytes(width, "big") + data

    extensions = {
        43: sized(b"\3\4", 1),
        10: sized(b"\0\x1d"),
        51: sized(b"\0\x1d" + sized(b"\x09" + bytes(31))),
        45: sized(b"\1", 1),
        41: sized(sized(identity) + bytes(4)) + sized(sized(bytes(32), 1)),
    }
    listed = b"".join(kind.to_bytes(2, "big") + sized(data) for kind, data in extensions.items())
    body = b"\3\3" + bytes(33) + sized(b"\x13\1") + b"\1\0" + sized(listed)
    return step(RAW, ADMIN, b"\x16\3\1" + sized(b"\1" + sized(body, 3)))


def refused_sessions():
    keyed, locked = (enabled(host)[:2] for host in (KEYED, LOCKED))
    yield [*locked, *exchange(ADMIN, host=b"nqn.sim:locked"), configure(wire.ENABLE)]
    yield [*keyed, *exchange(ADMIN, group=1)]
    yield [*keyed, *exchange(ADMIN, mutual=True)[:-1], tell(ADMIN, dhchap.FAILURE2)]
    yield [*keyed, tell(ADMIN | MORE_FOLLOWS, dhchap.negotiate()), ask(ADMIN), step(RESET)]
    yield enabled(SEALED)
    yield [hello(ADMIN, SEALED, discovery=True), *enabled(SEALED, discovery=True), log(0x70, 2048)]
    identity = b"NVMe1R01 nqn.sim:sealed " + dhchap.SUBSYSTEM + b" "
    yield [hello(ADMIN, SEALED, identity=identity)]
    yield [own_hello(identity + b"A" * 800)]


def superseding():
    """A session comes back on another connection, with a write unfinished on its first."""
    naming = entry(wire.SET_FEATURES, 0xC0, 1, 0x5E55)
    first = *enabled(PLAIN), command(ADMIN, naming), initialize(IO), connect(IO, PLAIN, 1)
    enabling = command(2, entry(0x7F, 0, wire.CC, wire.ENABLE))
    second = initialize(2), connect(2, PLAIN), enabling, command(2, naming)
    return [*first, *transfers()[1:3], *second, transfers()[3]]


def seeds():
    yield script(step(DEVICE), *superseding())
    for steps in *good_sessions(), *refused_sessions():
        yield script(step(0), *steps)
    for shape, host, digests in (0, PLAIN, 0), (DEVICE, CAPPED, 3), (TWO_CORES, URGENT, 1):
        yield script(
            step(shape), *attached(host, digests, attributes=digests & 1 and 4), *transfers()
        )
    for shape in 0, DEVICE | TWO_CORES:
        yield script(step(shape), *attached(PLAIN), *reservations())
    yield script(step(DEVICE | DISK_ERRORS), *attached(PLAIN), *transfers())
    yield script(step(0), *attached(URGENT, extension=True), *windows())
    # A queue uses the engine only once a probe has come back.
    probing = [*transfers()[4:6], step(WAIT, 4)] * 4
    yield script(step(DEVICE | ENGINE), *attached(URGENT, extension=True), *probing, *windows())
    yield script(step(0), *attached(SHARED), *shared_transfers())
    for steps in admin_commands():
        yield script(step(0), *enabled(PLAIN), *steps)
    status = command(ADMIN, entry(0x7F, 0, wire.CSTS, nsid=4))
    for ending in configure(0), configure(wire.ENABLE | 1 << 14), step(RESET), step(HANG_UP, IO):
        busy = step(DEAFEN, IO), *transfers()[1:3], command(IO, io(wire.READ, 0, 96, cid=2))
        yield script(step(DEVICE, 1), *attached(PLAIN), *busy, ending, status)
    discovering = enabled(UNLISTED, discovery=True, keep_alive_ms=1000)
    yield script(step(0), *discovering, log(0x70, 2048), step(WAIT, 60))
    yield script(step(0), *enabled(UNLISTED), step(WAIT, 200))
    yield script(step(0), *raw_session())


def dictionary():
    whole_steps = [script(b"", each, b"") for each in (*transfers(), *windows(), configure(0))]
    short = [each for each in whole_steps if len(each) <= 64]
    return [
        *step_starts(ACTION_COUNT),
        *edge_numbers(),
        *short,
        wire.DISCOVERY.encode(),
        *dhchap.STARTS,
    ]
