"""The target inside a guest, on emulated NICs: virtio with RSS and offloads, and Intel's.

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
from support.devices import raw_socket
from support.guest_target import INSIDE, MODULES, MOUNT_ROOT, serving
from support.ports import NEEDS, port, verified_io
from support.target import LANEWAY, TENANTS, Target, volume

pytestmark = [*linux.NEEDS, *NEEDS, pytest.mark.long, pytest.mark.timeout(900)]
ADDRESS = "0000:00:09.0"
NIC = f"/sys/bus/pci/devices/{ADDRESS}"
OPTIONS = (
    "-machine q35 -cpu max -m 3072 -device intel-iommu,intremap=on,device-iotlb=on "
    "-virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap "
)
# QEMU's RSS can stall a tap's queue once a receive ring has been full, so the load fits the rings.
VIRTIO = (
    "-netdev tap,id=nic,ifname=lab,script=no,downscript=no,queues=2 "
    "-device virtio-net-pci,netdev=nic,addr=9,romfile=,mq=on,rss=on,vectors=6,"
    "rx_queue_size=1024,disable-legacy=on,iommu_platform=on,ats=on"
)
# Two 82574Ls. Like Intel's larger NICs, they give sent frames back only when their ring fills.
INTEL = (
    "-netdev tap,id=nic,ifname=lab,script=no,downscript=no "
    "-device e1000e,netdev=nic,addr=9,romfile= "
    "-netdev tap,id=inner,ifname=inner,script=no,downscript=no "
    "-device e1000e,netdev=inner,addr=a,romfile="
)
SECOND_ADDRESS = "0000:00:0a.0"
FRAME_START = bytes.fromhex("020000000002 020000000001 88b6")


@pytest.fixture
def guest(request, tmp_path):
    options = (OPTIONS + getattr(request, "param", VIRTIO)).split()
    with (
        closing(Namespace()) as hosts,
        hosts.entered(),
        closing(linux.Guest(tmp_path, {}, modules=MODULES, options=options)) as guest,
    ):
        guest.wait()
        run(f"ip link set {veth.INTERFACE} up")
        veth.give_address(hosts, veth.HOST)
        guest.run(MOUNT_ROOT)
        guest.run("echo 256 >/proc/sys/vm/nr_hugepages")
        yield guest


def in_guest(target):
    target.config.write_text(re.sub(r'"(run|state)"', '"/run/laneway"', target.config.read_text()))
    return target


def configured(folder, device):
    return in_guest(Target(folder, volume() + port(device) + TENANTS, [0, 1], [veth.TARGET]))


def exercised(guest, target, queue_count=2):
    verified_io(target.url(), "--numjobs", 8, "--size", "16M", size="16k", runtime=3)
    status = json.loads(guest.run(f"{INSIDE} {LANEWAY} status --json"))["ports"][0]
    assert (status["malformed_frames"], status["unsent_frames"]) == (0, 0)
    assert status["queues"] == queue_count
    return status


def bind_to_vfio(guest, address):
    nic = f"/sys/bus/pci/devices/{address}"
    guest.run(
        f"[ ! -e {nic}/driver ] || echo {address} >{nic}/driver/unbind; "
        f"echo vfio-pci >{nic}/driver_override; echo {address} >/sys/bus/pci/drivers_probe"
    )


def test_a_nic_under_vfio_uses_rss_offloads_and_hugepages(guest, folder):
    target = configured(folder, ADDRESS)
    status, advice = guest.attempt(f"{INSIDE} {LANEWAY} doctor {target.config}")
    assert (status, f"{ADDRESS} is bound to virtio-pci; run" in advice) == (1, True)
    bind_to_vfio(guest, ADDRESS)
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


@pytest.mark.parametrize("guest", [INTEL], indirect=True, ids=["intel"])
def test_an_intel_nic_ends_tcp(guest, folder):
    bind_to_vfio(guest, ADDRESS)
    target = configured(folder, ADDRESS)
    with serving(guest, target):
        assert exercised(guest, target, queue_count=1)["checksum_offload"]


@pytest.mark.parametrize("guest", [INTEL], indirect=True, ids=["intel"])
def test_intel_nics_forward_more_frames_than_their_rings_hold(guest, folder):
    tables = volume() + TENANTS + '[[link]]\nhost_port = "outer"\ntarget_port = "inner"\n'
    for name, address in ("outer", ADDRESS), ("inner", SECOND_ADDRESS):
        bind_to_vfio(guest, address)
        tables += port(address, name=name, addresses=[])
    run("ip link set inner up")
    target = in_guest(Target(folder, tables, [0]))
    with serving(guest, target), raw_socket("lab") as near, raw_socket("inner") as far:
        for first in range(0, 6400, 32):
            frames = [FRAME_START + number.to_bytes(60) for number in range(first, first + 32)]
            for source, sink in (near, far), (far, near):
                sink.settimeout(60)
                for frame in frames:
                    source.send(frame)
                for frame in frames:
                    while sink.recv(2048) != frame:
                        pass
