"""P4 devices for end-to-end tests, and a lossy link to put in front of one."""

import heapq
import json
import random
import select
import shutil
import socket
import threading
import time
from collections import Counter

import pytest

from support.target import laneway

# `make test` has time for one kind of switch. Where BMv2 is, the other is left to `make test-long`.
SECOND_KIND = [pytest.mark.long] if shutil.which("simple_switch_grpc") else []
KINDS = [
    pytest.param("dpdk", marks=[pytest.mark.needs("root", "ethtool"), *SECOND_KIND]),
    pytest.param("bmv2", marks=pytest.mark.needs("root", "ethtool", "simple_switch_grpc")),
]
ALL_PROTOCOLS = 3
SO_RCVBUFFORCE = 33


def shown(switch, *options):
    return json.loads(
        laneway("p4", "show", "--address", switch.address, "--json", *options).stdout
    )[0]


def rows(report, table):
    return [
        (*e["key"].values(), e["action"], *e["arguments"].values()) for e in report["tables"][table]
    ]


def counted(report, counter, index, unit="frames"):
    return report["counters"][counter].get(str(index), {unit: 0})[unit]


def raw_socket(interface):
    raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    raw.bind((interface, ALL_PROTOCOLS))
    return raw


class Relay:
    """Joins two interfaces. `tamper` gives, for a frame, pairs of delay and frame to pass on."""

    def __init__(self, near, far):
        self.near, self.far = raw_socket(near), raw_socket(far)
        self.tamper = lambda frame, answering: [(0, frame)]
        self.running = True
        self.thread = threading.Thread(target=self.relay)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.running = False
        self.thread.join()
        self.near.close()
        self.far.close()

    def relay(self):
        waiting = []
        while self.running:
            for source in select.select([self.near, self.far], [], [], 0.002)[0]:
                answering = source is self.far
                for delay_s, frame in self.tamper(source.recv(2048), answering):
                    heapq.heappush(waiting, (time.monotonic() + delay_s, answering, frame))
            while waiting and waiting[0][0] <= time.monotonic():
                _, answering, frame = heapq.heappop(waiting)
                (self.near if answering else self.far).send(frame)


class Faults:
    """Does one of `kinds` to 5% of the frames, each way. A delay may outlast the timeout."""

    def __init__(self, *kinds):
        self.kinds, self.chance, self.done = kinds, random.Random(0), Counter()

    def __call__(self, frame, answering):
        kind = self.chance.choice(self.kinds) if self.chance.random() < 0.05 else None
        self.done[kind] += 1
        delay_s = self.chance.uniform(0, 0.1)
        return {
            None: [(0, frame)],
            "dropped": [],
            "repeated": [(0, frame), (delay_s * self.chance.randrange(2), frame)],
            "delayed": [(delay_s, frame)],
        }[kind]
