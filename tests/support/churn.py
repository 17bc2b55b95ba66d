"""Visitors that come and go, politely or not. Each takes a target, and a source of choices."""

import os
import socket
import struct
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest

from laneway import load, paths
from support.dhchap import Exchange, send_command
from support.library import DIGESTS, STOCK
from support.local import LOCAL
from support.metrics import get
from support.region import request
from support.target import UNLISTED
from support.tls import TlsSocket, derive
from support.verified_io import ROUTES, connect, connect_with_keys
from support.wire import DISCOVERY, DNR, READ, WRITE, Controller, Queue, ic_request, io, pdu

# Volumes of 512-byte blocks whose data nobody else relies on.
VOLUMES = "churn-ram", "churn-file"
IO_BYTES = 64 << 10
INVALID_HOST = 0x184


def hang_up(queue, choices):
    if choices.random() < 0.5:  # with a reset
        queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    queue.close()


def close_cleanly(target, choices):
    with connect(target, choices.choice(VOLUMES), choices.choice(list(ROUTES))) as session:
        assert session.run("write", bytes(IO_BYTES), IO_BYTES, 0) == 0
        session.read(IO_BYTES, 0)


def close_with_commands_in_flight(target, choices):
    data = bytes(IO_BYTES)
    with connect(target, choices.choice(VOLUMES), choices.choice(list(ROUTES))) as session:
        for number in range(16):
            assert session.prepare("write", data, IO_BYTES, number * IO_BYTES)
        assert session.submit() == 16


def get_killed(target, choices):
    """A process that copies from a pipe dies while it connects, or while it writes."""
    path, flags = ROUTES[choices.choice(list(ROUTES))]
    url = target.url(choices.choice(VOLUMES))
    connection = load.Connection(url, LOCAL, None, path, flags == STOCK, flags == DIGESTS)
    job = load.to_json({"connection": connection, "to_volume": True, "force": True})
    command = [paths.program("laneway-copy"), job, "/dev/stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as client:
        if choices.random() < 0.5:
            time.sleep(choices.uniform(0, 0.01))
        else:
            os.write(client.stdin.fileno(), bytes(3 << 20))
        client.kill()
    assert client.returncode == -9


def leave_in_the_handshake(target, choices):
    greeting = ic_request()
    initialized = choices.random() < 0.5
    queue = Queue(target.port, initialize=initialized)
    message = pdu(4, io(WRITE, 0, 2, sgl=1), bytes(1024)) if initialized else greeting
    queue.send(message[: choices.randrange(len(message))])
    hang_up(queue, choices)


def leave_before_enabling(target, choices):
    queue = Queue(target.port)
    assert queue.connect(choices.choice([DISCOVERY, target.nqn(VOLUMES[0])])).status == 0
    hang_up(queue, choices)


def leave_in_a_transfer(target, choices):
    with closing(Controller(target.port, target.nqn(choices.choice(VOLUMES)))) as controller:
        queue = controller.io_queue()
        queue.send(queue.capsule(io(WRITE, 0, 128)))
        cid, tag, _, length = queue.r2t()
        queue.send(queue.capsule(io(READ, 1024, 512, cid=1)))
        queue.send(queue.data_pdu(cid, tag, 0, bytes(length))[: choices.randrange(length)])
        hang_up(choices.choice([queue, controller.admin]), choices)


def get_refused(target, choices):
    queue = Queue(target.port)
    assert queue.connect(target.nqn(VOLUMES[0]), UNLISTED).status == DNR | INVALID_HOST
    hang_up(queue, choices)
    with pytest.raises(FileNotFoundError):
        connect(target, "absent", choices.choice(list(ROUTES)))


def come_with_keys(target, choices):
    host, data = choices.choice(list(target.keyed_hosts.values())), bytes(IO_BYTES)
    with connect_with_keys(target, choices.choice(VOLUMES), host) as session:
        assert session.run("write", data, IO_BYTES, 0) == 0
        for number in range(choices.choice([0, 16])):
            assert session.prepare("write", data, IO_BYTES, number * IO_BYTES)
        session.submit()


def come_with_anothers_key(target, choices):
    owner = target.keyed_hosts[choices.choice(["dhchap", "tls"])]
    thief = target.keyed_hosts["both"]
    impostor = replace(owner, dhchap=owner.dhchap and thief.dhchap, psk=owner.psk and thief.psk)
    with pytest.raises(OSError, match="key"):
        connect_with_keys(target, target.nqn(VOLUMES[0]), impostor)


def leave_while_authenticating(target, choices):
    host, queue = target.keyed_hosts["dhchap"], Queue(target.port)
    exchange = Exchange(queue, target.nqn(VOLUMES[0]), host).connect()
    if choices.random() < 0.7:
        message = exchange.begin(groups=[1]).reply()
        queue.send(queue.capsule(send_command(message), message)[: choices.choice([0, 99, None])])
    hang_up(queue, choices)


def leave_in_the_tls_handshake(target, choices):
    host, queue = target.keyed_hosts["tls"], Queue(target.port, initialize=False)
    with closing(
        TlsSocket(queue.socket, derive(host.psk, host.nqn, target.nqn(VOLUMES[0])))
    ) as tls:
        hello = tls.hello()
        if choices.random() < 0.5:
            queue.send(hello[: choices.randrange(len(hello))])
        else:
            queue.send(hello)
            assert tls.fill()
        hang_up(queue, choices)


def leave_the_agent_waiting(target, choices):
    """Says nothing, or asks for a region and does not take it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agent:
        agent.connect(str(target.run_dir / "public/agent.sock"))
        if choices.random() < 0.7:
            agent.send(request(target, VOLUMES[0], path=choices.choice(["direct", "shared"])))


def scrape(target, choices):
    assert target.call("laneway_get_status")["started"]
    assert get(target.metrics_port)[0] == 200
    with socket.create_connection(("127.0.0.1", target.metrics_port)) as impatient:
        impatient.sendall(b"GET /metrics HTTP/1.0\r\n\r\n"[: choices.choice([0, 9, None])])


VISITORS = [
    close_cleanly,
    close_with_commands_in_flight,
    get_killed,
    leave_in_the_handshake,
    leave_before_enabling,
    leave_in_a_transfer,
    get_refused,
    come_with_keys,
    come_with_anothers_key,
    leave_while_authenticating,
    leave_in_the_tls_handshake,
    leave_the_agent_waiting,
    scrape,
]
