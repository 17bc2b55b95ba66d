"""A host never finds other data under identifiers that it knows, nor its data under new ones."""

import errno
import shutil
import sqlite3
from contextlib import closing
from uuid import UUID

import pytest

from laneway.lab.sandbox import free_tcp_port
from support.disks import loop_device, make_filesystem, mounted, run, sparse_file
from support.library import Session
from support.metrics import Page
from support.storing import noise
from support.target import DB, TENANTS, Target, laneway, volume, wait_until
from support.wire import CONTROLLER_BUSY, FLUSH, NOT_READY, READ, connect_status, entry, io

DATA, MIB = noise(4096), 1 << 20
ON_FILE = volume(backend="file", size="4MiB", path="disk/scratch.img")


@pytest.fixture
def written(serve, attach, folder):
    """A target whose file holds DATA, that file, and the volume's identifiers."""
    (folder / "0/disk").mkdir(parents=True)
    target = serve(ON_FILE + volume("bystander"))
    controller = attach(target)
    assert controller.io_queue().write(0, DATA) == 0
    return target, target.folder / "disk/scratch.img", controller.identifiers()


def found(attach, target, name="scratch", **options):
    target.await_condition("healthy", name)
    wait_until(lambda: not target.status()["waiting"])
    controller = attach(target, name, **options)
    return controller.identifiers(), controller.io_queue().read(0, 8)


def unmount(path):
    path.parent.rename(path.parent.with_name("away"))
    path.parent.mkdir()


def empty(path):
    path.write_bytes(b"")


def shorten(path):
    sparse_file(path, MIB)


def replace(path):
    """The new file is likely to get the old one's inode."""
    path.unlink()
    sparse_file(path, 4 * MIB)


def rename_over(path):
    sparse_file(path.with_suffix(".new"), 4 * MIB).rename(path)


def delete(path):
    path.unlink()


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (unmount, "is missing"),
        (empty, "has been emptied"),
        (shorten, "has been cut short"),
        (replace, "is not what was served"),
    ],
)
def test_other_data_is_never_served_under_a_known_identity(written, attach, harm, cause):
    target, path, identifiers = written
    assert target.stop() == 0
    harm(path)
    size_bytes = path.exists() and path.stat().st_size
    refusal = laneway("check", target.config, check=False).stderr
    target.start()
    for text in refusal, target.log(), target.shown():
        assert cause in text
        assert f"laneway volume reset {target.config} scratch" in text
    assert connect_status(target.port, target.nqn()) == CONTROLLER_BUSY
    assert (path.exists() and path.stat().st_size) == size_bytes
    assert attach(target, "bystander").io_queue().write(0, DATA) == 0

    laneway("volume", "reset", target.config, "scratch")
    fresh, _ = found(attach, target)
    assert set(fresh).isdisjoint(identifiers)
    assert found(attach, target.restart())[0] == fresh


def test_a_file_that_comes_back_is_served_unasked(written, attach):
    target, path, identifiers = written
    assert target.stop() == 0
    unmount(path)
    target.start()
    assert (
        "missing or empty"
        in laneway("volume", "accept", target.config, "scratch", check=False).stderr
    )
    path.parent.with_name("away").replace(path.parent)
    assert found(attach, target) == (identifiers, DATA)


def test_identity_follows_a_file_that_is_moved_renamed_or_restored(written, attach):
    target, path, identifiers = written
    assert target.stop() == 0
    moved = path.rename(target.folder / "moved.img")
    target.configure(volume("renamed", "file", size=None, path="moved.img") + TENANTS)
    assert found(attach, target.start(), "renamed") == (identifiers, DATA)

    assert target.stop() == 0
    shutil.copy(moved, path)
    path.replace(moved)
    assert not target.start().volume("renamed")["available"]
    laneway("volume", "accept", target.config, "renamed")
    assert found(attach, target, "renamed") == (identifiers, DATA)


