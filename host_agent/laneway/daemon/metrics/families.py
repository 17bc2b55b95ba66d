"""Turns the target's counters into Prometheus metrics. docs/monitoring.md lists them."""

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
        ("commands_total", "Commands that succeeded.", OPERATIONS),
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
    text = "Time from when a command could be read to when its completion is sent."
    samples = (
        (owner, facts["latency"]["counts"], facts["latency"]["sum_ns"] / NS_PER_S)
        for owner, facts in owners.items()
    )
    return histograms(f"laneway_{kind}_latency_seconds", text, bounds_s, samples)


def tenant_metrics(status: Facts) -> Lines:
    tenants = {labels(tenant=tenant["name"]): dict(tenant) for tenant in status["tenants"]}
    for tenant in tenants.values():
        tenant |= {cap: tenant[cap] or None for cap in ("max_iops", "max_bandwidth")}
        responses = tenant["coalesced_responses"]
        tenant["ratio"] = tenant["coalesced_commands"] / responses if responses else None
    yield from traffic("tenant", tenants)
    yield from each(
        "tenant",
        tenants,
        ("io_queues", "I/O queues that are connected.", "io_queues"),
        ("weight", "Its share, beside the other tenants of a lane.", "weight"),
        ("max_iops", "Its cap on commands per second.", "max_iops"),
        ("max_bytes_per_second", "Its cap on bandwidth.", "max_bandwidth"),
        ("coalesced_commands_total", "Commands that shared a completion.", "coalesced_commands"),
        ("coalesced_responses_total", "Completions that they shared.", "coalesced_responses"),
        ("coalescing_ratio", "Commands for each shared completion, so far.", "ratio"),
    )


def lane_metrics(tenants: Facts, cores: list[Facts], bounds_s: list[float]) -> Lines:
    lanes = {
        labels(tenant=tenant, lane=lane): times
        for tenant, used in tenants.items()
        for lane, times in used.items()
    }
    yield from latencies("tenant", lanes, bounds_s)
    for name, text in (
        ("throttled", "Time that commands waited for the tenant's caps, summed."),
        ("device", "Time that commands spent in a device, summed."),
    ):
        sums = ((lane, times[f"{name}_ns"] / NS_PER_S) for lane, times in lanes.items())
        yield from numbers(f"laneway_tenant_{name}_seconds_total", text, sums)
    cpus = [labels(cpu=str(core["cpu"])) for core in cores]
    for name, text, key in (
        ("core", "Time that a data core worked for the tenant.", "served_ns"),
        ("core_wait", "Time that it had work while the core served others.", "waited_ns"),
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
    yield from each("volume", volumes, ("size_bytes", "Its size.", "size_bytes"))
    kinds = (
        (labels(volume=name, backend=facts["backend"], device=facts["device"] or ""), 1)
        for name, facts in by_name.items()
    )
    yield from numbers("laneway_volume_info", "What holds its data.", kinds)
    for facts in volumes.values():
        facts["is_available"] = int(facts["available"])
    yield from each(
        "volume",
        volumes,
        ("available", "1 while it is served, else 0.", "is_available"),
        ("allocated_bytes", "The space that it takes.", "allocated_bytes"),
    )
    conditions = (
        (labels(volume=name, condition=facts["condition"]), 1) for name, facts in by_name.items()
    )
    yield from numbers("laneway_volume_condition", "What has become of its storage.", conditions)
    used = {volume: facts for volume, facts in volumes.items() if facts["latency"]["counts"]}
    yield from latencies("volume", used, bounds_s)


def page(status: Facts, metrics: Facts) -> Lines:
    """From the replies to laneway_get_status and laneway_get_metrics."""
    release = [(labels(version=status["version"]), 1)]
    yield from numbers("laneway_build_info", "The target's release.", release)
    attached = [("", len(status["controllers"]))]
    yield from numbers("laneway_controllers", "Hosts and local clients attached.", attached)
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
        ("available", "1 while its disk is there, else 0.", "available"),
        ("size_bytes", "The size of its filesystem.", "size_bytes"),
        ("reserved_bytes", "The sizes of its reserved volumes.", "reserved_bytes"),
        ("allocated_bytes", "What its files take.", "allocated_bytes"),
        ("free_bytes", "What is left for new volumes, and for thin ones.", "free_bytes"),
    )
