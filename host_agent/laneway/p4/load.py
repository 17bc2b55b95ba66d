"""`laneway p4 load` and `laneway p4 switch`: each sets a device up, once."""

from finsy import P4Schema

from laneway.config.schema import P4, Config
from laneway.p4 import plan, runtime, slot
from laneway.p4.device import DeviceError, built_in_schema
from laneway.p4.reconcile import Reconciler
from laneway.p4.slot import Slot

FLOOD_GROUP = 1  # as in p4/switch.p4


async def put_program(device: runtime.RuntimeDevice, program: P4Schema) -> str:
    if await device.read_program() == program.p4cookie:
        return "already had"
    if slot.is_shared(device) and (slots := await slot.listeners_by_slot(device)):
        raise DeviceError(
            f"{device.name} is shared, and another program would cut off its targets (slots "
            f"{', '.join(map(str, sorted(slots)))}); give slot in [p4], or restart the device"
        )
    await device.load_program(program)
    return "loaded"


def describe_wiring(wiring: plan.Wiring) -> list[str]:
    lines = []
    for link in wiring.links:
        apart = f" (latency lane: {link.latency_port})" * (link.latency_port != link.target_port)
        lines.append(f"  hosts on port {link.host_port}, target on {link.target_port}{apart}")
    if wiring.engine_port:
        lines.append(f"  PDU engine on port {wiring.engine_port}")
    return lines


async def load(config: Config) -> list[str]:
    """Returns lines that say what the device now does."""
    program = runtime.program_of(config.p4)
    facts, layout = plan.facts_from(config), slot.layout_of(config)
    entries = layout.entries(config, facts)
    async with runtime.connect(config.p4) as device:
        await device.become_primary()
        if isinstance(layout, Slot):
            await device.read_program()
            layout.check_room(device)
            subject, details = f"slot {layout.number}", []
        else:
            subject = f"{await put_program(device, program)} the program, and"
            details = describe_wiring(layout.wiring)
        reconciler = Reconciler(device, layout.config_tables)
        await reconciler.read()
        await reconciler.apply_meters(layout.meter, layout.meters(config, facts))
        if problems := await reconciler.apply(entries):
            raise DeviceError("\n".join(sorted(problems)))
    return [f"{device.name}: {subject} has the configuration's {len(entries)} entries", *details]


async def load_switch(settings: P4, ports: list[int]) -> str:
    async with runtime.connect(settings) as device:
        await device.become_primary(patient=True)
        verb = await put_program(device, built_in_schema("switch"))
        await device.set_multicast_group(FLOOD_GROUP, ports)
    return f"{device.name}: {verb} the switch, and joins ports {', '.join(map(str, ports))}"
