"""Each pool's space, for commands and metrics."""

from pydantic import BaseModel, Field

from laneway.pools.catalog import Catalog
from laneway.pools.pool import Pool
from laneway.units import format_size

PATIENCE_S = 1  # after which a pool's last figures will do


class PoolView(BaseModel):
    name: str
    available: bool
    free_bytes: int | None = Field(
        default=None, description="For new volumes, and for thin ones to grow."
    )
    # Only an administrator is told the rest.
    path: str | None = None
    reason: str | None = None
    size_bytes: int | None = Field(
        default=None, description="Of its filesystem, or of Ceph's pool."
    )
    reserved_bytes: int | None = Field(
        default=None, description="The sizes of its reserved volumes."
    )
    allocated_bytes: int | None = Field(default=None, description="What its files take now.")
    volume_count: int | None = None
    warnings: list[str] = []


def warnings_of(pool: Pool) -> list[str]:
    if not (owed_bytes := pool.owed_bytes()) or not pool.folder or not pool.space:
        return []
    owed = (
        f"its reserved volumes may need {format_size(owed_bytes)} to write over what snapshots "
        "and clones share"
    )
    if pool.space.unused_bytes < owed_bytes:
        return [
            f"{owed}, and only {format_size(pool.space.unused_bytes)} is left; delete something"
        ]
    return (
        []
        if pool.folder.is_alone
        else [f"{owed}, which others on its filesystem could take; give the pool one of its own"]
    )


def report(catalog: Catalog) -> list[PoolView]:
    pools = list(catalog.pools.values())
    for pool in (asked := [pool for pool in pools if pool.is_available]):
        pool.wants_space = True
        pool.has_looked.clear()
        pool.wake.set()
    catalog.await_looks(asked, PATIENCE_S)
    views = []
    with catalog.lock:
        kept_bytes = catalog.kept_bytes()
        for pool in pools:
            view = PoolView(
                name=pool.name,
                available=pool.is_available,
                path=pool.table.place,
                reason=pool.reason,
                reserved_bytes=pool.reserved_bytes,
                volume_count=len(pool.own_volumes()),
                warnings=warnings_of(pool),
            )
            if pool.space:
                view.size_bytes, view.allocated_bytes, unused_bytes = pool.space
                view.free_bytes = max(
                    unused_bytes - (kept_bytes[pool.folder.marker.st_dev] if pool.folder else 0), 0
                )
            views.append(view)
    return views
