"""Verified I/O on every path while visitors come and go: no errors, and nothing grows.

No session reconnects, so a lost connection is an error.
SOAK_SECONDS sets the length of the long form. Run it with -s to see the figures.
"""

import os
import random
import socket
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil
import pytest

from laneway.daemon.metrics.endpoint import MAX_SCRAPERS
from laneway.lab.sandbox import free_tcp_port
from support import churn
from support.footprint import footprint
from support.keys import make_host
from support.ledger import Ledger
from support.metrics import get
from support.target import CPUS, volume, wait_until
from support.verified_io import (
    EVERY_PATH_TENANT,
    ROUTES,
    Load,
    connect,
    connect_with_keys,
    contents,
)

KIB, MIB = 1 << 10, 1 << 20
VOLUME_BYTES, BLOCK_BYTES = 6 * MIB, 4096
VOLUMES = {
    "ram": {"backend": "ram"},
    "file": {"backend": "file"},
    "buffered": {"backend": "file", "buffered": True},
}
KEYS = {"dhchap": ["dhchap", "ctrl"], "tls": ["psk"], "both": ["dhchap", "psk"]}  # by tenant
MIX = {"read": 50, "write": 45, "write_zeroes": 4, "flush": 1}
DEPTH, MAX_IO_BYTES, FUA_SHARE = 16, 64 * KIB, 0.02
LOADS_PER_VISIT = 6
BUSY_SHARE = 0.25  # of the time; it rests for the remainder
MIN_STEP_PERIOD_S = 0.3
WORKER_COUNT, WORKER_RING_SLOTS = 2, 8192
LONG_SECONDS = int(os.environ.get("SOAK_SECONDS", 20 * 60))
SETTLE_TIMEOUT_S = 20

TARGET, AGENT = "laneway-target", "laneway.agent"
# Six residents have OpenSSL's buffers, which are on the heap: not where they were in the warm-up.
OPENSSL_KIB = 6 * 80
# How far a figure may rise above its baseline. Any other may not rise at all.
ALLOWANCES = {
    (TARGET, "resident_kib"): 1024 + OPENSSL_KIB,
    (TARGET, "reserved_kib"): 256 + OPENSSL_KIB,
    (TARGET, "heap_kib"): 256 + OPENSSL_KIB,
    (AGENT, "resident_kib"): 1024,
    (AGENT, "reserved_kib"): 1536,  # Python takes memory by the MiB
    (AGENT, "heap_kib"): 256,
    (AGENT, "mappings"): 1,
}


