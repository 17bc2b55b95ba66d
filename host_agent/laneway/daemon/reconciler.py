"""Brings the target to the desired state, from what the target reports now.

A pass remembers nothing of earlier ones, so whatever failed, timed out or was cut off is found
again. It is safe to run at any time.
"""

import errno
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from laneway.config.checks import Problem
from laneway.daemon import storage
from laneway.daemon.access_steps import AccessSteps
from laneway.daemon.desired import Desired
from laneway.daemon.goal import MAX_SCOPE, Goal, Scope, Sources
from laneway.daemon.observed import AGENT, Facts, Observed
from laneway.daemon.step import Step
from laneway.daemon.vhost_steps import VhostSteps
from laneway.daemon.volume_steps import VolumeSteps, where_of
from laneway.machine.probe import Prober
from laneway.rpc import Rpc, RpcError
from laneway.state.records import Records
from laneway.state.verdicts import Judge, WithheldError, remedies

MAX_PASSES = 12  # besides those that only wait. Replacing an open volume takes the most: five
PAUSE_S = 0.5  # the longest between two passes, while the target is still busy
EXAMINING_S = 0.2
LISTEN_REMEDIES = {
    -errno.EADDRINUSE: "; stop what is listening there, or choose another port",
    -errno.EADDRNOTAVAIL: "; use an address of this machine",
    -errno.EACCES: "; choose a port from 1024 up",
}
# A call of these kinds that succeeds has only begun, so one run tries it only once.
SLOW_METHODS = "_create", "_grow", "laneway_bdev_set"


@dataclass
class Report:
    news: dict[str, None] = field(default_factory=dict)  # what was done, in order
    mistakes: list[Problem] = field(default_factory=list)  # that would keep a target from starting
    waiting: list[Problem] = field(default_factory=list)
    failures: dict[str, None] = field(default_factory=dict)  # that no retry will find again
    error_codes: list[int] = field(default_factory=list)
    troubled: set[str] | None = None  # the volumes that are left, or None if anything may be

    @property
    def unfinished(self) -> list[str]:
        problems = (": ".join(filter(None, problem)) for problem in self.mistakes + self.waiting)
        return [*dict.fromkeys(problems), *self.failures]


