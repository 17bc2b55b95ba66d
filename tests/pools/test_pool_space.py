"""Quotas, reservations, and pools that fill."""

import errno
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from laneway.lab.sandbox import free_tcp_port
from support.disks import LEAST_XFS_BYTES, small_filesystem
from support.metrics import Page
from support.pools import (
    MIB,
    ROOT_ONLY,
    Api,
    command,
    files_of,
    noise,
    open_volume,
    read,
    refusal,
    write,
)
from support.reloading import table, tenant
from support.target import wait_until

DATA = noise(MIB)


def test_a_quota_counts_every_volume_and_snapshot_in_full_against_the_first_tenant(
    serve_pools, folder
):
    target, api = serve_pools(tenant("web", quota="40MiB"), fast="folder", slow="folder")
    api.create("shared", "64M", ["etl", "web"], pool="fast")
    api.create("one", "16M", ["web", "etl"], pool="slow", thin=True)
    api.snapshot("one")
    before = files_of(folder / "fast") + files_of(folder / "slow")
    for words in [
        "volume create two --pool fast --size 9M --thin --tenant web",
        "volume create two --from one@then --tenant web",
        "volume grow one --size 25M",
        "snapshot create one again",
        "volume set shared --tenant web",
    ]:
        assert 'tenant "web" uses 32 MiB of its quota of 40 MiB' in refusal(target, words)
    assert files_of(folder / "fast") + files_of(folder / "slow") == before
    orders = [
        {"name": f"v{n}", "size": "2M", "tenants": ["web"], "pool": "fast"} for n in range(12)
    ]
    with ThreadPoolExecutor(12) as threads:
        statuses = [
            status
            for status, _ in threads.map(lambda order: api.ask("POST", "volumes", order), orders)
        ]
    assert statuses.count(201) <= 4
    statuses = [api.ask("POST", "volumes", order)[0] for order in orders]
    assert statuses.count(507) == 8
    assert "40 MiB of 40 MiB" in command(target, "tenant list").stdout


def fill(target, name):
    """Returns how much the thin volume took."""
    with open_volume(target, name) as session:
        for offset in range(0, session.info().volume_bytes, MIB):
            if result := session.run("write", DATA, MIB, offset):
                assert result == -errno.ENOSPC
                return offset
    raise AssertionError("it never filled")


def overwrite_in_any_order(target, name, size_bytes, step_bytes):
    offsets = list(range(0, size_bytes, step_bytes))
    random.Random(0).shuffle(offsets)
    with open_volume(target, name, queue_depth=64) as session:
        for start in range(0, len(offsets), 64):
            for offset in offsets[start : start + 64]:
                session.prepare("write", DATA, step_bytes, offset)
            assert {result for _, result, _ in session.finish()} == {0}


@ROOT_ONLY
@pytest.mark.parametrize("kind", ["xfs", "ext4"])
def test_thin_volumes_cannot_take_what_a_reserved_one_needs_after_a_snapshot(serve_pools, kind):
    target, api = serve_pools(fast=kind)
    api.create(size="48M", write_cache=True)
    write(target, "scratch", noise(32 * MIB, 1))
    api.snapshot()
    api.create("clone", None, origin="scratch@then", write_cache=True)
    api.create("greedy", "1G", thin=True, write_cache=True)
    target.restart()
    assert fill(target, "greedy") > 16 * MIB
    assert api.pool()["free_bytes"] < 2 * MIB
    write(target, "greedy", DATA)  # what it has is still its own
    for name in "scratch", "clone":
        overwrite_in_any_order(target, name, 48 * MIB, 16 << 10)
    assert read(target, "scratch@then") == noise(32 * MIB, 1) + bytes(16 * MIB)
    assert api.pool()["warnings"] == []


