"""The PTF cases on each target, and the tutorial that adds one."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from scapy.layers.inet import IP, TCP

from ptf_tests import layers
from ptf_tests.lab.network import veth_pair
from ptf_tests.lab.switches import OwnBuild
from support import wire
from support.devices import KINDS
from support.target import ROOT


def ptf(*arguments, cwd=ROOT, **options):
    command = [sys.executable, "-m", "ptf_tests.run", *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    return result.returncode, result.stdout + result.stderr


def assert_all_pass(cases, *arguments):
    status, output = ptf(*arguments)
    sources = ROOT.glob(f"ptf_tests/{cases}/*.py")
    written = sum(path.read_text().count("def runTest") for path in sources)
    assert (status, output.count(" ... ok")) == (0, written), output


@pytest.mark.parametrize("kind", KINDS)
def test_every_ptf_case_passes(kind, tmp_path):
    assert_all_pass("cases", "--target", kind, "--output", tmp_path)


@pytest.mark.needs("root", "ethtool", "simple_switch_grpc")
def test_every_case_of_the_shared_switch_passes(tmp_path):
    assert_all_pass("switch_cases", "--switch", "--output", tmp_path)


@pytest.mark.needs("root", "ethtool")
@pytest.mark.long
def test_a_port_map_and_an_address_point_the_cases_at_any_device(namespace, folder):
    ports = {number: f"switch{number}" for number in range(1, 5)}
    port_map = folder / "ports.toml"
    with (
        veth_pair("switch1", "end-a"),
        veth_pair("switch2", "end-b"),
        veth_pair("switch3", "end-c"),
        veth_pair("switch4", "end-d"),
        OwnBuild(folder, ports) as switch,
    ):
        arguments = "--address", switch.address, "--port-map", port_map, "--output", folder
        port_map.write_text('\ufeff4 = "end-d"\r\n2 = "end-b"\r\n3 = "end-c"\r\n1 = "end-a"\r\n')
        assert ptf(*arguments, "classifying.AVlanNamesATenant")[0] == 0
        port_map.write_text('1 = "end-a"\n2 = "end-c"\n3 = "end-b"\n4 = "end-d"\n')
        status, output = ptf(*arguments, "classifying.AVlanNamesATenant")
        assert (status, "port 3 did not get" in output) == (1, True)
        port_map.write_text('1 = "end-a"\n')
        assert "must have 4 lines" in ptf(*arguments)[1]


def test_the_scapy_layers_read_what_a_host_sends():
    sent = wire.pdu(wire.COMMAND, wire.io(wire.READ, 5, 2, cid=33, tenant=7, tag=13))
    command = IP(bytes(IP() / TCP(dport=4420) / sent))[layers.Command]
    assert (command.cid, command.tenant, command.first_block, command.more_blocks) == (33, 7, 5, 1)
    assert list(command.tag) == ["valid", "windowed", "drain"]
    for body, length in [(layers.Initialize(), 128), (layers.Transfer(), 24), (command, 72)]:
        header = layers.Pdu(bytes(layers.Pdu() / body))
        assert (header.header_length, header.length, type(header.payload)) == (
            length,
            length,
            type(body),
        )


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.needs("root", "ethtool", "p4c-dpdk", "p4c-bm2-ss", "simple_switch_grpc")
def test_the_tutorial_works_as_written(tmp_path):
    tree, prefix = tmp_path / "tree", tmp_path / "installed"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build"))
    tutorial = (ROOT / "docs/internals/p4-tutorial.md").read_text()
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", tutorial))
    case = re.search(r"`(ptf_tests/cases/(\w+)\.py)`", tutorial)
    (tree / case[1]).write_text(blocks["python"])
    assert "FAILED" in ptf(case[2], cwd=tree)[1]

    subprocess.run(["git", "apply"], input=blocks["diff"], text=True, cwd=tree, check=True)
    for command in (
        ["make", "p4"],
        ["meson", "setup", "build", "--prefix", prefix],
        ["meson", "install", "-C", "build", "--quiet"],
    ):
        subprocess.run(command, cwd=tree, check=True, capture_output=True)
    environment = os.environ | {
        "LANEWAY_PROGRAM_DIR": str(prefix / "libexec/laneway"),
        "LANEWAY_DATA_DIR": str(prefix / "share/laneway"),
    }
    for kind in ("dpdk", "bmv2"):
        status, output = ptf("--target", kind, case[2], cwd=tree, env=environment)
        assert (status, output.count(" ... ok")) == (0, 1), output
