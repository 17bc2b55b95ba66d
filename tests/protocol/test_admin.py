"""Connect, properties, admin commands and discovery."""

import struct
import time
import uuid

from support import wire
from support.target import CPUS, DB, ETL, TENANTS, UNLISTED, perf, volume, wait_until
from support.wire import (
    AER,
    CC,
    CSTS,
    DISCOVERY,
    DNR,
    ENABLE,
    GET_FEATURES,
    SET_FEATURES,
    Queue,
    entry,
)


def discover(controller):
    """Returns each entry's NQN, address and port."""
    count = struct.unpack_from("<Q", controller.log(0x70, 20, retain=True).data, 8)[0]
    log = controller.log(0x70, 1024 * count + 1024).data
    fields = (struct.unpack_from("32x32s192x256s256s", log, 1024 * (n + 1)) for n in range(count))
    return {
        (nqn.rstrip(b"\0").decode(), host.decode().strip(), int(port))
        for port, nqn, host in fields
        if not nqn.startswith(DISCOVERY.encode())
    }


def test_a_host_sees_and_attaches_only_what_lists_it(serve, attach):
    target = serve(
        volume("private", tenants=["db"])
        + volume("open", tenants=["*", "db"])
        + volume("shut", tenants=None)
    )

    def visible(host):
        return {
            nqn.rpartition(":")[2] for nqn, *_ in discover(attach(target, DISCOVERY, host=host))
        }

    assert visible(DB) == {"private", "open"}
    assert visible(ETL) == visible(UNLISTED) == {"open"}
    for name, host in [("private", ETL), ("private", UNLISTED), ("shut", DB)]:
        assert Queue(target.port).connect(target.nqn(name), host).status == 0x184 | DNR
    assert f"host {UNLISTED} at {target.nqn('private')}: none of" in target.log()

    attach(target, "open", host=UNLISTED)
    attach(target, "open", host=DB)
    controllers = target.call("laneway_get_status")["controllers"]
    assert {c["hostnqn"]: c["tenant"] for c in controllers if c["tenant"]} == {
        UNLISTED: "guest",
        DB: "db",
    }


def test_a_shared_host_is_the_tenant_that_the_volume_admits(serve, attach):
    pod = f'[[tenant]]\nname = "pod"\nhosts = [{{ nqn = "{DB}" }}]\n'
    target = serve(volume("a", tenants=["db"]) + volume("b", tenants=["pod"]) + pod)
    for name, tenant in [("a", "db"), ("b", "pod")]:
        assert (
            attach(target, name, host=DB, extension=True).tenant == target.tenant(tenant)["number"]
        )


def test_connect_refusals(target, attach):
    nqn, controller = target.nqn(), attach(target)
    controller.io_queue()

    def refusal(*arguments, **options):
        reply = Queue(target.port).connect(*arguments, **options)
        return reply.status, reply.dw0

    in_data = 1 << 16
    assert refusal(nqn + "x") == (0x182, in_data | 256)  # it may appear: no DNR
    assert refusal("x" * 256) == (0x182 | DNR, in_data | 256)
    assert refusal(nqn, "nqn.\n\x1b[2J") == (0x182 | DNR, in_data | 512)
    assert refusal(nqn, cntlid=5) == (0x182 | DNR, in_data | 16)
    assert refusal(nqn, record=1) == (0x180 | DNR, 0)
    assert refusal(nqn, entries=1) == refusal(nqn, entries=257) == (0x182 | DNR, 44)
    assert refusal(nqn, qid=1, cntlid=999) == (0x182, in_data | 16)
    assert refusal(nqn, DB, qid=2, cntlid=controller.cntlid) == (0x182, in_data | 16)
    assert refusal(nqn, qid=129, cntlid=controller.cntlid) == (0x182 | DNR, 42)
    assert refusal(nqn, qid=1, cntlid=controller.cntlid) == (0x0C, 0)
    assert controller.admin.connect(nqn).status == 0x0C | DNR
    assert Queue(target.port).run(entry(wire.KEEP_ALIVE)).status == 0x0C | DNR


def test_a_closed_queue_can_be_connected_again_at_once(target, attach):
    controller = attach(target)
    for _ in range(50):
        queue = controller.io_queue(qid=1)
        assert queue.read(0, 1) == bytes(512)
        queue.close()


