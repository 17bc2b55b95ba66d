"""The tests that every backend that stores data must pass, for those that bring their own size."""

import inspect
import re
from collections.abc import Callable

import pytest

import test_io
from support.library import exercise
from support.target import CPUS, volume
from support.wire import BLOCK, FLUSH, WRITE_ZEROES, entry, io

FUA = 1 << 30
FURTHER_ARGUMENTS = {"digests": 3, "closed": "admin"}


def test_zeroes_flushes_and_durable_writes(serve, attach, backend):
    target = serve(volume(backend=backend), cores=CPUS)
    queue, ones = attach(target).io_queue(), b"\xff" * BLOCK
    for control in 0, 1 << 25, FUA:
        assert queue.write(0, ones * 8, control=FUA) == queue.write(20000, ones * 8) == 0
        assert queue.run(io(WRITE_ZEROES, 3, 20000, control=control)).status == 0
        assert queue.run(entry(FLUSH, nsid=1)).status == 0
        assert queue.read(0, 8) == ones * 3 + bytes(5 * BLOCK)
        assert queue.read(20000, 8) == bytes(3 * BLOCK) + ones * 5
    exercise(target.url(), test_io.noise(3 << 20))


STORING_TESTS = [
    test_zeroes_flushes_and_durable_writes,
    *(
        test
        for test in vars(test_io).values()
        if inspect.isfunction(test)
        and test_io.storing_backends.mark in getattr(test, "pytestmark", [])
    ),
]
each_storing_test = pytest.mark.parametrize("test", STORING_TESTS, ids=lambda t: t.__name__[5:])


def run_on(test: Callable, serve: Callable, attach: Callable, backend: str, keys: str) -> None:
    """`keys` take the place of the volume's size, and must name 64 MiB."""

    def serve_it(tables, **options):
        return serve(re.sub(r"size = \"64MiB\"", keys, tables), **options)

    offered = {"serve": serve_it, "attach": attach, "backend": backend} | FURTHER_ARGUMENTS
    test(**{name: offered[name] for name in inspect.signature(test).parameters})
