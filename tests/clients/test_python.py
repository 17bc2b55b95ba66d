"""The Python binding."""

import array
import errno
import gc
import mmap
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneway.volume import Volume
from support import adapters
from support.adapters import PATHS, VOLUME_BYTES, own_volume, run
from support.local import regions
from support.relay import relay
from support.target import ROOT, freeze, wait_until

common = pytest.fixture(scope="module")(adapters.common_target)


def test_the_example_runs(common):
    output = run(sys.executable, ROOT / "initiator/examples/arrays.py", common.url()).stdout
    assert output == "means by direct: [3.0, 141.0, 592.0]\n"


@pytest.mark.parametrize("path", PATHS)
def test_any_buffer_is_written_and_read(common, path):
    data = os.urandom(3 << 20)
    with Volume(common.url(), path=path) as volume:
        assert (volume.path, volume.size_bytes, volume.block_bytes) == (path, VOLUME_BYTES, 512)
        volume.write(data, 512)
        volume.flush()
        assert volume.read(len(data), 512) == data
        buffers = bytearray(1000), mmap.mmap(-1, 4096), array.array("d", [0] * 64)
        for buffer in *buffers, np.empty((8, 64), "M8[s]"), volume.array((512, 512), "f4"):
            volume.readinto(buffer, 512)
            got = buffer.tobytes() if isinstance(buffer, np.ndarray) else bytes(buffer)
            assert got == data[: len(got)]


def test_any_range_of_bytes_works(common):
    with Volume(common.url("wide")) as volume:
        model = bytearray(volume.read(32768, 0))

        @given(st.integers(0, 16384), st.integers(0, 16384), st.integers(0, 255))
        def check(offset, count, value):
            model[offset : offset + count] = data = bytes([value]) * count
            volume.write(data, offset)
            assert volume.read(count, offset) == data
            assert volume.read(len(model), 0) == model

        check()


def test_an_array_lies_in_shared_memory_and_outlives_its_volume(common):
    gc.collect()
    wait_until(lambda: not regions(common))
    with Volume(common.url(), path="direct") as volume:
        view = volume.array(1 << 20, np.int64)[100:]
    maps = Path("/proc/self/maps").read_text().splitlines()
    (span,) = (line.split()[0].split("-") for line in maps if "laneway-region" in line)
    assert int(span[0], 16) < view.ctypes.data < int(span[1], 16)
    view[:] = 1
    assert view.sum() == len(view)
    del view
    wait_until(lambda: not regions(common))


def test_a_batch_may_be_deeper_than_the_queue_and_threads_may_share(common):
    with Volume(common.url(), queue_depth=4) as volume:

        def round_trip(number):
            rows = np.random.default_rng(number).integers(1, 255, (100, 512), np.uint8)
            offset, back = number * rows.nbytes, np.empty_like(rows)
            with volume.batch() as batch:
                for index, row in enumerate(rows):
                    batch.write(row, offset + index * 512)
            with volume.batch() as batch:
                batch.write_zeroes(512, offset)
            volume.readinto(back, offset)
            return not back[0].any() and np.array_equal(back[1:], rows[1:])

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(round_trip, range(16)))


def test_lanes_and_fua_reach_the_target(common):
    with relay(common) as (url, commands), Volume(url, lane="throughput") as volume:
        volume.write(bytes(512), 0, fua=True)
        volume.read(512, 0, lane="Latency")
    assert [(each.fua, each.latency) for each in commands] == [(True, False), (False, True)]


def raises(error, words, function, *arguments, **options):
    with pytest.raises(error, match=words):
        function(*arguments, **options)


def test_mistakes_raise_and_change_nothing(common):
    raises(FileNotFoundError, "absent", Volume, common.url("absent"))
    raises(ValueError, "unknown lane", Volume, common.url(), lane="fast")
    raises(ValueError, "not a size", Volume, common.url(), buffer_bytes="lots")
    with Volume(common.url("frozen")) as frozen:
        raises(OSError, f"Errno {errno.EROFS}", frozen.write, b"x", 0)
    with Volume(common.url(), buffer_bytes="1 MiB") as volume:
        volume.write(b"kept", 0)
        raises(OSError, f"Errno {errno.ENOSPC}", volume.write, bytes(1024), VOLUME_BYTES - 512)
        raises(OSError, "reach past", volume.read, 512, 1 << 64)
        raises(ValueError, "negative", volume.write, bytes(512), -512)
        raises(TypeError, "read-only", volume.readinto, bytes(512), 0)
        raises(ValueError, "contiguous", volume.write, np.zeros(1024, "u1")[::2], 0)
        raises(TypeError, "pointers", volume.readinto, np.empty(64, object), 0)
        with pytest.raises(ValueError, match="multiples of 512"), volume.batch() as batch:  # noqa: PT012
            batch.write(bytes(512), 0)
            batch.write(b"odd", 512)
        raises(ValueError, "has ended", batch.discard, 512, 0)
        assert volume.read(4, 0) == b"kept"
    raises(ValueError, "closed", volume.read, 512, 0)


@pytest.mark.long
@pytest.mark.needs("root")
def test_a_full_disk_is_an_error(folder):
    with adapters.thin_target(folder) as target, Volume(target.url()) as volume:
        raises(OSError, f"Errno {errno.ENOSPC}", volume.write, bytes(8 << 20), 0)
        assert volume.read(512, VOLUME_BYTES - 512) == bytes(512)


def test_a_target_that_stalls_or_dies_is_an_error():
    with adapters.local_target(own_volume()) as target:
        stalled = Volume(target.url(), timeout_s=0.5)
        orphaned = Volume(target.url(), path="tcp", reconnect=False)
        process = target.child("laneway-target")
        freeze(process)
        try:
            raises(TimeoutError, "silent", stalled.read, 512, 0)
        finally:
            process.kill()
        for _ in range(2):
            raises(ConnectionError, None, orphaned.write, bytes(512), 0)
        stalled.close()
        orphaned.close()
