"""`laneway status`: what a running target serves, and to whom."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from laneway.errors import printable
from laneway.rpc import Rpc
from laneway.schema import GUEST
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
    status["volumes"] = []
    for subsystem in subsystems:
        tenants = {host["tenant"] for host in subsystem["hosts"]}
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
    size, tenants = format_size(volume["size_bytes"]), ", ".join(volume["tenants"])
    return [volume["name"], backend, size, tenants or "nobody", volume["nqn"], volume["nsid"]]


def tenant_row(tenant: Status) -> list[object]:
    moved = [format_size(tenant[key]) for key in ("read_bytes", "written_bytes")]
    commands = tenant["latency_commands"] + tenant["throughput_commands"]
    return [
        tenant["name"],
        tenant["lane"],
        tenant["io_queues"],
        f"{commands:,}",
        *moved,
        tenant["errors"],
    ]


def host_row(controller: Status) -> list[object]:
    kind = "laneway" if controller["extension"] else "stock"
    tenant, subsystem = controller["tenant"] or "(discovery)", controller["nqn"].rpartition(":")[2]
    return [controller["hostnqn"], controller["peer"], tenant, subsystem, kind]


def show(status: Status) -> None:
    console = Console(highlight=False)
    cpus = ", ".join(str(core["cpu"]) for core in status["cores"])
    console.print(
        f"laneway {status['version']}, process {status['pid']}, on CPU {cpus}, "
        f"listening on {', '.join(status['listeners'])}",
        markup=False,
    )
    volume_titles = ("volume", "backend", "size", "tenants", "NQN", "nsid")
    tenant_titles = ("tenant", "lane", "queues", "commands", "read", "written", "errors")
    host_titles = ("host", "from", "tenant", "attached to", "protocol")
    console.print(table(volume_titles, map(volume_row, status["volumes"])))
    console.print(table(tenant_titles, map(tenant_row, status["tenants"])))
    if status["controllers"]:
        console.print(table(host_titles, map(host_row, status["controllers"])))
    else:
        console.print("No host is connected.")
