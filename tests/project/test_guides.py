"""Each guide works when its commands are run as they stand."""

import json
import re
import shlex
from contextlib import ExitStack, closing

import pytest

from laneway.lab.namespaces import Namespace, run
from support import ceph
from support import guest as linux
from support.disks import loop_device, sparse_file
from support.guides import ADDRESS, Machine, Reader
from support.ports import NEEDS as PORT_NEEDS
from support.spdk_rpc import NO_HUGEPAGES
from support.target import DB, ROOT, wait_until

pytestmark = [
    *linux.NEEDS,
    pytest.mark.needs("root", "mkfs.xfs", "unshare"),
    pytest.mark.long,
    pytest.mark.timeout(600),
]
HEALTHY = "Nothing is wrong."


@pytest.fixture
def stack():
    """Within a network of its own, where the guides' addresses and TCP ports are free."""
    with ExitStack() as stack:
        stack.enter_context(stack.enter_context(closing(Namespace())).entered())
        yield stack


def start_guest(stack, folder, **options):
    folder.mkdir()
    guest = stack.enter_context(closing(linux.Guest(folder, {}, **options)))
    guest.wait()
    return guest


@pytest.fixture
def machine(stack, folder):
    run(f"ip address add {ADDRESS}/32 dev lo")
    disks = {}
    for name in "sdb", "sdc":
        sparse_file(folder / name, 2 << 30)
        disks[f"/dev/{name}"] = str(stack.enter_context(loop_device(folder / name)))
    return stack.enter_context(closing(Machine(folder / "m", places=disks)))


@pytest.fixture
def reader(stack, machine, tmp_path):
    return Reader([machine], start_guest(stack, tmp_path / "host"))


@pytest.fixture
def first_server(reader):
    printed = reader.follow("docs/getting-started/first-server.md")
    assert HEALTHY in printed
    assert "authenticated" in printed
    return reader


def follow(reader, name, hooks=None):
    return reader.follow(f"docs/how-to/{name}.md", hooks)


def shown(reader, kind, name):
    return json.loads(reader.on_target(f"laneway {kind} show {name} --json"))


def assert_host_still_works(reader):
    script = "echo 3 >/proc/sys/vm/drop_caches\ntouch /mnt/new\nsync\ncat /mnt/greeting"
    assert reader.on_host(script) == "hello"


def add_spare_pool(reader):
    table = """printf '[[pool]]\\nname = "spare"\\npath = "/srv/spare"\\n'"""
    reader.on_target(f"mkdir /srv/spare; {table} >>/etc/laneway/laneway.toml; laneway reload")


def test_the_readme_goes_from_a_disk_to_a_mounted_volume_in_under_ten_commands(reader):
    section = "From a disk to another machine"

    def await_target(_):
        reader.on_target("until laneway status; do sleep 0.2; done")
        reader.connect_lines = reader.connect_lines[:1]

    reader.follow("README.md", {"# On the host": await_target}, section)
    assert "/dev/nvme0n1 on /mnt" in reader.host.run("mount")
    text = (ROOT / "README.md").read_text().partition(section)[2].partition("\n## ")[0]
    scripts = "".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    assert sum(not line.startswith("#") for line in scripts.splitlines()) < 10


def test_a_database_beside_a_batch_job_and_then_a_slow_tenant_and_a_full_pool(first_server):
    printed = follow(first_server, "database-beside-batch")
    assert re.search(r"(?m)^etl +throughput +[1-9]", printed)
    assert shown(first_server, "tenant", "db")["lane"] == "latency"
    assert shown(first_server, "tenant", "etl")["max_bandwidth"] == 200 << 20

    add_spare_pool(first_server)
    first_server.on_target("laneway snapshot create tables monday")
    follow(first_server, "pool-is-full")
    assert shown(first_server, "volume", "tables")["snapshots"] == []
    assert shown(first_server, "volume", "staging")["pool"] == "spare"

    follow(first_server, "tenant-is-slow")
    assert shown(first_server, "volume", "tables")["pool"] == "spare"
    assert_host_still_works(first_server)


def test_a_vm_gets_a_disk(stack, first_server, tmp_path):
    def start_vm(command):
        words = shlex.split(first_server.machines[0].localized(command).replace("\\\n", ""))
        options = [word.replace("4G", "768M") for word in words[1:]]
        first_server.vm = start_guest(
            stack, tmp_path / "vm", modules=["virtio_blk"], options=options
        )

    follow(first_server, "virtual-machines", {"qemu-system": start_vm})
    (socket,) = json.loads(first_server.on_target("laneway vhost list --json"))
    assert socket["guest"]
    assert "/dev/vda on /mnt" in first_server.vm.run("mount")


def test_backup_and_restore_and_then_a_failed_disk(first_server):
    assert follow(first_server, "backup-and-restore").endswith("hello")

    def lose_the_disk(_):
        first_server.on_target(
            "umount -l /srv/fast\nuntil laneway status | grep unavailable; do sleep 0.2; done"
        )

    follow(first_server, "disk-has-failed", {"pool forget": lose_the_disk})
    assert_host_still_works(first_server)
    assert first_server.on_target("laneway status").startswith(HEALTHY)


