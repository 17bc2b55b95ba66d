"""The agent's standing work: takes up reloads, and tries again whatever is still missing."""

import json
from itertools import chain

from laneway.config.checks import check, key_of
from laneway.config.loading import load, refuse_if_any
from laneway.config.schema import Config
from laneway.daemon import obstacles, reload, roster
from laneway.daemon.desired import Desired
from laneway.daemon.goal import Goal, Scope, Sources
from laneway.daemon.observed import Observed
from laneway.daemon.reconciler import Report, Run
from laneway.daemon.step import differences
from laneway.errors import LanewayError, log
from laneway.machine import offloads
from laneway.machine.probe import Prober
from laneway.paths import reservations_folder
from laneway.pools.ceph.watcher import CephWatcher
from laneway.pools.watcher import Watcher
from laneway.rpc import Rpc
from laneway.state import claims, notes

RETRY_INTERVAL_S = 1
RELOAD_PATIENCE_S = 10
POOL_PATIENCE_S = 3
# The agent itself acts on these keys of a tenant.
AGENT_KEYS = {"quota", "local_memory", "subnets", "vlans", "dscp", "wire_rate", "wire_burst"}


def agent_news(old: Config, new: Config) -> list[str]:
    before = {
        tenant.name: tenant.model_dump(mode="json", include=AGENT_KEYS) for tenant in old.tenant
    }
    pools = [f'remove pool "{each.name}"' for each in old.pool if each not in new.pool]
    pools += [f'add pool "{each.name}"' for each in new.pool if each not in old.pool]
    return pools + [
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
        self.sources, self.claims_descriptor = Sources(desired), claims_descriptor
        self.prober = Prober()
        reservations_folder(desired.config.state_dir).mkdir(mode=0o700, exist_ok=True)
        self.unfinished: list[str] | None = None
        self.news_counts: tuple[int, int] | None = None  # when all was last looked at
        self.troubled: set[str] | None = None

    @property
    def desired(self) -> Desired:
        return self.sources.desired

    def open_pools(self) -> None:
        catalog = self.sources.catalog
        self.sources.registry.file_tenants = self.desired.tenants.keys()
        for pool in (new := catalog.adopt(self.desired.config)):
            if pool.table.rbd:
                CephWatcher(catalog, self.sources.registry, pool)
            else:
                Watcher(catalog, pool)
        catalog.await_looks(new, POOL_PATIENCE_S)

    def settle_tenants(self, leaving: set[str]) -> None:
        """The file's take the place of commands'. A token must not outlive its tenant."""
        registry = self.sources.registry
        replaced = registry.tenants.keys() & self.desired.tenants.keys()
        tokens = registry.token_names_of(replaced | leaving)
        if any(("token", name) in registry.copies for name in registry.token_names_of(leaving)):
            try:
                with roster.changing(self.sources) as shared:
                    shared.drop(set(), registry.token_names_of(leaving))
            except LanewayError as error:
                log(f"the tokens of a tenant that has left are still in Ceph; revoke them: {error}")
        registry.drop(replaced, tokens)

    def _count_news(self, rpc: Rpc) -> tuple[int, int]:
        rpc.envelope = {}
        return rpc.call("laneway_get_news_count"), self.sources.catalog.news_count

    def converge(self, run: Run, patience_s: float) -> Report:
        """Logs each thing that is left once, for as long as it holds."""
        catalog, news_counts = self.sources.catalog, self._count_news(run.rpc)
        folders = {pool: pool.folder for pool in catalog.pools.values()}
        catalog.has_other_space, self.troubled = False, None
        report = run.converge(patience_s)
        report.waiting += catalog.troubles()
        log(*(line for line in report.unfinished if line not in (self.unfinished or ())))
        if report.unfinished != self.unfinished:
            notes.write(self.desired.config.run_dir, notes.WAITING, json.dumps(report.unfinished))
        self.unfinished, self.troubled = report.unfinished, report.troubled
        if not run.scope:
            self.news_counts = news_counts
        for pool, folder in (
            folders.items() if not run.scope and report.troubled is not None else ()
        ):
            if folder and pool.folder is folder and not pool.may_sweep:
                pool.may_sweep = True
                pool.wake.set()
        return report

    def retry(self, rpc: Rpc) -> None:
        scope = None
        if self.troubled is not None and self._count_news(rpc) == self.news_counts:
            if not (self.unfinished or self.troubled or self.sources.catalog.has_other_space):
                return
            scope = Scope(frozenset(self.troubled))
        log(*self.converge(Run(rpc, self.prober, self.sources, scope=scope), 0).news)

    def _accept(self, new: Desired) -> None:
        leaving = self.desired.tenants.keys() - new.tenants.keys()
        try:
            refuse_if_any(new.path, claims.claim(self.claims_descriptor, new.config))
            new.write()
            with self.sources.reconciling:
                self.sources.desired, self.troubled = new, None
        finally:
            claims.release_all_but(self.claims_descriptor, self.desired.config)
        self.settle_tenants(leaving)
        self.open_pools()

    def reload(self, rpc: Rpc, request: reload.Request) -> reload.Reply:
        old = self.desired
        if request.path and not request.path.samefile(old.path):
            raise LanewayError(f"the target in {old.config.run_dir} serves {old.path.absolute()}")
        config, is_whole = load(old.path), not request.only_policies
        new = Desired.of(old.path, config, old.identity) if is_whole else with_policies(old, config)
        run = Run(rpc, self.prober, self.sources, is_reload=is_whole, force=request.force)
        if is_whole:
            run.examine()
        observed, news = as_if_restored(run.observe()) if is_whole else (run.observe(), [])
        self.sources.registry.read()  # another target may share it
        goal = Goal(self.sources, new, None)
        problems = (
            obstacles.restarts(old, new, observed),
            obstacles.clashes(goal, observed),
            self.sources.clashes(new, request.force),
            () if request.force else obstacles.cut_offs(goal, observed),
            () if request.force else obstacles.vhost_cut_offs(goal, observed),
        )
        refuse_if_any(new.path, chain(*problems, offloads.check(new.config)))
        refuse_if_any(
            new.path,
            obstacles.storage_mistakes(new, observed, run.records(), self.prober, request.force),
        )
        news += agent_news(old.config, new.config)
        if request.dry_run:
            return reload.Reply(changes=run.foresee(goal, observed) + news)
        self._accept(new)
        run.call("laneway_set_changing", changing=True, restore=is_whole)
        report = self.converge(run, RELOAD_PATIENCE_S)
        changes = [*report.news, *news]
        log(*(f"reload: {change}" for change in changes or ["nothing changed"]))
        return reload.Reply(changes=changes, unfinished=report.unfinished)