def test_enable_reset_and_shutdown(target, attach):
    admin = Queue(target.port)
    assert admin.connect(target.nqn()).status == 0
    assert admin.get_property(0, wide=True).dw0 & 0xFFFF == 255
    assert admin.get_property(0).status == admin.get_property(0x20).status == 2 | DNR
    assert admin.get_property(CSTS).dw0 == 0
    assert admin.run(entry(wire.IDENTIFY, 1, length=4096)).status == 0x0C | DNR

    controller = attach(target, extension=True)
    admin, queue = controller.admin, controller.io_queue()
    admin.send(admin.capsule(entry(AER, cid=77)))
    assert admin.set_property(CC, 0).status == 0
    assert queue.is_closed()
    wait_until(lambda: admin.get_property(CSTS).dw0 == 0)
    assert admin.set_property(CC, ENABLE).status == 0
    assert admin.run(entry(GET_FEATURES, 0xC0)).dw0 == 0  # the reset turned the extension off

    queue = controller.io_queue()
    assert admin.set_property(CC, ENABLE | 1 << 14).status == 0
    wait_until(lambda: admin.get_property(CSTS).dw0 >> 2 == 2)
    assert queue.is_closed()


def test_identify(serve, attach):
    nqn, own = "nqn.2026-12.com.example:pair", uuid.uuid4()
    first = volume(
        "a", nqn=nqn, nsid=7, uuid=str(own), nguid="ab" * 16, serial="SN 1", block_size="4k"
    )
    controller = attach(serve(first + volume("b", nqn=nqn, nsid=2)), nqn)
    page = controller.identify(1).data
    assert page[4:24] == b"SN 1".ljust(20)
    assert page[77] == 8  # MDTS: 1 MiB
    assert struct.unpack_from("<H", page, 78) == (controller.cntlid,)
    assert page[768:1024].rstrip(b"\0").decode() == nqn
    assert page[3072:3081] == b"laneway\0\x01"
    assert struct.unpack_from("<3I", controller.identify(2).data) == (2, 7, 0)
    assert struct.unpack_from("<2I", controller.identify(2, 2).data) == (7, 0)

    page = controller.identify(0, 7).data
    assert (struct.unpack_from("<Q", page)[0], page[130], page[104:120]) == (
        16384,
        12,
        b"\xab" * 16,
    )
    assert controller.identify(3, 7).data.startswith(
        b"\3\x10\0\0" + own.bytes + b"\2\x10\0\0" + b"\xab" * 16
    )
    assert controller.identify(0, 3).data == bytes(4096)
    assert controller.identify(0, 0).status == controller.identify(3, 3).status == 0x0B | DNR
    assert controller.identify(8, 7).status == 2 | DNR


def test_identifiers_outlive_restarts_reordering_and_neighbours(serve):
    def identifiers(target):
        keys = ("nqn", "nsid", "uuid", "nguid", "serial")
        return {v["name"]: [v[key] for key in keys] for v in target.status()["volumes"]}

    target = serve(volume("a", "file") + volume("b", "file") + volume("c", "null"))
    before = identifiers(target)
    assert target.stop() == 0
    target.configure(volume("c", "null") + volume("a", "file") + TENANTS)
    assert identifiers(target.start()) == {name: before[name] for name in "ac"}
    elsewhere = identifiers(serve(volume("a")))["a"]
    assert set(elsewhere) & set(before["a"]) == set(before["b"]) & set(before["a"]) == {1}


def test_features(serve, attach):
    small = f'[[tenant]]\nname = "small"\nhosts = ["{UNLISTED}"]\nmax_io_queues = 3\n'
    controller = attach(
        serve(volume(backend="file", write_cache=True, tenants=["small"]) + small),
        host=UNLISTED,
        kato=60000,
    )
    run = controller.admin.run
    assert run(entry(GET_FEATURES, 0x0F)).dw0 == 60000
    assert run(entry(SET_FEATURES, 7, 63 << 16 | 63)).dw0 == 2 << 16 | 2
    assert run(entry(SET_FEATURES, 6, 0)).status == 0
    assert [run(entry(GET_FEATURES, 6 | select << 8)).dw0 for select in (0, 1, 3)] == [0, 1, 4]
    assert run(entry(GET_FEATURES, 0x81, 1, length=16)).data == b"0123456789abcdef"
    assert run(entry(SET_FEATURES, 6 | 1 << 31, 0)).status == 0x10D | DNR
    assert (
        run(entry(GET_FEATURES, 0x7B)).status == run(entry(SET_FEATURES, 0xC0, 2)).status == 2 | DNR
    )
    controller.io_queue()
    assert (
        run(entry(SET_FEATURES, 7, 0)).status
        == run(entry(SET_FEATURES, 0xC0, 1)).status
        == 0x0C | DNR
    )
    assert run(entry(0x80)).status == 1 | DNR


