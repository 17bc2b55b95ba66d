"""`laneway status`: what a running target serves, and to whom."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from laneway.cli.refusals import refusal_lines
from laneway.config.schema import GUEST
from laneway.errors import printable
from laneway.rpc import Rpc
from laneway.state import notes
from laneway.units import format_size

Status = dict[str, Any]


def listener_text(place: dict[str, str]) -> str:
    host = f"[{place['traddr']}]" if place["adrfam"] == "IPv6" else place["traddr"]
    return f"{host}:{place['trsvcid']}"


def gather(rpc: Rpc) -> Status:
    status: Status = rpc.call("laneway_get_status")
    subsystems = rpc.call("nvmf_get_subsystems")
    bdevs = {bdev["name"]: bdev for bdev in rpc.call("bdev_get_bdevs")}
    status["listeners"] = sorted(
        {listener_text(place) for each in subsystems for place in each["listen_addresses"]}
    )
    status["p4_device"] = None
    if state := notes.read(rpc.run_dir):
        address = state["settings"]["address"]
        status["p4_device"] = {"address": address, "problems": state["problems"]}
    status["volumes"] = []
    for subsystem in subsystems:
        tenants = {host["tenant"] for host in subsystem["hosts"]}
        tenants.update(subsystem.get("local_tenants", []))
        for namespace in subsystem.get("namespaces", []):
            bdev = bdevs[namespace["bdev_name"]]
            details = bdev["driver_specific"]["laneway"]
            status["volumes"].append(
                {key: namespace[key] for key in ("name", "nsid", "uuid", "nguid")}
                | {
                    "nqn": subsystem["nqn"],
                    "serial": subsystem["serial_number"],
                    "backend": details["backend"],
                    "path": details.get("filename"),
                    "direct_io": details.get("direct", False),
                    "standby": details.get("standby", False),
                    "read_only": details["readonly"],
                    "block_size": bdev["block_size"],
                    "size_bytes": bdev["block_size"] * bdev["num_blocks"],
                    "tenants": sorted(
                        tenants | ({GUEST} if subsystem["allow_any_host"] else set())
                    ),
                }
            )
    return status


def table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    result = Table(*(Column(title, overflow="fold") for title in titles), box=box.SIMPLE_HEAD)
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result


def volume_row(volume: Status) -> list[object]:
    backend = volume["backend"] + ", read-only" * volume["read_only"]
    backend += ", standby" * volume["standby"]
    size, tenants = format_size(volume["size_bytes"]), ", ".join(volume["tenants"])
    return [volume["name"], backend, size, tenants or "nobody", volume["nqn"], volume["nsid"]]


def tenant_row(tenant: Status) -> list[object]:
    moved = [format_size(tenant[key]) for key in ("read_bytes", "written_bytes")]
    commands = sum(tenant[key] for key in ("reads", "writes", "other_commands", "errors"))
    caps = [f"{tenant['max_iops']:,} IOPS"] * bool(tenant["max_iops"])
    caps += [f"{format_size(tenant['max_bandwidth'])}/s"] * bool(tenant["max_bandwidth"])
    return [
        tenant["name"],
        tenant["lane"],
        tenant["weight"],
        ", ".join(caps) or "none",
        tenant["io_queues"],
        f"{commands:,}",
        *moved,
        tenant["errors"],
    ]


def host_row(controller: Status) -> list[object]:
    kind = "laneway" if controller["extension"] else "stock"
    how = f"tcp, {kind}" if controller["path"] == "tcp" else controller["path"]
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


def show(status: Status) -> None:
    console = Console(highlight=False)
    cpus = ", ".join(str(core["cpu"]) for core in status["cores"])
    console.print(
        f"laneway {status['version']}, process {status['pid']}, on CPU {cpus}, "
        f"listening on {', '.join(status['listeners'])}",
        markup=False,
    )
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
    for line in refusal_lines(status.get("refused_connects", [])):
        print(printable(line))
