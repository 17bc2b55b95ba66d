"""The call that makes each kind of volume."""

from laneway.identity import Namespace
from laneway.schema import DELAY_KEYS

Params = dict[str, object]


def volume_call(namespace: Namespace) -> tuple[str, Params, str]:
    """Its method and parameters, and the key to blame if it fails."""
    volume = namespace.volume
    common: Params = {
        "name": volume.name,
        "block_size": volume.block_size,
        "uuid": str(namespace.uuid),
        "readonly": volume.read_only,
    }
    if volume.backend == "file":
        own = volume.model_dump(include={"size", "device", "buffered"})
        return "bdev_uring_create", common | own | {"filename": str(volume.path)}, "path"
    if volume.backend == "delay":
        own = volume.model_dump(include={"size", "device", *DELAY_KEYS})
        return "laneway_bdev_delay_create", common | own, "backend"
    method = "bdev_malloc_create" if volume.backend == "ram" else "bdev_null_create"
    return method, common | {"num_blocks": (volume.size or 0) // volume.block_size}, "size"
