"""SPDK's own `spdk-rpc` against laneway, and the same against SPDK."""

import json
import os
import random
import socket
import struct
from contextlib import closing
from operator import itemgetter

import pytest

from laneway.lab.benchmark.peers import running_spdk
from laneway.rpc import Rpc, RpcError
from support import guest as linux
from support.linux_host import HOST_ID
from support.spdk_rpc import (
    CAPPED,
    CAPPED_HOST,
    FIRST,
    NO_HUGEPAGES,
    SECOND,
    json_target,
    replies,
    set_up_script,
    spdk_rpc,
)
from support.target import ETL, TENANTS, UNLISTED, laneway, perf, volume
from support.wire import DSM, Controller, Queue, entry

DATA = random.Random(0).randbytes(8192)
QUESTIONS = f"""spdk_get_version
framework_wait_init
bdev_get_bdevs -b m0
bdev_get_bdevs -b a0
bdev_get_bdevs -b d0
bdev_get_bdevs -b n0
bdev_get_iostat --names m0
nvmf_get_transports
nvmf_get_subsystems
nvmf_subsystem_get_controllers {FIRST}
nvmf_subsystem_get_qpairs {FIRST}
nvmf_get_stats
"""


@pytest.fixture
def start(folder, monkeypatch):
    targets = []

    def start_one(*text):
        targets.append(json_target(folder / f"json{len(targets)}", monkeypatch, *text))
        return targets[-1].start()

    yield start_one
    assert not [target.log() for target in targets if target.process and target.stop()]


@pytest.fixture
def scripted(start, folder):
    target = start()
    names = spdk_rpc(target.run_dir, script=set_up_script(folder, target.port))
    assert names.split() == ["m0", "Malloc0", "n0", "a0", "d0"]
    return target


def tear_down_script(port):
    return f"""nvmf_subsystem_remove_host {FIRST} {ETL}
nvmf_subsystem_remove_ns {FIRST} 5
nvmf_subsystem_allow_any_host {SECOND} --no-allow-any-host
nvmf_subsystem_remove_listener {FIRST} -t tcp -a 127.0.0.1 -s {port}
bdev_malloc_delete m0
bdev_aio_delete a0
bdev_delay_delete d0
nvmf_delete_subsystem {CAPPED}
bdev_null_delete n0
bdev_malloc_delete Malloc0
bdev_get_bdevs
nvmf_get_subsystems
"""


def test_a_script_builds_a_target_that_serves_and_takes_it_down(scripted, attach, folder):
    first, second = (attach(scripted, nqn).io_queue() for nqn in (FIRST, SECOND))
    assert first.write(0, DATA, nsid=5) == first.write(0, DATA) == 0
    assert (
        first.run(entry(DSM, 0, 4, nsid=1, length=16, sgl=1), struct.pack("<IIQ", 0, 4, 8)).status
        == 0
    )
    assert (folder / "aio.img").read_bytes()[: len(DATA)] == DATA
    assert perf(scripted.url(SECOND), "--rw", "randrw", "--verify")["device_us"] >= 100
    (stat,) = json.loads(spdk_rpc(scripted.run_dir, "bdev_get_iostat", "--names", "m0"))["bdevs"]
    counted = "bytes_written", "num_write_ops", "num_read_ops", "bytes_unmapped", "num_unmap_ops"
    assert [stat[key] for key in counted] == [8192, 1, 0, 2048, 1]
    assert scripted.tenant(ETL)["lane"] == "throughput"
    scripted.call("laneway_tenant_set", name=ETL, lane="latency")

    assert [attach(scripted, CAPPED, host=CAPPED_HOST).cntlid for _ in range(2)] == [100, 101]
    assert Queue(scripted.port).connect(CAPPED, CAPPED_HOST).status == 0x181
    bdevs, subsystems = replies(spdk_rpc(scripted.run_dir, script=tear_down_script(scripted.port)))
    assert (first.is_closed(), second.is_closed(), bdevs) == (True, True, [])
    assert [each.get("namespaces") for each in subsystems] == [None, [], []]
    assert [tenant["name"] for tenant in scripted.status()["tenants"]] == [ETL]


