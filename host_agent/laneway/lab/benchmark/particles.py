"""HDF5 particle kernels, as measures."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from laneway import paths
from laneway.errors import LanewayError
from laneway.lab.benchmark.applications import (
    HDF5_ENVIRONMENT,
    neighbours,
    on_host_cpu,
    url_of,
)
from laneway.lab.benchmark.measures import Figures, Measure, output_of
from laneway.lab.benchmark.nfs import NfsPeer
from laneway.lab.benchmark.peers import Peer
from laneway.load import Workload

KERNEL_VOLUMES = tuple(f"kernel-{number}" for number in range(1, 5))


@dataclass(frozen=True)
class Kernel:
    dataset_count: int
    element_count: int
    piece_count: int  # elements of one dataset that a call moves

    @property
    def mib(self) -> float:
        return self.dataset_count * self.element_count * 4 / 2**20

    def command(self, direction: str, name: object) -> list[str]:
        shape = self.dataset_count, self.element_count, self.piece_count
        return on_host_cpu(paths.program("laneway-particles"), direction, name, *shape)


def run_together(commands: Sequence[list[str]], environment: Mapping[str, str]) -> list[float]:
    """Returns seconds from the first open to the last close, and from opened to flushed."""
    with ExitStack() as stack:
        pipe, variables = subprocess.PIPE, {**os.environ, **HDF5_ENVIRONMENT, **environment}
        kernels = [
            stack.enter_context(subprocess.Popen(each, stdin=pipe, stdout=pipe, env=variables))
            for each in commands
        ]
        for kernel in kernels:
            assert kernel.stdout
            kernel.stdout.readline()
        for kernel in kernels:
            assert kernel.stdin
            os.write(kernel.stdin.fileno(), b"\n")
        lines = [kernel.stdout.readline().split() for kernel in kernels if kernel.stdout]
    if any(kernel.returncode for kernel in kernels):
        raise LanewayError(f"{' '.join(commands[0])} failed")
    start, opened, moved, closed = zip(*(map(int, line) for line in lines), strict=True)
    return [(max(closed) - min(start)) / 1e9, (max(moved) - min(opened)) / 1e9]


def write_and_read(kernel: Kernel, names: Sequence[str], environment: Mapping[str, str]) -> Figures:
    figures, total_mib = {}, kernel.mib * len(names)
    for direction in "write", "read":
        commands = [kernel.command(direction, name) for name in names]
        whole_s, moving_s = run_together(commands, environment)
        figures[f"{direction} MiB/s"] = total_mib / moving_s
        figures[f"{direction}: open and close, ms"] = (whole_s - moving_s) * 1000
    return figures


def make_ready(urls: Sequence[str]) -> None:
    """The first file on a volume pays for a look at what else might be there."""
    for url in urls:
        output_of(paths.program("laneway-hdf5"), "erase", url, "--force")
        run_together([Kernel(1, 1, 1).command("write", url)], {})


def hdf5(
    kernel: Kernel, path: str, coalescing: bool = True, beside: Workload | None = None
) -> Measure:
    settings = {"HDF5_DRIVER_CONFIG": f"coalescing={'on' if coalescing else 'off'}"}

    def measure(peer: Peer, _: float) -> Figures:
        if isinstance(peer, NfsPeer):
            with peer.namespace.entered():
                preload = {"LD_PRELOAD": str(paths.program("laneway-over-nfs.so"))}
                return write_and_read(kernel, [peer.url], settings | preload)
        make_ready([url_of(peer, path)])
        with neighbours(peer, beside) as theirs:
            figures = write_and_read(kernel, [url_of(peer, path)], settings)
        return figures | theirs

    return measure


def hdf5_together(kernel: Kernel, local_count: int) -> Measure:
    def measure(peer: Peer, _: float) -> Figures:
        urls = [
            url_of(peer, "direct" if number < local_count else "tcp", volume)
            for number, volume in enumerate(KERNEL_VOLUMES)
        ]
        make_ready(urls)
        return {name: v for name, v in write_and_read(kernel, urls, {}).items() if "MiB" in name}

    return measure
