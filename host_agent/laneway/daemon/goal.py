"""The desired state: the file, the pools' records and the registry, taken together."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Tenant, Vhost, Volume
from laneway.config.values import GUEST, MAX_TENANTS
from laneway.daemon.desired import Desired, Params, Subsystem, members_of
from laneway.pools.catalog import Catalog, Entry
from laneway.pools.pool import Pool
from laneway.pools.records import Image
from laneway.state import identity
from laneway.state.registry import Registry, VhostRecord

MAX_SCOPE = 1000  # past this, naming the volumes costs more than taking them all
# Given whole, as pydantic is slow to look for defaults.
VOLUME_DEFAULTS = dict(Volume(name="any", backend="file"))


@dataclass(frozen=True)
class Scope:
    """The part that a pass looks at, so that one change costs little among thousands."""

    volumes: frozenset[str] = frozenset()
    tenants: frozenset[str] = frozenset()


class Sources:
    """All that the desired state comes from. Any thread may use it."""

    def __init__(self, desired: Desired) -> None:
        self.desired = desired
        self.registry = Registry(desired.config.state_dir)
        self.catalog = Catalog(desired.config.state_dir)
        self.reconciling = threading.RLock()  # for one pass
        self.steered: set[str] = set()  # volumes that a command is opening, holding or closing

    def tenant(self, name: str) -> Tenant | None:
        record = self.registry.tenants.get(name)
        return self.desired.tenants.get(name) or (
            self.registry.as_table(record) if record else None
        )

    def tenant_names(self) -> list[str]:
        return list(self.desired.tenants | self.registry.tenants)

    def vhosts(self, desired: Desired) -> dict[str, Params]:
        """By socket. The file's take the place of commands'."""
        config = desired.config
        made = (
            each
            for each in self.registry.vhosts.values()
            if each.run_dir == config.run_dir.absolute()
        )
        every: list[Vhost | VhostRecord] = [*made, *config.vhost]
        return {
            str(each.socket.absolute()): each.model_dump(include={"volume", "tenant", "host"})
            for each in every
        }

    def local_tenants(self) -> list[Tenant]:
        tenants = self.registry.tenants | self.desired.tenants
        return [
            tenant for name, each in tenants.items() if each.users and (tenant := self.tenant(name))
        ]

    def volume_names_of(self, tenant_name: str) -> set[str]:
        """With their snapshots."""
        with self.catalog.lock:
            pooled = [
                each.volume
                for each in self.catalog.entries.values()
                if tenant_name in each.volume.tenants
            ]
        own = (
            volume.name for volume in self.desired.config.volume if tenant_name in volume.tenants
        )
        return set(chain(own, *(volume.images for volume in pooled)))

    def clashes(self, new: Desired, force: bool) -> Iterator[Problem]:
        """Between a file and what commands have made."""
        config = new.config
        with self.catalog.lock:
            entries = [
                each for each in self.catalog.entries.values() if each.pool.table in config.pool
            ]
        for volume, pool in entries:
            if volume.name in new.volumes:
                yield (
                    key_of(new.volumes[volume.name], "name"),
                    f'is that of a volume in pool "{pool.name}"; rename it',
                )
        if len(new.tenants.keys() | self.registry.tenants) > MAX_TENANTS:
            yield (
                "tenant",
                f"with those that commands made there are over {MAX_TENANTS}; remove one",
            )
        if force:
            return
        for name in new.tenants.keys() & self.registry.tenants:
            yield (
                key_of(new.tenants[name], "name"),
                "is that of a tenant that a command made; rename it, or use --force to have the "
                "file's take its place",
            )
        leaving = self.desired.tenants.keys() - new.tenants.keys()
        for name, volume in {
            name: each.volume
            for each in entries
            for name in leaving.intersection(each.volume.tenants)
        }.items():
            yield (
                f'tenant "{name}"',
                f'has volume "{volume.name}" in a pool; delete that, or use --force to leave it '
                "unreachable",
            )


def as_table(served_name: str, image: Image, entry: Entry) -> Volume:
    """As the configuration file would give it."""
    volume, is_snapshot = entry.volume, image is not entry.volume
    fields: dict[str, object] = {
        "name": served_name,
        "size": image.size_bytes,
        "tenants": list(volume.tenants),
        "hosts": volume.hosts,
        "max_iops": volume.max_iops,
        "max_bandwidth": volume.max_bandwidth,
        "block_size": volume.block_size,
        "read_only": volume.read_only or is_snapshot,
        "thin": volume.thin or is_snapshot,
        "write_cache": volume.write_cache and not is_snapshot,
        "nqn": volume.nqn_of(served_name),
        "uuid": image.uuid,
        "nguid": image.uuid,
    }
    table = entry.pool.table
    if table.rbd:
        fields |= {"backend": "rbd", "image": f"{table.rbd}/{image.file}", "write_cache": False}
        fields |= {"ceph_config": table.ceph_config, "ceph_user": table.ceph_user}
    else:
        fields["path"] = entry.pool.path_of(image.file)
    return Volume.model_construct(set(), **VOLUME_DEFAULTS | fields)


class Goal:
    """What one pass wants."""

    def __init__(self, sources: Sources, desired: Desired, scope: Scope | None) -> None:
        self.sources, self.desired, self.scope = sources, desired, scope
        self.config, self.identity = desired.config, desired.identity
        self.volumes: dict[str, Volume] = {}
        self.pools: dict[str, Pool] = {}  # by volume
        self.subsystems: dict[str, Subsystem] = {}
        self.tenants: dict[str, Tenant] = {}
        self.members: dict[str, Params] = {}  # but for a `guest` that nobody has defined
        self.steered = set(sources.steered)
        catalog = sources.catalog
        with catalog.lock:
            self.kept_bytes = catalog.kept_bytes()
            self.has_all_pools = all(
                pool.folder or pool.table.rbd for pool in catalog.pools.values()
            )
            pooled = (
                ()
                if scope
                else [name for each in catalog.entries.values() for name in each.volume.images]
            )
            self.include(
                sorted(scope.volumes) if scope else chain(desired.volumes, pooled),
                scope.tenants if scope else desired.tenants | sources.registry.tenants,
            )

    def _include_volume(self, name: str) -> Subsystem | None:
        if volume := self.desired.volumes.get(name):
            nqn = identity.nqn_of(volume, self.identity)
            subsystem = self.desired.subsystems[nqn]
        else:
            entry = self.sources.catalog.entries.get(name.partition("@")[0])
            if (
                not entry
                or entry.pool.table not in self.config.pool
                or not (image := entry.volume.images.get(name))
            ):
                return None
            volume, nqn = as_table(name, image, entry), entry.volume.nqn_of(name)
            subsystem = Subsystem.of(volume, {"serial": image.uuid.hex[:20], "model": "laneway"})
            subsystem.volumes, subsystem.is_hidden = [volume], image is not entry.volume
            self.pools[name] = entry.pool
        self.volumes[name], self.subsystems[nqn] = volume, subsystem
        return subsystem

    def _include_tenant(self, name: str) -> None:
        registry = self.sources.registry
        if name in self.desired.tenants:
            self.tenants[name], self.members[name] = (
                self.desired.tenants[name],
                self.desired.members[name],
            )
        elif record := registry.tenants.get(name):
            retiring = {host.nqn: registry.key_paths(host.retiring_names) for host in record.hosts}
            self.tenants[name] = registry.as_table(record)
            self.members[name] = members_of(self.tenants[name], retiring)

    def include(self, volume_names: Iterable[str], tenant_names: Iterable[str]) -> None:
        """Those of them that are wanted, with the volumes' own tenants."""
        names, has_guests = dict.fromkeys(tenant_names), False
        for name in volume_names:
            if name not in self.volumes and (subsystem := self._include_volume(name)):
                names |= dict.fromkeys(subsystem.tenants if self.scope else ())
                has_guests |= subsystem.guests
        for name in [*names, *[GUEST] * has_guests]:
            if name not in self.tenants:
                self._include_tenant(name)
        if has_guests:
            self.tenants.setdefault(GUEST, Tenant(name=GUEST))

    def selection(self) -> Params | None:
        """For laneway_get_state."""
        if not self.scope:
            return None
        tenants = self.scope.tenants | self.tenants.keys()
        return {
            "volumes": list(self.scope.volumes),
            "subsystems": list(self.subsystems),
            "tenants": list(tenants),
        }
