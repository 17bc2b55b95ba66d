"""A target that the tests of an adapter share, and the ways in which a volume lets one down."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from laneway.volume import Volume
from support.local import LOCAL, LOCAL_PATHS, local_tenant
from support.target import TENANTS, Target, volume

PATHS = ["tcp", *LOCAL_PATHS]
VOLUME_BYTES = 64 << 20
ALL_LOCAL = {"local": ["direct", "mediated", "shared"], "lane": "latency"}


def built(path):
    return pytest.mark.skipif(not path.exists(), reason=f"NOT RUN: {path.name} was not built")


def run(*command, check=True, **environment):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {key: str(value) for key, value in environment.items()},
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def failure(*command, **environment):
    """What a command that must fail, and not crash, has to say."""
    result = run(*command, check=False, **environment)
    assert 0 < result.returncode < 126, result.stdout + result.stderr
    return result.stdout + result.stderr


@contextmanager
def local_target(tables):
    """Its agent is the one that clients find, and they are its tenant "local"."""
    with (
        tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as name,
        pytest.MonkeyPatch.context() as patch,
    ):
        (Path(name) / "frozen.img").write_bytes(bytes(1 << 20))
        target = Target(Path(name), tables + TENANTS + local_tenant(**ALL_LOCAL)).start()
        patch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
        patch.setenv("LANEWAY_HOSTNQN", LOCAL)
        try:
            yield target
        finally:
            if target.process:
                target.stop()


def own_volume(name="scratch", backend="ram", **keys):
    return volume(name, backend, tenants=["local"], **keys)


def common_target():
    """For a fixture. "wide" has blocks of 4 KiB, "frozen" is read-only."""
    tables = own_volume() + own_volume("wide", block_size=4096)
    with local_target(tables + own_volume("frozen", "file", size=None, read_only=True)) as target:
        yield target


@contextmanager
def thin_target(folder):
    """Its volume is a sparse file, on a disk that is full after 2 MiB. Needs root."""
    run("mount", "-t", "tmpfs", "-o", "size=2M", "none", folder)
    try:
        with (folder / "thin.img").open("wb") as file:
            file.truncate(VOLUME_BYTES)
        with local_target(
            own_volume(backend="file", path=f"{folder}/thin.img", size=None)
        ) as target:
            yield target
    finally:
        run("umount", "--lazy", folder)


def fill(url, data):
    with Volume(url) as opened:
        opened.write(data, 0)


def contents(url, count=VOLUME_BYTES, offset=0):
    with Volume(url) as opened:
        return opened.read(count, offset)
