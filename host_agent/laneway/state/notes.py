"""A note in run_dir, from the agent to other commands: which P4 device it keeps, and how well."""

import json
import tempfile
from pathlib import Path
from typing import Any

from laneway.config.schema import Config

FILE_NAME = "device.json"


def write(config: Config, problems: list[str]) -> None:
    state = {"settings": config.p4.model_dump(mode="json", exclude_none=True), "problems": problems}
    with tempfile.NamedTemporaryFile("w", dir=config.run_dir, delete=False) as file:
        json.dump(state, file)
    Path(file.name).replace(config.run_dir / FILE_NAME)


def remove(run_dir: Path) -> None:
    (run_dir / FILE_NAME).unlink(missing_ok=True)


def read(run_dir: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads((run_dir / FILE_NAME).read_bytes()))
    except FileNotFoundError:
        return None
