"""What tenants and volumes did between two readings of the counters, and who held up whom."""

import math
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any, Literal, NamedTuple, Self

from laneway.rpc import Rpc

Facts = dict[str, Any]
COMMAND_KEYS = ("reads", "writes", "other_commands", "errors")
# Shares of time under which a wait is not worth a word.
NOTABLE_CORE_WAIT = 0.1
NOTABLE_LATENCY_PART = 0.5
# Between equals, waiting is only fair sharing.
HOG_RATIO = 2


class Reading(NamedTuple):
    status: Facts
    metrics: Facts
    subsystems: list[Facts]

    @classmethod
    def take(cls, rpc: Rpc) -> Self:
        methods = "laneway_get_status", "laneway_get_metrics", "nvmf_get_subsystems"
        return cls(*map(rpc.call, methods))


def total(*series: list[int]) -> list[int]:
    return [sum(column) for column in zip_longest(*series, fillvalue=0)]


Counters = dict[str, list[int]]


def traffic_counters(facts: Facts, latencies: list[Facts]) -> Counters:
    return {
        "commands": [sum(facts[key] for key in COMMAND_KEYS)],
        "errors": [facts["errors"]],
        "bytes": [facts["read_bytes"] + facts["written_bytes"]],
        "latency_ns": [sum(latency["sum_ns"] for latency in latencies)],
        "buckets": total(*(latency["counts"] for latency in latencies)),
    }


def tenant_counters(reading: Reading) -> dict[str, Counters]:
    counters = {}
    for tenant in reading.status["tenants"]:
        lanes = reading.metrics["tenants"].get(tenant["name"], {}).values()
        own = traffic_counters(tenant, [lane["latency"] for lane in lanes])
        own |= {key: [sum(lane[key] for lane in lanes)] for key in ("throttled_ns", "device_ns")}
        own |= {key: total(*(lane[key] for lane in lanes)) for key in ("served_ns", "waited_ns")}
        counters[tenant["name"]] = own
    return counters


def volume_counters(reading: Reading) -> dict[str, Counters]:
    volumes = reading.metrics["volumes"].items()
    return {name: traffic_counters(facts, [facts["latency"]]) for name, facts in volumes}


def growth(before: Counters, after: Counters) -> Counters:
    """A counter that fell belongs to a newcomer that has taken over the name."""
    grown = {key: total(after[key], [-count for count in before.get(key, [])]) for key in after}
    return after if any(count < 0 for counts in grown.values() for count in counts) else grown


@dataclass(frozen=True)
class Traffic:
    name: str
    grown: Counters
    elapsed_ns: int
    bounds_us: list[int]

    def amount(self, key: str) -> int:
        return sum(self.grown[key])

    def per_second(self, key: str) -> float:
        return self.amount(key) * 1e9 / self.elapsed_ns

    def latency_bound_us(self, quantile: float) -> float | None:
        """That share of the commands took no longer. None without commands."""
        if not (count := self.amount("buckets")):
            return None
        sums = zip([*self.bounds_us, math.inf], accumulate(self.grown["buckets"]), strict=False)
        return next(bound_us for bound_us, within in sums if within >= quantile * count)

    def part_of_latency(self, key: str) -> float:
        return min(self.amount(key) / (self.amount("latency_ns") or 1), 1)


@dataclass(frozen=True)
class TenantActivity(Traffic):
    lane: str
    attached: bool
    devices: set[str]

    @property
    def core_share(self) -> float:
        """1 is the whole of one core."""
        return self.amount("served_ns") / self.elapsed_ns


class Holdup(NamedTuple):
    place: Literal["cap", "device", "core"]
    share: float  # of the time for a core, and otherwise of its latency
    rivals: list[str]  # the heaviest first
    unequal: bool = False  # the first of them uses far more than the tenant itself


def among(place: Literal["device", "core"], share: float, own: int, uses: dict[str, int]) -> Holdup:
    heaviest = max(uses.values(), default=0)
    rivals = [name for name, use in uses.items() if use and use * HOG_RATIO >= heaviest]
    rivals.sort(key=lambda name: -uses[name])
    return Holdup(place, share, rivals, heaviest > HOG_RATIO * own)


def find_holdup(tenant: TenantActivity, tenants: list[TenantActivity]) -> Holdup | None:
    others = [other for other in tenants if other is not tenant]
    if (share := tenant.part_of_latency("throttled_ns")) >= NOTABLE_LATENCY_PART:
        return Holdup("cap", share, [])
    device = None
    if (share := tenant.part_of_latency("device_ns")) >= NOTABLE_LATENCY_PART:
        uses = {o.name: o.amount("device_ns") for o in others if o.devices & tenant.devices}
        own_ns = tenant.amount("device_ns")
        uses = {name: use for name, use in uses.items() if use * HOG_RATIO >= own_ns}
        device = among("device", share, own_ns, uses)
    waits_ns = tenant.grown["waited_ns"]
    share = min(max(waits_ns, default=0) / tenant.elapsed_ns, 1)
    if share >= NOTABLE_CORE_WAIT and not (device and device.share > share):
        core = waits_ns.index(max(waits_ns))
        uses = {o.name: sum(o.grown["served_ns"][core : core + 1]) for o in others}
        if any(uses.values()):
            return among("core", share, tenant.grown["served_ns"][core], uses)
    return device


def devices_in_reach(reading: Reading) -> dict[str, set[str]]:
    """By tenant: those of the subsystems that it is attached to."""
    volumes = reading.metrics["volumes"]
    by_nqn = {
        subsystem["nqn"]: {
            device
            for namespace in subsystem.get("namespaces", [])
            if (device := volumes.get(namespace["bdev_name"], {}).get("device"))
        }
        for subsystem in reading.subsystems
    }
    by_tenant: dict[str, set[str]] = {}
    for controller in reading.status["controllers"]:
        by_tenant.setdefault(controller["tenant"], set()).update(by_nqn.get(controller["nqn"], ()))
    return by_tenant


class Activity:
    def __init__(self, before: Reading, after: Reading) -> None:
        self.status = after.status
        self.elapsed_ns: int = after.metrics["now_ns"] - before.metrics["now_ns"]
        scale = self.elapsed_ns, after.metrics["bucket_bounds_us"]
        earlier, reach = tenant_counters(before), devices_in_reach(after)
        lanes = {tenant["name"]: tenant["lane"] for tenant in after.status["tenants"]}
        self.tenants = [
            TenantActivity(
                name,
                growth(earlier.get(name, {}), counters),
                *scale,
                lane=lanes[name],
                attached=name in reach,
                devices=reach.get(name, set()),
            )
            for name, counters in tenant_counters(after).items()
        ]
        earlier = volume_counters(before)
        self.volumes = [
            Traffic(name, growth(earlier.get(name, {}), counters), *scale)
            for name, counters in volume_counters(after).items()
        ]
        self.holdups = {tenant.name: find_holdup(tenant, self.tenants) for tenant in self.tenants}
        served_ns = total(
            [0] * len(after.status["cores"]), *(t.grown["served_ns"] for t in self.tenants)
        )
        self.core_shares = [min(time_ns / self.elapsed_ns, 1) for time_ns in served_ns]
