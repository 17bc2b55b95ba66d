"""What a caller is told. These are the bodies of the API's answers."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from ipaddress import ip_address
from itertools import islice
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel, Field

from laneway.config import keys
from laneway.config.schema import Listener, Tenant, TenantSettings, Volume
from laneway.config.values import ANYONE, GUEST, Address
from laneway.daemon.announcement import connect_command, reachable_host, ways_elsewhere
from laneway.daemon.goal import Goal, Scope
from laneway.daemon.observed import Facts, Observed, address_of
from laneway.errors import LanewayError
from laneway.manage.orders import Caller
from laneway.manage.service import Service
from laneway.pools.catalog import no_such_volume
from laneway.pools.records import Image, PoolVolume
from laneway.state import identity
from laneway.state.registry import KEY_FOLDER_NAME

VOLUMES_PER_LOOK = 250  # so that the target's control core is never held for long
MAX_CONNECT_LINES = 16
SHARED_HOST_NQN = "nqn.2026-12.io.laneway:shared"  # as in common/region.h


class SnapshotView(BaseModel):
    volume: str
    name: str
    uuid: UUID
    nqn: str
    size_bytes: int
    allocated_bytes: int = Field(description="With the blocks that it shares.")
    created_at: datetime
    available: bool


class Registrant(BaseModel):
    hostid: UUID
    key: str
    holds: bool


class Reservation(BaseModel):
    type: int = Field(description="As NVMe numbers them, or 0 if none is held.")
    registrants: list[Registrant]


class VolumeView(BaseModel):
    name: str
    pool: str | None = Field(description="Null for a volume of the configuration file.")
    size_bytes: int
    allocated_bytes: int = Field(description="With the blocks that it shares.")
    nqn: str
    nsid: int
    uuid: UUID | None
    block_size: int | None
    space: str | None = Field(description='"reserved", "thin" or "not reserved".')
    tenants: list[str]
    hosts: list[str] | None = Field(description="The only ones that may attach, or null.")
    max_iops: int | None
    max_bandwidth: int | None
    write_cache: bool
    read_only: bool
    origin: str | None
    created_at: datetime | None
    snapshots: list[str]
    available: bool
    reason: str = Field(description="What is wrong with it, if anything.")
    attached_hosts: list[str] = Field(description="At this target.")
    standby: bool = Field(description="It is on Ceph, and another target owns it.")
    reservation: Reservation | None = Field(
        description="Null while no host is registered, and at a standby."
    )


class VolumeDetails(VolumeView):
    listeners: list[str]
    other_listeners: list[str] | None = Field(
        description="Of the other targets that are up, for a volume on Ceph. Otherwise null."
    )
    url: str | None
    connect: list[str] = Field(description="nvme-cli commands, for the first few of its hosts.")


class HostView(BaseModel):
    nqn: str
    addresses: list[str]
    keys: list[str] = Field(description="The kinds that it has. No key is ever shown.")
    is_rotating: bool


class TenantView(TenantSettings):
    name: str
    in_file: bool
    used_bytes: int = Field(description="Of its quota.")
    hosts: list[HostView]


def allocated_bytes_of(service: Service, served_name: str, facts: Facts) -> int:
    """The target knows that of a file, and only Ceph that of an image."""
    entry = service.catalog.entries.get(served_name.partition("@")[0])
    if entry and (store := entry.pool.ceph) and (image := entry.volume.images.get(served_name)):
        with suppress(LanewayError):
            return store.images.allocated_bytes(image.file)
    return int(facts.get("allocated_bytes", 0))


def describe_volume(
    service: Service, caller: Caller, table: Volume, observed: Observed
) -> VolumeView:
    name, entry = table.name, service.catalog.entries.get(table.name)
    facts, namespace = observed.volumes.get(name, {}), observed.namespaces.get(name, {})
    nqn = identity.nqn_of(table, service.sources.desired.identity)
    attached = observed.subsystems.get(nqn, {}).get("attached", [])
    reason = facts.get("reason", "the target does not have it")
    return VolumeView(
        **{
            key: getattr(table, key)
            for key in (
                "name",
                "tenants",
                "hosts",
                "max_iops",
                "max_bandwidth",
                "write_cache",
                "read_only",
            )
        },
        pool=entry.pool.name if entry else None,
        size_bytes=(entry and table.size) or facts.get("size_bytes", 0),
        allocated_bytes=allocated_bytes_of(service, name, facts),
        standby=facts.get("sharing", {}).get("standby", False),
        reservation=facts.get("reservations"),
        nqn=nqn,
        nsid=table.nsid or 1,
        uuid=table.uuid or namespace.get("uuid"),
        block_size=facts.get("block_size", table.block_size),
        space="thin" if table.image else facts.get("space"),
        origin=entry.volume.origin
        if entry and not (caller.tenant and is_foreign(service, caller, entry.volume.origin))
        else None,
        created_at=entry.volume.created_at if entry else None,
        snapshots=[each.name for each in entry.volume.snapshots] if entry else [],
        available=bool(namespace and facts["available"]),
        reason=facts.get("condition", "unavailable")
        if reason and caller.tenant
        else reason,  # it names paths
        attached_hosts=sorted(
            {
                shown_host(each["host"])
                for each in attached
                if caller.tenant in (None, each["tenant"])
            }
        ),
    )


def is_foreign(service: Service, caller: Caller, origin: str | None) -> bool:
    entry = service.catalog.entries.get((origin or "").partition("@")[0])
    return bool(entry and entry.volume.owner != caller.tenant)


def shown_host(nqn: str) -> str:
    """A local client has no NQN, or one that names only its path."""
    return nqn if nqn and nqn != SHARED_HOST_NQN else "(local)"


def look_at(service: Service, names: list[str]) -> Iterator[tuple[Goal, Observed]]:
    with service.connect() as rpc:
        for start in range(0, len(names), VOLUMES_PER_LOOK):
            part = frozenset(names[start : start + VOLUMES_PER_LOOK])
            yield (
                Goal(service.sources, service.sources.desired, Scope(part)),
                service.observe(rpc, part),
            )


def pooled(service: Service, caller: Caller) -> list[PoolVolume]:
    with service.catalog.lock:
        return [
            each
            for each, _ in service.catalog.entries.values()
            if caller.tenant in (None, each.owner)
        ]


def volumes(service: Service, caller: Caller) -> list[VolumeView]:
    tables = service.sources.desired.config.volume
    names = [each.name for each in tables if caller.tenant in (None, *each.tenants[:1])]
    names += [each.name for each in pooled(service, caller)]
    return [
        describe_volume(service, caller, table, observed)
        for goal, observed in look_at(service, sorted(names))
        for table in goal.volumes.values()
        if caller.tenant in (None, *table.tenants[:1])
    ]


def address_for(caller: Caller, listener: Listener) -> Address:
    """A wildcard listener is at the address by which the caller reached us."""
    address = listener.address
    reached = ip_address(caller.reached) if caller.reached else None
    if address.host.is_unspecified and reached and reached.version == address.host.version:
        return Address(reached, address.port)
    return Address(ip_address(reachable_host(address)), address.port)


def hosts_copy(nqn: str, use: str, path: Path) -> Path:
    """A host does not have the registry's file, but the one that `laneway key create` left."""
    return Path(keys.file_name(nqn, use)) if path.parent.name == KEY_FOLDER_NAME else path


