"""kill -9 at every step of every operation: it happened or did not, and nothing is lost or left."""

import itertools
import sqlite3
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from support.keys import make_key
from support.pools import MIB, ROOT_ONLY, files_of, noise, read, write, writing
from support.target import DB, wait_until

OLD, NEW = noise(MIB, 0), noise(MIB, 1)
POOLS = "fast", "slow"
# Each image's pool, data and cap.
BEFORE = {"v": ("fast", NEW + bytes(MIB), None), "v@old": ("fast", OLD + bytes(MIB), None)}
OPERATIONS = {
    "create": (
        "POST",
        "volumes",
        {"name": "w", "size": "2M", "tenants": ["etl"], "pool": "fast"},
        {"w": ("fast", bytes(2 * MIB), None)},
    ),
    "clone": (
        "POST",
        "volumes",
        {"name": "w", "origin": "v", "tenants": ["etl"]},
        {"w": BEFORE["v"]},
    ),
    "grow": ("POST", "volumes/v/grow", {"size": "3M"}, {"v": ("fast", NEW + bytes(2 * MIB), None)}),
    "set": (
        "PATCH",
        "volumes/v",
        {"max_iops": 90000},
        {name: (*facts[:2], 90000) for name, facts in BEFORE.items()},
    ),
    "move": (
        "POST",
        "volumes/v/move",
        {"pool": "slow"},
        {name: ("slow", *facts[1:]) for name, facts in BEFORE.items()},
    ),
    "delete": ("DELETE", "volumes/v?force=true", None, dict.fromkeys(BEFORE)),
    "snapshot": ("POST", "volumes/v/snapshots", {"name": "new"}, {"v@new": BEFORE["v"]}),
    "restore": ("POST", "volumes/v/snapshots/old/restore", None, {"v": BEFORE["v@old"]}),
    "delete_snapshot": ("DELETE", "volumes/v/snapshots/old", None, {"v@old": None}),
}


def prepare(target, api):
    for name in api.names():
        api("DELETE", f"volumes/{name}?force=true")
    api.create("v", "2M", pool="fast")
    write(target, "v", OLD)
    api.snapshot("v", "old")
    write(target, "v", NEW)


def is_tidy(target, api, folder):
    """The target, the records and the folders agree, and nothing is held or waits to be undone."""
    names = {
        name
        for each in api("GET", "volumes")
        for name in (each["name"], *(f"{each['name']}@{s}" for s in each["snapshots"]))
    }
    state = target.call("laneway_get_state")
    files = sorted(
        Path(each["origin"]["params"]["filename"])
        for each in state["volumes"].values()
        if each["origin"]
    )
    rows = []
    for pool in POOLS:
        with closing(sqlite3.connect(folder / pool / "pool.db")) as database:
            rows += database.execute(
                "SELECT file FROM undo UNION SELECT uuid FROM volume WHERE record NOT LIKE "
                "'%\"moved_to\":null%'"
            )
    return (
        state["volumes"].keys() == names
        and len(state["subsystems"]) == len(names)
        and all(
            each["available"] and not each["is_held"] and not each["mirror"]
            for each in state["volumes"].values()
        )
        and files
        == [folder / pool / "volumes" / file for pool in POOLS for file in files_of(folder / pool)]
        and not rows + state["pending"]
    )


def outcome(target):
    found = {}
    for name, facts in target.call("laneway_get_state")["volumes"].items():
        path = Path(facts["origin"]["params"]["filename"])
        found[name] = path.parts[-3], read(target, name), facts["max_iops"] or None
        assert path.read_bytes() == found[name][1]
    return found


def strike(target, api, plan, victim, count, *call):
    """Returns whether the call got as far as that step, and its status if it had one."""
    process = target.child(victim)
    plan.write_text(f"{count} {process.pid}")
    status = None
    with suppress(OSError, HTTPException):
        status = api.ask(*call)[0]
    has_struck = int(plan.read_text().split()[0] if plan.read_text() else -1) < 0
    plan.unlink()
    if has_struck and victim == "laneway-target":
        target.process.wait(60)
        target.stop()
        target.start()
    return has_struck, status


def cases():
    for name, victim in itertools.product(OPERATIONS, ["laneway.agent", "laneway-target"]):
        kinds = ["folder", "xfs"] if name in ("clone", "snapshot", "restore") else ["folder"]
        for kind in kinds:
            yield pytest.param(name, victim, kind, 1, marks=[pytest.mark.long, ROOT_ONLY])
    yield "move", "laneway.agent", "folder", 5
    yield "grow", "laneway-target", "folder", 3


@pytest.fixture
def plan(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("saboteur")))
    monkeypatch.setenv("SABOTAGE", str(folder / "plan"))
    return folder / "plan"


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("operation", "victim", "kind", "stride"), list(cases()))
def test_an_operation_that_is_cut_off_happened_or_did_not(
    plan, serve_pools, folder, record_property, operation, victim, kind, stride
):
    *call, changes = OPERATIONS[operation]
    after = {name: facts for name, facts in (BEFORE | changes).items() if facts}
    target, api = serve_pools(fast=kind, slow="folder")
    happened, found = [], None
    for count in itertools.count(0, stride):
        if found != BEFORE:
            prepare(target, api)
        has_struck, status = strike(target, api, plan, victim, count, *call)
        wait_until(lambda: is_tidy(target, api, folder))
        found = outcome(target)
        assert found == after if status and status < 300 else found in (BEFORE, after), count
        if not has_struck:
            break
        happened.append(found == after)
    assert found == after
    assert set(happened) == {False, True} or operation == "set" or stride > 1
    record_property(
        "figure", f"killed at {len(happened)} steps; {sum(happened)} times it had happened"
    )


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.long)])
def test_a_host_that_writes_through_a_move_loses_nothing_when_the_agent_dies(
    plan, serve_pools, folder, stride
):
    target, api = serve_pools(fast="folder", slow="folder")
    api.create("v", "8M", pool="fast", block_size=4096)
    with writing(target, "v", 8 * MIB) as writer:
        for count in itertools.count(0, stride):
            to = POOLS[api("GET", "volumes/v")["pool"] == "fast"]
            has_struck, _ = strike(
                target, api, plan, "laneway.agent", count, "POST", "volumes/v/move", {"pool": to}
            )
            wait_until(lambda: is_tidy(target, api, folder))
            writer.await_more(20)
            if not has_struck:
                break
    writer.check_cut(read(target.restart(), "v"), writer.promised())


@pytest.mark.long
@pytest.mark.parametrize("victim", ["laneway.agent", "laneway-target"])
def test_a_tenant_that_is_cut_off_has_its_host_and_key_or_is_not_there(
    plan, serve_pools, folder, victim
):
    target, api = serve_pools()
    order = {
        "name": "web",
        "hosts": [{"nqn": DB + "2", "dhchap_key": make_key(folder / "key").text}],
    }
    for count in itertools.count():
        has_struck, _ = strike(target, api, plan, victim, count, "POST", "tenants", order)
        is_there = api.ask("GET", "tenants/web")[0] == 200
        members = target.call("laneway_get_state")["tenants"].get("web", {}).get("members")
        assert bool(members and members["hosts"][0]["keys"]) == is_there
        api("POST", "tenants", **order)
        api("DELETE", "tenants/web")
        assert list((target.folder / "state/registry-keys").iterdir()) == []
        if not has_struck:
            break
