"""Tables for files that change, and what a host hears of that."""

import json
import struct

from support.target import volume
from support.wire import AER, SET_FEATURES, entry

SHARED_NQN = "nqn.2026-12.com.example:shared"


def table(kind, **keys):
    return f"\n[[{kind}]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())


def tenant(name, *hosts, **keys):
    return table("tenant", name=name, hosts=hosts, **keys)


def listener(port, host="127.0.0.1", **keys):
    return table("listener", address=f"{host}:{port}", **keys)


def member(name, nsid, **keys):
    return volume(name, nqn=SHARED_NQN, nsid=nsid, **keys)


def listen_for_events(controller):
    assert controller.admin.run(entry(SET_FEATURES, 0x0B, 1 << 8)).status == 0
    controller.admin.send(controller.admin.capsule(entry(AER)))


def announced(controller):
    assert controller.admin.reply().dw0 == 0x040002
    return [nsid for nsid in struct.unpack("<4I", controller.log(4, 16).data) if nsid]
