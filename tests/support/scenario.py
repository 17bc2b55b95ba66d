"""Tenants and their loads on a simulated clock (tests/programs/tenants.c).

A list of depths or caps has a value for each phase, and its last one lasts. A core copies 4 GB/s.
"""

import json
import subprocess
from typing import NamedTuple

from support.target import BUILD

LATENCY, THROUGHPUT = 0, 1


class Outcome(NamedTuple):
    count: int
    iops: float
    p99_us: float
    max_us: float


def tenant(name, lane=THROUGHPUT, weight=1, max_iops=(0,), max_bandwidth=(0,)):
    return locals()


def disk(name, device=None, channels=8, service_us=80, **model):
    """Memory, or with a device the delay backend."""
    keys = {"device": device, "channels": channels, "service_us": service_us} | model
    return {"nqn": f"nqn.{name}", "size": 64 << 20 if device else 1 << 30} | keys


def load(tenant, volume="memory", depths=(128,), queues=1, size=4096, opcode=2, interval_us=0):
    keys = {
        "depths": depths,
        "queues": queues,
        "bytes": size,
        "opcode": opcode,
        "interval_us": interval_us,
    }
    return {"tenant": tenant, "nqn": f"nqn.{volume}"} | keys


def simulate(tenants, loads, phases_ms, volumes=(), cores=1):
    """For each phase, each load's outcome."""
    scenario = {"tenants": tenants, "loads": loads, "phases_ms": phases_ms, "cores": cores}
    scenario["volumes"] = [disk("memory"), *volumes]
    output = subprocess.check_output(
        [BUILD / "tests/tenants"], input=json.dumps(scenario), text=True
    )
    rows = (map(int, line.split()) for line in output.splitlines())
    return [
        [
            Outcome(n, n * 1000 / ms, p99 / 1000, most / 1000)
            for _, (n, p99, most) in zip(loads, rows, strict=False)
        ]
        for ms in phases_ms
    ]
