"""A target's part of a device that runs somebody else's program. See p4/laneway_wire.p4."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address

from laneway.config.schema import Config
from laneway.config.values import MAX_TENANTS
from laneway.p4 import plan
from laneway.p4.device import Action, Device, DeviceError, Key, Rates
from laneway.p4.plan import Entries, Facts

PREFIX = "laneway_"
CELLS_PER_SLOT = MAX_TENANTS + 1
LISTENER_TABLES = ("to_target_v4", "to_target_v6", "from_target_v4", "from_target_v6")
RULE_TABLES = ("subnet_v4", "subnet_v6", "subnet_v6_long", "vlan", "trusted_dscp", "marking")


def named(*tables: str) -> tuple[str, ...]:
    return tuple(PREFIX + table for table in tables)


def is_on_wire(address: IPv4Address | IPv6Address) -> bool:
    """The others are the same on every target."""
    return not (address.is_loopback or address.is_unspecified)


def is_shared(device: Device) -> bool:
    return bool(device.schema.meters.get(Slot.meter))


async def listeners_by_slot(device: Device) -> dict[int, set[Key]]:
    found: dict[int, set[Key]] = {}
    for table in named(*LISTENER_TABLES):
        for key, entry in (await device.read_table(table)).items():
            found.setdefault(entry.action.arguments[0], set()).add(key)
    return found


@dataclass(frozen=True)
class Slot:
    number: int
    config_tables = named(*RULE_TABLES, *LISTENER_TABLES)
    flow_tables = named("flow_v4", "flow_v6")
    meter = PREFIX + plan.METER

    @property
    def first_cell(self) -> int:
        return (self.number - 1) * CELLS_PER_SLOT

    def check_room(self, device: Device) -> None:
        if not is_shared(device):
            raise DeviceError(
                f"{device.name} runs no program that includes laneway_wire.p4; "
                "load yours, or run `laneway p4 switch`"
            )
        if self.number > (count := device.schema.meters[self.meter].size // CELLS_PER_SLOT):
            raise DeviceError(f"the program on {device.name} has {count} slots; lower slot in [p4]")

    def listener_entries(self, facts: Facts) -> Entries:
        action = Action(PREFIX + "nvme_tcp", (self.number, self.first_cell))
        for host, port in facts.listeners:
            if is_on_wire(host):
                for table in named(f"to_target_v{host.version}", f"from_target_v{host.version}"):
                    yield Key(table, (int(host), port)), action

    def _placed(self, key: Key, action: Action) -> tuple[Key, Action]:
        """A flow's key has the target's address, so it needs no slot."""
        values = (self.number, *key.values) if key.table in RULE_TABLES else key.values
        arguments = action.arguments
        if action.name == "classify":
            arguments = (self.first_cell + arguments[0], *arguments[1:])
        return Key(PREFIX + key.table, values), Action(PREFIX + action.name, arguments)

    def entries(self, config: Config, facts: Facts) -> dict[Key, Action]:
        """Listeners come after what they depend on."""
        flows = [flow for flow in facts.flows if is_on_wire(ip_address(flow["traddr"]))]
        rules = [
            *plan.classifying_entries(config, replace(facts, flows=flows), config.p4.trusted_ports),
            *plan.marking_entries(config),
        ]
        return dict(self._placed(*rule) for rule in rules) | dict(self.listener_entries(facts))

    def meters(self, config: Config, facts: Facts) -> dict[int, Rates | None]:
        wanted = plan.meters(config, facts)
        return {self.first_cell + number: rates for number, rates in wanted.items()}


Layout = plan.WholeDevice | Slot


def layout_of(config: Config) -> Layout:
    return Slot(config.p4.slot) if config.p4.slot else plan.WholeDevice(plan.device_wiring(config))
