"""A pool as the agent knows it, whether or not its disk is there."""

import errno
import os
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from laneway.config.schema import Pool as PoolTable
from laneway.errors import RequestError
from laneway.pools.ceph.store import CephStore
from laneway.pools.folder import FILES_NAME, Folder
from laneway.pools.records import PoolVolume

OPENING = "it is opening, or its disk does not answer"
# Room for the pool's records, and for the filesystem's own as extents split.
LEAST_KEPT_BYTES, RESERVED_PER_KEPT, OWED_PER_KEPT = 8 << 20, 256, 64


class Space(NamedTuple):
    size_bytes: int
    allocated_bytes: int
    unused_bytes: int  # of the filesystem, with all that is owed


class Pool:
    """The catalog's lock guards its fields."""

    def __init__(self, table: PoolTable, uuid: UUID | None) -> None:
        self.table, self.name, self.uuid = table, table.name, uuid
        self.folder: Folder | None = None
        self.ceph: CephStore | None = None
        self.reason = OPENING  # why it has neither
        self.volumes: dict[UUID, PoolVolume] = {}
        self.reserved_bytes = self.recorded_owed_bytes = 0  # sums over its own volumes
        self.claimed_bytes = 0  # by commands that are about to allocate
        self.coming_owed_bytes: dict[UUID, int] = {}  # by volume, while one is being cloned
        self.busy_files: set[str] = set()  # which commands may yet commit
        self.space: Space | None = None
        self.may_sweep = False  # the target has let go of what a crash left
        self.wake, self.has_looked = threading.Event(), threading.Event()
        self.wants_space = self.is_removed = False

    @property
    def is_available(self) -> bool:
        return bool(self.folder or self.ceph)

    def _unavailable(self) -> RequestError:
        return RequestError(
            HTTPStatus.SERVICE_UNAVAILABLE, f'pool "{self.name}" is unavailable: {self.reason}'
        )

    def opened(self) -> Folder:
        if not (folder := self.folder):
            raise self._unavailable()
        return folder

    def reached(self) -> CephStore:
        if not (store := self.ceph):
            raise self._unavailable()
        return store

    def turn(self) -> AbstractContextManager[None]:
        """While it lasts, no other target changes the records."""
        return self.reached().turn() if self.table.rbd else nullcontext()

    def path_of(self, file: str) -> Path:
        return self.table.folder / FILES_NAME / file

    def is_blank(self, file: str) -> bool:
        if self.table.rbd:
            return not self.reached().images.allocated_bytes(file)
        with self.opened().path_of(file).open("rb") as opened:
            try:
                os.lseek(opened.fileno(), 0, os.SEEK_DATA)
            except OSError as error:
                return error.errno == errno.ENXIO
        return False

    def own_volumes(self) -> list[PoolVolume]:
        return [each for each in list(self.volumes.values()) if not each.moved_to]

    def _count(self, volume: PoolVolume | None, sign: int) -> None:
        if volume and not volume.moved_to:
            self.reserved_bytes += (
                sign * volume.size_bytes * (not volume.thin and not self.table.rbd)
            )
            self.recorded_owed_bytes += sign * volume.owed_bytes

    def put(self, uuid: UUID, volume: PoolVolume | None) -> None:
        """None takes it away."""
        self._count(self.volumes.get(uuid), -1)
        self._count(volume, 1)
        if volume:
            self.volumes[uuid] = volume
        else:
            del self.volumes[uuid]

    def put_all(self, volumes: Iterable[PoolVolume]) -> None:
        self.volumes, self.reserved_bytes, self.recorded_owed_bytes = {}, 0, 0
        for volume in volumes:
            self.put(volume.uuid, volume)

    def owed_bytes(self) -> int:
        coming = [
            (self.volumes.get(uuid), owed) for uuid, owed in list(self.coming_owed_bytes.items())
        ]
        return self.recorded_owed_bytes + sum(
            max(owed - each.owed_bytes, 0) for each, owed in coming if each
        )

    def kept_bytes(self) -> int:
        """What thin volumes and commands must leave free."""
        owed_bytes = self.owed_bytes() + self.claimed_bytes
        slack_bytes = self.reserved_bytes // RESERVED_PER_KEPT + owed_bytes // OWED_PER_KEPT
        return LEAST_KEPT_BYTES + owed_bytes + slack_bytes

    def measure(self, folder: Folder) -> Space:
        system, allocated_bytes = os.statvfs(folder.path), 0
        for file in (file for each in self.own_volumes() for file in each.files):
            with suppress(FileNotFoundError):
                allocated_bytes += folder.path_of(file).stat().st_blocks * 512
        # Each file counts the blocks that it shares.
        used_bytes = (system.f_blocks - system.f_bfree) * system.f_frsize
        return Space(
            system.f_blocks * system.f_frsize,
            min(allocated_bytes, used_bytes),
            system.f_bavail * system.f_frsize,
        )
