"""A raw client of the local paths, written from docs/reference/local.md, that can misbehave."""

import mmap
import os
import socket
import struct

from support.target import wait_until
from support.wire import io

ENTRIES, DATA_OFFSET = 256, 64 << 10
TARGET_ASLEEP, CLIENT_ASLEEP = 0, 128
SLOT_LOCK, LOCKED, TOKEN, VM_ANSWER, VM_ASKED = 256, 388, slice(392, 408), 408, 416
RING_OFFSETS = 4 << 10, 24 << 10
REGION_BYTES = 1 << 20


def request(target, name="scratch", region_bytes=REGION_BYTES, version=1, path="direct"):
    texts = path.encode(), b"127.0.0.1", name.encode(), b""
    return struct.pack("=IIIIQ16s256s256s256s", version, 1, target.port, 0, region_bytes, *texts)


def ask(target, message, offered=()):
    """The error number, the text and the descriptors."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agent:
        agent.connect(str(target.run_dir / "public/agent.sock"))
        socket.send_fds(agent, [message], offered)
        reply, descriptors, _, _ = socket.recv_fds(agent, 1024, 3)
    text = reply[32:].partition(b"\0")[0].decode()
    return -struct.unpack_from("=i", reply)[0], text, descriptors


class RawClient:
    def __init__(self, target, name="scratch", path="direct"):
        error, text, self.descriptors = ask(target, request(target, name, path=path))
        assert not error, text
        self.region_fd, self.doorbell, self.socket_fd = self.descriptors
        self.region = mmap.mmap(self.region_fd, REGION_BYTES)
        self.submitted, self.reaped = [0, 0], [0, 0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.region.close()
        for descriptor in self.descriptors:
            os.close(descriptor)

    def post(self, command, ring=1):
        place = RING_OFFSETS[ring] + self.submitted[ring] % ENTRIES * 64
        self.submitted[ring] += 1
        self.region[place : place + 8] = command[:8]
        self.region[place + 12 : place + 64] = command[12:]
        memoryview(self.region).cast("I")[(place + 8) // 4] = self.submitted[ring]

    def ring_doorbell(self):
        os.eventfd_write(self.doorbell, 1)

    def completion(self, ring=1):
        """The CID and the status."""
        place = RING_OFFSETS[ring] + ENTRIES * 64 + self.reaped[ring] % ENTRIES * 8
        self.reaped[ring] += 1
        wait_until(lambda: struct.unpack_from("=I", self.region, place)[0] == self.reaped[ring])
        cid, status = struct.unpack_from("=HH", self.region, place + 4)
        return cid, status & 0x7FF

    def run(self, command):
        self.post(command)
        self.ring_doorbell()
        return self.completion()[1]


class MediatedClient(RawClient):
    def __init__(self, target, name="scratch"):
        super().__init__(target, name, "mediated")

    def numbered(self, command, ring=1):
        self.submitted[ring] += 1
        return command[:8] + struct.pack("=II", self.submitted[ring], ring) + command[16:]

    def post(self, command, ring=1):
        os.write(self.socket_fd, self.numbered(command, ring))


def transfer(opcode, block, count, address=DATA_OFFSET, **fields):
    return io(opcode, block, count, **{"sgl": 1, "address": address} | fields)
