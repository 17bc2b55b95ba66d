"""One opening of a pool on Ceph. Any call may wait for the cluster.

Targets take turns at changing it. A turn runs out if its target dies, and a change is stored only
over the version that its turn began with, so a target that was merely slow undoes nobody's work.
"""

import errno
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from uuid import UUID, uuid4

from pydantic import ValidationError

from laneway.config.schema import Pool
from laneway.errors import LanewayError, RequestError
from laneway.pools.ceph.client import CephError, Client
from laneway.pools.ceph.images import Images
from laneway.pools.ceph.records import FORMAT_VERSION, Fate, Header, Records
from laneway.pools.records import PoolVolume

RECORDS_NAME, LOCK_NAME = "laneway.pool", "laneway.turn"
MAX_RECORDS_BYTES = 32 << 20
MAX_IMAGES = 256  # volumes and snapshots. Each is a Ceph client of its own, in every target
TURN_S, TURN_PATIENCE_S, TURN_POLL_S = 15, 25, 0.01


def meeting_name(uuid: UUID) -> str:
    """As the rbd backend has it."""
    return f"laneway.{uuid}"


class CephStore:
    def __init__(
        self, table: Pool, known: UUID | None, follow: Callable[["CephStore"], None]
    ) -> None:
        """`follow` is called whenever `records` has changed."""
        self.table, self.known, self.follow = table, known, follow
        self.client = Client(table)
        self.images = Images(self.client)
        self.records, self.version = Records(version=FORMAT_VERSION, uuid=uuid4()), 0
        self.reading, self.turn_lock = threading.Lock(), threading.RLock()
        self.turn_version: int | None = None
        self.written_version = self.told_version = (
            0  # of our latest change; that the others have followed
        )
        if not known:
            self.client.replace(RECORDS_NAME, None, self.records.model_dump_json().encode())

    def _parse(self, data: bytes) -> Records:
        try:
            if Header.model_validate_json(data).version > FORMAT_VERSION:
                raise LanewayError(
                    f"{self.table.place} is from a later release of laneway; use that one"
                )
            return Records.model_validate_json(data)
        except ValidationError as error:
            raise LanewayError(
                f"the object {RECORDS_NAME} in {self.table.place} is damaged; restore it"
            ) from error

    def _take(self, records: Records, version: int) -> None:
        self.records, self.known = records, records.uuid
        self.follow(self)
        self.version = version

    def refresh(self) -> None:
        remedy = f"to do without its volumes, run `laneway pool forget {self.table.name}`"
        with self.reading:
            while (found := self.client.look(RECORDS_NAME)) and found[0] != self.version:
                version, data = self.client.read(RECORDS_NAME, min(found[1], MAX_RECORDS_BYTES))
                if version != found[0]:
                    continue
                if self.known not in (None, (records := self._parse(data)).uuid):
                    raise LanewayError(
                        f"{self.table.place} holds another pool than it did before; {remedy}"
                    )
                self._take(records, version)
                return
        if not found:
            raise LanewayError(
                f"{self.table.place} has no {RECORDS_NAME}, although it was a pool before; {remedy}"
            )

    def _busy(self) -> RequestError:
        problem = (
            f'pool "{self.table.name}" is busy with another command, or Ceph is slow; try again'
        )
        return RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem)

    @contextmanager
    def _locked(self, deadline_s: float) -> Iterator[None]:
        cookie = secrets.token_hex(8)
        while not self.client.lock(LOCK_NAME, cookie, TURN_S):
            if time.monotonic() > deadline_s:
                raise self._busy()
            time.sleep(TURN_POLL_S)
        try:
            self.refresh()
            self.turn_version = self.version
            yield
        finally:
            self.turn_version = None
            with suppress(CephError):
                self.client.unlock(LOCK_NAME, cookie)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The records are the latest, and nobody else changes them. It may be nested."""
        deadline_s = time.monotonic() + TURN_PATIENCE_S
        if not self.turn_lock.acquire(timeout=TURN_PATIENCE_S):
            raise self._busy()
        try:
            if self.turn_version is not None:
                yield
            else:
                with self._locked(deadline_s):
                    yield
        except CephError as error:
            is_full = error.code in (errno.ENOSPC, errno.EDQUOT)
            status = HTTPStatus.INSUFFICIENT_STORAGE if is_full else HTTPStatus.SERVICE_UNAVAILABLE
            raise RequestError(status, f'pool "{self.table.name}": {error}') from error
        finally:
            self.turn_lock.release()

    def change(self, **fields: object) -> None:
        """Within a turn."""
        with self.reading:
            records = self.records.model_copy(update=fields)
            if len(data := records.model_dump_json().encode()) > MAX_RECORDS_BYTES:
                raise RequestError(
                    HTTPStatus.INSUFFICIENT_STORAGE,
                    f'pool "{self.table.name}" has no room for more records',
                )
            assert self.turn_version is not None
            if not (version := self.client.replace(RECORDS_NAME, self.turn_version, data)):
                raise self._busy()
            self.turn_version = self.written_version = version
            self._take(records, version)

    def commit(
        self,
        put: PoolVolume | None = None,
        drop: UUID | None = None,
        leftovers: Mapping[str, Fate] | None = None,
    ) -> None:
        """What a volume no longer names becomes garbage, and what it names is no draft."""
        volumes = {key: each for key, each in self.records.volumes.items() if key != drop}
        volumes |= {put.uuid: put} if put else {}
        before = self.records.volumes.get(put.uuid if put else drop or UUID(int=0))
        files, uuids = (
            (put.files, {each.uuid for each in put.images.values()}) if put else (set(), set())
        )
        fates = {
            name: fate
            for name, fate in self.records.leftovers.items()
            if fate != "draft" or name not in files
        }
        for image in before.images.values() if before else ():
            fates |= {} if image.file in files else {image.file: "garbage"}
            fates |= {} if image.uuid in uuids else {meeting_name(image.uuid): "meeting"}
        self.change(volumes=volumes, leftovers=fates | dict(leftovers or {}))

    def forget(self, names: Iterable[str]) -> None:
        gone = set(names)
        with self.turn():
            self.change(
                leftovers={
                    key: fate for key, fate in self.records.leftovers.items() if key not in gone
                }
            )

    def _settle_unfinished(self) -> None:
        """Whoever has the turn knows that no command is still at work on them."""
        with self.turn():
            fates, sizes = dict(self.records.leftovers), self.records.sizes()
            for name, fate in self.records.leftovers.items():
                if fate == "draft":
                    fates[name] = "garbage"
                elif fate == "growing":
                    self.images.resize(name, sizes[name])
                    del fates[name]
            if fates != self.records.leftovers:
                self.change(leftovers=fates)

    def _remove(self, name: str, fate: Fate) -> bool:
        try:
            if fate == "meeting":
                self.client.remove(name)
            elif fate != "garbage":
                return False
            elif any(
                file.startswith(f"{name}@") for file in self.records.sizes()
            ) or not self.images.remove(name):
                if "@" not in name:  # only its snapshots are still needed
                    self.images.resize(name, 0)
                return False
        except CephError as error:
            if error.code != errno.ENOENT:
                raise
        return True

    def sweep(self) -> None:
        """Finishes what commands have left, here or at another target."""
        if not {"draft", "growing"}.isdisjoint(self.records.leftovers.values()):
            self._settle_unfinished()
        # Snapshots go before their images, and a clone may be what holds an image back.
        while removed := [
            name
            for name, fate in sorted(
                self.records.leftovers.items(), key=lambda item: "@" not in item[0]
            )
            if self._remove(name, fate)
        ]:
            self.forget(removed)
