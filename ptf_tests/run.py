"""Runs the PTF cases on a software target that it starts, or on a device that is given."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from pathlib import Path

from laneway.lab.namespaces import Namespace
from ptf_tests.control import BMV2_JSON, P4INFO, SWITCH_JSON, SWITCH_P4INFO
from ptf_tests.lab.network import veth_pair
from ptf_tests.lab.switches import ROOT, SWITCHES

PORT_COUNT = 4


def run_ptf(options, address, ports):
    """`ports` maps the device's port numbers to the interfaces that are connected to them."""
    parameters = {
        "address": address,
        "device_id": options.device_id,
        "p4info": str(options.p4info.resolve()),
        "binary": str(options.binary.resolve()),
        "ports": list(ports),
    }
    options.output.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, Path(sys.prefix, "bin", "ptf"), "--pypath", ROOT]
    command += [
        "--test-dir",
        ROOT / "ptf_tests" / ("switch_cases" if options.switch else "cases"),
        "--qlen",
        "1000",
    ]
    command += ["--test-params", ";".join(f"{k}={value!r}" for k, value in parameters.items())]
    command += [f"--interface={number}@{name}" for number, name in ports.items()]
    return subprocess.run([*command, *options.cases], cwd=options.output).returncode


def run_in_lab(options):
    numbers = range(1, PORT_COUNT + 1)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="laneway-")))
        stack.enter_context(Namespace().entered())
        for number in numbers:
            stack.enter_context(veth_pair(f"switch{number}", f"tester{number}"))
        switch = SWITCHES[options.target](folder, {n: f"switch{n}" for n in numbers})
        stack.enter_context(switch)
        return run_ptf(options, switch.address, {n: f"tester{n}" for n in numbers})


def read_port_map(path):
    ports = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    usable = (number.isdecimal() and int(number) and type(ports[number]) is str for number in ports)
    if len(ports) != PORT_COUNT or not all(usable):
        raise ValueError(f'it must have {PORT_COUNT} lines like 1 = "eth1", and no port 0')
    return {int(number): name for number, name in ports.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="PTF's names: MODULE or MODULE.CASE. Default: all")
    parser.add_argument("--target", type=str.lower, choices=SWITCHES, default="dpdk")
    parser.add_argument("--address", help="a running device's P4Runtime server, instead")
    parser.add_argument("--port-map", type=Path, help="that device's ports, as TOML")
    parser.add_argument("--switch", action="store_true", help="test p4/switch.p4, on BMv2")
    parser.add_argument("--device-id", type=int, default=0)
    parser.add_argument("--p4info", type=Path)
    parser.add_argument("--binary", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "ptf", help="for its log")
    options = parser.parse_args()
    if bool(options.address) != bool(options.port_map):
        parser.error("--address and --port-map go together")
    if options.switch and not options.address:
        options.target = "bmv2"
    options.p4info = options.p4info or (SWITCH_P4INFO if options.switch else P4INFO)
    options.binary = options.binary or (SWITCH_JSON if options.switch else BMV2_JSON)
    if os.geteuid():
        parser.error("sending raw frames needs root")
    if not options.address:
        if options.target == "bmv2" and not shutil.which("simple_switch_grpc"):
            parser.error("BMv2's simple_switch_grpc is not on PATH")
        return run_in_lab(options)
    try:
        ports = read_port_map(options.port_map)
    except (OSError, ValueError) as error:
        parser.error(f"{options.port_map}: {error}")
    return run_ptf(options, options.address, ports)


if __name__ == "__main__":
    sys.exit(main())
