"""A device reached over P4Runtime."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

import finsy as fy
from finsy import p4entity
from finsy.proto import U128, p4r
from google.protobuf.message import DecodeError
from google.protobuf.text_format import ParseError

from laneway.config.schema import P4
from laneway.p4.device import (
    Action,
    Change,
    Count,
    DeviceError,
    Key,
    Prefix,
    Rates,
    Stored,
    built_in_schema,
)
from laneway.p4.election import Election, role_of

ANSWER_TIMEOUT_S = 5
TURN_PAUSE_S = 0.02
# A refusal describes every update of its batch, within gRPC's limit on metadata.
BATCH_UPDATES = 200
Code = fy.GRPCStatusCode


def program_of(settings: P4) -> fy.P4Schema:
    if not settings.p4info or not settings.binary:
        return built_in_schema()
    try:
        return fy.P4Schema(settings.p4info, settings.binary.read_bytes())
    except OSError as error:
        raise DeviceError(f"cannot read {error.filename}: {error.strerror}") from error
    except (ParseError, DecodeError, ValueError) as error:
        raise DeviceError(f"{settings.p4info} is not a P4Info in text format: {error}") from error


def credentials_of(settings: P4) -> fy.GRPCCredentialsTLS | None:
    files = settings.ca_file, settings.cert_file, settings.key_file
    if not settings.tls and not any(files):
        return None
    try:
        authority, certificate, key = (path.read_bytes() if path else None for path in files)
    except OSError as error:
        raise DeviceError(f"cannot read {error.filename}: {error.strerror}") from error
    return fy.GRPCCredentialsTLS(cacert=authority, cert=certificate, private_key=key)


def client_of(settings: P4) -> fy.P4Client:
    return fy.P4Client(str(settings.address), credentials_of(settings), wait_for_ready=False)


class RuntimeDevice:
    def __init__(self, settings: P4) -> None:
        self.name = f"P4 device {settings.address}"
        self.schema = fy.P4Schema()
        self.settings = settings
        self.mark = (role_of(settings) or "laneway").encode()
        self.client = client_of(settings)
        self.held = AsyncExitStack()
        self.election: Election | None = None

    @contextmanager
    def explaining(self, failure: str) -> Iterator[None]:
        try:
            yield
        except fy.P4ClientError as error:
            if error.code in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED):
                failure = "is unreachable"
            reasons = [each.message for each in error.details.values()] or [error.message]
            raise DeviceError(f"{self.name} {failure}: {reasons[0] or error.code.name}") from error
        except TimeoutError as error:
            raise DeviceError(f"{self.name} is unreachable: it does not answer") from error
        # finsy's word for a stream that the device ended, and gRPC's for writing to one.
        except (RuntimeError, asyncio.InvalidStateError) as error:
            raise DeviceError(f"{self.name} is unreachable: it ended the connection") from error

    async def _win(self, held: AsyncExitStack, patient: bool) -> Election:
        """Patience is for a device whose other clients each hold it for a moment."""
        deadline = time.monotonic() + ANSWER_TIMEOUT_S * patient
        with self.explaining(f"did not accept device id {self.settings.device_id}"):
            while True:
                client = await held.enter_async_context(client_of(self.settings))
                election = Election(self.settings, client)
                async with asyncio.timeout(ANSWER_TIMEOUT_S):
                    if await election.win():
                        return election
                await held.aclose()
                if time.monotonic() >= deadline:
                    raise DeviceError(
                        f"{self.name} has another primary controller, perhaps a `laneway serve`; "
                        "stop it, or give a higher election id"
                    )
                await asyncio.sleep(random.uniform(0, TURN_PAUSE_S))

    async def become_primary(self, patient: bool = False) -> None:
        """Without roles, targets that share the device take turns, and hold it only to write."""
        self.election = await self._win(self.held, patient or bool(self.settings.slot))
        if self.settings.slot and not self.election.has_role:
            self.election = None
            await self.held.aclose()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[Election]:
        async with AsyncExitStack() as held:
            yield self.election or await self._win(held, patient=True)

    async def hold_primary(self) -> None:
        """Raises when the device goes away, or another controller takes over."""
        with self.explaining("ended the connection"):
            if self.election:
                await self.election.hold()
            else:
                # A stream that never bids keeps nobody out, and still ends with the device.
                await self.client.send(p4r.StreamMessageRequest())
                while True:
                    await self.client.receive()
        raise DeviceError(f"{self.name} was taken over by another controller")

    async def read_program(self) -> int | None:
        """Learns the tables of the program that runs there, and returns its cookie, if any does."""
        request = p4r.GetForwardingPipelineConfigRequest(
            device_id=self.settings.device_id,
            response_type=p4r.GetForwardingPipelineConfigRequest.P4INFO_AND_COOKIE,
        )
        with self.explaining(f"did not show the program of device id {self.settings.device_id}"):
            try:
                config = (await self.client.request(request)).config
            except fy.P4ClientError as error:
                if error.code != Code.FAILED_PRECONDITION:
                    raise
                return None
        if not config.HasField("p4info"):
            return None
        if not self.schema.has_p4info(config.p4info):
            self.schema = fy.P4Schema(config.p4info)
        return config.cookie.cookie

    async def load_program(self, program: fy.P4Schema) -> None:
        """Empties every table."""
        async with self._turn() as election:
            request = p4r.SetForwardingPipelineConfigRequest(
                device_id=self.settings.device_id,
                election_id=U128.encode(election.election_id),
                action=p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT,
                config=program.get_pipeline_config(),
            )
            with self.explaining(f"refused the program {self.settings.binary or 'built for BMv2'}"):
                await self.client.request(request)
        self.schema = program

    async def _read(self, wildcard: p4entity.P4Entity) -> list[Any]:
        request = p4r.ReadRequest(
            device_id=self.settings.device_id, entities=[wildcard.encode(self.schema)]
        )
        with self.explaining("refused a read"):
            return [
                p4entity.decode_entity(entity, self.schema)
                async for reply in self.client.request_iter(request)
                for entity in reply.entities
            ]

    async def _write(self, updates: list[p4r.Update]) -> None:
        async with self._turn() as election:
            request = p4r.WriteRequest(
                device_id=self.settings.device_id,
                role=election.role,
                election_id=U128.encode(election.election_id),
                updates=updates,
            )
            await self.client.request(request)

    def _decode(self, entry: fy.P4TableEntry) -> tuple[Key, Stored]:
        # A field that matches everything is left out.
        fields = self.schema.tables[entry.table_id].match_fields
        match = entry.match or fy.P4TableMatch()
        values = (match.get(field.alias, (0, 0)) for field in fields)
        key = Key(entry.table_id, tuple(Prefix(*v) if type(v) is tuple else v for v in values))
        action = Action("(indirect)")
        if isinstance(entry.action, fy.P4TableAction):
            parameters = self.schema.actions[entry.action.name].params
            arguments = tuple(entry.action.args[each.name] for each in parameters)
            action = Action(entry.action.name, arguments)
        return key, Stored(action, entry.metadata == self.mark)

    async def read_table(self, table: str) -> dict[Key, Stored]:
        return dict(map(self._decode, await self._read(fy.P4TableEntry(table))))

    def _encode(self, change: Change) -> p4r.Update:
        table = self.schema.tables[change.key.table]
        fields = zip(table.match_fields, change.key.values, strict=True)
        entry = fy.P4TableEntry(
            table.alias, match=fy.P4TableMatch({field.alias: value for field, value in fields})
        )
        if not change.action:
            return p4r.Update(type=p4r.Update.DELETE, entity=entry.encode(self.schema))
        parameters = table.actions[change.action.name].params
        arguments = zip((each.name for each in parameters), change.action.arguments, strict=True)
        entry.action = fy.P4TableAction(change.action.name, **dict(arguments))
        entry.metadata = self.mark
        kind = p4r.Update.MODIFY if change.replaces else p4r.Update.INSERT
        return p4r.Update(type=kind, entity=entry.encode(self.schema))

    async def write(self, changes: list[Change]) -> dict[Key, str]:
        refusals: dict[Key, str] = {}
        updates: list[tuple[Key, p4r.Update]] = []
        for change in changes:
            try:
                updates.append((change.key, self._encode(change)))
            except ValueError as error:
                refusals[change.key] = f"the program's table does not take it ({error})"
        for first in range(0, len(updates), BATCH_UPDATES):
            batch = updates[first : first + BATCH_UPDATES]
            with self.explaining("refused a write"):
                try:
                    await self._write([update for _, update in batch])
                except fy.P4ClientError as error:
                    if not error.details:
                        raise
                    for position, detail in error.details.items():
                        refusals[batch[position][0]] = detail.message or detail.canonical_code.name
        return refusals

    async def read_counter(self, counter: str) -> dict[int, Count]:
        has_bytes = self.schema.counters[counter].unit != fy.P4CounterUnit.PACKETS
        return {
            cell.index or 0: Count(cell.packet_count, cell.byte_count if has_bytes else None)
            for cell in await self._read(fy.P4CounterEntry(counter))
            if cell.packet_count or cell.byte_count
        }

    async def read_meter(self, meter: str) -> dict[int, Rates]:
        return {
            cell.index or 0: Rates(rates.cir, rates.cburst, rates.pir, rates.pburst)
            for cell in await self._read(fy.P4MeterEntry(meter))
            if (rates := cell.config) and rates.pir > 0
        }

    async def set_meter(self, meter: str, index: int, rates: Rates | None) -> None:
        cell = fy.P4MeterEntry(meter, index=index)
        if rates:
            cell.config = fy.P4MeterConfig(
                cir=rates.committed_bytes_per_s,
                cburst=rates.committed_burst_bytes,
                pir=rates.peak_bytes_per_s,
                pburst=rates.peak_burst_bytes,
            )
        with self.explaining(f"refused the rates of meter {meter}"):
            await self._write([p4r.Update(type=p4r.Update.MODIFY, entity=cell.encode(self.schema))])

    async def set_multicast_group(self, number: int, ports: list[int]) -> None:
        exists = number in (
            group.multicast_group_id for group in await self._read(fy.P4MulticastGroupEntry())
        )
        group = fy.P4MulticastGroupEntry(number, replicas=ports).encode(self.schema)
        kind = p4r.Update.MODIFY if exists else p4r.Update.INSERT
        with self.explaining(f"refused multicast group {number}"):
            await self._write([p4r.Update(type=kind, entity=group)])


@asynccontextmanager
async def connect(settings: P4) -> AsyncIterator[RuntimeDevice]:
    device = RuntimeDevice(settings)
    async with device.client, device.held:
        yield device
