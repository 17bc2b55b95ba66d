"""Each limit in the manual that a running target keeps: the refusal, and service after it."""

import errno
import json
import os
import resource
import select
import socket
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from laneway import paths
from laneway.daemon.broker import MAX_WAITING_PER_USER
from laneway.errors import LanewayError
from laneway.rpc import Rpc, RpcError
from support.keys import make_host, tables_for
from support.library import Session
from support.local import LOCAL, local_tenant, regions
from support.region import RawClient, ask, request, transfer
from support.target import DB, ETL, wait_until
from support.wire import (
    AER,
    BLOCK,
    C2H_TERM,
    DISCOVERY,
    DNR,
    KEEP_ALIVE,
    READ,
    SET_FEATURES,
    WRITE,
    Controller,
    Queue,
    entry,
    ic_request,
    io,
)

MIB = 1 << 20
CONNECTIONS, IO_QUEUES, QUEUE_ENTRIES, RPC_CLIENTS = 16384, 128, 256, 64
LOCAL_SESSIONS, TENANT_LOCAL_SESSIONS = 2048, 256
INVALID_FIELD, TOO_MANY_EVENT_REQUESTS, BUSY, INVALID_PARAMETERS = 0x2, 0x105, 0x181, 0x182
NUMBER_OF_QUEUES, ASKS_FOR_PROOF = 7, 1 << 17
HANDSHAKE_S = 30
FILES_NEEDED = 16384
FILES_FOR_4098 = 5464  # connections: many machines allow too few files for all of them
KEPT = b"kept".ljust(BLOCK)


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < FILES_NEEDED:
        pytest.skip(f"NOT RUN: this test needs a limit of {FILES_NEEDED} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, FILES_NEEDED), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@contextmanager
def file_limit(target, count):
    process = target.child("laneway-target")
    before = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_NOFILE, before)


@contextmanager
def bystander(target):
    """Another tenant's host, which was there first and must notice nothing."""
    with closing(Controller(target.port, target.nqn(), DB)) as controller:
        queue = controller.io_queue()
        assert queue.write(1000, KEPT) == 0
        yield queue
        assert queue.read(1000, 1) == KEPT
        assert controller.admin.run(entry(KEEP_ALIVE)).status == 0


def check_serves(target, nqn, host=ETL):
    with closing(Controller(target.port, nqn, host)) as controller:
        assert controller.io_queue().write(0, KEPT) == 0


def await_controllers(target, count):
    wait_until(lambda: len(target.call("laneway_get_status")["controllers"]) == count)


def ask_for_queues(controller, count):
    reply = controller.admin.run(entry(SET_FEATURES, NUMBER_OF_QUEUES, (count - 1) * 0x10001))
    assert reply.status == 0
    return (reply.dw0 & 0xFFFF) + 1


def connect_until_refused(target, nqn, host, stack):
    """Returns how many controllers it got, and the status of the refusal."""
    for count in range(CONNECTIONS):
        queue = stack.enter_context(closing(Queue(target.port)))
        if status := queue.connect(nqn, host).status:
            queue.close()
            return count, status
    raise AssertionError("nothing was refused")


def test_a_tenant_stops_at_its_share_of_connections_and_others_still_get_in(many_files, target):
    nqn = target.nqn()
    with file_limit(target, FILES_FOR_4098), ExitStack() as stack:
        early = stack.enter_context(closing(Controller(target.port, nqn)))
        count, status = connect_until_refused(target, nqn, ETL, stack)
        assert (1 + count, status) == (3074, BUSY)
        queue = stack.enter_context(closing(Queue(target.port)))
        assert queue.connect(nqn, ETL, 1, early.cntlid).status == BUSY
        assert 'tenant "etl" has 3074 connections' in target.log()
        (refusal,) = target.call("laneway_get_status")["refused_connects"]
        assert (refusal["cause"], refusal["hostnqn"]) == ("no_room", ETL)
        check_serves(target, nqn, DB)
    await_controllers(target, 0)
    check_serves(target, nqn)


