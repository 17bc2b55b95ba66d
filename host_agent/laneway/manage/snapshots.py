"""Taking, restoring and deleting snapshots."""

from contextlib import suppress
from http import HTTPStatus
from uuid import uuid4

from laneway.errors import RequestError
from laneway.manage import on_ceph
from laneway.manage.copying import duplicate
from laneway.manage.job import running
from laneway.manage.orders import Caller
from laneway.manage.service import Service
from laneway.manage.volumes import FORCE, find_origin
from laneway.pools.records import Image
from laneway.state.registry import now

MAX_SNAPSHOTS = 256  # of one volume


def create(service: Service, caller: Caller, name: str, snapshot_name: str) -> bool:
    """False if it was there already."""
    served_name = f"{name}@{snapshot_name}"
    with running(service, "snapshot", name, service.find(caller, name).volume.owner) as job:
        volume, pool = entry = service.find(caller, name)
        job.touched.add(served_name)
        if served_name in volume.images:
            return False
        if len(volume.snapshots) >= MAX_SNAPSHOTS:
            problem = f"a volume has at most {MAX_SNAPSHOTS} snapshots; delete one"
            raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, problem)
        service.charge(job.progress, volume.size_bytes)
        if pool.table.rbd:
            on_ceph.check_room(pool)
            file = on_ceph.snapshot(entry, snapshot_name)
        else:
            file = job.new_file(pool, served_name)
            duplicate(job, entry, name, pool, file, volume.size_bytes, reserves=False)
        snapshot = Image(
            name=snapshot_name,
            uuid=uuid4(),
            file=file,
            size_bytes=volume.size_bytes,
            created_at=now(),
        )
        service.catalog.edit(name, lambda latest: {"snapshots": (*latest.snapshots, snapshot)})
        job.progress.quota_bytes = 0
    return True


def restore(service: Service, caller: Caller, name: str, snapshot_name: str) -> None:
    """The volume keeps its identity and its size. Its file is replaced whole, or not at all."""
    served_name, remedy = (
        f"{name}@{snapshot_name}",
        "unmount it there, and disconnect, before you restore it",
    )
    with running(service, "restore", name, service.find(caller, name).volume.owner) as job:
        volume, pool = entry = find_origin(service, caller, served_name)
        job.close_volume(name, "it is being restored", False, remedy)
        if pool.table.rbd:
            file = on_ceph.clone(entry, served_name, name, volume.size_bytes)
            service.catalog.edit(name, lambda _: {"file": file})
            return
        file = job.new_file(pool, name)
        duplicate(job, entry, served_name, pool, file, volume.size_bytes, reserves=False)
        # What the old file had to itself, and was owed, makes up what the new one is owed.
        fields: dict[str, object] = {
            "file": file,
            "owed_bytes": 0 if volume.thin else volume.size_bytes,
        }
        service.catalog.edit(name, lambda _: fields, job.to_undo(pool, [volume.file]))
        job.spare_bytes(pool)
        job.sweep()


def delete(service: Service, caller: Caller, name: str, snapshot_name: str, force: bool) -> None:
    served_name = f"{name}@{snapshot_name}"
    with running(service, "deletion", name, service.find(caller, name).volume.owner) as job:
        volume, pool = find_origin(service, caller, served_name)
        snapshot = volume.images[served_name]
        job.close_volume(served_name, "it is being deleted", force, FORCE)
        if pool.table.path:
            with suppress(OSError):  # XFS may keep replaced blocks until a writer closes the file
                pool.path_of(volume.file).open("r+b").close()
        service.catalog.edit(
            name,
            lambda latest: {
                "snapshots": tuple(each for each in latest.snapshots if each != snapshot)
            },
            job.to_undo(pool, [snapshot.file]),
        )
