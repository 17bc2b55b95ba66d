"""What a running target serves, and what is wrong with it, for `status` and `doctor`."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from laneway.api.client import Client, route
from laneway.cli import pool
from laneway.cli.refusals import age_text
from laneway.config.values import ANYONE, GUEST
from laneway.daemon.observed import AGENT, Observed
from laneway.errors import LanewayError
from laneway.rpc import Rpc
from laneway.state import notes

Status = dict[str, Any]
AGENT_PATIENCE_S = 5
RECENT_REFUSAL_S = 300
VOLUME_KEYS = (
    *("backend", "read_only", "block_size", "size_bytes", "allocated_bytes"),
    *("available", "condition", "reason", "space", "write_cache", "max_iops", "max_bandwidth"),
)


def taken_at_their_word(observed: Observed) -> list[Status]:
    """Who gets in by name alone, or without one."""
    found = []
    for address, listener in observed.listeners.items():
        settings = listener["settings"]
        for name, tenant in observed.tenants.items() if settings["trust_host_names"] else ():
            hosts = (
                tenant["members"]["hosts"]
                if tenant["members"] and name in settings.get("tenants", [name])
                else []
            )
            found += [
                {"hostnqn": host["nqn"], "at": str(address)}
                for host in hosts
                if not host.get("keys") and not host.get("addresses")
            ]
    for nqn, subsystem in observed.subsystems.items():
        found += [
            {"hostnqn": host, "at": nqn}
            for host in subsystem["hosts_at_word"] + [ANYONE] * subsystem["admits_anyone"]
        ]
    return found


def tenants_of(rpc: Rpc, observed: Observed, nqn: str) -> list[str]:
    facts = observed.subsystems[nqn]
    names = set(observed.tenant_names(facts["tenants"]))
    if facts["owner"] != AGENT or observed.overrides.get(("subsystem", nqn)):
        (described,) = rpc.call("nvmf_get_subsystems", nqn=nqn)
        names = {host["tenant"] for host in described["hosts"]} | set(described["local_tenants"])
    return sorted(names | ({GUEST} if facts["admits_anyone"] else set()))


def gather(rpc: Rpc) -> Status:
    status: Status = rpc.call("laneway_get_status")
    observed = Observed(rpc.call("laneway_get_state"))
    drivers = {
        bdev["name"]: bdev["driver_specific"]["laneway"] for bdev in rpc.call("bdev_get_bdevs")
    }
    status["listeners"] = sorted(map(str, observed.listeners))
    status["waiting"] = notes.read(rpc.run_dir, notes.WAITING) or []
    status["overrides"] = observed.state["overrides"]
    status["taken_at_their_word"] = taken_at_their_word(observed)

    status["p4_device"] = None
    if state := notes.read(rpc.run_dir, notes.DEVICE):
        address = state["settings"]["address"]
        status["p4_device"] = {"address": address, "problems": state["problems"]}
    status["pools"], status["volumes"] = [], []
    if (notes.read(rpc.run_dir, notes.DESIRED) or {"config": {}})["config"].get("pool"):
        try:
            status["pools"] = Client(run_dir=rpc.run_dir).call(
                "GET", route("pools"), timeout_s=AGENT_PATIENCE_S
            )
        except LanewayError:
            status["waiting"].append("the agent, which has not said what the pools hold")
    for name, namespace in observed.namespaces.items():
        if observed.subsystems[namespace["nqn"]]["hidden"]:
            continue  # a snapshot
        facts, driver = observed.volumes[name], drivers.get(name, {})
        status["volumes"].append(
            {"name": name}
            | namespace
            | {key: facts[key] for key in VOLUME_KEYS}
            | {
                "nguid": UUID(namespace["nguid"]).hex.upper(),
                "serial": observed.subsystems[namespace["nqn"]]["serial"],
                "path": driver.get("filename"),
                "direct_io": driver.get("direct", False),
                "standby": driver.get("standby", False),
                "is_reserved": bool(observed.volumes[name].get("reservations", {}).get("type")),
                "tenants": tenants_of(rpc, observed, namespace["nqn"]),
            }
        )

    return status


def storage_problems(status: Status) -> Iterable[str]:
    """What the agent awaits is often a fault that a volume or a pool reports too."""
    yield from pool.trouble_lines(status["pools"])
    awaited = {line.partition(": ")[0]: line for line in status["waiting"]}
    explained = set()
    for volume in status["volumes"]:
        name = f'Volume "{volume["name"]}"'
        if reason := volume["reason"]:
            state = " is unavailable" if volume["condition"] == "unavailable" else " has failed"
            state = "" if volume["available"] else state
            explained.add(line := awaited.get(f'volume "{volume["name"]}"', ""))
            remedy = line.partition("; ")[2]
            yield f"{name}{state}: {reason}" + f"; {remedy}" * (remedy not in reason)
        if volume["space"] == "not reserved":
            yield f"{name} is not reserved, as its filesystem cannot keep space for it"
    told = {each["reason"] for each in (*status["volumes"], *status["pools"])}
    yield from (
        f"Awaited: {line}"
        for line in status["waiting"]
        if line not in explained
        and told.isdisjoint((line.split(": ", 2)[-1], line.partition(": ")[2]))
    )


def problems(status: Status) -> Iterable[str]:
    yield from storage_problems(status)
    for port in status["ports"]:
        # A memif port has a link only while a program uses it.
        if not port["up"] and not port["device"].startswith("memif:"):
            yield f'Port "{port["name"]}" has no link; check what is at its other end'
    yield from status["p4_device"]["problems"] if status["p4_device"] else ()
    if (engine := status["engine"]) and engine["state"] == "silent":
        yield f"The PDU engine on port {engine['port']} is silent, so the target does its work"
    for refusal in status["refused_connects"]:
        if refusal["age_s"] < RECENT_REFUSAL_S:
            yield (
                f"A host at {refusal['address']} was refused {age_text(refusal['age_s'])}: "
                f"{refusal['reason']}"
            )
            break
