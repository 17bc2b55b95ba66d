"""The rbd backend on a real Ceph cluster, and a standby's take-over."""

import struct
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median

import pytest

from laneway.rpc import RpcError
from support import ceph
from support import reservations as r
from support.ceph import NQN, PATIENCE_S, await_meeting, await_ownership, is_standby
from support.library import Session, exercise
from support.local import local_tenant
from support.pools import command, refusal
from support.reservations import Host, host_id
from support.storing import each_storing_test, noise, run_on
from support.target import TENANTS, frozen, laneway, volume, wait_until
from support.wire import (
    BLOCK,
    CONFLICT,
    DISCOVERY,
    DNR,
    INACCESSIBLE,
    INACCESSIBLE_STATE,
    OPTIMIZED_STATE,
    READ,
    WRITE,
    WRITE_ZEROES,
    io,
)

pytestmark = ceph.NEEDS
DATA = noise(3 << 20)
ANA_NOTICES = 1 << 11


@pytest.fixture
def image(cluster):
    return cluster.create_image()


@pytest.fixture
def pair(serve, cluster, image):
    """An owner and a standby, from the same tables."""
    targets = [serve(cluster.volume(image)) for _ in range(2)]
    assert await_meeting(targets) is targets[0]
    return targets


@each_storing_test
def test_as_a_backend(serve, attach, cluster, image, test):
    run_on(test, serve, attach, "rbd", f'image = "{image}"\nceph_config = "{cluster.config}"')


def test_an_image_holds_the_raw_bytes_and_is_shared_read_only(serve, attach, cluster):
    cluster.run("rbd", "namespace", "create", "rbd/team")
    image = cluster.create_image(place="rbd/team")
    exercise(serve(cluster.volume(image)).url(NQN), DATA)
    assert cluster.content(image) == DATA.ljust(64 << 20, b"\0")
    queue = attach(serve(cluster.volume(image, read_only=True))).io_queue()
    assert queue.read(0, 2048) == DATA[: 1 << 20]
    assert queue.write(0, DATA[:BLOCK]) == 0x20 | DNR


def test_a_standby_sends_hosts_elsewhere_until_the_owner_leaves(serve, attach, cluster, image):
    tables = cluster.volume(image, tenants=["etl", "local"]) + local_tenant()
    owner, standby = serve(tables), serve(tables)
    await_meeting([owner, standby])
    exercise(standby.url(NQN), DATA)  # which finds the owner
    near, far = attach(owner), attach(standby)
    assert [each.ana_groups() for each in (near, far)] == [
        {1: (OPTIMIZED_STATE, [1])},
        {1: (INACCESSIBLE_STATE, [1])},
    ]
    assert len({struct.unpack_from("<H", each.identify(1).data, 78) for each in (near, far)}) == 2
    assert far.io_queue().write(0, bytes(BLOCK)) == INACCESSIBLE
    for target in owner, standby:
        page = attach(target, DISCOVERY).log(0x70, 4096).data
        records = [page[start : start + 1024] for start in range(1024, 4096, 1024)]
        ports = {int(each[32:64].strip(b" \0")) for each in records if NQN.encode() in each}
        assert ports == {owner.port, standby.port}
    far.await_events(ANA_NOTICES)
    run_dir = {"LANEWAY_RUN_DIR": str(standby.run_dir)}
    local = laneway("perf", standby.url(NQN), "--path", "direct", env=run_dir, check=False)
    assert "standby" in local.stderr
    assert [each.status()["volumes"][0]["standby"] for each in (owner, standby)] == [False, True]

    (address,) = cluster.lock_owners(image)
    assert owner.stop() == 0
    assert far.admin.reply().dw0 >> 16 == 0x0C
    await_ownership(standby)
    assert far.ana_groups() == {1: (OPTIMIZED_STATE, [1])}
    with Session(standby.url(NQN)) as session:
        assert session.read(len(DATA), 0) == DATA
    assert address not in cluster.blocklist()