class Run:
    """Passes, one after another, for one reload or one retry."""

    def __init__(
        self,
        rpc: Rpc,
        prober: Prober,
        sources: Sources,
        *,
        scope: Scope | None = None,
        is_reload: bool = False,
        force: bool = False,
        opens: bool = True,
    ) -> None:
        self.rpc, self.prober, self.sources = rpc, prober, sources
        self.scope = scope if scope and len(scope.volumes) <= MAX_SCOPE else None
        self.failed_volumes: set[str] = set()
        self.is_reload, self.force, self.opens = is_reload, force, opens
        self.report = Report()
        self.begun: dict[tuple[str, str], Step] = {}  # the slow steps, by method and volume
        self.began_s = time.monotonic()
        self.version: int | None = None

    @property
    def desired(self) -> Desired:
        return self.sources.desired

    def call(self, method: str, /, *descriptors: int, **params: object) -> object:
        # No call waits for a disk, except that a key must be read before it can be used.
        self.rpc.envelope = {"owner": AGENT, "wait": method == "keyring_file_add_key"}
        return self.rpc.call(method, *descriptors, **params)

    def _concerns(self, pending: list[Facts]) -> list[Facts]:
        return [each for each in pending if not self.scope or each["volume"] in self.scope.volumes]

    def observe(self, selection: Facts | None = None) -> Observed:
        self.rpc.envelope = {"owner": AGENT}
        observed = Observed(self.rpc.call("laneway_get_state", only=selection))
        observed.state["pending"] = self._concerns(observed.state["pending"])
        self.version = observed.state["version"]
        for failure in observed.state["failures"]:
            for (_, name), step in self.begun.items():
                if name == failure["volume"]:
                    for line in step.news:
                        self.report.news.pop(line, None)
            facts = observed.volumes.get(failure["volume"])
            if not facts or facts["is_open"] or failure["text"].startswith("cannot flush"):
                self.report.failures[failure["text"]] = None
                self.failed_volumes.add(failure["volume"] or "")
        return observed

    def records(self) -> Records:
        return Records(self.desired.config.state_dir, self.desired.path, self.desired.identity)

    def _open_steps(self, volumes: VolumeSteps) -> Iterator[Step]:
        tried = {name for method, name in self.begun if method.endswith("_create")}
        unavailable = []
        for volume in (each for each in volumes.unavailable() if each.name not in tried):
            if volume.name in volumes.goal.pools:
                yield from volumes.open_in_pool(volume)
            else:
                unavailable.append(volume)
        if self.scope and not volumes.volumes.keys() & self.desired.volumes.keys():
            return
        records = volumes.records()
        self._note_records(records, volumes)
        judge = Judge(records, self.desired.config.volume, self.force)
        verdicts = storage.judge_all(judge, self.prober, unavailable)
        storage.commit(records, self.prober, unavailable, verdicts)
        for volume in unavailable:
            if isinstance(verdict := verdicts.get(volume.name), WithheldError):
                self.report.waiting.append(verdict.problem(volume))
            yield from volumes.open(volume, verdict)

    def _steps(
        self, goal: Goal, observed: Observed, failed: set[str], pretends: bool
    ) -> Iterator[Step]:
        """Access is taken away before anything waits on a disk, and given last."""
        access, volumes = (
            AccessSteps(goal, observed),
            VolumeSteps(goal, observed, cache(self.records)),
        )
        vhosts = VhostSteps(goal, observed)
        yield from vhosts.remove()
        yield from access.revoke()
        yield from volumes.keep_free()
        yield from volumes.release()
        yield from (removals := list(volumes.remove()))
        yield from access.set_tenants()
        yield from volumes.declare()
        yield from access.set_policies()
        yield from access.set_members(failed)
        yield from access.set_listeners()
        yield from access.remove_leftovers()
        yield from volumes.change(may_grow=self.is_reload)
        if removals and not pretends:
            return  # what they held may be wanted by another
        if self.opens and not pretends:
            yield from self._open_steps(volumes)
        ready_nqns: set[str] = set()
        is_overdue = time.monotonic() > self.began_s + PAUSE_S
        yield from volumes.add_namespaces(set(access.admitted), ready_nqns, is_overdue)
        yield from access.admit(ready_nqns)
        yield from vhosts.add()

    def _note_records(self, records: Records, volumes: VolumeSteps) -> None:
        records.retire_all_but(self.desired.stored_names)
        for name, facts in volumes.own.items():
            if (
                name in volumes.volumes
                and name in self.desired.volumes
                and (record := records.current.get(name))
            ):
                storage.note_served(records, record, volumes.volumes[name], facts)

    def _take(self, step: Step, failed: set[str]) -> bool:
        slow_key = step.method, step.params.get("name", "")
        is_slow = step.may_wait and step.method.endswith(SLOW_METHODS)
        if not failed.isdisjoint(step.needs) or (is_slow and slow_key in self.begun):
            return False
        if is_slow:
            self.begun[slow_key] = step
        try:
            with step.around() as descriptors:
                self.call(step.method, *descriptors, **step.params)
        except OSError as error:
            self.report.waiting.append((step.where, f"cannot be made: {error.strerror}"))
            return False
        except RpcError as error:
            failed.add(step.subject)
            remedy = LISTEN_REMEDIES.get(error.code, "") * (step.method == "laneway_listener_set")
            if is_slow:
                self.report.failures[f"{step.where}: {error}"] = None
                self.failed_volumes.add(slow_key[1])
            else:
                (self.report.waiting if step.may_wait else self.report.mistakes).append(
                    (step.where, f"{error}{remedy}")
                )
            self.report.error_codes.append(error.code)
            return False
        for line in step.news:
            if step.implied_by not in self.report.news:
                self.report.news[line] = None
        return True

    def _pass(self) -> bool:
        """True if another may get further."""
        report, failed, took_any = self.report, set[str](), False
        with self.sources.reconciling:
            goal = Goal(self.sources, self.desired, self.scope)
            observed = self.observe(goal.selection())
            goal.include(
                observed.volumes if self.scope else (), observed.tenants if self.scope else ()
            )
            report.mistakes, report.waiting, report.error_codes = [], [], []
            for step in self._steps(goal, observed, failed, pretends=False):
                took_any |= self._take(step, failed)
            if not took_any and observed.state["changing"] and not self.scope:
                self.call("laneway_set_changing", changing=False)
        self._note_waiting(goal, observed)
        pending = {each["volume"] for each in observed.state["pending"]}
        left = {
            name
            for name, facts in observed.volumes.items()
            if name in goal.volumes and (not facts["available"] or facts["is_held"])
        }
        is_local = not (took_any or report.mistakes or None in pending)
        report.troubled = left | pending | self.failed_volumes if is_local else None
        return took_any or bool(pending)

    def _note_waiting(self, goal: Goal, observed: Observed) -> None:
        waiting = self.report.waiting
        told = {where.rpartition(": ")[0] for where, _ in waiting}
        for name, volume in goal.volumes.items() if self.opens else ():
            facts, pool = observed.volumes.get(name), goal.pools.get(name)
            if (
                facts
                and name not in goal.steered
                and (not pool or pool.is_available)
                and not facts["available"]
                and not facts["is_busy"]
                and f'volume "{name}"' not in told
            ):
                hint = f"; {remedies(self.desired.path.absolute(), name)}" * facts[
                    "reason"
                ].endswith("served before")
                waiting.append((where_of(volume), facts["reason"] + hint))
        waiting += [("", f"waiting for {each['text']}") for each in observed.state["pending"]]

    def await_operations(self, deadline_s: float) -> None:
        pause_s = 0.0005
        while (
            self._concerns(self.rpc.call("laneway_get_pending")) and time.monotonic() < deadline_s
        ):
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.05)

    def examine(self) -> None:
        """Has the target look at its disks now, and waits for those that answer at once."""
        self.call("laneway_bdev_examine")
        deadline_s = time.monotonic() + EXAMINING_S
        while {"volume": None, "text": "a disk to answer"} in self.rpc.call(
            "laneway_get_pending"
        ) and time.monotonic() < deadline_s:
            time.sleep(0.002)

    def converge(self, patience_s: float) -> Report:
        """Goes on while there is progress, and waits that long for the target's disks."""
        deadline_s = time.monotonic() + patience_s
        for _ in range(MAX_PASSES + int(patience_s / PAUSE_S)):
            version = self.version
            if not self._pass() or (time.monotonic() > deadline_s and self.version == version):
                break
            self.await_operations(
                min(max(deadline_s, time.monotonic() + 0.05), time.monotonic() + PAUSE_S)
            )
        return self.report

    def set_listeners(self) -> Report:
        for step in AccessSteps(
            Goal(self.sources, self.desired, Scope()), self.observe()
        ).set_listeners():
            self._take(step, set())
        return self.report

    def foresee(self, goal: Goal, observed: Observed) -> list[str]:
        """What the first pass would do."""
        steps = self._steps(goal, observed, set(), pretends=True)
        return list(dict.fromkeys(line for step in steps for line in step.news))
