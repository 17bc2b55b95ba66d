"""A local client cannot make the target spin, fault or take risks at others' cost."""

import mmap
from contextlib import ExitStack

import psutil

from support.library import Session
from support.local import LOCAL
from support.region import DATA_OFFSET, REGION_BYTES, RawClient, transfer
from support.wire import READ


def test_a_client_that_punches_holes_pays_for_the_faults(serve_local):
    target = serve_local()
    with RawClient(target) as client:
        for _ in range(50):
            client.region.madvise(mmap.MADV_REMOVE, DATA_OFFSET, REGION_BYTES - DATA_OFFSET)
            assert client.run(transfer(READ, 0, 1024)) == 0
    assert target.tenant("local")["region_faults"] >= 50
    assert target.tenant("etl")["region_faults"] == 0


def test_a_client_whose_socket_io_uring_cannot_hold_gets_no_region(serve_local):
    """The table of sockets is sized by the limit on open files, when the first client comes."""
    target = serve_local()
    process = target.child("laneway-target")
    limits, slot_count = process.rlimit(psutil.RLIMIT_NOFILE), process.num_fds() + 12
    process.rlimit(psutil.RLIMIT_NOFILE, (slot_count, limits[1]))
    with ExitStack() as sessions:
        for _ in range(slot_count):
            sessions.enter_context(RawClient(target))
            process.rlimit(psutil.RLIMIT_NOFILE, limits)
        with Session(target.url(), LOCAL) as session:
            assert session.info().path == b"tcp"
            assert b"io_uring cannot hold" in session.info().fallback_reason
