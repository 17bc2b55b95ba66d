"""`laneway doctor`: what this machine has, what it lacks, and the remedy. It changes nothing."""

import os
import re
import shutil
import socket
from collections.abc import Iterator
from ctypes.util import find_library
from pathlib import Path
from typing import Literal, NamedTuple

from laneway import paths
from laneway.config.checks import key_of
from laneway.config.schema import Config, Port
from laneway.errors import printable
from laneway.machine import hugepages, offloads, pci

AF_XDP = 44
CAPABILITY_BITS = {"net_admin": 12, "net_raw": 13, "ipc_lock": 14, "sys_admin": 21, "bpf": 39}
DRIVER_CAPABILITIES = {
    "af_packet": ("net_raw", "net_admin", "ipc_lock"),
    "af_xdp": ("net_raw", "net_admin", "ipc_lock", "bpf", "sys_admin"),
    "pci": ("ipc_lock",),
}
TOOLS = {
    "nvme": ("attaching Linux hosts", "run `apt install nvme-cli`"),
    "ip": ("checking interfaces", "run `apt install iproute2`"),
    "ethtool": ("checking offloads", "run `apt install ethtool`"),
    "dpdk-devbind.py": ("binding a NIC to VFIO", "run `apt install dpdk`"),
    "qemu-system-x86_64": ("the Linux host tests", "run `apt install qemu-system-x86`"),
    "nvmf_tgt": ("benchmarks beside SPDK", "build it from https://github.com/spdk/spdk"),
    "p4c-dpdk": ("changing the P4 program", "build it from https://github.com/p4lang/p4c"),
    "simple_switch_grpc": (
        "the BMv2 switch",
        "build it from https://github.com/p4lang/behavioral-model",
    ),
}


class Finding(NamedTuple):
    state: Literal["ok", "optional", "problem"]  # the last two are lacks
    subject: str
    text: str


def finding(
    subject: str, purpose: str, present: object, remedy: str, needed: bool = False
) -> Finding:
    if present:
        return Finding("ok", subject, f"for {purpose}")
    return Finding(
        "problem" if needed else "optional", subject, f"missing, for {purpose}; {remedy}"
    )


def programs(ports: list[Port]) -> Iterator[Finding]:
    yield finding("the target", "serving", paths.has_program("laneway-target"), "run `make`", True)
    present, needed = paths.has_program(paths.TCP_STACK), any(port.addresses for port in ports)
    yield finding("the TCP stack", "ports with addresses", present, "run `make tcp-stack`", needed)
    present = paths.has_program(paths.VHOST_PROTOCOL)
    yield finding("vhost-user", "disks for VMs", present, "run `make vhost`", False)


def privileges(drivers: set[str], has_policy: bool) -> Iterator[Finding]:
    mask = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    uses = [
        (f"{name} ports", names, name in drivers) for name, names in DRIVER_CAPABILITIES.items()
    ]
    for purpose, names, needed in [*uses, ("the mediated path", ("bpf",), has_policy)]:
        lacking = [f"CAP_{n.upper()}" for n in names if not int(mask, 16) >> CAPABILITY_BITS[n] & 1]
        remedy = f"run as root, or grant {', '.join(lacking)}"
        yield finding("privileges", purpose, not lacking, remedy, needed)


def kernel_has_xdp() -> bool:
    try:
        socket.socket(AF_XDP, socket.SOCK_RAW).close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def device_drivers(drivers: set[str]) -> Iterator[Finding]:
    for name in ("af_packet", "af_xdp", "memif"):
        present = find_library(f"rte_net_{name}")
        remedy = f"run `apt install 'librte-net-{name.replace('_', '-')}*'`"
        yield finding(f"DPDK's {name} driver", f"{name} ports", present, remedy, name in drivers)
    remedy = "use a kernel with CONFIG_XDP_SOCKETS"
    yield finding("XDP sockets", "af_xdp ports", kernel_has_xdp(), remedy, "af_xdp" in drivers)
    present_module = Path("/sys/bus/pci/drivers/vfio-pci").exists()
    yield finding("vfio-pci", "most PCI ports", present_module, "run `modprobe vfio-pci`")
    remedy = "turn it on in the firmware, and on Intel boot with `intel_iommu=on`"
    yield finding("an IOMMU", "vfio-pci", any(Path("/sys/kernel/iommu_groups").glob("*")), remedy)


def memory(ports: list[Port], core_count: int) -> Finding:
    needed_bytes = hugepages.needed_bytes(ports, core_count) if ports else 1 << 30
    remedy = f"run `sysctl vm.nr_hugepages={hugepages.count_that_frees(needed_bytes)}`"
    subject = f"{needed_bytes >> 20} MiB of free hugepages"
    return finding(subject, "faster ports", hugepages.free_bytes() >= needed_bytes, remedy)


def interface_obstacle(port: Port) -> str | None:
    name = port.interface
    links = [each for each in offloads.ask("ip", "-json", "link") if each["ifname"] == name]
    if not links:
        return f"there is no interface {name}; `ip link` lists them"
    if "UP" not in links[0]["flags"]:
        return f"{name} is down; run `ip link set {name} up`"
    if (port.mtu or 0) > links[0]["mtu"]:
        return (
            f"the MTU of {name} is only {links[0]['mtu']}; run `ip link set {name} mtu {port.mtu}`"
        )
    return None


def devices(config: Config) -> Iterator[Finding]:
    problems = [*pci.check(config)]
    if shutil.which("ip") and shutil.which("ethtool"):
        problems += offloads.check(config)
        for port in config.port:
            if port.interface and (text := interface_obstacle(port)):
                problems.append((key_of(port, "device"), text))
    yield from (Finding("problem", *problem) for problem in problems)
    if config.port and not problems:
        yield Finding("ok", "devices and their offloads", "for the configured ports")
    if absent := sorted(set(config.cores or []) - os.sched_getaffinity(0)):
        yield Finding("problem", "cores", f"this process may not run on {absent}; choose others")


def examine(config: Config | None) -> Iterator[Finding]:
    """What the configuration cannot do without is a problem."""
    ports = config.port if config else []
    drivers = {port.driver for port in ports}
    yield from programs(ports)
    yield from privileges(drivers, bool(config and any(t.policy for t in config.tenant)))
    yield memory(ports, len(config.cores or [0]) if config else 1)
    yield from device_drivers(drivers)
    for name, (purpose, remedy) in TOOLS.items():
        needed = name in ("ip", "ethtool") and any(port.interface for port in ports)
        yield finding(name, purpose, shutil.which(name), remedy, needed)
    if config:
        yield from devices(config)


def describe(each: Finding) -> str:
    return printable(f"{each.state:9} {each.subject}: {each.text}")
