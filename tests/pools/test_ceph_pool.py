"""A pool on Ceph, which two targets serve."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ceph
from support.ceph import PATIENCE_S, await_meeting, is_standby
from support.library import Session
from support.pools import MIB, Api, command, noise, pool_table, refusal
from support.target import DB, wait_until

pytestmark = ceph.NEEDS
FIRST, SECOND = noise(MIB, 1), noise(MIB, 2)
WEB = "nqn.2026-12.com.example:web"


@pytest.fixture
def pool(cluster):
    return cluster.pool()


@pytest.fixture
def pair(serve, pool):
    return [serve(pool[1]) for _ in range(2)]


def write(target, name, data, *host, offset=0):
    with Session(target.url(name), *host, path=b"tcp") as session:
        assert session.run("write", data, len(data), offset) == 0


def read(target, name, *host):
    with Session(target.url(name), *host, path=b"tcp") as session:
        return session.read(MIB, 0)


def await_detached(targets, name):
    apis = [Api(each) for each in targets]
    wait_until(lambda: not any(api("GET", f"volumes/{name}")["attached_hosts"] for api in apis))


def await_empty(cluster, place):
    pool, namespace = place.split("/")

    def names():
        listed = cluster.run("rados", "-p", pool, "-N", namespace, "ls").decode().split()
        return {each for each in listed if each.startswith(("laneway", "rbd_header", "rbd_data"))}

    wait_until(lambda: names() <= {"laneway.pool", "laneway.turn"}, PATIENCE_S)


def test_a_volumes_life_goes_on_at_either_target(pair, cluster, pool):
    one, other = pair
    shown = command(one, "volume create data --size 8MiB --tenant etl").stdout
    assert all(f"-s {each.port} " in shown for each in pair)
    views = [Api(each)("GET", "volumes/data") for each in pair]
    assert len({(each["uuid"], each["nqn"]) for each in views}) == 1
    assert sorted(each["standby"] for each in views) == [False, True]

    write(other, "data", FIRST)
    command(other, "snapshot create data then")
    write(one, "data", SECOND)
    command(one, "volume create copy --from data@then --tenant etl")
    command(other, "volume create twin --from data --tenant etl")
    expected = {"data": SECOND, "data@then": FIRST, "copy": FIRST, "twin": SECOND}
    for target in pair:
        assert {name: read(target, name) for name in expected} == expected
    assert Api(one)("GET", "volumes/data")["allocated_bytes"] >= MIB

    for target in pair:
        with Session(target.url("data"), path=b"tcp"), Session(target.url("twin"), path=b"tcp"):
            assert all("attached" in refusal(each, "snapshot restore data then") for each in pair)
            assert all("attached" in refusal(each, "volume delete twin") for each in pair)
    await_detached(pair, "data")
    command(other, "snapshot restore data then")
    command(one, "volume grow data --size 16MiB")
    write(other, "data", SECOND, offset=15 * MIB)
    assert [read(each, "data") for each in pair] == [FIRST] * 2

    command(other, "volume delete data --force")
    assert read(one, "copy") == FIRST
    command(one, "volume create data --size 8MiB --tenant etl")
    assert read(other, "data") == bytes(MIB)
    for name in "data", "copy", "twin":
        command(one, "volume delete --force", name)
    assert Api(other).names() == []
    await_empty(cluster, pool[0])


def test_tenants_keys_tokens_and_quotas_are_the_pools(pair, serve, pool, folder):
    one, other = pair
    command(one, "tenant create web --quota 16MiB --host", WEB)
    secret = Api(other)("POST", "tokens", name="web", tenant="web")["secret"]
    assert [each["name"] for each in Api(one)("GET", "tokens")] == ["web"]

    def create(number):
        order = {"name": f"v{number}", "size": "4MiB"}
        return Api(pair[number % 2], secret).ask("POST", "volumes", order | {"tenants": ["web"]})[0]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(create, range(8))).count(201) == 4
    names = Api(one).names()
    write(one, names[0], FIRST, WEB)

    for target in pair:
        assert target.stop() == 0
    new = serve(pool[1])
    assert (Api(new).names(), read(new, names[0], WEB)) == (names, FIRST)
    assert Api(new)("GET", "tenants/web")["used_bytes"] == 16 * MIB
    one.start()
    Api(new)("DELETE", f"tenants/web/hosts/{WEB}")
    for target in one, new:
        with pytest.raises(OSError, match="host"):
            read(target, names[0], WEB)

    key = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:"
    Api(one)("PUT", f"tenants/web/hosts/{WEB}", dhchap_key=key)
    (key_file := folder / "key").touch(0o600)
    key_file.write_text(key)
    for target in one, new:
        with pytest.raises(OSError, match="key"):
            read(target, names[0], WEB)
        with Session(target.url(names[0]), WEB, dhchap_key_file=bytes(key_file)) as session:
            assert session.read(MIB, 0) == FIRST


def test_volumes_spread_over_the_targets_that_are_up(serve, pool):
    targets, names = [serve(pool[1])], [f"v{number}" for number in range(6)]
    for name in names:
        Api(targets[0]).create(name)

    def loads():
        return [sum(not is_standby(each, name) for name in names) for each in targets]

    targets += [serve(pool[1]) for _ in range(2)]
    wait_until(lambda: loads() == [2, 2, 2], PATIENCE_S)
    targets.pop().kill()
    wait_until(lambda: loads() == [3, 3], PATIENCE_S)
    assert len(json.loads(command(targets[0], "handover --json").stdout)) == 3
    assert loads() == [0, 6]


def test_a_target_that_was_away_catches_up(pair):
    one, other = pair
    Api(one).create("old")
    write(one, "old", FIRST)
    assert other.stop() == 0
    Api(one)("DELETE", "volumes/old?force=true")
    Api(one).create("old", tenants=["db"])
    other.start()
    await_meeting(pair, "old")
    assert read(other, "old", DB) == bytes(MIB)
    with pytest.raises(OSError, match="host"):
        read(other, "old")


def test_a_stall_of_ceph_refuses_commands_and_spares_other_pools(
    serve, cluster, pool, folder, held
):
    target = serve(pool[1] + pool_table(folder, held))
    api = Api(target)
    api.create("far", pool="ceph")
    write(target, "far", FIRST)
    assert "into or out of" in refusal(target, "volume move far --pool fast")
    with cluster.stalled():
        order = {"name": "late", "size": "8MiB", "tenants": ["etl"], "pool": "ceph"}
        assert api.ask("POST", "volumes", order)[0] == 503
        api.create("near", pool="fast")
        write(target, "near", SECOND)
    wait_until(lambda: api.pool("ceph")["available"], PATIENCE_S)
    assert api.ask("POST", "volumes", order)[0] == 201
    assert read(target, "far") == FIRST


def test_records_that_have_gone_are_not_made_again(serve, cluster, pool):
    target = serve(pool[1])
    Api(target).create()
    assert target.stop() == 0
    cluster.run("rados", "-p", "rbd", "-N", pool[0].split("/")[1], "rm", "laneway.pool")
    assert (
        "although it was a pool before"
        in command(target.start(), "pool list").stdout + target.log()
    )
