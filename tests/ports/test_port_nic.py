"""The target inside a guest, on an emulated NIC that has queues, RSS and offloads.

The guest runs this machine's own files, which it sees read-only. The host is this machine's kernel.
"""

import json
import re
import subprocess
from contextlib import closing

import pytest

from laneway.lab import veth
from laneway.lab.namespaces import Namespace, run
from support import guest as linux
from support.guest_target import INSIDE, MODULES, MOUNT_ROOT, serving
from support.ports import NEEDS, port, verified_io
from support.target import LANEWAY, TENANTS, Target, volume

pytestmark = [*linux.NEEDS, *NEEDS, pytest.mark.long, pytest.mark.timeout(900)]
ADDRESS = "0000:00:09.0"
NIC = f"/sys/bus/pci/devices/{ADDRESS}"
OPTIONS = (
    "-machine q35 -cpu max -m 3072 -device intel-iommu,intremap=on,device-iotlb=on "
    "-virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap "
    "-netdev tap,id=nic,ifname=lab,script=no,downscript=no,queues=2 "
    "-device virtio-net-pci,netdev=nic,addr=9,romfile=,mq=on,rss=on,vectors=6,"
    "disable-legacy=on,iommu_platform=on,ats=on"
)


@pytest.fixture
def guest(tmp_path):
    with (
        closing(Namespace()) as hosts,
        hosts.entered(),
        closing(linux.Guest(tmp_path, {}, modules=MODULES, options=OPTIONS.split())) as guest,
    ):
        guest.wait()
        run(f"ip link set {veth.INTERFACE} up")
        veth.give_address(hosts, veth.HOST)
        guest.run(MOUNT_ROOT)
        guest.run("echo 256 >/proc/sys/vm/nr_hugepages")
        yield guest


def configured(folder, device):
    target = Target(folder, volume() + port(device) + TENANTS, [0, 1], [veth.TARGET])
    target.config.write_text(re.sub(r'"(run|state)"', '"/run/laneway"', target.config.read_text()))
    return target


def exercised(guest, target):
    verified_io(target.url(), "--numjobs", 8, "--size", "16M", runtime=3)
    status = json.loads(guest.run(f"{INSIDE} {LANEWAY} status --json"))["ports"][0]
    assert (status["queues"], status["malformed_frames"], status["unsent_frames"]) == (2, 0, 0)
    return status


def test_a_nic_under_vfio_uses_rss_offloads_and_hugepages(guest, folder):
    target = configured(folder, ADDRESS)
    status, advice = guest.attempt(f"{INSIDE} {LANEWAY} doctor {target.config}")
    assert (status, f"{ADDRESS} is bound to virtio-pci; run" in advice) == (1, True)
    guest.run(
        f"echo {ADDRESS} >{NIC}/driver/unbind; echo vfio-pci >{NIC}/driver_override; "
        f"echo {ADDRESS} >/sys/bus/pci/drivers_probe"
    )
    with serving(guest, target):
        status = exercised(guest, target)
        assert int(guest.run("awk '/HugePages_Free/ {print $2}' /proc/meminfo")) < 256
    assert (status["checksum_offload"], status["segmentation_offload"]) == (True, True)
    (link,) = json.loads(subprocess.check_output(["ip", "-json", "-stats", "link", "show", "lab"]))
    received = link["stats64"]["rx"]
    assert received["bytes"] / received["packets"] > link["mtu"] + 14


def test_af_xdp_takes_each_queue_of_a_nic(guest, folder):
    name = guest.run(f"ls {NIC}/virtio*/net")
    guest.run(f"ip link set {name} up")
    target = configured(folder, f"af_xdp:{name}")
    with serving(guest, target):
        exercised(guest, target)
        counts = guest.run(f"{INSIDE} ethtool -S {name}")
    assert len(re.findall(r"rx\D*\d_xdp_redirects: [1-9]", counts)) == 2, counts
