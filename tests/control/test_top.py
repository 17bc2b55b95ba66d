"""`laneway top`: its verdicts on counters that a test makes up, and on a real target."""

import os
import pty
import random
import re
import subprocess
import termios

import pytest
from rich.cells import cell_len
from rich.console import Console

from laneway.cli import top
from laneway.daemon.metrics.activity import Activity, Reading
from laneway.rpc import Rpc
from support.target import DB, LANEWAY, laneway, volume
from support.wire import READ, io

NS_PER_MS = 10**6


def reading(second, **tenants):
    """A tenant is its commands, its device's name, and times in ms; those of cores are lists."""
    status = {"version": "1", "cores": [{"cpu": 0}, {"cpu": 5}], "refused_connects": []}
    status |= {"tenants": [], "controllers": []}
    metrics = {
        "now_ns": second * 10**9,
        "bucket_bounds_us": [1, 2, 4],
        "tenants": {},
        "volumes": {},
    }
    subsystems = []
    for name, given in tenants.items():
        commands = given.get("commands", 1000)
        traffic = dict.fromkeys(("writes", "other_commands", "errors", "written_bytes"), 0)
        traffic |= {"reads": commands, "read_bytes": commands * 4096}
        latency = {"sum_ns": 1000 * NS_PER_MS, "counts": [commands // 2, 0, commands // 2]}
        lane = {f"{key}_ns": given.get(key, 0) * NS_PER_MS for key in ("throttled", "device")}
        for key in "served", "waited":
            lane[f"{key}_ns"] = [ms * NS_PER_MS for ms in given.get(key, [0, 0])]
        status["tenants"].append({"name": name, "lane": "throughput"} | traffic)
        status["controllers"].append({"tenant": name, "nqn": name})
        metrics["tenants"][name] = {"throughput": lane | {"latency": latency}}
        metrics["volumes"][name] = traffic | {"latency": latency, "device": given.get("on")}
        subsystems.append({"nqn": name, "namespaces": [{"bdev_name": name}]})
    return Reading(status, metrics, subsystems)


def lines_of(activity, width=80, height=None, by_volume=False):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(top.screen(activity, width, height, by_volume))
    return [line.rstrip() for line in captured.get().splitlines()]


def row(lines, name):
    return next(line for line in lines if line.startswith(f"{name}  "))


def test_it_blames_only_those_who_share_the_core_or_the_device():
    tenants = {
        "quiet": {"served": [20, 0], "waited": [700, 0]},
        "hog": {"served": [900, 0], "waited": [20, 0]},
        "elsewhere": {"served": [0, 990]},
        "capped": {"throttled": 950, "served": [5, 0], "waited": [300, 0]},
        "reader": {"device": 900, "on": "sda"},
        "scanner": {"device": 30000, "on": "sda"},
        "loner": {"device": 90000, "on": "sdb"},
    }
    lines = lines_of(Activity(reading(0), reading(1, **tenants)))
    assert lines[:6] == [
        "laneway 1, the last 1.0 s: CPU 0 92% busy, CPU 5 99% busy",
        "reader is held up by scanner: 90% of its latency is in the device",
        "quiet is held up by hog: it waits 70% of the time for the core",
        "scanner is held up by its device: 100% of its latency is in the device",
        "2 more are held up.",
        "",
    ]
    assert row(lines, "quiet").split()[2:6] == ["1K", "3.9", "4", "µs"]
    assert row(lines, "hog").endswith("90%")
    assert row(lines, "capped").endswith("its cap")
    assert row(lines, "scanner").endswith("its device")
    assert row(lines, "loner").endswith("its device")


def test_equals_only_take_turns():
    equal = {"served": [490, 0], "waited": [490, 0]}
    lines = lines_of(Activity(reading(0), reading(1, one=equal, two=equal)))
    assert lines[1] == "one is held up by a shared core: it waits 49% of the time for the core"
    assert row(lines, "one").endswith("a shared core")


@pytest.mark.parametrize("seed", range(50))
def test_the_headline_and_the_rows_agree(seed):
    chance = random.Random(seed)

    def some_ms():
        return chance.choice([0, 0, 0, 20, 300, 900])

    tenants = {
        f"t{number}": {"served": [some_ms(), 0], "waited": [some_ms(), 0], "on": "sda"}
        | {"throttled": some_ms(), "device": some_ms()}
        for number in range(chance.randint(1, 6))
    }
    lines = lines_of(Activity(reading(0), reading(1, **tenants)), 120)
    cells = {name: row(lines, name).partition("%")[2].strip() for name in tenants}
    headlines = lines[1 : lines.index("")]
    named = dict(re.findall(r"(?m)^(t\d) is held up by ([^:,]*)", "\n".join(headlines)))
    for name, culprit in named.items():
        assert re.fullmatch(rf"(core: |device: )?{culprit}( \+\d)?", cells[name])
    more = re.match(r"\d*", headlines[-1])[0]
    assert len(named) + int(more or 0) == sum(map(bool, cells.values()))
    assert (headlines == ["No tenant is held up."]) == (not any(cells.values()))


def test_it_lists_every_volume_when_asked():
    tenants = {f"volume-{number}": {"commands": 1000 * number} for number in range(12)}
    lines = lines_of(Activity(reading(0), reading(1, **tenants)), 80, 24, by_volume=True)
    listed = [line.split()[:2] for line in lines if line.startswith("volume-")]
    assert listed == [[f"volume-{n}", f"{n}K" if n else "0"] for n in reversed(range(12))]


def test_tenants_may_come_go_and_be_replaced():
    before = reading(1, stays={"commands": 100}, goes={}, replaced={"commands": 5000})
    after = reading(3, stays={"commands": 300}, comes={"commands": 40}, replaced={"commands": 60})
    rates = {each.name: each.per_second("commands") for each in Activity(before, after).tenants}
    assert rates == {"stays": 100, "comes": 20, "replaced": 30}


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 50), (40, 14)])
def test_a_crowd_with_odd_names_fits_the_screen(width, height):
    crowd = {f"[red]\x1b名前{number:x>90}": {"served": [10, 0]} for number in range(60)}
    crowd["victim"] = {"served": [1, 0], "waited": [900, 0], "commands": 1_234_000}
    lines = lines_of(Activity(reading(0), reading(1, **crowd)), width, height)
    assert len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    assert lines[1].startswith("victim is held up by [red]\\x1b名前")
    assert "\x1b" not in "".join(lines)
    assert "more tenants" in lines[-1]
    if width >= 80:
        assert row(lines, "victim").split()[2:6] == ["1.23M", "4820", "4", "µs"]


