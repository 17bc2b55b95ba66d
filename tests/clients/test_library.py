"""liblaneway's public interface."""

import ctypes as c
import errno
import os
import random
import select
import socket
import struct
import subprocess
import sys
import threading

import pytest

from support import wire
from support.library import (
    DIGESTS,
    LATENCY,
    NO_RECONNECT,
    STOCK,
    THROUGHPUT,
    Info,
    Options,
    Session,
    exercise,
    lib,
)
from support.target import DB, ETL, ROOT, UNLISTED, freeze, volume

BLOCK = bytes(range(256)) * 16


def refusal(url, **options):
    with pytest.raises(OSError) as caught:  # noqa: PT011 - the caller checks it
        Session(url, **options)
    return errno.errorcode[caught.value.errno], caught.value.strerror


@pytest.mark.parametrize(
    "fields", [{}, {"flags": STOCK}, {"flags": DIGESTS}, {"queue_depth": 1}], ids=str
)
def test_every_operation(target, fields):
    exercise(target.url(), random.Random(0).randbytes((5 << 20) + 512), **fields)


def test_each_lane_has_a_queue_and_each_request_a_lane(target):
    with Session(target.url(), DB) as session:
        assert (target.tenant("db")["io_queues"], session.info().tenant) == (
            2,
            target.tenant("db")["number"],
        )
        for lane in (0, LATENCY, THROUGHPUT):
            session.read(512, 0, lane=lane)
    with Session(target.url(query="?lane=Throughput"), DB) as session:
        session.read(512, 0)
    tenant = target.tenant("db")
    assert [
        tenant[key] for key in ("latency_commands", "throughput_commands", "forged_tenants")
    ] == [2, 2, 0]


def test_one_queue_serves_both_lanes_when_that_is_all_there_is(target):
    target.call("laneway_tenant_set", name="db", max_io_queues=1)
    exercise(target.url(), BLOCK * 512, hostnqn=DB)


@pytest.mark.parametrize(
    ("depth", "size", "responses"), [(128, 4096, 4), (16, 4096, 4), (64, 65536, 16), (4, 4096, 0)]
)
def test_windows_adapt_to_depth_and_size(target, depth, size, responses):
    buffer = c.create_string_buffer(size)
    with Session(target.url()) as session:

        def responses_for_a_batch():
            before = target.tenant("etl")["coalesced_responses"]
            for _ in range(depth):
                session.prepare("read", buffer, size, 0)
            assert {result for _, result, _ in session.finish()} == {0}
            return target.tenant("etl")["coalesced_responses"] - before

        # A pause in either process lets the stall timer split a window, so take the best batch.
        assert min(responses_for_a_batch() for _ in range(20)) == responses


def test_more_requests_than_windows_or_queue_entries(target):
    with Session(target.url(), queue_depth=1000, window_size=2) as session:
        for number in range(1000):
            assert session.prepare("write", BLOCK, 4096, number * 4096, user_data=number)
        assert not session.prepare("flush")
        assert sorted(session.finish()) == [(number, 0, 0) for number in range(1000)]
        assert session.read(4096000, 0) == BLOCK * 1000


def test_one_failure_in_a_window_is_that_requests_alone(target):
    with Session(target.url(), window_size=32) as session:
        for number in range(32):
            session.prepare("write", BLOCK, 4096, 1 << 40 if number == 13 else 0, user_data=number)
        assert [each for each in session.finish() if each[1]] == [(13, -errno.ERANGE, 0x80)]


def test_bad_requests_complete_with_their_errors(serve):
    target = serve(volume() + volume("golden", read_only=True))
    with Session(target.url()) as session:
        assert (
            session.run("write", BLOCK, 100, 0)
            == session.run("write", BLOCK, 512, 1)
            == -errno.EINVAL
        )
        assert b"512" in lib.laneway_last_error()
        assert session.run("read", None, 512, 0) == session.run("discard", 0, 0) == -errno.EINVAL
        assert session.run("write", BLOCK * 1024, 4 << 20, 62 << 20) == -errno.ERANGE
        assert session.read(512, 62 << 20) == bytes(512)
        assert session.reap() == []
    with Session(target.url("golden")) as session:
        assert (session.info().read_only, session.run("write", BLOCK, 512, 0)) == (1, -errno.EROFS)


