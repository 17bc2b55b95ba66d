"""`laneway status` says who was refused, why, and what to do."""

from contextlib import closing

import pytest

from support.local import LOCAL
from support.target import ETL, UNLISTED, laneway
from support.wire import Queue

MAX_REFUSALS = 32
SHARED = "nqn.2026-12.io.laneway:shared"


def refuse(target, nqn, host=ETL, **fields):
    with closing(Queue(target.port)) as queue:
        status = queue.connect(nqn, host, **fields).status
    assert status != 0
    return status & 0x7FF


def recent(target):
    return target.call("laneway_get_status")["refused_connects"]


def test_each_cause_has_its_own_reason_and_remedy(serve_local, attach):
    target = serve_local(max_io_queues=2)
    nqn, unheard = target.nqn(), "nqn.2026-12.com.example:unheard"
    target.call("nvmf_create_subsystem", nqn=unheard, allow_any_host=True)
    controller = attach(target, host=LOCAL)
    connected = controller.io_queue()
    assert connected.connect(nqn, LOCAL).status != 0  # its queue stays, so no host was turned away
    assert recent(target) == []
    own = {"nqn": nqn, "host": LOCAL, "cntlid": controller.cntlid}
    cases = {
        "unknown_subsystem": {"nqn": nqn + "x"},
        "wrong_listener": {"nqn": unheard},
        "unlisted_host": {"nqn": nqn, "host": UNLISTED},
        "token": {"nqn": nqn, "host": SHARED},
        "invalid_nqn": {"nqn": nqn, "host": "nqn.\x1b[2J"},
        "queue_size": {"nqn": nqn, "entries": 1000},
        "queue_count": own | {"qid": 3},
        "out_of_order": own | {"qid": 1},
        "unknown_controller": own | {"qid": 2, "cntlid": 999},
        "other": {"nqn": nqn, "record": 1},
    }
    for cause, fields in cases.items():
        status = refuse(target, **fields)
        latest = recent(target)[0]
        assert (latest["cause"], latest["nvme_status"]) == (cause, status)
        assert (latest["nqn"], latest["address"]) == (fields["nqn"], "127.0.0.1")
    for key in "reason", "remedy":
        assert len({each[key] for each in recent(target)}) == len(cases)

    odd_host = "nqn.[bold]\u202e\x9b2J"
    refuse(target, nqn, odd_host)
    shown = " ".join(laneway("status").stdout.split())
    assert "nqn.[bold]\\u202e\\x9b2J from 127.0.0.1" in shown
    assert "(not an NQN) from 127.0.0.1" in shown
    assert all(each[key] in shown for each in recent(target) for key in ("reason", "remedy"))


@pytest.mark.needs("root")
def test_a_policy_is_told_from_a_host_that_nobody_lists(serve_local):
    target = serve_local(local=["mediated"])
    target.call("laneway_tenant_set_policy", name="local", policy={"allow": ["read"]})
    refuse(target, target.nqn(), LOCAL)
    assert [each["cause"] for each in recent(target)] == ["policy"]


def test_a_host_that_retries_takes_one_place_and_the_oldest_go(target):
    nqn = target.nqn()
    refuse(target, nqn, f"{UNLISTED}-first")
    for _ in range(2 * MAX_REFUSALS):
        refuse(target, nqn, UNLISTED)
    counts = [(each["hostnqn"], each["count"]) for each in recent(target)]
    assert counts == [(UNLISTED, 2 * MAX_REFUSALS), (f"{UNLISTED}-first", 1)]

    hosts = [f"{UNLISTED}-{number}" for number in range(MAX_REFUSALS + 3)]
    for host in hosts:
        refuse(target, nqn, host)
    assert [each["hostnqn"] for each in recent(target)] == hosts[::-1][:MAX_REFUSALS]
    totals = target.call("laneway_get_metrics")["refused_connects"]
    assert totals["unlisted_host"] == sum(totals.values()) == 1 + 2 * MAX_REFUSALS + len(hosts)
