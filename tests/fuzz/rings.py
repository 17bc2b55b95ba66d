"""What a local client does, for rings.c."""

import struct

from fuzz.script import DEVICE, DISK_ERRORS, TWO_CORES, edge_numbers, script, step, step_starts
from support import region, wire
from support.region import DATA_OFFSET, transfer

POST, SCRIBBLE, DOORBELL, STEP, WAIT, ASK, REOPEN, ACTION_COUNT = range(8)
VM, URGENT, CAPPED = 1, 2, 4
DIRECT, SHARED = 0, 2
LAST_PAGE = (256 - 4) << 10

MUST_REACH = {
    "doorbell_rang",
    "region_find_data",
    "check_discarded_ranges",
    "throttle_admit",
    "vm_attend",
    "check_buffer",
}


def post(command, ring=1, count=1):
    return step(POST, ring | count - 1 << 1, command)


def scribble(offset, data):
    return step(SCRIBBLE, 0, struct.pack("<I", offset) + data)


def commands():
    discard = wire.entry(wire.DSM, 1, 4, nsid=1, length=32, sgl=1, address=DATA_OFFSET)
    return [
        post(transfer(wire.WRITE, 0, 96)),
        post(transfer(wire.READ, 88, 8, LAST_PAGE), ring=0, count=3),
        step(DOORBELL),
        scribble(DATA_OFFSET, struct.pack("<IIQIIQ", 0, 4, 8, 0, 2, 90)),
        post(discard),
        post(transfer(wire.WRITE_ZEROES, 4, 8)),
        post(wire.entry(wire.FLUSH, nsid=0xFFFFFFFF)),
        scribble(region.CLIENT_ASLEEP, b"\1"),
        step(STEP),
        scribble(DATA_OFFSET + 8, b"\xff" * 8),
        step(DOORBELL),
        step(WAIT, 10),
    ]


def seeds():
    for shape, kind in (0, 0), (DEVICE | DISK_ERRORS, URGENT), (TWO_CORES, CAPPED):
        yield script(step(shape), step(REOPEN, kind), *commands())
    guest = step(REOPEN, VM), step(ASK, DIRECT), *commands()[:3], step(ASK, SHARED), step(WAIT, 9)
    yield script(step(DEVICE), *guest)
    flood = [post(transfer(wire.READ, 0, 1), count=128)] * 2
    yield script(step(DEVICE), *flood, step(DOORBELL), *flood, step(STEP), step(REOPEN))


def dictionary():
    fields = region.TARGET_ASLEEP, region.SLOT_LOCK, region.LOCKED, region.VM_ASKED
    sequences = (offset + 8 for offset in region.RING_OFFSETS)
    places = [script(b"", scribble(offset, b"")) for offset in (*fields, *sequences)]
    return [*step_starts(ACTION_COUNT), *edge_numbers(), *places]
