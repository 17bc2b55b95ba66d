"""A target that has pools, and its API as any HTTP client would call it."""

import json
import random
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import pytest

from support.disks import LEAST_XFS_BYTES, small_filesystem
from support.ledger import Ledger
from support.library import NO_RECONNECT, Session
from support.reloading import table
from support.target import laneway, wait_until
from support.verified_io import Load

MIB = 1 << 20
ROOT_ONLY = pytest.mark.needs("root")
# A plain folder has no reflinks here, unless the machine's own filesystem does.
KINDS = [
    "folder",
    pytest.param("xfs", marks=ROOT_ONLY),
    pytest.param("btrfs", marks=[ROOT_ONLY, pytest.mark.long]),
]


def pool_table(folder, held, name="fast", kind="folder", size_bytes=LEAST_XFS_BYTES):
    path = folder / name
    if kind == "folder":
        path.mkdir(exist_ok=True)
    else:
        held.enter_context(small_filesystem(path, size_bytes, kind))
    return table("pool", name=name, path=str(path))


def files_of(path):
    return sorted(each.name for each in (path / "volumes").iterdir())


def command(target, words, *more, check=True, **options):
    return laneway(
        *words.split(), *more, check=check, env={"LANEWAY_RUN_DIR": str(target.run_dir)}, **options
    )


def refusal(target, *arguments):
    result = command(target, *arguments, check=False)
    assert result.returncode == 1, result.stdout
    return result.stderr


class Api:
    """On the target's socket, or at a TCP port."""

    def __init__(self, target, token=None, port=None):
        self.target, self.token, self.port = target, token, port

    def ask(self, method, path, body=None):
        """Returns the status and the answer."""
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            if not self.port:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(str(self.target.run_dir / "api.sock"))
            text = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(
                method, path if path.startswith("/") else f"/v1/{path}", text, headers
            )
            response = connection.getresponse()
            text = response.read()
        is_json = text and "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(text) if is_json else text

    def __call__(self, method, path, /, **body):
        status, answer = self.ask(method, path, body or (None if method != "PUT" else {}))
        assert status < 300, answer
        return answer

    def create(self, name="scratch", size="8MiB", tenants=("etl",), **fields):
        return self("POST", "volumes", name=name, size=size, tenants=tenants, **fields)

    def snapshot(self, volume="scratch", name="then"):
        return self("POST", f"volumes/{volume}/snapshots", name=name)

    def pool(self, name="fast"):
        return next(each for each in self("GET", "pools") if each["name"] == name)

    def names(self):
        return [each["name"] for each in self("GET", "volumes")]


def open_volume(target, name="scratch", *host, **fields):
    return Session(target.url(name), *host, path=b"tcp", flags=NO_RECONNECT, **fields)


def write(target, name, data, offset=0):
    with open_volume(target, name) as session:
        assert session.run("write", data, len(data), offset) == 0


def read(target, name="scratch", size_bytes=None):
    with open_volume(target, name) as session:
        return session.read(size_bytes or session.info().volume_bytes, 0)


def noise(size_bytes, seed=0):
    return random.Random(seed).randbytes(size_bytes)


class Writer(threading.Thread):
    """Verified I/O at depth, and beside that a chain of writes that each wait for the last."""

    BLOCK_BYTES = 4096

    def __init__(self, target, name, size_bytes):
        super().__init__()
        self.ledger, self.stopping, self.failure = Ledger(size_bytes, self.BLOCK_BYTES), False, None
        count = self.ledger.block_count
        self.chained, self.chain = range(count // 2), []
        mix = {"write": 8, "read": 3, "write_zeroes": 1}
        self.loads = [
            Load(
                open_volume(target, name),
                self.ledger,
                self.chained,
                random.Random(1),
                {"write": 1},
                1,
                self.BLOCK_BYTES,
            ),
            Load(
                open_volume(target, name),
                self.ledger,
                range(count // 2, count),
                random.Random(2),
                mix,
                16,
                64 << 10,
            ),
        ]

    def run(self):
        chain, deep = self.loads
        try:
            with chain, deep:
                while not self.stopping:
                    for load in self.loads:
                        load.top_up()
                        load.session.submit()
                    (command,) = chain.in_flight.values()
                    self.chain.append(
                        (command.blocks.start, int(self.ledger.sent[command.blocks.start]))
                    )
                    chain.drain()
                    deep.reap(0)
                deep.drain()
            assert chain.errors + deep.errors == []
        except BaseException as error:
            self.failure = error

    def await_more(self, count):
        enough = len(self.chain) + count
        wait_until(lambda: len(self.chain) > enough or self.failure)

    def promised(self):
        return self.ledger.acknowledged.copy()

    def check_cut(self, data, promised):
        """That it holds what was promised, and is the volume as it was at one moment."""
        faults = self.ledger.faults(data, promised)
        assert faults == {}
        stamps = np.frombuffer(data, np.uint64)[:: self.BLOCK_BYTES // 8][: len(self.chained)]
        expected, latest = np.zeros_like(stamps), stamps.max()
        for block, stamp in self.chain:
            if stamp <= latest:
                expected[block] = stamp
        assert (stamps == expected).all()


@contextmanager
def writing(target, name, size_bytes):
    (writer := Writer(target, name, size_bytes)).start()
    try:
        yield writer
    finally:
        writer.stopping = True
        writer.join()
    if writer.failure:
        raise writer.failure