def test_removing_a_volume_lets_go_of_its_image(pair, cluster, image):
    owner, standby = pair
    owner.reload("")
    await_ownership(standby)
    owner.reload(cluster.volume(image) + TENANTS)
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
    assert [old.reply().status for old in stranded] == [INACCESSIBLE] * 3
    wait_until(lambda: "standing by" in owner.log(), PATIENCE_S)
    assert await_meeting(pair) is standby
    assert queue.read(0, 1) == b"B" * BLOCK

    assert standby.stop() == 0
    await_ownership(owner)
    assert attach(owner).io_queue().read(0, 1) == b"B" * BLOCK


def test_an_owner_that_is_blocklisted_begins_again(serve, attach, cluster, image):
    other = {"image": cluster.create_image(), "ceph_config": str(cluster.config)}
    target = serve(cluster.volume(image) + volume("other", "rbd", size=None, **other))
    bystander = attach(target, "other").io_queue()
    with Session(target.url(NQN)) as session:
        cluster.run("ceph", "osd", "blocklist", "add", *cluster.lock_owners(image))
        while not session.info().reconnects:
            assert session.run("write", DATA, BLOCK, 0) == 0
    assert target.tenant("etl")["errors"] == 0
    assert attach(target).io_queue().read(0, 1) == DATA[:BLOCK]
    assert bystander.write(0, DATA[:BLOCK]) == 0


def test_a_stalled_cluster_holds_up_no_other_volume(serve, attach, cluster, image):
    target = serve(cluster.volume(image) + volume("memory"))
    queue, healthy = attach(target).io_queue(), attach(target, "memory").io_queue()
    late = {"name": "late", "image": cluster.create_image(), "config_file": str(cluster.config)}
    with ThreadPoolExecutor(1) as pool, cluster.stalled():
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
    assert is_standby(standby)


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


def test_liblaneway_follows_hand_overs(pair, record_property):
    pauses_s = []
    with Session(pair[0].url(NQN)) as session, ThreadPoolExecutor(1) as pool:
        for turn in range(5):
            handing = pool.submit(command, pair[turn % 2], "handover")
            longest_s, reconnects, count = 0, session.info().reconnects, 0
            while not handing.done() or session.info().reconnects == reconnects:
                data, began_s = noise(4096, count := count + 1), time.monotonic()
                assert session.run("write", data, len(data), 0) == 0
                assert session.read(len(data), 0) == data
                longest_s = max(longest_s, time.monotonic() - began_s)
                assert not handing.done() or handing.result()
            assert 'now owns volume "scratch"' in handing.result().stdout
            assert await_meeting(pair) is pair[1 - turn % 2]
            pauses_s.append(longest_s)
    assert [each.tenant("etl")["errors"] for each in pair] == [0, 0]
    record_property("figure", f"pause: median {median(pauses_s):.3f} s, most {max(pauses_s):.3f} s")


def test_a_lone_target_hands_nothing_over(serve, cluster, image):
    target = serve(cluster.volume(image) + volume("memory"))
    assert "no other target" in refusal(target, "handover")
    assert "is not a writable image on Ceph" in refusal(target, "handover memory")
    exercise(target.url(NQN), DATA)


def test_reservations_go_with_the_image(pair, attach):
    owner, standby = pair
    holder = Host(attach(owner, host_id=host_id(1)))
    assert holder.register() == holder.acquire(r.WRITE_EXCLUSIVE) == 0
    before = holder.report()
    holder, other = (Host(attach(standby, host_id=host_id(number))) for number in (1, 2))
    assert other.register() == INACCESSIBLE
    owner.kill()
    await_ownership(standby)
    assert (other.report(), other.rights(), holder.rights()) == (
        before,
        (0, CONFLICT | DNR),
        (0, 0),
    )


def test_an_image_that_grows_is_followed_by_every_target(pair, attach, cluster, image):
    owner = attach(pair[0])
    owner.await_events(1 << 8)
    cluster.run("rbd", "resize", image, "--size", "96M")
    assert owner.admin.reply().dw0 >> 16 == 0x04
    assert owner.io_queue().write((96 << 20) // BLOCK - 1, DATA[:BLOCK]) == 0
    wait_until(lambda: pair[1].volume()["size_bytes"] == 96 << 20)
