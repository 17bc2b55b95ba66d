"""Gives a new file what a volume or snapshot holds: by reflink, or else through the target."""

import os
import time
from http import HTTPStatus

from laneway.errors import RequestError
from laneway.manage.job import Job
from laneway.pools import extents
from laneway.pools.catalog import Entry
from laneway.pools.pool import Pool
from laneway.rpc import RpcError

# Writes wait from when a mirror is level until we notice, so we look more often near its end.
NEAR_END_BYTES, NEAR_END_PAUSE_S, PAUSE_S = 128 << 20, 0.002, 0.02


def mirror(job: Job, source: Entry, served_name: str, pool: Pool, file: str, thin: bool) -> None:
    """Returns when the file is level with the source, whose writes then wait."""
    progress, before_bytes = job.progress, job.progress.copied_bytes
    job.steer(served_name)
    job.steer(file)
    job.spare_bytes(pool)
    params = {
        "block_size": source.volume.block_size,
        "thin": thin,
        "write_cache": True,
        "create": False,
    }
    job.call("bdev_uring_create", name=file, filename=str(pool.path_of(file)), **params)
    job.call("laneway_bdev_mirror", name=served_name, destination=file)
    while facts := job.call("laneway_bdev_get_mirror", name=served_name):
        progress.copied_bytes, progress.left_bytes = (
            before_bytes + facts["copied_bytes"],
            facts["left_bytes"],
        )
        if facts["state"] == "level":
            return
        if facts["state"] == "failed":
            raise RpcError(facts["code"], facts["error"])
        if progress.cancelled.is_set():
            break
        time.sleep(PAUSE_S if facts["left_bytes"] > NEAR_END_BYTES else NEAR_END_PAUSE_S)
    raise RequestError(HTTPStatus.CONFLICT, f"the {progress.kind} was cancelled")


def copy(job: Job, source: Entry, served_name: str, pool: Pool, file: str, thin: bool) -> None:
    mirror(job, source, served_name, pool, file, thin)
    job.call("laneway_bdev_release", name=served_name)
    job.call("laneway_bdev_delete", name=file)


def share(job: Job, source: Entry, served_name: str, pool: Pool, file: str) -> None:
    volume, is_live = source.volume, served_name == source.volume.name
    owed_bytes = None
    with (
        source.pool.path_of(volume.images[served_name].file).open("rb") as old,
        pool.path_of(file).open("r+b") as new,
    ):
        if is_live:
            # Its commands would wait for the file's lock anyway, but inside the disk's depth.
            job.steer(served_name)
            job.call("laneway_bdev_hold", name=served_name)
        if is_live and not volume.thin:
            owed_bytes = extents.owed_bytes(old.fileno(), volume.size_bytes, once_cloned=True)
            job.claim_owed(source, owed_bytes)
        extents.reflink(old.fileno(), new.fileno())
        if is_live:
            job.call("laneway_bdev_release", name=served_name)
        os.fsync(new.fileno())
    if owed_bytes is not None:
        job.catalog.edit(volume.name, lambda _: {"owed_bytes": owed_bytes})
        job.claims.close()


def duplicate(
    job: Job,
    source: Entry,
    served_name: str,
    pool: Pool,
    file: str,
    size_bytes: int,
    reserves: bool,
) -> int:
    """Returns what the new file is owed, which stays claimed."""
    job.service.facts_of(job.rpc, served_name)
    folder = pool.opened()
    if folder.marker.st_dev != source.pool.opened().marker.st_dev or not folder.has_reflinks:
        job.extend(pool, file, size_bytes, reserves)
        copy(job, source, served_name, pool, file, not reserves)
        return 0
    share(job, source, served_name, pool, file)
    job.extend(pool, file, size_bytes, reserves=False)
    job.claim(pool, size_bytes * reserves)
    return size_bytes * reserves
