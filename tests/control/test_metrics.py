"""What the agent tells Prometheus. A slow machine only lengthens times, so bounds are floors."""

import json
import re
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from laneway import load
from laneway.config import loading
from laneway.lab.sandbox import free_tcp_port
from laneway.load import Client, Connection, Workload
from support.local import LOCAL, local_tenant
from support.metrics import Page, get, set_metrics
from support.target import (
    CPUS,
    DB,
    ETL,
    LANEWAY,
    ROOT,
    TENANTS,
    UNLISTED,
    Target,
    laneway,
    volume,
    wait_until,
)
from support.wire import BLOCK, READ, Queue, io

AWKWARD = ['say "hi"', "back\\slash\\n", 'x"} 1 # {a="b', "名前 é", "1,2=3", "[red]$(id)", "\\"]
SLOW_READ_S = 0.02
DEFAULT_PORT = 9420


def awkward_host(number):
    return f"nqn.2026-12.com.example:awkward{number}"


@pytest.fixture
def start(folder):
    """Starts a target with that value for `metrics`, or with none."""
    with ExitStack() as running:

        def start(metrics=None, tables=None, **options):
            place = folder / str(len(list(folder.iterdir())))
            target = Target(place, (tables or volume()) + TENANTS, **options)
            if metrics is not None:
                set_metrics(target, json.dumps(metrics))
            running.callback(target.start().stop)
            return target

        yield start


@pytest.fixture
def port():
    return free_tcp_port()


def test_promtool_accepts_awkward_names_and_they_come_back_whole(start, port, attach):
    promtool = LANEWAY.with_name("promtool")
    if not promtool.exists():
        pytest.skip("NOT RUN: checking the metrics needs promtool, from `make test-tools`")
    tables = volume("é.1+x", "delay", tenants=AWKWARD, device='a "disk"\\')
    for number, name in enumerate(AWKWARD):
        tables += local_tenant(name, awkward_host(number), users=[], local=[], max_iops=10**6)
        tables += 'max_bandwidth = "1GiB/s"\n'
    target = start(f"127.0.0.1:{port}", tables)
    for number in range(len(AWKWARD)):
        attach(target, "é.1+x", host=awkward_host(number)).io_queue().read(0, number + 1)
    page = Page(port)
    checked = subprocess.run(
        [promtool, "check", "metrics"], input=page.text.encode(), capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    for blocks, name in enumerate(AWKWARD, start=1):
        assert page.value("tenant_bytes_total", tenant=name, operation="read") == blocks * BLOCK
    assert page.value("volume_info", volume="é.1+x", device='a "disk"\\') == 1

    # Over RPC, a name need not even be printable.
    target.call("laneway_tenant_create", name="two\nlines")
    assert Page(port).value("tenant_weight", tenant="two\nlines") == 1

    manual = (ROOT / "docs/reference/metrics.md").read_text()
    documented = set(re.findall(r"`(laneway_(?!get_)\w+)`", manual))
    assert documented == set(re.findall(r"^# TYPE (\w+)", page.text, re.MULTILINE))


def test_commands_are_counted_and_timed_by_tenant_lane_and_volume(start, port, attach):
    slow = volume("slow", "delay", read_us=round(SLOW_READ_S * 1e6))
    target = start(f"127.0.0.1:{port}", volume() + slow, cores=CPUS)
    began_s = time.monotonic()
    controller = attach(target, "slow", host=DB)
    for queue in [controller.io_queue() for _ in range(3)]:
        queue.read(0, 8)
    queue = attach(target).io_queue()
    assert queue.write(0, bytes(2 * BLOCK)) == 0
    assert queue.run(io(READ, 1 << 40, 1)).status != 0
    elapsed_s = time.monotonic() - began_s

    page = Page(port)
    for owner, labels in ("tenant", {"tenant": "db"}), ("volume", {"volume": "slow"}):
        assert page.value(f"{owner}_commands_total", operation="read", **labels) == 3
        assert page.value(f"{owner}_bytes_total", operation="read", **labels) == 3 * 8 * BLOCK
        assert page.value(f"{owner}_latency_seconds_count", **labels) == 3
        assert 3 * SLOW_READ_S <= page.value(f"{owner}_latency_seconds_sum", **labels) <= elapsed_s
        for bucket in page.matching(f"{owner}_latency_seconds_bucket", **labels):
            bound_s = float(bucket.labels["le"])
            assert bound_s >= SLOW_READ_S or bucket.value == 0
            assert bound_s < elapsed_s or bucket.value == 3
    assert page.value("tenant_device_seconds_total", tenant="db", lane="latency") >= 3 * SLOW_READ_S
    assert page.value("tenant_device_seconds_total", tenant="etl", lane="throughput") == 0
    assert page.value("volume_bytes_total", volume="scratch", operation="write") == 2 * BLOCK
    assert page.value("tenant_errors_total", tenant="etl") == 1
    assert page.value("tenant_io_queues", tenant="db") == 3
    assert not page.matching("tenant_max_iops")


def test_waits_for_a_cap_and_for_the_core_are_told_apart(start, port, monkeypatch):
    tables = volume(tenants=["db", "etl", "local"]) + local_tenant(max_iops=20)
    target = start(f"127.0.0.1:{port}", tables)
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))

    def client(host, path, **shape):
        workload = Workload(host, random=False, once=True, lane="throughput", **shape)
        return Client(Connection(target.url(), host, path=path), [workload])

    began_s = time.monotonic()
    bulk = {"io_bytes": 128 << 10, "depth": 64}
    clients = [client(ETL, "tcp", **bulk), client(DB, "tcp", **bulk)]
    clients.append(client(LOCAL, "direct", depth=4, size=4 * 4096))
    assert load.run([clients], 0)["total"]["errors"] == 0
    page = Page(port)
    elapsed_s = time.monotonic() - began_s

    def seconds(kind, tenant):
        return page.value(f"tenant_{kind}_seconds_total", tenant=tenant, lane="throughput")

    assert 0 < seconds("throttled", "local") <= 4 * elapsed_s
    assert seconds("throttled", "etl") == 0
    assert min(seconds("core", "etl"), seconds("core", "db")) > 0
    assert sum(each.value for each in page.matching("tenant_core_seconds_total")) <= elapsed_s
    assert 0 < seconds("core_wait", "etl") + seconds("core_wait", "db") <= 2 * elapsed_s
    commands, responses = (
        page.value(f"tenant_coalesced_{kind}_total", tenant="etl")
        for kind in ("commands", "responses")
    )
    assert page.value("tenant_coalescing_ratio", tenant="etl") == commands / responses >= 1


