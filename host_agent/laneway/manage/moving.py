"""Moves a volume and its snapshots to another pool, while hosts use it."""

from http import HTTPStatus

from laneway.errors import RequestError
from laneway.manage import on_ceph
from laneway.manage.copying import copy, mirror
from laneway.manage.job import Job, running
from laneway.manage.orders import Caller
from laneway.manage.service import Service
from laneway.pools.catalog import Entry
from laneway.pools.pool import Pool


def check_room(job: Job, entry: Entry, pool: Pool) -> None:
    """Before anything is copied. Snapshots no longer share blocks once they have moved."""
    volume = entry.volume
    copied = volume.files - ({volume.file} if not volume.thin else set())
    needed_bytes = sum(entry.pool.path_of(file).stat().st_blocks * 512 for file in copied)
    job.claim(pool, needed_bytes + volume.size_bytes * (not volume.thin))
    job.claims.close()


def carry(job: Job, entry: Entry, pool: Pool) -> dict[str, str]:
    """Returns each file's successor. The volume's own writes wait from then on."""
    volume, successors = entry.volume, {}
    for served_name, image in reversed(volume.images.items()):
        job.service.facts_of(job.rpc, served_name)
        thin = volume.thin or image is not volume
        file = successors[image.file] = job.new_file(pool, served_name, awaits=entry.pool)
        job.extend(pool, file, image.size_bytes, reserves=not thin)
        (mirror if image is volume else copy)(job, entry, served_name, pool, file, thin)
    return successors


def move(service: Service, caller: Caller, name: str, pool_name: str) -> None:
    catalog = service.catalog
    with running(service, "move", name, service.find(caller, name).volume.owner) as job:
        catalog.finish_moves()
        entry, pool = service.find(caller, name), service.find_pool(pool_name)
        job.touched.update(entry.volume.images)
        if pool is entry.pool:
            return
        on_ceph.check_within(entry.pool, pool)
        if sum(entry.volume.uuid in each.volumes for each in catalog.pools.values()) > 1:
            problem = (
                f'the last move of volume "{name}" is not over until both its pools are available'
            )
            raise RequestError(HTTPStatus.CONFLICT, problem)
        entry.pool.opened()
        check_room(job, entry, pool)
        successors = carry(job, entry, pool)
        snapshots = tuple(
            each.model_copy(update={"file": successors[each.file]})
            for each in entry.volume.snapshots
        )
        fields = {
            "file": successors[entry.volume.file],
            "snapshots": snapshots,
            "owed_bytes": 0,
            "moved_to": pool.uuid,
        }
        # This is the moment of the move. The reconciler then has the target change files.
        catalog.edit(name, lambda _: fields, job.to_undo(entry.pool, successors))
    catalog.finish_moves()