@ROOT_ONLY
def test_a_snapshot_is_refused_if_its_volume_could_then_run_out_and_deleting_one_makes_room(
    serve_pools, folder
):
    target, api = serve_pools(fast="xfs")
    api.create(size="100M")
    write(target, "scratch", DATA * 100)
    free_bytes = api.pool()["free_bytes"]
    for name in "abc":  # they share the same blocks, which are owed only once
        api.snapshot(name=name)
    assert 98 * MIB < free_bytes - api.pool()["free_bytes"] < 104 * MIB
    write(target, "scratch", noise(MIB, 1) * 100)
    assert 'reserved volume "scratch", to write over what it would share, needs 100 MiB' in refusal(
        target, "snapshot create scratch d"
    )
    assert len(files_of(folder / "fast")) == 4
    for name in "abc":
        api("DELETE", f"volumes/scratch/snapshots/{name}")
    wait_until(lambda: api.pool()["free_bytes"] > free_bytes - 4 * MIB)
    api.snapshot(name="d")


@ROOT_ONLY
def test_status_says_where_a_reservation_cannot_hold(serve, folder, held):
    shared = held.enter_context(small_filesystem(folder / "xfs", LEAST_XFS_BYTES, "xfs"))
    (shared / "pool").mkdir()
    api = Api(target := serve(table("pool", name="fast", path=str(shared / "pool"))))
    api.create()
    write(target, "scratch", DATA * 8)
    assert "could take" not in target.shown()
    api.snapshot()
    assert (
        "may need 8 MiB to write over what snapshots and clones share, which others"
        in target.shown()
    )


@ROOT_ONLY
@pytest.mark.parametrize("kind", ["xfs", "ext4"])
def test_in_a_pool_that_another_has_filled_each_command_fails_whole_and_deleting_works(
    serve_pools, folder, kind
):
    target, api = serve_pools(fast=kind, roomy="folder")
    for name, pool in ("scratch", "fast"), ("other", "roomy"):
        api.create(name, pool=pool)
        write(target, name, DATA)
    with (folder / "fast/stranger").open("wb", 0) as stranger:
        for step_bytes in MIB, 4096:
            with suppress(OSError):
                while True:
                    os.posix_fallocate(stranger.fileno(), stranger.seek(0, os.SEEK_END), step_bytes)
    before = files_of(folder / "fast"), api("GET", "volumes/scratch")["size_bytes"]
    for path, order in [
        ("volumes", {"name": "new", "size": "8M", "tenants": ["etl"], "pool": "fast"}),
        ("volumes", {"name": "new", "origin": "scratch", "tenants": ["etl"]}),
        ("volumes/scratch/grow", {"size": "16M"}),
        ("volumes/scratch/snapshots", {"name": "then"}),
        ("volumes/other/move", {"pool": "fast"}),
    ]:
        status, answer = api.ask("POST", path, order)
        assert status == 507, answer
        assert (files_of(folder / "fast"), api("GET", "volumes/scratch")["size_bytes"]) == before
    write(target, "scratch", DATA * 8)
    assert read(target, "other", MIB) == DATA
    api("DELETE", "volumes/scratch")
    assert (files_of(folder / "fast"), api.names()) == ([], ["other"])


@ROOT_ONLY
def test_the_command_status_metrics_and_identify_show_the_space(serve_pools, attach):
    port = free_tcp_port()
    target, api = serve_pools(fast="ext4", settings=f'metrics = "127.0.0.1:{port}"\n')
    empty = api.pool()
    api.create("kept", "16M")
    controller = attach(target, api.create(size="1G", thin=True)["nqn"])
    write(target, "scratch", DATA * 4)
    pool = api.pool()
    assert (
        pool["reserved_bytes"],
        pool["allocated_bytes"] // MIB,
        pool["size_bytes"] < LEAST_XFS_BYTES,
    ) == (16 * MIB, 20, True)
    assert 20 * MIB <= empty["free_bytes"] - pool["free_bytes"] < 21 * MIB
    assert target.status()["pools"] == [pool]
    for key in "size", "reserved", "allocated", "free":
        assert Page(port).value(f"pool_{key}_bytes", pool="fast") == pool[f"{key}_bytes"]
    assert "16 MiB    20 MiB" in command(target, "pool list").stdout
    wait_until(lambda: struct.unpack_from("<Q", controller.identify(0, 1).data, 16)[0] // 2048 == 4)