def test_a_delay_may_come_before_its_base_and_goes_with_it(start):
    target = start()
    script = "bdev_delay_create -b Malloc0 -d d0 -r 1 -t 2 -w 3 -n 4\nbdev_malloc_create 8 512\n"
    spdk_rpc(target.run_dir, script=script)
    assert [(b["name"], b["claimed"]) for b in target.call("bdev_get_bdevs")] == [
        ("Malloc0", True),
        ("d0", False),
    ]
    target.call("bdev_malloc_delete", name="Malloc0")
    assert target.call("bdev_get_bdevs") == target.status()["devices"] == []


def capped_iops(target):
    (name,) = (each["name"] for each in target.status()["volumes"] if each["nqn"] == CAPPED)
    return target.call("bdev_get_bdevs", name=name)[0]["assigned_rate_limits"]["rw_ios_per_sec"]


def test_what_it_saves_loads_again_both_ways(scripted, start):
    scripted.call("laneway_tenant_set", name=ETL, weight=7, max_iops=5000)
    scripted.call("laneway_bdev_grow", name="m0", size=48 << 20)
    saved, before = spdk_rpc(scripted.run_dir, "save_config"), scripted.status()
    assert scripted.stop() == 0
    for loads_itself in True, False:
        target = start("\ufeff" + saved.replace("\n", "\r\n")) if loads_itself else start()
        if not loads_itself:
            spdk_rpc(target.run_dir, "load_config", script=saved)
        assert target.status()["volumes"] == before["volumes"]
        assert (target.tenant(ETL)["weight"], capped_iops(target)) == (7, 20000)
        assert spdk_rpc(target.run_dir, "save_config") == saved
        assert target.stop() == 0


def test_a_limit_is_its_volumes_own_whoever_uses_that(serve):
    target = serve(volume(max_iops=500) + volume("other"))
    target.call("laneway_tenant_set", name="db", max_iops=9000)
    expected = dict.fromkeys(["rw_mbytes_per_sec", "r_mbytes_per_sec", "w_mbytes_per_sec"], 0)
    expected["rw_ios_per_sec"] = 500
    for number, key in enumerate([*expected, *expected], start=1):
        expected[key] = number % 5 * 1000
        spdk_rpc(
            target.run_dir,
            "bdev_set_qos_limit",
            "scratch",
            "--" + key.replace("_", "-"),
            expected[key],
        )
        assert target.call("bdev_get_bdevs", name="scratch")[0]["assigned_rate_limits"] == expected
    target.call("nvmf_subsystem_add_host", nqn=target.nqn(), host=UNLISTED)
    assert target.tenant("db")["max_iops"] == 9000
    assert 'RPC has changed max_iops of volume "scratch"; it was set to 500' in target.shown()
    target.reload(volume(max_iops=600) + volume("other") + TENANTS)
    assert target.volume()["max_iops"] == 600


def test_a_thousand_hosts_each_get_a_tenant_and_a_mark_that_is_never_0(target, attach):
    hosts, nqn = [f"{UNLISTED}{number}" for number in range(1000)], target.nqn()
    with Rpc(target.run_dir) as rpc:
        for host in hosts:
            rpc.call("nvmf_subsystem_add_host", nqn=nqn, host=host)
    tenants = {
        each["number"]: each["name"] for each in target.call("laneway_get_status")["tenants"]
    }
    for number in 255, 256, 511, 512, 1002:
        controller = attach(target, nqn, host=tenants[number], extension=True)
        assert controller.tenant == (number - 1) % 255 + 1
        controller.io_queue().read(0, 1, tenant=controller.tenant, tag=1)
        counted = target.tenant(tenants[number])
        assert (counted["throughput_commands"], counted["forged_tenants"]) == (1, 0)
    assert target.tenant("db")["reads"] == 0  # whose mark 256 and 511 share


