"""Silent hosts leave the cores asleep. How soon, and how fast they wake, is for the benchmark."""

import time
from contextlib import ExitStack

import pytest

from laneway.lab.benchmark.measures import cpu_ns
from support.library import Session
from support.local import LOCAL, LOCAL_PATHS
from support.target import CPUS, wait_until

DATA = b"\x5a" * 4096
SPAN_S = 0.3
IDLE_SHARE = 0.05


@pytest.mark.parametrize("path", ["tcp", *LOCAL_PATHS])
def test_silent_hosts_cost_next_to_nothing_before_and_after_a_burst(serve_local, path):
    target = serve_local(local=["direct" if path == "tcp" else path], cores=CPUS)
    pid = target.child("laneway-target").pid

    def is_idle():
        before_ns = cpu_ns(pid)
        time.sleep(SPAN_S)
        return cpu_ns(pid) - before_ns < IDLE_SHARE * SPAN_S * 1e9

    with ExitStack() as stack:
        sessions = [
            stack.enter_context(Session(target.url(), LOCAL, path=path.encode())) for _ in CPUS
        ]
        wait_until(is_idle)
        for session in sessions * 50:
            assert session.run("write", DATA, len(DATA), 0) == 0
        wait_until(is_idle)
        assert [session.read(len(DATA), 0) for session in sessions] == [DATA] * len(sessions)
