"""The node plug-in in the Linux guest, whose part the test plays where a kubelet would."""

import re
import time
from contextlib import closing, contextmanager

import pytest

from support import ceph
from support import guest as linux
from support import kubernetes as k
from support.csi import INSIDE, Machine, cluster_with_chart, node_arguments, serving
from support.kubernetes import DRIVER, TOOLS
from support.pools import MIB, Api, pool_table
from support.reloading import table
from support.target import LANEWAY, wait_until

pytestmark = [*k.NEEDS, *linux.NEEDS, pytest.mark.needs("mkfs.xfs", "blkid")]


@pytest.fixture(scope="module")
def kubernetes():
    with cluster_with_chart() as made:
        for name in "quick", "bulk":
            spec = {"storageClassName": name, "accessModes": ["ReadWriteOnce"]}
            spec["resources"] = {"requests": {"storage": "1"}}
            made.create("PersistentVolumeClaim", name, "default", spec=spec)
        yield made


@contextmanager
def booting(kubernetes, folder, laneway="", api=()):
    """The guest's view of our files is cached, so they are all written before it looks."""
    node = DRIVER, *node_arguments(kubernetes, "guest", "/run/node", laneway)
    with closing(Machine(folder)) as machine:
        machine.prepare()
        machine.start_node = lambda: machine.start("node", *node)
        machine.start_node()
        machine.node_id = machine.call("NodeGetInfo")["nodeId"]
        if not laneway:
            machine.start_controller(kubernetes, folder, *api)
        yield machine


@pytest.fixture
def target(kubernetes, folder, held):
    with serving(kubernetes, folder, pool_table(folder, held)) as served:
        yield served


@pytest.fixture
def machine(kubernetes, target, folder):
    with booting(kubernetes, folder) as booted:
        yield booted


class Volume:
    def __init__(
        self, machine, name, kind="ext4", size_mib=32, claim="bulk", source=None, **parameters
    ):
        parameters |= {
            "csi.storage.k8s.io/pvc/namespace": "default",
            "csi.storage.k8s.io/pvc/name": claim,
        }
        self.machine, self.name = machine, name
        self.use_as(kind)
        self.id = machine.call(
            "CreateVolume",
            name=name,
            parameters=parameters,
            capacity_range={"required_bytes": size_mib * MIB},
            volume_capabilities=[self.capability],
            volume_content_source=source and {"volume": {"volume_id": source.id}},
        )["volume"]["volumeId"]
        self.staging, self.target = f"/run/{name}.staged", f"/run/{name}"
        self.path = f"/mnt{self.target}"

    def use_as(self, kind):
        self.capability = {"access_mode": {"mode": "SINGLE_NODE_WRITER"}}
        self.capability |= {"block": {}} if kind == "block" else {"mount": {"fs_type": kind}}

    def call(self, method, **fields):
        return self.machine.call(method, volume_id=self.id, **fields)

    def staging_fields(self):
        fields = {"volume_capability": self.capability}
        context = self.call("ControllerPublishVolume", node_id=self.machine.node_id, **fields)
        return fields | context | {"staging_target_path": self.staging}

    def bring_up(self, **more):
        self.fields = self.staging_fields()
        self.call("NodeStageVolume", **self.fields)
        self.call("NodePublishVolume", target_path=self.target, **self.fields, **more)
        return self

    def take_down(self):
        self.call("NodeUnpublishVolume", target_path=self.target)
        self.call("NodeUnstageVolume", staging_target_path=self.staging)

    def grow(self, size_mib):
        wanted = {"capacity_range": {"required_bytes": size_mib * MIB}}
        self.call("ControllerExpandVolume", **wanted)
        return self.machine.ask(
            "NodeExpandVolume", volume_id=self.id, volume_path=self.target, **wanted
        )

    def total_mib(self):
        return (
            int(self.call("NodeGetVolumeStats", volume_path=self.target)["usage"][0]["total"]) / MIB
        )

    def fill(self):
        self.machine.run(f"cp /bin/busybox {self.path}/file; sync")

    def check(self):
        self.machine.run(f"echo 1 >/proc/sys/vm/drop_caches; cmp /bin/busybox {self.path}/file")


@pytest.mark.parametrize("access", ["mount", "block"])
def test_csi_sanity_passes(machine, target, record_property, access):
    Api(target)("POST", "tenants", name="web")
    machine.run("echo 'tenant: web' >/mnt/run/class; echo 'maxIops: \"5000\"' >/mnt/run/caps")
    options = {
        "endpoint": "/run/node/csi.sock",
        "controllerendpoint": "/run/controller/csi.sock",
        "testvolumeparameters": "/run/class",
        "testvolumemutableparameters": "/run/caps",
        "testvolumeaccesstype": access,
        "testvolumesize": 16 * MIB,
        "testvolumeexpandsize": 32 * MIB,
    }
    words = " ".join(f"--csi.{key}={value}" for key, value in options.items())
    status, shown = machine.attempt(
        f"{INSIDE} {TOOLS}/bin/csi-sanity {words} --ginkgo.no-color --ginkgo.seed=1 --ginkgo.v"
    )
    print(shown)
    assert not status
    record_property("figure", re.search(r"\d+ Passed.*", shown)[0])
    assert (Api(target).names(), Api(target)("GET", "tenants/web")["hosts"]) == ([], [])
    assert machine.run("ls /sys/class/nvme") == ""


