"""Random frames for the PDU stage, and a model of what it must make of them."""

import struct
from collections import defaultdict

from support.wire import COMMAND, DRAIN, LATENCY, READ, RESPONSE, VALID, WINDOWED, io, pdu

PDU, TICK, RESET = range(3)
TO_HOST, TO_LATENCY, TO_THROUGHPUT = range(3)


def mark_of(tenant):
    return (tenant - 1) % 255 + 1


# Queue to tenant and extension. Tenant 1 is in the latency lane; 4096 has no entries.
QUEUES = {0: (1, True), 1: (2, True), 16383: (4096, True), 7: (1, False)}
ENTRIES = [
    *(
        ("queue_tenant", "bind", [queue], [tenant, mark_of(tenant), int(on)])
        for queue, (tenant, on) in QUEUES.items()
    ),
    ("tenant_lane", "latency", [1], []),
    ("coalescing", "coalesce", [1], []),
    ("coalescing", "coalesce", [2], []),
]


def frame(queue, event, body, notes=0):
    return b"\x01" * 12 + struct.pack(">HHBB", 0x88B5, queue, event, notes) + body


def command(cid, tenant, tag):
    return pdu(COMMAND, io(READ, 5, 1, cid=cid, tenant=tenant, tag=tag))


def response(cid, status=0, dw0=0, dw1=0):
    return pdu(RESPONSE, struct.pack("<IIHHHH", dw0, dw1, 9, 1, cid, status))


class Model:
    """docs/internals/wire.md and docs/reference/pipeline.md, written again with sets."""

    def __init__(self):
        self.running, self.held, self.filling = defaultdict(set), defaultdict(set), set()

    def command(self, queue, cid, claim):
        tenant, extension = QUEUES[queue]
        tagged = extension and claim & VALID
        urgent = tenant == 1 and (not tagged or bool(claim & LATENCY))
        tag, window = VALID | LATENCY * urgent, (queue, cid >> 5)
        if tagged and claim & WINDOWED and cid < 1024:
            tag |= claim & (WINDOWED | DRAIN)
            self.running[window].add(cid & 31)
            (self.filling.discard if claim & DRAIN else self.filling.add)(window)
        return TO_LATENCY if urgent else TO_THROUGHPUT, frame(
            queue, PDU, command(cid, mark_of(tenant), tag)
        )

    def release(self, queue, event, cid):
        bitmap = sum(1 << slot for slot in self.held.pop((queue, cid >> 5)))
        return TO_HOST, frame(queue, event, response(cid & ~31, 0, bitmap, 1))

    def response(self, queue, event, cid, status):
        window = queue, cid >> 5
        if event == RESET:
            self.running[window], self.held[window] = set(), set()
            self.filling.discard(window)
            return None
        if event == TICK:
            return self.release(queue, event, cid) if self.held[window] else None
        if cid & 31 not in self.running[window]:
            return TO_HOST, frame(queue, event, response(cid, status))
        self.running[window].remove(cid & 31)
        over = not self.running[window] and window not in self.filling
        if status or QUEUES[queue][0] == 4096:
            return TO_HOST, frame(
                queue, event, response(cid, status), over and bool(self.held[window])
            )
        self.held[window].add(cid & 31)
        return self.release(queue, event, cid) if over else None


def random_frame(chance, model):
    """A frame for port 0, and the port and frame that the model makes of it, if any."""
    queue = chance.choice(list(QUEUES))
    cid = chance.choice([0, 1, 31, 32, 63]) << 5 | chance.choice([0, 9, 31])
    if chance.random() < 0.4:
        claim = chance.choice([chance.randrange(256), VALID | WINDOWED, VALID | WINDOWED | DRAIN])
        sent = frame(queue, PDU, command(cid, chance.randrange(4), claim))
        return sent, model.command(queue, cid, claim)
    event = chance.choices([PDU, TICK, RESET], [20, 2, 1])[0]
    status = chance.choice([0, 0, 0, 0x100])
    return frame(queue, event, response(cid, status)), model.response(queue, event, cid, status)
