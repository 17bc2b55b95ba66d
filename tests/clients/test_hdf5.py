"""The HDF5 driver, under h5py, HDF5's own tools, and programs that know nothing of it."""

import os
import struct
import subprocess
import sys
import zlib
from contextlib import ExitStack, contextmanager
from dataclasses import astuple

import pytest

from laneway import paths
from laneway.lab.benchmark import nfs
from laneway.lab.benchmark.application_suites import KERNELS, PIECEWISE
from laneway.lab.benchmark.applications import HDF5_DRIVER, HDF5_ENVIRONMENT
from laneway.volume import Volume
from support import adapters
from support.adapters import PATHS, VOLUME_BYTES, contents, failure, fill, own_volume, run
from support.local import LOCAL
from support.relay import relay
from support.target import BUILD, LANEWAY, ROOT, freeze

pytestmark = adapters.built(HDF5_DRIVER)
common = pytest.fixture(scope="module")(adapters.common_target)
FILE_OFFSET, CLAIMS_OFFSET = 256 << 10, 8192
CONSOLE = """
import os, sys, h5py, numpy as np
for line in sys.stdin:
    try:
        try:
            code = compile(line, "line", "eval")
        except SyntaxError:
            code = compile(line, "line", "exec")
        print(repr(eval(code)), flush=True)
    except Exception as error:
        print(type(error).__name__, " ".join(str(error).split()), flush=True)
os._exit(0)
"""


@pytest.fixture(autouse=True)
def _driver(monkeypatch):
    for name, value in HDF5_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{BUILD}/hdf5/bin", prepend=os.pathsep)


def erase(url):
    run(paths.program("laneway-hdf5"), "erase", url, "--force")
    return url


@pytest.fixture
def url(common):
    return erase(common.url())


class Console:
    """A Python with h5py, in which `url` is set. A call returns a line's value, or its error."""

    def __init__(self, process):
        self.process = process

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().strip()

    def __call__(self, line):
        self.send(line)
        return self.answer()

    def do(self, line):
        assert self(line) == "None"

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def python(url, **environment):
    command, pipe = [sys.executable, "-c", CONSOLE], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment
    ) as process:
        console = Console(process)
        console.do(f"url = {url!r}")
        yield console