def test_a_low_limit_on_open_files_lowers_the_shares_and_leaves_room_to_manage(target):
    nqn = target.nqn()
    with file_limit(target, 256), ExitStack() as stack:
        assert connect_until_refused(target, nqn, ETL, stack) == (144, BUSY)
        assert connect_until_refused(target, nqn, DB, stack) == (29, BUSY)
        assert stack.enter_context(closing(Queue(target.port))).connect(DISCOVERY).status == 0
        assert len(target.status()["controllers"]) == 144 + 29 + 1


def test_as_it_fills_the_target_grants_fewer_queues_instead_of_refusing_hosts(many_files, target):
    nqn = target.nqn()

    def grants(host_count, asked_count):
        with file_limit(target, FILES_FOR_4098), ExitStack() as stack:
            hosts = (Controller(target.port, nqn) for _ in range(host_count))
            counts = [ask_for_queues(stack.enter_context(closing(h)), asked_count) for h in hosts]
        await_controllers(target, 0)
        return counts

    # 200 machines of 128 CPUs start together: all that they are granted fits one tenant's share.
    counts = grants(200, IO_QUEUES)
    assert counts == [128] * 8 + [16] * 60 + [4] * 102 + [2] * 30
    assert sum(counts) + len(counts) <= 3074
    assert "16 I/O queues, not 128: the target is filling up" in target.log()
    assert set(grants(100, 8)) == {8}
    assert set(grants(100, 1024)) == {IO_QUEUES}  # as SPDK asks, whatever it will use


def silent_caller(target, source):
    return socket.create_connection((target.host, target.port), 20, (source, 0))


def was_dropped(caller):
    try:
        return caller.recv(1, socket.MSG_DONTWAIT) == b""
    except BlockingIOError:
        return False


@pytest.mark.parametrize("file_count", [256, FILES_FOR_4098])
def test_callers_that_never_connect_push_out_only_their_own(many_files, target, file_count):
    nqn, capacity = target.nqn(), file_count * 3 // 4
    with file_limit(target, file_count), bystander(target), ExitStack() as stack:
        slow_host = stack.enter_context(closing(Queue(target.port)))
        callers = []
        for _ in range(capacity + 100):
            callers.append(stack.enter_context(silent_caller(target, "127.0.0.2")))
            callers[-1].setblocking(False)
        wait_until(lambda: was_dropped(callers[0]))
        assert "it belonged to no tenant, and its place was needed" in target.log()
        assert slow_host.connect(nqn).status == 0
        check_serves(target, nqn)


@pytest.mark.long
def test_a_handshake_ends_after_30_s_whatever_it_waits_for(serve, folder):
    host = make_host(folder, "alice", "dhchap")
    target = serve(tables_for(host))
    with bystander(target), ExitStack() as stack:
        began = time.monotonic()
        silent, securing, trickling = (Queue(target.port, initialize=False) for _ in range(3))
        initialized, authenticating = Queue(target.port), Queue(target.port)
        queues = silent, securing, trickling, initialized, authenticating
        waiting = {stack.enter_context(queue.socket) for queue in queues}
        securing.send(bytes([0x16, 3, 1]))  # the start of a TLS record
        reply = authenticating.connect(target.nqn(), host.nqn)
        assert (reply.status, reply.dw0 & ASKS_FOR_PROOF) == (0, ASKS_FOR_PROOF)
        for byte in ic_request()[:-1]:  # a byte a second buys no time
            if trickling.socket in waiting:
                trickling.send(bytes([byte]))
            if closed := select.select(waiting, [], [], 1)[0]:
                assert time.monotonic() - began >= HANDSHAKE_S - 1
            if not (waiting := waiting - set(closed)):
                break
        assert not waiting
        assert all(queue.is_closed() for queue in queues)
    assert target.log().count("no Connect came in time") == 3
    assert "its TLS handshake did not finish in time" in target.log()
    assert "it did not authenticate in time" in target.log()
    check_serves(target, target.nqn())


