"""Targets on the spdk backend."""

from laneway.lab.benchmark.bdev_suite import write_bdev_config
from support.storing import noise
from support.target import volume

DATA = noise(3 << 20)


def call(method, **params):
    return {"method": method, "params": params}


def on_bdev(bdev="disk", name="scratch", **keys):
    return volume(name, "spdk", size=None, bdev=bdev, **keys)


def settings(folder, calls):
    return f'bdev_config = "{write_bdev_config(folder, calls)}"\n'
