"""The configuration file's keys, and what each may hold on its own."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple
from uuid import UUID

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidationInfo,
    model_validator,
)

from laneway import paths
from laneway.units import parse_size

DEFAULT_PORT = 4420
DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
GUEST = "guest"
ANYONE = "*"
MAX_NQN_BYTES = 223
MAX_NAME_BYTES = 128


class Address(NamedTuple):
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )


def to_address(value: object) -> Address:
    remedy = 'write an IP address and a port, like "192.0.2.1:4420" or "[::1]:4420"'
    text = str(value).strip()
    match = re.fullmatch(r"(?:\[(.*)\]|([^:]*))(?::(\d{1,5}))?", text, re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not an address; {remedy}")
    port = int(match[3] or DEFAULT_PORT)
    if not 1 <= port <= 65535:
        raise ValueError(f"port {port} is out of range; use 1 to 65535")
    try:
        return Address(ipaddress.ip_address(match[1] or match[2] or ""), port)
    except ValueError:
        raise ValueError(f"{text!r} is not an address; {remedy}") from None


def to_size(value: object) -> int:
    return parse_size(str(value))


def to_keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def to_path(value: object, info: ValidationInfo) -> Path:
    """A relative path starts at the configuration file's folder."""
    if not isinstance(value, str | Path) or not str(value) or not str(value).isprintable():
        raise ValueError('must be a path in quotes, like "/srv/disk.img"')
    try:
        return Path(info.context["folder"] if info.context else "", Path(value).expanduser())
    except RuntimeError:
        raise ValueError(f"the home folder in {value!r} is unknown; write the whole path") from None


def to_identifier(value: object) -> UUID:
    try:
        identifier = UUID(str(value).strip())
    except ValueError:
        raise ValueError("must be 32 hexadecimal digits; `uuidgen` makes some") from None
    if not identifier.int:
        raise ValueError("must not be all zeroes; `uuidgen` makes one")
    return identifier


def check_name(name: str) -> str:
    if not name or len(name.encode()) > MAX_NAME_BYTES or not name.isprintable() or name == ANYONE:
        raise ValueError(f'must be 1 to {MAX_NAME_BYTES} bytes of printable text, and not "*"')
    return name


def check_volume_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name) or name.startswith("nqn."):
        raise ValueError(
            "ends the volume's NQN and URL; use letters, digits, and . _ + - after the first, "
            'and do not start with "nqn."'
        )
    return name


def check_nqn(nqn: str) -> str:
    if not re.fullmatch(r"nqn\.\S+", nqn) or not nqn.isprintable() or nqn == DISCOVERY_NQN:
        raise ValueError(f'{nqn!r} is not a usable NQN; write it like "nqn.2026-12.com.example:db"')
    if len(nqn.encode()) > MAX_NQN_BYTES:
        raise ValueError(f"an NQN has at most {MAX_NQN_BYTES} bytes; shorten it")
    return nqn


def check_serial(serial: str) -> str:
    if not re.fullmatch(r"[ -~]{1,20}", serial):
        raise ValueError("must be 1 to 20 ASCII characters")
    return serial


def check_block_size(size: int) -> int:
    if size not in (512, 1024, 2048, 4096):
        raise ValueError("must be 512, 1024, 2048 or 4096")
    return size


Text = Annotated[StrictStr, AfterValidator(str.strip)]
Name = Annotated[Text, AfterValidator(check_name)]
Nqn = Annotated[Text, AfterValidator(check_nqn)]
Size = Annotated[int, PlainValidator(to_size)]
FilePath = Annotated[Path, PlainValidator(to_path), PlainSerializer(str)]
Identifier = Annotated[UUID, PlainValidator(to_identifier), PlainSerializer(str)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    # Keys that are reserved for features that this release lacks.
    not_implemented: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def fold_key_case(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        folded: dict[str, object] = {}
        for key, value in table.items():
            if key.lower() in folded:
                raise ValueError(
                    f"{key.lower()} is given twice, in different letter case; keep one"
                )
            folded[key.lower()] = value
        return folded


class Listener(Table):
    address: Annotated[Address, PlainValidator(to_address), PlainSerializer(str)]


class Host(Table):
    not_implemented = ("dhchap_key_file", "psk_file")
    nqn: Nqn


def to_host(value: object) -> object:
    return {"nqn": value} if isinstance(value, str) else value


class Tenant(Table):
    not_implemented = ("users", "local", "weight", "max_iops", "max_bandwidth")
    name: Name
    hosts: list[Annotated[Host, BeforeValidator(to_host)]] = []
    lane: Annotated[Literal["latency", "throughput"], BeforeValidator(to_keyword)] = "throughput"
    max_io_queues: Annotated[StrictInt, Field(ge=1, le=128)] | None = None


class Volume(Table):
    name: Annotated[Name, AfterValidator(check_volume_name)]
    backend: Annotated[Literal["ram", "null", "file"], BeforeValidator(to_keyword)]
    path: FilePath | None = None
    size: Size | None = None
    tenants: list[Text] = []
    block_size: Annotated[Size, AfterValidator(check_block_size)] = 512
    read_only: StrictBool = False
    nqn: Nqn | None = None
    nsid: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    uuid: Identifier | None = None
    nguid: Identifier | None = None
    serial: Annotated[Text, AfterValidator(check_serial)] | None = None
    device: Name | None = None


class Config(Table):
    not_implemented = ("port",)
    run_dir: FilePath = Field(default_factory=paths.default_run_dir)
    state_dir: FilePath = Field(default_factory=paths.default_state_dir)
    cores: list[StrictInt] | None = Field(default=None, min_length=1, max_length=63)
    listener: list[Listener] = Field(default=[], max_length=64)
    volume: list[Volume] = []
    tenant: list[Tenant] = Field(default=[], max_length=255)
