"""The P4 sources, p4c's output, the translator, and three engines against each other."""

import os
import random
import select
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from ptf import afpacket

import generate
import lower_spec
from ptf_tests.control import Control, entry
from ptf_tests.lab.network import veth_pair
from ptf_tests.lab.switches import Bmv2
from support import pdu_model, wire_traffic
from support.target import BUILD, ROOT

GENERATED = generate.SOURCE_DIR / "generated"
LOWERED = [BUILD / "tests/frames"]
ENTRIES = pdu_model.ENTRIES + wire_traffic.ENTRIES
FRAMES_PER_STAGE = 10000
ALL_PROTOCOLS = 3
INTERPRETED = [
    sys.executable,
    "-P",
    ROOT / "tests/support/interpreter.py",
    GENERATED / "laneway.spec",
]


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
        ("h.shim.queue exact", "h.shim.queue wildcard"),
        ("host_high14 exact", "host_high14 lpm"),
        ("\tvarbit<320> bytes\n", "\tvarbit<320> bytes\n\tbit<8> more\n"),
        ("bit<16> queue", "bit<12> queue"),
        ("metadata instanceof", "rss hasher\nmetadata instanceof"),
        ("\temit h.shim\n", "\temit h.shim\n\tdrop\n"),
    ],
)
def test_the_translator_refuses_what_it_does_not_know(old, new):
    spec = (GENERATED / "laneway.spec").read_text()
    assert old in spec
    with pytest.raises(lower_spec.SpecError):
        lower_spec.lower(spec.replace(old, new))


def numbered(frame, number):
    """The source address, which no stage changes, says which frame it is."""
    return frame[:6] + number.to_bytes(6) + frame[12:]


@cache
def traffic():
    """Ports and frames, for each stage in turn; and the model's word on the PDU stage's."""
    chance, model, frames, modelled = random.Random(0), pdu_model.Model(), [], []
    for number in range(0, 2 * FRAMES_PER_STAGE, 2):
        frame, result = pdu_model.random_frame(chance, model)
        frames.append((0, numbered(frame, number)))
        modelled.append(f"{result[0]} {numbered(result[1], number).hex()}" if result else "drop")
        port, frame = wire_traffic.random_frame(chance)
        frames.append((port, numbered(frame, number + 1)))
    return frames, modelled


def run(engine, frames):
    lines = []
    for table, action, key, arguments in ENTRIES:
        values = [part for each in key for part in (each if type(each) is tuple else [each])]
        lines.append(["entry", table, action, *values, *arguments])
    lines += [["meter", "tenant_rate", i, *rates] for i, rates in wire_traffic.METERS.items()]
    lines += [["frame", port, frame.hex()] for port, frame in frames]
    text = "\n".join(" ".join(map(str, line)) for line in lines)
    environment = os.environ | {"PYTHONPATH": str(Path(lower_spec.__file__).parent)}
    return subprocess.check_output(engine, input=text, text=True, env=environment).splitlines()


def differences(results, others):
    pairs = enumerate(zip(results, others, strict=True))
    return [(number, got, other) for number, (got, other) in pairs if got != other][:5]


def test_the_pdu_stage_agrees_with_a_model():
    frames, modelled = traffic()
    assert differences(run(LOWERED, frames)[::2], modelled) == []
    coalesced = [each for each in modelled if each[0] == "0" and each[2 + 60 : 2 + 62] == "01"]
    assert len(coalesced) > FRAMES_PER_STAGE / 100


def test_random_frames_meet_every_decision_of_the_wire_stage():
    frames, _ = traffic()
    outcomes = Counter()
    for (_, sent), result in zip(frames[1::2], run(LOWERED, frames)[1::2], strict=True):
        got = bytes.fromhex(result[2:]) if result != "drop" else None
        if got and got != sent:
            start = 18 if got[12] == 0x81 else 14
            version, word = got[start] >> 4, int.from_bytes(got[start : start + 2])
            outcomes[version, word >> (2 if version == 4 else 6) & 63] += 1
        else:
            outcomes[bool(got)] += 1
    assert len(outcomes) == 2 * 5 + 2
    assert min(outcomes.values()) > 50


def test_dpdks_interpreter_gives_the_same_bytes():
    frames, _ = traffic()
    assert differences(run(INTERPRETED, frames), run(LOWERED, frames)) == []


