"""The controller and scheduler, simulated. `build/tests/simulate SEED 1` replays a failure."""

import json
import re
import subprocess

import pytest

from support.target import BUILD

LATENCY, THROUGHPUT = 0, 1


def simulate(*arguments, program="simulate"):
    return subprocess.run(
        [BUILD / "tests" / program, *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [400, pytest.param(10000, marks=pytest.mark.long)])
def test_the_model_holds_through_every_kind_of_fault(seeds):
    result = simulate(0, seeds)
    assert result.returncode == 0, result.stdout + result.stderr
    totals = json.loads(result.stdout)
    assert min(totals.pop("held_by_iops"), totals.pop("held_by_bytes")) > seeds / 40
    assert min(totals.values()) > seeds / 2, totals  # each kind of event did happen


@pytest.mark.parametrize(
    ("sabotage", "finding"),
    [
        ("mute", "never completed"),
        ("echo", "not outstanding"),
        ("unlocked", "is torn"),
        ("blind", "is stale"),
        ("forgetful", "is stale"),
        ("swallowed", "got status 0,"),
        ("misreported", "got status 0x28[01],"),
        ("no-flush", "not durable after a flush"),
        ("no-fua", "not durable after a FUA write"),
        ("hasty", "after a reset had ended"),
        ("no-iops-cap", "commands in .* passed a cap"),
        ("no-bytes-cap", "bytes in .* passed a cap"),
        ("refilled", "passed a cap"),
    ],
)
def test_each_check_can_fail_and_its_seed_replays_the_failure(sabotage, finding):
    result = simulate(0, 500, sabotage)
    found = re.match(rf"seed (\d+): .*{finding}", result.stdout)
    assert (result.returncode, bool(found)) == (1, True), result.stdout
    assert simulate(found[1], 1, sabotage).stdout == result.stdout


@pytest.mark.parametrize("seeds", [100, pytest.param(1000, marks=pytest.mark.long)])
def test_one_target_serves_at_a_time_and_another_soon_follows(seeds):
    result = simulate(0, seeds, program="takeovers")
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["blocklistings"] > 10 * seeds


@pytest.mark.parametrize(
    ("sabotage", "finding"),
    [("long-lease", "two targets"), ("no-accusal", "two targets"), ("untroubled", "a stall")],
)
def test_each_safeguard_of_a_take_over_is_needed(sabotage, finding):
    result = simulate(0, 500, sabotage, program="takeovers")
    assert re.match(rf"seed \d+: {finding}", result.stdout), result.stdout


def test_a_seed_runs_the_same_whatever_ran_before_it():
    def trace(first, last):
        return json.loads(simulate(first, last - first + 1).stdout)["last_trace"]

    alone = [trace(seed, seed) for seed in range(4, 9)]
    assert alone == [trace(seed - 3, seed) for seed in range(4, 9)]
    assert len(set(alone)) == len(alone)


def test_a_device_is_kept_shallow_only_while_a_latency_tenant_is_attached():
    beside, urgent, alone = map(int, simulate(0, 1, "depths").stdout.split())
    assert (beside <= 5, urgent > 4, alone) == (True, True, 16)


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
