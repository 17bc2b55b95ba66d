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
OPERATIONS = "read", "write", "allocate", "sync", "report"


class VolatileDisk:
    """See tests/disk/volatile_disk.c."""

    def __init__(self, mount_point, size_bytes=DISK_BYTES):
        if os.geteuid() != 0 or not Path("/dev/fuse").exists() or not PROGRAM.exists():
            pytest.skip("NOT RUN: the volatile disk needs root, /dev/fuse and libfuse3-dev")
        mount_point.mkdir()
        self.mount_point, self.image = mount_point, mount_point / "image"
        self.process = subprocess.Popen([PROGRAM, mount_point, str(size_bytes)])
        wait_until(lambda: self.process.poll() is not None or self.image.exists())
        assert self.image.exists()

    def close(self):
        for operation in OPERATIONS:
            self._set(f"{operation}.stall", 0)
        self.process.terminate()
        self.process.wait(60)

    def volume(self, name="scratch", **keys):
        return volume(name, "file", path=str(self.image), size=None, block_size=BLOCK_BYTES, **keys)

    def _set(self, name, value):
        os.setxattr(self.mount_point, f"user.{name}", struct.pack("i", value))

    def cut_power(self):
        self._set("power_cut", 1)

    def set_error(self, operation, error):
        self._set(f"{operation}.error", error)

    def fail_once(self, operation, error):
        self._set(f"{operation}.once", error)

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
        self._set(f"{operation}.stall", 1)
        try:
            yield
        finally:
            self._set(f"{operation}.stall", 0)


def run(*command):
    return subprocess.check_output([str(word) for word in command], text=True).strip()


def sparse_file(path, size_bytes):
    with path.open("ab") as file:
        file.truncate(size_bytes)
    return path


def allocated_bytes(path):
    return path.stat().st_blocks * 512


MAKERS = {
    "ext4": ["mkfs.ext4", "-qF", "-b", BLOCK_BYTES, "-m", 0],
    "xfs": ["mkfs.xfs", "-qf"],
    "btrfs": ["mkfs.btrfs", "-qf", "--mixed"],
}
LEAST_XFS_BYTES = 300 << 20


def make_filesystem(image, kind="ext4"):
    if kind not in Path("/proc/filesystems").read_text().split() and subprocess.call(
        ["modprobe", "-q", kind]
    ):
        pytest.skip(f"NOT RUN: this kernel has no {kind}")
    run(*MAKERS[kind], image)
    return image


@contextmanager
def loop_device(image, *options):
    device = run("losetup", "--find", "--show", *options, image)
    try:
        yield Path(device)
    finally:
        run("losetup", "--detach", device)


@contextmanager
def mounted(image, mount_point, options="loop"):
    mount_point.mkdir(exist_ok=True)
    run("mount", "-o", options, image, mount_point)
    try:
        yield mount_point
    finally:
        run("umount", "--lazy", mount_point)


def small_filesystem(mount_point, size_bytes, kind="ext4"):
    """On a loop device. Needs root."""
    image = sparse_file(mount_point.with_suffix(f".{kind}"), size_bytes)
    return mounted(make_filesystem(image, kind), mount_point)


@contextmanager
def frozen(mount_point):
    run("fsfreeze", "--freeze", mount_point)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", mount_point)