class Soak:
    def __init__(self, target):
        self.target, self.choices = target, random.Random(0)
        self.pids = {name: target.child(name).pid for name in (TARGET, AGENT)}
        self.ledgers = {name: Ledger(VOLUME_BYTES, BLOCK_BYTES) for name in VOLUMES}
        self.loads, self.commands, self.visits = [], Counter(), Counter()

    @contextmanager
    def residents(self):
        """A session to each volume by each route and keyed host. They stay while visitors pass."""
        dials = [partial(connect, route=route) for route in ROUTES]
        dials += [partial(connect_with_keys, host=h) for h in self.target.keyed_hosts.values()]
        share = VOLUME_BYTES // BLOCK_BYTES // len(dials)
        shape = MIX, DEPTH, MAX_IO_BYTES, FUA_SHARE
        with ExitStack() as sessions:
            for name, ledger in self.ledgers.items():
                for number, dial in enumerate(dials):
                    blocks = range(number * share, (number + 1) * share)
                    load = Load(dial(self.target, name), ledger, blocks, self.choices, *shape)
                    self.loads.append(sessions.enter_context(load))
            yield
            for load in self.loads:
                assert load.done["read"] > 0 < load.done["write"]
                self.commands += load.done
        self.loads = []

    def step(self):
        """Each visitor comes once, and each resident has a turn, or more."""
        turns = self.choices.sample(self.loads, len(self.loads)) * len(churn.VISITORS)
        for visitor in self.choices.sample(churn.VISITORS, len(churn.VISITORS)):
            busy = [turns.pop() for _ in range(LOADS_PER_VISIT)]
            for load in busy:
                load.top_up()
                load.session.submit()
            visitor(self.target, self.choices)
            self.visits[visitor.__name__] += 1
            for load in busy:
                load.drain()
                assert not load.errors

    def run(self, seconds):
        deadline = time.monotonic() + seconds
        while True:
            began = time.monotonic()
            self.step()
            if (now := time.monotonic()) >= deadline:
                return
            period_s = max((now - began) / BUSY_SHARE, MIN_STEP_PERIOD_S)
            time.sleep(max(min(began + period_s, deadline) - now, 0))

    def fill_volumes(self):
        for name in *VOLUMES, *churn.VOLUMES:
            ledger, whole = self.ledgers.get(name), slice(0, VOLUME_BYTES // BLOCK_BYTES)
            data = ledger.send(whole) if ledger else b"\xff" * VOLUME_BYTES
            with connect(self.target, name, "stock") as session:
                assert session.run("write", data, len(data), 0) == 0
            if ledger:
                ledger.acknowledge(whole)

    def crowd_the_agent(self, count=8):
        """libc keeps the stacks and arenas of as many threads as have ever run together."""
        for _ in range(MAX_SCRAPERS):
            assert get(self.target.metrics_port)[0] == 200
        agent = psutil.Process(self.pids[AGENT])
        idle_count = self.quiet_figures()[AGENT, "threads"]
        callers = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(count)]
        for caller in callers:
            caller.connect(str(self.target.run_dir / "public/agent.sock"))
        wait_until(lambda: agent.num_threads() == idle_count + count)
        while callers:
            callers.pop().close()
            wait_until(lambda: agent.num_threads() <= idle_count + len(callers))

    def go_round_the_workers_rings(self):
        """Only the workers discard, and this range is empty after the first time."""
        with connect(self.target, churn.VOLUMES[1], "direct") as session:
            for _ in range(WORKER_COUNT * WORKER_RING_SLOTS // 128):
                for _ in range(128):
                    assert session.prepare("discard", BLOCK_BYTES, 0)
                assert not any(result for _, result, _ in session.finish())

    def warm_up(self, seconds):
        """Memory is taken when it is first touched."""
        self.fill_volumes()
        self.go_round_the_workers_rings()
        self.crowd_the_agent()
        with self.residents():
            self.run(seconds)

    def figures(self):
        return {
            (name, figure): value
            for name, pid in self.pids.items()
            for figure, value in footprint(pid).items()
        }

    def quiet_figures(self):
        """Once the visitors are cleared away and nothing changes."""
        wait_until(
            lambda: len(self.target.call("laneway_get_status")["controllers"]) == len(self.loads)
        )

        def steady_figures():
            before = self.figures()
            time.sleep(0.2)
            return before == self.figures() and before

        return wait_until(steady_figures)

    def check_flat(self, label, baseline):
        deadline = time.monotonic() + SETTLE_TIMEOUT_S
        while excess(figures := self.quiet_figures(), baseline) and time.monotonic() < deadline:
            continue
        show(label, figures)
        assert excess(figures, baseline) == {}


def excess(figures, baseline):
    rises = {key: figures[key] - value for key, value in baseline.items()}
    return {key: rise for key, rise in rises.items() if rise > ALLOWANCES.get(key, 0)}


def show(label, figures):
    for name in TARGET, AGENT:
        own = (f"{figure} {value}" for (owner, figure), value in figures.items() if owner == name)
        print(f"{label:<16}{name:<16}{', '.join(own)}")


@pytest.fixture
def soak(serve, folder, monkeypatch):
    hosts = {name: make_host(folder, name, *uses) for name, uses in KEYS.items()}
    common = {"tenants": ["etl", "local", *hosts], "size": f"{VOLUME_BYTES // MIB}MiB"}
    tables = EVERY_PATH_TENANT + "".join(host.table for host in hosts.values())
    for name, keys in VOLUMES.items():
        tables += volume(name, block_size=BLOCK_BYTES, **keys, **common)
    for name, backend in zip(churn.VOLUMES, ["ram", "file"], strict=True):
        tables += volume(name, backend, **common)
    port = free_tcp_port()
    target = serve(tables, cores=CPUS, settings=f'metrics = "127.0.0.1:{port}"\n')
    target.metrics_port, target.keyed_hosts = port, hosts
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    # Left to adapt, the pool would start a thread whenever the disk was slower than ever before.
    target.call("laneway_set_tuning", workers=WORKER_COUNT)
    return Soak(target)


@pytest.mark.timeout(LONG_SECONDS + 600)
@pytest.mark.parametrize(
    ("warm_up_s", "seconds", "checkpoints"),
    [(1, 2, 1), pytest.param(30, LONG_SECONDS, 10, marks=pytest.mark.long)],
    ids=["short", "long"],
)
def test_no_errors_and_nothing_grows(soak, warm_up_s, seconds, checkpoints):
    soak.warm_up(warm_up_s)
    show("idle, before", idle := soak.quiet_figures())
    with soak.residents():
        soak.step()
        show("in use, before", in_use := soak.quiet_figures())
        # A connection goes on touching buffers that it has reserved, until it gives them back.
        del in_use[TARGET, "resident_kib"]
        for checkpoint in range(1, checkpoints + 1):
            soak.run(seconds / checkpoints)
            soak.check_flat(f"in use, {checkpoint * seconds // checkpoints} s", in_use)
            assert len(soak.target.status()["controllers"]) == len(soak.loads)
    soak.check_flat("idle, after", idle)
    print(f"commands: {dict(soak.commands)}\nvisits: {dict(soak.visits)}")

    for name, ledger in soak.ledgers.items():
        assert ledger.faults(contents(soak.target, name), ledger.acknowledged) == {}
    assert {name: soak.target.child(name).pid for name in soak.pids} == soak.pids

    # The measure can fail: this is what a leak of one session would look like.
    with connect(soak.target, "ram", "stock"):
        leaked = excess(soak.figures(), idle)
    assert {(TARGET, "descriptors"), (TARGET, "reserved_kib")} <= leaked.keys()
