import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

from laneway.lab.namespaces import Namespace
from support import ceph, sanitizers
from support.disks import LEAST_XFS_BYTES, VolatileDisk
from support.local import local_tenant
from support.pools import Api, pool_table
from support.target import TENANTS, Target, volume
from support.wire import Controller

pytest.register_assert_rewrite("support.storing")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before any fixture starts a program
def pytest_runtest_setup(item):
    if sanitizers.ARE_ON:
        sanitizers.prepare(item)
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            if name == "root" and os.geteuid() != 0:
                pytest.skip(f"NOT RUN: {item.name} needs root")
            if name != "root" and not shutil.which(name):
                pytest.skip(f"NOT RUN: {item.name} needs {name} on PATH")


def pytest_terminal_summary(terminalreporter):
    """Shows what tests gave to `record_property("figure", ...)`, whichever worker ran them."""
    for report in terminalreporter.getreports("passed"):
        if figure := dict(report.user_properties).get("figure"):
            terminalreporter.line(f"{report.head_line}: {figure}")


@pytest.fixture
def folder():
    """Short enough for a socket's path, and on a real disk where /tmp is not."""
    with tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as name:
        yield Path(name)


@pytest.fixture(scope="session")
def lab_namespace():
    """One for all tests, because gRPC's threads stay in the namespace where they began."""
    return Namespace()


@pytest.fixture
def namespace(lab_namespace):
    """The test, and all that it starts, has a network of its own. Name this fixture first."""
    with lab_namespace.entered():
        yield lab_namespace


@pytest.fixture(scope="module")
def cluster():
    with (
        tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as folder,
        ceph.running_cluster(Path(folder)) as running,
    ):
        yield running


@pytest.fixture
def held(folder):
    """Holds disks and mounts, which outlast the test's targets."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def stalling_disk(folder, held):
    """Large enough for any filesystem."""
    return held.enter_context(closing(VolatileDisk(folder / "disk", LEAST_XFS_BYTES)))


@pytest.fixture
def serve(folder, held):
    """Starts targets. Each that still runs afterwards must stop cleanly."""
    targets = []

    def start(tables=None, **options):
        target = Target(folder / str(len(targets)), (tables or volume()) + TENANTS, **options)
        targets.append(target)
        return target.start()

    yield start
    failures = [target.log() for target in targets if target.process and target.stop()]
    assert not failures


@pytest.fixture
def target(serve):
    return serve()


@pytest.fixture
def serve_pools(serve, folder, held):
    """Starts a target with a pool of each name and kind, in `folder`. Returns it and its API."""

    def start(more="", size_bytes=LEAST_XFS_BYTES, settings="", cores=None, **kinds):
        pools = (
            pool_table(folder, held, *each, size_bytes)
            for each in (kinds or {"fast": "folder"}).items()
        )
        target = serve("".join(pools) + more, settings=settings, cores=cores)
        return target, Api(target)

    return start


@pytest.fixture
def serve_local(serve, monkeypatch):
    """Starts a target that has the tenant "local", and whose agent clients then find."""

    def start(
        backend="ram", size="64MiB", tenants=("db", "etl", "local"), more="", cores=None, **keys
    ):
        tables = volume(backend=backend, size=size, tenants=tenants) + local_tenant(**keys) + more
        target = serve(tables, cores=cores)
        monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
        return target

    return start


@pytest.fixture
def attach():
    """Makes controllers, and closes them afterwards."""
    controllers = []

    def make(target, name="scratch", **options):
        nqn = name if name.startswith("nqn.") else target.nqn(name)
        controllers.append(Controller(target.port, nqn, address=target.host.strip("[]"), **options))
        return controllers[-1]

    yield make
    for controller in controllers:
        controller.close()
