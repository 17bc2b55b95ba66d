"""Disks to put under a file volume: one that loses power, fails and stalls, and a small one."""

import os
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.target import BUILD, volume, wait_until

PROGRAM = BUILD / "tests/disk/volatile-disk"
# FUSE does not state its alignment, so the target uses O_DIRECT only with blocks of this size.
BLOCK_BYTES = 4096
DISK_BYTES = 6 << 20
OPERATIONS = "read", "write", "allocate", "sync"


class VolatileDisk:
    """See tests/disk/volatile_disk.c."""

    def __init__(self, mount_point):
        if os.geteuid() != 0 or not Path("/dev/fuse").exists() or not PROGRAM.exists():
            pytest.skip("NOT RUN: the volatile disk needs root, /dev/fuse and libfuse3-dev")
        mount_point.mkdir()
        self.mount_point, self.image = mount_point, mount_point / "image"
        self.process = subprocess.Popen([PROGRAM, mount_point, str(DISK_BYTES)])
        wait_until(lambda: self.process.poll() is not None or self.image.exists())
        assert self.image.exists()

    def close(self):
        for operation in OPERATIONS:
            self._order(f"{operation}.stall", 0)
        self.process.terminate()
        self.process.wait(60)

    def volume(self, name="scratch", **keys):
        return volume(name, "file", path=str(self.image), size=None, block_size=BLOCK_BYTES, **keys)

    def _order(self, name, value):
        os.setxattr(self.mount_point, f"user.{name}", struct.pack("i", value))

    def cut_power(self):
        self._order("power_cut", 1)

    def set_error(self, operation, error):
        self._order(f"{operation}.error", error)

    def stalled_count(self):
        return struct.unpack("i", os.getxattr(self.mount_point, "user.stalled"))[0]

    @contextmanager
    def failing(self, operation, error):
        self.set_error(operation, error)
        try:
            yield
        finally:
            self.set_error(operation, 0)

    @contextmanager
    def stalling(self, operation):
        self._order(f"{operation}.stall", 1)
        try:
            yield
        finally:
            self._order(f"{operation}.stall", 0)


@contextmanager
def small_filesystem(mount_point, size_bytes):
    """ext4, on a loop device. Needs root."""
    image = mount_point.with_suffix(".ext4")
    with image.open("wb") as file:
        file.truncate(size_bytes)
    mount_point.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-b", str(BLOCK_BYTES), "-m", "0", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, mount_point], check=True)
    try:
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
