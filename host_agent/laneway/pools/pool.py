"""A pool as the agent knows it, whether or not its disk is there."""

import os
import threading
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from laneway.config.schema import Pool as PoolTable
from laneway.errors import RequestError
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
        self.reason = OPENING  # why it has no folder
        self.volumes: dict[UUID, PoolVolume] = {}
        self.claimed_bytes = 0  # by commands that are about to allocate
        self.coming_owed_bytes: dict[UUID, int] = {}  # by volume, while one is being cloned
        self.busy_files: set[str] = set()  # which commands may yet commit
        self.space: Space | None = None
        self.may_sweep = False  # the target has let go of what a crash left
        self.wake, self.has_looked = threading.Event(), threading.Event()
        self.wants_space = self.is_removed = False

    def opened(self) -> Folder:
        if not (folder := self.folder):
            problem = f'pool "{self.name}" is unavailable: {self.reason}'
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem)
        return folder

    def path_of(self, file: str) -> Path:
        return self.table.path / FILES_NAME / file

    def own_volumes(self) -> list[PoolVolume]:
        return [each for each in list(self.volumes.values()) if not each.moved_to]

    def reserved_bytes(self) -> int:
        return sum(each.size_bytes for each in self.own_volumes() if not each.thin)

    def owed_bytes(self) -> int:
        coming = self.coming_owed_bytes
        return sum(max(each.owed_bytes, coming.get(each.uuid, 0)) for each in self.own_volumes())

    def kept_bytes(self) -> int:
        """What thin volumes and commands must leave free."""
        owed_bytes = self.owed_bytes() + self.claimed_bytes
        slack_bytes = self.reserved_bytes() // RESERVED_PER_KEPT + owed_bytes // OWED_PER_KEPT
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
