"""Seeded I/O through liblaneway, on any path, kept in a ledger."""

import ctypes as c
import os
from collections import Counter
from dataclasses import dataclass

from support.library import DIGESTS, LATENCY, NO_RECONNECT, STOCK, THROUGHPUT, Session, lib
from support.local import LOCAL, local_tenant

# The path and flags of each. Loading the mediated path's filter needs CAP_BPF.
ROUTES = {
    "stock": ("tcp", STOCK),
    "extension": ("tcp", 0),
    "digests": ("tcp", DIGESTS),
    "shared": ("shared", 0),
    "direct": ("direct", 0),
} | ({"mediated": ("mediated", 0)} if os.geteuid() == 0 else {})
EVERY_PATH_TENANT = local_tenant(local=["direct", "mediated", "shared"], lane="latency")


def connect(target, name, route, reconnect=False, **fields):
    """A write that the library sent again would hide the loss of the first."""
    path, flags = ROUTES[route]
    flags |= 0 if reconnect else NO_RECONNECT
    session = Session(target.url(name), LOCAL, path=path.encode(), flags=flags, **fields)
    assert session.info().path.decode() == path
    return session


def connect_with_keys(target, name, host):
    """`host` is one of support.keys."""
    files = {use: path.encode() for use, path in host.files.items()}
    return Session(target.url(name), host.nqn, path=b"tcp", flags=NO_RECONNECT, **files)


def prepare(session, operation, *arguments, fua=False, user_data=0, lane=0):
    """As Session.prepare, with FUA."""
    request = c.c_void_p(lib.laneway_get_request(session.handle))
    assert request
    wide = (c.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    getattr(lib, f"laneway_prep_{operation}")(request, *wide)
    lib.laneway_set_user_data(request, c.c_uint64(user_data))
    lib.laneway_set_lane(request, lane)
    if fua:
        lib.laneway_set_fua(request)


def contents(target, name):
    with connect(target, name, "extension") as session:
        return session.read(session.info().volume_bytes, 0)


@dataclass
class Command:
    operation: str
    blocks: slice
    fua: bool = False
    acknowledged_before: object = None


class Load:
    """Keeps up to `depth` commands in flight on a range of blocks that is its own.

    `mix` gives the weight of each of read, write, write_zeroes and flush.
    """

    def __init__(self, session, ledger, blocks, random, mix, depth, max_io_bytes, fua_share=0):
        self.session, self.ledger, self.blocks, self.random = session, ledger, blocks, random
        self.mix, self.fua_share = mix, fua_share
        self.max_io_blocks = min(max(max_io_bytes // ledger.block_bytes, 1), len(blocks))
        self.slot_bytes = self.max_io_blocks * ledger.block_bytes
        self.buffers = session.alloc(depth * self.slot_bytes)
        assert self.buffers
        self.free_slots, self.in_flight = list(range(depth)), {}
        self.done, self.errors = Counter(), []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.session.free(self.buffers)
        self.session.__exit__()

    def _choose(self):
        """None if the choice overlaps a command in flight."""
        (operation,) = self.random.choices(list(self.mix), self.mix.values())
        if operation == "flush":
            return Command(operation, slice(0, 0), False, self.ledger.acknowledged.copy())
        count = self.random.randint(1, self.max_io_blocks)
        start = self.random.randint(self.blocks.start, self.blocks.stop - count)
        for other in self.in_flight.values():
            if start < other.blocks.stop and other.blocks.start < start + count:
                return None
        fua = operation != "read" and self.random.random() < self.fua_share
        return Command(operation, slice(start, start + count), fua)

    def _prepare(self, slot, command):
        address = self.buffers + slot * self.slot_bytes
        offset = command.blocks.start * self.ledger.block_bytes
        count = command.blocks.stop * self.ledger.block_bytes - offset
        arguments = address, count, offset
        if command.operation == "write":
            c.memmove(address, self.ledger.send(command.blocks), count)
        elif command.operation == "read":
            c.memset(address, 0xFF, count)  # or what the slot held could pass for the answer
        elif command.operation == "write_zeroes":
            self.ledger.send(command.blocks, zeroes=True)
            arguments = count, offset
        else:
            arguments = ()
        lane = self.random.choice([LATENCY, THROUGHPUT])
        prepare(
            self.session, command.operation, *arguments, fua=command.fua, user_data=slot, lane=lane
        )

    def top_up(self):
        """Prepares commands, which the caller then submits."""
        for _ in range(len(self.free_slots)):
            if command := self._choose():
                slot = self.free_slots.pop()
                self.in_flight[slot] = command
                self._prepare(slot, command)

    def _record(self, slot, command):
        ledger, blocks = self.ledger, command.blocks
        if command.operation == "flush":
            ledger.flushed(command.acknowledged_before)
        elif command.operation == "read":
            count = (blocks.stop - blocks.start) * ledger.block_bytes
            data = c.string_at(self.buffers + slot * self.slot_bytes, count)
            assert ledger.faults(data, ledger.acknowledged, blocks.start) == {}
        else:
            ledger.acknowledge(blocks, command.fua)
        self.done[command.operation] += 1

    def reap(self, timeout_ms=-1):
        for slot, result, status in self.session.reap(timeout_ms):
            command = self.in_flight.pop(slot)
            self.free_slots.append(slot)
            if result:
                self.errors.append((command.operation, result, status))
            else:
                self._record(slot, command)

    def drain(self):
        while self.in_flight:
            self.reap()
