"""Weights, caps and device depth, on a simulated clock."""

import pytest
from pytest import approx  # noqa: PT013

from support.scenario import LATENCY, disk, load, simulate, tenant
from support.wire import DSM, FLUSH, READ, WRITE, WRITE_ZEROES

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
WEIGHTED = [tenant("a"), tenant("b", weight=2), tenant("c", weight=4)]
QUIET, BUSY = tenant("quiet", LATENCY), [tenant(f"busy{n}") for n in range(4)]
cores = pytest.mark.parametrize("cores", [1, 2])


def shares(*rates):
    return [rate / sum(rates) for rate in rates]


@pytest.mark.parametrize(
    ("volume", "cores"), [("memory", 1), ("memory", 2), ("slow", 1), ("slow", 2)]
)
def test_shares_follow_weights_not_queues(volume, cores):
    """The lightest tenant opens four times as many queues, and then the heaviest stops."""
    loads = [load("a", volume, queues=2), load("a", volume, [0, 0, 128], queues=6)]
    loads += [load("b", volume, queues=2), load("c", volume, [128] * 4 + [0], queues=2)]
    phases = simulate(WEIGHTED, loads, [300] * 6, [disk("slow", "disk")], cores)
    rates = [[a.iops + more.iops, b.iops, c.iops] for a, more, b, c in phases[1::2]]
    assert shares(*rates[0]) == approx([1 / 7, 2 / 7, 4 / 7], rel=0.05)
    assert shares(*rates[1]) == approx([1 / 7, 2 / 7, 4 / 7], rel=0.05)
    assert shares(*rates[2]) == approx([1 / 3, 2 / 3, 0], rel=0.05)
    assert sum(rates[2]) >= 0.9 * sum(rates[0])


def test_a_tenant_on_two_cores_gets_no_more_than_one_on_one():
    _, (spread, single) = simulate(
        BUSY, [load("busy0", queues=2), load("busy1")], [50, 300], cores=2
    )
    assert spread.iops == approx(single.iops, rel=0.15)


@cores
@pytest.mark.parametrize("key", ["max_iops", "max_bandwidth"])
def test_a_cap_takes_hold_at_once_and_a_neighbour_gets_what_it_frees(key, cores):
    loads = [load("flood", queues=2), load("other", queues=2)]
    (before, others) = simulate([tenant("flood"), tenant("other")], loads, [200], cores=cores)[0]
    cap = int(before.iops / 5)
    caps = {key: [0, cap * (4096 if key == "max_bandwidth" else 1)]}
    _, (after, neighbour) = simulate(
        [tenant("flood", **caps), tenant("other")], loads, [200, 500], cores=cores
    )
    assert after.iops == approx(cap, rel=0.01)
    assert neighbour.iops - others.iops >= 0.8 * (before.iops - cap)


@pytest.mark.parametrize("iops", [1, 7, 999, 1001, 33333])
def test_a_cap_is_exact(iops):
    (got,) = simulate([tenant("t", max_iops=[iops])], [load("t")], [1500, 4000])[1]
    assert got.count == approx(4 * iops, abs=iops / 1000)


@cores
def test_one_budget_covers_every_queue_and_core_and_is_stranded_in_none(cores):
    loads = [load("t"), load("t", "other", [128, 128, 0], queues=7), load("t", "slow", [4, 4, 0])]
    volumes = [disk("other"), disk("slow", "disk")]
    phases = simulate([tenant("t", max_iops=[20000])], loads, [200, 1000] * 2, volumes, cores)
    assert [sum(each.iops for each in phase) for phase in phases[1::2]] == approx(
        [20000] * 2, rel=0.01
    )
    assert min(each.count for each in phases[1]) > 500


def test_full_queues_of_large_writes_drain_in_turn_under_a_cap():
    """Four queues are what such a cap grants."""
    loads = [load("t", depths=[256, 0], size=MIB, opcode=WRITE)] * 4
    phases = simulate([tenant("t", max_bandwidth=[50 * MIB])], loads, [1, 25000])
    assert min(first.count + second.count for first, second in zip(*phases, strict=True)) == 256
    assert 19e6 < min(each.max_us for each in phases[1]) < 21e6


def test_a_hundred_changes_leave_the_last_cap_and_removing_it_releases_all():
    caps = [1, 50000, 0, 10] * 25 + [5000, 1, 0]
    phases = simulate(
        [tenant("t", max_iops=caps)],
        [load("t", depths=[128] * 102 + [0])],
        [3] * 100 + [1000, 100, 2],
    )
    assert [phase[0].count for phase in phases[-3:]] == [
        approx(5000, rel=0.01),
        approx(1, abs=6),
        128,
    ]


@pytest.mark.parametrize("opcode", [WRITE_ZEROES, DSM, FLUSH])
def test_a_command_without_data_costs_4_kib_of_a_cap(opcode):
    dataless = load("t", size=MIB, opcode=opcode)
    (got,) = simulate([tenant("t", max_bandwidth=[MIB])], [dataless], [1000])[0]
    assert got.count == approx(256, abs=1)


