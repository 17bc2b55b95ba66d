"""What makes a running target refuse a file, before any of it is taken up."""

from collections import defaultdict
from collections.abc import Iterator

from laneway.config.checks import Problem, key_of
from laneway.config.schema import Volume
from laneway.config.values import GUEST
from laneway.daemon import creation, storage
from laneway.daemon.desired import Desired
from laneway.daemon.goal import Goal
from laneway.daemon.observed import AGENT, Facts, Observed, owned
from laneway.daemon.vhost_steps import VhostSteps
from laneway.machine.probe import Prober
from laneway.state import identity
from laneway.state.records import Records
from laneway.state.verdicts import Judge, WithheldError

LIVE_KEYS = "listener", "volume", "pool", "tenant", "vhost"
RESTART = "needs a restart to change"


def changed_identifiers(volume: Volume, new: Desired, observed: Observed) -> Iterator[str]:
    if (
        not (had := observed.namespaces.get(volume.name))
        or observed.subsystems[had["nqn"]]["owner"] != AGENT
    ):
        return
    wanted = {"nqn": identity.nqn_of(volume, new.identity), "nsid": volume.nsid or 1}
    wanted |= {key: str(value) for key in ("uuid", "nguid") if (value := getattr(volume, key))}
    yield from (key for key, value in wanted.items() if had[key] != value)


def restarts(old: Desired, new: Desired, observed: Observed) -> Iterator[Problem]:
    for key, value in new.config:
        if key not in LIVE_KEYS and value != getattr(old.config, key):
            yield key, RESTART
    if new.config.spdk_config == old.config.spdk_config and new.saved_digest != old.saved_digest:
        yield "spdk_config", RESTART
    for nqn, subsystem in new.subsystems.items():
        served = observed.subsystems.get(nqn)
        labels = subsystem.changed_labels(served) if served and served["owner"] == AGENT else []
        for volume in subsystem.volumes:
            facts = observed.volumes.get(volume.name)
            if facts and facts["owner"] == AGENT and facts["available"]:
                keys = [
                    *creation.changed_keys(volume, new.config, facts),
                    *changed_identifiers(volume, new, observed),
                    *labels,
                ]
                yield from ((key_of(volume, key), RESTART) for key in keys)


def clashes(new: Goal, observed: Observed) -> Iterator[Problem]:
    def is_rpcs(objects: dict[str, Facts], key: str) -> bool:
        return key in objects and objects[key]["owner"] != AGENT

    holders = {
        (key, namespace[key]): name
        for name, namespace in observed.namespaces.items()
        if name in new.volumes or is_rpcs(observed.volumes, name)
        for key in ("uuid", "nguid")
    }
    for nqn, subsystem in new.subsystems.items():
        for volume in (each for each in subsystem.volumes if each.name not in new.pools):
            for key, value in ("uuid", volume.uuid), ("nguid", volume.nguid or volume.uuid):
                if (holder := holders.get((key, str(value)), volume.name)) != volume.name:
                    yield key_of(volume, key), f'volume "{holder}" has that {key}; choose another'
            if is_rpcs(observed.volumes, volume.name):
                yield key_of(volume, "name"), "is that of a volume that RPC made; rename one"
            if is_rpcs(observed.subsystems, nqn):
                yield key_of(volume, "nqn"), "is that of a subsystem that RPC made; change one"
    for tenant in new.config.tenant:
        if is_rpcs(observed.tenants, tenant.name) and tenant.name != GUEST:
            yield key_of(tenant, "name"), "is that of a tenant that RPC made; rename one"
    for name in owned(observed.tenants).keys() - new.tenants.keys() - {GUEST}:
        if admitting := observed.rpc_admits(name):
            yield (
                f'tenant "{name}"',
                f"RPC has given it a host or a right in {admitting}; remove that",
            )


def vhost_cut_offs(new: Goal, observed: Observed) -> Iterator[Problem]:
    for step in VhostSteps(new, observed).remove():
        if guest := observed.state["vhost"][step.params["socket"]]["guest"]:
            yield step.where, f"a guest ({guest}) is using it; stop that VM, or use --force"


def cut_offs(new: Goal, observed: Observed) -> Iterator[Problem]:
    remedy = "to remove it anyway, use --force"
    for name in sorted(owned(observed.volumes).keys() - new.volumes.keys()):
        if (
            name in observed.namespaces
            and observed.subsystems[observed.namespaces[name]["nqn"]]["attached"]
        ):
            yield f'volume "{name}"', f"has a host attached; {remedy}"
    staying = {listener.address for listener in new.config.listener}
    leaving = {
        facts["index"]: address
        for address, facts in owned(observed.listeners).items()
        if address not in staying
    }
    paths: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for nqn, subsystem in owned(observed.subsystems).items() if leaving else ():
        for controller in subsystem["attached"]:
            paths[nqn, controller["host"]].add(controller["listener"])
    cut = {
        leaving[min(indexes)]: host
        for (_, host), indexes in paths.items()
        if indexes <= leaving.keys()
    }
    for address, host in cut.items():
        yield f"listener {address}", f"is the only one that host {host} is attached by; {remedy}"


def storage_mistakes(
    new: Desired, observed: Observed, records: Records, prober: Prober, force: bool
) -> Iterator[Problem]:
    judge, served = Judge(records, new.config.volume, force), []
    for name, volume in new.volumes.items():
        facts = observed.volumes.get(name)
        if facts and facts["available"]:
            judge.users[facts["backing"]] = volume
            if (
                volume.path
                and facts["space"] == "reserved"
                and (volume.size or 0) > facts["size_bytes"]
            ):
                served.append(volume)
    found = prober.look((volume.path for volume in served if volume.path), storage.PATIENCE_S)
    for volume in served:
        try:
            if volume.path in found:
                judge.check_space(volume, found[volume.path])
        except WithheldError as error:
            yield error.problem(volume)
    coming = [
        volume
        for name, volume in new.volumes.items()
        if not observed.volumes.get(name, {}).get("available")
    ]
    for name, verdict in storage.judge_all(judge, prober, coming).items():
        # One that the target already waits for must not stand in the way of other changes.
        if (
            isinstance(verdict, WithheldError)
            and verdict.kind != "state"
            and name not in observed.volumes
        ):
            yield verdict.problem(new.volumes[name])