def connect_lines(
    caller: Caller, goal: Goal, table: Volume, nqn: str, facts: Facts
) -> Iterator[str]:
    for name in (each for each in table.tenants if caller.tenant in (None, each)):
        tenant = goal.tenants.get(GUEST if name == ANYONE else name)
        listener = next(
            (
                each
                for each in goal.config.listener
                if each.serves(name) or (tenant and each.serves(tenant.name))
            ),
            None,
        )
        if not tenant or not listener:
            continue
        ways = [(address_for(caller, listener), listener.tls)]
        ways += [(address_of(each), each["tls"]) for each in ways_elsewhere(facts, tenant.name)]
        if name == ANYONE and table.hosts is None:
            yield from (connect_command(address, nqn, None, {}, tls) for address, tls in ways)
        for host in tenant.hosts if name != ANYONE else ():
            if table.hosts is None or host.nqn in table.hosts:
                # A tenant is told no paths of this machine.
                files = {
                    use: None if caller.tenant else hosts_copy(host.nqn, use, path)
                    for use, path in host.key_files.items()
                }
                yield from (
                    connect_command(address, nqn, host.nqn, files, tls) for address, tls in ways
                )


def volume(service: Service, caller: Caller, name: str) -> VolumeDetails:
    ((goal, observed),) = look_at(service, [name])
    if (
        "@" in name
        or not (table := goal.volumes.get(name))
        or caller.tenant not in (None, *table.tenants[:1])
    ):
        raise no_such_volume(name)
    view = describe_volume(service, caller, table, observed)
    places = [
        str(address_for(caller, each))
        for each in goal.config.listener
        if any(map(each.serves, table.tenants))
    ]
    facts = observed.volumes.get(name, {})
    elsewhere = ways_elsewhere(facts, caller.tenant or next(iter(table.tenants), None))
    last_part = view.nqn if table.nqn and not view.pool else name
    return VolumeDetails(
        **dict(view),
        listeners=places,
        other_listeners=[str(address_of(each)) for each in elsewhere] if table.image else None,
        url=f"nvme+tcp://{places[0]}/{last_part}" + f"?nsid={table.nsid}" * bool(table.nsid)
        if places
        else None,
        connect=list(
            islice(
                connect_lines(caller, goal, table, view.nqn, facts),
                MAX_CONNECT_LINES,
            )
        ),
    )


