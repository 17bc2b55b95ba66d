"""What has been served: each volume's data, with the identifiers and tenants that go with it.

This is a stored format: an SQLite database, whose user_version is FORMAT_VERSION.
"""

from pathlib import Path
from typing import Literal
from uuid import UUID, uuid4

from pydantic import BaseModel

from laneway.config.schema import Volume
from laneway.state import identity
from laneway.state.database import Database

FILE_NAME = "volumes.db"
FORMAT_VERSION = 1
TABLES = ("volume (number INTEGER PRIMARY KEY, record TEXT)",)
IN_MEMORY = "memory"  # the backing of an SPDK bdev that keeps nothing


class Record(BaseModel):
    number: int | None = None  # its row
    is_kept: bool = False  # or it is only a draft
    name: str
    is_current: bool = True  # false once the name has left its file, or gone to other data
    config_path: str  # of that file, as several may share a state_dir
    source: str  # a path, a bdev or an image
    backing: str | None = None  # what that led to, once it is known
    was_served: bool = False
    size_bytes: int = 0
    block_size: int | None = None
    uuid: UUID
    nguid: UUID
    tenants: list[str] = []
    was_made: bool = False  # by laneway, which therefore reserves its space
    damage: Literal["none", "cut short", "accepted"] = "none"


class Records:
    """A copy in memory, whose changes reach the disk at `save`."""

    def __init__(self, state_dir: Path, config_path: Path, target_identity: UUID) -> None:
        self.database = Database(state_dir / FILE_NAME, FORMAT_VERSION, TABLES)
        self.identity = target_identity
        self.config_path = str(config_path.absolute())
        self.all: list[Record] = []
        self.stored: dict[int | None, str] = {}
        with self.database.reading() as database:
            self.is_new = not database
            for number, text in (
                database.execute("SELECT number, record FROM volume") if database else ()
            ):
                self.stored[number] = text
                self.all.append(Record.model_validate_json(text))
                self.all[-1].number, self.all[-1].is_kept = number, True
        self.current = {record.name: record for record in self.all if record.is_current}
        self.by_backing = {
            record.backing: record
            for record in self.all
            if record.backing and is_unique(record.backing)
        }
        self.by_source = {record.source: record for record in self.all}
        self.used_names = {record.name for record in self.all}
        self.served_uuids = {record.uuid for record in self.all if record.was_served}

    def save(self) -> None:
        texts = [
            (record, record.model_dump_json(exclude={"number", "is_kept"})) for record in self.all
        ]
        changed = [
            (record, text) for record, text in texts if self.stored.get(record.number) != text
        ]
        if not changed and not self.is_new:
            return
        with self.database.writing() as database:
            for record, text in changed:
                row = database.execute("REPLACE INTO volume VALUES (?, ?)", (record.number, text))
                record.number = row.lastrowid
                self.stored[record.number] = text
        self.is_new = False

    def draft(self, volume: Volume) -> Record:
        """For data that has no record yet. It is not kept until it is given to `name`."""
        is_first = volume.name not in self.used_names
        uuid = identity.first_uuid_of(volume.name, self.identity) if is_first else uuid4()
        return Record(
            name=volume.name,
            config_path=self.config_path,
            source=volume.source or "",
            uuid=uuid,
            nguid=uuid,
        )

    def name(self, record: Record, volume: Volume) -> None:
        """Makes it that volume's."""
        if (before := self.current.get(volume.name)) is not record:
            if before:
                self.retire(before)
            self.retire(record)
            if not record.is_kept:
                record.is_kept = True
                self.all.append(record)
        record.name, record.is_current, record.config_path = volume.name, True, self.config_path
        record.source = volume.source or ""
        record.tenants = volume.tenants or record.tenants
        if volume.uuid and volume.uuid != record.uuid:
            record.uuid = record.nguid = volume.uuid
        record.nguid = volume.nguid or record.nguid
        self.current[volume.name] = self.by_source[record.source] = record
        self.used_names.add(volume.name)

    def bind(self, record: Record, backing: str | None) -> None:
        if self.by_backing.get(record.backing or "") is record:
            del self.by_backing[record.backing or ""]
        if backing and is_unique(backing):
            if other := self.by_backing.get(backing):
                other.backing = "lost"
            self.by_backing[backing] = record
        record.backing = backing

    def retire(self, record: Record) -> None:
        if self.current.get(record.name) is record:
            del self.current[record.name]
        record.is_current = False

    def retire_all_but(self, names: set[str]) -> None:
        for record in list(self.current.values()):
            if record.config_path == self.config_path and record.name not in names:
                self.retire(record)

    def inherit(self, volumes: list[Volume]) -> None:
        """From a release that kept no records: each has been served, as it is written now."""
        for volume in volumes:
            record = self.draft(volume)
            record.was_served, record.block_size = True, volume.block_size or 512
            self.name(record, volume)


def is_unique(backing: str) -> bool:
    """Some of SPDK's bdevs have nothing to tell them apart by."""
    return ":" in backing


def open_records(
    state_dir: Path, config_path: Path, volumes: list[Volume], to_write: bool
) -> Records:
    """The records come before the identity, so an identity without them is an older release's."""
    has_identity = (state_dir / identity.IDENTITY_FILE_NAME).exists()
    if to_write and not has_identity:
        Records(state_dir, config_path, uuid4()).save()
    known = identity.load_identity(state_dir) if has_identity or to_write else uuid4()
    records = Records(state_dir, config_path, known)
    if records.is_new and has_identity:
        records.inherit([volume for volume in volumes if volume.source])
    if to_write:
        records.save()
    return records
