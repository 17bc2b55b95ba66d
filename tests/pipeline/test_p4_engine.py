"""An outside device as the live PDU engine. liblaneway ends a session that completes a command
twice, and a run ends only when every command has completed."""

import json
import random
import struct
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from laneway.lab.namespaces import run
from ptf_tests.lab.network import veth_pair
from ptf_tests.lab.switches import SWITCHES
from support.devices import KINDS, Faults, Relay, counted, rows, shown
from support.target import CPUS, DB, ETL, LANEWAY, laneway, volume, wait_until

ETL_NUMBER = 2
ENGINE = """
[[port]]
name = "to-engine"
device = "af_packet:engine"

[p4]
address = "{address}"
engine = "to-engine"
engine_port = 1
"""


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def start_rig(namespace, kind, folder, serve):
    def start(relayed=False, **options):
        relay = None
        if relayed:
            stack.enter_context(veth_pair("engine", "near"))
            stack.enter_context(veth_pair("switch", "far"))
            relay = stack.enter_context(Relay("near", "far"))
        else:
            stack.enter_context(veth_pair("engine", "switch"))
        switch = stack.enter_context(SWITCHES[kind](folder / "switch", {1: "switch"}))
        target = serve(volume() + ENGINE.format(address=switch.address), **options)
        wait_until(lambda: engine(target)["state"] == "answering")
        return SimpleNamespace(switch=switch, target=target, relay=relay)

    with ExitStack() as stack:
        yield start


def engine(target):
    return target.call("laneway_get_status")["engine"]


@contextmanager
def verified_load(target, runtime_s, *options, host=ETL):
    """Yields a report that is filled in at the end."""
    command = [LANEWAY, "perf", target.url(), "--json", "--verify", "--rw", "randrw"]
    command += [
        "--size",
        "2M",
        "--iodepth",
        16,
        "--hostnqn",
        host,
        "--runtime",
        runtime_s,
        *options,
    ]
    report = {}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as load:
        try:
            yield report
            report.update(json.loads(load.communicate(timeout=120)[0]))
        finally:
            load.kill()
    assert (load.returncode, report["errors"], report["verified"] > 0) == (0, 0, True)


def wait_for_the_device_to_work(target):
    before = engine(target)["coalesced_responses"]
    wait_until(lambda: engine(target)["coalesced_responses"] > before + 10)


def test_the_device_tags_commands_and_writes_their_completions(start_rig):
    rig = start_rig(cores=CPUS)
    with verified_load(rig.target, 3, "--numjobs", 2):
        wait_for_the_device_to_work(rig.target)
        assert {row[1:] for row in rows(shown(rig.switch), "queue_tenant")} == {("bind", 2, 2, 1)}
    wait_until(lambda: not rows(shown(rig.switch), "queue_tenant"))
    device, ours, own = shown(rig.switch), engine(rig.target), rig.target.tenant("etl")
    written = counted(device, "coalesced_responses", ETL_NUMBER)
    assert 0.9 * written < ours["coalesced_responses"] <= written
    assert counted(device, "coalesced_commands", ETL_NUMBER) > 1.5 * written
    assert ours["tagged_commands"] <= counted(device, "throughput_commands", ETL_NUMBER)
    # Every command passed one pipeline or the other, and ran once.
    ran = own["reads"] + own["writes"] + own["other_commands"]
    assert ours["tagged_commands"] + own["throughput_commands"] == ran
    assert (
        "is answering" in laneway("status", env={"LANEWAY_RUN_DIR": str(rig.target.run_dir)}).stdout
    )


def test_the_device_decides_lanes_and_follows_rpc(start_rig):
    rig = start_rig()
    with verified_load(rig.target, 1, "--stock", "--digests", "--bs", "64k", host=DB):
        pass
    assert counted(shown(rig.switch), "latency_commands", 1) > 0
    rig.target.call("laneway_tenant_set", name="db", lane="throughput")
    rig.target.call("laneway_p4_set_entry", table="coalescing", key=[1], action="report_each")
    wait_until(lambda: (1, "report_each") in rows(shown(rig.switch), "coalescing"))
    with verified_load(rig.target, 1, host=DB):
        pass
    device = shown(rig.switch)
    assert counted(device, "throughput_commands", 1) > 0
    assert counted(device, "coalesced_responses", 1) == 0


@pytest.mark.parametrize(
    "fault",
    [
        "dropped",
        pytest.param("repeated", marks=pytest.mark.long),
        pytest.param("delayed", marks=pytest.mark.long),
    ],
)
def test_a_bad_link_costs_only_time(start_rig, fault):
    rig = start_rig(relayed=True)
    faults = rig.relay.tamper = Faults(fault)
    with verified_load(rig.target, 3):
        wait_for_the_device_to_work(rig.target)
    assert faults.done[fault] > 10
    ours, own = engine(rig.target), rig.target.tenant("etl")
    assert ours["unanswered_commands"] > 0 or fault == "repeated"
    ran = own["reads"] + own["writes"] + own["other_commands"]
    assert ours["tagged_commands"] + own["throughput_commands"] == ran


def test_a_device_that_lies_completes_nothing_early(start_rig):
    rig, chance, lies = start_rig(relayed=True), random.Random(0), Counter()

    def lie(frame, answering):
        if not answering or frame[16] == 3:
            return [(0, frame)]
        lies[frame[18]] += 1
        if frame[18] == 4:  # a command: windowed, whatever the host said, and for other blocks
            return [(0, frame[:45] + bytes([frame[45] | 4]) + chance.randbytes(44) + frame[90:])]
        everything = struct.pack("<II4xH2x", 0xFFFFFFFF, 1, chance.randrange(4) << 5)
        return [(0, frame[:26] + everything + frame[42:]), (0, frame[: chance.randrange(14, 100)])]

    rig.relay.tamper = lie
    for options in ([], ["--stock"]):
        with verified_load(rig.target, 1, *options):
            pass
    assert min(lies[4], lies[5]) > 0


@pytest.mark.long
def test_io_rides_out_a_device_that_is_killed_and_restarted(start_rig):
    rig = start_rig()
    with verified_load(rig.target, 10):
        wait_for_the_device_to_work(rig.target)
        rig.switch.stop()
        wait_until(lambda: "the P4 engine is silent" in rig.target.log())
        before = rig.target.tenant("etl")["coalesced_responses"]
        wait_until(lambda: rig.target.tenant("etl")["coalesced_responses"] > before)
        rig.switch.start()
        wait_for_the_device_to_work(rig.target)
    assert f"P4 device {rig.switch.address} is unreachable" in rig.target.log()
    assert rig.target.log().count("the P4 engine answers") >= 2


@pytest.mark.parametrize("kind", KINDS[:1])
@pytest.mark.parametrize("end", ["engine", pytest.param("switch", marks=pytest.mark.long)])
def test_io_rides_out_a_link_that_goes_down(start_rig, end):
    rig = start_rig()
    with verified_load(rig.target, 4):
        wait_for_the_device_to_work(rig.target)
        run(f"ip link set {end} down")
        wait_until(lambda: engine(rig.target)["state"] == "silent")
        run(f"ip link set {end} up")
        wait_for_the_device_to_work(rig.target)
