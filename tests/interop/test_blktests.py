"""blktests' NVMe group, run by Linux in the guest against laneway."""

import os
from pathlib import Path

import pytest

from support import blktests
from support.guest import KERNEL, NEEDS
from support.target import CPUS

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(900),
    pytest.mark.skipif(
        not os.environ.get("BLKTESTS_DIR"),
        reason="NOT RUN: blktests needs BLKTESTS_DIR to name a built copy",
    ),
    *NEEDS,
    pytest.mark.skipif(
        not (KERNEL / "config").exists(), reason="NOT RUN: blktests needs `make test-tools`"
    ),
    pytest.mark.needs(*blktests.PROGRAMS),
]
NUMBERS = [3, 4, 5, 6, 8, 10, 12, 14, 18, 19, 21, 22, 23, 25, 26, 27, 28, 29, 40, 41, 47, 54, 61]
# Small volumes keep the run short. TIMEOUT would too, but by ending fio before it verifies.
SIZE = "32M"
LARGER_SIZES = {"nvme/012": "350M"}  # the least on which it makes XFS


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    built_copy = Path(os.environ["BLKTESTS_DIR"])
    assert (built_copy / "check").is_file(), f"BLKTESTS_DIR: {built_copy} does not hold blktests"
    with blktests.boot(built_copy, tmp_path_factory.mktemp("blktests")) as booted:
        yield booted


@pytest.mark.parametrize("name", [f"nvme/{number:03}" for number in NUMBERS])
def test_blktests_passes(suite, serve, name):
    target = serve(cores=CPUS)
    verdicts, details, calls = suite.check(name, target, LARGER_SIZES.get(name, SIZE))
    print(details, target.log(), sep="\n")
    # blktests itself ignores a setup that fails, and exits with 0 after a test that was not run.
    assert [call.stderr for call in calls if call.returncode] == []
    assert verdicts == ["pass"]
    assert any("setup" in call.args for call in calls)