@pytest.mark.parametrize(("kind", "size_mib"), [("ext4", 64), ("xfs", 320)])
def test_a_filesystem_grows_is_cloned_and_outlasts_the_plug_in(machine, kind, size_mib):
    volume = Volume(machine, "data", kind, size_mib).bring_up()
    volume.fill()
    machine.kill("node")
    volume.check()
    machine.start_node()
    volume.bring_up()
    before_mib = volume.total_mib()
    status, shown = volume.grow(2 * size_mib)
    assert not status, shown
    assert volume.total_mib() > before_mib + 0.8 * size_mib
    clone = Volume(machine, "clone", kind, 3 * size_mib, source=volume).bring_up(readonly=True)
    clone.call("NodePublishVolume", target_path=clone.target, readonly=True, **clone.fields)
    clone.check()
    assert clone.total_mib() > before_mib + 1.6 * size_mib
    assert "Read-only" in machine.attempt(f"touch {clone.path}/new")[1]

    clone.take_down()
    volume.call("ControllerUnpublishVolume", node_id=machine.node_id)  # as if this node had died
    assert machine.attempt(f"dd if=/bin/busybox of={volume.path}/file oflag=direct bs=4k count=1")[
        0
    ]
    volume.take_down()
    assert machine.run("ls /sys/class/nvme") == ""
    volume.bring_up()


def test_a_disk_that_holds_anything_is_never_formatted(machine):
    volume = Volume(machine, "raw", "block").bring_up()
    machine.run(f"echo data | dd of={volume.path} bs=1M seek=17 conv=fsync")
    assert (volume.grow(48)[0], volume.total_mib()) == (0, 48)
    volume.take_down()
    volume.use_as("ext4")
    assert (
        "holds data, but no filesystem"
        in machine.ask("NodeStageVolume", volume_id=volume.id, **volume.staging_fields())[1]
    )
    volume.use_as("block")
    machine.run(
        f"dd if={volume.bring_up().path} bs=1M skip=17 count=1 | grep -q data; mkfs.ext4 -q "
        f"{volume.path}"
    )
    volume.take_down()
    volume.use_as("xfs")
    assert (
        'holds "ext4" and not xfs'
        in machine.ask("NodeStageVolume", volume_id=volume.id, **volume.staging_fields())[1]
    )


def test_two_classes_are_in_two_lanes_and_a_cap_holds(machine, target):
    def read(volume, count):
        began_s = time.monotonic()
        machine.run(f"dd if={volume.path} of=/dev/null bs=4k count={count} iflag=direct")
        return time.monotonic() - began_s

    quick = Volume(machine, "quick", "block", claim="quick", lane="latency").bring_up()
    bulk = Volume(machine, "bulk", "block").bring_up()
    for volume, lane, other in (quick, "latency", "throughput"), (bulk, "throughput", "latency"):
        read(volume, 200)
        counts = target.tenant(f"k8s.default.{volume.name}")
        assert (counts[f"{lane}_commands"] >= 200, counts[f"{other}_commands"]) == (True, 0)
    bulk.call("ControllerModifyVolume", mutable_parameters={"maxIops": "100"})
    assert read(bulk, 500) > 4  # a slow machine only makes this more true


@pytest.mark.parametrize("backend", [pytest.param("rbd", marks=ceph.NEEDS)])
def test_every_path_is_connected_and_later_ones_too(kubernetes, cluster, folder, backend):
    tables = cluster.pool()[1]

    def paths():
        return sorted(machine.attempt("cat /sys/class/nvme/*/nvme*/ana_state")[1].split())

    with (
        serving(kubernetes, folder, tables) as first,
        serving(kubernetes, folder, tables, has_api=False) as second,
        booting(kubernetes, folder) as machine,
    ):
        volume = Volume(machine, "data").bring_up()
        wait_until(lambda: paths() == ["inaccessible", "optimized"])
        with serving(kubernetes, folder, tables, has_api=False):
            wait_until(lambda: paths() == ["inaccessible"] * 2 + ["optimized"], 120)
            volume.fill()
            for target in first, second:
                target.kill()
            volume.check()
            volume.take_down()


def test_on_the_targets_machine_a_volume_skips_the_network(kubernetes, folder):
    config = 'run_dir = "/run/laneway"\nstate_dir = "/run/state"\ncores = [1]\n'
    config += table("listener", address="127.0.0.1:4420") + table(
        "pool", name="fast", path="/run/pool"
    )
    (folder / "laneway.toml").write_text(config + '[api]\naddress = "127.0.0.1"\n')
    with booting(kubernetes, folder, LANEWAY) as machine:
        machine.run("mkdir /mnt/run/pool")
        machine.start("laneway", LANEWAY, "serve", folder / "laneway.toml")
        machine.run(f"{INSIDE} {LANEWAY} token create csi --admin >/mnt/run/token")
        machine.start_controller(kubernetes, "/run", "--api=http://127.0.0.1", "--ca-file=")
        volume = Volume(machine, "data").bring_up()
        assert f"/dev/ublkb0 {volume.path}" in machine.run("cat /proc/mounts; cat /tmp/node.log")
        assert machine.run("ls /sys/class/nvme") == ""
        volume.fill()
        machine.kill("node")
        volume.check()
        machine.start_node()
        assert "restart the pod" in volume.grow(64)[1]
        volume.take_down()
        assert "ublkb" not in machine.run("ls /dev")
        volume.bring_up().check()
        assert volume.total_mib() > 48
