"""The rbd backend on a real Ceph cluster, and a standby's take-over."""

import hashlib
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import psutil
import pytest

from laneway.rpc import RpcError
from support import ceph
from support import guest as linux
from support.library import Session, exercise
from support.linux_host import DISK, place
from support.local import local_tenant
from support.proxy import Proxy
from support.storing import each_storing_test, noise, run_on
from support.target import TENANTS, laneway, volume, wait_until
from support.wire import BLOCK, CONTROLLER_BUSY, DNR, READ, WRITE, WRITE_ZEROES, Queue, io

pytestmark = ceph.NEEDS
DATA = noise(3 << 20)
NQN = "nqn.2026-12.com.example:shared"
IDENTIFIERS = {
    "nqn": NQN,
    "uuid": "7d4b9a3e-51c2-4f08-9b6d-2e8a1c0f5d37",
    "nguid": "0b1e6f52c9a84d7e8f3a5c2d4e6b7a90",
    "serial": "SHARED01",
}
PATIENCE_S = 120


@pytest.fixture(scope="module")
def cluster():
    with (
        tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as folder,
        ceph.running_cluster(Path(folder)) as running,
    ):
        yield running


@pytest.fixture
def image(cluster):
    return cluster.create_image()


def on_image(cluster, image, **keys):
    access = {"image": image, "ceph_config": str(cluster.config), "ceph_user": "laneway"}
    return volume(backend="rbd", size=None, **access, **IDENTIFIERS, **keys)


@pytest.fixture
def pair(serve, cluster, image):
    """An owner and a standby, from the same tables."""
    return [serve(on_image(cluster, image)) for _ in range(2)]


def is_standby(target):
    return target.call("bdev_get_bdevs")[0]["driver_specific"]["laneway"]["standby"]


def await_ownership(target):
    wait_until(lambda: not is_standby(target), PATIENCE_S)


def connect_status(target):
    with closing(Queue(target.port)) as queue:
        return queue.connect(NQN).status


@contextmanager
def frozen(process):
    process.suspend()
    try:
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


@each_storing_test
def test_as_a_backend(serve, attach, cluster, image, test):
    run_on(test, serve, attach, "rbd", f'image = "{image}"\nceph_config = "{cluster.config}"')


def test_an_image_holds_the_raw_bytes_and_is_shared_read_only(serve, attach, cluster):
    cluster.run("rbd", "namespace", "create", "rbd/team")
    image = cluster.create_image(place="rbd/team")
    exercise(serve(on_image(cluster, image)).url(NQN), DATA)
    assert cluster.content(image) == DATA.ljust(64 << 20, b"\0")
    queue = attach(serve(on_image(cluster, image, read_only=True))).io_queue()
    assert queue.read(0, 2048) == DATA[: 1 << 20]
    assert queue.write(0, DATA[:BLOCK]) == 0x20 | DNR


def test_a_standby_turns_hosts_away_until_the_owner_leaves(serve, cluster, image):
    tables = on_image(cluster, image, tenants=["etl", "local"]) + local_tenant()
    owner, standby = serve(tables), serve(tables)
    exercise(owner.url(NQN), DATA)
    assert connect_status(standby) == CONTROLLER_BUSY
    assert standby.status()["refused_connects"][0]["cause"] == "standby"
    run_dir = {"LANEWAY_RUN_DIR": str(standby.run_dir)}
    local = laneway("perf", standby.url(NQN), "--path", "direct", env=run_dir, check=False)
    assert "standby" in local.stderr
    assert [each.status()["volumes"][0]["standby"] for each in (owner, standby)] == [False, True]

    (address,) = cluster.lock_owners(image)
    assert owner.stop() == 0
    await_ownership(standby)
    with Session(standby.url(NQN)) as session:
        assert session.read(len(DATA), 0) == DATA
    assert address not in cluster.blocklist()


def test_removing_a_volume_lets_go_of_its_image(pair, cluster, image):
    owner, standby = pair
    owner.reload("")
    await_ownership(standby)
    owner.reload(on_image(cluster, image) + TENANTS)
    assert is_standby(owner)
    for target in pair:
        target.reload("")
    wait_until(lambda: not cluster.watchers(image) + cluster.lock_owners(image))
    assert "cannot" not in (owner.log() + standby.log()).replace("cannot serve metrics", "")


