"""The fio engine."""

import json
import subprocess

import pytest

from laneway.lab.benchmark.applications import FIO_ENGINE
from support import adapters
from support.adapters import PATHS, contents, failure, fill, run
from support.local import LOCAL
from support.relay import relay
from support.target import ETL, ROOT, volume, wait_until

pytestmark = [adapters.built(FIO_ENGINE), pytest.mark.needs("fio")]
common = pytest.fixture(scope="module")(adapters.common_target)
VERIFY = {"verify": "crc32c", "verify_state_save": 0, "verify_fatal": 1}


def fio(url, **options):
    job = {"name": "test", "ioengine": f"external:{FIO_ENGINE}", "url": url, "iodepth": 8} | options
    return ["fio", "--output-format=json", *(f"--{key}={value}" for key, value in job.items())]


def verify(url, path, seed):
    """Jobs with sizes that are any number of sectors, and any number of bytes."""
    shape = {"bsrange": "512-4m", "size": "28m", "path": path, "randseed": seed}
    command = fio(url, name="global", rw="randwrite", **shape, **VERIFY)
    command += ["--name=sectors", "--name=bytes", "--bs_unaligned", "--offset=28m"]
    command += ["--name=short", "--bs_unaligned", "--offset=56m", "--size=8m", "--bsrange=512-16k"]
    text = run(*command).stdout
    jobs = json.loads(text[text.index("{") :])["jobs"]
    assert [job["read"]["io_bytes"] == job["write"]["io_bytes"] > 4 << 20 for job in jobs] == [
        1
    ] * 3


@pytest.mark.parametrize("path", PATHS)
def test_verify_passes_with_sizes_from_512_bytes_to_4_mib(common, path):
    verify(common.url(), path, len(path))


@pytest.mark.long
@pytest.mark.parametrize("name", ["scratch", "wide"])
@pytest.mark.parametrize("path", PATHS)
def test_verify_passes_with_many_seeds(common, path, name):
    for seed in range(10):
        verify(common.url(name), path, seed)


def test_trim_reaches_the_volume(common):
    fill(common.url(), b"\xee" * (3 << 20))
    run(*fio(common.url(), rw="trim", bs="64k", offset="1m", size="1m"))
    assert contents(common.url(), 3 << 20) == (b"\xee" * (1 << 20)).join([b"", bytes(1 << 20), b""])


def test_jobs_that_share_blocks_lose_no_write(common):
    url = common.url("wide")
    fill(url, bytes(1 << 20))
    command = fio(
        url, name="global", rw="write:512", bs=512, size="1m", io_size="512k", buffer_pattern="0x5a"
    )
    run(*command, "--name=even", "--name=odd", "--offset=512")
    assert contents(url, 1 << 20) == b"\x5a" * (1 << 20)


def test_the_example_runs_and_verify_can_fail(common):
    job, names = ROOT / "initiator/examples/verify.fio", {"ENGINE": FIO_ENGINE, "URL": common.url()}
    assert "err= 0" in run("fio", job, **names).stdout
    fill(common.url(), bytes(4096) + b"\1" * (16 << 20))
    assert "verify" in failure("fio", "--verify_only", job, **names)


def test_lane_sync_and_fsync_reach_the_target(common):
    with relay(common) as (url, commands):
        for lane in "Latency", "throughput":
            commands.clear()
            run(*fio(url, rw="write", size="64k", lane=lane, sync=1, fsync=4, thread=1))
            writes = [each for each in commands if each.operation == "write"]
            assert [(each.latency, each.fua) for each in writes] == [(lane == "Latency", True)] * 16
            assert any(each.operation == "flush" for each in commands)


def test_mistakes_are_named(common):
    assert "Read-only file system" in failure(*fio(common.url("frozen"), rw="write"))
    assert "No space left" in failure(*fio(common.url(), rw="write", size="65m"))
    assert "latency or throughput" in failure(*fio(common.url(), lane="fast"))
    assert "unknown path" in failure(*fio(common.url(), path="fast"))
    assert "url=" in failure("fio", "--name=test", f"--ioengine=external:{FIO_ENGINE}")


@pytest.mark.long
@pytest.mark.needs("root")
def test_a_full_disk_is_an_error(folder):
    with adapters.thin_target(folder) as target:
        assert "No space left on device" in failure(*fio(target.url(), rw="write", bs="1m"))


def test_a_target_that_dies_is_an_error():
    with adapters.local_target(volume(tenants=["local", "etl"])) as target:
        jobs = [
            subprocess.Popen(
                fio(
                    target.url(query="?timeout=3"),
                    rw="randwrite",
                    path=path,
                    hostnqn=host,
                    time_based=1,
                    runtime=50,
                ),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for path, host in (("tcp", ETL), ("direct", LOCAL))
        ]
        wait_until(lambda: target.tenant("local")["writes"] and target.tenant("etl")["writes"])
        target.child("laneway-target").kill()
        for job in jobs:
            assert "error=" in job.communicate(timeout=60)[0]
            assert job.returncode == 1
