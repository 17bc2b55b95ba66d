"""Compare, and Compare and Write."""

import ctypes as c
import errno
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from laneway.volume import Volume
from support.local import LOCAL
from support.pools import noise
from support.target import CPUS, volume
from support.verified_io import EVERY_PATH_TENANT, ROUTES, connect
from support.wire import BLOCK, COMPARE, DNR, INVALID_FIELD, MISCOMPARE, READ, WRITE, io

FIRST, SECOND = 0x41, 0x42
FAILED_FUSED, MISSING_FUSED = 0x9 | DNR, 0xA | DNR
each_backend = pytest.mark.parametrize("backend", ["ram", "file"])


def capsule(queue, opcode, flags, cid, data=b"", block=0):
    count = max(len(data) // BLOCK, 1)
    return queue.capsule(
        io(opcode, block, count, cid=cid, flags=flags, sgl=1 if data else 0x5A), data
    )


def statuses(queue, *capsules):
    queue.send(b"".join(capsules))
    return [status for _, (status, _) in sorted(queue.gather(len(capsules)).items())]


def swap(queue, expected, data, **second):
    return statuses(
        queue,
        capsule(queue, COMPARE, FIRST, 1, expected),
        capsule(queue, WRITE, SECOND, 2, data, **second),
    )


@each_backend
def test_compare_finds_one_wrong_byte_anywhere(serve, attach, backend):
    queue, data = attach(serve(volume(backend=backend))).io_queue(), noise(1 << 20)
    assert queue.write(8, data) == 0
    for size in BLOCK, 96 << 10, len(data):
        command = io(COMPARE, 8, size // BLOCK)
        assert queue.run(command, data[:size]).status == 0
        for place in 0, size // 2, size - 1:
            wrong = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 : size]
            assert queue.run(command, wrong).status == MISCOMPARE | DNR
    assert queue.read(8, len(data) // BLOCK) == data


@each_backend
def test_the_write_happens_only_after_a_match(serve, attach, backend):
    target = serve(volume(backend=backend))
    queue, blank, first, second = (
        attach(target).io_queue(),
        bytes(BLOCK),
        b"1" * BLOCK,
        b"2" * BLOCK,
    )
    assert swap(queue, blank, first) == [0, 0]
    assert swap(queue, blank, second) == [MISCOMPARE | DNR, FAILED_FUSED]
    assert (queue.read(0, 1), target.tenant("etl")["errors"]) == (first, 0)

    # The Write's data may come before the Compare's.
    queue.post([io(COMPARE, 0, 1, cid=1, flags=FIRST), io(WRITE, 0, 1, cid=2, flags=SECOND)])
    for (cid, tag, _, _), data in reversed([(queue.r2t(), first), (queue.r2t(), second)]):
        queue.send(queue.data_pdu(cid, tag, 0, data))
    assert {status for status, _ in queue.gather(2).values()} == {0}
    assert queue.read(0, 1) == second


def test_a_pair_that_is_broken_writes_nothing(target, attach):
    queue, blank, data = attach(target).io_queue(), bytes(BLOCK), b"x" * BLOCK
    compare, write = (
        capsule(queue, COMPARE, FIRST, 1, blank),
        capsule(queue, WRITE, SECOND, 3, data),
    )
    assert statuses(queue, write) == [MISSING_FUSED]
    assert statuses(queue, compare, capsule(queue, READ, 0x40, 2), write) == [
        MISSING_FUSED,
        0,
        MISSING_FUSED,
    ]
    assert swap(queue, blank, data, block=1) == [FAILED_FUSED, INVALID_FIELD | DNR]
    assert swap(queue, blank, data, block=1 << 40) == [FAILED_FUSED, 0x80 | DNR]
    assert swap(queue, blank * 16, data * 16) == [0x14 | DNR, FAILED_FUSED]
    assert statuses(queue, capsule(queue, WRITE, FIRST, 1, data), write) == [
        INVALID_FIELD | DNR,
        FAILED_FUSED,
    ]
    assert queue.read(0, 16) == blank * 16
    queue.send(compare)  # and its host leaves


@pytest.fixture
def everywhere(serve, monkeypatch, backend):
    target = serve(volume(backend=backend, tenants=["local"]) + EVERY_PATH_TENANT, cores=CPUS)
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    return target


@each_backend
def test_a_counter_loses_no_step_across_cores_and_paths(everywhere):
    def count(route):
        with connect(everywhere, "scratch", route, queue_depth=1) as session:
            wins = misses = 0
            while wins < 300:
                old = session.read(BLOCK, 0)
                new = struct.pack("<Q", struct.unpack_from("<Q", old)[0] + 1) * (BLOCK // 8)
                result = session.run(
                    "compare_and_write", c.c_char_p(old), c.c_char_p(new), BLOCK, 0
                )
                assert result in (0, -errno.EILSEQ)
                wins, misses = wins + (not result), misses + bool(result)
            return misses

    with ThreadPoolExecutor(len(ROUTES)) as pool:
        assert sum(pool.map(count, ROUTES)) > 0
    with connect(everywhere, "scratch", "stock") as session:
        assert session.read(BLOCK, 0) == struct.pack("<Q", 300 * len(ROUTES)) * (BLOCK // 8)


@each_backend
def test_pythons_writes_to_parts_of_one_block_undo_no_others(everywhere):
    def write(place, path):
        with Volume(everywhere.url(), hostnqn=LOCAL, path=path) as disk:
            for number in range(1, 200):
                disk.write(bytes([number]) * 4, place)
                assert disk.read(4, place) == bytes([number]) * 4

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [3, 100, BLOCK - 2], ["tcp", "direct", "shared"]))
