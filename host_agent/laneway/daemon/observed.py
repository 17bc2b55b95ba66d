"""What the target reports now, as laneway_get_state gives it."""

from collections import defaultdict
from functools import cache
from ipaddress import ip_address
from itertools import chain
from typing import Any

from laneway.config.values import Address

Facts = dict[str, Any]
AGENT = "agent"  # the owner of what the file, the pools and the commands make


def address_of(settings: Facts) -> Address:
    return Address(ip_address(settings["traddr"]), int(settings["trsvcid"]))


def owned(objects: dict[Any, Facts]) -> dict[Any, Facts]:
    return {key: facts for key, facts in objects.items() if facts["owner"] == AGENT}


class Observed:
    def __init__(self, state: Facts) -> None:
        self.state = state
        self.tenants: dict[str, Facts] = state["tenants"]
        self.volumes: dict[str, Facts] = state["volumes"]
        self.subsystems: dict[str, Facts] = state["subsystems"]
        self.listeners = {address_of(each["settings"]): each for each in state["listeners"]}
        self.namespaces: dict[str, Facts] = {  # by volume
            name: namespace | {"nqn": nqn}
            for nqn, subsystem in self.subsystems.items()
            for name, namespace in subsystem["namespaces"].items()
        }
        self.overrides: defaultdict[tuple[str, str], Facts] = defaultdict(dict)
        for each in state["overrides"]:
            self.overrides[each["kind"], each["name"]][each["key"]] = each["replaced"]
        self._by_number = {facts["number"]: name for name, facts in self.tenants.items()}
        self._tenant_names = cache(self._expand)

    def _expand(self, bounds: tuple[int, ...]) -> frozenset[str]:
        numbers = chain.from_iterable(map(range, bounds[::2], bounds[1::2]))
        return frozenset(filter(None, map(self._by_number.get, numbers)))

    def tenant_names(self, bounds: list[int]) -> frozenset[str]:
        """From runs of numbers, each given by its first and the one after its last."""
        return self._tenant_names(tuple(bounds))

    def as_owned(self, kind: str, name: str, key: str, value: object) -> Any:
        """What the file last gave that key, whatever RPC has made of it since."""
        return self.overrides.get((kind, name), {}).get(key, value)

    def was_removed(self, kind: str, name: str) -> bool:
        return "removed" in self.overrides.get((kind, name), {})

    def rpc_admits(self, tenant_name: str) -> str | None:
        """The NQN of a subsystem to which RPC has admitted that tenant."""
        admitting = (
            nqn
            for nqn, each in self.subsystems.items()
            if tenant_name in self.tenant_names(each["rpc_tenants"])
        )
        return next(admitting, None)
