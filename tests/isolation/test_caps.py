"""Weights and caps on a real target. A slow machine can only put a tenant further under its cap."""

import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from laneway import load
from laneway.load import Client, Connection, Workload
from laneway.rpc import Rpc, RpcError
from support.library import Session, exercise
from support.local import LOCAL
from support.target import CPUS, ETL, laneway, perf, volume
from support.wire import R2T, SET_FEATURES, WRITE, Reply, entry, io

DATA = random.Random(0).randbytes(1 << 20)


def test_the_file_sets_weights_and_caps_and_status_shows_them(serve_local):
    target = serve_local(weight=3, max_iops=12345, max_bandwidth="500 MiB/s")
    got = target.tenant("local")
    assert (got["weight"], got["max_iops"], got["max_bandwidth"]) == (3, 12345, 500 << 20)
    assert "12,345 IOPS, 500 MiB/s" in laneway("status", env={"COLUMNS": "200"}).stdout
    assert "weight 3, at most 12345 IOPS" in laneway("check", target.config).stdout


@pytest.mark.parametrize("cap", [{"max_iops": 2000}, {"max_bandwidth": 2000 * 4096}])
def test_one_budget_covers_every_path_volume_and_core(serve_local, cap):
    more = volume("disk", "file", tenants=["local"])
    target = serve_local(local=["direct", "shared"], cores=CPUS, more=more)
    target.call("laneway_tenant_set", name="local", **cap)
    places = [("scratch", "direct"), ("disk", "direct"), ("scratch", "shared"), ("disk", "tcp")]
    places += [("scratch", "tcp")] * 2
    clients = [
        Client(
            Connection(target.url(name), LOCAL, path=path),
            [
                Workload(
                    f"{n}", read_percent=50, depth=8, size=64 << 10, offset=n << 20, verify=True
                )
            ],
        )
        for n, (name, path) in enumerate(places)
    ]
    report = load.run([clients], 1, force=True)
    assert report["total"]["errors"] == 0
    assert report["total"]["ios"] <= 2000 * 1.03
    assert min(each["ios"] for each in report["workloads"].values()) > 0


@pytest.mark.parametrize("cap", [{"max_iops": 200}, {"max_bandwidth": 200 * 4096}])
def test_a_cap_set_on_an_attached_host_fails_and_disconnects_nothing(target, attach, cap):
    """A raw host, because liblaneway would hide a disconnection."""
    queue = attach(target).io_queue()
    writes = [
        queue.capsule(io(WRITE, 8 * cid, 8, sgl=1, cid=cid), DATA[4096 * cid :][:4096])
        for cid in range(120)
    ]
    queue.send(b"".join(writes[:60]))
    start = time.monotonic()
    target.call("laneway_tenant_set", name="etl", **cap)
    queue.send(b"".join(writes[60:]))
    replies = [Reply.parse(queue.receive()) for _ in writes]
    assert time.monotonic() - start > 0.25
    assert {reply.cid: reply.status for reply in replies} == dict.fromkeys(range(120), 0)
    assert queue.read(0, 8 * 120) == DATA[: 4096 * 120]


def test_reconnecting_gives_no_new_allowance(target):
    target.call("laneway_tenant_set", name="etl", max_iops=10)
    start = time.monotonic()
    for _ in range(8):
        with Session(target.url()) as session:
            session.read(512, 0)
    assert time.monotonic() - start > 0.6


def test_a_hundred_changes_hold_with_or_without_load(target):
    def change(rpc):
        for iops in [1, 50000, 0, 7] * 25:
            rpc.call("laneway_tenant_set", name="etl", max_iops=iops)
            assert rpc.call("laneway_get_status")["tenants"][1]["max_iops"] == iops

    with (
        Rpc(target.run_dir) as rpc,
        Session(target.url(), queue_depth=4000, timeout_ms=20000) as session,
    ):
        change(rpc)
        for number in range(4000):
            session.prepare("write", DATA, 512, 512 * number)
        session.submit()
        change(rpc)
        rpc.call("laneway_tenant_set", name="etl", max_iops=0)  # or the rest would take minutes
        results = []
        while len(results) < 4000:
            results += session.reap()
        assert {result for _, result, _ in results} == {0}
        assert session.read(512 * 100, 0) == DATA[:512] * 100


