"""The call that opens each kind of volume."""

from typing import Any

from laneway.config import plugin_backends
from laneway.config.schema import Config, Volume
from laneway.config.values import DELAY_KEYS

Params = dict[str, Any]
KEYS_BY_PARAMETER = {"filename": "path", "config_file": "ceph_config", "user": "ceph_user"}


def fixed_part(volume: Volume, config: Config) -> tuple[str, Params]:
    """Its method, and the parameters that come from the file and cannot change while it is open."""
    params: Params = {"name": volume.name, "write_cache": volume.write_cache}
    if volume.backend == "file":
        own = volume.model_dump(include={"device", "buffered"}, exclude_none=True)
        return "bdev_uring_create", params | own | {"filename": str(volume.path)}
    if volume.backend in plugin_backends.SOURCE_KEYS:
        method, own = plugin_backends.creation(volume, config)
        return method, params | own
    if volume.backend == "delay":
        own = volume.model_dump(include={"device", *DELAY_KEYS}, exclude_none=True)
        return "laneway_bdev_delay_create", params | own
    return "bdev_malloc_create" if volume.backend == "ram" else "bdev_null_create", params


def size_part(volume: Volume) -> Params:
    if volume.backend in ("ram", "null"):
        return {"num_blocks": (volume.size or 0) // (volume.block_size or 512)}
    return {} if volume.backend in plugin_backends.SOURCE_KEYS else {"size": volume.size}


def changed_keys(volume: Volume, config: Config, facts: Params) -> list[str]:
    """Those in which an open volume is not as the file says, and cannot be made so."""
    method, wanted = fixed_part(volume, config)
    if method != facts["origin"]["method"]:
        return ["backend"]
    given = facts["origin"]["params"]
    apart = {
        "size",
        "num_blocks",
        "block_size",
        "uuid",
        "readonly",
        "backing",
        "thin",
        "create",
        "grow",
        "lock",
    }
    keys = [
        KEYS_BY_PARAMETER.get(key, key)
        for key in given | wanted
        if key not in apart and given.get(key) != wanted.get(key)
    ]
    block_size = volume.block_size or (facts["block_size"] if volume.source else 512)
    keys += ["block_size"] * (block_size != facts["block_size"])
    keys += ["thin"] * (volume.thin not in (None, given.get("thin")))
    return keys + ["size"] * (not volume.source and (volume.size or 0) < facts["size_bytes"])
