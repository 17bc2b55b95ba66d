"""`laneway serve`: its processes, its files, and its RPC socket."""

import json
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from laneway.rpc import RpcError
from support.target import DB, LANEWAY, TENANTS, Target, laneway, perf, volume, wait_until
from support.wire import Controller, Queue


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_the_connect_line_works_and_sigterm_stops_everything(target):
    words = shlex.split(target.process.stdout.readline(), comments=True)
    options = dict(zip(words[2::2], words[3::2], strict=True))
    assert words[:2] == ["nvme", "connect"]
    controller = Controller(int(options["-s"]), options["-n"], options["-q"])
    queue = controller.io_queue()
    children = psutil.Process(target.process.pid).children()
    assert len(children) == 2
    assert target.stop() == 0
    assert all(map(gone, children))
    assert queue.is_closed()
    assert list(target.run_dir.rglob("*")) == [target.run_dir / "public"]  # containers mount it


def test_killing_serve_leaves_no_orphan_and_it_starts_again(target):
    children = psutil.Process(target.process.pid).children()
    target.process.kill()
    target.stop()
    wait_until(lambda: all(map(gone, children)))
    assert perf(target.start().url())["errors"] == 0


def test_the_agent_restarts_without_stopping_io(target, attach):
    queue = attach(target).io_queue()
    target.call("laneway_tenant_set", name="etl", lane="latency")
    target.config.write_text("no longer valid")
    first = target.child("laneway.agent")
    first.kill()
    assert queue.write(0, b"kept" * 128) == 0
    wait_until(lambda: target.child("laneway.agent") not in (None, first))
    assert queue.read(0, 1) == b"kept" * 128
    assert target.tenant("etl")["lane"] == "latency"


def test_a_bad_configuration_starts_nothing(folder):
    target = Target(folder, volume(backend="file") + volume("bad", size="lots") + TENANTS)
    for command in ("check", "serve"):
        result = laneway(command, target.config, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert f'{target.config}: volume "bad": size: ' in result.stderr
    assert list(folder.iterdir()) == [target.config]


def test_a_taken_port_or_run_dir_is_named(target, folder):
    assert "run_dir: another target is using" in laneway("serve", target.config, check=False).stderr
    second = Target(folder / "second", volume(backend="file") + TENANTS)
    with socket.create_server(("127.0.0.1", second.port)):
        result = laneway("serve", second.config, check=False)
    assert result.returncode == 1
    assert re.search("listener 1: address: .*in use; .*choose another port", result.stderr)
    assert not (second.folder / "scratch.img").exists()
    assert perf(target.url())["errors"] == 0


def test_a_file_grows_but_is_never_truncated(serve, folder):
    image = folder / "disk.img"
    image.write_bytes(data := b"precious" * (1 << 18))
    for size, expected in [("1MiB", 2 << 20), (None, 2 << 20), ("3MiB", 3 << 20)]:
        target = serve(volume(backend="file", path=str(image), size=size))
        assert target.status()["volumes"][0]["size_bytes"] == expected
        assert target.stop() == 0
        assert image.read_bytes() == data.ljust(expected, b"\0")


def test_a_file_is_served_by_one_target_at_a_time(serve, folder):
    first = serve(volume(backend="file"))
    image = first.folder / "scratch.img"
    (folder / "alias.img").hardlink_to(image)
    second = serve(volume(backend="file", path="../alias.img", size="1GiB"))
    assert not second.volume()["available"]
    assert re.search('volume "scratch": path: .* is in use by another target', second.log())
    assert "a target may be serving it" in laneway("cp", first.url(), image, check=False).stderr
    assert image.stat().st_size == 64 << 20


@pytest.mark.needs("root", "setpriv")
def test_serving_needs_no_privilege(folder):
    """Without any capability, root is an ordinary user who can still read this checkout."""
    target = Target(folder, volume(backend="file") + TENANTS)
    command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", LANEWAY, "serve", target.config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("ready")
            assert perf(target.url(), "--rw", "write", "--verify")["errors"] == 0
        finally:
            process.terminate()


@pytest.mark.long
def test_32_busy_queues_need_under_256_mib(serve):
    target = serve(volume(backend="file"))
    for size in ("8k", "1m"):
        perf(
            target.url(),
            "--rw",
            "randrw",
            "--bs",
            size,
            "--iodepth",
            32,
            "--numjobs",
            32,
            "--stock",
            runtime=1,
        )
    processes = [
        psutil.Process(target.process.pid),
        target.child("laneway-target"),
        target.child("laneway.agent"),
    ]
    peaks = (
        re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{p.pid}/status").read_text())[1]
        for p in processes
    )
    assert sum(map(int, peaks)) < 256 << 10


def test_connections_leave_nothing_behind(target):
    process = target.child("laneway-target")
    perf(target.url())
    wait_until(lambda: not process.net_connections("tcp")[1:])
    before = process.num_fds()
    perf(target.url(), "--numjobs", 20, "--bs", "128k")
    wait_until(lambda: process.num_fds() <= before and target.tenant("etl")["io_queues"] == 0)


def exchange(target, *pieces):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(target.run_dir / "rpc.sock"))
        for piece in pieces:
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)
        return [json.loads(line) for line in connection.makefile()]