def test_logs(target, attach):
    controller = attach(target)
    queue = controller.io_queue()
    queue.write(0, bytes(1 << 20))
    queue.read(0, 1)
    assert struct.unpack_from("<Q8xQ8xQ8xQ", controller.log(2, 512).data, 32) == (1, 3, 1, 1)
    effects = struct.unpack("<1024I", controller.log(5, 4096).data)
    assert [opcode for opcode in range(256) if effects[256 + opcode]] == [
        0,
        1,
        2,
        5,
        8,
        9,
        0xD,
        0xE,
        0x11,
        0x15,
    ]
    assert controller.log(1, 1 << 20).data == bytes(1 << 20)
    assert controller.log(3, 8, offset=8).data == controller.identify(1).data[64:72]
    assert (
        controller.log(2, 4, offset=2).status == controller.log(2, 4, offset=516).status == 2 | DNR
    )
    assert controller.log(0x70, 4).status == 0x109 | DNR


def test_events_wait_for_news_and_can_be_aborted(target, attach):
    controller = attach(target)
    admin = controller.admin
    assert admin.run(entry(SET_FEATURES, 0x0B, 1 << 8)).status == 0
    admin.send(b"".join(admin.capsule(entry(AER, cid=cid)) for cid in range(1, 6)))
    assert (admin.reply().status, admin.run(entry(wire.ABORT, 9 << 16)).dw0) == (0x105 | DNR, 1)
    aborted = admin.run(entry(wire.ABORT, 3 << 16, cid=50))
    assert (aborted.cid, aborted.status, admin.reply().dw0) == (3, 7, 0)

    target.call("bdev_null_create", name="late", num_blocks=8, block_size=512)
    target.call("nvmf_subsystem_add_ns", nqn=target.nqn(), namespace={"bdev_name": "late"})
    assert admin.reply().dw0 == 0x040002
    assert struct.unpack("<2I", controller.log(4, 8).data) == (2, 0)
    assert controller.log(4, 8).data == bytes(8)


def test_discovery_announces_changes(target, attach):
    controller = attach(target, DISCOVERY, host=UNLISTED)
    assert controller.identify(1).data[111] == 2
    assert discover(controller) == set()
    assert controller.admin.run(entry(SET_FEATURES, 0x0B, 1 << 31)).status == 0
    controller.admin.send(controller.admin.capsule(entry(AER)))
    target.call("nvmf_subsystem_add_host", nqn=target.nqn(), host=UNLISTED)
    assert controller.admin.reply().dw0 == 0x70F002
    assert discover(controller) == {(target.nqn(), "127.0.0.1", target.port)}


def test_keep_alive_holds_a_controller_and_silence_ends_it(target, attach):
    controllers = [attach(target, kato=1500), attach(target, DISCOVERY, kato=1500)]
    queue = controllers[0].io_queue()
    for _ in range(25):
        time.sleep(0.1)
        assert all(each.admin.run(entry(wire.KEEP_ALIVE)).status == 0 for each in controllers)
    assert all(each.admin.is_closed() for each in controllers)
    assert queue.is_closed()


def test_ipv6(serve, attach):
    target = serve(hosts=["127.0.0.1", "[::1]"])
    assert {host for _, host, _ in discover(attach(target, DISCOVERY))} == {"::1", "127.0.0.1"}
    assert perf(f"nvme+tcp://[::1]:{target.port}/scratch", "--rw", "write", "--verify")["verified"]


def test_queues_spread_over_the_cores(serve, attach):
    target = serve(cores=CPUS)
    for host in (DB, ETL) * 3:
        controller = attach(target, host=host)
        controller.io_queue()
        controller.io_queue()
    assert [core["io_queues"] for core in target.status()["cores"]] == [12 // len(CPUS)] * len(CPUS)
