"""What a target says, for initiator_pdus.c."""

import struct

from fuzz import dhchap
from fuzz.script import edge_numbers, script, step, step_starts, transfer, unframed
from support import wire

RAW, PDU, START, NARROW, ACTION_COUNT = range(5)
EXTENSION, HOST_KEY, CONTROLLER_KEY = 4, 8, 16
TCP, SHARED, RING, CONTROLLER, BY_NAME = (opening << 5 for opening in range(5))
FIRST_CID = 1024  # of the first command that is not in a window

MUST_REACH = {
    "controller_open_queue",
    "dhchap_agree",
    "dhchap_verify",
    "discovery_resolve",
    "freight_send_remainder",
    "ring_receive",
    "staging_place",
}


def opened(digests=0, extension=False, alignment=0, flags=0):
    response = unframed(wire.IC_RESP, struct.pack("<HBBI", 0, alignment, digests, 8192))
    return [step(digests | extension * EXTENSION | flags, 16), step(PDU, 0, response)]


def start(opcode, data_bytes=0, cid=0xFFFF):
    return step(START, opcode, struct.pack("<IH", data_bytes, cid))


def response(cid, dw0=0, dw1=0, status=0):
    header = struct.pack("<IIHHHH", dw0, dw1, 0, 1, cid, status << 1)
    return step(PDU, 0, unframed(wire.RESPONSE, header))


def data(cid, offset, length, flags=0, cut=0):
    return step(PDU, cut, transfer(wire.C2H_DATA, cid, offset, length, flags=flags))


def r2t(cid, offset, length):
    return step(PDU, 0, transfer(wire.R2T, cid, offset, length, carried=False))


def page(fields, size=4096):
    """A PDU for each offset's bytes, so that the zeroes between take no room in the script."""
    starts = sorted({0, *fields})
    steps = []
    for offset, end in zip(starts, [*starts[1:], size], strict=True):
        header = struct.pack("<HHII4x", FIRST_CID, 0, offset, end - offset)
        flags = (wire.LAST | wire.SUCCESS) * (end == size)
        content = fields.get(offset, b"")
        steps.append(step(PDU, 0, unframed(wire.C2H_DATA, header, content, end - offset, flags)))
    return steps


def exchange(keys, *messages):
    """Each message answers a Send and the Receive behind it."""
    steps = opened(flags=keys)
    for message in messages:
        steps += [response(FIRST_CID), *page({0: message})]
    return steps + [response(FIRST_CID)] * bool(keys & CONTROLLER_KEY)


def enabled(demand=0, proofs=()):
    """From ICResp to Identify Controller."""
    fields = {77: b"\5", 514: b"\x80", 1792: b"\4\2", 3072: b"laneway\0\1\2\1"}
    capabilities, written, ready = (response(FIRST_CID, value) for value in (127, 0, 1))
    connected = response(FIRST_CID, 1 | demand)
    return [opened()[1], connected, *proofs, capabilities, written, ready, *page(fields)]


def discovered(*nqns):
    header = page({0: struct.pack("<QQ", 1, len(nqns))}, 1024)
    entries = {1024 * index + 256: nqn for index, nqn in enumerate(nqns)}
    entries |= {1024 * index: b"\3\1\2" for index in range(len(nqns))}
    return [*enabled(), *header, *page(entries, 1024 * len(nqns)), *header]


def brought_up(block_shift=9, **authentication):
    """With the extension on."""
    return [
        *enabled(**authentication),
        response(FIRST_CID, 1),  # the tenant
        response(FIRST_CID, 2000),  # the keep-alive timeout
        *page({0: b"\1"}),
        *page({0: struct.pack("<Q24x", 64), 128: struct.pack("<HB", 0, block_shift)}),
        *page({0: b"\1\x08", 12: b"\3\x10\0\0uuid"}),
        response(FIRST_CID),  # the count of queues
        *enabled()[:2],
    ]


def ring_completion(sequence, cid, status=0):
    return step(RAW, sequence - 1, struct.pack("<IHH", sequence, cid, status))


def good_sessions():
    """In each, the target is accepted, and leaves no command unfinished."""
    yield [step(BY_NAME | EXTENSION), *discovered(b"nqn.a:b", dhchap.SUBSYSTEM), *brought_up()]
    proofs = exchange(HOST_KEY, dhchap.challenge(), dhchap.success1())[2:]
    yield [step(CONTROLLER | EXTENSION | HOST_KEY), *brought_up(demand=1 << 17, proofs=proofs)]
    crowd = [start(wire.READ, 1 << 20)] * 4 + [start(wire.WRITE, 512)]  # the last has to wait
    yield [step(RING), *crowd, *(ring_completion(n + 1, FIRST_CID + n) for n in range(5))]
    yield [*opened(flags=SHARED), *crowd, *(response(FIRST_CID + n) for n in range(5))]
    yield exchange(HOST_KEY, dhchap.challenge(), dhchap.success1())
    yield exchange(HOST_KEY, dhchap.challenge(2, group=1), dhchap.success1(2))
    yield exchange(HOST_KEY | CONTROLLER_KEY, dhchap.challenge(3), dhchap.success1(3))


def refused_sessions():
    yield [step(BY_NAME | EXTENSION), *discovered(b"nqn.a:sim", b"nqn.b:sim"), *brought_up()]
    yield [step(CONTROLLER | EXTENSION), *brought_up(block_shift=32)]
    yield [step(RING), start(wire.FLUSH), *(ring_completion(n, FIRST_CID) for n in (1, 2))]
    yield exchange(HOST_KEY, dhchap.challenge(), dhchap.FAILURE1)
    yield exchange(HOST_KEY | CONTROLLER_KEY, dhchap.challenge(3), dhchap.success1(2))
    yield [*opened(), start(wire.GET_FEATURES), data(FIRST_CID, 0, 0)]  # it has no buffer


def seeds():
    for steps in *good_sessions(), *refused_sessions():
        yield script(*steps, start(wire.FLUSH), response(FIRST_CID))
    for digests in 0, 3:
        yield script(
            *opened(digests),
            start(wire.READ, 66048),
            data(FIRST_CID, 0, 512, cut=7),
            data(FIRST_CID, 512, 65536, wire.LAST | wire.SUCCESS),
            start(wire.WRITE, 512),
            response(FIRST_CID),
        )
        yield script(
            *opened(digests, alignment=7),
            start(wire.WRITE, 32768),
            r2t(FIRST_CID, 0, 16384),
            step(NARROW, 10),
            r2t(FIRST_CID, 16384, 16384),
            start(wire.FLUSH),
            response(FIRST_CID, status=0x280),
        )
    window = [start(wire.READ, 512, 32), start(wire.FLUSH, cid=33), start(wire.WRITE, 512, 34)]
    answers = [data(32, 0, 512, wire.LAST), response(33, status=6), response(32, 0b101, 1)]
    yield script(*opened(extension=True), *window, *answers)
    raw = wire.pdu(wire.C2H_DATA, struct.pack("<HHII4x", FIRST_CID, 0, 0, 8), bytes(8), digests=2)
    ending = wire.pdu(wire.C2H_TERM, bytes(16))
    yield script(*opened(2), start(wire.READ, 8), step(RAW, 3, raw), step(RAW, 0, ending))


def dictionary():
    answers = response(FIRST_CID), r2t(FIRST_CID, 0, 4096), data(FIRST_CID, 0, 512)
    whole_steps = [script(b"", each, b"") for each in (*answers, start(wire.READ, 512))]
    return [*step_starts(ACTION_COUNT), *edge_numbers(), *whole_steps, *dhchap.STARTS]
