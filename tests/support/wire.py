"""A host that says exactly what a test tells it to. It shares no code with the product."""

import select
import socket
import struct
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field

from crc32c import crc32c

from support.target import ETL

IC_REQ, IC_RESP, H2C_TERM, C2H_TERM, COMMAND, RESPONSE, H2C_DATA, C2H_DATA, R2T = *range(8), 9
HDGST, DDGST, LAST, SUCCESS = 1, 2, 4, 8
FLUSH, WRITE, READ, COMPARE, WRITE_ZEROES, DSM = 0, 1, 2, 5, 8, 9
GET_LOG, IDENTIFY, ABORT, SET_FEATURES, GET_FEATURES, AER, KEEP_ALIVE = 2, 6, 8, 9, 10, 12, 0x18
VALID, LATENCY, WINDOWED, DRAIN = 1, 2, 4, 8
DNR = 0x4000
INVALID_NAMESPACE, WRITE_PROTECTED, CAPACITY_EXCEEDED, NOT_READY = 0x0B, 0x20, 0x81, 0x82
CONTROLLER_BUSY, INVALID_HOST = 0x181, 0x184
INTERNAL_ERROR, WRITE_FAULT, READ_ERROR = 0x6, 0x280, 0x281
INVALID_FIELD, CONFLICT, MISCOMPARE, INACCESSIBLE = 0x2, 0x83, 0x285, 0x302
OPTIMIZED_STATE, INACCESSIBLE_STATE = 1, 3
CC, CSTS = 0x14, 0x1C
ENABLE = 0x460001
DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
BLOCK = 512
HOST_ID = b"0123456789abcdef"


def digest(data):
    return struct.pack("<I", crc32c(data))


def pdu(kind, header, data=b"", flags=0, digests=0):
    header_bytes = 8 + len(header)
    flags |= digests & (HDGST | (DDGST if data else 0))
    offset = header_bytes + 4 * bool(flags & HDGST)
    tail = data + (digest(data) if flags & DDGST else b"")
    head = struct.pack(
        "<BBBBI", kind, flags, header_bytes, offset if data else 0, offset + len(tail)
    )
    head += header
    return head + (digest(head) if flags & HDGST else b"") + tail


def ic_request(version=0, alignment=0, digests=0):
    return pdu(IC_REQ, struct.pack("<HBBI112x", version, alignment, digests, 0))


def entry(opcode, *cdws, cid=0, nsid=0, length=0, sgl=0x5A, address=0, flags=0x40, tenant=0, tag=0):
    fixed = struct.pack(
        "<BBHIHBB12xQI3xB", opcode, flags, cid, nsid, 0, tenant, tag, address, length, sgl
    )
    return fixed + struct.pack("<6I", *cdws, *[0] * (6 - len(cdws)))


def io(opcode, block, count, *, control=0, nsid=1, **fields):
    fields.setdefault("length", 0 if opcode == WRITE_ZEROES else count * BLOCK)
    return entry(opcode, block & 0xFFFFFFFF, block >> 32, count - 1 | control, nsid=nsid, **fields)


@dataclass
class Pdu:
    kind: int
    flags: int
    header: bytes
    data_offset: int
    data: bytes


@dataclass
class Reply:
    dw0: int
    dw1: int
    sq_head: int
    sq_id: int
    cid: int
    status: int  # with DNR
    data: bytes = b""
    pieces: list = field(default_factory=list)

    @classmethod
    def parse(cls, response):
        *fields, status = struct.unpack("<IIHHHH", response.header)
        return cls(*fields, status >> 1)


