"""`laneway status`: what a running target serves, and to whom."""

import json
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from rich.console import Console
from rich.text import Text

from laneway.api.client import Client, route
from laneway.cli import pool
from laneway.cli.calling import caps_of
from laneway.cli.refusals import refusal_lines
from laneway.config.schema import ANYONE, GUEST
from laneway.daemon.observed import AGENT, Observed
from laneway.errors import LanewayError, printable
from laneway.rpc import Rpc
from laneway.state import notes
from laneway.tables import table
from laneway.units import format_size

Status = dict[str, Any]
AGENT_PATIENCE_S = 5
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


def volume_row(volume: Status) -> list[object]:
    backend = volume["backend"] + ", read-only" * volume["read_only"]
    backend += ", standby" * volume["standby"] + ", write cache" * volume["write_cache"]
    backend += ", reserved by a host" * volume["is_reserved"]
    backend += ", thin" * (volume["space"] == "thin")
    size, tenants = format_size(volume["size_bytes"]), ", ".join(volume["tenants"])
    return [volume["name"], backend, size, tenants or "nobody", volume["nqn"], volume["nsid"]]


def tenant_row(tenant: Status) -> list[object]:
    moved = [format_size(tenant[key]) for key in ("read_bytes", "written_bytes")]
    commands = sum(tenant[key] for key in ("reads", "writes", "other_commands", "errors"))
    return [
        tenant["name"],
        tenant["lane"],
        tenant["weight"],
        caps_of(tenant),
        tenant["io_queues"],
        f"{commands:,}",
        *moved,
        tenant["errors"],
    ]


def host_row(controller: Status) -> list[object]:
    kind = "laneway" if controller["extension"] else "stock"
    how = f"tcp, {kind}" if controller["path"] == "tcp" else controller["path"]
    how += ", at its word" * (controller["proof"] == "word")
    how += ", authenticated" * controller["dhchap"] + ", TLS" * controller["tls"]
    tenant, subsystem = controller["tenant"] or "(discovery)", controller["nqn"].rpartition(":")[2]
    return [controller["hostnqn"] or "(local)", controller["peer"], tenant, subsystem, how]


def port_row(port: Status) -> list[object]:
    kinds = ("unsent", "oversized", "malformed", "foreign", "overflowed")
    drops = [f"{count:,} {kind}" for kind in kinds if (count := port[f"{kind}_frames"])]
    if port["tcp"] and (count := port["tcp"]["abandoned_handshakes"]):
        drops.append(f"{count:,} handshakes")
    counts = (f"{port[f'{kind}_frames']:,}" for kind in ("received", "sent"))
    device = port["device"] + ", down" * (not port["up"])
    return [port["number"], port["name"], device, *counts, ", ".join(drops) or "none"]


def mediation_lines(status: Status) -> Iterable[str]:
    for tenant in status["tenants"]:
        if counts := tenant["mediated"]:
            yield (
                f"The kernel has allowed {counts['allowed']:,} commands of {tenant['name']}, "
                f"delayed {counts['delayed']:,} of those, and denied {counts['denied']:,}. "
                f"It has {'a' if counts['policy'] else 'no'} policy."
            )


def p4_lines(status: Status) -> Iterable[str]:
    if device := status["p4_device"]:
        yield from device["problems"] or [f"P4 device {device['address']} is in step"]
    if engine := status["engine"]:
        yield (
            f"The PDU engine on port {engine['port']} is {engine['state']}. It has tagged "
            f"{engine['tagged_commands']:,} commands, and left {engine['unanswered_commands']:,} "
            "unanswered."
        )


def trouble_lines(status: Status) -> Iterable[str]:
    yield from pool.trouble_lines(status["pools"])
    for volume in status["volumes"]:
        name = f'Volume "{volume["name"]}"'
        if volume["reason"]:
            state = " is unavailable" if volume["condition"] == "unavailable" else " has failed"
            state = "" if volume["available"] else state
            yield f"{name}{state}: {volume['reason']}"
        if volume["space"] == "not reserved":
            yield f"{name} is not reserved, as its filesystem cannot keep space for it"
    told = {volume["reason"] for volume in status["volumes"] if volume["reason"]}
    told |= {each["reason"] for each in status["pools"]}
    yield from (
        f"Awaited: {line}"
        for line in status["waiting"]
        if told.isdisjoint((line.split(": ", 2)[-1], line.partition(": ")[2]))
    )


def trust_lines(status: Status) -> Iterable[str]:
    for each in status["taken_at_their_word"]:
        who = "Any host" if each["hostnqn"] == ANYONE else f"Host {each['hostnqn']}"
        yield f"{who} is taken at its word, at {each['at']}"
    for each in status["overrides"]:
        subject = f'{each["kind"]} "{each["name"]}"'
        if each["key"] == "removed":
            yield f"Override: RPC has removed {subject}, until the next reload"
        else:
            given = json.dumps(each["replaced"])
            yield f"Override: RPC has changed {each['key']} of {subject}; it was set to {given}"


def show(status: Status) -> None:
    console = Console(highlight=False)
    cpus = ", ".join(str(core["cpu"]) for core in status["cores"])
    console.print(
        f"laneway {status['version']}, process {status['pid']}, on CPU {cpus}, "
        f"listening on {', '.join(status['listeners'])}",
        markup=False,
    )
    for line in trouble_lines(status):
        print(printable(line))
    volume_titles = ("volume", "backend", "size", "tenants", "NQN", "nsid")
    tenant_titles = (
        "tenant",
        "lane",
        "weight",
        "caps",
        "queues",
        "commands",
        "read",
        "written",
        "errors",
    )
    host_titles = ("host", "from", "tenant", "attached to", "path")
    if status["pools"]:
        console.print(table(pool.TITLES.lower().split(), map(pool.row_of, status["pools"])))
    console.print(table(volume_titles, map(volume_row, status["volumes"])))
    console.print(table(tenant_titles, map(tenant_row, status["tenants"])))
    if status["controllers"]:
        console.print(table(host_titles, map(host_row, status["controllers"])))
    else:
        console.print("No host is connected.")
    if status["ports"]:
        port_titles = ("port", "name", "device", "received", "sent", "dropped")
        console.print(table(port_titles, map(port_row, status["ports"])))
    for line in (*mediation_lines(status), *p4_lines(status)):
        console.print(Text(printable(line)))
    for line in (*trust_lines(status), *refusal_lines(status["refused_connects"])):
        print(printable(line))
