"""The spdk backend, on SPDK's own bdev modules."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from laneway.lab.benchmark.bdev_suite import lacks, write_bdev_config
from laneway.rpc import RpcError
from support.bdevs import DATA, call, on_bdev, settings
from support.disks import VolatileDisk
from support.library import NO_RECONNECT, Session, exercise
from support.local import local_tenant
from support.storing import each_storing_test, run_on
from support.target import CPUS, ETL, ROOT, TENANTS, perf, volume
from support.wire import DNR, READ, io

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(bool(lacks()), reason=f"NOT RUN: these need {', '.join(lacks())}"),
]


def malloc(name="disk", mib=64, block_size=512):
    blocks = (mib << 20) // block_size
    return call("bdev_malloc_create", name=name, num_blocks=blocks, block_size=block_size)


def aio(folder, name="disk", mib=64):
    with (folder / f"{name}.img").open("ab") as file:
        file.truncate(mib << 20)
    return call("bdev_aio_create", name=name, filename=file.name, block_size=512, fallocate=True)


def lvol(folder):
    return [
        aio(folder, "base", 128),
        call("bdev_lvol_create_lvstore", bdev_name="base", lvs_name="store"),
        call(
            "bdev_lvol_create",
            lvs_name="store",
            lvol_name="disk",
            size_in_mib=64,
            thin_provision=True,
        ),
    ]


KINDS = {
    "malloc": (lambda _: [malloc()], 'bdev = "disk"'),
    "malloc-as-a-device": (lambda _: [malloc()], 'bdev = "disk"\ndevice = "disk"'),
    "aio": (lambda folder: [aio(folder)], 'bdev = "disk"'),
    "lvol": (lvol, 'bdev = "store/disk"'),
}


@each_storing_test
@pytest.mark.parametrize("kind", KINDS)
def test_as_a_backend(serve, attach, folder, kind, test):
    make_calls, keys = KINDS[kind]
    run_on(
        test, partial(serve, settings=settings(folder, make_calls(folder))), attach, "spdk", keys
    )


def test_a_malloc_bdev_is_served_as_memory_unless_spdk_limits_it(serve, folder):
    limit = call("bdev_set_qos_limit", name="limited", rw_ios_per_sec=10000)
    calls = [malloc(mib=4), malloc("limited", 4), limit]
    target = serve(on_bdev() + on_bdev("limited", "slow"), settings=settings(folder, calls))
    assert [d["name"] for d in target.call("laneway_get_status")["devices"]] == ["spdk:limited"]
    exercise(target.url("slow"), DATA)


def test_a_logical_volume_is_found_again_after_a_restart(serve, folder):
    target = serve(on_bdev("store/disk"), settings=settings(folder, lvol(folder)))
    exercise(target.url(), DATA)
    assert target.stop() == 0
    write_bdev_config(folder, lvol(folder)[:1])
    with Session(target.start().url()) as session:
        assert session.read(len(DATA), 0) == DATA
    assert [d["name"] for d in target.call("laneway_get_status")["devices"]] == ["spdk:store"]


@pytest.mark.parametrize("bdev", ["disk", "store/disk"])
def test_a_volume_comes_and_goes_beside_a_load(serve, folder, bdev):
    kept = on_bdev("kept", "kept", device="kept")
    calls = [malloc(mib=4), malloc("kept", 4), *lvol(folder)]
    target = serve(kept, settings=settings(folder, calls), cores=CPUS)
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(perf, target.url("kept"), "--rw", "randrw", "--verify", runtime=3)
        for before, after in (bytes(len(DATA)), DATA), (DATA, DATA[::-1]):
            target.reload(kept + on_bdev(bdev) + TENANTS)
            with Session(target.url()) as session:
                assert session.read(len(DATA), 0) == before
            exercise(target.url(), after)
            target.reload(kept + TENANTS, "--force")
        assert load.result()["errors"] == 0
    assert [each["name"] for each in target.call("laneway_get_status")["devices"]] == ["kept"]


@pytest.mark.parametrize("kind", ["aio", "lvol"])
def test_a_bdev_grows_while_it_is_served(serve, attach, folder, kind):
    name = "store/disk" if kind == "lvol" else "disk"
    target = serve(on_bdev(name), settings=settings(folder, KINDS[kind][0](folder)))
    controller = attach(target)
    controller.await_events(1 << 8)
    if kind == "lvol":
        target.call("laneway_bdev_grow", name="scratch", size=96 << 20)
    else:
        aio(folder, mib=96)
        target.reload(on_bdev(name) + TENANTS)
    assert controller.admin.reply().dw0 >> 16 == 0x04
    queue, last = controller.io_queue(), (96 << 11) - 1
    assert (queue.write(last, DATA[:512]), queue.read(last, 1)) == (0, DATA[:512])


def test_a_mirror_writes_both_of_its_disks(serve, folder):
    mirror = call("bdev_raid_create", name="disk", raid_level="raid1", base_bdevs=["a", "b"])
    calls = [aio(folder, "a"), aio(folder, "b"), mirror]
    exercise(serve(on_bdev(), settings=settings(folder, calls), cores=CPUS).url(), DATA)
    assert all((folder / f"{name}.img").read_bytes().startswith(DATA) for name in "ab")


def test_spdks_nvme_driver_reaches_another_target(serve, folder):
    far = serve(volume(backend="file"))
    place = {"trtype": "tcp", "adrfam": "ipv4", "traddr": far.host, "trsvcid": str(far.port)}
    disk = call("bdev_nvme_attach_controller", name="far", subnqn=far.nqn(), hostnqn=ETL, **place)
    near = serve(on_bdev("farn1"), settings=settings(folder, [disk]))
    exercise(near.url(), DATA)
    assert near.stop() == 0
    assert (far.folder / "scratch.img").read_bytes().startswith(DATA)


@pytest.mark.parametrize("path", ["direct", "shared"])
def test_local_tenants_buffers_are_bounced(serve, folder, monkeypatch, path):
    tables = on_bdev("store/disk", tenants=["local"]) + local_tenant(local=[path])
    target = serve(tables, settings=settings(folder, lvol(folder)))
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    load = "--rw", "randrw", "--bs", "300k", "--iodepth", 128, "--verify", "--path", path
    report = perf(target.url(), *load)
    assert (report["path"], report["errors"], report["verified"] > 0) == (path, 0, True)


def test_a_bdevs_error_fails_that_command_alone(serve, attach, folder):
    faulty = call("bdev_error_create", base_name="disk")
    fault = call("bdev_error_inject_error", name="EE_disk", io_type="read", error_type="failure")
    calls = [malloc(), faulty, {"method": "bdev_wait_for_examine"}, fault]
    queue = attach(serve(on_bdev("EE_disk"), settings=settings(folder, calls))).io_queue()
    assert queue.write(0, DATA[:512]) == 0
    assert queue.run(io(READ, 0, 1)).status == 0x281
    assert queue.read(0, 1) == DATA[:512]


def test_refusals_name_their_cause_and_leave_nothing(serve, attach, folder):
    calls = [malloc(mib=4), malloc("wide", 4, 4096), *lvol(folder)]
    target = serve(on_bdev(read_only=True), settings=settings(folder, calls))
    create = partial(
        target.call, "laneway_bdev_spdk_create", name="new", config_file=str(folder / "spdk.json")
    )
    before = target.call("bdev_get_bdevs"), target.call("laneway_get_status")["devices"]
    for params, cause in [
        ({"bdev": "absent"}, 'no bdev "absent"; it has disk, wide, store/disk'),
        ({"bdev": "disk"}, "another volume's"),
        ({"bdev": "base"}, "another bdev is built on it"),
        ({"bdev": "wide", "block_size": 512}, "set block_size = 4096"),
        ({"bdev": "wide", "config_file": "/other.json"}, "restart the target"),
    ]:
        with pytest.raises(RpcError, match=cause):
            create(**params)
    assert (target.call("bdev_get_bdevs"), target.call("laneway_get_status")["devices"]) == before
    assert create(bdev="wide") == "new"
    assert attach(target).io_queue().write(0, DATA[:512]) == 0x20 | DNR


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (call("bdev_aio_create", name="disk", filename="/absent/disk"), "/absent/disk"),
        (call("bdev_absent_create"), "bdev_absent_create"),
        (call("bdev_set_options", bdev_io_pool_size=1), "bdev_io_pool_size"),
    ],
    ids=["file", "method", "option"],
)
def test_a_file_that_spdk_refuses_is_reported_in_its_words(serve, folder, bad, cause):
    target = serve(on_bdev() + volume("other"), settings=settings(folder, [bad]))
    assert [each["available"] for each in map(target.volume, ["scratch", "other"])] == [False, True]
    complaint = target.log()
    assert cause in complaint.partition("SPDK did not start from")[2], complaint


def test_a_configuration_that_spdks_target_saved_lends_its_bdevs(serve, folder):
    chosen = settings(folder, [malloc()])
    saved = json.loads((folder / "spdk.json").read_text())
    transport = call("nvmf_create_transport", trtype="TCP")
    saved["subsystems"].append({"subsystem": "nvmf", "config": [transport]})
    (folder / "spdk.json").write_text(json.dumps(saved))
    (described,) = serve(on_bdev(), settings=chosen).status()["volumes"]
    assert (described["backend"], described["size_bytes"]) == ("spdk", 64 << 20)


def test_the_example_serves_a_stripe_on_spdks_default_pools(serve):
    example = f'bdev_config = "{ROOT}/configs/backends/spdk.json"\n'
    exercise(serve(on_bdev("Raid0"), settings=example).url(), DATA)


def test_without_hugepages_the_target_says_so(target, folder):
    config_file = str(write_bdev_config(folder, [malloc()]))
    with pytest.raises(RpcError, match="needs hugepages"):
        target.call("laneway_bdev_spdk_create", name="new", bdev="disk", config_file=config_file)


@pytest.mark.parametrize("write_cache", [False, True])
def test_a_logical_volume_outlasts_a_power_cut(held, serve, folder, write_cache):
    disk = held.enter_context(closing(VolatileDisk(folder / "disk", 128 << 20)))
    base = call("bdev_aio_create", name="base", filename=str(disk.image), block_size=4096)
    tables = on_bdev("store/disk", write_cache=write_cache, block_size=4096)
    target = serve(tables, settings=settings(folder, [base, *lvol(folder)[1:]]))
    with Session(target.url(), flags=NO_RECONNECT) as session:
        assert session.run("write", DATA, len(DATA), 0) == 0
        assert not write_cache or session.run("flush") == 0
        target.kill()
    disk.cut_power()
    write_bdev_config(folder, [base])
    with Session(target.start().url()) as session:
        assert session.read(len(DATA), 0) == DATA
