"""The controller and scheduler, simulated. `build/tests/simulate SEED 1` replays a failure."""

import json
import subprocess

import pytest

from support.target import BUILD

LATENCY, THROUGHPUT = 0, 1


def simulate(*arguments):
    return subprocess.run(
        [BUILD / "tests/simulate", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [250, pytest.param(10000, marks=pytest.mark.long)])
def test_no_block_is_torn_and_no_dead_write_comes_back(seeds):
    result = simulate(0, seeds)
    assert result.returncode == 0, result.stdout + result.stderr
    assert min(json.loads(result.stdout).values()) > seeds  # each kind of event did happen


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [200, pytest.param(3000, marks=pytest.mark.long)])
def test_each_command_completes_once_whatever_an_outside_engine_does(seeds):
    result = simulate(0, seeds, "engine")
    assert result.returncode == 0, result.stdout + result.stderr
    assert min(map(int, result.stderr.splitlines()[-4:])) > seeds  # the engine's four counters


@pytest.mark.parametrize(("control", "fault"), [("unlocked", "torn"), ("blind", "stale")])
def test_the_model_notices_a_missing_safeguard(control, fault):
    result = simulate(0, 500, control)
    assert (result.returncode, fault in result.stdout) == (1, True)


def test_a_seed_replays_exactly():
    assert simulate(7, 3).stdout == simulate(7, 3).stdout != simulate(8, 3).stdout


def test_a_device_is_kept_shallow_only_while_the_latency_lane_uses_it():
    alone, urgent, beside, later = map(int, simulate(0, 1, "depths").stdout.split())
    assert (alone, urgent > 4, beside <= 5, later) == (16, True, True, 16)


def turns(*flows):
    """For flows of (tenant, lane, cost): bytes served, largest budget, longest wait in turns."""
    arguments = (",".join(map(str, flow)) for flow in flows)
    output = subprocess.check_output([BUILD / "tests/turns", "100000", *arguments], text=True)
    return list(zip(*(map(int, line.split()) for line in output.splitlines()), strict=True))


def test_tenants_share_by_cost_not_by_queues_or_command_size():
    served, _, _ = turns((1, THROUGHPUT, 0), (2, THROUGHPUT, 32768), *[(3, THROUGHPUT, 0)] * 8)
    assert [served[1], sum(served[2:])] == pytest.approx([served[0]] * 2, rel=0.03)


def test_a_latency_flow_waits_for_one_short_slice_at_most():
    _, budgets, waits = turns(
        (1, LATENCY, 4096), *[(tenant, THROUGHPUT, 0) for tenant in (2, 3, 4)]
    )
    assert (waits[0], max(budgets[1:])) == (2, 60 << 10)
    _, budgets, waits = turns(
        (1, THROUGHPUT, 4096), *[(tenant, THROUGHPUT, 0) for tenant in (2, 3, 4)]
    )
    assert waits[0] > 2
    assert max(budgets[1:]) > 256 << 10


def test_a_flood_in_the_latency_lane_starves_nobody():
    served, _, _ = turns((1, LATENCY, 0), (2, LATENCY, 4096), (3, THROUGHPUT, 0))
    assert min(served) / sum(served) > 0.15
