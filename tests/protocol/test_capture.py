"""What liblaneway and the target put on the wire, as tshark reads it."""

import ctypes
import struct

import pytest

from support.capture import capture
from support.library import DIGESTS, Session, exercise
from support.target import DB
from support.wire import Queue

pytestmark = pytest.mark.needs("root", "dumpcap", "tshark")
BLOCK = bytes(range(256)) * 16


@pytest.mark.parametrize("flags", [0, DIGESTS])
def test_32_commands_share_one_response_and_nothing_is_malformed(target, folder, flags):
    buffer = ctypes.create_string_buffer(4096)
    with capture(folder, target.port) as captured:
        exercise(target.url(), BLOCK * 512, flags=flags)
        with Session(target.url(), flags=flags) as session:
            for operation in ("write", "read") * 3:
                for number in range(128):
                    session.prepare(operation, buffer, 4096, number * 4096)
                session.finish()
    assert captured.pdu_types() == {0, 1, 4, 5, 6, 7, 9}
    assert captured.faults() == []
    rows = captured.fields("nvme-tcp.type == 5", "nvme.cqe.dword0", "nvme.cqe.dword1")
    results = {(int(a, 0), int(b, 0)) for row in rows for a, b in zip(*row, strict=True) if a and b}
    assert (0xFFFFFFFF, 1) in results


@pytest.mark.parametrize(
    "bad",
    [b"\xff" * 24, struct.pack("<BBBBI", 4, 1, 72, 0, 76) + bytes(68)],
    ids=["noise", "wrong digest"],
)
def test_tshark_does_notice_a_fault(target, folder, bad):
    with capture(folder, target.port) as captured:
        queue = Queue(target.port)
        queue.send(bad)
        queue.receive()
    assert captured.faults()


def test_the_latency_lane_is_marked_both_ways(target, folder):
    with capture(folder, target.port) as captured, Session(target.url(), DB) as session:
        session.read(512, 0)
        session.read(1024, 0, lane=2)
    marks = captured.fields(
        "nvme-tcp.type == 7 && nvme-tcp.data.length <= 1024",
        "nvme-tcp.data.length",
        "ip.dsfield.dscp",
    )
    assert marks[-2:] == [[["512"], ["46"]], [["1024"], ["0"]]]
    assert captured.fields("nvme.cmd.opc == 2 && nvme-tcp.cmd.qid > 0", "ip.dsfield.dscp") == [
        [["46"]],
        [["0"]],
    ]
