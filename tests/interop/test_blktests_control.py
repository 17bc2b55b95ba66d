"""`laneway-blktests`, called as blktests calls it."""

import os
from contextlib import closing
from uuid import UUID

import pytest

from support.blktests import control
from support.target import DB, UNLISTED
from support.wire import Queue

NQN = "nqn.2026-12.com.example:under-test"
NAMESPACE_UUID = UUID("0b7f3c52-9a41-4e6d-8c20-d5e6f7a8b9c0")
SETUP = "setup", "--subsysnqn", NQN, "--subsys-uuid", NAMESPACE_UUID, "--hostnqn", DB
CLEANUP = "cleanup", "--subsysnqn", NQN
HOST_KEY = "DHHC-1:00:HOSTKEY:"
CONTROLLER_KEY = "DHHC-1:00:CTRLKEY:"


def succeed(target, *arguments, **variables):
    result = control(target, *arguments, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def shown(target, name, **variables):
    return succeed(target, "config", f"--show-{name}", **variables).removesuffix("\n")


def state(target):
    return (
        target.call("nvmf_get_subsystems"),
        [volume["name"] for volume in target.call("bdev_get_bdevs")],
        [tenant["name"] for tenant in target.call("laneway_get_status")["tenants"]],
        sorted(target.folder.rglob("*")),
    )


def size_bytes(controller):
    return int.from_bytes(controller.identify(0, nsid=1).data[:8], "little") * 512


def test_a_host_finds_what_config_describes(target, attach):
    assert (shown(target, "trtype"), shown(target, "blkdev-type")) == ("tcp", "file")
    assert (shown(target, "traddr"), int(shown(target, "trsvid"))) == (target.host, target.port)
    nqn, uuid, host = (shown(target, name) for name in ("subsysnqn", "subsys-uuid", "hostnqn"))
    assert host.endswith(f":uuid:{UUID(shown(target, 'hostid'))}")
    succeed(target, "setup", "--subsysnqn", nqn, "--subsys-uuid", uuid, "--hostnqn", host)
    controller = attach(target, nqn, host=host)
    assert UUID(uuid).bytes in controller.identify(3, nsid=1).data
    assert size_bytes(controller) == 1 << 30


def test_the_address_is_a_listeners_unless_one_is_chosen(serve):
    target = serve(hosts=("127.0.0.2", "[::1]"))
    assert shown(target, "traddr") == "127.0.0.2"
    assert shown(target, "traddr", LANEWAY_BLKTESTS_TRADDR="0::1") == "::1"
    assert shown(target, "trsvid", LANEWAY_BLKTESTS_TRADDR="192.0.2.1") == str(target.port)


@pytest.mark.parametrize("in_file", [False, True], ids=["ram", "file"])
def test_cleanup_drops_the_host_and_leaves_nothing(target, attach, in_file):
    before = state(target)
    options = ["--folder", target.folder] * in_file
    succeed(target, *options, *SETUP, NVME_IMG_SIZE="8m")
    controller = attach(target, NQN, host=DB)
    assert NAMESPACE_UUID.bytes in controller.identify(3, nsid=1).data
    assert size_bytes(controller) == 8 << 20
    queue, data = controller.io_queue(), os.urandom(1025 * 512)
    assert queue.write(511, data) == 0
    assert queue.read(511, 1025) == data
    (made,) = (each for each in target.call("bdev_get_bdevs") if each["name"] != "scratch")
    assert (str(target.folder) in str(made["driver_specific"])) == in_file
    with closing(Queue(target.port)) as unlisted:
        assert unlisted.connect(NQN, UNLISTED).status != 0

    succeed(target, *CLEANUP)
    assert controller.admin.is_closed()
    assert queue.is_closed()
    assert state(target) == before


def test_setup_replaces_what_an_unfinished_test_left(target, attach):
    succeed(target, "--size", "4M", *SETUP)
    stale = attach(target, NQN, host=DB)
    succeed(target, "--size", "8M", *SETUP)
    assert stale.admin.is_closed()
    assert size_bytes(attach(target, NQN, host=DB)) == 8 << 20


@pytest.mark.parametrize("command", ["setup", "cleanup"])
def test_other_subsystems_are_left_alone(target, command):
    before = state(target)
    for nqn in target.nqn(), "nqn.2014-08.org.nvmexpress.discovery":
        result = control(target, command, "--subsysnqn", nqn)
        assert result.returncode == 1
        assert f"{nqn} was not made by laneway-blktests" in result.stderr
    assert state(target) == before


def test_a_failure_names_its_cause_and_changes_nothing(target):
    before = state(target)
    for arguments, cause in [
        (CLEANUP, f"{NQN} is not set up"),
        ([*SETUP, "--hostnqn", "db"], 'starts with "nqn."'),
        ([*SETUP, "--subsysnqn", "blktests-subsystem-1"], 'starts with "nqn."'),
        ([*SETUP, "--subsys-uuid", "7"], "invalid UUID"),
        (["--size", "1000", *SETUP], "multiple of 512"),
        (["--size", "big", *SETUP], "is not a size"),
        (["--folder", target.folder / "absent", *SETUP], "absent: No such file"),
        (["--traddr", "storage", "config", "--show-traddr"], "not an IP address"),
        (["config"], "--show-trtype"),
        ([*SETUP, "--hostkeys", HOST_KEY], "unrecognized arguments: --hostkeys"),
    ]:
        result = control(target, *arguments)
        assert result.returncode != 0
        assert cause in result.stderr
        assert "Traceback" not in result.stderr
        assert HOST_KEY not in result.stderr
        assert state(target) == before
