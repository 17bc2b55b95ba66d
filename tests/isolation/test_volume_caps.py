"""A volume's caps. A slow machine can only put a load further under its cap."""

import pytest

from laneway import load
from laneway.load import Client, Connection, Workload
from laneway.rpc import RpcError
from support.local import LOCAL
from support.reloading import SHARED_NQN, member
from support.target import CPUS, DB, ETL, TENANTS, perf, volume
from support.wire import DNR, INVALID_NAMESPACE, READ, SET_FEATURES, WRITE, entry, io


@pytest.mark.parametrize("cap", [{"max_iops": 2000}, {"max_bandwidth": 2000 * 4096}])
def test_one_budget_covers_every_tenant_path_and_core(serve_local, cap):
    more = volume("disk", "file", tenants=["db", "etl", "local"], **cap)
    target = serve_local(local=["direct"], cores=CPUS, more=more)
    clients = [
        Client(Connection(target.url("disk"), host, path=path), [Workload(host, depth=depth)])
        for host, path, depth in [(DB, "tcp", 1), (ETL, "tcp", 64), (LOCAL, "direct", 64)]
    ]
    report = load.run([clients], 1)
    assert report["total"]["errors"] == 0
    assert report["total"]["ios"] <= 2000 * 1.03 + 129
    assert min(each["ios"] for each in report["workloads"].values()) > 0


@pytest.mark.parametrize(("of_volume", "of_tenant"), [(500, 5000), (5000, 500)])
def test_the_lesser_of_a_volumes_and_its_tenants_caps_holds(serve, of_volume, of_tenant):
    target = serve(volume(max_iops=of_volume))
    target.call("laneway_tenant_set", name="etl", max_iops=of_tenant)
    assert 0 < perf(target.url(), "--iodepth", 8, runtime=1)["ios"] <= 500 * 1.03 + 8


def submit(queue, opcode, nsid, cids):
    for cid in cids:
        data = bytes(4096) * (opcode == WRITE)
        queue.send(
            queue.capsule(io(opcode, 0, 8, nsid=nsid, cid=cid, sgl=1 if data else 0x5A), data)
        )


def test_commands_that_wait_for_one_volume_hold_up_none_for_another_and_end_with_it(serve, attach):
    target = serve(member("slow", 1, max_iops=1) + member("quick", 2))
    queue = attach(target, SHARED_NQN).io_queue()
    submit(queue, WRITE, 1, range(60))
    submit(queue, WRITE, 2, range(60, 120))
    waiting = set(range(120))
    while max(waiting) >= 60:
        waiting.remove(queue.reply().cid)
    assert len(waiting) > 30
    target.reload(member("quick", 2) + TENANTS, "--force")
    statuses = [queue.reply().status for _ in waiting]
    assert statuses.count(INVALID_NAMESPACE | DNR) > 10
    assert set(statuses) <= {0, INVALID_NAMESPACE | DNR}


def test_a_limit_on_writes_holds_up_no_read_and_lifting_it_frees_them(target, attach):
    target.call("bdev_set_qos_limit", name="scratch", w_mbytes_per_sec=1)
    queue = attach(target).io_queue(256)
    submit(queue, WRITE, 1, range(250))
    queue.send(queue.capsule(io(READ, 0, 1, cid=250)))
    order = []
    while 250 not in order:
        order.append(queue.reply().cid)
    assert len(order) < 250
    target.call("bdev_set_qos_limit", name="scratch", w_mbytes_per_sec=0)
    assert {queue.reply().status for _ in range(251 - len(order))} == {0}


def test_a_low_cap_allots_fewer_queues_so_that_no_host_times_out(serve, attach):
    controller = attach(serve(volume(max_iops=100)))
    allotted = controller.admin.run(entry(SET_FEATURES, 7, 127 << 16 | 127)).dw0 & 0xFFFF
    assert allotted + 1 == 25 * 100 // 256


def test_a_refused_change_leaves_the_caps_and_a_saved_one_is_exact(serve, folder):
    (folder / "old.img").write_bytes(bytes(1 << 20))
    target = serve(volume(backend="file", path=str(folder / "old.img"), size=None, read_only=True))
    target.call("laneway_bdev_set", name="scratch", max_bandwidth=1_500_000)
    with pytest.raises(RpcError, match="writable in one call"):
        target.call("laneway_bdev_set", name="scratch", readonly=False, max_bandwidth=5_000_000)
    saved = target.call("framework_get_config", name="bdev")
    assert saved[-1]["params"] == {"name": "scratch", "max_bandwidth": 1_500_000}
