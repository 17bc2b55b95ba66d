"""The configuration file's keys, and what each may hold on its own."""

import ipaddress
import pwd
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar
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
from laneway.config import keys
from laneway.units import parse_rate, parse_size

DEFAULT_PORT = 4420
P4RUNTIME_PORT = 9559
MAX_DEVICE_PORT = 510  # v1model drops what is sent to 511
DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
GUEST = "guest"
ANYONE = "*"
MAX_NQN_BYTES = 223
MAX_NAME_BYTES = 128
MAX_TABLE_KEYS = 64
MAX_TENANTS = 4096
MAX_VOLUME_HOSTS = 1024
MAX_VHOST_SOCKETS = 1024
MAX_SOCKET_PATH_BYTES = 107
API_PORT = 9421
KERNEL_DRIVERS = ("af_packet", "af_xdp")
DELAY_DEFAULTS = {
    "channels": 8,
    "read_us": 80,
    "write_us": 200,
    "channel_bandwidth": 256 << 20,
    "write_penalty_us": 0,
    "limit_iops": None,
    "limit_bandwidth": None,
    "limit_period_us": 10000,
}
CAP_KEYS = "max_iops", "max_bandwidth"
SUBSYSTEM_LABELS = "serial", "model"
DELAY_KEYS = tuple(DELAY_DEFAULTS)

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


class Address(NamedTuple):
    host: IpAddress
    port: int

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )


DEFAULT_METRICS_ADDRESS = Address(ipaddress.IPv4Address("127.0.0.1"), 9420)


def to_address(value: object, usual: int = DEFAULT_PORT) -> Address:
    remedy = f'write an IP address and a port, like "192.0.2.1:{usual}" or "[::1]:{usual}"'
    text = str(value).strip()
    match = re.fullmatch(r"(?:\[(.*)\]|([^:]*))(?::(\d{1,5}))?", text, re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not an address; {remedy}")
    port = int(match[3] or usual)
    if not 1 <= port <= 65535:
        raise ValueError(f"port {port} is out of range; use 1 to 65535")
    try:
        return Address(ipaddress.ip_address(match[1] or match[2] or ""), port)
    except ValueError:
        raise ValueError(f"{text!r} is not an address; {remedy}") from None


def to_metrics(value: object) -> Address | bool:
    return value if isinstance(value, bool) else to_address(value, DEFAULT_METRICS_ADDRESS.port)


def to_size(value: object) -> int:
    return parse_size(str(value))


def to_rate(value: object) -> int:
    return parse_rate(str(value))


def to_server(value: object) -> str:
    text = str(value).strip().lower()
    match = re.fullmatch(r"(\[[\da-f:.]+\]|\w[\w.-]*)(?::(\d{1,5}))?", text, re.ASCII)
    if not match or not 1 <= int(match[2] or P4RUNTIME_PORT) <= 65535:
        raise ValueError(f'{value!r} is not a host and a port; write it like "switch1:9559"')
    return f"{match[1]}:{int(match[2] or P4RUNTIME_PORT)}"


def to_subnet(value: object) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        given = ipaddress.ip_interface(str(value).strip())
    except ValueError:
        raise ValueError(f'{value!r} is not a subnet; write it like "192.0.2.0/24"') from None
    if given.ip != given.network.network_address:
        raise ValueError(f"{given} has host bits set; write {given.network}, or just {given.ip}")
    return given.network


def to_port_device(value: object, folder: Path = Path()) -> str:
    text = str(value).strip()
    if match := re.fullmatch(r"([\da-f]{4,8}:)?[\da-f]{2}:[01][\da-f]\.[0-7]", text.lower()):
        return match[0] if match[1] else f"0000:{match[0]}"
    driver, _, name = (part.strip() for part in text.partition(":"))
    if driver.lower() == "memif" and name.isprintable() and name:
        return f"memif:{folder / name}"
    if driver.lower() in KERNEL_DRIVERS and re.fullmatch(r"\w[\w.-]{0,14}", name, re.ASCII):
        return f"{driver.lower()}:{name}"
    raise ValueError(
        f'{value!r} is not a device; write "af_xdp:" or "af_packet:" and an interface, like '
        '"af_xdp:eth1", "memif:" and a socket\'s path, or a PCI address, like "0000:3b:00.0"'
    )


def check_host_ip(address: IpAddress) -> IpAddress:
    if address.is_unspecified or address.is_multicast or address.is_reserved or "%" in str(address):
        raise ValueError(f"{address} cannot be a host's address")
    return address


def to_own_address(value: object) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
    try:
        address = ipaddress.ip_interface(str(value).strip() if "/" in str(value) else "")
    except ValueError:
        remedy = 'write it like "192.0.2.1/24"'
        raise ValueError(f"{value!r} is not an address with its prefix; {remedy}") from None
    check_host_ip(address.ip)
    return address


def to_ip(value: object) -> IpAddress:
    return check_host_ip(ipaddress.ip_address(str(value).strip()))


def to_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def check_device_port(value: object) -> int:
    if type(value) is not int or not 1 <= value <= MAX_DEVICE_PORT:
        raise ValueError(
            f"must be a number from 1 to {MAX_DEVICE_PORT}, without quotes; 0 is the TCP engine's"
        )
    return value


def to_user(value: object) -> int | str:
    if type(value) is int and 0 <= value < 2**32:
        return value
    if isinstance(value, str) and value.strip() and value.isprintable():
        return value.strip()
    raise ValueError("must be an account's name in quotes, or its uid")


def uid_of(user: int | str) -> int | None:
    if isinstance(user, int):
        return user
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return int(user) if user.isascii() and user.isdecimal() else None


def to_link_end(value: object) -> int | str:
    return check_name(value.strip()) if isinstance(value, str) else check_device_port(value)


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
            "is part of NQNs and URLs; use A-Z, a-z, 0-9, and . _ + - after the first, "
            'and do not start with "nqn."'
        )
    return name


