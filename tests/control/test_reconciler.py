"""Whatever cuts reloads short, one more gives the state that a fresh start gives."""

import random

import pytest

from laneway.daemon import reload
from laneway.daemon.desired import Desired
from laneway.daemon.keeping import TargetKeeper
from laneway.daemon.observed import Observed
from laneway.lab.sandbox import free_tcp_port
from laneway.rpc import Rpc
from support.keys import make_key
from support.reloading import listener, member, table
from support.target import freeze, volume, wait_until


class Files:
    """Random files, each of which may follow any other."""

    def __init__(self, chance, folder):
        self.chance, self.ports = chance, [free_tcp_port() for _ in range(2)]
        self.keys = [make_key(folder / f"{number}.key").path for number in range(2)]
        self.mebibytes = 1

    def some(self, items):
        return [each for each in items if self.chance.random() < 0.6]

    def tenant(self, name):
        chance = self.chance
        text = table(
            "tenant",
            name=name,
            lane=chance.choice(["latency", "throughput"]),
            weight=chance.randint(1, 3),
            users=(users := self.some([1001, 1002])),
            local=self.some(["direct", "shared"] if users else []),
        )
        for number in self.some([1, 2]):
            host = {"nqn": f"nqn.random:{name}{number}", "addresses": self.some(["192.0.2.0/24"])}
            key = (
                {"dhchap_key_file": str(chance.choice(self.keys))} if chance.random() < 0.4 else {}
            )
            text += table("tenant.hosts", **host, **key)
        return text

    def next(self):
        chance, names = self.chance, self.some("abcd")
        self.mebibytes += chance.randrange(2)
        text, together = "".join(map(self.tenant, names)), self.some([*names, "*"])
        for port in self.some(self.ports):
            text += listener(
                port,
                tls=chance.random() < 0.3,
                trust_host_names=chance.random() < 0.5,
                **({"tenants": names[:1]} if names and chance.random() < 0.3 else {}),
            )
        for number in self.some(range(6)):
            keys = {"backend": ["ram", "file", "null"][number % 3], "size": f"{self.mebibytes}MiB"}
            if keys["backend"] != "file":
                keys["read_only"] = chance.random() < 0.3
            if number < 3:
                text += member(f"v{number}", number + 1, tenants=together, **keys)
            else:
                text += volume(f"v{number}", tenants=self.some([*names, "*"]), **keys)
        return text


class FailingRpc(Rpc):
    """After so many calls, one times out, whether or not the target has carried it out."""

    def __init__(self, run_dir, good_count, is_carried_out):
        super().__init__(run_dir)
        self.good_count, self.is_carried_out = good_count, is_carried_out

    def call(self, method, /, *descriptors, **params):
        self.good_count -= 1
        if self.good_count >= 0 or self.is_carried_out:
            result = super().call(method, *descriptors, **params)
        if self.good_count < 0:
            raise TimeoutError
        return result


def state_of(target):
    """Without what differs at each start: numbers, and the identifiers of volumes in memory."""
    seen = Observed(target.call("laneway_get_state"))
    kept = (
        "owner",
        "available",
        "size_bytes",
        "block_size",
        "read_only",
        "backend",
        "backing",
        "space",
    )
    for name, namespace in seen.namespaces.items():
        if seen.volumes[name]["backend"] == "ram":
            del namespace["uuid"], namespace["nguid"]
    for each in seen.tenants.values():  # one that never had a member has no list of them
        each["members"] = {
            key: (each["members"] or {}).get(key, []) for key in ("hosts", "uids", "local")
        }
    return {
        "tenants": {name: each | {"number": 0} for name, each in seen.tenants.items()},
        "volumes": {name: [each[key] for key in kept] for name, each in seen.volumes.items()},
        "subsystems": {
            nqn: (seen.tenant_names(each["tenants"]), each["admits_anyone"], each["serial"])
            for nqn, each in seen.subsystems.items()
        },
        "namespaces": seen.namespaces,
        "listeners": {address: each["settings"] for address, each in seen.listeners.items()},
        "keys": sorted(seen.state["keys"]),
        "rest": [seen.state[key] for key in ("overrides", "pending", "changing")],
    }


def cut_short(target, chance):
    """Makes a reload in the agent's place, and then kills the agent. Returns if it was cut."""
    agent = target.child("laneway.agent")
    freeze(agent)
    with (
        (target.folder / "claims").open("ab") as claims,
        FailingRpc(target.run_dir, chance.randrange(30), chance.random() < 0.5) as rpc,
    ):
        try:
            TargetKeeper(Desired.read(target.run_dir), claims.fileno()).reload(rpc, FORCED)
        except TimeoutError:
            return True
        finally:
            agent.kill()
    return False


FORCED = reload.Request(force=True)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("count", [4, pytest.param(60, marks=pytest.mark.long)])
def test_one_more_reload_gives_the_state_of_a_fresh_start(serve, folder, record_property, count):
    chance = random.Random(count)
    files, target, cut_count = Files(chance, folder), serve(), 0
    for number in range(count):
        for _ in range(chance.randint(1, 3)):
            target.configure(files.next())
            agent = target.child("laneway.agent")
            cut_count += cut_short(target, chance)
            wait_until(lambda agent=agent: target.child("laneway.agent") not in (None, agent))
            if chance.random() < 0.5:
                reload.ask(target.run_dir, reload.Request(dry_run=True, force=True))
        if chance.random() < 0.5:
            target.configure(files.next())
        assert reload.ask(target.run_dir, FORCED).unfinished == [], number
        assert reload.ask(target.run_dir, FORCED).changes == [], number
        reached = state_of(target)
        assert reached == state_of(target.restart()), number
    record_property("figure", f"{count} rounds, with {cut_count} reloads cut short")
    assert cut_count >= count // 2
