"""SPDK's user-space driver on an emulated SSD, behind an IOMMU that refuses unregistered memory."""

import re
from contextlib import closing

import pytest

from laneway.config.plugin_backends import is_built
from support import guest as linux
from support.bdevs import DATA, call, on_bdev, settings
from support.guest_target import MODULES, MOUNT_ROOT, serving
from support.library import exercise
from support.target import TENANTS, Target

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not is_built("spdk"), reason="NOT RUN: the spdk backend was not built"),
    *linux.NEEDS,
]
ADDRESS = "0000:00:09.0"
OPTIONS = (
    "-machine q35 -cpu max -m 2048 -device intel-iommu,intremap=on "
    "-virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap "
    "-device nvme,drive=ssd,serial=ssd,addr=9 -drive if=none,id=ssd,format=raw,file={}"
)


def test_an_ssd_under_vfio_stores_what_hosts_write(folder, tmp_path):
    with (ssd := folder / "ssd.img").open("wb") as file:
        file.truncate(64 << 20)
    attach = call("bdev_nvme_attach_controller", name="ssd", trtype="PCIe", traddr=ADDRESS)
    tables = on_bdev("ssdn1") + TENANTS
    target = Target(folder, tables, [0], ["0.0.0.0"], settings(folder, [attach]))
    text = target.config.read_text().replace(f":{target.port}", ":4420")
    target.config.write_text(re.sub(r'"(run|state)"', '"/run/laneway"', text))
    options = OPTIONS.format(ssd).split()
    with closing(
        linux.Guest(tmp_path, {}, modules=[*MODULES, "overlay"], options=options)
    ) as guest:
        guest.wait()
        guest.run(MOUNT_ROOT)
        guest.run(
            # SPDK makes a socket there while it reads its file.
            "mkdir /tmp/upper /tmp/work; mount -t overlay none /mnt/var/tmp "
            "-o lowerdir=/mnt/var/tmp,upperdir=/tmp/upper,workdir=/tmp/work; "
            "echo 256 >/proc/sys/vm/nr_hugepages; "
            f"echo vfio-pci >/sys/bus/pci/devices/{ADDRESS}/driver_override; "
            f"echo {ADDRESS} >/sys/bus/pci/drivers_probe"
        )
        with serving(guest, target):
            exercise(f"nvme+tcp://127.0.0.1:{guest.forwarded_port}/scratch", DATA)
    assert ssd.read_bytes().startswith(DATA)
