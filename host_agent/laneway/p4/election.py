"""P4Runtime's arbitration: the stream that makes a client the one that may write."""

import finsy as fy
from finsy.proto import U128, p4r

from laneway.config.schema import P4

Code = fy.GRPCStatusCode


def role_of(settings: P4) -> str:
    """Empty for the default role, which has the whole device."""
    return f"laneway-{settings.slot}" if settings.slot else ""


class Election:
    """It lasts until its client is closed."""

    def __init__(self, settings: P4, client: fy.P4Client) -> None:
        self.client = client
        self.device_id, self.role = settings.device_id, role_of(settings)
        self.election_id = settings.election_id
        self.has_role = False

    async def win(self) -> bool:
        """Never outbids a controller that is connected, unless `election_id` says to."""
        try:
            answer = await self._bid()
        except fy.P4ClientError as error:
            if error.is_election_id_used:
                return False
            raise
        # With no primary, the place still takes the highest bid that was ever made.
        if answer.status.code == Code.NOT_FOUND:
            self.election_id = U128.decode(answer.election_id)
            answer = await self._bid()
        # A server that has no roles, as BMv2's has not, takes the bid for the whole device.
        self.has_role = answer.role.name == self.role
        return answer.status.code == Code.OK

    async def _bid(self) -> p4r.MasterArbitrationUpdate:
        bid = p4r.MasterArbitrationUpdate(
            device_id=self.device_id,
            election_id=U128.encode(self.election_id),
            role=p4r.Role(name=self.role) if self.role else None,
        )
        await self.client.send(p4r.StreamMessageRequest(arbitration=bid))
        return await self._next_arbitration()

    async def _next_arbitration(self) -> p4r.MasterArbitrationUpdate:
        while not (message := await self.client.receive()).HasField("arbitration"):
            continue
        return message.arbitration

    async def hold(self) -> None:
        """Returns when another controller takes over."""
        while (await self._next_arbitration()).status.code == Code.OK:
            continue
