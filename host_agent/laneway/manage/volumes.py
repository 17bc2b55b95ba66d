"""Making, changing and deleting a pool's volumes."""

from http import HTTPStatus
from uuid import uuid4

from laneway.config import checks
from laneway.config.schema import Volume
from laneway.config.values import ANYONE, CAP_KEYS, MAX_VOLUME_HOSTS
from laneway.errors import RequestError
from laneway.manage import on_ceph
from laneway.manage.copying import duplicate
from laneway.manage.job import Job, running
from laneway.manage.orders import Caller, NewVolume, VolumeChange
from laneway.manage.service import Progress, Service, refuse_if_in_file
from laneway.paths import reservations_file
from laneway.pools.catalog import Entry
from laneway.pools.pool import Pool
from laneway.pools.records import PoolVolume
from laneway.state.registry import now

INVALID = HTTPStatus.UNPROCESSABLE_ENTITY
FORCE = "to delete it anyway, use --force"


def check_access(service: Service, names: list[str], hosts: list[str] | None) -> None:
    tenants = [service.find_tenant(name, INVALID, "tenants") for name in names if name != ANYONE]
    table = Volume(name="any", backend="file", tenants=names)
    for _, problem in checks.check_access(table, checks.find_shared_hosts(tenants)):
        raise RequestError(INVALID, problem, "tenants")
    for tenant in tenants:
        if tenant.policy and ANYONE in names:
            raise RequestError(
                INVALID, f'"*" would get round the policy of "{tenant.name}"', "tenants"
            )
    for nqn in checks.unlisted_hosts(hosts, tenants):
        raise RequestError(INVALID, f"none of the volume's tenants lists {nqn}", "hosts")


def check_size(size_bytes: int, block_size: int, least_bytes: int) -> None:
    if size_bytes < least_bytes:
        raise RequestError(INVALID, f"must be at least {least_bytes} bytes", "size")
    if size_bytes % block_size:
        problem = f"must be whole blocks of {block_size} bytes; use a binary unit, such as MiB"
        raise RequestError(INVALID, problem, "size")


def check_caps(caller: Caller, caps: dict[str, int | None], before: PoolVolume) -> None:
    for key, cap in caps.items() if caller.tenant else ():
        if (had := getattr(before, key)) and (cap or had + 1) > had:
            raise RequestError(HTTPStatus.FORBIDDEN, "only an administrator can raise a cap", key)


def find_origin(service: Service, caller: Caller, origin: str) -> Entry:
    entry = service.find(caller, origin.partition("@")[0])
    if origin not in entry.volume.images:
        raise RequestError(HTTPStatus.NOT_FOUND, f'there is no snapshot "{origin}"', "origin")
    return entry


def choose_pool(service: Service, order: NewVolume, origin: Entry | None) -> Pool:
    pools = list(service.catalog.pools.values())
    if order.pool:
        return service.find_pool(order.pool)
    if not origin and len(pools) != 1:
        problem = (
            "is missing; name one"
            if pools
            else "there is none; add a [[pool]] to the configuration file"
        )
        raise RequestError(INVALID, problem, "pool")
    return origin.pool if origin else pools[0]


def tenants_of(caller: Caller, order: NewVolume) -> list[str]:
    return order.tenants or ([caller.tenant] if caller.tenant else [])


def draft(service: Service, caller: Caller, order: NewVolume, origin: Entry | None) -> PoolVolume:
    """Its record, but for its file."""
    fields = order.model_dump(exclude={"pool", "size"}, exclude_none=True)
    fields["tenants"] = tenants_of(caller, order)
    if not fields["tenants"]:
        raise RequestError(INVALID, "is missing; name at least one", "tenants")
    check_access(service, fields["tenants"], order.hosts)
    inherited: dict[str, object] = {"block_size": 512, "thin": False}
    least_bytes = 0
    if origin and order.origin:
        inherited = origin.volume.model_dump(include={*inherited, *CAP_KEYS})
        least_bytes = origin.volume.images[order.origin].size_bytes
        check_caps(caller, {key: fields[key] for key in CAP_KEYS if key in fields}, origin.volume)
        if order.block_size not in (None, origin.volume.block_size):
            raise RequestError(INVALID, "must be the origin's", "block_size")
    elif order.size is None:
        raise RequestError(INVALID, 'is missing; give one, like "10GiB"', "size")
    size_bytes = least_bytes if order.size is None else order.size
    volume = PoolVolume.model_validate(
        inherited
        | fields
        | {"uuid": uuid4(), "file": "to-come.img", "size_bytes": size_bytes, "created_at": now()}
    )
    check_size(size_bytes, volume.block_size, least_bytes or volume.block_size)
    return volume