def test_commands_stranded_in_a_frozen_owner_neither_land_nor_succeed(pair, attach, cluster, image):
    owner, standby = pair
    stranded = [attach(owner).io_queue() for _ in range(3)]
    (address,) = cluster.lock_owners(image)
    with frozen(owner.child("laneway-target")):
        stranded[0].send(stranded[0].capsule(io(WRITE, 0, 1, sgl=1), b"A" * BLOCK))
        # The old owner believes that these blocks were never written.
        stranded[1].send(stranded[1].capsule(io(READ, 0, 1)))
        stranded[2].send(stranded[2].capsule(io(WRITE_ZEROES, 0, 1)))
        await_ownership(standby)
        assert cluster.blocklist()[address] > datetime.now(UTC) + timedelta(days=365)
        queue = attach(standby).io_queue()
        assert queue.write(0, b"B" * BLOCK) == 0
    for old in stranded:
        with suppress(EOFError, ConnectionResetError):
            assert old.reply().status == 0x8  # aborted, and to be sent again
            assert old.is_closed()
    wait_until(lambda: "standing by" in owner.log(), PATIENCE_S)
    assert connect_status(owner) == CONTROLLER_BUSY
    assert queue.read(0, 1) == b"B" * BLOCK

    assert standby.stop() == 0
    await_ownership(owner)
    assert attach(owner).io_queue().read(0, 1) == b"B" * BLOCK


def test_an_owner_that_is_blocklisted_drops_only_that_images_hosts(serve, attach, cluster, image):
    other = {"image": cluster.create_image(), "ceph_config": str(cluster.config)}
    target = serve(on_image(cluster, image) + volume("other", "rbd", size=None, **other))
    queue, bystander = attach(target).io_queue(), attach(target, "other").io_queue()
    assert queue.write(0, DATA[:BLOCK]) == 0
    cluster.run("ceph", "osd", "blocklist", "add", *cluster.lock_owners(image))
    with suppress(EOFError, ConnectionError):
        wait_until(lambda: queue.write(0, DATA[:BLOCK]) not in (0, 0x8), PATIENCE_S)
        pytest.fail("the host saw an error")
    await_ownership(target)
    assert attach(target).io_queue().read(0, 1) == DATA[:BLOCK]
    assert bystander.write(0, DATA[:BLOCK]) == 0


def test_a_stalled_cluster_holds_up_no_other_volume(serve, attach, cluster, image):
    target = serve(on_image(cluster, image) + volume("memory"))
    queue, healthy = attach(target).io_queue(), attach(target, "memory").io_queue()
    late = {"name": "late", "image": cluster.create_image(), "config_file": str(cluster.config)}
    with ThreadPoolExecutor(1) as pool, frozen(psutil.Process(cluster.osd.pid)):
        queue.send(queue.capsule(io(WRITE, 0, 1, sgl=1), DATA[:BLOCK]))
        opening = pool.submit(target.call, "laneway_bdev_rbd_create", **late)
        wait_until(lambda: target.call("laneway_get_pending"))
        assert (
            healthy.write(0, DATA[:BLOCK])
            == attach(target, "memory").io_queue().write(0, DATA[:BLOCK])
            == 0
        )
        assert not opening.done()
    assert (queue.reply().status, opening.result()) == (0, "late")


def test_a_new_owner_reads_the_size_again(pair, attach, cluster, image):
    owner, standby = pair
    with frozen(standby.child("laneway-target")):
        assert owner.stop() == 0
        cluster.run("rbd", "resize", image, "--size", "32M", "--allow-shrink")
    wait_until(lambda: "is too small" in standby.log(), PATIENCE_S)
    assert connect_status(standby) == CONTROLLER_BUSY


