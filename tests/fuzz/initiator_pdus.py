"""What a target says, for initiator_pdus.c."""

import struct

from fuzz import dhchap
from fuzz.script import edge_numbers, script, step, step_starts, transfer, unframed
from support import wire

RAW, PDU, START, NARROW, ACTION_COUNT = range(5)
EXTENSION, HOST_KEY, CONTROLLER_KEY = 4, 8, 16
FIRST_CID = 1024  # of the first command that is not in a window

MUST_REACH = {"queue_start_command", "staging_finish", "freight_send_remainder", "dhchap_verify"}


def opened(digests=0, extension=False, alignment=0, keys=0):
    response = unframed(wire.IC_RESP, struct.pack("<HBBI", 0, alignment, digests, 8192))
    return [step(digests | extension * EXTENSION | keys, 16), step(PDU, 0, response)]


def start(opcode, data_bytes=0, cid=0xFFFF):
    return step(START, opcode, struct.pack("<IH", data_bytes, cid))


def response(cid, dw0=0, dw1=0, status=0):
    header = struct.pack("<IIHHHH", dw0, dw1, 0, 1, cid, status << 1)
    return step(PDU, 0, unframed(wire.RESPONSE, header))


def data(cid, offset, length, flags=0, cut=0):
    return step(PDU, cut, transfer(wire.C2H_DATA, cid, offset, length, flags=flags))


def r2t(cid, offset, length):
    return step(PDU, 0, transfer(wire.R2T, cid, offset, length, carried=False))


def exchange(keys, *messages):
    """Each message answers a Send and the Receive behind it."""
    steps = opened(keys=keys)
    for message in messages:
        header = struct.pack("<HHII4x", FIRST_CID, 0, 0, 4096)
        page = unframed(wire.C2H_DATA, header, message, 4096, wire.LAST | wire.SUCCESS)
        steps += [response(FIRST_CID), step(PDU, 0, page)]
    return steps + [response(FIRST_CID)] * bool(keys & CONTROLLER_KEY)


def keyed_sessions():
    """In each, the target is accepted."""
    yield exchange(HOST_KEY, dhchap.challenge(), dhchap.success1())
    yield exchange(HOST_KEY, dhchap.challenge(2, group=1), dhchap.success1(2))
    yield exchange(HOST_KEY | CONTROLLER_KEY, dhchap.challenge(3), dhchap.success1(3))


def refused_sessions():
    yield exchange(HOST_KEY, dhchap.challenge(), dhchap.FAILURE1)
    yield exchange(HOST_KEY | CONTROLLER_KEY, dhchap.challenge(3), dhchap.success1(2))
    yield [*opened(), start(wire.GET_FEATURES), data(FIRST_CID, 0, 0)]  # it has no buffer


def seeds():
    for steps in *keyed_sessions(), *refused_sessions():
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
