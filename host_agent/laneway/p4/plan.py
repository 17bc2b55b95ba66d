"""The entries that a configuration and a target's connections call for. See p4/headers.p4."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any, NamedTuple

from laneway.config.schema import Config
from laneway.config.values import Address, to_address
from laneway.p4.device import Action, Key, Prefix, Rates

TO_HOST, LATENCY, THROUGHPUT, OTHER = 1, 2, 3, 4  # verdicts; the middle two are also the lanes
GREEN, YELLOW, RED = range(3)
LANES = {"latency": LATENCY, "throughput": THROUGHPUT}
METER = "tenant_rate"
FLOW_TABLES = ("flow_v4", "flow_v6", "queue_tenant")
CONFIG_TABLES = (
    *("tenant_lane", "coalescing", "listener", "subnet_v4", "subnet_v6", "subnet_v6_long"),
    *("vlan", "trusted_dscp", "marking", "steering", "port_role"),
)
MIN_BURST_BYTES = 256 << 10
BURST_S = 0.01
OWN_PRIORITY_QUEUES = 2
STACK_PORT_OFFSET = 100  # the TCP stack behind the target's port N is at N plus this

Entries = Iterator[tuple[Key, Action]]


class Link(NamedTuple):
    host_port: int
    target_port: int
    latency_port: int
    trust_dscp: bool = False


@dataclass(frozen=True)
class Wiring:
    """How one device is connected."""

    links: list[Link]
    priority_queues: int
    engine_port: int | None = None


@dataclass(frozen=True)
class Facts:
    """What the target has now, which RPC may have changed from the configuration."""

    numbers: dict[str, int]  # of tenants
    lanes: dict[int, str]
    coalescing: dict[int, str]
    listeners: set[Address]
    flows: list[dict[str, Any]] = field(default_factory=list)


def facts_from(config: Config) -> Facts:
    """What a target that had just read `config` would have."""
    numbered = dict(enumerate(config.tenant, start=1))
    return Facts(
        {tenant.name: number for number, tenant in numbered.items()},
        {number: tenant.lane for number, tenant in numbered.items()},
        dict.fromkeys(numbered, "coalesce"),
        {listener.address for listener in config.listener},
    )


def links_of(config: Config, numbers: dict[int | str, int]) -> list[Link]:
    return [
        Link._make([*(numbers[end] for end in link.ends), link.trust_dscp])
        for link in config.link
        if link.host_port in numbers
    ]


def device_wiring(config: Config) -> Wiring:
    ports = {end: end for link in config.link for end in link.ends if isinstance(end, int)}
    links = links_of(config, dict(ports.items()))
    if config.p4.engine:
        return Wiring(links, config.p4.priority_queues, config.p4.engine_port)
    return Wiring(links or [Link(1, 2, 2)], config.p4.priority_queues)


def own_wiring(config: Config) -> Wiring:
    ports = list(enumerate(config.port, start=1))
    links = links_of(config, {port.name: number for number, port in ports})
    for number, port in ports:
        if port.addresses:
            stack = number + STACK_PORT_OFFSET
            links.append(Link(number, stack, stack, port.trust_dscp))
    return Wiring(links, OWN_PRIORITY_QUEUES)


def halves(address: int) -> tuple[int, int]:
    return divmod(address, 1 << 64)


def subnet_key(subnet: IPv4Network | IPv6Network) -> Key:
    address, length = int(subnet.network_address), subnet.prefixlen
    if subnet.version == 4:
        return Key("subnet_v4", (Prefix(address, length),))
    high, low = halves(address)
    if length <= 64:
        return Key("subnet_v6", (Prefix(high, length),))
    return Key("subnet_v6_long", (high, Prefix(low, length - 64)))


def flow_key(flow: dict[str, Any]) -> Key:
    host, target = to_address(flow["peer"]), ip_address(flow["traddr"])
    if target.version == 4:
        return Key("flow_v4", (int(host.host), int(target), host.port, flow["port"]))
    return Key("flow_v6", (*halves(int(host.host)), *halves(int(target)), host.port, flow["port"]))


def steering(port: int, exits: dict[int, int], wiring: Wiring) -> Entries:
    for verdict, exit_port in exits.items():
        queue = wiring.priority_queues - 1 if verdict == LATENCY else 0
        yield Key("steering", (port, verdict)), Action("send", (exit_port, queue))


def pdu_entries(facts: Facts, wiring: Wiring) -> Entries:
    for number, lane in facts.lanes.items():
        yield Key("tenant_lane", (number,)), Action(lane)
    for number, action in facts.coalescing.items():
        yield Key("coalescing", (number,)), Action(action)
    if not (port := wiring.engine_port):
        return
    for flow in facts.flows:
        if flow["io"]:
            binding = flow["tenant"], flow["mark"], int(flow["extension"])
            yield Key("queue_tenant", (flow["queue"],)), Action("bind", binding)
    yield from steering(port, dict.fromkeys((TO_HOST, LATENCY, THROUGHPUT), port), wiring)
    yield Key("port_role", (port,)), Action("pdus")


def subnets_by_tenant(config: Config) -> dict[str, list[IPv4Network | IPv6Network]]:
    """Hosts' addresses count too, unless they are another tenant's as well."""
    listed = {subnet for tenant in config.tenant for subnet in tenant.subnets}
    of_hosts = {
        tenant.name: {subnet for host in tenant.hosts for subnet in host.addresses} - listed
        for tenant in config.tenant
    }
    claims = Counter(subnet for subnets in of_hosts.values() for subnet in subnets)
    return {
        tenant.name: [*tenant.subnets, *(s for s in of_hosts[tenant.name] if claims[s] == 1)]
        for tenant in config.tenant
    }


def classifying_entries(config: Config, facts: Facts, trusting: list[int]) -> Entries:
    for flow in facts.flows:
        yield flow_key(flow), Action("classify", (flow["tenant"], LANES[flow["lane"]]))
    subnets = subnets_by_tenant(config)
    for tenant in config.tenant:
        if not (number := facts.numbers.get(tenant.name)):
            continue
        keys = [subnet_key(subnet) for subnet in subnets[tenant.name]]
        keys += [Key("vlan", (vlan,)) for vlan in tenant.vlans]
        keys += [Key("trusted_dscp", (port, dscp)) for port in trusting for dscp in tenant.dscp]
        lane = LANES[facts.lanes.get(number, "throughput")]
        yield from ((key, Action("classify", (number, lane))) for key in keys)


def marking_entries(config: Config) -> Entries:
    for lane in (LATENCY, THROUGHPUT):
        for colour in (GREEN, YELLOW, RED):
            marks = THROUGHPUT, config.p4.throughput_dscp
            if (lane, colour) == (LATENCY, GREEN):
                marks = LATENCY, config.p4.latency_dscp
            yield Key("marking", (lane, colour)), Action("mark", marks)


def wire_entries(config: Config, facts: Facts, wiring: Wiring) -> Entries:
    for listener in facts.listeners:
        yield Key("listener", (listener.port,)), Action("nvme_tcp")
    trusting = [port for link in wiring.links if link.trust_dscp for port in link[:3]]
    yield from classifying_entries(config, facts, trusting)
    yield from marking_entries(config)
    for hosts, target, latency, _ in wiring.links:
        yield from steering(hosts, {LATENCY: latency, THROUGHPUT: target, OTHER: target}, wiring)
        yield Key("port_role", (hosts,)), Action("hosts")
        for port in (target, latency):
            yield from steering(port, dict.fromkeys((LATENCY, THROUGHPUT, OTHER), hosts), wiring)
            yield Key("port_role", (port,)), Action("target")


def entries(config: Config, facts: Facts, wiring: Wiring) -> dict[Key, Action]:
    """A port's role comes after what it depends on."""
    wire = wire_entries(config, facts, wiring) if wiring.links else ()
    return dict(pdu_entries(facts, wiring)) | dict(wire)


def meters(config: Config, facts: Facts) -> dict[int, Rates | None]:
    wanted: dict[int, Rates | None] = {}
    for tenant in config.tenant:
        rate = tenant.wire_rate or 0
        burst = tenant.wire_burst or max(MIN_BURST_BYTES, int(rate * BURST_S))
        if number := facts.numbers.get(tenant.name):
            wanted[number] = Rates(rate, burst, rate, burst) if rate else None
    return wanted


@dataclass(frozen=True)
class WholeDevice:
    """Where a target's entries go on a device that runs laneway's own program."""

    wiring: Wiring
    config_tables = CONFIG_TABLES
    flow_tables = FLOW_TABLES
    meter = METER

    def entries(self, config: Config, facts: Facts) -> dict[Key, Action]:
        return entries(config, facts, self.wiring)

    def meters(self, config: Config, facts: Facts) -> dict[int, Rates | None]:
        return meters(config, facts)
