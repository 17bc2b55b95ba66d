"""The agent's standing work: keeps the ports' pipeline and a P4 device in step with the target."""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from finsy import P4Schema

from laneway.config.schema import Config
from laneway.errors import LanewayError, log
from laneway.p4 import plan, runtime
from laneway.p4.device import Device, DeviceError
from laneway.p4.in_target import TargetDevice
from laneway.p4.plan import Facts, Wiring
from laneway.p4.reconcile import Reconciler
from laneway.rpc import Rpc
from laneway.state import notes

POLL_INTERVAL_S = 0.05
RECONNECT_INTERVAL_S = 0.5
REREAD_INTERVAL_S = 10  # to mend what was changed behind our back
FIRST_ATTEMPT_S = 5
FAREWELL_S = 2


class TargetWatch:
    """The target's facts, fetched again only when they have changed."""

    def __init__(self, rpc: Rpc) -> None:
        self.rpc = rpc
        self.digest: int | None = None
        self.versions: tuple[int, int] | None = None
        self.facts = Facts({}, {}, {}, set())

    def _actions(self, table: str) -> dict[int, str]:
        entries = self.rpc.call("laneway_p4_get_entries", table=table)
        return {entry["key"][0]: entry["action"] for entry in entries}

    def refresh(self, everything: bool) -> bool:
        """True if anything may have changed."""
        news = self.rpc.call("laneway_get_flows", unless_digest=self.digest)
        self.digest = news["digest"]
        if "flows" in news:
            self.facts = replace(self.facts, flows=news["flows"])
        versions = news["tables_version"], news["listeners_version"]
        if not everything and versions == self.versions:
            return "flows" in news
        self.versions = versions
        tenants = self.rpc.call("laneway_get_status")["tenants"]
        listeners = self.rpc.call("laneway_local_get_offers", name="", uid=0)["listeners"]
        self.facts = Facts(
            {tenant["name"]: tenant["number"] for tenant in tenants},
            self._actions("tenant_lane"),
            self._actions("coalescing"),
            {int(place["trsvcid"]) for place in listeners if place},
            self.facts.flows,
        )
        return True


class Keeper:
    """Keeps one device."""

    def __init__(self, desired: Callable[[], Config], rpc: Rpc, wiring: Wiring) -> None:
        self.desired, self.config = desired, desired()
        self.wiring = wiring
        self.watch = TargetWatch(rpc)
        self.stopping = asyncio.Event()
        self.has_tried = asyncio.Event()
        self.problems: set[str] | None = None

    def report(self, name: str, problems: set[str]) -> None:
        """Says each thing once, for as long as it holds."""
        news = problems - (self.problems or set())
        if not problems and self.problems != problems:
            news = {f"{name} is in step"}
        log(*sorted(news))
        self.problems = problems
        self.has_tried.set()

    async def pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), seconds)

    async def check_program(self, device: Device) -> None:
        pass

    async def follow(self, device: Device) -> None:
        """Returns when it or the target stops, having taken the connections' entries away."""
        reconciler = Reconciler(device, plan.CONFIG_TABLES + plan.FLOW_TABLES)
        reread_at = 0.0
        while not self.stopping.is_set():
            rereading = time.monotonic() >= reread_at or self.config is not self.desired()
            self.config = self.desired()
            before = self.watch.facts
            try:
                changed = self.watch.refresh(everything=rereading)
            except LanewayError:
                self.stopping.set()  # the target has ended, and its connections with it
                break
            if changed:
                facts = self.watch.facts
                # The target may take up a reload later than this does.
                if rereading or facts.numbers != before.numbers:
                    reread_at = time.monotonic() + REREAD_INTERVAL_S
                    await self.check_program(device)
                    await reconciler.read()
                    await reconciler.apply_meters(plan.meters(self.config, facts))
                wanted = plan.entries(self.config, facts, self.wiring)
                self.report(device.name, await reconciler.apply(wanted))
            await self.pause(POLL_INTERVAL_S)
        without_flows = replace(self.watch.facts, flows=[])
        if reread_at:
            await reconciler.apply(plan.entries(self.config, without_flows, self.wiring))

    async def run(self) -> None:
        await self.follow(TargetDevice(self.watch.rpc, "ports"))


class RuntimeKeeper(Keeper):
    program: P4Schema

    def report(self, name: str, problems: set[str]) -> None:
        if problems != self.problems:
            settings = self.config.p4.model_dump(mode="json", exclude_none=True)
            note = json.dumps({"settings": settings, "problems": sorted(problems)})
            notes.write(self.config.run_dir, notes.DEVICE, note)
        super().report(name, problems)

    async def check_program(self, device: Device) -> None:
        """Loading empties every table, so it waits for a person if an entry is someone else's."""
        assert isinstance(device, runtime.RuntimeDevice)
        cookie = await device.read_program()
        if cookie == self.program.p4cookie:
            return
        for table in device.schema.tables if cookie is not None else ():
            entries = (await device.read_table(table.alias)).values()
            if not table.is_const and not all(entry.ours for entry in entries):
                raise DeviceError(
                    f"{device.name} runs another program, and table {table.alias} has entries "
                    "that laneway did not make; `laneway p4 load` replaces both"
                )
        await device.load_program(self.program)

    async def _run_once(self) -> None:
        async with runtime.connect(self.config.p4) as device:
            await device.become_primary()
            self.program = runtime.program_of(self.config.p4)
            async with asyncio.TaskGroup() as tasks:
                holding = tasks.create_task(device.hold_primary())
                await self.follow(device)
                holding.cancel()

    async def run(self) -> None:
        while not self.stopping.is_set():
            try:
                await self._run_once()
            except* DeviceError as errors:
                self.report("", {str(errors.exceptions[0])})
            await self.pause(RECONNECT_INTERVAL_S)


async def keep(desired: Callable[[], Config], announce: Callable[[], None]) -> None:
    """Until standard input ends. A device that is away delays the announcement only briefly."""
    config = desired()
    rpc = Rpc(config.run_dir)
    keepers: list[Keeper] = []
    if (wiring := plan.own_wiring(config)).links:
        keepers.append(Keeper(desired, rpc, wiring))
    if config.p4.address:
        keepers.append(RuntimeKeeper(desired, rpc, plan.device_wiring(config)))
    input_ended = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_reader(sys.stdin, input_ended.set)
    try:
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(keeper.run()) for keeper in keepers]
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_ATTEMPT_S):
                    for keeper in keepers:
                        await keeper.has_tried.wait()
            announce()
            await input_ended.wait()
            loop.remove_reader(sys.stdin)
            for keeper in keepers:
                keeper.stopping.set()
            for task in (await asyncio.wait(running, timeout=FAREWELL_S))[1]:
                task.cancel()
    except* LanewayError as errors:
        raise errors.exceptions[0] from None