def fill(control):
    for table, action, key, arguments in ENTRIES:
        fields = (field.alias for field in control.switch.p4info.tables[table].match_fields)
        names = (each.name for each in control.switch.p4info.actions[action].params)
        named = dict(zip(names, arguments, strict=True))
        control.insert(entry(table, dict(zip(fields, key, strict=True)), action, **named))
    for index, rates in wire_traffic.METERS.items():
        control.set_meter("tenant_rate", index, rates)


def exchange(sockets, frames, expected):
    """`expected` only sets the pace, so that no queue overflows."""
    results, awaited = ["drop"] * len(frames), 0
    for number, (port, frame) in enumerate(frames):
        sockets[port].send(frame)
        awaited += expected[number] != "drop"
        last = number == len(frames) - 1
        while (last or awaited > 20) and (ready := select.select(sockets, [], [], 1)[0]):
            got = afpacket.recv(ready[0], 2048)
            results[int.from_bytes(got[6:12])] = f"{sockets.index(ready[0])} {got.hex()}"
            awaited -= 1
        if awaited > 20:
            break
    return results


@pytest.mark.needs("root", "simple_switch_grpc")
def test_bmv2_gives_the_same_bytes(namespace, folder):
    # The interpreter checks no lengths, so only this comparison has frames that are cut short.
    frames, chance = list(traffic()[0]), random.Random(1)
    for port, frame in chance.sample(frames, 1000):
        frames.append((port, numbered(frame[: chance.randrange(20, 80)], len(frames))))
    expected = run(LOWERED, frames)
    with ExitStack() as stack:
        sockets = []
        for port in range(wire_traffic.UNUSED + 1):
            stack.enter_context(veth_pair(f"switch{port}", f"tester{port}"))
            sockets.append(stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW)))
            sockets[-1].bind((f"tester{port}", ALL_PROTOCOLS))
            afpacket.enable_auxdata(sockets[-1])
        switch = stack.enter_context(Bmv2(folder, {n: f"switch{n}" for n in range(len(sockets))}))
        fill(stack.enter_context(Control(switch.address)))
        assert differences(exchange(sockets, frames, expected), expected) == []


def test_unbound_foreign_and_cut_frames_are_dropped():
    body = pdu_model.command(0, 0, 0)
    whole = pdu_model.frame(0, pdu_model.PDU, body)
    strays = [pdu_model.frame(2, pdu_model.PDU, body), whole[:12] + b"\x08\x00" + whole[14:]]
    strays += [whole[:length] for length in range(38)]
    assert set(run(LOWERED, [(0, frame) for frame in strays])) == {"drop"}


def test_a_program_may_add_and_remove_headers(tmp_path):
    """laneway's does neither, so this one drops a header, adds two and reorders the rest."""
    spec = (GENERATED / "laneway.spec").read_text()
    steps = [
        "rx m.pna_main_input_metadata_input_port",
        "extract h.ethernet",
        "extract h.vlan",
        "extract h.tcp",
    ]
    steps += ["invalidate h.vlan", "validate h.shim", "mov h.shim.queue h.tcp.destination"]
    steps += ["mov h.shim.event 0x7", "mov h.shim.notes 0x8", "emit h.tcp", "emit h.vlan"]
    steps += ["emit h.shim", "emit h.shim", "emit h.ethernet", "tx 0x2", "}"]
    source = tmp_path / "program.c"
    source.write_text(lower_spec.lower(spec[: spec.index("apply {") + 8] + "\n".join(steps)))
    query = ["pkg-config", "--cflags", "--libs", "libdpdk", "libbpf"]
    flags = subprocess.check_output(query, text=True)
    sources = ["tests/programs/frames.c", "dpdk_app/pipeline/pipeline.c", "ports/eal.c"]
    command = ["cc", "-D_GNU_SOURCE", "-I.", source, *sources, *flags.split(), "-o", tmp_path / "a"]
    subprocess.run(command, cwd=ROOT, check=True)
    frame = b"ethernet......vlanPORTrest"
    wanted = b"PORT" + b"RT\x07\x08" * 2 + b"ethernet......rest"
    assert run([tmp_path / "a"], [(0, frame)]) == [f"2 {wanted.hex()}"]


@pytest.mark.long
def test_the_benchmark_of_the_stages_gets_the_frames_that_it_expects():
    printed = subprocess.check_output(BUILD / "dpdk_app/stage-costs", text=True)
    assert printed.count("ns per frame") == 4