def test_refusals_name_their_cause_and_leave_nothing(target, cluster, image):
    cached = cluster.create_image()
    cluster.run("rbd", "config", "image", "set", cached, "rbd_cache", "true")
    logged = cluster.create_image()
    cluster.run("rbd", "config", "image", "set", logged, "rbd_persistent_cache_mode", "ssd")
    unlockable = cluster.create_image("--image-feature", "layering")
    create = partial(
        target.call, "laneway_bdev_rbd_create", name="new", config_file=str(cluster.config)
    )
    before = target.call("bdev_get_bdevs"), target.call("laneway_get_status")["devices"]
    for params, cause in [
        ({"image": "disk"}, "POOL/IMAGE"),
        ({"image": "a/b/c/d"}, "POOL/IMAGE"),
        ({"image": "absent/disk"}, 'pool "absent"'),
        ({"image": "rbd/absent"}, "rbd create"),
        ({"image": image, "user": "unlisted"}, "client.unlisted"),
        ({"image": image, "config_file": "/absent.conf"}, "cannot read /absent.conf"),
        ({"image": unlockable}, "lacks exclusive-lock"),
        ({"image": cached}, "sets rbd_cache"),
        ({"image": logged}, "rbd_persistent_cache_mode"),
    ]:
        with pytest.raises(RpcError, match=cause):
            create(**params)
    assert (target.call("bdev_get_bdevs"), target.call("laneway_get_status")["devices"]) == before
    assert cluster.watchers(cached) == cluster.watchers(unlockable) == []


WRITERS, SLOTS, SLOT_BYTES = 3, 4, 64 << 10
# Each writer rewrites its own slots in turn, and first checks that one holds what it last wrote.
WRITER = (
    f"round=0; while [ ! -e /tmp/stop ]; do slot=$((writer * {SLOTS} + round % {SLOTS})); "
    f"dd if={DISK} of=/tmp/got$writer bs={SLOT_BYTES} skip=$slot count=1 iflag=direct status=none; "
    "cmp /tmp/got$writer /tmp/slot$slot; "
    f"head -c {SLOT_BYTES} /dev/urandom >/tmp/slot$slot; "
    f"dd if=/tmp/slot$slot of={DISK} bs={SLOT_BYTES} seek=$slot oflag=direct status=none; "
    "round=$((round + 1)); done; touch /tmp/done$writer"
)


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with closing(linux.Guest(tmp_path_factory.mktemp("guest"), {})) as guest:
        guest.wait()
        yield guest


def await_writes(target, guest):
    wanted = target.tenant("db")["writes"] + 2 * WRITERS * SLOTS

    def enough():
        assert not guest.run("cat /tmp/complaints")
        return target.tenant("db")["writes"] >= wanted

    wait_until(enough, PATIENCE_S)


@pytest.mark.parametrize("fate", [pytest.param(f, marks=linux.NEEDS) for f in ("killed", "frozen")])
def test_linux_goes_on_writing_through_the_standby(booted, pair, cluster, image, fate):
    guest, (owner, standby), slots = booted, pair, range(WRITERS * SLOTS)
    (address,) = cluster.lock_owners(image)
    with closing(Proxy(owner.port)) as proxy:
        guest.run("nvme disconnect-all; rm -f /tmp/*; dmesg -c; touch /tmp/complaints")
        guest.run(f"nvme connect {place(proxy)} -n {NQN} --reconnect-delay 1")
        guest.run(f"until [ -b {DISK} ]; do sleep 0.1; done")
        guest.run("; ".join(f"truncate -s {SLOT_BYTES} /tmp/slot{slot}" for slot in slots))
        for writer in range(WRITERS):
            guest.run(f"writer={writer}; (set -e; {WRITER}) >>/tmp/complaints 2>&1 &")
        await_writes(owner, guest)

        process = owner.child("laneway-target")
        with frozen(process) if fate == "frozen" else nullcontext():
            if fate == "killed":
                process.kill()
                assert owner.process.wait(30) == 1
                owner.stop()
            proxy.destination = standby.port
            await_writes(standby, guest)
        if fate == "frozen":
            wait_until(lambda: "standing by" in owner.log(), PATIENCE_S)
        await_writes(standby, guest)

        finished = " -a ".join(f"-e /tmp/done{writer}" for writer in range(WRITERS))
        guest.run(f"touch /tmp/stop; until [ {finished} -o -s /tmp/complaints ]; do sleep 1; done")
        assert not guest.run("cat /tmp/complaints")
        written = guest.run(f"cat {' '.join(f'/tmp/slot{slot}' for slot in slots)} | sha256sum")
        kernel_log = guest.run("dmesg; nvme disconnect-all")
    stored = cluster.content(image)[: len(slots) * SLOT_BYTES]
    assert hashlib.sha256(stored).hexdigest() == written.split()[0]
    assert "Successfully reconnected" in kernel_log
    assert not re.search(r"I/O error, dev|identifiers changed", kernel_log)
    assert address in cluster.blocklist()
    assert standby.tenant("db")["errors"] == 0
