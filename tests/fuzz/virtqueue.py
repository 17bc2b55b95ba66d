"""What a guest does, for virtqueue.c."""

import struct

from fuzz.script import (
    DEVICE,
    DISK_ERRORS,
    LARGE_BLOCKS,
    TWO_CORES,
    edge_numbers,
    script,
    step,
    step_starts,
)
from support.vhost import DISCARD, FLUSH, GET_ID, IN, INDIRECT, NEXT, OUT, WRITE, WRITE_ZEROES

SCRIBBLE, KICK, STEP, WAIT, RECONNECT, SPOIL_JOURNAL, ACTION_COUNT = range(7)
AVAILABLE, HEADERS, TABLES, RANGE, DATA, SLOT_END = 0x100, 0x400, 0x800, 0x1800, 0x2000, 0x8000

MUST_REACH = {
    "virtqueue_start",
    "request_data_arrived",
    "request_borrow_data",
    "check_discarded_ranges",
    "throttle_admit",
    "kicked",
}


def scribble(address, data):
    return step(SCRIBBLE, 0, struct.pack("<H", address) + data)


def post(head, kind, *pieces):
    header, table = HEADERS + 32 * head, TABLES + 128 * head
    flags = NEXT | WRITE * (kind in (IN, GET_ID))
    chain = [(header, 16, NEXT), *((*each, flags) for each in pieces), (header + 16, 1, WRITE)]
    return [
        scribble(header, struct.pack("<IIQ", kind, 0, 8)),
        scribble(
            table, b"".join(struct.pack("<QIHH", *each, at + 1) for at, each in enumerate(chain))
        ),
        scribble(16 * head, struct.pack("<QIHH", table, 16 * len(chain), INDIRECT, 0)),
        scribble(AVAILABLE + 4 + 2 * head, struct.pack("<H", head)),
        scribble(AVAILABLE + 2, struct.pack("<H", head + 1)),
    ]


def requests():
    return [
        scribble(RANGE, struct.pack("<QII", 8, 16, 0)),
        *post(0, OUT, (DATA, 4096), (SLOT_END - 4096, 8192)),
        *post(1, IN, (DATA, 8192)),
        step(KICK),
        *post(2, OUT, (DATA + 1, 100), (DATA + 200, 16284)),
        *post(3, IN, (DATA + 3, 12288)),
        *post(4, DISCARD, (RANGE, 16)),
        step(STEP),
        step(RECONNECT),
        step(WAIT, 20),
        *post(5, WRITE_ZEROES, (RANGE, 16)),
        *post(6, FLUSH),
        *post(7, GET_ID, (DATA, 20)),
        step(KICK),
        step(RECONNECT, 1),
        step(SPOIL_JOURNAL, 0, bytes(64) + b"\1\1"),
        step(RECONNECT),
        step(WAIT, 5),
    ]


def seeds():
    shapes = 0, DEVICE, DEVICE | DISK_ERRORS | TWO_CORES, LARGE_BLOCKS | TWO_CORES
    return [
        script(step(shape), step(RECONNECT, capped), *requests())
        for shape in shapes
        for capped in (0, 2)
    ]


def dictionary():
    return [*step_starts(ACTION_COUNT), *edge_numbers()]