def test_a_controllers_queues_and_a_queues_commands(target, attach):
    with bystander(target):
        controller = attach(target)
        assert ask_for_queues(controller, IO_QUEUES + 1) == IO_QUEUES

        def connect(qid, entries):
            with closing(Queue(target.port)) as queue:
                return queue.connect(controller.nqn, ETL, qid, controller.cntlid, entries).status

        assert connect(IO_QUEUES + 1, 2) == DNR | INVALID_PARAMETERS
        assert connect(1, QUEUE_ENTRIES + 1) == DNR | INVALID_PARAMETERS
        queues = [controller.io_queue(QUEUE_ENTRIES) for _ in range(IO_QUEUES)]
        assert {queue.write(0, KEPT) for queue in queues} == {0}

        assert queues[0].run(io(READ, 0, MIB // BLOCK + 1)).status == DNR | INVALID_FIELD
        assert len(queues[0].read(0, MIB // BLOCK)) == MIB

        for cid in range(5):
            controller.admin.send(controller.admin.capsule(entry(AER, cid=cid)))
        reply = controller.admin.reply()
        assert (reply.cid, reply.status & ~DNR) == (4, TOO_MANY_EVENT_REQUESTS)

        overfull = queues[1]
        overfull.send(b"".join(overfull.capsule(io(WRITE, 0, 1, cid=cid)) for cid in range(300)))
        while overfull.receive().kind != C2H_TERM:
            continue
        wait_until(lambda: "more commands are outstanding than the queue holds" in target.log())
        assert queues[0].read(0, 1) == KEPT


def test_a_subsystem_without_a_free_controller_id_invites_a_retry(target):
    nqn = "nqn.2026-12.com.example:small"
    target.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True, min_cntlid=1, max_cntlid=2)
    address = {"trtype": "tcp", "traddr": target.host, "trsvcid": str(target.port)}
    target.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address)
    with ExitStack() as stack:
        assert connect_until_refused(target, nqn, ETL, stack) == (2, BUSY)
    assert f"{nqn} has one for each ID from 1 to 2" in target.log()
    with closing(Queue(target.port)) as queue:
        wait_until(lambda: queue.connect(nqn).status == 0)


def take_session(target, host, stack):
    """The error number and its text."""
    message = request(target)[:-256] + host.encode().ljust(256, b"\0")
    error, text, descriptors = ask(target, message)
    if descriptors:
        region, doorbell, socket_fd = descriptors
        stack.callback(os.close, socket_fd)
        os.close(region)
        os.close(doorbell)
    return error, text


@pytest.mark.parametrize(
    "count", [TENANT_LOCAL_SESSIONS, pytest.param(LOCAL_SESSIONS, marks=pytest.mark.long)]
)
def test_local_sessions_of_a_tenant_and_of_the_target(many_files, serve_local, count):
    names = [f"t{number}" for number in range(count // TENANT_LOCAL_SESSIONS)]
    more = "".join(local_tenant(name, f"{LOCAL}-{name}") for name in names)
    target = serve_local(tenants=["db", "local", *names], more=more)
    with bystander(target), ExitStack() as stack:
        for name in names:
            host = f"{LOCAL}-{name}"
            for _ in range(TENANT_LOCAL_SESSIONS):
                assert take_session(target, host, stack)[0] == 0
            refusal = errno.ENOSPC, "a tenant has at most 256 local sessions, and a target 2048"
            assert take_session(target, host, stack) == refusal
        assert take_session(target, LOCAL, stack)[0] == errno.ENOSPC * (count == LOCAL_SESSIONS)
        with Session(target.url(), host) as session:
            assert session.info().path == b"tcp"
            assert b"local sessions" in session.info().fallback_reason
    wait_until(lambda: not regions(target))
    with Session(target.url(), LOCAL, path=b"direct") as session:
        assert session.read(BLOCK, 1000 * BLOCK) == KEPT


def test_the_agent_turns_away_a_user_with_too_many_unfinished_requests(serve_local):
    target = serve_local()
    with RawClient(target) as resident, ExitStack() as stack:
        callers = [
            stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            for _ in range(MAX_WAITING_PER_USER + 1)
        ]
        for caller in callers:
            caller.connect(str(target.run_dir / "public/agent.sock"))
        wait_until(lambda: f"uid {os.getuid()} has 64 unfinished requests" in target.log())
        wait_until(lambda: any(map(was_dropped, callers)))
        assert resident.run(transfer(READ, 0, 1)) == 0
    with Session(target.url(), LOCAL, path=b"direct") as session:
        assert session.read(BLOCK, 0) == bytes(BLOCK)


def test_the_size_of_an_rpc_request(target):
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "laneway_get_status"}).encode()

    def reply(request_bytes):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(target.run_dir / paths.RPC_SOCKET_NAME))
            with suppress(BrokenPipeError, ConnectionResetError):
                client.sendall(call[:-1].ljust(request_bytes - 1) + b"}")
            return json.loads(client.makefile("rb").readline())

    with bystander(target):
        assert reply(MIB + 1)["error"]["message"] == "a request is at most 1 MiB"
        with pytest.raises(RpcError, match="a request is at most 1 MiB"):
            target.call("bdev_get_bdevs", name="x" * 8 * MIB)
        assert reply(MIB)["result"]["started"]


def answers(target):
    with suppress(LanewayError):
        return target.call("laneway_get_status")


def test_rpc_clients(serve_local):
    target = serve_local()
    with bystander(target), ExitStack() as stack:
        count = 0
        with pytest.raises(RpcError, match="at most 64 RPC clients"):  # noqa: PT012
            while count <= RPC_CLIENTS:
                stack.enter_context(Rpc(target.run_dir)).call("laneway_get_status")
                count += 1
        assert RPC_CLIENTS - 4 <= count < RPC_CLIENTS  # the agent has its own
        with RawClient(target) as client:
            assert client.run(transfer(READ, 0, 1)) == 0
    wait_until(lambda: answers(target))


def test_without_a_descriptor_every_caller_is_told_at_once(serve_local):
    target = serve_local()
    nqn, process = target.nqn(), target.child("laneway-target")
    with bystander(target) as queue, ExitStack() as stack:
        kept = stack.enter_context(Rpc(target.run_dir))
        with file_limit(target, process.num_fds() + 8):
            with pytest.raises(RpcError, match="too many open files"):  # noqa: PT012
                for _ in range(RPC_CLIENTS):
                    stack.enter_context(Rpc(target.run_dir)).call("laneway_get_status")
            with silent_caller(target, "127.0.0.1") as caller:
                assert caller.recv(1) == b""
            assert "refused a connection: Too many open files" in target.log()
            assert ask(target, request(target))[:2] == (
                errno.EMFILE,
                "the target has too many open files",
            )
            assert kept.call("laneway_get_status")["started"]
            assert queue.read(1000, 1) == KEPT
        check_serves(target, nqn)
        with RawClient(target) as client:
            assert client.run(transfer(READ, 0, 1)) == 0


def test_tenants_listeners_and_namespaces(namespace, target):
    nqn = target.nqn()

    def count_until(message, add):
        with pytest.raises(RpcError, match=message):  # noqa: PT012
            for count in range(5000):
                add(count)
        return count

    def listen(number):
        address = {"trtype": "tcp", "traddr": target.host, "trsvcid": str(5000 + number)}
        rpc.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address)

    def add_namespace(number):
        name = rpc.call("bdev_null_create", name=f"null{number}", num_blocks=8, block_size=BLOCK)
        rpc.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name})

    with bystander(target), Rpc(target.run_dir) as rpc:
        count_until(
            "at most 4096 tenants", lambda n: rpc.call("laneway_tenant_create", name=f"t{n}")
        )
        assert len(rpc.call("laneway_get_status")["tenants"]) == 4096
        assert 1 + count_until("too many listeners; a target has at most 64", listen) == 64
        assert 1 + count_until("nsid is at most 1024", add_namespace) == 1024
        check_serves(target, nqn)
