"""The nbdkit plug-in, under qemu's tools, libnbd's, fio and ext4."""

import random
import shutil
import subprocess
from contextlib import contextmanager
from signal import SIGKILL, SIGSTOP

import pytest

from laneway.errors import LanewayError
from laneway.lab.benchmark.applications import NBDKIT_PLUGIN
from laneway.lab.benchmark.rocksdb import db_bench, ext4_on
from laneway.lab.sandbox import free_tcp_port
from support import adapters
from support.adapters import PATHS, VOLUME_BYTES, contents, failure, fill, own_volume, run
from support.relay import relay
from support.target import ETL, wait_until

pytestmark = [adapters.built(NBDKIT_PLUGIN), pytest.mark.needs("nbdkit", "qemu-io", "nbdcopy")]
common = pytest.fixture(scope="module")(adapters.common_target)
# They load nothing of ours, and a preloaded ASan warns about their coroutines.
QEMU_IO, QEMU_IMG = (("env", "-u", "LD_PRELOAD", name) for name in ("qemu-io", "qemu-img"))


@contextmanager
def nbdkit(folder, url, *options):
    """Yields its NBD URL."""
    socket, ready = folder / "nbd.sock", folder / "nbd.pid"
    command = ["nbdkit", "--exit-with-parent", "-U", socket, "-P", ready, NBDKIT_PLUGIN]
    with subprocess.Popen([*command, f"url={url}", *options]) as server:
        try:
            wait_until(ready.exists)
            yield f"nbd+unix:///?socket={socket}"
        finally:
            server.terminate()


def qemu_io(nbd, *commands):
    return [*QEMU_IO, "-f", "raw", "-d", "unmap", *(f"-c{each}" for each in commands), nbd]


def sound_image(target, folder):
    (folder / "disk.img").write_bytes(contents(target.url()))
    run("e2fsck", "-fn", folder / "disk.img")
    return folder / "disk.img"


@pytest.mark.parametrize("path", PATHS)
def test_an_image_goes_in_and_comes_back(common, folder, path):
    data = random.Random(path).randbytes(5 << 20) + bytes(3 << 20) + b"end" * 4096
    (folder / "in.img").write_bytes(data)
    fill(common.url(), b"\xee" * len(data))
    with nbdkit(folder, common.url(), f"path={path}") as nbd:
        run(*QEMU_IMG, "convert", "-nW", "-f", "raw", "-O", "raw", folder / "in.img", nbd)
        run("nbdcopy", nbd, folder / "out.img")
    assert contents(common.url(), len(data)) == data
    assert (folder / "out.img").read_bytes() == contents(common.url())


def test_any_bytes_can_be_written_zeroed_and_trimmed(common, folder):
    url = common.url("wide")
    fill(url, b"\xee" * 65536)
    with nbdkit(folder, url) as nbd:
        edits = "write -P 1 1 10000", "write -z 5000 9000", "discard 20000 10000"
        run(*qemu_io(nbd, *edits, "read -P 1 3 4997", f"write -P 2 {VOLUME_BYTES - 1} 1"))
    got = contents(url, 65536)
    assert got[:20480] == b"\xee" + b"\1" * 4999 + bytes(9000) + b"\xee" * 6480
    assert set(got[28672:]) == {0xEE}
    assert contents(url, 1, VOLUME_BYTES - 1) == b"\2"


@pytest.mark.needs("fio")
def test_parallel_writes_to_parts_of_a_block_lose_nothing(common, folder):
    url = common.url("wide")
    fill(url, bytes(1 << 20))
    (folder / "second").mkdir()
    with nbdkit(folder, url) as nbd, nbdkit(folder / "second", url) as other:
        job = "--rw=write:512 --bs=512 --size=1m --io_size=512k --iodepth=16"
        shared = "--name=global", "--ioengine=nbd", "--buffer_pattern=0x5a", *job.split()
        even, odd = f"--name=even --uri={nbd}", f"--name=odd --uri={other} --offset=512"
        run("fio", *shared, *even.split(), *odd.split())
    assert contents(url, 1 << 20) == b"\x5a" * (1 << 20)


def test_lane_fua_and_flush_reach_the_target(common, folder):
    with relay(common) as (url, commands), nbdkit(folder, url, "lane=THROUGHPUT") as nbd:
        run(*qemu_io(nbd, "write -f 0 512", "write 512 512", "flush"), "-t", "writeback")
    seen = [(each.operation, each.fua, each.latency) for each in commands]
    assert seen[:3] == [("write", True, False), ("write", False, False), ("flush", False, False)]