def test_a_parameter_that_would_change_behaviour_is_refused_by_name(target):
    nqn, before = target.nqn(), target.status()
    block = {"num_blocks": 8, "block_size": 512}
    for method, params, words in [
        ("bdev_malloc_create", block | {"dif_type": 1}, "dif_type"),
        ("bdev_set_qos_limit", {"name": "scratch", "w_ios_per_sec": 5}, "w_ios_per_sec"),
        ("bdev_null_delete", {"name": "scratch"}, "bdev_null_create did not make"),
        ("nvmf_create_transport", {"trtype": "rdma"}, "trtype"),
        ("nvmf_create_subsystem", {"nqn": SECOND, "passthrough": True}, "passthrough"),
        ("nvmf_create_subsystem", {"nqn": SECOND, "tgt_name": "other"}, "tgt_name"),
        (
            "nvmf_subsystem_add_ns",
            {"nqn": nqn, "namespace": {"bdev_name": "x", "no_auto_visible": True}},
            "no_auto_visible",
        ),
        ("nvmf_subsystem_add_host", {"nqn": nqn, "host": UNLISTED, "psk": "k"}, "there is no key"),
        (
            "nvmf_subsystem_add_host",
            {"nqn": nqn, "host": UNLISTED, "dhchap_key": "k"},
            "there is no key",
        ),
        ("nvmf_set_config", {"admin_cmd_passthru": {"sanitize": True}}, "admin_cmd_passthru"),
        ("keyring_file_add_key", {"name": "k", "path": "/k"}, "cannot open key file"),
        ("laneway_tenant_delete", {"name": "db"}, "still admits"),
        ("laneway_bdev_grow", {"name": "scratch", "size": 512}, "no less than it is"),
    ]:
        with pytest.raises(RpcError, match=words):
            target.call(method, **params)
    assert target.status() == before
    target.call("nvmf_create_transport", trtype="TCP")
    with pytest.raises(RpcError, match="already exists"):
        target.call("nvmf_create_transport", trtype="TCP")


def test_parameters_of_the_wrong_kind_get_an_error_and_change_nothing(target):
    before, chance = target.status(), random.Random(0)
    keys = [
        "name",
        "nqn",
        "host",
        "nsid",
        "namespace",
        "listen_address",
        "names",
        "tenants",
        "size",
        "filename",
        "trtype",
    ]
    values = None, -1, 2**63 - 1, 1.5, [], [[]], {}, {"a": {}}, True, "", "x" * 5000
    methods = target.call("rpc_get_methods")
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as stream:
        connection.connect(str(target.run_dir / "rpc.sock"))
        for _ in range(5000):
            params = {
                key: chance.choice(values) for key in chance.sample(keys, chance.randrange(1, 4))
            }
            params = chance.choice(
                [params | {"nqn": "absent"}, {"name": 5} | params, chance.choice(values)]
            )
            method = chance.choice(methods)
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            if not (method == "laneway_tenant_create" and isinstance(params, dict)):
                connection.sendall(json.dumps(request).encode())
                assert json.loads(stream.readline()).keys() & {"error", "result"}
    assert target.status() == before


def test_a_batch_waits_for_each_removal(target, attach):
    attach(target).io_queue()
    nqn = target.nqn()
    calls = [
        ("nvmf_subsystem_remove_ns", {"nqn": nqn, "nsid": 1}),
        ("nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": "scratch"}}),
    ] * 20
    batch = [{"jsonrpc": "2.0", "id": 1, "method": m, "params": p} for m, p in calls]
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as stream:
        connection.connect(str(target.run_dir / "rpc.sock"))
        connection.sendall(json.dumps(batch).encode())
        connection.shutdown(socket.SHUT_WR)
        assert [reply["result"] for reply in json.loads(stream.readline())] == [True, 1] * 20


@pytest.mark.needs("root")
def test_another_user_can_neither_call_nor_reload(target, folder):
    folder.chmod(0o755)
    for name, refused in ("rpc.sock", True), ("ctl.sock", True), ("public/agent.sock", False):
        if not (child := os.fork()):
            os.setuid(65534)
            os._exit(socket.socket(socket.AF_UNIX).connect_ex(str(target.run_dir / name)))
        assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 13) == refused


def test_a_bad_file_names_its_call(folder, monkeypatch):
    calls = [{"method": "bdev_lvol_create", "params": {}}]
    for text, words in [
        (
            json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}),
            "bdev call 1, bdev_lvol_create: Method not found",
        ),
        ('{"subsystems": [', "is not valid JSON"),
        ('{"bdevs": []}', "subsystems: Field required"),
    ]:
        target = json_target(folder / "bad", monkeypatch, text)
        assert words in laneway("serve", target.config, check=False).stderr