def test_the_descriptor_alone_drives_a_session(target):
    data = BLOCK * 4096
    with Session(target.url(query="?reconnect=OFF")) as session:
        fd = lib.laneway_fd(session.handle)
        assert select.select([fd], [], [], 0.05)[0] == []
        session.prepare("write", data, len(data), 0)
        session.prepare("write", data, 1, 0)
        for _ in range(100):
            session.prepare("write", data, 4096, 0)
        count, results = session.submit(), []
        while len(results) < count:
            assert select.select([fd], [], [], 20)[0]
            results += [result for _, result, _ in session.reap(0, count=3)]
        assert sorted(results) == [-errno.EINVAL] + [0] * 101
        assert select.select([fd], [], [], 0.05)[0] == []

        assert target.stop() == 0
        assert select.select([fd], [], [], 20)[0]
        with pytest.raises(ConnectionResetError, match="was lost"):
            session.reap(0)


def test_a_frozen_target_ends_the_session(target):
    process = target.child("laneway-target")
    with Session(target.url(), timeout_ms=1500) as session:
        freeze(process)
        try:
            while (result := session.run("flush")) == 0:
                continue
        finally:
            process.resume()
        assert result == session.run("flush") == -errno.ETIMEDOUT


def test_structs_can_be_older_or_newer(target):
    class Newer(c.Structure):
        _fields_ = (("known", Options), ("unknown", c.c_uint64))

    older = Options(Options.path.offset, ETL.encode(), b"never read", 99)
    newer = Newer(Options(c.sizeof(Newer), ETL.encode()))
    for options in (older, newer):
        with Session(target.url(), options=options) as session:
            info = Info(Info.block_bytes.offset, 0, 7)
            lib.laneway_get_info(session.handle, c.byref(info))
            assert (info.volume_bytes, info.block_bytes) == (64 << 20, 7)
    newer.unknown = 1
    assert refusal(target.url(), options=newer)[0] == "E2BIG"


def test_urls(serve, monkeypatch):
    pair = "nqn.2026-12.com.example:pair"
    twins = volume("c", nqn="nqn.2026-12.a:twin") + volume("d", nqn="nqn.2026-12.b:twin")
    target = serve(
        volume("é") + volume("a", nqn=pair, nsid=1) + volume("b", nqn=pair, nsid=5) + twins
    )
    monkeypatch.setenv("LANEWAY_HOSTNQN", UNLISTED)
    good = {
        target.url("pair", f"?nsid=5&hostnqn={DB}&path=tcp"): 5,
        target.url(pair, f"?hostnqn={DB.replace(':', '%3A')}&nsid=1"): 1,
        f"NVME+TCP://localhost:{target.port}/%C3%A9/?hostnqn={DB}": 1,
    }
    for url, nsid in good.items():
        with Session(url, None) as session:
            assert (session.info().nsid, session.info().path) == (nsid, b"tcp")

    bad = {
        target.url("pair"): ("EINVAL", "several namespaces"),
        target.url("pair", "?nsid=2"): ("ENOENT", "no namespace 2"),
        target.url("pair", "?nsid=x"): ("EINVAL", "nsid"),
        target.url("pair", "?nsid=1&nsid=5"): ("EINVAL", "twice"),
        target.url("pair", "?colour=red"): ("EINVAL", "colour"),
        target.url("pair", "?timeout=5s"): ("EINVAL", "whole seconds"),
        target.url("pair", "?reconnect=never"): ("EINVAL", "on or off"),
        target.url("pair", "?lane=fast"): ("EINVAL", "fast"),
        target.url("pair", "?path=mediated"): ("ENOENT", "no mediated path"),
        target.url("twin"): ("EINVAL", "matches both"),
        target.url("absent"): ("ENOENT", "absent"),
        target.url(pair + "x"): ("ENOENT", "no subsystem"),
        target.url(""): ("EINVAL", "nvme+tcp://HOST"),
        target.url("pair%00x"): ("EINVAL", "nvme+tcp://HOST"),
        "nvme+tcp://127.0.0.1:99999/pair": ("EINVAL", "nvme+tcp://HOST"),
        "http://127.0.0.1/pair": ("EINVAL", "nvme+tcp://HOST"),
    }
    for url, (code, words) in bad.items():
        got_code, message = refusal(url)
        assert (got_code, words in message) == (code, True), (url, message)
    code, message = refusal(target.url(pair), hostnqn=None)
    assert (code, UNLISTED in message) == ("EACCES", True)