def test_rpc_framing(target):
    assert stat.S_IMODE((target.run_dir / "rpc.sock").stat().st_mode) == 0o600
    request = {"jsonrpc": "2.0", "id": 'é"}', "method": "bdev_get_bdevs"}
    text = json.dumps(request, indent=2, ensure_ascii=False).encode()
    replies = exchange(target, *(bytes([byte]) for byte in text), text * 99, b"[%s, 5]" % text)
    assert [reply["id"] for reply in replies[:100]] == ['é"}'] * 100
    assert ["result" in reply for reply in replies[100]] == [True, False]

    bad = {
        b"hello": -32700,
        b'{"a":}': -32700,
        b'{"a":': -32700,
        b"[]": -32600,
        b"[" * (1 << 20): -32600,
    }
    for text, code in bad.items():
        assert exchange(target, text)[0]["error"]["code"] == code


def test_rpc_refusals_change_nothing(target):
    nqn, before = target.nqn(), target.status()
    refusals = [
        ("no_such_method", {}, "no_such_method"),
        (
            "bdev_null_create",
            {"name": "scratch", "num_blocks": 8, "block_size": 512},
            "already exists",
        ),
        ("bdev_null_create", {"name": "x", "num_blocks": 2**62, "block_size": 512}, "num_blocks"),
        (
            "bdev_null_create",
            {"name": "x", "num_blocks": 8, "block_size": 512, "md_size": 8},
            "md_size",
        ),
        ("bdev_malloc_create", {"name": "x", "num_blocks": 8, "block_size": 520}, "block_size"),
        ("nvmf_create_subsystem", {"nqn": "bad", "allow_any_host": True}, "NQN"),
        ("nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": "scratch"}}, "already"),
        ("nvmf_subsystem_add_host", {"nqn": nqn, "host": DB}, "already admits"),
        ("laneway_tenant_create", {"name": "x", "lane": "fast"}, "lane"),
        ("laneway_p4_set_entry", {"table": "queue_tenant", "key": [0], "action": "bind"}, "own"),
        (
            "laneway_p4_set_entry",
            {"table": "tenant_lane", "key": [65536], "action": "latency"},
            "16 bits",
        ),
        ("laneway_p4_delete_entry", {"table": "coalescing", "key": [200]}, "no such entry"),
    ]
    for method, params, words in refusals:
        with pytest.raises(RpcError, match=words):
            target.call(method, **params)
    assert target.status() == before
    entries = target.call("laneway_p4_get_entries", table="tenant_lane")
    assert sorted((each["key"], each["action"]) for each in entries) == [
        ([1], "latency"),
        ([2], "throughput"),
    ]


def test_two_targets_never_share_a_volumes_identifiers(target, folder):
    second = Target(folder / "second", volume("other") + TENANTS)
    (second.folder / "state").symlink_to(target.folder / "state")
    assert second.start().stop() == 0
    second.configure(volume() + TENANTS)
    result = laneway("serve", second.config, check=False)
    assert re.search('volume "scratch": name: .*same state_dir', result.stderr)


def test_ctrl_c_stops_it_quietly(folder):
    command = [LANEWAY, "serve", Target(folder, volume() + TENANTS).config]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, process_group=0, **pipes) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 0)


def test_a_log_that_nobody_reads_stops_nothing(folder):
    target = Target(folder, volume() + TENANTS)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen([LANEWAY, "serve", target.config], **pipes) as process:
        try:
            process.stdout.readline()
            for _ in range(40):
                assert Queue(target.port).connect("nqn." + "x" * 200).status == 0x182
        finally:
            process.terminate()


def test_a_signal_after_a_refused_start_adds_nothing_to_the_message(target):
    late = "import atexit, signal; atexit.register(signal.raise_signal, signal.SIGCHLD)"
    program = f"{late}; from laneway.cli.entry import main; main()"
    command = [sys.executable, "-c", program, "serve", target.config]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert all(line.startswith("laneway: ") for line in result.stderr.splitlines()), result.stderr
