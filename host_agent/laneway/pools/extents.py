"""Reflinks, and how much of a file is its own."""

import errno
import fcntl
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

FICLONE, FS_IOC_FIEMAP = 0x40049409, 0xC020660B
FIEMAP_FLAG_SYNC = 1
EXTENT_LAST, EXTENT_UNWRITTEN, EXTENT_SHARED = 0x1, 0x800, 0x2000
HEADER, EXTENT = struct.Struct("=QQIII4x"), struct.Struct("=Q8xQ16xI12x")
EXTENTS_PER_CALL = 4096
RUN_BYTES = 128 << 10  # XFS copies shared blocks in aligned runs of this size


def reflink(source: int, destination: int) -> None:
    fcntl.ioctl(destination, FICLONE, source)


def has_reflinks(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as first, tempfile.TemporaryFile(dir=folder) as second:
        try:
            reflink(first.fileno(), second.fileno())
        except OSError as error:
            if error.errno in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY, errno.ENOSYS):
                return False
            raise
    return True


def extents(descriptor: int, size_bytes: int) -> Iterator[tuple[int, int, int]]:
    """Each one's start, length and flags."""
    buffer, start = bytearray(HEADER.size + EXTENTS_PER_CALL * EXTENT.size), 0
    while start < size_bytes:
        HEADER.pack_into(
            buffer,
            0,
            start,
            size_bytes - start,
            FIEMAP_FLAG_SYNC * (not start),
            0,
            EXTENTS_PER_CALL,
        )
        fcntl.ioctl(descriptor, FS_IOC_FIEMAP, buffer)
        count = HEADER.unpack_from(buffer)[3]
        found = list(EXTENT.iter_unpack(buffer[HEADER.size : HEADER.size + count * EXTENT.size]))
        yield from found
        if not found or found[-1][2] & EXTENT_LAST:
            return
        start = found[-1][0] + found[-1][1]


def owed_bytes(descriptor: int, size_bytes: int, once_cloned: bool = False) -> int:
    """What writing all of it could take from its filesystem. Clones share no unwritten block."""
    own_bytes = run_start = run_end = 0
    needed = EXTENT_UNWRITTEN * once_cloned

    def whole_runs() -> int:
        end = size_bytes if run_end >= size_bytes else run_end - run_end % RUN_BYTES
        return max(end - (run_start + -run_start % RUN_BYTES), 0)

    for start, length, flags in extents(descriptor, size_bytes):
        if flags & (EXTENT_SHARED | needed) != needed:
            continue
        if start > run_end:
            own_bytes += whole_runs()
            run_start = start
        run_end = start + length
    return size_bytes - own_bytes - whole_runs()