def test_a_discard_is_not_billed_by_its_range(serve):
    target = serve(volume(backend="file", size="1GiB"))
    target.call("laneway_tenant_set", name="etl", max_bandwidth=1 << 20)
    with Session(target.url(), timeout_ms=20000) as session:
        assert session.run("discard", 1 << 30, 0) == session.run("flush") == 0


def test_a_cap_grants_fewer_queues_or_warns(target, attach):
    def granted():
        return (attach(target).admin.run(entry(SET_FEATURES, 7, 0x7F007F)).dw0 & 0xFFFF) + 1

    assert granted() == 128
    target.call("laneway_tenant_set", name="etl", max_bandwidth=50 << 20)
    assert (granted(), "at its cap" in target.log()) == (4, False)
    target.call("laneway_tenant_set", name="etl", max_bandwidth=1 << 20)
    assert (granted(), "can queue 512 s of work at its cap" in target.log()) == (2, True)


@pytest.mark.long
def test_every_granted_queue_full_of_large_writes_drains_without_a_failure(target, attach):
    """test_fairness.py has how long that takes."""
    target.call("laneway_tenant_set", name="etl", max_bandwidth=50 << 20)
    controller = attach(target)
    granted = (controller.admin.run(entry(SET_FEATURES, 7, 0x7F007F)).dw0 & 0xFFFF) + 1

    def drain(queue):
        queue.send(b"".join(queue.capsule(io(WRITE, 0, 2048, cid=cid)) for cid in range(255)))
        statuses = {}
        while len(statuses) < 255:
            if (got := queue.receive()).kind == R2T:
                queue.send(queue.data_pdu(*struct.unpack_from("<HH", got.header), 0, DATA))
            else:
                reply = Reply.parse(got)
                statuses[reply.cid] = reply.status
        return set(statuses.values())

    queues = [controller.io_queue(entries=256) for _ in range(granted)]
    with ThreadPoolExecutor(granted) as pool:
        assert list(pool.map(drain, queues)) == [{0}] * 4
    assert target.tenant("etl")["written_bytes"] == 4 * 255 << 20


def test_controllers_that_together_queue_too_much_for_a_cap_bring_one_warning(target, attach):
    target.call("laneway_tenant_set", name="etl", max_bandwidth=50 << 20)
    for warnings in 0, 1, 1:
        controller = attach(target)
        for _ in range(4):
            controller.io_queue()
        assert target.log().count("at its cap") == warnings


def test_bad_settings_change_nothing(target):
    for key, value in ("weight", 0), ("weight", 10001), ("max_iops", -1), ("max_bandwidth", 2**41):
        with pytest.raises(RpcError, match=key):
            target.call("laneway_tenant_set", name="etl", lane="latency", **{key: value})
    for settings in {"without": ["lanes"]}, {"without": "device_depth"}, {"workers": 33}:
        with pytest.raises(RpcError, match=next(iter(settings))):
            target.call("laneway_set_tuning", **settings)
    assert target.tenant("etl")["lane"] == "throughput"


def test_an_open_loop_counts_the_wait_to_be_sent(serve):
    """The device takes 5 ms or more, so 1,000 a second at depth 1 falls ever further behind."""
    target = serve(volume(backend="delay", read_us=5000))
    report = perf(target.url(), "--rate", 1000, runtime=0.5)
    assert report["device_us"] >= 5000
    assert report["unsent_us"] > 10 * 5000
    parts = sum(report[f"{name}_us"] for name in ("unsent", "network", "queue", "device"))
    assert parts == pytest.approx(report["mean_us"], rel=0.1)
    paced = perf(
        target.url(), "--rate", 50, "--iodepth", 8, "--rw", "randrw", "--verify", runtime=0.5
    )
    assert (0 < paced["ios"] <= 25, paced["errors"], paced["verified"] > 0) == (True, 0, True)
    assert perf(target.url(), "--stock")["device_us"] is None


@pytest.mark.parametrize("path", ["tcp", "direct"])
def test_time_under_a_cap_is_queue_time(serve_local, path):
    target = serve_local(max_iops=100)
    report = perf(target.url(), "--path", path, "--hostnqn", LOCAL, "--iodepth", 8, runtime=0.5)
    assert (report["queue_us"] > 10000, report["device_us"]) == (True, 0)
    exercise(target.url(), DATA, hostnqn=ETL)
