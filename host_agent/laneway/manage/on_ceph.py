"""A job's work on Ceph's images. Each is entered as a draft before it is made."""

import secrets
from http import HTTPStatus

from laneway.errors import RequestError
from laneway.pools.catalog import Entry
from laneway.pools.ceph.store import MAX_IMAGES, CephStore
from laneway.pools.pool import Pool
from laneway.pools.records import PoolVolume


def check_room(pool: Pool) -> None:
    if sum(len(each.images) for each in pool.own_volumes()) >= MAX_IMAGES:
        problem = f"a pool on Ceph has at most {MAX_IMAGES} volumes and snapshots; delete one"
        raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, problem)


def check_within(source: Pool, destination: Pool) -> None:
    if source is not destination and (source.table.rbd or destination.table.rbd):
        problem = (
            "a volume is neither moved nor cloned into or out of a pool on Ceph; make one there, "
            "and use `laneway cp`"
        )
        raise RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, problem, "pool")


def draft(store: CephStore, name: str, of_image: str | None = None) -> str:
    file = f"{of_image}@" * bool(of_image) + f"{name}.{secrets.token_hex(6)}.img"
    store.commit(leftovers={file: "draft"})
    return file


def create(pool: Pool, name: str, size_bytes: int) -> str:
    store = pool.reached()
    store.images.create(file := draft(store, name), size_bytes)
    return file


def snapshot(entry: Entry, name: str) -> str:
    store = entry.pool.reached()
    store.images.snapshot(file := draft(store, name, entry.volume.file))
    return file


def clone(origin: Entry, served_name: str, name: str, size_bytes: int) -> str:
    """A volume is cloned by way of a snapshot, which stays a draft, and so is deleted again."""
    store, image = origin.pool.reached(), origin.volume.images[served_name]
    parent = snapshot(origin, "cloning") if image is origin.volume else image.file
    store.images.clone(parent, file := draft(store, name))
    store.images.resize(file, size_bytes)
    return file


def grow(pool: Pool, volume: PoolVolume, size_bytes: int) -> None:
    """The record comes first, as targets serve a larger image at once and for good."""
    store = pool.reached()
    store.commit(
        volume.model_copy(update={"size_bytes": size_bytes}), leftovers={volume.file: "growing"}
    )
    store.images.resize(volume.file, size_bytes)
    store.forget([volume.file])
