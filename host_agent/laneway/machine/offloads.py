"""Finds kernel offloads that break a software pipeline: it would get unfinished checksums, and
frames longer than the MTU. Ping works through such a link, and TCP does not."""

import json
import subprocess
from collections.abc import Iterator
from ipaddress import ip_address
from typing import Any

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Config, Port
from laneway.errors import LanewayError

# What `ethtool -k` calls each, and what `ethtool -K` does.
SENDING = {"tx-checksumming": "tx", "tcp-segmentation-offload": "tso"}
TAGGING = {"tx-vlan-offload": "txvlan"}  # XDP does not see a tag that is beside its frame
MERGING = {"generic-receive-offload": "gro", "large-receive-offload": "lro"}

Interface = dict[str, Any]


def ask(*command: str) -> list[dict[str, Any]]:
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=True)
    except FileNotFoundError as error:
        raise LanewayError(f"checking offloads needs {command[0]}; install it") from error
    except subprocess.CalledProcessError as error:
        raise LanewayError(f"`{' '.join(command)}` failed: {error.stderr.strip()}") from error
    return list(json.loads(result.stdout or "[]"))


def unsuitable(where: str, name: str, kinds: dict[str, str], *prefix: str) -> Iterator[Problem]:
    features = ask(*prefix, "ethtool", "--json", "-k", name)[0]
    if found := [kind for kind in kinds if features.get(kind, {}).get("active")]:
        switches = " ".join(f"{kinds[kind]} off" for kind in found)
        remedy = " ".join([*prefix, "ethtool -K", name, switches])
        verdict = "on, which a software pipeline cannot pass"
        yield where, f"{name} has {' and '.join(found)} {verdict}; run `{remedy}`"


def is_veth(interface: Interface) -> bool:
    return bool(interface.get("linkinfo", {}).get("info_kind") == "veth")


def check_far_end(where: str, interface: Interface, kinds: dict[str, str]) -> Iterator[Problem]:
    """A veth's far end can be seen here, or in a namespace that has a name."""
    if "link_netnsid" not in interface:
        yield from unsuitable(where, interface["link"], kinds)
        return
    for space in ask("ip", "-json", "netns", "list"):
        if space.get("id") == interface["link_netnsid"]:
            for far in ask("ip", "-json", "-netns", space["name"], "link"):
                if far["ifindex"] == interface["link_index"]:
                    inside = "ip", "netns", "exec", space["name"]
                    yield from unsuitable(where, far["ifname"], kinds, *inside)


def check_listeners(config: Config, interfaces: list[Interface]) -> Iterator[Problem]:
    for number, listener in enumerate(config.listener, start=1):
        host = listener.address.host
        for interface in filter(is_veth, interfaces):
            addresses = [a["local"] for a in interface["addr_info"] if a["scope"] == "global"]
            if host in map(ip_address, addresses) or (host.is_unspecified and addresses):
                yield from unsuitable(f"listener {number}: address", interface["ifname"], SENDING)


def check_port(port: Port, interface: Interface) -> Iterator[Problem]:
    where = key_of(port, "device")
    if port.driver == "af_packet":  # XDP comes before merging
        yield from unsuitable(where, interface["ifname"], MERGING)
    tags_hide = port.driver == "af_xdp" and port.vlan
    if is_veth(interface):
        yield from check_far_end(where, interface, SENDING | TAGGING if tags_hide else SENDING)
    elif tags_hide:
        yield from unsuitable(where, interface["ifname"], {"rx-vlan-offload": "rxvlan"})


def check(config: Config) -> Iterator[Problem]:
    linked = {end for link in config.link for end in link.ends}
    # Without an engine or a link, a device is taken to lie between its ports 1 and 2.
    device_on_wire = not config.p4.engine or any(isinstance(end, int) for end in linked)
    behind_bmv2 = config.p4.address and not config.p4.binary and device_on_wire
    ports = [
        port for port in config.port if port.interface and (port.name in linked or port.addresses)
    ]
    if not ports and not behind_bmv2:
        return
    interfaces = ask("ip", "-json", "-details", "address")
    if behind_bmv2:
        yield from check_listeners(config, interfaces)
    for port in ports:
        for interface in interfaces:
            if interface["ifname"] == port.interface:
                yield from check_port(port, interface)
            for entry in interface["addr_info"]:
                if port.has(ip_address(entry["local"])):
                    address = f"{entry['local']}/{entry['prefixlen']}"
                    remedy = f"ip address del {address} dev {interface['ifname']}"
                    yield key_of(port, "addresses"), f"the kernel has one too; run `{remedy}`"
