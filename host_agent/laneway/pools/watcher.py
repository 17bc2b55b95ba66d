"""Each pool has a thread that opens it, notices when it goes, and tidies up after a crash."""

import threading
import time
from contextlib import suppress

from laneway.errors import LanewayError, RequestError, log
from laneway.pools import extents
from laneway.pools.catalog import Catalog
from laneway.pools.folder import Folder, Undo, reason_of
from laneway.pools.pool import Pool
from laneway.pools.records import PoolVolume

INTERVAL_S = 1
CHORE_INTERVAL_S = 5
REST_PER_WORK = 20  # so that thousands of files take little of a CPU


def sweep(catalog: Catalog, pool: Pool, files: set[str] | None = None) -> None:
    """Undoes those, or else all that no command is using and no move may yet need."""
    folder = pool.opened()

    def is_due(row: Undo) -> bool:
        source = catalog.by_uuid(row.awaits)
        if row.awaits and not (source and source.folder):
            return False
        moved = source.volumes.values() if source else ()
        return not any(each.moved_to and row.file in each.files for each in moved)

    with catalog.lock:
        busy = set(pool.busy_files)
    rows = folder.undone()
    with catalog.lock:
        # A command may have ended since the rows were read, and another begun.
        busy |= pool.busy_files
        due = [
            row
            for row in rows
            if (row.file not in busy if files is None else row.file in files) and is_due(row)
        ]
        if files is None:
            owned = (
                {
                    image.file: image.size_bytes
                    for each in pool.own_volumes()
                    for image in each.images.values()
                }
                if due
                else {}
            )
            due = [row for row in due if owned.get(row.file) == row.keep_bytes]
            pool.busy_files |= {row.file for row in due}
    try:
        folder.undo(due)
    finally:
        if files is None:
            with catalog.lock:
                pool.busy_files -= {row.file for row in due}


def measure_owed(catalog: Catalog, pool: Pool, volume: PoolVolume) -> None:
    """What a volume is owed falls as it writes over what it shares, and as snapshots go."""
    with pool.path_of(volume.file).open("rb") as image:
        owed_bytes = extents.owed_bytes(image.fileno(), volume.size_bytes)
    if owed_bytes >= volume.owed_bytes:
        return
    # A snapshot since then has replaced the record, or will replace this one.
    with catalog.edits.take([volume.name], "change"):
        if pool.volumes.get(volume.uuid) is volume:
            catalog.commit(pool, volume.model_copy(update={"owed_bytes": owed_bytes}))
            with catalog.lock:
                catalog.has_other_space = True


def measure_all_owed(catalog: Catalog, pool: Pool) -> None:
    for volume in pool.own_volumes():
        if volume.owed_bytes:
            with suppress(OSError, RequestError):
                measure_owed(catalog, pool, volume)


class Watcher:
    def __init__(self, catalog: Catalog, pool: Pool) -> None:
        self.catalog, self.pool = catalog, pool
        self.folder: Folder | None = None
        self.chores_due_s = 0.0
        self.complaint = ""
        threading.Thread(target=self.run, daemon=True).start()

    def open(self) -> Folder:
        pool = self.pool
        folder = self.folder = Folder(pool.table, pool.uuid)
        # Before the target opens it, which would serve all that the file has grown to.
        folder.undo(
            [
                row
                for row in folder.undone()
                if row.keep_bytes is not None and row.file not in pool.busy_files
            ]
        )
        folder.keep_spare()
        self.catalog.note_opened(pool, folder)
        self.chores_due_s = 0
        return folder

    def close(self) -> None:
        if self.folder:
            self.folder.close()
        self.folder = None

    def look(self) -> None:
        pool = self.pool
        try:
            if not (folder := pool.folder):
                self.close()
                folder = self.open()
            folder.check_present()
            if pool.wants_space:
                pool.wants_space = False
                if folder.free_bytes() < pool.owed_bytes():  # which may have fallen
                    measure_all_owed(self.catalog, pool)
                pool.space = pool.measure(folder)
        except (LanewayError, OSError) as error:
            self.close()
            self.catalog.note_unavailable(pool, reason_of(pool.table, error))
        if not pool.wants_space or not pool.folder:
            pool.has_looked.set()

    def do_chores(self) -> None:
        began_s = time.monotonic()
        try:
            self.catalog.finish_moves()
            sweep(self.catalog, self.pool)
            measure_all_owed(self.catalog, self.pool)
            self.pool.opened().keep_spare()
        except (LanewayError, OSError) as error:
            if str(error) != self.complaint:
                self.complaint = str(error)
                log(f'pool "{self.pool.name}": {error}')
        self.chores_due_s = began_s + max(
            CHORE_INTERVAL_S, REST_PER_WORK * (time.monotonic() - began_s)
        )

    def run(self) -> None:
        pool = self.pool
        while not pool.is_removed:
            pool.wake.clear()
            self.look()
            if pool.folder and pool.may_sweep and time.monotonic() >= self.chores_due_s:
                self.do_chores()
            pool.wake.wait(INTERVAL_S)
        self.catalog.note_unavailable(pool, "it has left the configuration file")
        self.close()
