"""Keeps the records true: judges what paths lead to, makes new files, and notes what is served."""

import os
from collections.abc import Iterable

from laneway.config.schema import Volume
from laneway.daemon.observed import Facts
from laneway.machine.probe import Prober
from laneway.state.records import Record, Records
from laneway.state.verdicts import Judge, Verdict, WithheldError

PATIENCE_S = 1
Verdicts = dict[str, Verdict | WithheldError]


def judge_all(
    judge: Judge, prober: Prober, volumes: Iterable[Volume], patience_s: float = PATIENCE_S
) -> Verdicts:
    stored = [volume for volume in volumes if volume.source]
    found = prober.look((volume.path for volume in stored if volume.path), patience_s)
    verdicts: Verdicts = {}
    for volume in stored:
        try:
            verdicts[volume.name] = judge.judge(
                volume, found.get(volume.path) if volume.path else None
            )
        except WithheldError as error:
            verdicts[volume.name] = error
    return verdicts


def commit(
    records: Records,
    prober: Prober,
    volumes: Iterable[Volume],
    verdicts: Verdicts,
    patience_s: float = PATIENCE_S,
) -> None:
    """Afterwards, the disk knows the data of each volume that may open. The rest are withheld."""
    allowed = [
        (volume, each)
        for volume in volumes
        if isinstance(each := verdicts.get(volume.name), Verdict)
    ]
    for volume, verdict in allowed:
        record = verdict.record
        records.name(record, volume)
        record.block_size = verdict.block_size
        record.was_made |= verdict.needs_file
    records.save()  # so a file that we make is known as ours, whenever we are killed
    made = prober.look(
        (each.found.path for _, each in allowed if each.found and each.needs_file),
        patience_s,
        create=True,
    )
    for volume, verdict in allowed:
        found = (
            made.get(verdict.found.path) if verdict.found and verdict.needs_file else verdict.found
        )
        if found and not found.errno:
            records.bind(verdict.record, found.backing)
        elif volume.path:
            cause = os.strerror(found.errno) if found else "its filesystem does not answer"
            verdicts[volume.name] = WithheldError(f"cannot create {volume.path}: {cause}")
    records.save()


def note_served(records: Records, record: Record, volume: Volume, facts: Facts) -> None:
    if (
        facts["condition"] == "cut_short"
        and record.backing == facts["backing"]
        and record.damage == "none"
    ):
        record.damage = "cut short"
    if facts["available"] and record.backing in (None, facts["backing"]):
        records.name(record, volume)
        records.bind(record, facts["backing"])
        record.was_served, record.damage = True, "none"
        record.size_bytes, record.block_size = facts["size_bytes"], facts["block_size"]
