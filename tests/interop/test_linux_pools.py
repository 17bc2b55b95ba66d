"""Linux's own host on a pool's volumes."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from support.guest import HOST_LOOPBACK, NEEDS, Guest
from support.linux_host import (
    assert_kernel_is_content,
    checksums,
    fill_tree,
    guest_checksums,
)
from support.pools import command

pytestmark = NEEDS


def connect(guest, printed, disk):
    """By the line that the command printed, but for the address by which the guest reaches us."""
    (line,) = re.findall(r"nvme connect .*", printed)
    guest.run(line.replace("127.0.0.1", HOST_LOOPBACK))
    guest.wait_until(f"[ -b {disk} ]")


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("xfs", marks=[pytest.mark.needs("root"), pytest.mark.long]),
        pytest.param("folder", marks=pytest.mark.long),
    ],
)
def test_a_volume_is_mounted_snapshotted_under_writes_cloned_grown_and_moved(
    serve_pools, folder, kind
):
    tree = fill_tree(folder / "tree")
    target, _ = serve_pools(fast=kind, slow="folder", size_bytes=600 << 20)
    with closing(
        Guest(folder, {"tree": tree}, programs=[Path(shutil.which("resize2fs"))])
    ) as guest:
        guest.wait()
        guest.run("dmesg -c")
        connect(
            guest,
            command(target, "volume create disk --pool fast --size 96M --tenant db").stdout,
            "/dev/nvme0n1",
        )
        guest.run("mkfs.ext4 -q /dev/nvme0n1; mount /dev/nvme0n1 /mnt; cp -r /tree /mnt; sync")
        # A file gets its name, which is its checksum, only once it is durable.
        write_one = (
            "head -c 65536 /dev/urandom | dd of=/mnt/new conv=fsync 2>/dev/null; mv /mnt/new "
            "/mnt/log/$(md5sum </mnt/new | cut -c-32)"
        )
        guest.run(
            f"mkdir /mnt/log; (for i in $(seq 600); do [ -e /tmp/stop ] && break; {write_one}; "
            "done; touch /tmp/done) >/tmp/out 2>&1 &"
        )
        guest.wait_until("[ $(ls /mnt/log | wc -l) -gt 5 ]")
        before = set(guest.run("ls /mnt/log; sync").split())
        command(target, "snapshot create disk then")
        command(target, "volume grow disk --size 128M")
        command(target, "volume move disk --pool slow")
        guest.run("[ ! -e /tmp/done ]; touch /tmp/stop")
        guest.wait_until("[ -e /tmp/done ]")
        guest.wait_until("[ $(cat /sys/block/nvme0n1/size) = 262144 ]")
        guest.run("resize2fs /dev/nvme0n1; umount /mnt; e2fsck -fn /dev/nvme0n1")
        connect(
            guest,
            command(target, "volume create clone --from disk@then --tenant db").stdout,
            "/dev/nvme1n1",
        )
        guest.run(
            "mount /dev/nvme1n1 /mnt; umount /mnt; e2fsck -fn /dev/nvme1n1"
        )  # the first replays its journal
        for disk in "/dev/nvme0n1", "/dev/nvme1n1":
            guest.run(f"mount {disk} /mnt")
            sums = dict(map(str.split, guest.run("cd /mnt/log; md5sum *").splitlines()))
            assert all(digest == name for digest, name in sums.items())
            assert (before <= sums.keys(), guest_checksums(guest)) == (True, checksums(tree))
            guest.run("umount /mnt")
        assert_kernel_is_content(guest)
