"""What all calls share: the records, the reconciler, and the rules of who sees what."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from threading import Event

from laneway.config.schema import Tenant
from laneway.daemon.goal import Scope, Sources
from laneway.daemon.observed import Facts, Observed
from laneway.daemon.reconciler import Run
from laneway.errors import RequestError
from laneway.machine.probe import Prober
from laneway.manage.orders import Caller
from laneway.manage.peers import Peers
from laneway.pools.catalog import Entry, no_such_volume
from laneway.pools.pool import Pool
from laneway.rpc import Rpc
from laneway.units import format_size

PATIENCE_S = 30
MAX_IMAGES, MAX_TENANT_IMAGES = 16384, 4096  # volumes and snapshots together


@dataclass(eq=False)
class Progress:
    """Of a command on a volume's data."""

    kind: str
    volume: str
    tenant: str | None
    copied_bytes: int = 0
    left_bytes: int = 0
    quota_bytes: int = 0  # which it is about to add
    cancelled: Event = field(default_factory=Event)


def refuse_if_in_file(kind: str, name: str, sources: Sources) -> None:
    if name in (sources.desired.volumes if kind == "volume" else sources.desired.tenants):
        problem = (
            f'{kind} "{name}" is defined in the configuration file; change it there, and run '
            "`laneway reload`"
        )
        raise RequestError(HTTPStatus.CONFLICT, problem)


class Service:
    def __init__(self, sources: Sources, prober: Prober) -> None:
        self.sources, self.prober = sources, prober
        self.catalog, self.registry = sources.catalog, sources.registry
        self.running: list[Progress] = []  # under the catalog's lock
        self.peers = Peers(sources, self.converge)

    def connect(self) -> Rpc:
        return Rpc(self.sources.desired.config.run_dir)

    def observe(
        self, rpc: Rpc, volumes: Iterable[str] = (), tenants: Iterable[str] = ()
    ) -> Observed:
        rpc.envelope = {}
        return Observed(
            rpc.call("laneway_get_state", only={"volumes": list(volumes), "tenants": list(tenants)})
        )

    def converge(
        self, rpc: Rpc, volumes: Iterable[str] = (), tenants: Iterable[str] = ()
    ) -> list[str]:
        """Returns what is unfinished, which the agent then goes on trying."""
        scope, is_finished = Scope(frozenset(volumes), frozenset(tenants)), False
        try:
            report = Run(rpc, self.prober, self.sources, scope=scope).converge(PATIENCE_S)
            is_finished = report.troubled == set() and not report.failures
        finally:
            with self.catalog.lock:
                self.catalog.news_count += not is_finished
        return [line for line in report.unfinished if not line.startswith(("listener ", "vhost "))]

    def apply(self, volumes: Iterable[str] = (), tenants: Iterable[str] = ()) -> None:
        """For a change of access or caps, which a volume that is unavailable takes too."""
        with self.connect() as rpc:
            unfinished = self.converge(rpc, volumes, tenants) + self.peers.share()
        raise_if_any(
            [line for line in unfinished if ": path: " not in line and ": image: " not in line]
        )

    def find(self, caller: Caller, name: str) -> Entry:
        """To a tenant, another's volume is as one that does not exist."""
        entry, table = self.catalog.entries.get(name), self.sources.desired.volumes.get(name)
        if table and caller.tenant in (None, *table.tenants[:1]):
            refuse_if_in_file("volume", name, self.sources)
        if not entry or caller.tenant not in (None, entry.volume.owner):
            raise no_such_volume(name)
        return entry

    def find_tenant(
        self, name: str, status: int = HTTPStatus.NOT_FOUND, key: str | None = None
    ) -> Tenant:
        if not (tenant := self.sources.tenant(name)):
            raise RequestError(status, f'there is no tenant "{name}"', key)
        return tenant

    def find_pool(self, name: str, status: int = HTTPStatus.UNPROCESSABLE_ENTITY) -> Pool:
        if not (pool := self.catalog.pools.get(name)):
            raise RequestError(status, f'there is no pool "{name}"', "pool")
        return pool

    def charge(self, progress: Progress, size_bytes: int, image_count: int = 1) -> None:
        """Against its tenant's quota, until the records have it."""
        name = progress.tenant
        tenant = self.sources.tenant(name) if name else None
        with self.catalog.lock:
            coming = [each for each in self.running if each.tenant == name and each.quota_bytes]
            used = self.catalog.quota_bytes[name] + sum(each.quota_bytes for each in coming)
            if tenant and tenant.quota is not None and used + size_bytes > tenant.quota:
                problem = (
                    f'tenant "{name}" uses {format_size(used)} of its quota of '
                    f"{format_size(tenant.quota)}, and this needs {format_size(size_bytes)} more"
                )
                raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, problem)
            counts = self.catalog.image_counts
            for count, most in (counts[name], MAX_TENANT_IMAGES), (counts.total(), MAX_IMAGES):
                if image_count and count + len(coming) + image_count > most:
                    problem = (
                        f"a tenant has at most {MAX_TENANT_IMAGES} volumes and snapshots, and a "
                        f"target {MAX_IMAGES}"
                    )
                    raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, problem)
            progress.quota_bytes = size_bytes

    def facts_of(self, rpc: Rpc, name: str) -> Facts:
        """Of a volume that has to be in service."""
        facts: Facts | None = self.observe(rpc, [name]).volumes.get(name)
        if not facts or not facts["available"]:
            reason = facts["reason"] if facts else "the target does not have it"
            raise RequestError(
                HTTPStatus.SERVICE_UNAVAILABLE, f'volume "{name}" is unavailable: {reason}'
            )
        return facts


def raise_if_any(unfinished: list[str]) -> None:
    if unfinished:
        problem = f"the change is recorded, but is not yet in force: {'; '.join(unfinished[:3])}"
        raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem)
