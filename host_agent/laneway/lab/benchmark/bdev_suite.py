"""What the spdk backend costs: malloc bdevs beside a ram volume of their size, in one target."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from laneway.config import plugin_backends
from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Suite, loads, ours
from laneway.machine import hugepages
from laneway.rpc import Rpc

VOLUME_BYTES = 128 << 20
# With a device, each command passes through the bdev layer, as it does for an SSD.
DEVICES = {"lent": None, "layered": "layered"}
# A third of the hugepages that SPDK's defaults take, and enough for two cores.
SMALL_POOLS = {
    "iobuf": ("iobuf_set_options", {"small_pool_count": 2048, "large_pool_count": 256}),
    "bdev": ("bdev_set_options", {"bdev_io_pool_size": 4095, "bdev_io_cache_size": 256}),
}


def lacks() -> list[str]:
    wanted_bytes = plugin_backends.SPDK_HUGEPAGE_BYTES
    needs = {
        "the spdk backend": plugin_backends.is_built("spdk"),
        f"{wanted_bytes >> 20} MiB of hugepages": hugepages.free_bytes() >= wanted_bytes,
    }
    return [need for need, met in needs.items() if not met]


def write_bdev_config(folder: Path, bdev_calls: Sequence[Mapping[str, object]]) -> Path:
    calls: dict[str, list[Mapping[str, object]]] = {
        subsystem: [{"method": method, "params": params}]
        for subsystem, (method, params) in SMALL_POOLS.items()
    }
    calls["bdev"] += bdev_calls
    subsystems = [{"subsystem": name, "config": config} for name, config in calls.items()]
    path = folder / "spdk.json"
    path.write_text(json.dumps({"subsystems": subsystems}))
    return path


@contextmanager
def bdev_rig() -> Iterator[Peers]:
    size = {"num_blocks": VOLUME_BYTES // 512, "block_size": 512}
    calls = [{"method": "bdev_malloc_create", "params": {"name": name, **size}} for name in DEVICES]
    volumes = [
        {"name": name, "backend": "spdk", "bdev": name, "device": device}
        for name, device in DEVICES.items()
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = write_bdev_config(folder, calls)
        server, url = stack.enter_context(
            sandbox.running_target(VOLUME_BYTES, volumes, bdev_config=path)
        )
        peer = Peer(server.target.pid, url, stack.enter_context(Rpc(server.config.run_dir)))
        yield peers.fill({LANEWAY: peer}, "lab", *DEVICES)


def bdev_suite() -> Suite:
    rows = {
        name: {
            "spdk on malloc": ours(m.alone(each, volume="lent")),
            "ram": ours(m.alone(each)),
            "spdk on malloc, as a device": ours(m.alone(each, volume="layered")),
        }
        for name, each in loads((4, "read write mixed", 128), (128, "read", 128), (4, "read", 1))
    }
    return Suite(
        "bdev", "The spdk backend beside the ram backend", rows, rig=bdev_rig, lacks=lacks()
    )
