"""SPDK's initiator against laneway, and liblaneway against SPDK's target."""

import json
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from laneway.config.keys import RPC_PARAMETERS
from laneway.lab import veth
from laneway.lab.benchmark.peers import running_spdk
from laneway.lab.sandbox import free_tcp_port
from support import ports
from support.capture import capture
from support.keys import Host, allow_only, make_host, refusal_causes, tables_for
from support.library import DIGESTS, exercise
from support.spdk_rpc import NO_HUGEPAGES, serve_malloc
from support.target import laneway, perf

DATA = random.Random(0).randbytes(16 << 20)
KEYLESS = Host("etl")


def key_calls(host):
    """Those that put a host's keys in SPDK's keyring, and the parameters that name them."""
    calls = [
        ("keyring_file_add_key", {"name": Path(path).name, "path": path})
        for path in host.files.values()
    ]
    return calls, {RPC_PARAMETERS[use]: Path(path).name for use, path in host.files.items()}


def spdk_dd(folder, port, nqn, digests, *arguments, address="127.0.0.1", host=KEYLESS, check=True):
    adding, names = key_calls(host)
    place = {"trtype": "tcp", "adrfam": "ipv4", "traddr": address, "trsvcid": str(port)}
    params = place | {
        "name": "disk",
        "subnqn": nqn,
        "hostnqn": host.nqn,
        "hdgst": digests,
        "ddgst": digests,
    }
    calls = {"keyring": adding, "bdev": [("bdev_nvme_attach_controller", params | names)]}
    subsystems = [
        {"subsystem": name, "config": [{"method": m, "params": p} for m, p in each]}
        for name, each in calls.items()
    ]
    config = folder / "spdk.json"
    config.write_text(json.dumps({"subsystems": subsystems}))
    command = ["spdk_dd", *NO_HUGEPAGES, "--no-pci", "--disable-cpumask-locks", "--json", config]
    command += ["-r", folder / "dd.sock", "--qd", "32", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode == 0) == check, result.stderr


def round_trip(folder, target, digests, block, data=DATA, host=KEYLESS):
    (folder / "in").write_bytes(data)
    common = folder, target.port, target.nqn(), digests, "--bs", str(block)
    spdk_dd(*common, "--if", folder / "in", "--ob", "diskn1", address=target.host, host=host)
    spdk_dd(
        *common,
        "--ib",
        "diskn1",
        "--of",
        folder / "out",
        "--count",
        str(len(data) // block),
        address=target.host,
        host=host,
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


@pytest.mark.needs("spdk_dd")
@pytest.mark.parametrize(
    ("uses", "transform", "hash_number", "group"),
    [
        ("dhchap ctrl psk", 1, 3, "ffdhe2048"),
        pytest.param("dhchap", 0, 1, "null", marks=pytest.mark.long),
        pytest.param("dhchap ctrl", 3, 2, "ffdhe8192", marks=pytest.mark.long),
        pytest.param("psk", 0, 1, "null", marks=pytest.mark.long),
        pytest.param("psk", 2, 1, "null", marks=pytest.mark.long),
    ],
)
def test_spdks_initiator_uses_its_keys(serve, folder, uses, transform, hash_number, group):
    host = make_host(folder, "alice", *uses.split(), transform=transform)
    target = serve(tables_for(host))
    allow_only(target, hash_number, group)
    round_trip(folder, target, False, 1 << 17, DATA[: 2 << 20], host)
    assert target.tenant("alice")["written_bytes"] == 2 << 20


@pytest.mark.needs("spdk_dd")
def test_spdks_initiator_is_refused_with_anothers_key(serve, folder):
    alice, bob = (make_host(folder, name, "dhchap", "psk") for name in ("alice", "bob"))
    target = serve(tables_for(alice, bob))
    reading = "--ib", "diskn1", "--of", folder / "out", "--count", "1"
    for host in replace(alice, dhchap=bob.dhchap), replace(alice, psk=bob.psk):
        spdk_dd(folder, target.port, target.nqn(), False, *reading, host=host, check=False)
    assert refusal_causes(target) == {"dhchap", "tls_handshake"}
    assert target.tenant("alice")["reads"] == 0


@pytest.mark.needs("nvmf_tgt")
def test_liblaneway_uses_its_keys_on_spdks_target(folder):
    nqn = "nqn.2026-12.com.example:spdk"
    hosts = [
        make_host(folder, "one-way", "dhchap", transform=0),
        make_host(folder, "mutual", "dhchap", "ctrl", transform=3),
        make_host(folder, "long-key", "psk", transform=2),
        make_host(folder, "all", "dhchap", "ctrl", "psk"),
    ]
    with running_spdk(*NO_HUGEPAGES) as (_, rpc):
        rpc.call("framework_wait_init")
        rpc.call("nvmf_create_transport", trtype="TCP")
        rpc.call("bdev_malloc_create", name="disk", num_blocks=131072, block_size=512)
        rpc.call("nvmf_create_subsystem", nqn=nqn)
        rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "disk"})
        urls = {}
        for tls, port in (False, free_tcp_port()), (True, free_tcp_port()):
            place = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(port)}
            rpc.call(
                "nvmf_subsystem_add_listener", nqn=nqn, listen_address=place, secure_channel=tls
            )
            urls[tls] = f"nvme+tcp://127.0.0.1:{port}/{nqn}"
        for host in hosts:
            adding, names = key_calls(host)
            for method, params in adding:
                rpc.call(method, **params)
            rpc.call("nvmf_subsystem_add_host", nqn=nqn, host=host.nqn, **names)
            ports.verified_io(urls[bool(host.psk)], *host.options)
        wrong = make_host(folder, "wrong", "dhchap", "psk")
        for mistake, complaint in [
            ({"dhchap": wrong.dhchap}, "did not accept the DH-HMAC-CHAP key"),
            ({"ctrl": wrong.dhchap}, "did not prove that it has the key"),
            ({"psk": wrong.psk}, "the TLS handshake failed"),
        ]:
            options = replace(hosts[-1], **mistake).options
            assert complaint in laneway("perf", urls[True], *options, check=False).stderr


@ports.STACK
@pytest.mark.needs("spdk_dd", "root", "ethtool")
@pytest.mark.parametrize("driver", ports.DRIVERS)
def test_spdks_initiator_verifies_data_through_a_port(serve, folder, driver):
    with veth.direct() as topology:
        target = ports.serve_on(serve, topology, driver)
        with topology.hosts.entered():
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
    nqn, port = "nqn.2026-12.com.example:spdk", free_tcp_port()
    with running_spdk(*NO_HUGEPAGES) as (_, rpc):
        serve_malloc(rpc, nqn, port, 131072)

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
