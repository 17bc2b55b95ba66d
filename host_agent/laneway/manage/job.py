"""One command on a volume's data. However it ends, the target and the pool follow the records."""

import ctypes
import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from http import HTTPStatus
from typing import Any

from laneway.daemon.observed import AGENT
from laneway.errors import LanewayError, RequestError
from laneway.manage.service import Progress, Service, raise_if_any
from laneway.paths import sync_folder
from laneway.pools import watcher
from laneway.pools.catalog import Entry
from laneway.pools.ceph.store import CephStore
from laneway.pools.folder import Undo
from laneway.pools.pool import Pool
from laneway.rpc import Rpc, RpcError
from laneway.units import format_size

LIBC = ctypes.CDLL(None, use_errno=True)
FULL_CODES = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class Job:
    def __init__(self, service: Service, rpc: Rpc, progress: Progress) -> None:
        self.service, self.catalog, self.rpc, self.progress = (
            service,
            service.catalog,
            rpc,
            progress,
        )
        self.touched: set[str] = set()  # names in the target
        self.steered: set[str] = set()
        self.files: dict[Pool, set[str]] = {}
        self.claims = ExitStack()
        self.ceph: CephStore | None = None  # whose turn it has had
        self.closed_elsewhere: set[str] = set()

    def call(self, method: str, /, **params: object) -> Any:
        self.rpc.envelope = {"owner": AGENT}
        return self.rpc.call(method, **params)

    def steer(self, name: str) -> None:
        """The reconciler neither opens, closes nor releases that volume until this job is over."""
        with self.service.sources.reconciling:
            self.service.sources.steered.add(name)
        self.steered.add(name)
        self.touched.add(name)

    def to_undo(
        self,
        pool: Pool,
        files: Iterable[str],
        keep_bytes: int | None = None,
        awaits: Pool | None = None,
    ) -> list[Undo]:
        """Rows for a commit. They are undone when this job is over, and not before."""
        if pool.table.rbd:  # its commits see for themselves what a volume has given up
            return []
        rows = [Undo(file, keep_bytes, str(awaits.uuid) if awaits else None) for file in files]
        with self.catalog.lock:
            pool.busy_files |= {row.file for row in rows}
        self.files.setdefault(pool, set()).update(row.file for row in rows)
        return rows

    def new_file(self, pool: Pool, served_name: str, awaits: Pool | None = None) -> str:
        """An empty one, which goes again unless a record names it."""
        file = f"{served_name}.{secrets.token_hex(6)}.img"
        self.catalog.commit(pool, undo=self.to_undo(pool, [file], awaits=awaits))
        pool.path_of(file).touch(0o600, exist_ok=False)
        return file

    def _change_claim(self, pool: Pool, size_bytes: int) -> None:
        with self.catalog.lock:
            pool.claimed_bytes += size_bytes

    def spare_bytes(self, pool: Pool) -> int:
        """What is free and not owed. Thin volumes are held to that before it is measured."""
        folder = pool.opened()
        with self.service.sources.reconciling:
            kept_bytes = self.catalog.kept_bytes()[folder.marker.st_dev]
            self.call(
                "laneway_filesystem_keep_free", filesystem=folder.marker.st_dev, bytes=kept_bytes
            )
        return folder.free_bytes() - kept_bytes

    def claim(self, pool: Pool, size_bytes: int) -> None:
        """Keeps that much from all others, until `claims` is closed."""
        if size_bytes <= 0:
            return
        self._change_claim(pool, size_bytes)
        self.claims.callback(self._change_claim, pool, -size_bytes)
        self._check_room(pool, size_bytes, "this")

    def claim_owed(self, entry: Entry, owed_bytes: int) -> None:
        """The same, for a reserved volume that is about to share its blocks."""
        volume, pool = entry
        pool.coming_owed_bytes[volume.uuid] = owed_bytes
        self.claims.callback(pool.coming_owed_bytes.pop, volume.uuid)
        purpose = f'reserved volume "{volume.name}", to write over what it would share,'
        self._check_room(pool, owed_bytes, purpose)

    def _check_room(self, pool: Pool, size_bytes: int, purpose: str) -> None:
        if self.spare_bytes(pool) < 0:
            watcher.measure_all_owed(self.catalog, pool)
        if (spare_bytes := self.spare_bytes(pool)) < 0:
            left = format_size(max(size_bytes + spare_bytes, 0))
            problem = (
                f'pool "{pool.name}" has {left} free, and {purpose} needs {format_size(size_bytes)}'
            )
            raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, problem)

    def extend(self, pool: Pool, file: str, size_bytes: int, reserves: bool) -> None:
        """Durably, with its name."""
        with pool.path_of(file).open("r+b") as image:
            present_bytes = os.fstat(image.fileno()).st_size
            if reserves and size_bytes > present_bytes:
                self.claim(pool, size_bytes - present_bytes)
                reserve(image.fileno(), present_bytes, size_bytes - present_bytes)
                self.claims.close()
            image.truncate(max(size_bytes, present_bytes))
            os.fsync(image.fileno())
        sync_folder(pool.path_of(file).parent)

    def close_volume(self, name: str, reason: str, force: bool, remedy: str) -> None:
        """No host can attach between the look and the closing."""
        self.steer(name)
        try:
            self.call("laneway_bdev_close", name=name, reason=reason, unless_attached=not force)
        except RpcError as error:
            if error.code == -errno.EISCONN:
                raise RequestError(HTTPStatus.CONFLICT, f"{error}; {remedy}") from error
            # It was not open, or its last flush failed. Its data is going in either case.
        if self.ceph:
            self.closed_elsewhere.add(name)
            self.service.peers.close_everywhere(self.ceph, name, force, remedy)

    def sweep(self) -> None:
        if self.ceph:
            with suppress(LanewayError, OSError):
                self.ceph.sweep()
        for pool, files in self.files.items():
            with suppress(LanewayError, OSError):  # then its watcher does that later
                watcher.sweep(self.catalog, pool, files)

    def measure_owed(self) -> None:
        """A new file is owed all of its size, until the target has filled its holes."""
        entry = self.catalog.entries.get(self.progress.volume)
        if (
            entry
            and entry.volume.owed_bytes
            and entry.volume.file in self.files.get(entry.pool, ())
        ):
            with suppress(LanewayError, OSError):
                watcher.measure_owed(self.catalog, entry.pool, entry.volume)

    def finish(self) -> list[str]:
        service = self.service
        self.claims.close()
        with service.sources.reconciling:
            service.sources.steered -= self.steered
        try:
            # A connection of its own, on which no answer that came too late can be waiting.
            with service.connect() as rpc:
                unfinished = service.converge(rpc, self.touched) if self.touched else []
            if self.ceph:
                unfinished += service.peers.share(self.closed_elsewhere, self.touched)
            self.sweep()
            self.measure_owed()
        finally:
            with self.catalog.lock:
                service.running.remove(self.progress)
                self.catalog.has_other_space |= not self.touched
                for pool, files in self.files.items():
                    pool.busy_files -= files
        return unfinished


