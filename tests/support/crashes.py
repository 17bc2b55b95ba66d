"""Kills a target in the middle of verified writes."""

import os
import random
import signal
from collections import Counter
from contextlib import ExitStack

from support.verified_io import ROUTES, Load, connect

KIB, MIB = 1 << 10, 1 << 20


def await_end(target):
    """Returns the exit status of `laneway serve`."""
    target.process.wait(60)
    return target.stop()


def kill_under_load(target, ledgers, choices, routes, mix, fua_share=0):
    """Runs two loads on each volume, and kills the target among their commands."""
    pid = target.child("laneway-target").pid
    with ExitStack() as sessions:
        loads = []
        for name, ledger in ledgers.items():
            half = ledger.block_count // 2
            for blocks in range(half), range(half, 2 * half):
                depth, max_io_bytes = choices.choice(
                    [(1, 4 * KIB), (1, 2 * MIB), (8, 300 * KIB), (32, 64 * KIB), (128, 8 * KIB)]
                )
                session = connect(target, name, next(routes))
                own = random.Random(choices.random())
                load = Load(session, ledger, blocks, own, mix, depth, max_io_bytes, fua_share)
                loads.append(sessions.enter_context(load))
        wanted = choices.randint(100, 600)
        while True:
            for load in loads:
                load.top_up()
            for load in choices.sample(loads, len(loads)):
                load.session.submit()
            if sum(load.done.total() for load in loads) >= wanted and all(
                load.done for load in loads
            ):
                break
            for load in loads:
                load.reap(1)
                assert not load.errors
        os.kill(pid, signal.SIGKILL)
        assert await_end(target)
        for load in loads:
            load.drain()
    errors = [error for load in loads for error in load.errors]
    assert not any(status for _, _, status in errors)
    return sum((load.done for load in loads), Counter(interrupted=len(errors)))


def each_route_in_turn(choices):
    while True:
        yield from choices.sample(list(ROUTES), len(ROUTES))


def crash_rounds(rounds, crash):
    """A round counts only if it cut commands short. `crash` takes the seed, and returns counts."""
    totals = Counter()
    for seed in range(10 * rounds):
        counts = crash(seed)
        totals += counts + Counter(kills=1, rounds=int(counts["interrupted"] > 0))
        if totals["rounds"] == rounds:
            break
    print(dict(totals))
    assert totals["rounds"] == rounds
    return totals