def is_made(service: Service, caller: Caller, order: NewVolume) -> bool:
    """By an earlier try of this order. It is refused if the name is taken otherwise."""
    name, sources = order.name, service.sources
    entry, table = service.catalog.entries.get(name), sources.desired.volumes.get(name)
    if table and caller.tenant in (None, *table.tenants[:1]):
        refuse_if_in_file("volume", name, sources)
    if not entry and not table:
        return False
    if not entry or caller.tenant not in (None, entry.volume.owner):
        raise RequestError(HTTPStatus.CONFLICT, "is taken; choose another", "name")
    has = entry.volume.model_dump(mode="json") | {
        "pool": entry.pool.name,
        "size": entry.volume.size_bytes,
    }
    asked = order.model_dump(exclude_none=True, exclude={"hosts"} if order.hosts == [] else None)
    asked |= {"origin": order.origin, "tenants": tenants_of(caller, order)}
    asked |= {} if order.origin else {"thin": bool(order.thin)}
    if differing := [key for key, value in asked.items() if has[key] != value]:
        problem = f'volume "{name}" exists already, and differs in {", ".join(differing)}'
        raise RequestError(HTTPStatus.CONFLICT, problem, "name")
    return True


def provide(job: Job, pool: Pool, volume: PoolVolume, origin: Entry | None) -> tuple[str, int]:
    """A new volume's file, and what that is owed."""
    name, size_bytes, origin_name = volume.name, volume.size_bytes, volume.origin or ""
    on_ceph.check_within(origin.pool if origin else pool, pool)
    if pool.table.rbd:
        on_ceph.check_room(pool)
        return on_ceph.clone(origin, origin_name, name, size_bytes) if origin else on_ceph.create(
            pool, name, size_bytes
        ), 0
    file = job.new_file(pool, name)
    if origin:
        return file, duplicate(job, origin, origin_name, pool, file, size_bytes, not volume.thin)
    job.extend(pool, file, size_bytes, not volume.thin)
    return file, 0


def make(job: Job, caller: Caller, order: NewVolume) -> None:
    service = job.service
    if order.name in service.observe(job.rpc, [order.name]).volumes:
        raise RequestError(HTTPStatus.CONFLICT, "is taken; choose another", "name")
    origin = find_origin(service, caller, order.origin) if order.origin else None
    pool, volume = choose_pool(service, order, origin), draft(service, caller, order, origin)
    service.charge(job.progress, volume.size_bytes)
    file, owed_bytes = provide(job, pool, volume, origin)
    job.touched.add(volume.name)
    service.catalog.commit(pool, volume.model_copy(update={"file": file, "owed_bytes": owed_bytes}))
    job.progress.quota_bytes = 0


def create(service: Service, caller: Caller, order: NewVolume) -> bool:
    """False if it was there already."""
    if caller.tenant and order.tenants not in ([], [caller.tenant]):
        raise RequestError(HTTPStatus.FORBIDDEN, "must be the token's own tenant alone", "tenants")
    source, pool = None, None
    if not is_made(service, caller, order):
        origin = find_origin(service, caller, order.origin) if order.origin else None
        source, pool = origin.volume.name if origin else None, choose_pool(service, order, origin)
    owner = order.tenants[0] if order.tenants else caller.tenant
    with running(
        service, "clone" if order.origin else "creation", order.name, owner, source, pool
    ) as job:
        if is_made(service, caller, order):
            job.touched.add(order.name)
            return False
        make(job, caller, order)
    return True