def lacks(ours, theirs, where=""):
    """The places where a reply has not the other's keys and types."""
    if type(ours) is not type(theirs) or (isinstance(theirs, list) and bool(ours) != bool(theirs)):
        return [where]
    if isinstance(theirs, dict):
        return [p for key in theirs for p in lacks(ours.get(key), theirs[key], f"{where}.{key}")]
    if isinstance(theirs, list) and theirs and isinstance(theirs[0], dict) and "nqn" in theirs[0]:
        ours, theirs = (sorted(each, key=itemgetter("nqn")) for each in (ours, theirs))
    pairs = enumerate(zip(ours, theirs, strict=False)) if isinstance(theirs, list) else ()
    return [place for n, pair in pairs for place in lacks(*pair, f"{where}[{n}]")]


def converse(run_dir, folder, port):
    answers = replies(spdk_rpc(run_dir, script=set_up_script(folder, port)))
    with closing(Controller(port, FIRST)) as controller:
        controller.io_queue().read(0, 1)
        answers += replies(spdk_rpc(run_dir, script=QUESTIONS))
    for words in (
        "bdev_null_delete absent",
        "bdev_null_create n0 1 512",
        "nvmf_create_transport -t tcp",
        "nvmf_delete_subsystem nqn.absent",
    ):
        error = spdk_rpc(run_dir, *words.split(), check=False).partition("response:")[2]
        answers.append({str(json.loads(error)["code"]): True})
    return answers + replies(spdk_rpc(run_dir, script=tear_down_script(port)))


@pytest.mark.needs("nvmf_tgt")
def test_one_script_gets_replies_of_the_same_shape_from_both(start, folder):
    target = start()
    with running_spdk(*NO_HUGEPAGES) as (_, rpc):
        rpc.call("framework_wait_init")
        theirs = converse(rpc.run_dir, folder, target.port)
    for reply in theirs:
        if isinstance(reply, dict) and "fields" in reply:
            reply["fields"].pop("commit", None)  # only an SPDK built in a git checkout has one
    ours = converse(target.run_dir, folder, target.port)
    assert (len(ours), lacks(ours, theirs)) == (len(theirs), [])


def seen_by_linux(guest, port):
    place = f"-t tcp -a {linux.HOST_LOOPBACK} -s {port} -q {ETL} {HOST_ID}"
    guest.run(f"nvme connect {place} -n {FIRST}; nvme connect {place} -n {SECOND}")
    guest.wait_until("[ $(ls -d /sys/block/nvme?n? | wc -l) = 3 ]")
    fields = "nsid uuid nguid wwid size queue/logical_block_size device/serial device/model"
    shown = f"echo $(cat {fields} device/subsysnqn; cat eui 2>/dev/null)"
    disks = guest.run(f"for disk in /sys/block/nvme?n?; do cd $disk; {shown}; done")
    guest.run("nvme disconnect-all")
    return sorted(disks.splitlines())


@pytest.mark.needs("nvmf_tgt")
@linux.NEEDS[0]
@linux.NEEDS[1]
def test_linux_sees_the_same_disks_after_a_move_from_spdk(start, folder):
    port = (spare := start()).port
    spare.stop()
    with closing(linux.Guest(folder, {})) as guest:
        guest.wait()
        with running_spdk(*NO_HUGEPAGES) as (_, rpc):
            rpc.call("framework_wait_init")
            spdk_rpc(rpc.run_dir, script=set_up_script(folder, port))
            saved, before = spdk_rpc(rpc.run_dir, "save_config"), seen_by_linux(guest, port)
        target = start(saved)
        assert seen_by_linux(guest, port) == before
    assert "01 23 45 67 89 ab cd ef" in " ".join(before)
    assert capped_iops(target) == 20000
    target.stop()
    spdk_rpc(start().run_dir, "load_config", script=saved)


@pytest.mark.needs("nvmf_tgt")
def test_spdk_loads_what_laneway_saved(scripted):
    saved, before = spdk_rpc(scripted.run_dir, "save_config"), scripted.call("nvmf_get_subsystems")
    scripted.stop()
    with running_spdk(*NO_HUGEPAGES) as (_, rpc):
        rpc.call("framework_wait_init")
        spdk_rpc(rpc.run_dir, "load_config", script=saved)
        after = rpc.call("nvmf_get_subsystems")
    theirs, ours = ({s["nqn"]: s.get("namespaces") for s in each} for each in (after, before))
    assert theirs == ours
