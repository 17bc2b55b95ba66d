"""Scapy layers for NVMe/TCP, laneway's extension, and the frames of the PDU stage."""

from scapy.fields import (
    ByteEnumField,
    ByteField,
    FlagsField,
    LEIntField,
    LELongField,
    LEShortField,
    ShortField,
    StrFixedLenField,
    XByteField,
    XLEIntField,
    XLEShortField,
)
from scapy.layers.inet import TCP
from scapy.layers.l2 import Ether
from scapy.packet import Packet, bind_bottom_up, bind_layers

ETHERTYPE_PDU = 0x88B5
NVME_TCP_PORT = 4420
PDU_TYPES = {
    0: "ICReq",
    1: "ICResp",
    2: "H2CTermReq",
    3: "C2HTermReq",
    4: "CapsuleCmd",
    5: "CapsuleResp",
    6: "H2CData",
    7: "C2HData",
    9: "R2T",
}
HEADER_BYTES = {0: 128, 1: 128, 4: 72}  # the rest have 24


def zeroes(name, length):
    return StrFixedLenField(name, bytes(length), length)


class Shim(Packet):
    fields_desc = (
        ShortField("queue", 0),
        ByteEnumField("event", 0, {0: "pdu", 1: "tick", 2: "reset", 3: "probe"}),
        FlagsField("notes", 0, 8, ["release_due"]),
    )


class Pdu(Packet):
    """The common header. Lengths that are left out are computed, for a PDU without digests."""

    fields_desc = (
        ByteEnumField("type", 0, PDU_TYPES),
        FlagsField("flags", 0, 8, ["header_digest", "data_digest", "last", "success"]),
        ByteField("header_length", None),
        ByteField("data_offset", 0),
        LEIntField("length", None),
    )

    def post_build(self, header, payload):
        header_length, length = header[2:3], header[4:]
        if self.header_length is None:
            header_length = bytes([HEADER_BYTES.get(header[0], 24)])
        if self.length is None:
            length = (len(header) + len(payload)).to_bytes(4, "little")
        return header[:2] + header_length + header[3:4] + length + payload


class Initialize(Packet):
    """ICReq and ICResp."""

    fields_desc = (
        LEShortField("version", 0),
        ByteField("alignment", 0),
        FlagsField("digests", 0, 8, ["header", "data"]),
        LEIntField("limit", 0),
        zeroes("reserved", 112),
    )


class Terminate(Packet):
    fields_desc = (LEShortField("code", 0), LEIntField("detail", 0), zeroes("reserved", 10))


class Command(Packet):
    """A submission entry. `tenant` and `tag` are the extension's."""

    fields_desc = (
        ByteEnumField("opcode", 2, {0: "flush", 1: "write", 2: "read", 0x7F: "fabrics"}),
        XByteField("flags", 0x40),
        LEShortField("cid", 0),
        LEIntField("nsid", 1),
        LEShortField("storage_tag", 0),
        ByteField("tenant", 0),
        FlagsField("tag", 0, 8, ["valid", "latency", "windowed", "drain"]),
        zeroes("reserved", 12),
        LELongField("data_address", 0),
        LEIntField("data_length", 512),
        XLEIntField("data_type", 0x5A000000),
        LELongField("first_block", 0),
        LEShortField("more_blocks", 0),
        zeroes("rest", 14),
    )


class Response(Packet):
    """A completion entry. With `dw1` 1 it is coalesced, and `dw0` has a bit for each slot."""

    fields_desc = (
        XLEIntField("dw0", 0),
        XLEIntField("dw1", 0),
        LEShortField("sq_head", 0),
        LEShortField("sq_id", 0),
        LEShortField("cid", 0),
        XLEShortField("status", 0),
    )


class Transfer(Packet):
    """H2CData, C2HData and R2T."""

    fields_desc = (
        LEShortField("cid", 0),
        LEShortField("transfer_tag", 0),
        LEIntField("offset", 0),
        LEIntField("length", 0),
        zeroes("reserved", 4),
    )


bind_layers(Ether, Shim, type=ETHERTYPE_PDU)
bind_layers(Shim, Pdu)
bind_bottom_up(TCP, Pdu, sport=NVME_TCP_PORT)
bind_layers(TCP, Pdu, dport=NVME_TCP_PORT)
for layer, types in {
    Initialize: (1, 0),
    Terminate: (3, 2),
    Command: (4,),
    Response: (5,),
    Transfer: (9, 7, 6),
}.items():
    for pdu_type in types:
        bind_layers(Pdu, layer, type=pdu_type)