def grow(service: Service, caller: Caller, name: str, size_bytes: int) -> None:
    with running(service, "growth", name, service.find(caller, name).volume.owner) as job:
        volume, pool = service.find(caller, name)
        check_size(size_bytes, volume.block_size, volume.size_bytes)
        job.touched.add(name)
        if size_bytes == volume.size_bytes:
            return
        service.facts_of(job.rpc, name)
        service.charge(job.progress, size_bytes - volume.size_bytes, image_count=0)
        if pool.table.rbd:
            on_ceph.grow(pool, volume, size_bytes)
        else:
            job.steer(name)
            service.catalog.commit(pool, undo=job.to_undo(pool, [volume.file], volume.size_bytes))
            job.extend(pool, volume.file, size_bytes, not volume.thin)
            service.catalog.edit(name, lambda _: {"size_bytes": size_bytes})
        job.progress.quota_bytes = 0


def check_new_owner(service: Service, volume: PoolVolume, tenants: list[str], force: bool) -> None:
    if not force and ANYONE not in volume.tenants and set(tenants).isdisjoint(volume.tenants):
        problem = (
            f'volume "{volume.name}" holds the data of tenant "{volume.owner}"; to hand it on, '
            "use --force"
        )
        raise RequestError(HTTPStatus.CONFLICT, problem, "tenants")
    if tenants[0] != volume.owner:
        service.charge(
            Progress("change", volume.name, tenants[0]), volume.quota_bytes, len(volume.images)
        )


def change(service: Service, caller: Caller, name: str, order: VolumeChange, force: bool) -> None:
    given = order.model_dump(exclude_unset=True)

    def fields(volume: PoolVolume) -> dict[str, object]:
        service.find(caller, name)
        if caller.tenant and given.keys() & {"tenants"} and tuple(order.tenants) != volume.tenants:
            raise RequestError(
                HTTPStatus.FORBIDDEN, "only an administrator can change them", "tenants"
            )
        check_caps(caller, {key: given[key] for key in CAP_KEYS if key in given}, volume)
        if order.tenants or order.hosts:
            check_access(service, order.tenants or list(volume.tenants), order.hosts)
        if order.tenants:
            check_new_owner(service, volume, order.tenants, force)
        return {
            key: tuple(value) if isinstance(value, list) else value for key, value in given.items()
        }

    service.find(caller, name)
    service.apply(service.catalog.edit(name, fields).volume.images)


def set_host(service: Service, caller: Caller, name: str, nqn: str, admits: bool) -> None:
    """One host, so that callers who each add their own do not undo each other's."""

    def fields(volume: PoolVolume) -> dict[str, object]:
        service.find(caller, name)
        if volume.hosts is None:
            problem = (
                f'volume "{name}" admits every host of its tenants; first give it a list of hosts'
            )
            raise RequestError(HTTPStatus.CONFLICT, problem, "hosts")
        others = tuple(each for each in volume.hosts if each != nqn)
        if admits:
            check_access(service, list(volume.tenants), [nqn])
            if len(others) >= MAX_VOLUME_HOSTS:
                raise RequestError(INVALID, f"are at most {MAX_VOLUME_HOSTS}", "hosts")
        return {"hosts": others + (nqn,) * admits}

    service.find(caller, name)
    service.apply(service.catalog.edit(name, fields).volume.images)


def delete(service: Service, caller: Caller, name: str, force: bool) -> None:
    with running(service, "deletion", name, service.find(caller, name).volume.owner) as job:
        volume, pool = service.find(caller, name)
        if pool.table.path:
            pool.opened()
        if volume.snapshots and not force:
            problem = f'volume "{name}" has snapshots; to delete it and them, use --force'
            raise RequestError(HTTPStatus.CONFLICT, problem)
        job.close_volume(name, "it is being deleted", force, FORCE)
        job.touched.update(volume.images)
        with service.catalog.edits.take([name], "deletion"):
            service.catalog.commit(pool, drop=volume, undo=job.to_undo(pool, volume.files))
        config = service.sources.desired.config
        service.registry.drop_vhosts(
            {
                each.socket
                for each in service.registry.vhosts.values()
                if each.volume in volume.images and each.run_dir == config.run_dir.absolute()
            }
        )
        for image in volume.images.values():
            reservations_file(config.state_dir, image.uuid).unlink(missing_ok=True)
