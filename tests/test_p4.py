"""The P4 sources, p4c's output, the translator, and the lowered program against a model."""

import os
import random
import struct
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import generate
import lower_spec
from support.target import BUILD, ROOT
from support.wire import COMMAND, DRAIN, LATENCY, READ, RESPONSE, VALID, WINDOWED, io, pdu

GENERATED = generate.SOURCE_DIR / "generated"
LOWERED = [BUILD / "tests/frames"]
INTERPRETED = [
    sys.executable,
    "-P",
    ROOT / "tests/support/interpreter.py",
    GENERATED / "laneway.spec",
]
PDU, TICK, RESET = range(3)
TO_HOST, TO_LATENCY, TO_THROUGHPUT = range(3)
# Queue to tenant and extension. Tenant 1 is in the latency lane; 3 has no entries.
QUEUES = {0: (1, True), 1: (2, True), 4095: (3, True), 7: (1, False)}


def test_generated_files_are_from_these_sources():
    assert (GENERATED / generate.DIGEST_NAME).read_text().strip() == generate.sources_digest(), (
        "run `make p4`"
    )


@pytest.mark.needs("p4c-dpdk", "p4c-bm2-ss")
def test_p4c_compiles_both_targets_to_the_generated_files(tmp_path):
    generate.generate(tmp_path)
    for name in generate.OUTPUT_NAMES:
        assert (tmp_path / name).read_text() == (GENERATED / name).read_text(), name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\tdrop\n", "\trecirculate\n"),
        ("h.shim.queue exact", "h.shim.queue lpm"),
        ("bit<16> queue", "bit<12> queue"),
        ("metadata instanceof", "metarray m size 4\nmetadata instanceof"),
        ("\temit h.shim\n", "\temit h.shim\n\tdrop\n"),
    ],
)
def test_the_translator_refuses_what_it_does_not_know(old, new):
    spec = (GENERATED / "laneway.spec").read_text()
    assert old in spec
    with pytest.raises(lower_spec.SpecError):
        lower_spec.lower(spec.replace(old, new))


def frame(queue, event, body, notes=0):
    return b"\x01" * 12 + struct.pack(">HHBB", 0x88B5, queue, event, notes) + body


def command(cid, tenant, tag):
    return pdu(COMMAND, io(READ, 5, 1, cid=cid, tenant=tenant, tag=tag))


def response(cid, status=0, dw0=0, dw1=0):
    return pdu(RESPONSE, struct.pack("<IIHHHH", dw0, dw1, 9, 1, cid, status))


class Model:
    """docs/wire.md and docs/pipeline.md, written again with sets."""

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
        return TO_LATENCY if urgent else TO_THROUGHPUT, frame(queue, PDU, command(cid, tenant, tag))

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
        if status or QUEUES[queue][0] == 3:
            return TO_HOST, frame(
                queue, event, response(cid, status), over and bool(self.held[window])
            )
        self.held[window].add(cid & 31)
        return self.release(queue, event, cid) if over else None


def random_traffic(count):
    """Returns frames, and what the model makes of each."""
    chance, model, frames, expected = random.Random(0), Model(), [], []
    for _ in range(count):
        queue = chance.choice(list(QUEUES))
        cid = chance.choice([0, 1, 31, 32, 63]) << 5 | chance.choice([0, 9, 31])
        if chance.random() < 0.4:
            claim = chance.choice(
                [chance.randrange(256), VALID | WINDOWED, VALID | WINDOWED | DRAIN]
            )
            frames.append(frame(queue, PDU, command(cid, chance.randrange(4), claim)))
            expected.append(model.command(queue, cid, claim))
        else:
            event, status = (
                chance.choices([PDU, TICK, RESET], [20, 2, 1])[0],
                chance.choice([0, 0, 0, 0x100]),
            )
            frames.append(frame(queue, event, response(cid, status)))
            expected.append(model.response(queue, event, cid, status))
    assert sum(bool(each and each[0] == TO_HOST and each[1][30]) for each in expected) > count / 100
    return frames, [f"{each[0]} {each[1].hex()}" if each else "drop" for each in expected]


def run(engine, frames):
    lines = [
        f"entry queue_tenant {queue} bind {tenant} {int(on)}"
        for queue, (tenant, on) in QUEUES.items()
    ]
    lines += [
        "entry tenant_lane 1 latency",
        "entry coalescing 1 coalesce",
        "entry coalescing 2 coalesce",
    ]
    lines += [f"frame {each.hex()}" for each in frames]
    environment = os.environ | {"PYTHONPATH": str(Path(lower_spec.__file__).parent)}
    return subprocess.check_output(
        engine, input="\n".join(lines), text=True, env=environment
    ).splitlines()


@pytest.mark.parametrize("engine", [LOWERED, INTERPRETED], ids=["lowered", "DPDK's interpreter"])
def test_the_program_agrees_with_a_model(engine):
    frames, expected = random_traffic(10000)
    pairs = enumerate(zip(run(engine, frames), expected, strict=True))
    assert [number for number, (got, wanted) in pairs if got != wanted] == []


def test_unbound_foreign_and_cut_frames_are_dropped():
    whole = frame(0, PDU, command(0, 0, 0))
    strays = [frame(2, PDU, command(0, 0, 0)), whole[:12] + b"\x08\x00" + whole[14:]]
    assert set(run(LOWERED, strays + [whole[:length] for length in range(38)])) == {"drop"}
