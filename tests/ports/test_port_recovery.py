"""Selective acknowledgements on a port, frame by frame."""

import random
from contextlib import closing

import pytest
from scapy.layers.inet import TCP

from laneway.lab import veth
from support import wire
from support.ports import NEEDS, FrameHost, serve_on, verified_io

pytestmark = NEEDS
SEGMENT_BYTES = 48  # so that the 128 bytes of an ICResp take three
REQUEST = wire.ic_request()


class Flow:
    """Its numbers count from the first byte of each stream."""

    def __init__(self, host, sack=True):
        self.host = host
        options = [("MSS", SEGMENT_BYTES), *[("SAckOK", b"")] * sack]
        host.send(host.segment(flags="S", seq=2**32 - 1, options=options))
        self.first = host.receive(TCP).seq + 1
        self.send(0)

    def send(self, start, data=b"", ack=0, held=()):
        edges = tuple((self.first + edge) % 2**32 for block in held for edge in block)
        options = [("SAck", edges)] if held else []
        numbers = {"seq": start, "ack": (self.first + ack) % 2**32}
        self.host.send(self.host.segment(flags="A", options=options, **numbers) / data)

    def data(self):
        while True:
            segment = self.host.receive(TCP)
            if payload := bytes(segment.payload):
                return (segment.seq - self.first) % 2**32, payload

    def answer(self):
        segment = self.host.receive(TCP)
        edges = dict(segment.options).get("SAck", ())
        return segment.ack, list(zip(edges[::2], edges[1::2], strict=True))

    def response(self):
        """A probe may repeat a piece before the test has seen them all."""
        self.send(0, REQUEST)
        pieces = {}
        while len(pieces) < 3:
            pieces.update([self.data()])
        return pieces


@pytest.fixture
def host(serve):
    with veth.direct() as topology:
        target = serve_on(serve, topology)
        with topology.hosts.entered(), closing(FrameHost(target)) as host:
            yield host
            verified_io(target.url())


def test_only_what_the_peer_lacks_is_sent_again(host):
    flow = Flow(host)
    pieces = flow.response()
    flow.send(len(REQUEST), held=[(48, 96)])
    for start, ack in (0, 96), (96, 128):
        while (piece := flow.data()) != (start, pieces[start]):
            assert piece in [(0, pieces[0]), (96, pieces[96])]
        flow.send(len(REQUEST), ack=ack)


@pytest.mark.parametrize("sack", [True, False])
def test_a_silent_tail_is_probed_before_all_is_sent_again(host, sack):
    flow = Flow(host, sack)
    pieces = flow.response()
    assert flow.data() == (96, pieces[96])


def test_each_answer_repeats_the_blocks_and_reports_a_duplicate(host):
    flow = Flow(host)
    for start, wanted in [
        (10, (0, [(10, 20)])),
        (30, (0, [(30, 40), (10, 20)])),
        (50, (0, [(50, 60), (30, 40), (10, 20)])),
        (30, (0, [(30, 40), (30, 40), (50, 60)])),
        (0, (20, [(30, 40), (50, 60)])),
        (0, (20, [(0, 10), (30, 40), (50, 60)])),
    ]:
        flow.send(start, REQUEST[start : start + 10])
        assert flow.answer() == wanted


def test_data_counts_although_a_later_ack_overtook_it(host):
    flow = Flow(host)
    flow.response()
    flow.send(len(REQUEST) + 4, ack=128)
    flow.send(len(REQUEST), b"\4\0\x48\0", ack=48)
    while (ack := flow.answer()[0]) == len(REQUEST):
        pass
    assert ack == len(REQUEST) + 4


def test_blocks_that_make_no_sense_change_no_byte(host):
    flow, chance = Flow(host), random.Random(0)
    pieces = flow.response()
    edges = [0, 1, 48, 96, 128, 129, -1, 2**31 - 1, 2**31, 2**31 + 48]
    for _ in range(300):
        held = [tuple(chance.choices(edges, k=2)) for _ in range(chance.randint(1, 4))]
        flow.send(len(REQUEST), held=held)
    for _ in range(3):
        assert flow.data() in pieces.items()


def test_the_last_answer_to_a_burst_beyond_a_gap_has_all_of_it(host):
    flow = Flow(host)
    for start in range(10, 110, 2):
        flow.send(start, REQUEST[start : start + 2])
    while (answer := flow.answer()) != (0, [(10, 110)]):
        assert (answer[0], answer[1][0][0]) == (0, 10)