def data_pdu(cid, data, offset=0, flags=wire.LAST):
    return wire.pdu(wire.C2H_DATA, struct.pack("<HHII4x", cid, 0, offset, len(data)), data, flags)


def response(cid, dw0=0, dw1=0):
    return wire.pdu(wire.RESPONSE, struct.pack("<IIHHHH", dw0, dw1, 0, 1, cid, 0))


LIES = {
    "too much data": lambda cid: data_pdu(cid, bytes(1024)),
    "data past the end": lambda cid: data_pdu(cid, bytes(512), 512),
    "success without data": response,
    "success with half": lambda cid: data_pdu(cid, bytes(256), flags=wire.LAST | wire.SUCCESS),
    "another command": lambda cid: response(0xFFFF),
    "slots never used": lambda cid: response(0, 0xFF, 1),
    "R2T for a read": lambda cid: wire.pdu(wire.R2T, struct.pack("<HHII4x", cid, 0, 0, 512)),
    "noise": lambda cid: b"\xff" * 64,
}


def relay_until_a_read(listener, port, lie):
    """Passes everything between host and target, but answers a Read itself."""
    peers = {}
    while True:
        for ready in select.select([listener, *peers], [], [], 20)[0]:
            if ready is listener:
                host, upstream = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                peers |= {host: upstream, upstream: host}
            elif not (data := ready.recv(65536)):
                for each in peers:
                    each.close()
                return
            elif len(data) == 72 and (data[0], data[8]) == (wire.COMMAND, wire.READ):
                ready.sendall(lie(struct.unpack_from("<H", data, 10)[0]))
            else:
                peers[ready].sendall(data)


@pytest.mark.parametrize("lie", LIES)
def test_a_lying_target_is_an_error_and_overruns_nothing(target, lie):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = threading.Thread(
            target=relay_until_a_read, args=(listener, target.port, LIES[lie]), daemon=True
        )
        relay.start()
        buffer = c.create_string_buffer(b"\xee" * 1024, 1024)
        with Session(f"nvme+tcp://127.0.0.1:{listener.getsockname()[1]}/{target.nqn()}") as session:
            assert session.run("read", buffer, 512, 0) == -errno.EPROTO
        relay.join()
    assert buffer.raw[512:] == b"\xee" * 512


def test_the_example_builds_against_the_installed_library_without_dpdk(target, folder):
    environment = os.environ | {
        "PKG_CONFIG_PATH": f"{sys.prefix}/lib/pkgconfig",
        "LANEWAY_HOSTNQN": DB,
    }
    environment["LD_LIBRARY_PATH"] = f"{sys.prefix}/lib"

    def run(*command):
        return subprocess.check_output(command, env=environment, text=True)

    flags = run("pkg-config", "--cflags", "--libs", "laneway").split()
    run(
        "cc",
        "-Wall",
        "-Werror",
        ROOT / "initiator/examples/hello.c",
        *flags,
        "-o",
        folder / "hello",
    )
    assert run(folder / "hello", target.url()) == "hello, laneway\n"
    assert "librte" not in run("ldd", folder / "hello")


def test_a_session_ends_its_predecessor_of_the_same_identifier(target):
    fields = {"session_id": b"sixteen bytes id", "flags": NO_RECONNECT}
    with Session(target.url(), **fields) as first, Session(target.url(), **fields) as second:
        assert second.run("write", bytes(512), 512, 0) == 0
        assert first.run("write", bytes(512), 512, 0) < 0
        assert any(second.info().uuid)
