"""The steps for listeners, tenants and subsystems: who may reach what."""

from collections.abc import Iterator
from typing import NamedTuple

from laneway.config import keys
from laneway.config.checks import key_of
from laneway.config.schema import Tenant
from laneway.config.values import GUEST
from laneway.daemon.desired import Params, listener_settings, policy_of, settings_of
from laneway.daemon.goal import Goal
from laneway.daemon.observed import AGENT, Facts, Observed, owned
from laneway.daemon.step import Step, differences


def strictest(first: Params, second: Params) -> Params:
    """Of two settings of one listener."""
    settings = (
        first
        | second
        | {
            "tls": first["tls"] or second["tls"],
            "trust_host_names": first["trust_host_names"] and second["trust_host_names"],
        }
    )
    if "tenants" in first and "tenants" in second:
        settings["tenants"] = sorted({*first["tenants"]} & {*second["tenants"]})
    return settings


def key_names(members: Params) -> set[str]:
    return {
        name
        for host in members["hosts"]
        for kind in ("keys", "retiring_keys")
        for name in host[kind].values()
    }


def member_news(name: str, before: Params, after: Params) -> Iterator[str]:
    had, has = ({host["nqn"]: host for host in each["hosts"]} for each in (before, after))
    for nqn in had | has:
        if nqn not in has or nqn not in had:
            yield f'{"admit" if nqn in has else "refuse"} host {nqn}, of "{name}"'
        elif had[nqn] != has[nqn]:
            what = "keys" if had[nqn]["addresses"] == has[nqn]["addresses"] else "addresses"
            yield f'change the {what} of host {nqn}, of "{name}"'
    if local := differences(
        *({key: each[key] for key in ("uids", "local")} for each in (before, after))
    ):
        yield f'change tenant "{name}": {local}'


class Admission(NamedTuple):
    """Who may attach to a subsystem."""

    tenants: frozenset[str] = frozenset()
    guests: bool = False
    hosts: list[str] | None = None
    hidden: bool = False

    def within(self, other: "Admission") -> "Admission":
        limits = [set(each.hosts) for each in (self, other) if each.hosts is not None]
        hosts = sorted(set.intersection(*limits)) if limits else None
        return Admission(
            self.tenants & other.tenants, self.guests and other.guests, hosts, other.hidden
        )