def test_a_real_target_gives_what_the_verdicts_rest_on(serve, attach):
    target = serve(volume("disk", "delay", read_us=2000, channels=1))
    quiet, busy = attach(target, "disk", host=DB).io_queue(), attach(target, "disk").io_queue()
    with Rpc(target.run_dir) as rpc:
        before = Reading.take(rpc)
        for _ in range(4):
            busy.send(b"".join(busy.capsule(io(READ, 0, 1, cid=cid)) for cid in range(16)))
            assert all(busy.reply().status == 0 for _ in range(16))
        quiet.read(0, 1)
        activity = Activity(before, Reading.take(rpc))
    db, etl = activity.tenants
    assert (db.amount("commands"), etl.amount("commands")) == (1, 64)
    assert db.devices == etl.devices == {"disk"}
    assert db.latency_bound_us(0.99) >= 2000
    assert etl.amount("device_ns") >= 64 * 2 * NS_PER_MS


def test_it_prints_to_a_pipe_and_gives_a_terminal_back(target, attach, monkeypatch):
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    attach(target, host=DB)
    printed = laneway("top", "--count", 2, "--interval", 0.1).stdout
    assert printed.count("idle tenants: 1; idle volumes: 1") == 2
    assert row(printed.splitlines(), "db").split()[:3] == ["db", "latency", "0"]
    assert "\x1b" not in printed

    ours, theirs = pty.openpty()
    settings = termios.tcgetattr(theirs)
    command, env = [LANEWAY, "top", "--interval", "0.1"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=env) as process:
        shown = b""
        while b"q quits" not in shown:
            shown += os.read(ours, 1 << 16)
        os.write(ours, b"v")
        while b"v shows tenants" not in shown:
            shown += os.read(ours, 1 << 16)
        os.write(ours, b"q")
        while b"\x1b[?1049l" not in shown:  # leaves the alternate screen
            shown += os.read(ours, 1 << 16)
    assert process.returncode == 0
    assert termios.tcgetattr(theirs) == settings
    os.close(ours)
    os.close(theirs)
