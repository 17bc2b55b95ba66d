"""DH-HMAC-CHAP for the raw host, a message at a time."""

import hashlib
import hmac
import struct

from support.keys import HASHES
from support.wire import CC, ENABLE, entry

ASKS_FOR_PROOF = 1 << 17
AUTHENTICATION_REQUIRED, SEQUENCE_ERROR = 0x191, 0x0C
CHALLENGE, REPLY, SUCCESS1, SUCCESS2, FAILURE1 = 0x101, 0x201, 0x301, 0x401, 0xF100
WRONG_KEY, NO_PROTOCOL, NO_CONCATENATION, NO_HASH, NO_GROUP, BAD_PAYLOAD, BAD_MESSAGE = range(1, 8)
PROTOCOL_WORD, TRANSACTION = 0xE9010100, 0x1234
OWN_SEQUENCE, OWN_CHALLENGE = 7, bytes(range(64))


def send_command(message, **fields):
    return entry(0x7F, PROTOCOL_WORD, len(message), nsid=5, length=len(message), sgl=1, **fields)


def receive_command(length=4096, **fields):
    return entry(0x7F, PROTOCOL_WORD, length, nsid=6, length=length, **fields)


def negotiate(hashes=(1,), groups=(0,), protocol=1, concatenation=0):
    offer = protocol, len(hashes), len(groups), bytes(hashes), bytes(groups)
    return struct.pack("<4xHBBBxBB30s30s", TRANSACTION, concatenation, 1, *offer)


def success2():
    return struct.pack("<H2xH10x", SUCCESS2, TRANSACTION)


def kind(message):
    return int.from_bytes(message[:2], "little")


def fault(message):
    assert kind(message) == FAILURE1
    return message[7]


class Exchange:
    def __init__(self, queue, nqn, host):
        self.queue, self.nqn, self.host = queue, nqn, host

    def connect(self, **fields):
        reply = self.queue.connect(self.nqn, self.host.nqn, **fields)
        assert (reply.status, reply.dw0 >> 16) == (0, ASKS_FOR_PROOF >> 16)
        self.cntlid = reply.dw0 & 0xFFFF
        return self

    def send(self, message):
        return self.queue.run(send_command(message), message).status

    def receive(self):
        return self.queue.run(receive_command())

    def ask(self, message):
        assert self.send(message) == 0
        reply = self.receive()
        assert reply.status == 0
        return reply.data

    def begin(self, **offer):
        message = self.ask(negotiate(**offer))
        assert kind(message) == CHALLENGE
        size, number, public_bytes, self.sequence = struct.unpack_from("<BxBxHI", message, 6)
        self.hash, self.challenge = HASHES[number], message[16 : 16 + size]
        # Our private value is 1, which makes the target's public value the shared secret.
        self.shared = message[16 + size :][:public_bytes]
        return self

    def response(self, key, challenge, sequence, role, own_nqn, other_nqn):
        secret = key.secret
        if key.transform:
            text = f"{own_nqn}NVMe-over-Fabrics".encode()
            secret = hmac.digest(secret, text, HASHES[key.transform])
        if self.shared:
            session_key = hashlib.new(self.hash, self.shared).digest()
            challenge = hmac.digest(session_key, challenge, self.hash)
        text = challenge + struct.pack("<IHx", sequence, TRANSACTION)
        return hmac.digest(secret, text + f"{role}{own_nqn}\0{other_nqn}".encode(), self.hash)

    def reply(self, key=None, mutual=False, public=2, challenge=OWN_CHALLENGE):
        size, parties = len(self.challenge), ("HostHost", self.host.nqn, self.nqn)
        proof = self.response(key or self.host.dhchap, self.challenge, self.sequence, *parties)
        fields = REPLY, TRANSACTION, size, mutual, len(self.shared), OWN_SEQUENCE
        value = public.to_bytes(len(self.shared), "big") if self.shared else b""
        return struct.pack("<H2xHBxBxHI", *fields) + proof + challenge[:size] + value

    def controller_proof(self):
        challenge = OWN_CHALLENGE[: len(self.challenge)]
        parties = "Controller", self.nqn, self.host.nqn
        return self.response(self.host.ctrl, challenge, OWN_SEQUENCE, *parties)

    def prove(self, **offer):
        assert kind(self.ask(self.begin(**offer).reply())) == SUCCESS1
        return self

    def enable(self):
        assert self.queue.set_property(CC, ENABLE).status == 0
        return self
