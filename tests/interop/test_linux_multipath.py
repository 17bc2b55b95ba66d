"""Linux's own multipath, while the targets of an image on Ceph fail. Times are only reported."""

import hashlib
import re
import time
from contextlib import closing, contextmanager
from statistics import median

import pytest

from support import ceph
from support import guest as linux
from support.ceph import PATIENCE_S, await_meeting
from support.fleet import CEPH_IP, fleet, own_network
from support.guest_writers import Writers
from support.linux_host import place
from support.pools import command
from support.target import ETL, frozen, wait_until

pytestmark = [*ceph.NEEDS, *linux.NEEDS, pytest.mark.needs("root")]


@pytest.fixture(scope="module")
def cluster():
    with own_network(CEPH_IP) as folder, ceph.running_cluster(folder, CEPH_IP) as running:
        yield running


@contextmanager
def booting(folder):
    with closing(linux.Guest(folder, {})) as guest:
        guest.wait()
        guest.run(f"ip route add default via {linux.HOST_LOOPBACK}")
        yield guest


@pytest.fixture(scope="module")
def guest(cluster, tmp_path_factory):
    with booting(tmp_path_factory.mktemp("guest")) as booted:
        yield booted


def await_paths(guest, targets):
    """Returns the owner, once the host knows which that is."""
    owner = await_meeting(targets)
    expected = sorted(
        ["optimized"] + ["inaccessible"] * (len(targets) - 1) + ["live"] * len(targets)
    )
    listing = "cat /sys/class/nvme/*/state /sys/class/nvme/*/nvme*/ana_state"
    wait_until(lambda: sorted(guest.attempt(listing)[1].split()) == expected, PATIENCE_S)
    return owner


def connect_all(guest, targets, *host):
    await_meeting(targets)
    guest.run(f"nvme connect-all {place(targets[-1], *host)} --reconnect-delay 1")
    await_paths(guest, targets)
    guest.wait_until("ls /dev/nvme*n1")
    return guest.run("ls /dev/nvme*n1")


@pytest.fixture
def writing(guest, cluster, folder):
    """Targets of a new image, with the guest writing. Afterwards the image must hold it all."""

    @contextmanager
    def start(count=2):
        image = cluster.create_image()
        with fleet(folder, cluster.volume(image), count) as targets:
            try:
                writers = Writers(guest, connect_all(guest, targets))
                yield targets, writers
                await_paths(guest, targets)
                writers.await_more()
                written = writers.finish()
            finally:
                guest.run("touch /tmp/stop; nvme disconnect-all; dmesg -c")
            assert [each.tenant("db")["errors"] for each in targets] == [0] * count
        assert (
            hashlib.sha256(cluster.content(image)[: Writers.WRITTEN_BYTES]).hexdigest() == written
        )

    return start


@contextmanager
def killed(target):
    target.kill()
    yield
    target.start()


FAULTS = {
    "killed": killed,
    "frozen": lambda target: frozen(target.child("laneway-target")),
    "cut off": lambda target: target.cut_off_from_ceph(),
}


def summary(times_s):
    return f"median {median(times_s):.2f} s, most {max(times_s):.2f} s"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("fault", "count"), [("killed", 100), ("frozen", 5), ("cut off", 5)])
def test_writes_go_on_when_the_owner_fails(writing, guest, cluster, record_property, fault, count):
    pauses_s, detections_s, fenced = [], [], set(cluster.blocklist())
    with writing() as (targets, writers):
        for _ in range(count):
            owner, began_s = await_paths(guest, targets), writers.mark()
            with FAULTS[fault](owner):
                writers.await_more()
                assert not ceph.is_standby(next(each for each in targets if each is not owner))
                pauses_s.append(writers.longest_pause_s(began_s))
                noticed = re.search(r"([\d.]+)\] nvme.*(recovery|timeout)", writers.check_log())
                detections_s.append(float(noticed[1]) - began_s if noticed else 0)
            assert await_paths(guest, targets) is not owner
            if fault != "killed":  # a target that has had trouble is slower to depose another
                time.sleep(10)
    assert len(set(cluster.blocklist()) - fenced) == count
    beyond_s = [pause - detection for pause, detection in zip(pauses_s, detections_s, strict=True)]
    record_property(
        "figure",
        f"pause: {summary(pauses_s)}; host's detection: {summary(detections_s)}; "
        f"beyond it: {summary(beyond_s)}",
    )


def test_a_stall_of_every_osd_blocklists_nobody(writing, guest, cluster):
    fenced = set(cluster.blocklist())
    with writing(3) as (_, writers):
        with cluster.stalled():
            time.sleep(30)
        writers.await_more()
        time.sleep(10)  # longer than any standby waits
    assert set(cluster.blocklist()) == fenced


def test_a_rolling_restart_fails_nothing(writing, guest, cluster, record_property):
    fenced = set(cluster.blocklist())
    with writing(3) as (targets, writers):
        began_s = writers.mark()
        for _ in range(2):
            for target in sorted(targets, key=ceph.is_standby):
                target.restart()
                await_paths(guest, targets)
                writers.await_more()
        command(await_meeting(targets), "handover")
        writers.await_more()
        record_property("figure", f"longest pause: {writers.longest_pause_s(began_s):.2f} s")
    assert set(cluster.blocklist()) == fenced


def test_two_hosts_fence_each_other_across_a_take_over(guest, cluster, folder, tmp_path):
    with (
        fleet(folder, cluster.volume(cluster.create_image()), 2) as targets,
        booting(tmp_path) as rival,
    ):
        disks = {guest: connect_all(guest, targets), rival: connect_all(rival, targets, ETL)}

        def nvme(host, words):
            host.run(f"nvme resv-{words} -n 1 {disks[host]}")

        def writers():
            write = "dd if=/dev/zero bs=4k count=1 oflag=direct of="
            return [host for host, disk in disks.items() if not host.attempt(write + disk)[0]]

        def fail_over():
            with killed(await_meeting(targets)):
                ceph.await_ownership(next(each for each in targets if each.process))
            for host in disks:
                await_paths(host, targets)

        nvme(guest, "register --nrkey 10 --cptpl 3")
        nvme(rival, "register --nrkey 11 --cptpl 3")
        nvme(guest, "acquire --crkey 10 --rtype 3")
        assert writers() == [guest, rival]
        nvme(rival, "acquire --crkey 11 --prkey 10 --rtype 3 --racqa 2")
        assert writers() == [rival]
        fail_over()
        assert writers() == [rival]
        nvme(guest, "register --nrkey 10")
        nvme(guest, "acquire --crkey 10 --prkey 11 --rtype 1 --racqa 2")
        fail_over()
        assert writers() == [guest]
        assert re.findall(r"rkey *: (\w+)", rival.run(f"nvme resv-report -e {disks[rival]}")) == [
            "a"
        ]
        guest.run("nvme disconnect-all")