class AccessSteps:
    def __init__(self, goal: Goal, observed: Observed) -> None:
        self.goal, self.observed = goal, observed
        self.tenants = {
            name: each
            for name, each in goal.tenants.items()
            if not observed.was_removed("tenant", name)
        }
        # Only a pass over everything can tell that guests are admitted nowhere.
        if GUEST in owned(observed.tenants) and (goal.scope or observed.rpc_admits(GUEST)):
            self.tenants.setdefault(GUEST, Tenant(name=GUEST))
        self.listeners = {each.address: listener_settings(each) for each in goal.config.listener}
        # By NQN, and kept up as steps are made.
        self.admitted = {
            nqn: Admission(
                observed.tenant_names(each["tenants"]),
                each["guests"],
                each["hosts"],
                each["hidden"],
            )
            for nqn, each in owned(observed.subsystems).items()
        }

    def _admit(self, nqn: str, narrowing: bool) -> Iterator[Step]:
        subsystem, had, wanted = (
            self.goal.subsystems.get(nqn),
            self.admitted.get(nqn, Admission()),
            Admission(),
        )
        if subsystem:
            names = frozenset(filter(self.tenants.__contains__, subsystem.tenants))
            wanted = Admission(
                names,
                subsystem.guests and GUEST in self.tenants,
                subsystem.hosts,
                subsystem.is_hidden,
            )
        if narrowing:
            wanted = wanted.within(had)
        if wanted == had:
            return
        news, where = [], f"subsystem {nqn}"
        if subsystem:
            volume = subsystem.volumes[0]
            who = [f'tenant "{name}"' for name in sorted(wanted.tenants ^ had.tenants)]
            who += ["any host"] * (wanted.guests != had.guests)
            who += ["some hosts"] * (wanted.hosts != had.hosts)
            verb = "refuse" if narrowing else "admit"
            news = [
                f'{verb} {each} at volume "{volume.name}"' for each in who if nqn in self.admitted
            ]
            where = key_of(volume, "tenants")
        self.admitted[nqn] = wanted
        params = wanted._asdict() | {"nqn": nqn, "tenants": list(wanted.tenants)}
        yield Step(
            "laneway_subsystem_set", params, where, news, nqn, {nqn} if not narrowing else set()
        )

    def revoke(self) -> Iterator[Step]:
        """First of all, so that nobody gets a right that neither file gives."""
        for nqn, facts in owned(self.observed.subsystems).items():
            others = [
                name
                for name in facts["namespaces"]
                if self.observed.volumes[name]["owner"] != AGENT
            ]
            subsystem = self.goal.subsystems.get(nqn)
            if not others and (not subsystem or subsystem.changed_labels(facts)):
                del self.admitted[nqn]
                yield Step("nvmf_delete_subsystem", {"nqn": nqn}, f"subsystem {nqn}")
            else:
                yield from self._admit(nqn, narrowing=True)
        for address, facts in owned(self.observed.listeners).items():
            settings, where = facts["settings"], f"listener {address}"
            if address not in self.listeners:
                place = {key: settings[key] for key in ("traddr", "trsvcid")}
                yield Step("laneway_listener_release", place, where, [f"remove {where}"])
            elif (strict := strictest(settings, self.listeners[address])) != settings:
                yield Step("laneway_listener_set", strict, where)

    def set_tenants(self) -> Iterator[Step]:
        for name, tenant in self.tenants.items():
            wanted, where = settings_of(tenant), key_of(tenant, "name")
            if not (facts := self.observed.tenants.get(name)):
                yield Step(
                    "laneway_tenant_create",
                    {"name": name} | wanted,
                    where,
                    [f'add tenant "{name}"'],
                    name,
                )
                continue
            had = {
                key: self.observed.as_owned("tenant", name, key, facts["settings"][key])
                for key in wanted
            }
            changed = {key: value for key, value in wanted.items() if value != had[key]}
            if facts["owner"] != AGENT and name not in self.goal.members:
                changed = {}  # guests keep what RPC gave them
            if changed or (facts["owner"] != AGENT and name == GUEST):
                news = [f'change tenant "{name}": {differences(had, had | changed)}'] * bool(
                    changed
                )
                yield Step("laneway_tenant_set", {"name": name} | changed, where, news, name)

    def set_policies(self) -> Iterator[Step]:
        for name, tenant in self.tenants.items():
            facts: Facts = self.observed.tenants.get(
                name, {"policy": None, "policy_is_current": True}
            )
            wanted, had = (
                policy_of(tenant),
                self.observed.as_owned("tenant", name, "policy", facts["policy"]),
            )
            # One whose volume RPC has removed cannot be given again, and allows nothing there.
            spans = tenant.policy.ranges or [] if tenant.policy else []
            is_stale = not facts["policy_is_current"] and had == facts["policy"]
            if wanted != had or (
                is_stale
                and not any(self.observed.was_removed("volume", span.volume) for span in spans)
            ):
                news = [f'change tenant "{name}": policy'] * (
                    wanted != had and name in self.observed.tenants
                )
                yield Step(
                    "laneway_tenant_set_policy",
                    {"name": name, "policy": wanted},
                    key_of(tenant, "policy"),
                    news,
                    name,
                )

    def set_members(self, failed: set[str]) -> Iterator[Step]:
        """A tenant whose policy or keys could not be set only loses members."""
        known_keys = set(self.observed.state["keys"])
        for name, tenant in self.tenants.items():
            nobody: Params = {"name": name, "hosts": [], "uids": [], "local": []}
            had = self.observed.tenants.get(name, {}).get("members") or nobody
            wanted, where = self.goal.members.get(name, nobody), key_of(tenant, "hosts")
            for key in sorted(key_names(wanted) - known_keys):
                yield Step(
                    "keyring_file_add_key",
                    {"name": key, "path": keys.path_of(key)},
                    where,
                    subject=name,
                )
                known_keys.add(key)
            if name in failed:
                wanted = nobody | {
                    key: [each for each in had[key] if each in wanted[key]]
                    for key in ("hosts", "uids", "local")
                }
            if wanted != had:
                news = list(member_news(name, had, wanted)) if name in self.observed.tenants else []
                yield Step("laneway_tenant_set_members", wanted, where, news, name)

    def set_listeners(self) -> Iterator[Step]:
        for number, (address, wanted) in enumerate(self.listeners.items(), start=1):
            had = owned(self.observed.listeners).get(address, {}).get("settings")
            if had != wanted:
                news = (
                    f"change listener {address}: {differences(had, wanted)}"
                    if had
                    else f"add listener {address}"
                )
                yield Step(
                    "laneway_listener_set",
                    wanted,
                    f"listener {number}: address",
                    [news],
                    may_wait=True,
                )

    def remove_leftovers(self) -> Iterator[Step]:
        for name in owned(self.observed.tenants).keys() - self.tenants.keys():
            yield Step(
                "laneway_tenant_delete",
                {"name": name},
                f'tenant "{name}"',
                [f'remove tenant "{name}"'],
            )
        wanted = {name for members in self.goal.members.values() for name in key_names(members)}
        for name, is_used in self.observed.state["keys"].items():
            if name.startswith(keys.OWN_PREFIX) and not is_used and name not in wanted:
                yield Step("keyring_file_remove_key", {"name": name}, "tenant: hosts")

    def admit(self, ready_nqns: set[str]) -> Iterator[Step]:
        for nqn in self.goal.subsystems:
            if nqn in ready_nqns or nqn in self.admitted:
                yield from self._admit(nqn, narrowing=False)
