"""The call that makes each kind of volume."""

from laneway.config import plugin_backends
from laneway.config.schema import DELAY_KEYS, Config
from laneway.state.identity import Namespace

Params = dict[str, object]


def volume_call(namespace: Namespace, config: Config) -> tuple[str, Params, str]:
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
    if source_key := plugin_backends.SOURCE_KEYS.get(volume.backend):
        method, own = plugin_backends.creation(volume, config)
        return method, common | own, source_key
    if volume.backend == "delay":
        own = volume.model_dump(include={"size", "device", *DELAY_KEYS})
        return "laneway_bdev_delay_create", common | own, "backend"
    method = "bdev_malloc_create" if volume.backend == "ram" else "bdev_null_create"
    return method, common | {"num_blocks": (volume.size or 0) // volume.block_size}, "size"
