"""Brings a device's tables to a wanted state, and leaves other controllers' entries alone."""

import math
from collections.abc import Iterable

from laneway.p4.device import Action, Change, Device, DeviceError, Key, Rates, Stored
from laneway.p4.show import describe_key


def alike(rates: Rates | None, other: Rates | None) -> bool:
    """A device gives back its own rounding of what it was told."""
    if not rates or not other:
        return rates == other
    return all(math.isclose(*pair, rel_tol=0.01) for pair in zip(rates, other, strict=True))


class Reconciler:
    def __init__(self, device: Device, tables: Iterable[str]) -> None:
        self.device = device
        self.tables = tuple(tables)
        self.stored: dict[Key, Stored] = {}

    async def read(self) -> None:
        stored: dict[Key, Stored] = {}
        for table in self.tables:
            if not self.device.schema.tables.get(table):
                raise DeviceError(f"the program on {self.device.name} has no table {table}")
            stored |= await self.device.read_table(table)
        # Servers older than P4Runtime 1.2 keep no mark, so remember what we wrote too.
        self.stored = {
            key: self.stored[key] if self.stored.get(key) == (entry.action, True) else entry
            for key, entry in stored.items()
        }

    async def apply(self, wanted: dict[Key, Action]) -> set[str]:
        """Returns what could not be done."""
        stale = [key for key, entry in self.stored.items() if entry.ours and key not in wanted]
        # First, and by themselves, so that they make room: a device may reorder a batch.
        problems = await self._write([Change(key, None) for key in stale])
        changes, conflicts = [], {}
        for key, action in wanted.items():
            entry = self.stored.get(key)
            if not entry or (entry.ours and entry.action != action):
                changes.append(Change(key, action, replaces=bool(entry)))
            elif entry.action != action:
                conflicts[key.table] = (
                    f"{self.device.name}: table {key.table} has another controller's entry for "
                    f"{describe_key(self.device.schema, key)}, which is left as it is"
                )
        return problems | set(conflicts.values()) | await self._write(changes)

    async def _write(self, changes: list[Change]) -> set[str]:
        refusals = await self.device.write(changes)
        for key, action, _ in changes:
            if key in refusals:
                continue
            if action:
                self.stored[key] = Stored(action, ours=True)
            else:
                del self.stored[key]
        reasons = {key.table: reason for key, reason in refusals.items()}
        return {self._explain(table, reason) for table, reason in reasons.items()}

    def _explain(self, table: str, reason: str) -> str:
        size = self.device.schema.tables[table].size
        if sum(key.table == table for key in self.stored) >= size:
            return f"{self.device.name}: table {table} is full, at {size} entries"
        return f"{self.device.name}: table {table} refused an entry: {reason}"

    async def apply_meters(self, meter: str, wanted: dict[int, Rates | None]) -> None:
        """Setting a meter fills its buckets, so one that is right is not set again."""
        if not self.device.schema.meters.get(meter):
            raise DeviceError(f"the program on {self.device.name} has no meter {meter}")
        present = await self.device.read_meter(meter)
        for index, rates in wanted.items():
            if not alike(present.get(index), rates):
                await self.device.set_meter(meter, index, rates)