def snapshots(
    service: Service, owners: Iterable[PoolVolume], only: str | None = None
) -> list[SnapshotView]:
    found: dict[str, tuple[PoolVolume, Image]] = {
        served_name: (owner, image)
        for owner in sorted(owners, key=lambda each: each.name)
        for served_name, image in owner.images.items()
        if image is not owner and only in (None, image.name)
    }
    facts = {
        name: each
        for _, observed in look_at(service, list(found))
        for name, each in observed.volumes.items()
    }
    return [
        SnapshotView(
            **image.model_dump(exclude={"file"}),
            volume=owner.name,
            nqn=owner.nqn_of(name),
            allocated_bytes=allocated_bytes_of(service, name, facts.get(name, {})),
            available=facts.get(name, {}).get("available", False),
        )
        for name, (owner, image) in found.items()
    ]


def describe_tenant(service: Service, tenant: Tenant, used_bytes: int) -> TenantView:
    in_file = tenant.name in service.sources.desired.tenants
    record = None if in_file else service.registry.tenants.get(tenant.name)
    if record:
        rotating = {host.nqn for host in record.hosts if host.retiring_names}
    else:
        members = service.sources.desired.members.get(tenant.name, {"hosts": []})
        rotating = {host["nqn"] for host in members["hosts"] if host["retiring_keys"]}
    hosts = [
        HostView(
            nqn=host.nqn,
            addresses=list(map(str, host.addresses)),
            keys=[key.removesuffix("_file") for key in host.key_files],
            is_rotating=host.nqn in rotating,
        )
        for host in tenant.hosts
    ]
    settings = {key: getattr(tenant, key) for key in TenantSettings.model_fields}
    return TenantView(
        **settings, name=tenant.name, in_file=in_file, used_bytes=used_bytes, hosts=hosts
    )


def tenants(service: Service, names: Iterable[str]) -> list[TenantView]:
    used = service.catalog.quota_bytes
    return [
        describe_tenant(service, tenant, used[tenant.name])
        for tenant in filter(None, map(service.sources.tenant, sorted(names)))
    ]