def test_scrapes_outlast_bad_clients_and_the_agent(start, port, attach):
    target = start(f"127.0.0.1:{port}")
    queue = attach(target).io_queue()
    for _ in range(20):
        queue.read(0, 1)
    Queue(target.port).connect(target.nqn(), UNLISTED)
    with ExitStack() as clients:
        for request in b"", b"GET /met", b"\xff\x00\r\n\r\n", b"POST /metrics HTTP/1.1\r\n\r\n":
            clients.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(request)
        assert get(port, "/other") == (404, "laneway's metrics are at /metrics\n")
        assert Page(port).value("refused_connects_total", cause="unlisted_host") == 1

    def is_scraped():
        try:
            return Page(port)
        except OSError:
            return None

    agent = target.child("laneway.agent")
    agent.kill()
    wait_until(lambda: not agent.is_running())
    page = wait_until(is_scraped)
    assert page.value("tenant_commands_total", tenant="etl", operation="read") == 20
    assert page.value("tenant_core_wait_seconds_total", tenant="etl") == 0  # it was alone
    assert "Traceback" not in target.log()


@pytest.mark.needs("root")
def test_they_are_off_by_default_and_the_usual_address_gives_way(namespace, start):
    silent = start()
    assert not any(
        each.type == socket.SOCK_STREAM for each in silent.child("agent").net_connections()
    )
    first, second = start(True), start(True)
    (listening,) = first.child("laneway.agent").net_connections()
    assert tuple(listening.laddr) == ("127.0.0.1", DEFAULT_PORT)
    assert Page(DEFAULT_PORT).value("controllers") == 0
    assert "metrics" not in first.log()
    assert "on 127.0.0.1:9420: Address already in use; going on without them" in second.log()


def test_an_address_that_the_file_names_must_be_had(folder):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        target = set_metrics(Target(folder, volume(backend="file") + TENANTS), f'"{address}"')
        result = laneway("serve", target.config, check=False)
    assert result.returncode == 1
    assert f"metrics: cannot serve metrics on {address}: Address already in use" in result.stderr
    assert not (folder / "scratch.img").exists()


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ('"[::1]"', "metrics [::1]:9420"),
        ("true", "metrics 127.0.0.1:9420"),
        ("9420", "metrics: '9420' is not an address"),
        ('"localhost:9420"', 'like "192.0.2.1:9420"'),
    ],
)
def test_check_reads_the_key(folder, value, said):
    target = set_metrics(Target(folder, volume() + TENANTS), value)
    try:
        text = "\n".join(loading.summary(loading.load(target.config)))
    except loading.ConfigError as error:
        text = str(error)
    assert said in text
