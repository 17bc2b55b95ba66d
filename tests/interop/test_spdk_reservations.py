"""Seeded reservation commands go to SPDK's target and to ours, and must have the same outcomes."""

import random
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from laneway.lab.benchmark.peers import running_spdk
from laneway.lab.sandbox import free_tcp_port
from support import reservations as r
from support.reservations import Host, host_id
from support.spdk_rpc import NO_HUGEPAGES, serve_malloc
from support.wire import DNR, Controller

NQN, HOST_COUNT, KEYS = "nqn.2026-12.com.example:spdk", 4, range(5)


def choose(chance, number, report):
    own = report.keys.get(number, 1) if chance.random() < 0.85 else chance.choice(KEYS)
    kind = report.type if report.type and chance.random() < 0.5 else chance.randint(1, 6)
    opcode, action = chance.choice(
        [(r.REGISTER, 0)] * 5
        + [(r.REGISTER, each) for each in (1, 2, 9, 10, 3)]
        + [(r.ACQUIRE, each) for each in (0, 0, 0, 0, 1, 1, 2)]
        + [(r.RELEASE, 0)] * 3
        + [(r.RELEASE, 1)]
    )
    keys = (own,) if opcode == r.RELEASE else (own, chance.choice(KEYS))
    return opcode, action | (kind << 8) * (opcode != r.REGISTER), *keys


def departs(number, report, opcode, cdw10, own, other=None):
    """Where SPDK does not do as the specification says. test_reservations.py has our side."""
    action, kind, held_by_all = cdw10 & 7, cdw10 >> 8, report.type >= r.WRITE_ALL
    if opcode == r.RELEASE:  # it checks the type even for a host that holds nothing
        return action == 0 and report.type not in (0, kind) and number not in report.holders
    if (opcode, action) == (r.ACQUIRE, r.PREEMPT_AND_ABORT) and (
        report.keys.get(number) != own or other not in report.keys.values()
    ):  # it fails an assertion of its own when that is refused
        return True
    if opcode == r.REGISTER:  # where two things are wrong, it names the other
        return not other and action != 1 and (number in report.keys or action == 2)
    if not report.type or not action:
        return False
    if not other:  # it calls an invalid field a conflict, or fails an assertion of its own
        return True
    # A holder that preempts itself leaves others with its key registered.
    return (
        not held_by_all
        and number in report.holders
        and list(report.keys.values()).count(other) > 1
        and other == own
    )


def outcome(hosts, number, order):
    status = hosts[number].order(*order) & ~DNR
    report = hosts[1].report()
    # Where all are holders, SPDK reports only one.
    holders = report.holders if report.type < r.WRITE_ALL else None
    rights = [[status & ~DNR for status in host.rights()] for host in hosts.values()]
    # It also announces a release after a preemption that leaves the type as it was.
    is_preemption = order[0] == r.ACQUIRE and order[1] & 7
    notices = [
        [kind for kind in host.notices() if kind != r.RELEASED or not is_preemption]
        for host in hosts.values()
    ]
    return status, report.type, report.keys, holders, rights, notices


@pytest.mark.needs("nvmf_tgt")
def test_outcomes_are_those_of_spdks_target(target):
    port, chance, seen = free_tcp_port(), random.Random(18), Counter()
    with running_spdk(*NO_HUGEPAGES) as (_, rpc), ExitStack() as stack:
        serve_malloc(rpc, NQN, port, 2048)
        ours, theirs = (
            {
                number: Host(stack.enter_context(closing(Controller(*at, host_id=host_id(number)))))
                for number in range(1, HOST_COUNT + 1)
            }
            for at in ((target.port, target.nqn()), (port, NQN))
        )
        for step in range(2000):
            number, before = chance.randint(1, HOST_COUNT), ours[1].report()
            if departs(number, before, *(order := choose(chance, number, before))):
                continue
            got = outcome(ours, number, order)
            assert got == outcome(theirs, number, order), (step, number, before, order)
            seen.update(
                [
                    ("status", got[0]),
                    ("type", got[1]),
                    *(("notice", kind) for each in got[5] for kind in each),
                ]
            )
    assert len(seen) == 3 + 7 + 3, seen
