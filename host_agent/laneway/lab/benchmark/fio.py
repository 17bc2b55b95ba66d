"""fio with laneway's engine, as a measure."""

import json

from laneway.lab import sandbox
from laneway.lab.benchmark import measures
from laneway.lab.benchmark.applications import FIO_ENGINE, on_host_cpu
from laneway.lab.benchmark.measures import Figures, Measure, output_of
from laneway.lab.benchmark.peers import Peer
from laneway.load import Workload


def fio(workload: Workload) -> Measure:
    """On TCP, as `measures.alone` drives it."""
    tenant = sandbox.QUIET_TENANT if workload.depth == 1 else sandbox.BUSY_TENANTS[0]

    def measure(peer: Peer, seconds: float) -> Figures:
        job = {
            "name": "bench",
            "ioengine": f"external:{FIO_ENGINE}",
            "url": peer.url,
            "hostnqn": sandbox.host_nqn(tenant),
            "path": "tcp",
            "lane": workload.lane,
            "rw": "randread" if workload.read_percent else "randwrite",
            "bs": workload.io_bytes,
            "iodepth": workload.depth,
            "iodepth_batch_submit": workload.depth,
            "iodepth_batch_complete_max": workload.depth,
            "norandommap": 1,
            "gtod_reduce": 1,
            "scramble_buffers": 0,
            "time_based": 1,
            "ramp_time": f"{round(seconds * measures.WARMUP_SHARE * 1000)}ms",
            "runtime": f"{round(seconds * 1000)}ms",
            "output-format": "json",
        }
        text = output_of(*on_host_cpu("fio", *(f"--{key}={value}" for key, value in job.items())))
        (result,) = json.loads(text[text.index("{") :])["jobs"]
        iops = result["read"]["iops"] + result["write"]["iops"]
        return measures.figures_of(workload, iops, workload.depth * 1e6 / iops)

    return measure
