"""The range lock, against a plain list of claims (tests/programs/ranges.c)."""

import subprocess

import pytest

from support.target import BUILD


@pytest.mark.parametrize("seed", range(3))
def test_a_claim_waits_for_earlier_overlaps_and_nothing_else(seed):
    output = subprocess.check_output([BUILD / "tests/ranges", str(seed)], text=True)
    held_count, waiting_count, wrong_count = map(int, output.split())
    assert wrong_count == 0
    assert min(held_count, waiting_count) > 5000