def particles(direction, name, datasets=8, elements=1 << 20, piece=1 << 20, **environment):
    command = paths.program("laneway-particles"), direction, name, datasets, elements, piece
    return subprocess.run(
        [str(word) for word in command],
        input="",
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def test_the_examples_run_and_h5dump_reads_what_they_wrote(url):
    assert run(BUILD / "initiator/adapters/hdf5/hdf5-example", url).stdout.endswith("998001\n")
    for rows in 1000, 2000:
        example = ROOT / "initiator/examples/time_series.py"
        assert run(sys.executable, example, url).stdout == f"{rows} rows\n"
    assert "998001" in run("h5dump", "-d", "squares", url).stdout
    assert "( 2000, 64 )" in run("h5dump", "-H", url).stdout


@pytest.mark.parametrize("path", PATHS)
def test_particle_kernels_write_what_the_default_driver_writes(url, folder, path):
    url += f"?path={path}"
    for shape, settings in ((1, 2 << 20, 2 << 20), ""), ((8, 300_001, 999), "Coalescing=OFF"):
        assert not particles("write", folder / "plain.h5", *shape, HDF5_DRIVER="sec2").stderr
        for direction in "write", "read":
            result = particles(direction, url, *shape, HDF5_DRIVER_CONFIG=settings)
            assert (result.returncode, result.stderr) == (0, "")
        run("h5diff", url, folder / "plain.h5")


@pytest.mark.long
@pytest.mark.needs("root", "ganesha.nfsd", "rpcbind")
@pytest.mark.skipif(not nfs.can_run(), reason="NOT RUN: the NFS baseline needs ganesha and libnfs")
def test_the_nfs_baseline_stores_what_the_default_driver_writes(folder):
    particles("write", folder / "plain.h5", HDF5_DRIVER="sec2")
    preload = {"LD_PRELOAD": str(paths.program("laneway-over-nfs.so"))}
    with nfs.nfs_peer(None) as peer, peer.namespace.entered():
        assert not particles("write", peer.url, **preload).stderr
        run("h5diff", peer.url, folder / "plain.h5", **preload)


@pytest.mark.long
@pytest.mark.parametrize("path", PATHS)
def test_the_benchmarks_kernels_write_what_the_default_driver_writes(serve_local, folder, path):
    url = serve_local(size="320MiB", **adapters.ALL_LOCAL).url(query=f"?path={path}")
    for kernel in (KERNELS | PIECEWISE).values():
        assert not particles("write", folder / "a.h5", *astuple(kernel), HDF5_DRIVER="sec2").stderr
        for settings in "coalescing=on", "coalescing=off":
            names = {"HDF5_DRIVER_CONFIG": settings, "LANEWAY_HOSTNQN": LOCAL}
            assert not particles("write", url, *astuple(kernel), **names).stderr
            run("h5diff", url, folder / "a.h5", **names)


def compare_edits(common, folder, name, path, seed, rounds):
    url = common.url(name, f"?path={path}")
    fill(url, b"\xee" * VOLUME_BYTES)  # which must never show through
    erase(url)
    particles("write", url, 1, 2 << 20)
    run(sys.executable, ROOT / "tests/support/hdf5_edits.py", url, folder / "a.h5", seed, rounds)
    run(LANEWAY, "hdf5", "export", url, folder / "b.h5")
    run("h5diff", folder / "a.h5", folder / "b.h5", HDF5_DRIVER="sec2")
    assert (folder / "a.h5").stat().st_size == (folder / "b.h5").stat().st_size


@pytest.mark.parametrize(("name", "path"), [("scratch", "direct"), ("wide", "tcp")])
def test_random_edits_match_the_default_driver(common, folder, name, path):
    compare_edits(common, folder, name, path, 1, 3)


@pytest.mark.long
@pytest.mark.parametrize("settings", ["", "coalescing=off"])
@pytest.mark.parametrize("path", PATHS)
def test_many_random_edits_match_the_default_driver(folder, monkeypatch, path, settings):
    monkeypatch.setenv("HDF5_DRIVER_CONFIG", settings)
    with adapters.local_target(own_volume(size="256MiB")) as target:
        compare_edits(target, folder, "scratch", path, path + settings, 3 if settings else 12)


def test_small_pieces_travel_as_large_commands_in_the_throughput_lane(common, url):
    with relay(common) as (relayed, commands):
        for direction in "write", "read":
            counts = {}
            for setting in "on", "off":
                commands.clear()
                settings = {"HDF5_DRIVER_CONFIG": f"coalescing={setting}"}
                assert not particles(direction, relayed, 4, 1 << 19, 1000, **settings).stderr
                moves = [
                    c for c in commands if c.operation == direction and c.offset >= FILE_OFFSET
                ]
                counts[setting] = len(moves)
                assert any(each.latency for each in moves if each.offset == FILE_OFFSET)
                assert sum(each.bytes for each in moves if each.latency) <= 64 << 10
            assert counts["on"] <= 64 < 128 <= counts["off"]  # 8 MiB is 32 windows


def test_a_flush_stores_data_then_the_length_then_the_superblock(common, url):
    with relay(common) as (relayed, commands), python(relayed) as writer:
        writer.do("f = h5py.File(url, 'w'); f.flush()")
        commands.clear()
        writer.do("f['a'] = np.ones(100_000); f.flush()")
        steps = [
            "flush" if each.operation == "flush" else "header" if each.offset == 0 else "write"
            for each in commands
            if each.operation != "read"
        ]
        assert " ".join(steps).endswith("write flush header write flush")
        assert all(each.fua for each in commands if each.operation == "write" and not each.offset)
        assert [each for each in commands if each.operation == "write"][-1].offset == FILE_OFFSET


def test_writers_that_pause_do_not_hold_up_their_tenant():
    names = "a", "b", "c"
    with adapters.local_target("".join(map(own_volume, names))) as target, ExitStack() as stack:
        urls = [target.url(name, "?path=tcp") for name in names]
        writers = [stack.enter_context(python(each)) for each in urls]
        for each in writers:
            each.do("f = h5py.File(url, 'w')")
            each.do("for n in 'xy': f[n] = np.ones(3 << 20, 'u1')")
        for each in writers:
            each.do("f.close()")


def test_a_second_writer_is_refused_and_a_dead_one_leaves_what_it_flushed(url):
    with python(url) as first, python(url, HDF5_USE_FILE_LOCKING="FALSE") as second:
        first.do("f = h5py.File(url, 'w'); f['kept'] = np.arange(1e6); f.flush()")
        assert first("list(h5py.File(url, 'r+'))") == "['kept']"
        assert "already open" in first("h5py.File(url, 'w')")
        refusal = second("h5py.File(url, 'w')")
        assert refusal.startswith("BlockingIOError")
        assert f"process {first.process.pid} on" in refusal
        assert "open for writing" in second("g = h5py.File(url, 'r+'); g['x'] = 1; g.flush()")
        assert "open for writing" in particles("read", url).stderr
        assert "open for writing" in failure(LANEWAY, "hdf5", "unlock", url)
        first.do("f['lost'] = np.arange(1e6)")
        first.kill()
    with python(url) as third:
        third.do("f = h5py.File(url, 'r+')")
        assert third("list(f), int(f['kept'][:].sum())") == "(['kept'], 499999500000)"


@pytest.mark.long
def test_of_writers_that_start_together_at_most_one_wins(url):
    with python(url) as a, python(url) as b, python(url) as c:
        wins = 0
        for _ in range(30):
            for each in a, b, c:
                each.send("f = h5py.File(url, 'w')")
            winners = [each for each in (a, b, c) if each.answer() == "None"]
            assert len(winners) <= 1
            for each in winners:
                each.do("f.close()")
                wins += 1
        assert wins


def test_a_lock_from_another_machine_holds_until_it_is_removed(url):
    with python(url) as first, python(url) as second, Volume(url) as raw:
        first.do("f = h5py.File(url, 'w'); f['kept'] = 1; f.flush()")
        place = raw.read(FILE_OFFSET, 0).index(b"laneway writer\n", CLAIMS_OFFSET)
        raw.write(b"another boot", place + 32)
        raw.write(b"far\x1baway\0", place + 88)
        assert "on far?away has the file" in second("h5py.File(url, 'r+')")
        run(LANEWAY, "hdf5", "unlock", url)
        second.do("f = h5py.File(url, 'r+'); f['new'] = 2; f.close()")
        assert "was unlocked while" in first("f['late'] = 3; f.flush()")
        assert second("list(h5py.File(url))") == "['kept', 'new']"


def test_a_damaged_volume_with_a_dead_machines_lock_can_be_erased(url):
    tool = paths.program("laneway-hdf5")
    fill(url, header(damage=1).ljust(CLAIMS_OFFSET, b"\0") + b"laneway writer\n")
    assert "hdf5 unlock" in failure(tool, "erase", url, "--force")
    run(tool, "unlock", url)
    assert not any(contents(erase(url), FILE_OFFSET))


def header(version=1, file_bytes=0, damage=0):
    fields = [b"laneway HDF5\r\n\x1a", version, 0, file_bytes, bytes(16)]
    fields[2] = zlib.crc32(struct.pack("<16sIIQ16s", *fields)) ^ damage
    return struct.pack("<16sIIQ16s", *fields)


def test_a_volume_that_holds_something_else_is_refused_untouched(url):
    cases = [
        (b"\x53\xef", 1080, "holds something other"),
        (b"\x89HDF\r\n\x1a\n", 0, "holds something other"),
        (b"data", 4 << 20, "holds something other"),
        (b"EFI PART", VOLUME_BYTES - 512, "holds something other"),
        (header().ljust(510, b"\0") + b"\x55\xaa", 0, "holds something other"),
        (header().ljust(4096, b"\0") + b"\xfc\x4e\x2b\xa9", 0, "holds something other"),
        (header(version=2), 0, "format version 2"),
        (header(damage=1), 0, "header is damaged"),
        (header(file_bytes=1 << 63), 0, "too short for its file"),
    ]
    with python(url) as console, Volume(url) as raw:
        for data, offset, complaint in cases:
            raw.write(data, offset)
            before = raw.read(5 << 20, 0)
            assert complaint in console("h5py.File(url, 'w')")
            assert complaint in failure(paths.program("laneway-hdf5"), "erase", url)
            assert raw.read(5 << 20, 0) == before
            erase(url)
        raw.write(header(), 0)
        console.do("h5py.File(url, 'x').close()")


def test_opening_fails_as_it_does_for_ordinary_files(common, url, folder):
    with python(url) as console:
        assert console("h5py.File(url)").startswith("FileNotFoundError")
        assert console(f"h5py.File('{folder}/absent.h5')").startswith("FileNotFoundError")
        console.do("h5py.File(url, 'x').close()")
        assert console("h5py.File(url, 'x')").startswith("FileExistsError")
        assert "[Errno 30]" in console(f"h5py.File('{common.url('frozen')}', 'w')")
        assert "unknown path" in console("h5py.File(url + '?path=fast')")
    assert "not coalesce=no" in particles("read", url, HDF5_DRIVER_CONFIG="coalesce=no").stderr


def test_a_full_volume_refuses_the_dataset_and_keeps_the_file(url):
    with python(url) as console:
        console.do("f = h5py.File(url, 'w'); f['kept'] = np.arange(10)")
        assert "[Errno 28]" in console(f"f['big'] = np.ones({VOLUME_BYTES}, 'u1')")
        console.do("f['later'] = 5; f.close()")
        assert console("[int(np.sum(each)) for each in h5py.File(url).values()]") == "[45, 5]"


def test_a_forked_child_cannot_harm_its_parents_file(url):
    with python(url) as console:
        console.do("f = h5py.File(url, 'w'); f['a'] = np.arange(1e5); f.flush()")
        console.do("import multiprocessing; sys.stderr = open(os.devnull, 'w')")
        console.do("p = multiprocessing.Process(target=f['a'].__setitem__, args=(..., 0))")
        console.do("p.start(); p.join(); f.close()")
        assert console("p.exitcode, int(h5py.File(url)['a'][:].sum())") == "(1, 4999950000)"


def test_files_go_in_by_h5repack_and_out_by_export(url, folder):
    assert "holds no HDF5 file" in failure(LANEWAY, "hdf5", "export", url, folder / "out.h5")
    assert not list(folder.iterdir())
    particles("write", folder / "in.h5", 2, 1000)
    run("h5repack", folder / "in.h5", url)
    (folder / "out.h5").write_text("precious")
    assert "--force" in failure(LANEWAY, "hdf5", "export", url, folder / "out.h5")
    run(LANEWAY, "hdf5", "export", url, folder / "out.h5", "--force")
    assert not particles("read", folder / "out.h5", 2, 1000, HDF5_DRIVER="sec2").stderr
    assert "--force" in failure(LANEWAY, "hdf5", "erase", url)
    assert "--force" in failure(LANEWAY, "perf", url, "--rw", "write")
    run(LANEWAY, "hdf5", "erase", url, "--force")
    assert not any(contents(url, 1 << 20))


@pytest.mark.long
@pytest.mark.needs("root")
def test_a_full_disk_is_an_error(folder):
    with adapters.thin_target(folder) as target:
        result = particles("write", target.url())
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


def test_a_target_that_stalls_or_dies_is_an_error():
    with (
        adapters.local_target(own_volume() + own_volume("other")) as target,
        python(target.url(query="?path=tcp"), HDF5_DRIVER_CONFIG="timeout=1") as stalled,
        python(target.url("other", "?path=direct&reconnect=off")) as orphaned,
    ):
        for each in stalled, orphaned:
            each.do("f = h5py.File(url, 'w')")
        process = target.child("laneway-target")
        freeze(process)
        complaint = stalled("f['a'] = np.ones(1 << 20)")
        process.kill()
        assert complaint.startswith("TimeoutError")
        assert orphaned("f['a'] = np.ones(1 << 20)").startswith("ConnectionResetError")
        assert "was lost" in orphaned("f.flush()")


def test_a_reader_never_gets_a_later_writers_data(url):
    with python(url) as writer, python(url, HDF5_USE_FILE_LOCKING="FALSE") as reader:
        writer.do("f = h5py.File(url, 'w'); f['x'] = np.ones(1 << 21); f.flush()")
        assert "open for writing" in reader("h5py.File(url, 'r')")
        writer.do("f.close()")
        reader.do("x = h5py.File(url, 'r')['x']")
        assert reader("float(x[0])") == "1.0"
        writer.do("f = h5py.File(url, 'r+'); f['x'][:] = 2; f.close()")
        assert "since this one opened it" in reader("float(x[-1])")
