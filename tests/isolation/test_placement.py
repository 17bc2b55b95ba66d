"""Which core an I/O queue goes to."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.library import Session
from support.target import CPUS, DB, ETL
from support.wire import Controller

HOST_COUNT, QUEUES_PER_HOST = 100, 4


def assert_even(target, host, count, qids):
    queues = target.call("nvmf_subsystem_get_qpairs", nqn=target.nqn())
    by_core = Counter(q["thread"] for q in queues if q["hostnqn"] == host and q["qid"] in qids)
    assert (len(by_core), by_core.total()) == (len(CPUS), count)
    assert max(by_core.values()) - min(by_core.values()) <= 0.1 * count / len(CPUS)


@pytest.mark.parametrize("at_once", [HOST_COUNT, 1])
def test_a_hundred_hosts_spread_evenly_in_each_lane(serve, at_once):
    target, start = serve(cores=CPUS), threading.Barrier(at_once, timeout=60)
    nqn = target.nqn()

    def connect(host):
        start.wait()
        controller = Controller(target.port, nqn, host)
        for _ in range(QUEUES_PER_HOST):
            controller.io_queue()
        return controller

    with ThreadPoolExecutor(at_once) as pool, ExitStack() as stack:
        for controller in pool.map(connect, [DB, ETL] * (HOST_COUNT // 2)):
            stack.callback(controller.close)
        for host in DB, ETL:
            count = HOST_COUNT // 2 * QUEUES_PER_HOST
            assert_even(target, host, count, range(1, QUEUES_PER_HOST + 1))


def test_first_queues_do_not_gather_on_one_core(serve):
    """A session's first queue takes all of its throughput commands."""
    target = serve(cores=CPUS)
    with ExitStack() as stack:
        for host in [DB, ETL] * 8:
            stack.enter_context(Session(target.url(), host))
        for host in DB, ETL:
            assert_even(target, host, 8, [1])
            assert_even(target, host, 8, [2])
