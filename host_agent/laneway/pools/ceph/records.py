"""What a pool on Ceph records, as JSON in one RADOS object. This is a stored format."""

from typing import Literal
from uuid import UUID

from pydantic import BaseModel

from laneway.pools.records import PoolVolume
from laneway.state.registry import SharedRegistry

FORMAT_VERSION = 1
# What is to become of an image, a snapshot or an object that a command has left:
#   draft    it is being made, and goes unless a volume comes to name it
#   growing  its volume's record has the size that it is to reach
#   garbage  an image or a snapshot that nothing will name again
#   meeting  the object in which the targets of a deleted volume met
Fate = Literal["draft", "growing", "garbage", "meeting"]


class Header(BaseModel):
    version: int


class Records(Header):
    uuid: UUID
    volumes: dict[UUID, PoolVolume] = {}
    leftovers: dict[str, Fate] = {}
    registry: SharedRegistry = SharedRegistry()

    def sizes(self) -> dict[str, int]:
        """Of the files that its volumes name."""
        return {
            image.file: image.size_bytes
            for each in self.volumes.values()
            for image in each.images.values()
        }