def check_nqn(nqn: str) -> str:
    if not re.fullmatch(r"nqn\.\S+", nqn) or not nqn.isprintable() or nqn == DISCOVERY_NQN:
        raise ValueError(f'{nqn!r} is not a usable NQN; write it like "nqn.2026-12.com.example:db"')
    if len(nqn.encode()) > MAX_NQN_BYTES:
        raise ValueError(f"an NQN has at most {MAX_NQN_BYTES} bytes; shorten it")
    return nqn


def check_image(image: str) -> str:
    if not re.fullmatch(r"[^/@]+(/[^/@]+){1,2}", image):
        raise ValueError('write POOL/IMAGE or POOL/NAMESPACE/IMAGE, like "rbd/disk"')
    return image


def check_ceph_pool(pool: str) -> str:
    if not re.fullmatch(r"[^/@]+(/[^/@]+)?", pool):
        raise ValueError('write POOL or POOL/NAMESPACE, like "rbd"')
    return pool


def check_ascii(text: str, most: int) -> str:
    if not re.fullmatch(r"[ -~]+", text) or len(text) > most:
        raise ValueError(f"must be 1 to {most} ASCII characters")
    return text


def check_block_size(size: int) -> int:
    if size not in (512, 1024, 2048, 4096):
        raise ValueError("must be 512, 1024, 2048 or 4096")
    return size


def check_positive(size: int) -> int:
    if not size:
        raise ValueError("must not be 0; leave it out to reach the volume's end")
    return size


def check_burst(size: int) -> int:
    if not 16 << 10 <= size <= 1 << 30:
        raise ValueError("must be from 16KiB, which holds the longest frame, to 1GiB")
    return size


