"""The agent's standing work: keeps the ports' pipeline and a P4 device in step with the target."""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address

from finsy import P4Schema

from laneway.config.schema import Config
from laneway.config.values import Address
from laneway.errors import LanewayError, log
from laneway.p4 import plan, runtime, slot
from laneway.p4.device import Device, DeviceError, Key
from laneway.p4.in_target import TargetDevice
from laneway.p4.plan import Facts
from laneway.p4.reconcile import Reconciler
from laneway.p4.slot import Layout, Slot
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
            {Address(ip_address(at["traddr"]), int(at["trsvcid"])) for at in listeners if at},
            self.facts.flows,
        )
        return True


class Keeper:
    """Keeps one device."""

    def __init__(self, desired: Callable[[], Config], rpc: Rpc, layout: Layout) -> None:
        self.desired, self.config = desired, desired()
        self.layout = layout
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
        layout = self.layout
        reconciler = Reconciler(device, layout.config_tables + layout.flow_tables)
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
                    await reconciler.apply_meters(layout.meter, layout.meters(self.config, facts))
                wanted = layout.entries(self.config, facts)
                self.report(device.name, await reconciler.apply(wanted))
            await self.pause(POLL_INTERVAL_S)
        without_flows = replace(self.watch.facts, flows=[])
        if reread_at:
            await reconciler.apply(layout.entries(self.config, without_flows))

    async def run(self) -> None:
        await self.follow(TargetDevice(self.watch.rpc, "ports"))


class RuntimeKeeper(Keeper):
    program: P4Schema
    own_listeners: frozenset[Key] = frozenset()

    def report(self, name: str, problems: set[str]) -> None:
        if problems != self.problems:
            settings = self.config.p4.model_dump(mode="json", exclude_none=True)
            note = json.dumps({"settings": settings, "problems": sorted(problems)})
            notes.write(self.config.run_dir, notes.DEVICE, note)
        super().report(name, problems)

    async def check_slot(self, device: Device, own: Slot) -> None:
        """A slot is another target's if it has listeners, and none was ever this one's."""
        own.check_room(device)
        self.own_listeners |= {key for key, _ in own.listener_entries(self.watch.facts)}
        present = (await slot.listeners_by_slot(device)).get(own.number)
        if present and not present & self.own_listeners:
            raise DeviceError(
                f"slot {own.number} of {device.name} is another target's; choose another in [p4], "
                "or take it with `laneway p4 load`"
            )

    async def check_program(self, device: Device) -> None:
        """Loading empties every table, so it waits for a person if an entry is someone else's."""
        assert isinstance(device, runtime.RuntimeDevice)
        cookie = await device.read_program()
        if isinstance(self.layout, Slot):
            await self.check_slot(device, self.layout)
            return
        if cookie == self.program.p4cookie:
            return
        if slot.is_shared(device):
            raise DeviceError(f"{device.name} is shared by several targets; give slot in [p4]")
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
        keepers.append(Keeper(desired, rpc, plan.WholeDevice(wiring)))
    if config.p4.address:
        keepers.append(RuntimeKeeper(desired, rpc, slot.layout_of(config)))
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