class Queue:
    def __init__(self, port, digests=0, alignment=0, initialize=True, host="127.0.0.1"):
        self.socket = socket.create_connection((host, port), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.digests = 0
        if initialize:
            self.send(ic_request(0, alignment, digests))
            self.ic_response = self.receive()
            assert self.ic_response.kind == IC_RESP
            self.digests = digests

    def close(self):
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def _exactly(self, count):
        data = b""
        while len(data) < count:
            if not (more := self.socket.recv(count - len(data))):
                raise EOFError
            data += more
        return data

    def receive(self):
        common = self._exactly(8)
        kind, flags, header_bytes, data_offset, total = struct.unpack("<BBBBI", common)
        raw = common + self._exactly(total - 8)
        digests = self.digests if kind >= COMMAND else 0
        assert flags & HDGST == digests & HDGST
        if flags & HDGST:
            assert raw[header_bytes : header_bytes + 4] == digest(raw[:header_bytes])
        data = raw[data_offset:] if data_offset else raw[header_bytes:] * (kind == C2H_TERM)
        if data and digests & DDGST:
            data, tail = data[:-4], data[-4:]
            assert flags & DDGST
            assert tail == digest(data)
        return Pdu(kind, flags, raw[8:header_bytes], data_offset, data)

    def is_closed(self):
        """Waits for the target to hang up, and fails if it says anything first."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def capsule(self, command, data=b""):
        return pdu(COMMAND, command, data, digests=self.digests)

    def post(self, commands):
        """Sends commands that have no data in their capsules, and waits for nothing."""
        self.send(b"".join(map(self.capsule, commands)))

    def is_silent(self):
        return not select.select([self.socket], [], [], 0)[0]

    def gather(self, count):
        """The statuses and data of so many commands, by CID."""
        statuses, data = {}, defaultdict(bytes)
        while len(statuses) < count:
            if (got := self.receive()).kind == RESPONSE:
                statuses[Reply.parse(got).cid] = Reply.parse(got).status
            else:
                data[struct.unpack_from("<H", got.header)[0]] += got.data
        return {cid: (status, data[cid]) for cid, status in statuses.items()}

    def data_pdu(self, cid, tag, offset, data, flags=LAST):
        header = struct.pack("<HHII4x", cid, tag, offset, len(data))
        return pdu(H2C_DATA, header, data, flags, self.digests)

    def r2t(self):
        """Returns its CID, tag, offset and length."""
        request = self.receive()
        assert request.kind == R2T
        return struct.unpack("<HHII4x", request.header)

    def reply(self, outgoing=b"", chunk=1 << 20):
        """Carries one command to its end."""
        pieces = []
        while (got := self.receive()).kind != RESPONSE:
            cid, tag, offset, length = struct.unpack("<HHII4x", got.header)
            if got.kind == R2T:
                for at in range(offset, offset + length, chunk):
                    end = min(at + chunk, offset + length)
                    self.send(
                        self.data_pdu(
                            cid, tag, at, outgoing[at:end], LAST * (end == offset + length)
                        )
                    )
                continue
            assert got.kind == C2H_DATA
            assert (offset, length) == (sum(len(piece.data) for piece in pieces), len(got.data))
            pieces.append(got)
            if got.flags & SUCCESS:
                break
        reply = Reply.parse(got) if got.kind == RESPONSE else Reply(0, 0, 0, 0, cid, 0)
        reply.pieces, reply.data = pieces, b"".join(piece.data for piece in pieces)
        assert [bool(piece.flags & LAST) for piece in pieces] == [
            piece is pieces[-1] for piece in pieces
        ]
        return reply

    def run(self, command, data=b""):
        in_capsule = command[39] == 1
        self.send(self.capsule(command, data if in_capsule else b""))
        return self.reply(data)

    def connect(
        self,
        nqn,
        host=ETL,
        qid=0,
        cntlid=0xFFFF,
        entries=32,
        kato=0,
        attributes=0,
        record=0,
        host_id=HOST_ID,
    ):
        data = struct.pack("<16sH238x256s256s256x", host_id, cntlid, nqn.encode(), host.encode())
        words = qid << 16 | record, attributes << 16 | entries - 1, kato
        return self.run(entry(0x7F, *words, nsid=1, length=len(data), sgl=1), data)

    def get_property(self, offset, wide=False):
        return self.run(entry(0x7F, int(wide), offset, nsid=4))

    def set_property(self, offset, value):
        return self.run(entry(0x7F, 0, offset, value, nsid=0))

    def read(self, block, count, **fields):
        reply = self.run(io(READ, block, count, **fields))
        assert reply.status == 0
        return reply.data

    def write(self, block, data, **fields):
        sgl = 1 if len(data) <= 8192 else 0x5A
        return self.run(io(WRITE, block, len(data) // BLOCK, sgl=sgl, **fields), data).status


def connect_status(port, nqn, host=ETL, address="127.0.0.1"):
    with closing(Queue(port, host=address)) as queue:
        return queue.connect(nqn, host).status


class Controller:
    def __init__(
        self,
        port,
        nqn,
        host=ETL,
        digests=0,
        kato=0,
        extension=False,
        host_id=HOST_ID,
        address="127.0.0.1",
    ):
        self.port, self.nqn, self.host, self.digests = port, nqn, host, digests
        self.address = address
        self.admin = Queue(port, digests, host=address)
        self.queues, self.host_id = [], host_id
        reply = self.admin.connect(nqn, host, kato=kato, host_id=host_id)
        assert reply.status == 0
        self.cntlid = reply.dw0
        assert self.admin.set_property(CC, ENABLE).status == 0
        if extension:
            reply = self.admin.run(entry(SET_FEATURES, 0xC0, 1))
            assert reply.status == 0
            self.tenant = reply.dw0

    def close(self):
        for queue in [*self.queues, self.admin]:
            queue.close()

    def io_queue(self, entries=128, attributes=0, alignment=0, qid=None):
        queue = Queue(self.port, self.digests, alignment, host=self.address)
        self.queues.append(queue)
        qid = qid or len(self.queues)
        reply = queue.connect(
            self.nqn,
            self.host,
            qid,
            self.cntlid,
            entries,
            attributes=attributes,
            host_id=self.host_id,
        )
        assert reply.status == 0
        return queue

    def identify(self, kind, nsid=0):
        return self.admin.run(entry(IDENTIFY, kind, nsid=nsid, length=4096))

    def identifiers(self, nsid=1):
        """The namespace's NGUID and UUID."""
        page, found = self.identify(3, nsid).data, {}
        while page[0]:
            found[page[0]], page = page[4 : 4 + page[1]], page[4 + page[1] :]
        return found[2], found[3]

    def ana_groups(self):
        """Each one's state and NSIDs."""
        page, groups, offset = self.log(0x0C, 4096).data, {}, 16
        for _ in range(struct.unpack_from("<H", page, 8)[0]):
            group, count, state = struct.unpack_from("<II8xB", page, offset)
            groups[group] = state, list(struct.unpack_from(f"<{count}I", page, offset + 32))
            offset += 32 + 4 * count
        return groups

    def await_events(self, mask=0):
        """Asks for one, which `admin.reply` then gives."""
        assert self.admin.run(entry(SET_FEATURES, 0x0B, mask)).status == 0
        self.admin.post([entry(AER, cid=99)])

    def log(self, page, length, offset=0, nsid=0xFFFFFFFF, retain=False):
        last = length // 4 - 1
        words = (last & 0xFFFF) << 16 | retain << 15 | page, last >> 16, offset
        return self.admin.run(entry(GET_LOG, *words, nsid=nsid, length=length))
