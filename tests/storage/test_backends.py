"""The delay backend, and the workers behind file volumes."""

import math
import random
import subprocess
import time

import pytest

from support.library import exercise
from support.target import BUILD, CPUS, ETL, LANEWAY, Target, laneway, perf, volume, wait_until
from support.wire import WRITE_ZEROES, io

DATA = random.Random(0).randbytes(3 << 20)


def device(target, name):
    return next(d for d in target.call("laneway_get_status")["devices"] if d["name"] == name)


@pytest.mark.parametrize(
    "keys", [{"backend": "delay"}, {"backend": "file", "buffered": True}], ids=str
)
def test_data_verifies(serve, keys):
    target = serve(volume(**keys), cores=CPUS)
    exercise(target.url(), DATA)
    assert not target.status()["volumes"][0]["direct_io"]
    for size, depth in ("512", 200), ("300k", 16):
        report = perf(
            target.url(),
            "--rw",
            "randrw",
            "--verify",
            "--bs",
            size,
            "--iodepth",
            depth,
            "--numjobs",
            2,
        )
        assert (report["errors"], report["verified"] > 0) == (0, True)


def test_volumes_on_one_modelled_device_share_its_channels(serve):
    model = {"backend": "delay", "device": "disk", "channels": 2, "read_us": 10000}
    target = serve(volume(**model) + volume("second", **model))
    command = [LANEWAY, "perf", target.url("second"), "--iodepth", "8", "--runtime", "1"]
    before = time.monotonic()
    with subprocess.Popen([*command, "--hostnqn", ETL], stdout=subprocess.DEVNULL):
        perf(target.url(), "--iodepth", 8, runtime=1)
    assert 0 < target.tenant("etl")["reads"] <= 200 * (time.monotonic() - before)


def test_one_device_cannot_have_two_models(folder):
    tables = volume(backend="delay", device="d", tenants=[]) + volume(
        "b", "delay", device="d", channels=1, tenants=[]
    )
    result = laneway("serve", Target(folder, tables).config, check=False)
    assert 'volumes on device "d" must have the same channels' in result.stderr


def test_the_number_of_workers_is_erlang_cs():
    def waiting(servers, load):
        last = load**servers / math.factorial(servers) / (1 - load / servers)
        return last / (last + sum(load**k / math.factorial(k) for k in range(servers)))

    loads = [0, 0.1, 0.21, 0.9, 1, 2.5, 7, 20]
    wanted = [
        next(c for c in range(1, 33) if c > load and waiting(c, load) <= 0.2) for load in loads
    ]
    output = subprocess.check_output([BUILD / "tests/erlang", *map(str, loads), "1e9"], text=True)
    assert list(map(int, output.split())) == [*wanted, 32]


def test_workers_come_with_load_and_go_with_it_unless_fixed(stalling_disk, serve, attach):
    target = serve(
        volume(backend="file", buffered=True, device="disk")
        + stalling_disk.volume("slow", device="disk")
    )
    assert device(target, "disk")["workers"] == 1
    queue = attach(target, "slow").io_queue()
    with stalling_disk.stalling("allocate"):
        queue.post(io(WRITE_ZEROES, block, 1, cid=block) for block in range(16))
        wait_until(lambda: device(target, "disk")["workers"] > 1)
    assert set(queue.gather(16).values()) == {(0, b"")}
    wait_until(lambda: device(target, "disk")["workers"] == 1)
    for count in 32, 2:
        target.call("laneway_set_tuning", workers=count)
        exercise(target.url(), DATA)
        wait_until(lambda count=count: device(target, "disk")["workers"] == count)
