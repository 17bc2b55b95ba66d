"""DH-HMAC-CHAP's messages, for the keys in keys.h and the randomness of cheap_crypto.c."""

import hmac
import struct

RANDOM = b"\x5a"
TRANSACTION, SEQUENCE = 0x5A5A, 0x5A5A5A5A
SUBSYSTEM, HOST = b"nqn.2026-12.io.laneway:sim", b"nqn.sim:keyed"
HOST_KEY = b"host".ljust(32, b"\0")
CONTROLLER_KEY = hmac.digest(
    b"controller".ljust(48, b"\0"), SUBSYSTEM + b"NVMe-over-Fabrics", "sha384"
)
HASH_BYTES = {1: 32, 2: 48, 3: 64}
PUBLIC_VALUES = {0: b"", 1: (4).to_bytes(256, "big")}  # by group


def start(kind):
    return struct.pack("<H2xH", kind, TRANSACTION)


def message(kind, size, choice, group, values):
    public = PUBLIC_VALUES[group]
    fields = struct.pack("<BxBBHI", size, choice, group, len(public), SEQUENCE)
    return start(kind) + fields + values + public


def proof(key, size, words):
    """Right in the null group only."""
    text = RANDOM * size + struct.pack("<IHx", SEQUENCE, TRANSACTION) + words
    return hmac.digest(key, text, f"sha{8 * size}")


def negotiate(hash_id=1, group=0):
    return start(0) + struct.pack("<BB BxBB B29x B29x", 0, 1, 1, 1, 1, hash_id, group)


def challenge(hash_id=1, group=0):
    size = HASH_BYTES[hash_id]
    return message(0x101, size, hash_id, group, RANDOM * size)


def reply(hash_id=1, group=0, mutual=False, host=HOST):
    size = HASH_BYTES[hash_id]
    response = proof(HOST_KEY, size, b"HostHost" + host + b"\0" + SUBSYSTEM)
    return message(0x201, size, mutual, group, response + bytes(size))


def success1(hash_id=1):
    size = HASH_BYTES[hash_id]
    response = proof(CONTROLLER_KEY, size, b"Controller" + SUBSYSTEM + b"\0" + HOST)
    return message(0x301, size, True, 0, response)


SUCCESS2 = start(0x401) + bytes(10)
FAILURE1, FAILURE2 = (start(kind) + b"\1\1" for kind in (0xF100, 0xF000))
STARTS = [start(kind) for kind in (0, 0x101, 0x201, 0x301, 0x401, 0xF000, 0xF100)]
