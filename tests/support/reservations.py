"""A host that sends reservation commands, on the tests' own wire."""

import struct
from typing import NamedTuple

from support.wire import BLOCK, READ, entry, io

REGISTER, REPORT, ACQUIRE, RELEASE = 0x0D, 0x0E, 0x11, 0x15
WRITE_EXCLUSIVE, EXCLUSIVE_ACCESS = 1, 2
WRITE_REGISTRANTS, ACCESS_REGISTRANTS, WRITE_ALL, ACCESS_ALL = 3, 4, 5, 6
PREEMPT, PREEMPT_AND_ABORT = 1, 2
UNREGISTERED, RELEASED, CLEARED = 1, 2, 3


def host_id(number):
    return bytes([number]) * 16


class Report(NamedTuple):
    generation: int
    type: int
    keys: dict  # by host
    holders: set


class Host:
    """Its key is its number, unless a call gives another."""

    def __init__(self, controller):
        self.controller, self.queue = controller, controller.io_queue()
        self.key = controller.host_id[0]

    def command(self, opcode, cdw10, *keys):
        data = struct.pack(f"<{len(keys)}Q", *keys)
        return entry(opcode, cdw10, nsid=1, length=len(data), sgl=1), data

    def order(self, *arguments):
        return self.queue.run(*self.command(*arguments)).status

    def register(self, flags=0):
        return self.order(REGISTER, flags, 0, self.key)

    def unregister(self):
        return self.order(REGISTER, 1, self.key, 0)

    def acquire(self, kind, action=0, victim=0):
        return self.order(ACQUIRE, kind << 8 | action, self.key, victim)

    def release(self, kind):
        return self.order(RELEASE, kind << 8, self.key)

    def clear(self):
        return self.order(RELEASE, 1, self.key)

    def report(self, length=4096):
        reply = self.queue.run(entry(REPORT, length // 4 - 1, 1, nsid=1, length=length))
        assert reply.status == 0
        generation, kind, count = struct.unpack_from("<IBH", reply.data)
        rows = [struct.unpack_from("<2xB5xQB", reply.data, 64 + 64 * i) for i in range(count)]
        return Report(
            generation,
            kind,
            {host: key for _, key, host in rows},
            {host for holds, _, host in rows if holds},
        )

    def rights(self):
        """The statuses of a read and a write."""
        return self.queue.run(io(READ, 0, 1)).status, self.queue.write(0, bytes([self.key]) * BLOCK)

    def notices(self):
        kinds = []
        while kind := self.controller.log(0x80, 64).data[8]:
            kinds.append(kind)
        return kinds
