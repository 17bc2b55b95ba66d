"""Turns the target's counters into Prometheus metrics. The reference is made from their help."""

from copy import copy
from typing import Any

from laneway.daemon.metrics.exposition import Lines, histograms, labels, numbers
from laneway.pools.report import PoolView

Facts = dict[str, Any]
Owners = dict[str, Facts]  # by their labels
NS_PER_S = 1e9
OPERATIONS = {"read": "reads", "write": "writes", "other": "other_commands"}
DIRECTIONS = {"read": "read_bytes", "write": "written_bytes"}


def each(kind: str, owners: Owners, *wanted: tuple[str, str, str]) -> Lines:
    """From a metric's name, its help, and the key that holds it. None makes no sample."""
    for name, text, key in wanted:
        samples = ((owner, facts[key]) for owner, facts in owners.items() if facts[key] is not None)
        yield from numbers(f"laneway_{kind}_{name}", text, samples)


def traffic(kind: str, owners: Owners) -> Lines:
    for name, text, keys in (
        ("commands_total", "Commands that succeeded: reads, writes and others.", OPERATIONS),
        ("bytes_total", "Data read and written.", DIRECTIONS),
    ):
        operations = {labels(operation=operation): key for operation, key in keys.items()}
        samples = (
            (f"{owner},{operation}", facts[key])
            for owner, facts in owners.items()
            for operation, key in operations.items()
        )
        yield from numbers(f"laneway_{kind}_{name}", text, samples)
    yield from each(kind, owners, ("errors_total", "Commands that failed.", "errors"))


def latencies(kind: str, owners: Owners, bounds_s: list[float]) -> Lines:
    text = "The time from when a command could be read to when its completion is sent."
    samples = (
        (owner, facts["latency"]["counts"], facts["latency"]["sum_ns"] / NS_PER_S)
        for owner, facts in owners.items()
    )
    return histograms(f"laneway_{kind}_latency_seconds", text, bounds_s, samples)


def tenant_metrics(status: Facts) -> Lines:
    tenants = {labels(tenant=tenant["name"]): copy(tenant) for tenant in status["tenants"]}
    for tenant in tenants.values():
        tenant |= {cap: tenant[cap] or None for cap in ("max_iops", "max_bandwidth")}
        responses = tenant["coalesced_responses"]
        tenant["ratio"] = tenant["coalesced_commands"] / responses if responses else None
    yield from traffic("tenant", tenants)
    yield from each(
        "tenant",
        tenants,
        ("io_queues", "I/O queues that are connected.", "io_queues"),
        ("weight", "The tenant's weight.", "weight"),
        ("max_iops", "The tenant's cap on commands a second, if it has one.", "max_iops"),
        ("max_bytes_per_second", "The tenant's cap on bandwidth, if it has one.", "max_bandwidth"),
        ("coalesced_commands_total", "Commands that shared a completion.", "coalesced_commands"),
        (
            "coalesced_responses_total",
            "Completions that reported several commands.",
            "coalesced_responses",
        ),
        (
            "coalescing_ratio",
            "Commands for each shared completion, since the tenant began.",
            "ratio",
        ),
    )


def lane_metrics(tenants: Facts, cores: list[Facts], bounds_s: list[float]) -> Lines:
    lanes = {
        labels(tenant=tenant, lane=lane): times
        for tenant, used in tenants.items()
        for lane, times in used.items()
    }
    yield from latencies("tenant", lanes, bounds_s)
    for name, text in (
        ("throttled", "The part of the latency that commands spent waiting for the tenant's caps."),
        ("device", "The part of the latency that commands spent in a device."),
    ):
        sums = ((lane, times[f"{name}_ns"] / NS_PER_S) for lane, times in lanes.items())
        yield from numbers(f"laneway_tenant_{name}_seconds_total", text, sums)
    cpus = [labels(cpu=str(core["cpu"])) for core in cores]
    for name, text, key in (
        ("core", "Time that a data core worked for the tenant.", "served_ns"),
        ("core_wait", "Time that the tenant had work while the core served others.", "waited_ns"),
    ):
        by_core = (
            (f"{lane},{cpu}", time_ns / NS_PER_S)
            for lane, times in lanes.items()
            for cpu, time_ns in zip(cpus, times[key], strict=True)
        )
        yield from numbers(f"laneway_tenant_{name}_seconds_total", text, by_core)


def volume_metrics(by_name: Facts, bounds_s: list[float]) -> Lines:
    volumes = {labels(volume=name): facts for name, facts in by_name.items()}
    yield from traffic("volume", volumes)
    yield from each("volume", volumes, ("size_bytes", "The volume's size.", "size_bytes"))
    kinds = (
        (labels(volume=name, backend=facts["backend"], device=facts["device"] or ""), 1)
        for name, facts in by_name.items()
    )
    yield from numbers(
        "laneway_volume_info", "Always 1. The labels say what holds its data.", kinds
    )
    for facts in volumes.values():
        facts["is_available"] = int(facts["available"])
    yield from each(
        "volume",
        volumes,
        ("available", "1 while the volume is served, and otherwise 0.", "is_available"),
        ("allocated_bytes", "The space that the volume's file takes.", "allocated_bytes"),
    )
    conditions = (
        (labels(volume=name, condition=facts["condition"]), 1) for name, facts in by_name.items()
    )
    yield from numbers(
        "laneway_volume_condition", "1 for the present condition of its storage.", conditions
    )
    used = {volume: facts for volume, facts in volumes.items() if facts["latency"]["counts"]}
    yield from latencies("volume", used, bounds_s)


def page(status: Facts, metrics: Facts) -> Lines:
    """From the replies to laneway_get_status and laneway_get_metrics."""
    release = [(labels(version=status["version"]), 1)]
    yield from numbers("laneway_build_info", "Always 1. The label has the release.", release)
    attached = [("", len(status["controllers"]))]
    yield from numbers(
        "laneway_controllers", "Hosts and local clients that are attached.", attached
    )
    refused = ((labels(cause=cause), n) for cause, n in metrics["refused_connects"].items())
    yield from numbers("laneway_refused_connects_total", "Connects that were refused.", refused)
    turns = (
        (labels(cpu=str(core["cpu"])), turn_ns / NS_PER_S)
        for core, turn_ns in zip(status["cores"], metrics["longest_turns_ns"], strict=True)
    )
    text = "The longest that a data core went without looking for work, in the last minute or two."
    yield from numbers("laneway_core_longest_turn_seconds", text, turns)
    bounds_s = [bound_us / 1e6 for bound_us in metrics["bucket_bounds_us"]]
    yield from tenant_metrics(status)
    yield from lane_metrics(metrics["tenants"], status["cores"], bounds_s)
    yield from volume_metrics(metrics["volumes"], bounds_s)


def pool_metrics(views: list[PoolView]) -> Lines:
    pools = {
        labels(pool=view.name): dict(view) | {"available": int(view.available)} for view in views
    }
    return each(
        "pool",
        pools,
        ("available", "1 while the pool's disk is there, and otherwise 0.", "available"),
        ("size_bytes", "The size of the pool's filesystem.", "size_bytes"),
        ("reserved_bytes", "The sizes of the pool's reserved volumes, together.", "reserved_bytes"),
        ("allocated_bytes", "The space that the pool's files take.", "allocated_bytes"),
        (
            "free_bytes",
            "What is left for new volumes, and for thin ones to grow into.",
            "free_bytes",
        ),
    )
