"""What the agent needs of anything that runs the P4 program. Values are in the program's order."""

from typing import NamedTuple, Protocol

from finsy import P4Schema

from laneway import paths
from laneway.errors import LanewayError


class DeviceError(LanewayError):
    pass


class Prefix(NamedTuple):
    value: int
    length: int


class Key(NamedTuple):
    table: str
    values: tuple[int | Prefix, ...]


class Action(NamedTuple):
    name: str
    arguments: tuple[int, ...] = ()


class Stored(NamedTuple):
    action: Action
    ours: bool


class Change(NamedTuple):
    key: Key
    action: Action | None  # None deletes
    replaces: bool = False


class Rates(NamedTuple):
    committed_bytes_per_s: int
    committed_burst_bytes: int
    peak_bytes_per_s: int
    peak_burst_bytes: int


class Count(NamedTuple):
    frames: int
    frame_bytes: int | None


class Device(Protocol):
    name: str
    schema: P4Schema

    async def read_table(self, table: str) -> dict[Key, Stored]: ...

    async def write(self, changes: list[Change]) -> dict[Key, str]:
        """Marks what it writes as ours. Returns the reason for each change that was refused."""

    async def read_counter(self, counter: str) -> dict[int, Count]:
        """The cells that are not zero."""

    async def read_meter(self, meter: str) -> dict[int, Rates]:
        """The cells that have rates."""

    async def set_meter(self, meter: str, index: int, rates: Rates | None) -> None: ...


def built_in_schema(program: str = "laneway") -> P4Schema:
    return P4Schema(paths.data(f"{program}.p4info.txtpb"), paths.data(f"{program}.json"))
