"""Writes the scripts that script.h reads."""

import struct

from support import wire

SEPARATOR = bytes.fromhex("feedface")
# The first step for a target, as in stage.c.
DEVICE, LARGE_BLOCKS, TWO_CORES, ENGINE, DISK_ERRORS = 1, 2, 4, 8, 16


def step(action, argument=0, body=b""):
    return bytes([action, argument]) + body


def script(*steps):
    return SEPARATOR.join(steps)


def unframed(kind, header, payload=b"", payload_bytes=None, flags=0):
    """For script_send_pdu, which fills a payload out with zeroes."""
    length = len(payload) if payload_bytes is None else payload_bytes
    return struct.pack("<BB2xI", kind, flags, length) + header + payload


def transfer(kind, cid, offset, length, tag=0, flags=0, carried=True):
    header = struct.pack("<HHII4x", cid, tag, offset, length)
    return unframed(kind, header, payload_bytes=length * carried, flags=flags)


def step_starts(action_count):
    return [SEPARATOR + bytes([action]) for action in range(action_count)]


def edge_numbers():
    """Beside each limit that a length or an offset may meet."""
    limits = wire.BLOCK, 4 << 10, 8 << 10, 64 << 10, 256 << 10, 1 << 20, 1 << 31
    near = [struct.pack("<I", limit + by) for limit in limits for by in (-1, 0, 4)]
    return [*near, struct.pack("<q", -1), struct.pack("<q", -4096), bytes(8)]
