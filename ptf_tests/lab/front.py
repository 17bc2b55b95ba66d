"""A P4Runtime server in front of the pipeline of a target's raw ports, so that one set of tests
drives every target. Usage: front.py RUN_DIR ADDRESS [AUTHORITY CERTIFICATE KEY]

The program is compiled into the target, so that is the only one that it accepts.
"""

import asyncio
import sys
from pathlib import Path

import finsy as fy
import grpc
from finsy import p4entity
from finsy.proto import U128, p4r, p4r_grpc, rpc_status

from laneway.p4.device import Action, Change, Key, Prefix, Rates
from laneway.p4.in_target import TargetDevice
from laneway.rpc import Rpc

Code = fy.GRPCStatusCode


class Front(p4r_grpc.P4RuntimeServicer):
    def __init__(self, device):
        self.device, self.schema = device, device.schema
        self.config = None
        self.metadata = {}  # of every entry
        self.bids, self.highest_bid = {}, 0  # by stream

    async def check(self, request, context, writing=False, loaded=True):
        if request.device_id:
            await context.abort(grpc.StatusCode.NOT_FOUND, "the device id is 0")
        if writing and U128.decode(request.election_id) != self.highest_bid:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "not the primary")
        if loaded and not self.config:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "No forwarding pipeline config"
            )

    async def tell_standing(self, context):
        code = Code.ALREADY_EXISTS if self.highest_bid in self.bids.values() else Code.NOT_FOUND
        status = rpc_status.Status(code=Code.OK if self.bids[context] == self.highest_bid else code)
        update = {"election_id": U128.encode(self.highest_bid), "status": status}
        await context.write(p4r.StreamMessageResponse(arbitration=update))

    async def StreamChannel(self, requests, context):
        try:
            async for request in requests:
                await self.check(request.arbitration, context, loaded=False)
                bid = U128.decode(request.arbitration.election_id)
                if bid in self.bids.values():
                    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Election id exists")
                self.bids[context] = bid
                self.highest_bid = max(bid, self.highest_bid)
                for each in list(self.bids) if bid == self.highest_bid else [context]:
                    await self.tell_standing(each)
        finally:
            self.bids.pop(context, None)

    async def Capabilities(self, request, context):
        return p4r.CapabilitiesResponse(p4runtime_api_version="1.3.0")

    async def GetForwardingPipelineConfig(self, request, context):
        await self.check(request, context)
        config = {"p4info": self.config.p4info, "cookie": self.config.cookie}
        return p4r.GetForwardingPipelineConfigResponse(config=config)

    async def SetForwardingPipelineConfig(self, request, context):
        await self.check(request, context, writing=True, loaded=False)
        if request.config.p4_device_config.strip() != self.schema.p4blob.strip():
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "not the program built in")
        await self.device.write([Change(key, None) for key in self.metadata])
        self.config, self.metadata = request.config, {}
        return p4r.SetForwardingPipelineConfigResponse()

    async def update(self, kind, entity):
        if isinstance(entity, fy.P4MeterEntry):
            given = entity.config
            rates = given and Rates(given.cir, given.cburst, given.pir, given.pburst)
            await self.device.set_meter(entity.meter_id, entity.index, rates)
            return Code.OK
        fields = self.schema.tables[entity.table_id].match_fields
        values = ((entity.match or {}).get(field.alias, (0, 0)) for field in fields)
        key = Key(entity.table_id, tuple(Prefix(*v) if type(v) is tuple else v for v in values))
        if (key in self.metadata) == (kind == p4r.Update.INSERT):
            return Code.ALREADY_EXISTS if key in self.metadata else Code.NOT_FOUND
        action = None
        if kind != p4r.Update.DELETE:
            names = (each.name for each in self.schema.actions[entity.action.name].params)
            action = Action(entity.action.name, tuple(entity.action.args[name] for name in names))
        if await self.device.write([Change(key, action)]):
            return Code.RESOURCE_EXHAUSTED
        self.metadata[key] = entity.metadata
        if not action:
            del self.metadata[key]
        return Code.OK

    async def Write(self, request, context):
        await self.check(request, context, writing=True)
        codes = [
            await self.update(each.type, p4entity.decode_entity(each.entity, self.schema))
            for each in request.updates
        ]
        if any(codes):
            status = rpc_status.Status(code=Code.UNKNOWN)
            for code in codes:
                status.details.add().Pack(p4r.Error(canonical_code=code))
            details = (("grpc-status-details-bin", status.SerializeToString()),)
            await context.abort(grpc.StatusCode.UNKNOWN, "", details)
        return p4r.WriteResponse()

    async def entries(self, name):
        fields = [field.alias for field in self.schema.tables[name].match_fields]
        for key, (action, _) in (await self.device.read_table(name)).items():
            names = (each.name for each in self.schema.actions[action.name].params)
            arguments = dict(zip(names, action.arguments, strict=True))
            yield fy.P4TableEntry(
                name,
                match=fy.P4TableMatch(zip(fields, key.values, strict=True)),
                action=fy.P4TableAction(action.name, **arguments),
                metadata=self.metadata[key],
            )

    async def cells(self, wanted):
        if isinstance(wanted, fy.P4MeterEntry):
            for index, rates in (await self.device.read_meter(wanted.meter_id)).items():
                named = dict(zip(("cir", "cburst", "pir", "pburst"), rates, strict=True))
                yield fy.P4MeterEntry(
                    wanted.meter_id, index=index, config=fy.P4MeterConfig(**named)
                )
            return
        counts = await self.device.read_counter(wanted.counter_id)
        for index in counts if wanted.index is None else [wanted.index]:
            frames, frame_bytes = counts.get(index, (0, 0))
            data = fy.P4CounterData(packet_count=frames, byte_count=frame_bytes or 0)
            yield fy.P4CounterEntry(wanted.counter_id, index=index, data=data)

    async def Read(self, request, context):
        await self.check(request, context)
        for entity in request.entities:
            wanted = p4entity.decode_entity(entity, self.schema)
            is_table = isinstance(wanted, fy.P4TableEntry)
            found = self.entries(wanted.table_id) if is_table else self.cells(wanted)
            yield p4r.ReadResponse(entities=[each.encode(self.schema) async for each in found])


async def serve(run_dir, address, *tls):
    server = grpc.aio.server()
    front = Front(TargetDevice(Rpc(Path(run_dir)), "ports"))
    p4r_grpc.add_P4RuntimeServicer_to_server(front, server)
    if tls:
        authority, certificate, key = map(Path, tls)
        credentials = fy.GRPCCredentialsTLS(cacert=authority, cert=certificate, private_key=key)
        server.add_secure_port(address, credentials.to_server_credentials())
    else:
        server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