@pytest.mark.parametrize(
    ("harm", "condition"), [(delete, "gone"), (rename_over, "replaced"), (shorten, "cut_short")]
)
@pytest.mark.parametrize("write_cache", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_file_that_changes_under_a_served_volume_fails_it(
    serve, attach, harm, condition, write_cache
):
    metrics_port = free_tcp_port()
    tables = volume(backend="file", size="4MiB", write_cache=write_cache)
    target = serve(tables, settings=f'metrics = "127.0.0.1:{metrics_port}"\n')
    queue = attach(target).io_queue()
    assert queue.write(0, DATA) == 0
    assert Page(metrics_port).value("volume_available", volume="scratch") == 1
    harm(target.folder / "scratch.img")
    assert queue.run(entry(FLUSH, nsid=1)).status == NOT_READY
    target.await_condition(condition)
    assert queue.write(0, DATA) == queue.run(io(READ, 0, 1)).status == NOT_READY
    assert 'volume "scratch" has failed' in target.log()
    assert 'Volume "scratch" has failed' in target.shown()
    page = Page(metrics_port)
    assert page.value("volume_available", volume="scratch") == 0
    assert page.value("volume_condition", volume="scratch", condition=condition) == 1
    reloaded = target.reload(tables + TENANTS, check=False)
    assert (reloaded.returncode, "laneway volume reset" in reloaded.stderr) == (3, True)
    target.kill()


def test_a_file_that_was_cut_short_and_grown_again_stays_withheld(written):
    target, path, _ = written
    shorten(path)
    wait_until(lambda: target.status()["waiting"])
    sparse_file(path, 4 * MIB)
    target.kill()
    assert "has been cut short" in target.start().volume()["reason"]


def test_memory_has_a_new_identity_at_each_start_unless_it_is_given_one(serve, attach):
    target = serve(volume() + volume("fixed", uuid="1" * 32))
    before = attach(target).identifiers()
    with Session(target.url()) as session, Session(target.url("fixed")) as fixed:
        target.restart()
        assert session.run("write", DATA, len(DATA), 0) == -errno.ESTALE
        assert fixed.run("write", DATA, len(DATA), 0) == 0
    after = attach(target).identifiers()
    assert set(after).isdisjoint(before)
    target.reload(TENANTS, "--force")
    target.reload(volume() + TENANTS)
    assert set(attach(target).identifiers()).isdisjoint(after + before)


@pytest.mark.parametrize("name", ["scratch", "another"])
def test_one_tenants_data_is_not_handed_to_another_by_accident(serve, attach, name):
    target = serve(volume(backend="file", tenants=["etl"]))
    assert attach(target).io_queue().write(0, DATA) == 0
    target.reload(TENANTS, "--force")
    theirs = volume(name, "file", path="scratch.img", tenants=["db"]) + TENANTS
    assert 'holds the data of tenant "etl"' in target.reload(theirs, check=False).stderr
    assert target.call("bdev_get_bdevs") == []
    assert not target.restart().volume(name)["available"]
    target.reload(theirs, "--force")
    assert found(attach, target, name, host=DB)[1] == DATA


def test_a_name_that_returns_on_another_file_has_a_new_identity(written, attach):
    target, _, identifiers = written
    target.reload(TENANTS, "--force")
    target.reload(volume(backend="file", path="other.img") + TENANTS)
    assert set(found(attach, target)[0]).isdisjoint(identifiers)
    target.reload(TENANTS, "--force")
    target.reload(ON_FILE + TENANTS)
    assert found(attach, target) == (identifiers, DATA)


@pytest.mark.needs("root", "losetup")
def test_disks_that_swap_names_are_not_served_as_each_other(held, folder, serve, attach):
    devices = [
        held.enter_context(loop_device(sparse_file(folder / name, 4 * MIB))) for name in "ab"
    ]

    def tables(first, second):
        return "".join(
            volume(name, "file", size=None, path=str(path))
            for name, path in [("a", first), ("b", second)]
        )

    target = serve(tables(*devices))
    assert attach(target, "a").io_queue().write(0, DATA) == 0
    before = found(attach, target, "a")
    assert target.stop() == 0
    for device in devices:
        run("losetup", "--detach", device)
    for device, name in zip(devices, "ba", strict=True):
        wait_until(
            lambda device=device: not run("lsblk", "-nbo", "SIZE", "--all", device).strip("0")
        )
        run("losetup", device, folder / name)
    assert 'holds the data of volume "b"' in target.start().volume("a")["reason"]
    assert not target.volume("b")["available"]
    target.reload(tables(*reversed(devices)) + TENANTS)
    assert found(attach, target, "a") == before


@pytest.mark.needs("root", "losetup", "mkfs.ext4", "mkfs.xfs")
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_file_is_known_by_its_filesystem_and_not_by_its_device(held, folder, attach, kind):
    images = [make_filesystem(sparse_file(folder / name, 300 * MIB), kind) for name in "ab"]
    target = Target(folder / "0", ON_FILE + TENANTS)
    held.callback(lambda: target.process and target.stop())
    with mounted(images[0], target.folder / "disk"):
        assert attach(target.start()).io_queue().write(0, DATA) == 0
        before = found(attach, target)
        assert target.stop() == 0
    with mounted(images[1], target.folder / "disk") as other:
        sparse_file(other / "scratch.img", 4 * MIB)
        assert not target.start().volume()["available"]
        with mounted(images[0], other):  # by another loop device than before
            assert found(attach, target) == before
            assert target.stop() == 0


@pytest.mark.needs("root", "losetup", "blockdev", "mkfs.ext4")
def test_a_disk_that_grows_or_turns_read_only_is_shown(held, folder, serve):
    device = held.enter_context(loop_device(image := sparse_file(folder / "disk", 4 * MIB)))
    held.callback(run, "blockdev", "--setrw", device)
    target = serve(tables := volume(backend="file", size=None, path=str(device)))
    sparse_file(image, 8 * MIB)
    run("losetup", "--set-capacity", device)
    target.await_condition("grown")
    assert target.reload(tables + TENANTS).stdout == 'grow volume "scratch" to 8 MiB\n'
    run("blockdev", "--setro", device)
    target.await_condition("read_only")
    assert "has become read-only" in target.log()
    assert "has become read-only" in target.shown()


def test_a_state_dir_without_records_keeps_its_identifiers_and_gets_no_new_file(
    folder, held, attach
):
    """The release that kept no records gave these for this identity."""
    target = Target(folder, volume("old", "file", size="4MiB") + volume("lost", "file") + TENANTS)
    (folder / "state").mkdir()
    (folder / "state/identity").write_text("0f6e2d4c-8b1a-4c3d-9e5f-7a6b5c4d3e2f\n")
    (folder / "old.img").write_bytes(DATA)
    blocks = sparse_file(folder / "old.img", 4 * MIB).stat().st_blocks
    held.callback(target.start().stop)
    controller = attach(target, "nqn.2026-12.io.laneway:0f6e2d4c8b1a4c3d9e5f7a6b5c4d3e2f:old")
    assert controller.identifiers() == (UUID("16d8a6e1-6682-5319-bb53-e37f2f2e9c44").bytes,) * 2
    assert controller.identify(1).data[4:24] == b"57b894e6e13c50ec90be"
    assert controller.io_queue().read(0, 8) == DATA
    assert (target.volume("old")["space"], (folder / "old.img").stat().st_blocks) == (
        "thin",
        blocks,
    )
    assert (target.volume("lost")["available"], (folder / "lost.img").exists()) == (False, False)


def test_records_that_are_damaged_or_from_a_later_release_are_named(written):
    target, _, _ = written
    assert target.stop() == 0
    with closing(sqlite3.connect(path := target.folder / "state/volumes.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    assert "from a later release" in laneway("serve", target.config, check=False).stderr
    path.write_bytes(DATA)
    assert f"cannot use {path}" in laneway("serve", target.config, check=False).stderr
