"""One of the target's own pipelines, reached over its RPC socket."""

from typing import Any, Literal

from finsy import P4CounterUnit

from laneway.p4.device import Action, Change, Count, Key, Prefix, Rates, Stored, built_in_schema
from laneway.rpc import Rpc, RpcError

OUR_COOKIE = int.from_bytes(b"laneway")
WORD = 1 << 64


def signed(values: tuple[int, ...]) -> list[int]:
    """The target's JSON has only signed 64-bit integers."""
    return [value - WORD * (value >= WORD // 2) for value in values]


def key_params(key: Key) -> dict[str, Any]:
    values = tuple(each.value if isinstance(each, Prefix) else each for each in key.values)
    length = key.values[-1].length if isinstance(key.values[-1], Prefix) else None
    return {"table": key.table, "key": signed(values), "prefix_length": length}


class TargetDevice:
    def __init__(self, rpc: Rpc, pipeline: Literal["cores", "ports"]) -> None:
        self.name = f"the pipeline of the target's {pipeline}"
        self.schema = built_in_schema()
        self.rpc = rpc
        self.pipeline = pipeline

    def _call(self, verb: str, **params: object) -> Any:
        return self.rpc.call(f"laneway_p4_{verb}", pipeline=self.pipeline, **params)

    async def read_table(self, table: str) -> dict[Key, Stored]:
        entries = {}
        for entry in self._call("get_entries", table=table):
            values = [value % WORD for value in entry["key"]]
            if "prefix_length" in entry:
                values[-1] = Prefix(values[-1], entry["prefix_length"])
            action = Action(entry["action"], tuple(value % WORD for value in entry["arguments"]))
            entries[Key(table, tuple(values))] = Stored(action, entry.get("cookie") == OUR_COOKIE)
        return entries

    async def write(self, changes: list[Change]) -> dict[Key, str]:
        refusals = {}
        for key, action, _ in changes:
            try:
                if action:
                    what = {"action": action.name, "arguments": signed(action.arguments)}
                    self._call("set_entry", **key_params(key), **what, cookie=OUR_COOKIE)
                else:
                    self._call("delete_entry", **key_params(key))
            except RpcError as error:
                refusals[key] = str(error)
        return refusals

    async def read_counter(self, counter: str) -> dict[int, Count]:
        if self.schema.counters[counter].unit == P4CounterUnit.BOTH:
            frames = self._call("get_counter", counter=f"{counter}_packets")
            frame_bytes = self._call("get_counter", counter=f"{counter}_bytes")
        else:
            frames = self._call("get_counter", counter=counter)
            frame_bytes = [None] * len(frames)
        counts = map(Count, frames, frame_bytes)
        return {index: count for index, count in enumerate(counts) if count.frames}

    async def read_meter(self, meter: str) -> dict[int, Rates]:
        if self.pipeline != "ports":
            return {}
        cells = self.rpc.call("laneway_p4_get_meter", meter=meter)
        return {index: Rates(*rates) for index, rates in enumerate(cells) if rates}

    async def set_meter(self, meter: str, index: int, rates: Rates | None) -> None:
        self.rpc.call("laneway_p4_set_meter", meter=meter, index=index, rates=rates)