def test_a_whole_volume_is_discarded_in_seconds_under_a_small_cap():
    discard = load("t", depths=[1, 0], size=GIB, opcode=DSM)
    _, (got,) = simulate([tenant("t", max_bandwidth=[MIB])], [discard], [1, 5000])
    assert got.count == 1


@pytest.mark.parametrize(
    ("opcode", "size"),
    [(WRITE, MIB), (READ, MIB), (WRITE_ZEROES, 256 * MIB), (DSM, GIB), (DSM, 4096), (FLUSH, 4096)],
)
def test_the_longest_commands_keep_a_quiet_tenant_waiting_one_slice(opcode, size):
    loads = [load("quiet", depths=[1, 0, 1], opcode=WRITE)]
    loads += [load("busy0", "other", [0, 16], queues=16, size=size, opcode=opcode)]
    alone, unhindered, _, beside = simulate(
        [QUIET, *BUSY], loads, [100, 200, 10, 200], [disk("other")]
    )
    assert beside[0].p99_us <= 2 * alone[0].p99_us + 20
    assert beside[0].count > 1000
    assert size > MIB or beside[1].iops >= 0.7 * unhindered[1].iops


@pytest.mark.parametrize("volume", ["memory", "slow"])
def test_a_flood_in_the_latency_lane_starves_nobody(volume):
    loads = [
        load("flood", volume, [256], queues=8),
        load("quiet", volume, [1]),
        load("busy0", volume),
    ]
    tenants = [tenant("flood", LATENCY), QUIET, *BUSY]
    flood, quiet, busy = simulate(tenants, loads, [300, 500], [disk("slow", "disk")])[1]
    assert busy.iops > 0.15 * (flood.iops + busy.iops)
    assert quiet.p99_us < 300


@cores
@pytest.mark.parametrize(
    ("channels", "size"), [(8, 4 * KIB), (8, 128 * KIB), (64, 4 * KIB), (2, 4 * KIB)]
)
def test_depth_follows_the_device_across_its_volumes(channels, size, cores):
    volumes = [disk(name, "disk", channels) for name in ("first", "second")]
    loads = [load("quiet", "first", [1, 0, 0, 1])]
    loads += [load(each["name"], "second", [0, 128], size=size) for each in BUSY]
    alone, _, unhindered, _, beside = simulate(
        [QUIET, *BUSY], loads, [100, 2200, 300, 700, 500], volumes, cores
    )
    assert beside[0].p99_us <= 3.5 * alone[0].p99_us
    assert sum(each.iops for each in beside) >= 0.8 * sum(each.iops for each in unhindered)


def test_a_stalled_device_holds_up_no_other():
    volumes = [disk("stuck", "stuck", 128, service_us=5_000_000), disk("healthy", "healthy")]
    loads = [load("busy0", "stuck", [128, 0]), load("busy1", "healthy", [8])]
    _, (stuck, healthy) = simulate(BUSY, loads, [1, 5100], volumes)
    assert (stuck.count, healthy.max_us < 1000) == (128, True)


def beside_four(phases_ms, interval_us=0, size=4 * KIB, opcode=READ, **model):
    """The quiet tenant's p99 alone, its last outcome, and the others' IOPS then."""
    volumes = [disk(name, "disk", **model) for name in ("first", "second")]
    loads = [load("quiet", "first", [1], interval_us=interval_us)]
    loads += [load(each["name"], "second", [0, 128], size=size, opcode=opcode) for each in BUSY]
    alone, *_, (quiet, *others) = simulate([QUIET, *BUSY], loads, [100, *phases_ms], volumes)
    return alone[0].p99_us, quiet, sum(each.iops for each in others)


@pytest.mark.parametrize(("size", "full_iops"), [(4 * KIB, 84000), (128 * KIB, 14000)])
def test_the_first_command_after_a_pause_is_protected(size, full_iops):
    alone_us, quiet, iops = beside_four([6000], interval_us=3_000_000, size=size)
    assert quiet.count == 2
    assert quiet.max_us < alone_us + (400 if size == 4 * KIB else 600)  # one long read takes 570
    assert iops > 0.9 * full_iops


@pytest.mark.parametrize(
    ("size", "limit", "limit_iops"),
    [
        (4 * KIB, {"limit_iops": 3000, "limit_period_us": 10000}, 3000),
        (4 * KIB, {"limit_iops": 30000, "limit_period_us": 30000}, 30000),
        (128 * KIB, {"limit_bandwidth": 250 * MIB, "limit_period_us": 30000}, 2000),
    ],
)
def test_a_disk_with_a_rate_limit_is_kept_just_under_it(size, limit, limit_iops):
    alone_us, quiet, iops = beside_four([1500, 4000], interval_us=2137, size=size, **limit)
    assert quiet.p99_us < 2 * alone_us
    assert 0.85 * limit_iops < iops + quiet.iops < 1.25 * limit_iops


def test_writes_that_slow_reads_down_are_held_back_but_not_starved():
    """With all eight channels writing, a read would take 15 times as long."""
    alone_us, quiet, iops = beside_four([1000, 500], opcode=WRITE, write_penalty_us=200)
    assert quiet.p99_us < 8 * alone_us
    assert iops > 10000