def reserve(descriptor: int, start: int, size_bytes: int) -> None:
    """Not os.posix_fallocate, which writes to every block where the filesystem cannot reserve."""
    if (
        LIBC.fallocate(descriptor, 0, ctypes.c_int64(start), ctypes.c_int64(size_bytes))
        and (code := ctypes.get_errno()) != errno.EOPNOTSUPP
    ):
        raise OSError(code, os.strerror(code))


@contextmanager
def running(
    service: Service,
    kind: str,
    name: str,
    tenant: str | None,
    also: str | None = None,
    pool: Pool | None = None,
) -> Iterator[Job]:
    """It has those volumes' data to itself. `pool` is for a volume that is yet to be made."""
    with service.catalog.jobs.take(filter(None, (name, also)), kind), service.connect() as rpc:
        job = Job(service, rpc, Progress(kind, name, tenant))
        with service.catalog.lock:
            service.running.append(job.progress)
        try:
            entry = service.catalog.entries.get(name)
            pool = entry.pool if entry else pool
            job.ceph = pool.reached() if pool and pool.table.rbd else None
            with job.ceph.turn() if job.ceph else nullcontext():
                yield job
        except (OSError, RpcError) as error:
            if (error.errno if isinstance(error, OSError) else -error.code) not in FULL_CODES:
                raise
            problem = f"the pool has no room for that {kind}, or its filesystem no file so large"
            raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, problem) from error
        finally:
            unfinished = job.finish()
        raise_if_any(unfinished)
