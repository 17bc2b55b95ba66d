"""Whether what a volume leads to now may be served, and as which record."""

import errno
import os
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Volume
from laneway.config.values import ANYONE
from laneway.machine.probe import Found
from laneway.state.records import IN_MEMORY, Record, Records
from laneway.units import format_size


class WithheldError(Exception):
    """A mistake in the file refuses all of it. The rest leave one volume unavailable."""

    def __init__(
        self, reason: str, kind: Literal["state", "mistake", "tenants"] = "state", key: str = "path"
    ) -> None:
        super().__init__(reason)
        self.kind, self.key = kind, key

    def problem(self, volume: Volume) -> Problem:
        return key_of(volume, self.key), str(self)


@dataclass
class Verdict:
    record: Record
    found: Found | None  # for a file
    block_size: int | None

    @property
    def needs_file(self) -> bool:
        return bool(self.found and self.found.errno)


def remedies(config_path: str | Path, name: str) -> str:
    target = shlex.join([str(config_path), name])
    return (
        f"bring its data back; or if this is that data, moved or restored, "
        f"run `laneway volume accept {target}`; "
        f"or to start afresh under a new identity, `laneway volume reset {target}`"
    )


class Judge:
    """Of the volumes of one file, one after another. It changes no record."""

    def __init__(self, records: Records, volumes: list[Volume], force: bool) -> None:
        self.records, self.force = records, force
        self.names = {volume.name for volume in volumes if volume.source}
        self.users: dict[str, Volume] = {}  # by backing
        self.promised_bytes: Counter[int | None] = Counter()  # by filesystem

    def _refuse(self, volume: Volume, cause: str) -> WithheldError:
        return WithheldError(
            f"{volume.source} {cause}; {remedies(self.records.config_path, volume.name)}"
        )

    def _find_record(self, volume: Volume, found: Found | None) -> Record:
        own = self.records.current.get(volume.name)
        if found:
            known = self.records.by_backing.get(found.backing)
        else:  # only the target can look, and it will
            known = (
                own
                if own and own.source == volume.source
                else self.records.by_source.get(volume.source or "")
            )
        if known and not known.was_served and known is not own:
            known = None
        if known and known is not own and known.is_current and known.name in self.names:
            raise self._refuse(volume, f'holds the data of volume "{known.name}"')
        if own and own.was_served and known is not own and own.backing != IN_MEMORY:
            if found and found.errno:
                raise self._refuse(volume, "is missing, although it has been served before")
            if own.backing or not found:
                raise self._refuse(volume, "is not what was served under this name before")
        record = known or (own if own and own.backing != IN_MEMORY else self.records.draft(volume))
        if not record.was_served and volume.uuid in self.records.served_uuids:
            problem = (
                "is that of other data, which hosts would take this for; change it, or remove it"
            )
            raise WithheldError(
                f"{problem}; or if this is that data, run `laneway volume accept`", key="uuid"
            )
        return record

    def _check_tenants(self, volume: Volume, record: Record) -> None:
        had, has = set(record.tenants), set(volume.tenants)
        holds_data = record.was_served and record.backing != IN_MEMORY
        if (
            holds_data
            and had
            and has
            and had.isdisjoint(has)
            and ANYONE not in had
            and not self.force
        ):
            whose = ", ".join(f'"{name}"' for name in sorted(had))
            problem = (
                f'{volume.source} holds the data of tenant {whose}, from volume "{record.name}"'
            )
            raise WithheldError(
                f"{problem}; to hand it on, use `laneway reload --force`", "tenants", "tenants"
            )

    def _check_missing(self, volume: Volume, found: Found) -> None:
        if volume.read_only or not volume.size:
            remedy = "correct the path" if volume.read_only else "set size to create it"
            raise WithheldError(f"{found.path} does not exist; {remedy}")
        if not found.writable:
            raise WithheldError(
                f"cannot create a file in {found.path.parent}; make that folder, and writable"
            )

    def _check_alone(self, volume: Volume, found: Found) -> None:
        if (other := self.users.setdefault(found.backing, volume)) is not volume:
            raise WithheldError(f'is also that of volume "{other.name}"; change one', "mistake")

    def _check_present(self, volume: Volume, record: Record, found: Found) -> None:
        if record.was_served and (
            record.damage == "cut short" or found.size_bytes < max(record.size_bytes, 1)
        ):
            raise self._refuse(
                volume, "has been cut short" if found.size_bytes else "has been emptied"
            )
        if not found.writable and not volume.read_only:
            raise WithheldError(
                f"no permission to write {found.path}; change its mode or owner, or its mount"
            )

    def _check_size(self, volume: Volume, found: Found, block_size: int) -> None:
        present, size = found.size_bytes, max(found.size_bytes, volume.size or 0)
        if size > present and (volume.read_only or found.is_device):
            what = "the device" if found.is_device else "read-only"
            raise WithheldError(f"{what} {found.path} cannot grow; remove size", "mistake", "size")
        if not size and found.is_device:
            raise WithheldError(f"{found.path} has no medium")
        if not size or size % block_size:
            grown = (size // block_size + 1) * block_size
            problem = f"{found.path} has {size} bytes, not a whole number of blocks"
            raise WithheldError(
                f"{problem}; set size to {grown} or more to grow it", "mistake", "size"
            )

    def check_space(self, volume: Volume, found: Found) -> None:
        """For a volume that is to be reserved."""
        needed = max((volume.size or 0) - found.size_bytes, 0)
        left = (found.free_bytes or 0) - self.promised_bytes[found.filesystem]
        if needed and found.free_bytes is not None and needed > left:
            raise WithheldError(
                f"{found.path} needs {format_size(needed)} more, and "
                f"its filesystem has {format_size(left)} left; "
                "free some space, lower size, or set thin = true",
                "mistake",
                "size",
            )
        self.promised_bytes[found.filesystem] += needed

    def judge(self, volume: Volume, found: Found | None) -> Verdict:
        if volume.path and not found:
            raise WithheldError(f"{volume.path} does not answer")
        if found and found.errno in (errno.ENOTBLK, errno.EISDIR):
            raise WithheldError(
                f"{found.path} is neither a file nor a block device; name one", "mistake"
            )
        if found and found.errno not in (0, errno.ENOENT):
            problem = f"cannot reach {found.path}: {os.strerror(found.errno)}"
            raise WithheldError(f"{problem}; correct the path or its permissions")
        if found and not found.errno:
            self._check_alone(volume, found)
        record = self._find_record(volume, found)
        self._check_tenants(volume, record)
        verdict = Verdict(
            record,
            found,
            volume.block_size or record.block_size or (found.block_size if found else None),
        )
        if found:
            if found.errno:
                self._check_missing(volume, found)
            else:
                self._check_present(volume, record, found)
            self._check_size(volume, found, verdict.block_size or 512)
            if is_reserved(volume, record.was_made or verdict.needs_file):
                self.check_space(volume, found)
        return verdict


def is_reserved(volume: Volume, was_made: bool) -> bool:
    return was_made if volume.thin is None else not volume.thin
