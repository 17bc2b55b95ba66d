"""A local path is counted as TCP is, and uses no network."""

import random

import pytest

from support.library import Session, exercise
from support.local import LOCAL, LOCAL_PATHS, RING_PATHS

DATA = random.Random(0).randbytes(64 << 10)
COUNTERS = "reads", "read_bytes", "writes", "written_bytes", "other_commands", "errors"


@pytest.mark.parametrize("path", LOCAL_PATHS)
def test_the_same_commands_are_counted_alike_on_tcp_and_a_local_path(serve_local, path):
    target = serve_local(local=[path])

    def counted(path):
        before = target.tenant("local")
        exercise(target.url(), DATA, hostnqn=LOCAL, path=path.encode())
        after = target.tenant("local")
        return [after[key] - before[key] for key in COUNTERS]

    assert counted(path) == counted("tcp") == [2, 16384 + len(DATA), 2, 2 * len(DATA), 3, 0]


@pytest.mark.parametrize("path", RING_PATHS)
def test_a_ring_needs_no_connection(serve_local, path):
    target = serve_local(local=[path])

    def connections():
        sockets = target.child("laneway-target").net_connections("tcp")
        return [each for each in sockets if each.raddr]

    with Session(target.url(), LOCAL, path=path.encode()) as session:
        assert session.run("write", DATA, len(DATA), 0) == 0
        assert (session.read(len(DATA), 0), connections()) == (DATA, [])
        with Session(target.url(), LOCAL, path=b"tcp"):
            assert connections()
