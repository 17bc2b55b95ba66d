"""`laneway p4 show`: a pipeline's tables, meters and counters."""

import shutil
from ipaddress import IPv6Address, ip_address
from typing import Any

from finsy import P4Schema

from laneway.config.schema import P4
from laneway.errors import printable
from laneway.p4 import runtime
from laneway.p4.device import Device, DeviceError, Key, Prefix, Stored
from laneway.p4.in_target import TargetDevice
from laneway.rpc import Rpc
from laneway.state import notes
from laneway.tables import fitted_table
from laneway.units import format_size

VERDICTS = {1: "host", 2: "latency", 3: "throughput", 4: "other"}
WORDS = {"lane": VERDICTS, "verdict": VERDICTS, "colour": {0: "green", 1: "yellow", 2: "red"}}

Report = dict[str, Any]


def describe_value(name: str, value: int | Prefix) -> int | str:
    """Addresses and enumerations are known by their names in laneway's program."""
    if isinstance(value, Prefix):
        return f"{describe_value(name, value.value)}/{value.length}"
    if name in ("host", "target") and isinstance(value, int):
        return str(ip_address(value))
    if name in ("host_high", "target_high", "host_low", "target_low"):
        return str(IPv6Address(value << 64 if name.endswith("high") else value))
    return WORDS.get(name, {}).get(value, value if isinstance(value, int) else str(value))


def key_fields(schema: P4Schema, key: Key) -> dict[str, int | str]:
    fields = zip(schema.tables[key.table].match_fields, key.values, strict=True)
    return {field.alias: describe_value(field.alias, value) for field, value in fields}


def joined(fields: dict[str, int | str]) -> str:
    return " ".join(f"{name}={value}" for name, value in fields.items())


def describe_key(schema: P4Schema, key: Key) -> str:
    return joined(key_fields(schema, key))


def describe_entry(schema: P4Schema, key: Key, entry: Stored) -> Report:
    name, values = entry.action
    arguments = zip(schema.actions[name].params, values, strict=True) if values else ()
    return {
        "key": key_fields(schema, key),
        "action": name,
        "arguments": {each.name: describe_value(each.name, value) for each, value in arguments},
        "from_agent": entry.ours,
    }


async def gather(device: Device, hidden_table: str = "") -> Report:
    schema = device.schema
    report: Report = {"name": device.name, "tables": {}, "meters": {}, "counters": {}}
    for name in (each.alias for each in schema.tables if each.alias != hidden_table):
        entries = sorted((await device.read_table(name)).items(), key=lambda item: item[0])
        report["tables"][name] = [describe_entry(schema, *entry) for entry in entries]
    for name in (each.alias for each in schema.meters):
        meter = await device.read_meter(name)
        report["meters"][name] = {index: rates._asdict() for index, rates in meter.items()}
    for name in (each.alias for each in schema.counters):
        counter = await device.read_counter(name)
        report["counters"][name] = {index: count._asdict() for index, count in counter.items()}
    return report


async def gather_device(settings: P4) -> Report:
    async with runtime.connect(settings) as device:
        if await device.read_program() is None:
            raise DeviceError(f"{device.name} has no program; `laneway p4 load` gives it one")
        return await gather(device)


async def gather_target(rpc: Rpc) -> list[Report]:
    """The target's pipelines, and its device. One that is away does not hide the others."""
    # Each core has its own part of that table.
    reports = [await gather(TargetDevice(rpc, "cores"), hidden_table="queue_tenant")]
    status = rpc.call("laneway_get_status")
    if len(status["ports"]) > bool(status["engine"]):
        reports.append(await gather(TargetDevice(rpc, "ports")))
    if state := notes.read(rpc.run_dir, notes.DEVICE):
        try:
            reports.append(await gather_device(P4.model_validate(state["settings"])))
        except DeviceError as error:
            reports.append({"error": str(error)})
    return reports


def show(report: Report) -> None:
    width = shutil.get_terminal_size().columns
    entries = [
        [name, joined(entry["key"]), f"{entry['action']} {joined(entry['arguments'])}"]
        for name, rows in report["tables"].items()
        for entry in rows
    ]
    meters = [
        [name, index, *map(format_size, rates.values())]
        for name, cells in report["meters"].items()
        for index, rates in cells.items()
    ]
    counters = [
        [name, index, *("" if number is None else f"{number:,}" for number in count.values())]
        for name, cells in report["counters"].items()
        for index, count in cells.items()
    ]
    print(printable(report["name"]) + ": nothing yet" * (not entries + meters + counters))
    for titles, rows in {
        ("table", "key", "action"): entries,
        ("meter", "index", "committed/s", "burst", "peak/s", "peak burst"): meters,
        ("counter", "index", "frames", "bytes"): counters,
    }.items():
        if rows:
            print("", *fitted_table(titles, rows, width), sep="\n")
