"""The spdk and rbd backends, which are built only where their libraries are found."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from laneway import paths
from laneway.config.schema import Config, Volume
from laneway.config.values import to_port_device
from laneway.machine import hugepages

Problem = tuple[str, str]

SOURCE_KEYS = {"spdk": "bdev", "rbd": "image"}
SOURCE_EXAMPLES = {"spdk": "Nvme0n1", "rbd": "rbd/disk"}
BUILD_REMEDIES = {"spdk": "put SPDK on PKG_CONFIG_PATH", "rbd": "install librbd-dev"}
BACKENDS_BY_KEY = {"bdev": ["spdk"], "image": ["rbd"], "ceph_config": ["rbd"], "ceph_user": ["rbd"]}
SPDK_HUGEPAGE_BYTES = 384 << 20  # for its default pools


def is_built(backend: str) -> bool:
    return paths.has_program(f"liblaneway_{backend}.so")


def creation(volume: Volume, config: Config) -> tuple[str, dict[str, object]]:
    """The RPC method that makes the volume, and its parameters beyond those of every volume."""
    key = SOURCE_KEYS[volume.backend]
    config_file = config.bdev_config if volume.backend == "spdk" else volume.ceph_config
    params = {
        key: getattr(volume, key),
        "config_file": config_file and str(config_file),
        "user": volume.ceph_user and volume.ceph_user.removeprefix("client."),
        "device": volume.device,
    }
    method = f"laneway_bdev_{volume.backend}_create"
    return method, {name: value for name, value in params.items() if value is not None}


def calls_in(entry: Any) -> Iterator[dict[str, Any]]:
    """The calls in an SPDK configuration, batches included."""
    if isinstance(entry, list):
        for each in entry:
            yield from calls_in(each)
    elif isinstance(entry, dict) and "method" in entry:
        yield entry
    elif isinstance(entry, dict):
        yield from calls_in(entry.get("subsystems") or entry.get("config"))


def ssd_addresses(bdev_config: Path) -> Iterator[str]:
    for call in calls_in(json.loads(bdev_config.read_bytes())):
        params = call.get("params")
        attaches = call["method"] == "bdev_nvme_attach_controller" and isinstance(params, dict)
        if attaches and params and str(params.get("trtype")).lower() == "pcie":
            yield to_port_device(params.get("traddr"))


def target_options(config: Config) -> list[str]:
    """SPDK shares the target's DPDK, which must start with what it needs."""
    if not config.bdev_config:
        return []
    return ["--hugepages", *(f"--pci={address}" for address in ssd_addresses(config.bdev_config))]


def where(volume: Volume, key: str) -> str:
    return f'volume "{volume.name}": {key}'


def check(config: Config) -> Iterator[Problem]:
    owners: dict[tuple[object, ...], Volume] = {}
    nqn_counts = Counter(volume.nqn for volume in config.volume)
    for volume in config.volume:
        if not (key := SOURCE_KEYS.get(volume.backend)):
            continue
        if not (source := getattr(volume, key)):
            example = SOURCE_EXAMPLES[volume.backend]
            yield where(volume, key), f'is missing; add one, like {key} = "{example}"'
        elif (first := owners.setdefault((key, source, volume.ceph_config), volume)) is not volume:
            yield where(volume, key), f'is also that of volume "{first.name}"; change one'
        if volume.size is not None:
            yield where(volume, "size"), f"comes from the {key}; remove this key"
        if volume.backend == "spdk" and not config.bdev_config:
            yield "bdev_config", "is missing; name the SPDK JSON file that makes the bdevs"
        shares_nqn = volume.nqn and nqn_counts[volume.nqn] > 1
        if volume.backend == "rbd" and shares_nqn and not volume.read_only:
            problem = "is shared, but an image changes owner alone; give it an nqn of its own"
            yield where(volume, "nqn"), problem


def check_bdev_config(path: Path) -> Iterator[Problem]:
    try:
        list(ssd_addresses(path))
    except OSError as error:
        yield "bdev_config", f"cannot read {path}: {error.strerror}; correct the path"
    except (ValueError, RecursionError) as error:
        yield "bdev_config", f"{path} is not SPDK's JSON: {error}"


def check_for_serving(config: Config) -> Iterator[Problem]:
    needs = [
        (f'volume "{each.name}"', "backend", each.backend, each.ceph_config)
        for each in config.volume
        if each.backend in SOURCE_KEYS
    ]
    needs += [
        (f'pool "{each.name}"', "rbd", "rbd", each.ceph_config) for each in config.pool if each.rbd
    ]
    for table, key, backend, path in needs:
        if not is_built(backend):
            yield (
                f"{table}: {key}",
                f"{backend} was not built; {BUILD_REMEDIES[backend]}, and run `make backends`",
            )
        if path and not (path.is_file() and os.access(path, os.R_OK)):
            yield (
                f"{table}: ceph_config",
                f"cannot read {path}; correct the path or its permissions",
            )
    if config.bdev_config:
        yield from check_bdev_config(config.bdev_config)


def check_hugepages(config: Config) -> Iterator[Problem]:
    """Only before a start: a running target has taken its pages already."""
    if config.bdev_config and hugepages.free_bytes() < SPDK_HUGEPAGE_BYTES:
        count = hugepages.count_that_frees(SPDK_HUGEPAGE_BYTES)
        remedy = f"run `sysctl vm.nr_hugepages={count}`, or more for malloc bdevs"
        yield "bdev_config", f"SPDK needs hugepages; {remedy}"
