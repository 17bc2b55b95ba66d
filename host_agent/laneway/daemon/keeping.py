"""The agent's standing work: takes up reloads, and tries again whatever is still missing."""

import json
from itertools import chain

from laneway.config.checks import check, key_of
from laneway.config.loading import load, refuse_if_any
from laneway.config.schema import Config
from laneway.daemon import obstacles, reload
from laneway.daemon.access_steps import differences
from laneway.daemon.desired import Desired
from laneway.daemon.observed import Observed
from laneway.daemon.reconciler import Report, Run
from laneway.errors import LanewayError, log
from laneway.machine import offloads
from laneway.machine.probe import Prober
from laneway.rpc import Rpc
from laneway.state import claims, notes

RETRY_INTERVAL_S = 1
RELOAD_PATIENCE_S = 10
# The agent itself acts on these keys of a tenant.
AGENT_KEYS = {"local_memory", "subnets", "vlans", "dscp", "wire_rate", "wire_burst"}


def agent_news(old: Config, new: Config) -> list[str]:
    before = {
        tenant.name: tenant.model_dump(mode="json", include=AGENT_KEYS) for tenant in old.tenant
    }
    return [
        f'change tenant "{tenant.name}": {text}'
        for tenant in new.tenant
        if tenant.name in before
        and (
            text := differences(
                before[tenant.name], tenant.model_dump(mode="json", include=AGENT_KEYS)
            )
        )
    ]


def with_policies(desired: Desired, new: Config) -> Desired:
    """The accepted file, but for its tenants' policies."""
    policies = {tenant.name: tenant.policy for tenant in new.tenant}
    problem = "is new to the running target; run `laneway reload`, or restart, to add a tenant"
    refuse_if_any(
        desired.path,
        ((key_of(t, "name"), problem) for t in new.tenant if t.name not in desired.members),
    )
    tenants = [
        t.model_copy(update={"policy": policies.get(t.name, t.policy)})
        for t in desired.config.tenant
    ]
    config = desired.config.model_copy(update={"tenant": tenants})
    refuse_if_any(desired.path, check(config))
    return Desired.model_validate(dict(desired) | {"config": config})


def as_if_restored(observed: Observed) -> tuple[Observed, list[str]]:
    """Without RPC's removals, and what it would be to undo those that no step undoes."""
    taken = [
        each
        for each in observed.state["overrides"]
        if each["replaced"] is True and each["kind"] == "subsystem"
    ]
    kept = [each for each in observed.state["overrides"] if each["key"] != "removed"]
    return Observed(observed.state | {"overrides": kept}), [
        f"restore {each['key']} at {each['name']}" for each in taken
    ]


class TargetKeeper:
    def __init__(self, desired: Desired, claims_descriptor: int) -> None:
        self.desired, self.claims_descriptor = desired, claims_descriptor
        self.prober = Prober()
        self.unfinished: list[str] = []
        self.settled_version: int | None = None  # of the target's state, if nothing is missing

    def note(self, run: Run) -> Report:
        """Logs each thing once, for as long as it holds."""
        unfinished = run.report.unfinished
        log(*(line for line in unfinished if line not in self.unfinished))
        if unfinished != self.unfinished or self.settled_version is None:
            notes.write(self.desired.config.run_dir, notes.WAITING, json.dumps(unfinished))
        self.unfinished = unfinished
        self.settled_version = -1 if unfinished else run.version
        return run.report

    def retry(self, rpc: Rpc) -> None:
        rpc.envelope = {}
        if self.unfinished or rpc.call("laneway_get_state", unless_version=self.settled_version):
            run = Run(rpc, self.prober, self.desired)
            run.converge(0)
            log(*self.note(run).news)

    def _accept(self, new: Desired) -> None:
        try:
            refuse_if_any(new.path, claims.claim(self.claims_descriptor, new.config))
            new.write()
            self.desired, self.settled_version = new, None
        finally:
            claims.release_all_but(self.claims_descriptor, self.desired.config)

    def reload(self, rpc: Rpc, request: reload.Request) -> reload.Reply:
        old = self.desired
        if request.path and not request.path.samefile(old.path):
            raise LanewayError(f"the target in {old.config.run_dir} serves {old.path.absolute()}")
        config, is_whole = load(old.path), not request.only_policies
        new = Desired.of(old.path, config, old.identity) if is_whole else with_policies(old, config)
        run = Run(rpc, self.prober, new, is_reload=is_whole, force=request.force)
        if is_whole:
            run.examine()
        observed, news = as_if_restored(run.observe()) if is_whole else (run.observe(), [])
        problems = (
            obstacles.restarts(old, new, observed),
            obstacles.clashes(new, observed),
            () if request.force else obstacles.cut_offs(new, observed),
        )
        refuse_if_any(new.path, chain(*problems, offloads.check(new.config)))
        refuse_if_any(
            new.path,
            obstacles.storage_mistakes(new, observed, run.records(), self.prober, request.force),
        )
        news += agent_news(old.config, new.config)
        if request.dry_run:
            return reload.Reply(changes=run.foresee(observed) + news)
        self._accept(new)
        run.call("laneway_set_changing", changing=True, restore=is_whole)
        changes = [*run.converge(RELOAD_PATIENCE_S).news, *news]
        log(*(f"reload: {change}" for change in changes or ["nothing changed"]))
        return reload.Reply(changes=changes, unfinished=self.note(run).unfinished)
