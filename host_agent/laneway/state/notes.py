"""Notes in run_dir, from the agent to its successor and to other commands."""

import json
import tempfile
from pathlib import Path
from typing import Any

DESIRED = "desired.json"  # the last file that was accepted
WAITING = "waiting.json"  # what keeps the target from that
DEVICE = "device.json"  # which P4 device the agent keeps, and how well


def write(run_dir: Path, name: str, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=run_dir, delete=False, encoding="utf-8") as file:
        file.write(text)
    Path(file.name).replace(run_dir / name)


def remove_all(run_dir: Path) -> None:
    for name in DESIRED, WAITING, DEVICE:
        (run_dir / name).unlink(missing_ok=True)


def read(run_dir: Path, name: str) -> Any:
    try:
        return json.loads((run_dir / name).read_bytes())
    except FileNotFoundError:
        return None
