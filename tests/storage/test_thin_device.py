"""A device that can discard but cannot write zeroes: a thin volume of the device mapper."""

import re
from contextlib import closing

import pytest

from support import guest as linux
from support.guest_target import INSIDE, MODULES, MOUNT_ROOT, serving
from support.library import Session
from support.storing import noise
from support.target import TENANTS, Target, volume

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(900),
    pytest.mark.needs("dmsetup"),
    *linux.NEEDS,
]
OPTIONS = (
    "-cpu max -m 2048 "
    "-virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap"
)
DMSETUP = f"{INSIDE} dmsetup --noudevsync"


def test_a_discard_frees_a_thin_volumes_space(folder, tmp_path):
    tables = volume(backend="file", size=None, path="/dev/dm-1") + TENANTS
    target = Target(folder, tables, [0], ["0.0.0.0"])
    text = target.config.read_text().replace(f":{target.port}", ":4420")
    target.config.write_text(re.sub(r'"(run|state)"', '"/run/laneway"', text))
    modules = [*MODULES, "brd", "dm-thin-pool"]
    with closing(linux.Guest(tmp_path, {}, modules=modules, options=OPTIONS.split())) as guest:
        guest.wait()
        guest.run(MOUNT_ROOT)
        guest.run(
            f"{DMSETUP} create pool --table '0 16384 thin-pool /dev/ram0 /dev/ram1 128 0'; "
            f"{DMSETUP} message pool 0 'create_thin 0'; "
            f"{DMSETUP} create thin --table '0 8192 thin /dev/dm-0 0'"
        )
        assert guest.run("cat /sys/block/dm-1/queue/write_zeroes_max_bytes") == "0"

        def mapped_bytes():
            return 512 * int(guest.run(f"{DMSETUP} status thin").split()[3])

        url, data = f"nvme+tcp://127.0.0.1:{guest.forwarded_port}/scratch", noise(4 << 20)
        with serving(guest, target), Session(url) as session:
            assert (session.run("write", data, len(data), 0), mapped_bytes()) == (0, len(data))
            assert (session.run("discard", len(data), 0), mapped_bytes()) == (0, 0)