def test_upgrading_and_then_a_host_that_cannot_connect_and_a_leaked_key(first_server):
    assert "serves all" in follow(first_server, "upgrade")
    assert_host_still_works(first_server)

    first_server.on_host("umount /mnt\nnvme disconnect --device nvme0")
    keyless = first_server.connect_lines[0].partition(" --dhchap")[0]
    assert first_server.host.attempt(keyless)[0] != 0
    first_server.connect_lines = []
    printed = follow(first_server, "host-cannot-connect")
    assert re.search(r"(?s)remedy: .*/dev/nvme0n1 .* laneway", printed)

    first_server.on_host("mount /dev/nvme0n1 /mnt\ncp nqn*.key leaked")
    follow(first_server, "key-has-leaked")
    assert_host_still_works(first_server)
    first_server.on_host("umount /mnt\nnvme disconnect --device nvme0")
    assert first_server.host.attempt(f'{keyless} --dhchap-secret "$(cat leaked)"')[0] != 0


@pytest.mark.needs("nvmf_tgt")
def test_moving_from_spdk(machine):
    reader, nqn = Reader([machine]), "nqn.2016-06.io.spdk:cnode1"
    calls = [
        "nvmf_create_transport -t tcp",
        "bdev_aio_create /dev/sdb disk 512",
        f"nvmf_create_subsystem {nqn}",
        f"nvmf_subsystem_add_ns {nqn} disk",
        f"nvmf_subsystem_add_host {nqn} {DB}",
        f"nvmf_subsystem_add_listener {nqn} -t tcp -a {ADDRESS} -s 4420",
    ]
    machine.places["spdk-rpc s"] = f"spdk-rpc -s {machine.home}/spdk.sock s"
    url = f"'nvme+tcp://{ADDRESS}/{nqn}?hostnqn={DB}'"
    reader.on_target(
        f"nvmf_tgt -r $HOME/spdk.sock --disable-cpumask-locks {shlex.join(NO_HUGEPAGES)} "
        ">/dev/null &\n"
        "until spdk-rpc -s $HOME/spdk.sock framework_wait_init; do sleep 0.2; done\n"
        + "".join(f"spdk-rpc -s $HOME/spdk.sock {call}\n" for call in calls)
        + f"head -c 4096 /dev/urandom >data; laneway cp data {url}"
    )
    printed = follow(reader, "move-from-spdk")
    assert re.search(rf"{DB} +latency", printed)
    reader.on_target(f"laneway cp {url} back --size 4k; cmp data back")


def test_moving_from_nvmet(machine):
    """tests/interop/test_linux_host.py moves a real nvmet's disks."""
    nqn = "nqn.2026-12.com.example:orders"
    namespace = {"nsid": 1, "enable": 1, "device": {"path": machine.places["/dev/sdb"]}}
    subsystem = {"nqn": nqn, "allowed_hosts": [], "attr": {"allow_any_host": "1"}}
    address = {"trtype": "tcp", "traddr": ADDRESS, "trsvcid": "4420"}
    saved = {
        "subsystems": [subsystem | {"namespaces": [namespace]}],
        "ports": [{"portid": 1, "addr": address, "subsystems": [nqn]}],
    }
    (machine.home / "saved-by-nvmetcli").write_text(json.dumps(saved))
    reader = Reader([machine])
    assert HEALTHY in follow(reader, "move-from-nvmet")
    assert "\n0 errors" in reader.on_target(
        f"laneway perf nvme+tcp://{ADDRESS}/{nqn} --runtime 0.1"
    )


def marked(marks):
    def decorate(test):
        for mark in marks:
            test = mark(test)
        return test

    return decorate


@marked(ceph.NEEDS)
def test_two_targets_on_ceph(stack, folder, tmp_path):
    (folder / "ceph").mkdir()
    cluster = stack.enter_context(ceph.running_cluster(folder / "ceph"))
    machines = []
    for address in ADDRESS, "192.0.2.2":
        run(f"ip address add {address}/32 dev lo")
        home = folder / address[-1]
        machines.append(
            stack.enter_context(closing(Machine(home, address, {"/etc/ceph": str(home)})))
        )
        keyrings = f"keyring = {home}/ceph.client.laneway.keyring"
        (home / "ceph.conf").write_text(
            f"{cluster.config.read_text()}[client.laneway]\n{keyrings}\n"
        )
        machines[-1].run(f"export CEPH_CONF={home}/ceph.conf")
    reader = Reader(machines, start_guest(stack, tmp_path / "host"))

    def await_both_lines(_):
        wait_until(
            lambda: reader.on_target("laneway volume show tables").count("nvme connect") == 2
        )

    follow(reader, "two-targets-on-ceph", {"nvme connect ...": await_both_lines})
    wait_until(lambda: reader.host.run("nvme list-subsys").count(" live") == 2, 60)
    reader.on_target("systemctl stop laneway", machines[1:])
    assert_host_still_works(reader)


@marked(PORT_NEEDS)
@pytest.mark.parametrize(
    ("name", "load_count"),
    [("dpdk-port", 1), pytest.param("p4-switch", 2, marks=pytest.mark.needs("simple_switch_grpc"))],
)
def test_a_lab_on_one_machine(stack, folder, name, load_count):
    machine = stack.enter_context(closing(Machine(folder / "m", cwd=ROOT)))
    machine.run("mkdir -p /run/netns; mount -t tmpfs none /run/netns")
    assert follow(Reader([machine]), name).count("\n0 errors") == load_count
