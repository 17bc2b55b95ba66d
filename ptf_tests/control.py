"""A blocking P4Runtime client for tests. It shares no code with laneway's agent."""

import asyncio
from pathlib import Path

import finsy as fy

GENERATED = Path(__file__).resolve().parents[1] / "p4" / "generated"
P4INFO = GENERATED / "laneway.p4info.txtpb"
BMV2_JSON = GENERATED / "laneway.json"
SWITCH_P4INFO, SWITCH_JSON = GENERATED / "switch.p4info.txtpb", GENERATED / "switch.json"
START_TIMEOUT_S = 30


def entry(table, key, action=None, **arguments):
    """A prefix in `key` is a pair of value and length."""
    doing = fy.P4TableAction(action, **arguments) if action else None
    return fy.P4TableEntry(table, match=fy.P4TableMatch(key), action=doing)


class Control:
    """Loads the program, unless the device has it already."""

    def __init__(self, address, device_id=0, p4info=P4INFO, binary=BMV2_JSON, election_id=10):
        options = fy.SwitchOptions(
            p4info=Path(p4info),
            p4blob=Path(binary),
            device_id=device_id,
            initial_election_id=election_id,
        )
        self.runner = asyncio.Runner()
        self.switch = fy.Switch("tested", address, options)
        self.runner.run(asyncio.wait_for(self.switch.__aenter__(), START_TIMEOUT_S))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.runner.run(self.switch.__aexit__(None, None, None))
        self.runner.close()

    def insert(self, *entries):
        self.runner.run(self.switch.insert(entries))

    def modify(self, *entries):
        self.runner.run(self.switch.modify(entries))

    def delete(self, *entries):
        self.runner.run(self.switch.delete(entries, strict=False))

    def read(self, wildcard):
        async def collect():
            return [each async for each in self.switch.read(wildcard)]

        return self.runner.run(collect())

    def counter(self, name, index):
        """Frames and bytes."""
        (cell,) = self.read(fy.P4CounterEntry(name, index=index))
        return cell.packet_count, cell.byte_count

    def set_meter(self, name, index, rates=None):
        """`rates` is the committed rate and burst, then the peak's. None takes them away."""
        config = rates and fy.P4MeterConfig(
            **dict(zip(("cir", "cburst", "pir", "pburst"), rates, strict=True))
        )
        self.modify(fy.P4MeterEntry(name, index=index, config=config))
