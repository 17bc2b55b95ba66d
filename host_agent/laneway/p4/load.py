"""`laneway p4 load`: puts the program and a configuration's entries on a device, once."""

from laneway.config.schema import Config
from laneway.p4 import plan, runtime
from laneway.p4.device import DeviceError
from laneway.p4.reconcile import Reconciler


async def load(config: Config) -> list[str]:
    """Returns lines that say what the device now does."""
    program = runtime.program_of(config.p4)
    facts, wiring = plan.facts_from(config), plan.device_wiring(config)
    entries = plan.entries(config, facts, wiring)
    async with runtime.connect(config.p4) as device:
        await device.become_primary()
        already_there = await device.read_program() == program.p4cookie
        if not already_there:
            await device.load_program(program)
        reconciler = Reconciler(device, plan.CONFIG_TABLES)
        await reconciler.read()
        await reconciler.apply_meters(plan.meters(config, facts))
        if problems := await reconciler.apply(entries):
            raise DeviceError("\n".join(sorted(problems)))
    lines = [
        f"{device.name}: {'already had' if already_there else 'loaded'} the program, "
        f"and has the configuration's {len(entries)} entries"
    ]
    for link in wiring.links:
        apart = f" (latency lane: {link.latency_port})" * (link.latency_port != link.target_port)
        lines.append(f"  hosts on port {link.host_port}, target on {link.target_port}{apart}")
    if wiring.engine_port:
        lines.append(f"  PDU engine on port {wiring.engine_port}")
    return lines
