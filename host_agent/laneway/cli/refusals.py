"""How `laneway status` tells of Connects that were refused."""

from collections.abc import Iterator
from typing import Any


def age_text(age_s: int) -> str:
    for unit, unit_s in ("days", 86400), ("h", 3600), ("min", 60):
        if age_s >= 2 * unit_s:
            return f"{age_s // unit_s} {unit} ago"
    return f"{age_s} s ago"


def refusal_lines(refusals: list[dict[str, Any]]) -> Iterator[str]:
    if refusals:
        yield "Refused Connects, the latest first:"
    for refusal in refusals:
        host, subsystem = (refusal[key] or "(not an NQN)" for key in ("hostnqn", "nqn"))
        times = f", {refusal['count']:,} times in all" * (refusal["count"] > 1)
        yield f"  {age_text(refusal['age_s'])}{times}: {host} from {refusal['address']}"
        yield f"    wanted: {subsystem}"
        yield f"    reason: {refusal['reason']} (status {refusal['nvme_status']:#x})"
        yield f"    remedy: {refusal['remedy']}"