T = TypeVar("T")
# Or each of a million wrong items would be described.
Items = Annotated[list[T], Field(fail_fast=True)]
Text = Annotated[StrictStr, AfterValidator(str.strip)]
Name = Annotated[Text, AfterValidator(check_name)]
Nqn = Annotated[Text, AfterValidator(check_nqn)]
Size = Annotated[int, PlainValidator(to_size, json_schema_input_type=int | str)]
Rate = Annotated[int, PlainValidator(to_rate, json_schema_input_type=int | str)]
VolumeName = Annotated[Name, AfterValidator(check_volume_name)]
BlockSize = Annotated[Size, AfterValidator(check_block_size)]
VolumeHosts = Annotated[Items[Nqn], Field(max_length=MAX_VOLUME_HOSTS)]
Iops = Annotated[StrictInt, Field(ge=1, le=10**9)]
Microseconds = Annotated[StrictInt, Field(ge=0, le=60_000_000)]
Dscp = Annotated[StrictInt, Field(ge=0, le=63)]
Subnet = Annotated[
    ipaddress.IPv4Network | ipaddress.IPv6Network,
    PlainValidator(to_subnet, json_schema_input_type=str),
    PlainSerializer(str),
]
LinkEnd = Annotated[int | str, PlainValidator(to_link_end)]
FilePath = Annotated[Path, PlainValidator(to_path), PlainSerializer(str)]
Identifier = Annotated[UUID, PlainValidator(to_identifier), PlainSerializer(str)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def fold_key_case(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if len(table) > MAX_TABLE_KEYS:
            raise ValueError(f"has {len(table):,} keys, which no table can; is it the right file?")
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
    tls: StrictBool = False
    trust_host_names: StrictBool = False
    tenants: Items[Text] | None = None

    def serves(self, tenant_name: str) -> bool:
        return self.tenants is None or tenant_name in self.tenants


class Host(Table):
    nqn: Nqn
    dhchap_key_file: FilePath | None = None
    dhchap_ctrl_key_file: FilePath | None = None
    psk_file: FilePath | None = None
    addresses: Annotated[Items[Subnet], BeforeValidator(to_list)] = []

    @property
    def key_files(self) -> dict[str, Path]:
        return {key: path for key in keys.FORMATS if (path := getattr(self, key))}


def to_host(value: object) -> object:
    return {"nqn": value} if isinstance(value, str) else value


class Range(Table):
    volume: Text
    offset: Size = 0
    size: Annotated[Size, AfterValidator(check_positive)] | None = None


Operation = Literal["read", "write", "write_zeroes", "discard", "flush"]


class Policy(Table):
    allow: Items[Annotated[Operation, BeforeValidator(to_keyword)]] | None = None
    ranges: Annotated[Items[Range], Field(max_length=16)] | None = None
    max_iops: Iops | None = None
    max_bandwidth: Rate | None = None


LocalPath = Literal["direct", "mediated", "shared"]  # in the order that `auto` tries them


class TenantSettings(Table):
    """Those that a command can set too."""

    lane: Annotated[Literal["latency", "throughput"], BeforeValidator(to_keyword)] = "throughput"
    weight: Annotated[StrictInt, Field(ge=1, le=10000)] = 1
    max_iops: Iops | None = None
    max_bandwidth: Rate | None = None
    max_io_queues: Annotated[StrictInt, Field(ge=1, le=128)] | None = None
    quota: Size | None = None
    users: Items[
        Annotated[int | str, PlainValidator(to_user, json_schema_input_type=int | str)]
    ] = []
    local: Items[Annotated[LocalPath, BeforeValidator(to_keyword)]] = []
    local_memory: Size = 4 << 30


class Tenant(TenantSettings):
    name: Name
    hosts: Items[Annotated[Host, BeforeValidator(to_host)]] = []
    policy: Policy | None = None
    subnets: Items[Subnet] = []
    vlans: Items[Annotated[StrictInt, Field(ge=1, le=4094)]] = []
    dscp: Items[Dscp] = []
    wire_rate: Rate | None = None
    wire_burst: Annotated[Size, AfterValidator(check_burst)] | None = None


class Volume(Table):
    name: VolumeName
    backend: Annotated[
        Literal["ram", "null", "file", "delay", "spdk", "rbd"], BeforeValidator(to_keyword)
    ]
    path: FilePath | None = None
    size: Size | None = None
    tenants: Items[Text] = []
    hosts: VolumeHosts | None = None
    max_iops: Iops | None = None
    max_bandwidth: Rate | None = None
    block_size: BlockSize | None = None
    read_only: StrictBool = False
    thin: StrictBool | None = None
    write_cache: StrictBool = False
    nqn: Nqn | None = None
    nsid: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    uuid: Identifier | None = None
    nguid: Identifier | None = None
    serial: Annotated[Text, AfterValidator(lambda text: check_ascii(text, 20))] | None = None
    model: Annotated[Text, AfterValidator(lambda text: check_ascii(text, 40))] | None = None
    device: Name | None = None
    buffered: StrictBool | None = None
    channels: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    read_us: Microseconds | None = None
    write_us: Microseconds | None = None
    channel_bandwidth: Rate | None = None
    write_penalty_us: Microseconds | None = None
    limit_iops: Iops | None = None
    limit_bandwidth: Rate | None = None
    limit_period_us: Annotated[Microseconds, Field(gt=0)] | None = None
    bdev: Name | None = None
    image: Annotated[Name, AfterValidator(check_image)] | None = None
    ceph_config: FilePath | None = None
    ceph_user: Name | None = None

    @property
    def source(self) -> str | None:
        """Where its data is kept, unless that is in memory."""
        return str(self.path) if self.path else self.bdev or self.image


class Pool(Table):
    name: VolumeName
    path: FilePath | None = None
    rbd: Annotated[Name, AfterValidator(check_ceph_pool)] | None = None
    ceph_config: FilePath | None = None
    ceph_user: Name | None = None

    @model_validator(mode="after")
    def check_kind(self) -> Self:
        if bool(self.path) == bool(self.rbd):
            raise ValueError(
                'needs either a folder, like path = "/srv/pool", or one of Ceph\'s pools, like '
                'rbd = "rbd"'
            )
        if self.path and (self.ceph_config or self.ceph_user):
            raise ValueError("ceph_config and ceph_user are for a pool with rbd; remove them")
        return self

    @property
    def place(self) -> str:
        return str(self.path) if self.path else f"rbd:{self.rbd}"

    @property
    def folder(self) -> Path:
        assert self.path
        return self.path


def check_socket_path(path: Path) -> Path:
    if len(bytes(path)) > MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"is too long for a socket; it may have {MAX_SOCKET_PATH_BYTES} bytes")
    return path


class Vhost(Table):
    socket: Annotated[FilePath, AfterValidator(check_socket_path)]
    volume: Name
    tenant: Name
    host: Nqn | None = None


class Api(Table):
    address: Annotated[
        Address, PlainValidator(lambda value: to_address(value, API_PORT)), PlainSerializer(str)
    ]
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def check_tls(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together; give both, or neither")
        if not self.cert_file and not self.address.host.is_loopback:
            raise ValueError("off loopback, tokens need TLS; add cert_file and key_file")
        return self


OwnAddress = Annotated[
    ipaddress.IPv4Interface | ipaddress.IPv6Interface,
    PlainValidator(to_own_address),
    PlainSerializer(str),
]
Gateway = Annotated[IpAddress, PlainValidator(to_ip), PlainSerializer(str)]


def to_device_in_file(value: object, info: ValidationInfo) -> str:
    return to_port_device(value, info.context["folder"] if info.context else Path())


class Port(Table):
    name: Name
    device: Annotated[str, PlainValidator(to_device_in_file)]
    addresses: Annotated[Items[OwnAddress], BeforeValidator(to_list), Field(max_length=8)] = []
    gateway: Annotated[Items[Gateway], BeforeValidator(to_list)] = []
    mtu: Annotated[StrictInt, Field(ge=576, le=16000)] | None = None
    vlan: Annotated[StrictInt, Field(ge=1, le=4094)] | None = None
    trust_dscp: StrictBool = False

    @property
    def driver(self) -> str:
        driver = self.device.partition(":")[0]
        return driver if driver in (*KERNEL_DRIVERS, "memif") else "pci"

    @property
    def interface(self) -> str | None:
        return self.device.partition(":")[2] if self.driver in KERNEL_DRIVERS else None

    def has(self, host: IpAddress) -> bool:
        return any(address.ip == host for address in self.addresses)


class Link(Table):
    """Numbers are a P4 device's ports; names are the target's own."""

    host_port: LinkEnd
    target_port: LinkEnd
    latency_port: LinkEnd | None = None
    trust_dscp: StrictBool = False

    @property
    def ends(self) -> tuple[int | str, int | str, int | str]:
        return self.host_port, self.target_port, self.latency_port or self.target_port


class P4(Table):
    address: Annotated[str, PlainValidator(to_server)] | None = None
    device_id: Annotated[StrictInt, Field(ge=0, lt=2**64)] = 0
    election_id: Annotated[StrictInt, Field(ge=1, lt=2**128)] = 1
    slot: Annotated[StrictInt, Field(ge=1, le=15)] | None = None
    trusted_ports: Items[Annotated[StrictInt, Field(ge=0, le=510)]] = []
    p4info: FilePath | None = None
    binary: FilePath | None = None
    tls: StrictBool = False
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    priority_queues: Annotated[StrictInt, Field(ge=1, le=8)] = 1
    latency_dscp: Dscp = 46
    throughput_dscp: Dscp = 0
    engine: Name | None = None
    engine_port: Annotated[int, PlainValidator(check_device_port)] = 3
    engine_timeout_ms: Annotated[StrictInt, Field(ge=1, le=5000)] | None = None

    @model_validator(mode="after")
    def check_pairs(self) -> Self:
        for first, second in (("p4info", "binary"), ("cert_file", "key_file")):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise ValueError(f"{first} and {second} go together; give both, or neither")
        return self


class Config(Table):
    run_dir: FilePath = Field(default_factory=paths.default_run_dir)
    state_dir: FilePath = Field(default_factory=paths.default_state_dir)
    cores: Items[StrictInt] | None = Field(default=None, min_length=1, max_length=63)
    spdk_config: FilePath | None = None
    metrics: Annotated[
        Address | bool,
        PlainValidator(to_metrics),
        PlainSerializer(lambda value: value if isinstance(value, bool) else str(value)),
    ] = False
    bdev_config: FilePath | None = None
    listener: Items[Listener] = Field(default=[], max_length=64)
    volume: Items[Volume] = []
    pool: Items[Pool] = Field(default=[], max_length=64)
    vhost: Items[Vhost] = Field(default=[], max_length=MAX_VHOST_SOCKETS)
    api: Api | None = None
    tenant: Items[Tenant] = Field(default=[], max_length=MAX_TENANTS)
    port: Items[Port] = Field(default=[], max_length=16)
    link: Items[Link] = Field(default=[], max_length=255)
    p4: P4 = P4()
