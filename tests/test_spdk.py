"""SPDK's initiator against laneway, and liblaneway against SPDK's target."""

import json
import random
import subprocess

import pytest

from laneway import cables
from laneway.benchmark.peers import running_spdk
from laneway.lab import free_port
from support import ports
from support.capture import capture
from support.library import DIGESTS, exercise
from support.spdk_rpc import NO_HUGEPAGES
from support.target import ETL, laneway, perf

DATA = random.Random(0).randbytes(16 << 20)


def spdk_dd(folder, port, nqn, digests, *arguments, address="127.0.0.1"):
    place = {"trtype": "tcp", "adrfam": "ipv4", "traddr": address, "trsvcid": str(port)}
    params = place | {
        "name": "disk",
        "subnqn": nqn,
        "hostnqn": ETL,
        "hdgst": digests,
        "ddgst": digests,
    }
    calls = [{"method": "bdev_nvme_attach_controller", "params": params}]
    config = folder / "spdk.json"
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}))
    command = ["spdk_dd", *NO_HUGEPAGES, "--no-pci", "--disable-cpumask-locks", "--json", config]
    command += ["-r", folder / "dd.sock", "--qd", "32", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def round_trip(folder, target, digests, block, data=DATA):
    (folder / "in").write_bytes(data)
    common = folder, target.port, target.nqn(), digests, "--bs", str(block)
    spdk_dd(*common, "--if", folder / "in", "--ob", "diskn1", address=target.host)
    spdk_dd(
        *common,
        "--ib",
        "diskn1",
        "--of",
        folder / "out",
        "--count",
        str(len(data) // block),
        address=target.host,
    )
    assert (folder / "out").read_bytes() == data


@pytest.mark.needs("spdk_dd")
@pytest.mark.parametrize(
    ("digests", "block"), [(False, 4096), (False, 1 << 20), (True, 4096), (True, 1 << 18)]
)
def test_spdks_initiator_verifies_data(target, folder, digests, block):
    round_trip(folder, target, digests, block)
    laneway("cp", target.url(), folder / "ours", "--size", len(DATA))
    assert (folder / "ours").read_bytes() == DATA
    assert target.tenant("etl")["errors"] == 0


@ports.STACK
@pytest.mark.needs("spdk_dd", "root", "ethtool")
@pytest.mark.parametrize("driver", ports.DRIVERS)
def test_spdks_initiator_verifies_data_through_a_port(serve, folder, driver):
    with cables.direct() as cable:
        target = ports.serve_on(serve, cable, driver)
        with cable.hosts.entered():
            round_trip(folder, target, False, 4096)
            round_trip(folder, target, True, 1 << 20, DATA[::-1])
        assert ports.port_status(target)["received_frames"] > 2 * len(DATA) // 1500


@pytest.mark.needs("spdk_dd", "root", "dumpcap", "tshark")
@pytest.mark.parametrize("digests", [False, True])
def test_tshark_finds_no_fault_in_spdk_traffic(target, folder, digests):
    with capture(folder, target.port) as captured:
        round_trip(folder, target, digests, 65536, DATA[: 2 << 20])
    assert captured.pdu_types() == {0, 1, 4, 5, 6, 7, 9}
    assert captured.faults() == []


@pytest.mark.needs("nvmf_tgt", "spdk_dd")
def test_liblaneway_verifies_data_on_spdks_target(folder):
    nqn, port = "nqn.2026-12.com.example:spdk", free_port()
    with running_spdk(*NO_HUGEPAGES) as (_, rpc):
        rpc.call("framework_wait_init")
        rpc.call("nvmf_create_transport", trtype="TCP")
        rpc.call("bdev_malloc_create", name="disk", num_blocks=131072, block_size=512)
        rpc.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "disk"})
        place = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(port)}
        rpc.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)

        url = f"nvme+tcp://127.0.0.1:{port}/spdk"
        for size, more in [("4k", []), ("1m", ["--stock"]), ("12k", ["--digests"])]:
            report = perf(url, "--rw", "randrw", "--bs", size, "--iodepth", 200, "--verify", *more)
            assert (report["errors"], report["extension"], report["verified"] > 0) == (
                0,
                False,
                True,
            )
        exercise(url, DATA, flags=DIGESTS)
        spdk_dd(
            folder,
            port,
            nqn,
            False,
            "--ib",
            "diskn1",
            "--of",
            folder / "out",
            "--bs",
            "65536",
            "--count",
            "256",
        )
    assert (folder / "out").read_bytes() == DATA