def test_mistakes_are_named(common, folder):
    server = "nbdkit", "-U", "-", "--run", "true", NBDKIT_PLUGIN
    assert "url=" in failure(*server)
    assert "lane=latency" in failure(*server, common.url(), "lane=fast")
    assert "absent" in failure(*server, common.url("absent"))
    with nbdkit(folder, common.url("frozen")) as nbd:
        run("nbdinfo", "--is", "read-only", nbd)
        assert "Permission denied" in failure(*qemu_io(nbd, "write 0 512"))


@pytest.mark.needs("root")
def test_a_full_disk_is_an_error(folder):
    (folder / "thin").mkdir()
    with adapters.thin_target(folder / "thin") as target, nbdkit(folder, target.url()) as nbd:
        assert "No space left on device" in failure(*qemu_io(nbd, "write 0 8M"))


@pytest.mark.parametrize("ending", [SIGKILL, pytest.param(SIGSTOP, marks=pytest.mark.long)])
def test_a_target_that_dies_or_stalls_is_an_error(folder, ending):
    with (
        adapters.local_target(own_volume()) as target,
        nbdkit(folder, target.url(), "timeout=5") as nbd,
    ):
        command = [*QEMU_IMG, "bench", "-w", "-f", "raw", "-c", "10000000", "-d", "16", nbd]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as load:
            wait_until(lambda: target.tenant("local")["writes"])
            process = target.child("laneway-target")
            process.send_signal(ending)
            assert b"Input/output error" in load.communicate(timeout=60)[1]
            if ending == SIGSTOP:
                process.kill()


@pytest.mark.needs("root", "nbdfuse", "losetup", "mkfs.ext4")
def test_ext4_keeps_a_file(common, folder):
    data = random.Random(0).randbytes(3_000_001)
    with ext4_on(common.url()) as files:
        (files / "kept").write_bytes(data)
    run("debugfs", "-R", f"dump kept {folder}/kept", sound_image(common, folder))
    assert (folder / "kept").read_bytes() == data


@pytest.mark.long
@pytest.mark.needs("root", "nbdfuse", "losetup", "mkfs.ext4", "db_bench")
def test_rocksdb_runs_on_ext4_and_leaves_it_sound(common, folder):
    with ext4_on(common.url()) as files:
        assert db_bench(files / "db", "fillseq", 20000)["ops/s"]
        assert db_bench(files / "db", "readrandom", 20000, "--use_existing_db", "--reads=500")[
            "p99 µs"
        ]
    assert ".sst" in run("debugfs", "-R", "ls db", sound_image(common, folder)).stdout


@pytest.mark.long
@pytest.mark.needs("root", "nbdfuse", "losetup", "mkfs.ext4", "db_bench")
def test_rocksdb_reports_a_full_volume_and_a_target_that_died():
    with (
        adapters.local_target(own_volume()) as target,
        ext4_on(target.url(query="?reconnect=off")) as files,
    ):
        # RocksDB sometimes trips an assertion of its own on the file whose write failed.
        with pytest.raises(LanewayError, match=r"No space left on device|StatusForPrevError"):
            db_bench(files / "db", "fillseq", 1_000_000)
        shutil.rmtree(files / "db")
        target.child("laneway-target").kill()
        with pytest.raises(LanewayError, match=r"IO error.*(Input/output error|Read-only)"):
            db_bench(files / "db", "fillseq", 20000, "--sync")


@pytest.mark.needs("root")
@pytest.mark.parametrize("options", [[], ["remote=true"]])
def test_other_machines_are_served_only_if_asked(namespace, held, target, folder, options):
    address, port, ready = "192.0.2.9", free_tcp_port(), folder / "nbd.pid"
    run("ip", "address", "add", f"{address}/32", "dev", "lo")
    held.callback(run, "ip", "address", "del", f"{address}/32", "dev", "lo")
    command = ["nbdkit", "--exit-with-parent", "-4", "-p", str(port), "-P", ready, NBDKIT_PLUGIN]
    server = held.enter_context(
        subprocess.Popen([*command, target.url(), f"hostnqn={ETL}", *options])
    )
    held.callback(server.terminate)
    wait_until(ready.exists)
    served = [
        not run("nbdinfo", "--size", f"nbd://{host}:{port}", check=False).returncode
        for host in ("127.0.0.1", address)
    ]
    assert served == [True, bool(options)]
