"""Two targets with one identity and one volume name would look like two paths to one disk."""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterator
from itertools import pairwise

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Config, Volume

FILE_NAME = "volumes.lock"
PLACE_BYTES = 7


def places_of(config: Config) -> dict[int, Volume]:
    return {
        int.from_bytes(hashlib.sha256(volume.name.encode()).digest()[:PLACE_BYTES]): volume
        for volume in config.volume
        if not (volume.nqn and volume.uuid)
    }


def set_lock(descriptor: int, kind: int, start: int, count: int) -> None:
    """It belongs to the open file, which `laneway serve` keeps, and so outlasts an agent."""
    fcntl.fcntl(
        descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, count, 0)
    )


def claim(descriptor: int, config: Config) -> Iterator[Problem]:
    for place, volume in places_of(config).items():
        try:
            set_lock(descriptor, fcntl.F_WRLCK, place, 1)
        except (BlockingIOError, PermissionError):
            yield (
                key_of(volume, "name"),
                f"is in use by another target with the same state_dir, {config.state_dir}, "
                f"so hosts would take {volume.path or 'this'} for that target's volume; "
                "stop it, rename the volume, or set another state_dir",
            )


def release_all_but(descriptor: int, config: Config) -> None:
    for before, after in pairwise([-1, *sorted(places_of(config)), 1 << 8 * PLACE_BYTES]):
        if after - before > 1:
            set_lock(descriptor, fcntl.F_UNLCK, before + 1, after - before - 1)
